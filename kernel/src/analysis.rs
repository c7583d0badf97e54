//! What every dialect needs to know about a kernel before it chooses its loops.

use burn_mesh_ir::{DType, MapOp, ReduceOp};
use smallvec::SmallVec;

use crate::{Axis, Expr, Kernel, Layout, Level, Store, ValueId};

pub(crate) type Axes = SmallVec<Axis, 4>;

#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub value: ValueId,
    pub op: ReduceOp,
    pub operand: ValueId,
}

/// One trip over the reduced points.
#[derive(Default)]
pub(crate) struct Pass<'a> {
    pub reductions: Vec<Reduction>,
    pub stores: Vec<&'a Store>,
}

impl Pass<'_> {
    /// The values that the pass reduces or stores.
    pub fn roots(&self) -> impl Iterator<Item = ValueId> {
        self.reductions.iter().map(|reduction| reduction.operand).chain(self.stores.iter().map(|store| store.value))
    }
}

impl Kernel {
    /// The passes, in order. Stores without reduced axes belong to none, and follow the last.
    pub(crate) fn passes(&self) -> Vec<Pass<'_>> {
        let depths = self.depths();
        let mut passes: Vec<Pass> = Vec::new();
        passes.resize_with(depths.iter().max().map_or(0, |deepest| deepest + 1), Pass::default);
        for (value, entry) in self.values.iter().enumerate() {
            if let Expr::Reduce(op, operand) = entry.expr {
                passes[depths[operand]].reductions.push(Reduction { value, op, operand });
            }
        }
        for store in self.stores.iter().filter(|store| store.layout.level() == Level::Full) {
            passes[depths[store.value]].stores.push(store);
        }
        passes.retain(|pass| pass.roots().next().is_some());
        passes
    }

    /// The stores that happen once per kept point.
    pub(crate) fn kept_stores(&self) -> impl Iterator<Item = &Store> {
        self.stores.iter().filter(|store| store.layout.level() != Level::Full)
    }

    /// Marks the roots and all that they are computed from, without looking behind reductions.
    pub(crate) fn needed(&self, roots: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        let mut needed = vec![false; self.values.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for (id, value) in self.values.iter().enumerate().rev() {
            if needed[id] && !matches!(value.expr, Expr::Reduce(..)) {
                value.expr.operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }
        needed
    }

    /// The pointer and the layout of every load, gather and store.
    pub(crate) fn accesses(&self) -> impl Iterator<Item = (usize, &Layout)> {
        let loads = self.values.iter().filter_map(|value| match &value.expr {
            Expr::Load { pointer, layout } | Expr::Gather { pointer, layout, .. } => Some((*pointer, layout)),
            _ => None,
        });
        loads.chain(self.stores.iter().map(|store| (store.pointer, &store.layout)))
    }

    /// Whether more of the kernel's memory lies contiguous along the kept points than along the reduced.
    pub(crate) fn runs_along_kept(&self) -> bool {
        let unit = |axes: &[Axis]| isize::from(axes.last().is_some_and(|axis| axis.stride.abs() == 1));
        let full = self.accesses().filter(|(_, layout)| !layout.kept.is_empty() && !layout.reduced.is_empty());
        self.reduced == 1 || full.map(|(_, layout)| unit(&layout.kept) - unit(&layout.reduced)).sum::<isize>() > 0
    }
}

/// The same mapping in as few digits as possible.
pub(crate) fn coalesce(axes: impl IntoIterator<Item = Axis>) -> Axes {
    let mut merged = Axes::new();
    for axis in axes.into_iter().filter(|axis| axis.extent > 1) {
        match merged.last_mut() {
            Some(last) if last.stride == axis.stride * axis.extent as isize => {
                *last = Axis { extent: last.extent * axis.extent, stride: axis.stride }
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// The type in which an op runs on operands of `dtype`. An op of floats takes integers through `f64`,
/// and an op of bits takes floats through `i64`, so that every graph that the checker accepts has a meaning.
pub(crate) fn working_type(op: MapOp, dtype: DType) -> DType {
    use MapOp::*;
    match op {
        Not | And | Or | Xor | Shl | Shr if dtype.is_float() => DType::I64,
        Exp | Log | Log1p | Sqrt | Erf | Sin | Cos | Tan | Sinh | Cosh | Tanh | Asin | Acos | Atan | Asinh | Acosh
        | Atanh | Pow | Atan2 | Fma
            if !dtype.is_float() =>
        {
            DType::F64
        }
        _ => dtype,
    }
}

/// Whether the op's result is a value of its type without rounding or wrapping.
pub(crate) fn is_exact(op: MapOp, dtype: DType) -> bool {
    use MapOp::*;
    match op {
        Max | Min | Select | And | Or | Xor | Shr | Round | Floor | Ceil | Trunc => true,
        Neg | Abs => dtype.is_float(),
        Not => dtype == DType::Bool,
        _ => op.is_comparison(),
    }
}
