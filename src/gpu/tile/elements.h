// Single elements of any dtype, to and from f32, in device code.
#ifndef AD_GPU_TILE_ELEMENTS_H
#define AD_GPU_TILE_ELEMENTS_H

#include "base/dtype.h"
#include "gpu/tile/instructions.h"

/// For f16 and bf16.
DEVICE float widen_half(anydim_dtype dtype, uint16_t half) {
  return dtype == ANYDIM_F16 ? widen_f16(half) : float_of_bits((uint32_t)half << 16);
}

DEVICE uint32_t pack_halves(anydim_dtype dtype, float low, float high) {
  return dtype == ANYDIM_F16 ? pack_f16(low, high) : pack_bf16(low, high);
}

/// Rounds 16 bytes' worth of `x` to a float dtype: four elements for f32, and eight for f16 or bf16.
DEVICE bits128 pack_chunk(anydim_dtype dtype, const float x[]) {
  bits128 chunk;
  UNROLL for (int i = 0; i < 4; i++) {
    chunk.words[i] = dtype == ANYDIM_F32 ? bits_of_float(x[i]) : pack_halves(dtype, x[2 * i], x[2 * i + 1]);
  }
  return chunk;
}

/// Element `i`, a constant, of 16 bytes of a float dtype.
DEVICE float chunk_element(anydim_dtype dtype, bits128 chunk, int i) {
  if (dtype == ANYDIM_F32) return float_of_bits(chunk.words[i]);
  const uint32_t pair = chunk.words[i / 2];
  if (dtype == ANYDIM_F16) return widen_f16((uint16_t)(pair >> i % 2 * 16));
  return float_of_bits(i % 2 ? pair & 0xffff0000 : pair << 16);
}

/// For the float dtypes, and for a bool, which gives 0 or 1.
DEVICE float global_load_element(anydim_dtype dtype, const void *from) {
  if (dtype == ANYDIM_F32) return float_of_bits(global_load_32(from));
  if (dtype == ANYDIM_BOOL) return global_load_8(from) ? 1.0f : 0.0f;
  return widen_half(dtype, global_load_16(from));
}

/// For the three float dtypes.
DEVICE void global_store_element(anydim_dtype dtype, void *to, float x) {
  if (dtype == ANYDIM_F32) {
    global_store_32(to, bits_of_float(x));
  } else {
    global_store_16(to, (uint16_t)pack_halves(dtype, x, 0));
  }
}

/// For i32, i64 and bool.
DEVICE int64_t global_load_integer(anydim_dtype dtype, const void *from) {
  if (dtype == ANYDIM_I32) return (int32_t)global_load_32(from);
  if (dtype == ANYDIM_BOOL) return global_load_8(from) != 0;
  const bits64 x = global_load_64(from);
  return (int64_t)((uint64_t)x.words[1] << 32 | x.words[0]);
}

DEVICE void global_store_integer(anydim_dtype dtype, void *to, int64_t x) {
  const bits64 bits = {{(uint32_t)x, (uint32_t)((uint64_t)x >> 32)}};
  if (dtype == ANYDIM_I64) global_store_64(to, bits);
  if (dtype == ANYDIM_I32) global_store_32(to, bits.words[0]);
  if (dtype == ANYDIM_BOOL) global_store_8(to, x != 0);
}

DEVICE float global_load_float(const void *from) { return float_of_bits(global_load_32(from)); }
DEVICE void global_store_float(void *to, float x) { global_store_32(to, bits_of_float(x)); }
DEVICE float shared_load_float(const void *from) { return float_of_bits(shared_load_32(from)); }
DEVICE void shared_store_float(void *to, float x) { shared_store_32(to, bits_of_float(x)); }

#endif
