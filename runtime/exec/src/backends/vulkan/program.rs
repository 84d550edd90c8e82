//! A graph's commands.

use std::sync::Arc;

use ash::vk;

use super::encoder::{Encoder, stage};
use super::memory::Memory;
use super::policy::Load;
use crate::error::Result;
use crate::traits::{self, Command};

/// Command buffers that may be pending many times over. There is one, unless a watchdog bounds
/// each submission.
pub(super) struct Program {
    pub commands: Vec<vk::CommandBuffer>,
    encoder: Encoder,
}

impl traits::Program for Program {}

impl Program {
    pub fn new(bytes: &Arc<Memory>, stages: &[Vec<Command<'_>>]) -> Result<Self> {
        let mut this = Self { commands: Vec::new(), encoder: Encoder::new(bytes)? };
        let mut load = bytes.gpu.policy.has_watchdog.then(Load::default);
        for independent in stages {
            let next = independent.iter().map(stage).fold(Default::default(), |all, one| all | one);
            for (index, command) in independent.iter().enumerate() {
                let overflows = load.as_mut().is_some_and(|load| load.overflows_with(command));
                let begins = overflows || this.commands.is_empty();
                if begins {
                    this.begin()?;
                }
                if begins || index == 0 {
                    this.encoder.barrier(next);
                }
                this.encoder.encode(command);
            }
        }
        this.encoder.end()?;
        Ok(this)
    }

    fn begin(&mut self) -> Result<()> {
        self.encoder.end()?;
        let commands = self.encoder.allocate()?;
        self.commands.push(commands);
        // SAFETY: it is new.
        unsafe { self.encoder.begin(commands, vk::CommandBufferUsageFlags::SIMULTANEOUS_USE) }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if !self.commands.is_empty() {
            // SAFETY: it has no others, and a program is dropped only once its work has finished.
            unsafe { self.encoder.recycle(&self.commands) };
        }
    }
}
