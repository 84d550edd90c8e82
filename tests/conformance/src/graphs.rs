//! Graphs: their order, their barriers and their replay.

use std::time::{Duration, Instant};

use hrx::exec::{Grid, Result};

use crate::{Random, Rig, Subject, WORKGROUP, sums, values};

cases![
    a_graph_replays_with_changed_inputs,
    independent_nodes_get_no_barrier,
    overlapping_writes_are_ordered,
    random_graphs_match_running_in_order,
    a_graph_is_pending_many_times_on_two_streams,
    an_empty_graph_does_nothing,
    grids_and_values_change_between_replays,
    nodes_have_labels_and_times,
];

fn a_graph_replays_with_changed_inputs(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let [x, y, out] = [device.buffer(300)?, device.buffer(300)?, device.buffer(300)?];
    let mut graph = device.graph();
    let (once, twice) = (stream.scratch(300)?, device.buffer(300)?);
    add.on(&mut graph, [&x, &y, &once])?;
    add.on(&mut graph, [&once, &y, &twice])?;
    graph.copy(&out, &twice)?;
    let graph = graph.finish()?;
    drop((once, twice, add));
    assert_eq!(graph.barriers(), 2);
    let mut reads = Vec::new();
    for seed in 0..5 {
        stream.upload(&x, &values(seed, 300))?;
        stream.upload(&y, &values(seed + 10, 300))?;
        stream.launch(&graph)?;
        reads.push(stream.read(&out)?);
    }
    drop(graph);
    for (seed, read) in (0..).zip(reads) {
        assert_eq!(read.wait()?, sums(&values(seed, 300), 2, &values(seed + 10, 300)));
    }
    Ok(())
}

fn independent_nodes_get_no_barrier(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let len = (device.info().limits.binding_alignment as usize).max(64);
    let host = values(1, 32 * len);
    let (x, out) = (stream.buffer_from(&host)?, device.buffer(host.len())?);
    let mut graph = device.graph();
    for part in (0..32).map(|index| index * len..(index + 1) * len) {
        add.on(&mut graph, [x.slice(part.clone())?, x.slice(..len)?, out.slice(part)?])?;
    }
    let graph = graph.finish()?;
    assert_eq!(graph.barriers(), 0);
    stream.launch(&graph)?;
    assert_eq!(stream.download(&out)?, sums(&host, 1, &host[..len].repeat(32)));
    Ok(())
}

fn overlapping_writes_are_ordered(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let (buffer, saved) = (device.buffer::<u8>(8)?, device.buffer(8)?);
    let mut graph = device.graph();
    graph.fill(&buffer, 1)?;
    graph.fill(buffer.slice(2..5)?, 2)?;
    graph.copy(&saved, &buffer)?;
    graph.fill(buffer.slice(4..)?, 3)?;
    let graph = graph.finish()?;
    assert_eq!(graph.barriers(), 3);
    stream.launch(&graph)?;
    assert_eq!(stream.download(&saved)?, [1, 1, 2, 2, 2, 1, 1, 1]);
    assert_eq!(stream.download(&buffer)?, [1, 1, 2, 2, 3, 3, 3, 3]);
    Ok(())
}

fn random_graphs_match_running_in_order(subject: &Subject) -> Result<()> {
    const SLOTS: usize = 12;
    let Rig { mut stream, device, add } = subject.open()?;
    let unit = (device.info().limits.binding_alignment as usize / 4).max(16);
    for seed in 0..12 {
        let (mut random, mut host) = (Random(seed), values(seed, 3 * SLOTS * unit));
        let (buffer, mut graph) = (stream.buffer_from(&host)?, device.graph());
        for node in 0..24 {
            // Each operand lies in its own third, so that those of one node never overlap.
            let (len, turn) = (unit * (1 + random.below(2)), random.below(3));
            let [x, y, to] = [0, 1, 2].map(|operand| {
                let start = ((operand + turn) % 3 * SLOTS + random.below(SLOTS - 1)) * unit;
                start..start + len
            });
            let views = [&x, &y, &to].map(|range| buffer.slice(range.clone()).unwrap());
            let result = match random.below(4) {
                0 => graph.fill(views[2], node as f32).map(|()| vec![node as f32; len]),
                1 => graph.copy(views[2], views[0]).map(|()| host[x].to_vec()),
                _ => add.on(&mut graph, views).map(|()| sums(&host[x], 1, &host[y])),
            };
            host[to].copy_from_slice(&result?);
        }
        let graph = graph.finish()?;
        assert!(graph.barriers() < 23);
        stream.launch(&graph)?;
        assert_eq!(stream.download(&buffer)?, host, "seed {seed}");
    }
    Ok(())
}

fn a_graph_is_pending_many_times_on_two_streams(subject: &Subject) -> Result<()> {
    let Rig { stream, device, add } = subject.open()?;
    let mut streams = [stream, device.stream()?];
    let (x, y) = (values(1, 100), values(2, 100));
    let (even, step) = (streams[0].buffer_from(&x)?, streams[0].buffer_from(&y)?);
    let (odd, mut graph) = (device.buffer(100)?, device.graph());
    add.on(&mut graph, [&even, &step, &odd])?;
    add.on(&mut graph, [&odd, &step, &even])?;
    let graph = graph.finish()?;
    for _ in 0..2 {
        (0..100).try_for_each(|_| streams[0].launch(&graph))?;
        let done = streams[0].event()?;
        streams.reverse();
        streams[0].wait_for(&done)?;
    }
    assert_eq!(streams[0].download(&even)?, sums(&x, 400, &y));
    Ok(())
}

fn an_empty_graph_does_nothing(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let buffer = stream.buffer_from(&[1u8, 2])?;
    stream.launch(&device.graph().finish()?)?;
    assert_eq!(stream.download(&buffer)?, [1, 2]);
    Ok(())
}

#[allow(unsafe_code)]
fn grids_and_values_change_between_replays(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let host = values(1, 300);
    let (x, out) = (stream.buffer_from(&host)?, device.buffer(300)?);
    let mut builder = device.graph();
    builder.fill(&out, 0.0)?;
    let fill = builder.last_node().unwrap();
    add.on(&mut builder, [&x, &x, &out])?;
    let node = builder.last_node().unwrap();
    let mut graph = builder.finish()?;
    let (original, mut reads) = (graph.clone(), Vec::new());
    let grid = |groups| Grid::from(groups).with_workgroup([WORKGROUP, 1, 1]);
    // Each change is made while earlier launches are still pending.
    for (groups, n) in [(5, 7), (1, 300), (3, 130), (5, 300)] {
        // SAFETY: `n` is never more than the views have.
        unsafe {
            graph.set_grid(node, grid(groups))?;
            graph.set_value(node, 3, n)?;
        }
        stream.launch(&graph)?;
        reads.push((u32::min(n, groups * WORKGROUP) as usize, stream.read(&out)?));
    }
    // SAFETY: these change nothing, and then `n` is within the views.
    unsafe {
        refused!(graph.set_grid(node, grid(0)), EmptyDispatch { .. });
        refused!(graph.set_grid(fill, 1), InvalidNode { .. });
        refused!(device.graph().finish()?.set_grid(node, 1), InvalidNode { .. });
        refused!(graph.set_value(node, 3, 1u8), ArgumentType { index: 3, .. });
        refused!(graph.set_value(node, 0, 1u32), ArgumentType { index: 0, .. });
        refused!(graph.set_value(node, 0, &out), InvalidNode { .. });
        refused!(graph.set_value(node, 4, 1u32), InvalidNode { .. });
        graph.set_value(node, 3, 1u32)?;
    }
    for (graph, done) in [(graph, 1), (original, 300)] {
        stream.launch(&graph)?;
        reads.push((done, stream.read(&out)?));
    }
    for (done, read) in reads {
        let mut expected = sums(&host, 1, &host);
        expected[done..].fill(0.0);
        assert_eq!(read.wait()?, expected);
    }
    Ok(())
}

fn nodes_have_labels_and_times(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let (x, y) = (values(1, 100), values(2, 100));
    let (total, step, next) =
        (stream.buffer_from(&x)?, stream.buffer_from(&y)?, device.buffer(100)?);
    let mut graph = device.graph();
    // More than one batch has room for.
    for _ in 0..50 {
        graph.label("step");
        add.on(&mut graph, [&total, &step, &next])?;
        graph.label("");
        graph.copy(&total, &next)?;
    }
    let graph = graph.finish()?;
    assert_eq!((graph.nodes("step").len(), graph.nodes("other").len()), (50, 0));
    if !device.info().timestamps {
        refused!(stream.profile(&graph), Unsupported { .. });
        return Ok(());
    }
    let began = Instant::now();
    let times = stream.profile(&graph)?;
    let all: Duration = times.iter().map(|node| node.time).sum();
    assert!(Duration::ZERO < all && all <= began.elapsed(), "{all:?}");
    assert!(times.iter().map(|node| &node.label).eq(["step", "copy"].repeat(50)));
    assert!(times.iter().step_by(2).map(|node| node.node).eq(graph.nodes("step")));
    assert_eq!(stream.download(&total)?, sums(&x, 50, &y));
    Ok(())
}
