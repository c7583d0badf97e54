//! Gives a tensor another placement.

use std::sync::Arc;

use burn_mesh_scheduler::Stored;
use crossbeam_channel::Sender;

use crate::{Error, Runtime, Sink, Tensor};

struct Parcel {
    bytes: Vec<u8>,
    sender: Sender<Result<Vec<u8>, Error>>,
}

impl Sink for Parcel {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    fn finish(self: Box<Self>, result: Result<(), Error>) {
        let Self { bytes, sender } = *self;
        _ = sender.send(result.map(|()| bytes));
    }
}

impl Runtime {
    /// The same value, stored as `stored`. If shards have to move, this waits for the tensor and takes it through
    /// the host: layouts change rarely, and so no member ever holds more than its old shard and its new one.
    pub fn relocate(&mut self, tensor: &Tensor, stored: &Stored) -> Result<Tensor, Error> {
        if tensor.stored() == stored {
            return Ok(tensor.clone());
        }
        if tensor.stored().ty == stored.ty && tensor.stored().serves_as(stored) {
            let slices = (0..stored.grid.members()).map(|member| tensor.slice(member).clone());
            return Ok(Tensor::new(tensor.runtime(), stored.clone(), slices.collect()));
        }
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.read(tensor, Box::new(Parcel { bytes: vec![0; tensor.stored().ty.bytes()], sender }));
        let bytes = receiver.recv().map_err(|_| Error::Invalid("a read was abandoned".into()))??;
        self.upload(Arc::new(bytes), stored)
    }
}
