// The functions that serve one type alone.

fn from_bf16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }

fn to_bf16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fffu, is_nan_f32(x));
}

fn from_f16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  return bitcast<f32>(select(normal, bitcast<u32>(f32(size) * UNIT_24), size < 0x400u) | ((bits & 0x8000u) << 16u));
}

// WGSL's own packing may round either way.
fn to_f16(x: f32) -> u32 {
  let size = size_f32(x);
  let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let bits = select(normal, u32(round(abs_f32(x) * (1.0 / UNIT_24))), size < 0x38800000u);
  return select(bits, 0x7fffu, is_nan_f32(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// The 24 bits of a normal number.
fn digits_f32(x: f32) -> u32 { return (bitcast<u32>(x) & 0x7fffffu) | 0x800000u; }

// A GPU's quotient may be a few units off, which makes 6 / 3 less than 2. The remainder in integers corrects it.
fn div_f32(a: f32, b: f32) -> f32 {
  let guess = fixed_f32(a / fixed_f32(b));
  let fields = vec3(size_f32(a), size_f32(b), size_f32(guess)) >> vec3(23u);
  let shift = (fields.x + 150u - fields.y - fields.z) & 31u;
  let rest = bitcast<i32>((digits_f32(a) << shift) - digits_f32(guess) * digits_f32(b));
  let unit = signed_f32(bitcast<f32>((fields.z - 23u) << 23u), guess);
  let is_normal = all(fields > vec3(0u, 0u, 48u)) & all(fields < vec3(255u));
  return fixed_f32(select(guess, guess + f32(rest) / f32(digits_f32(b)) * unit, is_normal));
}

fn div_f64(a: f64, b: f64) -> f64 { return fixed_f64(a / fixed_f64(b)); }

// Rounded correctly, from a guess that may be three units off.
fn sqrt_f32(x: f32) -> f32 {
  let is_tiny = size_f32(x) < 0x800000u;
  let normal = select(abs_f32(x), f32(size_f32(x)), is_tiny);
  let power = i32(size_f32(normal) >> 23u) - select(150, 299, is_tiny);
  let shift = 24u - (u32(power) & 1u);
  var root = i32(sqrt(f32(digits_f32(normal)) * f32(1u << shift)));
  var rest = bitcast<i32>(digits_f32(normal) << shift) - root * root;
  for (var tries = 0; tries < 3; tries++) {
    let change = i32(rest > root) - i32(rest <= -root);
    rest -= change * (2 * root + change);
    root += change;
  }
  let positive = select(x, f32(root) * two_to_f32((power - i32(shift)) >> 1u), is_finite_f32(x));
  return fixed_f32(select(select(positive, nan_f32(), is_negative_f32(x)), x, is_zero_f32(x)));
}

fn sqrt_f64(x: f64) -> f64 { return fixed_f64(select(sqrt(x), nan_f64(), x < 0.0)); }

// The same size, with 62 bits in its whole part. Zero gets a power below all others.
fn stretch(x: Parts) -> Parts {
  let by = 62 - bit_length(x.whole);
  return Parts(x.whole << u32(by), select(x.power - by, -1000, x.whole == 0lu));
}

// In integers, since WGSL's own may round twice.
fn fma_f32(a: f32, b: f32, c: f32) -> f32 {
  let rounded = mul_f32(a, b);
  if !is_finite_f32(a) | !is_finite_f32(b) | is_zero_f32(a) | is_zero_f32(b) { return add_f32(rounded, c); }
  if !is_finite_f32(c) { return c; }
  let product = stretch(Parts(parts_f32(a).whole * parts_f32(b).whole, parts_f32(a).power + parts_f32(b).power));
  var large = stretch(parts_f32(c));
  var small = product;
  let product_leads = (small.power > large.power) | ((small.power == large.power) & (small.whole > large.whole));
  if product_leads {
    small = large;
    large = product;
  }
  let by = u32(min(large.power - small.power, 63));
  let lined_up = (small.whole >> by) | u64(((small.whole >> by) << by) != small.whole);
  let whole = select(large.whole - lined_up, large.whole + lined_up, is_negative_f32(rounded) == is_negative_f32(c));
  let size = compose_f32(Parts(whole, large.power));
  return select(signed_f32(size, select(c, rounded, product_leads)), size, whole == 0lu);
}

fn fma_f64(a: f64, b: f64, c: f64) -> f64 { return fixed_f64(fma(a, b, c)); }

fn erf_f32(x: f32) -> f32 {
  let a = min(abs_f32(x), 4.0);
  return unless_nan_f32(signed_f32(select(1.0 - exp_f32(erf_far(a - 1.0)), erf_near(a * a) * a + a, a < 1.0), x), x);
}

// A series of positive terms near zero, and a continued fraction for the tail.
fn erf_f64(x: f64) -> f64 {
  let a = min(abs_f64(x), 6.0);
  var series = 1.0lf;
  var fraction = a;
  for (var n = 100; n > 0; n--) {
    series = 1.0 + series * (2.0 * a * a) / f64(2 * n + 1);
    fraction = a + 0.5 * f64(n) / fraction;
  }
  let bell = exp_f64(-a * a) * 0.5641895835477563;
  return unless_nan_f64(signed_f64(select(1.0 - bell / fraction, 2.0 * a * series * bell, a < 1.5), x), x);
}

// These two go step for step as the CPU's.
fn random_uniform(key: i64, counter: i64) -> f32 {
  return mul_f32(f32(u32(random_bits(key, counter) >> 40u)), UNIT_24);
}

fn random_normal(key: i64, counter: i64) -> f32 {
  let bits = random_bits(key, counter);
  // A product with a power of two is exact, so these sums round once.
  let fraction = bitcast<i32>(add_f32(mul_f32(f32(i32(bits >> 33u)), UNIT_31), 0.5 * UNIT_31));
  let angle = add_f32(mul_f32(f32(i32(bits) >> 8u), UNIT_24), 0.5 * UNIT_24);
  let exponent = (fraction - bitcast<i32>(fixed_f32(ROOT_HALF))) >> 23u;
  let f = sub_f32(bitcast<f32>(fraction - (exponent << 23u)), 1.0);
  // The logarithm's polynomial, its two last steps, and the sine's polynomial. One loop keeps the code small.
  var sum = LOG[0];
  var logarithm = 0.0f;
  for (var n = 1u + table[0].x; n < 15u; n++) {
    var terms = vec3(sum, f, LOG[min(n, 8u)]);
    if n == 9u { terms = vec3(mul_f32(sum, f), f, f); }
    if n == 10u { terms = vec3(f32(exponent), LN_2, sum); }
    if n == 11u {
      logarithm = sum;
      sum = SINE[0];
    }
    if n >= 11u { terms = vec3(sum, mul_f32(angle, angle), SINE[n - 10u]); }
    sum = fma_f32(terms.x, terms.y, terms.z);
  }
  return mul_f32(sqrt_f32(mul_f32(-2.0, logarithm)), mul_f32(angle, sum));
}
