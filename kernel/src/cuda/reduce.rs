//! The templates with reduced points. `Row` and `Column` differ only in the team that their shapes choose.

use super::body::Body;
use super::expr::{apply, constant};
use super::frame::{Frame, Pack};
use super::pointwise::store_kept;
use super::sizes::{Size, Sizes};
use super::team::Team;
use super::{Launch, Source, Target};
use crate::analysis::{Pass, Reduction};
use crate::{Expr, Kernel, Level, Template};

pub fn print(kernel: &Kernel, passes: &[Pass], target: &Target, sizes: &Sizes, source: &mut Source) {
    let team = Team::choose(kernel, passes, target, sizes.are_fixed());
    let template = if kernel.template == Template::Column { "column" } else { "row" };
    let name = sizes.entry(template, format_args!("{}x{}", kernel.kept, kernel.reduced));

    let mut stage = Stage::new(kernel, sizes, team);
    if team.resident {
        stage.load_row();
    }
    passes.iter().for_each(|pass| stage.pass(pass));
    if team.parts == 1 {
        return stage.store_and_finish(source, name);
    }
    let reductions = &passes[0].reductions;
    stage.declare_partials(reductions, team.parts);
    for Reduction { value, .. } in reductions {
        let slot = format!("partials{value}[(u64)blockIdx.y * {} + k + e]", Size(kernel.kept));
        let total = stage.body.value(*value);
        stage.body.line(format!("if (leads) {} {slot} = {total};", stage.kept.each_lane()));
    }
    stage.finish(source, name.clone());

    if kernel.kept_stores().next().is_some() {
        let mut stage = Stage::new(kernel, sizes, Team::for_totals(kernel, team.parts));
        stage.combine_partials(reductions, team.parts);
        stage.store_and_finish(source, name + "_totals");
    }
}

/// One entry. Its threads all run to the end, since they meet in shuffles and barriers.
struct Stage<'a> {
    body: Body<'a>,
    team: Team,
    /// The frames of kept and of full values.
    kept: Frame,
    full: Frame,
}

impl<'a> Stage<'a> {
    fn new(kernel: &'a Kernel, sizes: &'a Sizes, team: Team) -> Self {
        let Team { pack, packs, across, down, .. } = team;
        let (width, size) = (team.kept_width(), across * down);
        let mut body = Body::new(kernel, sizes);
        body.line(format!(
            "const Position place = (Position)blockIdx.x * {} + threadIdx.x / {size} * {across} + threadIdx.x % {across};",
            team.block_threads() / down
        ));
        body.line(format!("const u32 rank = threadIdx.x % {size} / {across};"));
        body.line(format!("const bool live = place < {}, leads = live && rank == 0;", Size(kernel.kept / width)));
        body.line(format!("const Position k = live ? place * {width} : 0;"));
        let kept = Frame { pack: Pack { width, ..Pack::SINGLE }, kept: "k", guard: "leads", ..Frame::POINT };
        Self { body, team, kept, full: Frame { pack, packs, kept: "k", reduced: "r[u]", guard: "live && ok[u]" } }
    }

    fn store_and_finish(mut self, source: &mut Source, entry: String) {
        store_kept(&mut self.body, self.kept);
        self.finish(source, entry);
    }

    fn finish(self, source: &mut Source, entry: String) {
        let launch =
            Launch::new(entry, [self.team.blocks(self.body.kernel), self.team.parts], self.team.block_threads());
        self.body.finish(source, launch, false);
    }

    /// Starts all loads that belong to this row alone, so that no later pass waits for memory.
    fn load_row(&mut self) {
        let kernel = self.body.kernel;
        place_packs(&mut self.body, self.team, "rank", "0", &Size(kernel.reduced / self.team.pack.width).to_string());
        let own = |&id: &usize| matches!(&kernel.values[id].expr, Expr::Load { layout, .. } if !layout.kept.is_empty());
        self.body.compute((0..kernel.values.len()).filter(own), Level::Full, self.full);
        self.body.compute((0..kernel.values.len()).filter(own), Level::Kept, self.kept);
    }

    fn pass(&mut self, pass: &Pass) {
        let (team, full, reduced) = (self.team, self.full, self.body.kernel.reduced);
        self.body.compute(pass.roots(), Level::Kept, self.kept);
        self.start_totals(&pass.reductions);
        let (width, shift) = (team.reduced_width(), team.pack.shift);
        if team.resident {
            visit(&mut self.body, pass, full);
        } else if shift == 0 && reduced % width == 0 {
            each_round(&mut self.body, team, "0", &Size(reduced / width).to_string(), |body| visit(body, pass, full));
        } else {
            let (reduced, shift) = (Size(reduced), Size(shift));
            self.body.block("", |body| {
                body.line(format!(
                    "const Position head = (0 - k * {shift}) % {width}, count = ({reduced} - head) / {width};"
                ));
                each_round(body, team, "head", "count", |body| visit(body, pass, full));
                // The few points before the first pack and after the last.
                body.block(format!("if (blockIdx.y == 0 && rank < {reduced} - count * {width})"), |body| {
                    body.line(format!("const Position edge = rank < head ? rank : rank + count * {width};"));
                    visit(body, pass, Frame { kept: "k", reduced: "edge", guard: "live", ..Frame::POINT });
                });
            });
        }
        self.finish_totals(&pass.reductions);
    }

    fn start_totals(&mut self, reductions: &[Reduction]) {
        for &Reduction { value, op, .. } in reductions {
            let dtype = self.body.kernel.values[value].dtype;
            let combined = apply(op.map(), dtype, dtype, &["a", "b"]);
            self.body.line(format!("auto op{value} = []({dtype} a, {dtype} b) -> {dtype} {{ return {combined}; }};"));
            let (width, identity) = (self.kept.pack.width, constant(op.identity(dtype), dtype));
            self.body.line(format!("{dtype} total{value}[{width}]; EACH(e, {width}) total{value}[e] = {identity};"));
        }
    }

    fn finish_totals(&mut self, reductions: &[Reduction]) {
        let (Team { across, down, .. }, varies) = (self.team, self.kept.pack.width > 1);
        for &Reduction { value, .. } in reductions {
            let total =
                format!("across<{across}, {down}>(total{value}[{}], op{value})", if varies { "e" } else { "0" });
            self.body.define(value, self.kept, varies, &total);
        }
    }

    /// Gives each reduction an array of `[parts, kept]` totals in the workspace.
    fn declare_partials(&mut self, reductions: &[Reduction], parts: usize) {
        let (kernel, mut offset) = (self.body.kernel, 0);
        for &Reduction { value, .. } in reductions {
            let dtype = kernel.values[value].dtype;
            self.body.line(format!("{dtype}* partials{value} = ({dtype}*)(workspace + {});", Size(offset)));
            offset += (parts * kernel.kept * dtype.size()).next_multiple_of(size_of::<u64>());
        }
    }

    fn combine_partials(&mut self, reductions: &[Reduction], parts: usize) {
        let (kept, each_pack) = (Size(self.body.kernel.kept), self.full.each_pack());
        self.declare_partials(reductions, parts);
        self.start_totals(reductions);
        each_round(&mut self.body, self.team, "0", &Size(parts).to_string(), |body| {
            for Reduction { value, .. } in reductions {
                let partial = format!("auto partial = partials{value}[(u64)r[u] * {kept} + k];");
                body.line(format!(
                    "{each_pack} {{ {partial} if (ok[u]) *total{value} = op{value}(*total{value}, partial); }}"
                ));
            }
        });
        self.finish_totals(reductions);
    }
}

/// Loops over this thread's share of `count` packs, the first of which starts at `head`.
fn each_round(body: &mut Body, team: Team, head: &str, count: &str, round: impl FnOnce(&mut Body)) {
    let (step, all) = (team.down * team.packs, Size(team.down * team.packs * team.parts));
    body.line("#pragma unroll 1");
    body.block(format!("for (Position at = blockIdx.y * {step} + rank; at < {count}; at += {all})"), |body| {
        place_packs(body, team, "at", head, count);
        round(body);
    });
}

/// Defines `r` and `ok` for the packs from `first` on. A pack beyond the end loads the first pack of the row.
fn place_packs(body: &mut Body, team: Team, first: &str, head: &str, count: &str) {
    let (packs, width, pack) = (team.packs, team.reduced_width(), format!("({first} + u * {})", team.down));
    body.line(format!("bool ok[{packs}]; EACH(u, {packs}) ok[u] = {pack} < {count};"));
    body.line(format!("Position r[{packs}]; EACH(u, {packs}) r[u] = {head} + (ok[u] ? {pack} * {width} : 0);"));
}

/// Does a pass's work on the points of a frame.
fn visit(body: &mut Body, pass: &Pass, frame: Frame) {
    body.compute(pass.roots(), Level::Full, frame);
    let (each_pack, width, guard) = (frame.each_pack(), frame.pack.width, frame.guard);
    for &Reduction { value, operand, .. } in &pass.reductions {
        let (lane, dtype) = (body.value(operand), body.kernel.values[value].dtype);
        let action = if frame.pack.along_kept {
            format!("EACH(e, {width}) total{value}[e] = op{value}(total{value}[e], {lane});")
        } else {
            // A pack is combined by itself first, which shortens the chain of roundings.
            let pack = format!("{dtype} pack; EACH(e, {width}) pack = e ? op{value}(pack, {lane}) : {lane};");
            format!("{{ {pack} *total{value} = op{value}(*total{value}, pack); }}")
        };
        body.line(format!("{each_pack} if ({guard}) {action}"));
    }
    pass.stores.iter().for_each(|store| body.store(store, frame));
}
