//! All that can go wrong, each with its cause and its remedy.

use burn_backend::ExecutionError;

/// Why a mesh could not be made, or a tensor could not be computed.
///
/// Errors in a computation reach the program as the text of Burn's own error, at the next read or `sync`.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, from code or from a variable, that makes no sense.
    #[error("{name} cannot be {value:?}: {remedy}")]
    Setting {
        /// The variable, or the builder's method.
        name: String,
        /// What it was given.
        value: String,
        /// What it takes.
        remedy: String,
    },
    /// A variable that is almost one of ours.
    #[error("{found} is not a setting: did you mean {meant}?")]
    Misspelt {
        /// The variable that is set.
        found: String,
        /// The nearest setting.
        meant: &'static str,
    },
    /// A device, a library or memory is missing, or a member failed.
    #[error(transparent)]
    Runtime(#[from] burn_mesh_runtime::Error),
    /// No plan fits in the members' memory. The text gives the need, the cap, the largest tensors and the remedy.
    #[error("{0}")]
    DoesNotFit(String),
    /// An op or an element type that the mesh does not run.
    #[error("burn-mesh does not support {0}: compute that part on another Burn device")]
    Unsupported(String),
    /// An op whose operands do not fit it.
    #[error("invalid {op}: {why}")]
    Invalid {
        /// Burn's name for the op.
        op: String,
        /// What is wrong.
        why: String,
    },
    /// An index that lies outside the dimension it looks up.
    #[error(
        "index {index} is out of range for a dimension of size {size}: check token ids and class labels. \
         Any update of weights that depends on it was skipped"
    )]
    Index {
        /// The index, clamped to 32 bits.
        index: i64,
        /// The extent of the dimension.
        size: usize,
    },
    /// The link between Burn and the mesh could not be made, or broke.
    #[error("Burn cannot reach the mesh over the loopback interface: {0}")]
    Link(String),
    /// A tensor that lives on another device was handed to this mesh.
    #[error("the tensor is not on this mesh: move it with `to_device`, or read it with `into_data`")]
    OtherDevice,
    /// [`Mesh::close`](crate::Mesh::close) was called.
    #[error("the mesh is closed: make a new one")]
    Closed,
    /// A fault in burn-mesh itself.
    #[error("internal error in burn-mesh, please report it: {0}")]
    Internal(String),
}

impl Error {
    /// Runs `work`, and turns a panic into an error. A panic would close Burn's connection without a word.
    pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Self::Internal(text.unwrap_or("a panic").into()))
        })
    }
}

impl From<Error> for ExecutionError {
    fn from(error: Error) -> Self {
        Self::WithContext { reason: error.to_string() }
    }
}
