// A crew is the threads that share one row. This has the elements that each holds in registers, and reductions over
// them.
#ifndef AD_GPU_KERNELS_CREWS_H
#define AD_GPU_KERNELS_CREWS_H

#include "gpu/kernels/vecs.h"
#include "gpu/rows.h"
#include "gpu/tile/tile.h"

#define FOR_HELD(i) UNROLL for (int i = 0; i < ROW_THREAD_ELEMENTS; i++)

typedef struct {
  const ad_gpu_crews *crews;
  int member;  ///< In the crew.
  int64_t row; ///< A crew past the last row holds no elements, but still joins the barriers.
} crew_member;

/// The crews of `block` take consecutive rows.
DEVICE crew_member join_crew(const ad_gpu_crews *crews, int64_t block) {
  const unsigned thread = (unsigned)thread_index(), size = (unsigned)crews->crew_size,
                 spacing = (unsigned)crews->spacing;
  const unsigned crew = spacing > 1 ? thread % spacing : thread / size;
  const crew_member self = {crews, (int)(thread / spacing % size), block * (ROW_THREADS / size) + crew};
  return self;
}

/// The columns that a thread holds in one load of its row. Element k of vec v is column first + v * vec_stride + k *
/// stride, and exists if k < counts[v].
typedef struct {
  int64_t first;
  int stride, vec_stride;
  int counts[ROW_VECS];
} holding;

DEVICE holding hold(crew_member self, int64_t load) {
  const ad_gpu_crews *crews = self.crews;
  const int64_t start = load * crews->crew_size * ROW_THREAD_ELEMENTS;
  holding held = {start + (crews->interleaved ? self.member : self.member * VEC_SIZE),
                  crews->interleaved ? crews->crew_size : 1,
                  crews->crew_size * VEC_SIZE,
                  {0}};
  const int left = self.row < crews->shape.rows ? (int)clamp_i64(crews->shape.columns - held.first, 0, 1 << 20) : 0;
  FOR_HELD(i) held.counts[i / VEC_SIZE] += i / VEC_SIZE * held.vec_stride + i % VEC_SIZE * held.stride < left;
  return held;
}

DEVICE bool is_held(const holding *held, int i) { return i % VEC_SIZE < held->counts[i / VEC_SIZE]; }

DEVICE vec_addresses locate_held(const holding *held, const ad_gpu_operand *operand, char *row) {
  vec_addresses at = {operand->dtype, held->stride * operand->column_bytes, {0}, {0}};
  UNROLL for (int v = 0; v < ROW_VECS; v++) {
    at.first[v] = row + (held->first + v * held->vec_stride) * operand->column_bytes;
    at.counts[v] = held->counts[v];
  }
  return at;
}

/// `row` is the address of a row of the operand. Elements that are not held are 0.
DEVICE void load_held(const holding *held, const ad_gpu_operand *operand, char *row, float x[ROW_THREAD_ELEMENTS]) {
  const vec_addresses at = locate_held(held, operand, row);
  load_vecs(&at, ROW_VECS, x);
}

DEVICE void store_held(const holding *held, const ad_gpu_operand *operand, char *row,
                       const float x[ROW_THREAD_ELEMENTS]) {
  const vec_addresses at = locate_held(held, operand, row);
  store_vecs(&at, ROW_VECS, x);
}

DEVICE char *own_row(crew_member self, const ad_gpu_operand *operand) {
  return row_address(&self.crews->shape, operand, self.row);
}

DEVICE float sum_held(const float x[ROW_THREAD_ELEMENTS]) {
  float sums[VEC_SIZE] = {0};
  FOR_HELD(i) sums[i % VEC_SIZE] += x[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

typedef enum { BY_SUM, BY_MAX } combining;

DEVICE float combine(combining by, float a, float b) { return by == BY_SUM ? a + b : fmaxf(a, b); }

/// An all-reduce over the crew, of up to 4 values. Its order is fixed, and every member gets the same bits. Every
/// thread of the block must call it.
DEVICE void combine_over_crew(crew_member self, combining by, float values[], int count) {
  const int spacing = self.crews->spacing, extent = spacing * self.crews->crew_size;
  NO_UNROLL for (int distance = spacing; distance < extent && distance < WARP_LANES; distance *= 2) {
    UNROLL for (int i = 0; i < count; i++) values[i] = combine(by, values[i], warp_shuffle_xor(values[i], distance));
  }
  const int distance = spacing > WARP_LANES ? spacing : WARP_LANES;
  if (extent <= distance) return;
  float *shared = (float *)shared_memory();
  UNROLL for (int i = 0; i < count; i++) shared_store_float(shared + i * ROW_THREADS + thread_index(), values[i]);
  block_barrier();
  const int first = thread_index() & ~(extent - distance);
  UNROLL for (int i = 0; i < count; i++) {
    values[i] = shared_load_float(shared + i * ROW_THREADS + first);
    for (int other = first + distance; other < first + extent; other += distance)
      values[i] = combine(by, values[i], shared_load_float(shared + i * ROW_THREADS + other));
  }
  block_barrier();
}

#endif
