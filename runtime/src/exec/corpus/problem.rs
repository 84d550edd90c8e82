//! A case's inputs on a device, and the comparison of its output with the oracle's.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use super::oracle::{Inputs, OUTPUT, Operand};
use super::{Argument, Case};
use crate::Digest;
use crate::exec::{Arg, Array, Buffer, ElementType, Result, Scalar, Stream};

/// What the output holds before a run: NaN in every floating-point type.
const POISON: u8 = 0xff;
/// Bytes after the output that must still hold [`POISON`] afterwards.
const GUARD: usize = 256;

/// How far an output may lie from the oracle's value rounded to the output's type: the larger of
/// the two bounds.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tolerance {
    /// Steps between neighbouring values of the type.
    steps: f64,
    absolute: f64,
}

/// How an output compared with the oracle's.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// How many values were compared.
    pub checked: usize,
    /// The largest difference among those that were numbers.
    pub largest_error: f64,
    /// What was wrong, if anything.
    pub fault: Option<String>,
}

enum Bound {
    Value(Scalar),
    Input(Buffer<u8>, ElementType),
    Output,
}

/// A case's arguments on one device, with the answer. It serves any number of runs.
pub struct Problem {
    args: Vec<Bound>,
    output: Buffer<u8>,
    element: ElementType,
    expected: Vec<f64>,
    tolerance: Tolerance,
}

impl Problem {
    pub(super) fn new(case: &Case<'_>, stream: &mut Stream) -> Result<Self> {
        let (mut inputs, mut args, mut output) = (Inputs::new(), Vec::new(), None);
        for argument in case.arguments()? {
            args.push(match argument {
                Argument::Value(value) => Bound::Value(value),
                Argument::Buffer { operand, element, bytes } if operand.name == OUTPUT => {
                    let guarded = (bytes as usize).saturating_add(GUARD);
                    output = Some((stream.device().shared_buffer(guarded)?, element));
                    Bound::Output
                }
                Argument::Buffer { operand, element, bytes } => {
                    let buffer = stream.device().shared_buffer(bytes as usize)?;
                    let padding = case.evaluate(operand.padding)? as usize;
                    let array = generate(operand, element, buffer.len() / element.size(), padding);
                    stream.upload(&buffer, array.bytes())?;
                    inputs.insert(operand.name, array.iter().map(Scalar::to_f64).collect());
                    Bound::Input(buffer, element)
                }
            });
        }
        let (output, element) = output.expect("every oracle requires an output");
        let size = |name: &str| case.dimension(name).unwrap_or(0) as usize;
        let expected = case.kernel.oracle.expect(size, &inputs);
        let problem = Self { args, output, element, expected, tolerance: case.kernel.tolerance };
        problem.poison(stream)?;
        Ok(problem)
    }

    /// The kernel's arguments.
    pub fn args(&self) -> Result<Vec<Arg<'_>>> {
        let output = self.output.slice(..self.output.len() - GUARD)?;
        let args = self.args.iter().map(|bound| match bound {
            Bound::Value(value) => Ok(Arg::from(*value)),
            Bound::Input(buffer, element) => Arg::typed(buffer, *element),
            Bound::Output => Arg::typed(output, self.element),
        });
        args.collect()
    }

    /// Overwrites the output, so that the next check sees only what was written since.
    pub fn poison(&self, stream: &mut Stream) -> Result<()> {
        stream.fill(&self.output, POISON)
    }

    /// Waits for the stream, and compares the output with the oracle's.
    pub fn check(&self, stream: &mut Stream) -> Result<Verdict> {
        let mut bytes = stream.download(&self.output)?;
        let guard = bytes.split_off(bytes.len() - GUARD);
        let output = Array::from_bytes(self.element, bytes).expect("it holds whole elements");
        let (mut largest_error, mut wrong, mut first) = (0.0f64, 0, None);
        for (index, (got, &exact)) in output.iter().zip(&self.expected).enumerate() {
            let wanted = round(self.element, exact);
            let error = (got.to_f64() - wanted.to_f64()).abs();
            let allowed = self.tolerance.absolute.max(self.tolerance.steps * step(wanted));
            largest_error = largest_error.max(error);
            if error.is_nan() || error > allowed {
                wrong += 1;
                first.get_or_insert_with(|| format!("value {index} is {got}, not {wanted}"));
            }
        }
        let checked = self.expected.len();
        let overran = guard.iter().any(|&byte| byte != POISON);
        let fault = first
            .map(|first| format!("{wrong} of {checked} values are wrong; {first}"))
            .or(overran.then(|| "it wrote past the end of its output".into()));
        Ok(Verdict { checked, largest_error, fault })
    }
}

/// Values that depend only on the operand's name and their position, from SplitMix64.
fn generate(operand: &Operand, element: ElementType, len: usize, padding: usize) -> Array {
    let mut state = u64::from_le_bytes(Digest::of(operand.name).as_bytes().as_chunks().0[0]);
    let (low, high) = operand.range;
    let mut bytes = Vec::with_capacity(len * element.size());
    for _ in padding..len {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        let random = mixed ^ mixed >> 31;
        let bits = match fraction_bits(element) {
            Some(_) => round(element, low + (high - low) * random as f64 / u64::MAX as f64).bits(),
            None => random,
        };
        bytes.extend_from_slice(&bits.to_le_bytes()[..element.size()]);
    }
    bytes.resize(len * element.size(), 0);
    Array::from_bytes(element, bytes).expect("it holds whole elements")
}

fn fraction_bits(element: ElementType) -> Option<i32> {
    match element {
        ElementType::F16 => Some(10),
        ElementType::Bf16 => Some(7),
        ElementType::F32 => Some(23),
        ElementType::F64 => Some(52),
        _ => None,
    }
}

/// The nearest value of a floating-point type. An integer wraps, as a kernel's does.
fn round(element: ElementType, value: f64) -> Scalar {
    match element {
        ElementType::F16 => Scalar::new(f16::from_f64(value)),
        ElementType::Bf16 => Scalar::new(bf16::from_f64(value)),
        ElementType::F32 => Scalar::new(value as f32),
        ElementType::F64 => Scalar::new(value),
        _ => Scalar::from_bits(element, value as i128 as u64),
    }
}

/// The distance from a value to the next of its type, away from zero.
fn step(value: Scalar) -> f64 {
    let exponent = value.to_f64().abs().log2().floor();
    fraction_bits(value.element()).map_or(1.0, |bits| (exponent - f64::from(bits)).exp2())
}
