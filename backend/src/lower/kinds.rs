//! The ops that only floats, only integers or only bools have.

use burn_ir::{BoolOperationIr, FloatOperationIr, IntOperationIr};
use burn_mesh_ir::{Builder, MapOp, NodeId};

use super::Lowering;

impl Lowering<'_> {
    pub(super) fn float(&mut self, op: &FloatOperationIr) -> Option<NodeId> {
        use FloatOperationIr::*;
        Some(match op {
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
            PowfScalar(op) => self.power(op)?,
            Recip(op) => self.reciprocal(self.get(&op.input)),
            IsNan(op) => self.map(MapOp::Ne, &[self.get(&op.input); 2]),
            IsInf(op) => {
                let size = self.unary(MapOp::Abs, op);
                self.fixed(MapOp::Eq, size, f64::INFINITY)
            }
            IntoInt(op) => self.get(&op.input),
            Matmul(op) => self.matmul(self.get(&op.lhs), self.get(&op.rhs)),
            Random(op) => self.random(op.distribution),
            Cross(_) | Quantize(_) | Dequantize(_) | GridSample2d(_) | Hypot(_) => return None,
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
            BitwiseLeftShift(op) => self.binary(MapOp::Shl, op),
            BitwiseRightShift(op) => self.binary(MapOp::Shr, op),
            BitwiseAndScalar(op) => self.arithmetic(MapOp::And, op),
            BitwiseOrScalar(op) => self.arithmetic(MapOp::Or, op),
            BitwiseXorScalar(op) => self.arithmetic(MapOp::Xor, op),
            BitwiseLeftShiftScalar(op) => self.arithmetic(MapOp::Shl, op),
            BitwiseRightShiftScalar(op) => self.arithmetic(MapOp::Shr, op),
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

    pub(super) fn reciprocal(&mut self, x: NodeId) -> NodeId {
        let one = self.like(1.0, x);
        self.map(MapOp::Div, &[one, x])
    }
}
