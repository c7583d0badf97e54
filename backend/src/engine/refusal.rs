//! What becomes of work that no plan fits.

use std::sync::Arc;

use burn_mesh_scheduler::Refusal;

use super::Engine;
use crate::Error;
use crate::trace::{Cut, Value};

impl Engine {
    /// Other work stays a recipe, and may be asked for again. But a model whose weights were the recipe of a step
    /// that never fits would be lost, so such a step is skipped: its state keeps the old values, and its loss fails.
    pub(super) fn refuse(&mut self, cut: &Cut, refusal: &Refusal) -> Error {
        if refusal.updates.is_empty() {
            return Error::DoesNotFit(refusal.report.to_string());
        }
        let error =
            Arc::new(Error::DoesNotFit(format!("{}. The step was skipped, and no weight has changed", refusal.report)));
        let graph = &cut.request.graph;
        let mut values = vec![None; graph.nodes.len()];
        let mut is_replaced = vec![false; cut.inputs.len()];
        for &(node, slot) in &refusal.updates {
            let old = &self.trace[cut.inputs[slot]];
            (values[node.index()], is_replaced[slot]) = (Some((old.value.clone(), old.pin)), true);
        }
        // The old buffers pass to their successors, so no recipe over them may stay.
        let is_spoilt =
            graph.descendants(|_, node| matches!(node.op, burn_mesh_ir::Op::Input(slot) if is_replaced[slot as usize]));
        for output in graph.outputs.iter().filter(|output| is_spoilt[output.index()]) {
            let node = cut.nodes[output.index()];
            let (value, pin) = values[output.index()].take().unwrap_or((Value::Failed(error.clone()), None));
            self.trace[node].pin = pin;
            self.trace.resolve(node, value);
        }
        self.skipped = Some(error.clone());
        (*error).clone()
    }
}
