// Infers the shape and dtype of every value in an expression's plan, and assigns workspace to the intermediates.
#include "api/binding.h"

#include <math.h>
#include <stdio.h>

#include "base/sizes.h"
#include "problems/exact.h"

static ad_text name_of(const anydim_expr *expr, int value) {
  ad_text name;
  const int kernel = value - expr->graph.operand_count;
  if (kernel < 0)
    snprintf(name.text, sizeof name.text, "%s", expr->graph.names[value]);
  else
    snprintf(name.text, sizeof name.text, "the value at column %d", expr->kernels[kernel].column);
  return name;
}

static ad_text shape_of(const anydim_tensor *tensor) { return ad_shape_text(tensor->rank, tensor->shape); }

// Broadcasts the shape of `into` with `shape` by NumPy's rules. If they do not match, returns false and leaves it.
static bool broadcast_shapes(anydim_tensor *into, int rank, const int64_t *shape) {
  const int common = (int)max_i64(into->rank, rank);
  int64_t sizes[ANYDIM_MAX_RANK] = {0};
  for (int back = 1; back <= common; back++) {
    const int64_t a = back <= into->rank ? into->shape[into->rank - back] : 1;
    const int64_t b = back <= rank ? shape[rank - back] : 1;
    if (a != b && a != 1 && b != 1) return false;
    sizes[common - back] = a == 1 ? b : a;
  }
  into->rank = common;
  memcpy(into->shape, sizes, sizeof sizes);
  return true;
}

// As NumPy's matmul: a side of rank 1 is a row on the left and a column on the right, and adds no axis to the result.
static anydim_status shape_product(ad_binding *binding, const ad_fused_kernel *kernel, anydim_tensor *product) {
  const anydim_tensor *a = &binding->values[kernel->sides[0]].tensor, *b = &binding->values[kernel->sides[1]].tensor;
  *product = (anydim_tensor){.dtype = ANYDIM_F32};
  const char *fault = NULL;
  if (a->rank == 0 || b->rank == 0)
    fault = "each needs an axis";
  else if (!can_multiply(a->dtype, b->dtype))
    fault = "they must share a float dtype, or be f32 on the left and f16 or bf16 on the right";
  else if (a->shape[a->rank - 1] != b->shape[max_i64(b->rank - 2, 0)])
    fault = "their inner sizes must be equal";
  else if (!broadcast_shapes(product, (int)max_i64(a->rank - 2, 0), a->shape) ||
           !broadcast_shapes(product, (int)max_i64(b->rank - 2, 0), b->shape))
    fault = "their leading axes must broadcast together";
  if (fault)
    return fail(ANYDIM_INVALID, "column %d: '@' has %s, %s %s, and %s, %s %s, but %s", kernel->product_column,
                name_of(binding->expr, kernel->sides[0]).text, anydim_dtype_name(a->dtype), shape_of(a).text,
                name_of(binding->expr, kernel->sides[1]).text, anydim_dtype_name(b->dtype), shape_of(b).text, fault);
  if (a->rank > 1) product->shape[product->rank++] = a->shape[a->rank - 2];
  if (b->rank > 1) product->shape[product->rank++] = b->shape[b->rank - 1];
  double flops = 2.0 * (double)a->shape[a->rank - 1];
  for (int axis = 0; axis < product->rank; axis++) flops *= (double)product->shape[axis];
  binding->product_flops += flops;
  return ANYDIM_OK;
}

static anydim_status shape_result(ad_binding *binding, const ad_fused_kernel *kernel, ad_value *result) {
  result->tensor.rank = 0;
  if (kernel->has_product) {
    TRY(shape_product(binding, kernel, &result->product));
    result->tensor = result->product;
  }
  for (int i = 0; i < kernel->program.input_count; i++) {
    if (kernel->inputs[i] == AD_NO_VALUE) continue;
    const anydim_tensor *input = &binding->values[kernel->inputs[i]].tensor;
    if (!broadcast_shapes(&result->tensor, input->rank, input->shape))
      return fail(ANYDIM_INVALID, "%s has shape %s, which does not broadcast with the %s that it is combined with",
                  name_of(binding->expr, kernel->inputs[i]).text, shape_of(input).text, shape_of(&result->tensor).text);
  }
  return ANYDIM_OK;
}

// Gives the tensor dense strides and `dtype`, and refuses a shape that is too large.
static anydim_status make_dense(anydim_tensor *tensor, anydim_dtype dtype) {
  *tensor = anydim_tensor_dense(NULL, dtype, tensor->rank, tensor->shape);
  return ad_check_tensor(&(ad_operand){"a value in the expression", tensor, AD_ANY_DTYPE, AD_ANY_RANK, AD_INPUT}, true);
}

static int64_t bytes_of(const anydim_tensor *tensor) {
  return round_up(tensor_elements(tensor) * dtype_bytes(tensor->dtype), AD_CACHE_LINE_BYTES);
}

static int64_t grow_workspace(ad_binding *binding, int64_t bytes) {
  const int64_t offset = binding->workspace_bytes;
  binding->workspace_bytes = saturating_add(offset, bytes);
  return offset;
}

// Whether the result of `kernel` may be written over that of `earlier`: nothing reads that again, or only this kernel
// does, element by element.
static bool can_overwrite(const ad_binding *binding, int earlier, int kernel) {
  const ad_fused_kernel *kernels = binding->expr->kernels;
  if (kernels[earlier].last_reader != kernel) return kernels[earlier].last_reader < kernel;
  return !kernels[kernel].has_product &&
         ad_tensors_coincide(&binding_result(binding, earlier)->tensor, &binding_result(binding, kernel)->tensor);
}

// Gives a kernel's result the memory of an earlier, dead value, or else new workspace. The search goes backwards, since
// the most recent value is the likeliest to be in a cache.
static void find_memory(ad_binding *binding, int kernel) {
  ad_value *result = binding_result(binding, kernel);
  const int64_t bytes = bytes_of(&result->tensor);
  for (int earlier = kernel - 1; earlier >= 0; earlier--) {
    ad_value *old = binding_result(binding, earlier);
    if (old->capacity_bytes < bytes || !can_overwrite(binding, earlier, kernel)) continue;
    result->offset_bytes = old->offset_bytes;
    result->capacity_bytes = old->capacity_bytes;
    old->capacity_bytes = 0;
    return;
  }
  result->offset_bytes = grow_workspace(binding, bytes);
  result->capacity_bytes = bytes;
}

// The dtype in which a kernel stores a result that a later kernel reads.
static anydim_dtype dtype_between(const ad_binding *binding, const ad_fused_kernel *kernel, const anydim_tensor *out) {
  if (binding->exact) return ANYDIM_I64;
  if (kernel->dtype_operand != AD_NO_VALUE) {
    const anydim_dtype other_side = binding->values[kernel->dtype_operand].tensor.dtype;
    if (dtype_is_float(other_side)) return other_side;
  }
  return out && dtype_is_float(out->dtype) && binding->expr->fusion == ANYDIM_FUSION_NONE ? out->dtype : ANYDIM_F32;
}

static anydim_status become_out(anydim_tensor *result, const anydim_tensor *out) {
  anydim_tensor common = *out;
  if (!broadcast_shapes(&common, result->rank, result->shape) || common.rank != out->rank ||
      memcmp(common.shape, out->shape, (size_t)out->rank * sizeof *out->shape) != 0)
    return fail(ANYDIM_INVALID, "out has shape %s, and the result has %s, which does not broadcast to it",
                shape_of(out).text, shape_of(result).text);
  *result = *out;
  return ANYDIM_OK;
}

static anydim_status bind_kernel(ad_binding *binding, int index, const anydim_tensor *out) {
  const ad_fused_kernel *kernel = &binding->expr->kernels[index];
  ad_value *result = binding_result(binding, index);
  TRY(shape_result(binding, kernel, result));
  if (out && index == binding->expr->kernel_count - 1) {
    TRY(become_out(&result->tensor, out));
  } else {
    TRY(make_dense(&result->tensor, dtype_between(binding, kernel, out)));
    find_memory(binding, index);
  }
  if (kernel->has_product && !product_is_fused(result)) {
    TRY(make_dense(&result->product, ANYDIM_F32));
    result->product_offset_bytes = grow_workspace(binding, bytes_of(&result->product));
  }
  return ANYDIM_OK;
}

// A number is parsed as an f32, which from 2^24 up may not be the integer that was written.
static anydim_status check_exact(const ad_graph *graph) {
  for (const ad_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    if (node->kind == AD_NODE_NUMBER && !(fabsf(node->number) < 0x1p24f && node->number == rintf(node->number)))
      return fail(ANYDIM_INVALID, "column %d: integer arithmetic takes only whole numbers below 2^24, and not %.9g",
                  node->column, (double)node->number);
    if (node->kind == AD_NODE_PRODUCT || (node->kind == AD_NODE_OPERATOR && !opcode_is_exact(node->op->opcode)))
      return fail(ANYDIM_INVALID, "column %d: '%s' needs f32 arithmetic, but neither out nor any operand is a float",
                  node->column, node->kind == AD_NODE_PRODUCT ? "@" : node->op->spelling);
  }
  return ANYDIM_OK;
}

static anydim_status choose_arithmetic(ad_binding *binding, const anydim_tensor *out) {
  const ad_graph *graph = &binding->expr->graph;
  if (dtype_is_float(out->dtype)) return ANYDIM_OK;
  for (int i = 0; i < graph->operand_count; i++) {
    const anydim_dtype dtype = binding->values[i].tensor.dtype;
    if (!dtype_is_float(dtype)) continue;
    if (out->dtype == ANYDIM_BOOL) return ANYDIM_OK;
    return fail(ANYDIM_INVALID, "out has dtype %s and %s has %s, but an integer result takes no float operand",
                anydim_dtype_name(out->dtype), graph->names[i], anydim_dtype_name(dtype));
  }
  binding->exact = true;
  return check_exact(graph);
}

anydim_status ad_check_operand_count(const char *name, const anydim_expr *expr, const anydim_tensor *operands,
                                     int64_t count) {
  if (count != expr->graph.operand_count)
    return fail(ANYDIM_INVALID, "%s_count is %" PRId64 ", and the expression has %d", name, count,
                expr->graph.operand_count);
  return count > 0 && !operands ? fail(ANYDIM_INVALID, "%ss is NULL", name) : ANYDIM_OK;
}

anydim_status ad_bind(ad_binding *binding, ad_call *call, const anydim_expr *expr, const anydim_tensor *operands,
                      int64_t operand_count, const anydim_tensor *out) {
  binding->expr = expr;
  binding->exact = false;
  binding->product_flops = 0;
  binding->workspace_bytes = 0;
  if (!expr) return fail(ANYDIM_INVALID, "expr is NULL");
  TRY(ad_check_operand_count("operand", expr, operands, operand_count));
  const int value_count = expr->graph.operand_count + expr->kernel_count;
  binding->values = ad_bump_take(call->memory, value_count, sizeof(ad_value));
  if (!binding->values) return fail(ANYDIM_OUT_OF_MEMORY, "no memory to describe %d values", value_count);

  for (int i = 0; i < operand_count; i++) {
    binding->values[i].tensor = operands[i];
    const ad_operand operand = {expr->graph.names[i], &binding->values[i].tensor, AD_ANY_DTYPE, AD_ANY_RANK,
                                expr->is_multiplied[i] ? AD_INPUT : AD_IN_PLACE};
    TRY(ad_check_operands(call, &operand, 1));
  }
  if (out) TRY(choose_arithmetic(binding, out));
  for (int kernel = 0; kernel < expr->kernel_count; kernel++) TRY(bind_kernel(binding, kernel, out));
  return ANYDIM_OK;
}

void ad_binding_place(const ad_binding *binding, char *workspace) {
  for (int kernel = 0; kernel < binding->expr->kernel_count; kernel++) {
    ad_value *result = binding_result(binding, kernel);
    if (kernel < binding->expr->kernel_count - 1) result->tensor.data = workspace + result->offset_bytes;
    if (binding->expr->kernels[kernel].has_product && !product_is_fused(result))
      result->product.data = workspace + result->product_offset_bytes;
  }
}
