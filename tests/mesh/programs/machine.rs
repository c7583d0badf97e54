//! Runs a program on a device.

use burn::prelude::*;
use burn::tensor::kind::{Basic, Ordered};
use burn::tensor::ops::{AvgPoolOptions, InterpolateOptions, MaxPoolOptions};
use burn::tensor::{IndexingUpdateOp, Slice, activation, module};
use burn_mesh_tests::check::values;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::op::{Compare, Dims, Id, Kind, Layer, Logic, Math, Move, Op, Span, Unary};

#[derive(Clone)]
pub enum Value {
    Float(Tensor<3>),
    Int(Tensor<3, Int>),
    Bool(Tensor<3, Bool>),
}

impl Value {
    pub fn describe(&self) -> (Kind, Dims) {
        match self {
            Self::Float(x) => (Kind::Float, x.dims()),
            Self::Int(x) => (Kind::Int, x.dims()),
            Self::Bool(x) => (Kind::Bool, x.dims()),
        }
    }

    pub fn read(self) -> Vec<f64> {
        match self {
            Self::Float(x) => values(x),
            Self::Int(x) => values(x),
            Self::Bool(x) => values(x),
        }
    }
}

/// What a program showed, each with its name.
pub type Reads = Vec<(String, Vec<f64>)>;

#[derive(Clone)]
pub struct Machine {
    device: Device,
    /// The live results, by [`Id`].
    pub slots: Vec<Option<Value>>,
    weights: Vec<(Id, Tensor<3>)>,
    reads: Reads,
}

impl Machine {
    pub fn new(device: Device) -> Self {
        Self { device: device.autodiff(), slots: Vec::new(), weights: Vec::new(), reads: Vec::new() }
    }

    /// Runs the ops, and a backward pass from every live float. Then reads the gradients and all that is live.
    pub fn run(ops: &[Op], device: Device) -> Reads {
        let mut machine = Self::new(device);
        ops.iter().for_each(|op| machine.apply(op));

        // Uneven factors, since a plain sum has no gradient through a softmax and hides a wrong order.
        let terms = machine.slots.iter().enumerate().filter_map(|(id, slot)| match slot {
            Some(Value::Float(x)) => Some((x.clone() * machine.upload(ops.len() + id, x.dims(), 1.0)).sum()),
            _ => None,
        });
        let grads = terms.reduce(Tensor::add).expect("the first weight is never dropped").backward();
        let Self { slots, weights, mut reads, .. } = machine;
        for (id, weight) in weights {
            reads.push((format!("the gradient of {id}"), weight.grad(&grads).map(values).unwrap_or_default()));
        }
        let live = slots.into_iter().enumerate().filter_map(|(id, slot)| Some((id, slot?)));
        reads.extend(live.map(|(id, value)| (format!("tensor {id} at the end"), value.read())));
        reads
    }

    pub fn value(&self, id: Id) -> Value {
        self.slots[id].clone().expect("programs use only live tensors")
    }

    pub fn float(&self, id: Id) -> Tensor<3> {
        let Value::Float(x) = self.value(id) else { panic!("tensor {id} is not of floats") };
        x
    }

    fn int(&self, id: Id) -> Tensor<3, Int> {
        let Value::Int(x) = self.value(id) else { panic!("tensor {id} is not of integers") };
        x
    }

    fn mask(&self, id: Id) -> Tensor<3, Bool> {
        let Value::Bool(x) = self.value(id) else { panic!("tensor {id} is not of bools") };
        x
    }

    /// Numbers between `-bound` and `bound`.
    fn upload<K: Basic>(&self, seed: usize, dims: Dims, bound: f32) -> Tensor<3, K> {
        Tensor::from_data(draw(seed, dims, |rng| rng.random_range(-bound..bound)), &self.device)
    }

    pub fn apply(&mut self, op: &Op) {
        let id = self.slots.len();
        let result = self.compute(id, op);
        self.slots.push(result);
        match *op {
            Op::Weight(_) => self.weights.push((id, self.float(id))),
            Op::Read(x) => self.reads.push((format!("tensor {x} at op {id}"), self.value(x).read())),
            Op::Drop(x) => self.slots[x] = None,
            _ => {}
        }
    }

    fn compute(&self, id: Id, op: &Op) -> Option<Value> {
        use Value::{Bool, Float, Int};
        let device = &self.device;
        Some(match *op {
            Op::Data(Kind::Float, dims) => Float(self.upload(id, dims, 2.0)),
            Op::Data(Kind::Int, dims) => Int(self.upload(id, dims, 6.0)),
            Op::Data(Kind::Bool, dims) => Bool(Tensor::from_data(draw(id, dims, |rng| rng.random_bool(0.5)), device)),
            Op::Weight(dims) => Float(self.upload(id, dims, 1.0).require_grad()),
            Op::Full(dims, value) => Float(Tensor::full(dims, value, device)),
            Op::Arange(dims) => Int(Tensor::arange(0..dims.iter().product::<usize>() as i64, device).reshape(dims)),
            Op::Move(ref op, ref ids) => match self.value(ids[0]) {
                Float(_) => Float(rearrange(op, ids, |id| self.float(id))),
                Int(_) => Int(rearrange(op, ids, |id| self.int(id))),
                Bool(_) => Bool(rearrange(op, ids, |id| self.mask(id))),
            },
            Op::Math(ref op, ref ids) => match self.value(ids[0]) {
                Float(_) => Float(self.math(op, ids, |id| self.float(id))),
                _ => Int(self.math(op, ids, |id| self.int(id))),
            },
            Op::Unary(op, x) => Float(unary(op, self.float(x))),
            Op::Layer(ref op, x) => Float(layer(op, self.float(x))),
            Op::Compare(op, a, b) => Bool(match self.value(a) {
                Float(a) => compare(op, a, self.float(b)),
                _ => compare(op, self.int(a), self.int(b)),
            }),
            Op::AboveScalar(x, bound) => Bool(self.float(x).greater_scalar(bound)),
            Op::Logic(Logic::And, a, b) => Bool(self.mask(a).bool_and(self.mask(b))),
            Op::Logic(Logic::Or, a, b) => Bool(self.mask(a).bool_or(self.mask(b))),
            Op::Logic(Logic::AndNot, a, b) => Bool(self.mask(a).bool_and(self.mask(b).bool_not())),
            Op::Cast(kind, x) => match (self.value(x), kind) {
                (Float(x), Kind::Int) => Int(x.int()),
                (Float(x), Kind::Bool) => Bool(x.bool()),
                (Int(x), Kind::Float) => Float(x.float()),
                (Int(x), Kind::Bool) => Bool(x.bool()),
                (Bool(x), Kind::Float) => Float(x.float()),
                (Bool(x), Kind::Int) => Int(x.int()),
                (same, _) => same,
            },
            Op::Fill(x, mask, value) => Float(self.float(x).mask_fill(self.mask(mask), value)),
            Op::Where(x, mask, other) => Float(self.float(x).mask_where(self.mask(mask), self.float(other))),
            Op::Matmul(a, b) => Float(self.float(a).matmul(self.float(b))),
            Op::ArgMax(x, dim) => Int(self.float(x).argmax(dim)),
            Op::ArgMin(x, dim) => Int(self.float(x).argmin(dim)),
            Op::Read(_) | Op::Drop(_) => return None,
        })
    }

    fn math<K: Ordered>(&self, op: &Math, ids: &[Id], get: impl Fn(Id) -> Tensor<3, K>) -> Tensor<3, K> {
        let x = get(ids[0]);
        let (operand, index) = (|at: usize| get(ids[at]), || self.int(ids[1]));
        match *op {
            Math::Add => x + operand(1),
            Math::Sub => x - operand(1),
            Math::Mul => x * operand(1),
            Math::Div => x / (operand(1) * operand(1) + 1),
            Math::Larger => x.max_pair(operand(1)),
            Math::Neg => -x,
            Math::Abs => x.abs(),
            Math::AddScalar(scalar) => x + scalar,
            Math::MulScalar(scalar) => x * scalar,
            Math::DivScalar(scalar) => x / scalar,
            Math::Clamp(low, high) => x.clamp(low, high),
            // Reducing everything is an op of its own in Burn.
            Math::Sum(ref dims) if dims.len() == 3 => x.sum().unsqueeze(),
            Math::Mean(ref dims) if dims.len() == 3 => x.mean().unsqueeze(),
            Math::Max(ref dims) if dims.len() == 3 => x.max().unsqueeze(),
            Math::Min(ref dims) if dims.len() == 3 => x.min().unsqueeze(),
            Math::Sum(ref dims) => x.sum_dims(dims),
            Math::Mean(ref dims) => x.mean_dims(dims),
            Math::Max(ref dims) => x.max_dims(dims),
            Math::Min(ref dims) => x.min_dims(dims),
            Math::Sort(dim) => x.sort(dim),
            Math::TopK(k, dim) => x.topk(k, dim),
            Math::CumSum(dim) => x.cumsum(dim),
            Math::CumMax(dim) => x.cummax(dim),
            Math::Pad(sizes, mode) => x.pad([sizes], mode),
            Math::Select(dim) => x.select(dim, index().reshape([-1])),
            Math::Gather(dim) => x.gather(dim, index()),
            Math::SelectAssign(dim) => x.select_assign(dim, index().reshape([-1]), operand(2), IndexingUpdateOp::Add),
            Math::Scatter(dim) => x.scatter(dim, index(), operand(2), IndexingUpdateOp::Add),
        }
    }
}

fn draw<E: burn::tensor::Element>(seed: usize, dims: Dims, element: impl Fn(&mut StdRng) -> E) -> TensorData {
    let mut rng = StdRng::seed_from_u64(seed as u64);
    TensorData::new((0..dims.iter().product::<usize>()).map(|_| element(&mut rng)).collect(), dims)
}

fn rearrange<K: Basic>(op: &Move, ids: &[Id], get: impl Fn(Id) -> Tensor<3, K>) -> Tensor<3, K> {
    let slice = |Span(start, end, step)| Slice::new(start as isize, Some(end as isize), step);
    let x = get(ids[0]);
    match *op {
        Move::Reshape(dims) => x.reshape(dims),
        Move::Permute(order) => x.permute(order),
        Move::Swap(a, b) => x.swap_dims(a, b),
        Move::Flip(dim) => x.flip([dim]),
        Move::Expand(dims) => x.expand(dims),
        Move::Repeat { dim, times } => x.repeat_dim(dim, times),
        Move::Slice(spans) => x.slice(spans.map(slice)),
        Move::SliceAssign(spans) => x.slice_assign(spans.map(slice), get(ids[1])),
        Move::Cat(dim) => Tensor::cat(ids.iter().copied().map(get).collect(), dim),
    }
}

fn unary(op: Unary, x: Tensor<3>) -> Tensor<3> {
    let positive = |x: Tensor<3>| x.square() + 1.0;
    match op {
        Unary::Exp => x.exp(),
        Unary::Log => positive(x).log(),
        Unary::Sqrt => positive(x).sqrt(),
        Unary::Recip => positive(x).recip(),
        Unary::Pow => positive(x).powf_scalar(0.7),
        Unary::Tanh => x.tanh(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Erf => x.erf(),
        Unary::Gelu => activation::gelu(x),
        Unary::Relu => activation::relu(x),
        Unary::Sigmoid => activation::sigmoid(x),
        Unary::Softmax(dim) => activation::softmax(x, dim),
        Unary::LogSoftmax(dim) => activation::log_softmax(x, dim),
    }
}

fn layer(op: &Layer, x: Tensor<3>) -> Tensor<3> {
    match *op {
        Layer::MaxPool([kernel, stride, padding]) => {
            module::max_pool1d(x, MaxPoolOptions::new([kernel]).with_stride([stride]).with_padding([padding]))
        }
        Layer::AvgPool([kernel, stride, padding]) => {
            module::avg_pool1d(x, AvgPoolOptions::new([kernel]).with_stride([stride]).with_padding([padding]))
        }
        Layer::Unfold([kernel, stride, _]) => x.unfold::<4, _>(2, kernel, stride).flatten(2, 3),
        Layer::AdaptivePool(size) => module::adaptive_avg_pool1d(x, size),
        Layer::Interpolate(ref mode, size) => {
            let options = InterpolateOptions::new(mode.clone()).with_output_size(size).with_align_corners(false);
            module::interpolate(x.unsqueeze_dim(1), options).squeeze_dim(1)
        }
        Layer::Spectrum(length) => {
            let (real, imaginary) = burn::signal::rfft(x, 2, Some(length));
            real + imaginary
        }
    }
}

fn compare<K: Ordered>(op: Compare, a: Tensor<3, K>, b: Tensor<3, K>) -> Tensor<3, Bool> {
    match op {
        Compare::Greater => a.greater(b),
        Compare::LowerEqual => a.lower_equal(b),
        Compare::Equal => a.equal(b),
    }
}
