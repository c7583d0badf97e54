//! Compiled shaders, by their text.

use std::sync::{Arc, OnceLock};

use burn_mesh_kernel::wgsl::Launch;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wgpu::BufferBindingType;

use super::context::{Context, failed};
use crate::Error;

/// Past this many, the one that was asked for longest ago makes way. It lives on while a plan uses it.
const CAPACITY: usize = 2048;

#[derive(Clone)]
pub(super) struct Pipeline {
    pub compiled: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

#[derive(Default)]
pub(super) struct Pipelines(Mutex<Cache>);

type Entry = Arc<OnceLock<Result<Pipeline, Error>>>;

#[derive(Default)]
struct Cache {
    /// With the time of the last use.
    entries: FxHashMap<String, (Entry, u64)>,
    clock: u64,
}

impl Pipelines {
    /// Threads that ask for the same text at once share one compilation.
    pub fn get(&self, context: &Context, launch: &Launch) -> Result<Pipeline, Error> {
        let entry = self.0.lock().entry(&launch.text);
        let pipeline = entry.get_or_init(|| compile(context, launch));
        pipeline.clone().inspect_err(|_| drop(self.0.lock().entries.remove(&launch.text)))
    }
}

impl Cache {
    fn entry(&mut self, text: &str) -> Entry {
        self.clock += 1;
        let (entry, used) = self.entries.entry(text.into()).or_default();
        *used = self.clock;
        let entry = entry.clone();
        if self.entries.len() > CAPACITY {
            let oldest = self.entries.values().map(|(_, used)| *used).min();
            self.entries.retain(|_, (_, used)| Some(*used) != oldest);
        }
        entry
    }
}

fn compile(context: &Context, launch: &Launch) -> Result<Pipeline, Error> {
    const CALL: &str = "compiling a WGSL kernel";
    let source = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl((&launch.text).into()) };
    let checks = wgpu::ShaderRuntimeChecks { int_div_checks: true, ..wgpu::ShaderRuntimeChecks::unchecked() };
    let mut cause = None;
    let module = context.call(CALL, || {
        // SAFETY: the dialect's loops end, and it stays within the reach of its bindings.
        let module = unsafe { context.device.create_shader_module_trusted(source, checks) };
        // wgpu's own error leaves the cause out.
        let messages = pollster::block_on(module.get_compilation_info()).messages;
        cause = messages.into_iter().find(|it| it.message_type == wgpu::CompilationMessageType::Error);
        module
    });
    let module = module.map_err(|error| cause.map_or(error, |cause| failed(CALL, cause.message)))?;
    context.call(CALL, || link(&context.device, &module, launch))
}

fn link(device: &wgpu::Device, module: &wgpu::ShaderModule, launch: &Launch) -> Pipeline {
    let entry = |binding| {
        let ty =
            if binding == 0 { BufferBindingType::Uniform } else { BufferBindingType::Storage { read_only: false } };
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
        wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
    };
    let entries: Vec<_> = (0..=launch.bindings.len() as u32).map(entry).collect();
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let layouts = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
    let compiled = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&device.create_pipeline_layout(&layouts)),
        module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    Pipeline { compiled, layout }
}
