//! Measures what a mesh's members and links can do, once for each kind of mesh, for the cost model.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use burn_mesh_ir::{Builder, DType, Einsum, Graph, MapOp, NodeId, Op, ReduceOp};
use burn_mesh_scheduler::{Input, Layout, Precision, Rates, Request, Room, Settings, schedule, unwatched};
use parking_lot::Mutex;

use crate::cache::{self, DiskCache};
use crate::{Device, Error, MemberInfo, Runtime, threads, wgpu_adapters};

/// Links are probed among this many members at most.
const MOST_LINKED: usize = 8;
/// Runs are queued so many at a time, and the fastest of so many rounds counts.
const RUNS: usize = 4;
const ROUNDS: usize = 5;
/// Products in a chain.
const CHAIN: usize = 8;

/// The rates of these members, from the cache or else from a brief run on members of their own.
pub fn rates(members: &[MemberInfo], precision: Precision) -> Result<Rates, Error> {
    // Two probes at once would slow each other.
    static CACHE: LazyLock<Mutex<DiskCache>> =
        LazyLock::new(|| Mutex::new(DiskCache::new(cache::default_folder("rates"))));
    let linked = &members[..members.len().min(MOST_LINKED)];
    let devices: Vec<Device> = linked.iter().map(|member| member.device).collect();
    let names: Vec<_> = linked.iter().map(|member| (member.device, &member.name)).collect();
    let key = format!("{} {} {precision} {names:?}", env!("CARGO_PKG_VERSION"), cfg!(debug_assertions));
    let count = match devices[..] {
        [Device::Cpu, ..] => members.len().min(threads::cores()),
        [first, second, ..] if first == second => 1,
        _ => members.len(),
    };
    let probe = || {
        let rates = Rates { flops: 1.0, memory: 1.0, launch: 1.0, link: 1.0, latency: 1.0, devices: count };
        let settings = Settings { members: devices.len(), layout: None, precision, rates, convolves: false };
        let measured = Probe { runtime: Runtime::new(&devices, None)?, settings }.measure()?;
        Ok(measured.into_iter().flat_map(f64::to_le_bytes).collect())
    };
    let bytes = CACHE.lock().get(&[&key], probe)?;
    match *bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect::<Vec<_>>() {
        [flops, memory, launch, link, latency] => Ok(Rates { flops, memory, launch, link, latency, devices: count }),
        _ => Err(Error::Invalid("the cached rates are malformed: delete the folder BURN_MESH_CACHE".into())),
    }
}

struct Probe {
    runtime: Runtime,
    settings: Settings,
}

impl Probe {
    fn measure(mut self) -> Result<[f64; 5], Error> {
        // Large enough to fill the device, and to overflow its cache.
        let (side, elements) = match self.runtime.members()[0].device {
            Device::Cpu => (192, 1 << 19),
            Device::Wgpu(index) if wgpu_adapters()[index].is_software => (64, 1 << 16),
            Device::Wgpu(_) => (1024, 1 << 24),
            Device::Cuda(_) => (2048, 1 << 24),
        };
        let launch = self.time(Layout::ONE, &[8, 8], products)? / CHAIN as f64;
        let flops = 2.0 * (CHAIN * side * side * side) as f64 / self.time(Layout::ONE, &[side, side], products)?;
        let memory = (2 * 4 * elements) as f64 / self.time(Layout::ONE, &[elements], maps)?;

        let ranks = self.settings.members;
        if ranks == 1 {
            return Ok([flops, memory, launch, memory, launch]);
        }
        let (all, crowding) = (Layout { data: ranks, ..Layout::ONE }, self.settings.rates.crowding(ranks));
        let sum = |graph: &mut Graph, x| graph.reduce(ReduceOp::Sum, x, [0]);
        let latency = self.time(all, &[ranks, 4], sum)? / crowding / (ranks as f64).log2();
        let sent = (2 * (ranks - 1) * 4 * (elements / 4) / ranks) as f64;
        Ok([flops, memory, launch, sent * crowding / self.time(all, &[ranks, elements / 4], sum)?, latency])
    }

    /// The seconds for one run of a function of one tensor.
    fn time(&mut self, layout: Layout, shape: &[usize], build: fn(&mut Graph, NodeId) -> NodeId) -> Result<f64, Error> {
        let mut graph = Graph::default();
        let x = graph.op(Op::Input(0), &[], DType::F32, shape);
        let inputs = vec![Input::new(graph[x].ty.clone())];
        graph.outputs = vec![build(&mut graph, x)];
        // Zeros would run faster than real data.
        let values: Vec<u8> = (0..251).flat_map(|i| ((i as f32 - 125.0) / 4096.0).to_le_bytes()).collect();
        let mut bytes = values.repeat(inputs[0].ty.bytes().div_ceil(values.len()));
        bytes.truncate(inputs[0].ty.bytes());

        let request = Request { graph, inputs, ..Request::default() };
        let settings = Settings { layout: Some(layout), ..self.settings.clone() };
        let room = Room { cap: self.runtime.members()[0].memory, ..Room::default() };
        let plan = schedule(&request, &settings, room, &mut unwatched)
            .map_err(|refusal| Error::Members(format!("cannot measure the members' speed: {}", refusal.report)))?
            .plan;
        let input = [self.runtime.upload(Arc::new(bytes), &plan.inputs[0])?];
        let executable = self.runtime.load(plan)?;
        let mut least = f64::INFINITY;
        for _ in 0..ROUNDS {
            let began = Instant::now();
            (0..RUNS).try_for_each(|_| self.runtime.run(&executable, &input, Vec::new(), Vec::new()).map(drop))?;
            self.runtime.sync()?;
            least = least.min(began.elapsed().as_secs_f64() / RUNS as f64);
        }
        Ok(least.max(1e-9))
    }
}

fn products(graph: &mut Graph, x: NodeId) -> NodeId {
    let einsum = Einsum { lhs: [0, 1].into(), rhs: [1, 2].into(), out: [0, 2].into() };
    (0..CHAIN).fold(x, |product, _| graph.dot(einsum.clone(), product, x, DType::F32))
}

/// About the work that a model's kernels do for each element.
fn maps(graph: &mut Graph, x: NodeId) -> NodeId {
    let exp = graph.map(MapOp::Exp, &[x]);
    [MapOp::Add, MapOp::Mul, MapOp::Sub].into_iter().fold(exp, |value, op| graph.map(op, &[value, x]))
}
