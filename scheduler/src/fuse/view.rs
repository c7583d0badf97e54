//! Views fold into indexing: a `View` maps the points of a loop nest to the elements of one node.

use burn_mesh_ir::{Graph, NodeId, Op, Span, contiguous_strides};
use burn_mesh_kernel::{Axis, Layout};
use smallvec::SmallVec;

pub type Strides = SmallVec<isize, 4>;

/// The row-major position `offset + sum of count * stride`, over the counts of all digits.
///
/// Positions are flat, so a reshape changes nothing. Equal mappings are equal views.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub offset: usize,
    /// By part, then slowest first.
    digits: SmallVec<Digit, 4>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digit {
    /// Which loop the digit belongs to. Digits of different parts never merge.
    pub part: usize,
    pub extent: usize,
    pub stride: isize,
}

/// A node seen as strides over the memory of `base`.
#[derive(Clone, Debug)]
pub struct Strided {
    pub base: NodeId,
    pub offset: usize,
    pub strides: Strides,
}

impl View {
    pub fn new(offset: usize, digits: impl IntoIterator<Item = Digit>) -> Self {
        let mut sorted: SmallVec<Digit, 8> = digits.into_iter().filter(|digit| digit.extent != 1).collect();
        sorted.sort_by_key(|digit| digit.part);
        let mut digits: SmallVec<Digit, 4> = SmallVec::new();
        for digit in sorted {
            match digits.last_mut() {
                Some(last) if last.part == digit.part && last.stride == digit.stride * digit.extent as isize => {
                    *last = Digit { extent: last.extent * digit.extent, ..digit };
                }
                _ => digits.push(digit),
            }
        }
        Self { offset, digits }
    }

    /// All of a tensor of `shape`, with each dimension in the part that `part` names.
    pub fn whole(shape: &[usize], part: impl Fn(usize) -> usize) -> Self {
        let strides = stretched(shape, shape);
        Self::new(0, (0..shape.len()).map(|dim| Digit { part: part(dim), extent: shape[dim], stride: strides[dim] }))
    }

    /// The same points, where an element of `shape` lies at `offset` plus its coordinates times `strides`.
    /// Fails where a digit would carry from one dimension into the next.
    pub fn through(&self, shape: &[usize], offset: usize, strides: &[isize]) -> Option<Self> {
        let dims = shape.iter().zip(strides).map(|(&extent, &stride)| Digit { part: 0, extent, stride });
        let dims = Self::new(0, dims).digits;
        let extents: SmallVec<usize, 4> = dims.iter().map(|dim| dim.extent).collect();
        let units = contiguous_strides(&extents);
        let start: Strides = (0..dims.len()).map(|d| (self.offset / units[d] % extents[d]) as isize).collect();
        let (mut low, mut high) = (start.clone(), start.clone());
        let mut digits: SmallVec<Digit, 8> = SmallVec::new();
        for mut digit in self.digits.iter().rev().copied() {
            while digit.stride != 0 && digit.extent > 1 {
                let d = units.iter().position(|&unit| unit <= digit.stride.unsigned_abs())?;
                let step = exactly(digit.stride.unsigned_abs(), units[d])?;
                let fits = step * (digit.extent - 1) < extents[d];
                let extent = if fits { digit.extent } else { exactly(extents[d], step).filter(|&n| n > 1)? };
                let step = step as isize * digit.stride.signum();
                *(if step < 0 { &mut low[d] } else { &mut high[d] }) += step * (extent as isize - 1);
                digits.push(Digit { extent, stride: step * dims[d].stride, ..digit });
                digit =
                    Digit { extent: exactly(digit.extent, extent)?, stride: digit.stride * extent as isize, ..digit };
            }
            digits.push(digit);
        }
        let shift: isize = start.iter().zip(&dims).map(|(start, dim)| start * dim.stride).sum();
        let inside = (0..dims.len()).all(|d| low[d] >= 0 && high[d] < extents[d] as isize);
        inside.then(|| Self::new(offset.wrapping_add_signed(shift), digits.into_iter().rev()))
    }

    /// The same points in the operand of a map or broadcast of `shape`.
    pub fn stretch(&self, shape: &[usize], operand: &[usize]) -> Option<Self> {
        if shape == operand { Some(self.clone()) } else { self.through(shape, 0, &stretched(operand, shape)) }
    }

    /// The same points in the tensor of shape `whole` that the spans of `shape` are part of.
    pub fn within(&self, shape: &[usize], spans: &[Span], whole: &[usize]) -> Option<Self> {
        let units = contiguous_strides(whole);
        let offset = spans.iter().zip(&units).map(|(span, unit)| span.start * unit).sum();
        let strides: Strides = spans.iter().zip(&units).map(|(span, &unit)| span.step * unit as isize).collect();
        self.through(shape, offset, &strides)
    }

    /// The same points in the operand of the view `id`.
    pub fn under(&self, graph: &Graph, id: NodeId) -> Option<Self> {
        let (shape, operand) = (&graph[id].ty.shape, &graph[graph[id].inputs[0]].ty.shape);
        match &graph[id].op {
            Op::Permute(order) => {
                let units = stretched(operand, operand);
                self.through(shape, 0, &order.iter().map(|&dim| units[dim as usize]).collect::<Strides>())
            }
            Op::Broadcast => self.stretch(shape, operand),
            Op::Slice(spans) => self.within(shape, spans, operand),
            _ => Some(self.clone()),
        }
    }

    /// Part 0 as the kept axes and part 1 as the reduced ones.
    pub fn layout(&self) -> Layout {
        let [kept, reduced] = [0, 1].map(|part| {
            let digits = self.digits.iter().filter(|digit| digit.part == part);
            let moves = digits.clone().any(|digit| digit.stride != 0);
            digits.filter(|_| moves).map(|digit| Axis { extent: digit.extent, stride: digit.stride }).collect()
        });
        Layout { kept, reduced }
    }
}

impl Strided {
    /// A node that is stored as it is.
    pub fn own(graph: &Graph, id: NodeId) -> Self {
        Self { base: id, offset: 0, strides: stretched(&graph[id].ty.shape, &graph[id].ty.shape) }
    }

    /// A node as strides over what lies under its views, if each dimension has one stride there.
    pub fn under_views(graph: &Graph, id: NodeId) -> Option<Self> {
        let shape = &graph[id].ty.shape;
        if shape.contains(&0) {
            return None;
        }
        let (mut base, mut view) = (id, View::whole(shape, |dim| dim));
        while graph[base].op.is_view() {
            (base, view) = (graph[base].inputs[0], view.under(graph, base)?);
        }
        let mut strides: Strides = std::iter::repeat_n(0, shape.len()).collect();
        view.digits.iter().for_each(|digit| strides[digit.part] = digit.stride);
        let is_plain = view.digits.iter().all(|digit| digit.extent == shape[digit.part]);
        is_plain.then_some(Self { base, offset: view.offset, strides })
    }

    pub fn is_contiguous(&self, shape: &[usize]) -> bool {
        self.strides == stretched(shape, shape)
    }
}

/// The strides with which a contiguous tensor of shape `from` stretches to `to`.
fn stretched(from: &[usize], to: &[usize]) -> Strides {
    let units = contiguous_strides(from);
    (0..to.len()).map(|dim| if from.get(dim).is_some_and(|&n| n > 1) { units[dim] as isize } else { 0 }).collect()
}

fn exactly(a: usize, b: usize) -> Option<usize> {
    a.is_multiple_of(b).then(|| a / b)
}
