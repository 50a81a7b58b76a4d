// Loads and stores of vecs. A vec is four evenly spaced elements of a row. It takes one vector access if they are
// adjacent and aligned, and otherwise four scalar ones.
#ifndef AD_GPU_KERNELS_VECS_H
#define AD_GPU_KERNELS_VECS_H

#include "base/sizes.h"
#include "gpu/operands.h"
#include "gpu/tile/elements.h"

enum { VEC_SIZE = 4 };

/// The vec's elements are in columns column, column + stride and so on. Only the first `count` are inside the tensor.
typedef struct {
  int64_t row, column;
  int count;
} vec_coord;

DEVICE vec_coord vec_at(const ad_gpu_shape *shape, int64_t row, int64_t column, int64_t stride) {
  vec_coord coord = {row, column, 0};
  UNROLL for (int k = 0; k < VEC_SIZE; k++) coord.count += row < shape->rows && column + k * stride < shape->columns;
  return coord;
}

DEVICE char *row_address(const ad_gpu_shape *shape, const ad_gpu_operand *operand, int64_t row) {
  char *address = operand->data;
  int axis = 0;
  NO_UNROLL for (; axis < shape->row_axes - 1; axis++) {
    const int64_t outer = (int64_t)((uint64_t)row / (uint64_t)shape->sizes[axis]);
    address += (row - outer * shape->sizes[axis]) * operand->row_bytes[axis];
    row = outer;
  }
  return address + row * operand->row_bytes[axis];
}

/// For kernels that number their threads along the rows: the thread's row, and its index within that row.
typedef struct {
  int64_t row, column;
} thread_coord;

DEVICE thread_coord find_thread_coord(int block_threads, int64_t row_threads) {
  const uint64_t number = (uint64_t)block_index() * (unsigned)block_threads + (unsigned)thread_index();
  const int64_t row = (int64_t)(number / (uint64_t)row_threads);
  const thread_coord coord = {row, (int64_t)number - row * row_threads};
  return coord;
}

DEVICE char *element_address(const ad_gpu_shape *shape, const ad_gpu_operand *operand, thread_coord coord) {
  return row_address(shape, operand, coord.row) + coord.column * operand->column_bytes;
}

enum { MOST_VECS = 4 };

/// The addresses of a few vecs of one tensor. The functions below take their number, `vecs`, as a constant.
typedef struct {
  anydim_dtype dtype;
  int64_t stride_bytes;
  char *first[MOST_VECS];
  int counts[MOST_VECS];
} vec_addresses;

DEVICE bool vecs_move_whole(const vec_addresses *at, int vecs) {
  const int64_t bytes = dtype_bytes(at->dtype);
  bool whole = at->stride_bytes == bytes && at->dtype != ANYDIM_BOOL;
  UNROLL for (int v = 0; v < vecs; v++) {
    whole &= at->counts[v] == 0 ||
             (at->counts[v] == VEC_SIZE && ((uintptr_t)at->first[v] & (uintptr_t)(VEC_SIZE * bytes - 1)) == 0);
  }
  return whole;
}

// Every load is issued before any is waited for.
DEVICE void load_whole_vecs(anydim_dtype dtype, const vec_addresses *at, int vecs, float x[]) {
  bits128 floats[MOST_VECS] = {{{0}}};
  bits64 halves[MOST_VECS] = {{{0}}};
  UNROLL for (int v = 0; v < vecs; v++) {
    if (at->counts[v] > 0 && dtype == ANYDIM_F32) floats[v] = global_load_128(at->first[v]);
    if (at->counts[v] > 0 && dtype != ANYDIM_F32) halves[v] = global_load_64(at->first[v]);
  }
  UNROLL for (int i = 0; i < vecs * VEC_SIZE; i++) {
    const uint16_t half = (uint16_t)(halves[i / VEC_SIZE].words[i % VEC_SIZE / 2] >> i % 2 * 16);
    x[i] = dtype == ANYDIM_F32 ? float_of_bits(floats[i / VEC_SIZE].words[i % VEC_SIZE]) : widen_half(dtype, half);
  }
}

DEVICE void gather_vecs(const vec_addresses *at, int vecs, float x[]) {
  uint32_t bits[MOST_VECS * VEC_SIZE];
  UNROLL for (int i = 0; i < vecs * VEC_SIZE; i++) {
    const char *from = at->first[i / VEC_SIZE] + i % VEC_SIZE * at->stride_bytes;
    const bool exists = i % VEC_SIZE < at->counts[i / VEC_SIZE];
    bits[i] = 0;
    if (exists && at->dtype == ANYDIM_F32) bits[i] = global_load_32(from);
    if (exists && at->dtype == ANYDIM_BOOL) bits[i] = global_load_8(from);
    if (exists && dtype_bytes(at->dtype) == 2) bits[i] = global_load_16(from);
  }
  UNROLL for (int i = 0; i < vecs * VEC_SIZE; i++) {
    const float narrow = at->dtype == ANYDIM_BOOL ? (bits[i] ? 1.0f : 0.0f) : widen_half(at->dtype, (uint16_t)bits[i]);
    x[i] = at->dtype == ANYDIM_F32 ? float_of_bits(bits[i]) : narrow;
  }
}

/// For i32 and i64, which only expressions take. Each becomes the nearest f32.
DEVICE void load_integer_vecs(const vec_addresses *at, int vecs, float x[]) {
  UNROLL for (int i = 0; i < vecs * VEC_SIZE; i++) {
    const char *from = at->first[i / VEC_SIZE] + i % VEC_SIZE * at->stride_bytes;
    x[i] = i % VEC_SIZE < at->counts[i / VEC_SIZE] ? (float)global_load_integer(at->dtype, from) : 0;
  }
}

/// For floats and bools. Elements that do not exist are 0.
DEVICE void load_vecs(const vec_addresses *at, int vecs, float x[]) {
  if (!vecs_move_whole(at, vecs))
    gather_vecs(at, vecs, x);
  else if (at->dtype == ANYDIM_F32)
    load_whole_vecs(ANYDIM_F32, at, vecs, x);
  else if (at->dtype == ANYDIM_F16)
    load_whole_vecs(ANYDIM_F16, at, vecs, x);
  else
    load_whole_vecs(ANYDIM_BF16, at, vecs, x);
}

DEVICE bits128 vec_bits(const float x[]) {
  const bits128 bits = {{bits_of_float(x[0]), bits_of_float(x[1]), bits_of_float(x[2]), bits_of_float(x[3])}};
  return bits;
}

DEVICE void store_bool_vecs(const vec_addresses *at, int vecs, const float x[]) {
  UNROLL for (int i = 0; i < vecs * VEC_SIZE; i++) {
    if (i % VEC_SIZE < at->counts[i / VEC_SIZE])
      global_store_8(at->first[i / VEC_SIZE] + i % VEC_SIZE * at->stride_bytes, x[i] != 0);
  }
}

/// For floats.
DEVICE void store_vecs(const vec_addresses *at, int vecs, const float x[]) {
  const bool whole = vecs_move_whole(at, vecs);
  UNROLL for (int v = 0; v < vecs; v++) {
    const float *own = x + v * VEC_SIZE;
    if (!whole) {
      UNROLL for (int k = 0; k < VEC_SIZE; k++) {
        if (k < at->counts[v]) global_store_element(at->dtype, at->first[v] + k * at->stride_bytes, own[k]);
      }
    } else if (at->counts[v] > 0 && at->dtype == ANYDIM_F32) {
      global_store_128(at->first[v], vec_bits(own));
    } else if (at->counts[v] > 0) {
      const bits64 halves = {{pack_halves(at->dtype, own[0], own[1]), pack_halves(at->dtype, own[2], own[3])}};
      global_store_64(at->first[v], halves);
    }
  }
}

#endif
