//! Interpolation and adaptive pooling, with their gradients: one dimension at a time, or by whole blocks.

use std::sync::Arc;

use burn_backend::TensorData;
use burn_ir::{InterpolateOptionsIr, TensorIr};
use burn_mesh_ir::{Builder, DType, MapOp, NodeId, ReduceOp, Type};

use super::places::index_type;
use super::taps::Taps;
use super::{Lowering, invalid};
use crate::Error;
use crate::data::HostData;
use crate::trace::Value;

/// Whether an op's operand is the layer's input, or the gradient of its output.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Forward,
    Backward,
}

impl Lowering<'_> {
    pub(super) fn adaptive_pool(&mut self, x: &TensorIr, pass: Pass) -> NodeId {
        let sizes = self.resized(x, pass);
        if sizes.iter().any(|&(input, output)| input == 0 || !input.is_multiple_of(output)) {
            let taps = sizes.iter().map(|&(input, output)| Taps::means(input, output)).collect();
            return self.resize(x, taps, pass);
        }
        let count = sizes.iter().map(|(input, output)| input / output).product::<usize>() as f64;
        let x = self.wide(x);
        if pass == Pass::Forward {
            let sums = self.block_sums(x);
            return self.fixed(MapOp::Div, sums, count);
        }
        let shares = self.fixed(MapOp::Div, x, count);
        self.block_copies(shares)
    }

    pub(super) fn interpolate(
        &mut self,
        x: &TensorIr,
        options: &InterpolateOptionsIr,
        pass: Pass,
    ) -> Result<NodeId, Error> {
        let sizes = self.resized(x, pass);
        if sizes.iter().any(|&(input, _)| input == 0) {
            return Err(invalid("interpolate", "the image is empty".into()));
        }
        let taps: Vec<_> = sizes.iter().map(|&(input, output)| Taps::interpolation(input, output, options)).collect();
        let repeats = taps.iter().zip(&sizes).all(|(taps, &(input, _))| taps.repeats(input));
        Ok(match pass {
            Pass::Forward if repeats => self.block_copies(self.get(x)),
            Pass::Backward if repeats => {
                let grad = self.wide(x);
                self.block_sums(grad)
            }
            _ => self.resize(x, taps, pass),
        })
    }

    /// The extents of the layer's input and output along each dimension after the channels.
    fn resized(&self, x: &TensorIr, pass: Pass) -> Vec<(usize, usize)> {
        let pairs = x.shape.iter().zip(&self.out().shape).skip(2);
        pairs.map(|(&from, &to)| if pass == Pass::Forward { (from, to) } else { (to, from) }).collect()
    }

    fn block_sums(&mut self, x: NodeId) -> NodeId {
        let shape = &self.out().shape;
        let blocks = self.reshape(x, &in_blocks(shape, &self.shape(x)));
        let sums = self.reduce(ReduceOp::Sum, blocks, (3..2 * shape.len() - 2).step_by(2));
        self.reshape(sums, shape)
    }

    fn block_copies(&mut self, x: NodeId) -> NodeId {
        let (small, shape) = (self.shape(x), &self.out().shape);
        let single = self.reshape(x, &in_blocks(&small, &small));
        let blocks = self.broadcast(single, &in_blocks(&small, shape));
        self.reshape(blocks, shape)
    }

    fn resize(&mut self, x: &TensorIr, taps: Vec<Taps>, pass: Pass) -> NodeId {
        let shape = &self.out().shape;
        let mut steps: Vec<(usize, Taps)> = (2..).zip(taps).collect();
        // What shrinks goes first, so that nothing in between is larger than both ends.
        steps.sort_by_key(|&(dim, _)| shape[dim] > x.shape[dim]);
        steps.into_iter().fold(self.get(x), |x, (dim, taps)| {
            let Taps(rows) = if pass == Pass::Forward { taps } else { taps.transposed(shape[dim]) };
            if rows.len() == self.shape(x)[dim] && rows.iter().enumerate().all(|(at, row)| row[..] == [(at, 1.0)]) {
                return x;
            }
            let size = [rows.iter().map(Vec::len).max().unwrap_or(0).max(1), rows.len()];
            let entries = (0..size[0]).flat_map(|tap| rows.iter().map(move |row| row.get(tap)));
            let (places, weights): (Vec<i64>, Vec<f64>) =
                entries.map(|entry| entry.map_or((-1, 0.0), |&(place, weight)| (place as i64, weight))).unzip();
            let tables = [
                self.uploaded(TensorData::new(places, size), index_type(self.shape(x)[dim])),
                self.uploaded(TensorData::new(weights, size), self.dtype(x).accumulator()),
            ];
            self.sum_of_taps(tables, [dim, shape.len()], |this, [place, weight]| {
                let value = this.pick_or(x, dim, place, 0.0);
                this.map(MapOp::Mul, &[value, weight])
            })
        })
    }

    fn uploaded(&mut self, data: TensorData, dtype: DType) -> NodeId {
        self.trace.leaf(Type::new(dtype, data.shape()), Value::Host(Arc::new(HostData::new(data, dtype))))
    }
}

/// The shape `large`, with each dimension after the channels as the blocks that `small` counts and their size.
fn in_blocks(small: &[usize], large: &[usize]) -> Vec<usize> {
    let blocks = small.iter().zip(large).skip(2).flat_map(|(&count, &extent)| [count, extent / count]);
    small[..2].iter().copied().chain(blocks).collect()
}
