// Draws GEMM cases.
#include "conformance/gemm/problem.h"

// Small half of the time, since that is where the choice of kernel changes.
static int64_t random_size(ref_random *random, int64_t most) {
  return ref_random_between(random, 1, ref_random_chance(random, 0.35) ? 14 : most);
}

static conf_layout random_factor_layout(ref_random *random) {
  return ref_random_chance(random, 0.3) ? CONF_TRANSPOSED : conf_random_input_layout(random);
}

gemm_case gemm_random_case(ref_random *random) {
  gemm_case row = {"random", .kernel = CONF_ANY_KERNEL};
  row.m = random_size(random, 40);
  row.n = random_size(random, 110);
  row.k = random_size(random, 150);
  if (ref_random_chance(random, 0.25)) {
    row.outer = ref_random_between(random, 0, 2);
    row.batch = ref_random_between(random, 1, row.m * row.n < 100 ? 40 : 3);
    row.sharing = (sharing)ref_random_between(random, EACH_ITS_OWN, CROSSED);
  }
  if (ref_random_chance(random, 0.5)) {
    row.dtype = ref_random_dtype(random);
    row.c_dtype = ref_random_dtype(random);
    row.d_dtype = ref_random_dtype(random);
  }
  row.a = random_factor_layout(random);
  row.b = random_factor_layout(random);
  row.c = conf_random_input_layout(random);
  row.d = conf_random_output_layout(random);
  row.alpha = ref_random_chance(random, 0.5) ? 1 : -0.75f;
  row.c_use = (c_use)ref_random_between(random, NO_C, C_USE_COUNT - 1);
  if (ref_random_chance(random, 0.25)) row.epilogue = ref_random_chance(random, 0.5) ? EPILOGUE : EPILOGUE_IN_PLACE;
  row.packed = ref_random_chance(random, 0.2);
  if (row.epilogue == EPILOGUE) {
    row.epilogue = (epilogue_use)ref_random_between(random, EPILOGUE, EPILOGUE_USE_COUNT - 1);
    row.operand_dtype = ref_random_dtype(random);
    row.bias_by_rows = ref_random_chance(random, 0.3);
    row.residual = conf_random_input_layout(random);
  }
  if (!row.dtype && ref_random_chance(random, 0.3)) row.weights_dtype = ref_random_dtype(random);
  return row;
}
