//! Windows that slide over the dimensions after the batch and the channels, as tables of places.
//!
//! A table has a row for each tap and a column for each place of a flattened plane. -1 stands for no place.

use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, Op};

use super::Lowering;
use super::places::index_type;

/// The windows along one dimension.
#[derive(Clone, Copy)]
pub struct Sweep {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
    pub input: usize,
    pub output: usize,
}

impl Sweep {
    /// From the kernel, stride, padding and dilation along each dimension, and the shapes of input and output.
    pub fn all<const N: usize>(options: [[usize; N]; 4], input: &[usize], output: &[usize]) -> Vec<Self> {
        let sweep = |dim: usize| {
            let [kernel, stride, padding, dilation] = options.map(|option| option[dim]);
            Self { kernel, stride, padding, dilation, input: input[dim + 2], output: output[dim + 2] }
        };
        (0..N).map(sweep).collect()
    }

    /// From a window's first element to its last.
    pub fn length(&self) -> usize {
        self.dilation * (self.kernel - 1) + 1
    }

    pub fn index_type(sweeps: &[Self]) -> DType {
        index_type(sweeps.iter().map(|sweep| sweep.input + 2 * sweep.padding + sweep.stride).product())
    }
}

impl Lowering<'_> {
    /// For each window, the places of the input that it takes.
    pub(super) fn windows(&mut self, sweeps: &[Sweep]) -> NodeId {
        let sizes = |sweep: &Sweep| [sweep.kernel, sweep.output, sweep.input];
        self.table(sweeps, sizes, |this, sweep, [tap, window]| {
            let place = this.tapped(sweep, tap, window);
            [place, this.is_within(place, sweep.input)]
        })
    }

    /// The place along one dimension that a window's tap lies on.
    pub(super) fn tapped(&mut self, sweep: &Sweep, tap: NodeId, window: NodeId) -> NodeId {
        let terms = [self.by(MapOp::Mul, window, sweep.stride), self.by(MapOp::Mul, tap, sweep.dilation)];
        let padded = self.map(MapOp::Add, &terms);
        self.by(MapOp::Sub, padded, sweep.padding)
    }

    /// For each place of the input, the windows that take it. With them a gradient is gathered, not scattered.
    pub(super) fn covering_windows(&mut self, sweeps: &[Sweep]) -> NodeId {
        // The candidates are the windows that span the place, or else one for each tap if that is fewer.
        let spanning = |sweep: &Sweep| sweep.length().div_ceil(sweep.stride).min(sweep.output);
        let sizes = |sweep: &Sweep| [spanning(sweep).min(sweep.kernel), sweep.input, sweep.output];
        self.table(sweeps, sizes, |this, sweep, [candidate, place]| {
            let padded = this.by(MapOp::Add, place, sweep.padding);
            let (window, takes) = if spanning(sweep) <= sweep.kernel {
                let last = this.by(MapOp::Div, padded, sweep.stride);
                let last = this.clamped(last, sweep.output);
                let window = this.map(MapOp::Sub, &[last, candidate]);
                let start = this.by(MapOp::Mul, window, sweep.stride);
                let offset = this.map(MapOp::Sub, &[padded, start]);
                let gap = this.by(MapOp::Rem, offset, sweep.dilation);
                let tests = [this.by(MapOp::Lt, offset, sweep.length()), this.by(MapOp::Eq, gap, 0)];
                (window, this.map(MapOp::And, &tests))
            } else {
                let offset = this.by(MapOp::Mul, candidate, sweep.dilation);
                let start = this.map(MapOp::Sub, &[padded, offset]);
                let gap = this.by(MapOp::Rem, start, sweep.stride);
                (this.by(MapOp::Div, start, sweep.stride), this.by(MapOp::Eq, gap, 0))
            };
            let exists = this.is_within(window, sweep.output);
            [window, this.map(MapOp::And, &[exists, takes])]
        })
    }

    /// Along each dimension, `sizes` gives the taps, the places, and the extent that is pointed into. `entry` gives
    /// the coordinate for a tap and a place, and whether there is one.
    fn table(
        &mut self,
        sweeps: &[Sweep],
        sizes: impl Fn(&Sweep) -> [usize; 3],
        entry: impl Fn(&mut Self, &Sweep, [NodeId; 2]) -> [NodeId; 2],
    ) -> NodeId {
        let (dtype, count) = (Sweep::index_type(sweeps), sweeps.len());
        let (mut flat, mut exists) = (self.constant(Number::Int(0), dtype), self.constant(Number::Int(1), DType::Bool));
        for (dim, sweep) in sweeps.iter().enumerate() {
            let [taps, places, extent] = sizes(sweep);
            let at = [self.places(dtype, taps, dim, 2 * count), self.places(dtype, places, count + dim, 2 * count)];
            let [coordinate, is_there] = entry(self, sweep, at);
            let before = self.by(MapOp::Mul, flat, extent);
            (flat, exists) = (self.map(MapOp::Add, &[before, coordinate]), self.map(MapOp::And, &[exists, is_there]));
        }
        let table = self.only(exists, flat, Number::Int(-1));
        let table = self.merge(table, count..2 * count);
        let table = self.merge(table, 0..count);
        // A concatenation is always stored. Fused into its users, the table would be worked out for each channel.
        self.op(Op::Concat(0), &[table], dtype, &self.shape(table))
    }
}
