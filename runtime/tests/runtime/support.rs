use std::sync::Arc;
use std::time::Duration;

use burn_mesh_ir::{Axes, DType, Grid, MapOp, Number, Placement, Split, Type};
use burn_mesh_kernel::{Axis, Expr, Kernel, Layout, Pointer, Store, Template, Value};
use burn_mesh_runtime::{Device, Error, Runtime, Sink, Tensor};
use burn_mesh_scheduler::{Address, Argument, Base, Plan, Program, Routine, Step, Stored};
use crossbeam_channel::Receiver;
use half::{bf16, f16};

pub type Outcome = Result<Vec<u8>, Error>;

/// Turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn runtime(devices: &[Device]) -> Runtime {
    Runtime::new(devices, Some(1 << 30)).unwrap()
}

struct Callback<F>(Vec<u8>, F);

impl<F: FnOnce(Outcome) + Send> Sink for Callback<F> {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn finish(self: Box<Self>, result: Result<(), Error>) {
        let Self(bytes, finish) = *self;
        finish(result.map(|()| bytes))
    }
}

pub fn callback(bytes: usize, finish: impl FnOnce(Outcome) + Send + 'static) -> Box<dyn Sink> {
    Box::new(Callback(vec![0; bytes], finish))
}

pub struct Pending(Receiver<Outcome>);

impl Pending {
    pub fn wait(self) -> Outcome {
        self.0.recv_timeout(PATIENCE).expect("the sink was never finished")
    }
}

pub fn sink(bytes: usize) -> (Box<dyn Sink>, Pending) {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    (callback(bytes, move |outcome| drop(sender.send(outcome))), Pending(receiver))
}

pub fn try_read(runtime: &mut Runtime, tensor: &Tensor) -> Outcome {
    let (sink, pending) = sink(tensor.stored().ty.bytes());
    runtime.read(tensor, sink);
    pending.wait()
}

pub fn read(runtime: &mut Runtime, tensor: &Tensor) -> Vec<f64> {
    decode(tensor.stored().ty.dtype, &try_read(runtime, tensor).unwrap())
}

pub fn upload(runtime: &mut Runtime, stored: &Stored, values: &[f64]) -> Tensor {
    runtime.upload(Arc::new(encode(stored.ty.dtype, values)), stored).unwrap()
}

pub fn encode(dtype: DType, values: &[f64]) -> Vec<u8> {
    let bits = |&value: &f64| match dtype {
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        _ => Number::Float(value).to(dtype).as_i64() as u64,
    };
    values.iter().flat_map(|value| bits(value).to_le_bytes().into_iter().take(dtype.size())).collect()
}

pub fn decode(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    let value = |element: &[u8]| {
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match dtype {
            DType::F16 => f16::from_bits(bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::F64 => f64::from_bits(bits),
            _ => Number::Int(bits as i64).to(dtype).as_f64(),
        }
    };
    bytes.chunks(dtype.size()).map(value).collect()
}

/// Integers from -3 to 3, which every float type holds and adds exactly.
pub fn small_integers(count: usize, seed: usize) -> Vec<f64> {
    let hash = |index: usize| ((index + 7919 * seed) as u64 + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    (0..count).map(|index| (hash(index) % 7) as f64 - 3.0).collect()
}

pub fn replicated(dtype: DType, shape: &[usize], members: usize) -> Stored {
    Stored {
        ty: Type::new(dtype, shape),
        placement: Placement::default(),
        grid: Grid(vec![members]),
        role: Default::default(),
    }
}

/// Dealt out by rows.
pub fn split(dtype: DType, shape: &[usize], members: usize) -> Stored {
    let mut stored = replicated(dtype, shape, members);
    stored.placement.add_split(Split { dim: 0, outer: 1, size: shape[0], axes: Axes::one(0) });
    stored
}

pub fn at(base: Base) -> Address {
    Address { base, offset: 0 }
}

pub fn launch(routine: usize, bases: &[Base], scalars: &[Argument]) -> Step {
    Step::Launch { routine, addresses: bases.iter().copied().map(at).collect(), scalars: scalars.to_vec() }
}

/// `target = source * scalar 0 + scalar 1`, in `f32`.
pub fn affine(elements: usize) -> Routine {
    let mut layout = Layout::default();
    layout.kept.extend((elements > 1).then_some(Axis { extent: elements, stride: 1 }));
    let exprs = [
        Expr::Load { pointer: 0, layout: layout.clone() },
        Expr::Scalar(0),
        Expr::Scalar(1),
        Expr::Map(MapOp::Mul, [0, 1].into_iter().collect()),
        Expr::Map(MapOp::Add, [3, 2].into_iter().collect()),
    ];
    Routine::Fused(Kernel {
        template: Template::Pointwise,
        kept: elements,
        reduced: 1,
        pointers: vec![Pointer { dtype: DType::F32, align: 16 }; 2],
        scalars: vec![DType::F32; 2],
        values: exprs.into_iter().map(|expr| Value { dtype: DType::F32, expr }).collect(),
        stores: vec![Store { pointer: 1, layout, value: 4 }],
    })
}

pub fn fixed(scale: f64, shift: f64) -> [Argument; 2] {
    [scale, shift].map(|value| Argument::Fixed(Number::Float(value)))
}

/// `output = (2 * input) * slot 0 + slot 1`, by way of the arena.
pub fn affine_plan(stored: &Stored, in_place: bool) -> Plan {
    let program = |member| {
        let bytes = stored.shard_bytes(member);
        let mut program = Program { takes_over: vec![in_place.then_some(0)], arena_bytes: bytes, ..Program::default() };
        if bytes > 0 {
            program.routines = vec![affine(bytes / 4)];
            program.steps = vec![
                launch(0, &[Base::Input(0), Base::Arena], &fixed(2.0, 0.0)),
                launch(0, &[Base::Arena, Base::Output(0)], &[Argument::Slot(0), Argument::Slot(1)]),
            ];
        }
        program.steps.push(Step::Ready(0));
        program
    };
    let programs = (0..stored.grid.members()).map(program).collect();
    Plan { inputs: vec![stored.clone()], outputs: vec![stored.clone()], programs }
}

pub fn floats(values: &[f64]) -> Vec<Number> {
    values.iter().copied().map(Number::Float).collect()
}
