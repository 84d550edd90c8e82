//! A wave's registers, and the execution of instructions on them.

use super::Code;
use super::decode::{EXEC, Instruction, Operand, Place, VCC};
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
    vectors: Box<[[u32; 64]; 256]>,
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
        let vectors = vec![[RUBBISH; 64]; 256].try_into().unwrap();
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
            Place::Vector(first, _) => std::array::from_fn(|lane| {
                u64::from(self.vectors[first][lane])
                    | u64::from(self.vectors[first + 1][lane]) << 32
            }),
            place => [modify(self.get(place)); 64],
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
                    self.set(self.mask(EXEC), apply(scalar(1), exec));
                    self.set(operands[0].place, exec);
                    self.scc = self.get(self.mask(EXEC)) != 0;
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
                Operation::Load(..) | Operation::Store(..) => {
                    self.access(instruction, exec, bus, lds)?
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

    fn access(
        &mut self,
        instruction: &Instruction,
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
        let addresses = self.read(&operands[usize::from(!stores)]);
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
