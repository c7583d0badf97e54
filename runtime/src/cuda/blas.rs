//! cuBLASLt, in its own terms: column-major matrices with one batch level.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Arc, LazyLock};
use std::{mem, ptr};

use burn_mesh_ir::DType;
use cudarc::cublaslt::sys::{
    cublasComputeType_t as Compute, cublasLtMatmulAlgo_t as Algorithm, cublasLtMatmulDescAttributes_t as OfOperation,
    cublasLtMatmulHeuristicResult_t as Heuristic, cublasLtMatmulPreferenceAttributes_t as OfPreference,
    cublasLtMatrixLayoutAttribute_t as OfLayout, cublasLtReductionScheme_t as Reduction, cudaDataType_t as DataType,
};
use libloading::Library;

use super::driver::{self, Context, Stream};
use super::library::{Wanted, wheel};
use crate::Error;

type Status = c_int;
/// A pointer to one of the library's opaque objects.
type Handle = usize;
type Destroy = unsafe extern "C" fn(Handle) -> Status;
type Set = unsafe extern "C" fn(Handle, u32, *const c_void, usize) -> Status;

#[rustfmt::skip]
struct Api {
    status_string: unsafe extern "C" fn(Status) -> *const c_char,
    library: (unsafe extern "C" fn(*mut Handle) -> Status, Destroy),
    operation: (unsafe extern "C" fn(*mut Handle, Compute, DataType) -> Status, Destroy, Set),
    layout: (unsafe extern "C" fn(*mut Handle, DataType, u64, u64, i64) -> Status, Destroy, Set),
    preference: (unsafe extern "C" fn(*mut Handle) -> Status, Destroy, Set),
    heuristic: unsafe extern "C" fn(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, *mut Heuristic, *mut c_int,
    ) -> Status,
    matmul: unsafe extern "C" fn(
        Handle, Handle, *const c_void, u64, Handle, u64, Handle, *const c_void, u64, Handle, u64, Handle,
        *const Algorithm, u64, usize, *mut c_void,
    ) -> Status,
}

impl Api {
    fn get() -> Result<&'static Self, Error> {
        static API: LazyLock<Result<Api, Error>> = LazyLock::new(|| {
            let majors = driver::majors()?;
            let package = wheel("nvidia-cublas", majors[0]);
            let wanted = Wanted { title: "cuBLASLt", stem: "libcublasLt.so", companion: None, package };
            Api::new(wanted.load(&majors)?).map_err(|error| wanted.too_old(error))
        });
        API.as_ref().map_err(Clone::clone)
    }

    fn new(library: &'static Library) -> Result<Self, libloading::Error> {
        macro_rules! object {
            ($name:literal) => {
                (
                    *library.get(concat!($name, "Create"))?,
                    *library.get(concat!($name, "Destroy"))?,
                    *library.get(concat!($name, "SetAttribute"))?,
                )
            };
        }
        // SAFETY: the fields have the signatures of `cublasLt.h`, and the library is never unloaded.
        unsafe {
            Ok(Self {
                status_string: *library.get("cublasLtGetStatusString")?,
                library: (*library.get("cublasLtCreate")?, *library.get("cublasLtDestroy")?),
                operation: object!("cublasLtMatmulDesc"),
                layout: object!("cublasLtMatrixLayout"),
                preference: object!("cublasLtMatmulPreference"),
                heuristic: *library.get("cublasLtMatmulAlgoGetHeuristic")?,
                matmul: *library.get("cublasLtMatmul")?,
            })
        }
    }

    fn check(&self, call: &'static str, status: Status) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the library has a static string for every code.
        let message = unsafe { CStr::from_ptr((self.status_string)(status)) };
        Err(Error::Call { call, message: message.to_string_lossy().into_owned() })
    }

    fn describe(
        &'static self,
        create: impl FnOnce(*mut Handle) -> Status,
        destroy: Destroy,
        set: Set,
    ) -> Result<Descriptor, Error> {
        let mut handle = 0;
        self.check("making a cuBLASLt descriptor", create(&mut handle))?;
        Ok(Descriptor { api: self, handle, destroy, set })
    }
}

struct Descriptor {
    api: &'static Api,
    handle: Handle,
    destroy: Destroy,
    set: Set,
}

impl Descriptor {
    fn set<T>(&self, attribute: u32, value: T) -> Result<(), Error> {
        // SAFETY: the descriptor is alive, and the library checks the value's size.
        let status = unsafe { (self.set)(self.handle, attribute, (&raw const value).cast(), size_of::<T>()) };
        self.api.check("setting a cuBLASLt attribute", status)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, by the function for its kind.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// A column-major matrix as it lies in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    /// In elements, as is `batch_stride`.
    pub leading: usize,
    pub batch_stride: usize,
    /// Whether the product takes its transpose. Never so for the result.
    pub transposed: bool,
    pub align: usize,
}

/// The library's state for one device.
pub(super) struct Blas {
    api: &'static Api,
    handle: Handle,
    context: Arc<Context>,
}

/// A batch of products with its algorithm chosen.
pub(super) struct Product {
    blas: Arc<Blas>,
    operation: Descriptor,
    layouts: [Descriptor; 3],
    algorithm: Algorithm,
    workspace_bytes: usize,
    /// The bytes of a one, in the type that sums are carried in.
    one: u64,
}

impl Blas {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>, Error> {
        let (api, mut handle) = (Api::get()?, 0);
        // SAFETY: it only writes the handle.
        context.within(|| api.check("cublasLtCreate", unsafe { (api.library.0)(&mut handle) }))?;
        Ok(Arc::new(Self { api, handle, context: context.clone() }))
    }

    /// Prepares `c = a * b`, for `matrices` of `[a, b, c]`.
    pub fn product(
        self: &Arc<Self>,
        matrices: [Matrix; 3],
        batch: usize,
        tf32: bool,
        workspace_bytes: usize,
    ) -> Result<Product, Error> {
        let (api, [a, b, c]) = (self.api, matrices);
        let (compute, scale, one) = match a.dtype {
            DType::F64 => (Compute::CUBLAS_COMPUTE_64F, DataType::CUDA_R_64F, 1f64.to_bits()),
            DType::F32 if tf32 => (Compute::CUBLAS_COMPUTE_32F_FAST_TF32, DataType::CUDA_R_32F, 1f32.to_bits().into()),
            _ => (Compute::CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F, 1f32.to_bits().into()),
        };
        let (create, destroy, set) = api.operation;
        // SAFETY: it only writes the handle.
        let operation = api.describe(|handle| unsafe { create(handle, compute, scale) }, destroy, set)?;
        operation.set(OfOperation::CUBLASLT_MATMUL_DESC_TRANSA as u32, i32::from(a.transposed))?;
        operation.set(OfOperation::CUBLASLT_MATMUL_DESC_TRANSB as u32, i32::from(b.transposed))?;
        let layouts = [self.layout(a, batch)?, self.layout(b, batch)?, self.layout(c, batch)?];
        let preference = self.preference(matrices, workspace_bytes)?;

        // SAFETY: zeros are a valid value of this plain struct.
        let (mut best, mut found) = (unsafe { mem::zeroed::<Heuristic>() }, 0);
        let [la, lb, lc] = layouts.each_ref().map(|layout| layout.handle);
        // SAFETY: the descriptors are alive, and there is room for the one result that is asked for.
        let status = self.context.within(|| unsafe {
            Ok((api.heuristic)(
                self.handle,
                operation.handle,
                la,
                lb,
                lc,
                lc,
                preference.handle,
                1,
                &mut best,
                &mut found,
            ))
        })?;
        if status != 0 || found == 0 {
            let message = format!("it has no algorithm for a batch of {batch} of {matrices:?} (status {status})");
            return Err(Error::Call { call: "cublasLtMatmulAlgoGetHeuristic", message });
        }
        Ok(Product { blas: self.clone(), operation, layouts, algorithm: best.algo, workspace_bytes, one })
    }

    fn layout(&self, matrix: Matrix, batch: usize) -> Result<Descriptor, Error> {
        let Matrix { dtype, rows, columns, leading, batch_stride, .. } = matrix;
        let ty = match dtype {
            DType::F16 => DataType::CUDA_R_16F,
            DType::BF16 => DataType::CUDA_R_16BF,
            DType::F32 => DataType::CUDA_R_32F,
            DType::F64 => DataType::CUDA_R_64F,
            _ => return Err(Error::Invalid(format!("a matrix product takes floats, not {dtype}"))),
        };
        let (create, destroy, set) = self.api.layout;
        // SAFETY: it only writes the handle.
        let create = |handle| unsafe { create(handle, ty, rows as u64, columns as u64, leading as i64) };
        let layout = self.api.describe(create, destroy, set)?;
        layout.set(OfLayout::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT as u32, batch as i32)?;
        layout.set(OfLayout::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET as u32, batch_stride as i64)?;
        Ok(layout)
    }

    fn preference(&self, [a, b, c]: [Matrix; 3], workspace_bytes: usize) -> Result<Descriptor, Error> {
        let (create, destroy, set) = self.api.preference;
        // SAFETY: it only writes the handle.
        let preference = self.api.describe(|handle| unsafe { create(handle) }, destroy, set)?;
        preference.set(OfPreference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES as u32, workspace_bytes as u64)?;
        // The other ways to join a split sum round its parts to the result's type.
        let reduction = Reduction::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        preference.set(OfPreference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK as u32, reduction)?;
        for (attribute, matrix) in [
            (OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a),
            (OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b),
            (OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c),
            (OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c),
        ] {
            preference.set(attribute as u32, matrix.align as u32)?;
        }
        Ok(preference)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, after all its products.
        self.context.release(|| self.api.check("cublasLtDestroy", unsafe { (self.api.library.1)(self.handle) }));
    }
}

impl Product {
    /// # Safety
    /// The stream's context is current. The addresses suit the matrices, and the workspace is this stream's alone.
    pub unsafe fn launch(&self, stream: &Stream, [a, b, c]: [u64; 3], workspace: u64) -> Result<(), Error> {
        let Blas { api, handle, .. } = *self.blas;
        let [la, lb, lc] = self.layouts.each_ref().map(|layout| layout.handle);
        let (one, zero) = (ptr::from_ref(&self.one).cast(), ptr::from_ref(&0u64).cast());
        let (operation, algorithm, bytes) = (self.operation.handle, &self.algorithm, self.workspace_bytes);
        // SAFETY: the descriptors are alive and only read, and the caller vouches for the addresses.
        let status = unsafe {
            (api.matmul)(
                handle,
                operation,
                one,
                a,
                la,
                b,
                lb,
                zero,
                c,
                lc,
                c,
                lc,
                algorithm,
                workspace,
                bytes,
                stream.raw(),
            )
        };
        api.check("cublasLtMatmul", status)
    }
}
