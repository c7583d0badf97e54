//! The text form of plans, which snapshots show.

use std::fmt::{self, Display, Formatter};

use burn_mesh_ir::Op;
use burn_mesh_kernel::{Expr, Kernel};

use crate::{Address, Base, Plan, Program, Routine, Step, Stored};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

impl Display for Stored {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.placement)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.base {
            Base::Input(slot) => write!(f, "in{slot}")?,
            Base::Output(slot) => write!(f, "out{slot}")?,
            Base::Arena => return write!(f, "@{}", self.offset),
        }
        if self.offset == 0 { Ok(()) } else { write!(f, "+{}", self.offset) }
    }
}

impl Display for Routine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fused(Kernel { template, kept, reduced, values, .. }) => {
                let ops = values.iter().filter_map(|value| match &value.expr {
                    Expr::Map(op, _) => Some(format!("{op:?}")),
                    Expr::Reduce(op, _) => Some(format!("reduce_{op:?}")),
                    Expr::Gather { .. } => Some("gather".into()),
                    _ => None,
                });
                f.write_str(&format!("{template:?} {kept}x{reduced} [{}]", list(ops)).to_lowercase())
            }
            Self::Matmul(matmul) => {
                write!(f, "matmul {}x{}x{} {}->{}", matmul.m, matmul.n, matmul.k, matmul.input, matmul.output)?;
                matmul.batch.iter().try_for_each(|level| write!(f, " x{}", level.extent))
            }
            Self::Convolution(it) => {
                write!(f, "{} {} of {:?}", Op::Conv(it.conv.clone().into()), it.dtype, &it.shapes[..2])
            }
            Self::Scatter(s) => write!(f, "scatter {}x{}x{} into {}", s.outer, s.count, s.inner, s.size),
        }
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let in_place = self.takes_over.iter().enumerate().filter_map(|(o, i)| Some(format!("out{o}=in{}", (*i)?)));
        writeln!(f, "arena {} bytes, in place [{}]", self.arena_bytes, list(in_place))?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Launch { routine, addresses, .. } => writeln!(f, "  {} {}", self.routines[*routine], list(addresses)),
            Step::Start(collective) => {
                let parts = collective
                    .parts
                    .iter()
                    .map(|p| format!("{}[{}]:{}->{}", p.dtype, p.rows * p.width, p.source, p.target));
                writeln!(f, "  start {} among [{}] {}", collective.kind, list(&collective.group), list(parts))
            }
            Step::Wait(token) => writeln!(f, "  wait {token}"),
            Step::Ready(output) => writeln!(f, "  ready out{output}"),
        })
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.inputs.iter().enumerate().try_for_each(|(slot, stored)| writeln!(f, "in{slot}: {stored}"))?;
        self.outputs.iter().enumerate().try_for_each(|(slot, stored)| writeln!(f, "out{slot}: {stored}"))?;
        self.programs.iter().enumerate().try_for_each(|(member, program)| write!(f, "member {member}: {program}"))
    }
}
