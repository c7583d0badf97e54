//! The reduced singular value decomposition, by one-sided Jacobi rotations in `f64`.

use burn_backend::TensorData;
use burn_ir::CustomOpIr;

use crate::Error;

/// Convergence is quadratic, so about ten are usual.
const MOST_SWEEPS: usize = 100;

type Columns = Vec<Vec<f64>>;

/// U, S and Vᵀ of each matrix. The matrices are tall: for wide ones Burn sends the transposes, and says so.
pub fn svd(data: TensorData, op: &CustomOpIr) -> Result<Vec<TensorData>, Error> {
    let invalid = |why: &str| Error::Invalid { op: op.id.clone(), why: why.into() };
    let (&[.., rows, columns], [_, is_transposed]) = (&data.shape()[..], &op.scalars[..]) else {
        return Err(invalid("it takes matrices and two scalars"));
    };
    let values: Vec<f64> = data.iter().collect();
    if !values.iter().all(|value| value.is_finite()) {
        return Err(invalid("the matrix holds NaN or infinity"));
    }
    let mut factors = [Vec::new(), Vec::new(), Vec::new()];
    for matrix in values.chunks((rows * columns).max(1)) {
        let (u, sizes, v) = decompose(matrix, columns).ok_or_else(|| invalid("the rotations do not converge"))?;
        let (left, right) = if is_transposed.elem() { (v, u) } else { (u, v) };
        factors[0].extend((0..left[0].len()).flat_map(|row| left.iter().map(move |column| column[row])));
        factors[1].extend(sizes);
        factors[2].extend(right.concat());
    }
    let results = factors.into_iter().zip(&op.outputs);
    Ok(results.map(|(values, like)| TensorData::new(values, like.shape.clone()).convert_dtype(like.dtype)).collect())
}

/// The columns of U, the singular values from the largest down, and the columns of V.
fn decompose(matrix: &[f64], width: usize) -> Option<(Columns, Vec<f64>, Columns)> {
    let scale = matrix.iter().fold(f64::MIN_POSITIVE, |most, value| value.abs().max(most));
    let mut a: Columns = (0..width).map(|j| matrix[j..].iter().step_by(width).map(|x| x / scale).collect()).collect();
    let mut v: Columns = (0..width).map(|j| unit(j, width)).collect();
    (0..MOST_SWEEPS).find(|_| !sweep(&mut a, &mut v))?;

    let mut triples: Vec<_> = a.into_iter().zip(v).map(|(a, v)| (dot(&a, &a).sqrt(), a, v)).collect();
    triples.sort_by(|x, y| y.0.total_cmp(&x.0));
    let (mut u, mut sizes, mut v) = (Columns::new(), Vec::new(), Columns::new());
    for (size, a, right) in triples {
        // A column that has vanished has no direction, and any that is left will do.
        let left = if size > f64::EPSILON { a } else { perpendicular(&u, a.len()) };
        let length = dot(&left, &left).sqrt();
        u.push(left.iter().map(|x| x / length).collect());
        sizes.push(size * scale);
        v.push(right);
    }
    Some((u, sizes, v))
}

/// Turns each pair of columns of `a` to a right angle, and those of `v` with them. Says whether any needed it.
fn sweep(a: &mut Columns, v: &mut Columns) -> bool {
    let (width, tolerance) = (a.len(), f64::EPSILON * a[0].len() as f64);
    let mut has_turned = false;
    for (i, j) in (0..width).flat_map(|j| (0..j).map(move |i| (i, j))) {
        let (first, second, shared) = (dot(&a[i], &a[i]), dot(&a[j], &a[j]), dot(&a[i], &a[j]));
        if shared.abs() <= tolerance * (first * second).sqrt() || first.min(second).sqrt() <= f64::EPSILON {
            continue;
        }
        let (sine, cosine) = (0.5 * (2.0 * shared / (second - first)).atan()).sin_cos();
        for columns in [&mut *a, &mut *v] {
            let (before, from) = columns.split_at_mut(j);
            for (x, y) in before[i].iter_mut().zip(&mut from[0]) {
                (*x, *y) = (cosine * *x - sine * *y, sine * *x + cosine * *y);
            }
        }
        has_turned = true;
    }
    has_turned
}

/// What the orthonormal `basis` leaves of the axis that it covers least.
fn perpendicular(basis: &Columns, length: usize) -> Vec<f64> {
    let covered = |axis: &usize| basis.iter().map(|column| column[*axis].powi(2)).sum::<f64>();
    let axis = (0..length).min_by(|a, b| covered(a).total_cmp(&covered(b))).unwrap_or(0);
    let mut rest = unit(axis, length);
    for column in basis {
        rest.iter_mut().zip(column).for_each(|(x, along)| *x -= column[axis] * along);
    }
    rest
}

fn unit(axis: usize, length: usize) -> Vec<f64> {
    (0..length).map(|at| f64::from(at == axis)).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
