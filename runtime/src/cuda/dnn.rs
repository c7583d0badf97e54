//! cuDNN's graph API: descriptors that take typed attributes, and are then finalized.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Arc, LazyLock};

pub(super) use cudarc::cudnn::sys::{
    cudnnBackendAttributeName_t as Attribute, cudnnBackendAttributeType_t as Kind,
    cudnnBackendDescriptorType_t as Class,
};
use libloading::Library;
use parking_lot::Mutex;

use super::driver::{self, Context, Stream};
use super::library::Wanted;
use crate::Error;

type Status = c_int;
/// A pointer to one of the library's opaque objects.
pub(super) type Handle = usize;

struct Api {
    status_string: unsafe extern "C" fn(Status) -> *const c_char,
    open: unsafe extern "C" fn(*mut Handle) -> Status,
    close: unsafe extern "C" fn(Handle) -> Status,
    set_stream: unsafe extern "C" fn(Handle, *mut c_void) -> Status,
    create: unsafe extern "C" fn(Class, *mut Handle) -> Status,
    destroy: unsafe extern "C" fn(Handle) -> Status,
    set: unsafe extern "C" fn(Handle, Attribute, Kind, i64, *const c_void) -> Status,
    get: unsafe extern "C" fn(Handle, Attribute, Kind, i64, *mut i64, *mut c_void) -> Status,
    finalize: unsafe extern "C" fn(Handle) -> Status,
    execute: unsafe extern "C" fn(Handle, Handle, Handle) -> Status,
}

impl Api {
    fn get() -> Result<&'static Self, Error> {
        static API: LazyLock<Result<Api, Error>> = LazyLock::new(|| {
            let package = format!("nvidia-cudnn-cu{}", driver::majors()?[0]);
            let wanted = Wanted { title: "cuDNN", stem: "libcudnn.so", companion: Some("libcudnn_graph.so."), package };
            Api::new(wanted.load(&[9])?).map_err(|error| wanted.too_old(error))
        });
        API.as_ref().map_err(Clone::clone)
    }

    fn new(library: &'static Library) -> Result<Self, libloading::Error> {
        // SAFETY: the fields have the signatures of `cudnn_graph.h`, and the library is never unloaded.
        unsafe {
            Ok(Self {
                status_string: *library.get("cudnnGetErrorString")?,
                open: *library.get("cudnnCreate")?,
                close: *library.get("cudnnDestroy")?,
                set_stream: *library.get("cudnnSetStream")?,
                create: *library.get("cudnnBackendCreateDescriptor")?,
                destroy: *library.get("cudnnBackendDestroyDescriptor")?,
                set: *library.get("cudnnBackendSetAttribute")?,
                get: *library.get("cudnnBackendGetAttribute")?,
                finalize: *library.get("cudnnBackendFinalize")?,
                execute: *library.get("cudnnBackendExecute")?,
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

    fn open(&self) -> Result<Handle, Error> {
        let mut handle = 0;
        // SAFETY: it only writes the handle.
        self.check("cudnnCreate", unsafe { (self.open)(&mut handle) }).map(|()| handle)
    }
}

pub(super) struct Descriptor {
    api: &'static Api,
    pub handle: Handle,
}

impl Descriptor {
    pub fn new(class: Class) -> Result<Self, Error> {
        let (api, mut handle) = (Api::get()?, 0);
        // SAFETY: it only writes the handle.
        api.check("making a cuDNN descriptor", unsafe { (api.create)(class, &mut handle) })?;
        Ok(Self { api, handle })
    }

    /// # Safety
    /// `T` is the C type of `kind`, and the objects that the values name outlive the descriptor's use.
    pub unsafe fn with<T>(self, attribute: Attribute, kind: Kind, values: &[T]) -> Result<Self, Error> {
        // SAFETY: the descriptor is alive, and the caller vouches for the values.
        let status =
            unsafe { (self.api.set)(self.handle, attribute, kind, values.len() as i64, values.as_ptr().cast()) };
        self.api.check("setting a cuDNN attribute", status).map(|()| self)
    }

    pub fn with_numbers(self, attribute: Attribute, values: impl IntoIterator<Item = usize>) -> Result<Self, Error> {
        let values: Vec<i64> = values.into_iter().map(|value| value as i64).collect();
        // SAFETY: the kind is that of `i64`.
        unsafe { self.with(attribute, Kind::CUDNN_TYPE_INT64, &values) }
    }

    /// # Safety
    /// `part` outlives the descriptor's use.
    pub unsafe fn with_part(self, attribute: Attribute, part: &Self) -> Result<Self, Error> {
        // SAFETY: the kind is that of a handle, and the caller vouches for its life.
        unsafe { self.with(attribute, Kind::CUDNN_TYPE_BACKEND_DESCRIPTOR, &[part.handle]) }
    }

    pub fn finish(self) -> Result<Self, Error> {
        // SAFETY: the descriptor is alive.
        self.api.check("cudnnBackendFinalize", unsafe { (self.api.finalize)(self.handle) }).map(|()| self)
    }

    /// Fills the first of `values`, and says how many the attribute has.
    ///
    /// # Safety
    /// `T` is the C type of `kind`. Handles among the values name descriptors of the class that is asked for.
    pub unsafe fn read<T>(&self, attribute: Attribute, kind: Kind, values: &mut [T]) -> Result<usize, Error> {
        let (room, mut count) = (values.len() as i64, 0);
        let values = if room == 0 { ptr::null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: the descriptor is alive, and the caller vouches for the values.
        let status = unsafe { (self.api.get)(self.handle, attribute, kind, room, &mut count, values) };
        self.api.check("reading a cuDNN attribute", status).map(|()| count as usize)
    }

    /// The descriptors of `class` that an attribute holds.
    pub fn parts(&self, attribute: Attribute, class: Class, most: usize) -> Result<Vec<Self>, Error> {
        let mut parts = (0..most).map(|_| Self::new(class)).collect::<Result<Vec<_>, _>>()?;
        let mut handles: Vec<Handle> = parts.iter().map(|part| part.handle).collect();
        // SAFETY: the handles name fresh descriptors, whose class the library checks.
        parts.truncate(unsafe { self.read(attribute, Kind::CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut handles)? });
        Ok(parts)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        unsafe { (self.api.destroy)(self.handle) };
    }
}

/// The library's state for one device. It is loaded by the first convolution.
pub(super) struct Dnn {
    pub context: Arc<Context>,
    /// Each with the stream that it serves, once it has one. Neither a handle nor a plan is for two threads at once.
    handles: Mutex<Vec<(Handle, Option<usize>)>>,
}

impl Dnn {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), handles: Mutex::default() })
    }

    /// Lends a handle for planning, with the context current.
    pub fn plan<T>(&self, work: impl FnOnce(Handle) -> Result<T, Error>) -> Result<T, Error> {
        let (api, mut handles) = (Api::get()?, self.handles.lock());
        self.context.within(|| {
            if handles.is_empty() {
                handles.push((api.open()?, None));
            }
            work(handles[0].0)
        })
    }

    /// # Safety
    /// The stream's context is current, and the pack's addresses suit the plan.
    pub unsafe fn execute(&self, stream: &Stream, plan: &Descriptor, pack: &Descriptor) -> Result<(), Error> {
        let (api, mut handles, raw) = (plan.api, self.handles.lock(), stream.raw() as usize);
        let at = handles.iter().position(|(_, own)| own.is_none_or(|own| own == raw)).unwrap_or(handles.len());
        if at == handles.len() {
            handles.push((api.open()?, None));
        }
        let (handle, own) = &mut handles[at];
        // SAFETY: the handle is alive, and the caller vouches for the rest.
        unsafe {
            if own.replace(raw).is_none() {
                api.check("cudnnSetStream", (api.set_stream)(*handle, stream.raw()))?;
            }
            api.check("cudnnBackendExecute", (api.execute)(*handle, plan.handle, pack.handle))
        }
    }
}

impl Drop for Dnn {
    fn drop(&mut self) {
        for &(handle, _) in self.handles.get_mut().iter() {
            // SAFETY: it is destroyed once, after all its plans.
            self.context.release(|| Api::get()?.check("cudnnDestroy", unsafe { (Api::get()?.close)(handle) }));
        }
    }
}
