//! Cumulative sums, products, minima and maxima: a masked reduction within blocks, then a scan of their totals.

use burn_mesh_ir::{Builder, DType, MapOp, NodeId, ReduceOp};

use super::Lowering;
use super::places::index_type;

/// Each element costs this many steps, and each level shortens the scan by this factor.
const BLOCK: usize = 16;

impl Lowering<'_> {
    pub(super) fn scan(&mut self, op: ReduceOp, x: NodeId, dim: usize) -> NodeId {
        let shape = self.shape(x);
        let (extent, rank, blocks) = (shape[dim], shape.len(), shape[dim].div_ceil(BLOCK));
        if extent <= BLOCK {
            return self.scan_block(op, x, dim);
        }
        // Whatever fills the last block reaches only results that are cut off.
        let places = self.places(index_type(extent), blocks * BLOCK, dim, rank);
        let filled = if extent.is_multiple_of(BLOCK) { x } else { self.pick(x, dim, places) };
        let filled = self.split(filled, dim, &[blocks, BLOCK]);
        let within = self.scan_block(op, filled, dim + 1);

        let totals = self.narrow(within, dim + 1, BLOCK - 1..BLOCK);
        let totals = self.scan(op, totals, dim);
        let block = self.places(index_type(extent), blocks, dim, rank + 1);
        let previous = self.by(MapOp::Sub, block, 1);
        let (carry, has_carry) = (self.pick(totals, dim, previous), self.by(MapOp::Ne, block, 0));
        let carry = self.only(has_carry, carry, op.identity(self.dtype(carry)));
        let all = self.map(op.map(), &[carry, within]);
        let all = self.merge(all, dim..dim + 2);
        self.narrow(all, dim, 0..extent)
    }

    fn scan_block(&mut self, op: ReduceOp, x: NodeId, dim: usize) -> NodeId {
        let (shape, x) = (self.shape(x), self.widen(x));
        let terms = self.split(x, dim, &[1, shape[dim]]);
        let [term, result] = [dim + 1, dim].map(|at| self.places(DType::I32, shape[dim], at, shape.len() + 1));
        let counts = self.map(MapOp::Le, &[term, result]);
        let terms = self.only(counts, terms, op.identity(self.dtype(x)));
        let results = self.reduce(op, terms, [dim + 1]);
        self.reshape(results, &shape)
    }
}
