//! The scratch pool, and the account of device memory.

use hrx::exec::Result;

use crate::{Rig, Subject, values};

cases![
    a_stream_reuses_its_scratch_at_once,
    another_stream_gets_other_scratch,
    a_budget_counts_pending_memory,
    a_budget_evicts_idle_scratch,
    a_budget_is_back_at_zero_on_teardown,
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
    add.node(&mut graph, [&x, &x, &sum])?;
    let graph = graph.finish()?;
    stream.launch(&graph)?;
    let read = stream.read(&sum)?;
    drop((device, add, x, sum, graph));
    assert!(budget.used() >= 4000);
    drop((stream, read));
    assert_eq!(budget.used(), 0);
    Ok(())
}
