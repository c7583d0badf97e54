//! The ops that only floats, only integers or only bools have.

use burn_ir::{BoolOperationIr, FloatOperationIr, IntOperationIr};
use burn_mesh_ir::{Builder, MapOp, NodeId};

use super::Lowering;
use crate::Error;

impl Lowering<'_> {
    pub(super) fn float(&mut self, op: &FloatOperationIr) -> Result<NodeId, Error> {
        use FloatOperationIr::*;
        Ok(match op {
            Exp(op) => self.unary(MapOp::Exp, op),
            Log(op) => self.unary(MapOp::Log, op),
            Log1p(op) => self.unary(MapOp::Log1p, op),
            Erf(op) => self.unary(MapOp::Erf, op),
            Sqrt(op) => self.unary(MapOp::Sqrt, op),
            Cos(op) => self.unary(MapOp::Cos, op),
            Cosh(op) => self.unary(MapOp::Cosh, op),
            Sin(op) => self.unary(MapOp::Sin, op),
            Sinh(op) => self.unary(MapOp::Sinh, op),
            Tan(op) => self.unary(MapOp::Tan, op),
            Tanh(op) => self.unary(MapOp::Tanh, op),
            ArcCos(op) => self.unary(MapOp::Acos, op),
            ArcCosh(op) => self.unary(MapOp::Acosh, op),
            ArcSin(op) => self.unary(MapOp::Asin, op),
            ArcSinh(op) => self.unary(MapOp::Asinh, op),
            ArcTan(op) => self.unary(MapOp::Atan, op),
            ArcTanh(op) => self.unary(MapOp::Atanh, op),
            Round(op) => self.unary(MapOp::Round, op),
            Floor(op) => self.unary(MapOp::Floor, op),
            Ceil(op) => self.unary(MapOp::Ceil, op),
            Trunc(op) => self.unary(MapOp::Trunc, op),
            ArcTan2(op) => self.binary(MapOp::Atan2, op),
            Powf(op) => self.binary(MapOp::Pow, op),
            PowfScalar(op) => self.power(op),
            Recip(op) => self.reciprocal(self.get(&op.input)),
            IsNan(op) => self.map(MapOp::Ne, &[self.get(&op.input); 2]),
            IsInf(op) => {
                let size = self.unary(MapOp::Abs, op);
                self.fixed(MapOp::Eq, size, f64::INFINITY)
            }
            IntoInt(op) => self.get(&op.input),
            Matmul(op) => self.matmul(self.get(&op.lhs), self.get(&op.rhs)),
            Random(op) => self.random(op.distribution),
            Cross(op) => self.cross(op),
            Hypot(op) => self.hypot(op),
            GridSample2d(op) => self.grid_sample(op)?,
            Quantize(_) | Dequantize(_) => return Err(Error::Unsupported("quantized tensors".into())),
        })
    }

    pub(super) fn int(&mut self, op: &IntOperationIr) -> NodeId {
        use IntOperationIr::*;
        match op {
            IntoFloat(op) => self.get(&op.input),
            BitwiseNot(op) => self.unary(MapOp::Not, op),
            BitwiseAnd(op) => self.binary(MapOp::And, op),
            BitwiseOr(op) => self.binary(MapOp::Or, op),
            BitwiseXor(op) => self.binary(MapOp::Xor, op),
            BitwiseLeftShift(of) | BitwiseRightShift(of) => {
                let operands = self.pair(of);
                self.shift(if matches!(op, BitwiseLeftShift(_)) { MapOp::Shl } else { MapOp::Shr }, operands)
            }
            BitwiseAndScalar(op) => self.arithmetic(MapOp::And, op),
            BitwiseOrScalar(op) => self.arithmetic(MapOp::Or, op),
            BitwiseXorScalar(op) => self.arithmetic(MapOp::Xor, op),
            BitwiseLeftShiftScalar(of) | BitwiseRightShiftScalar(of) => {
                let operands = self.with_scalar(of);
                self.shift(if matches!(op, BitwiseLeftShiftScalar(_)) { MapOp::Shl } else { MapOp::Shr }, operands)
            }
            Matmul(op) => self.matmul(self.get(&op.lhs), self.get(&op.rhs)),
        }
    }

    pub(super) fn bool(&mut self, op: &BoolOperationIr) -> NodeId {
        use BoolOperationIr::*;
        match op {
            IntoFloat(op) | IntoInt(op) => self.get(&op.input),
            Not(op) => self.unary(MapOp::Not, op),
            And(op) => self.binary(MapOp::And, op),
            Or(op) => self.binary(MapOp::Or, op),
            Xor(op) => self.binary(MapOp::Xor, op),
        }
    }

    /// The count is taken modulo the width of the type.
    fn shift(&mut self, op: MapOp, [x, count]: [NodeId; 2]) -> NodeId {
        let count = self.by(MapOp::And, count, 8 * self.dtype(x).size() - 1);
        self.map(op, &[x, count])
    }

    pub(super) fn reciprocal(&mut self, x: NodeId) -> NodeId {
        let one = self.like(1.0, x);
        self.map(MapOp::Div, &[one, x])
    }
}
