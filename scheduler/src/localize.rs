//! From the sharded graph to the graph of one member: its shards' shapes, and real collectives.

use burn_mesh_ir::{Builder, CollectiveKind, DType, Graph, Grid, MapOp, Node, NodeId, Number, Op, Shape, Split, Type};

use crate::order::Turn;
use crate::reshard::Reshard;
use crate::shard::Sharded;
use crate::simplify::Simplifier;

pub fn localize(sharded: &Sharded, turns: &[Turn], member: usize) -> Graph {
    let local = vec![NodeId(u32::MAX); sharded.graph.nodes.len()];
    let mut localizer = Localizer { sharded, grid: &sharded.grid, member, new: Simplifier::default(), local };
    for (position, turn) in turns.iter().enumerate() {
        match turn {
            Turn::Compute(id) => localizer.local[id.index()] = localizer.compute(*id),
            Turn::Bucket(ids) => localizer.exchange(ids, position as u32),
        }
    }
    let outputs = sharded.graph.outputs.iter().map(|output| localizer.local[output.index()]).collect();
    localizer.new.finish(outputs)
}

struct Localizer<'a> {
    sharded: &'a Sharded,
    grid: &'a Grid,
    member: usize,
    new: Simplifier,
    local: Vec<NodeId>,
}

impl Localizer<'_> {
    fn shape(&self, id: NodeId) -> Shape {
        self.sharded.placements[id.index()].local_shape(&self.sharded.graph[id].ty.shape, self.grid, self.member)
    }

    fn compute(&mut self, id: NodeId) -> NodeId {
        let node = &self.sharded.graph[id];
        let (dtype, shape) = (node.ty.dtype, self.shape(id));
        let mut inputs: smallvec::SmallVec<_, _> = node.inputs.iter().map(|input| self.local[input.index()]).collect();
        match self.sharded.reshard(id) {
            Some(Reshard::Slice(split)) => {
                let [before, after] = self.around(node.inputs[0], &split);
                let whole = self.new.reshape(inputs[0], &[before, split.size, after]);
                let part = self.new.narrow(whole, 1, self.grid.share(self.member, split.axes, split.size));
                self.new.reshape(part, &shape)
            }
            Some(Reshard::Spread(axes, _)) if self.grid.rank(self.member, axes) == 0 => inputs[0],
            Some(Reshard::Spread(_, op)) => self.new.full(op.identity(dtype), dtype, &shape),
            _ => {
                let mut op = node.op.clone();
                if let Op::Slice(spans) | Op::Update(spans) = &mut op {
                    // A span starts at a whole block, and blocks shrink as the dimension does.
                    let (whole, local) = (&self.sharded.graph[node.inputs[0]].ty.shape, self.shape(node.inputs[0]));
                    (0..spans.len()).for_each(|d| spans[d].start = spans[d].start * local[d] / whole[d].max(1));
                }
                if let Op::Gather(dim) | Op::Scatter(dim, _) = op {
                    inputs[1] = self.own_rows(inputs[1], node.inputs[0], dim);
                }
                self.new.add(Node { op, inputs, ty: Type { dtype, shape } })
            }
        }
    }

    /// An index into this member's part of `table`. The rows of other members then lie out of range.
    fn own_rows(&mut self, index: NodeId, table: NodeId, dim: usize) -> NodeId {
        let Some(split) = self.sharded.placements[table.index()].splits.iter().find(|split| split.dim == dim) else {
            return index;
        };
        let rows = self.sharded.graph[table].ty.shape[dim] / split.size;
        let start = self.grid.share(self.member, split.axes, split.size).start * rows;
        let index = self.new.cast(index, DType::I64);
        self.new.map_with(MapOp::Sub, index, Number::Int(start as i64))
    }

    /// A bucket's collectives stand side by side, each with the exchanged factor as its leading dimension.
    fn exchange(&mut self, ids: &[NodeId], bucket: u32) {
        let mut nodes = Vec::new();
        for &id in ids {
            let Some(Reshard::Exchange(kind, axes, split)) = self.sharded.reshard(id) else { continue };
            let source = self.sharded.graph[id].inputs[0];
            let (mut x, mut shape) = (self.local[source.index()], self.shape(id));
            if let Some(split) = split {
                let own = self.grid.share(self.member, axes, split.size).len();
                let (whole, from, to) =
                    if kind == CollectiveKind::AllGather { (id, own, split.size) } else { (source, split.size, own) };
                let [before, after] = self.around(whole, &split);
                x = self.new.reshape(x, &[before, from, after]);
                x = self.new.permute(x, [1, 0, 2]);
                shape = Shape::from([to, before, after]);
            }
            let ty = Type { dtype: self.new.dtype(x), shape };
            nodes.push((Node { op: Op::Collective { kind, axes, bucket }, inputs: [x].into(), ty }, split));
        }
        let results: Vec<_> = nodes.into_iter().map(|(node, split)| (self.new.add(node), split)).collect();
        for (&id, (result, split)) in ids.iter().zip(results) {
            let result = if split.is_some() { self.new.permute(result, [1, 0, 2]) } else { result };
            self.local[id.index()] = self.new.reshape(result, &self.shape(id));
        }
    }

    /// The elements of this member's shard of `id` before and after a factor that is whole in it.
    fn around(&self, id: NodeId, split: &Split) -> [usize; 2] {
        let (whole, local) = (&self.sharded.graph[id].ty.shape, self.shape(id));
        let mut sides = [split.outer, whole[split.dim] / (split.outer * split.size)];
        for other in self.sharded.placements[id.index()].splits.iter().filter(|other| other.dim == split.dim) {
            let side = &mut sides[usize::from(other.outer > split.outer)];
            *side = *side / other.size * self.grid.share(self.member, other.axes, other.size).len();
        }
        let [before, after] = [&local[..split.dim], &local[split.dim + 1..]].map(|dims| dims.iter().product::<usize>());
        [before * sides[0], after * sides[1]]
    }
}
