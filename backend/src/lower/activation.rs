//! Activations and their gradients. Narrow floats compute in `f32` and round once.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use burn_ir::ActivationOperationIr;
use burn_mesh_ir::{Builder, MapOp, NodeId, ReduceOp};

use super::Lowering;
use crate::data;

impl Lowering<'_> {
    pub(super) fn activation(&mut self, op: &ActivationOperationIr) -> NodeId {
        use ActivationOperationIr::*;
        match op {
            Relu(op) => self.where_positive(self.get(&op.input), self.get(&op.input)),
            ReluBackward(op) => self.where_positive(self.get(&op.lhs), self.get(&op.rhs)),
            LeakyRelu(op) => {
                let [x, slope] = self.widened(&op.lhs, op.rhs);
                self.leaky(x, slope)
            }
            PRelu(op) => {
                let [x, slope] = self.pair(op);
                self.leaky(x, slope)
            }
            Gelu(op) => {
                let x = self.wide(&op.input);
                let cdf = self.normal_cdf(x);
                self.map(MapOp::Mul, &[x, cdf])
            }
            GeluBackward(op) => {
                let (x, grad) = (self.wide(&op.lhs), self.wide(&op.rhs));
                let square = self.map(MapOp::Mul, &[x, x]);
                let exponent = self.fixed(MapOp::Mul, square, -0.5);
                let bell = self.map(MapOp::Exp, &[exponent]);
                let pdf = self.fixed(MapOp::Mul, bell, TAU.sqrt().recip());
                let terms = [self.normal_cdf(x), self.map(MapOp::Mul, &[x, pdf])];
                let slope = self.map(MapOp::Add, &terms);
                self.map(MapOp::Mul, &[grad, slope])
            }
            Sigmoid(op) => {
                let x = self.wide(&op.input);
                let negated = self.map(MapOp::Neg, &[x]);
                self.sigmoid_of_negated(negated)
            }
            SigmoidBackward(op) => {
                let (y, grad) = (self.wide(&op.lhs), self.wide(&op.rhs));
                let one = self.like(1.0, y);
                let factors = [self.map(MapOp::Mul, &[grad, y]), self.map(MapOp::Sub, &[one, y])];
                self.map(MapOp::Mul, &factors)
            }
            HardSigmoid(op) => {
                let operands = self.widened(&op.tensor, op.alpha);
                let scaled = self.map(MapOp::Mul, &operands);
                let line = self.with(MapOp::Add, scaled, data::number(op.beta));
                let raised = self.fixed(MapOp::Max, line, 0.0);
                self.fixed(MapOp::Min, raised, 1.0)
            }
            LogSigmoid(op) => {
                let x = self.wide(&op.input);
                let tail =
                    [MapOp::Abs, MapOp::Neg, MapOp::Exp, MapOp::Log1p].iter().fold(x, |x, &op| self.map(op, &[x]));
                let head = self.fixed(MapOp::Min, x, 0.0);
                self.map(MapOp::Sub, &[head, tail])
            }
            LogSigmoidBackward(op) => {
                let (x, grad) = (self.wide(&op.lhs), self.wide(&op.rhs));
                let slope = self.sigmoid_of_negated(x);
                self.map(MapOp::Mul, &[grad, slope])
            }
            Softmax(of) | Softmin(of) | LogSoftmax(of) => {
                let x = self.wide(&of.input);
                let x = if matches!(op, Softmin(_)) { self.map(MapOp::Neg, &[x]) } else { x };
                let max = self.reduce(ReduceOp::Max, x, [of.axis]);
                let [shifted, exp, sum] = self.softmax_parts(x, max, of.axis);
                if matches!(op, LogSoftmax(_)) {
                    let log = self.map(MapOp::Log, &[sum]);
                    self.map(MapOp::Sub, &[shifted, log])
                } else {
                    self.map(MapOp::Div, &[exp, sum])
                }
            }
        }
    }

    /// `x - max`, its exponential, and the sum of that along `dim`.
    pub(super) fn softmax_parts(&mut self, x: NodeId, max: NodeId, dim: usize) -> [NodeId; 3] {
        let shifted = self.map(MapOp::Sub, &[x, max]);
        let exp = self.map(MapOp::Exp, &[shifted]);
        [shifted, exp, self.reduce(ReduceOp::Sum, exp, [dim])]
    }

    /// `value` where `test` is positive or NaN, and zero elsewhere.
    fn where_positive(&mut self, test: NodeId, value: NodeId) -> NodeId {
        let operands = [self.fixed(MapOp::Le, test, 0.0), self.like(0.0, value), value];
        self.map(MapOp::Select, &operands)
    }

    fn leaky(&mut self, x: NodeId, slope: NodeId) -> NodeId {
        let operands = [self.fixed(MapOp::Lt, x, 0.0), self.map(MapOp::Mul, &[slope, x]), x];
        self.map(MapOp::Select, &operands)
    }

    fn normal_cdf(&mut self, x: NodeId) -> NodeId {
        let scaled = self.fixed(MapOp::Mul, x, FRAC_1_SQRT_2);
        let erf = self.map(MapOp::Erf, &[scaled]);
        let doubled = self.fixed(MapOp::Add, erf, 1.0);
        self.fixed(MapOp::Mul, doubled, 0.5)
    }

    fn sigmoid_of_negated(&mut self, x: NodeId) -> NodeId {
        let exp = self.map(MapOp::Exp, &[x]);
        let sum = self.fixed(MapOp::Add, exp, 1.0);
        self.reciprocal(sum)
    }
}
