//! Loads and stores of any element type, in memory that WGSL addresses by whole words.

use std::ops::Range;

use burn_mesh_ir::DType;

use super::Place;
use super::expr::{decode, encode, lane};
use super::shader::Shader;
use crate::Pointer;

/// The elements in a vector.
pub const VECTOR: usize = 4;

/// The names of a binding's functions, which take an offset in elements from its place.
#[derive(Clone)]
pub struct View {
    pub load: String,
    /// Empty unless the view is written.
    pub store: String,
    /// Whether they move a `vec4` of neighbours, from an offset that is a multiple of four.
    pub is_vector: bool,
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub is_vector: bool,
    pub is_written: bool,
}

/// Whether vectors are aligned wherever a sum of multiples of these strides leads.
pub fn aligns_vectors(pointer: Pointer, strides: impl IntoIterator<Item = isize>) -> bool {
    let size = pointer.dtype.size();
    size <= 4 && pointer.align >= VECTOR * size && strides.into_iter().all(|stride| stride % VECTOR as isize == 0)
}

impl View {
    pub fn new(shader: &mut Shader, place: Place, dtype: DType, reach: Range<isize>, usage: Usage) -> Self {
        let Usage { is_vector, is_written } = usage;
        let value = if is_vector { format!("vec4<{}>", lane(dtype)) } else { lane(dtype).to_string() };
        let item = match (dtype.size(), is_vector) {
            (4.., _) => &value,
            (2, true) => "vec2<u32>",
            (_, false) if is_written => "atomic<u32>",
            _ => "u32",
        };
        let (memory, origin) = shader.bind(place, dtype, reach, item);
        let per_item = if is_vector { VECTOR } else { (4 / dtype.size()).max(1) };
        let item = format!("{memory}[({origin} + at) >> {}u]", per_item.ilog2());
        let [load, store] = match (dtype.size(), is_vector) {
            (4.., _) => [format!("return {item};"), format!("{item} = value;")],
            (_, true) => packed(&item, dtype),
            (_, false) => within_word(&item, &origin, dtype, is_written),
        };
        let load = shader.function("load", format!("(at: u32) -> {value} {{ {load} }}"));
        let store = is_written.then(|| shader.function("store", format!("(at: u32, value: {value}) {{ {store} }}")));
        Self { load, store: store.unwrap_or_default(), is_vector }
    }
}

/// Four small elements fill one word or two.
fn packed(item: &str, dtype: DType) -> [String; 2] {
    let bits = 8 * dtype.size();
    let word = |lane: usize| if bits == 8 { "item".into() } else { format!("item[{}]", lane / 2) };
    let lanes = [0, 1, 2, 3].map(|at| decode(&format!("({} >> {}u)", word(at), at * bits % 32), dtype));
    let fields = [0, 1, 2, 3].map(|at| format!("({} << {}u)", encode(&format!("value[{at}]"), dtype), at * bits % 32));
    let words: Vec<String> = fields.chunks(32 / bits).map(|fields| fields.join(" | ")).collect();
    let whole = if bits == 8 { words.concat() } else { format!("vec2({})", words.join(", ")) };
    [format!("let item = {item}; return vec4({});", lanes.join(", ")), format!("{item} = {whole};")]
}

/// Other threads may write the rest of the word meanwhile, so a store flips only its own bits.
fn within_word(item: &str, origin: &str, dtype: DType, is_written: bool) -> [String; 2] {
    let bits = 8 * dtype.size();
    let shift = format!("let shift = (({origin} + at) * {bits}u) & 31u;");
    let word = if is_written { format!("atomicLoad(&{item})") } else { item.into() };
    let change = format!("((({word} >> shift) ^ {}) & {}u) << shift", encode("value", dtype), (1u32 << bits) - 1);
    [
        format!("{shift} return {};", decode(&format!("({word} >> shift)"), dtype)),
        format!("{shift} atomicXor(&{item}, {change});"),
    ]
}
