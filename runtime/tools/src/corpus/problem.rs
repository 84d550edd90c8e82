//! A case's inputs on a device, and the comparison of its output with the oracle's.

use half::{bf16, f16};
use hrx_exec::types::array::{Array, Scalar};
use hrx_exec::{Arg, Buffer, ElementType, Result, Stream};
use hrx_install::Digest;
use serde::{Deserialize, Serialize};

use super::oracle::{Inputs, OUTPUT, Operand};
use super::{Argument, Case, parallel};
use crate::random::SplitMix;

/// What the output holds before a run: NaN in every floating-point type.
const POISON: u8 = 0xff;
/// Values that one thread generates or converts at a time.
const PIECE: usize = 1 << 16;
/// Bytes after the output that must still hold [`POISON`] afterwards.
const GUARD: usize = 256;

/// How far an output may lie from the oracle's value rounded to the output's type: the larger of
/// the two bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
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
    /// The output's rows without its padding, and the values in each.
    extent: (usize, usize),
    /// The rows that `expected` holds.
    rows: Vec<usize>,
    expected: Vec<f64>,
    tolerance: Tolerance,
}

impl Problem {
    pub(super) fn new(
        case: &Case<'_>,
        stream: &mut Stream,
        max_rows: usize,
        tolerance: Tolerance,
    ) -> Result<Self> {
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
                    let padding = case.instance.evaluate(operand.padding)? as usize;
                    let gain = case.instance.evaluate(operand.gain)? as f64;
                    let bytes =
                        generate(operand, gain, element, buffer.len() / element.size(), padding);
                    stream.upload(&buffer, &bytes)?;
                    inputs.insert(operand.name, widen(element, &bytes));
                    Bound::Input(buffer, element)
                }
            });
        }
        let (output, element) = output.expect("every oracle requires an output");
        let size = |name: &str| case.size(name);
        let extent = case.test.oracle.rows(size);
        let rows = sample(extent.0, max_rows);
        let expected = case.test.oracle.expect(size, &inputs, &rows);
        let problem = Self { args, output, element, extent, rows, expected, tolerance };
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
        let (count, width) = self.extent;
        let row_bytes = width * self.element.size();
        let rows: Vec<_> =
            self.rows.iter().map(|row| &bytes[row * row_bytes..][..row_bytes]).collect();
        let output = widen(self.element, &rows.concat());
        let compared = self.rows.iter().flat_map(|row| row * width..(row + 1) * width);
        let (mut largest_error, mut wrong, mut first) = (0.0f64, 0, None);
        for ((index, &got), &exact) in compared.zip(&output).zip(&self.expected) {
            let wanted = round(self.element, exact);
            let error = (got - wanted.to_f64()).abs();
            let allowed = self.tolerance.absolute.max(self.tolerance.steps * step(wanted));
            largest_error = largest_error.max(error);
            if error.is_nan() || error > allowed {
                wrong += 1;
                let got = round(self.element, got);
                first.get_or_insert_with(|| format!("value {index} is {got}, not {wanted}"));
            }
        }
        let checked = self.expected.len();
        let overran = guard.iter().any(|&byte| byte != POISON);
        let fault = first
            .map(|first| format!("{wrong} of {checked} values are wrong; {first}"))
            .or_else(|| {
                let all = (self.rows.len() < count).then(|| &bytes[..count * row_bytes])?;
                let index = first_not_finite(self.element, all)?;
                Some(format!("value {index} is not a finite number"))
            })
            .or(overran.then(|| "it wrote past the end of its output".into()));
        Ok(Verdict { checked, largest_error, fault })
    }
}

/// All of `count` rows, or if they are more than `limit`, the first, the last and others that are
/// spread over them with no period that a kernel's tiles could share.
fn sample(count: usize, limit: usize) -> Vec<usize> {
    if count <= limit {
        return (0..count).collect();
    }
    let spread = |index: usize| {
        (u128::from(SplitMix::INCREMENT.wrapping_mul(index as u64)) * count as u128) >> 64
    };
    let rows = (0..limit.saturating_sub(1)).map(|index| spread(index) as usize).chain([count - 1]);
    Vec::from_iter(std::collections::BTreeSet::from_iter(rows))
}

/// Values that depend only on the operand's name and their position, from SplitMix64.
fn generate(
    operand: &Operand,
    gain: f64,
    element: ElementType,
    len: usize,
    padding: usize,
) -> Vec<u8> {
    let seed = u64::from_le_bytes(Digest::of(operand.name).as_bytes().as_chunks().0[0]);
    let ((low, high), count) = (operand.range, len.saturating_sub(padding));
    let mut bytes = parallel::flat_map(count.div_ceil(PIECE), |piece| {
        let mut bytes = Vec::with_capacity(PIECE * element.size());
        let first = piece * PIECE;
        let mut generator = SplitMix::after(seed, first as u64);
        for _ in first..count.min(first + PIECE) {
            let random = generator.bits();
            let bits = match fraction_bits(element) {
                Some(_) => {
                    round(element, gain * (low + (high - low) * random as f64 / u64::MAX as f64))
                        .bits()
                }
                None => random,
            };
            bytes.extend_from_slice(&bits.to_le_bytes()[..element.size()]);
        }
        bytes
    });
    bytes.resize(len * element.size(), 0);
    bytes
}

/// The values that these bytes hold.
fn widen(element: ElementType, bytes: &[u8]) -> Vec<f64> {
    let pieces: Vec<_> = bytes.chunks(PIECE * element.size()).collect();
    parallel::flat_map(pieces.len(), |index| {
        let array = Array::from_bytes(element, pieces[index].to_vec());
        array.expect("it holds whole elements").iter().map(Scalar::to_f64).collect()
    })
}

fn first_not_finite(element: ElementType, bytes: &[u8]) -> Option<usize> {
    let pieces: Vec<_> = bytes.chunks(PIECE * element.size()).collect();
    let found = parallel::flat_map(pieces.len(), |index| {
        let at = widen(element, pieces[index]).iter().position(|value| !value.is_finite());
        Vec::from_iter(at.map(|at| index * PIECE + at))
    });
    found.first().copied()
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
