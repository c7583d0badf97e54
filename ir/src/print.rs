//! The text form of graphs, which snapshots and error messages show.

use std::fmt::{self, Display, Formatter};

use crate::{Axes, CollectiveKind, Graph, Node, NodeId, Op, Placement, Span, Type};

fn lower(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl Display for NodeId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, list(&self.shape, ","))
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.step == 1 { write!(f, "{}", self.start) } else { write!(f, "{};{}", self.start, self.step) }
    }
}

impl Display for Axes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "@{}", list((0..32).filter(|&axis| self.has(axis)), "+"))
    }
}

impl Display for Placement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let splits = self.splits.iter().map(|split| {
            let outer = if split.outer == 1 { String::new() } else { format!("{}x", split.outer) };
            format!("split(dim {}, {outer}{}){}", split.dim, split.size, split.axes)
        });
        let partial = self.partial.map(|(axes, op)| format!("partial({}){axes}", lower(op)));
        f.write_str(&if self.is_replicated() { "replicated".into() } else { list(splits.chain(partial), " ") })
    }
}

impl Display for CollectiveKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce(op) => write!(f, "all_reduce({})", lower(op)),
            Self::AllGather => write!(f, "all_gather"),
            Self::ReduceScatter(op) => write!(f, "reduce_scatter({})", lower(op)),
        }
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let letters = |labels: &[u8]| list(labels.iter().map(|label| (b'a' + label) as char), "");
        match self {
            Self::Input(slot) => write!(f, "input {slot}"),
            Self::Scalar(slot) => write!(f, "scalar {slot}"),
            Self::Const(value) => write!(f, "const {value}"),
            Self::Iota | Self::Reshape | Self::Broadcast => f.write_str(&lower(self)),
            Self::Map(op) => f.write_str(&lower(op)),
            Self::Permute(order) => write!(f, "permute[{}]", list(order, ",")),
            Self::Slice(spans) => write!(f, "slice[{}]", list(spans, ",")),
            Self::Concat(dim) => write!(f, "concat[{dim}]"),
            Self::Update(spans) => write!(f, "update[{}]", list(spans, ",")),
            Self::Reduce(op, dims) => write!(f, "reduce_{}[{}]", lower(op), list(dims, ",")),
            Self::Dot(e) => write!(f, "dot[{},{}->{}]", letters(&e.lhs), letters(&e.rhs), letters(&e.out)),
            Self::Conv(conv) => {
                let windows = conv.windows.iter().map(|w| format!("{};{};{}", w.stride, w.padding, w.dilation));
                write!(f, "conv_{}[{}]", lower(conv.result), list(windows, ","))
            }
            Self::Gather(dim) => write!(f, "gather[{dim}]"),
            Self::Scatter(dim, op) => write!(f, "scatter_{}[{dim}]", op.map_or("assign".into(), lower)),
            Self::Reshard(placement) => write!(f, "reshard[{placement}]"),
            Self::Collective { kind, axes, bucket } => write!(f, "{kind}{axes}[bucket {bucket}]"),
        }
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.ty, self.op)?;
        self.inputs.iter().try_for_each(|input| write!(f, " {input}"))
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|(id, node)| writeln!(f, "{id}: {node}"))?;
        writeln!(f, "return {}", list(&self.outputs, " "))
    }
}
