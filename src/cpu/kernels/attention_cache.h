// Prepares the operands of attention_stream.h's products: blocks of K and V, and the few rows that meet them.
#ifndef AD_CPU_KERNELS_ATTENTION_CACHE_H
#define AD_CPU_KERNELS_ATTENTION_CACHE_H

#include "cpu/attention.h"
#include "cpu/kernels/attention_prefetch.h"
#include "cpu/kernels/attention_stream.h"

static inline bool is_readable_in_place(const anydim_tensor *tensor) {
  return tensor->strides[3] == 1 && tensor->shape[3] >= VEC_LANES;
}

/// The scratch for reading K, or V, a block at a time.
typedef struct {
  const void *rows[BLOCK_KEYS];
  lookahead ahead;
  _Alignas(AD_CACHE_LINE_BYTES) float staged[]; ///< For a block that cannot be read in place.
} cache_reader;

static inline size_t reader_bytes(const anydim_tensor *tensor) {
  const int64_t staged = is_readable_in_place(tensor) ? 0 : BLOCK_KEYS * round_up(tensor->shape[3], VEC_LANES);
  return sizeof(cache_reader) + (size_t)staged * sizeof(float);
}

/// How many lanes of a row's last vector repeat the vector before.
static inline int64_t overlap_of(int64_t columns) { return columns > VEC_LANES ? -columns & (VEC_LANES - 1) : 0; }

/// Moves the overlapping last vector of a row from multiply_by_values into place, which makes the row dense.
static inline void close_overlap(float *row, int64_t columns) {
  float *last = row + round_up(columns, VEC_LANES) - VEC_LANES;
  vec_store(last - overlap_of(columns), vec_load(last));
}

#define read_block PER_ISA(ad_read_block)
#define look_ahead PER_ISA(ad_look_ahead)
#define add_rows_ahead PER_ISA(ad_add_rows_ahead)
#define load_query PER_ISA(ad_load_query)

/// Up to BLOCK_KEYS keys of K or V: where they lie, or else staged. They last until the reader's next block.
key_block read_block(cache_reader *reader, const anydim_tensor *tensor, const ad_subproblem *subproblem, ad_range keys);

/// Sets up the prefetching of `keys` of K or V, paced to last while `rows` rows are multiplied by as many keys of both.
lookahead *look_ahead(cache_reader *reader, const anydim_tensor *tensor, const ad_subproblem *subproblem, ad_range keys,
                      int rows);

/// Adds a task's rows of q or of the output to a lookahead that has keys, and quickens its pace to match.
void add_rows_ahead(lookahead *ahead, const anydim_tensor *tensor, const ad_attention_task *task);

/// The row of `tensor` at `start`, times `factor`, as multiply_by_keys takes it.
void load_query(float *to, const anydim_tensor *tensor, const void *start, float factor);

#endif
