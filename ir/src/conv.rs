//! A convolution and its two gradients, as one relation among three tensors with their channels last.
//!
//! The input is `[batch, positions.., groups * inputs]`, the weight `[groups * outputs, taps.., inputs]`, and the
//! output `[batch, positions.., groups * outputs]`. The shapes tell the number of groups.

use smallvec::SmallVec;

/// Computes one of the three tensors from the other two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub result: ConvPart,
    /// One for each dimension of positions.
    pub windows: SmallVec<Window, 2>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvPart {
    /// From `[output, weight]`. This is also the transposed convolution.
    Input,
    /// From `[input, output]`.
    Weight,
    /// From `[input, weight]`.
    Output,
}

/// Tap `k` of output position `o` meets input position `o * stride + k * dilation - padding`, or else zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub stride: usize,
    /// The same on both sides.
    pub padding: usize,
    pub dilation: usize,
}

impl Window {
    /// The input positions from the first tap to the last.
    pub fn reach(self, taps: usize) -> usize {
        taps.saturating_sub(1) * self.dilation + 1
    }

    /// The number of output positions, if there is room for one.
    pub fn outputs(self, inputs: usize, taps: usize) -> Option<usize> {
        Some((inputs + 2 * self.padding).checked_sub(self.reach(taps))?.checked_div(self.stride)? + 1)
    }
}

impl Conv {
    /// Takes what belongs to the two operands and the result, and gives that of the input, the weight and the output.
    pub fn parts<T>(&self, [first, second, result]: [T; 3]) -> [T; 3] {
        match self.result {
            ConvPart::Input => [result, second, first],
            ConvPart::Weight => [first, result, second],
            ConvPart::Output => [first, second, result],
        }
    }

    /// The number of groups, from the shapes of the input and the weight.
    pub fn groups(input: &[usize], weight: &[usize]) -> usize {
        (input[input.len() - 1] / weight[weight.len() - 1].max(1)).max(1)
    }

    /// Whether the operands and the result may have these shapes.
    pub fn fits(&self, shapes: [&[usize]; 3]) -> bool {
        let ([input, weight, output], last) = (self.parts(shapes), self.windows.len() + 1);
        shapes.iter().all(|shape| shape.len() == last + 1)
            && input[0] == output[0]
            && weight[0] == output[last]
            && input[last] == Self::groups(input, weight) * weight[last]
            && weight[0].is_multiple_of(Self::groups(input, weight))
            && (1..last).all(|d| self.windows[d - 1].outputs(input[d], weight[d]) == Some(output[d]))
    }

    /// A multiply and an add for each term.
    pub fn flops(&self, shapes: [&[usize]; 3]) -> f64 {
        let [_, weight, output] = self.parts(shapes);
        weight[1..].iter().chain(output).fold(2.0, |flops, &extent| flops * extent as f64)
    }
}
