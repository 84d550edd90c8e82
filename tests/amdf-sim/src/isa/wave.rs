//! A wave's registers, and the execution of instructions on them.

use hrx_exec::code::amd::targets::{Family, Target};

use super::Code;
use super::decode::{ACCUMULATORS, EXEC, Instruction, Operand, Place, VCC};
use super::matrix::{Matrix, Register};
use super::table::{Lanes, Operation, Space};
use crate::abi::{MEMORY_ACCESS_READ, MEMORY_ACCESS_WRITE};
use crate::space::Bus;
use crate::world::{Failure, Outcome};

/// What a register holds until it is written.
const RUBBISH: u32 = 0xdead_beef;

#[derive(PartialEq)]
pub enum Stop {
    Barrier,
    End,
}

pub struct Wave {
    lanes: usize,
    pc: u64,
    scc: bool,
    scalars: [u32; 128],
    vectors: Box<[Register; 2 * ACCUMULATORS]>,
    /// Each lane's private bytes, one lane after another.
    scratch: Vec<u8>,
}

/// The numbers of the bits that are set.
fn each(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Wave {
    pub fn new(lanes: usize, private_bytes: usize) -> Self {
        let vectors = vec![[RUBBISH; 64]; 2 * ACCUMULATORS].try_into().unwrap();
        Self {
            lanes,
            pc: 0,
            scc: false,
            scalars: [0; 128],
            vectors,
            scratch: vec![0xa5; lanes * private_bytes],
        }
    }

    /// `items` has the packed id of each active lane.
    pub fn start(&mut self, entry: u64, scalars: &[u32], items: impl Iterator<Item = u32>) {
        self.pc = entry;
        self.scalars.fill(RUBBISH);
        self.scalars[..scalars.len()].copy_from_slice(scalars);
        let active =
            self.vectors[0].iter_mut().zip(items).map(|(register, id)| *register = id).count();
        self.set(Place::Scalar(EXEC, 2), u64::MAX >> (64 - active));
    }

    /// `exec` or `vcc`, at this wave's width.
    fn mask(&self, register: usize) -> Place {
        Place::Scalar(register, self.lanes / 32)
    }

    fn get(&self, place: Place) -> u64 {
        match place {
            Place::Scalar(first, 1) => self.scalars[first].into(),
            Place::Scalar(first, _) => crate::space::address(&self.scalars[first..]),
            Place::Constant(value) => value,
            Place::Vector(..) | Place::Nowhere => 0,
        }
    }

    fn set(&mut self, place: Place, value: u64) {
        if let Place::Scalar(first, count) = place {
            self.scalars[first..first + count]
                .copy_from_slice(&[value as u32, (value >> 32) as u32][..count]);
        }
    }

    #[inline]
    fn read(&self, operand: &Operand) -> Lanes {
        let modify = |value: u64| value & !operand.clear ^ operand.flip;
        match operand.place {
            Place::Vector(first, 1) => {
                std::array::from_fn(|lane| modify(self.vectors[first][lane].into()))
            }
            Place::Vector(first, _) => {
                let [low, high] = operand.words.map(|word| &self.vectors[first + word]);
                std::array::from_fn(|lane| u64::from(low[lane]) | u64::from(high[lane]) << 32)
            }
            place => {
                let value = modify(self.get(place));
                let [low, high] = operand.words.map(|word| value >> (32 * word) & 0xffff_ffff);
                [low | high << 32; 64]
            }
        }
    }

    #[inline]
    fn write(&mut self, operand: &Operand, exec: u64, values: &Lanes) {
        let Place::Vector(first, count) = operand.place else { return };
        for (half, register) in self.vectors[first..first + count].iter_mut().enumerate() {
            each(exec).for_each(|lane| register[lane] = (values[lane] >> (32 * half)) as u32);
        }
    }

    pub fn run(&mut self, code: &mut Code, bus: &mut Bus, lds: &mut [u8]) -> Outcome<Stop> {
        loop {
            let instruction = code.at(self.pc, bus)?;
            self.pc += instruction.len;
            let (operands, exec) = (&instruction.operands[..], self.get(self.mask(EXEC)));
            let scalar = |index: usize| self.get(operands.get(index).unwrap_or(&operands[0]).place);
            match instruction.operation {
                Operation::Nothing => {}
                Operation::End => return Ok(Stop::End),
                Operation::Barrier => return Ok(Stop::Barrier),
                Operation::Branch(taken) if taken(self.scc, self.get(self.mask(VCC)), exec) => {
                    self.pc = self.pc.wrapping_add_signed(i64::from(scalar(0) as i16) * 4);
                }
                Operation::Branch(_) => {}
                Operation::GetPc => self.set(operands[0].place, self.pc),
                Operation::Scalar(apply) => {
                    let (value, scc) = apply(scalar(1), scalar(2), self.scc);
                    self.set(operands[0].place, value);
                    self.scc = scc.unwrap_or(self.scc);
                }
                Operation::ScalarCompare(comparison) => {
                    self.scc = comparison.holds(scalar(0), scalar(1))
                }
                Operation::SaveExec(apply) => {
                    // Its width is the instruction's. Loom uses 64 bits in waves of 32 too.
                    let Place::Scalar(_, words) = operands[0].place else {
                        return Err(misuse!("`exec` is saved to nowhere"));
                    };
                    let exec = Place::Scalar(EXEC, words);
                    let old = self.get(exec);
                    self.set(exec, apply(scalar(1), old));
                    self.set(operands[0].place, old);
                    self.scc = self.get(exec) != 0;
                }
                Operation::ScalarLoad => {
                    let Place::Scalar(first, count) = operands[0].place else {
                        return Err(misuse!("a scalar load to nowhere"));
                    };
                    let at =
                        scalar(1).wrapping_add(scalar(2)).wrapping_add_signed(instruction.offset);
                    self.scalars[first..first + count].copy_from_slice(&bus.words(
                        at,
                        count as u64,
                        MEMORY_ACCESS_READ,
                    )?);
                }
                Operation::Vector(_) | Operation::Select => {
                    // Both halves of a pair read before either writes.
                    let first = self.compute(instruction);
                    if let Some(dual) = &instruction.dual {
                        self.write(&dual.operands[0], exec, &self.compute(dual));
                    }
                    self.write(&operands[0], exec, &first);
                }
                Operation::Carry(apply, carries_in) => {
                    let [a, b, c] = [2, 3, 4].map(|index| {
                        operands.get(index).map_or([0; 64], |operand| self.read(operand))
                    });
                    let (mut values, mut carries) = ([0; 64], 0);
                    for lane in each(exec) {
                        let (value, carry) = apply(
                            a[lane],
                            b[lane],
                            if carries_in { c[lane] >> lane & 1 } else { c[lane] },
                        );
                        values[lane] = value;
                        carries |= u64::from(carry) << lane;
                    }
                    self.write(&operands[0], exec, &values);
                    self.set(operands[1].place, carries);
                }
                Operation::Compare(comparison, to_exec) => {
                    let [a, b] = [2, 1].map(|back| self.read(&operands[operands.len() - back]));
                    let mask = each(exec)
                        .filter(|&lane| comparison.holds(a[lane], b[lane]))
                        .fold(0, |mask, lane| mask | 1 << lane);
                    self.set(if to_exec { self.mask(EXEC) } else { operands[0].place }, mask);
                }
                Operation::ReadFirstLane => self.set(
                    operands[0].place,
                    self.read(&operands[1])[each(exec).next().unwrap_or(0)],
                ),
                Operation::LowHalf(apply) => {
                    let [old, a, b, c] = [0, 1, 2, 3].map(|index| self.read(&operands[index]));
                    let value = |n: usize| old[n] & !0xffff | u64::from(apply(a[n], b[n], c[n]));
                    self.write(&operands[0], exec, &std::array::from_fn(value));
                }
                Operation::Matrix(matrix) => self.multiply(matrix, operands, exec)?,
                Operation::Exchange(mask) => {
                    let values = self.gather(&operands[1], exec, |lane| lane ^ mask);
                    self.write(&operands[0], exec, &values);
                }
                Operation::Permute => {
                    let (bytes, offset) = (self.read(&operands[1]), instruction.offset as usize);
                    let reach = if code.target.family == Family::Gfx94 { 64 } else { 32 };
                    let source =
                        |n: usize| n / reach * reach + (bytes[n] as usize + offset) / 4 % reach;
                    let values = self.gather(&operands[2], exec, source);
                    self.write(&operands[0], exec, &values);
                }
                Operation::AtomicMax => self.atomic_max(instruction, exec, code.target, bus)?,
                Operation::Load(..) | Operation::Store(..) => {
                    let is_load = matches!(instruction.operation, Operation::Load(..));
                    let addresses = self.read(&operands[usize::from(is_load)]);
                    for access in std::iter::once(instruction).chain(instruction.dual.as_deref()) {
                        self.access(access, &addresses, exec, bus, lds)?;
                    }
                }
            }
        }
    }

    fn compute(&self, Instruction { operation, operands, .. }: &Instruction) -> Lanes {
        let source = |index: usize| self.read(operands.get(index).unwrap_or(&operands[0]));
        let (a, b, mut values) = (source(1), source(2), [0; 64]);
        if let Operation::Vector(apply) = operation {
            apply(&mut values[..self.lanes], &a, &b, &source(3));
            return values;
        }
        let mask = self.get(operands.get(3).map_or(self.mask(VCC), |operand| operand.place));
        std::array::from_fn(|lane| if mask >> lane & 1 == 0 { a[lane] } else { b[lane] })
    }

    /// For each lane, the value in the lane `source` of it, or zero if that is not active.
    fn gather(&self, operand: &Operand, exec: u64, source: impl Fn(usize) -> usize) -> Lanes {
        let values = self.read(operand);
        std::array::from_fn(|lane| values[source(lane)] * (exec >> source(lane) & 1))
    }

    fn multiply(&mut self, matrix: Matrix, operands: &[Operand], exec: u64) -> Outcome {
        ensure!(
            self.lanes == matrix.lanes() && exec.count_ones() as usize == self.lanes,
            "{matrix:?} is modelled only with all of {} lanes active",
            matrix.lanes()
        );
        let registers = |index: usize| match operands[index].place {
            Place::Vector(first, count) => Ok(first..first + count),
            _ => Err(misuse!("a matrix that is not in vector registers")),
        };
        let result = registers(0)?;
        let mut sums = match operands[3].place {
            Place::Constant(value) => vec![[value as u32; 64]; result.len()],
            _ => self.vectors[registers(3)?].to_vec(),
        };
        matrix.apply(&self.vectors[registers(1)?], &self.vectors[registers(2)?], &mut sums);
        self.vectors[result].copy_from_slice(&sums);
        Ok(())
    }

    fn atomic_max(
        &self,
        instruction: &Instruction,
        exec: u64,
        target: &Target,
        bus: &mut Bus,
    ) -> Outcome {
        let [addresses, values, base] = &instruction.operands[..] else {
            return Err(misuse!("an atomic that returns a value is not modelled"));
        };
        let (addresses, values) = (self.read(addresses), self.read(values));
        let base = self.get(base.place).wrapping_add_signed(instruction.offset);
        for lane in each(exec) {
            let (at, value) =
                (addresses[lane].wrapping_add(base), f32::from_bits(values[lane] as u32));
            // hrx-rs found that gfx1151 drops this operation on coherent memory.
            let is_dropped = target.name == "gfx1151" && bus.allocation(at)?.is_coherent();
            if value > f32::from_bits(bus.words(at, 1, MEMORY_ACCESS_READ)?[0]) && !is_dropped {
                bus.write(at, &value.to_le_bytes())?;
            }
        }
        Ok(())
    }

    fn access(
        &mut self,
        instruction: &Instruction,
        addresses: &Lanes,
        exec: u64,
        bus: &mut Bus,
        lds: &mut [u8],
    ) -> Outcome {
        let operands = &instruction.operands;
        let (space, width, signed, stores) = match instruction.operation {
            Operation::Load(space, width, signed) => (space, width, signed, false),
            Operation::Store(space, width) => (space, width, false, true),
            _ => unreachable!(),
        };
        let Place::Vector(first, _) = operands[usize::from(stores)].place else {
            return Err(misuse!("data that is not in a vector register"));
        };
        let base = operands
            .get(2)
            .map_or(0, |operand| self.get(operand.place))
            .wrapping_add_signed(instruction.offset);
        let private = self.scratch.len() / self.lanes;
        for lane in each(exec) {
            let at = addresses[lane].wrapping_add(base);
            let near = |memory: &mut [u8]| match memory
                .get_mut(at as u32 as usize..)
                .filter(|rest| rest.len() >= width)
            {
                Some(rest) => Ok(rest.as_mut_ptr()),
                None => {
                    Err(Failure::Fault(format!("{at:#x} is outside the kernel's LDS or scratch")))
                }
            };
            let memory = match space {
                Space::Global => bus.locate(
                    at,
                    width as u64,
                    if stores { MEMORY_ACCESS_WRITE } else { MEMORY_ACCESS_READ },
                )?,
                Space::Scratch => near(&mut self.scratch[lane * private..][..private])?,
                Space::Lds => near(lds)?,
            };
            for (word, register) in
                self.vectors[first..first + width.div_ceil(4)].iter_mut().enumerate()
            {
                let (memory, register) = (memory.wrapping_add(4 * word), &mut register[lane]);
                // SAFETY: `width` bytes at `memory` have just been checked.
                unsafe {
                    match (stores, width) {
                        (true, 1) => memory.write(*register as u8),
                        (true, 2) => memory.cast::<u16>().write_unaligned(*register as u16),
                        (true, _) => memory.cast::<u32>().write_unaligned(*register),
                        (false, 1) if signed => *register = memory.cast::<i8>().read() as u32,
                        (false, 1) => *register = memory.read().into(),
                        (false, 2) => *register = memory.cast::<u16>().read_unaligned().into(),
                        (false, _) => *register = memory.cast::<u32>().read_unaligned(),
                    }
                }
            }
        }
        Ok(())
    }
}
