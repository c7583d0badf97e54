use burn_mesh_ir::DType::{self, BF16, F16, F32, F64};
use burn_mesh_ir::Number;
use burn_mesh_kernel::{Batch, Matmul, Strides};
use burn_mesh_runtime::{Device, Runtime};
use burn_mesh_scheduler::{Address, Base, Plan, Program, Routine, Step};

use crate::support::*;

/// Bit `i` of `column_major` turns operand `i`. `pad` lengthens the leading strides, and moves the addresses.
fn product(shape: [usize; 3], levels: &[usize], column_major: usize, pad: usize, dtypes: (DType, DType)) -> Matmul {
    let ([m, n, k], (input, output)) = (shape, dtypes);
    let mut sizes = [0; 3];
    let strides = [(0, m, k), (1, k, n), (2, m, n)].map(|(operand, rows, columns)| {
        let turned = column_major >> operand & 1 == 1;
        sizes[operand] = if turned { (rows + pad) * columns } else { rows * (columns + pad) };
        if turned { Strides { row: 1, column: rows + pad } } else { Strides { row: columns + pad, column: 1 } }
    });
    let level = |(index, &extent): (usize, &usize)| {
        // The second level shares `a`, and the third `b`.
        let strides = [0, 1, 2].map(|operand| if operand < 2 && index == operand + 1 { 0 } else { sizes[operand] });
        sizes = sizes.map(|size| size * extent + pad);
        Batch { extent, strides }
    };
    let batch = levels.iter().enumerate().map(level).collect();
    let align = [input, input, output].map(|dtype| if pad == 0 { 256 } else { dtype.size() });
    Matmul { m, n, k, strides, batch, input, output, tf32: false, align }
}

/// Compares all of `c` with sums in `f64`, the elements between its rows included.
fn check(runtime: &mut Runtime, matmul: &Matmul, scale: f64) {
    let &Matmul { m, n, k, strides, input, output, align, .. } = matmul;
    let dtypes = [input, input, output];
    let mut starts = vec![[0, 1, 2].map(|operand| align[operand] % 256 / dtypes[operand].size())];
    for level in &matmul.batch {
        let step = |start: [usize; 3], index| [0, 1, 2].map(|operand| start[operand] + index * level.strides[operand]);
        starts = starts.iter().flat_map(|&start| (0..level.extent).map(move |index| step(start, index))).collect();
    }
    let place = |start: &[usize; 3], operand: usize, row: usize, column: usize| {
        start[operand] + row * strides[operand].row + column * strides[operand].column
    };
    let [mut a, b, mut c] = [(0, m, k), (1, k, n), (2, m, n)].map(|(operand, rows, columns)| {
        small_integers(place(starts.last().unwrap(), operand, rows - 1, columns - 1) + 1, operand)
    });
    a.iter_mut().for_each(|value| *value *= scale);

    let stored = [0, 1, 2].map(|operand| replicated(dtypes[operand], &[[&a, &b, &c][operand].len()], 1));
    let tensors = [0, 1, 2].map(|operand| upload(runtime, &stored[operand], [&a, &b, &c][operand]));
    let bases = [Base::Input(0), Base::Input(1), Base::Output(0)];
    let addresses = bases.into_iter().zip(align).map(|(base, align)| Address { base, offset: align % 256 }).collect();
    let program = Program {
        takes_over: vec![Some(2)],
        arena_bytes: 0,
        routines: vec![Routine::Matmul(matmul.clone())],
        steps: vec![Step::Launch { routine: 0, addresses, scalars: vec![] }, Step::Ready(0)],
    };
    let plan = Plan { outputs: vec![stored[2].clone()], inputs: stored.into(), programs: vec![program] };
    let exe = runtime.load(plan).unwrap_or_else(|error| panic!("{error}: {matmul:?}"));
    let outputs = runtime.run(&exe, &tensors, vec![], vec![]).unwrap();

    for start in &starts {
        for (row, column) in (0..m * n).map(|index| (index / n, index % n)) {
            let sum = (0..k).map(|inner| a[place(start, 0, row, inner)] * b[place(start, 1, inner, column)]).sum();
            c[place(start, 2, row, column)] = Number::Float(sum).to(output).as_f64();
        }
    }
    let result = try_read(runtime, &outputs[0]).unwrap_or_else(|error| panic!("{error}: {matmul:?}"));
    assert!(decode(output, &result) == c, "{matmul:?}");
}

fn check_all(device: Device) {
    let mut runtime = runtime(&[device]);
    for dtypes in [(F32, F32), (F64, F64), (BF16, BF16), (BF16, F32), (F16, F16), (F16, F32)] {
        for column_major in 0..8 {
            let cases: [([usize; 3], &[usize], usize); 6] = [
                ([64, 32, 48], &[], 0),
                ([7, 5, 9], &[2, 3, 2], 1),
                ([8, 16, 8], &[4, 2], 0),
                ([3, 3, 3], &[3, 2], 0),
                ([1, 6, 5], &[], 0),
                ([5, 1, 1], &[2], 3),
            ];
            for (shape, levels, pad) in cases {
                check(&mut runtime, &product(shape, levels, column_major, pad, dtypes), 1.0);
            }
        }
        // Long sums invite a split, whose partial sums must not be rounded to the output's type.
        check(&mut runtime, &product([16, 16, 16_384], &[], 0, 0, dtypes), 1.0);
        check(&mut runtime, &product([2, 2, 2], &[70_001], 0, 0, dtypes), 1.0);
    }
    // TF32 would lose the last bit of this scale.
    let square = product([128, 128, 128], &[], 0, 0, (F32, F32));
    check(&mut runtime, &square, 1.0 + 0.5f64.powi(12));
    check(&mut runtime, &Matmul { tf32: true, ..square }, 1.0);
}

#[test]
fn the_cpu_multiplies_every_layout_and_type() {
    check_all(Device::Cpu);
}

#[test]
fn wgpu_multiplies_in_every_tile_and_in_parts() {
    let Some(device) = crate::adapter::adapter() else { return };
    let mut runtime = runtime(&[device]);
    // On a software adapter: each of the three tiles, with whole vectors and without, then split sums and thin ones.
    let cases: [(_, &[usize], _, _, _); 10] = [
        ([132, 260, 36], &[], 0, 0, F32),
        ([131, 67, 19], &[3], 3, 1, F32),
        ([136, 64, 20], &[2, 2], 2, 0, BF16),
        ([40, 132, 24], &[3], 5, 0, F32),
        ([20, 68, 33], &[], 1, 0, F64),
        ([20, 24, 2000], &[2], 6, 0, F16),
        ([21, 23, 1001], &[], 4, 3, F32),
        ([1, 300, 77], &[2], 0, 0, F32),
        ([4, 4, 16_384], &[], 0, 0, F32),
        ([2, 2, 2], &[70_001], 0, 0, F32),
    ];
    for (shape, levels, column_major, pad, dtype) in cases {
        check(&mut runtime, &product(shape, levels, column_major, pad, (dtype, dtype)), 1.0);
    }
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn cublaslt_multiplies_every_layout_and_type() {
    check_all(Device::Cuda(0));
}
