// sin, cos and pow in device code. They are written out because AMD's code is built with no libm. That also lets the
// emulator run the same arithmetic as a card. Each is right to 2 units in the last place for every f32.
#ifndef AD_GPU_KERNELS_FUNCTIONS_H
#define AD_GPU_KERNELS_FUNCTIONS_H

#include "gpu/tile/instructions.h"

// Word `index` of the binary fraction 2 / pi, after 32 leading zeros. Selects, unlike an array, keep it out of local
// memory.
DEVICE uint64_t two_over_pi(unsigned index) {
  return index == 0   ? 0x00000000a2f9836eull
         : index == 1 ? 0x4e441529fc2757d1ull
         : index == 2 ? 0xf534ddc0db629599ull
                      : 0x3c439041fe5163abull;
}

// |x| * 2 / pi modulo 4, in units of 2^-62, for |x| >= 1/2: Payne and Hanek's reduction. |x| is m * 2^e, and only 96
// bits of 2 / pi matter. Those before them give multiples of 4, and those after are too small.
DEVICE uint64_t quarter_turns_of(float x) {
  const uint64_t m = (bits_of_float(x) & 0x7fffff) | 0x800000;
  const unsigned first_bit = (bits_of_float(x) >> 23 & 0xff) - 120, word = first_bit / 64, shift = first_bit % 64;
  const uint64_t high = two_over_pi(word) << shift | two_over_pi(word + 1) >> 1 >> (63 - shift);
  const uint64_t low = two_over_pi(word + 1) << shift | two_over_pi(word + 2) >> 1 >> (63 - shift);
  return m * high + (m * (low >> 32) >> 32);
}

DEVICE float sine_or_cosine(float x, bool is_cosine) {
  // |x| = quadrant * pi / 2 + r, with |r| <= pi / 4.
  float r = fabsf(x);
  unsigned quadrant = is_cosine;
  if (r > 0.75f) {
    const uint64_t turns = quarter_turns_of(x);
    quadrant += (unsigned)((turns + (1ull << 61)) >> 62);
    r = (float)((double)(int64_t)(turns << 2) * (1.57079632679489662 * 0x1p-64));
  }
  // Taylor's series, in the square of r.
  const float s = r * r;
  const float sine = fmaf(r * s, fmaf(s, fmaf(s, fmaf(s, 1.0f / 362880, -1.0f / 5040), 1.0f / 120), -1.0f / 6), r);
  const float cosine =
      fmaf(s, fmaf(s, fmaf(s, fmaf(s, fmaf(s, -1.0f / 3628800, 1.0f / 40320), -1.0f / 720), 1.0f / 24), -0.5f), 1);
  const uint32_t sign = ((quadrant & 2) << 30 ^ (is_cosine ? 0 : bits_of_float(x))) & 0x80000000;
  return fabsf(x) < INFINITY ? float_of_bits(bits_of_float(quadrant & 1 ? cosine : sine) ^ sign) : x * 0;
}

// log2(x) for x >= 0. With x = 2^n * m and s = (m - 1) / (m + 1), log(m) = 2 * (s + s^3 / 3 + s^5 / 5 + ...).
DEVICE double precise_log2(float x) {
  if (!(x > 0 && x < INFINITY)) return x == 0 ? -INFINITY : x;
  const bool subnormal = x < 0x1p-126f;
  const uint32_t bits = bits_of_float(subnormal ? x * 0x1p23f : x);
  const uint32_t exponent = (bits - bits_of_float(2.0f / 3)) & 0xff800000; // So that |s| <= 1/5.
  const double m = float_of_bits(bits - exponent), s = (m - 1) / (m + 1);
  double series = 0;
  UNROLL for (int k = 13; k > 0; k -= 2) series = series * (s * s) + 1.0 / k;
  return ((int32_t)exponent >> 23) - (subnormal ? 23 : 0) + s * series * 2.88539008177792681;
}

// 2^t = 2^k * exp(r), with |r| <= 0.35, by Taylor's series. No one f32 holds every 2^k, so it is applied in halves.
DEVICE float precise_exp2(double t) {
  if (!(t > -160 && t < 160)) return t < 0 ? 0 : (float)t * INFINITY;
  const int k = (int)(t + 256.5) - 256;
  const double r = (t - k) * 0.693147180559945309;
  double power = 1;
  UNROLL for (int i = 9; i > 0; i--) power = 1 + power * (r * (1.0 / i));
  return (float)power * float_of_bits((uint32_t)(127 + k / 2) << 23) * float_of_bits((uint32_t)(127 + k - k / 2) << 23);
}

/// With the special cases of C's pow. An error in y * log2(x) is a relative error in the result, so that is in f64.
DEVICE float power_of(float x, float y) {
  const float small_y = fabsf(y) < 0x1p24f ? y : 0; // From 2^24 up, every f32 is an even integer.
  const int whole = (int)small_y;
  const bool is_whole = (float)whole == small_y, is_one = y == 0 || x == 1 || (x == -1 && y == y);
  if (x < 0 && x > -INFINITY && !is_whole) return float_of_bits(0x7fc00000);
  const float size = is_one ? 1 : precise_exp2(y * precise_log2(fabsf(x)));
  return is_whole && whole % 2 ? copysignf(size, x) : size;
}

#endif
