//! Reads: where one cuts the trace, and how its value gets back to the host.

use std::sync::Arc;

use burn_backend::{Bytes, TensorData};
use burn_ir::TensorIr;
use burn_mesh_ir::{NodeId, Type};
use burn_mesh_runtime::Sink;
use tokio::sync::oneshot;

use super::Engine;
use super::faults::Check;
use super::run::Reader;
use crate::Error;
use crate::data::burn_dtype;
use crate::trace::Value;

/// A read that has been queued.
pub struct Read {
    delivery: Delivery,
    check: Option<Check>,
    dtype: burn_backend::DType,
}

impl Read {
    pub async fn data(self) -> Result<TensorData, Error> {
        let data = self.delivery.data().await?;
        if let Some(check) = self.check {
            check.verdict().await?;
        }
        Ok(data.convert_dtype(self.dtype))
    }
}

impl Engine {
    /// Starts to read `tensor`, into `memory` if that fits it.
    pub fn read(&mut self, tensor: &TensorIr, memory: Option<TensorData>) -> Result<Read, Error> {
        let node =
            *self.handles.get(&tensor.id).ok_or_else(|| Error::Internal("a read of an unknown tensor".into()))?;
        let read = self.start_read(node, memory);
        let read = self.skipped.take().map_or(read, |error| {
            self.deferred.take_if(|deferred| matches!(**deferred, Error::DoesNotFit(_)));
            Err((*error).clone())
        });
        self.consume(tensor);
        // Threads come and go.
        self.windows.retain(|_, window| window.is_busy());
        read.map(|(delivery, check)| Read { delivery, check, dtype: tensor.dtype })
    }

    fn start_read(&mut self, node: NodeId, mut memory: Option<TensorData>) -> Result<(Delivery, Option<Check>), Error> {
        self.faults.settle(&mut self.trace, &mut self.runtime);
        let (maker, born) = (self.trace[node].thread, self.trace[node].born);
        if self.trace[node].is_pending() {
            self.cut_rounds(maker);
        }
        let mut early = None;
        if self.trace[node].is_pending() {
            // A read from another thread falls anywhere among the maker's ops, and Burn does not say whose
            // it is. So there are two places to cut: after a whole update, or right after the op that is read.
            let window = self.windows.entry(maker).or_default();
            let after = window.after(born).filter(|_| !self.trace.ends_an_update(window.made_since(born)));
            let time = after.unwrap_or(self.trace.now);
            let held = self.trace.held_at(time, &window.take(&[time]).concat());

            // The work beside the read may be what fails, and that need not stop the read.
            // A forward pass whose update does not fit is not worth starting, though.
            early = self.run_and_read(&held, node, &mut memory, time).or_else(|error| {
                if self.skipped.is_some() || matches!(error, Error::DoesNotFit(_)) && self.trace.needs_product(node) {
                    return Err(error);
                }
                let early = self.run_and_read(&[], node, &mut memory, time)?;
                self.defer(error);
                Ok::<_, Error>(early)
            })?;
        }
        if let Some(error) = self.trace[node].spoilt() {
            return Err((**error).clone());
        }
        if let Some((delivery, check)) = early {
            return Ok((delivery, check.or_else(|| self.faults.check(&mut self.runtime))));
        }
        match &self.trace[node].value {
            Value::Host(data) => Ok((Delivery::Ready(data.0.clone()), None)),
            Value::Device { tensor, .. } => {
                let (sink, delivery) = Delivery::new(&tensor.stored().ty, memory);
                self.runtime.read(tensor, sink);
                Ok((delivery, self.faults.check(&mut self.runtime)))
            }
            Value::Failed(error) => {
                self.deferred.take_if(|deferred| Arc::ptr_eq(deferred, error));
                Err((**error).clone())
            }
            Value::Recipe | Value::Scalar(_) => Err(Error::Internal("a read left its tensor uncomputed".into())),
        }
    }

    /// The value leaves as soon as it exists, while the rest of the plan still runs.
    fn run_and_read(
        &mut self,
        roots: &[NodeId],
        node: NodeId,
        memory: &mut Option<TensorData>,
        time: u64,
    ) -> Result<Option<(Delivery, Option<Check>)>, Error> {
        let ty = self.trace[node].node.ty.clone();
        let (mut value, mut word) = (None, None);
        let mut sinks = |is_word| {
            let (ty, memory, slot) = match is_word {
                true => (&burn_mesh_scheduler::Fault::word(), None, &mut word),
                false => (&ty, memory.take(), &mut value),
            };
            let (sink, delivery) = Delivery::new(ty, memory);
            *slot = Some(delivery);
            sink
        };
        self.run(roots, Some(Reader { node, sinks: &mut sinks }), time)?;
        Ok(value.map(|value| (value, word.map(|word| self.faults.check_of(word)))))
    }
}

/// Data that is on its way from the members.
pub enum Delivery {
    Ready(TensorData),
    Pending(oneshot::Receiver<Result<TensorData, Error>>),
}

struct HostSink {
    ty: Type,
    bytes: Option<Bytes>,
    sender: oneshot::Sender<Result<TensorData, Error>>,
}

impl Delivery {
    pub fn new(ty: &Type, memory: Option<TensorData>) -> (Box<dyn Sink>, Self) {
        let fits = |data: &TensorData| data.dtype() == burn_dtype(ty.dtype) && data.num_elements() == ty.elements();
        let (sender, receiver) = oneshot::channel();
        let bytes = memory.filter(fits).map(TensorData::into_bytes);
        (Box::new(HostSink { ty: ty.clone(), bytes, sender }), Self::Pending(receiver))
    }

    pub async fn data(self) -> Result<TensorData, Error> {
        match self {
            Self::Ready(data) => Ok(data),
            Self::Pending(receiver) => receiver.await.unwrap_or(Err(Error::Closed)),
        }
    }
}

impl Sink for HostSink {
    /// The memory is taken late, so a read that the members refuse takes none.
    fn bytes(&mut self) -> &mut [u8] {
        let count = self.ty.elements();
        self.bytes.get_or_insert_with(|| match self.ty.dtype.size() {
            1 => Bytes::from_elems(vec![0u8; count]),
            2 => Bytes::from_elems(vec![0u16; count]),
            4 => Bytes::from_elems(vec![0u32; count]),
            _ => Bytes::from_elems(vec![0u64; count]),
        })
    }

    fn finish(mut self: Box<Self>, result: Result<(), burn_mesh_runtime::Error>) {
        let data = result.map(|()| {
            self.bytes();
            let bytes = self.bytes.take().unwrap_or_else(|| Bytes::from_bytes_vec(Vec::new()));
            TensorData::from_bytes(bytes, self.ty.shape.to_vec(), burn_dtype(self.ty.dtype))
        });
        _ = self.sender.send(data.map_err(Error::from));
    }
}
