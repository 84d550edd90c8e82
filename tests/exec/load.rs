//! Many threads, streams and timeouts at once.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use hrx::exec::{Buffer, Device, Error, Event, Kernel, Result, Stream, args};
use hrx_conformance::block_on;

use crate::Lab;
use crate::processes::{alone, inside};
use crate::validation::validated;

const WORDS: usize = 64;
const THREADS: usize = 6;
const ROUNDS: u32 = 40;

/// Adds `n` to each word, slowly enough for short waits to time out.
const ADD: &str = "layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer From { uint from[]; };
layout(binding = 1) writeonly buffer To { uint to[]; };
layout(push_constant) uniform P { uint n; };
void main() {
    uint i = gl_LocalInvocationIndex, x = from[i];
    for (uint turn = 0; turn < 2000; turn++) x = x * 5u + 1u;
    to[i] = from[i] + n + uint(x == from[i]);
}";

/// A buffer on its way round the threads: when it is ready, and what each word then is.
type Baton = (Buffer<u32>, Event, u32);

/// Adds to a baton in one of several ways, on a stream that may not outlive its work.
fn step(
    stream: &mut Stream,
    add: &Kernel,
    (from, ready, value): Baton,
    choice: u8,
) -> Result<Baton> {
    stream.wait_for(&ready)?;
    let (between, to) = (stream.scratch::<u32>(WORDS)?, stream.scratch::<u32>(WORDS)?);
    let mut graph = stream.device().graph();
    // SAFETY: 64 threads touch 64 words of each buffer.
    unsafe {
        stream.dispatch(add, 1, args![&from, &between, 1u32])?;
        graph.dispatch(add, 1, args![&between, &to, 0u32])?;
        let node = graph.last_node().unwrap();
        let mut graph = graph.finish()?;
        stream.launch(&graph)?;
        graph.set_value(node, 2, 2u32)?;
        stream.launch(&graph)?;
    }
    drop((from, between));
    let read = stream.read(&to)?;
    stream.set_timeout(Some(Duration::from_micros(u64::from(choice) * 2)));
    match (choice % 4, stream.synchronize()) {
        (_, Err(error)) if !matches!(error, Error::Timeout { .. }) => return Err(error),
        (0, _) => assert_eq!(block_on(read)?, [value + 3; WORDS]),
        (1, _) => assert_eq!(read.wait()?, [value + 3; WORDS]),
        (2, _) => stream.device().trim(),
        _ => {}
    }
    let done = stream.event()?;
    if choice.is_multiple_of(3) {
        *stream = stream.device().stream()?;
    }
    stream.set_timeout(None);
    Ok((to, done, value + 3))
}

fn relay(device: &Device, add: &Kernel) -> Result<()> {
    let (mut senders, receivers): (Vec<_>, Vec<_>) = (0..THREADS).map(|_| mpsc::channel()).unzip();
    senders.rotate_left(1);
    thread::scope(|scope| {
        let runners = (0..).zip(senders.into_iter().zip(receivers)).map(|(seed, (next, own))| {
            scope.spawn(move || -> Result<()> {
                let mut stream = device.stream()?;
                let mut baton = (stream.buffer_from(&[0; WORDS])?, stream.event()?, 0);
                for choice in hrx_test_support::noise(seed, ROUNDS as usize) {
                    next.send(step(&mut stream, add, baton, choice)?).unwrap();
                    baton = own.recv().unwrap();
                }
                stream.wait_for(&baton.1)?;
                assert_eq!(stream.download(&baton.0)?, [3 * ROUNDS; WORDS]);
                Ok(())
            })
        });
        Vec::from_iter(runners).into_iter().try_for_each(|runner| runner.join().unwrap())
    })
}

#[test]
fn threads_streams_and_timeouts_run_clean_under_validation() -> Result<()> {
    if inside().is_none() {
        let test = "load::threads_streams_and_timeouts_run_clean_under_validation";
        let ran = validated(&mut alone(test, "1"));
        assert!(ran.stdout.contains("1 passed") && !ran.stdout.contains("Validation"), "{ran:?}");
        assert_eq!(ran.stderr, "");
        return Ok(());
    }
    let lab = Lab::new();
    let device = lab.device();
    let budget = device.budget();
    relay(&device, &device.load(&lab.compile(ADD)?)?)?;
    device.trim();
    assert_eq!(budget.used(), 0);
    Ok(())
}

/// A pool asks only some streams at a time, so each must get its turn.
#[test]
fn scratch_comes_back_from_any_of_many_streams() -> Result<()> {
    let lab = Lab::new();
    let (device, mut streams) = (lab.device(), Vec::new());
    for _ in 0..40 {
        let mut stream = device.stream()?;
        let scratch = stream.scratch::<u32>(WORDS)?;
        stream.fill(&scratch, 1)?;
        streams.push(stream);
    }
    let used = device.budget().used();
    streams.iter_mut().try_for_each(Stream::flush)?;
    // Lavapipe has one queue, so this ends after the others without anything having asked them.
    let mut last = device.stream()?;
    last.download(&device.buffer::<u32>(1)?)?;
    let _held: Vec<_> = (0..40).map(|_| last.scratch::<u32>(WORDS)).collect::<Result<_>>()?;
    assert_eq!(device.budget().used(), used);
    Ok(())
}

#[test]
fn a_long_chain_of_streams_needs_no_deep_stack() -> Result<()> {
    let lab = Lab::new();
    let device = lab.device();
    let buffer = device.buffer::<u32>(1)?;
    let (mut streams, mut last) = (Vec::new(), device.stream()?.event()?);
    for value in 1..=1500 {
        let mut stream = device.stream()?;
        stream.wait_for(&last)?;
        stream.fill(&buffer, value)?;
        last = stream.event()?;
        streams.push(stream);
    }
    let small = thread::Builder::new().stack_size(64 << 10);
    small.spawn(move || last.wait()).unwrap().join().unwrap()?;
    assert_eq!(device.stream()?.download(&buffer)?, [1500]);
    Ok(())
}
