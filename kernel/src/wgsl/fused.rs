//! The templates. `Row` and `Column` differ only in the team that their shapes choose.

use burn_mesh_ir::{DType, ReduceOp};

use super::body::{Body, Pack};
use super::expr::{apply, lane};
use super::shader::Shader;
use super::view::{Usage, View};
use super::{Launch, Place, THREADS, Target};
use crate::analysis::{Pass, Reduction, coalesce};
use crate::{Axis, Expr, Kernel, Layout, Level, Pointer, Store, Value};

/// Threads side by side on a column's kept points: enough to use all that memory sends them.
const MOST_ACROSS: usize = 16;
/// A thread takes so many packs before more threads share the work.
const PACKS_PER_THREAD: usize = 4;
/// These workgroups are lighter than those of a product, so more of them fit.
const LIGHT_PER_HEAVY: usize = 4;

/// The launches of a fused kernel.
pub fn fused(kernel: &Kernel, target: &Target) -> Vec<Launch> {
    launches(kernel, &(0..kernel.pointers.len()).map(Place::Address).collect::<Vec<_>>(), target)
}

/// The same, where the kernel's pointers lead to `places`.
pub(super) fn launches(kernel: &Kernel, places: &[Place], target: &Target) -> Vec<Launch> {
    let passes = kernel.passes();
    if passes.is_empty() {
        return vec![pointwise(kernel, places)];
    }
    let pack = Pack::choose(kernel, kernel.runs_along_kept());
    let team = Team::choose(kernel, &passes, pack, target);
    let mut body = Body::new(kernel, places, pack, team.groups * team.parts);
    team.place(&mut body);
    passes.iter().for_each(|pass| team.pass(&mut body, pass));
    let rounds = passes.len() * (kernel.reduced / pack.reduced_width()).div_ceil(team.down * team.parts);
    body.shader.line("if !live || rank != 0u { return; }");
    if team.parts == 1 {
        store_kept(&mut body);
        return vec![body.shader.finish(rounds)];
    }

    let (mut places, mut used) = (places.to_vec(), 0);
    for &Reduction { value, .. } in &passes[0].reductions {
        let (dtype, count) = (kernel.values[value].dtype, team.parts * kernel.kept);
        let usage = Usage { is_vector: false, is_written: true };
        let view = View::new(&mut body.shader, Place::Workspace(used), dtype, 0..count as isize, usage);
        let kept = body.shader.count(kernel.kept);
        for lane in 0..pack.kept_width() {
            let total = body.value(value, lane);
            body.shader.line(format!("{}(part * {kept} + k + {lane}u, {total});", view.store));
        }
        places.push(Place::Workspace(used));
        used += (count * dtype.size()).next_multiple_of(16);
    }
    let mut all = vec![body.shader.finish(rounds)];
    if kernel.kept_stores().next().is_some() {
        let totals = totals(kernel, &passes[0].reductions, team.parts);
        all.extend(launches(&totals, &places, &Target { workspace_bytes: 0, ..*target }));
    }
    all
}

fn pointwise(kernel: &Kernel, places: &[Place]) -> Launch {
    let pack = Pack::choose(kernel, true);
    let packs = kernel.kept / pack.width;
    let mut body = Body::new(kernel, places, pack, packs.div_ceil(THREADS));
    let packs = body.shader.count(packs);
    body.shader.line(format!("if group * {THREADS}u + thread >= {packs} {{ return; }}"));
    body.shader.line(format!("let k = (group * {THREADS}u + thread) * {}u;", pack.width));
    store_kept(&mut body);
    body.shader.finish(0)
}

/// Prints the stores that happen once per kept point, after all their loads.
fn store_kept(body: &mut Body) {
    let kernel = body.kernel;
    body.compute(kernel.kept_stores().map(|store| store.value), Level::Kept);
    kernel.kept_stores().for_each(|store| body.store(store));
}

/// The second stage: the kept stores, with each reduction over the `[parts, kept]` totals at a further pointer.
fn totals(kernel: &Kernel, reductions: &[Reduction], parts: usize) -> Kernel {
    let needed = kernel.needed(kernel.kept_stores().map(|store| store.value));
    let (mut values, mut ids) = (Vec::new(), Vec::new());
    for (id, Value { dtype, expr }) in kernel.values.iter().enumerate() {
        let mut expr = expr.clone();
        match &mut expr {
            _ if !needed[id] => {}
            Expr::Reduce(_, operand) => {
                let axes = |extent, stride| coalesce([Axis { extent, stride }]).into_iter().collect();
                let layout = Layout { kept: axes(kernel.kept, 1), reduced: axes(parts, kernel.kept as isize) };
                let pointer = kernel.pointers.len() + reductions.iter().take_while(|it| it.value != id).count();
                *operand = values.len();
                values.push(Value { dtype: *dtype, expr: Expr::Load { pointer, layout } });
            }
            Expr::Gather { index, .. } => *index = ids[*index],
            Expr::Map(_, operands) => operands.iter_mut().for_each(|operand| *operand = ids[*operand]),
            _ => {}
        }
        ids.push(values.len());
        values.extend(needed[id].then_some(Value { dtype: *dtype, expr }));
    }
    let partials = reductions.iter().map(|it| Pointer { dtype: kernel.values[it.value].dtype, align: 16 });
    Kernel {
        reduced: parts,
        pointers: kernel.pointers.iter().copied().chain(partials).collect(),
        values,
        stores: kernel.kept_stores().map(|store| Store { value: ids[store.value], ..store.clone() }).collect(),
        ..kernel.clone()
    }
}

/// A team is `across` threads side by side on kept points, times `down` threads that share the reduced points.
/// Both are powers of two, and teams fill a workgroup.
#[derive(Clone, Copy)]
struct Team {
    across: usize,
    down: usize,
    /// The workgroups of one part.
    groups: usize,
    /// The teams that share each kept point. With more than one, a second stage combines their totals.
    parts: usize,
}

impl Team {
    fn choose(kernel: &Kernel, passes: &[Pass], pack: Pack, target: &Target) -> Self {
        let (places, packs) = (kernel.kept / pack.kept_width(), kernel.reduced / pack.reduced_width());
        let across = if pack.along_kept { places.next_power_of_two().min(MOST_ACROSS) } else { 1 };
        let down = packs.div_ceil(PACKS_PER_THREAD).next_power_of_two().min(THREADS / across);
        let groups = places.div_ceil(THREADS / down);
        let mut parts = 1;
        if let ([pass], 1..) = (passes, target.workspace_bytes) {
            let bytes: usize = pass.reductions.iter().map(|total| kernel.values[total.value].dtype.size()).sum();
            let room = target.workspace_bytes.saturating_sub(16 * pass.reductions.len());
            let fit = room.checked_div(bytes * kernel.kept).unwrap_or(usize::MAX);
            let fill = LIGHT_PER_HEAVY * target.workgroups / groups;
            parts = fit.min(fill).min(packs / (2 * PACKS_PER_THREAD * down)).max(1);
        }
        Self { across, down, groups, parts }
    }

    /// Threads beyond the last kept point run to the end too, since all meet in barriers.
    fn place(self, body: &mut Body) {
        let (shader, width) = (&mut body.shader, body.pack.kept_width());
        let [across, down, groups, places] =
            [self.across, self.down, self.groups, body.kernel.kept / width].map(|count| shader.count(count));
        shader.line(format!("let across = {across};"));
        shader.line(format!("let down = {down};"));
        shader.line(format!("let part = group / {groups};"));
        shader.line("let line = thread >> firstTrailingBit(across);");
        shader.line("let rank = line & (down - 1u);");
        shader.line(format!("let first = (group - part * {groups}) * ({THREADS}u >> firstTrailingBit(down));"));
        shader.line("let place = first + (line >> firstTrailingBit(down)) * across + (thread & (across - 1u));");
        shader.line(format!("let live = place < {places};"));
        shader.line(format!("let k = select(0u, place * {width}u, live);"));
    }

    fn pass(self, body: &mut Body, pass: &Pass) {
        let (kernel, pack) = (body.kernel, body.pack);
        body.compute(pass.roots(), Level::Kept);
        for &Reduction { value, op, .. } in &pass.reductions {
            let dtype = kernel.values[value].dtype;
            let identity = body.shader.constant(op.identity(dtype), dtype);
            (0..pack.kept_width()).for_each(|lane| body.shader.line(format!("var total{value}_{lane} = {identity};")));
        }
        let width = pack.reduced_width();
        let [end, step] = [kernel.reduced, self.parts * self.down * width].map(|count| body.shader.count(count));
        let first = format!("select({end}, (part * down + rank) * {width}u, live)");
        body.shader.open(format!("for (var r = {first}; r < {end}; r += {step})"));
        body.compute(pass.roots(), Level::Full);
        for &Reduction { value, op, operand } in &pass.reductions {
            let dtype = kernel.values[value].dtype;
            for lane in 0..pack.kept_width() {
                // A pack is combined by itself first, which shortens the chain of roundings.
                let total = format!("total{value}_{lane}");
                let terms = (lane..lane + width).map(|lane| body.value(operand, lane)).chain([total.clone()]);
                let combined = terms.reduce(|a, b| apply(op.map(), dtype, dtype, &[&a, &b])).unwrap_or_default();
                body.shader.line(format!("{total} = {combined};"));
            }
        }
        pass.stores.iter().for_each(|store| body.store(store));
        body.close_pass();
        for &Reduction { value, op, .. } in &pass.reductions {
            let meet = meeting(&mut body.shader, op, kernel.values[value].dtype);
            let total = |lane| format!("{meet}(total{value}_{lane}, thread, rank, across, down)");
            body.define(value, (0..pack.kept_width()).map(total).collect());
        }
    }
}

/// Declares the function that combines a team's totals in a fixed tree, and gives all its threads the result.
fn meeting(shader: &mut Shader, op: ReduceOp, dtype: DType) -> String {
    let (lane, name) = (lane(dtype), format!("meet_{op:?}_{dtype}"));
    let combined = apply(op.map(), dtype, dtype, &["own", "other"]);
    shader.global(format!("var<workgroup> totals_{lane}: array<{lane}, {THREADS}>;"));
    shader.global(format!(
        "fn {name}(total: {lane}, thread: u32, rank: u32, across: u32, down: u32) -> {lane} {{
  var own = total;
  workgroupBarrier();
  totals_{lane}[thread] = own;
  for (var apart = down >> 1u; apart > 0u; apart >>= 1u) {{
    workgroupBarrier();
    if rank < apart {{
      let other = totals_{lane}[thread + apart * across];
      own = {combined};
      totals_{lane}[thread] = own;
    }}
  }}
  workgroupBarrier();
  return totals_{lane}[thread - rank * across];
}}"
    ));
    name
}
