//! Sizes are literals at first, which makes the fastest code. Once a kernel's sizes keep changing they become
//! arguments, so that one text serves them all.
//!
//! The templates print every size as a [`Size`]. Only the finished text has it replaced, by one or the other.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};

use burn_mesh_ir::{DType, Number};
use rustc_hash::FxHasher;

use super::scalar_bits;
use crate::{Expr, Kernel, Scatter};

/// Stands on both sides of a size in a text that is not finished.
const MARK: char = '`';
/// Stands where the arguments go in each entry's list of parameters.
pub(super) const PARAMETERS: &str = "/*sizes*/";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Sizes {
    #[default]
    Fixed,
    /// Only these values, which have never changed, stay literals.
    Changing(BTreeSet<i64>),
}

/// An integer in the text. It has the type that its literal would have.
#[derive(Clone, Copy)]
pub(super) struct Size<T>(pub T);

impl<T: Display> Display for Size<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}{}{MARK}", self.0)
    }
}

impl Sizes {
    pub(super) fn are_fixed(&self) -> bool {
        *self == Self::Fixed
    }

    /// Whether a constant of the kernel, such as the divisor of a mean, has to be an argument.
    pub(super) fn vary_in(&self, number: Number, dtype: DType) -> bool {
        matches!(self, Self::Changing(stable) if !stable.contains(&(scalar_bits(number, dtype) as i64)))
    }

    /// The name of an entry, which shows its sizes in a profile if they are fixed.
    pub(super) fn entry(&self, kind: &str, sizes: fmt::Arguments) -> String {
        if self.are_fixed() { format!("{kind}_{sizes}") } else { kind.into() }
    }

    /// The finished text, and its arguments. Equal sizes share one, so the compiler still sees equal offsets.
    pub(super) fn finish(&self, draft: &str) -> (String, Vec<u64>) {
        let (mut text, mut arguments) = (String::with_capacity(draft.len()), Vec::new());
        for (at, piece) in draft.split(MARK).enumerate() {
            match (self, piece.parse::<i64>().ok().filter(|_| at % 2 == 1)) {
                (Self::Changing(stable), Some(value)) if value.unsigned_abs() > 1 && !stable.contains(&value) => {
                    let slot = arguments.iter().position(|&other| other == value as u64).unwrap_or(arguments.len());
                    arguments.extend((slot == arguments.len()).then_some(value as u64));
                    text += &format!("(({})n{slot})", if i32::try_from(value).is_ok() { "i32" } else { "i64" });
                }
                _ => text += piece,
            }
        }
        let parameters: String = (0..arguments.len()).map(|slot| format!(", u64 n{slot}")).collect();
        (text.replace(PARAMETERS, &parameters), arguments)
    }
}

/// A routine taken apart into what its sizes do not change, and the sizes.
pub struct Outline {
    /// Equal for routines that differ only in their sizes.
    pub family: u64,
    pub sizes: BTreeSet<i64>,
}

impl Outline {
    pub fn of_kernel(kernel: &Kernel) -> Self {
        let (mut family, mut sizes) =
            (FxHasher::default(), BTreeSet::from([kernel.kept as i64, kernel.reduced as i64]));
        for value in &kernel.values {
            (value.dtype, std::mem::discriminant(&value.expr), value.expr.operands()).hash(&mut family);
            match value.expr {
                Expr::Const(number) => sizes.extend([scalar_bits(number, value.dtype) as i64]),
                Expr::Gather { stride, bound, .. } => sizes.extend([stride as i64, bound as i64]),
                Expr::Map(op, _) => op.hash(&mut family),
                Expr::Reduce(op, _) => op.hash(&mut family),
                Expr::Scalar(_) | Expr::Index(_) | Expr::Load { .. } => {}
            }
        }
        kernel.stores.iter().for_each(|store| store.value.hash(&mut family));
        let loads = kernel.values.iter().filter_map(|value| value.expr.layout());
        let layouts = loads.chain(kernel.stores.iter().map(|store| &store.layout));
        let axes = layouts.flat_map(|layout| layout.kept.iter().chain(&layout.reduced));
        sizes.extend(axes.flat_map(|axis| [axis.extent as i64, axis.stride as i64]));
        Self { family: family.finish(), sizes }
    }

    pub fn of_scatter(scatter: &Scatter) -> Self {
        let &Scatter { outer, size, count, inner, per_element, combine, dtype, index } = scatter;
        let mut family = FxHasher::default();
        (per_element, combine, dtype, index).hash(&mut family);
        Self { family: family.finish(), sizes: [outer * inner, size, count, inner].map(|size| size as i64).into() }
    }
}
