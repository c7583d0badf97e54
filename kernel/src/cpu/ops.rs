//! Each `MapOp` as a loop over registers.

use burn_mesh_ir::{DType, MapOp};

use super::lanes::{Class, Element, Lane, vectorised, with_element, with_lane};
use crate::{math, random};

/// Takes the result's register, those of the operands, and the number of lanes.
///
/// The registers must hold that many lanes of the op's classes, and the result overlaps no operand.
pub type Loop = unsafe fn(*mut u8, [*const u8; 3], usize);

/// The `Loop` that evaluates an expression for each lane.
macro_rules! each {
    (|$($operand:ident: $lane:ty),*| $body:expr) => {{
        let run: Loop = |result, operands, len| vectorised!({
            let [$($operand,)* ..] = operands;
            // SAFETY: the contract of `Loop`.
            unsafe {
                fill(result.cast(), len, #[inline(always)] |lane| {
                    $(let $operand = *$operand.cast::<$lane>().add(lane);)*
                    $body
                })
            }
        });
        run
    }};
}

#[inline(always)]
unsafe fn fill<T>(result: *mut T, len: usize, lane: impl Fn(usize) -> T) {
    /// A slice as a parameter tells the compiler that nothing else points into it.
    #[inline(always)]
    fn exclusive<T>(result: &mut [T], lane: impl Fn(usize) -> T) {
        for (at, slot) in result.iter_mut().enumerate() {
            *slot = lane(at);
        }
    }
    // SAFETY: the caller passes a register of `len` lanes that nothing else uses.
    exclusive(unsafe { std::slice::from_raw_parts_mut(result, len) }, lane)
}

/// A `Loop` over a function of the maths library, which gains nothing from wider vectors.
macro_rules! call {
    ($lane:ty, $function:expr, $($operand:literal),*) => {
        // SAFETY: the contract of `Loop`.
        |result, operands, len| unsafe {
            fill(result.cast(), len, |lane| $function($(*operands[$operand].cast::<$lane>().add(lane)),*))
        }
    };
}

macro_rules! float_ops {
    ($name:ident, $T:ty) => {
        fn $name(op: MapOp) -> Option<Loop> {
            Some(match op {
                MapOp::Neg => each!(|a: $T| -a),
                MapOp::Abs => each!(|a: $T| a.abs()),
                MapOp::Sqrt => each!(|a: $T| a.sqrt()),
                MapOp::Round => each!(|a: $T| a.round_ties_even()),
                MapOp::Floor => each!(|a: $T| a.floor()),
                MapOp::Ceil => each!(|a: $T| a.ceil()),
                MapOp::Trunc => each!(|a: $T| a.trunc()),
                MapOp::Sub => each!(|a: $T, b: $T| a - b),
                MapOp::Div => each!(|a: $T, b: $T| a / b),
                MapOp::Fma => each!(|a: $T, b: $T, c: $T| a.mul_add(b, c)),
                MapOp::Log1p => call!($T, <$T>::ln_1p, 0),
                MapOp::Sin => call!($T, <$T>::sin, 0),
                MapOp::Cos => call!($T, <$T>::cos, 0),
                MapOp::Tan => call!($T, <$T>::tan, 0),
                MapOp::Sinh => call!($T, <$T>::sinh, 0),
                MapOp::Cosh => call!($T, <$T>::cosh, 0),
                MapOp::Asin => call!($T, <$T>::asin, 0),
                MapOp::Acos => call!($T, <$T>::acos, 0),
                MapOp::Atan => call!($T, <$T>::atan, 0),
                MapOp::Asinh => call!($T, libm::Libm::<$T>::asinh, 0),
                MapOp::Acosh => call!($T, |a| if a < 1.0 { <$T>::NAN } else { libm::Libm::<$T>::acosh(a) }, 0),
                MapOp::Atanh => call!($T, libm::Libm::<$T>::atanh, 0),
                MapOp::Rem => call!($T, std::ops::Rem::rem, 0, 1),
                MapOp::Pow => call!($T, <$T>::powf, 0, 1),
                MapOp::Atan2 => call!($T, <$T>::atan2, 0, 1),
                _ => return None,
            })
        }
    };
}

macro_rules! int_ops {
    ($name:ident, $T:ty) => {
        fn $name(op: MapOp) -> Option<Loop> {
            Some(match op {
                MapOp::Neg => each!(|a: $T| a.wrapping_neg()),
                MapOp::Abs => each!(|a: $T| a.wrapping_abs()),
                MapOp::Not => each!(|a: $T| !a),
                MapOp::Sub => each!(|a: $T, b: $T| a.wrapping_sub(b)),
                MapOp::And => each!(|a: $T, b: $T| a & b),
                MapOp::Or => each!(|a: $T, b: $T| a | b),
                MapOp::Xor => each!(|a: $T, b: $T| a ^ b),
                MapOp::Shl => each!(|a: $T, b: $T| (i64::from(a) << (b & 63)) as $T),
                MapOp::Shr => each!(|a: $T, b: $T| (i64::from(a) >> (b & 63)) as $T),
                MapOp::Div => call!($T, |a: $T, b| if b == 0 { 0 } else { a.wrapping_div(b) }, 0, 1),
                MapOp::Rem => call!($T, |a: $T, b| a.checked_rem(b).unwrap_or(0), 0, 1),
                _ => return None,
            })
        }
    };
}

float_ops!(f32_op, f32);
float_ops!(f64_op, f64);
int_ops!(i32_op, i32);
int_ops!(i64_op, i64);

/// The loop of an op in its working type, before rounding or wrapping. `None` where it changes nothing.
pub fn map(op: MapOp, dtype: DType) -> Option<Loop> {
    let class = Class::of(dtype);
    Some(match (op, class) {
        (MapOp::Bits, _) => return None,
        (MapOp::Uniform, _) => each!(|key: i64, counter: i64| random::uniform(key, counter)),
        (MapOp::Normal, _) => each!(|key: i64, counter: i64| random::normal(key, counter)),
        (MapOp::Select, Class::F32 | Class::I32) => each!(|c: i32, a: u32, b: u32| if c != 0 { a } else { b }),
        (MapOp::Select, _) => each!(|c: i32, a: u64, b: u64| if c != 0 { a } else { b }),
        (MapOp::Add, _) => with_lane!(class, T => each!(|a: T, b: T| a.add(b))),
        (MapOp::Mul, _) => with_lane!(class, T => each!(|a: T, b: T| a.mul(b))),
        (MapOp::Max, _) => with_lane!(class, T => each!(|a: T, b: T| a.greater(b))),
        (MapOp::Min, _) => with_lane!(class, T => each!(|a: T, b: T| a.lesser(b))),
        (MapOp::Eq, _) => with_lane!(class, T => each!(|a: T, b: T| i32::from(a == b))),
        (MapOp::Ne, _) => with_lane!(class, T => each!(|a: T, b: T| i32::from(a != b))),
        (MapOp::Lt, _) => with_lane!(class, T => each!(|a: T, b: T| i32::from(a < b))),
        (MapOp::Le, _) => with_lane!(class, T => each!(|a: T, b: T| i32::from(a <= b))),
        (MapOp::Not, _) if dtype == DType::Bool => each!(|a: i32| a ^ 1),
        (MapOp::Exp, Class::F32) => each!(|a: f32| math::exp(a)),
        (MapOp::Log, Class::F32) => each!(|a: f32| math::log(a)),
        (MapOp::Erf, Class::F32) => each!(|a: f32| math::erf(a)),
        (MapOp::Tanh, Class::F32) => each!(|a: f32| math::tanh(a)),
        (MapOp::Exp, _) => call!(f64, f64::exp, 0),
        (MapOp::Log, _) => call!(f64, f64::ln, 0),
        (MapOp::Erf, _) => call!(f64, libm::erf, 0),
        (MapOp::Tanh, _) => call!(f64, f64::tanh, 0),
        (MapOp::Abs, Class::U64) => return None,
        (MapOp::Shr, Class::U64) => each!(|a: u64, b: u64| a >> (b & 63)),
        (MapOp::Div, Class::U64) => call!(u64, |a: u64, b| a.checked_div(b).unwrap_or(0), 0, 1),
        (MapOp::Rem, Class::U64) => call!(u64, |a: u64, b| a.checked_rem(b).unwrap_or(0), 0, 1),
        (_, Class::F32) => return f32_op(op),
        (_, Class::F64) => return f64_op(op),
        (_, Class::I32) => return i32_op(op),
        (_, Class::I64 | Class::U64) => return i64_op(op),
    })
}

/// Rounds or wraps lanes to values of `dtype`. `None` where they already are.
pub fn narrow(dtype: DType) -> Option<Loop> {
    let round_trip = || with_element!(dtype, E => each!(|a: <E as Element>::Lane| E::store(a).load()));
    (Class::of(dtype).dtype() != dtype).then(round_trip)
}

/// The loops that cast one type to another, in order.
#[allow(clippy::unnecessary_cast, reason = "the macros also expand to casts of a type to itself")]
pub fn cast(from: DType, to: DType) -> Vec<Loop> {
    macro_rules! saturate {
        ($F:ty) => {
            match to {
                DType::U8 => each!(|a: $F| a as u8 as i32),
                DType::U16 => each!(|a: $F| a as u16 as i32),
                DType::U32 => each!(|a: $F| a as u32 as i64),
                DType::U64 => each!(|a: $F| a as u64),
                DType::I8 => each!(|a: $F| a as i8 as i32),
                DType::I16 => each!(|a: $F| a as i16 as i32),
                DType::I32 => each!(|a: $F| a as i32),
                _ => each!(|a: $F| a as i64),
            }
        };
    }
    let (source, target) = (Class::of(from), Class::of(to));
    match source {
        _ if from == to => vec![],
        _ if to == DType::Bool => vec![with_lane!(source, S => each!(|a: S| i32::from(a != S::default())))],
        Class::F32 if to.is_int() => vec![saturate!(f32)],
        Class::F64 if to.is_int() => vec![saturate!(f64)],
        _ => {
            let convert = || with_lane!(source, S => with_lane!(target, T => each!(|a: S| a as T)));
            (source != target).then(convert).into_iter().chain(narrow(to)).collect()
        }
    }
}
