//! The time that it takes to plan a training step for a mesh far larger than this one.

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Result, ensure};
use burn::optim::AdamWConfig;
use burn_mesh::Mesh;
use burn_mesh_examples::batch::Batch;
use burn_mesh_examples::models::Decoder;
use burn_mesh_examples::presets::{Family, Size};
use burn_mesh_examples::train::update;
use rand::{SeedableRng, rngs::StdRng};

#[derive(clap::Args)]
pub struct Args {
    /// The depth of a Llama with the width of Llama 3 70B
    #[arg(long, value_name = "N", default_value_t = 80, value_parser = clap::value_parser!(u16).range(1..))]
    layers: u16,
    /// The members to plan for. The batch has one sequence for each
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..))]
    members: u16,
    /// The memory of each, in GiB
    #[arg(long, value_name = "N", default_value_t = 80)]
    gib: u16,
}

pub fn run(args: Args) -> Result<()> {
    let (layers, members) = (args.layers.into(), args.members.into());
    let size =
        Size { family: Family::Llama, batch: members, seq: 2048, width: 8192, heads: 64, layers, vocab: 128_256 };
    // Weights are made only once a plan runs, and under this cap none does.
    let mesh = Mesh::builder().read_env().memory(64 << 20).build()?;
    let device = mesh.device().autodiff();
    let model = Decoder::new(size, &device);
    let loss = model.loss(Batch::windows(&vec![0; 2 * size.seq], size, &mut StdRng::seed_from_u64(0), &device));
    let mut optimizer = AdamWConfig::new().init();
    let _model = update(model, &mut optimizer, 3e-4, &loss);
    ensure!(loss.try_into_data().is_err(), "the step was only to be traced");

    let began = Instant::now();
    let plan = mesh.explain_for(members, u64::from(args.gib) << 30)?;
    writeln!(stdout(), "{}\nplanned {layers} layers in {:.2?}", plan.trim_end(), began.elapsed())?;
    Ok(())
}
