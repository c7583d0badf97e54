// The elementary functions of both float types.

// exp(r) - 1, for r within half of ln 2 of zero.
fn exp_near_$F(r: $F) -> $F { return r + r * r * exp_series_$F(r); }

// exp(x) * 2^power.
fn exp_times_$F(x: $F, power: i32) -> $F {
  let bounded = clamp(x, -2.0 * $BIAS.0, 2.0 * $BIAS.0);
  let twos = round(bounded * (1.0 / LN_2));
  // The first part of ln 2 has so few bits that its product is exact.
  let r = fixed_$F(bounded - twos * 0.693359375) + twos * 2.1219444005469058e-4;
  return unless_nan_$F(scale_$F(1.0 + fixed_$F(exp_near_$F(r)), i32(twos) + power), x);
}

fn exp_$F(x: $F) -> $F { return exp_times_$F(x, 0); }

fn expm1_$F(x: $F) -> $F { return select(fixed_$F(exp_$F(x)) - 1.0, exp_near_$F(x), abs(x) < 0.34); }

// ln(1 + f), for 1 + f within a factor of sqrt 2 of one.
fn log_near_$F(f: $F) -> $F {
  let s = f / (2.0 + f);
  return f - s * (f - s * s * log_series_$F(s * s));
}

// A positive finite x as (1 + f) * 2^power, with f as `log_near` takes it.
fn near_one_$F(x: $F) -> vec2<$F> {
  let is_tiny = (size_$F(x) >> $DIGITSu) == $U();
  let bits = select(size_$F(x), bitcast<$U>($F(size_$F(x))), is_tiny);
  let root = $U(ROOT_HALF * $F(2lu << $DIGITSu));
  let field = (bits + ($U(2) << $DIGITSu) - root) >> $DIGITSu;
  let f = bitcast<$F>(bits - ((field - $U($BIAS)) << $DIGITSu)) - 1.0;
  return vec2(fixed_$F(f), $F(i32(field) - $BIAS - select(0, $BIAS + $DIGITS - 1, is_tiny)));
}

fn log_$F(x: $F) -> $F {
  let near = near_one_$F(x);
  let inside = select(x, near.y * LN_2 + log_near_$F(near.x), is_finite_$F(x));
  return select(select(inside, nan_$F(), is_negative_$F(x)), neg_$F(infinity_$F()), is_zero_$F(x));
}

fn log1p_$F(x: $F) -> $F {
  return unless_nan_$F(select(log_$F(fixed_$F(1.0 + x)), log_near_$F(x), abs(x) < 0.29), x);
}

fn sinh_$F(x: $F) -> $F {
  let a = abs_$F(x);
  let e = expm1_$F(a);
  return unless_nan_$F(signed_$F(select(exp_times_$F(a, -1), 0.5 * (e + e / (e + 1.0)), a < 20.0), x), x);
}

fn cosh_$F(x: $F) -> $F {
  let rising = exp_times_$F(abs_$F(x), -1);
  return rising + 0.25 / rising;
}

fn tanh_$F(x: $F) -> $F {
  let e = expm1_$F(2.0 * min(abs_$F(x), 20.0));
  return unless_nan_$F(signed_$F(select(1.0 - 2.0 / (e + 2.0), e / (e + 2.0), e < 2.0), x), x);
}

fn asinh_$F(x: $F) -> $F {
  let a = abs_$F(x);
  let small = log1p_$F(a + a * a / (1.0 + sqrt(1.0 + a * a)));
  return unless_nan_$F(signed_$F(select(log_$F(a) + LN_2, small, a < 1e9), x), x);
}

fn acosh_$F(x: $F) -> $F {
  let over = fixed_$F(x - 1.0);
  let inside = select(log_$F(x) + LN_2, log1p_$F(over + sqrt(over * (over + 2.0))), x < 1e9);
  return unless_nan_$F(select(inside, nan_$F(), x < 1.0), x);
}

fn atanh_$F(x: $F) -> $F {
  let a = abs_$F(x);
  let inside = select(infinity_$F(), 0.5 * log1p_$F(2.0 * a / (1.0 - a)), a < 1.0);
  return unless_nan_$F(select(signed_$F(inside, x), nan_$F(), a > 1.0), x);
}

fn atan2_$F(y: $F, x: $F) -> $F {
  let low = min(size_$F(x), size_$F(y));
  let high = max(size_$F(x), size_$F(y));
  let ratio = select(select(bitcast<$F>(low) / bitcast<$F>(high), 1.0, low == high), 0.0, low == $U());
  let is_steep = ratio > 0.4142;
  let z = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_steep);
  var angle = fixed_$F(z + z * (z * z * atan_series_$F(z * z)));
  angle = select(angle, PI / 4.0 + angle, is_steep);
  angle = select(angle, PI / 2.0 - angle, size_$F(y) > size_$F(x));
  angle = select(angle, PI - angle, is_negative_$F(x));
  return select(nan_$F(), signed_$F(angle, y), ordered_$F(x, y));
}

fn atan_$F(x: $F) -> $F { return atan2_$F(x, 1.0); }

// The other side of a right triangle whose longest is one.
fn leg_$F(x: $F) -> $F { return select(sqrt(fixed_$F(1.0 - x) * fixed_$F(1.0 + x)), nan_$F(), abs(x) > 1.0); }

fn asin_$F(x: $F) -> $F { return atan2_$F(x, leg_$F(x)); }

fn acos_$F(x: $F) -> $F { return atan2_$F(leg_$F(x), x); }

// The high 64 bits of a product, less two at most.
fn high_product(a: u64, b: u64) -> u64 {
  return (a >> 32u) * (b >> 32u) + (((a >> 32u) * u64(u32(b))) >> 32u) + ((u64(u32(a)) * (b >> 32u)) >> 32u);
}

// 64 bits of 1 / (2 pi), from so many after the point.
fn turn_bits_$F(skipped: i32) -> u64 {
  let at = u32(skipped + 192);
  return (TURNS_$F[at >> 6u] << (at & 63u)) | ((TURNS_$F[(at >> 6u) + 1u] >> 1u) >> (63u - (at & 63u)));
}

// The sine and the cosine. Whole turns overflow from a 64-bit fraction, so no argument is too large.
fn circle_$F(x: $F) -> vec2<$F> {
  var r = abs_$F(x);
  var quarters = 0u;
  if is_finite_$F(x) & (r > PI / 4.0) {
    let size = parts_$F(x);
    let turn = size.whole * turn_bits_$F(size.power) + high_product(size.whole, turn_bits_$F(size.power + 64));
    quarters = u32((turn + (1lu << 61u)) >> 62u);
    r = $F(bitcast<i64>(turn << 2u)) * (PI / 36893488147419103232.0);
  }
  var both = vec2(r + r * (r * r * sin_series_$F(r * r)), 1.0 + r * r * cos_series_$F(r * r));
  if (quarters & 1u) != 0u { both = vec2(both.y, -both.x); }
  if (quarters & 2u) != 0u { both = -both; }
  if is_negative_$F(x) { both.x = neg_$F(both.x); }
  return select(vec2(nan_$F()), both, is_finite_$F(x));
}

fn sin_$F(x: $F) -> $F { return circle_$F(x).x; }

fn cos_$F(x: $F) -> $F { return circle_$F(x).y; }

fn tan_$F(x: $F) -> $F {
  let both = circle_$F(x);
  return both.x / both.y;
}

// a^y, for a positive finite a and a finite y.
fn pow_inside_$F(a: $F, y: $F) -> $F {
  let near = near_one_$F(a);
  let rest = log_near_$F(near.x);
  let rough = y * (near.y + rest * (1.0 / LN_2));
  if abs(rough) > 1.5 * $BIAS.0 { return select(0.0, infinity_$F(), rough > 0.0); }
  // Small whole powers are products, which are exact where they can be.
  if (abs(y) <= 16.0) & (y == trunc_$F(y)) & (abs(rough) < $BIAS.0 - 2.0) {
    var product = $F(1);
    var square = a;
    for (var bits = u32(abs(y)); bits > 0u; bits >>= 1u) {
      product = select(product, product * square, (bits & 1u) != 0u);
      square *= square;
    }
    return select(product, 1.0 / product, y < 0.0);
  }
  // The high bits of y times the exponent are exact, so the whole twos come off without error.
  let high = bitcast<$F>(bitcast<$U>(y) & ~$U(0xfff));
  let twos = round(high * near.y);
  return exp_times_$F((fixed_$F(high * near.y - twos) + fixed_$F(y - high) * near.y) * LN_2 + y * rest, i32(twos));
}

fn pow_$F(x: $F, y: $F) -> $F {
  let a = abs_$F(x);
  let one = size_$F(1.0);
  if is_zero_$F(y) | (bitcast<$U>(x) == one) { return 1.0; }
  let is_whole = y == trunc_$F(y);
  let is_inside = is_finite_$F(x) & !is_zero_$F(x);
  if !ordered_$F(x, y) | (is_negative_$F(x) & is_inside & !is_whole) { return nan_$F(); }
  var size = select(infinity_$F(), 0.0, (size_$F(x) > one) == is_negative_$F(y));
  if size_$F(x) == one {
    size = 1.0;
  } else if is_inside & is_finite_$F(y) {
    size = pow_inside_$F(a, y);
  }
  return select(size, signed_$F(size, x), is_whole & (0.5 * y != trunc_$F(0.5 * y)));
}
