// Adapts each operation of the public API to a program's one kind of call.
#include "workloads/calls.h"

#include "workloads/shapes.h"
#include "workloads/views.h"

#include <string.h>

static anydim_status run_attention(anydim_context *context, const void *args) {
  return anydim_attention(context, args);
}
static anydim_status run_gemm(anydim_context *context, const void *args) { return anydim_gemm(context, args); }
static anydim_status run_softmax(anydim_context *context, const void *args) { return anydim_softmax(context, args); }
static anydim_status run_sum(anydim_context *context, const void *args) { return anydim_sum(context, args); }
static anydim_status run_evaluate(anydim_context *context, const void *args) { return anydim_evaluate(context, args); }

static anydim_status run_attention_backward(anydim_context *context, const void *args) {
  return anydim_attention_backward(context, args);
}

static anydim_status run_layer_norm(anydim_context *context, const void *args) {
  return anydim_layer_norm(context, args);
}

static anydim_status run_layer_norm_backward(anydim_context *context, const void *args) {
  return anydim_layer_norm_backward(context, args);
}

static anydim_status run_rms_norm(anydim_context *context, const void *args) { return anydim_rms_norm(context, args); }

static anydim_status run_rms_norm_backward(anydim_context *context, const void *args) {
  return anydim_rms_norm_backward(context, args);
}

typedef struct group {
  int count;
  const anydim_attention_args *attentions[MAX_GROUPS];
  const anydim_gemm_args *products[MAX_GROUPS];
} group;

static anydim_status run_attention_group(anydim_context *context, const void *args) {
  const group *members = args;
  return anydim_attention_grouped(context, members->attentions, members->count);
}

static anydim_status run_gemm_group(anydim_context *context, const void *args) {
  const group *members = args;
  return anydim_gemm_grouped(context, members->products, members->count);
}

void program_attention(program *calls, const anydim_attention_args *problems, int count) {
  group members = {.count = count};
  for (int i = 0; i < count; i++) members.attentions[i] = program_keep(calls, &problems[i], sizeof *problems);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  if (count == 1) {
    program_check(calls, anydim_attention_query(program_context(calls), problems, &info));
    program_add(calls, run_attention, members.attentions[0], &info);
  } else {
    program_check(calls, anydim_attention_grouped_query(program_context(calls), members.attentions, count, &info));
    program_add(calls, run_attention_group, program_keep(calls, &members, sizeof members), &info);
  }
}

void program_gemm(program *calls, const anydim_gemm_args *problems, int count) {
  group members = {.count = count};
  for (int i = 0; i < count; i++) members.products[i] = program_keep(calls, &problems[i], sizeof *problems);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  if (count == 1) {
    program_check(calls, anydim_gemm_query(program_context(calls), problems, &info));
    program_add(calls, run_gemm, members.products[0], &info);
  } else {
    program_check(calls, anydim_gemm_grouped_query(program_context(calls), members.products, count, &info));
    program_add(calls, run_gemm_group, program_keep(calls, &members, sizeof members), &info);
  }
}

void program_attention_backward(program *calls, anydim_attention_backward_args args) {
  args.forward = program_keep(calls, args.forward, sizeof *args.forward);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_attention_backward_query(program_context(calls), &args, &info));
  program_add(calls, run_attention_backward, program_keep(calls, &args, sizeof args), &info);
}

void program_layer_norm(program *calls, anydim_layer_norm_args args) {
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_layer_norm_query(program_context(calls), &args, &info));
  program_add(calls, run_layer_norm, program_keep(calls, &args, sizeof args), &info);
}

void program_layer_norm_backward(program *calls, anydim_layer_norm_backward_args args) {
  args.forward = program_keep(calls, args.forward, sizeof *args.forward);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_layer_norm_backward_query(program_context(calls), &args, &info));
  program_add(calls, run_layer_norm_backward, program_keep(calls, &args, sizeof args), &info);
}

void program_rms_norm(program *calls, anydim_rms_norm_args args) {
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_rms_norm_query(program_context(calls), &args, &info));
  program_add(calls, run_rms_norm, program_keep(calls, &args, sizeof args), &info);
}

void program_rms_norm_backward(program *calls, anydim_rms_norm_backward_args args) {
  args.forward = program_keep(calls, args.forward, sizeof *args.forward);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_rms_norm_backward_query(program_context(calls), &args, &info));
  program_add(calls, run_rms_norm_backward, program_keep(calls, &args, sizeof args), &info);
}

typedef struct copy {
  void *to, *from;
  size_t bytes;
} copy;

static anydim_status run_copy(anydim_context *context, const void *args) {
  const copy *self = args;
  return anydim_copy(context, self->to, self->from, self->bytes);
}

void program_copy(program *calls, anydim_tensor to, anydim_tensor from) {
  const copy args = {to.data, from.data, (size_t)view_bytes(&to)};
  program_add(calls, run_copy, program_keep(calls, &args, sizeof args),
              &(anydim_call_info){.kernel = "copy", .launches = 1});
}

void program_softmax(program *calls, anydim_tensor x, anydim_tensor out) {
  anydim_softmax_args args = ANYDIM_SOFTMAX_ARGS_INIT;
  args.x = x;
  args.out = out;
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_softmax_query(program_context(calls), &args, &info));
  program_add(calls, run_softmax, program_keep(calls, &args, sizeof args), &info);
}

void program_sum(program *calls, anydim_tensor x, int along, anydim_tensor out) {
  anydim_sum_args args = ANYDIM_SUM_ARGS_INIT;
  args.axis = along;
  args.x = x;
  args.out = out;
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_sum_query(program_context(calls), &args, &info));
  program_add(calls, run_sum, program_keep(calls, &args, sizeof args), &info);
}

static void release_expression(void *expr) { anydim_expr_destroy(expr); }

// Compiles the text and puts its operands in order, leaving `out` for the caller.
static anydim_evaluate_args compile(program *calls, const char *text, anydim_fusion fusion, const binding *names) {
  anydim_expr_options options = ANYDIM_EXPR_OPTIONS_INIT;
  options.fusion = fusion;
  anydim_expr *expr = NULL;
  program_check(calls, anydim_expr_create(text, &options, &expr));
  program_own(calls, expr, release_expression);

  anydim_evaluate_args args = ANYDIM_EVALUATE_ARGS_INIT;
  args.expr = expr;
  args.operand_count = anydim_expr_operand_count(expr);
  anydim_tensor operands[ANYDIM_MAX_EXPR_OPERANDS] = {0};
  for (int64_t i = 0; i < args.operand_count; i++)
    for (const binding *bound = names; bound && bound->name; bound++)
      if (strcmp(bound->name, anydim_expr_operand_name(expr, i)) == 0) operands[i] = bound->tensor;
  args.operands = program_keep(calls, operands, (size_t)args.operand_count * sizeof *operands);
  return args;
}

void program_evaluate(program *calls, anydim_tensor out, const char *text, anydim_fusion fusion, const binding *names) {
  anydim_evaluate_args args = compile(calls, text, fusion, names);
  args.out = out;
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  program_check(calls, anydim_evaluate_query(program_context(calls), &args, &info));
  program_add(calls, run_evaluate, program_keep(calls, &args, sizeof args), &info);
}

void program_evaluate_problem(program *calls, const problem *task, const char *text, anydim_fusion fusion) {
  binding names[ANYDIM_MAX_EXPR_OPERANDS + 1] = {0};
  const int last = task->operand_count - 1;
  for (int i = 0; i < last; i++) names[i] = (binding){task->operands[i].name, task->operands[i].tensor};
  program_evaluate(calls, task->operands[last].tensor, text, fusion, names);
}

void program_set_epilogue(program *calls, anydim_gemm_args *product, const char *text, const binding *names) {
  const anydim_evaluate_args compiled = compile(calls, text, ANYDIM_FUSION_FULL, names);
  product->epilogue = compiled.expr;
  product->epilogue_operands = compiled.operands;
  product->epilogue_operand_count = compiled.operand_count;
}

anydim_gemm_args product_of(anydim_tensor a, anydim_tensor b, anydim_tensor d) {
  anydim_gemm_args args = ANYDIM_GEMM_ARGS_INIT;
  args.a = a;
  args.b = b;
  args.d = d;
  return args;
}
