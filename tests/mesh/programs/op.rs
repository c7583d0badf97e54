//! The language of random programs. Every tensor has three dimensions.

use burn::tensor::ops::{InterpolateMode, PadMode};

/// The position in the program of the op that made a tensor.
pub type Id = usize;
pub type Dims = [usize; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Float,
    Int,
    Bool,
}

/// The indices `start..end`, in steps that run from the end if they are negative.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub usize, pub usize, pub isize);

impl Span {
    pub fn count(self) -> usize {
        let Self(start, end, step) = self;
        (end - start).div_ceil(step.unsigned_abs())
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    /// An upload, whose values follow from its position in the program.
    Data(Kind, Dims),
    /// An upload of floats that gets a gradient.
    Weight(Dims),
    Full(Dims, f32),
    Arange(Dims),
    Move(Move, Vec<Id>),
    Math(Math, Vec<Id>),
    Unary(Unary, Id),
    Layer(Layer, Id),
    Compare(Compare, Id, Id),
    AboveScalar(Id, f32),
    Logic(Logic, Id, Id),
    Cast(Kind, Id),
    /// `Fill(base, mask, value)`.
    Fill(Id, Id, f32),
    /// `Where(base, mask, other)`.
    Where(Id, Id, Id),
    Matmul(Id, Id),
    ArgMax(Id, usize),
    ArgMin(Id, usize),
    Read(Id),
    Drop(Id),
}

/// Ops that rearrange tensors of any kind.
#[derive(Clone, Debug)]
pub enum Move {
    Reshape(Dims),
    Permute(Dims),
    Swap(usize, usize),
    Flip(usize),
    Expand(Dims),
    Repeat {
        dim: usize,
        times: usize,
    },
    Slice([Span; 3]),
    /// Of `[base, piece]`.
    SliceAssign([Span; 3]),
    Cat(usize),
}

/// Ops on floats or on integers.
#[derive(Clone, Debug)]
pub enum Math {
    Add,
    Sub,
    Mul,
    /// Divides by one more than the square of the second operand.
    Div,
    Larger,
    Neg,
    Abs,
    AddScalar(f32),
    MulScalar(f32),
    DivScalar(f32),
    Clamp(f32, f32),
    Sum(Vec<usize>),
    Mean(Vec<usize>),
    Max(Vec<usize>),
    Min(Vec<usize>),
    Sort(usize),
    /// `TopK(k, dim)`.
    TopK(usize, usize),
    CumSum(usize),
    CumMax(usize),
    /// Of the last dimension.
    Pad((usize, usize), PadMode),
    /// Of `[source, index]`, where the index is flattened.
    Select(usize),
    /// Of `[source, index]`.
    Gather(usize),
    /// Of `[base, index, values]`, which are added. The index is flattened.
    SelectAssign(usize),
    /// Of `[base, index, values]`, which are added.
    Scatter(usize),
}

/// Ops on floats. Those that need a positive operand get one more than its square.
#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Exp,
    Log,
    Sqrt,
    Recip,
    Pow,
    Tanh,
    Sin,
    Cos,
    Erf,
    Gelu,
    Relu,
    Sigmoid,
    Softmax(usize),
    LogSoftmax(usize),
}

/// Ops on floats that look along the last dimension, or the last two.
#[derive(Clone, Debug)]
pub enum Layer {
    /// With a kernel, a stride and padding, as are the next two.
    MaxPool([usize; 3]),
    AvgPool([usize; 3]),
    Unfold([usize; 3]),
    AdaptivePool(usize),
    Interpolate(InterpolateMode, [usize; 2]),
    /// The sum of both parts of a transform of this length.
    Spectrum(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Compare {
    Greater,
    LowerEqual,
    Equal,
}

#[derive(Clone, Copy, Debug)]
pub enum Logic {
    And,
    Or,
    AndNot,
}
