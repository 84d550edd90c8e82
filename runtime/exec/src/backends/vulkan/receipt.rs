//! Proof that submissions ran.
//!
//! When amdgpu resets a GPU it drops the work and signals its fences, and RADV's waits then
//! succeed. So each submission ends by setting a word that the host can read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ash::vk;

use super::encoder::Encoder;
use super::exit;
use super::memory::Memory;
use crate::error::Result;
use crate::traits::{Memory as _, Placement};

const WORD: u64 = 4;
const WORDS_PER_PAGE: u64 = 256;
const RAN: u32 = 0x5241_4e21;

/// A word, and a command buffer that sets it.
struct Receipt {
    page: Arc<Memory>,
    offset: u64,
    commands: vk::CommandBuffer,
}

/// One queue's receipts, which are recorded once and then reused.
#[derive(Default)]
pub(super) struct Receipts {
    /// Each with the point by which it must be set, oldest first.
    pending: VecDeque<(u64, Receipt)>,
    /// Their words are zero.
    spare: Vec<Receipt>,
    /// The page that new words come from, and the next offset in it.
    page: Option<(Arc<Memory>, u64)>,
}

impl Receipts {
    /// The commands with which a submission that ends by `point` must end. `encoder` is the
    /// queue's, and is not recording.
    pub fn issue(&mut self, point: u64, encoder: &mut Encoder) -> Result<vk::CommandBuffer> {
        let receipt = match self.spare.pop() {
            Some(receipt) => receipt,
            None => self.record(encoder)?,
        };
        let commands = receipt.commands;
        encoder.gpu.gate.unfinished.fetch_add(1, SeqCst);
        self.pending.push_back((point, receipt));
        Ok(commands)
    }

    fn record(&mut self, encoder: &mut Encoder) -> Result<Receipt> {
        let (page, offset) = match self.page.take() {
            Some((page, offset)) if offset < WORD * WORDS_PER_PAGE => (page, offset),
            _ => (
                Arc::new(Memory::new(&encoder.gpu, WORD * WORDS_PER_PAGE, Placement::Readback)?),
                0,
            ),
        };
        self.page = Some((page.clone(), offset + WORD));
        page.write(offset, &[0; WORD as usize]);
        let commands = encoder.allocate()?;
        // SAFETY: it is new.
        unsafe { encoder.begin(commands, vk::CommandBufferUsageFlags::empty()) }?;
        encoder.set_for_host(&page, offset, RAN);
        encoder.end()?;
        Ok(Receipt { page, offset, commands })
    }

    /// Whether every submission up to a point that the semaphore has reached really ran.
    pub fn all_ran(&mut self, reached: u64) -> bool {
        while let Some((_, Receipt { page, offset, .. })) =
            self.pending.front().filter(|(point, _)| *point <= reached)
        {
            let mut word = [0; WORD as usize];
            page.read(*offset, &mut word);
            if u32::from_le_bytes(word) != RAN {
                return false;
            }
            page.write(*offset, &[0; WORD as usize]);
            page.gpu.gate.unfinished.fetch_sub(1, SeqCst);
            if page.gpu.gate.is_cpu {
                exit::note_finished_work();
            }
            self.spare.extend(self.pending.pop_front().map(|(_, receipt)| receipt));
        }
        true
    }
}
