//! Runs gfx1151 and gfx942 machine code from the loaded image, a wave at a time.
//!
//! LLVM's disassembler decodes the bytes, so the encodings are not our own reading of the manuals.
//! Only the instructions that the tests' kernels use are modelled. Waits are ignored: every access
//! finishes at once.

mod decode;
mod llvm;
mod table;
mod wave;

use std::collections::HashMap;

use self::decode::Instruction;
pub use self::llvm::start_llvm;
use self::wave::{Stop, Wave};
use crate::abi::{MEMORY_ACCESS_EXECUTE, MEMORY_ACCESS_READ};
use crate::discovery::{Device, Model};
use crate::space::{Bus, LINE, address};
use crate::world::Outcome;

pub struct Launch {
    pub workgroup: [u32; 3],
    /// In work-items.
    pub grid: [u32; 3],
    pub private_bytes: u32,
    pub lds_bytes: u32,
    pub descriptor: u64,
    pub kernargs: u64,
}

/// A kernel's instructions, fetched through the device's cache as they are reached.
struct Code<'a> {
    device: &'a Device,
    entry: u64,
    /// By their distance in words from the entry.
    decoded: Vec<Option<&'static Instruction>>,
}

impl Code<'_> {
    #[inline]
    fn at(&mut self, pc: u64, bus: &mut Bus) -> Outcome<&'static Instruction> {
        let index = (pc.wrapping_sub(self.entry) / 4) as usize;
        if let Some(Some(instruction)) = self.decoded.get(index) {
            return Ok(instruction);
        }
        ensure!(index < 1 << 20, "a jump to {pc:#x}, outside the kernel, is not modelled");
        // Prefetch runs three lines ahead.
        let first = pc / LINE * LINE;
        bus.locate(first, 4 * LINE, MEMORY_ACCESS_EXECUTE)?;
        let mut cache = self.device.icache.lock().unwrap();
        let bytes = [line(&mut cache, first, bus)?, line(&mut cache, first + LINE, bus)?];
        let instruction = decode::instruction(
            self.device.model,
            &bytes.as_flattened()[(pc - first) as usize..][..12],
        )?;
        self.decoded.resize(self.decoded.len().max(index + 1), None);
        self.decoded[index] = Some(instruction);
        Ok(instruction)
    }
}

fn line(cache: &mut HashMap<u64, [u8; 64]>, at: u64, bus: &mut Bus) -> Outcome<[u8; 64]> {
    let mut fresh = [0; 64];
    bus.read_into(at, &mut fresh, MEMORY_ACCESS_EXECUTE)?;
    Ok(*cache.entry(at).or_insert(fresh))
}

pub fn run(device: &Device, launch: &Launch, bus: &mut Bus) -> Outcome {
    const KERNARG_POINTER: u32 = 1 << 3;
    const WAVE32: u32 = 1 << 10;

    let descriptor = bus.words(launch.descriptor, 16, MEMORY_ACCESS_READ)?;
    let (rsrc3, rsrc2, properties) = (descriptor[11], descriptor[13], descriptor[14]);
    let entry = launch.descriptor.wrapping_add(address(&descriptor[4..]));
    ensure!(
        entry.is_multiple_of(256) && entry != launch.descriptor,
        "the packet does not point at a kernel descriptor"
    );
    ensure!(
        launch.lds_bytes >= descriptor[0] && launch.private_bytes >= descriptor[1],
        "wrong size: the packet gives too little LDS or scratch"
    );
    ensure!(
        properties & !(KERNARG_POINTER | WAVE32) == 0,
        "kernel properties {properties:#x} are not modelled"
    );
    if device.model == Model::Gfx1151 {
        bus.locate(entry, u64::from(rsrc3 >> 4 & 63) * 128, MEMORY_ACCESS_EXECUTE)?;
    }

    let lanes = if properties & WAVE32 == 0 { 64 } else { 32 };
    let [x, y, z] = launch.workgroup;
    let mut waves: Vec<_> = (0..(x * y * z).div_ceil(lanes))
        .map(|_| Wave::new(lanes as usize, launch.private_bytes as usize))
        .collect();
    let mut code = Code { device, entry, decoded: Vec::new() };
    let mut lds = vec![0xa5; launch.lds_bytes as usize];
    let groups: [u64; 3] =
        std::array::from_fn(|axis| (launch.grid[axis] / launch.workgroup[axis]).into());
    for group in 0..groups.iter().product() {
        let ids = [group % groups[0], group / groups[0] % groups[1], group / groups[0] / groups[1]];
        // The user registers come first, then the workgroup's id along each enabled axis.
        let mut scalars = vec![0xdead_beef; (rsrc2 >> 1 & 31) as usize];
        if properties & KERNARG_POINTER != 0 {
            scalars[..2].copy_from_slice(&[launch.kernargs as u32, (launch.kernargs >> 32) as u32]);
        }
        scalars.extend(
            (0..3).filter(|axis| rsrc2 >> (7 + axis) & 1 != 0).map(|axis| ids[axis] as u32),
        );
        for (wave, first) in waves.iter_mut().zip((0..).step_by(lanes as usize)) {
            let items = first..(first + lanes).min(x * y * z);
            wave.start(
                entry,
                &scalars,
                items.map(|item| (item % x) | (item / x % y) << 10 | (item / x / y) << 20),
            );
        }
        // Each round takes every wave to its next barrier.
        let mut running: Vec<_> = waves.iter_mut().collect();
        while !running.is_empty() {
            let mut waiting = Vec::new();
            for wave in running {
                if wave.run(&mut code, bus, &mut lds)? == Stop::Barrier {
                    waiting.push(wave);
                }
            }
            running = waiting;
        }
    }
    Ok(())
}
