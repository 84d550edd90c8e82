//! What each kind of kernel must compute, worked out plainly on the CPU in `f64`.

use std::collections::BTreeMap;

use half::bf16;
use serde::Deserialize;

use super::parallel;

/// The operand that a kernel writes.
pub(super) const OUTPUT: &str = "out";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Oracle {
    Copy,
    Add,
    Sum,
    Gemm,
    Attention,
    Conv,
}

/// One of an oracle's arrays.
pub(super) struct Operand {
    pub name: &'static str,
    /// Its length, as an expression over the shape.
    pub len: &'static str,
    /// How many elements at its end are headroom: zero in an input, and unchecked in the output.
    pub padding: &'static str,
    /// The range of its values if they are floating-point. Integers take their type's.
    pub range: (f64, f64),
    /// What that range is multiplied by, as an expression over the shape.
    pub gain: &'static str,
    pub optional: bool,
}

const fn operand(name: &'static str, len: &'static str) -> Operand {
    Operand { name, len, padding: "0", range: (-1.0, 1.0), gain: "1", optional: false }
}

/// Small enough that a scaled int8 product fits in fp16.
const fn scale(name: &'static str, len: &'static str) -> Operand {
    Operand { range: (0.001, 0.004), optional: true, ..operand(name, len) }
}

const fn heads(name: &'static str, grouped: bool, bound: f64) -> Operand {
    let (len, padding) = match grouped {
        true => ("(batch * tokens + padding) * kv_heads * dim", "padding * kv_heads * dim"),
        false => ("(batch * tokens + padding) * heads * dim", "padding * heads * dim"),
    };
    Operand { padding, range: (-bound, bound), ..operand(name, len) }
}

const COPY: &[Operand] = &[operand("x", "n"), operand(OUTPUT, "n")];
const ADD: &[Operand] = &[operand("x", "n"), operand("y", "n"), operand(OUTPUT, "n")];
const SUM: &[Operand] = &[operand("x", "rows * n"), operand(OUTPUT, "rows")];
const GEMM: &[Operand] = &[
    operand("a", "m * k"),
    Operand { optional: true, ..operand("b", "k * n") },
    Operand { optional: true, ..operand("bt", "n * k") },
    Operand { optional: true, ..operand("bias", "n") },
    scale("a_scale", "m"),
    scale("b_scale", "n"),
    operand(OUTPUT, "m * n"),
];
/// Queries and keys are large enough that the softmax is far from a plain mean.
const ATTENTION: &[Operand] = &[
    Operand { gain: "gain", ..heads("q", false, 2.0) },
    heads("k", true, 2.0),
    Operand { optional: true, ..heads("v", true, 1.0) },
    // Transposed, so its headroom is at the end of each row. That is not zero.
    Operand { optional: true, padding: "0", ..heads("vt", true, 1.0) },
    heads(OUTPUT, false, 1.0),
];
const CONV: &[Operand] = &[
    operand("x", "side * side * channels"),
    operand("w", "n * 9 * channels"),
    operand("bias", "9 * n"),
    operand("slope", "n"),
    operand(OUTPUT, "side * side * n"),
];

pub(super) type Inputs = BTreeMap<&'static str, Vec<f64>>;

impl Oracle {
    /// The dimensions that a shape must give, each at least 1.
    pub fn dimensions(self) -> &'static [&'static str] {
        match self {
            Self::Copy | Self::Add => &["n"],
            Self::Sum => &["rows", "n"],
            Self::Gemm => &["m", "n", "k"],
            Self::Attention => &["tokens", "heads", "kv_heads", "dim"],
            Self::Conv => &["side", "channels", "n"],
        }
    }

    /// The dimensions that a shape may leave out, with the values that they then have.
    pub fn defaults(self) -> &'static [(&'static str, u64)] {
        match self {
            Self::Gemm => &[("bf16", 0)],
            Self::Attention => &[("causal", 0), ("padding", 0), ("batch", 1), ("gain", 1)],
            _ => &[],
        }
    }

    /// How many rows the output has without its padding, and how many values each has.
    pub fn rows(self, size: impl Fn(&str) -> usize) -> (usize, usize) {
        match self {
            Self::Copy | Self::Add => (1, size("n")),
            Self::Sum => (size("rows"), 1),
            Self::Gemm => (size("m"), size("n")),
            Self::Attention => (size("batch") * size("tokens") * size("heads"), size("dim")),
            Self::Conv => (1, size("side") * size("side") * size("n")),
        }
    }

    /// A multiply-add counts as two. Attention counts its two products, and half of them if it is
    /// causal, as FlashAttention's benchmarks do.
    pub fn operations(self, size: impl Fn(&str) -> usize) -> f64 {
        let (rows, width) = self.rows(&size);
        let for_each_value = match self {
            Self::Copy => 0,
            Self::Add => 1,
            Self::Sum => size("n"),
            Self::Gemm => 2 * size("k"),
            Self::Attention if size("causal") == 0 => 4 * size("tokens"),
            Self::Attention => 2 * size("tokens"),
            Self::Conv => 2 * 9 * size("channels"),
        };
        rows as f64 * width as f64 * for_each_value as f64
    }

    pub fn operands(self) -> &'static [Operand] {
        match self {
            Self::Copy => COPY,
            Self::Add => ADD,
            Self::Sum => SUM,
            Self::Gemm => GEMM,
            Self::Attention => ATTENTION,
            Self::Conv => CONV,
        }
    }

    /// An operand that a kernel with just these would lack.
    pub fn missing(self, has: impl Fn(&str) -> bool) -> Option<&'static str> {
        let absent = self.operands().iter().find(|operand| !operand.optional && !has(operand.name));
        let either = match self {
            Self::Gemm if has("b") == has("bt") => Some("b or bt, but not both"),
            Self::Attention if has("v") == has("vt") => Some("v or vt, but not both"),
            _ => None,
        };
        absent.map(|operand| operand.name).or(either)
    }

    /// These rows of the output, one after another.
    pub fn expect(self, size: impl Fn(&str) -> usize, inputs: &Inputs, rows: &[usize]) -> Vec<f64> {
        match self {
            Self::Copy => inputs["x"].clone(),
            Self::Add => inputs["x"].iter().zip(&inputs["y"]).map(|(x, y)| x + y).collect(),
            Self::Sum => {
                let n = size("n");
                rows.iter().map(|row| inputs["x"][row * n..][..n].iter().sum()).collect()
            }
            Self::Gemm => gemm(size("n"), size("k"), size("bf16") != 0, inputs, rows),
            Self::Attention => attention(size, inputs, rows),
            Self::Conv => conv(size("side"), size("channels"), size("n"), inputs),
        }
    }
}

/// Indexed, because without optimisation that is several times faster than iterators.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (mut sum, mut index, len) = (0.0, 0, a.len());
    while index < len {
        sum += a[index] * b[index];
        index += 1;
    }
    sum
}

/// One column of a matrix whose rows have `width` values.
fn column(matrix: &[f64], width: usize, index: usize) -> Vec<f64> {
    matrix.iter().skip(index).step_by(width).copied().collect()
}

/// `through_bf16` scales in `f32` and rounds to bf16, step by step, so that the answer is exact.
fn gemm(n: usize, k: usize, through_bf16: bool, inputs: &Inputs, rows: &[usize]) -> Vec<f64> {
    let transposed = inputs.get("b").map(|b| parallel::flat_map(n, |index| column(b, n, index)));
    let columns = transposed.as_ref().unwrap_or_else(|| &inputs["bt"]);
    let at = |name, index: usize, absent| inputs.get(name).map_or(absent, |values| values[index]);
    parallel::flat_map(rows.len(), |index| {
        let i = rows[index];
        let row = &inputs["a"][i * k..][..k];
        let value = |(j, column)| {
            let [sum, b, a] = [dot(row, column), at("b_scale", j, 1.0), at("a_scale", i, 1.0)];
            let scaled = match through_bf16 {
                true => bf16::from_f32(sum as f32 * b as f32 * a as f32).to_f64(),
                false => sum * a * b,
            };
            scaled + at("bias", j, 0.0)
        };
        columns.chunks(k).enumerate().map(value).collect()
    })
}

/// The textbook form: every score of a query, then their softmax, then the weighted values.
fn attention(size: impl Fn(&str) -> usize, inputs: &Inputs, rows: &[usize]) -> Vec<f64> {
    let [tokens, heads, kv_heads, dim] = ["tokens", "heads", "kv_heads", "dim"].map(&size);
    let (width, is_causal) = (kv_heads * dim, size("causal") != 0);
    let length = size("batch") * tokens + size("padding");
    let transposed =
        inputs.get("v").map(|v| parallel::flat_map(width, |index| column(v, width, index)));
    let channels = transposed.as_ref().unwrap_or_else(|| &inputs["vt"]);
    parallel::flat_map(rows.len(), |index| {
        let row = rows[index];
        let (position, kv_head) = (row / heads, row % heads * kv_heads / heads);
        let (query, first) = (&inputs["q"][row * dim..][..dim], position - position % tokens);
        let seen = if is_causal { position - first + 1 } else { tokens };
        let keys = inputs["k"][first * width + kv_head * dim..].chunks(width).take(seen);
        let weights: Vec<_> =
            keys.map(|key| (dot(query, key) / (dim as f64).sqrt()).exp()).collect();
        let total: f64 = weights.iter().sum();
        let own = channels.chunks(length).skip(kv_head * dim).take(dim);
        own.map(|values| dot(&weights, &values[first..]) / total).collect()
    })
}

/// A 3x3 convolution of a square image with zeros around it, then a bias, then PReLU. The bias has
/// nine rows: for the first, the inner and the last pixels along each axis.
fn conv(side: usize, channels: usize, n: usize, inputs: &Inputs) -> Vec<f64> {
    let (image, mut out) = (Vec::from_iter(inputs["x"].chunks(channels)), Vec::new());
    let edge = |at: usize| usize::from(at > 0) + usize::from(at > 0 && at == side - 1);
    for (y, x) in (0..side * side).map(|pixel| (pixel / side, pixel % side)) {
        let mut patch = vec![0.0; 9 * channels];
        for (tap, values) in patch.chunks_mut(channels).enumerate() {
            let (y, x) = ((y + tap / 3).wrapping_sub(1), (x + tap % 3).wrapping_sub(1));
            if y < side && x < side {
                values.copy_from_slice(image[y * side + x]);
            }
        }
        let bias = &inputs["bias"][(3 * edge(y) + edge(x)) * n..];
        for (index, weights) in inputs["w"].chunks(patch.len()).enumerate() {
            let sum = dot(&patch, weights) + bias[index];
            out.push(if sum < 0.0 { sum * inputs["slope"][index] } else { sum });
        }
    }
    out
}
