// Running bytecode over dense rows.
#ifndef AD_CPU_KERNELS_INTERPRETER_H
#define AD_CPU_KERNELS_INTERPRETER_H

#include "cpu/simd/simd.h"
#include "problems/region.h"

#define interpret PER_ISA(ad_interpret)

// The accumulator is 8 vectors: enough to pay for an instruction's dispatch, and half of AVX2's registers.
enum { CHUNK_VECTORS = 8, CHUNK = CHUNK_VECTORS * VEC_LANES };

/// The chunk that starts at element i is at `data + (i & moves)`.
typedef struct {
  float *data;
  int64_t moves; ///< -1 for a row, and 0 for a single chunk: a temporary, or one value repeated.
} slot;

/// A row of another dtype than f32, of which each chunk is converted into a slot just before it is used.
typedef struct {
  const void *row;
  anydim_dtype dtype;
  float *chunk;
} narrow_input;

typedef struct {
  const ad_program *program;
  slot slots[AD_SLOT_COUNT];
  narrow_input narrow_inputs[AD_MAX_INPUTS];
  int narrow_count;
} bound_program;

/// Computes elements first..first+count-1, in whole chunks, into out[0..count-1]. To `stream`, `out` must be aligned.
void interpret(const bound_program *bound, int64_t first, int64_t count, void *out, anydim_dtype dtype, bool stream);

#endif
