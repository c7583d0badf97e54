//! Hints on where a tensor is kept.

use burn::tensor::Tensor;
use burn::tensor::kind::Autodiff;

use crate::custom::Parcel;
use crate::{Error, Mesh, Pin};

impl Mesh {
    /// Keeps a tensor as `pin` says, whatever the strategy would choose. No result changes.
    ///
    /// A parameter passes its pin on to the values that an optimizer gives it, so pin it once. Pin an activation
    /// each time that it is made.
    ///
    /// ```
    /// use burn::nn::LinearConfig;
    /// use burn_mesh::{Mesh, Pin};
    ///
    /// let mesh = Mesh::builder().members("cpu*2").strategy("tensor").build()?;
    /// let layer = LinearConfig::new(64, 64).init(&mesh.device().autodiff());
    /// mesh.pin(&layer.weight.val(), Pin::Split(0))?;
    /// # Ok::<(), burn_mesh::Error>(())
    /// ```
    pub fn pin<const D: usize, K: Autodiff>(&self, tensor: &Tensor<D, K>, pin: Pin) -> Result<(), Error> {
        if let Pin::Split(dim) = pin
            && dim >= D
        {
            return Err(Error::Invalid {
                op: "pin".into(),
                why: format!("a tensor of rank {D} has no dimension {dim}"),
            });
        }
        self.send_about(tensor.clone().without_autodiff().into_dispatch(), Parcel::Pin(pin)).map(drop)
    }
}
