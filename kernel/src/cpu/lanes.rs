//! The few types that the interpreter computes in, and how elements in memory become them.

use burn_mesh_ir::{DType, Number};
use half::{bf16, f16};
use pulp::{Arch, Simd, WithSimd};

/// The type of a register's lanes. A lane always holds a value of its element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    F32,
    F64,
    I32,
    I64,
    U64,
}

impl Class {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::Bool | DType::U8 | DType::U16 | DType::I8 | DType::I16 | DType::I32 => Self::I32,
            DType::U32 | DType::I64 => Self::I64,
            DType::U64 => Self::U64,
        }
    }

    /// The element type that fills a lane.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::U64 => DType::U64,
        }
    }

    /// The bytes of a lane that holds `number`, first in the array.
    pub fn bytes(self, number: Number) -> [u8; 8] {
        let short = |[a, b, c, d]: [u8; 4]| [a, b, c, d, 0, 0, 0, 0];
        match self {
            Self::F32 => short((number.as_f64() as f32).to_ne_bytes()),
            Self::F64 => number.as_f64().to_ne_bytes(),
            Self::I32 => short((number.as_i64() as i32).to_ne_bytes()),
            Self::I64 | Self::U64 => number.as_i64().to_ne_bytes(),
        }
    }
}

/// The arithmetic of reductions.
pub trait Lane: Copy + Default + PartialOrd + Send + Sync + 'static {
    /// The type of running totals.
    type Wide: Lane;
    fn wide(self) -> Self::Wide;
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;

    #[inline(always)]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if (other > self) | other.is_unordered() { other } else { self }
    }

    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        if (other < self) | other.is_unordered() { other } else { self }
    }
}

macro_rules! lane {
    ($($lane:ty, $wide:ty, $add:path, $mul:path;)*) => {$(
        impl Lane for $lane {
            type Wide = $wide;
            #[inline(always)]
            fn wide(self) -> $wide {
                self.into()
            }
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                $add(self, other)
            }
            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                $mul(self, other)
            }
        }
    )*};
}

lane! {
    f32, f64, std::ops::Add::add, std::ops::Mul::mul;
    f64, f64, std::ops::Add::add, std::ops::Mul::mul;
    i32, i64, i32::wrapping_add, i32::wrapping_mul;
    i64, i64, i64::wrapping_add, i64::wrapping_mul;
    u64, u64, u64::wrapping_add, u64::wrapping_mul;
}

/// An element in memory.
pub trait Element: Copy + 'static {
    type Lane: Lane;
    fn load(self) -> Self::Lane;
    /// Rounds or wraps.
    fn store(lane: Self::Lane) -> Self;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bool(u8);

macro_rules! element {
    ($($element:ty, $lane:ty, $load:expr, $store:expr;)*) => {$(
        impl Element for $element {
            type Lane = $lane;
            #[inline(always)]
            fn load(self) -> $lane {
                $load(self)
            }
            #[inline(always)]
            fn store(lane: $lane) -> Self {
                $store(lane)
            }
        }
    )*};
    ($($element:ty as $lane:ty),*) => {
        element! { $($element, $lane, <$lane>::from, |lane| lane as $element;)* }
    };
}

element!(u8 as i32, u16 as i32, i8 as i32, i16 as i32, i32 as i32, u32 as i64, i64 as i64, u64 as u64);
element!(f32 as f32, f64 as f64);
element! {
    Bool, i32, |x: Bool| x.0.into(), |lane| Bool((lane != 0).into());
    f16, f32, f16::to_f32, f16::from_f32;
    bf16, f32, |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16), round_to_bf16;
}

/// `bf16::from_f32` without its branches.
#[inline(always)]
fn round_to_bf16(x: f32) -> bf16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    bf16::from_bits((if x.is_nan() { bits | 1 << 22 } else { rounded } >> 16) as u16)
}

/// Evaluates the body with `$name` standing for the `Element` of a `DType`.
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::cpu::lanes::with_type!($dtype, DType, $name => $body; Bool $crate::cpu::lanes::Bool, U8 u8, U16 u16,
            U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
}

/// Evaluates the body with `$name` standing for the `Lane` of a `Class`.
macro_rules! with_lane {
    ($class:expr, $name:ident => $body:expr) => {
        $crate::cpu::lanes::with_type!($class, Class, $name => $body; F32 f32, F64 f64, I32 i32, I64 i64, U64 u64)
    };
}

macro_rules! with_type {
    ($value:expr, $kind:ident, $name:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $value {
            $($kind::$variant => {
                type $name = $type;
                $body
            })*
        }
    };
}

/// Compiles the body once per instruction set, and runs the best that the processor has.
/// All that the body calls in its loops must be inlined.
macro_rules! vectorised {
    ($body:expr) => {
        $crate::cpu::lanes::dispatch(
            #[inline(always)]
            move || $body,
        )
    };
}

pub(super) use {vectorised, with_element, with_lane, with_type};

#[inline(always)]
pub fn dispatch(body: impl FnOnce()) {
    struct Body<F>(F);
    impl<F: FnOnce()> WithSimd for Body<F> {
        type Output = ();
        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) {
            self.0()
        }
    }
    Arch::new().dispatch(Body(body))
}
