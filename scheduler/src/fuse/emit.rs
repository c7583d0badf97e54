//! Turns a group of roots into one kernel, or says why they cannot share one.

use burn_mesh_ir::{DType, Graph, MapOp, NodeId, Number, Op};
use burn_mesh_kernel::{Expr, Kernel, Level, Pointer, Store, Template, Value, ValueId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::operands::Settled;
use super::view::{Digit, View};
use super::{Launch, Place};
use crate::{Argument, Routine};

/// Fewer rows than this do not fill a device, so rows longer than `LONG_ROW` are shared among workers.
const FEW_ROWS: usize = 64;
const LONG_ROW: usize = 16 * 1024;

/// The points that a kernel runs over: a row-major shape, and which of its dimensions are reduced.
/// Neighbours of one kind are merged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain(SmallVec<(usize, bool), 3>);

impl Domain {
    /// The domain of the kernel that computes `id` alone.
    pub fn of(graph: &Graph, id: NodeId) -> Self {
        let (shape, reduced) = match &graph[id].op {
            Op::Reduce(_, dims) => (&graph[graph[id].inputs[0]].ty.shape, &dims[..]),
            _ => (&graph[id].ty.shape, &[][..]),
        };
        let mut dims: SmallVec<(usize, bool), 3> = SmallVec::new();
        for (dim, &extent) in shape.iter().enumerate().filter(|(_, extent)| **extent != 1) {
            match (dims.last_mut(), reduced.contains(&(dim as u8))) {
                (Some(last), is_reduced) if last.1 == is_reduced => last.0 *= extent,
                (_, is_reduced) => dims.push((extent, is_reduced)),
            }
        }
        Self(dims)
    }

    pub fn flat(points: usize) -> Self {
        Self([(points, false)].into())
    }

    pub fn points(&self) -> usize {
        self.kept() * self.reduced()
    }

    pub fn kept(&self) -> usize {
        self.0.iter().filter(|dim| !dim.1).map(|dim| dim.0).product()
    }

    pub fn reduced(&self) -> usize {
        self.0.iter().filter(|dim| dim.1).map(|dim| dim.0).product()
    }

    /// How the points map to a tensor with an element for each.
    pub fn full_view(&self) -> View {
        View::whole(&self.0.iter().map(|dim| dim.0).collect::<Vec<_>>(), |dim| self.0[dim].1.into())
    }

    fn kept_view(&self) -> View {
        let digit = |part, extent, stride| Digit { part, extent, stride };
        View::new(0, [digit(0, self.kept(), 1), digit(1, self.reduced(), 0)])
    }

    fn template(&self) -> Template {
        match self.0.last() {
            _ if self.reduced() == 1 => Template::Pointwise,
            Some((_, true)) if self.kept() >= FEW_ROWS || self.reduced() <= LONG_ROW => Template::Row,
            _ => Template::Column,
        }
    }
}

/// Why a kernel cannot be built.
#[derive(Debug)]
pub enum Blocked {
    /// The indexing of this node does not fold into the loops. It does once the node is a root.
    At(NodeId),
    /// A point needs what another point computes.
    AcrossPoints,
}

pub struct Emitter<'a> {
    settled: &'a Settled,
    roots: &'a [bool],
    domain: &'a Domain,
    kernel: Kernel,
    places: Vec<Place>,
    scalars: Vec<Argument>,
    known: FxHashMap<(NodeId, View), ValueId>,
    /// The roots computed so far. They are known at their own view only.
    members: SmallVec<NodeId, 8>,
}

impl<'a> Emitter<'a> {
    pub fn new(settled: &'a Settled, roots: &'a [bool], domain: &'a Domain) -> Self {
        let (template, kept, reduced) = (domain.template(), domain.kept(), domain.reduced());
        let kernel =
            Kernel { template, kept, reduced, pointers: vec![], scalars: vec![], values: vec![], stores: vec![] };
        let (places, scalars, known, members) = Default::default();
        Self { settled, roots, domain, kernel, places, scalars, known, members }
    }

    /// Computes a root that has an element for each point or for each kept point, and stores it if asked.
    pub fn root(&mut self, id: NodeId, store: bool) -> Result<(), Blocked> {
        let is_full = self.settled.graph[id].ty.elements() == self.domain.points();
        let view = if is_full { self.domain.full_view() } else { self.domain.kept_view() };
        let value = self.compute(id, &view)?;
        if store {
            self.store(value, id, &view);
        }
        self.known.insert((id, view), value);
        self.members.push(id);
        Ok(())
    }

    /// Copies `source` to the elements of `target` that `view` names.
    pub fn copy(&mut self, source: NodeId, target: NodeId, view: &View) -> Result<(), Blocked> {
        let value = self.value(source, &self.domain.full_view())?;
        self.store(value, target, view);
        Ok(())
    }

    pub fn finish(self) -> Result<Launch, Blocked> {
        let kernel = &self.kernel;
        if kernel.template == Template::Column {
            let (levels, depths) = (kernel.levels(), kernel.depths());
            let in_first_stage = (0..levels.len()).filter(|&value| levels[value] == Level::Full);
            let full_stores = kernel.stores.iter().filter(|store| store.layout.level() == Level::Full);
            if in_first_stage.chain(full_stores.map(|store| store.value)).any(|value| depths[value] > 0)
                || depths.iter().any(|&depth| depth > 1)
            {
                return Err(Blocked::AcrossPoints);
            }
        }
        Ok(Launch { routine: Routine::Fused(self.kernel), places: self.places, scalars: self.scalars })
    }

    fn value(&mut self, id: NodeId, view: &View) -> Result<ValueId, Blocked> {
        let key = (id, view.clone());
        if let Some(&value) = self.known.get(&key) {
            return Ok(value);
        }
        let value = if self.roots[id.index()] {
            let pointer = self.source(id, view)?;
            self.push(self.settled.graph[id].ty.dtype, Expr::Load { pointer, layout: view.layout() })
        } else {
            self.compute(id, view)?
        };
        self.known.insert(key, value);
        Ok(value)
    }

    fn compute(&mut self, id: NodeId, view: &View) -> Result<ValueId, Blocked> {
        let graph = &self.settled.graph;
        let node = &graph[id];
        let (dtype, shape) = (node.ty.dtype, &node.ty.shape);
        let operand = |this: &mut Self, input: NodeId| {
            this.value(input, &view.stretch(shape, &graph[input].ty.shape).ok_or(Blocked::At(id))?)
        };
        let expr = match &node.op {
            Op::Const(value) => Expr::Const(*value),
            Op::Scalar(slot) => self.scalar(Argument::Slot(*slot as usize), dtype),
            Op::Iota if view.offset == 0 => Expr::Index(view.layout()),
            Op::Iota => {
                let start = self.scalar(Argument::Fixed(Number::Int(view.offset as i64).to(dtype)), dtype);
                Expr::Map(
                    MapOp::Add,
                    [start, Expr::Index(view.layout())].map(|expr| self.push(dtype, expr)).into_iter().collect(),
                )
            }
            Op::Map(op) => Expr::Map(*op, node.inputs.iter().map(|&x| operand(self, x)).collect::<Result<_, _>>()?),
            Op::Reduce(op, _) => Expr::Reduce(*op, self.value(node.inputs[0], &self.domain.full_view())?),
            Op::Gather(dim) => {
                let index = operand(self, node.inputs[1])?;
                let source = &self.settled.operands[&(id, 0)];
                let mut strides = source.strides.clone();
                let stride = std::mem::take(&mut strides[*dim]);
                let view = view.through(shape, source.offset, &strides).ok_or(Blocked::At(id))?;
                let (pointer, bound) = (self.source(source.base, &view)?, graph[node.inputs[0]].ty.shape[*dim]);
                Expr::Gather { pointer, layout: view.layout(), index, stride, bound }
            }
            op => {
                debug_assert!(op.is_view(), "{op} is always a root of its own");
                return self.value(node.inputs[0], &view.under(graph, id).ok_or(Blocked::At(id))?);
            }
        };
        Ok(self.push(dtype, expr))
    }

    fn source(&mut self, id: NodeId, view: &View) -> Result<usize, Blocked> {
        if self.members.contains(&id) { Err(Blocked::AcrossPoints) } else { Ok(self.pointer(id, view, false)) }
    }

    fn store(&mut self, value: ValueId, target: NodeId, view: &View) {
        let pointer = self.pointer(target, view, true);
        self.kernel.stores.push(Store { pointer, layout: view.layout(), value });
    }

    fn pointer(&mut self, node: NodeId, view: &View, written: bool) -> usize {
        let dtype = self.settled.graph[node].ty.dtype;
        let offset = view.offset * dtype.size();
        self.places.push(Place { node, offset, written });
        self.kernel.pointers.push(Pointer { dtype, align: super::alignment(offset, 16) });
        self.places.len() - 1
    }

    fn scalar(&mut self, argument: Argument, dtype: DType) -> Expr {
        self.scalars.push(argument);
        self.kernel.scalars.push(dtype);
        Expr::Scalar(self.scalars.len() - 1)
    }

    fn push(&mut self, dtype: DType, expr: Expr) -> ValueId {
        self.kernel.values.push(Value { dtype, expr });
        self.kernel.values.len() - 1
    }
}
