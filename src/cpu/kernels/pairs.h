// Turning the operands of a product into pairs of bf16, as simd.h defines them. Pair p holds steps 2p and 2p + 1 of the
// sum, and an odd last step is paired with 0. A pair takes the place of a float, so the loops of a product stay the
// same, with half the steps.
#ifndef AD_CPU_KERNELS_PAIRS_H
#define AD_CPU_KERNELS_PAIRS_H

#include "cpu/simd/simd.h"

#define pair_rows PER_ISA(ad_pair_rows)
#define pair_columns PER_ISA(ad_pair_columns)

/// The floats that hold so many steps.
static inline int64_t floats_for_steps(bool paired, int64_t steps) { return paired ? (steps + 1) / 2 : steps; }

/// to[p][j] = the pair of from[2p][j] and from[2p + 1][j], in dense rows of `width`. `to` may be `from`.
void pair_rows(float *to, const float *from, int64_t rows, int width);

/// to[p] = the pair of from[2p] and from[2p + 1]. `to` may be `from`.
void pair_columns(float *to, const float *from, int64_t columns);

#endif
