//! Reading and comparing numbers. NaN is close to nothing.

use std::fmt::Display;

use burn::prelude::*;
use burn::tensor::kind::Basic;

/// How far f32 training may stray from the reference.
pub const F32_TOLERANCE: f64 = 1e-4;

/// A tensor's elements, of whatever kind.
#[track_caller]
pub fn values<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Vec<f64> {
    match tensor.try_into_data() {
        Ok(data) => data.iter().collect(),
        Err(error) => panic!("cannot read a tensor: {error}"),
    }
}

#[track_caller]
pub fn scalar(tensor: Tensor<1>) -> f64 {
    values(tensor)[0]
}

/// Each element is within `tolerance` of the expected one, relatively.
#[track_caller]
pub fn assert_close(what: impl Display, found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len(), "{what}: the lengths differ");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let close = (found - expected).abs() <= tolerance * expected.abs();
        assert!(close, "{what}: element {index} is {found}, not {expected}");
    }
}

/// Each tensor is within [`F32_TOLERANCE`] of the expected one by norm, since single weights may be near zero.
#[track_caller]
pub fn assert_same_weights(what: impl Display, found: &[Vec<f64>], expected: &[Vec<f64>]) {
    let lengths = |tensors: &[Vec<f64>]| tensors.iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!(lengths(found), lengths(expected), "{what}: the shapes differ");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let distance: f64 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
        let error = (distance / expected.iter().map(|b| b * b).sum::<f64>()).sqrt();
        assert!(distance == 0.0 || error <= F32_TOLERANCE, "{what}: weight {index} is off by {error:e} of its norm");
    }
}

/// The result is an error whose message holds each of the lower-case `words`, in any case. Returns the message.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, impl Display>, words: &[&str]) -> String {
    let Err(error) = result else { panic!("expected an error about {words:?}") };
    let message = error.to_string();
    for word in words {
        assert!(message.to_lowercase().contains(word), "expected {word:?} in: {message}");
    }
    message
}

/// The device still computes.
#[track_caller]
pub fn assert_usable(device: &Device) {
    assert_eq!(scalar((Tensor::<1>::from_floats([1.0, 2.0, 3.0], device) * 2.0).sum()), 12.0);
}
