//! What the program has asked for and what it still holds: a graph of recipes over buffers.
//!
//! Each node knows when it was made and when its last handle died, so the trace can be cut as it stood at
//! any earlier time. That makes a plan depend on the program alone, and not on when a read arrives.

mod extract;
mod window;

use std::sync::Arc;

use burn_mesh_ir::{Builder, Node, NodeId, Number, Op, Type};
use burn_mesh_runtime::Tensor;
use burn_mesh_scheduler::Pin;

use crate::Error;
use crate::data::HostData;
pub use extract::Cut;
pub use window::Window;

/// A recipe this shallow over no data, such as a fresh weight, is not computed until something uses it.
const LAZY_DEPTH: u8 = 8;

/// How many maps an optimizer may put between a weight and its successor.
const UPDATE_DEPTH: usize = 8;

/// Counts every node that is made and every handle that dies.
pub type Time = u64;

#[derive(Clone)]
pub enum Value {
    Recipe,
    /// The value of a `Scalar` node, which becomes an argument of the run.
    Scalar(Number),
    /// An upload. It stays on the host until a plan says where it goes.
    Host(Arc<HostData>),
    Device {
        tensor: Tensor,
        doubt: Doubt,
    },
    Failed(Arc<Error>),
}

/// Whether a buffer was computed from an index out of range.
#[derive(Clone)]
pub enum Doubt {
    None,
    /// It was if the fault word of this number is set, and also its own word if it has one.
    Open(u64, Option<Tensor>),
    /// It cannot be read. It still has a value, so an update that depends on it can be skipped and is not lost.
    Spoilt(Arc<Error>),
}

pub struct Entry {
    /// Only a recipe has inputs.
    pub node: Node,
    pub value: Value,
    pub born: Time,
    /// The program's thread that made it.
    pub thread: u64,
    /// The cut after which an op last used it.
    pub touched: u64,
    pub pin: Option<Pin>,
    died: Time,
    handles: u32,
    users: u32,
    /// How deep the recipe is, or `u8::MAX` if there is data under it.
    depth: u8,
}

#[derive(Default)]
pub struct Trace {
    entries: Vec<Option<Entry>>,
    vacant: Vec<NodeId>,
    pub now: Time,
    /// The thread whose op is being traced, and the nodes that it has added.
    pub thread: u64,
    pub added: Vec<NodeId>,
    /// The time of the latest cut.
    last_cut: Time,
}

impl Builder for Trace {
    fn add(&mut self, node: Node) -> NodeId {
        self.insert(node, Value::Recipe)
    }

    fn node(&self, id: NodeId) -> &Node {
        &self[id].node
    }
}

impl std::ops::Index<NodeId> for Trace {
    type Output = Entry;

    fn index(&self, id: NodeId) -> &Entry {
        self.entries[id.index()].as_ref().expect("a node is kept while it is referred to")
    }
}

impl std::ops::IndexMut<NodeId> for Trace {
    fn index_mut(&mut self, id: NodeId) -> &mut Entry {
        self.entries[id.index()].as_mut().expect("a node is kept while it is referred to")
    }
}

impl Entry {
    /// Whether a plan has to compute it.
    pub fn is_pending(&self) -> bool {
        matches!(self.value, Value::Recipe | Value::Scalar(_))
    }

    /// Why it has a value that must not be read.
    pub fn spoilt(&self) -> Option<&Arc<Error>> {
        if let Value::Device { doubt: Doubt::Spoilt(error), .. } = &self.value { Some(error) } else { None }
    }

    /// Whether it is a short recipe over no data, such as a fresh weight.
    pub fn is_lazy(&self) -> bool {
        self.is_pending() && self.depth <= LAZY_DEPTH
    }
}

impl Trace {
    /// A node that has its value already.
    pub fn leaf(&mut self, ty: Type, value: Value) -> NodeId {
        let op = if matches!(value, Value::Scalar(_)) { Op::Scalar(0) } else { Op::Input(0) };
        self.insert(Node { op, inputs: Default::default(), ty }, value)
    }

    fn insert(&mut self, node: Node, value: Value) -> NodeId {
        let mut depth = if matches!(node.op, Op::Input(_)) { u8::MAX } else { 0 };
        for &input in &node.inputs {
            self[input].users += 1;
            depth = depth.max(self[input].depth.saturating_add(1));
        }
        self.now += 1;
        let (born, thread) = (self.now, self.thread);
        let entry = Entry { node, value, born, thread, touched: 0, pin: None, died: 0, handles: 0, users: 0, depth };
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(None);
            NodeId(self.entries.len() as u32 - 1)
        });
        self.entries[id.index()] = Some(entry);
        self.added.push(id);
        id
    }

    /// The node that was made at `born`, unless it is gone.
    pub fn get(&self, id: NodeId, born: Time) -> Option<&Entry> {
        self.entries[id.index()].as_ref().filter(|entry| entry.born == born)
    }

    pub fn hold(&mut self, id: NodeId) {
        self[id].handles += 1;
        self[id].died = Time::MAX;
    }

    pub fn let_go(&mut self, id: NodeId) {
        self.now += 1;
        self[id].handles -= 1;
        if self[id].handles == 0 {
            self[id].died = self.now;
            self.sweep([id]);
        }
    }

    /// Gives a node its value. What only its recipe needed is freed.
    pub fn resolve(&mut self, id: NodeId, value: Value) {
        let entry = &mut self[id];
        (entry.value, entry.depth, entry.node.op) = (value, u8::MAX, Op::Input(0));
        let inputs = std::mem::take(&mut entry.node.inputs);
        inputs.iter().for_each(|&input| self[input].users -= 1);
        self.sweep(inputs);
    }

    pub fn doubts(&mut self) -> impl Iterator<Item = &mut Doubt> {
        let values = self.entries.iter_mut().flatten().map(|entry| &mut entry.value);
        values.filter_map(|value| if let Value::Device { doubt, .. } = value { Some(doubt) } else { None })
    }

    /// The bytes of all uploads that are still on the host.
    pub fn host_bytes(&self) -> usize {
        let uploads = self.entries.iter().flatten().filter(|entry| matches!(entry.value, Value::Host(_)));
        uploads.map(|entry| entry.node.ty.bytes()).sum()
    }

    /// Frees those of `ids` that nothing refers to, and so on down.
    pub fn sweep(&mut self, ids: impl IntoIterator<Item = NodeId>) {
        let mut stack: smallvec::SmallVec<NodeId, 16> = ids.into_iter().collect();
        while let Some(id) = stack.pop() {
            if let Some(entry) = self.entries[id.index()].take_if(|entry| entry.handles == 0 && entry.users == 0) {
                entry.node.inputs.iter().for_each(|&input| self[input].users -= 1);
                stack.extend(entry.node.inputs);
                self.vacant.push(id);
            }
        }
    }

    /// Whether `fresh` ends in new state and in nothing else but scalars. Halfway through backward or the
    /// optimizer it also ends in gradients, and in the next forward pass in activations.
    pub fn ends_an_update(&self, fresh: &[(NodeId, Time)]) -> bool {
        let entries = fresh.iter().filter_map(|&(id, born)| self.get(id, born));
        let is_end = |entry: &&Entry| entry.users == 0 && entry.is_pending() && entry.node.ty.elements() > 1;
        let mut ends = entries.filter(is_end).peekable();
        ends.peek().is_some() && ends.all(|end| self.replaces_state(end, UPDATE_DEPTH))
    }

    /// Whether `entry` is mapped from a weight of its shape that the program has let go of.
    fn replaces_state(&self, entry: &Entry, depth: usize) -> bool {
        let operands = entry.node.inputs.iter().map(|&input| &self[input]);
        matches!(entry.node.op, Op::Map(_))
            && operands.filter(|operand| operand.node.ty.shape == entry.node.ty.shape).any(|operand| {
                let is_weight = !operand.is_pending() || operand.is_lazy();
                is_weight && operand.handles == 0 || depth > 0 && self.replaces_state(operand, depth - 1)
            })
    }

    /// Those of `fresh` that the program held at `time` and that are worth computing unasked.
    pub fn held_at(&self, time: Time, fresh: &[(NodeId, Time)]) -> Vec<NodeId> {
        let is_due = |entry: &Entry| entry.is_pending() && entry.died > time && !entry.is_lazy();
        fresh.iter().filter(|&&(id, born)| self.get(id, born).is_some_and(is_due)).map(|&(id, _)| id).collect()
    }
}
