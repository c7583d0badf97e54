//! Random programs give flex's values and gradients.
//!
//! `MESH_TEST_SEEDS=100..200` runs other programs than the usual ones.

mod generate;
mod machine;
mod op;
mod stable;

use std::ops::Range;

use burn::prelude::*;
use burn_mesh_tests::layout::Layout;
use burn_mesh_tests::scenarios;

use generate::generate;
use machine::Machine;
use op::Op;

scenarios!(CPUS: random_programs_agree_with_flex);

const SEEDS: Range<u64> = 0..40;
/// Relative to a tensor's largest element, or to 1 if that is larger.
const TOLERANCE: f64 = 3e-4;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("MESH_TEST_SEEDS") else { return SEEDS };
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.expect("MESH_TEST_SEEDS is a range such as 100..200")
}

/// Prints itself if the test fails, in whatever way, while it lives.
struct Program {
    seed: u64,
    ops: Vec<Op>,
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("MESH_TEST_SEEDS={}..{} runs this program alone:", self.seed, self.seed + 1);
            self.ops.iter().enumerate().for_each(|(index, op)| println!("{index:>4}: {op:?}"));
        }
    }
}

fn random_programs_agree_with_flex(layout: Layout) {
    agree_with_flex(layout, seeds());
}

pub fn agree_with_flex(layout: Layout, seeds: Range<u64>) {
    let mesh = layout.open();
    for seed in seeds {
        let program = Program { seed, ops: generate(seed) };
        let [expected, found] = [Device::flex(), mesh.device()].map(|device| Machine::run(&program.ops, device));
        assert_eq!(found.len(), expected.len());
        for ((what, found), (_, expected)) in found.iter().zip(&expected) {
            let bound = TOLERANCE * expected.iter().fold(1.0, |most, x| x.abs().max(most));
            let close =
                found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= bound);
            assert!(close, "{what} differs\n    mesh: {found:.5?}\n    flex: {expected:.5?}");
        }
    }
}
