//! Sorting and top-k. Equal elements keep their order, -0 comes before 0, and NaN after infinity.

use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, ReduceOp};

use super::Lowering;
use super::places::index_type;

/// Rows up to this length compare all pairs, which takes two kernels.
const SHORT_ROW: usize = 64;
/// Merging a doubling of a row costs about as much as finding so many of its leaders one by one.
const LEADERS_PER_MERGE: usize = 4;
/// A top-k looks at blocks first if a row has this many elements for each that is wanted.
const SPARSE_LEADERS: usize = 256;

impl Lowering<'_> {
    /// The first elements of `x` in order, as many as the result has along `dim`, and their places.
    pub(super) fn sort(&mut self, x: NodeId, dim: usize, descending: bool) -> [NodeId; 2] {
        let (extent, wanted) = (self.shape(x)[dim], self.out().shape[dim]);
        let keys = self.keys(x, descending);
        let order = if extent <= SHORT_ROW {
            self.order_by_counting(keys, dim, wanted)
        } else if wanted > LEADERS_PER_MERGE * extent.ilog2() as usize {
            let order = self.order_by_merging(keys, dim);
            self.narrow(order, dim, 0..wanted)
        } else if wanted > 1 && extent >= SPARSE_LEADERS * wanted {
            self.leaders_by_blocks(x, dim, descending, wanted)
        } else {
            let places = self.iota(index_type(extent), &self.shape(x), dim);
            self.leaders([keys, places], dim, wanted)
        };
        let order = self.clamped(order, extent);
        [self.gather(x, dim, order), order]
    }

    /// Integers that ascend in the order that is wanted.
    fn keys(&mut self, x: NodeId, descending: bool) -> NodeId {
        let keys = if self.dtype(x).is_float() { self.keys_of_floats(x) } else { x };
        if descending { self.map(MapOp::Not, &[keys]) } else { keys }
    }

    fn keys_of_floats(&mut self, x: NodeId) -> NodeId {
        let x = self.widen(x);
        let bits = self.map(MapOp::Bits, &[x]);
        let greatest = self.dtype(bits).bounds().1;
        // The bits of a negative number grow as it falls.
        let operands = [self.by(MapOp::Lt, bits, 0), self.map_with(MapOp::Xor, bits, greatest), bits];
        let (keys, is_number) = (self.map(MapOp::Select, &operands), self.map(MapOp::Eq, &[x, x]));
        self.only(is_number, keys, greatest)
    }

    /// Whether the element with one key and place comes before that with another.
    fn precedes(&mut self, [key, place]: [NodeId; 2], [other_key, other_place]: [NodeId; 2]) -> NodeId {
        let operands = [
            self.map(MapOp::Eq, &[key, other_key]),
            self.map(MapOp::Lt, &[place, other_place]),
            self.map(MapOp::Lt, &[key, other_key]),
        ];
        self.map(MapOp::Select, &operands)
    }

    /// An element's rank is the count of those that precede it.
    fn order_by_counting(&mut self, keys: NodeId, dim: usize, wanted: usize) -> NodeId {
        let (extent, rank) = (self.shape(keys)[dim], self.shape(keys).len() + 1);
        let own = [self.split(keys, dim, &[extent, 1]), self.places(DType::I32, extent, dim, rank)];
        let other = [self.split(keys, dim, &[1, extent]), self.places(DType::I32, extent, dim + 1, rank)];
        let precedes = self.precedes(other, own);
        let precedes = self.cast(precedes, DType::I32);
        let ranks = self.reduce(ReduceOp::Sum, precedes, [dim + 1]);

        let operands = [self.reshape(ranks, &self.shape(other[0])), self.places(DType::I32, wanted, dim, rank)];
        let has_rank = self.map(MapOp::Eq, &operands);
        let places = self.only(has_rank, other[1], Number::Int(0));
        let order = self.reduce(ReduceOp::Max, places, [dim + 1]);
        self.merge(order, dim..dim + 2)
    }

    /// One pass over a long row: its leaders lie in the blocks whose own leaders come first.
    fn leaders_by_blocks(&mut self, x: NodeId, dim: usize, descending: bool, wanted: usize) -> NodeId {
        let (extent, rank) = (self.shape(x)[dim], self.shape(x).len());
        let (size, dtype) = ((extent / wanted).isqrt().next_power_of_two(), index_type(extent));
        let blocks = self.in_blocks(x, dim, size);
        let keys = self.keys(blocks, descending);
        let least = self.reduce(ReduceOp::Min, keys, [dim + 1]);
        let numbers = self.iota(dtype, &self.shape(least), dim);
        let chosen = self.leaders([least, numbers], dim, wanted);

        let terms = [self.by(MapOp::Mul, chosen, size), self.places(dtype, size, dim + 1, rank + 1)];
        let places = self.map(MapOp::Add, &terms);
        // What overhangs the row repeats its last element, and must come after all others.
        let places = self.merge(places, dim..dim + 2);
        let candidates = self.pick(x, dim, places);
        let (exists, keys) = (self.by(MapOp::Lt, places, extent), self.keys(candidates, descending));
        let keys = self.only(exists, keys, self.dtype(keys).bounds().1);
        self.leaders([keys, places], dim, wanted)
    }

    /// The places of the first elements. Each round finds the first of those that follow the last one found.
    fn leaders(&mut self, [keys, places]: [NodeId; 2], dim: usize, wanted: usize) -> NodeId {
        let (mut found, mut is_left) = (Vec::new(), self.constant(Number::Int(1), DType::Bool));
        for _ in 0..wanted {
            let left = self.only(is_left, keys, self.dtype(keys).bounds().1);
            let key = self.reduce(ReduceOp::Min, left, [dim]);
            let tests = [is_left, self.map(MapOp::Eq, &[keys, key])];
            let leads = self.map(MapOp::And, &tests);
            let leading = self.only(leads, places, self.dtype(places).bounds().1);
            let place = self.reduce(ReduceOp::Min, leading, [dim]);
            is_left = self.precedes([key, place], [keys, places]);
            found.push(place);
        }
        self.concat(&found, dim)
    }

    fn order_by_merging(&mut self, mut keys: NodeId, dim: usize) -> NodeId {
        let shape = self.shape(keys);
        let places = self.iota(index_type(shape[dim]), &shape, dim);
        let mut order = None;
        for level in 0..shape[dim].next_power_of_two().ilog2() {
            let from = self.merged_from(keys, dim, places, level);
            keys = self.pick(keys, dim, from);
            order = Some(order.map_or(from, |order| self.pick(order, dim, from)));
        }
        order.unwrap_or(places)
    }

    /// Where each element comes from when sorted runs of `2^level` are merged in pairs. Each place searches for
    /// how far the first run has been used up by then, so nothing is scattered.
    fn merged_from(&mut self, keys: NodeId, dim: usize, places: NodeId, level: u32) -> NodeId {
        let (extent, run) = (self.shape(keys)[dim], 1usize << level);
        let start = self.map_with(MapOp::And, places, Number::Int(-2 * run as i64));
        let [middle, end] = [run, 2 * run].map(|length| {
            let end = self.by(MapOp::Add, start, length);
            self.by(MapOp::Min, end, extent)
        });
        // The places of the two runs' next elements add up to this.
        let sum = self.map(MapOp::Add, &[places, middle]);
        let (least, most) = (self.map(MapOp::Sub, &[sum, end]), self.map(MapOp::Min, &[places, middle]));
        let mut first = self.map(MapOp::Max, &[start, least]);
        for step in (0..=level).rev().map(|bit| 1usize << bit) {
            let (last, next) = (self.by(MapOp::Add, first, step - 1), self.by(MapOp::Add, first, step));
            let second = self.map(MapOp::Sub, &[sum, next]);
            let tests = [self.map(MapOp::Le, &[next, most]), self.is_in_order(keys, dim, [last, second])];
            let is_used = self.map(MapOp::And, &tests);
            first = self.map(MapOp::Select, &[is_used, next, first]);
        }
        let second = self.map(MapOp::Sub, &[sum, first]);
        let reasons = [self.map(MapOp::Le, &[end, second]), self.is_in_order(keys, dim, [first, second])];
        let tests = [self.map(MapOp::Lt, &[first, middle]), self.map(MapOp::Or, &reasons)];
        let takes_first = self.map(MapOp::And, &tests);
        self.map(MapOp::Select, &[takes_first, first, second])
    }

    fn is_in_order(&mut self, keys: NodeId, dim: usize, places: [NodeId; 2]) -> NodeId {
        let keys = places.map(|place| self.pick(keys, dim, place));
        self.map(MapOp::Le, &keys)
    }
}
