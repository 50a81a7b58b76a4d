// A small matrix product that is built as the real kernels are, and the bugs that can be planted in it.
#ifndef TESTS_EMULATOR_PLANTED_H
#define TESTS_EMULATOR_PLANTED_H

#include <stdint.h>

typedef enum {
  NO_BUG,
  MISSING_BARRIER_AFTER_COPY,
  MISSING_BARRIER_BEFORE_COPY,
  MISSING_COPY_WAIT,
  MISSING_COMMIT,
  LOAD_PAST_THE_END,
  LOAD_BEFORE_THE_START,
  MISALIGNED_LOAD,
  SHARED_OVERRUN,
  DIVERGENT_SHUFFLE,
  DIVERGENT_BARRIER,
  HARMLESS_LOOKING_RACE, ///< All threads store the same value in one place, which only a race detector can see.
  UNPADDED_ROWS,         ///< Right, but with bank conflicts.
  SCATTERED_LOADS,       ///< Right, but using half of each sector at a time.
} planted_bug;

/// A block of 4 warps makes 64 rows of d, 16 wide, in steps of 32 along k.
enum { PLANTED_THREADS = 128, PLANTED_ROWS = 64, PLANTED_COLUMNS = 16, PLANTED_STEP = 32 };

/// Two stages, each of a's rows and then b's, which are padded to 80 bytes.
enum { PLANTED_ROW_BYTES = 80, PLANTED_STAGE_BYTES = (PLANTED_ROWS + PLANTED_COLUMNS) * PLANTED_ROW_BYTES };
enum { PLANTED_SHARED_BYTES = 2 * PLANTED_STAGE_BYTES };

typedef struct {
  const uint16_t *a; ///< [blocks * 64, k], of f16.
  const uint16_t *b; ///< [16, k].
  float *row_sums;   ///< [blocks * 64]: the sums of the rows of a · bᵀ.
  int k;
  planted_bug bug;
} planted_args;

#endif
