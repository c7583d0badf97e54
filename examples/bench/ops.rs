//! The time of single ops and small programs. `benchmarks/torch_ops.py` has the same ones.

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result};
use burn::prelude::*;
use burn::tensor::activation::{gelu, log_softmax, relu, sigmoid, softmax};
use burn::tensor::module::{avg_pool2d, interpolate, max_pool2d};
use burn::tensor::ops::{AvgPoolOptions, InterpolateMode, InterpolateOptions, MaxPoolOptions, PadMode};
use burn::tensor::{DType, Distribution, IndexingUpdateOp};
use burn_mesh::Mesh;
use serde_json::json;

use crate::median;

const WARM_UP_ROUNDS: usize = 2;
const TIMED_ROUNDS: usize = 7;

#[derive(clap::Args)]
pub struct Args {
    /// Sizes of the f32 matrices
    #[arg(value_name = "ROWSxCOLUMNS", default_values = ["64x64", "4099x8191", "16384x16384"], value_parser = size)]
    sizes: Vec<[usize; 2]>,
    /// Calls, each on operands of its own, before each wait for the device. They share the time of that wait
    #[arg(long, value_name = "N", default_value = "8")]
    calls: NonZeroUsize,
    /// Print one line of JSON for each
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> Result<[usize; 2]> {
    let extent = |text: &str| text.parse().ok().filter(|&extent| extent >= 8);
    let size = text.split_once('x').and_then(|(rows, columns)| Some([extent(rows)?, extent(columns)?]));
    size.context("give two extents of 8 or more, such as 64x128")
}

#[derive(Clone)]
struct Operands {
    x: Tensor<2>,
    y: Tensor<2>,
    /// One random row number for each row.
    rows: Tensor<1, Int>,
}

impl Operands {
    fn draw(shape: [usize; 2], device: &Device) -> Result<Self> {
        let [x, y] = [(); 2].map(|()| Tensor::<2>::random(shape, Distribution::Normal(0.0, 1.0), device));
        let rows = Tensor::<1, Int>::random([shape[0]], Distribution::Uniform(0.0, shape[0] as f64), device);
        // Random tensors are drawn by the first work that uses them.
        let _: f32 = (x.clone().sum() + y.clone().sum() + rows.clone().float().sum()).try_into_scalar()?;
        Ok(Self { x, y, rows })
    }
}

fn on_planes(x: Tensor<2>, op: impl Fn(Tensor<4>) -> Tensor<4>) -> Tensor<2> {
    op(x.unsqueeze()).flatten(0, 2)
}

#[allow(clippy::type_complexity)]
const PROGRAMS: [(&str, fn(Operands) -> Tensor<2>); 26] = [
    ("add", |it| it.x + it.y),
    ("add a row", |it| it.x + it.y.narrow(0, 0, 1)),
    ("exp", |it| it.x.exp()),
    ("relu", |it| relu(it.x)),
    ("gelu", |it| gelu(it.x)),
    ("gated sum", |it| sigmoid(it.x.clone()) * it.y + it.x),
    ("cast", |it| it.x.cast(DType::BF16)),
    ("mask", |it| it.x.mask_fill(it.y.lower_elem(0.0), 0.0)),
    // Alone, these two are views and take no time.
    ("add a transpose", |it| it.x.clone().transpose() + it.y.reshape(it.x.transpose().dims())),
    ("add a flip", |it| it.x.flip([1]) + it.y),
    ("concatenate", |it| Tensor::cat(vec![it.x, it.y], 1)),
    ("pad", |it| it.x.pad([(1, 1), (1, 1)], PadMode::Constant(0.0))),
    ("sum", |it| it.x.sum().unsqueeze()),
    ("sum rows", |it| it.x.sum_dim(1)),
    ("sum columns", |it| it.x.sum_dim(0)),
    ("argmax", |it| it.x.argmax(1).float()),
    ("variance", |it| it.x.var(1)),
    ("softmax", |it| softmax(it.x, 1)),
    ("log softmax of columns", |it| log_softmax(it.x, 0)),
    ("select rows", |it| it.x.select(0, it.rows)),
    ("add to rows", |it| it.x.select_assign(0, it.rows, it.y, IndexingUpdateOp::Add)),
    ("cumsum", |it| it.x.cumsum(1)),
    ("top 5", |it| it.x.topk(5, 1)),
    ("max pool", |it| on_planes(it.x, |x| max_pool2d(x, MaxPoolOptions::new([2, 2])))),
    ("average pool", |it| on_planes(it.x, |x| avg_pool2d(x, AvgPoolOptions::new([2, 2])))),
    ("resize", |it| {
        let half = it.x.dims().map(|extent| extent / 2);
        on_planes(it.x, |x| interpolate(x, InterpolateOptions::new(InterpolateMode::Bilinear).with_output_size(half)))
    }),
];

pub fn run(args: Args) -> Result<()> {
    let device = Mesh::auto()?.device();
    for [rows, columns] in args.sizes {
        let operands = (0..args.calls.get()).map(|_| Operands::draw([rows, columns], &device));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        for (name, program) in PROGRAMS {
            let round = |_| {
                let began = Instant::now();
                let _results: Vec<_> = operands.iter().cloned().map(program).collect();
                device.sync()?;
                Ok(began.elapsed().as_secs_f64() * 1e3 / operands.len() as f64)
            };
            let rounds = (0..WARM_UP_ROUNDS + TIMED_ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
            let (size, ms) = (format!("{rows}x{columns}"), median(rounds[WARM_UP_ROUNDS..].into()));
            if args.json {
                writeln!(stdout(), "{}", json!({ "op": name, "size": size, "ms": ms }))?;
            } else {
                writeln!(stdout(), "{name:<24}{size:>12}{ms:>10.3} ms")?;
            }
        }
    }
    Ok(())
}
