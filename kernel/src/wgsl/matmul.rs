//! Matrix products. A workgroup takes a tile of the result, and each of its 16 by 16 threads keeps one to four blocks
//! of 4 by 4 sums in registers. Slabs of the operands pass through workgroup memory, while the next are being loaded.

use burn_mesh_ir::{DType, MapOp, ReduceOp};

use super::fused::launches;
use super::shader::{Shader, reach};
use super::view::{Usage, VECTOR, View, aligns_vectors};
use super::{Launch, Place, Target};
use crate::analysis::coalesce;
use crate::{Axis, Expr, Kernel, Layout, Matmul, Pointer, Store, Strides, Template, Value};

/// The terms of each sum that a slab holds.
const SLAB: usize = 16;
/// The rows and columns of a tile, best first. The last alone leaves room for `f64`.
const TILES: [[usize; 2]; 3] = [[128, 128], [128, 64], [64, 64]];
/// Where tiles are few, workgroups share each sum, in parts of at least so many terms.
const LEAST_PART: usize = 256;
/// A smaller result would leave most of a tile idle.
const LEAST_TILED: usize = 256;

/// The launches of a product, whose addresses are `[a, b, c]`.
pub fn matmul(product: &Matmul, target: &Target) -> Vec<Launch> {
    let (product, places) = by_rows(product);
    let Matmul { m, n, k, input, .. } = product;
    if m.min(n) == 1 || m * n <= LEAST_TILED {
        let terms = [0, 1].map(|at| {
            let [along_m, along_n, along_k] = strides(&product, at);
            (pointer(&product, at), layout(levels(&product, at, [along_m, along_n]), axis(k, along_k)))
        });
        return launches(&sums(&product, &terms, k), &places, target);
    }

    let (wide, batches) = (input.accumulator(), product.batch.iter().map(|level| level.extent).product::<usize>());
    let results = batches * m * n;
    let most_parts = (k / LEAST_PART).min(target.workspace_bytes / (results * wide.size())).max(1);
    let tiles = |[rows, columns]: [usize; 2]| batches * m.div_ceil(rows) * n.div_ceil(columns);
    let suits = |tile: &[usize; 2]| {
        let is_used = 2 * m > tile[0] && 2 * n > tile[1];
        input != DType::F64 && is_used && 4 * tiles(*tile) * most_parts >= 3 * target.workgroups
    };
    let tile = TILES.into_iter().find(suits).unwrap_or(TILES[2]);
    let length = k.div_ceil((target.workgroups / tiles(tile)).clamp(1, most_parts)).next_multiple_of(SLAB);
    let parts = k.div_ceil(length);
    if parts == 1 {
        return vec![tiled(&product, places, tile, length)];
    }

    // The parts lie one after the other in the workspace, and a second stage adds them in order.
    let mut partial = Matmul { output: wide, ..product.clone() };
    (partial.strides[2], partial.align[2]) = (Strides { row: n, column: 1 }, 16);
    partial.batch.iter_mut().rev().fold(m * n, |stride, level| {
        level.strides[2] = stride;
        stride * level.extent
    });
    let mut all = vec![tiled(&partial, [places[0], places[1], Place::Workspace(0)], tile, length)];
    let terms = [(pointer(&partial, 2), layout(vec![axis(results, 1)], axis(parts, results)))];
    let places = [Place::Workspace(0), places[2]];
    all.extend(launches(&sums(&product, &terms, parts), &places, &Target { workspace_bytes: 0, ..*target }));
    all
}

/// The same product with a row-major result, transposed if need be, and where its matrices lie.
fn by_rows(product: &Matmul) -> (Matmul, [Place; 3]) {
    if product.strides[2].column == 1 {
        return (product.clone(), [0, 1, 2].map(Place::Address));
    }
    let mut turned = Matmul { m: product.n, n: product.m, ..product.clone() };
    turned.strides = [1, 0, 2].map(|at| Strides { row: product.strides[at].column, column: product.strides[at].row });
    turned.batch.iter_mut().for_each(|level| level.strides.swap(0, 1));
    turned.align.swap(0, 1);
    (turned, [1, 0, 2].map(Place::Address))
}

fn axis(extent: usize, stride: usize) -> Axis {
    Axis { extent, stride: stride as isize }
}

/// Of matrix `at`, along `m`, `n` and `k`.
fn strides(product: &Matmul, at: usize) -> [usize; 3] {
    let Strides { row, column } = product.strides[at];
    [[row, 0, column], [0, column, row], [row, column, 0]][at]
}

fn batch(product: &Matmul, at: usize) -> Vec<Axis> {
    product.batch.iter().map(|level| axis(level.extent, level.strides[at])).collect()
}

/// The digits of a position in the result.
fn levels(product: &Matmul, at: usize, [along_m, along_n]: [usize; 2]) -> Vec<Axis> {
    [batch(product, at), vec![axis(product.m, along_m), axis(product.n, along_n)]].concat()
}

fn pointer(product: &Matmul, at: usize) -> Pointer {
    Pointer { dtype: if at == 2 { product.output } else { product.input }, align: product.align[at].min(16) }
}

fn layout(kept: Vec<Axis>, reduced: Axis) -> Layout {
    let kept = if kept.iter().all(|axis| axis.extent == 1 || axis.stride == 0) { Vec::new() } else { kept };
    Layout { kept: coalesce(kept).into_iter().collect(), reduced: coalesce([reduced]).into_iter().collect() }
}

/// The kernel that multiplies its factors, and stores the sums of so many terms as the product's result.
fn sums(product: &Matmul, factors: &[(Pointer, Layout)], terms: usize) -> Kernel {
    let (wide, mut values) = (product.input.accumulator(), Vec::new());
    let mut push = |dtype, expr| {
        values.push(Value { dtype, expr });
        values.len() - 1
    };
    let mut term = 0;
    for (pointer, (element, layout)) in factors.iter().enumerate() {
        let load = push(element.dtype, Expr::Load { pointer, layout: layout.clone() });
        let factor = push(wide, Expr::Map(MapOp::Cast, [load].into()));
        term = if pointer == 0 { factor } else { push(wide, Expr::Map(MapOp::Mul, [term, factor].into())) };
    }
    let sum = push(wide, Expr::Reduce(ReduceOp::Sum, term));
    let value = push(product.output, Expr::Map(MapOp::Cast, [sum].into()));
    let kept = levels(product, 2, [product.strides[2].row, 1]);
    Kernel {
        template: Template::Column,
        kept: kept.iter().map(|axis| axis.extent).product(),
        reduced: terms,
        pointers: factors.iter().map(|(pointer, _)| *pointer).chain([pointer(product, 2)]).collect(),
        scalars: Vec::new(),
        values,
        stores: vec![Store { pointer: factors.len(), layout: layout(kept, axis(1, 0)), value }],
    }
}

/// Sums parts of `length` terms. The results of each part follow those of the last.
fn tiled(product: &Matmul, places: [Place; 3], tile: [usize; 2], length: usize) -> Launch {
    let &Matmul { m, n, k, .. } = product;
    let (batches, parts) = (product.batch.iter().map(|level| level.extent).product::<usize>(), k.div_ceil(length));
    let (down, across, rounds) = (m.div_ceil(tile[0]), n.div_ceil(tile[1]), 6 * length / SLAB);
    let mut shader = Shader::new(parts * batches * down * across);
    let (wide, results) = (product.input.accumulator(), axis(parts, batches * m * n));
    let [batches, down, across, length, terms] = [batches, down, across, length, k].map(|count| shader.count(count));
    shader.line(format!("let corner0 = group / {across} % {down} * {}u;", tile[0]));
    shader.line(format!("let corner1 = group % {across} * {}u;", tile[1]));
    shader.line(format!("let matrix = group / {across} / {down} % {batches};"));
    shader.line(format!("let part = group / {across} / {down} / {batches};"));
    for at in 0..3 {
        let origin = shader.offset(&batch(product, at), "matrix");
        shader.line(format!("let origin{at} = {origin};"));
    }

    // The first threads each bring a block of 4 by 4 from `a`, and the next ones from `b`.
    let [(fetch_a, stash_a), (fetch_b, stash_b)] = [0, 1].map(|at| loader(&mut shader, product, at, places[at], tile));
    let loaders = |a: &str, b: &str| {
        format!("if thread < {}u {{ {a} }} else if thread < {}u {{ {b} }}", tile[0], tile[0] + tile[1])
    };
    let [rows, columns] = tile.map(|side| side / 64);
    let sums = || (0..4 * rows).flat_map(|row| (0..columns).map(move |column| (row, column)));
    sums().for_each(|(row, column)| shader.line(format!("var sum{row}_{column} = vec4<{wide}>();")));
    (0..4).for_each(|line| shader.line(format!("var next{line} = vec4<{wide}>();")));
    shader.line(format!("let end = min((part + 1u) * {length}, {terms});"));
    shader.open(format!("for (var k = part * {length}; ; k += {SLAB}u)"));
    shader.line(format!("if k < end {{ {} }}", loaders(&fetch_a, &fetch_b)));
    shader.open(format!("if k > part * {length}"));
    shader.open(format!("for (var quad = 0u; quad < {}u; quad++)", SLAB / 4));
    shader.line(format!("let at0 = quad * {}u + ((thread >> 4u) ^ (2u * quad));", tile[0]));
    shader.line(format!("let at1 = quad * {}u + ((thread & 15u) ^ (2u * quad));", tile[1]));
    for term in 0..4 {
        for (at, block) in [0, 1].into_iter().flat_map(|at| (0..tile[at] / 64).map(move |block| (at, block))) {
            let offset = term * tile[at] / 4 + 16 * block;
            shader.line(format!("let x{at}_{term}_{block} = slab{at}[at{at} + {offset}u];"));
        }
        for (row, column) in sums() {
            let (sum, factor) = (format!("sum{row}_{column}"), format!("x0_{term}_{}[{}]", row / 4, row % 4));
            shader.line(format!("{sum} = fma(vec4({factor}), x1_{term}_{column}, {sum});"));
        }
    }
    shader.close();
    shader.close();
    shader.line("if k >= end { break; }");
    shader.line("workgroupBarrier();");
    shader.line(loaders(&stash_a, &stash_b));
    shader.line("workgroupBarrier();");
    shader.close();

    let lines = [axis(m, product.strides[2].row), axis(n, 1)];
    let put = accessor(&mut shader, product, 2, places[2], lines, results);
    let origin = format!("origin2 + part * {}", shader.stride(results.stride));
    for (row, column) in sums() {
        let down = format!("corner0 + (thread >> 4u) * 4u + {}u", row / 4 * 64 + row % 4);
        let across = format!("corner1 + (thread & 15u) * 4u + {}u", column * 64);
        shader.line(format!("{put}({origin}, {down}, {across}, sum{row}_{column});"));
    }
    shader.finish(rounds)
}

/// The statements that fetch a thread's block of an operand's slab at `k`, and that stash it in workgroup memory.
///
/// There a slab has a line for each term. The blocks of a line are shuffled, so that stores meet in no bank.
fn loader(shader: &mut Shader, product: &Matmul, at: usize, place: Place, tile: [usize; 2]) -> (String, String) {
    let strides = strides(product, at);
    let (side, terms) = (axis([product.m, product.n][at], strides[at]), axis(product.k, strides[2]));
    let (along_k, blocks, own) = (terms.stride == 1, tile[at] / 4, format!("(thread - {}u)", at * tile[0]));
    let get = accessor(shader, product, at, place, if along_k { [side, terms] } else { [terms, side] }, axis(1, 0));
    shader.global(format!("var<workgroup> slab{at}: array<vec4<{}>, {}>;", product.input.accumulator(), SLAB * blocks));
    // Neighbouring threads read neighbouring memory.
    let [block, quad] = match along_k {
        true => [format!("{own} >> 2u"), format!("{own} & 3u")],
        false => [format!("{own} & {}u", blocks - 1), format!("{own} >> {}u", blocks.ilog2())],
    };
    shader.line(format!("let block{at} = {block};"));
    shader.line(format!("let quad{at} = {quad};"));
    let (side, term) = (format!("corner{at} + 4u * block{at}"), format!("k + 4u * quad{at}"));
    let (slow, fast) = if along_k { (side, term) } else { (term, side) };
    let fetch = [0, 1, 2, 3].map(|line| format!("next{line} = {get}(origin{at}, {slow} + {line}u, {fast});"));
    let stash = [0, 1, 2, 3].map(|line| {
        let turned = format!("vec4(next0[{line}], next1[{line}], next2[{line}], next3[{line}])");
        let value = if along_k { turned } else { format!("next{line}") };
        format!("slab{at}[(4u * quad{at} + {line}u) * {blocks}u + (block{at} ^ (2u * quad{at}))] = {value};")
    });
    (fetch.join(" "), stash.join(" "))
}

/// Declares the function that loads four neighbours of an operand, or stores four of the result. What lies beyond
/// the matrix is zero. Its axes are the slow one and the contiguous one.
fn accessor(shader: &mut Shader, product: &Matmul, at: usize, place: Place, axes: [Axis; 2], parts: Axis) -> String {
    let (pointer, wide, is_written) = (pointer(product, at), product.input.accumulator(), at == 2);
    let slower = [batch(product, at), vec![parts, axes[0]]].concat();
    let is_vector = axes[1].extent.is_multiple_of(VECTOR) && aligns_vectors(pointer, slower.iter().map(|it| it.stride));
    let reach = reach(slower.iter().chain(&axes[1..]));
    let view = View::new(shader, place, pointer.dtype, reach, Usage { is_vector, is_written });
    let ([lines, length], stride) = (axes.map(|axis| shader.count(axis.extent)), shader.stride(axes[0].stride));
    let access = |lane: usize| {
        let value = if is_vector { "value".into() } else { format!("value[{lane}]") };
        let offset = format!("origin + slow * {stride} + fast + {lane}u");
        let action = match is_written {
            true => format!("{}({offset}, {value})", view.store),
            false => format!("{value} = {}({offset})", view.load),
        };
        format!("  if (slow < {lines}) & (fast + {lane}u < {length}) {{ {action}; }}\n")
    };
    let lanes: String = (0..if is_vector { 1 } else { VECTOR }).map(access).collect();
    let head = "(origin: u32, slow: u32, fast: u32";
    match is_written {
        true => shader.function("put", format!("{head}, value: vec4<{wide}>) {{\n{lanes}}}")),
        false => shader.function(
            "fetch",
            format!("{head}) -> vec4<{wide}> {{\n  var value = vec4<{wide}>();\n{lanes}  return value;\n}}"),
        ),
    }
}
