//! Runs machine code from the loaded image, a wave at a time.
//!
//! LLVM's disassembler decodes the bytes, so the encodings are not our own reading of the manuals.
//! Only the instructions that the tests' kernels use are modelled. Waits are ignored: every access
//! finishes at once.

mod decode;
mod llvm;
pub mod matrix;
mod table;
mod wave;

use std::collections::HashMap;

use hrx_exec::code::amd::targets::{Family, Target};

use self::decode::{Instruction, TTMP};
pub use self::llvm::start_llvm;
pub use self::table::evaluate;
use self::wave::{Stop, Wave};
use crate::abi::{MEMORY_ACCESS_EXECUTE, MEMORY_ACCESS_READ};
use crate::discovery::{Device, Model};
use crate::space::{Bus, LINE, PACKET, address};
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
    target: &'static Target,
    lanes: usize,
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
            self.target.family,
            self.lanes,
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
    const DISPATCH_POINTER: u32 = 1 << 1;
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
        properties & !(DISPATCH_POINTER | KERNARG_POINTER | WAVE32) == 0,
        "kernel properties {properties:#x} are not modelled"
    );
    let Model::Gpu(target) = device.model else { return Err(misuse!("this GPU is not modelled")) };
    let prefetch_blocks = match target.family {
        Family::Gfx94 => 0,
        Family::Gfx11 => rsrc3 >> 4 & 0x3f,
        Family::Gfx12 => rsrc3 >> 4 & 0xff,
    };
    bus.locate(entry, u64::from(prefetch_blocks) * 128, MEMORY_ACCESS_EXECUTE)?;

    let lanes = if properties & WAVE32 == 0 { 64 } else { 32 };
    let [x, y, z] = launch.workgroup;
    let mut waves: Vec<_> = (0..(x * y * z).div_ceil(lanes))
        .map(|_| Wave::new(lanes as usize, launch.private_bytes as usize))
        .collect();
    let mut code = Code { device, target, lanes: lanes as usize, entry, decoded: Vec::new() };
    let mut lds = vec![0xa5; launch.lds_bytes as usize];
    let groups: [u64; 3] =
        std::array::from_fn(|axis| (launch.grid[axis] / launch.workgroup[axis]).into());
    for group in 0..groups.iter().product() {
        let ids = [group % groups[0], group / groups[0] % groups[1], group / groups[0] / groups[1]];
        // The user registers come first, then the workgroup's id along each enabled axis.
        let mut scalars = vec![0xdead_beef; (rsrc2 >> 1 & 31) as usize];
        let pointers = [(DISPATCH_POINTER, PACKET), (KERNARG_POINTER, launch.kernargs)];
        let pointers = pointers.into_iter().filter(|(property, _)| properties & property != 0);
        for (registers, (_, pointer)) in scalars.chunks_mut(2).zip(pointers) {
            registers.copy_from_slice(&[pointer as u32, (pointer >> 32) as u32]);
        }
        let is_enabled = |axis: &usize| rsrc2 >> (7 + axis) & 1 != 0;
        if target.family == Family::Gfx12 {
            // Here the ids are in two of the trap handler's registers instead.
            scalars.resize(TTMP + 10, 0xdead_beef);
            let z = if is_enabled(&2) { ids[2] } else { 0 };
            (scalars[TTMP + 9], scalars[TTMP + 7]) = (ids[0] as u32, (ids[1] | z << 16) as u32);
        } else {
            scalars.extend((0..3).filter(is_enabled).map(|axis| ids[axis] as u32));
        }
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
