//! The driver's objects, each released when it is dropped. Each keeps its context alive.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr;
use std::sync::{Arc, LazyLock};

use burn_mesh_kernel::cuda::Launch;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUevent_flags, CUresult};
use cudarc::driver::{DriverError, result};

use crate::Error;
use crate::error::catch;
use crate::member::Chunk;

const OLDEST_MAJOR: u32 = 12;

/// Calls a function of the driver, and turns its status into an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($function), sys::$function($($argument),*).result())
    };
}

fn check<T>(call: &'static str, result: Result<T, DriverError>) -> Result<T, Error> {
    result.map_err(|error| {
        let text = error.error_string().map(CStr::to_string_lossy).unwrap_or_default();
        Error::Call { call, message: format!("{text} ({:?})", error.0) }
    })
}

/// Starts the driver. Nothing else here may be called before this has succeeded.
pub(super) fn device_count() -> Result<usize, Error> {
    static COUNT: LazyLock<Result<usize, Error>> = LazyLock::new(|| catch(start));
    COUNT.clone()
}

fn start() -> Result<usize, Error> {
    let remedy = "install the NVIDIA driver, or use CPU members".into();
    let missing = Error::MissingLibrary { library: "the CUDA driver (libcuda.so.1)".into(), remedy };
    // SAFETY: loading the driver's library runs nothing but its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(missing);
    }
    match result::init() {
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => Err(missing),
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
        started => check("cuInit", started.and_then(|()| result::device::get_count())).map(|count| count as usize),
    }
}

/// The major versions of CUDA whose libraries this driver can serve, newest first.
pub(super) fn majors() -> Result<Vec<u32>, Error> {
    let mut version = 0;
    // SAFETY: it only writes the version.
    unsafe { call!(cuDriverGetVersion(&mut version))? };
    match version as u32 / 1000 {
        newest @ OLDEST_MAJOR.. => Ok((OLDEST_MAJOR..=newest).rev().collect()),
        old => {
            Err(Error::Members(format!("the NVIDIA driver is for CUDA {old}; install one for {OLDEST_MAJOR} or later")))
        }
    }
}

/// A driver's handle.
#[derive(Clone, Copy)]
struct Raw<T>(T);

// SAFETY: the driver lets any thread use its handles.
unsafe impl<T> Send for Raw<*mut T> {}
// SAFETY: the driver locks what needs locking.
unsafe impl<T> Sync for Raw<*mut T> {}

/// A device's primary context, which cuBLASLt and NCCL use too.
pub(super) struct Context {
    device: sys::CUdevice,
    raw: Raw<sys::CUcontext>,
}

impl Context {
    pub fn new(ordinal: usize) -> Result<Arc<Self>, Error> {
        let device = check("cuDeviceGet", result::device::get(ordinal as c_int))?;
        let mut raw = ptr::null_mut();
        // SAFETY: the device came from the driver.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device))? };
        Ok(Arc::new(Self { device, raw: Raw(raw) }))
    }

    /// Makes it current for good, on a thread of the runtime.
    pub fn bind(&self) -> Result<(), Error> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.raw.0)) }
    }

    /// Makes it current for `work` alone, since the thread may be the user's.
    pub fn within<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.raw.0))? };
        let result = catch(work);
        // SAFETY: it pops what was pushed above.
        let popped = unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        result.and_then(|value| popped.map(|()| value))
    }

    /// Lets go of an object. That fails only once the device has failed, which is reported elsewhere.
    pub fn release(&self, release: impl FnOnce() -> Result<(), Error>) {
        if let Err(error) = self.within(release) {
            tracing::debug!("{error}");
        }
    }

    pub fn name(&self) -> Result<String, Error> {
        check("cuDeviceGetName", result::device::get_name(self.device))
    }

    pub fn multiprocessors(&self) -> Result<usize, Error> {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    /// Such as `sm_90`.
    pub fn architecture(&self) -> Result<String, Error> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(format!("sm_{major}{}", self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    }

    pub fn free_bytes(&self) -> Result<usize, Error> {
        self.within(|| check("cuMemGetInfo", result::mem_get_info())).map(|(free, _)| free)
    }

    fn attribute(&self, attribute: Attribute) -> Result<usize, Error> {
        let mut value = 0;
        // SAFETY: the device came from the driver.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.device))? };
        Ok(value as usize)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all its objects are gone.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

pub(super) struct DeviceMemory {
    address: u64,
    context: Arc<Context>,
}

impl DeviceMemory {
    /// `None` if the device is full.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Option<Self>, Error> {
        let mut address = 0;
        // SAFETY: it only writes the address.
        context.within(|| match unsafe { sys::cuMemAlloc_v2(&mut address, bytes) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            status => check("cuMemAlloc", status.result()).map(|()| Some(Self { address, context: context.clone() })),
        })
    }
}

impl Chunk for DeviceMemory {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and its owner has waited for the work that uses it.
        self.context.release(|| unsafe { call!(cuMemFree_v2(self.address)) });
    }
}

/// Host memory that the device copies to and from by itself.
pub(super) struct Pinned {
    pub address: usize,
    context: Arc<Context>,
}

impl Pinned {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Error> {
        let mut address = ptr::null_mut();
        // SAFETY: it only writes the address.
        context.within(|| unsafe { call!(cuMemHostAlloc(&mut address, bytes, 0)) })?;
        Ok(Self { address: address as usize, context: context.clone() })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and its owner has waited for the copies that use it.
        self.context.release(|| unsafe { call!(cuMemFreeHost(self.address as _)) });
    }
}

/// Its methods need its context to be current. Dropping it waits for its work.
pub(super) struct Stream {
    raw: Raw<sys::CUstream>,
    pub context: Arc<Context>,
}

impl Stream {
    /// The kernels of an `urgent` stream are scheduled before those that are waiting in others.
    pub fn new(context: &Arc<Context>, urgent: bool) -> Result<Self, Error> {
        let (mut raw, mut least, mut greatest) = (ptr::null_mut(), 0, 0);
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: they only write their results.
        context.within(|| unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            call!(cuStreamCreateWithPriority(&mut raw, flags, if urgent { greatest } else { least }))
        })?;
        Ok(Self { raw: Raw(raw), context: context.clone() })
    }

    pub fn raw(&self) -> *mut c_void {
        self.raw.0.cast()
    }

    /// An event at the end of the work so far.
    pub fn record(&self, waiting: Waiting) -> Result<Event, Error> {
        let flags = match waiting {
            Waiting::Spin => CUevent_flags::CU_EVENT_DEFAULT,
            Waiting::Sleep => CUevent_flags::CU_EVENT_BLOCKING_SYNC,
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the stream is alive, and the event is once it has been made.
        unsafe {
            call!(cuEventCreate(&mut raw, flags as u32 | CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            let event = Event { raw: Raw(raw), context: self.context.clone() };
            call!(cuEventRecord(raw, self.raw.0)).map(|()| event)
        }
    }

    pub fn wait(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: both are alive.
        unsafe { call!(cuStreamWaitEvent(self.raw.0, event.raw.0, 0)) }
    }

    /// # Safety
    /// Both ranges stay valid, and the pinned one unchanged, until the stream is past the copy.
    pub unsafe fn copy_to_device(&self, to: u64, from: usize, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from as _, bytes, self.raw.0)) }
    }

    /// # Safety
    /// Both ranges stay valid, and the pinned one unused, until the stream is past the copy.
    pub unsafe fn copy_to_host(&self, to: usize, from: u64, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to as _, from, bytes, self.raw.0)) }
    }

    /// # Safety
    /// `parameters` has the host address of each of the kernels' parameters, whose values suit the kernels.
    pub unsafe fn launch(&self, module: &Module, launches: &[Launch], parameters: &[usize]) -> Result<(), Error> {
        let parameters = parameters.as_ptr().cast_mut().cast();
        module.entries.iter().zip(launches).try_for_each(|(function, launch)| {
            let ([x, y, z], [bx, by, bz]) = (launch.grid, launch.block);
            // SAFETY: the module is loaded, and the caller vouches for the parameters, which are copied at once.
            unsafe {
                call!(cuLaunchKernel(function.0, x, y, z, bx, by, bz, 0, self.raw.0, parameters, ptr::null_mut()))
            }
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.context
            .release(|| unsafe { call!(cuStreamSynchronize(self.raw.0)).and(call!(cuStreamDestroy_v2(self.raw.0))) });
    }
}

/// How the host waits for an event: spinning wakes sooner, and sleeping leaves the core to others.
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    Spin,
    Sleep,
}

pub(crate) struct Event {
    raw: Raw<sys::CUevent>,
    context: Arc<Context>,
}

impl Event {
    pub(super) fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.raw.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. The driver keeps it for the streams that still wait on it.
        self.context.release(|| unsafe { call!(cuEventDestroy_v2(self.raw.0)) });
    }
}

/// Loaded code.
pub(super) struct Module {
    raw: Raw<sys::CUmodule>,
    /// One for each launch of its source.
    entries: Vec<Raw<sys::CUfunction>>,
    context: Arc<Context>,
}

impl Module {
    /// # Safety
    /// `cubin` is a whole image from NVRTC: the driver is not told its length.
    pub unsafe fn new(context: &Arc<Context>, cubin: &[u8], launches: &[Launch]) -> Result<Self, Error> {
        context.within(|| {
            let mut raw = ptr::null_mut();
            // SAFETY: the caller vouches for the image.
            unsafe { call!(cuModuleLoadData(&mut raw, cubin.as_ptr().cast()))? };
            let mut module = Self { raw: Raw(raw), entries: Vec::new(), context: context.clone() };
            for Launch { entry, .. } in launches {
                let entry = CString::new(entry.as_str()).map_err(|error| Error::Compile(error.to_string()))?;
                let mut function = ptr::null_mut();
                // SAFETY: the module is loaded. Asking for a function also ends its lazy loading.
                unsafe { call!(cuModuleGetFunction(&mut function, raw, entry.as_ptr()))? };
                module.entries.push(Raw(function));
            }
            Ok(module)
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: it is unloaded once, and the runtime keeps it until its members are idle.
        self.context.release(|| unsafe { call!(cuModuleUnload(self.raw.0)) });
    }
}
