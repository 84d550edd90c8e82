//! Signals: words in coherent memory that packets count down and wait on.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use hrx_install::sync::lock;

use crate::backends::amdf::api::Handle;
use crate::backends::amdf::instance::Device;
use crate::backends::amdf::memory::{Kind, Memory};
use crate::error::Result;

const BLOCK: u64 = 64;
const PAGE: u64 = 256 * BLOCK;

// Positions in a block, in 64-bit words.
const KIND: usize = 0;
const VALUE: usize = 1;
const START_TICK: usize = 4;
const END_TICK: usize = 5;

/// A device's signals. Their memory stays until the device goes.
pub struct Signals {
    device: Arc<Device>,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    pages: Vec<Memory>,
    /// Each free block, as the host and the GPU see it.
    free: Vec<(Handle<i64>, u64)>,
}

pub struct Signal {
    block: Handle<i64>,
    pub address: u64,
    home: Arc<Signals>,
}

impl Signals {
    pub fn new(device: Arc<Device>) -> Arc<Self> {
        Arc::new(Self { device, pool: Mutex::default() })
    }

    /// A signal that is not yet done.
    pub fn take(self: &Arc<Self>) -> Result<Signal> {
        let mut pool = lock(&self.pool);
        let (block, address) =
            loop {
                if let Some(free) = pool.free.pop() {
                    break free;
                }
                let page = Memory::new(&[&self.device], Kind::Coherent, PAGE, BLOCK)?;
                // SAFETY: the memory is new.
                unsafe { page.modify(0, PAGE, |bytes| bytes.fill(0))? };
                let blocks = (0..PAGE / BLOCK).rev().map(|index| index * BLOCK);
                pool.free.extend(blocks.map(|offset| {
                    (Handle(page.host(offset, BLOCK).cast()), page.address() + offset)
                }));
                pool.pages.push(page);
            };
        let signal = Signal { block, address, home: self.clone() };
        signal.word(KIND).store(1, Ordering::Relaxed);
        signal.arm();
        Ok(signal)
    }
}

impl Signal {
    #[inline]
    fn word(&self, index: usize) -> &AtomicI64 {
        // SAFETY: the block is eight aligned words, in a page that `home` keeps.
        unsafe { AtomicI64::from_ptr(self.block.0.add(index)) }
    }

    /// Makes it ready for another packet. No packet may still refer to it.
    #[inline]
    pub fn arm(&self) {
        for (index, value) in [(VALUE, 1), (START_TICK, 0), (END_TICK, 0)] {
            self.word(index).store(value, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.word(VALUE).load(Ordering::Acquire) == 0
    }

    /// Lets packets that wait on it go on.
    pub fn open(&self) {
        self.word(VALUE).store(0, Ordering::SeqCst);
    }

    /// The device's clock when the dispatch that carried it finished.
    pub fn end_tick(&self) -> u64 {
        self.word(END_TICK).load(Ordering::Acquire).cast_unsigned()
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        lock(&self.home.pool).free.push((Handle(self.block.0), self.address));
    }
}
