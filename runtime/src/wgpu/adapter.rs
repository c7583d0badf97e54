//! The adapters that can be members, in the order of their numbers.

use std::sync::LazyLock;

use burn_mesh_kernel::wgsl::THREADS;
use wgpu::{Backend, DeviceType, Features};

use crate::Error;
use crate::error::catch;

/// What `wgpu:N` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WgpuAdapter {
    /// Such as "NVIDIA H100 80GB HBM3, vulkan".
    pub name: String,
    /// Whether the host's cores run it, as they do Mesa's lavapipe.
    pub is_software: bool,
}

static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
    let list = || {
        let settings = wgpu::InstanceDescriptor::new_without_display_handle();
        let settings = wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..settings }.with_env();
        let backends = settings.backends;
        Ok(pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(backends)))
    };
    let mut adapters = catch(list).unwrap_or_default();
    adapters.retain(|adapter| {
        let limits = adapter.limits();
        let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        adapter.features().contains(Features::SHADER_INT64) && threads as usize >= THREADS
    });
    let kinds = [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        (kinds.iter().take_while(|&&kind| kind != info.device_type).count(), info.backend == Backend::Dx12)
    });
    adapters
});

/// Every adapter with 64-bit integers: discrete GPUs first, and software last.
pub fn wgpu_adapters() -> Vec<WgpuAdapter> {
    ADAPTERS.iter().map(describe).collect()
}

pub(super) fn describe(adapter: &wgpu::Adapter) -> WgpuAdapter {
    let info = adapter.get_info();
    WgpuAdapter { name: format!("{}, {}", info.name, info.backend), is_software: info.device_type == DeviceType::Cpu }
}

pub(super) fn get(index: usize) -> Result<&'static wgpu::Adapter, Error> {
    ADAPTERS.get(index).ok_or_else(|| {
        let found = ADAPTERS.iter().enumerate().map(|(index, it)| format!("wgpu:{index} ({})", describe(it).name));
        let remedy = match found.collect::<Vec<_>>().join(", ") {
            list if list.is_empty() => "no adapter has 64-bit integers; install the GPU's Vulkan driver".into(),
            list => format!("choose from {list}"),
        };
        Error::Members(format!("there is no wgpu:{index}: {remedy}"))
    })
}

/// The memory of a GPU that has its own, which only Vulkan tells.
#[cfg(any(target_os = "linux", windows))]
pub(super) fn own_memory(adapter: &wgpu::Adapter) -> Option<usize> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the handles are the adapter's own, and are only asked for their properties.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        vulkan.shared_instance().raw_instance().get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let local = memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0);
    local.map(|heap| heap.size as usize).max().filter(|_| adapter.get_info().device_type == DeviceType::DiscreteGpu)
}

#[cfg(not(any(target_os = "linux", windows)))]
pub(super) fn own_memory(_: &wgpu::Adapter) -> Option<usize> {
    None
}
