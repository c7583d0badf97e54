//! Convolutions, their transposes and all their gradients. Each is one part of the IR's convolution.

use burn_ir::{ModuleOperationIr, TensorIr};
use burn_mesh_ir::{Builder, Conv, ConvPart, MapOp, NodeId, Number, Op, ReduceOp, Shape, Span, Window};

use super::Lowering;

/// The windows of Burn's options, and how much more they pad before and after each dimension.
struct Geometry(Vec<(Window, [usize; 2])>);

trait Padding: Copy {
    fn sides(self) -> [usize; 2];
}

impl Padding for usize {
    fn sides(self) -> [usize; 2] {
        [self; 2]
    }
}

impl Padding for (usize, usize) {
    fn sides(self) -> [usize; 2] {
        self.into()
    }
}

impl Geometry {
    fn new<const D: usize>(stride: [usize; D], padding: [impl Padding; D], dilation: [usize; D]) -> Self {
        let axis = |d: usize| {
            let [before, after] = padding[d].sides();
            let padding = before.min(after);
            (Window { stride: stride[d], padding, dilation: dilation[d] }, [before - padding, after - padding])
        };
        Self((0..D).map(axis).collect())
    }
}

impl Lowering<'_> {
    /// `None` if the op is of another kind.
    pub(super) fn convolution(&mut self, op: &ModuleOperationIr) -> Option<NodeId> {
        use ConvPart::*;
        use ModuleOperationIr::*;
        macro_rules! part {
            ($op:ident, $part:ident of $lhs:ident, $rhs:ident) => {{
                let geometry = Geometry::new($op.options.stride, $op.options.padding, $op.options.dilation);
                self.convolve($part, [&$op.$lhs, &$op.$rhs], &geometry)
            }};
        }
        let (result, bias) = match op {
            Conv1d(op) => (part!(op, Output of x, weight), &op.bias),
            Conv2d(op) => (part!(op, Output of x, weight), &op.bias),
            Conv3d(op) => (part!(op, Output of x, weight), &op.bias),
            ConvTranspose1d(op) => (part!(op, Input of x, weight), &op.bias),
            ConvTranspose2d(op) => (part!(op, Input of x, weight), &op.bias),
            ConvTranspose3d(op) => (part!(op, Input of x, weight), &op.bias),
            Conv1dXBackward(op) => (part!(op, Input of output_grad, weight), &None),
            Conv2dXBackward(op) => (part!(op, Input of output_grad, weight), &None),
            Conv3dXBackward(op) => (part!(op, Input of output_grad, weight), &None),
            Conv1dWeightBackward(op) => (part!(op, Weight of x, output_grad), &None),
            Conv2dWeightBackward(op) => (part!(op, Weight of x, output_grad), &None),
            Conv3dWeightBackward(op) => (part!(op, Weight of x, output_grad), &None),
            ConvTranspose1dWeightBackward(op) => (part!(op, Weight of output_grad, x), &None),
            ConvTranspose2dWeightBackward(op) => (part!(op, Weight of output_grad, x), &None),
            ConvTranspose3dWeightBackward(op) => (part!(op, Weight of output_grad, x), &None),
            Conv1dBiasBackward(op) => (self.channel_sums(&op.output_grad), &None),
            Conv2dBiasBackward(op) => (self.channel_sums(&op.output_grad), &None),
            Conv3dBiasBackward(op) => (self.channel_sums(&op.output_grad), &None),
            ConvTranspose1dBiasBackward(op) => (self.channel_sums(&op.output_grad), &None),
            ConvTranspose2dBiasBackward(op) => (self.channel_sums(&op.output_grad), &None),
            ConvTranspose3dBiasBackward(op) => (self.channel_sums(&op.output_grad), &None),
            _ => return None,
        };
        let Some(bias) = bias else { return Some(result) };
        let bias = self.cast(self.get(bias), self.dtype(result));
        let bias = self.along(bias, 1, self.out().shape.len());
        Some(self.map(MapOp::Add, &[result, bias]))
    }

    fn channel_sums(&mut self, tensor: &TensorIr) -> NodeId {
        let x = self.wide(tensor);
        let sums = self.reduce(ReduceOp::Sum, x, (0..tensor.shape.len()).filter(|&dim| dim != 1));
        self.reshape(sums, &self.out().shape)
    }

    fn convolve(&mut self, result: ConvPart, operands: [&TensorIr; 2], Geometry(axes): &Geometry) -> NodeId {
        let (dtype, last) = (self.out().dtype, axes.len() + 1);
        let conv = Conv { result, windows: axes.iter().map(|(window, _)| *window).collect() };
        let channels_last = || [0].into_iter().chain(2..=last).chain([1]);
        let operands = operands.map(|operand| {
            let x = self.cast(self.get(operand), dtype);
            self.permute(x, channels_last())
        });
        let wanted: Shape = channels_last().map(|dim| self.out().shape[dim]).collect();

        // Uneven padding becomes part of the input, and a transposed convolution's outer padding part of the output.
        let mut shapes = [self.shape(operands[0]), self.shape(operands[1]), wanted.clone()];
        let mut spans = [(); 3].map(|()| vec![Span::from(0); last + 1]);
        let [input, weight, output] = conv.parts([0, 1, 2]);
        for (dim, &(window, [before, after])) in (1..).zip(axes) {
            spans[input][dim].start = before;
            shapes[input][dim] += before + after;
            shapes[output][dim] = window.outputs(shapes[input][dim], shapes[weight][dim]).unwrap_or(0);
        }
        let operands = [0, 1].map(|slot| {
            if self.shape(operands[slot]) == shapes[slot] {
                return operands[slot];
            }
            let zeros = self.full(Number::Int(0), dtype, &shapes[slot]);
            self.op(Op::Update(spans[slot][..].into()), &[zeros, operands[slot]], dtype, &shapes[slot])
        });
        let padded = self.op(Op::Conv(conv.into()), &operands, dtype, &shapes[2]);
        let result = self.slice(padded, &spans[2], &wanted);
        self.permute(result, [0, last].into_iter().chain(1..last))
    }
}
