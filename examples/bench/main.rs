//! Times training steps as the peers in `benchmarks/` do, single ops, transfers between the host and a mesh, or planning.

mod ops;
mod peak;
mod planning;
mod training;
mod transfer;
mod workload;

use std::process::ExitCode;

use burn_mesh::Mesh;
use burn_mesh_examples::cli;
use clap::{Parser, Subcommand};

/// Times training on the mesh that the BURN_MESH_* variables describe.
#[derive(Parser)]
#[command(name = "bench", args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    training: training::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Times single ops and small programs
    Ops(ops::Args),
    /// Times bulk uploads and reads
    Transfer(transfer::Args),
    /// Times the planning of a large model for many members
    Plan(planning::Args),
}

fn main() -> ExitCode {
    let args = Args::parse();
    cli::exit(match args.command {
        Some(Command::Ops(args)) => ops::run(args),
        Some(Command::Transfer(args)) => transfer::run(args),
        Some(Command::Plan(args)) => planning::run(args),
        None => training::run(args.training),
    })
}

/// The members, as a list for people to read.
fn members(mesh: &Mesh) -> String {
    mesh.members().iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// The median of one value or more.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
