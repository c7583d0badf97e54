//! The expression generator: prints an entry's values and stores for whatever frame a template is in.

use burn_mesh_ir::{DType, MapOp};

use super::expr::{self, lane};
use super::frame::Frame;
use super::sizes::{PARAMETERS, Size, Sizes};
use super::{Launch, Source, position_type, scalar_bits};
use crate::{Expr, Kernel, Layout, Level, Store, ValueId};

/// How the text refers to a value that is in scope.
#[derive(Clone)]
struct Name {
    /// The subscript of the pack, if there are several.
    pack: &'static str,
    /// Whether the lanes of a pack differ.
    varies: bool,
}

impl Name {
    fn of(&self, prefix: char, id: ValueId) -> String {
        format!("{prefix}{id}{}{}", self.pack, if self.varies { "[e]" } else { "" })
    }
}

/// The text of one entry.
pub struct Body<'a> {
    pub kernel: &'a Kernel,
    sizes: &'a Sizes,
    levels: Vec<Level>,
    /// The values in scope, for each open block.
    scopes: Vec<Vec<Option<Name>>>,
    text: String,
}

impl<'a> Body<'a> {
    /// Starts with the uniform values.
    pub fn new(kernel: &'a Kernel, sizes: &'a Sizes) -> Self {
        let scopes = vec![vec![None; kernel.values.len()]];
        let mut body = Self { kernel, sizes, levels: kernel.levels(), scopes, text: String::new() };
        body.line(format!("typedef {} Position;", position_type(kernel.kept.max(kernel.reduced))));
        body.compute(0..kernel.values.len(), Level::Uniform, Frame::POINT);
        body
    }

    /// Adds the entry and its launch to the source.
    pub fn finish(self, source: &mut Source, launch: Launch, may_alias: bool) {
        let Kernel { pointers, scalars, stores, .. } = self.kernel;
        let restrict = if may_alias { "" } else { " __restrict__" };
        let pointers = pointers.iter().enumerate().map(|(at, pointer)| {
            let constant = if stores.iter().any(|store| store.pointer == at) { "" } else { "const " };
            format!("{constant}{}*{restrict} p{at}", pointer.dtype)
        });
        let scalars = (0..scalars.len()).map(|at| format!("u64 s{at}"));
        let parameters: Vec<String> = pointers.chain(["u8* __restrict__ workspace".into()]).chain(scalars).collect();
        source.text += &format!(
            "\nextern \"C\" __global__ void __launch_bounds__({})\n{}({}{PARAMETERS}) {{\n{}}}\n",
            launch.block[0],
            launch.entry,
            parameters.join(", "),
            self.text
        );
        source.launches.push(launch);
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text += &format!("{}{}\n", "  ".repeat(self.scopes.len()), line.as_ref());
    }

    /// Prints a block, whose values go out of scope with it.
    pub fn block(&mut self, head: impl AsRef<str>, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{} {{", head.as_ref()));
        self.scopes.push(self.names().to_vec());
        inside(self);
        self.scopes.pop();
        self.line("}");
    }

    /// The value in pack `u` and lane `e`.
    pub fn value(&self, id: ValueId) -> String {
        self.name(id).of('v', id)
    }

    /// Prints the values of one level that the roots need. Those of lower levels must be in scope.
    pub fn compute(&mut self, roots: impl IntoIterator<Item = ValueId>, level: Level, frame: Frame) {
        let needed = self.kernel.needed(roots);
        let missing = |&id: &ValueId| needed[id] && self.levels[id] == level && self.names()[id].is_none();
        let mut missing: Vec<ValueId> = (0..needed.len()).filter(missing).collect();
        // The compiler moves no load across a branch, and division has one, so the loads go first.
        missing.sort_by_key(|&id| !matches!(self.kernel.values[id].expr, Expr::Load { .. }));
        missing.into_iter().for_each(|id| self.print(id, frame));
    }

    /// Brings a value into scope, from an expression in `u` and, if it varies, in `e`.
    pub fn define(&mut self, id: ValueId, frame: Frame, varies: bool, expression: &str) {
        let name = self.assign('v', id, &lane(self.kernel.values[id].dtype).to_string(), frame, varies, expression);
        self.introduce(id, frame, name);
    }

    pub fn store(&mut self, &Store { pointer, ref layout, value }: &Store, frame: Frame) {
        let (each_pack, each_lane, guard) = (frame.each_pack(), frame.each_lane(), frame.guard);
        let (element, value) = (self.kernel.pointers[pointer], self.value(value));
        let vector = frame.pack.vector(self.kernel, element, layout, 0);
        let action = if layout.level() == Level::Uniform {
            format!("if ({} == 0) EACH(e, 1) narrow(*p{pointer}, {value});", frame.kept)
        } else if vector > 1 {
            let lanes = format!("{} lanes[{}]; {each_lane} lanes[e] = {value};", lane(element.dtype), frame.pack.width);
            format!("{{ {lanes} store<{vector}>(p{pointer} + {}, lanes); }}", frame.first_offset(layout))
        } else {
            format!("{each_lane} narrow(p{pointer}[{}], {value});", frame.lane_offset(layout))
        };
        self.line(format!("{each_pack} if ({guard}) {action}"));
    }

    fn print(&mut self, id: ValueId, frame: Frame) {
        let kernel = self.kernel;
        let (dtype, expr) = (kernel.values[id].dtype, &kernel.values[id].expr);
        let varies = expr.layout().is_some_and(|layout| frame.pack.stride(layout) != Some(0))
            || expr.operands().iter().any(|&operand| self.name(operand).varies);
        let expression = match *expr {
            Expr::Const(number) if self.sizes.vary_in(number, dtype) => {
                expr::scalar(&format!("(u64){}", Size(scalar_bits(number, dtype) as i64)), dtype)
            }
            Expr::Const(number) => expr::constant(number, dtype),
            Expr::Scalar(slot) => expr::scalar(&format!("s{slot}"), dtype),
            Expr::Index(ref layout) => expr::apply(MapOp::Cast, DType::I64, dtype, &[&frame.lane_offset(layout)]),
            Expr::Load { pointer, ref layout } => {
                let vector = frame.pack.vector(kernel, kernel.pointers[pointer], layout, 0);
                if vector > 1 {
                    return self.load(id, frame, layout, vector, &format!("p{pointer}"), "");
                }
                format!("widen(p{pointer}[{}])", frame.lane_offset(layout))
            }
            Expr::Gather { pointer, ref layout, index, stride, bound } => {
                let vector = frame.pack.vector(kernel, kernel.pointers[pointer], layout, stride);
                let inside = format!("(u64){} < {}", self.value(index), Size(bound));
                let row = format!("(p{pointer} + (i64){} * {})", self.value(index), Size(stride));
                if vector > 1 && !self.name(index).varies {
                    return self.load(id, frame, layout, vector, &row, &format!("if ({inside}) "));
                }
                format!("{inside} ? widen({row}[{}]) : 0", frame.lane_offset(layout))
            }
            Expr::Map(MapOp::Div, ref operands) if self.shares_divisor(id, operands[1], varies) => {
                let divisor = self.name(operands[1]).of('d', operands[1]);
                expr::narrow(&format!("divide({}, {divisor})", self.value(operands[0])), dtype)
            }
            Expr::Map(op, ref operands) => {
                let texts: Vec<String> = operands.iter().map(|&operand| self.value(operand)).collect();
                let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
                expr::apply(op, kernel.values[operands[operands.len() - 1]].dtype, dtype, &texts)
            }
            Expr::Reduce(..) => unreachable!("the template defines it when its pass ends"),
        };
        self.define(id, frame, varies, &expression);
    }

    /// Whether a quotient has more lanes than its divisor, so that one reciprocal serves several.
    fn shares_divisor(&self, quotient: ValueId, divisor: ValueId, varies: bool) -> bool {
        lane(self.kernel.values[divisor].dtype) == DType::F32
            && (self.levels[divisor] < self.levels[quotient] || varies && !self.name(divisor).varies)
    }

    fn load(&mut self, id: ValueId, frame: Frame, layout: &Layout, vector: usize, base: &str, condition: &str) {
        let (name, extents) = shape(frame, true);
        let (lane, offset) = (lane(self.kernel.values[id].dtype), frame.first_offset(layout));
        let load = format!("{condition}load<{vector}>(v{id}{}, {base} + {offset});", name.pack);
        self.line(format!("{lane} v{id}{extents} = {{}}; {} {load}", frame.each_pack()));
        self.introduce(id, frame, name);
    }

    fn assign(&mut self, prefix: char, id: ValueId, ty: &str, frame: Frame, varies: bool, expression: &str) -> Name {
        let (name, extents) = shape(frame, varies);
        let loops = if varies { format!("{} {}", frame.each_pack(), frame.each_lane()) } else { frame.each_pack() };
        self.line(format!("{ty} {prefix}{id}{extents}; {loops} {} = {expression};", name.of(prefix, id)));
        name
    }

    /// A value that something is divided by brings its reciprocal, which the compiler drops if it is unused.
    fn introduce(&mut self, id: ValueId, frame: Frame, name: Name) {
        let values = &self.kernel.values;
        let divides = values.iter().any(|value| matches!(&value.expr, Expr::Map(MapOp::Div, pair) if pair[1] == id));
        if divides && lane(values[id].dtype) == DType::F32 {
            self.assign('d', id, "Divisor", frame, name.varies, &format!("divisor({})", name.of('v', id)));
        }
        let innermost = self.scopes.len() - 1;
        self.scopes[innermost][id] = Some(name);
    }

    fn names(&self) -> &[Option<Name>] {
        &self.scopes[self.scopes.len() - 1]
    }

    fn name(&self, id: ValueId) -> &Name {
        self.names()[id].as_ref().expect("operands are printed before their uses")
    }
}

/// The name and the array extents of a value in a frame.
fn shape(frame: Frame, varies: bool) -> (Name, String) {
    let extent = |present: bool, extent: usize| if present { format!("[{extent}]") } else { String::new() };
    let name = Name { pack: if frame.packs > 1 { "[u]" } else { "" }, varies };
    (name, extent(frame.packs > 1, frame.packs) + &extent(varies, frame.pack.width))
}
