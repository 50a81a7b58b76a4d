// Any text is either refused at a column that it has, or compiles to a plan that gives the bits of an unfused one.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <anydim/anydim.h>

enum { SIDE = 3, ELEMENTS = SIDE * SIDE };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds) {
  if (!holds) abort();
}

// False if a side of a product turns out to have no axis.
static bool evaluate(const anydim_expr *expr, float *out) {
  static anydim_context *context;
  if (!context) require(anydim_context_create("cpu", NULL, &context) == ANYDIM_OK);
  float values[ANYDIM_MAX_EXPR_OPERANDS][ELEMENTS];
  anydim_tensor operands[ANYDIM_MAX_EXPR_OPERANDS];
  const int64_t shape[] = {SIDE, SIDE};
  for (int i = 0; i < ANYDIM_MAX_EXPR_OPERANDS; i++) {
    for (int j = 0; j < ELEMENTS; j++) values[i][j] = (float)((7 * i + 5 * j) % 11 - 4) / 4;
    operands[i] = anydim_tensor_dense(values[i], ANYDIM_F32, 2, shape);
  }
  const anydim_evaluate_args args = {sizeof args, expr, operands, anydim_expr_operand_count(expr),
                                     anydim_tensor_dense(out, ANYDIM_F32, 2, shape)};
  const bool ran = anydim_evaluate(context, &args) == ANYDIM_OK;
  require(ran || strstr(anydim_last_error(), "each needs an axis"));
  return ran;
}

static void check_plans(const char *text, const anydim_expr *fused) {
  anydim_expr_options options = ANYDIM_EXPR_OPTIONS_INIT;
  options.fusion = ANYDIM_FUSION_NONE;
  anydim_expr *unfused;
  require(anydim_expr_create(text, &options, &unfused) == ANYDIM_OK);
  require(anydim_expr_kernel_count(fused) <= anydim_expr_kernel_count(unfused));
  float got[ELEMENTS] = {0}, want[ELEMENTS] = {0};
  require(evaluate(fused, got) == evaluate(unfused, want));
  for (int i = 0; i < ELEMENTS; i++) require(got[i] == want[i] || (isnan(got[i]) && isnan(want[i])));
  anydim_expr_destroy(unfused);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup(size ? (const char *)data : "", size);
  anydim_expr *expr;
  if (anydim_expr_create(text, NULL, &expr) == ANYDIM_OK) {
    check_plans(text, expr);
  } else {
    const char *column = strstr(anydim_last_error(), "column ");
    require(column && (size_t)strtol(column + strlen("column "), NULL, 10) - 1 <= strlen(text));
  }
  anydim_expr_destroy(expr);
  free(text);
  return 0;
}
