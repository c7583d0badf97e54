//! Deformable convolution: the image is sampled into columns, and the weights multiply those.

use burn_backend::tensor::IndexingUpdateOp;
use burn_ir::{DeformConv2dBackwardOpIr, DeformConv2dOpIr, DeformableConv2dOptionsIr, TensorIr};
use burn_mesh_ir::{Builder, Einsum, Labels, MapOp, NodeId, Number, ReduceOp};

use super::sample::Corner;
use super::window::Sweep;
use super::{Lowering, Results};

/// The dimensions of the products' operands: 0 is the batch, 1 the group of weights, 2 its output channels,
/// 3 its input channels by taps, and 4 the windows.
const WEIGHT: &[u8] = &[1, 2, 3];
const COLUMNS: &[u8] = &[0, 1, 3, 4];
const OUTPUT: &[u8] = &[0, 1, 2, 4];

/// What forward and backward share. Samples are `[batch, group of offsets, channel, taps * windows]`.
struct Sampling {
    image: NodeId,
    corners: [Corner; 4],
    values: [NodeId; 4],
    samples: NodeId,
    mask: NodeId,
    columns: NodeId,
    weight: NodeId,
}

impl Lowering<'_> {
    pub(super) fn deform_conv(&mut self, op: &DeformConv2dOpIr) -> NodeId {
        let Sampling { columns, weight, .. } = self.sampling([&op.x, &op.offset, &op.weight], &op.mask, &op.options);
        let output = self.product([WEIGHT, COLUMNS, OUTPUT], weight, columns);
        let output = self.reshape(output, &self.out().shape);
        let Some(bias) = &op.bias else { return output };
        let bias = self.wide(bias);
        let bias = self.along(bias, 1, 4);
        self.map(MapOp::Add, &[output, bias])
    }

    /// The gradients of the image, the offsets, the weight, and the mask and the bias if there are any.
    pub(super) fn deform_conv_backward(&mut self, op: &DeformConv2dBackwardOpIr) -> Results {
        let Sampling { image, corners, values, samples, mask, columns, weight } =
            self.sampling([&op.x, &op.offset, &op.weight], &op.mask, &op.options);
        let grad = self.wide(&op.out_grad);
        let planes = self.merge(grad, 2..4);
        let grouped = self.split(planes, 1, &self.shape(weight)[..2]);
        let of_columns = self.product([WEIGHT, OUTPUT, COLUMNS], weight, grouped);
        let of_columns = self.reshape(of_columns, &self.shape(samples));
        let of_samples = self.map(MapOp::Mul, &[of_columns, mask]);

        let zeros = self.full(Number::Int(0), self.dtype(grad), &self.shape(image));
        let of_image = corners.iter().fold(zeros, |sum, corner| {
            let (weight, is_none) = (self.map(MapOp::Mul, &corner.shares), self.by(MapOp::Lt, corner.place, 0));
            let (share, zero) = (self.map(MapOp::Mul, &[of_samples, weight]), self.like(0.0, grad));
            let share = self.map(MapOp::Select, &[is_none, zero, share]);
            let place = self.clamped(corner.place, self.shape(image)[3]);
            self.scatter(sum, 3, place, share, IndexingUpdateOp::Add)
        });
        // A sample's slope along one axis is that between its corners, weighted along the other axis.
        let of_offsets =
            [([[0, 2], [1, 3]], 1), ([[0, 1], [2, 3]], 0)].map(|(pairs, other): ([[usize; 2]; 2], usize)| {
                let terms = pairs.map(|[low, high]| {
                    let rise = self.map(MapOp::Sub, &[values[high], values[low]]);
                    self.map(MapOp::Mul, &[rise, corners[low].shares[other]])
                });
                let slope = self.map(MapOp::Add, &terms);
                let sum = self.sum_over_channels(of_samples, slope);
                self.split(sum, 3, &[op.weight.shape[2] * op.weight.shape[3], 1, self.shape(planes)[2]])
            });
        let mut results: Results =
            [of_image, self.concat(&of_offsets, 4), self.product([OUTPUT, COLUMNS, WEIGHT], grouped, columns)].into();
        results.extend(op.mask.is_some().then(|| self.sum_over_channels(of_columns, samples)));
        results.extend(op.bias.is_some().then(|| self.reduce(ReduceOp::Sum, grad, [0, 2, 3])));
        results.into_iter().zip(self.types).map(|(result, ty)| self.reshape(result, &ty.shape)).collect()
    }

    fn sampling(
        &mut self,
        [x, offset, weight]: [&TensorIr; 3],
        mask: &Option<TensorIr>,
        options: &DeformableConv2dOptionsIr,
    ) -> Sampling {
        let (kernel, size) = ([weight.shape[2], weight.shape[3]], [x.shape[2], x.shape[3]]);
        let sweeps = Sweep::all([kernel, options.stride, options.padding, options.dilation], &x.shape, &offset.shape);
        let (batch, groups, taps) = (x.shape[0], options.offset_groups, kernel[0] * kernel[1]);
        let windows = offset.shape[2] * offset.shape[3];
        let by_group = [batch, groups, 1, taps * windows];

        let offsets = self.wide(offset);
        let offsets = self.split(offsets, 1, &[groups, kernel[0], kernel[1], 2]);
        let point = [0, 1].map(|axis| {
            let (sweep, dtype) = (&sweeps[axis], Sweep::index_type(&sweeps));
            let [tap, window] =
                [(sweep.kernel, 2), (sweep.output, 5)].map(|(n, dim)| self.places(dtype, n, dim + axis, 7));
            let place = self.tapped(sweep, tap, window);
            let terms = [self.cast(place, self.dtype(offsets)), self.narrow(offsets, 4, axis..axis + 1)];
            let at = self.map(MapOp::Add, &terms);
            // A point with no share of any pixel moves clear of them all, so that it has no slope either.
            let (edge, clear) = (self.like(size[axis] as f64, at), self.like(-2.0, at));
            let reasons = [self.fixed(MapOp::Le, at, -1.0), self.map(MapOp::Le, &[edge, at])];
            let is_outside = self.map(MapOp::Or, &reasons);
            let at = self.map(MapOp::Select, &[is_outside, clear, at]);
            self.reshape(at, &by_group)
        });
        let image = self.planes(x);
        let image = self.split(image, 1, &[groups, x.shape[1] / groups]);
        let corners = self.corners(point, size, true);
        let values = corners.map(|corner| self.pick_or(image, 3, corner.place, 0.0));
        let samples = self.blend(&corners, values);
        let mask = match mask.as_ref().map(|mask| self.wide(mask)) {
            Some(mask) => self.reshape(mask, &by_group),
            None => self.like(1.0, samples),
        };

        let (groups, rows) = (options.weight_groups, weight.shape[1] * taps);
        let (columns, filters) = (self.map(MapOp::Mul, &[samples, mask]), self.wide(weight));
        let columns = self.reshape(columns, &[batch, groups, rows, windows]);
        let weight = self.reshape(filters, &[groups, weight.shape[0] / groups, rows]);
        Sampling { image, corners, values, samples, mask, columns, weight }
    }

    fn product(&mut self, labels: [&[u8]; 3], lhs: NodeId, rhs: NodeId) -> NodeId {
        let [left, right, out] = labels.map(Labels::from);
        self.dot(Einsum { lhs: left, rhs: right, out }, lhs, rhs, self.dtype(lhs))
    }

    fn sum_over_channels(&mut self, a: NodeId, b: NodeId) -> NodeId {
        let terms = self.map(MapOp::Mul, &[a, b]);
        self.reduce(ReduceOp::Sum, terms, [2])
    }
}
