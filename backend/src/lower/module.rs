//! Matrix products and the layers that Burn sends whole.

use burn_backend::tensor::IndexingUpdateOp;
use burn_ir::{AttentionOpIr, ModuleOperationIr, TensorIr};
use burn_mesh_ir::{Builder, DType, Einsum, Labels, MapOp, NodeId, Number, ReduceOp, broadcast_shapes};

use super::resize::Pass;
use super::{Lowering, Results};
use crate::{Error, data};

impl Lowering<'_> {
    pub(super) fn module(&mut self, op: &ModuleOperationIr) -> Result<Results, Error> {
        use ModuleOperationIr::*;
        let (dtype, shape) = (self.out().dtype, &self.out().shape);
        let result = match op {
            Embedding(op) => {
                let rows = self.select(self.get(&op.weights), 0, self.get(&op.indices));
                self.reshape(rows, shape)
            }
            EmbeddingBackward(op) => {
                let index = self.along(self.get(&op.indices), 0, 2);
                let (zeros, rows) = (self.full(Number::Int(0), dtype, shape), self.rows(&op.out_grad));
                self.scatter(zeros, 0, index, rows, IndexingUpdateOp::Add)
            }
            Linear(op) => {
                let rows = self.rows(&op.x);
                let product = self.matmul(rows, self.get(&op.weight));
                let product = self.reshape(product, shape);
                self.plus_last(product, op.bias.as_ref())
            }
            LinearXBackward(op) => {
                let (rows, weight) = (self.rows(&op.output_grad), self.permute(self.get(&op.weight), [1, 0]));
                let product = self.matmul(rows, weight);
                self.reshape(product, shape)
            }
            LinearWeightBackward(op) => {
                let (x, grad) = (self.rows(&op.x), self.rows(&op.output_grad));
                let x = self.permute(x, [1, 0]);
                self.matmul(x, grad)
            }
            LinearBiasBackward(op) => {
                let grad = self.wide(&op.output_grad);
                let sum = self.reduce(ReduceOp::Sum, grad, 0..op.output_grad.shape.len() - 1);
                self.reshape(sum, shape)
            }
            LayerNorm(op) => {
                let (x, last) = (self.wide(&op.input), shape.len() - 1);
                let mean = self.mean(x, last);
                let centred = self.map(MapOp::Sub, &[x, mean]);
                let square = self.map(MapOp::Mul, &[centred, centred]);
                let variance = self.mean(square, last);
                let gamma = self.wide(&op.gamma);
                let gamma = self.with_rank(gamma, shape.len());
                let scaled = self.normalise(centred, variance, op.epsilon, gamma);
                self.plus_last(scaled, op.beta.as_ref())
            }
            BatchNorm(op) => {
                let [mean, variance, gamma, beta] = [&op.mean, &op.variance, &op.gamma, &op.beta].map(|channels| {
                    let channels = self.wide(channels);
                    self.along(channels, 1, shape.len())
                });
                let x = self.wide(&op.x);
                let centred = self.map(MapOp::Sub, &[x, mean]);
                let scaled = self.normalise(centred, variance, op.epsilon, gamma);
                self.map(MapOp::Add, &[scaled, beta])
            }
            Attention(op) => self.attention(op),

            MaxPool1d(op) => self.max_pool(&op.x, [[op.kernel_size], [op.stride], [op.padding], [op.dilation]])[0],
            MaxPool2d(op) => self.max_pool(&op.x, [op.kernel_size, op.stride, op.padding, op.dilation])[0],
            MaxPool1dWithIndices(op) => {
                return Ok(self.max_pool(&op.x, [[op.kernel_size], [op.stride], [op.padding], [op.dilation]]));
            }
            MaxPool2dWithIndices(op) => {
                return Ok(self.max_pool(&op.x, [op.kernel_size, op.stride, op.padding, op.dilation]));
            }
            MaxPool1dWithIndicesBackward(op) => self.max_pool_backward(
                [&op.grad, &op.indices],
                [[op.kernel_size], [op.stride], [op.padding], [op.dilation]],
            ),
            MaxPool2dWithIndicesBackward(op) => {
                self.max_pool_backward([&op.grad, &op.indices], [op.kernel_size, op.stride, op.padding, op.dilation])
            }
            AvgPool1d(op) => {
                self.avg_pool(&op.x, [[op.kernel_size], [op.stride], [op.padding], [1]], op.count_include_pad)
            }
            AvgPool2d(op) => {
                self.avg_pool(&op.x, [op.kernel_size, op.stride, op.padding, [1; 2]], op.count_include_pad)
            }
            AvgPool1dBackward(op) => self.avg_pool_backward(
                &op.grad,
                [[op.kernel_size], [op.stride], [op.padding], [1]],
                op.count_include_pad,
            ),
            AvgPool2dBackward(op) => {
                self.avg_pool_backward(&op.grad, [op.kernel_size, op.stride, op.padding, [1; 2]], op.count_include_pad)
            }
            AdaptiveAvgPool1d(op) => self.adaptive_pool(&op.x, Pass::Forward),
            AdaptiveAvgPool2d(op) => self.adaptive_pool(&op.x, Pass::Forward),
            AdaptiveAvgPool3d(op) => self.adaptive_pool(&op.x, Pass::Forward),
            AdaptiveAvgPool1dBackward(op) => self.adaptive_pool(&op.grad, Pass::Backward),
            AdaptiveAvgPool2dBackward(op) => self.adaptive_pool(&op.grad, Pass::Backward),
            AdaptiveAvgPool3dBackward(op) => self.adaptive_pool(&op.grad, Pass::Backward),
            Interpolate(op) => self.interpolate(&op.x, &op.options, Pass::Forward)?,
            InterpolateBackward(op) => self.interpolate(&op.grad, &op.options, Pass::Backward)?,
            Unfold4d(op) => self.unfold4d(op),
            DeformableConv2d(op) => self.deform_conv(op),
            DeformableConv2dBackward(op) => return Ok(self.deform_conv_backward(op)),

            Conv1d(_)
            | Conv2d(_)
            | Conv3d(_)
            | ConvTranspose1d(_)
            | ConvTranspose2d(_)
            | ConvTranspose3d(_)
            | Conv1dXBackward(_)
            | Conv2dXBackward(_)
            | Conv3dXBackward(_)
            | Conv1dWeightBackward(_)
            | Conv2dWeightBackward(_)
            | Conv3dWeightBackward(_)
            | Conv1dBiasBackward(_)
            | Conv2dBiasBackward(_)
            | Conv3dBiasBackward(_)
            | ConvTranspose1dWeightBackward(_)
            | ConvTranspose2dWeightBackward(_)
            | ConvTranspose3dWeightBackward(_)
            | ConvTranspose1dBiasBackward(_)
            | ConvTranspose2dBiasBackward(_)
            | ConvTranspose3dBiasBackward(_) => {
                self.convolution(op).ok_or_else(|| Error::Internal("a convolution was not lowered".into()))?
            }
            // Burn's router sends the steps of this loss as plain ops, and autodiff goes through those.
            CtcLoss(_) | CtcLossBackward(_) => return Err(Error::Internal("ctc_loss arrived as one op".into())),
        };
        Ok([result].into())
    }

    /// The product over the last two dimensions. The others stretch.
    pub(super) fn matmul(&mut self, lhs: NodeId, rhs: NodeId) -> NodeId {
        let (dtype, a, b) = (self.dtype(lhs), self.shape(lhs), self.shape(rhs));
        let rhs = self.cast(rhs, dtype);
        let (rank, batch) = (a.len(), a.len() - 2);
        let full = broadcast_shapes([&a[..batch], &b[..batch]]);
        if !dtype.is_float() {
            let lhs = self.reshape(lhs, &[&a[..], &[1]].concat());
            let rhs = self.reshape(rhs, &[&b[..batch], &[1], &b[batch..]].concat());
            let terms = self.map(MapOp::Mul, &[lhs, rhs]);
            let sums = self.reduce(ReduceOp::Sum, terms, [rank - 1]);
            return self.reshape(sums, &[&full[..], &[a[batch], b[batch + 1]]].concat());
        }
        // A stretched dimension gets a label of its own, which nothing shares.
        let [m, n, k] = [batch, batch + 1, rank];
        let labels = |shape: &[usize], last: [usize; 2]| -> Labels {
            let leading = (0..batch).map(|dim| if shape[dim] == full[dim] { dim } else { rank + 1 + dim });
            leading.chain(last).map(|label| label as u8).collect()
        };
        self.dot(
            Einsum { lhs: labels(&a, [m, k]), rhs: labels(&b, [k, n]), out: labels(&full, [m, n]) },
            lhs,
            rhs,
            dtype,
        )
    }

    /// The tensor as a matrix whose columns are its last dimension.
    fn rows(&mut self, tensor: &TensorIr) -> NodeId {
        let (leading, last) = tensor.shape.split_at(tensor.shape.len() - 1);
        self.reshape(self.get(tensor), &[leading.iter().product(), last[0]])
    }

    fn plus_last(&mut self, x: NodeId, bias: Option<&TensorIr>) -> NodeId {
        let Some(bias) = bias else { return x };
        let bias = self.cast(self.get(bias), self.dtype(x));
        let bias = self.with_rank(bias, self.shape(x).len());
        self.map(MapOp::Add, &[x, bias])
    }

    fn normalise(&mut self, centred: NodeId, variance: NodeId, epsilon: burn_ir::ScalarIr, gamma: NodeId) -> NodeId {
        let padded = self.with(MapOp::Add, variance, data::number(epsilon));
        let deviation = self.map(MapOp::Sqrt, &[padded]);
        let normal = self.map(MapOp::Div, &[centred, deviation]);
        self.map(MapOp::Mul, &[normal, gamma])
    }

    /// A row that is wholly masked gives zeros.
    fn attention(&mut self, op: &AttentionOpIr) -> NodeId {
        let keys = self.permute(self.get(&op.key), [0, 1, 3, 2]);
        let scores = self.matmul(self.get(&op.query), keys);
        let (dtype, shape) = (self.dtype(scores), self.shape(scores));
        let scores = self.cast(scores, dtype.accumulator());
        let scale = op.options.scale.map_or(Number::Float((op.query.shape[3] as f64).sqrt().recip()), data::number);
        let mut scores = self.with(MapOp::Mul, scores, scale);
        if let Some(cap) = op.options.softcap.map(data::number) {
            let scaled = self.with(MapOp::Div, scores, cap);
            let squashed = self.map(MapOp::Tanh, &[scaled]);
            scores = self.with(MapOp::Mul, squashed, cap);
        }
        let causal = op.options.is_causal.then(|| {
            let [row, column] = [2, 3].map(|dim| self.iota(DType::I32, &shape, dim));
            let reach = self.with(MapOp::Add, row, Number::Int(shape[3] as i64 - shape[2] as i64));
            self.map(MapOp::Lt, &[reach, column])
        });
        for mask in op.mask.as_ref().map(|mask| self.get(mask)).into_iter().chain(causal) {
            let never = self.like(f64::NEG_INFINITY, scores);
            scores = self.map(MapOp::Select, &[mask, never, scores]);
        }
        if let Some(bias) = &op.attn_bias {
            let bias = self.wide(bias);
            scores = self.map(MapOp::Add, &[scores, bias]);
        }
        let max = self.reduce(ReduceOp::Max, scores, [3]);
        let max = self.fixed(MapOp::Max, max, if dtype == DType::F64 { f64::MIN } else { f32::MIN.into() });
        let [_, exp, sum] = self.softmax_parts(scores, max, 3);
        let sum = self.fixed(MapOp::Max, sum, f32::MIN_POSITIVE.into());
        let weights = self.map(MapOp::Div, &[exp, sum]);
        let weights = self.cast(weights, dtype);
        self.matmul(weights, self.get(&op.value))
    }
}
