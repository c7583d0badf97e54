//! NCCL's functions, taken from a library that the caller found: cudarc's own loader never tries `libnccl.so.2`.

use std::ffi::{CStr, c_char, c_int};

use burn_mesh_ir::{DType, ReduceOp};
use cudarc::nccl::sys::{cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t};
use libloading::Library;

use super::calls::{Call, Function};
use crate::Error;

/// A plain integer, since a newer library may return codes that no enum here lists.
type Status = c_int;
type Combining = unsafe extern "C" fn(u64, u64, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) -> Status;

pub(super) struct Api {
    pub init_all: unsafe extern "C" fn(*mut ncclComm_t, c_int, *const c_int) -> Status,
    pub destroy: unsafe extern "C" fn(ncclComm_t) -> Status,
    pub abort: unsafe extern "C" fn(ncclComm_t) -> Status,
    pub async_error: unsafe extern "C" fn(ncclComm_t, *mut Status) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    group_start: unsafe extern "C" fn() -> Status,
    group_end: unsafe extern "C" fn() -> Status,
    all_reduce: Combining,
    reduce_scatter: Combining,
    all_gather: unsafe extern "C" fn(u64, u64, usize, ncclDataType_t, ncclComm_t, cudaStream_t) -> Status,
    broadcast: unsafe extern "C" fn(u64, u64, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t) -> Status,
    reduce:
        unsafe extern "C" fn(u64, u64, usize, ncclDataType_t, ncclRedOp_t, c_int, ncclComm_t, cudaStream_t) -> Status,
}

impl Api {
    /// # Safety
    /// `library` is NCCL 2.
    pub unsafe fn new(library: &'static Library) -> Result<Self, libloading::Error> {
        // SAFETY: the fields have the signatures of `nccl.h`, and the library is never unloaded.
        unsafe {
            Ok(Self {
                init_all: *library.get("ncclCommInitAll")?,
                destroy: *library.get("ncclCommDestroy")?,
                abort: *library.get("ncclCommAbort")?,
                async_error: *library.get("ncclCommGetAsyncError")?,
                error_string: *library.get("ncclGetErrorString")?,
                group_start: *library.get("ncclGroupStart")?,
                group_end: *library.get("ncclGroupEnd")?,
                all_reduce: *library.get("ncclAllReduce")?,
                reduce_scatter: *library.get("ncclReduceScatter")?,
                all_gather: *library.get("ncclAllGather")?,
                broadcast: *library.get("ncclBroadcast")?,
                reduce: *library.get("ncclReduce")?,
            })
        }
    }

    pub fn check(&self, call: &'static str, status: Status) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NCCL has a static string for every code.
        let message = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(Error::Nccl { call, message: message.to_string_lossy().into_owned() })
    }

    /// Queues the calls as one group.
    ///
    /// # Safety
    /// The communicator and the stream are alive, and the calls' buffers stay so until the stream is past them.
    pub unsafe fn queue(&self, calls: &[Call], comm: ncclComm_t, stream: cudaStream_t) -> Result<(), Error> {
        let one = |&Call { function, send, receive, count, dtype }: &Call| {
            let ty = data_type(dtype)?;
            // SAFETY: the caller vouches for the handles and the buffers.
            let status = unsafe {
                match function {
                    Function::AllReduce(op) => (self.all_reduce)(send, receive, count, ty, red_op(op), comm, stream),
                    Function::AllGather => (self.all_gather)(send, receive, count, ty, comm, stream),
                    Function::ReduceScatter(op) => {
                        (self.reduce_scatter)(send, receive, count, ty, red_op(op), comm, stream)
                    }
                    Function::Broadcast { root } => {
                        (self.broadcast)(send, receive, count, ty, root as c_int, comm, stream)
                    }
                    Function::Reduce { op, root } => {
                        (self.reduce)(send, receive, count, ty, red_op(op), root as c_int, comm, stream)
                    }
                }
            };
            self.check("a collective", status)
        };
        // SAFETY: the group is closed below on this thread, whatever the calls return.
        self.check("ncclGroupStart", unsafe { (self.group_start)() })?;
        let queued = calls.iter().try_for_each(one);
        // SAFETY: the group was opened above.
        queued.and(self.check("ncclGroupEnd", unsafe { (self.group_end)() }))
    }
}

pub(super) fn data_type(dtype: DType) -> Result<ncclDataType_t, Error> {
    Ok(match dtype {
        DType::Bool | DType::U8 => ncclDataType_t::ncclUint8,
        DType::U32 => ncclDataType_t::ncclUint32,
        DType::U64 => ncclDataType_t::ncclUint64,
        DType::I8 => ncclDataType_t::ncclInt8,
        DType::I32 => ncclDataType_t::ncclInt32,
        DType::I64 => ncclDataType_t::ncclInt64,
        DType::F16 => ncclDataType_t::ncclFloat16,
        DType::BF16 => ncclDataType_t::ncclBfloat16,
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::F64 => ncclDataType_t::ncclFloat64,
        DType::U16 | DType::I16 => {
            return Err(Error::Invalid(format!("NCCL cannot reduce {dtype} across GPUs; use a 32-bit integer type")));
        }
    })
}

fn red_op(op: ReduceOp) -> ncclRedOp_t {
    match op {
        ReduceOp::Sum => ncclRedOp_t::ncclSum,
        ReduceOp::Prod => ncclRedOp_t::ncclProd,
        ReduceOp::Max => ncclRedOp_t::ncclMax,
        ReduceOp::Min => ncclRedOp_t::ncclMin,
    }
}
