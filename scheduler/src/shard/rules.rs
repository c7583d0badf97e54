//! One property test for the rules of all ops: cut any factors, among any members, and the result is the whole's.

use burn_mesh_ir::*;
use proptest::prelude::*;
use proptest::sample::Index;

use super::Analysis;
use super::division::Division;
use super::partition::partition;
use crate::interpret::{Values, on_members, whole};
use crate::layout::{DATA, TENSOR};
use crate::localize::localize;
use crate::order::order;
use crate::{Input, Layout};

const KINDS: usize = 13;

/// Makes the choices of one case.
struct Dice(std::vec::IntoIter<Index>);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0.next().expect("there are dice enough").index(bound)
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    fn extent(&mut self) -> usize {
        self.pick(&[1, 2, 3, 4, 5, 6, 12])
    }

    /// `shape` with some extents set to 1.
    fn shrunk(&mut self, shape: &[usize]) -> Shape {
        shape.iter().map(|&extent| self.pick(&[extent, extent, 1])).collect()
    }

    fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        (1..items.len()).rev().for_each(|at| items.swap(at, self.below(at + 1)));
        items
    }
}

fn input(graph: &mut Graph, dtype: DType, shape: &[usize]) -> NodeId {
    graph.op(Op::Input(graph.nodes.len() as u32), &[], dtype, shape)
}

/// One op on fresh inputs. Integer inputs are indices along a dimension of the extent that is returned.
fn one_op(kind: usize, dice: &mut Dice) -> (Graph, usize) {
    let mut graph = Graph::default();
    let shape: Shape = (0..1 + dice.below(3)).map(|_| dice.extent()).collect();
    let (dim, x) = (dice.below(shape.len()), input(&mut graph, DType::F64, &shape));
    let reduction = dice.pick(&[ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min]);
    let mut other = shape.clone();
    other[dim] = dice.extent();
    let mut index = dice.shrunk(&other);
    index[dim] = other[dim];

    // Blocks of a common size, so that a factor lies inside them.
    let block = dice.pick(&[1, 2, 3].map(|n| if shape[dim].is_multiple_of(n) { shape[dim] / n } else { 1 }));
    let (start, mut part) = (block * dice.below(shape[dim] / block), shape.clone());
    part[dim] = block * (1 + dice.below((shape[dim] - start) / block));
    let mut spans = vec![Span::from(0); shape.len()];
    spans[dim] = dice.pick(&[Span::from(start), Span::from(start), Span { start: start + part[dim] - 1, step: -1 }]);

    let result = match kind {
        0 => {
            let y = input(&mut graph, DType::F64, &dice.shrunk(&shape));
            graph.map(dice.pick(&[MapOp::Add, MapOp::Sub, MapOp::Mul]), &[x, y])
        }
        1 => {
            let mut to: Shape = dice.shuffled(shape.to_vec()).into();
            if to.len() > 1 && dice.below(2) == 0 {
                to[0] *= to.remove(1);
            }
            graph.op(Op::Reshape, &[x], DType::F64, &to)
        }
        2 => {
            let order = dice.shuffled((0..shape.len() as u8).collect());
            let to: Shape = order.iter().map(|&dim| shape[dim as usize]).collect();
            graph.op(Op::Permute(order.into()), &[x], DType::F64, &to)
        }
        3 => {
            let small = input(&mut graph, DType::F64, &dice.shrunk(&shape));
            graph.op(Op::Broadcast, &[small], DType::F64, &shape)
        }
        4 => graph.op(Op::Slice(spans.into()), &[x], DType::F64, &part),
        5 => {
            let piece = input(&mut graph, DType::F64, &part);
            graph.op(Op::Update(spans.into()), &[x, piece], DType::F64, &shape)
        }
        6 => {
            let y = input(&mut graph, DType::F64, &part);
            graph.concat(&[x, y], dim)
        }
        7 => {
            let dims: Vec<_> = (0..shape.len()).filter(|&d| d == dim || dice.below(2) == 0).collect();
            let kept: Shape = (0..shape.len()).map(|d| if dims.contains(&d) { 1 } else { shape[d] }).collect();
            graph.op(Op::Reduce(reduction, dims.iter().map(|&d| d as u8).collect()), &[x], DType::F64, &kept)
        }
        8 => {
            let extents = [(); 4].map(|()| dice.extent());
            let [lhs, rhs, out] =
                [[0, 1, 3], [0, 2, 3], [0, 1, 2]].map(|labels| Labels::from(dice.shuffled(labels.into())));
            let [a, b] = [&lhs, &rhs].map(|labels| {
                input(&mut graph, DType::F64, &labels.iter().map(|&label| extents[label as usize]).collect::<Shape>())
            });
            graph.dot(Einsum { lhs, rhs, out }, a, b, DType::F64)
        }
        9 => {
            let index = input(&mut graph, DType::I32, &index);
            graph.gather(x, dim, index)
        }
        12 => {
            let [batch, groups, inputs, outputs, taps, stride, dilation] = [(); 7].map(|()| dice.pick(&[1, 2, 3, 4]));
            let window = Window { stride, padding: dice.below(3), dilation };
            let places = window.reach(taps) + dice.below(4);
            let result = dice.pick(&[ConvPart::Input, ConvPart::Weight, ConvPart::Output]);
            let conv = Conv { result, windows: [window].into() };
            let mut shapes = [[0; 3]; 3];
            let [x, w, y] = conv.parts([0, 1, 2]);
            (shapes[x], shapes[w]) = ([batch, places, groups * inputs], [groups * outputs, taps, inputs]);
            shapes[y] = [batch, window.outputs(places, taps).expect("the taps fit"), groups * outputs];
            let operands = [0, 1].map(|slot| input(&mut graph, DType::F64, &shapes[slot]));
            graph.op(Op::Conv(conv.into()), &operands, DType::F64, &shapes[2])
        }
        _ => {
            let operands = [x, input(&mut graph, DType::I32, &index), input(&mut graph, DType::F64, &other)];
            graph.op(Op::Scatter(dim, (kind == 10).then_some(reduction)), &operands, DType::F64, &shape)
        }
    };
    graph.outputs = vec![result];
    (graph, shape[dim])
}

/// Any cut that the rule allows: a whole factor, or a part of one.
fn any_cut(rule: &Rule, dice: &mut Dice) -> Option<Cut> {
    let parts = |whole: Cut| {
        let sizes =
            (1..=whole.size).flat_map(move |outer| (2..=whole.size).map(move |size| Cut { outer, size, ..whole }));
        sizes.filter(move |cut| whole.size.is_multiple_of(cut.outer * cut.size))
    };
    let cuts: Vec<_> = rule.cuts().flat_map(parts).filter(|cut| rule.allows(cut)).collect();
    (!cuts.is_empty()).then(|| dice.pick(&cuts))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_cuts_of_any_op_give_the_result_of_the_whole(kind in 0..KINDS, rolls in prop::collection::vec(any::<Index>(), 64)) {
        let mut dice = Dice(rolls.into_iter());
        let (graph, bound) = one_op(kind, &mut dice);
        check(&graph).unwrap();
        let types = graph.nodes.iter().filter(|node| matches!(node.op, Op::Input(_))).map(|node| &node.ty);
        let inputs: Vec<_> = types.cloned().map(Input::new).collect();
        let salt = dice.below(1000);
        // Small integers add exactly in any order, and powers of two also multiply so.
        let fill = |input: &Input| -> Values {
            let rolls = (0..input.ty.elements()).map(|at| (at + salt).pow(2) % 1009);
            rolls.map(|n| if input.ty.dtype.is_int() { (n % bound) as f64 } else { [-2.0, -1.0, 0.5, 1.0, 2.0][n % 5] }).collect()
        };
        let values: Vec<Values> = inputs.iter().map(fill).collect();

        // The inputs and the exit are cut too, each in its own way, so every kind of resharding comes up.
        let analysis = Analysis::new(&graph, &inputs, &[None], &[None], 2);
        let layout = Layout { data: 2 + dice.below(3), tensor: 2 + dice.below(2), ..Layout::ONE };
        let mut division = Division::new(&analysis, layout.grid());
        for id in analysis.graph.ids() {
            for axes in dice.pick(&[&[DATA][..], &[TENSOR], &[DATA, TENSOR], &[DATA.with(TENSOR)]]) {
                let cut = any_cut(&analysis.rules[id.index()], &mut dice).filter(|cut| division.can_take(id, *axes, cut));
                division.assign(*axes, cut.map(|cut| (id, cut)));
            }
        }
        let sharded = partition(&division);
        let turns = order(&analysis, &sharded, &[], true);
        let locals: Vec<_> = (0..layout.members()).map(|member| localize(&sharded, &turns, member)).collect();
        locals.iter().for_each(|local| check(local).unwrap());
        let shard = |stored: &crate::Stored, whole: &Values, member| -> Values {
            stored.placement.region(&stored.ty.shape, &stored.grid, member).runs().flat_map(|run| whole[run].to_vec()).collect()
        };
        let shards = |member| sharded.inputs.iter().zip(&values).map(|(at, whole)| shard(at, whole, member)).collect();
        let found = on_members(&locals, &sharded.grid, &(0..layout.members()).map(shards).collect::<Vec<_>>());
        let expected = whole(&graph, &values);
        for (member, found) in found.iter().enumerate() {
            prop_assert_eq!(&found[0], &shard(&sharded.outputs[0], &expected[0], member), "{}", sharded.graph);
        }
    }
}
