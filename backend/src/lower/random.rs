//! Random tensors. An element is a hash of the op's key and its place in the whole tensor, so one seed
//! gives the same numbers on every mesh, and each member makes only its own part.

use burn_backend::Distribution;
use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, Op};

use super::Lowering;

/// The key of each random op in turn: SplitMix64 from the seed.
pub struct Keys(u64);

impl Keys {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn next(&mut self) -> i64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
        mixed.into_iter().fold(self.0, |z, (shift, factor)| (z ^ z >> shift).wrapping_mul(factor)) as i64
    }
}

impl Lowering<'_> {
    pub(super) fn random(&mut self, distribution: Distribution) -> NodeId {
        let dtype = self.out().dtype;
        let (unit, scale, shift) = match distribution {
            Distribution::Bernoulli(chance) => {
                let unit = self.draw(MapOp::Uniform);
                return self.with(MapOp::Lt, unit, Number::Float(chance));
            }
            Distribution::Normal(mean, deviation) => (self.draw(MapOp::Normal), deviation, mean),
            Distribution::Uniform(low, high) => (self.unit(dtype), high - low, low),
            Distribution::Default if dtype.is_float() => return self.unit(dtype),
            Distribution::Default => (self.unit(dtype), 255.0, 0.0),
        };
        let unit = if dtype == DType::F64 { self.cast(unit, dtype) } else { unit };
        let operands = [unit, self.scalar(Number::Float(scale), unit), self.scalar(Number::Float(shift), unit)];
        let value = self.map(MapOp::Fma, &operands);
        if dtype.is_float() { value } else { self.map(MapOp::Floor, &[value]) }
    }

    /// Uniform in [0, 1), with enough bits for `dtype`.
    fn unit(&mut self, dtype: DType) -> NodeId {
        if dtype.accumulator() == DType::F32 {
            return self.draw(MapOp::Uniform);
        }
        let [high, low] = [(); 2].map(|()| {
            let unit = self.draw(MapOp::Uniform);
            self.cast(unit, DType::F64)
        });
        let step = self.like(0.5f64.powi(24), low);
        self.map(MapOp::Fma, &[low, step, high])
    }

    fn draw(&mut self, op: MapOp) -> NodeId {
        let key = Number::Int(self.keys.next());
        let places = self.op(Op::Iota, &[], DType::I64, &[self.out().elements()]);
        let operands = [self.scalar_of(key, DType::I64), self.reshape(places, &self.out().shape)];
        self.map(op, &operands)
    }
}
