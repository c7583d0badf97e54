//! Sorting and top-k. Equal elements keep their order, -0 comes before 0, and NaN after infinity.

use burn_mesh_ir::{Builder, DType, MapOp, NodeId, Number, ReduceOp};

use super::Lowering;
use super::places::index_type;

/// Rows up to this length compare all pairs, which takes two kernels.
const SHORT_ROW: usize = 64;
/// Merging a doubling of a row costs about as much as finding so many of its leaders one by one.
const LEADERS_PER_MERGE: usize = 4;

impl Lowering<'_> {
    /// The first elements of `x` in order, as many as the result has along `dim`, and their places.
    pub(super) fn sort(&mut self, x: NodeId, dim: usize, descending: bool) -> [NodeId; 2] {
        let (extent, wanted) = (self.shape(x)[dim], self.out().shape[dim]);
        let keys = if self.dtype(x).is_float() { self.keys_of_floats(x) } else { x };
        let keys = if descending { self.map(MapOp::Not, &[keys]) } else { keys };
        let order = if extent <= SHORT_ROW {
            self.order_by_counting(keys, dim, wanted)
        } else if wanted <= LEADERS_PER_MERGE * extent.ilog2() as usize {
            self.leaders(keys, dim, wanted)
        } else {
            let order = self.order_by_merging(keys, dim);
            self.narrow(order, dim, 0..wanted)
        };
        let order = self.clamped(order, extent);
        [self.gather(x, dim, order), order]
    }

    /// Integers in the order of the floats: their bits, which exact scaling finds since no op reinterprets them.
    fn keys_of_floats(&mut self, x: NodeId) -> NodeId {
        let x = self.widen(x);
        let (dtype, bias, digits) = match self.dtype(x) {
            DType::F64 => (DType::I64, 1022i32, 52),
            _ => (DType::I32, 126, 23),
        };
        let size = self.map(MapOp::Abs, &[x]);
        let is_small = self.fixed(MapOp::Lt, size, 1.0);
        let raised = self.fixed(MapOp::Mul, size, 2f64.powi(bias));
        let mut fraction = self.map(MapOp::Select, &[is_small, raised, size]);
        let starts = [0, bias].map(|start| self.constant(Number::Int(start.into()), dtype));
        let mut exponent = self.map(MapOp::Select, &[is_small, starts[0], starts[1]]);
        for shift in (0..=bias.ilog2()).rev().map(|bit| 1i32 << bit) {
            let stays = self.fixed(MapOp::Lt, fraction, 2f64.powi(shift));
            let lowered = self.fixed(MapOp::Mul, fraction, 0.5f64.powi(shift));
            let counted = self.by(MapOp::Add, exponent, shift as usize);
            fraction = self.map(MapOp::Select, &[stays, fraction, lowered]);
            exponent = self.map(MapOp::Select, &[stays, exponent, counted]);
        }
        // Only infinity is still 2 or more.
        let fraction = self.fixed(MapOp::Min, fraction, 2.0);
        let fraction = self.fixed(MapOp::Mul, fraction, 2f64.powi(digits));
        let fields = [self.by(MapOp::Mul, exponent, 1 << digits), self.cast(fraction, dtype)];
        let bits = self.map(MapOp::Add, &fields);

        let signed = [x, self.reciprocal(x)];
        let least = self.map(MapOp::Min, &signed);
        let operands = [self.fixed(MapOp::Lt, least, 0.0), self.map(MapOp::Not, &[bits]), bits];
        let (keys, is_number) = (self.map(MapOp::Select, &operands), self.map(MapOp::Eq, &[x, x]));
        self.only(is_number, keys, dtype.bounds().1)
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

    /// Each round finds the first of the elements that follow the last one found.
    fn leaders(&mut self, keys: NodeId, dim: usize, wanted: usize) -> NodeId {
        let shape = self.shape(keys);
        let places = self.iota(index_type(shape[dim]), &shape, dim);
        let (mut found, mut is_left) = (Vec::new(), self.constant(Number::Int(1), DType::Bool));
        for _ in 0..wanted {
            let left = self.only(is_left, keys, self.dtype(keys).bounds().1);
            let key = self.reduce(ReduceOp::Min, left, [dim]);
            let tests = [is_left, self.map(MapOp::Eq, &[keys, key])];
            let leads = self.map(MapOp::And, &tests);
            let leading = self.only(leads, places, Number::Int(shape[dim] as i64));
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
