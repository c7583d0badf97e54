//! Large uploads and reads, which go round Burn's socket.

use burn::backend::{BackendTensor, DispatchKindConversion, DispatchTensor};
use burn::tensor::kind::{Autodiff, Basic};
use burn::tensor::{Tensor, TensorData};
use burn_remote::RemoteBackend;

use crate::custom::{Parcel, claim};
use crate::{Error, Mesh, data};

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
        let (_, primitive) = self.send(&[], shape, dtype, Parcel::Upload(data))?;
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
        let (ticket, receipt) = self.send_about(tensor, Parcel::Read(into))?;
        let arrived = burn_std::reader::read_sync(
            <RemoteBackend as burn_backend::ops::FloatTensorOps<_>>::float_into_data(receipt),
        );
        match claim(ticket) {
            Some(Parcel::Reading(read)) => burn_std::future::block_on(read?.data()),
            _ => Err(Error::Link(arrived.err().map_or("the read was lost".into(), |error| error.to_string()))),
        }
    }
}
