// A GEMM case: its description, the tensors made from that, and the calls and checks on them.
#ifndef CONFORMANCE_GEMM_PROBLEM_H
#define CONFORMANCE_GEMM_PROBLEM_H

#include "conformance/case.h"

#define TILED "gemm_tiled"
#define STREAM "gemm_stream"
#define INNER "gemm_inner"

typedef enum {
  NO_C,
  FULL_C,
  ROW_C,    ///< [N], as a bias is.
  COLUMN_C, ///< [M, 1].
  C_IS_D,   ///< The very same view.
  NAN_C,    ///< With beta 0.
  C_USE_COUNT,
} c_use;

typedef enum {
  NO_EPILOGUE,
  EPILOGUE,
  EPILOGUE_IN_PLACE, ///< The residual is d.
  GATED,             ///< Needs a temporary, and the product after its first instruction.
  ACTIVATED,
  SCALED_TERM_FIRST,
  SCALED_TERM_LAST,
  CLAMPED, ///< Too complex for a CPU micro-kernel's store, so it is interpreted.
  EPILOGUE_USE_COUNT,
} epilogue_use;

typedef enum { EACH_ITS_OWN, SHARED_B, SHARED_A, CROSSED } sharing; // Crossed, a is [outer, 1] and b is [1, batch].

typedef struct {
  const char *name;
  const char *kernel; ///< The kernel that it must reach on a CPU's vector units; by default TILED.
  int64_t m, n, k;
  /// Likewise where a matrix unit takes the dtype. By default that is TILED MMA for TILED, and otherwise the same.
  const char *unit_kernel;
  int64_t outer, batch; ///< The leading axes; 0 leaves one out.
  sharing sharing;
  anydim_dtype dtype, c_dtype, d_dtype; ///< f32, and then the one before, unless given.
  anydim_dtype weights_dtype;           ///< Of b, where a is f32 and b is not.
  conf_layout a, b, c, d;
  float alpha; ///< 1 unless given.
  c_use c_use;
  epilogue_use epilogue;
  anydim_dtype operand_dtype; ///< Of the bias, which is f32 unless given.
  bool bias_by_rows;          ///< The bias is [M, 1], not [N].
  conf_layout residual;
  bool packed;
  bool whole_numbers; ///< Small ones, in a and b, so that d has no error at all.
  bool poisoned;      ///< A NaN in the last row of a, and an infinity in the last column of b.
  bool extreme;       ///< The first row of a holds its dtype's largest number, and infinity is in its second.
} gemm_case;

enum { BIAS, PRODUCT, RESIDUAL, OPERAND_COUNT };

typedef struct {
  gemm_case is;
  anydim_gemm_args host; ///< As the oracle takes it: with b as a tensor, and with copies of inputs that d overwrites.
  anydim_gemm_args device;
  anydim_tensor operands[OPERAND_COUNT], device_operands[OPERAND_COUNT];
} gemm_problem;

gemm_problem *gemm_create(conf_run *run, const gemm_case *row);

gemm_case gemm_random_case(ref_random *random);

/// Lends the workspace and makes the call, which is meant to reach `kernel`.
void gemm_multiply(conf_run *run, const anydim_gemm_args *args, const char *kernel);

/// Compares d, once fetched, with the reference.
void gemm_check(conf_run *run, const gemm_problem *problem);

/// Creates, runs and checks the case, and then releases it. One that names no dtype also runs in each that has kernels
/// of its own.
void gemm_run_case(conf_run *run, const gemm_case *row);

#endif
