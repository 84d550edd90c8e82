//! The scratch pool, and the account of device memory.

use std::thread;
use std::time::{Duration, Instant};

use hrx::exec::Result;

use crate::{Random, Rig, Subject, values};

cases![
    a_stream_reuses_its_scratch_at_once,
    another_stream_gets_other_scratch,
    a_budget_counts_pending_memory,
    a_budget_evicts_idle_scratch,
    a_budget_is_back_at_zero_on_teardown,
    scratch_on_another_stream_follows_its_earlier_use,
    racing_threads_get_what_fits,
    timed_out_work_is_freed_when_it_ends,
];

const BLOCK: usize = 1 << 16;
const BYTES: u64 = BLOCK as u64;

fn a_stream_reuses_its_scratch_at_once(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let out = device.buffer::<u8>(50)?;
    for round in 0..50 {
        let scratch = stream.scratch::<u8>(BLOCK - round)?;
        stream.fill(&scratch, round as u8)?;
        stream.copy(out.slice(round..=round)?, scratch.slice(round..=round)?)?;
    }
    assert_eq!(stream.download(&out)?, Vec::from_iter(0..50));
    assert_eq!(device.budget().peak(), BYTES + 50);
    Ok(())
}

fn another_stream_gets_other_scratch(subject: &Subject) -> Result<()> {
    let (_rig, grown) = subject.while_busy(
        |rig| rig.device.stream(),
        |rig, mut other| {
            let scratch = rig.stream.scratch::<u8>(BLOCK)?;
            rig.stream.fill(&scratch, 1)?;
            rig.stream.flush()?;
            drop(scratch);
            let before = rig.device.budget().used();
            let _scratch = other.scratch::<u8>(BLOCK)?;
            Ok(rig.device.budget().used().wrapping_sub(before))
        },
    )?;
    assert_eq!(grown, BYTES);
    Ok(())
}

fn a_budget_counts_pending_memory(subject: &Subject) -> Result<()> {
    let (mut rig, again) = subject.while_busy(
        |_| Ok(()),
        |Rig { stream, device, .. }, ()| {
            device.budget().set_limit(Some(device.budget().used() + BYTES));
            stream.fill(&device.buffer::<u8>(BLOCK)?, 1)?;
            stream.flush()?;
            Ok(device.buffer::<u8>(1))
        },
    )?;
    refused!(again, OverBudget { requested: 1, .. });
    rig.stream.synchronize()?;
    rig.device.buffer::<u8>(BLOCK)?;
    Ok(())
}

fn a_budget_evicts_idle_scratch(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let budget = device.budget();
    budget.set_limit(Some(3 * BYTES));
    let kept = stream.scratch::<u8>(BLOCK)?;
    drop([stream.scratch::<u8>(BLOCK)?, stream.scratch(BLOCK)?]);
    assert_eq!(budget.used(), 3 * BYTES);
    let large = device.buffer::<u8>(2 * BLOCK)?;
    refused!(stream.scratch::<u8>(1), OverBudget { .. });
    drop((kept, large));
    device.trim();
    assert_eq!((budget.used(), budget.peak()), (0, 3 * BYTES));
    Ok(())
}

fn a_budget_is_back_at_zero_on_teardown(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let budget = device.budget();
    let (x, sum) = (stream.buffer_from(&values(1, 1000))?, stream.scratch(1000)?);
    let mut graph = device.graph();
    add.on(&mut graph, [&x, &x, &sum])?;
    let graph = graph.finish()?;
    stream.launch(&graph)?;
    let read = stream.read(&sum)?;
    drop((device, add, x, sum, graph));
    assert!(budget.used() >= 4000);
    drop((stream, read));
    assert_eq!(budget.used(), 0);
    Ok(())
}

fn scratch_on_another_stream_follows_its_earlier_use(subject: &Subject) -> Result<()> {
    for through_a_graph in [false, true] {
        let prepare = |rig: &mut Rig| Ok((rig.device.stream()?, rig.device.buffer::<u8>(BLOCK)?));
        let (mut rig, (_other, saved, unsent, written, early)) =
            subject.while_busy(prepare, |Rig { stream, device, .. }, (mut other, saved)| {
                let first = stream.scratch::<u8>(BLOCK)?;
                stream.fill(&first, 1)?;
                stream.copy(&saved, &first)?;
                drop(first);
                let second = stream.scratch::<u8>(BLOCK)?;
                let mut graph = device.graph();
                graph.fill(&second, 2)?;
                let graph = graph.finish()?;
                let mut overwrite = || match through_a_graph {
                    true => other.launch(&graph),
                    false => other.fill(&second, 2),
                };
                let unsent = overwrite();
                stream.flush()?;
                overwrite()?;
                let written = other.read(&second)?;
                let early = written.event().wait_timeout(Duration::from_millis(2)).is_ok();
                Ok((other, saved, unsent, written, early))
            })?;
        refused!(unsent, ScratchInUse { .. });
        assert!(!early && written.event().wait().is_ok() && written.wait()? == [2; BLOCK]);
        assert!(rig.stream.download(&saved)? == [1; BLOCK]);
    }
    Ok(())
}

fn racing_threads_get_what_fits(subject: &Subject) -> Result<()> {
    let Rig { device, .. } = subject.open()?;
    device.budget().set_limit(Some(4 * BYTES));
    let work = |seed| -> Result<()> {
        let (mut stream, mut random) = (device.stream()?, Random(seed));
        (0..1500).try_for_each(|_| stream.scratch::<u8>(1 + random.below(BLOCK)).map(drop))
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn timed_out_work_is_freed_when_it_ends(subject: &Subject) -> Result<()> {
    let (rig, (budget, held)) = subject.while_busy(
        |rig| rig.device.stream(),
        |rig, mut doomed| {
            doomed.wait_for(&rig.stream.event()?)?;
            doomed.fill(&rig.device.buffer::<u8>(BLOCK)?, 1)?;
            doomed.set_timeout(Some(Duration::ZERO));
            drop(doomed);
            Ok((rig.device.budget(), rig.device.budget().used()))
        },
    )?;
    assert!(held >= BYTES);
    // Nothing of the device is left to notice that the work has ended.
    drop(rig);
    let began = Instant::now();
    while budget.used() > 0 {
        assert!(began.elapsed() < Duration::from_secs(120), "{} bytes are held", budget.used());
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
