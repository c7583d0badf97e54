//! Pooling over sliding windows, and its gradients. No tensor of all windows is stored.

use burn_ir::{TensorIr, Unfold4dOpIr};
use burn_mesh_ir::{Builder, MapOp, NodeId, Number, Op, ReduceOp};

use super::window::Sweep;
use super::{Lowering, Results};

/// The kernel, stride, padding and dilation along each dimension.
type Options<const N: usize> = [[usize; N]; 4];

/// How many maps are searched for the convolution that a tensor comes from.
const REACH: usize = 32;

impl Lowering<'_> {
    /// The maxima and their places: that of the last NaN, or else of the first maximum, or else -1.
    pub(super) fn max_pool<const N: usize>(&mut self, x: &TensorIr, options: Options<N>) -> Results {
        let dim = self.plane_dim(x);
        let planes = self.planes_along(self.get(x), dim);
        let table = self.windows(&Sweep::all(options, &x.shape, &self.out().shape));
        let table = self.permute(table, [1, 0]);
        let (index, by_window) = (self.along(table, dim, 3), self.shape(table));
        let values = self.pick_or(planes, dim, index, f64::NEG_INFINITY);
        let [values, index] = [values, index].map(|x| self.split(x, dim, &by_window));
        let best = self.reduce(ReduceOp::Max, values, [dim + 1]);

        // One minimum finds both: a NaN bids the complement of its place, which is negative.
        let none = self.dtype(index).bounds().1;
        let is_padding = self.by(MapOp::Lt, index, 0);
        let never = self.constant(none, self.dtype(index));
        let place = self.map(MapOp::Select, &[is_padding, never, index]);
        let is_best = self.map(MapOp::Eq, &[values, best]);
        let bids = [
            self.map(MapOp::Ne, &[values, values]),
            self.map(MapOp::Not, &[index]),
            self.map(MapOp::Select, &[is_best, place, never]),
        ];
        let bids = self.map(MapOp::Select, &bids);
        let bid = self.reduce(ReduceOp::Min, bids, [dim + 1]);
        let complement = self.map(MapOp::Not, &[bid]);
        let (place, is_found) = (self.map(MapOp::Max, &[bid, complement]), self.map_with(MapOp::Ne, bid, none));
        let place = self.only(is_found, place, Number::Int(-1));
        [best, place].map(|result| self.images(result, dim)).into()
    }

    pub(super) fn max_pool_backward<const N: usize>(
        &mut self,
        [grad, indices]: [&TensorIr; 2],
        options: Options<N>,
    ) -> NodeId {
        let table = self.covering_windows(&Sweep::all(options, &self.out().shape, &grad.shape));
        let (dim, shape) = (self.plane_dim(indices), self.shape(table));
        let [grad, indices] = [grad, indices].map(|x| self.planes_along(self.get(x), dim));
        let places = self.iota(self.dtype(table), &shape, 1);
        let tables = [table, self.broadcast(places, &shape)];
        let sums = self.sum_of_taps(tables, [dim, 3], |this, [window, place]| {
            let winner = this.pick(indices, dim, window);
            let winner = this.cast(winner, this.dtype(place));
            let (has_won, share) = (this.map(MapOp::Eq, &[winner, place]), this.pick_or(grad, dim, window, 0.0));
            this.only(has_won, share, Number::Int(0))
        });
        self.images(sums, dim)
    }

    pub(super) fn avg_pool<const N: usize>(&mut self, x: &TensorIr, options: Options<N>, with_pad: bool) -> NodeId {
        let sweeps = Sweep::all(options, &x.shape, &self.out().shape);
        let (table, dim) = (self.windows(&sweeps), self.plane_dim(x));
        let planes = self.planes_along(self.get(x), dim);
        let sums = self.sum_of_taps([table], [dim, 3], |this, [place]| this.pick_or(planes, dim, place, 0.0));
        let sums = self.images(sums, dim);
        self.over_window_sizes(sums, &sweeps, with_pad)
    }

    pub(super) fn avg_pool_backward<const N: usize>(
        &mut self,
        grad: &TensorIr,
        options: Options<N>,
        with_pad: bool,
    ) -> NodeId {
        let sweeps = Sweep::all(options, &self.out().shape, &grad.shape);
        let (table, dim, grad) = (self.covering_windows(&sweeps), self.plane_dim(grad), self.wide(grad));
        let shares = self.over_window_sizes(grad, &sweeps, with_pad);
        let shares = self.planes_along(shares, dim);
        let sums = self.sum_of_taps([table], [dim, 3], |this, [window]| this.pick_or(shares, dim, window, 0.0));
        self.images(sums, dim)
    }

    pub(super) fn unfold4d(&mut self, op: &Unfold4dOpIr) -> NodeId {
        let options = [op.kernel_size, op.options.stride, op.options.padding, op.options.dilation];
        let mut sweeps = Sweep::all(options, &op.x.shape, &op.x.shape);
        for sweep in &mut sweeps {
            sweep.output = (sweep.input + 2 * sweep.padding - sweep.length()) / sweep.stride + 1;
        }
        let (table, planes) = (self.windows(&sweeps), self.planes(&op.x));
        let index = self.along(table, 2, 3);
        let columns = self.pick_or(planes, 2, index, 0.0);
        self.reshape(columns, &self.out().shape)
    }

    /// The tensor with the dimensions after its channels as one.
    pub(super) fn planes(&mut self, tensor: &TensorIr) -> NodeId {
        self.merge(self.get(tensor), 2..tensor.shape.len())
    }

    /// Where a tensor's flattened planes go: before its channels if those lie last in memory, as after a convolution.
    fn plane_dim(&self, tensor: &TensorIr) -> usize {
        let (mut stack, rank) = (vec![self.get(tensor)], tensor.shape.len());
        for _ in 0..REACH {
            let Some(node) = stack.pop().map(|id| self.node(id)) else { break };
            match &node.op {
                Op::Permute(order) if usize::from(order[1]) == rank - 1 => return 1,
                Op::Map(_) => stack.extend(node.inputs.iter().filter(|&&x| self.node(x).ty.shape == node.ty.shape)),
                _ => {}
            }
        }
        2
    }

    fn planes_along(&mut self, x: NodeId, dim: usize) -> NodeId {
        let rank = self.shape(x).len();
        let x = self.permute(x, order_of_planes(rank, dim));
        self.merge(x, dim..dim + rank - 2)
    }

    /// The result, from its planes along `dim`.
    fn images(&mut self, planes: NodeId, dim: usize) -> NodeId {
        let shape = &self.out().shape;
        let order = order_of_planes(shape.len(), dim);
        let x = self.reshape(planes, &order.iter().map(|&from| shape[from]).collect::<Vec<_>>());
        let mut back: Vec<usize> = (0..shape.len()).collect();
        back.sort_by_key(|&at| order[at]);
        self.permute(x, back)
    }

    /// Divides each window's value by its count of elements. What overhangs the padding never counts.
    fn over_window_sizes(&mut self, x: NodeId, sweeps: &[Sweep], with_pad: bool) -> NodeId {
        let dtype = Sweep::index_type(sweeps);
        let mut size = self.constant(Number::Int(1), dtype);
        for (dim, sweep) in sweeps.iter().enumerate() {
            let window = self.places(dtype, sweep.output, dim + 2, sweeps.len() + 2);
            let start = self.by(MapOp::Mul, window, sweep.stride);
            let margin = if with_pad { 0 } else { sweep.padding };
            let ends = [self.by(MapOp::Add, start, sweep.kernel), start].map(|end| {
                let raised = self.by(MapOp::Max, end, margin);
                self.by(MapOp::Min, raised, sweep.input + 2 * sweep.padding - margin)
            });
            let length = self.map(MapOp::Sub, &ends);
            size = self.map(MapOp::Mul, &[size, length]);
        }
        let size = self.by(MapOp::Max, size, 1);
        let size = self.cast(size, self.dtype(x));
        self.map(MapOp::Div, &[x, size])
    }
}

/// The dimensions of a batch of images, with those of a plane from `dim` on.
fn order_of_planes(rank: usize, dim: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    order[1..].rotate_left(2 - dim);
    order
}
