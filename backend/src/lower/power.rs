//! Arithmetic that takes more than a map or two: powers, lengths and cross products.

use burn_ir::{BinaryOpIr, CrossOpIr, ScalarOpIr};
use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number};

use super::Lowering;
use crate::data;

impl Lowering<'_> {
    /// Small whole exponents are part of the program, as in a square. Any other may change each step.
    pub(super) fn power(&mut self, op: &ScalarOpIr) -> NodeId {
        let (x, exponent) = (self.wide(&op.lhs), data::number(op.rhs));
        let (is_float, float) = (self.dtype(x).is_float(), exponent.as_f64());
        if is_float && (float.fract() != 0.0 || !(-2.0..=3.0).contains(&float)) {
            return self.arithmetic(MapOp::Pow, op);
        }
        let count = if is_float { float.abs() as u32 } else { exponent.as_i64() as u32 };
        let one = self.full(Number::Int(1), self.dtype(x), &self.shape(x));
        let product = (0..u32::BITS - count.leading_zeros()).rev().fold(one, |product, bit| {
            let square = self.map(MapOp::Mul, &[product, product]);
            if count >> bit & 1 == 1 { self.map(MapOp::Mul, &[square, x]) } else { square }
        });
        if is_float && float < 0.0 { self.map(MapOp::Div, &[one, product]) } else { product }
    }

    /// By squaring. The exponent counts as a `u32`, and the result wraps.
    pub(super) fn integer_power(&mut self, op: &BinaryOpIr) -> NodeId {
        let (x, exponent) = (self.get(&op.lhs), self.cast(self.get(&op.rhs), DType::I32));
        let one = self.like(1.0, x);
        (0..u32::BITS).rev().fold(one, |product, bit| {
            let digit = self.by(MapOp::And, exponent, 1 << bit);
            let is_clear = self.by(MapOp::Eq, digit, 0);
            let factors = [self.map(MapOp::Mul, &[product, product]), self.map(MapOp::Select, &[is_clear, one, x])];
            self.map(MapOp::Mul, &factors)
        })
    }

    /// Scales by a power of two, which is exact, so that the squares neither overflow nor vanish.
    pub(super) fn hypot(&mut self, op: &BinaryOpIr) -> NodeId {
        let sides = self.pair(op).map(|side| {
            let side = self.widen(side);
            self.map(MapOp::Abs, &[side])
        });
        let longer = self.map(MapOp::Max, &sides);
        let (limit, shift) = if self.dtype(longer) == DType::F64 { (500, 600) } else { (50, 90) };
        let (is_tiny, up) = (self.fixed(MapOp::Lt, longer, 0.5f64.powi(limit)), self.like(2f64.powi(shift), longer));
        let (scale, is_modest) =
            (self.only(is_tiny, up, Number::Int(1)), self.fixed(MapOp::Lt, longer, 2f64.powi(limit)));
        let scale = self.only(is_modest, scale, Number::Float(0.5f64.powi(shift)));
        let [a, b] = sides.map(|side| self.map(MapOp::Mul, &[side, scale]));
        let square = self.map(MapOp::Mul, &[b, b]);
        let sum = self.map(MapOp::Fma, &[a, a, square]);
        let root = self.map(MapOp::Sqrt, &[sum]);
        let length = self.map(MapOp::Div, &[root, scale]);
        // An infinite side outweighs even NaN.
        sides.into_iter().fold(length, |length, side| {
            let is_infinite = self.fixed(MapOp::Eq, side, f64::INFINITY);
            self.map(MapOp::Select, &[is_infinite, side, length])
        })
    }

    pub(super) fn cross(&mut self, op: &CrossOpIr) -> NodeId {
        let [a, b] = [&op.lhs, &op.rhs].map(|x| [0, 1, 2].map(|at| self.narrow(self.get(x), op.dim, at..at + 1)));
        let parts = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| {
            let terms = [self.map(MapOp::Mul, &[a[i], b[j]]), self.map(MapOp::Mul, &[a[j], b[i]])];
            self.map(MapOp::Sub, &terms)
        });
        self.concat(&parts, op.dim)
    }
}
