//! The custom ops that run on the host. Their operand is read, and their results are uploads.

mod svd;

use std::sync::atomic::Ordering;

use burn_backend::TensorData;
use burn_ir::CustomOpIr;
use burn_router::{RouterClient, RouterTensor};

use crate::Error;
use crate::entrance::Client;

type Compute = fn(TensorData, &CustomOpIr) -> Result<Vec<TensorData>, Error>;

/// burn-linalg sends this only under `burn/fusion`. Otherwise it reads the tensor itself.
pub const HOST_OPS: [(&str, Compute); 1] = [("linalg::svd", svd::svd)];

/// If the op fails, its results carry the error.
pub fn run(client: &Client, op: &CustomOpIr, compute: Compute) -> Vec<RouterTensor<Client>> {
    if client.host_fallbacks().fetch_add(1, Ordering::Relaxed) == 0 {
        tracing::warn!("{} runs on the host, and waits for all that it depends on", op.id);
    }
    let results = Error::catch(|| {
        let read = client.with(|engine| engine.read(&op.inputs[0], None))?;
        compute(burn_std::future::block_on(read.data())?, op)
    });
    match results {
        Ok(results) => results.into_iter().map(|data| client.register_tensor_data(data)).collect(),
        Err(error) => client.failed(&op.outputs, error),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_docs_list_each_op() {
        let docs = include_str!("../../../docs/limits.md");
        let counted = docs.lines().filter(|line| line.starts_with('|') && line.contains("`host_fallbacks`"));
        let listed: Vec<_> = counted.filter_map(|row| row.split('`').nth(1)).collect();
        assert_eq!(listed, super::HOST_OPS.map(|(id, _)| id));
    }
}
