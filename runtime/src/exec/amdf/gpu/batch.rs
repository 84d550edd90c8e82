//! Turning commands into packets and argument blocks, for a stream or for a graph.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use super::super::buffer::Buffer;
use super::super::memory::{Kind, Memory};
use super::super::npu;
use super::Gpu;
use super::kernel::{Entry, Kernel};
use super::packet::Packet;
use super::transfer::{self, Piece};
use crate::exec::Result;
use crate::exec::arg::Value;
use crate::exec::backend::{self, Command, Dispatch};
use crate::exec::buffer::Region;

/// Argument blocks are cut from chunks of this size.
const CHUNK: u64 = 64 << 10;

pub struct Batch {
    pub packets: Vec<Packet>,
    /// NPU runs, each with the position of the two packets that stand for it.
    pub runs: Vec<(usize, npu::Run)>,
    /// The most scratch that a kernel here needs.
    pub private_bytes: u32,
    /// The chunk in use and how much of it is taken.
    chunk: Option<Memory>,
    used: u64,
    /// Chunks that packets still refer to, each with the last point that does.
    full: VecDeque<(u64, Memory)>,
    spare: Vec<Memory>,
    /// The point that this will be submitted as.
    pub point: u64,
    pub gpu: Arc<Gpu>,
}

impl backend::Program for Batch {}

#[inline]
fn address(region: &Region) -> u64 {
    region.memory::<Buffer>().gpu_address + region.offset
}

impl Batch {
    pub fn new(gpu: Arc<Gpu>, capacity: usize) -> Self {
        Self {
            packets: Vec::with_capacity(capacity),
            runs: Vec::new(),
            private_bytes: 0,
            chunk: None,
            used: 0,
            full: VecDeque::new(),
            spare: Vec::new(),
            point: 1,
            gpu,
        }
    }

    /// Adds a command. If `ordered`, it comes after everything before it.
    #[inline]
    pub fn add(&mut self, command: &Command, ordered: bool) -> Result<()> {
        let first = self.packets.len();
        let added = match command {
            Command::Dispatch(dispatch) => self.dispatch(dispatch),
            Command::Copy { to, from } => {
                let gpu = self.gpu.clone();
                gpu.transfers
                    .copy(address(to), address(from), to.bytes)
                    .try_for_each(|piece| self.transfer(piece))
            }
            Command::Fill { to, pattern } => {
                let gpu = self.gpu.clone();
                gpu.transfers
                    .fill(address(to), *pattern, to.bytes)
                    .try_for_each(|piece| self.transfer(piece))
            }
        };
        match added {
            Ok(()) if ordered => self.packets[first].order(),
            Ok(()) => {}
            Err(_) => self.packets.truncate(first),
        }
        added
    }

    #[inline]
    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        let Some(Kernel { entry, .. }) = (dispatch.kernel as &dyn Any).downcast_ref() else {
            self.runs.push((self.packets.len(), npu::Run::new(dispatch)?));
            self.packets.extend([Packet::barrier(0); 2]);
            return Ok(());
        };
        self.launch(entry, dispatch.groups, dispatch.workgroup, |block| {
            for (arg, &(offset, size)) in dispatch.args.iter().zip(&entry.arguments) {
                let field = &mut block[offset as usize..][..size as usize];
                match (&arg.0, size) {
                    (Value::Buffer { region, .. }, _) => {
                        field[..8].copy_from_slice(&address(region).to_le_bytes())
                    }
                    // The usual sizes are spelt out, so that they compile to one store.
                    (Value::Scalar { bytes, .. }, 4) => field[..4].copy_from_slice(&bytes[..4]),
                    (Value::Scalar { bytes, .. }, 8) => field[..8].copy_from_slice(bytes),
                    (Value::Scalar { bytes, .. }, _) => {
                        field.copy_from_slice(&bytes[..field.len()])
                    }
                    (Value::Bytes(bytes), _) => field.copy_from_slice(bytes),
                }
            }
        })
    }

    fn transfer(&mut self, Piece { entry, to, source, items }: Piece) -> Result<()> {
        self.launch(
            entry,
            [items.div_ceil(transfer::WORKGROUP), 1, 1],
            [transfer::WORKGROUP, 1, 1],
            |block| {
                block[..24].copy_from_slice(
                    [to, source, (items - 1).into()].map(u64::to_le_bytes).as_flattened(),
                );
            },
        )
    }

    /// Adds a launch whose argument block `write` fills in. What it skips is padding.
    #[inline]
    pub fn launch(
        &mut self,
        entry: &Entry,
        groups: [u32; 3],
        workgroup: [u32; 3],
        write: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let mut start = (self.used + entry.kernarg_align - 1) & !(entry.kernarg_align - 1);
        let chunk = match &self.chunk {
            Some(chunk) if start + entry.kernarg_bytes <= CHUNK => chunk,
            _ => {
                start = 0;
                self.next_chunk()?
            }
        };
        // SAFETY: the block is mapped, and no packet that may still run refers to it.
        write(unsafe {
            std::slice::from_raw_parts_mut(
                chunk.host(start, entry.kernarg_bytes),
                entry.kernarg_bytes as usize,
            )
        });
        let kernargs = chunk.address() + start;
        self.used = start + entry.kernarg_bytes;
        self.packets.push(entry.packet.launch(groups, workgroup, kernargs));
        self.private_bytes = self.private_bytes.max(entry.private_bytes);
        Ok(())
    }

    #[cold]
    fn next_chunk(&mut self) -> Result<&Memory> {
        let next = match self.spare.pop() {
            Some(chunk) => chunk,
            None => Memory::new(&[&self.gpu.device], Kind::Coherent, CHUNK, 4096)?,
        };
        self.full.extend(self.chunk.take().map(|chunk| (self.point, chunk)));
        Ok(self.chunk.insert(next))
    }

    /// Makes the chunks of work that has `reached` its end available again.
    pub fn recycle(&mut self, reached: u64) {
        while let Some((_, chunk)) = self.full.pop_front_if(|(point, _)| *point <= reached) {
            self.spare.push(chunk);
        }
    }

    /// Adds a graph's packets. The graph keeps their argument blocks.
    #[inline]
    pub fn append(&mut self, graph: &Self) {
        let base = self.packets.len();
        self.runs.extend(graph.runs.iter().map(|(at, run)| (base + at, run.clone())));
        self.packets.extend_from_slice(&graph.packets);
    }
}
