//! What every back end of the execution API must do, through the public interface alone.
//!
//! A case panics if the back end fails it. Each opens its own devices. What needs a fault to be
//! injected, such as a lost device, is in each back end's own tests.

/// Lists a module's cases in `CASES`. One that is left out is reported as dead code.
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub const CASES: &[(&str, crate::Body)] = &[$((stringify!($name), $name)),*];
    };
}

/// Asserts that a result is this variant of [`hrx::exec::Error`].
#[macro_export]
macro_rules! refused {
    ($result:expr, $($variant:tt)+) => {{
        let result = $result;
        assert!(matches!(result, Err(hrx::exec::Error::$($variant)+)), "{:?}", result.map(drop));
    }};
}

mod bad_input;
mod budgets;
mod buffers;
mod futures;
mod graphs;
mod streams;

pub use futures::block_on;

use hrx::Bundle;
use hrx::exec::{Arg, Artifact, Device, Grid, Kernel, Recorder, Result, Selector, Stream, View};

type Body = fn(&Subject) -> Result<()>;

/// The threads in a workgroup of [`Subject::add`].
const WORKGROUP: u32 = 64;

/// The back end under test.
pub struct Subject {
    /// The bundle with its device library.
    pub bundle: Bundle,
    /// Which device to open.
    pub selector: Selector,
    /// `add(x, y, sum, n: u32)`, which adds the first `n` elements of two `f32` buffers in
    /// workgroups of 64.
    pub add: Artifact,
    /// Stops the device (`true`) and lets it go on (`false`). Without it, a case that needs a busy
    /// device queues ever more work until some is still pending.
    pub hold: Option<Box<dyn Fn(bool) + Send + Sync>>,
}

/// Every case, with its name.
pub fn cases() -> impl Iterator<Item = (&'static str, impl Fn(&Subject))> {
    let all = [
        buffers::CASES,
        streams::CASES,
        graphs::CASES,
        futures::CASES,
        budgets::CASES,
        bad_input::CASES,
    ];
    all.into_iter().flatten().map(|&(name, body)| {
        (name, move |subject: &Subject| {
            body(subject).unwrap_or_else(|error| panic!("{name}: {error}"));
        })
    })
}

/// Reads code that a compiler made, or a damaged copy of it that must be refused.
#[allow(unsafe_code)]
pub fn artifact(code: impl Into<Vec<u8>>, entry: Option<&str>) -> Result<Artifact> {
    // SAFETY: tests load only a compiler's own instructions.
    unsafe { Artifact::from_trusted_code(code, entry) }
}

/// An open device, a stream and the kernel.
struct Rig {
    device: Device,
    stream: Stream,
    add: Add,
}

impl Subject {
    fn open(&self) -> Result<Rig> {
        let device = Device::open(&self.bundle, self.selector.clone())?;
        Ok(Rig { stream: device.stream()?, add: Add(device.load(&self.add)?), device })
    }

    /// Calls `prepare` on a new device, and then `observe` while the rig's stream is behind work
    /// that has not finished. Both may be called several times, so they assert nothing that
    /// depends on that: `observe` returns what it saw.
    fn while_busy<P, T>(
        &self,
        prepare: impl Fn(&mut Rig) -> Result<P>,
        observe: impl Fn(&mut Rig, P) -> Result<T>,
    ) -> Result<(Rig, T)> {
        let ballasts = [(8 << 20, 16), (32 << 20, 64), (128 << 20, 512), (256 << 20, 8192)];
        let hold = |on| self.hold.iter().for_each(|hold| hold(on));
        for (bytes, fills) in if self.hold.is_some() { &[(256, 1)] } else { &ballasts[..] } {
            let mut rig = self.open()?;
            let ballast = rig.device.buffer::<u32>(bytes / 4)?;
            let prepared = prepare(&mut rig)?;
            rig.stream.synchronize()?;
            hold(true);
            (0..*fills).try_for_each(|value| rig.stream.fill(&ballast, value))?;
            let busy = rig.stream.event()?;
            drop(ballast);
            let seen = observe(&mut rig, prepared);
            let was_busy = !busy.is_complete()?;
            hold(false);
            if was_busy {
                return Ok((rig, seen?));
            }
        }
        panic!("the device could not be kept busy")
    }
}

/// The kernel, launched only over views that are all as long as the sum.
#[derive(Clone)]
struct Add(Kernel);

type Floats<'a> = View<'a, f32>;

#[allow(unsafe_code)]
impl Add {
    fn launch([x, y, sum]: [Floats<'_>; 3]) -> (Grid, [Arg<'_>; 4]) {
        assert!(x.len() == sum.len() && y.len() == sum.len());
        let n = sum.len() as u32;
        let grid = Grid::from(n.div_ceil(WORKGROUP)).with_workgroup([WORKGROUP, 1, 1]);
        (grid, [Arg::read(x), Arg::read(y), Arg::write(sum), n.into()])
    }

    fn on<'a>(
        &self,
        recorder: &mut impl Recorder,
        views: [impl Into<Floats<'a>>; 3],
    ) -> Result<()> {
        let (grid, args) = Self::launch(views.map(Into::into));
        // SAFETY: the kernel stays within `n` elements, which each view has.
        unsafe { recorder.dispatch(&self.0, grid, &args) }
    }
}

/// A seeded stream of numbers.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(0x1405_7b7e_f767_814f);
        (self.0 >> 33) as usize % bound
    }
}

/// Small whole numbers, whose sums are exact.
fn values(seed: u64, len: usize) -> Vec<f32> {
    let mut random = Random(seed);
    (0..len).map(|_| random.below(2001) as f32 - 1000.0).collect()
}

/// `x + times * y`.
fn sums(x: &[f32], times: usize, y: &[f32]) -> Vec<f32> {
    x.iter().zip(y).map(|(x, y)| x + times as f32 * y).collect()
}
