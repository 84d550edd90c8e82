//! Order within and between streams, events, timeouts and timestamps.

use std::thread;
use std::time::Duration;

use hrx::exec::Result;

use crate::{Rig, Subject, sums, values};

cases![
    a_long_chain_runs_in_order,
    a_stream_waits_for_anothers_event,
    two_streams_take_turns,
    a_new_stream_follows_a_dropped_one,
    an_event_orders_another_device,
    streams_move_between_threads,
    an_event_retires_all_earlier_work,
    a_wait_times_out_and_can_be_repeated,
    memory_is_kept_after_a_timeout,
    timestamps_measure_device_time,
];

const SHORT: Duration = Duration::from_micros(100);

fn a_long_chain_runs_in_order(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let (x, y) = (values(1, 100), values(2, 100));
    let (even, odd, step) = (stream.buffer_from(&x)?, device.buffer(100)?, stream.buffer_from(&y)?);
    for round in 0..400 {
        add.on(&mut stream, [&even, &step, &odd])?;
        add.on(&mut stream, [&odd, &step, &even])?;
        // First batches that fill up, then more batches than may be in flight.
        if round > 300 {
            stream.flush()?;
        }
    }
    assert_eq!(stream.download(&even)?, sums(&x, 800, &y));
    Ok(())
}

fn a_stream_waits_for_anothers_event(subject: &Subject) -> Result<()> {
    let x = values(1, 1000);
    let prepare = |rig: &mut Rig| Ok((rig.device.stream()?, rig.stream.buffer_from(&[0.0; 1000])?));
    let (_rig, (_other, read, early)) =
        subject.while_busy(prepare, |rig, (mut other, shared)| {
            rig.stream.upload(&shared, &x)?;
            other.wait_for(&rig.stream.event()?)?;
            let read = other.read(&shared)?;
            let early = read.event().is_complete()?;
            Ok((other, read, early))
        })?;
    assert!(!early);
    assert_eq!(read.wait()?, x);
    Ok(())
}

fn two_streams_take_turns(subject: &Subject) -> Result<()> {
    let Rig { stream: mut first, device, add } = subject.open()?;
    let mut second = device.stream()?;
    let (x, y) = (values(1, 100), values(2, 100));
    let (even, odd, step) = (first.buffer_from(&x)?, device.buffer(100)?, first.buffer_from(&y)?);
    for _ in 0..40 {
        add.on(&mut first, [&even, &step, &odd])?;
        second.wait_for(&first.event()?)?;
        add.on(&mut second, [&odd, &step, &even])?;
        first.wait_for(&second.event()?)?;
    }
    assert_eq!(first.download(&even)?, sums(&x, 80, &y));
    Ok(())
}

fn a_new_stream_follows_a_dropped_one(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let buffer = device.buffer::<u32>(1 << 16)?;
    for round in 0..50 {
        let mut brief = device.stream()?;
        brief.fill(&buffer, round)?;
        stream.wait_for(&brief.event()?)?;
        let read = stream.read(buffer.slice((1 << 16) - 1..)?)?;
        drop(brief);
        assert_eq!(read.wait()?, [round]);
    }
    Ok(())
}

fn an_event_orders_another_device(subject: &Subject) -> Result<()> {
    let (mut first, mut second) = (subject.open()?, subject.open()?);
    first.stream.buffer_from(&values(1, 1000))?;
    second.stream.wait_for(&first.stream.event()?)?;
    assert_eq!(first.device.budget().used(), 0);
    Ok(())
}

fn streams_move_between_threads(subject: &Subject) -> Result<()> {
    let Rig { device, add, .. } = subject.open()?;
    let mut threads = Vec::new();
    for seed in 0..6 {
        let (mut stream, add) = (device.stream()?, add.clone());
        let x = stream.buffer_from(&values(seed, 500))?;
        threads.push(thread::spawn(move || -> Result<_> {
            let mut total = stream.buffer_from(&[0.0; 500])?;
            for _ in 0..10 {
                let next = stream.scratch(500)?;
                add.on(&mut stream, [&total, &x, &next])?;
                total = next;
                stream.flush()?;
            }
            Ok((stream, total))
        }));
    }
    for (seed, thread) in (0..).zip(threads) {
        let (mut stream, total) = thread.join().unwrap()?;
        assert_eq!(stream.download(&total)?, sums(&[0.0; 500], 10, &values(seed, 500)));
    }
    Ok(())
}

fn an_event_retires_all_earlier_work(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let mut other = device.stream()?;
    for _ in 0..20 {
        for _ in 0..3 {
            stream.buffer_from(&[1u8; 4096])?;
            stream.flush()?;
        }
        other.wait_for(&stream.event()?)?;
        other.buffer_from(&[1u8; 4096])?;
        let last = other.event()?;
        // Whichever waiter returns first, the memory has gone by then.
        let wait = || last.wait().map(|()| device.budget().used());
        let seen =
            thread::scope(|scope| [(); 3].map(|()| scope.spawn(wait)).map(|waiter| waiter.join()));
        for used in seen {
            assert_eq!(used.unwrap()?, 0);
        }
    }
    Ok(())
}

fn a_wait_times_out_and_can_be_repeated(subject: &Subject) -> Result<()> {
    let x = values(1, 100);
    let prepare = |rig: &mut Rig| rig.stream.buffer_from(&x);
    let (mut rig, (read, waits)) = subject.while_busy(prepare, |Rig { stream, .. }, buffer| {
        stream.set_timeout(Some(SHORT));
        let read = stream.read(&buffer)?;
        let waits = [
            stream.synchronize(),
            read.wait().map(drop),
            read.event().wait_timeout(Duration::ZERO),
        ];
        Ok((read, waits))
    })?;
    for wait in waits {
        refused!(wait, Timeout { .. });
    }
    rig.stream.set_timeout(None);
    rig.stream.synchronize()?;
    assert_eq!(read.wait()?, x);
    Ok(())
}

fn memory_is_kept_after_a_timeout(subject: &Subject) -> Result<()> {
    const BYTES: usize = 1 << 16;
    let (rig, (event, _second, grown, freed)) = subject.while_busy(
        |rig| rig.device.stream(),
        |rig, spare| {
            let budget = rig.device.budget();
            let first = rig.stream.scratch::<u8>(BYTES)?;
            rig.stream.fill(&first, 1)?;
            drop(first);
            let event = rig.stream.event()?;
            let _ = event.wait_timeout(SHORT);
            let before = budget.used();
            let second = rig.stream.scratch::<u8>(BYTES)?;
            let after = budget.used();
            rig.stream = spare;
            rig.device.trim();
            Ok((event, second, after.wrapping_sub(before), after - budget.used()))
        },
    )?;
    assert_eq!((grown, freed), (BYTES as u64, 0));
    event.wait()?;
    rig.device.trim();
    assert_eq!(rig.device.budget().used(), BYTES as u64);
    Ok(())
}

fn timestamps_measure_device_time(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    if !device.info().timestamps {
        refused!(stream.timestamp(), Unsupported { .. });
        return Ok(());
    }
    let (buffer, began) = (device.buffer::<u32>(1 << 18)?, std::time::Instant::now());
    let start = stream.timestamp()?;
    let mut earlier = Duration::ZERO;
    // More than one pool of queries.
    for value in 0..70 {
        stream.fill(&buffer, value)?;
        let now = stream.timestamp()?;
        let elapsed = now.since(&start)?;
        assert!(earlier <= elapsed && elapsed <= began.elapsed(), "{earlier:?}, then {elapsed:?}");
        assert_eq!(start.since(&now)?, Duration::ZERO);
        earlier = elapsed;
    }
    assert!(earlier > Duration::ZERO);

    let mut graph = device.graph();
    graph.fill(&buffer, 7)?;
    let (graph, began) = (graph.finish()?, std::time::Instant::now());
    let time = stream.time(&graph)?;
    assert!(time > Duration::ZERO && time <= began.elapsed(), "{time:?}");
    assert_eq!(stream.download(&buffer)?.last(), Some(&7));
    Ok(())
}
