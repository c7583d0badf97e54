//! `f32` functions without branches or calls, so that loops over them vectorise. Each is within 2 ulp.
//!
//! The polynomials are minimax fits, highest power first.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// `(exp(r) - 1 - r) / r^2`, for `r` within half of `ln 2` of zero.
const EXP: [f32; 5] = [0.0013820742, 0.008368676, 0.041668266, 0.16666521, 0.49999994];
/// `(ln(1 + f) - f) / f^2`, for `1 + f` within a factor of `sqrt 2` of one.
pub(crate) const LOG: [f32; 9] =
    [-0.076235786, 0.12909202, -0.13244762, 0.1418115, -0.16608754, 0.20002002, -0.250016, 0.33333325, -0.49999988];
/// `erf(x) / x - 1` in `x^2`, up to one.
pub(crate) const ERF_NEAR: [f32; 7] =
    [7.806903e-5, -0.0007997853, 0.005187162, -0.026853347, 0.11283579, -0.37612626, 0.12837917];
/// `ln(1 - erf(x))` in `x - 1`, from one to four.
pub(crate) const ERF_FAR: [f32; 7] =
    [9.697717e-5, -0.0015061472, 0.009484545, -0.041279297, -0.8431687, -2.638963, -1.8496056];
/// `(tanh(x) - x) / x^3` in `x^2`, up to 0.625.
const TANH: [f32; 5] = [-0.005716203, 0.020649709, -0.053743172, 0.13331486, -0.33333284];

/// What `LN_2` lacks of `ln 2`.
const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;
/// Adding this rounds to an integer, and leaves it in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

#[inline(always)]
pub(crate) fn polynomial<const N: usize>(coefficients: [f32; N], x: f32) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, *coefficient);
    }
    sum
}

/// `exp(x)` as a factor near one and a power of two.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, i32) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let power = shifted - ROUNDER;
    let r = power.mul_add(-LN_2_REST, power.mul_add(-LN_2, x));
    (polynomial(EXP, r).mul_add(r, 1.0).mul_add(r, 1.0), shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
}

#[inline(always)]
fn two_to(power: i32) -> f32 {
    f32::from_bits((power.wrapping_add(127) as u32) << 23)
}

/// For arguments whose result is a normal number.
#[inline(always)]
fn exp_in_range(x: f32) -> f32 {
    let (factor, power) = exp_parts(x);
    factor * two_to(power)
}

#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    let (factor, power) = exp_parts(if x > 89.0 { 89.0 } else { x });
    // Masked scores get their zero here, since an underflow is slow on many processors.
    let (factor, power) = if x < -104.0 { (0.0, 0) } else { (factor, power) };
    factor * two_to(power >> 1) * two_to(power.wrapping_sub(power >> 1))
}

/// `ln(x * 2^power)`, for a positive normal `x`.
#[inline(always)]
pub(crate) fn log_of_normal(x: f32, power: i32) -> f32 {
    let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32)) - 1.0;
    (exponent.wrapping_add(power) as f32).mul_add(LN_2, (polynomial(LOG, f) * f).mul_add(f, f))
}

#[inline(always)]
pub(crate) fn log(x: f32) -> f32 {
    let (scale, power) = if x < f32::MIN_POSITIVE { (two_to(23), -23) } else { (1.0, 0) };
    let finite = if x < f32::INFINITY { log_of_normal(x * scale, power) } else { x };
    let outside = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    if x > 0.0 { finite } else { outside }
}

#[inline(always)]
pub(crate) fn erf(x: f32) -> f32 {
    let a = if x.abs() > 4.0 { 4.0 } else { x.abs() };
    let near = polynomial(ERF_NEAR, a * a).mul_add(a, a);
    let far = 1.0 - exp_in_range(polynomial(ERF_FAR, a - 1.0));
    (if a < 1.0 { near } else { far }).copysign(x)
}

#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    let a = if x.abs() > 10.0 { 10.0 } else { x.abs() };
    let near = (polynomial(TANH, a * a) * (a * a)).mul_add(a, a);
    let far = 1.0 - 2.0 / (exp_in_range(2.0 * a) + 1.0);
    (if a < 0.625 { near } else { far }).copysign(x)
}
