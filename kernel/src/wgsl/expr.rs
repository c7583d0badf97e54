//! Ops on single lanes, as WGSL expressions. Operands are names, calls or in brackets.

use burn_mesh_ir::DType::{self, *};
use burn_mesh_ir::MapOp;

use crate::analysis::{is_exact, working_type};

/// The type that a register holds an element in. It prints as WGSL names it.
pub fn lane(dtype: DType) -> DType {
    match dtype {
        Bool | U8 | U16 => U32,
        I8 | I16 => I32,
        _ => dtype.accumulator(),
    }
}

/// Decodes what `scalar_bits` encodes.
pub fn from_words(low: &str, high: &str, dtype: DType) -> String {
    let bits = if dtype.size() == 8 { format!("u64({low}) | (u64({high}) << 32u)") } else { low.into() };
    format!("bitcast<{}>({bits})", lane(dtype))
}

/// The lane of an element of one or two bytes, which lies in the low bits of a `u32`.
pub fn decode(bits: &str, dtype: DType) -> String {
    let unused = 32 - 8 * dtype.size();
    match dtype {
        F16 | BF16 => format!("from_{dtype}({bits})"),
        I8 | I16 => format!("(bitcast<i32>({bits} << {unused}u) >> {unused}u)"),
        _ => format!("({bits} & {}u)", u32::MAX >> unused),
    }
}

/// The bits of a lane, rounded or wrapped to an element of one or two bytes.
pub fn encode(value: &str, dtype: DType) -> String {
    match dtype {
        F16 | BF16 => format!("to_{dtype}({value})"),
        _ => format!("(u32({value}) & {}u)", u32::MAX >> (32 - 8 * dtype.size())),
    }
}

/// Rounds or wraps a lane to a value of `dtype`.
fn narrow(value: &str, dtype: DType) -> String {
    match dtype {
        Bool => format!("u32({value} != 0u)"),
        _ if dtype.size() < 4 => decode(&encode(value, dtype), dtype),
        _ => value.into(),
    }
}

/// An op whose last operand has type `from` and whose result has type `to`.
pub fn apply(op: MapOp, from: DType, to: DType, operands: &[&str]) -> String {
    let working = working_type(op, from);
    if working != from {
        let operands: Vec<String> = operands.iter().map(|x| cast(x, from, working)).collect();
        let operands: Vec<&str> = operands.iter().map(String::as_str).collect();
        return cast(&apply(op, working, working, &operands), working, to);
    }
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let compare = |sign: &str| match from.is_float() {
        true => format!("(ordered_{}({a}, {b}) & ({a} {sign} {b}))", lane(from)),
        false => format!("({a} {sign} {b})"),
    };
    let result = match op {
        MapOp::Cast => return cast(a, from, to),
        MapOp::Bits => format!("bitcast<{to}>({a})"),
        MapOp::Select => format!("select({}, {b}, {a} != 0u)", operands[2]),
        MapOp::Uniform => format!("random_uniform({a}, {b})"),
        MapOp::Normal => format!("random_normal({a}, {b})"),
        MapOp::Eq => format!("u32({})", compare("==")),
        MapOp::Ne => format!("u32(!{})", compare("==")),
        MapOp::Lt => format!("u32({})", compare("<")),
        MapOp::Le => format!("u32({})", compare("<=")),
        _ if from.is_float() => on_floats(op, lane(from), operands),
        _ => on_integers(op, from, a, b),
    };
    if is_exact(op, to) { result } else { narrow(&result, to) }
}

/// The library has a function for each.
fn on_floats(op: MapOp, lane: DType, operands: &[&str]) -> String {
    format!("{}_{lane}({})", format!("{op:?}").to_lowercase(), operands.join(", "))
}

fn on_integers(op: MapOp, dtype: DType, a: &str, b: &str) -> String {
    let (lane, wide) = (lane(dtype), if dtype.is_signed_int() { I64 } else { U64 });
    match op {
        MapOp::Neg => format!("({lane}() - {a})"),
        MapOp::Abs if dtype.is_signed_int() => format!("max({a}, {lane}() - {a})"),
        MapOp::Not if dtype == Bool => format!("({a} ^ 1u)"),
        MapOp::Not => format!("(~{a})"),
        MapOp::Add => format!("({a} + {b})"),
        MapOp::Sub => format!("({a} - {b})"),
        MapOp::Mul => format!("({a} * {b})"),
        // WGSL gives the dividend where the divisor is zero or the quotient overflows.
        MapOp::Div => format!("select({a} / {b}, {lane}(), {b} == {lane}())"),
        // Some drivers get `%` of a negative number wrong.
        MapOp::Rem => format!("select({a} - {a} / {b} * {b}, {lane}(), {b} == {lane}())"),
        MapOp::Max => format!("max({a}, {b})"),
        MapOp::Min => format!("min({a}, {b})"),
        MapOp::And => format!("({a} & {b})"),
        MapOp::Or => format!("({a} | {b})"),
        MapOp::Xor => format!("({a} ^ {b})"),
        MapOp::Shl => format!("{lane}({wide}({a}) << (u32({b}) & 63u))"),
        MapOp::Shr => format!("{lane}({wide}({a}) >> (u32({b}) & 63u))"),
        // Rounding, and the size of an unsigned number.
        _ => a.into(),
    }
}

pub fn cast(a: &str, from: DType, to: DType) -> String {
    let (source, target) = (lane(from), lane(to));
    match to {
        _ if from == to => a.into(),
        Bool if from.is_float() => format!("u32(!is_zero_{source}({a}))"),
        Bool => format!("u32({a} != {source}())"),
        _ if from.is_float() && to.is_int() => {
            let (least, most) = (to.bounds().0.as_i64(), to.bounds().1.as_i64() as u64);
            let beyond = u128::from(most) + 1;
            let saturated =
                format!("select({target}(max({a}, {least}.0)), {}, {a} >= {beyond}.0)", literal(most, target));
            format!("select({saturated}, {target}(), is_nan_{source}({a}))")
        }
        // A compiler that knows a factor to be 0 or 1 turns the product into a choice, and loses NaN.
        _ if to.is_float() && !from.is_float() => narrow(&format!("fixed_{target}({target}({a}))"), to),
        // Where both the size and the sign change, naga extends by the sign of the result.
        I64 | U64 => format!("{target}({}({a}))", if from.is_signed_int() { I64 } else { U64 }),
        _ => narrow(&format!("{target}({a})"), to),
    }
}

fn literal(value: u64, lane: DType) -> String {
    format!("{value}{}{}", if lane.size() == 8 { "l" } else { "" }, if lane.is_signed_int() { "i" } else { "u" })
}
