//! Rewrites of views, and of the ops that assemble a tensor from pieces.

use burn_mesh_ir::{Builder, Einsum, Node, NodeId, Op, Shape, Span};

use super::{Simplifier, widened};

impl Simplifier {
    pub(super) fn rewrite_view(&mut self, node: &Node) -> Option<NodeId> {
        let (x, shape) = (node.inputs[0], &node.ty.shape);
        let inner = self.graph[x].clone();
        match (&node.op, &inner.op) {
            (Op::Reshape | Op::Broadcast, _) if inner.ty.shape == *shape => Some(x),
            (Op::Reshape, Op::Reshape) => Some(self.reshape(inner.inputs[0], shape)),
            (Op::Broadcast, Op::Broadcast) => Some(self.broadcast(inner.inputs[0], shape)),
            (Op::Broadcast, _) => None,
            (_, Op::Const(_)) => Some(self.broadcast(x, shape)),
            (_, Op::Broadcast) if self.graph[inner.inputs[0]].ty.elements() == 1 => {
                let single = self.reshape(inner.inputs[0], &[]);
                Some(self.broadcast(single, shape))
            }
            (Op::Permute(order), _) if order.iter().filter(|&&dim| inner.ty.shape[dim as usize] != 1).is_sorted() => {
                Some(self.reshape(x, shape))
            }
            (Op::Permute(order), Op::Permute(first)) => {
                Some(self.permute(inner.inputs[0], order.iter().map(|&dim| first[dim as usize] as usize)))
            }
            // A product can write its result in any order for nothing.
            (Op::Permute(order), Op::Dot(einsum)) if self.sole(x).is_some() => {
                let out = order.iter().map(|&dim| einsum.out[dim as usize]).collect();
                Some(self.dot(Einsum { out, ..(**einsum).clone() }, inner.inputs[0], inner.inputs[1], node.ty.dtype))
            }
            // Widening moves over views, to meet the next narrowing.
            _ => {
                let narrow = widened(&self.graph, x).filter(|_| self.is_whole_program())?;
                let view = self.op(node.op.clone(), &[narrow], self.dtype(narrow), shape);
                Some(self.cast(view, node.ty.dtype))
            }
        }
    }

    pub(super) fn rewrite_concat(&mut self, dim: usize, node: &Node) -> Option<NodeId> {
        let filled: Vec<_> = node.inputs.iter().copied().filter(|&x| self.graph[x].ty.elements() > 0).collect();
        if filled.len() < node.inputs.len() {
            return Some(self.concat(&filled, dim));
        }
        let narrow: Vec<_> = filled.iter().map(|&x| widened(&self.graph, x)).collect::<Option<_>>()?;
        if narrow.iter().any(|&x| self.dtype(x) != self.dtype(narrow[0])) {
            return None;
        }
        let whole = self.concat(&narrow, dim);
        Some(self.cast(whole, node.ty.dtype))
    }

    /// The gradient of a slice is written into zeros. As a concatenation, it can meet those of its siblings.
    pub(super) fn rewrite_update(&mut self, spans: &[Span], node: &Node) -> Option<NodeId> {
        let (base, piece) = (node.inputs[0], node.inputs[1]);
        let (whole, part) = (&node.ty.shape, self.shape(piece));
        if part.contains(&0) {
            return Some(base);
        }
        if spans.iter().any(|span| span.step != 1) {
            return None;
        }
        match (0..whole.len()).filter(|&dim| part[dim] != whole[dim]).collect::<Vec<_>>()[..] {
            [] => Some(piece),
            [dim] if self.is(base, 0.0) => Some(self.among_zeros(&[(spans[dim].start, piece)], dim, whole)),
            _ => None,
        }
    }

    /// The sum of two concatenations that are zero wherever the other is not.
    pub(super) fn add_concats(&mut self, a: NodeId, b: NodeId) -> Option<NodeId> {
        let Op::Concat(dim) = self.graph[a].op else { return None };
        let (a, b) = (self.sole(a)?, self.sole(b)?);
        if a.op != b.op || a.ty != b.ty {
            return None;
        }
        let extent = |piece: NodeId| self.graph[piece].ty.shape[dim];
        let mut pieces = Vec::new();
        for concat in [&a, &b] {
            let starts = concat.inputs.iter().scan(0, |at, &piece| Some(std::mem::replace(at, *at + extent(piece))));
            pieces.extend(starts.zip(concat.inputs.iter().copied()).filter(|&(_, piece)| !self.is(piece, 0.0)));
        }
        pieces.sort_unstable();
        let apart = pieces.windows(2).all(|pair| pair[0].0 + extent(pair[0].1) <= pair[1].0);
        (apart && !pieces.is_empty()).then(|| self.among_zeros(&pieces, dim, &a.ty.shape))
    }

    /// A tensor of `shape` with each piece at its start along `dim`, and zeros between.
    fn among_zeros(&mut self, pieces: &[(usize, NodeId)], dim: usize, shape: &Shape) -> NodeId {
        let dtype = self.dtype(pieces[0].1);
        let (mut all, mut gap, mut at) = (Vec::new(), shape.clone(), 0);
        for (start, piece) in pieces.iter().map(|&(start, piece)| (start, Some(piece))).chain([(shape[dim], None)]) {
            gap[dim] = start - at;
            all.push(self.zeros(dtype, &gap));
            all.extend(piece);
            at = start + piece.map_or(0, |piece| self.graph[piece].ty.shape[dim]);
        }
        self.concat(&all, dim)
    }
}
