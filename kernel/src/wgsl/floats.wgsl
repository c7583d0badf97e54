// Floats by their bits. A compiler may assume that no NaN or infinity occurs, but not of integers.

// The same value, out of the compiler's sight, so that it fuses and reorders nothing across this point.
fn fixed_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) + $U(table[0].x)); }

fn infinity_$F() -> $F { return bitcast<$F>($INFINITY | $U(table[0].x)); }

fn nan_$F() -> $F { return bitcast<$F>(~$SIGN | $U(table[0].x)); }

fn size_$F(x: $F) -> $U { return bitcast<$U>(x) & ~$SIGN; }

fn is_nan_$F(x: $F) -> bool { return size_$F(x) > $INFINITY; }

fn is_finite_$F(x: $F) -> bool { return size_$F(x) < $INFINITY; }

fn is_zero_$F(x: $F) -> bool { return size_$F(x) == $U(); }

fn is_negative_$F(x: $F) -> bool { return bitcast<$U>(x) >= $SIGN; }

fn ordered_$F(a: $F, b: $F) -> bool { return max(size_$F(a), size_$F(b)) <= $INFINITY; }

fn signed_$F(x: $F, like: $F) -> $F { return bitcast<$F>(size_$F(x) | (bitcast<$U>(like) & $SIGN)); }

// The result of a function that passes NaN on.
fn unless_nan_$F(result: $F, x: $F) -> $F { return select(result, x, is_nan_$F(x)); }

fn neg_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) ^ $SIGN); }

fn abs_$F(x: $F) -> $F { return bitcast<$F>(size_$F(x)); }

fn add_$F(a: $F, b: $F) -> $F { return fixed_$F(a + b); }

fn sub_$F(a: $F, b: $F) -> $F { return fixed_$F(a - fixed_$F(b)); }

fn mul_$F(a: $F, b: $F) -> $F { return fixed_$F(a * b); }

fn max_$F(a: $F, b: $F) -> $F { return select(nan_$F(), max(a, b), ordered_$F(a, b)); }

fn min_$F(a: $F, b: $F) -> $F { return select(nan_$F(), min(a, b), ordered_$F(a, b)); }

fn two_to_$F(power: i32) -> $F { return bitcast<$F>($U(power + $BIAS) << $DIGITSu); }

// A driver's own rounding may lose the sign of a zero, or leave a large f64 as it is.
fn trunc_$F(x: $F) -> $F {
  let power = i32(size_$F(x) >> $DIGITSu) - $BIAS;
  let kept = select(~$U() << u32(clamp($DIGITS - power, 0, $DIGITS)), $SIGN, power < 0);
  return bitcast<$F>(bitcast<$U>(x) & kept);
}

fn floor_$F(x: $F) -> $F {
  let whole = trunc_$F(x);
  return select(whole, whole - 1.0, is_negative_$F(x) & (size_$F(whole) != size_$F(x)));
}

fn ceil_$F(x: $F) -> $F { return neg_$F(floor_$F(neg_$F(x))); }

fn round_$F(x: $F) -> $F {
  let large = two_to_$F($DIGITS);
  return select(x, signed_$F(sub_$F(add_$F(abs_$F(x), large), large), x), size_$F(x) < size_$F(large));
}

// x * 2^power, for an x near one.
fn scale_$F(x: $F, power: i32) -> $F {
  let p = clamp(power, 2 - 2 * $BIAS, 2 * $BIAS);
  return mul_$F(x, two_to_$F(p >> 1u)) * two_to_$F(p - (p >> 1u));
}

// The size of a finite float is whole * 2^power.
struct Parts { whole: u64, power: i32 }

fn parts_$F(x: $F) -> Parts {
  let field = max(size_$F(x) >> $DIGITSu, $U(1));
  return Parts(u64(size_$F(x) - ((field - $U(1)) << $DIGITSu)), i32(field) - $BIAS - $DIGITS);
}

fn bit_length(x: u64) -> i32 {
  let high = u32(x >> 32u);
  return i32(select(64u - countLeadingZeros(high), 32u - countLeadingZeros(u32(x)), high == 0u));
}

// The nearest float, with ties to even. The whole part is below 2^63.
fn compose_$F(x: Parts) -> $F {
  let least = 1 - $BIAS - $DIGITS;
  let excess = max(bit_length(x.whole) - $DIGITS - 1, least - x.power);
  var whole = x.whole << u32(clamp(-excess, 0, 63));
  if excess > 0 {
    let by = u32(min(excess, 63));
    whole = (whole + (1lu << (by - 1u)) - 1lu + ((whole >> by) & 1lu)) >> by;
  }
  let bits = (u64(x.power + excess - least) << $DIGITSu) + whole;
  return bitcast<$F>($U(select(min(bits, u64($INFINITY)), 0lu, (x.whole == 0lu) | (excess > 63))));
}

// Exact, by long division of the whole parts.
fn rem_$F(a: $F, b: $F) -> $F {
  if !is_finite_$F(a) | is_nan_$F(b) | is_zero_$F(b) { return nan_$F(); }
  if size_$F(a) < size_$F(b) { return a; }
  var rest = parts_$F(a);
  let divisor = parts_$F(b);
  loop {
    let by = min(rest.power - divisor.power, 63 - $DIGITS);
    rest = Parts((rest.whole << u32(by)) % divisor.whole, rest.power - by);
    if rest.power == divisor.power { break; }
  }
  return signed_$F(compose_$F(rest), a);
}
