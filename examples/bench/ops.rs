//! The time of single ops and small programs, from the call until the device is idle. `benchmarks/torch_ops.py` has
//! the same ones.

use std::io::{Write, stdout};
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
    ("transpose", |it| it.x.transpose()),
    ("flip", |it| it.x.flip([1])),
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
        let [x, y] = [(); 2].map(|()| Tensor::<2>::random([rows, columns], Distribution::Normal(0.0, 1.0), &device));
        let numbers = Tensor::<1, Int>::random([rows], Distribution::Uniform(0.0, rows as f64), &device);
        // Random tensors are drawn by the first work that uses them.
        let _: f32 = (x.clone().sum() + y.clone().sum() + numbers.clone().float().sum()).try_into_scalar()?;
        let operands = Operands { x, y, rows: numbers };
        for (name, program) in PROGRAMS {
            let round = |_| {
                let began = Instant::now();
                let _result = program(operands.clone());
                device.sync()?;
                Ok(began.elapsed().as_secs_f64() * 1e3)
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
