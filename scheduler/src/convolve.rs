//! Fits one member's convolutions to its library, or spells them out as lookups and matrix products.

use burn_mesh_ir::{Builder, Conv, ConvPart, DType, Einsum, Graph, MapOp, Node, NodeId, Number, Op, ReduceOp, Window};

use crate::rebuild::rebuild;
use crate::simplify::Simplifier;

/// Tensor cores take channels in runs of this many bytes.
const CHANNEL_BYTES: usize = 16;
/// A group with no more pairs of channels than this is cheaper inside a fused kernel than in a matrix product.
const FEW_PAIRS: usize = 16;
/// A batch is spelt out in parts whose patches stay below this. Every wgpu adapter can bind as much.
const PATCH_BYTES: usize = 96 << 20;
/// The labels of a product's dimensions, in the order of the one tensor that would have them all.
const ROWS: u8 = 0;
const TAPS: u8 = 1;
const GROUPS: u8 = 2;
const OUTPUTS: u8 = 3;
const INPUTS: u8 = 4;

pub fn convolve(graph: Graph, has_library: bool) -> Graph {
    if !graph.nodes.iter().any(|node| matches!(node.op, Op::Conv(_))) {
        return graph;
    }
    let mut new = Simplifier::default();
    let outputs = rebuild(&graph, |_, node| match &node.op {
        Op::Conv(conv) if has_library => for_library(&mut new, conv, &node),
        Op::Conv(conv) => in_parts(&mut new, conv, &node),
        _ => new.add(node),
    });
    new.finish(outputs)
}

/// A library gives the type of its operands, and is slow on few input channels, as an image has.
fn for_library(new: &mut Simplifier, conv: &Conv, node: &Node) -> NodeId {
    let (mut operands, mut shape) = ([node.inputs[0], node.inputs[1]], node.ty.shape.clone());
    let (dtype, last) = (new.dtype(operands[0]), shape.len() - 1);
    let [input, weight, _] = conv.parts([new.shape(operands[0]), new.shape(operands[1]), shape.clone()]);
    if dtype != dtype.accumulator() && Conv::groups(&input, &weight) == 1 {
        let channels = input[last].next_multiple_of(CHANNEL_BYTES / dtype.size());
        for slot in conv.parts([0, 1, 2]).into_iter().take(2) {
            if let Some(operand) = operands.get_mut(slot) {
                let mut rest = new.shape(*operand);
                rest[last] = channels - rest[last];
                let zeros = new.full(Number::Int(0), dtype, &rest);
                *operand = new.concat(&[*operand, zeros], last);
            } else {
                shape[last] = channels;
            }
        }
    }
    let result = new.op(node.op.clone(), &operands, dtype, &shape);
    let result = new.narrow(result, last, 0..node.ty.shape[last]);
    new.cast(result, node.ty.dtype)
}

/// Patches are as many times larger than the input as a window has taps.
fn in_parts(new: &mut Simplifier, conv: &Conv, node: &Node) -> NodeId {
    let (lhs, rhs, wide) = (node.inputs[0], node.inputs[1], node.ty.dtype.accumulator());
    let [input, weight, output] = conv.parts([new.shape(lhs), new.shape(rhs), node.ty.shape.clone()]);
    let (batch, last) = (input[0], input.len() - 1);
    let meetings: usize = weight[1..last].iter().chain(&output[1..last]).product();
    let most = (PATCH_BYTES / (meetings * input[last] * wide.size()).max(1)).max(1);
    if batch <= most {
        return spell_out(new, conv, node);
    }
    let (size, sums) = (batch.div_ceil(batch.div_ceil(most)), conv.result == ConvPart::Weight);
    let mut parts: Vec<NodeId> = Vec::new();
    for samples in (0..batch).step_by(size).map(|start| start..batch.min(start + size)) {
        let mut part = node.clone();
        part.inputs[0] = new.narrow(lhs, 0, samples.clone());
        if sums {
            (part.inputs[1], part.ty.dtype) = (new.narrow(rhs, 0, samples), wide);
        } else {
            part.ty.shape[0] = samples.len();
        }
        let result = spell_out(new, conv, &part);
        let total = parts.pop_if(|_| sums).map(|total| new.map(MapOp::Add, &[total, result]));
        parts.push(total.unwrap_or(result));
    }
    let whole = new.concat(&parts, 0);
    new.cast(whole, node.ty.dtype)
}

fn spell_out(new: &mut Simplifier, conv: &Conv, node: &Node) -> NodeId {
    let (lhs, rhs, dtype) = (node.inputs[0], node.inputs[1], node.ty.dtype);
    let [input, weight, output] = conv.parts([new.shape(lhs), new.shape(rhs), node.ty.shape.clone()]);
    let (last, groups) = (input.len() - 1, Conv::groups(&input, &weight));
    let [places, taps, outputs] = [&input, &weight, &output].map(|shape| &shape[1..last]);
    let axes =
        (0..last - 1).map(|d| Axis { window: conv.windows[d], places: places[d], taps: taps[d], outputs: outputs[d] });
    let axes: Vec<Axis> = axes.collect();
    let [places, taps, outputs] = [places, taps, outputs].map(|extents| extents.iter().product::<usize>());
    let extents = [input[0] * outputs, taps, groups, weight[0] / groups, weight[last]];
    let [patches, filters, rows] =
        [&[ROWS, TAPS, GROUPS, INPUTS][..], &[GROUPS, OUTPUTS, TAPS, INPUTS], &[ROWS, GROUPS, OUTPUTS]];
    let einsum = |[lhs, rhs, out]: [&[u8]; 3]| Einsum { lhs: lhs.into(), rhs: rhs.into(), out: out.into() };
    // With one tap that meets each place once, the patches are the input.
    let is_plain = axes.iter().all(|axis| axis.taps == 1 && axis.window.stride == 1 && axis.window.padding == 0);

    let result = if conv.result == ConvPart::Input {
        let sums = if is_plain { dtype } else { dtype.accumulator() };
        let terms = product(new, einsum([rows, filters, patches]), [lhs, rhs], extents, sums);
        if is_plain {
            terms
        } else {
            let terms = new.reshape(terms, &[input[0], outputs * taps, input[last]]);
            let index = meetings(new, &axes);
            let terms = new.gather(terms, 1, index);
            let terms = new.reshape(terms, &[input[0], places, new.shape(index)[1] / places, input[last]]);
            let sums = new.reduce(ReduceOp::Sum, terms, [2]);
            new.cast(sums, dtype)
        }
    } else {
        let mut met = new.reshape(lhs, &[input[0], places, input[last]]);
        if !is_plain {
            let index = patch_places(new, &axes);
            met = new.gather(met, 1, index);
        }
        let labels = if conv.result == ConvPart::Output { [patches, filters, rows] } else { [patches, rows, filters] };
        product(new, einsum(labels), [met, rhs], extents, dtype)
    };
    new.reshape(result, &node.ty.shape)
}

/// A product of operands that have the elements of their labels in order, under any shape.
fn product(new: &mut Simplifier, einsum: Einsum, operands: [NodeId; 2], extents: [usize; 5], dtype: DType) -> NodeId {
    let shape = |labels: &[u8]| labels.iter().map(|&label| extents[label as usize]).collect::<Vec<_>>();
    let sides = [(operands[0], &einsum.lhs), (operands[1], &einsum.rhs)];
    let sides = sides.map(|(x, labels)| (new.reshape(x, &shape(labels)), labels));
    if extents[GROUPS as usize] == 1 || extents[OUTPUTS as usize] * extents[INPUTS as usize] > FEW_PAIRS {
        let [lhs, rhs] = sides.map(|(x, _)| x);
        return new.dot(einsum, lhs, rhs, dtype);
    }
    let sorted = |labels: &[u8]| {
        let mut order: Vec<usize> = (0..labels.len()).collect();
        order.sort_by_key(|&dim| labels[dim]);
        order
    };
    let factors = sides.map(|(x, labels)| {
        let x = new.permute(x, sorted(labels));
        let stretched = (0..).zip(extents).map(|(label, extent)| if labels.contains(&label) { extent } else { 1 });
        let x = new.reshape(x, &stretched.collect::<Vec<_>>());
        new.cast(x, dtype.accumulator())
    });
    let terms = new.map(MapOp::Mul, &factors);
    let (kept, summed): (Vec<u8>, Vec<u8>) = (ROWS..=INPUTS).partition(|label| einsum.out.contains(label));
    let sums = new.reduce(ReduceOp::Sum, terms, summed.into_iter().map(usize::from));
    let sums = new.reshape(sums, &shape(&kept));
    let sums = new.permute(sums, einsum.out.iter().map(|label| kept.partition_point(|other| other < label)));
    new.cast(sums, dtype)
}

/// One dimension of positions.
struct Axis {
    window: Window,
    places: usize,
    taps: usize,
    outputs: usize,
}

/// For each output position and tap, the input position that it meets.
fn patch_places(new: &mut Simplifier, axes: &[Axis]) -> NodeId {
    let shape: Vec<usize> = axes.iter().map(|axis| axis.outputs).chain(axes.iter().map(|axis| axis.taps)).collect();
    let mut index = Index::new(new, &shape);
    for (dim, Axis { window, places, .. }) in axes.iter().enumerate() {
        let terms = [(dim, window.stride), (axes.len() + dim, window.dilation)].map(|(dim, step)| {
            let count = index.count(dim);
            index.with(MapOp::Mul, count, step)
        });
        let padded = index.new.map(MapOp::Add, &terms);
        let place = index.with(MapOp::Sub, padded, window.padding);
        index.push_digit(place, *places);
    }
    index.finish()
}

/// For each input position, the pairs of an output position and a tap that may meet it.
fn meetings(new: &mut Simplifier, axes: &[Axis]) -> NodeId {
    // Long strides leave few windows over one place, and wide dilations few taps.
    let tries = |axis: &Axis| axis.window.reach(axis.taps).div_ceil(axis.window.stride).min(axis.taps);
    let shape: Vec<usize> = axes.iter().map(|axis| axis.places).chain(axes.iter().map(tries)).collect();
    let mut index = Index::new(new, &shape);
    let mut taps = Vec::new();
    for (dim, axis) in axes.iter().enumerate() {
        let Window { stride, padding, dilation } = axis.window;
        let (place, attempt) = (index.count(dim), index.count(axes.len() + dim));
        let padded = index.with(MapOp::Add, place, padding);
        let [output, tap] = if tries(axis) == axis.taps {
            [index.solve(padded, attempt, dilation, stride), attempt]
        } else {
            let latest = index.with(MapOp::Div, padded, stride);
            let output = index.new.map(MapOp::Sub, &[latest, attempt]);
            [output, index.solve(padded, output, stride, dilation)]
        };
        index.push_digit(output, axis.outputs);
        taps.push((tap, axis.taps));
    }
    taps.into_iter().for_each(|(tap, extent)| index.push_digit(tap, extent));
    index.finish()
}

/// Builds a table of row-major positions. Where one does not exist it is -1, for which a lookup gives zero.
struct Index<'a> {
    new: &'a mut Simplifier,
    shape: &'a [usize],
    position: NodeId,
    exists: NodeId,
}

impl<'a> Index<'a> {
    fn new(new: &'a mut Simplifier, shape: &'a [usize]) -> Self {
        let (position, exists) = (new.constant(Number::Int(0), DType::I64), new.constant(Number::Int(1), DType::Bool));
        Self { new, shape, position, exists }
    }

    fn count(&mut self, dim: usize) -> NodeId {
        self.new.iota(DType::I64, self.shape, dim)
    }

    fn with(&mut self, op: MapOp, x: NodeId, value: usize) -> NodeId {
        self.new.map_with(op, x, Number::Int(value as i64))
    }

    fn require(&mut self, condition: NodeId) {
        self.exists = self.new.map(MapOp::And, &[self.exists, condition]);
    }

    /// The whole number `x` for which `known * step + x * own_step` is `total`.
    fn solve(&mut self, total: NodeId, known: NodeId, step: usize, own_step: usize) -> NodeId {
        let taken = self.with(MapOp::Mul, known, step);
        let rest = self.new.map(MapOp::Sub, &[total, taken]);
        let left_over = self.with(MapOp::Rem, rest, own_step);
        let is_whole = self.with(MapOp::Eq, left_over, 0);
        self.require(is_whole);
        self.with(MapOp::Div, rest, own_step)
    }

    fn push_digit(&mut self, digit: NodeId, extent: usize) {
        let bounds = [extent, 0].map(|bound| self.with(MapOp::Lt, digit, bound));
        let is_within = self.new.map(MapOp::Xor, &bounds);
        self.require(is_within);
        let shifted = self.with(MapOp::Mul, self.position, extent);
        self.position = self.new.map(MapOp::Add, &[shifted, digit]);
    }

    /// The table as `[1, entries, 1]`.
    fn finish(self) -> NodeId {
        let absent = self.new.constant(Number::Int(-1), DType::I64);
        let table = self.new.map(MapOp::Select, &[self.exists, self.position, absent]);
        self.new.reshape(table, &[1, self.shape.iter().product(), 1])
    }
}
