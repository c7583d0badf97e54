//! Which inputs each output of a resized dimension is made of. They depend on the sizes alone, so the host works
//! them out, in `f64` as `flex` does.

use std::f64::consts::PI;

use burn_ir::{InterpolateModeIr, InterpolateOptionsIr};

/// A sparse matrix: for each output, its inputs with their weights.
pub struct Taps(pub Vec<Vec<(usize, f64)>>);

impl Taps {
    /// Adaptive pooling: the mean of all inputs that an output overlaps.
    pub fn means(input: usize, output: usize) -> Self {
        let row = |at: usize| {
            let places = at * input / output..((at + 1) * input).div_ceil(output);
            places.clone().map(|place| (place, 1.0 / places.len() as f64)).collect()
        };
        Self((0..output).map(row).collect())
    }

    /// `input` is not zero.
    pub fn interpolation(input: usize, output: usize, options: &InterpolateOptionsIr) -> Self {
        let ratio = input as f64 / output as f64;
        let between_corners = (input - 1) as f64 / output.saturating_sub(1).max(1) as f64;
        let nearest = |place: f64| (place.max(0.0) as usize).min(input - 1);
        let row = |at: usize| {
            let at = at as f64;
            let centre = if options.align_corners { at * between_corners } else { (at + 0.5) * ratio - 0.5 };
            let around = |centre: f64, reach: i32| (1 - reach..=reach).map(move |step| centre.floor() + step as f64);
            match options.mode {
                InterpolateModeIr::Nearest => vec![(nearest(at * ratio), 1.0)],
                InterpolateModeIr::NearestExact => vec![(nearest((at + 0.5) * ratio), 1.0)],
                InterpolateModeIr::Bilinear => {
                    let centre = centre.max(0.0);
                    around(centre, 1).map(|place| (nearest(place), 1.0 - (centre - place).abs())).collect()
                }
                InterpolateModeIr::Bicubic => {
                    around(centre, 2).map(|place| (nearest(place), cubic((centre - place).abs()))).collect()
                }
                InterpolateModeIr::Lanczos3 => {
                    let inside = around(centre, 3).filter(|place| (0.0..input as f64).contains(place));
                    let total: f64 = inside.clone().map(|place| lanczos(centre - place)).sum();
                    inside.map(|place| (place as usize, lanczos(centre - place) / total)).collect()
                }
            }
        };
        Self((0..output).map(row).collect())
    }

    /// For each of so many inputs, the outputs that it goes into.
    pub fn transposed(&self, input: usize) -> Self {
        let mut rows = vec![Vec::new(); input];
        for (output, row) in self.0.iter().enumerate() {
            row.iter().for_each(|&(place, weight)| rows[place].push((output, weight)));
        }
        Self(rows)
    }

    /// Whether each input is only repeated, equally often.
    pub fn repeats(&self, input: usize) -> bool {
        let times = self.0.len() / input.max(1);
        times * input == self.0.len() && self.0.iter().enumerate().all(|(at, row)| row[..] == [(at / times, 1.0)])
    }
}

/// Keys' cubic convolution kernel, with a = -3/4.
fn cubic(distance: f64) -> f64 {
    match distance {
        ..1.0 => (distance - 1.0) * (1.25 * distance * distance - distance - 1.0),
        _ => -0.75 * (distance - 1.0) * (distance - 2.0).powi(2),
    }
}

fn lanczos(distance: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    if distance.abs() < 3.0 { sinc(distance) * sinc(distance / 3.0) } else { 0.0 }
}
