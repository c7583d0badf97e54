//! The time of a training step: AdamW on random batches, with the loss read on the host every step.

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Result, ensure};
use burn::prelude::*;
use burn_mesh::Mesh;
use burn_mesh_examples::presets;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::workload::{RESNET, Workload};
use crate::{median, members, peak};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, help = format!("One of {}, {RESNET}", presets::names()))]
    model: Option<String>,
    /// Sequences or images in a step [default: the model's own]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Steps to run. The median of the later half is reported
    #[arg(long, value_name = "N", default_value_t = 30)]
    steps: usize,
    /// Run on Burn's own flex backend, without a mesh
    #[arg(long)]
    flex: bool,
    /// The peak rate of the whole mesh, for MFU [default: looked up by the GPU's name]
    #[arg(long, value_name = "TFLOPS")]
    peak_tflops: Option<f64>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

struct Timing {
    /// From before the model exists until its first loss is on the host.
    first_step_s: f64,
    step_s: f64,
    launches_per_step: f64,
    loss: f32,
}

/// One figure, as JSON holds it and as people read it.
struct Figure {
    key: &'static str,
    value: Value,
    label: &'static str,
    text: String,
}

impl Figure {
    fn plain(key: &'static str, label: &'static str, value: impl ToString + Into<Value>) -> Self {
        Self { key, label, text: value.to_string(), value: value.into() }
    }

    fn real(key: &'static str, label: &'static str, value: f64, decimals: usize, unit: &str) -> Self {
        Self { key, label, text: format!("{value:.decimals$}{unit}"), value: json!(value) }
    }

    fn gib(key: &'static str, label: &'static str, bytes_per_member: &[u64]) -> Self {
        let bytes = bytes_per_member.iter().copied().max().unwrap_or(0);
        Self { key, label, text: HumanBytes(bytes).to_string(), value: json!(bytes as f64 / f64::from(1 << 30)) }
    }
}

pub fn run(args: Args) -> Result<()> {
    let name = args.model.unwrap_or_default();
    let workload = Workload::named(&name, args.batch)?;
    ensure!(args.steps >= 3, "--steps must be 3 or more, since the earlier half only warms up");
    ensure!(args.peak_tflops.is_none_or(|peak| peak > 0.0), "--peak-tflops must be above zero");

    let mesh = if args.flex { None } else { Some(Mesh::auto()?) };
    let mesh = mesh.as_ref();
    let timing = time(workload, args.steps, mesh)?;
    let (items, [key, label]) = workload.items();

    let mut figures = vec![
        Figure::plain("model", "model", name),
        Figure::plain("batch", "batch", workload.batch()),
        Figure::plain("mode", "backend", mesh.map_or("flex".into(), |mesh| format!("mesh {}", mesh.precision()))),
        Figure::plain("gpu", "members", mesh.map_or("cpu".into(), members)),
        Figure::real("step_ms", "step time", timing.step_s * 1e3, 2, " ms"),
        Figure::real(key, label, items as f64 / timing.step_s, 0, ""),
        Figure::real("first_step_s", "first step", timing.first_step_s, 2, " s"),
        Figure::real("loss", "last loss", timing.loss.into(), 3, ""),
    ];
    if let Some(peak) = args.peak_tflops.or_else(|| peak::tflops(mesh?)) {
        let share = workload.flops() / timing.step_s / (peak * 1e12);
        figures.push(Figure::real("mfu_percent", "MFU", share * 100.0, 1, &format!("% of {peak} TFLOP/s")));
    }
    if let Some(stats) = mesh.map(Mesh::stats) {
        figures.extend([
            // The peers report what their pools reserved.
            Figure::gib("peak_gib", "peak memory reserved", &stats.peak_reserved_bytes),
            Figure::gib("peak_in_use_gib", "peak memory in use", &stats.peak_bytes),
            Figure::plain("compilations", "compilations", stats.compilations),
            Figure::real("launches_per_step", "launches per step", timing.launches_per_step, 0, ""),
            Figure::plain("host_fallbacks", "host fallbacks", stats.host_fallbacks),
        ]);
    }

    if args.json {
        writeln!(stdout(), "{}", Value::from_iter(figures.into_iter().map(|figure| (figure.key, figure.value))))?;
    } else {
        figures.iter().try_for_each(|Figure { label, text, .. }| writeln!(stdout(), "{label:<22}{text}"))?;
    }
    Ok(())
}

/// Trains on the mesh, or on flex without one.
fn time(workload: Workload, steps: usize, mesh: Option<&Mesh>) -> Result<Timing> {
    let device = mesh.map_or_else(Device::flex, Mesh::device).autodiff();
    let began = Instant::now();
    let mut step = workload.start(device.clone());
    let (mut ends, mut launches, mut last_loss) = (Vec::new(), Vec::new(), f32::NAN);
    for _ in 0..steps {
        last_loss = step().try_into_scalar()?;
        ends.push(began.elapsed().as_secs_f64());
        launches.push(mesh.map_or(0, |mesh| mesh.stats().launches) as f64);
    }
    // A failure in the last update would otherwise go unseen.
    device.sync()?;

    let per_step = |totals: &[f64]| median(totals[steps / 2..].windows(2).map(|pair| pair[1] - pair[0]).collect());
    Ok(Timing {
        first_step_s: ends[0],
        step_s: per_step(&ends),
        launches_per_step: per_step(&launches),
        loss: last_loss,
    })
}
