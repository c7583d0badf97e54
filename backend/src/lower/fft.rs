//! The Fourier transforms of burn-signal, which arrive as custom ops. Their lengths are powers of two.

use std::f64::consts::PI;

use burn_ir::CustomOpIr;
use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, Op, Span};

use super::places::index_type;
use super::{Lowering, Results, invalid};
use crate::Error;

const RFFT: &str = "signal::rfft";
const IRFFT: &str = "signal::irfft";
/// The custom ops that can be lowered.
pub const CUSTOM_OPS: [&str; 2] = [RFFT, IRFFT];

/// A real and an imaginary part.
type Complex = [NodeId; 2];

impl Lowering<'_> {
    pub(super) fn custom(&mut self, op: &CustomOpIr) -> Result<Results, Error> {
        let (inputs, [dim, has_length, length]) = (&op.inputs[..], &op.scalars[..]) else {
            return Err(Error::Unsupported(format!("the custom op {}", op.id)));
        };
        let dim = dim.elem::<u64>() as usize;
        let checked = |length: usize| match length.is_power_of_two() {
            true => Ok(length),
            false => Err(invalid(&op.id, format!("the length {length} is not a power of two"))),
        };
        match (op.id.as_str(), inputs) {
            (RFFT, [signal]) => {
                let length = if has_length.elem() { length.elem::<u64>() as usize } else { signal.shape[dim] };
                let signal = self.wide(signal);
                let real = self.with_length(signal, dim, checked(length)?);
                let zeros = self.full(Number::Int(0), self.dtype(real), &self.shape(real));
                let spectrum = self.fourier([real, zeros], dim);
                Ok(spectrum.map(|part| self.narrow(part, dim, 0..length / 2 + 1)).into())
            }
            (IRFFT, [real, imaginary]) => {
                let length = checked(self.out().shape[dim])?;
                let places = self.places(index_type(length), length, dim, real.shape.len());
                let beyond = self.by(MapOp::Sub, places, length);
                let mirrored = self.map(MapOp::Neg, &[beyond]);
                let bin = self.map(MapOp::Min, &[places, mirrored]);
                let is_given = self.by(MapOp::Lt, bin, real.shape[dim]);
                let bin = self.only(is_given, bin, Number::Int(-1));
                let [real, imaginary] = [real, imaginary].map(|part| self.pick_or(self.get(part), dim, bin, 0.0));
                // The inverse is the transform of the conjugate, and the upper half is the conjugate of the lower.
                let is_lower = self.by(MapOp::Le, places, length / 2);
                let negated = self.map(MapOp::Neg, &[imaginary]);
                let conjugate = self.map(MapOp::Select, &[is_lower, negated, imaginary]);
                // The first and the middle bin are their own mirrors, so they are real.
                let phase = self.by(MapOp::Rem, places, (length / 2).max(1));
                let is_complex = self.by(MapOp::Ne, phase, 0);
                let conjugate = self.only(is_complex, conjugate, Number::Int(0));
                let [signal, _] = self.fourier([real, conjugate], dim);
                Ok([self.fixed(MapOp::Div, signal, length as f64)].into())
            }
            _ => Err(Error::Unsupported(format!("the custom op {}", op.id))),
        }
    }

    /// `x` cut short or filled with zeros.
    fn with_length(&mut self, x: NodeId, dim: usize, length: usize) -> NodeId {
        let (dtype, mut shape) = (self.dtype(x), self.shape(x));
        if length <= std::mem::replace(&mut shape[dim], length) {
            return self.narrow(x, dim, 0..length);
        }
        let zeros = self.full(Number::Int(0), dtype, &shape);
        self.op(Op::Update(std::iter::repeat_n(Span::from(0), shape.len()).collect()), &[zeros, x], dtype, &shape)
    }

    /// Stockham's radix-2 transform, which needs only views. Before each round the dimension is `[bins, count]`:
    /// the spectra of `count` interleaved subsequences. A round joins them in pairs.
    fn fourier(&mut self, mut x: Complex, dim: usize) -> Complex {
        let (dtype, shape) = (self.dtype(x[0]), self.shape(x[0]));
        let rank = shape.len() + 2;
        for bins in (0..shape[dim].ilog2()).map(|round| 1usize << round) {
            let half = shape[dim] / bins / 2;
            let parts = x.map(|part| self.split(part, dim, &[1, bins, 2 * half]));
            let [even, [real, imaginary]] =
                [0, half].map(|start| parts.map(|part| self.narrow(part, dim + 2, start..start + half)));

            // Both as sines of small angles, so that a quarter turn is exact.
            let bin = self.places(index_type(bins), bins, dim + 1, rank);
            let bin = self.cast(bin, dtype);
            let [sine, cosine] = [0.0, bins as f64 / 2.0].map(|zero| {
                let steps = self.fixed(MapOp::Sub, bin, zero);
                let angle = self.fixed(MapOp::Mul, steps, -PI / bins as f64);
                self.map(MapOp::Sin, &[angle])
            });
            let mut product = |a, b| self.map(MapOp::Mul, &[a, b]);
            let terms =
                [[product(real, cosine), product(imaginary, sine)], [product(real, sine), product(imaginary, cosine)]];
            let turned = [self.map(MapOp::Sub, &terms[0]), self.map(MapOp::Add, &terms[1])];

            let side = self.places(DType::I32, 2, dim, rank);
            let signs = [self.by(MapOp::Eq, side, 0), self.like(1.0, real), self.like(-1.0, real)];
            let sign = self.map(MapOp::Select, &signs);
            x = [0, 1].map(|part| {
                let joined = self.map(MapOp::Fma, &[turned[part], sign, even[part]]);
                self.reshape(joined, &shape)
            });
        }
        x
    }
}
