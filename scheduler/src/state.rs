//! Finds state: a dying input that an output of the same type replaces, element for element.

use std::collections::VecDeque;

use burn_mesh_ir::{Graph, Op};
use rustc_hash::FxHashSet;

use crate::Input;

/// An update rule is a short expression, so the search behind each output stops after this many nodes.
const REACH: usize = 64;

/// For each output, the slot of the input that it replaces: the nearest one that no earlier output took.
pub fn replaced_inputs(graph: &Graph, inputs: &[Input]) -> Vec<Option<usize>> {
    let outputs: FxHashSet<_> = graph.outputs.iter().collect();
    let mut taken = vec![false; inputs.len()];
    let mut find = |output| {
        let ty = &graph[output].ty;
        let mut queue = VecDeque::from([output]);
        for _ in 0..REACH {
            let id = queue.pop_front()?;
            match graph[id].op {
                Op::Input(slot) if inputs[slot as usize].dying && graph[id].ty == *ty && !taken[slot as usize] => {
                    taken[slot as usize] = true;
                    return Some(slot as usize);
                }
                Op::Map(_) if id == output || !outputs.contains(&id) => {
                    queue.extend(graph[id].inputs.iter().filter(|&&input| graph[input].ty.shape == ty.shape));
                }
                _ => {}
            }
        }
        None
    };
    graph.outputs.iter().map(|&output| find(output)).collect()
}
