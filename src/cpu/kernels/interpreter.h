// Running bytecode over dense f32.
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

/// Computes elements first..first+count-1, in whole chunks, into out[0..count-1]. To `stream`, `out` must be aligned.
void interpret(const ad_program *program, const slot *slots, int64_t first, int64_t count, float *out, bool stream);

#endif
