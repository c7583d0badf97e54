//! Requests that travel as Burn's custom ops, so that they keep their place among the program's ops. What they
//! carry stays in the process, and only a ticket crosses Burn's socket.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use burn::backend::{BackendTensor, DispatchDevice, DispatchKindConversion, DispatchTensor};
use burn::tensor::TensorData;
use burn_backend::tensor::FloatTensor;
use burn_backend::{DType, Shape};
use burn_ir::{CustomOpIr, ScalarIr, TensorIr};
use burn_remote::server::BackendServer;
use burn_remote::{CustomOpClient, RemoteBackend, RouterClient};
use parking_lot::Mutex;

use crate::engine::Read;
use crate::entrance::{Backend, Client};
use crate::{Error, Mesh, Pin};

pub const OP: &str = "burn_mesh::parcel";

/// What a ticket stands for.
pub enum Parcel {
    /// The op's result is this data. The other requests are about its operand, and its result is a receipt.
    Upload(TensorData),
    /// With memory to read into. The handler answers with `Reading`.
    Read(Option<TensorData>),
    Reading(Result<Read, Error>),
    Pin(Pin),
}

static PARCELS: Mutex<BTreeMap<u64, Parcel>> = Mutex::new(BTreeMap::new());
static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);

pub fn claim(ticket: u64) -> Option<Parcel> {
    PARCELS.lock().remove(&ticket)
}

impl Mesh {
    /// Sends a parcel about a tensor. Gives its ticket, and a receipt that can be read once the handler has run.
    pub(crate) fn send_about(
        &self,
        tensor: DispatchTensor,
        parcel: Parcel,
    ) -> Result<(u64, FloatTensor<RemoteBackend>), Error> {
        let is_ours = burn_backend::TensorMetadata::device(&tensor) == *self.entrance.device.as_dispatch();
        match <DispatchTensor as DispatchKindConversion<RemoteBackend>>::try_into_backend(tensor) {
            Ok(BackendTensor::Float(source) | BackendTensor::Int(source) | BackendTensor::Bool(source)) if is_ours => {
                self.send(&[source.into_ir()], Shape::new([1]), DType::F32, parcel)
            }
            _ => Err(Error::OtherDevice),
        }
    }

    /// Sends the op, with one result, and gives the ticket for `parcel`.
    pub(crate) fn send(
        &self,
        inputs: &[TensorIr],
        shape: Shape,
        dtype: DType,
        parcel: Parcel,
    ) -> Result<(u64, FloatTensor<RemoteBackend>), Error> {
        self.entrance.client.with(|_| Ok(()))?;
        let DispatchDevice::Remote(device) = self.entrance.device.as_dispatch() else { return Err(Error::OtherDevice) };
        let client = CustomOpClient::new(device);
        let ticket = NEXT_TICKET.fetch_add(1, Ordering::Relaxed);
        PARCELS.lock().insert(ticket, parcel);
        let result = TensorIr::uninit(client.create_empty_handle(), shape, dtype);
        let mut results =
            client.register(CustomOpIr::with_scalars(OP, inputs, &[result], vec![ScalarIr::UInt(ticket)]));
        Ok((ticket, results.remove(0)))
    }
}

/// Teaches the server the op.
pub fn with_handler(server: BackendServer<Backend>, client: &Client) -> BackendServer<Backend> {
    let client = client.clone();
    server.with_custom_op(OP, move |handles, op, _| {
        let ticket = op.scalars[0].elem::<u64>();
        let operand = op.inputs.first().map(|input| handles.get_float_tensor::<Backend>(input).into_ir());
        let mut result = TensorData::from([0f32]);
        match (claim(ticket), operand) {
            (Some(Parcel::Upload(data)), _) => result = data,
            (Some(Parcel::Read(into)), Some(source)) => {
                let read = client.with(|engine| engine.read(&source, into));
                PARCELS.lock().insert(ticket, Parcel::Reading(read));
            }
            (Some(Parcel::Pin(pin)), Some(tensor)) => client.post(|engine, _| engine.pin(&tensor, pin)),
            _ => {}
        }
        handles.register_handle(op.outputs[0].id, client.register_tensor_data(result));
    })
}
