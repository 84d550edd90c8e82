//! Turning commands into packets and argument blocks, for a stream or for a graph.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use super::Gpu;
use super::kernel::{Entry, Kernel};
use super::packet::{Packet, Shape};
use super::transfer::{self, Piece};
use crate::backends::amdf::memory::{Kind, Memory};
use crate::backends::amdf::npu;
use crate::error::Result;
use crate::memory::allocation::Region;
use crate::memory::arg::Value;
use crate::traits::{self, Command, Dispatch};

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

impl traits::Program for Batch {}

#[inline]
fn address(region: &Region) -> u64 {
    region.lease.allocation.memory().address() + region.offset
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
    pub fn add(&mut self, command: &Command, ordered: bool) -> Result<()> {
        let first = self.packets.len();
        let added = match command {
            Command::Dispatch(dispatch) => match (dispatch.kernel as &dyn Any).downcast_ref() {
                Some(Kernel { entry, .. }) => self.dispatch(entry, dispatch).map(drop),
                None => npu::Run::new(dispatch).map(|run| {
                    self.runs.push((first, run));
                    self.packets.extend([Packet::barrier(0); 2]);
                }),
            },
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

    /// Adds a launch of a GPU kernel, and returns its packet.
    #[inline(always)]
    pub fn dispatch(&mut self, entry: &Entry, dispatch: &Dispatch) -> Result<&mut Packet> {
        let Dispatch { groups, workgroup, shared_bytes, .. } = *dispatch;
        let shape = Shape { groups, workgroup, shared_bytes };
        let (packet, block) = self.launch(entry, shape)?;
        entry.write_hidden(block, &shape);
        for (arg, &(offset, size)) in dispatch.args.iter().zip(entry.arguments(dispatch.args.len()))
        {
            let start = offset as usize;
            let mut put = |bytes: &[u8]| block[start..start + bytes.len()].copy_from_slice(bytes);
            match (&arg.0, size) {
                (Value::Buffer { region, .. }, _) => put(&address(region).to_le_bytes()),
                // The usual sizes are spelt out, so that they compile to one store.
                (Value::Scalar { bytes, .. }, 4) => put(&bytes[..4]),
                (Value::Scalar { bytes, .. }, 8) => put(bytes),
                (Value::Scalar { bytes, .. }, _) => put(&bytes[..size as usize]),
                (Value::Bytes(bytes), _) => put(bytes),
            }
        }
        Ok(packet)
    }

    fn transfer(&mut self, Piece { entry, to, source, items }: Piece) -> Result<()> {
        let (_, block) = self.launch(entry, transfer::shape(items))?;
        block[..24]
            .copy_from_slice([to, source, (items - 1).into()].map(u64::to_le_bytes).as_flattened());
        Ok(())
    }

    /// Adds a launch, and returns its packet and its argument block, which the caller fills in.
    /// What the caller skips is padding.
    #[inline(always)]
    pub fn launch(&mut self, entry: &Entry, shape: Shape) -> Result<(&mut Packet, &mut [u8])> {
        let mut start = (self.used + entry.kernarg_align - 1) & !(entry.kernarg_align - 1);
        let chunk = match &self.chunk {
            Some(chunk) if start + entry.kernarg_bytes <= CHUNK => chunk,
            _ => {
                start = 0;
                self.next_chunk()?
            }
        };
        // SAFETY: the block is mapped for as long as `self` is borrowed, and no packet that may
        // still run refers to it.
        let block = unsafe {
            std::slice::from_raw_parts_mut(
                chunk.host(start, entry.kernarg_bytes),
                entry.kernarg_bytes as usize,
            )
        };
        let kernargs = chunk.address() + start;
        self.used = start + entry.kernarg_bytes;
        self.private_bytes = self.private_bytes.max(entry.private_bytes);
        // It is completed where it lies, which saves copying it twice.
        let packet = self.packets.push_mut(entry.packet);
        packet.launch(shape, kernargs);
        Ok((packet, block))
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
        for (at, run) in &graph.runs {
            self.runs.push((self.packets.len() + at, run.clone()));
        }
        self.packets.extend_from_slice(&graph.packets);
    }
}
