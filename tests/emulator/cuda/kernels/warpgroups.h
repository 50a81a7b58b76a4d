// Two kernels on wgmma: a product that is built as the real kernels are, with the bugs that can be planted in it, and a
// single instruction on whatever it is given.
#ifndef TESTS_EMULATOR_KERNELS_WARPGROUPS_H
#define TESTS_EMULATOR_KERNELS_WARPGROUPS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  NO_WGMMA_BUG,
  MISSING_WGMMA_FENCE,
  MISSING_PIN,
  SUMS_CHANGED_AFTER_THE_FENCE,
  OPERAND_CHANGED_AFTER_THE_FENCE,
  MISSING_WGMMA_COMMIT,
  MISSING_WGMMA_WAIT,
  SUMS_CHANGED_BEFORE_THE_WAIT,
  OPERAND_CHANGED_BEFORE_THE_WAIT,
  MISSING_PROXY_FENCE,
  PROXY_FENCE_BEFORE_THE_DATA,
  COPIES_NOT_EXPECTED,
  STAGE_RELEASED_EARLY,
  STAGE_NEVER_RELEASED,
  SOFTWARE_SWIZZLE,
  WARP_SKIPS_A_PRODUCT,
  TOO_MANY_REGISTERS,
  UNANSWERED_NAMED_BARRIER,
} wgmma_bug;

/// d[128 x 64] = a[128 x k] · b[k x 64], of f16, in steps of 64, with `a` from registers.
enum { PRODUCT_ROWS = 128, PRODUCT_COLUMNS = 64, PRODUCT_STEP = 64, PRODUCT_STAGES = 2 };
enum { PRODUCT_STAGE_BYTES = PRODUCT_STEP * PRODUCT_COLUMNS * 2 };

typedef struct {
  void *a, *b; ///< Row-major.
  float *d;
  int k;
  wgmma_bug bug;
} product_args;

/// One thread's registers for a wgmma of 128 columns.
typedef struct {
  uint16_t a[8];
  float d[64];
} wgmma_thread;

enum { INSTRUCTION_COLUMNS = 128, INSTRUCTION_SHARED_BYTES = 48 << 10 };

typedef struct {
  wgmma_thread *threads; ///< 128 of them.
  const char *shared;    ///< What shared memory holds.
  uint64_t a, b;
  bool is_bf16, a_is_in_registers, transposes_a, transposes_b;
} instruction_args;

#endif
