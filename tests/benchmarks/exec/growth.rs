//! How the host's time grows with ten times the work, and what changing a graph costs.

use hrx::exec::{Artifact, Device, args};

use crate::{NODES, Result, THREADS, medians, nanoseconds, row};

fn tenfold(name: &str, mut work: impl FnMut(usize) -> Result) -> Result {
    let [times] = medians(&mut [500, 5000], 5, |size, _| Ok([nanoseconds(|| work(*size))?]))?;
    row(&format!("{name}, times longer for ten times as many"), &[times[1] / times[0]]);
    Ok(())
}

pub fn measure(device: &Device, artifact: &Artifact) -> Result {
    const ROW: usize = THREADS as usize;
    let (mut stream, kernel) = (device.stream()?, device.load(artifact)?);
    let rows = device.buffer::<u32>(5000 * ROW)?;
    tenfold("Graph nodes that add a row and use all rows so far", |steps| {
        let mut graph = device.graph();
        for end in (1..=steps).map(|step| step * ROW) {
            graph.fill(rows.slice(end - ROW..end)?, 1)?;
            // SAFETY: one workgroup touches the first row.
            unsafe { graph.dispatch(&kernel, 1, args![rows.slice(..end)?, 0u32, 0u32]) }?;
        }
        Ok(())
    })?;
    tenfold("Scratch buffers and read-backs held at once", |count| {
        device.trim();
        let mut held = Vec::new();
        for _ in 0..count {
            held.push((stream.scratch::<u32>(4)?, stream.read(rows.slice(..4)?)?));
        }
        Ok(stream.synchronize()?)
    })?;
    tenfold("Graph nodes that are each found by a label", |count| {
        let (mut graph, labels) =
            (device.graph(), Vec::from_iter((0..count).map(|n| n.to_string())));
        for label in &labels {
            graph.label(label);
            graph.fill(rows.slice(..4)?, 1)?;
        }
        let graph = graph.finish()?;
        assert!(labels.iter().all(|label| graph.nodes(label).len() == 1));
        Ok(())
    })?;

    let mut graph = device.graph();
    graph.label("step");
    // SAFETY: one workgroup touches the first row, whatever the amount.
    (0..NODES).try_for_each(|_| unsafe { graph.dispatch(&kernel, 1, args![&rows, 0u32, 0u32]) })?;
    let mut graph = graph.finish()?;
    let nodes = graph.nodes("step");
    let [time] = medians(&mut [()], 101, |(), round| {
        let time = nanoseconds(|| {
            // SAFETY: as above.
            nodes.iter().try_for_each(|node| unsafe { graph.set_value(*node, 2, round as u32) })?;
            Ok(stream.launch(&graph)?)
        })?;
        stream.synchronize()?;
        Ok([time / f64::from(NODES)])
    })?;
    row("Change every node of a graph and launch it, host ns a kernel", &time);
    Ok(())
}
