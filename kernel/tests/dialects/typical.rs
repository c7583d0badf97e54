//! The routines of a transformer's training step, in mixed precision.

use burn_mesh_ir::DType::{self, BF16, F32, I64};
use burn_mesh_ir::MapOp::{self, Add, Div, Eq, Erf, Exp, Le, Log, Mul, Normal, Select, Sqrt, Sub};
use burn_mesh_ir::{Number, ReduceOp};
use burn_mesh_kernel::{Expr, Layout, Scatter, Template, ValueId};

use crate::build::{Builder, layout};
use crate::case::{Buffer, Case, Rng, Routine};

type Write = fn(&mut Builder, DType);

/// Each makes its case when called. `tokens` is a multiple of 32, and activations have type `half`.
pub fn cases(tokens: usize, half: DType) -> Vec<(String, Box<dyn Fn() -> Case>)> {
    let mut cases: Vec<(String, Box<dyn Fn() -> Case>)> = Vec::new();
    let mut add = |name: &str, template, kept: usize, reduced: usize, write: Write| {
        let name = format!("{name} {kept}x{reduced}");
        let make = move |name: String| {
            let mut builder = Builder::new(template, kept, reduced, Rng::new(1));
            write(&mut builder, half);
            for buffer in &mut builder.buffers {
                buffer.tolerance = if buffer.dtype == BF16 { (0.008, 2e-5) } else { (1e-5, 2e-5) };
            }
            builder.finish(name)
        };
        cases.push((name.clone(), Box::new(move || make(name.clone()))));
    };
    let pointwise: [(&str, usize, Write); 7] = [
        ("cast", 3072, cast),
        ("adamw", 768, adamw),
        ("bias and gelu", 3072, gelu),
        ("split heads", 2304, split_heads),
        ("transpose", 3072, transpose),
        ("embedding", 768, embedding),
        ("normal", 768, normal),
    ];
    for (name, width, write) in pointwise {
        add(&format!("pointwise {name}"), Template::Pointwise, tokens * width, 1, write);
    }
    for width in [384, 768, 2048] {
        add("row layer norm", Template::Row, tokens, width, layer_norm);
        add("row layer norm backward", Template::Row, tokens, width, layer_norm_backward);
    }
    for length in [256, 1024, 2048] {
        add("row softmax", Template::Row, tokens * 4096 / length, length, softmax);
        add("row softmax backward", Template::Row, tokens * 4096 / length, length, softmax_backward);
    }
    for classes in [50_304, 50_257, 128_256] {
        add("long cross-entropy", Template::Row, tokens / 8, classes, cross_entropy);
    }
    add("column sums", Template::Column, 768, tokens, column_sums);
    add("column sums", Template::Column, 3072, tokens, column_sums);
    add("column sums and a store", Template::Column, 768, tokens, column_sums_and_store);
    add("column whole norm", Template::Column, 1, tokens * 3072, whole_norm);
    for size in [50_304, 65] {
        cases.push((format!("scatter into {size}"), Box::new(move || embedding_gradient(tokens, size))));
    }
    cases
}

impl Builder {
    fn rows(&self) -> Layout {
        layout(&[(self.kernel.kept, self.kernel.reduced as isize)], &[(self.kernel.reduced, 1)])
    }

    fn columns(&self) -> Layout {
        layout(&[(self.kernel.kept, 1)], &[(self.kernel.reduced, self.kernel.kept as isize)])
    }

    fn per_kept(&self) -> Layout {
        layout(&[(self.kernel.kept, 1)], &[])
    }

    fn per_reduced(&self) -> Layout {
        layout(&[], &[(self.kernel.reduced, 1)])
    }

    fn load_f32(&mut self, dtype: DType, layout: Layout) -> ValueId {
        let value = self.load(dtype, &layout);
        self.cast(value, F32)
    }

    fn store_as(&mut self, value: ValueId, dtype: DType, layout: Layout) {
        let value = self.cast(value, dtype);
        self.store(value, &layout);
    }

    fn with(&mut self, op: MapOp, value: ValueId, number: f64) -> ValueId {
        let scalar = self.scalar(F32, Number::Float(number));
        self.map(op, &[value, scalar])
    }

    fn mean(&mut self, value: ValueId) -> ValueId {
        let sum = self.reduce(ReduceOp::Sum, value);
        self.with(Div, sum, self.kernel.reduced as f64)
    }

    /// The row's maximum, the exponentials below it, and their sum.
    fn exponentials(&mut self, x: ValueId) -> [ValueId; 3] {
        let max = self.reduce(ReduceOp::Max, x);
        let below = self.map(Sub, &[x, max]);
        let exp = self.map(Exp, &[below]);
        [max, exp, self.reduce(ReduceOp::Sum, exp)]
    }
}

fn cast(b: &mut Builder, half: DType) {
    let x = b.load(F32, &b.per_kept());
    b.store_as(x, half, b.per_kept());
}

fn adamw(b: &mut Builder, _: DType) {
    let [weight, gradient, first, second] = [(); 4].map(|()| b.load(F32, &b.per_kept()));
    let (square, size) = (b.map(Mul, &[gradient, gradient]), b.map(MapOp::Abs, &[second]));
    let [mean, variance] = [(first, gradient, 0.9), (size, square, 0.999)].map(|(old, new, beta)| {
        let terms = [b.with(Mul, old, beta), b.with(Mul, new, 1.0 - beta)];
        b.map(Add, &terms)
    });
    let (direction, spread) = (b.with(Div, mean, 0.7), b.with(Div, variance, 0.1));
    let spread = b.map(Sqrt, &[spread]);
    let spread = b.with(Add, spread, 1e-8);
    let step = b.map(Div, &[direction, spread]);
    let terms = [b.with(Mul, weight, 0.9999), b.with(Mul, step, 1e-3)];
    let updated = b.map(Sub, &terms);
    for (value, load) in [(updated, weight), (mean, first), (variance, second)] {
        b.store_over(value, load);
    }
}

fn gelu(b: &mut Builder, half: DType) {
    let terms = [b.load_f32(half, b.per_kept()), b.load(F32, &layout(&[(b.kernel.kept / 3072, 0), (3072, 1)], &[]))];
    let x = b.map(Add, &terms);
    let scaled = b.with(Mul, x, std::f64::consts::FRAC_1_SQRT_2);
    let erf = b.map(Erf, &[scaled]);
    let factors = [b.with(Add, erf, 1.0), b.with(Mul, x, 0.5)];
    let y = b.map(Mul, &factors);
    b.store_as(y, half, b.per_kept());
}

fn split_heads(b: &mut Builder, half: DType) {
    let x = b.load(half, &layout(&[(36, 64), (b.kernel.kept / 2304, 2304), (64, 1)], &[]));
    b.store(x, &b.per_kept());
}

fn transpose(b: &mut Builder, half: DType) {
    let x = b.load(half, &layout(&[(3072, 1), (b.kernel.kept / 3072, 3072)], &[]));
    b.store(x, &b.per_kept());
}

fn embedding(b: &mut Builder, _: DType) {
    let tokens = b.kernel.kept / 768;
    let index = b.load(I64, &layout(&[(tokens, 1), (768, 0)], &[]));
    let row = b.gather(F32, &layout(&[(tokens, 0), (768, 1)], &[]), index, 768, tokens.min(50_000));
    b.store(row, &b.per_kept());
}

fn normal(b: &mut Builder, _: DType) {
    let operands = [b.scalar(I64, Number::Int(0x1234_5678_9abc_def1)), b.push(I64, Expr::Index(b.per_kept()))];
    let x = b.map(Normal, &operands);
    b.store(x, &b.per_kept());
}

fn layer_norm(b: &mut Builder, half: DType) {
    let [x, gain, bias] = [b.rows(), b.per_reduced(), b.per_reduced()].map(|layout| b.load(F32, &layout));
    let mean = b.mean(x);
    let centred = b.map(Sub, &[x, mean]);
    let square = b.map(Mul, &[centred, centred]);
    let variance = b.mean(square);
    let variance = b.with(Add, variance, 1e-5);
    let deviation = b.map(Sqrt, &[variance]);
    let normal = b.map(Div, &[centred, deviation]);
    let scaled = b.map(Mul, &[normal, gain]);
    let y = b.map(Add, &[scaled, bias]);
    b.store_as(y, half, b.rows());
    b.store(mean, &b.per_kept());
    b.store(deviation, &b.per_kept());
}

fn layer_norm_backward(b: &mut Builder, half: DType) {
    let [x, residual, gain, mean, deviation] =
        [b.rows(), b.rows(), b.per_reduced(), b.per_kept(), b.per_kept()].map(|layout| b.load(F32, &layout));
    let (dy, deviation) = (b.load_f32(half, b.rows()), b.with(Add, deviation, 3.0));
    let centred = b.map(Sub, &[x, mean]);
    let (normal, scaled) = (b.map(Div, &[centred, deviation]), b.map(Mul, &[dy, gain]));
    let product = b.map(Mul, &[scaled, normal]);
    let (shift, slope) = (b.mean(scaled), b.mean(product));
    let terms = [b.map(Sub, &[scaled, shift]), b.map(Mul, &[normal, slope])];
    let difference = b.map(Sub, &terms);
    let dx = b.map(Div, &[difference, deviation]);
    let sum = b.map(Add, &[dx, residual]);
    b.store(sum, &b.rows());
}

/// Causal, and with the position of the maximum.
fn softmax(b: &mut Builder, half: DType) {
    let (rows, length) = (b.kernel.kept, b.kernel.reduced);
    let queries = length.min(rows);
    let query = b.push(I64, Expr::Index(layout(&[(rows / queries, 0), (queries, 1)], &[])));
    let (key, x) = (b.push(I64, Expr::Index(b.per_reduced())), b.load_f32(half, b.rows()));
    let choice = [b.map(Le, &[key, query]), b.with(Div, x, 8.0), b.constant(F32, f64::NEG_INFINITY)];
    let masked = b.map(Select, &choice);
    let [max, exp, sum] = b.exponentials(masked);
    let choice = [b.map(Eq, &[masked, max]), key, b.constant(I64, length as f64)];
    let candidate = b.map(Select, &choice);
    let (argmax, y) = (b.reduce(ReduceOp::Min, candidate), b.map(Div, &[exp, sum]));
    b.store(argmax, &b.per_kept());
    b.store_as(y, half, b.rows());
}

fn softmax_backward(b: &mut Builder, half: DType) {
    let [y, dy] = [(); 2].map(|()| b.load_f32(half, b.rows()));
    let product = b.map(Mul, &[y, dy]);
    let mean = b.mean(product);
    let centred = b.map(Sub, &[dy, mean]);
    let dx = b.map(Mul, &[y, centred]);
    b.store_as(dx, half, b.rows());
}

fn cross_entropy(b: &mut Builder, half: DType) {
    let (x, target) = (b.load_f32(half, b.rows()), b.load(I64, &b.per_kept()));
    let [max, exp, sum] = b.exponentials(x);
    let log = b.map(Log, &[sum]);
    let (total, class) = (b.map(Add, &[log, max]), b.push(I64, Expr::Index(b.per_reduced())));
    let hit = b.map(Eq, &[class, target]);
    let terms = [b.map(Div, &[exp, sum]), b.cast(hit, F32)];
    let error = b.map(Sub, &terms);
    let dx = b.with(Mul, error, 1000.0);
    b.store(total, &b.per_kept());
    b.store_as(dx, half, b.rows());
}

fn column_sums(b: &mut Builder, half: DType) {
    let dy = b.load_f32(half, b.columns());
    let mean = b.mean(dy);
    b.store(mean, &b.per_kept());
}

fn column_sums_and_store(b: &mut Builder, half: DType) {
    let (dy, x) = (b.load_f32(half, b.columns()), b.load(F32, &b.columns()));
    let product = b.map(Mul, &[dy, x]);
    b.store_as(product, half, b.columns());
    for value in [dy, product] {
        let mean = b.mean(value);
        b.store(mean, &b.per_kept());
    }
}

fn whole_norm(b: &mut Builder, _: DType) {
    let x = b.load(F32, &b.per_reduced());
    let square = b.map(Mul, &[x, x]);
    let sum = b.reduce(ReduceOp::Sum, square);
    let norm = b.map(Sqrt, &[sum]);
    b.store(norm, &b.per_kept());
}

/// The tokens follow Zipf's law, as those of a text do.
fn embedding_gradient(count: usize, size: usize) -> Case {
    let (mut rng, inner, size) = (Rng::new(2), 768, size.min(4 * count));
    let index = Buffer::new(I64, count, |_| Number::Int((size as f64).powf(rng.signed().abs()) as i64 - 1));
    let [target, values] = [size, count].map(|rows| Buffer::new(F32, rows * inner, |_| Number::Float(rng.signed())));
    let combine = Some(ReduceOp::Sum);
    Case {
        name: format!("scatter into {size}"),
        routine: Routine::Scatter(Scatter {
            outer: 1,
            size,
            count,
            inner,
            per_element: false,
            combine,
            dtype: F32,
            index: I64,
        }),
        buffers: vec![target, index, values],
        addresses: vec![(0, 0), (1, 0), (2, 0)],
        scalars: vec![],
    }
}
