// A warp that runs one matrix instruction on the registers that it is given, and knows nothing of their layout.
#ifndef TESTS_EMULATOR_KERNELS_FRAGMENTS_H
#define TESTS_EMULATOR_KERNELS_FRAGMENTS_H

#include <stdint.h>

typedef enum { MMA_F16, MMA_BF16, LOAD_MATRICES, LOAD_MATRICES_TRANSPOSED } fragment_instruction;

/// One lane's registers. A load takes `a` as the row that the lane points to, and leaves its result there.
typedef struct {
  uint16_t a[8], b[8];
  float c[4];
} fragment_lane;

typedef struct {
  fragment_lane *lanes; ///< 32 of them.
  fragment_instruction instruction;
} fragment_args;

#endif
