//! Sharding rules, as data: each op labels its dimensions with factors, as an einsum does.

use num_integer::gcd;
use smallvec::SmallVec;

use crate::{Axes, Conv, Graph, MapOp, NodeId, Op, ReduceOp, Span, Split};

/// What happens when members each take a part of one factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// Each member computes its part of the result.
    Free,
    /// Each member computes a partial result.
    Reduced(ReduceOp),
    /// The op needs all of it.
    Whole,
}

/// An operand by position, or the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Operand(usize),
    Result,
}

/// One way to divide an op's work: a factor seen as `[outer, size, rest]`, with `size` dealt out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub factor: usize,
    pub outer: usize,
    pub size: usize,
}

impl Cut {
    /// Whether both can divide one op at once.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        let before = |a: &Self, b: &Self| b.outer.is_multiple_of(a.outer * a.size);
        self.factor != other.factor || before(self, other) || before(other, self)
    }
}

/// One factor of one dimension. Slots count the operands, and then the result.
#[derive(Clone, Copy, Debug)]
struct Label {
    slot: u32,
    dim: u16,
    factor: u16,
    extent: usize,
}

/// Stands for any part of a dimension that cannot be split.
const WHOLE: usize = 0;

/// How one node may be divided among members.
#[derive(Clone, Debug)]
pub struct Rule {
    pub factors: SmallVec<Factor, 8>,
    /// By slot and dimension, and then slowest first. One flat list, since a planner walks millions of rules.
    labels: SmallVec<Label, 8>,
    operands: usize,
    /// Partial sums in all operands give a partial sum.
    pub linear: bool,
    /// An operand that the result accumulates onto. It is partial whenever the result is.
    pub accumulator: Option<usize>,
    /// The factor that an index looks up. A member's part of it is one range, so that an offset finds it.
    indexed: Option<usize>,
}

impl Rule {
    pub fn of(graph: &Graph, id: NodeId) -> Self {
        let node = &graph[id];
        let shapes: SmallVec<&[usize], 4> =
            node.inputs.iter().chain([&id]).map(|&id| &graph[id].ty.shape[..]).collect();
        let (result, out) = (shapes.len() - 1, &node.ty.shape);
        let mut rule = Self {
            factors: [Factor::Whole].into(),
            labels: SmallVec::new(),
            operands: result,
            linear: node.op.is_view() || matches!(node.op, Op::Map(MapOp::Add | MapOp::Sub | MapOp::Neg)),
            accumulator: None,
            indexed: None,
        };
        if shapes.iter().any(|shape| shape.contains(&0)) {
            return rule;
        }
        // Dimension `dim` of every slot that is not stretched along it.
        let aligned = |dim: usize, extent: usize| {
            shapes
                .iter()
                .enumerate()
                .filter(move |(_, shape)| shape.get(dim) == Some(&extent))
                .map(move |(s, _)| (s, dim))
        };
        match &node.op {
            Op::Scalar(_) | Op::Const(_) | Op::Iota | Op::Reshard(_) | Op::Collective { .. } => {}
            Op::Input(_) | Op::Map(_) | Op::Broadcast => {
                out.iter().enumerate().for_each(|(dim, &n)| rule.join(Factor::Free, n, aligned(dim, n)));
            }
            Op::Reshape => rule.reshape(shapes[0], out),
            Op::Permute(order) => {
                for (dim, &from) in order.iter().enumerate() {
                    rule.join(Factor::Free, out[dim], [(0, from as usize), (result, dim)]);
                }
            }
            Op::Slice(spans) | Op::Update(spans) => {
                spans.iter().enumerate().for_each(|(dim, span)| rule.blocks(&shapes, dim, *span));
            }
            Op::Concat(_) => (0..out.len()).for_each(|dim| rule.blocks(&shapes, dim, Span::from(0))),
            Op::Reduce(op, dims) => {
                for (dim, &n) in shapes[0].iter().enumerate() {
                    let kind = if dims.contains(&(dim as u8)) { Factor::Reduced(*op) } else { Factor::Free };
                    rule.join(kind, n, aligned(dim, n));
                }
            }
            Op::Dot(einsum) => {
                for (label, n) in (0u8..).zip(einsum.extents(shapes[0], shapes[1])) {
                    let kind = if einsum.out.contains(&label) { Factor::Free } else { Factor::Reduced(ReduceOp::Sum) };
                    let lists = [&einsum.lhs, &einsum.rhs, &einsum.out].into_iter().enumerate();
                    rule.join(kind, n, lists.filter_map(|(s, list)| Some((s, list.iter().position(|l| *l == label)?))));
                }
            }
            Op::Conv(conv) => {
                let ([input, weight, output], last) = (conv.parts([0, 1, result]), out.len() - 1);
                let groups = Conv::groups(shapes[input], shapes[weight]);
                let factors: [(usize, &[(usize, usize)]); 4] = [
                    (shapes[input][0], &[(input, 0), (output, 0)]),
                    (groups, &[(input, last), (weight, 0), (output, last)]),
                    (shapes[weight][last], &[(input, last), (weight, last)]),
                    (shapes[weight][0] / groups, &[(weight, 0), (output, last)]),
                ];
                for (n, places) in factors {
                    let is_free = places.iter().any(|&(slot, _)| slot == result);
                    rule.join(if is_free { Factor::Free } else { Factor::Reduced(ReduceOp::Sum) }, n, places.to_vec());
                }
            }
            Op::Gather(along) => {
                for (dim, &n) in out.iter().enumerate() {
                    rule.join(Factor::Free, n, aligned(dim, n).filter(|&(slot, _)| dim != *along || slot != 0));
                }
                // A member yields zero for the rows that it lacks.
                rule.indexed = Some(rule.factors.len());
                rule.join(Factor::Reduced(ReduceOp::Sum), shapes[0][*along], [(0, *along)]);
            }
            Op::Scatter(along, op) => {
                for (dim, &n) in out.iter().enumerate().filter(|(dim, _)| dim != along) {
                    rule.join(Factor::Free, n, aligned(dim, n));
                }
                if let Some(op) = op {
                    rule.join(Factor::Reduced(*op), shapes[2][*along], [(1, *along), (2, *along)]);
                    rule.accumulator = Some(0);
                }
                rule.indexed = Some(rule.factors.len());
                rule.join(Factor::Free, out[*along], [(0, *along), (result, *along)]);
            }
        }
        rule.labels.sort_by_key(|label| (label.slot, label.dim));
        rule
    }

    /// The cut that splits `slot` as `split` does. Where the split straddles factors, this is the cut of
    /// its slowest part that can be made, so its size is smaller.
    pub fn cut_for(&self, slot: Slot, split: &Split) -> Option<Cut> {
        let (mut start, end) = (1, split.outer * split.size);
        for label in self.labels(slot).iter().filter(|label| usize::from(label.dim) == split.dim) {
            let (factor, extent) = (label.factor.into(), label.extent);
            if (start, extent) == (split.outer, split.size) && factor != WHOLE {
                return Some(Cut { factor, outer: 1, size: extent });
            }
            let from = start.max(split.outer);
            let to = gcd(start * extent, end);
            let nested = [start, split.outer].iter().all(|&n| from.is_multiple_of(n)) && to.is_multiple_of(from);
            let cut = Cut { factor, outer: from / start, size: to / from };
            if nested && to > from && self.allows(&cut) {
                return Some(cut);
            }
            start *= extent;
        }
        None
    }

    /// Whether a cut that divides its factor can be made.
    pub fn allows(&self, cut: &Cut) -> bool {
        cut.factor != WHOLE && (cut.outer == 1 || self.indexed != Some(cut.factor))
    }

    /// How `cut` splits `slot` when it is dealt out along `axes`, if the slot has the factor.
    pub fn split_for(&self, slot: Slot, cut: &Cut, axes: Axes) -> Option<Split> {
        let labels = self.labels(slot);
        let at = labels.iter().position(|label| usize::from(label.factor) == cut.factor)?;
        let before = labels[..at].iter().filter(|label| label.dim == labels[at].dim);
        let outer = before.fold(cut.outer, |outer, label| outer * label.extent);
        Some(Split { dim: labels[at].dim.into(), outer, size: cut.size, axes })
    }

    /// The cut of each whole factor that can be split.
    pub fn cuts(&self) -> impl Iterator<Item = Cut> {
        (1..self.factors.len()).filter_map(|factor| {
            let label = self.labels.iter().find(|label| usize::from(label.factor) == factor)?;
            Some(Cut { factor, outer: 1, size: label.extent })
        })
    }

    fn labels(&self, slot: Slot) -> &[Label] {
        let slot = if let Slot::Operand(position) = slot { position } else { self.operands } as u32;
        let from = &self.labels[self.labels.partition_point(|label| label.slot < slot)..];
        &from[..from.iter().take_while(|label| label.slot == slot).count()]
    }

    fn label(&mut self, (slot, dim): (usize, usize), factor: usize, extent: usize) {
        if extent > 1 {
            self.labels.push(Label { slot: slot as u32, dim: dim as u16, factor: factor as u16, extent });
        }
    }

    /// Appends one new factor to each of the `(slot, dimension)` places.
    fn join(&mut self, kind: Factor, extent: usize, places: impl IntoIterator<Item = (usize, usize)>) {
        if extent > 1 {
            places.into_iter().for_each(|place| self.label(place, self.factors.len(), extent));
            self.factors.push(kind);
        }
    }

    /// An op that moves whole blocks along `dim` can be split inside the blocks.
    fn blocks(&mut self, shapes: &[&[usize]], dim: usize, span: Span) {
        let block = shapes.iter().fold(span.start, |block, shape| gcd(block, shape[dim]));
        if span.step == 1 {
            for (slot, shape) in shapes.iter().enumerate() {
                self.label((slot, dim), WHOLE, shape[dim] / block);
            }
            self.join(Factor::Free, block, (0..shapes.len()).map(|slot| (slot, dim)));
        }
    }

    /// Pairs off the factors that both shapes have, slowest first.
    fn reshape(&mut self, from: &[usize], to: &[usize]) {
        // For each side: the dimension in hand, what is left of it, and the extent of all before.
        let mut sides = [from, to].map(|shape| (shape, 0, shape.first().copied().unwrap_or(1), 1));
        loop {
            for (shape, dim, left, _) in &mut sides {
                while *left == 1 && *dim + 1 < shape.len() {
                    *dim += 1;
                    *left = shape[*dim];
                }
            }
            let [(_, a, left_a, done_a), (_, b, left_b, done_b)] = sides;
            let common = gcd(left_a, left_b);
            if left_a == 1 && left_b == 1 {
                return;
            } else if done_a == done_b && common > 1 {
                self.join(Factor::Free, common, [(0, a), (1, b)]);
                sides.iter_mut().for_each(|(_, _, left, done)| (*left, *done) = (*left / common, *done * common));
            } else {
                let slot = usize::from(done_b < done_a);
                let (_, dim, left, done) = &mut sides[slot];
                self.label((slot, *dim), WHOLE, *left);
                (*left, *done) = (1, *done * *left);
            }
        }
    }
}
