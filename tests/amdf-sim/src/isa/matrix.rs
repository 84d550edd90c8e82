//! The matrix instructions, which spread their operands over the lanes of a wave.

use half::{bf16, f16};

/// One register of every lane.
pub type Register = [u32; 64];

/// D = A × B + C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Matrix {
    layout: Layout,
    element: Element,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    /// gfx11's 16 × 16 × 16, in waves of 32. Each half of the wave holds all of A and B.
    Wmma,
    /// CDNA's, with this many rows and columns. A lane holds four consecutive terms of a sum.
    Mfma(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Element {
    F16,
    Bf16,
    I8,
}

impl Matrix {
    /// The instruction of that name, without its `v_`. Integers are taken as signed.
    pub fn named(name: &str) -> Option<Self> {
        let (layout, element) = match name {
            "wmma_f32_16x16x16_f16" => (Layout::Wmma, Element::F16),
            "wmma_i32_16x16x16_iu8" => (Layout::Wmma, Element::I8),
            "mfma_f32_16x16x16_f16" => (Layout::Mfma(16), Element::F16),
            "mfma_f32_32x32x8_f16" => (Layout::Mfma(32), Element::F16),
            "mfma_f32_32x32x8_bf16" => (Layout::Mfma(32), Element::Bf16),
            _ => return None,
        };
        Some(Self { layout, element })
    }

    /// The size of the waves that it is modelled for.
    pub fn lanes(self) -> usize {
        if self.layout == Layout::Wmma { 32 } else { 64 }
    }

    /// The values that one lane holds of A or B.
    fn unpack(self, registers: &[Register], lane: usize) -> impl Iterator<Item = f64> {
        let each = if self.element == Element::I8 { 4 } else { 2 };
        (0..registers.len() * each).map(move |index| {
            let bits = registers[index / each][lane] >> (index % each * 32 / each);
            match self.element {
                Element::F16 => f16::from_bits(bits as u16).to_f64(),
                Element::Bf16 => bf16::from_bits(bits as u16).to_f64(),
                Element::I8 => (bits as i8).into(),
            }
        })
    }

    /// Turns C into D. Each sum is exact and is rounded once, which hardware does not promise.
    pub fn apply(self, a: &[Register], b: &[Register], c: &mut [Register]) {
        // The rows of A, or the columns of B.
        let lines = |registers| -> Vec<Vec<f64>> {
            match self.layout {
                Layout::Wmma => {
                    (0..32).map(|lane| self.unpack(registers, lane).collect()).collect()
                }
                Layout::Mfma(side) => (0..side)
                    .map(|first| {
                        let lanes = (first..64).step_by(side);
                        lanes.flat_map(|lane| self.unpack(registers, lane)).collect()
                    })
                    .collect(),
            }
        };
        let (rows, columns) = (lines(a), lines(b));
        for (register, values) in c.iter_mut().enumerate() {
            for (lane, value) in values.iter_mut().enumerate().take(self.lanes()) {
                let (row, column) = match self.layout {
                    Layout::Wmma => (lane / 16 * 16 + 2 * register + lane / 16, lane),
                    Layout::Mfma(side) => {
                        (4 * (register / 4 * 64 / side + lane / side) + register % 4, lane % side)
                    }
                };
                let sum: f64 = rows[row].iter().zip(&columns[column]).map(|(a, b)| a * b).sum();
                *value = match self.element {
                    Element::I8 => value.wrapping_add_signed(sum as i32),
                    _ => ((f64::from(f32::from_bits(*value)) + sum) as f32).to_bits(),
                };
            }
        }
    }
}
