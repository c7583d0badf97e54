//! Reads images at places that are data, and may lie between pixels.

use burn_ir::{GridSample2dOpIr, GridSamplePaddingModeIr, InterpolateModeIr};
use burn_mesh_ir::{Builder, MapOp, NodeId, Number};

use super::Lowering;
use super::places::index_type;
use crate::Error;

/// One of the four pixels around a point.
#[derive(Clone, Copy)]
pub struct Corner {
    /// In the flattened image, or -1.
    pub place: NodeId,
    /// Along the height and the width. Their product is the pixel's weight.
    pub shares: [NodeId; 2],
}

impl Lowering<'_> {
    pub(super) fn grid_sample(&mut self, op: &GridSample2dOpIr) -> Result<NodeId, Error> {
        use GridSamplePaddingModeIr::*;
        let (options, size) = (&op.options, [op.tensor.shape[2], op.tensor.shape[3]]);
        let (image, grid) = (self.planes(&op.tensor), self.get(&op.grid));
        let grid = self.cast(grid, self.dtype(image).accumulator());
        // The image's edges run through the centres of its outer pixels, or else around them.
        let margin = if options.align_corners { 0.0 } else { 0.5 };
        let spans = size.map(|extent| extent as f64 - 1.0 + 2.0 * margin);
        let point = [0, 1].map(|axis| {
            let unit = self.narrow(grid, 3, 1 - axis..2 - axis);
            let unit = self.reshape(unit, &[op.grid.shape[0], 1, op.grid.shape[1] * op.grid.shape[2]]);
            let shifted = self.fixed(MapOp::Add, unit, 1.0);
            let scaled = self.fixed(MapOp::Mul, shifted, spans[axis] / 2.0);
            self.fixed(MapOp::Sub, scaled, margin)
        });
        let tests = point.map(|at| {
            let distance = self.map(MapOp::Abs, &[at]);
            self.fixed(MapOp::Lt, distance, f64::INFINITY)
        });
        let is_finite = self.map(MapOp::And, &tests);
        let point = [0, 1].map(|axis| match options.padding_mode {
            Zeros => point[axis],
            Border => {
                let inside = self.clamped(point[axis], size[axis]);
                self.only(is_finite, inside, Number::Float((size[axis] as f64 - 1.0) / 2.0))
            }
            Reflection => {
                let inside = self.reflected(point[axis], margin, spans[axis]);
                self.map(MapOp::Select, &[is_finite, inside, point[axis]])
            }
        });

        let has_zeros = matches!(options.padding_mode, Zeros);
        let samples = match options.mode {
            InterpolateModeIr::Nearest => {
                let pixel = point.map(|at| self.map(MapOp::Round, &[at]));
                let place = self.place_of_pixel(pixel, size, has_zeros);
                self.pick_or(image, 2, place, 0.0)
            }
            InterpolateModeIr::Bilinear => {
                let corners = self.corners(point, size, has_zeros);
                let values = corners.map(|corner| self.pick_or(image, 2, corner.place, 0.0));
                self.blend(&corners, values)
            }
            InterpolateModeIr::NearestExact | InterpolateModeIr::Bicubic | InterpolateModeIr::Lanczos3 => {
                return Err(Error::Unsupported(format!("grid_sample_2d in the mode {:?}", options.mode)));
            }
        };
        Ok(self.reshape(samples, &self.out().shape))
    }

    /// The pixels around a point, row by row. Those outside the image are none, or else the nearest.
    pub(super) fn corners(&mut self, point: [NodeId; 2], size: [usize; 2], has_zeros: bool) -> [Corner; 4] {
        let [rows, columns] = point.map(|at| {
            let low = self.map(MapOp::Floor, &[at]);
            let (high, past) = (self.fixed(MapOp::Add, low, 1.0), self.map(MapOp::Sub, &[at, low]));
            let one = self.like(1.0, at);
            [(low, self.map(MapOp::Sub, &[one, past])), (high, past)]
        });
        [0, 1, 2, 3].map(|corner| {
            let ((row, down), (column, across)) = (rows[corner / 2], columns[corner % 2]);
            Corner { place: self.place_of_pixel([row, column], size, has_zeros), shares: [down, across] }
        })
    }

    /// The sum of the corners' values, each times its weight.
    pub(super) fn blend(&mut self, corners: &[Corner; 4], values: [NodeId; 4]) -> NodeId {
        let zero = self.like(0.0, values[0]);
        corners.iter().zip(values).fold(zero, |sum, (corner, value)| {
            let weight = self.map(MapOp::Mul, &corner.shares);
            self.map(MapOp::Fma, &[value, weight, sum])
        })
    }

    fn place_of_pixel(&mut self, pixel: [NodeId; 2], size: [usize; 2], has_zeros: bool) -> NodeId {
        let pixel = pixel.map(|at| self.cast(at, index_type(size[0] * size[1])));
        let [row, column] = [0, 1].map(|axis| self.clamped(pixel[axis], size[axis]));
        let start = self.by(MapOp::Mul, row, size[1]);
        let place = self.map(MapOp::Add, &[start, column]);
        if !has_zeros {
            return place;
        }
        let tests = [self.map(MapOp::Eq, &[row, pixel[0]]), self.map(MapOp::Eq, &[column, pixel[1]])];
        let is_inside = self.map(MapOp::And, &tests);
        self.only(is_inside, place, Number::Int(-1))
    }

    /// Folds a coordinate back and forth into the `span` that starts at `-margin`.
    fn reflected(&mut self, at: NodeId, margin: f64, span: f64) -> NodeId {
        if span <= 0.0 {
            return self.like(-margin, at);
        }
        let from_edge = self.fixed(MapOp::Add, at, margin);
        let distance = self.map(MapOp::Abs, &[from_edge]);
        let forth = self.fixed(MapOp::Rem, distance, 2.0 * span);
        let period = self.like(2.0 * span, at);
        let back = self.map(MapOp::Sub, &[period, forth]);
        let folded = self.map(MapOp::Min, &[forth, back]);
        self.fixed(MapOp::Sub, folded, margin)
    }
}
