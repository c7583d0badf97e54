//! Element types, and single values of them.

use std::fmt;
use std::hash::{Hash, Hasher};

/// The type of a tensor's elements. `Bool` is one byte that holds 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_signed_int(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_int(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// The type that sums of this type are carried in.
    pub fn accumulator(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) { Self::F32 } else { self }
    }

    /// The least and the greatest value, infinities included.
    pub fn bounds(self) -> (Number, Number) {
        let unused = 64 - 8 * self.size() as u32;
        match self {
            Self::Bool => (Number::Int(0), Number::Int(1)),
            _ if self.is_float() => (Number::Float(f64::NEG_INFINITY), Number::Float(f64::INFINITY)),
            _ if self.is_signed_int() => (Number::Int(i64::MIN >> unused), Number::Int(i64::MAX >> unused)),
            _ => (Number::Int(0), Number::Int((u64::MAX >> unused) as i64)),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One value. Floats are `Float`; bools and integers are `Int`, a `u64` by its bits.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Float(f64),
    Int(i64),
}

impl Number {
    /// The value that an element of `dtype` holds once this one is stored in it.
    pub fn to(self, dtype: DType) -> Self {
        let (float, int) = (self.as_f64(), self.as_i64());
        match dtype {
            DType::Bool => Self::Int((float != 0.0).into()),
            DType::U8 => Self::Int((int as u8).into()),
            DType::U16 => Self::Int((int as u16).into()),
            DType::U32 => Self::Int((int as u32).into()),
            DType::I8 => Self::Int((int as i8).into()),
            DType::I16 => Self::Int((int as i16).into()),
            DType::I32 => Self::Int((int as i32).into()),
            DType::U64 | DType::I64 => Self::Int(int),
            DType::F16 => Self::Float(half::f16::from_f32(float as f32).to_f64()),
            DType::BF16 => Self::Float(half::bf16::from_f32(float as f32).to_f64()),
            DType::F32 => Self::Float((float as f32).into()),
            DType::F64 => Self::Float(float),
        }
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
        }
    }

    pub fn as_i64(self) -> i64 {
        match self {
            Self::Float(value) => value as i64,
            Self::Int(value) => value,
        }
    }

    /// Numbers are keys of caches, so they compare by their bits: NaN equals itself, and -0 is not 0.
    fn key(self) -> (bool, u64) {
        match self {
            Self::Float(value) => (true, value.to_bits()),
            Self::Int(value) => (false, value as u64),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Int(value) => write!(f, "{value}"),
        }
    }
}
