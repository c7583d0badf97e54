typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;
// In memory only. Registers hold them as f32.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#define INLINE static __device__ __forceinline__
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

template <class T> INLINE T widen(T x) { return x; }
INLINE f32 widen(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
INLINE f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// The lane already holds a value of the element's type.
template <class T> INLINE void narrow(T& to, T x) { to = x; }
INLINE void narrow(bf16& to, f32 x) { to.bits = __float_as_uint(x) >> 16; }
INLINE void narrow(f16& to, f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }

INLINE f32 round_f16(f32 x) {
  f16 half;
  narrow(half, x);
  return widen(half);
}

INLINE f32 round_bf16(f32 x) {
  u32 bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 800
  // The conversion of a pair is the faster one, and a zero as its low half leaves an f32.
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
#else
  bits = x != x ? 0x7fff0000u : (bits + 0x7fffu + (bits >> 16 & 1)) & 0xffff0000u;
#endif
  return __uint_as_float(bits);
}

template <int BYTES> struct Chunk;
template <> struct Chunk<1> { u8 bits; };
template <> struct Chunk<2> { u16 bits; };
template <> struct Chunk<4> { u32 bits; };
template <> struct Chunk<8> { uint2 bits; };
template <> struct Chunk<16> { uint4 bits; };

// Moves N neighbouring elements, W to an instruction.
template <int W, int N, class L, class T> INLINE void load(L (&lanes)[N], const T* from) {
  EACH(i, N / W) {
    Chunk<W * sizeof(T)> chunk = ((const Chunk<W * sizeof(T)>*)from)[i];
    T elements[W];
    memcpy(elements, &chunk, sizeof chunk);
    EACH(j, W) lanes[i * W + j] = widen(elements[j]);
  }
}

// A word of two bf16 comes apart in two instructions, which the compiler does not find by itself.
template <int W, int N> INLINE void load(f32 (&lanes)[N], const bf16* from) {
  u32 pairs[N / 2];
  load<W / 2>(pairs, (const u32*)from);
  EACH(i, N) lanes[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000u : pairs[i / 2] << 16);
}

template <int W, int N, class L, class T> INLINE void store(T* to, const L (&lanes)[N]) {
  EACH(i, N / W) {
    T elements[W];
    EACH(j, W) narrow(elements[j], lanes[i * W + j]);
    Chunk<W * sizeof(T)> chunk;
    memcpy(&chunk, elements, sizeof chunk);
    ((Chunk<W * sizeof(T)>*)to)[i] = chunk;
  }
}

// Both pass NaN on.
template <class T> INLINE T greater(T a, T b) { return b > a || b != b ? b : a; }
template <class T> INLINE T lesser(T a, T b) { return b < a || b != b ? b : a; }
#if __CUDA_ARCH__ >= 800
INLINE f32 greater(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE f32 lesser(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// A divisor that serves many dividends. The scale takes its sign, and keeps it and its reciprocal normal.
struct Divisor { f32 scale, size, reciprocal; };

INLINE Divisor divisor(f32 d) {
  f32 scale = copysignf(fabsf(d) < 0x1p-64f ? 0x1p64f : fabsf(d) > 0x1p64f ? 0x1p-32f : 1.0f, d);
  return {scale, d * scale, 1.0f / (d * scale)};
}

// The correction is NaN where a zero divisor or an infinity takes part, and there the guess is right.
INLINE f32 divide(f32 a, Divisor d) {
  a = __fmul_rn(a, d.scale);
  f32 guess = __fmul_rn(a, d.reciprocal);
  f32 corrected = fmaf(-fmaf(guess, d.size, -a), d.reciprocal, guess);
  return corrected != corrected ? guess : corrected;
}

// Combines the values of Y threads that stand X apart, and gives all of them the result.
// Such a team of X * Y threads lies within a warp, or else is the whole block.
template <int X, int Y, class T, class Op> INLINE T across(T value, Op op) {
  _Pragma("unroll") for (int apart = X; apart < X * Y && apart < 32; apart *= 2)
    value = op(value, (T)__shfl_xor_sync(~0u, value, apart));
  if constexpr (X * Y > 32) {
    __shared__ T warps[X * Y / 32 * X];
    if (threadIdx.x % 32 < X) warps[threadIdx.x / 32 * X + threadIdx.x % 32] = value;
    __syncthreads();
    value = warps[threadIdx.x % X];
    EACH(i, X * Y / 32 - 1) value = op(value, warps[(i + 1) * X + threadIdx.x % X]);
    __syncthreads();
  }
  return value;
}
