//! The primitives. A new kind must shard differently or need a different kernel.

use smallvec::SmallVec;

use crate::{Axes, Conv, DType, Number, Placement};

/// What a node computes. The node's own type supplies the result's shape and element type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A tensor that the program is given.
    Input(u32),
    /// A rank-0 value that the program is given. Its value is never part of a cache key.
    Scalar(u32),
    /// A rank-0 value that is part of the program.
    Const(Number),
    /// The sequence 0, 1, 2, ... of rank 1.
    Iota,
    /// Element by element. An operand has rank 0, or the result's rank with each extent equal or 1.
    Map(MapOp),
    Reshape,
    /// Dimension `d` of the result is dimension `order[d]` of the operand.
    Permute(Labels),
    /// Stretches its operand as `Map` does.
    Broadcast,
    /// One span per dimension.
    Slice(SmallVec<Span, 2>),
    Concat(usize),
    /// `[base, piece]`: the base with the piece written over the spans.
    Update(SmallVec<Span, 2>),
    /// Reduces the listed dimensions, in ascending order, to extent 1.
    Reduce(ReduceOp, Labels),
    Dot(Box<Einsum>),
    Conv(Box<Conv>),
    /// `[source, index]`: looks up one dimension. Off that dimension the index stretches as in `Map`.
    /// An index out of range yields zero.
    Gather(usize),
    /// `[base, index, values]`: combines the values into the base in order, or overwrites it where no
    /// op is given. The index stretches to the values' shape. An index out of range is skipped.
    Scatter(usize, Option<ReduceOp>),
    /// The same value under another placement. Only in a sharded graph.
    Reshard(Box<Placement>),
    /// Part of a bucket that the members along `axes` exchange together. Only in one member's graph.
    /// Gathering and scattering act on dimension 0, which is dealt out as a `Split` deals.
    Collective {
        kind: CollectiveKind,
        axes: Axes,
        bucket: u32,
    },
}

impl Op {
    /// Whether the op only changes how its one operand is indexed.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape | Self::Permute(_) | Self::Broadcast | Self::Slice(_))
    }

    /// Whether it sums products of two operands, which is a library's work and most of a model's.
    pub fn is_product(&self) -> bool {
        matches!(self, Self::Dot(_) | Self::Conv(_))
    }

    /// The arithmetic of a product whose operands and result have these shapes. That of other ops counts as none.
    pub fn flops(&self, shapes: [&[usize]; 3]) -> f64 {
        match self {
            Self::Dot(einsum) => einsum.flops(shapes[0], shapes[1]),
            Self::Conv(conv) => conv.flops(shapes),
            _ => 0.0,
        }
    }
}

/// Dimensions, or the names that an einsum gives them.
pub type Labels = SmallVec<u8, 8>;

/// Indices `start`, `start + step`, ... along one dimension. The step may be negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub step: isize,
}

impl Span {
    pub fn from(start: usize) -> Self {
        Self { start, step: 1 }
    }
}

/// A product of two operands, summed over the labels that the result lacks.
///
/// Every label stands once in at least two of the three lists, unless its extent is 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Einsum {
    pub lhs: Labels,
    pub rhs: Labels,
    pub out: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CollectiveKind {
    AllReduce(ReduceOp),
    AllGather,
    ReduceScatter(ReduceOp),
}

/// A commutative way to combine values. `Max` and `Min` pass NaN on, and are "any" and "all" on bools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ReduceOp {
    Sum,
    Prod,
    Max,
    Min,
}

impl ReduceOp {
    /// The result over no values.
    pub fn identity(self, dtype: DType) -> Number {
        match self {
            Self::Sum => Number::Int(0).to(dtype),
            Self::Prod => Number::Int(1).to(dtype),
            Self::Max => dtype.bounds().0,
            Self::Min => dtype.bounds().1,
        }
    }

    /// The op that combines two values.
    pub fn map(self) -> MapOp {
        match self {
            Self::Sum => MapOp::Add,
            Self::Prod => MapOp::Mul,
            Self::Max => MapOp::Max,
            Self::Min => MapOp::Min,
        }
    }
}

/// An op on single elements, with the meaning that Burn's `flex` backend gives it.
///
/// Operands have the result's type unless the op says otherwise. `f16` and `bf16` compute in `f32` and
/// round each result. Integers wrap, and an integer division by zero yields zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MapOp {
    /// From any type. Floats round to nearest, and truncate and saturate into integers, NaN to zero.
    /// Integers wrap. Whatever is not zero becomes true.
    Cast,
    /// The bits of an `f32` as an `i32`, or of an `f64` as an `i64`.
    Bits,
    Neg,
    Abs,
    /// Logical on bools and bitwise on integers, as are `And`, `Or` and `Xor`.
    Not,
    Exp,
    Log,
    Log1p,
    Sqrt,
    Erf,
    Sin,
    Cos,
    Tan,
    Sinh,
    Cosh,
    Tanh,
    Asin,
    Acos,
    Atan,
    Asinh,
    Acosh,
    Atanh,
    /// Ties go to even.
    Round,
    Floor,
    Ceil,
    Trunc,
    Add,
    Sub,
    Mul,
    /// Truncates on integers.
    Div,
    /// Has the sign of the dividend, as in Rust and C.
    Rem,
    /// Floats only.
    Pow,
    Atan2,
    /// Passes NaN on, as does `Min`.
    Max,
    Min,
    And,
    Or,
    Xor,
    /// The count is taken modulo 64 and the result wraps, as for `Shr`, which keeps the sign.
    Shl,
    Shr,
    /// A bool from two operands of one type, as are `Ne`, `Lt` and `Le`.
    Eq,
    Ne,
    Lt,
    Le,
    /// `[key: i64, counter: i64]` to an `f32` in [0, 1). Bit-equal on every device.
    Uniform,
    /// `[key: i64, counter: i64]` to a standard normal `f32`. Bit-equal on every device.
    Normal,
    /// `[condition: bool, then, otherwise]`.
    Select,
    /// `a * b + c` on floats, rounded once.
    Fma,
}

impl MapOp {
    /// The number of operands.
    pub fn arity(self) -> usize {
        use MapOp::*;
        match self {
            Select | Fma => 3,
            Add | Sub | Mul | Div | Rem | Pow | Atan2 | Max | Min | And | Or | Xor | Shl | Shr | Eq | Ne | Lt | Le
            | Uniform | Normal => 2,
            _ => 1,
        }
    }

    /// The type of the result, for all ops but `Cast`.
    pub fn result_type(self, last_operand: DType) -> DType {
        match self {
            Self::Bits if last_operand == DType::F64 => DType::I64,
            Self::Bits => DType::I32,
            _ if self.is_comparison() => DType::Bool,
            _ if self.is_random() => DType::F32,
            _ => last_operand,
        }
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    pub fn is_random(self) -> bool {
        matches!(self, Self::Uniform | Self::Normal)
    }
}
