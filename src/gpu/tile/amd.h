// The functions of ptx.h for which AMD's cards have no instruction, built from those in amdgcn.h.
#ifndef AD_GPU_TILE_AMD_H
#define AD_GPU_TILE_AMD_H

#include "gpu/tile/amdgcn.h"

DEVICE float warp_shuffle_xor(float value, int lane_mask) {
  return warp_shuffle(value, (thread_index() & (WARP_LANES - 1)) ^ lane_mask);
}

// There is no cp.async, so these copies are a synchronous load and store. transfer.h separates the two, so that a
// kernel can multiply while the load is in flight.

/// `bytes` is even.
DEVICE void async_copy_128(void *to, const void *from, int bytes) {
  const bits128 zeros = {{0}};
  shared_store_128(to, bytes == 16 ? global_load_128(from) : zeros);
  NO_UNROLL for (int i = 0; i < bytes % 16; i += 2) {
    shared_store_16((char *)to + i, global_load_16((const char *)from + i));
  }
}

DEVICE void async_copy_32(void *to, const void *from, int bytes) {
  shared_store_32(to, bytes ? global_load_32(from) : 0);
}

DEVICE void async_commit(void) {}
DEVICE void async_wait(int pending) { (void)pending; }

// Numbers. Each function is right to a few units in the last place, and lets a NaN through.

/// Rounds to nearest even. The bf16 is the upper half of the result.
DEVICE uint32_t round_to_bf16(float x) {
  const uint32_t bits = bits_of_float(x);
  return x != x ? 0x7fff0000 : bits + 0x7fff + (bits >> 16 & 1);
}

DEVICE uint32_t pack_bf16(float low, float high) {
  return round_to_bf16(low) >> 16 | (round_to_bf16(high) & 0xffff0000);
}

/// c[0] + c[1] * x + ... The coefficients below are minimax fits of the relative error.
DEVICE float polynomial(float x, const float c[], int count) {
  float sum = c[count - 1];
  UNROLL for (int i = count - 2; i >= 0; i--) sum = fmaf(sum, x, c[i]);
  return sum;
}

/// 1 - 2 / (exp(2x) + 1), except where that would cancel.
DEVICE float tanh_of(float x) {
  const float c[] = {1, -0.333332605f, 0.133311275f, -0.0537210666f, 0.0205909842f, -0.00565998481f};
  const float size = fabsf(x), large = fmaf(fast_reciprocal(fast_exp2(size * 2.88539008f) + 1), -2, 1);
  return size < 0.625f ? x * polynomial(x * x, c, 6) : copysignf(large, x);
}

DEVICE float erfc_of(float x) {
  const float c[] = {0.225635623f,  0.226419599f,  0.20205384f,   0.19274931f,  0.0812543613f,
                     0.0858152946f, 0.0858497156f, -0.141213114f, 0.0414354334f};
  const float size = fabsf(x) > 11 ? 11 : fabsf(x); // From 11 on, erfc underflows to 0.
  const float t = 2.5f * fast_reciprocal(size + 2.5f), square = size * size, lost = fmaf(size, size, -square);
  const float scaled = t * polynomial(t, c, 9), tail = fmaf(-lost, scaled, scaled) * expf(-square);
  return x < 0 ? 2 - tail : tail;
}

DEVICE float erf_of(float x) {
  const float c[] = {1.12837917f,    -0.376126258f,    0.112835851f,   -0.0268538119f,
                     0.00518832756f, -0.000801019252f, 7.85385772e-05f};
  return fabsf(x) < 1 ? x * polynomial(x * x, c, 7) : copysignf(1 - erfc_of(fabsf(x)), x);
}

#endif
