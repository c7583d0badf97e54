//! Trains a character-level language model on a mesh, then prints a sample of what it writes.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use burn::optim::AdamWConfig;
use burn::prelude::*;
use burn_mesh::Mesh;
use burn_mesh_examples::batch::Batch;
use burn_mesh_examples::cli;
use burn_mesh_examples::models::Decoder;
use burn_mesh_examples::presets::{self, Size};
use burn_mesh_examples::sample::sample;
use burn_mesh_examples::text::{Corpus, SHAKESPEARE};
use burn_mesh_examples::train::{update, warm_cosine};
use clap::Parser;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use rand::{SeedableRng, rngs::StdRng};

const SEED: u64 = 1;
const STEPS_PER_LINE: usize = 10;
const SAMPLE_LENGTH: usize = 300;
/// The peak learning rate is this over the model's width, since wider models need smaller steps.
const RATE_TIMES_WIDTH: f64 = 0.4;

/// Trains a character-level language model on every GPU, or else on two CPU members.
///
/// BURN_MESH_MEMBERS, BURN_MESH_STRATEGY, BURN_MESH_PRECISION and BURN_MESH_MEMORY change the mesh.
#[derive(Parser)]
#[command(name = "train_gpt")]
struct Args {
    /// A UTF-8 text to learn [default: six plays by Shakespeare]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    #[arg(long, default_value = "gpt-mini", help = format!("One of {}", presets::names()))]
    model: String,
    /// How many batches to train on
    #[arg(long, value_name = "N", default_value_t = 1200)]
    steps: usize,
}

fn main() -> ExitCode {
    cli::exit(run(Args::parse()))
}

fn run(Args { text, model: name, steps }: Args) -> Result<()> {
    let size = Size::named(&name)?;
    let corpus = match text {
        Some(path) => Corpus::read(&path, size.seq)?,
        None => Corpus::new(SHAKESPEARE, size.seq)?,
    };
    let size = Size { vocab: corpus.vocab(), ..size };

    let mesh = Mesh::builder().fallback_members("cpu*2").read_env().build()?;
    let device = mesh.device().autodiff();
    for (index, member) in mesh.members().iter().enumerate() {
        writeln!(stdout(), "member {index}: {member}")?;
    }

    device.seed(SEED);
    let mut rng = StdRng::seed_from_u64(SEED);
    let mut model = Decoder::new(size, &device);
    let mut optimizer = AdamWConfig::new().with_beta_2(0.99).init();
    let (parameters, characters) = (model.num_params(), corpus.tokens().len());
    writeln!(stdout(), "training {name} ({parameters} parameters) on {characters} characters")?;

    // The bar hides itself where stderr is not a terminal.
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {eta} left")?;
    let bar = ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut logged_step, mut logged_at) = (0, Instant::now());
    for step in 1..=steps {
        let loss = model.loss(Batch::windows(corpus.tokens(), size, &mut rng, &device));
        let rate = warm_cosine(RATE_TIMES_WIDTH / size.width as f64, step, steps);
        model = update(model, &mut optimizer, rate, &loss);
        let loss: f32 = loss.try_into_scalar()?;

        bar.inc(1);
        if step == 1 || step == steps || step.is_multiple_of(STEPS_PER_LINE) {
            let speed = ((step - logged_step) * size.tokens_per_step()) as f64 / logged_at.elapsed().as_secs_f64();
            let peak = HumanBytes(mesh.stats().peak_bytes.into_iter().max().unwrap_or(0));
            bar.suspend(|| writeln!(stdout(), "step {step} loss {loss:.3}  {speed:.0} tokens/s  peak memory {peak}"))?;
            (logged_step, logged_at) = (step, Instant::now());
        }
    }
    drop(bar);

    let tokens = sample(&model, &corpus.tokens()[..size.seq], SAMPLE_LENGTH, &mut rng, &device)?;
    writeln!(stdout(), "\nsample:\n{}", corpus.decode(&tokens))?;
    Ok(())
}
