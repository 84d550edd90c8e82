//! Graphs: their order, their barriers and their replay.

use hrx::exec::Result;

use crate::{Random, Rig, Subject, sums, values};

cases![
    a_graph_replays_with_changed_inputs,
    independent_nodes_get_no_barrier,
    overlapping_writes_are_ordered,
    random_graphs_match_running_in_order,
    a_graph_is_pending_many_times_on_two_streams,
    an_empty_graph_does_nothing,
];

fn a_graph_replays_with_changed_inputs(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let [x, y, out] = [device.buffer(300)?, device.buffer(300)?, device.buffer(300)?];
    let mut graph = device.graph();
    let (once, twice) = (stream.scratch(300)?, device.buffer(300)?);
    add.node(&mut graph, [&x, &y, &once])?;
    add.node(&mut graph, [&once, &y, &twice])?;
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
        add.node(&mut graph, [x.slice(part.clone())?, x.slice(..len)?, out.slice(part)?])?;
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
                _ => add.node(&mut graph, views).map(|()| sums(&host[x], 1, &host[y])),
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
    add.node(&mut graph, [&even, &step, &odd])?;
    add.node(&mut graph, [&odd, &step, &even])?;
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
