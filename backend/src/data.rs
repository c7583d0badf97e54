//! Burn's element types, scalars and host data, in the IR's terms.

use burn_backend::{BoolStore, TensorData};
use burn_ir::{ScalarIr, TensorIr};
use burn_mesh_ir::{DType, Number, Type};

use crate::Error;

/// Far above any cluster's memory, and low enough that sizes in bytes cannot overflow.
const MOST_ELEMENTS: usize = 1 << 46;
const MOST_DIMS: usize = 32;

const DTYPES: [(burn_backend::DType, DType); 16] = {
    use burn_backend::DType as Burn;
    [
        (Burn::F32, DType::F32),
        (Burn::I32, DType::I32),
        (Burn::Bool(BoolStore::Native), DType::Bool),
        (Burn::I64, DType::I64),
        (Burn::BF16, DType::BF16),
        (Burn::F16, DType::F16),
        (Burn::F64, DType::F64),
        (Burn::I16, DType::I16),
        (Burn::I8, DType::I8),
        (Burn::U64, DType::U64),
        (Burn::U32, DType::U32),
        (Burn::U16, DType::U16),
        (Burn::U8, DType::U8),
        (Burn::Flex32, DType::F32),
        (Burn::Bool(BoolStore::U8), DType::Bool),
        (Burn::Bool(BoolStore::U32), DType::Bool),
    ]
};

pub fn dtype(dtype: burn_backend::DType) -> Result<DType, Error> {
    let found = DTYPES.iter().find(|(burn, _)| *burn == dtype);
    found.map(|(_, ours)| *ours).ok_or_else(|| Error::Unsupported("quantized tensors".into()))
}

/// The type of Burn's that has the same bytes.
pub fn burn_dtype(dtype: DType) -> burn_backend::DType {
    DTYPES.iter().find(|(_, ours)| *ours == dtype).map_or(burn_backend::DType::F32, |(burn, _)| *burn)
}

pub fn type_of(tensor: &TensorIr) -> Result<Type, Error> {
    let elements = tensor.shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)));
    if elements.is_none_or(|count| count > MOST_ELEMENTS) || tensor.shape.len() > MOST_DIMS {
        let limits = format!("past the limits of 2^{} elements and {MOST_DIMS} dimensions", MOST_ELEMENTS.ilog2());
        return Err(Error::Unsupported(format!("a tensor of shape {:?}, {limits}", &tensor.shape[..])));
    }
    Ok(Type::new(dtype(tensor.dtype)?, &tensor.shape))
}

pub fn number(scalar: ScalarIr) -> Number {
    match scalar {
        ScalarIr::Float(value) => Number::Float(value),
        ScalarIr::Int(value) => Number::Int(value),
        ScalarIr::UInt(value) => Number::Int(value as i64),
        ScalarIr::Bool(value) => Number::Int(value.into()),
    }
}

/// Data on the host, with the bytes that a member would hold.
#[derive(Clone)]
pub struct HostData(pub TensorData);

impl HostData {
    pub fn new(data: TensorData, dtype: DType) -> Self {
        Self(data.convert_dtype(burn_dtype(dtype)))
    }

    /// The first value, if the data counts up by one from it. That is how `arange` arrives.
    pub fn sequence_start(&self) -> Option<i64> {
        let data = Some(&self.0).filter(|data| data.dtype().is_int() && data.rank() == 1 && data.num_elements() > 1)?;
        let start = data.iter::<i64>().next().filter(|_| data.dtype().size() >= 4)?;
        data.iter::<i64>().zip(0..).all(|(value, i)| start.checked_add(i) == Some(value)).then_some(start)
    }
}

impl AsRef<[u8]> for HostData {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
