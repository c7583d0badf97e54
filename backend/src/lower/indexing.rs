//! Ops that only move elements: windows, padding, and lookups by several coordinates.

use burn_ir::{GatherNdOpIr, PadModeIr, PadOpIr, ScatterNdOpIr, TensorIr, UnfoldOpIr};
use burn_mesh_ir::{Builder, MapOp, NodeId, Number, Op, Span};

use super::Lowering;
use super::places::index_type;
use crate::data;

impl Lowering<'_> {
    pub(super) fn unfold(&mut self, op: &UnfoldOpIr) -> NodeId {
        let (rank, count) = (op.input.shape.len(), self.out().shape[op.dim]);
        let dtype = index_type(op.input.shape[op.dim]);
        let window = self.places(dtype, count, 0, 2);
        let terms = [self.by(MapOp::Mul, window, op.step), self.places(dtype, op.size, 1, 2)];
        let index = self.map(MapOp::Add, &terms);
        let index = self.along(index, op.dim, rank);
        let windows = self.pick(self.get(&op.input), op.dim, index);
        let windows = self.split(windows, op.dim, &[count, op.size]);
        self.permute(windows, (0..=rank).filter(|&dim| dim != op.dim + 1).chain([op.dim + 1]))
    }

    /// Burn has checked that there are enough elements to repeat.
    pub(super) fn pad(&mut self, op: &PadOpIr) -> NodeId {
        let (dtype, shape, mut x) = (self.out().dtype, &self.out().shape, self.get(&op.input));
        if let PadModeIr::Constant(value) = op.mode {
            let value = self.scalar_of(data::number(value), dtype);
            let operands = [self.broadcast(value, shape), x];
            let spans = op.padding.iter().map(|pad| Span::from(pad.0)).collect();
            return self.op(Op::Update(spans), &operands, dtype, shape);
        }
        for (dim, &(before, _)) in op.padding.iter().enumerate().filter(|(_, pad)| **pad != (0, 0)) {
            let places = self.places(index_type(shape[dim]), shape[dim], dim, shape.len());
            let mut index = self.by(MapOp::Sub, places, before);
            if matches!(op.mode, PadModeIr::Reflect) {
                let raised = self.map(MapOp::Abs, &[index]);
                let beyond = self.by(MapOp::Sub, raised, 2 * (op.input.shape[dim] - 1));
                let mirrored = self.map(MapOp::Neg, &[beyond]);
                index = self.map(MapOp::Min, &[raised, mirrored]);
            }
            x = self.pick(x, dim, index);
        }
        x
    }

    pub(super) fn gather_nd(&mut self, op: &GatherNdOpIr) -> NodeId {
        let [table, index] = self.flat_lookup(&op.data, &op.indices);
        let rows = self.gather(table, 0, index);
        self.reshape(rows, &self.out().shape)
    }

    pub(super) fn scatter_nd(&mut self, op: &ScatterNdOpIr) -> NodeId {
        let [table, index] = self.flat_lookup(&op.data, &op.indices);
        let rows = self.reshape(self.get(&op.values), &[self.shape(index)[0], self.shape(table)[1]]);
        let table = self.scatter(table, 0, index, rows, op.reduction);
        self.reshape(table, &self.out().shape)
    }

    /// `data` with a row for each tuple of coordinates, and the rows that `indices` names, as a column.
    fn flat_lookup(&mut self, data: &TensorIr, indices: &TensorIr) -> [NodeId; 2] {
        let last = indices.shape.len() - 1;
        let tuples = self.merge(self.get(indices), 0..last);
        let (indexed, rest) = data.shape.split_at(indices.shape[last]);
        let (count, rows) = (self.shape(tuples)[0], indexed.iter().product());
        let table = self.reshape(self.get(data), &[rows, rest.iter().product()]);
        if indexed.len() == 1 {
            return [table, tuples];
        }
        let dtype = index_type(rows);
        let mut row = self.full(Number::Int(0), dtype, &[count, 1]);
        for (dim, &extent) in indexed.iter().enumerate() {
            // Looking each coordinate up has it checked. A bad one could still add up to a good row.
            let (all, coordinate) = (self.places(dtype, extent, 0, 2), self.narrow(tuples, 1, dim..dim + 1));
            let terms = [self.by(MapOp::Mul, row, extent), self.gather(all, 0, coordinate)];
            row = self.map(MapOp::Add, &terms);
        }
        [table, self.clamped(row, rows)]
    }
}
