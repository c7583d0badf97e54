//! The speed of the bulk path between the host and a mesh.

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Result, ensure};
use burn::prelude::*;
use burn_mesh::Mesh;

use crate::{median, members};

const FLOATS_PER_MIB: usize = (1 << 20) / size_of::<f32>();
const TIMED_ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The size of the tensor in MiB
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(1..))]
    mib: u32,
}

pub fn run(Args { mib }: Args) -> Result<()> {
    let mesh = Mesh::auto()?;
    writeln!(stdout(), "{mib} MiB of f32 to and from {}", members(&mesh))?;
    let shape = [mib as usize, FLOATS_PER_MIB];

    // The first round allocates staging buffers and compiles.
    round_trip(&mesh, shape)?;
    let rounds = (0..TIMED_ROUNDS).map(|_| round_trip(&mesh, shape)).collect::<Result<Vec<_>>>()?;

    let gigabytes = f64::from(mib) * f64::from(1 << 20) / 1e9;
    for (index, name) in ["upload", "read", "read_into"].into_iter().enumerate() {
        let seconds = median(rounds.iter().map(|round| round[index]).collect());
        writeln!(stdout(), "{name:<10}{:>8.2} GB/s", gigabytes / seconds)?;
    }
    Ok(())
}

/// The seconds that an upload, a read, and a read into used memory take.
fn round_trip(mesh: &Mesh, shape: [usize; 2]) -> Result<[f64; 3]> {
    // The period is prime, so a piece that lands in the wrong place shows.
    let pattern = || (0..shape[0] * shape[1]).map(|index| (index % 1_000_003) as f32);
    let verify = |data: &TensorData| -> Result<()> {
        let doubled = pattern().map(|value| 2.0 * value);
        ensure!(data.as_slice::<f32>()?.iter().copied().eq(doubled), "the data came back changed");
        Ok(())
    };

    let data = TensorData::new(pattern().collect(), shape);
    let began = Instant::now();
    // An upload may wait on the host until something uses all of it.
    let tensor = mesh.upload::<2, Float>(data)? * 2.0;
    let _: f32 = tensor.clone().max().try_into_scalar()?;
    mesh.device().sync()?;
    let upload = began.elapsed();

    let began = Instant::now();
    let mut data = mesh.read(tensor.clone())?;
    let read = began.elapsed();
    verify(&data)?;

    data.as_mut_slice::<f32>()?.fill(-1.0);
    let began = Instant::now();
    let data = mesh.read_into(tensor, data)?;
    let read_into = began.elapsed();
    verify(&data)?;

    Ok([upload, read, read_into].map(|time| time.as_secs_f64()))
}
