//! The ops that floats and integers share: arithmetic, comparisons and reductions.

use burn_ir::NumericOperationIr;
use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, ReduceOp};

use super::{Lowering, Results};
use crate::data;

/// Why the op has no result: no elements have no extreme, and a narrow integer cannot hold every place.
pub fn objection(op: &NumericOperationIr) -> Option<String> {
    use NumericOperationIr::*;
    let is_empty = match op {
        Max(op) | Min(op) | MaxAbs(op) => op.input.shape.contains(&0),
        MaxDim(op) | MinDim(op) | MaxAbsDim(op) | ArgMax(op) | ArgMin(op) => op.input.shape[op.axis] == 0,
        MaxDimWithIndices(op) | MinDimWithIndices(op) => op.tensor.shape[op.dim] == 0,
        _ => false,
    };
    if is_empty {
        return Some("the dimension that it reduces is empty".into());
    }
    let (extent, places) = match op {
        ArgMax(op) | ArgMin(op) | ArgTopK(op) => (op.input.shape[op.axis], &op.out),
        MaxDimWithIndices(op) | MinDimWithIndices(op) => (op.tensor.shape[op.dim], &op.out_indices),
        TopKWithIndices(op) => (op.tensor.shape[op.dim], &op.out_indices),
        ArgSort(op) => (op.input.shape[op.dim], &op.out),
        SortWithIndices(op) => (op.input.shape[op.dim], &op.out_indices),
        _ => return None,
    };
    let dtype = data::dtype(places.dtype).ok()?;
    (extent.saturating_sub(1) as u64 > dtype.bounds().1.as_i64() as u64).then(|| {
        format!(
            "Burn wants its indices as {dtype}, which cannot count to {extent}; cast the tensor to i32 or i64 first"
        )
    })
}

impl Lowering<'_> {
    pub(super) fn numeric(&mut self, op: &NumericOperationIr) -> Results {
        use NumericOperationIr::*;
        let (dtype, shape) = (self.out().dtype, &self.out().shape);
        let reduction = match op {
            Prod(_) | ProdDim(_) | CumProd(_) => ReduceOp::Prod,
            Max(_) | MaxDim(_) | MaxAbs(_) | MaxAbsDim(_) | ArgMax(_) | MaxDimWithIndices(_) | CumMax(_) => {
                ReduceOp::Max
            }
            Min(_) | MinDim(_) | ArgMin(_) | MinDimWithIndices(_) | CumMin(_) => ReduceOp::Min,
            _ => ReduceOp::Sum,
        };
        let result = match op {
            Add(op) => self.binary(MapOp::Add, op),
            Sub(op) => self.binary(MapOp::Sub, op),
            Mul(op) => self.binary(MapOp::Mul, op),
            Div(op) => self.binary(MapOp::Div, op),
            AddScalar(op) => self.arithmetic(MapOp::Add, op),
            SubScalar(op) => self.arithmetic(MapOp::Sub, op),
            MulScalar(op) => self.arithmetic(MapOp::Mul, op),
            DivScalar(op) => self.arithmetic(MapOp::Div, op),
            ClampMin(op) => self.arithmetic(MapOp::Max, op),
            ClampMax(op) => self.arithmetic(MapOp::Min, op),
            Clamp(op) => {
                let raised = self.with(MapOp::Max, self.get(&op.tensor), data::number(op.min));
                self.with(MapOp::Min, raised, data::number(op.max))
            }
            Rem(op) => {
                let [x, y] = self.pair(op);
                self.remainder(x, y)
            }
            RemScalar(op) => {
                let [x, y] = self.with_scalar(op);
                self.remainder(x, y)
            }
            Powi(op) if dtype.is_float() => self.binary(MapOp::Pow, op),
            Powi(op) => self.integer_power(op),
            PowiScalar(op) => self.power(op),
            Abs(op) => self.unary(MapOp::Abs, op),
            Neg(op) => self.unary(MapOp::Neg, op),
            Sign(op) => {
                let x = self.get(&op.input);
                let zero = self.like(0.0, x);
                let signs = [[zero, x], [x, zero]].map(|operands| {
                    let is_so = self.map(MapOp::Lt, &operands);
                    self.cast(is_so, dtype)
                });
                self.map(MapOp::Sub, &signs)
            }
            Full(op) => {
                let value = self.scalar_of(data::number(op.value), dtype);
                self.broadcast(value, shape)
            }

            Greater(of) | GreaterEqual(of) | Lower(of) | LowerEqual(of) => {
                let operands = self.pair(of);
                self.order(operands, matches!(op, Greater(_) | GreaterEqual(_)), matches!(op, Greater(_) | Lower(_)))
            }
            GreaterElem(of) | GreaterEqualElem(of) | LowerElem(of) | LowerEqualElem(of) => {
                let (operands, strict) = (self.with_scalar(of), matches!(op, GreaterElem(_) | LowerElem(_)));
                self.order(operands, matches!(op, GreaterElem(_) | GreaterEqualElem(_)), strict)
            }

            Sum(of) | Prod(of) | Max(of) | Min(of) | MaxAbs(of) | Mean(of) => {
                let x = self.wide(&of.input);
                let x = if matches!(op, MaxAbs(_)) { self.map(MapOp::Abs, &[x]) } else { x };
                let all = self.reduce_all(reduction, x);
                if matches!(op, Mean(_)) { self.over(all, of.input.shape.num_elements()) } else { all }
            }
            SumDim(of) | ProdDim(of) | MaxDim(of) | MinDim(of) | MaxAbsDim(of) => {
                let x = self.wide(&of.input);
                let x = if matches!(op, MaxAbsDim(_)) { self.map(MapOp::Abs, &[x]) } else { x };
                self.reduce(reduction, x, [of.axis])
            }
            SumDims(op) => {
                let x = self.wide(&op.input);
                self.reduce(reduction, x, (0..shape.len()).filter(|dim| op.axes.contains(dim)))
            }
            MeanDim(op) => {
                let x = self.wide(&op.input);
                self.mean(x, op.axis)
            }
            ArgMax(op) | ArgMin(op) => {
                let x = self.wide(&op.input);
                self.extreme(reduction, x, op.axis)[1]
            }
            MaxDimWithIndices(op) | MinDimWithIndices(op) => {
                let x = self.wide(&op.tensor);
                return self.extreme(reduction, x, op.dim).into();
            }
            CumSum(op) | CumProd(op) | CumMin(op) | CumMax(op) => self.scan(reduction, self.get(&op.input), op.axis),

            Sort(op) => self.sort(self.get(&op.input), op.dim, op.descending)[0],
            ArgSort(op) => self.sort(self.get(&op.input), op.dim, op.descending)[1],
            SortWithIndices(op) => return self.sort(self.get(&op.input), op.dim, op.descending).into(),
            TopK(op) => self.sort(self.get(&op.input), op.axis, true)[0],
            ArgTopK(op) => self.sort(self.get(&op.input), op.axis, true)[1],
            TopKWithIndices(op) => return self.sort(self.get(&op.tensor), op.dim, true).into(),

            IntRandom(op) => self.random(op.distribution),
            Pad(op) => self.pad(op),
        };
        [result].into()
    }

    fn order(&mut self, [a, b]: [NodeId; 2], descending: bool, strict: bool) -> NodeId {
        self.map(if strict { MapOp::Lt } else { MapOp::Le }, &if descending { [b, a] } else { [a, b] })
    }

    /// Has the sign of the divisor.
    fn remainder(&mut self, x: NodeId, y: NodeId) -> NodeId {
        let rest = self.map(MapOp::Rem, &[x, y]);
        let signs = [rest, y].map(|value| self.fixed(MapOp::Lt, value, 0.0));
        let differs = [self.map(MapOp::Xor, &signs), self.fixed(MapOp::Ne, rest, 0.0)];
        let operands = [self.map(MapOp::And, &differs), self.map(MapOp::Add, &[rest, y]), rest];
        self.map(MapOp::Select, &operands)
    }

    pub(super) fn reduce_all(&mut self, op: ReduceOp, x: NodeId) -> NodeId {
        let all = self.reduce(op, x, 0..self.shape(x).len());
        self.reshape(all, &[1])
    }

    pub(super) fn mean(&mut self, x: NodeId, dim: usize) -> NodeId {
        let sum = self.reduce(ReduceOp::Sum, x, [dim]);
        self.over(sum, self.shape(x)[dim])
    }

    /// A sum divided by its count of terms, which a narrow integer may not hold.
    fn over(&mut self, sum: NodeId, count: usize) -> NodeId {
        let sum = if self.dtype(sum).size() < 4 { self.cast(sum, DType::I32) } else { sum };
        self.by(MapOp::Div, sum, count)
    }

    /// The greatest or least value along `dim`, and the first place that has it or a NaN.
    fn extreme(&mut self, op: ReduceOp, x: NodeId, dim: usize) -> [NodeId; 2] {
        let shape = self.shape(x);
        let best = self.reduce(op, x, [dim]);
        let reasons = [self.map(MapOp::Eq, &[x, best]), self.map(MapOp::Ne, &[x, x])];
        let dtype = if i32::try_from(shape[dim]).is_ok() { DType::I32 } else { DType::I64 };
        let last = Number::Int(shape[dim] as i64 - 1);
        let operands = [self.map(MapOp::Or, &reasons), self.iota(dtype, &shape, dim), self.constant(last, dtype)];
        let places = self.map(MapOp::Select, &operands);
        [best, self.reduce(ReduceOp::Min, places, [dim])]
    }
}
