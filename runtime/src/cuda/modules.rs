//! Turns kernels into loaded code, and keeps sizes that change from compiling without end.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock, Weak};

use blake3::Hash;
use burn_mesh_kernel::cuda::{Outline, Sizes, Source};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::driver::{Context, Module};
use super::nvrtc::Nvrtc;
use crate::Error;
use crate::cache::DiskCache;

/// So many plans get a family's kernels with fixed sizes: enough for the first steps of training, its steady step,
/// a short last batch, and evaluation.
const FIXED_PLANS: usize = 6;
/// Past this many families, all are forgotten.
const MOST_FAMILIES: usize = 1 << 16;

/// Loaded once, by whichever thread asks first.
pub(super) type Shared = Arc<Loading>;
/// One thread fills it while others wait.
type Loading = OnceLock<Result<Module, Error>>;

/// What is known of the kernels that differ only in their sizes.
struct Family {
    /// How many plans have brought new sizes.
    plans: usize,
    stable: BTreeSet<i64>,
}

#[derive(Default)]
pub(super) struct Families(FxHashMap<u64, Family>);

impl Families {
    /// How to print the routines that are new in one plan.
    pub fn meet(&mut self, outlines: &[Option<Outline>]) -> Vec<Sizes> {
        if self.0.len() > MOST_FAMILIES {
            self.0.clear();
        }
        let mut seen = BTreeSet::new();
        for Outline { family, sizes } in outlines.iter().flatten() {
            let known = self.0.entry(*family).or_insert_with(|| Family { plans: 0, stable: sizes.clone() });
            known.plans += usize::from(seen.insert(family));
            known.stable.retain(|size| sizes.contains(size));
        }
        let sizes = |outline: &Option<Outline>| match outline.as_ref().map(|outline| &self.0[&outline.family]) {
            Some(family) if family.plans > FIXED_PLANS => Sizes::Changing(family.stable.clone()),
            _ => Sizes::Fixed,
        };
        outlines.iter().map(sizes).collect()
    }
}

pub(super) struct Modules {
    context: Arc<Context>,
    architecture: String,
    nvrtc: &'static Nvrtc,
    cubins: Arc<DiskCache>,
    /// By the hash of the text. Routines keep them alive.
    loaded: Mutex<FxHashMap<Hash, Weak<Loading>>>,
}

impl Modules {
    pub fn new(context: &Arc<Context>, cubins: Arc<DiskCache>) -> Result<Self, Error> {
        let (nvrtc, architecture) = (Nvrtc::get()?, context.architecture()?);
        Ok(Self { context: context.clone(), architecture, nvrtc, cubins, loaded: Mutex::default() })
    }

    /// The module of a source, and whether it had to be made.
    pub fn get(&self, source: &Source) -> (Shared, bool) {
        let shared = {
            let mut loaded = self.loaded.lock();
            if loaded.len() == loaded.capacity() {
                loaded.retain(|_, module| module.strong_count() > 0);
            }
            let slot = loaded.entry(blake3::hash(source.text.as_bytes())).or_default();
            let shared = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&shared);
            shared
        };
        let mut is_new = false;
        shared.get_or_init(|| {
            is_new = true;
            let key = [&*source.text, &self.architecture, &self.nvrtc.version()?];
            let cubin = self.cubins.get(&key, || self.nvrtc.compile(&source.text, &self.architecture))?;
            // SAFETY: the cache gives only what NVRTC made, whole.
            unsafe { Module::new(&self.context, &cubin, &source.launches) }
        });
        (shared, is_new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sizes_that_keep_changing_become_arguments() {
        let mut families = Families::default();
        let outline = |family, length| Some(Outline { family, sizes: [64, length].into() });
        for length in 100..100 + FIXED_PLANS as i64 {
            let sizes = families.meet(&[outline(1, length), outline(1, 2 * length), None]);
            assert!(sizes.iter().all(|sizes| *sizes == Sizes::Fixed));
        }
        assert_eq!(families.meet(&[outline(1, 7), outline(2, 7)]), [Sizes::Changing([64].into()), Sizes::Fixed]);
    }
}
