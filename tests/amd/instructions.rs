//! The simulator's instructions, beside other people's accounts of them.

use half::{bf16, f16};
use hrx_amdf_sim::{Matrix, evaluate};
use hrx_test_support::{Run, World, noise, repository};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What `second_source.py` makes of each case.
fn second_source<T: DeserializeOwned>(cases: &[Value]) -> Vec<T> {
    let world = World::new();
    let cases = world.write("cases.json", json!(cases).to_string());
    let mut python = world.command("/usr/bin/python3");
    python.arg("-B").arg(repository().join("tests/amd/second_source.py"));
    serde_json::from_value(python.arg(hrx_loomc_sim::wheel::directory()).arg(cases).ok().json())
        .unwrap()
}

const ON_INTEGERS: &str = "s_mulk_i32 s_sext_i32_i16 s_cvt_f32_u32 s_not_b32 s_add_u32 s_addc_u32 \
    s_sub_u32 s_add_co_u32 s_add_co_ci_u32 s_add_co_i32 s_sub_co_i32 s_and_not1_b64 s_min_u32 \
    s_mul_hi_u32 s_lshl_b32 s_lshr_b32 v_min_u32 v_max_u32 v_mul_i32_i24 v_mul_u32_u24 \
    v_mad_i32_i24 v_cvt_pk_u16_u32 v_cvt_f32_u32 v_perm_b32 v_bfe_u32 v_lshl_or_b32 v_lshl_add_u32 \
    v_add_lshl_u32 v_and_or_b32 v_ashrrev_i32 v_xad_u32 v_dot4_i32_i8";
const ON_FLOATS: &str = "s_mul_f32 s_cvt_u32_f32 v_cvt_u32_f32 v_max_f32 v_min_f32 v_max3_f32 v_pk_mul_f32 \
    v_rcp_iflag_f32 v_fma_f32 v_fma_mixlo_f16";
const ON_HALVES: &str = "v_pack_b32_f16 v_dot2acc_f32_f16";

#[test]
fn arithmetic_agrees_with_amds_pseudocode() {
    let random = noise(3, 8 << 16);
    let mut random = random.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
    // These floats have few enough digits that no sum is rounded, and none is zero.
    let number = |bits: u64| (f32::from(bits as i8) + 0.5) / 4.0;
    let float = |bits: u64| u64::from(number(bits).to_bits());
    let half = |bits: u64| u64::from(f16::from_f32(number(bits)).to_bits());
    let mut cases = Vec::new();
    for name in [ON_INTEGERS, ON_FLOATS, ON_HALVES].into_iter().flat_map(str::split_whitespace) {
        for round in 0..100 {
            let sources = [0, 1, 2].map(|index| match (random.next().unwrap(), round % 4) {
                (bits, _) if ON_HALVES.contains(name) && index < 2 => {
                    half(bits) | half(bits >> 8) << 16
                }
                (bits, _) if !ON_INTEGERS.contains(name) => float(bits) | float(bits >> 8) << 32,
                (bits, 0) => bits & 0x0f0f_0f0f,
                (bits, 1) => [0, 1, 0xffff, 0x7fff_ffff, 1 << 31, u64::MAX][bits as usize % 6],
                (bits, _) => bits,
            });
            cases.push((name, sources, round % 3 == 0));
        }
    }
    let expected: Vec<(u64, bool)> =
        second_source(&Vec::from_iter(cases.iter().map(|it| json!(it))));
    assert_eq!(expected.len(), cases.len());
    for ((name, sources, scc), expected) in cases.into_iter().zip(expected) {
        let is_wide = name.ends_with("64") || name == "v_pk_mul_f32";
        let result =
            |(value, scc): (u64, bool)| (if is_wide { value } else { value & 0xffff_ffff }, scc);
        let ours = evaluate(name, sources, scc).unwrap();
        assert_eq!(result(ours), result(expected), "{name} {sources:x?}");
    }
}

/// An operand: for each of its elements, a value in each lane.
type Elements = Vec<Vec<i32>>;

/// Small numbers, which repeat after `period` lanes.
fn elements(seed: u64, count: usize, lanes: usize, period: usize) -> Elements {
    let random = noise(seed, count * period);
    let lanes =
        |bytes: &[u8]| (0..lanes).map(|lane| i32::from(bytes[lane % period] as i8)).collect();
    random.chunks(period).map(lanes).collect()
}

fn multiply(name: &str, a: &Elements, b: &Elements, c: &Elements) -> Elements {
    let (width, encode): (usize, fn(i32) -> u32) = match name.rsplit('_').next().unwrap() {
        "iu8" => (8, |value| (value as u8).into()),
        "f16" => (16, |value| f16::from_f32(value as f32).to_bits().into()),
        _ => (16, |value| bf16::from_f32(value as f32).to_bits().into()),
    };
    let pack = |elements: &Elements, width: usize, encode: &dyn Fn(i32) -> u32| {
        let mut registers = vec![[0; 64]; elements.len() * width / 32];
        for (bit, lanes) in (0..).step_by(width).zip(elements) {
            for (word, value) in registers[bit / 32].iter_mut().zip(lanes) {
                *word |= encode(*value) << (bit % 32);
            }
        }
        registers
    };
    let is_integer = width == 8;
    let mut sums =
        pack(c, 32, &|value| if is_integer { value as u32 } else { (value as f32).to_bits() });
    let matrix = Matrix::named(name).unwrap();
    matrix.apply(&pack(a, width, &encode), &pack(b, width, &encode), &mut sums);
    let decode = |bits: &u32| if is_integer { *bits as i32 } else { f32::from_bits(*bits) as i32 };
    sums.iter().map(|register| register[..matrix.lanes()].iter().map(decode).collect()).collect()
}

#[test]
fn matrix_lanes_agree_with_tinygrads_model() {
    for (name, lanes, period, inputs, outputs) in [
        ("wmma_f32_16x16x16_f16", 32, 16, 16, 8),
        ("wmma_i32_16x16x16_iu8", 32, 16, 16, 8),
        ("mfma_f32_16x16x16_f16", 64, 64, 4, 4),
    ] {
        let [a, b] = [1, 2].map(|seed| elements(seed, inputs, lanes, period));
        let c = elements(3, outputs, lanes, lanes);
        let expected: Vec<Elements> = second_source(&[json!([name, a, b, c])]);
        assert_eq!([multiply(name, &a, &b, &c)], *expected, "{name}");
    }
}

/// tinygrad has no 32 × 32 form. AMD's Composable Kernel describes it, as
/// `WarpGemmAttributeMfmaImplF16F16F32M32N32K8`, by how each index of the matrices splits.
#[test]
fn the_32_by_32_mfma_agrees_with_composable_kernels_description() {
    // k is (kABKLane, kABKPerLane), and a row of C is (kCM0PerLane, kCMLane, kCM1PerLane). A lane is
    // (kABKLane, kAMLane) for the inputs and (kCMLane, kCNLane) for C.
    let [k_lanes, k_per_lane, m0_per_lane, m_lanes, m1_per_lane, side] = [2, 4, 4, 2, 4, 32];
    let [a, b] = [1, 2].map(|seed| elements(seed, k_per_lane, 64, 64));
    let c = elements(3, m0_per_lane * m1_per_lane, 64, 64);
    let input =
        |of: &Elements, line: usize, k: usize| of[k % k_per_lane][k / k_per_lane * side + line];
    let mut expected = c.clone();
    for (row, column) in (0..side * side).map(|at| (at / side, at % side)) {
        let (m0, m_lane) = (row / m1_per_lane / m_lanes, row / m1_per_lane % m_lanes);
        let terms = (0..k_lanes * k_per_lane).map(|k| input(&a, row, k) * input(&b, column, k));
        expected[m0 * m1_per_lane + row % m1_per_lane][m_lane * side + column] +=
            terms.sum::<i32>();
    }
    for name in ["mfma_f32_32x32x8_f16", "mfma_f32_32x32x8_bf16"] {
        assert_eq!(multiply(name, &a, &b, &c), expected, "{name}");
    }
}
