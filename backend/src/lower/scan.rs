//! Cumulative sums, products, minima and maxima: each element combines what precedes it in its block
//! with a scan of the blocks' totals.

use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, ReduceOp};

use super::Lowering;
use super::places::index_type;

/// Each element costs this many steps, and each level shortens the scan by this factor.
const BLOCK: usize = 8;

impl Lowering<'_> {
    pub(super) fn scan(&mut self, op: ReduceOp, x: NodeId, dim: usize) -> NodeId {
        let shape = self.shape(x);
        let (extent, rank, blocks) = (shape[dim], shape.len(), shape[dim].div_ceil(BLOCK));
        if extent <= BLOCK {
            return self.scan_block(op, x, dim);
        }
        // Whatever fills the last block reaches only results that are cut off.
        let filled = self.in_blocks(x, dim, BLOCK);
        let filled = self.widen(filled);
        let totals = self.reduce(op, filled, [dim + 1]);
        let totals = self.scan(op, totals, dim);
        let block = self.places(index_type(extent), blocks, dim, rank + 1);
        let previous = self.by(MapOp::Sub, block, 1);
        let (carry, has_carry) = (self.pick(totals, dim, previous), self.by(MapOp::Ne, block, 0));
        let carry = self.only(has_carry, carry, op.identity(self.dtype(carry)));
        let within = self.scan_block(op, filled, dim + 1);
        let all = self.map(op.map(), &[carry, within]);
        let all = self.merge(all, dim..dim + 2);
        self.narrow(all, dim, 0..extent)
    }

    fn scan_block(&mut self, op: ReduceOp, x: NodeId, dim: usize) -> NodeId {
        let (shape, x) = (self.shape(x), self.widen(x));
        let places = self.places(DType::I32, shape[dim], dim, shape.len());
        let (identity, first) = (op.identity(self.dtype(x)), self.narrow(x, dim, 0..shape[dim].min(1)));
        (1..shape[dim]).fold(first, |result, at| {
            let (term, start) = (self.narrow(x, dim, at..at + 1), self.constant(Number::Int(at as i64), DType::I32));
            let counts = self.map(MapOp::Le, &[start, places]);
            let term = self.only(counts, term, identity);
            self.map(op.map(), &[result, term])
        })
    }
}
