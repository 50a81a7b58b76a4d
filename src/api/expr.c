// Creating and destroying a compiled expression, and its accessors.
#include <stdlib.h>

#include "api/check.h"
#include "expr/plan.h"

static anydim_status compile(const char *text, const anydim_expr_options *given, anydim_expr *expr) {
  anydim_expr_options options = ANYDIM_EXPR_OPTIONS_INIT;
  if (given)
    TRY(ad_read_struct("options", given, &options, sizeof options, BYTES_THROUGH(anydim_expr_options, reserved)));
  if (options.fusion != ANYDIM_FUSION_FULL && options.fusion != ANYDIM_FUSION_NONE)
    return fail(ANYDIM_INVALID, "fusion is %d, which is no anydim_fusion", (int)options.fusion);
  if (options.reserved) return fail(ANYDIM_INVALID, "reserved is %" PRIu32 ", and must be 0", options.reserved);
  if (!text) return fail(ANYDIM_INVALID, "text is NULL");
  expr->fusion = options.fusion;
  TRY(ad_parse(text, &expr->graph));
  return ad_plan(expr);
}

anydim_status anydim_expr_create(const char *text, const anydim_expr_options *options, anydim_expr **expr) {
  if (!expr) return fail(ANYDIM_INVALID, "expr_create: expr is NULL");
  *expr = calloc(1, sizeof **expr);
  if (!*expr) return fail(ANYDIM_OUT_OF_MEMORY, "expr_create: no memory for an expression");
  const anydim_status status = compile(text, options, *expr);
  if (status != ANYDIM_OK) {
    ad_prefix_error("expr_create");
    anydim_expr_destroy(*expr);
    *expr = NULL;
  }
  return status;
}

void anydim_expr_destroy(anydim_expr *expr) {
  if (!expr) return;
  ad_graph_release(&expr->graph);
  free(expr->kernels);
  free(expr);
}

int64_t anydim_expr_operand_count(const anydim_expr *expr) { return expr ? expr->graph.operand_count : 0; }

const char *anydim_expr_operand_name(const anydim_expr *expr, int64_t index) {
  return index >= 0 && index < anydim_expr_operand_count(expr) ? expr->graph.names[index] : NULL;
}

int64_t anydim_expr_kernel_count(const anydim_expr *expr) { return expr ? expr->kernel_count : 0; }
