//! An open adapter, and how its errors become ours. The meshes of a process share it, and so its pipelines.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wgpu::{ErrorFilter, Features};

use super::adapter::{self, WgpuAdapter};
use super::pipelines::Pipelines;
use crate::Error;

pub(super) struct Context {
    pub adapter: WgpuAdapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    pub pipelines: Pipelines,
    /// Set once the device is lost, or has an error that no call caught.
    failure: Arc<OnceLock<String>>,
}

pub(super) fn failed(call: &'static str, cause: impl ToString) -> Error {
    // wgpu spreads a cause over several lines.
    Error::Call { call, message: cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ") }
}

impl Context {
    pub fn get(index: usize) -> Result<Arc<Self>, Error> {
        static OPEN: Mutex<BTreeMap<usize, Arc<Context>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        if open.get(&index).is_none_or(|context| context.check().is_err()) {
            open.insert(index, Arc::new(Self::open(adapter::get(index)?)?));
        }
        Ok(open[&index].clone())
    }

    fn open(adapter: &wgpu::Adapter) -> Result<Self, Error> {
        let wanted = wgpu::DeviceDescriptor {
            required_features: adapter.features() & (Features::SHADER_INT64 | Features::SHADER_F64),
            required_limits: adapter.limits(),
            // Chunks are large already, and are handed out again by the memory manager.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let opened = pollster::block_on(adapter.request_device(&wanted));
        let (device, queue) = opened.map_err(|error| failed("opening a wgpu adapter", error))?;
        let failure = Arc::new(OnceLock::new());
        let (uncaught, lost) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| _ = uncaught.set(error.to_string())));
        device.set_device_lost_callback(move |_, message| _ = lost.set(format!("the device was lost: {message}")));
        let (adapter, limits) = (adapter::describe(adapter), device.limits());
        Ok(Self { adapter, device, queue, limits, pipelines: Pipelines::default(), failure })
    }

    pub fn check(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |cause| Err(failed("wgpu", cause)))
    }

    /// Runs calls of wgpu, which report their errors on the side.
    pub fn call<T>(&self, name: &'static str, calls: impl FnOnce() -> T) -> Result<T, Error> {
        self.call_if_room(name, calls)?.ok_or_else(|| failed(name, "the device is out of memory"))
    }

    /// The same, with `None` if the device is full.
    pub fn call_if_room<T>(&self, name: &'static str, calls: impl FnOnce() -> T) -> Result<Option<T>, Error> {
        let invalid = self.device.push_error_scope(ErrorFilter::Validation);
        let internal = self.device.push_error_scope(ErrorFilter::Internal);
        let full = self.device.push_error_scope(ErrorFilter::OutOfMemory);
        let result = calls();
        let [full, internal, invalid] = [full, internal, invalid].map(|scope| pollster::block_on(scope.pop()));
        self.check()?;
        match (full, internal.or(invalid)) {
            (Some(_), _) => Ok(None),
            (None, Some(error)) => Err(failed(name, error)),
            (None, None) => Ok(Some(result)),
        }
    }

    pub fn buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        let size = bytes as u64;
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }
}
