//! Large uploads and reads. The data stays in the process, and only a ticket crosses Burn's socket.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use burn::backend::{BackendTensor, DispatchDevice, DispatchKindConversion, DispatchTensor};
use burn::tensor::kind::{Autodiff, Basic};
use burn::tensor::{Tensor, TensorData};
use burn_backend::{DType, Shape};
use burn_ir::{CustomOpIr, ScalarIr, TensorIr};
use burn_remote::server::BackendServer;
use burn_remote::{CustomOpClient, RemoteBackend, RouterClient};
use parking_lot::Mutex;

use crate::engine::Read;
use crate::entrance::{Backend, Client};
use crate::{Error, Mesh, data};

const UPLOAD: &str = "burn_mesh::upload";
const READ: &str = "burn_mesh::read";

/// What a ticket stands for.
enum Parcel {
    Data(Option<TensorData>),
    Read(Result<Read, Error>),
}

static PARCELS: Mutex<BTreeMap<u64, Parcel>> = Mutex::new(BTreeMap::new());
static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);

impl Mesh {
    /// Like `Tensor::from_data`, but without Burn's socket: far faster for large tensors, and good past 1 GiB.
    /// The tensor keeps the data's element type, which must be of the kind `K`.
    ///
    /// ```
    /// use burn::prelude::*;
    ///
    /// let mesh = burn_mesh::Mesh::auto()?;
    /// let x: Tensor<2> = mesh.upload(TensorData::from([[1.0f32, 2.0], [3.0, 4.0]]))?;
    /// assert_eq!(mesh.read(x * 2.0)?.as_slice::<f32>().unwrap(), [2.0, 4.0, 6.0, 8.0]);
    /// # Ok::<(), burn_mesh::Error>(())
    /// ```
    pub fn upload<const D: usize, K: Basic>(&self, data: TensorData) -> Result<Tensor<D, K>, Error> {
        let (shape, dtype) = (data.shape().clone(), data.dtype());
        let ours = data::dtype(dtype)?;
        let (kind, wrap): (_, fn(_) -> _) = match () {
            () if ours.is_float() => ("Float", BackendTensor::Float),
            () if ours.is_int() => ("Int", BackendTensor::Int),
            () => ("Bool", BackendTensor::Bool),
        };
        if shape.len() != D || kind != K::name() {
            let why = format!("{ours} data of shape {:?} is no Tensor<{D}, {}>", &shape[..], K::name());
            return Err(Error::Invalid { op: "upload".into(), why });
        }
        let (_, primitive) = self.send(UPLOAD, &[], shape, dtype, Some(data))?;
        let tensor = <DispatchTensor as DispatchKindConversion<RemoteBackend>>::from_backend(wrap(primitive));
        Ok(Tensor::from_dispatch(tensor))
    }

    /// Like `Tensor::try_into_data`, but without Burn's socket.
    pub fn read<const D: usize, K: Autodiff>(&self, tensor: Tensor<D, K>) -> Result<TensorData, Error> {
        self.receive(tensor.without_autodiff().into_dispatch(), None)
    }

    /// Like [`read`](Self::read), into memory that the caller already has. That spares the system from
    /// mapping fresh pages, which takes longer than the copy. Data of another shape or type is replaced.
    pub fn read_into<const D: usize, K: Autodiff>(
        &self,
        tensor: Tensor<D, K>,
        data: TensorData,
    ) -> Result<TensorData, Error> {
        self.receive(tensor.without_autodiff().into_dispatch(), Some(data))
    }

    fn receive(&self, tensor: DispatchTensor, into: Option<TensorData>) -> Result<TensorData, Error> {
        let is_ours = burn_backend::TensorMetadata::device(&tensor) == *self.entrance.device.as_dispatch();
        let source = match <DispatchTensor as DispatchKindConversion<RemoteBackend>>::try_into_backend(tensor) {
            Ok(BackendTensor::Float(source) | BackendTensor::Int(source) | BackendTensor::Bool(source)) if is_ours => {
                source
            }
            _ => return Err(Error::OtherDevice),
        };
        let (ticket, receipt) = self.send(READ, &[source.into_ir()], Shape::new([1]), DType::F32, into)?;
        // The receipt comes back once the handler has run.
        let arrived = burn_std::reader::read_sync(
            <RemoteBackend as burn_backend::ops::FloatTensorOps<_>>::float_into_data(receipt),
        );
        let parcel = PARCELS.lock().remove(&ticket);
        match parcel {
            Some(Parcel::Read(read)) => burn_std::future::block_on(read?.data()),
            _ => Err(Error::Link(arrived.err().map_or("the read was lost".into(), |error| error.to_string()))),
        }
    }

    /// Sends a custom op with one result, and the ticket for `data`.
    fn send(
        &self,
        op: &'static str,
        inputs: &[TensorIr],
        shape: Shape,
        dtype: DType,
        data: Option<TensorData>,
    ) -> Result<(u64, burn_backend::tensor::FloatTensor<RemoteBackend>), Error> {
        self.entrance.client.with(|_| Ok(()))?;
        let DispatchDevice::Remote(device) = self.entrance.device.as_dispatch() else { return Err(Error::OtherDevice) };
        let client = CustomOpClient::new(device);
        let ticket = NEXT_TICKET.fetch_add(1, Ordering::Relaxed);
        PARCELS.lock().insert(ticket, Parcel::Data(data));
        let result = TensorIr::uninit(client.create_empty_handle(), shape, dtype);
        let mut results =
            client.register(CustomOpIr::with_scalars(op, inputs, &[result], vec![ScalarIr::UInt(ticket)]));
        Ok((ticket, results.remove(0)))
    }
}

/// Teaches the server the two ops.
pub fn with_handlers(server: BackendServer<Backend>, client: &Client) -> BackendServer<Backend> {
    let claim = |op: &CustomOpIr| {
        let ticket = op.scalars[0].elem::<u64>();
        let data = match PARCELS.lock().remove(&ticket) {
            Some(Parcel::Data(data)) => data,
            _ => None,
        };
        (ticket, data)
    };
    let (uploader, reader) = (client.clone(), client.clone());
    server
        .with_custom_op(UPLOAD, move |handles, op, _| {
            if let (_, Some(data)) = claim(op) {
                handles.register_handle(op.outputs[0].id, uploader.register_tensor_data(data));
            }
        })
        .with_custom_op(READ, move |handles, op, _| {
            let (ticket, into) = claim(op);
            let source = handles.get_float_tensor::<Backend>(&op.inputs[0]).into_ir();
            let read = reader.with(|engine| engine.read(&source, into));
            PARCELS.lock().insert(ticket, Parcel::Read(read));
            handles.register_handle(op.outputs[0].id, reader.register_tensor_data(TensorData::from([0f32])));
        })
}
