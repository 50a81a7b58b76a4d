// Elementary functions of vectors. Each is right to a few units in the last place for every f32, gives its limit at the
// infinities, and lets a NaN through. The polynomials are minimax fits of the relative error.
#ifndef AD_CPU_SIMD_MATH_H
#define AD_CPU_SIMD_MATH_H

#include "cpu/simd/simd.h"

#define LOG2_E 1.44269504088896340736f
// ln(2), split so that the first part times an exponent is exact even without a fused multiply-add.
#define LN2_HIGH 0x1.62e4p-1f
#define LN2_LOW 1.42860677e-6f

// Adding this rounds to an integer, and leaves that integer plus f32's exponent bias in the low bits.
#define ROUNDER (0x1.8p23f + 127.0f)

/// c[0] + c[1] * x + ... The even and odd terms make two chains, each half as long as Horner's one.
INLINE vec vec_polynomial(vec x, const float *c, int count) {
  const vec square = x * x;
  vec chains[2];
  UNROLL for (int i = count - 1; i >= 0; i--) {
    chains[i % 2] = i >= count - 2 ? vec_splat(c[i]) : vec_fma(chains[i % 2], square, vec_splat(c[i]));
  }
  return vec_fma(chains[1], x, chains[0]);
}

/// exp(x) = 2^n * (1 + rest), where |rest| < 0.42.
typedef struct {
  uvec biased; ///< n + 127, in the low 9 bits.
  vec rest;
} exp_parts;

INLINE exp_parts split_exp(vec x) {
  static const float c[] = {0.49999997f, 0.166665465f, 0.0416674353f, 0.00836627744f, 0.00138707249f};
  const vec rounded = vec_fma(x, vec_splat(LOG2_E), vec_splat(ROUNDER)), n = rounded - ROUNDER;
  const vec r = vec_fma(n, vec_splat(-LN2_LOW), vec_fma(n, vec_splat(-LN2_HIGH), x));
  return (exp_parts){(uvec)rounded, vec_fma(r * r, vec_polynomial(r, c, 5), r)};
}

/// For x <= 0. A result below 2^-126 may come out as 0, which spares the slow path that many CPUs take for it.
INLINE vec vec_exp_nonpositive(vec x) {
  const exp_parts parts = split_exp(vec_max(vec_splat(-88.0f), x)); // There n = -127, whose bits are those of 0.
  return (vec)(parts.biased << 23) * (parts.rest + 1.0f);
}

INLINE vec vec_exp(vec x) {
  const exp_parts parts = split_exp(vec_min(vec_splat(89.0f), vec_max(vec_splat(-104.0f), x)));
  // n runs from -150 to 128, beyond any one f32, so 2^n is applied in halves.
  const uvec twice_biased = parts.biased - f32_bits(ROUNDER) + 2 * 127, half = twice_biased >> 1;
  return (parts.rest + 1.0f) * (vec)(half << 23) * (vec)((twice_biased - half) << 23);
}

INLINE vec vec_log(vec x) {
  static const float c[] = {-0.5f,        0.333332151f,  -0.249998018f, 0.200104445f, -0.166803166f,
                            0.140053406f, -0.121864669f, 0.139867082f,  -0.128826097f};
  // x = 2^n * (1 + f), with 1 + f from 2/3 to 4/3.
  const ivec subnormal = x < 0x1p-126f;
  const uvec bits = (uvec)vec_select(subnormal, x * 0x1p23f, x);
  const uvec exponent = (bits - f32_bits(2.0f / 3.0f)) & 0xff800000;
  const vec n = __builtin_convertvector(((ivec)exponent >> 23) - (subnormal & 23), vec);
  const vec f = (vec)(bits - exponent) - 1.0f;
  const vec logarithm = vec_fma(n, vec_splat(LN2_HIGH + LN2_LOW), vec_fma(f * f, vec_polynomial(f, c, 9), f));
  const vec otherwise = vec_select(x == 0.0f, vec_splat(-__builtin_inff()), vec_splat(__builtin_nanf("")));
  return vec_select(x > 0.0f, vec_select(x < __builtin_inff(), logarithm, x), otherwise);
}

/// e / (e + 2), where e = exp(2|x|) - 1 is formed without cancellation. From 9.02 on, the nearest f32 is 1.
INLINE vec vec_tanh(vec x) {
  const exp_parts parts = split_exp(2.0f * vec_min(vec_splat(10.0f), vec_abs(x)));
  const vec power = (vec)(parts.biased << 23), e = vec_fma(power, parts.rest, power - 1.0f);
  return vec_copy_sign(e / (e + 2.0f), x);
}

INLINE vec vec_sigmoid(vec x) {
  const vec e = vec_exp_nonpositive(-vec_abs(x));
  return vec_select(x < 0.0f, e, vec_splat(1.0f)) / (e + 1.0f);
}

/// The chance that a standard normal variable exceeds x, for x >= 0.
INLINE vec vec_normal_tail(vec x) {
  static const float c[] = {0.113953039f, 0.11455033f,    0.100327849f,   0.103736699f, 0.0207678918f,
                            0.075474374f, 0.00639272435f, -0.0527106859f, 0.0175078101f};
  const vec t = 3.5f / (x + 3.5f);
  return t * vec_polynomial(t, c, 9) * vec_exp_nonpositive(-0.5f * x * x);
}

INLINE vec vec_erf(vec x) {
  static const float c[] = {0.128379166f,  -0.37612626f,    0.112835787f,   -0.0268533472f,
                            0.0051871622f, -0.00079978531f, 7.80690316e-05f};
  const vec size = vec_abs(x), near_zero = vec_fma(size, vec_polynomial(x * x, c, 7), size);
  const vec beyond = vec_fma(vec_splat(-2.0f), vec_normal_tail(size * 1.41421356f), vec_splat(1.0f));
  return vec_copy_sign(vec_select(size < 1.0f, near_zero, beyond), x);
}

/// x * gate, where the gate is 0 at x = -inf: the limit is 0, though the product is NaN.
INLINE vec vec_gated(vec x, vec gate) { return vec_max(vec_splat(-0x1p127f), x) * gate; }

INLINE vec vec_silu(vec x) { return vec_gated(x, vec_sigmoid(x)); }

INLINE vec vec_gelu(vec x) {
  const vec tail = vec_normal_tail(vec_abs(x));
  return vec_gated(x, vec_select(x < 0.0f, tail, 1.0f - tail));
}

/// x * (1 + tanh(u)) / 2 = x * sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 * x^3).
INLINE vec vec_gelu_tanh(vec x) {
  const float twice_root = 1.59576912f;
  return vec_gated(x, vec_sigmoid(x * vec_fma(x * x, vec_splat(twice_root * 0.044715f), vec_splat(twice_root))));
}

#endif
