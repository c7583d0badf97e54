//! Takes Burn's ops, reads and syncs, decides when the trace is cut, and runs the pieces.

mod faults;
mod plans;
mod read;
mod refusal;
mod run;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use burn_backend::TensorData;
use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};
use burn_mesh_ir::{Builder, DType, NodeId, Op, Type, check_node};
use burn_mesh_runtime::Runtime;
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::data::{HostData, type_of};
use crate::lower::{self, Keys, Lowering, Results};
use crate::settings::Settings;
use crate::trace::{Time, Trace, Value, Window};
use crate::{Error, Pin};
use faults::Faults;
pub use plans::Planned;
use plans::Plans;
pub use read::Read;

pub struct Engine {
    trace: Trace,
    handles: FxHashMap<TensorId, NodeId>,
    /// By the program's thread.
    windows: BTreeMap<u64, Window>,
    keys: Keys,
    plans: Plans,
    faults: Faults,
    /// The first error that no read has reported.
    deferred: Option<Arc<Error>>,
    /// Why an update was skipped. The weights are readable all the same, so the next read of anything tells.
    skipped: Option<Arc<Error>>,
    /// How many cuts there have been, plus one.
    epoch: u64,
    runtime: Runtime,
}

impl Engine {
    pub fn new(runtime: Runtime, settings: Settings) -> Result<Self, Error> {
        Ok(Self {
            trace: Trace::default(),
            handles: FxHashMap::default(),
            windows: BTreeMap::new(),
            keys: Keys::new(getrandom::u64().unwrap_or_default()),
            plans: Plans::new(&runtime, settings)?,
            faults: Faults::default(),
            deferred: None,
            skipped: None,
            epoch: 1,
            runtime,
        })
    }

    pub fn planned(&self) -> Arc<Planned> {
        self.plans.planned.clone()
    }

    pub fn explain(&self) -> String {
        self.plans.explain()
    }

    pub fn explain_for(&self, members: usize, memory: usize) -> String {
        self.plans.explain_for(members, memory)
    }

    pub fn pin(&mut self, tensor: &TensorIr, pin: Pin) {
        let Some(&node) = self.handles.get(&tensor.id) else { return };
        self.trace[node].pin = Some(pin);
        // Only a weight that exists can be replaced by an update, and so pass its pin on.
        if self.trace[node].is_lazy()
            && let Err(error) = self.run(&[node], None, self.trace.now)
        {
            self.defer(error);
        }
        self.consume(tensor);
    }

    pub fn seed(&mut self, seed: u64) {
        self.keys = Keys::new(seed);
    }

    pub fn defer(&mut self, error: Error) {
        self.deferred.get_or_insert(Arc::new(error));
    }

    pub fn alias(&mut self, alias: TensorId, source: TensorId) {
        if let Some(&node) = self.handles.get(&source) {
            self.bind(alias, node);
        }
    }

    pub fn apply(&mut self, op: &OperationIr, thread: u64) {
        if !matches!(op, OperationIr::Drop(_) | OperationIr::Init(_)) {
            let inputs: SmallVec<&TensorIr, 4> = op.inputs().collect();
            let outputs: SmallVec<&TensorIr, 2> = op.outputs().collect();
            self.record(&|| lower::name(op), &inputs, &outputs, thread, |lowering| lowering.lower(op));
        }
        let dropped = op.inputs().filter(|input| self.consume(input)).count();
        self.windows.entry(thread).and_modify(|window| window.held -= dropped as i64);
    }

    pub fn upload(&mut self, tensor: &TensorIr, data: TensorData, thread: u64) {
        self.record(&|| "upload".into(), &[], &[tensor], thread, |lowering| {
            let ty = type_of(tensor)?;
            let data = HostData::new(data, ty.dtype);
            let node = match data.sequence_start() {
                Some(start) => lowering.sequence(start),
                None => lowering.trace.leaf(ty, Value::Host(Arc::new(data))),
            };
            Ok([node].into())
        });
    }

    /// Makes tensors that carry `error` to whoever reads them.
    pub fn fail(&mut self, tensors: &[&TensorIr], error: Error, thread: u64) {
        self.record(&String::new, &[], tensors, thread, |_| Err(error));
    }

    /// Traces one op. If it cannot be traced, its outputs carry the error to whoever reads them.
    fn record(
        &mut self,
        name: &dyn Fn() -> String,
        inputs: &[&TensorIr],
        outputs: &[&TensorIr],
        thread: u64,
        lower: impl FnOnce(&mut Lowering) -> Result<Results, Error>,
    ) {
        let due = self.windows.entry(thread).or_default().due(self.trace.now);
        self.cut_unread(thread, &due);
        let start = self.trace.now;
        self.trace.thread = thread;

        let operands: Option<SmallVec<NodeId, 4>> = inputs.iter().map(|x| self.handles.get(&x.id).copied()).collect();
        let traced = match operands.as_ref().map(|operands| self.trace.failure(operands.iter().copied())) {
            Some(Some(error)) => Err(error),
            Some(None) => Error::catch(|| {
                let types = outputs.iter().map(|output| type_of(output)).collect::<Result<SmallVec<Type, 2>, _>>()?;
                let results = lower(&mut Lowering::new(&mut self.trace, &self.handles, &mut self.keys, &types))?;
                self.check(&results, &types).map_err(|why| Error::Invalid { op: name(), why })?;
                Ok(results)
            })
            .map_err(|error| self.first_failure(error)),
            None => Err(self.first_failure(Error::Internal(format!("{} of an unknown tensor", name())))),
        };
        let results = traced.unwrap_or_else(|error| {
            outputs.iter().map(|_| self.trace.leaf(Type::new(DType::Bool, &[]), Value::Failed(error.clone()))).collect()
        });
        let kind = self.kind(inputs, outputs, &results, start);
        outputs.iter().zip(results).for_each(|(output, result)| self.bind(output.id, result));

        let mut first_touch = false;
        for operand in operands.into_iter().flatten() {
            let entry = &mut self.trace[operand];
            first_touch |= matches!(entry.value, Value::Device { .. }) && entry.touched != self.epoch;
            entry.touched = self.epoch;
        }
        let mut added = std::mem::take(&mut self.trace.added);
        let uploads = added.iter().map(|&id| &self.trace[id]).filter(|entry| matches!(entry.value, Value::Host(_)));
        let upload_bytes = uploads.map(|entry| entry.node.ty.bytes()).sum();
        let window = self.windows.entry(thread).or_default();
        window.record(start, kind, upload_bytes, first_touch, added.iter().map(|&id| (id, self.trace[id].born)));
        window.held += outputs.len() as i64;
        self.trace.sweep(added.drain(..));
        self.trace.added = added;
    }

    /// A hash of the op that began at `start`. It leaves out extents and positions, which may differ in each round
    /// of a loop.
    fn kind(&self, inputs: &[&TensorIr], outputs: &[&TensorIr], results: &[NodeId], start: Time) -> u64 {
        let are_new = results.iter().all(|&id| self.trace[id].born > start);
        let map = match results.first().map(|&id| &self.trace.node(id).op) {
            Some(&Op::Map(op)) if are_new => Some(op),
            _ => None,
        };
        let mut hasher = FxHasher::default();
        map.hash(&mut hasher);
        inputs.iter().chain(outputs).for_each(|x| (x.dtype, x.shape.len()).hash(&mut hasher));
        hasher.finish()
    }

    /// Burn checks most shapes before it sends an op. What it lets through is caught here.
    fn check(&self, results: &[NodeId], types: &[Type]) -> Result<(), String> {
        for node in
            self.trace.added.iter().map(|&id| self.trace.node(id)).filter(|node| !matches!(node.op, Op::Input(_)))
        {
            let operands: SmallVec<&Type, 4> = node.inputs.iter().map(|&input| &self.trace.node(input).ty).collect();
            check_node(node, &operands).map_err(|invalid| invalid.to_string())?;
        }
        match results.iter().map(|&result| &self.trace.node(result).ty).zip(types).find(|(got, wanted)| got != wanted) {
            Some((got, wanted)) => Err(format!("its operands give {got}, not {wanted}")),
            None => Ok(()),
        }
    }

    fn first_failure(&mut self, error: Error) -> Arc<Error> {
        let error = Arc::new(error);
        self.deferred.get_or_insert(error.clone());
        error
    }

    fn bind(&mut self, tensor: TensorId, node: NodeId) {
        self.trace.hold(node);
        self.handles.insert(tensor, node);
    }

    /// A handle dies with its last use. Says whether this was it.
    fn consume(&mut self, tensor: &TensorIr) -> bool {
        let node = (tensor.status == TensorStatus::ReadWrite).then(|| self.handles.remove(&tensor.id)).flatten();
        node.map(|node| self.trace.let_go(node)).is_some()
    }
}
