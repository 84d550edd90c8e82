//! What each mnemonic does. The families spell many of them differently.

use half::f16;

use super::matrix::Matrix;

/// A value for each lane.
pub type Lanes = [u64; 64];

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    Scratch,
    Lds,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Nothing,
    End,
    Barrier,
    /// Taken if this holds of the condition code, `vcc` and `exec`.
    Branch(fn(bool, u64, u64) -> bool),
    GetPc,
    /// From two sources and the condition code, to a result and perhaps a new condition code. With
    /// one source, the destination's old value is the second.
    Scalar(fn(u64, u64, bool) -> (u64, Option<bool>)),
    ScalarCompare(Comparison),
    /// Saves `exec`, and sets it from the source and its old value.
    SaveExec(fn(u64, u64) -> u64),
    ScalarLoad,
    /// From three sources, of which the destination's old value is the last if there are fewer.
    Vector(fn(&mut [u64], &Lanes, &Lanes, &Lanes)),
    /// The same, for a result that replaces only the low half of its register.
    LowHalf(fn(u64, u64, u64) -> u16),
    Matrix(Matrix),
    /// A move from lane `n ^ mask` to lane `n`.
    Exchange(usize),
    /// A move from the lane that each lane names.
    Permute,
    /// Raises an f32 in global memory to a value.
    AtomicMax,
    /// From two sources and a third, to a result and a carry. If true, the third is a carry too.
    Carry(fn(u64, u64, u64) -> (u64, bool), bool),
    /// If true, it writes `exec`.
    Compare(Comparison, bool),
    Select,
    ReadFirstLane,
    /// The width in bytes, and whether the sign is extended.
    Load(Space, usize, bool),
    Store(Space, usize),
}

#[derive(Clone, Copy)]
pub struct Comparison {
    /// Whether it holds for less, for equal, for greater, and where a side is not a number.
    holds: [bool; 4],
    order: fn(u64, u64) -> Option<std::cmp::Ordering>,
}

impl Comparison {
    /// From a name such as `lt_u32`.
    fn new(name: &str) -> Option<Self> {
        let (relation, kind) = name.split_once('_')?;
        let negated = kind == "f32" && relation.len() == 3 && relation.starts_with('n');
        let holds = match &relation[usize::from(negated)..] {
            "lt" => [true, false, false, false],
            "le" => [true, true, false, false],
            "eq" => [false, true, false, false],
            "ge" => [false, true, true, false],
            "gt" => [false, false, true, false],
            "u" => [false, false, false, true],
            "o" => [true, true, true, false],
            "ne" | "lg" => [true, false, true, false],
            _ => return None,
        };
        let order: fn(u64, u64) -> _ = match kind {
            "u32" => |a, b| u(a).partial_cmp(&u(b)),
            "i32" => |a, b| i(a).partial_cmp(&i(b)),
            "u64" => |a, b| a.partial_cmp(&b),
            "f32" => |a, b| f(a).partial_cmp(&f(b)),
            _ => return None,
        };
        Some(Self { holds: holds.map(|holds| holds != negated), order })
    }

    pub fn holds(&self, a: u64, b: u64) -> bool {
        self.holds[(self.order)(a, b).map_or(3, |order| (order as isize + 1) as usize)]
    }
}

fn u(bits: u64) -> u64 {
    bits & 0xffff_ffff
}

fn i(bits: u64) -> i64 {
    (bits as i32).into()
}

fn f(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn bits(value: f32) -> u64 {
    value.to_bits().into()
}

fn h(bits: u64) -> f32 {
    f16::from_bits(bits as u16).to_f32()
}

/// One byte of `v_perm_b32`: a byte of `data`, the sign of one of its 16-bit parts, or a constant.
fn select_byte(data: u64, selector: u64) -> u64 {
    match selector & 0xff {
        byte @ 0..8 => data >> (8 * byte) & 0xff,
        sign @ 8..12 => (data >> (16 * (sign - 8) + 15) & 1) * 0xff,
        12 => 0,
        _ => 0xff,
    }
}

fn i24(bits: u64) -> i64 {
    (bits << 40).cast_signed() >> 40
}

/// A result whose condition code says that it is not zero.
fn nonzero(value: u64) -> (u64, Option<bool>) {
    (value, Some(value != 0))
}

fn carried(sum: u64) -> (u64, bool) {
    (sum, sum >> 32 != 0)
}

macro_rules! vector {
    (|$a:pat_param, $b:pat_param, $c:pat_param| $result:expr) => {
        Operation::Vector(|out, a, b, c| {
            for (lane, out) in out.iter_mut().enumerate().take(64) {
                let ($a, $b, $c) = (a[lane], b[lane], c[lane]);
                *out = $result;
            }
        })
    };
}

/// What an arithmetic instruction makes of three sources and the condition code, in one lane. The
/// third source stands for the destination's old value too. This is for checking the table.
pub fn evaluate(name: &str, [a, b, c]: [u64; 3], scc: bool) -> Option<(u64, bool)> {
    match operation(name)? {
        Operation::Scalar(apply) => {
            let (value, changed) = apply(a, b, scc);
            Some((value, changed.unwrap_or(scc)))
        }
        Operation::Vector(apply) => {
            let mut value = [0];
            apply(&mut value, &[a; 64], &[b; 64], &[c; 64]);
            Some((value[0], scc))
        }
        Operation::LowHalf(apply) => Some((c & !0xffff | u64::from(apply(a, b, c)), scc)),
        _ => None,
    }
}

pub fn operation(name: &str) -> Option<Operation> {
    scalar(name).or_else(|| vector(name)).or_else(|| memory(name))
}

fn scalar(name: &str) -> Option<Operation> {
    use Operation::*;
    fn with_carry(sum: u64) -> (u64, Option<bool>) {
        (sum, Some(carried(sum).1))
    }
    fn signed(sum: i64) -> (u64, Option<bool>) {
        (sum.cast_unsigned(), Some(i32::try_from(sum).is_err()))
    }
    Some(match name.strip_prefix("s_")? {
        "nop" | "delay_alu" | "clause" | "sendmsg" | "set_inst_prefetch_distance" => Nothing,
        name if name.starts_with("wait") => Nothing,
        // gfx12's barrier has two halves.
        "barrier_signal" => Nothing,
        "endpgm" => End,
        "barrier" | "barrier_wait" => Barrier,
        "branch" => Branch(|_, _, _| true),
        "cbranch_scc0" => Branch(|scc, _, _| !scc),
        "cbranch_scc1" => Branch(|scc, _, _| scc),
        "cbranch_vccz" => Branch(|_, vcc, _| vcc == 0),
        "cbranch_vccnz" => Branch(|_, vcc, _| vcc != 0),
        "cbranch_execz" => Branch(|_, _, exec| exec == 0),
        "cbranch_execnz" => Branch(|_, _, exec| exec != 0),
        "getpc_b64" => GetPc,
        "mov_b32" | "mov_b64" => Scalar(|a, _, _| (a, None)),
        "movk_i32" => Scalar(|a, _, _| (a as i16 as u64, None)),
        "addk_i32" => Scalar(|a, old, _| signed(i64::from(a as i16) + i(old))),
        "mulk_i32" => Scalar(|a, old, _| ((i64::from(a as i16) * i(old)).cast_unsigned(), None)),
        "sext_i32_i16" => Scalar(|a, _, _| (a as i16 as u64, None)),
        "cvt_f32_u32" => Scalar(|a, _, _| (bits(u(a) as f32), None)),
        "cvt_u32_f32" => Scalar(|a, _, _| ((f(a) as u32).into(), None)),
        "mul_f32" => Scalar(|a, b, _| (bits(f(a) * f(b)), None)),
        "not_b32" => Scalar(|a, _, _| nonzero(u(!a))),
        "sub_u32" => Scalar(|a, b, _| (u(a).wrapping_sub(u(b)), Some(u(b) > u(a)))),
        "add_u32" | "add_co_u32" => Scalar(|a, b, _| with_carry(u(a) + u(b))),
        "addc_u32" | "add_co_ci_u32" => {
            Scalar(|a, b, scc| with_carry(u(a) + u(b) + u64::from(scc)))
        }
        "add_i32" | "add_co_i32" => Scalar(|a, b, _| signed(i(a) + i(b))),
        "sub_i32" | "sub_co_i32" => Scalar(|a, b, _| signed(i(a) - i(b))),
        "mul_i32" => Scalar(|a, b, _| (u(a) * u(b), None)),
        "mul_hi_u32" => Scalar(|a, b, _| ((u(a) * u(b)) >> 32, None)),
        "min_u32" => Scalar(|a, b, _| (u(a).min(u(b)), Some(u(a) < u(b)))),
        "and_b32" => Scalar(|a, b, _| nonzero(u(a & b))),
        "and_b64" => Scalar(|a, b, _| nonzero(a & b)),
        "and_not1_b32" | "andn2_b32" => Scalar(|a, b, _| nonzero(u(a & !b))),
        "and_not1_b64" | "andn2_b64" => Scalar(|a, b, _| nonzero(a & !b)),
        "or_b32" => Scalar(|a, b, _| nonzero(u(a | b))),
        "or_b64" => Scalar(|a, b, _| nonzero(a | b)),
        "xor_b32" => Scalar(|a, b, _| nonzero(u(a ^ b))),
        "xor_b64" => Scalar(|a, b, _| nonzero(a ^ b)),
        "lshl_b32" => Scalar(|a, b, _| nonzero(u(a << (b & 31)))),
        "lshl_b64" => Scalar(|a, b, _| nonzero(a << (b & 63))),
        "lshr_b32" => Scalar(|a, b, _| nonzero(u(a) >> (b & 31))),
        "cselect_b32" | "cselect_b64" => Scalar(|a, b, scc| (if scc { a } else { b }, None)),
        "and_saveexec_b32" | "and_saveexec_b64" => SaveExec(|a, exec| a & exec),
        "or_saveexec_b32" | "or_saveexec_b64" => SaveExec(|a, exec| a | exec),
        "and_not1_saveexec_b32" | "andn2_saveexec_b64" => SaveExec(|a, exec| a & !exec),
        name if name.starts_with("load_") => ScalarLoad,

        name => ScalarCompare(Comparison::new(
            name.strip_prefix("cmp_").or(name.strip_prefix("cmpk_"))?,
        )?),
    })
}

fn vector(name: &str) -> Option<Operation> {
    use Operation::*;
    Some(match name.strip_prefix("v_")? {
        "mov_b32" | "mov_b64" | "accvgpr_read_b32" | "accvgpr_write_b32" => vector!(|a, _, _| a),
        "add_u32" | "add_nc_u32" => vector!(|a, b, _| a.wrapping_add(b)),
        "sub_u32" | "sub_nc_u32" => vector!(|a, b, _| a.wrapping_sub(b)),
        "subrev_u32" | "subrev_nc_u32" => vector!(|a, b, _| b.wrapping_sub(a)),
        "add3_u32" => vector!(|a, b, c| u(a) + u(b) + u(c)),
        "mul_lo_u32" => vector!(|a, b, _| u(a) * u(b)),
        "mul_hi_u32" => vector!(|a, b, _| (u(a) * u(b)) >> 32),
        "mul_u32_u24" => vector!(|a, b, _| (a & 0xff_ffff) * (b & 0xff_ffff)),
        "mad_u32_u24" => vector!(|a, b, c| (a & 0xff_ffff) * (b & 0xff_ffff) + u(c)),
        "mad_i32_i24" => vector!(|a, b, c| (i24(a) * i24(b) + i(c)).cast_unsigned()),
        "max_u32" => vector!(|a, b, _| u(a).max(u(b))),
        "min_u32" => vector!(|a, b, _| u(a).min(u(b))),
        "mul_i32_i24" => vector!(|a, b, _| (i24(a) * i24(b)).cast_unsigned()),
        "cvt_pk_u16_u32" => vector!(|a, b, _| u(a).min(0xffff) | u(b).min(0xffff) << 16),
        "pack_b32_f16" => vector!(|a, b, _| a & 0xffff | b << 16),
        "perm_b32" => vector!(|a, b, c| {
            (0..4).map(|byte| select_byte(a << 32 | u(b), c >> (8 * byte)) << (8 * byte)).sum()
        }),
        "max_f32" => vector!(|a, b, _| bits(f(a).max(f(b)))),
        "min_f32" => vector!(|a, b, _| bits(f(a).min(f(b)))),
        "max3_f32" => vector!(|a, b, c| bits(f(a).max(f(b)).max(f(c)))),
        "pk_mul_f32" => vector!(|a, b, _| bits(f(a) * f(b)) | bits(f(a >> 32) * f(b >> 32)) << 32),
        "dot2acc_f32_f16" => vector!(|a, b, c| bits(f(c) + h(a) * h(b) + h(a >> 16) * h(b >> 16))),
        "fma_mixlo_f16" => LowHalf(|a, b, c| f16::from_f32(f(a).mul_add(f(b), f(c))).to_bits()),
        "cvt_f32_u32" => vector!(|a, _, _| bits(u(a) as f32)),
        "cvt_u32_f32" => vector!(|a, _, _| (f(a) as u32).into()),
        "dot4_i32_i8" | "dot4_i32_iu8" => vector!(|a, b, c| {
            let product = |shift| i64::from((a >> shift) as i8) * i64::from((b >> shift) as i8);
            (product(0) + product(8) + product(16) + product(24) + i(c)).cast_unsigned()
        }),
        "and_b32" => vector!(|a, b, _| a & b),
        "or_b32" => vector!(|a, b, _| a | b),
        "xor_b32" => vector!(|a, b, _| a ^ b),
        "xad_u32" => vector!(|a, b, c| u(a ^ b) + u(c)),
        "or3_b32" => vector!(|a, b, c| a | b | c),
        "and_or_b32" => vector!(|a, b, c| a & b | c),
        "bfe_u32" => vector!(|a, b, c| u(a) >> (b & 31) & ((1 << (c & 31)) - 1)),
        "lshlrev_b32" => vector!(|a, b, _| b << (a & 31)),
        "lshlrev_b64" => vector!(|a, b, _| b << (a & 63)),
        "lshrrev_b32" => vector!(|a, b, _| u(b) >> (a & 31)),
        "ashrrev_i32" => vector!(|a, b, _| (i(b) >> (a & 31)).cast_unsigned()),
        "lshl_or_b32" => vector!(|a, b, c| a << (b & 31) | c),
        "lshl_add_u32" | "lshl_add_u64" => vector!(|a, b, c| (a << (b & 31)).wrapping_add(c)),
        "add_lshl_u32" => vector!(|a, b, c| a.wrapping_add(b) << (c & 31)),
        "add_f32" => vector!(|a, b, _| bits(f(a) + f(b))),
        "sub_f32" => vector!(|a, b, _| bits(f(a) - f(b))),
        "mul_f32" => vector!(|a, b, _| bits(f(a) * f(b))),
        "fma_f32" | "fmac_f32" => vector!(|a, b, c| bits(f(a).mul_add(f(b), f(c)))),
        "exp_f32" => vector!(|a, _, _| bits(f(a).exp2())),
        "rcp_f32" | "rcp_iflag_f32" => vector!(|a, _, _| bits(f(a).recip())),
        "cvt_f32_i32" => vector!(|a, _, _| bits(i(a) as f32)),
        "cvt_f32_f16" => vector!(|a, _, _| bits(h(a))),
        "cvt_f16_f32" => vector!(|a, _, _| f16::from_f32(f(a)).to_bits().into()),
        "add_co_u32" => Carry(|a, b, _| carried(u(a) + u(b)), false),
        "add_co_ci_u32" | "addc_co_u32" => Carry(|a, b, carry| carried(u(a) + u(b) + carry), true),
        "mad_u64_u32" | "mad_co_u64_u32" => {
            Carry(|a, b, c| (u(a) * u(b)).overflowing_add(c), false)
        }
        "cndmask_b32" => Select,
        "readfirstlane_b32" => ReadFirstLane,
        name if name.starts_with("wmma") || name.starts_with("mfma") => {
            Matrix(self::Matrix::named(name)?)
        }
        name => match name.strip_prefix("cmpx_") {
            Some(name) => Compare(Comparison::new(name)?, true),
            None => Compare(Comparison::new(name.strip_prefix("cmp_")?)?, false),
        },
    })
}

fn memory(name: &str) -> Option<Operation> {
    match name {
        // There are no data caches to control.
        "buffer_gl0_inv" | "buffer_gl1_inv" | "global_inv" | "global_wb" => {
            return Some(Operation::Nothing);
        }
        "ds_bpermute_b32" => return Some(Operation::Permute),
        "global_atomic_max_f32" | "global_atomic_max_num_f32" => return Some(Operation::AtomicMax),
        _ => {}
    }
    let [space, verb, size] = name.split('_').collect::<Vec<_>>()[..] else { return None };
    let space = match space {
        "global" => Space::Global,
        "scratch" => Space::Scratch,
        "ds" => Space::Lds,
        _ => return None,
    };
    let (width, signed) = match size {
        "u8" | "b8" | "ubyte" | "byte" => (1, false),
        "i8" | "sbyte" => (1, true),
        "u16" | "b16" | "ushort" | "short" => (2, false),
        "b32" | "dword" => (4, false),
        "b64" | "dwordx2" => (8, false),
        "b96" | "dwordx3" => (12, false),
        "b128" | "dwordx4" => (16, false),
        _ => return None,
    };
    match verb {
        "load" | "read" => Some(Operation::Load(space, width, signed)),
        "store" | "write" => Some(Operation::Store(space, width)),
        _ => None,
    }
}
