//! Ops on single lanes, as C++ expressions.

use burn_mesh_ir::{DType, MapOp, Number};

use crate::analysis::{is_exact, working_type};
use crate::math::LOG;
use crate::random::{ROUNDS, SINE, STEP, UNIT_24, UNIT_31};

/// The type that a register holds an element in. The prelude gives each type its name.
pub fn lane(dtype: DType) -> DType {
    dtype.accumulator()
}

pub fn constant(number: Number, dtype: DType) -> String {
    match (number.to(dtype), lane(dtype)) {
        (Number::Int(value), _) if i32::try_from(value).is_ok() => format!("({dtype}){value}"),
        (Number::Int(value), _) => format!("({dtype}){value:#x}ull"),
        (Number::Float(value), DType::F32) if value.is_finite() => format!("({:e}f)", value as f32),
        (Number::Float(value), _) if value.is_finite() => format!("({value:e})"),
        (Number::Float(value), lane) => format!("({lane})__longlong_as_double({:#x}ull)", value.to_bits()),
    }
}

/// Decodes what `scalar_bits` encodes.
pub fn scalar(bits: &str, dtype: DType) -> String {
    match lane(dtype) {
        DType::F32 => format!("__uint_as_float((u32){bits})"),
        DType::F64 => format!("__longlong_as_double({bits})"),
        _ => format!("({dtype}){bits}"),
    }
}

/// Rounds or wraps a result to a value of `dtype`.
pub fn narrow(value: &str, dtype: DType) -> String {
    match dtype {
        DType::F16 | DType::BF16 => format!("round_{dtype}({value})"),
        DType::F32 | DType::F64 => value.into(),
        _ => format!("({dtype})({value})"),
    }
}

/// An op whose last operand has type `from` and whose result has type `to`. The operands need no brackets.
pub fn apply(op: MapOp, from: DType, to: DType, operands: &[&str]) -> String {
    let working = working_type(op, from);
    if working != from {
        let operands: Vec<String> = operands.iter().map(|x| format!("({})", cast(x, from, working))).collect();
        let operands: Vec<&str> = operands.iter().map(String::as_str).collect();
        return cast(&format!("({})", apply(op, working, working, &operands)), working, to);
    }
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let result = match op {
        MapOp::Cast => return cast(a, from, to),
        MapOp::Bits if from == DType::F64 => format!("__double_as_longlong({a})"),
        MapOp::Bits => format!("__float_as_int({a})"),
        MapOp::Select => format!("{a} ? {b} : {}", operands[2]),
        MapOp::Uniform => format!("random_uniform({a}, {b})"),
        MapOp::Normal => format!("random_normal({a}, {b})"),
        MapOp::Max => format!("greater({a}, {b})"),
        MapOp::Min => format!("lesser({a}, {b})"),
        MapOp::Eq => format!("{a} == {b}"),
        MapOp::Ne => format!("{a} != {b}"),
        MapOp::Lt => format!("{a} < {b}"),
        MapOp::Le => format!("{a} <= {b}"),
        _ if from.is_float() => on_floats(op, from, a, b, operands),
        _ => on_integers(op, from, a, b),
    };
    if to.is_float() && is_exact(op, to) { result } else { narrow(&result, to) }
}

fn on_floats(op: MapOp, dtype: DType, a: &str, b: &str, operands: &[&str]) -> String {
    let (suffix, prefix) = if dtype == DType::F64 { ("", "d") } else { ("f", "f") };
    let function = match op {
        MapOp::Neg => return format!("-{a}"),
        MapOp::Add => return format!("{a} + {b}"),
        MapOp::Sub => return format!("{a} - {b}"),
        // A plain product may be fused into a sum, and a value would then differ from one use to the next.
        MapOp::Mul => return format!("__{prefix}mul_rn({a}, {b})"),
        MapOp::Div => return format!("{a} / {b}"),
        MapOp::Abs => "fabs".into(),
        MapOp::Round => "rint".into(),
        MapOp::Rem => "fmod".into(),
        // The other ops are named after their C functions.
        _ => format!("{op:?}").to_lowercase(),
    };
    format!("{function}{suffix}({})", operands.join(", "))
}

fn on_integers(op: MapOp, dtype: DType, a: &str, b: &str) -> String {
    // Only unsigned arithmetic wraps in C++.
    let unsigned = if dtype.size() == 8 { "(u64)" } else { "(u32)" };
    let signed = dtype.is_signed_int();
    match op {
        MapOp::Neg => format!("0 - {unsigned}{a}"),
        MapOp::Abs if signed => format!("{a} < 0 ? 0 - {unsigned}{a} : {unsigned}{a}"),
        MapOp::Not if dtype == DType::Bool => format!("!{a}"),
        MapOp::Not => format!("~{a}"),
        MapOp::Add => format!("{unsigned}{a} + {unsigned}{b}"),
        MapOp::Sub => format!("{unsigned}{a} - {unsigned}{b}"),
        MapOp::Mul => format!("{unsigned}{a} * {unsigned}{b}"),
        MapOp::Div if signed => format!("{b} == 0 ? 0 : {b} == -1 ? 0 - {unsigned}{a} : {unsigned}({a} / {b})"),
        MapOp::Div => format!("{b} == 0 ? 0 : {a} / {b}"),
        MapOp::Rem if signed => format!("{b} == 0 || {b} == -1 ? 0 : {a} % {b}"),
        MapOp::Rem => format!("{b} == 0 ? 0 : {a} % {b}"),
        MapOp::And => format!("{a} & {b}"),
        MapOp::Or => format!("{a} | {b}"),
        MapOp::Xor => format!("{a} ^ {b}"),
        MapOp::Shl => format!("(u64){a} << ({b} & 63)"),
        MapOp::Shr => format!("({}){a} >> ({b} & 63)", if signed { "i64" } else { "u64" }),
        // Rounding, and the size of an unsigned number.
        _ => a.into(),
    }
}

fn cast(a: &str, from: DType, to: DType) -> String {
    if from == to {
        return a.into();
    }
    if !(from.is_float() && to.is_int()) {
        return narrow(&format!("({}){a}", lane(to)), to);
    }
    let source = if from == DType::F64 { "double" } else { "float" };
    let saturated = match to {
        DType::U64 => format!("__{source}2ull_rz({a})"),
        DType::I64 => format!("__{source}2ll_rz({a})"),
        DType::U32 => format!("__{source}2uint_rz({a})"),
        DType::I32 => format!("__{source}2int_rz({a})"),
        _ => format!("min(max(__{source}2int_rz({a}), {}), {})", to.bounds().0, to.bounds().1),
    };
    format!("({to})({a} != {a} ? 0 : {saturated})")
}

/// The functions behind the random ops, step for step as in `crate::random`.
pub fn random_functions() -> String {
    let float = |value: f32| constant(Number::Float(value.into()), DType::F32);
    let polynomial = |coefficients: &[f32], x: &str| {
        coefficients[1..].iter().fold(float(coefficients[0]), |sum, &next| format!("fmaf({sum}, {x}, {})", float(next)))
    };
    let rounds = ROUNDS.map(|(shift, factor)| format!("  z = (z ^ z >> {shift}) * {factor:#x}ull;\n")).concat();
    let (log, sine) = (polynomial(&LOG, "f"), polynomial(&SINE, "square"));
    let [unit_24, half_24, unit_31, half_31, ln_2] =
        [UNIT_24, 0.5 * UNIT_24, UNIT_31, 0.5 * UNIT_31, std::f32::consts::LN_2].map(float);
    let root_half = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    format!(
        "
INLINE u64 random_bits(u64 key, u64 counter) {{
  u64 z = counter * {STEP:#x}ull + key;
{rounds}  return z;
}}

INLINE f32 random_uniform(i64 key, i64 counter) {{
  return __fmul_rn((f32)(i32)(random_bits(key, counter) >> 40), {unit_24});
}}

INLINE f32 random_normal(i64 key, i64 counter) {{
  u64 bits = random_bits(key, counter);
  i32 fraction = __float_as_int(fmaf((f32)(i32)(bits >> 33), {unit_31}, {half_31}));
  f32 angle = fmaf((f32)((i32)bits >> 8), {unit_24}, {half_24}), square = __fmul_rn(angle, angle);
  i32 exponent = (fraction - {root_half:#x}) >> 23;
  f32 f = __fsub_rn(__int_as_float(fraction - exponent * (1 << 23)), 1.0f);
  f32 logarithm = fmaf((f32)exponent, {ln_2}, fmaf(__fmul_rn({log}, f), f, f));
  return __fmul_rn(__fsqrt_rn(__fmul_rn(-2.0f, logarithm)), __fmul_rn(angle, {sine}));
}}
"
    )
}
