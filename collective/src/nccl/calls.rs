//! The NCCL calls that make up a bucket.

use burn_mesh_ir::{CollectiveKind, DType, ReduceOp};

use crate::{Bucket, Buffers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub function: Function,
    pub send: u64,
    pub receive: u64,
    /// In elements, as NCCL counts them: those of one rank's share where a tensor is gathered or scattered.
    pub count: usize,
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    AllReduce(ReduceOp),
    AllGather,
    ReduceScatter(ReduceOp),
    Broadcast { root: usize },
    Reduce { op: ReduceOp, root: usize },
}

/// All ranks get the same functions and counts. NCCL's gather and scatter need equal shares, so unequal ones
/// take one broadcast or one reduction each.
pub(super) fn calls(bucket: &Bucket, buffers: &[Buffers]) -> Vec<Call> {
    let ranks = bucket.group.len();
    let mut calls = Vec::new();
    for (part, &Buffers { source, target }) in bucket.parts.iter().zip(buffers) {
        let size = part.dtype.size();
        let mut call = |function, send, receive, count| match function {
            _ if count == 0 => {}
            // NCCL lacks some types, and what is only moved needs none.
            Function::AllGather | Function::Broadcast { .. } => {
                calls.push(Call { function, send, receive, count: count * size, dtype: DType::U8 })
            }
            _ => calls.push(Call { function, send, receive, count, dtype: part.dtype }),
        };
        let even = part.rows.is_multiple_of(ranks);
        let (whole, each) = (part.elements(), part.elements() / ranks);
        let shares = (0..ranks).map(|root| {
            let share = part.share(ranks, root);
            (root, (share.start * size) as u64, share.len())
        });
        match bucket.kind {
            CollectiveKind::AllReduce(op) => call(Function::AllReduce(part.op(op)), source, target, whole),
            CollectiveKind::AllGather if even => call(Function::AllGather, source, target, each),
            CollectiveKind::ReduceScatter(op) if even => {
                call(Function::ReduceScatter(part.op(op)), source, target, each)
            }
            CollectiveKind::AllGather => {
                shares.for_each(|(root, at, count)| call(Function::Broadcast { root }, source, target + at, count))
            }
            CollectiveKind::ReduceScatter(op) => shares.for_each(|(root, at, count)| {
                call(Function::Reduce { op: part.op(op), root }, source + at, target, count)
            }),
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Part;

    fn listed(kind: CollectiveKind, ranks: usize, dtype: DType, rows: usize) -> Vec<(Function, u64, u64, usize)> {
        let bucket = Bucket { kind, group: (0..ranks).collect(), parts: vec![Part { dtype, rows, width: 5 }] };
        let calls = calls(&bucket, &[Buffers { source: 1000, target: 2000 }]);
        calls.iter().map(|call| (call.function, call.send, call.receive, call.count)).collect()
    }

    #[test]
    fn equal_shares_take_one_call() {
        assert_eq!(listed(CollectiveKind::AllGather, 3, DType::I16, 6), [(Function::AllGather, 1000, 2000, 20)]);
        assert_eq!(
            listed(CollectiveKind::ReduceScatter(ReduceOp::Sum), 3, DType::F32, 6),
            [(Function::ReduceScatter(ReduceOp::Sum), 1000, 2000, 10)]
        );
    }

    #[test]
    fn unequal_shares_take_one_call_for_each_rank_that_has_rows() {
        let broadcast = |root| Function::Broadcast { root };
        assert_eq!(
            listed(CollectiveKind::AllGather, 2, DType::F32, 3),
            [(broadcast(0), 1000, 2000, 40), (broadcast(1), 1000, 2040, 20)]
        );
        let reduce = |root| Function::Reduce { op: ReduceOp::Min, root };
        assert_eq!(
            listed(CollectiveKind::ReduceScatter(ReduceOp::Min), 4, DType::BF16, 2),
            [(reduce(0), 1000, 2000, 5), (reduce(1), 1010, 2000, 5)]
        );
    }

    #[test]
    fn a_sum_of_bools_is_their_maximum_and_an_empty_tensor_takes_no_call() {
        let sum = CollectiveKind::AllReduce(ReduceOp::Sum);
        assert_eq!(listed(sum, 2, DType::Bool, 3), [(Function::AllReduce(ReduceOp::Max), 1000, 2000, 15)]);
        assert_eq!(listed(sum, 2, DType::F32, 0), []);
    }
}
