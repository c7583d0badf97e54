//! Named decoder sizes.

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Learned positions, layer norm and GELU.
    Gpt,
    /// Rotary positions, RMS norm, grouped keys and SwiGLU.
    Llama,
}

/// The shape of a decoder and of its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub family: Family,
    pub batch: usize,
    pub seq: usize,
    pub width: usize,
    pub heads: usize,
    pub layers: usize,
    pub vocab: usize,
}

use Family::{Gpt, Llama};

/// For tests.
pub const GPT_TINY: Size = Size { family: Gpt, batch: 6, seq: 12, width: 16, heads: 2, layers: 2, vocab: 67 };
/// For tests.
pub const LLAMA_TINY: Size = Size { family: Llama, batch: 6, seq: 12, width: 32, heads: 8, layers: 2, vocab: 67 };

const PRESETS: [(&str, Size); 7] = [
    ("gpt-tiny", GPT_TINY),
    ("llama-tiny", LLAMA_TINY),
    // These learn to spell on a laptop's CPU.
    ("gpt-mini", Size { family: Gpt, batch: 16, seq: 64, width: 96, heads: 4, layers: 3, vocab: 128 }),
    ("llama-mini", Size { family: Llama, batch: 16, seq: 64, width: 96, heads: 4, layers: 3, vocab: 128 }),
    // The benchmark models, as the peers in `benchmarks/` define them.
    ("gpt-small", Size { family: Gpt, batch: 16, seq: 256, width: 384, heads: 6, layers: 6, vocab: 8192 }),
    ("gpt2", Size { family: Gpt, batch: 16, seq: 1024, width: 768, heads: 12, layers: 12, vocab: 50304 }),
    ("llama-1b", Size { family: Llama, batch: 4, seq: 2048, width: 2048, heads: 32, layers: 16, vocab: 128256 }),
];

/// The presets' names, as a list for people to read.
pub fn names() -> String {
    PRESETS.map(|(name, _)| name).join(", ")
}

impl Size {
    pub fn named(name: &str) -> Result<Self> {
        let preset = PRESETS.iter().find(|preset| preset.0 == name);
        preset.map(|preset| preset.1).with_context(|| format!("unknown model {name:?}: choose one of {}", names()))
    }

    pub fn tokens_per_step(&self) -> usize {
        self.batch * self.seq
    }
}
