//! The random ops. Each dialect repeats these steps with these constants, and uses only integer ops and
//! correctly rounded float ops, so all devices give the same bits.

use crate::math::{log_of_normal, polynomial};

/// SplitMix64: the step between counters, then its rounds of `(z ^ z >> shift) * factor`.
pub(crate) const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
pub(crate) const ROUNDS: [(u32, u64); 3] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];

/// The weight of the last of 24 bits, and of 31 bits, in a fraction.
pub(crate) const UNIT_24: f32 = 1.0 / (1u32 << 24) as f32;
pub(crate) const UNIT_31: f32 = 1.0 / (1u32 << 31) as f32;

/// `sin(pi t) / t` in `t * t`, for `t` within a half of zero.
pub(crate) const SINE: [f32; 5] = [0.08036365, -0.5996725, 2.5503, -5.1677217, std::f32::consts::PI];

#[inline(always)]
fn hash(key: i64, counter: i64) -> u64 {
    let mut z = (counter as u64).wrapping_mul(STEP).wrapping_add(key as u64);
    for (shift, factor) in ROUNDS {
        z = (z ^ z >> shift).wrapping_mul(factor);
    }
    z
}

#[inline(always)]
pub(crate) fn uniform(key: i64, counter: i64) -> f32 {
    (hash(key, counter) >> 40) as i32 as f32 * UNIT_24
}

/// The Box-Muller transform: the high bits give a radius, and the low bits an angle.
#[inline(always)]
pub(crate) fn normal(key: i64, counter: i64) -> f32 {
    let bits = hash(key, counter);
    let fraction = ((bits >> 33) as i32 as f32).mul_add(UNIT_31, 0.5 * UNIT_31);
    let angle = ((bits as i32 >> 8) as f32).mul_add(UNIT_24, 0.5 * UNIT_24);
    (-2.0 * log_of_normal(fraction, 0)).sqrt() * (angle * polynomial(SINE, angle * angle))
}
