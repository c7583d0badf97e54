//! A [`Convolution`] as a plan of cuDNN's: the first engine that is exact enough, repeats itself, and fits.

use std::sync::Arc;

use burn_mesh_ir::{ConvPart, DType, Window, contiguous_strides};
use burn_mesh_kernel::Convolution;
use cudarc::cudnn::sys::{
    cudnnBackendHeurMode_t as Heuristic, cudnnBackendNumericalNote_t as Note, cudnnConvolutionMode_t as Mode,
    cudnnDataType_t as DataType,
};

use super::dnn::Attribute::*;
use super::dnn::Class::*;
use super::dnn::Kind::*;
use super::dnn::{Descriptor, Dnn, Handle};
use super::driver::Stream;
use crate::Error;

/// Transforms spread a NaN over a whole tile, and round more than the plain sum does.
const UNWANTED: [Note; 5] = [
    Note::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
    Note::CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
    Note::CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    Note::CUDNN_NUMERICAL_NOTE_FFT,
    Note::CUDNN_NUMERICAL_NOTE_WINOGRAD,
];
/// More than any engine has.
const MOST_NOTES: usize = 64;
/// The library has no convolution of one dimension, so that gets a second one of extent 1.
const FEWEST_DIMS: usize = 2;

pub(super) struct Engine {
    plan: Descriptor,
    /// What the plan was made of, last first.
    _parts: Vec<Descriptor>,
    dnn: Arc<Dnn>,
}

impl Engine {
    pub fn new(dnn: &Arc<Dnn>, convolution: &Convolution, workspace_bytes: usize) -> Result<Self, Error> {
        let planned = dnn.plan(|handle| {
            let mut parts = graph(handle, convolution)?;
            for heuristic in [Heuristic::CUDNN_HEUR_MODE_A, Heuristic::CUDNN_HEUR_MODE_FALLBACK] {
                // An engine that the heuristic lists may still refuse the shapes.
                for config in configs(&parts[0], heuristic).unwrap_or_default() {
                    if let Ok(Some(plan)) = plan(handle, &config, convolution, workspace_bytes) {
                        parts.insert(0, config);
                        return Ok(Self { plan, _parts: parts, dnn: dnn.clone() });
                    }
                }
            }
            let message = format!("it has no engine for {convolution:?} within {workspace_bytes} bytes");
            Err(Error::Call { call: "cuDNN", message })
        });
        planned.map_err(|error| Error::CannotConvolve(error.to_string()))
    }

    /// # Safety
    /// The stream's context is current. The addresses suit the tensors, and the workspace is this stream's alone.
    pub unsafe fn launch(&self, stream: &Stream, addresses: &[u64], workspace: u64) -> Result<(), Error> {
        let pack = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?;
        let pack = pack.with_numbers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 0..addresses.len())?;
        // SAFETY: an address has the size of a pointer, and the caller vouches for the rest.
        unsafe {
            let pack = pack.with(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)?;
            let pack = pack.with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &[workspace])?;
            self.dnn.execute(stream, &self.plan, &pack.finish()?)
        }
    }
}

fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::F16 => DataType::CUDNN_DATA_HALF,
        DType::BF16 => DataType::CUDNN_DATA_BFLOAT16,
        DType::F64 => DataType::CUDNN_DATA_DOUBLE,
        _ => DataType::CUDNN_DATA_FLOAT,
    }
}

/// The tensor of one address, whose position is its id. The library lists the channels second, wherever they lie.
fn tensor(convolution: &Convolution, slot: usize) -> Result<Descriptor, Error> {
    let mut shape = convolution.shapes[slot].clone();
    shape.splice(1..1, (convolution.conv.windows.len()..FEWEST_DIMS).map(|_| 1));
    let mut strides = contiguous_strides(&shape);
    shape[1..].rotate_right(1);
    strides[1..].rotate_right(1);
    let tensor = Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
        .with_numbers(CUDNN_ATTR_TENSOR_UNIQUE_ID, [slot])?
        .with_numbers(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)?
        .with_numbers(CUDNN_ATTR_TENSOR_STRIDES, strides)?
        .with_numbers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, [convolution.align[slot]])?;
    // SAFETY: the value has the type of its kind.
    unsafe { tensor.with(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &[data_type(convolution.dtype)])?.finish() }
}

fn geometry(convolution: &Convolution) -> Result<Descriptor, Error> {
    let mut windows = convolution.conv.windows.clone();
    windows.splice(0..0, (windows.len()..FEWEST_DIMS).map(|_| Window { stride: 1, padding: 0, dilation: 1 }));
    let geometry = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
        .with_numbers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, [windows.len()])?
        .with_numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, windows.iter().map(|window| window.padding))?
        .with_numbers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, windows.iter().map(|window| window.padding))?
        .with_numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS, windows.iter().map(|window| window.dilation))?
        .with_numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, windows.iter().map(|window| window.stride))?;
    // SAFETY: the values have the types of their kinds.
    unsafe {
        geometry
            .with(
                CUDNN_ATTR_CONVOLUTION_COMP_TYPE,
                CUDNN_TYPE_DATA_TYPE,
                &[data_type(convolution.dtype.accumulator())],
            )?
            .with(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &[Mode::CUDNN_CROSS_CORRELATION])?
            .finish()
    }
}

/// The graph of the one operation, and then all that it is made of.
fn graph(handle: Handle, convolution: &Convolution) -> Result<Vec<Descriptor>, Error> {
    // The attributes of the operands, the result and the geometry, and of the factors of the new and the old result.
    let (class, of_parts, of_factors) = match convolution.conv.result {
        ConvPart::Output => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            ],
            [CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA],
        ),
        ConvPart::Input => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
            ],
            [CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA],
        ),
        ConvPart::Weight => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
            ],
            [CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA],
        ),
    };
    let parts = [tensor(convolution, 0)?, tensor(convolution, 1)?, tensor(convolution, 2)?, geometry(convolution)?];
    let mut operation = Descriptor::new(class)?;
    // SAFETY: the values have the types of their kinds, and all parts are returned together.
    unsafe {
        for (attribute, part) in of_parts.into_iter().zip(&parts) {
            operation = operation.with_part(attribute, part)?;
        }
        for (attribute, factor) in of_factors.into_iter().zip([1f32, 0.0]) {
            operation = match convolution.dtype {
                DType::F64 => operation.with(attribute, CUDNN_TYPE_DOUBLE, &[f64::from(factor)])?,
                _ => operation.with(attribute, CUDNN_TYPE_FLOAT, &[factor])?,
            };
        }
        let operation = operation.finish()?;
        let graph = Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &[handle])?
            .with_part(CUDNN_ATTR_OPERATIONGRAPH_OPS, &operation)?;
        Ok([graph.finish()?, operation].into_iter().chain(parts).collect())
    }
}

/// Engines with their settings, the most promising first.
fn configs(graph: &Descriptor, heuristic: Heuristic) -> Result<Vec<Descriptor>, Error> {
    // SAFETY: the values have the types of their kinds, and the graph outlives the advice.
    unsafe {
        let advice = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
            .with_part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)?
            .with(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &[heuristic])?
            .finish()?;
        let count = advice.read::<Handle>(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut [])?;
        advice.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)
    }
}

/// `None` if the engine is not for us.
fn plan(handle: Handle, config: &Descriptor, job: &Convolution, room: usize) -> Result<Option<Descriptor>, Error> {
    let (mut notes, mut workspace) = ([0u32; MOST_NOTES], [0i64]);
    // SAFETY: the values have the sizes of their kinds, and the caller keeps the config with the plan.
    unsafe {
        for engine in config.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)? {
            let count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, &mut notes)?;
            let has = |note: Note| notes[..count].contains(&(note as u32));
            let rounds = job.dtype == DType::F32 && !job.tf32 && has(Note::CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
            if rounds || UNWANTED.into_iter().any(has) {
                return Ok(None);
            }
        }
        let plan = Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .with(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &[handle])?
            .with_part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)?
            .finish()?;
        plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &mut workspace)?;
        Ok((workspace[0] as usize <= room).then_some(plan))
    }
}
