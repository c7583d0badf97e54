//! The custom ops of other crates. Burn's server panics on one that it has no handler for, and a handler serves one
//! exact name. So an unknown name is blanked out on the way, and there is a handler for blanks of each length.

use std::collections::BTreeMap;

use burn_ir::{CustomOpIr, OperationIr, TensorIr};
use burn_remote::server::BackendServer;
use burn_router::{RouterClient, RouterTensor};
use parking_lot::Mutex;

use super::{Backend, Client};
use crate::host::{self, HOST_OPS};
use crate::lower::CUSTOM_OPS;
use crate::{Error, custom};

pub const LONGEST_NAME: usize = u8::MAX as usize;

/// The latest name of each length that was blanked out, for the text of the error.
static UNKNOWN: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

/// Fills `name` with spaces, unless the mesh runs that op.
pub fn blank_if_unknown(name: &mut [u8]) {
    let mut known = CUSTOM_OPS.into_iter().chain(HOST_OPS.map(|(id, _)| id)).chain([custom::OP]);
    if !known.any(|id| id.as_bytes() == name) {
        UNKNOWN.lock().insert(name.len(), String::from_utf8_lossy(name).into());
        name.fill(b' ');
    }
}

pub fn with_handlers(mut server: BackendServer<Backend>, client: &Client) -> BackendServer<Backend> {
    for id in CUSTOM_OPS {
        server = passing_on(server, id, client, |client, op| client.register(OperationIr::Custom(op)));
    }
    for (id, compute) in HOST_OPS {
        server = passing_on(server, id, client, move |client, op| host::run(client, &op, compute));
    }
    for length in 0..=LONGEST_NAME {
        server = passing_on(server, &" ".repeat(length), client, move |client, op| {
            op.inputs.into_iter().for_each(|input| client.register_op(OperationIr::Drop(input)));
            let name = UNKNOWN.lock().get(&length).cloned().unwrap_or_default();
            client.failed(&op.outputs, Error::Unsupported(format!("the custom op {name}")))
        });
    }
    server
}

/// Has the server hand an op to `run`, in terms of the engine's tensors.
fn passing_on(
    server: BackendServer<Backend>,
    id: &str,
    client: &Client,
    run: impl Fn(&Client, CustomOpIr) -> Vec<RouterTensor<Client>> + Send + Sync + 'static,
) -> BackendServer<Backend> {
    let client = client.clone();
    server.with_custom_op(id, move |handles, op, _| {
        let inputs = op.inputs.iter().map(|input| handles.get_float_tensor::<Backend>(input).into_ir()).collect();
        let fresh = |like: &TensorIr| TensorIr::uninit(client.create_empty_handle(), like.shape.clone(), like.dtype);
        let ours = CustomOpIr { inputs, outputs: op.outputs.iter().map(fresh).collect(), ..op.clone() };
        for (output, result) in op.outputs.iter().zip(run(&client, ours)) {
            handles.register_handle(output.id, result);
        }
    })
}
