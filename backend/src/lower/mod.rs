//! Burn's ops in terms of the IR's primitives, with the results that Burn's `flex` backend gives.

mod activation;
mod base;
mod conv;
mod deform;
mod fft;
mod indexing;
mod kinds;
mod module;
mod numeric;
mod places;
mod pool;
mod power;
mod random;
mod resize;
mod sample;
mod scan;
mod sort;
mod taps;
mod window;

use burn_ir::{DistributedOperationIr, OperationIr, ScalarIr, TensorId, TensorIr};
use burn_mesh_ir::{Builder, MapOp, Node, NodeId, Number, Op, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::trace::{Trace, Value};
use crate::{Error, data};
pub use fft::CUSTOM_OPS;
pub use random::Keys;

pub type Results = SmallVec<NodeId, 2>;

/// Adds one op to the trace.
pub struct Lowering<'a> {
    pub trace: &'a mut Trace,
    handles: &'a FxHashMap<TensorId, NodeId>,
    keys: &'a mut Keys,
    /// The types that Burn expects of the results.
    types: &'a [Type],
}

impl Builder for Lowering<'_> {
    fn add(&mut self, node: Node) -> NodeId {
        self.trace.add(node)
    }

    fn node(&self, id: NodeId) -> &Node {
        self.trace.node(id)
    }
}

impl<'a> Lowering<'a> {
    pub fn new(
        trace: &'a mut Trace,
        handles: &'a FxHashMap<TensorId, NodeId>,
        keys: &'a mut Keys,
        types: &'a [Type],
    ) -> Self {
        Self { trace, handles, keys, types }
    }

    pub fn lower(&mut self, op: &OperationIr) -> Result<Results, Error> {
        if let OperationIr::NumericFloat(_, numeric) | OperationIr::NumericInt(_, numeric) = op
            && let Some(why) = numeric::objection(numeric)
        {
            return Err(invalid(&name(op), why));
        }
        // So no op has to think of an empty result.
        if self.types.iter().all(|ty| ty.elements() == 0) {
            return Ok(self.types.iter().map(|ty| self.full(Number::Int(0), ty.dtype, &ty.shape)).collect());
        }
        let results: Results = match op {
            OperationIr::BaseFloat(op) | OperationIr::BaseInt(op) | OperationIr::BaseBool(op) => [self.base(op)].into(),
            OperationIr::NumericFloat(_, op) | OperationIr::NumericInt(_, op) => self.numeric(op),
            OperationIr::Float(_, op) => [self.float(op)?].into(),
            OperationIr::Int(op) => [self.int(op)].into(),
            OperationIr::Bool(op) => [self.bool(op)].into(),
            OperationIr::Module(op) => self.module(op)?,
            OperationIr::Activation(op) => [self.activation(op)].into(),
            OperationIr::Custom(op) => self.custom(op)?,
            // To Burn a mesh is one device, and a server hosts no other.
            OperationIr::Distributed(DistributedOperationIr::AllReduce(op)) => [self.get(&op.tensor)].into(),
            OperationIr::Distributed(DistributedOperationIr::SyncCollective)
            | OperationIr::Init(_)
            | OperationIr::Drop(_) => SmallVec::new(),
        };
        // Each op works in the type that suits it, and ends in the one that Burn expects.
        Ok(results.into_iter().zip(self.types).map(|(result, ty)| self.cast(result, ty.dtype)).collect())
    }

    /// The integers that count up from `start`.
    pub fn sequence(&mut self, start: i64) -> NodeId {
        let sequence = self.op(Op::Iota, &[], self.out().dtype, &self.out().shape);
        if start == 0 { sequence } else { self.with(MapOp::Add, sequence, Number::Int(start)) }
    }

    fn out(&self) -> &'a Type {
        &self.types[0]
    }

    fn get(&self, tensor: &TensorIr) -> NodeId {
        self.handles[&tensor.id]
    }

    /// The tensor, in `f32` if it is of a narrower float type.
    fn wide(&mut self, tensor: &TensorIr) -> NodeId {
        self.widen(self.get(tensor))
    }

    fn widen(&mut self, x: NodeId) -> NodeId {
        self.cast(x, self.dtype(x).accumulator())
    }

    /// A value that may differ at the next step, as a rate does, in the type of `like`.
    fn scalar(&mut self, value: Number, like: NodeId) -> NodeId {
        self.scalar_of(value, self.dtype(like))
    }

    fn scalar_of(&mut self, value: Number, dtype: burn_mesh_ir::DType) -> NodeId {
        match value {
            // Masks are made of these, and no schedule passes through them.
            Number::Float(float) if float.is_infinite() => self.constant(value, dtype),
            _ => self.trace.leaf(Type::new(dtype, &[]), Value::Scalar(value.to(dtype))),
        }
    }

    /// A map of `x` and such a value.
    fn with(&mut self, op: MapOp, x: NodeId, value: Number) -> NodeId {
        let value = self.scalar(value, x);
        self.map(op, &[x, value])
    }

    /// A map of `x` and a constant.
    fn fixed(&mut self, op: MapOp, x: NodeId, value: f64) -> NodeId {
        self.map_with(op, x, Number::Float(value))
    }

    fn like(&mut self, value: f64, x: NodeId) -> NodeId {
        self.constant(Number::Float(value), self.dtype(x))
    }

    /// Both operands, in the type of the first.
    fn pair(&mut self, op: &burn_ir::BinaryOpIr) -> [NodeId; 2] {
        let (lhs, rhs) = (self.get(&op.lhs), self.get(&op.rhs));
        [lhs, self.cast(rhs, self.dtype(lhs))]
    }

    /// A tensor, and a scalar in its type.
    fn with_scalar(&mut self, op: &burn_ir::ScalarOpIr) -> [NodeId; 2] {
        let lhs = self.get(&op.lhs);
        [lhs, self.scalar(data::number(op.rhs), lhs)]
    }

    /// A tensor and a scalar for an activation, which does not round the scalar to a narrow float.
    fn widened(&mut self, tensor: &TensorIr, scalar: ScalarIr) -> [NodeId; 2] {
        let lhs = self.wide(tensor);
        [lhs, self.scalar(data::number(scalar), lhs)]
    }

    fn unary(&mut self, op: MapOp, of: &burn_ir::UnaryOpIr) -> NodeId {
        self.map(op, &[self.get(&of.input)])
    }

    fn binary(&mut self, op: MapOp, of: &burn_ir::BinaryOpIr) -> NodeId {
        let operands = self.pair(of);
        self.map(op, &operands)
    }

    fn arithmetic(&mut self, op: MapOp, of: &burn_ir::ScalarOpIr) -> NodeId {
        let operands = self.with_scalar(of);
        self.map(op, &operands)
    }
}

fn invalid(op: &str, why: String) -> Error {
    Error::Invalid { op: op.into(), why }
}

/// The op's name as Burn's functions spell it, such as `conv2d`.
pub fn name(op: &OperationIr) -> String {
    if let OperationIr::Custom(op) = op {
        return op.id.clone();
    }
    let text = format!("{op:?}");
    let variant = text.split('(').nth(1).and_then(|inner| inner.rsplit(' ').next()).unwrap_or(&text);
    let words = variant.char_indices().flat_map(|(i, c)| [(i > 0 && c.is_uppercase()).then_some('_'), Some(c)]);
    words.flatten().collect::<String>().to_lowercase()
}
