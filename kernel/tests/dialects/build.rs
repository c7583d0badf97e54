//! Writes a kernel and makes its buffers, a value at a time.

use burn_mesh_ir::{DType, MapOp, Number, ReduceOp};
use burn_mesh_kernel::{Axis, Expr, Kernel, Layout, Pointer, Store, Template, Value, ValueId};

use crate::case::{Buffer, Case, Rng, Routine};

/// From `(extent, stride)` pairs.
pub fn layout(kept: &[(usize, isize)], reduced: &[(usize, isize)]) -> Layout {
    let axes = |pairs: &[(usize, isize)]| {
        pairs.iter().filter(|pair| pair.0 > 1).map(|&(extent, stride)| Axis { extent, stride }).collect()
    };
    Layout { kept: axes(kept), reduced: axes(reduced) }
}

pub struct Builder {
    pub kernel: Kernel,
    pub rng: Rng,
    /// Draws the elements of new buffers.
    pub draw: fn(&mut Rng, DType) -> Number,
    /// The alignment of new pointers.
    pub align: usize,
    pub buffers: Vec<Buffer>,
    addresses: Vec<(usize, usize)>,
    scalars: Vec<Number>,
}

impl Builder {
    pub fn new(template: Template, kept: usize, reduced: usize, rng: Rng) -> Self {
        let kernel =
            Kernel { template, kept, reduced, pointers: vec![], scalars: vec![], values: vec![], stores: vec![] };
        let draw = |rng: &mut Rng, dtype: DType| match dtype.is_float() {
            true => Number::Float(2.0 * rng.signed()),
            false => Number::Int(rng.below(50_000) as i64),
        };
        Self { kernel, rng, draw, align: 16, buffers: vec![], addresses: vec![], scalars: vec![] }
    }

    pub fn finish(self, name: String) -> Case {
        let Self { kernel, buffers, addresses, scalars, .. } = self;
        Case { name, routine: Routine::Fused(kernel), buffers, addresses, scalars }
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.kernel.values[value].dtype
    }

    pub fn push(&mut self, dtype: DType, expr: Expr) -> ValueId {
        self.kernel.values.push(Value { dtype, expr });
        self.kernel.values.len() - 1
    }

    pub fn constant(&mut self, dtype: DType, value: f64) -> ValueId {
        self.push(dtype, Expr::Const(Number::Float(value).to(dtype)))
    }

    pub fn scalar(&mut self, dtype: DType, number: Number) -> ValueId {
        self.kernel.scalars.push(dtype);
        self.scalars.push(number.to(dtype));
        self.push(dtype, Expr::Scalar(self.scalars.len() - 1))
    }

    pub fn load(&mut self, dtype: DType, layout: &Layout) -> ValueId {
        let pointer = self.pointer(dtype, layout, None);
        self.push(dtype, Expr::Load { pointer, layout: layout.clone() })
    }

    pub fn gather(&mut self, dtype: DType, layout: &Layout, index: ValueId, stride: isize, bound: usize) -> ValueId {
        let pointer = self.pointer(dtype, layout, Some(Axis { extent: bound, stride }));
        self.push(dtype, Expr::Gather { pointer, layout: layout.clone(), index, stride, bound })
    }

    pub fn map(&mut self, op: MapOp, operands: &[ValueId]) -> ValueId {
        let dtype = op.result_type(self.dtype(operands[operands.len() - 1]));
        self.push(dtype, Expr::Map(op, operands.into()))
    }

    pub fn cast(&mut self, value: ValueId, dtype: DType) -> ValueId {
        if self.dtype(value) == dtype { value } else { self.push(dtype, Expr::Map(MapOp::Cast, [value].into())) }
    }

    pub fn reduce(&mut self, op: ReduceOp, value: ValueId) -> ValueId {
        self.push(self.dtype(value), Expr::Reduce(op, value))
    }

    /// Stores to a new buffer, and returns it.
    pub fn store(&mut self, value: ValueId, layout: &Layout) -> &mut Buffer {
        let pointer = self.pointer(self.dtype(value), layout, None);
        self.kernel.stores.push(Store { pointer, layout: layout.clone(), value });
        &mut self.buffers[self.addresses[pointer].0]
    }

    /// Stores over what `load` reads, and returns that buffer.
    pub fn store_over(&mut self, value: ValueId, load: ValueId) -> &mut Buffer {
        let Expr::Load { pointer, layout } = self.kernel.values[load].expr.clone() else { panic!("not a load") };
        self.kernel.stores.push(Store { pointer: self.addresses.len(), layout, value });
        self.kernel.pointers.push(self.kernel.pointers[pointer]);
        self.addresses.push(self.addresses[pointer]);
        &mut self.buffers[self.addresses[pointer].0]
    }

    fn pointer(&mut self, dtype: DType, layout: &Layout, lookup: Option<Axis>) -> usize {
        let axes = layout.kept.iter().chain(&layout.reduced).chain(&lookup);
        let spans: Vec<isize> = axes.map(|axis| (axis.extent as isize - 1) * axis.stride).collect();
        let reach = |sign: isize| spans.iter().map(|span| (span * sign).max(0) as usize).sum::<usize>();
        // The address has no more alignment than it claims.
        let align = self.align.max(dtype.size());
        let origin = ((reach(-1) * dtype.size()).next_multiple_of(16) + align % 16) / dtype.size();
        self.addresses.push((self.buffers.len(), origin));
        self.buffers.push(Buffer::new(dtype, origin + reach(1) + 1, |_| (self.draw)(&mut self.rng, dtype)));
        self.kernel.pointers.push(Pointer { dtype, align });
        self.addresses.len() - 1
    }
}
