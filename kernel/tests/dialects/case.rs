//! A routine together with the memory that it runs on.

use burn_mesh_ir::{DType, Number};
use burn_mesh_kernel::{Kernel, Matmul, Scatter, cpu};
use half::{bf16, f16};

/// An xorshift generator with a multiplied output.
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        let mut rng = Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 63);
        rng.bits();
        rng
    }

    pub fn bits(&mut self) -> u64 {
        self.0 ^= self.0 >> 12;
        self.0 ^= self.0 << 25;
        self.0 ^= self.0 >> 27;
        self.0.wrapping_mul(0x2545_f491_4f6c_dd1d)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() >> 16) as usize % bound
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// From -1 to 1.
    pub fn signed(&mut self) -> f64 {
        self.bits() as i64 as f64 / i64::MAX as f64
    }
}

#[derive(Clone)]
pub struct Buffer {
    pub dtype: DType,
    pub len: usize,
    pub words: Vec<u64>,
    /// How far a float may be from the one expected: a share of its size, plus an amount.
    pub tolerance: (f64, f64),
}

impl Buffer {
    /// A very long buffer repeats its start, which is far quicker to make.
    pub fn new(dtype: DType, len: usize, mut element: impl FnMut(usize) -> Number) -> Self {
        let (words, drawn) = ((len * dtype.size()).div_ceil(8), len.min(8 * 131_071));
        let mut buffer = Self { dtype, len, words: vec![0; (drawn * dtype.size()).div_ceil(8)], tolerance: (0.0, 0.0) };
        (0..drawn).for_each(|at| buffer.set(at, element(at)));
        while buffer.words.len() < words {
            buffer.words.extend_from_within(..buffer.words.len().min(words - buffer.words.len()));
        }
        buffer
    }

    pub fn get(&self, at: usize) -> Number {
        let (byte, unused) = (at * self.dtype.size(), 64 - 8 * self.dtype.size());
        let bits = self.words[byte / 8] >> (byte % 8 * 8) & u64::MAX >> unused;
        match self.dtype {
            DType::F16 => Number::Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Number::Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Number::Float(f64::from_bits(bits)),
            DType::Bool => Number::Int(bits as i64),
            dtype => Number::Int(bits as i64).to(dtype),
        }
    }

    pub fn set(&mut self, at: usize, number: Number) {
        let (byte, mask) = (at * self.dtype.size(), u64::MAX >> (64 - 8 * self.dtype.size()));
        let bits = match self.dtype {
            DType::F16 => f16::from_f32(number.as_f64() as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(number.as_f64() as f32).to_bits().into(),
            DType::F32 => (number.as_f64() as f32).to_bits().into(),
            DType::F64 => number.as_f64().to_bits(),
            dtype => number.to(dtype).as_i64() as u64 & mask,
        };
        let (word, shift) = (&mut self.words[byte / 8], byte % 8 * 8);
        *word = *word & !(mask << shift) | bits << shift;
    }

    fn accepts(&self, expected: Number, actual: Number) -> bool {
        let (Number::Float(expected), Number::Float(actual)) = (expected, actual) else { return expected == actual };
        let near = (expected - actual).abs() <= self.tolerance.0 * expected.abs() + self.tolerance.1;
        expected.to_bits() == actual.to_bits()
            || expected.is_nan() && actual.is_nan()
            || expected.is_finite() && near && self.tolerance != (0.0, 0.0)
    }
}

#[derive(Clone, Debug)]
pub enum Routine {
    Fused(Kernel),
    Matmul(Matmul),
    Scatter(Scatter),
}

pub struct Case {
    pub name: String,
    pub routine: Routine,
    pub buffers: Vec<Buffer>,
    /// Each is a buffer, and an element of it.
    pub addresses: Vec<(usize, usize)>,
    pub scalars: Vec<Number>,
}

impl Case {
    /// The routine's addresses, given those of the buffers.
    pub fn addresses(&self, bases: &[u64]) -> Vec<u64> {
        let address = |&(buffer, at): &(usize, usize)| bases[buffer] + (at * self.buffers[buffer].dtype.size()) as u64;
        self.addresses.iter().map(address).collect()
    }

    /// Runs the routine on the CPU, over copies of the case's buffers.
    pub fn run(&self, buffers: &mut [Buffer]) {
        assert!(buffers.iter().map(|copy| copy.words.len()).eq(self.buffers.iter().map(|own| own.words.len())));
        let bases: Vec<u64> = buffers.iter_mut().map(|buffer| buffer.words.as_mut_ptr() as u64).collect();
        let pointers: Vec<*mut u8> = self.addresses(&bases).into_iter().map(|address| address as *mut u8).collect();
        // SAFETY: a case's buffers cover all that its routine reaches.
        unsafe {
            match &self.routine {
                Routine::Fused(kernel) => cpu::Fused::new(kernel).run(&pointers, &self.scalars),
                Routine::Matmul(product) => cpu::matmul(product, [0, 1, 2].map(|at| pointers[at])),
                Routine::Scatter(scatter) => cpu::scatter(scatter, [0, 1, 2].map(|at| pointers[at])),
            }
        }
    }

    pub fn on_cpu(&self) -> Vec<Buffer> {
        let mut buffers = self.buffers.clone();
        self.run(&mut buffers);
        buffers
    }

    /// Describes the first element that differs, also among those that the routine should have left alone.
    pub fn difference(&self, expected: &[Buffer], actual: &[Buffer]) -> Option<String> {
        let mut unequal = expected.iter().zip(actual).enumerate().filter(|(_, (a, b))| a.words != b.words);
        unequal.find_map(|(buffer, (expected, actual))| {
            let at = (0..expected.len).find(|&at| !expected.accepts(expected.get(at), actual.get(at)))?;
            let (name, dtype, expected, actual) = (&self.name, expected.dtype, expected.get(at), actual.get(at));
            Some(format!("{name}: element {at} of buffer {buffer} ({dtype}) is {actual}, not {expected}"))
        })
    }
}
