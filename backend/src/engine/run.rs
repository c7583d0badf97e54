//! Cuts the trace, and runs what was cut off.

use std::sync::Arc;

use burn_mesh_ir::NodeId;
use burn_mesh_runtime::{Sink, Tensor};
use burn_mesh_scheduler::Stored;

use super::Engine;
use super::faults::Inherited;
use crate::Error;
use crate::trace::{Doubt, Time, Value};

/// A node whose value the host waits for, and where that value and the fault word go.
pub struct Reader<'a> {
    pub node: NodeId,
    pub sinks: &'a mut dyn FnMut(bool) -> Box<dyn Sink>,
}

impl Engine {
    /// Runs what `thread` had traced at each of `times`. Nobody waits, so the results carry any error.
    pub(super) fn cut_unread(&mut self, thread: u64, times: &[Time]) {
        if times.is_empty() {
            return;
        }
        for (&time, fresh) in times.iter().zip(self.windows.entry(thread).or_default().take(times)) {
            if let Err(error) = self.run(&self.trace.held_at(time, &fresh), None, time) {
                let error = self.first_failure(error);
                for node in self.trace.held_at(time, &fresh) {
                    self.trace.resolve(node, Value::Failed(error.clone()));
                }
            }
        }
    }

    /// Runs the whole rounds of any loop that `thread` has traced.
    pub(super) fn cut_rounds(&mut self, thread: u64) {
        let repeats = self.windows.entry(thread).or_default().repeats();
        self.cut_unread(thread, &repeats);
    }

    /// Computes `roots` and the node that is read. Says whether the reader's sinks were taken.
    /// On an error the recipes are as they were.
    pub(super) fn run(&mut self, roots: &[NodeId], reader: Option<Reader>, time: Time) -> Result<bool, Error> {
        self.faults.settle(&mut self.trace, &mut self.runtime);
        let cut = self.trace.cut(roots, reader.as_ref().map(|reader| reader.node), time);
        if cut.request.graph.nodes.is_empty() {
            return Ok(false);
        }
        self.epoch += 1;
        let read = cut.request.read;
        let compiled = match self.plans.get(&cut.request, &mut self.runtime, || self.trace.host_bytes())? {
            Ok(compiled) => compiled,
            Err(refusal) => return Err(self.refuse(&cut, &refusal)),
        };
        if compiled.results.is_empty() {
            return Ok(false);
        }
        let inputs = self.place(&cut.inputs, &compiled.executable.plan().inputs)?;

        let mut reads = Vec::new();
        let output = compiled.results.iter().position(|result| Some(result.node) == read);
        if let (Some(output), Some(reader)) = (output, reader) {
            reads.push((output, (reader.sinks)(false)));
            reads.extend(compiled.fault.map(|word| (word, (reader.sinks)(true))));
        }
        let outputs = self.runtime.run(&compiled.executable, &inputs, cut.scalars, reads)?;

        if let Some(word) = compiled.fault {
            self.faults.replace(outputs[word].clone());
        }
        let inherited = Inherited::of(cut.inputs.iter().map(|&input| &self.trace[input].value));
        for (result, tensor) in compiled.results.iter().zip(outputs.iter().cloned()) {
            let doubt = self.faults.doubt(result.standing, &inherited, &outputs);
            let node = cut.nodes[result.node.index()];
            self.trace[node].pin = result.pin;
            self.trace.resolve(node, Value::Device { tensor, doubt });
        }
        Ok(output.is_some())
    }

    /// Brings each input to where the plan wants it. One more place than there are nodes is the fault word's.
    fn place(&mut self, nodes: &[NodeId], places: &[Stored]) -> Result<Vec<Tensor>, Error> {
        // What shrinks goes first, to make room for the rest.
        let grows = |slot: &usize| match &self.trace[nodes[*slot]].value {
            Value::Device { tensor, .. } => tensor.stored().shard_bytes(0) < places[*slot].shard_bytes(0),
            _ => true,
        };
        let is_there = |slot: &usize| matches!(&self.trace[nodes[*slot]].value, Value::Device { tensor, .. } if *tensor.stored() == places[*slot]);
        let mut moving: Vec<usize> = (0..nodes.len()).filter(|slot| !is_there(slot)).collect();
        moving.sort_by_key(grows);
        for slot in moving {
            let (tensor, doubt) = match &self.trace[nodes[slot]].value {
                Value::Host(data) if places[slot].ty.elements() > 0 => {
                    (self.runtime.upload(data.clone(), &places[slot])?, Doubt::None)
                }
                Value::Device { tensor, doubt } => (self.runtime.relocate(tensor, &places[slot])?, doubt.clone()),
                _ => continue,
            };
            self.trace.resolve(nodes[slot], Value::Device { tensor, doubt });
        }
        let mut tensors = Vec::with_capacity(places.len());
        for (slot, place) in places.iter().enumerate() {
            tensors.push(match nodes.get(slot).map(|&node| &self.trace[node].value) {
                Some(Value::Device { tensor, .. }) => tensor.clone(),
                Some(_) => self.runtime.upload(Arc::new([]), place)?,
                None => self.faults.word(&mut self.runtime, place)?,
            });
        }
        Ok(tensors)
    }

    /// Computes all that is traced, waits for it, and reports the first error that no read has.
    pub fn sync(&mut self) -> Result<(), Error> {
        let now = self.trace.now;
        let mut outcome = Ok(());
        for thread in self.windows.keys().copied().collect::<Vec<_>>() {
            self.cut_rounds(thread);
            let fresh = self.windows.entry(thread).or_default().take(&[now]).concat();
            outcome = outcome.and(self.run(&self.trace.held_at(now, &fresh), None, now).map(drop));
        }
        let check = self.faults.check(&mut self.runtime);
        let outcome = outcome.and(self.runtime.sync().map_err(Error::from));
        let outcome = outcome.and(check.map_or(Ok(()), |check| burn_std::future::block_on(check.verdict())));
        let skipped = self.skipped.take();
        self.deferred.take().or(skipped).map_or(outcome, |error| Err((*error).clone()))
    }
}
