// Checks the arguments of layer norm and RMS norm, which are one problem to a back end.
#include "anydim/norm.h"

#include <float.h>

#include "api/call.h"
#include "base/sizes.h"
#include "problems/norm.h"

static anydim_status set_epsilon(ad_norm_problem *problem, double epsilon) {
  if (!(epsilon >= 0 && epsilon <= FLT_MAX))
    return fail(ANYDIM_INVALID, "epsilon is %g, and must be finite and not negative", epsilon);
  problem->epsilon = (float)epsilon;
  return ANYDIM_OK;
}

static anydim_status copy_layer_norm(const char *name, const void *given, ad_norm_problem *problem) {
  anydim_layer_norm_args args = ANYDIM_LAYER_NORM_ARGS_INIT;
  TRY(ad_read_struct(name, given, &args, sizeof args, BYTES_THROUGH(anydim_layer_norm_args, epsilon)));
  *problem = (ad_norm_problem){args.x, args.out, args.weight, args.bias, .centered = true};
  return set_epsilon(problem, args.epsilon);
}

static anydim_status copy_rms_norm(const char *name, const void *given, ad_norm_problem *problem) {
  anydim_rms_norm_args args = ANYDIM_RMS_NORM_ARGS_INIT;
  TRY(ad_read_struct(name, given, &args, sizeof args, BYTES_THROUGH(anydim_rms_norm_args, epsilon)));
  *problem = (ad_norm_problem){args.x, args.out, args.weight, .centered = false};
  return set_epsilon(problem, args.epsilon);
}

// operands[0] is x. An operand declared with rank 1 must be [width], and any other must have the shape of x.
static anydim_status check_operands(ad_call *call, const ad_operand *operands, int count) {
  TRY(ad_check_operands(call, operands, count));
  const anydim_tensor *x = operands[0].tensor;
  if (x->rank == 0) return fail(ANYDIM_INVALID, "x has rank 0, and must have a last axis to normalize over");
  for (const ad_operand *other = operands + 1; other < operands + count; other++) {
    if (!tensor_is_given(other->tensor)) continue;
    if (other->rank == 1)
      TRY(ad_check_shape(other->name, other->tensor, 1, &x->shape[x->rank - 1], "[width]"));
    else
      TRY(ad_check_shape(other->name, other->tensor, x->rank, x->shape, "the shape of x"));
  }
  return ANYDIM_OK;
}

static anydim_status check_forward(ad_call *call, ad_norm_problem *problem) {
  const ad_operand operands[] = {
      {"x", &problem->x, AD_FLOATS, AD_ANY_RANK, AD_INPUT | AD_IN_PLACE},
      {"weight", &problem->weight, AD_FLOATS, 1, AD_OPTIONAL},
      {"bias", &problem->bias, AD_FLOATS, 1, AD_OPTIONAL},
      {"out", &problem->out, AD_FLOATS, AD_ANY_RANK, AD_OUTPUT | AD_IN_PLACE},
  };
  TRY(check_operands(call, operands, COUNT_OF(operands)));
  call->is_empty = tensor_elements(&problem->x) == 0;
  return ANYDIM_OK;
}

static bool has_elements(const anydim_tensor *tensor) { return tensor_is_given(tensor) && tensor_elements(tensor) > 0; }

static anydim_status check_backward(ad_call *call, ad_norm_backward_problem *problem) {
  problem->forward.out = problem->forward.bias = (anydim_tensor){0};
  const ad_operand operands[] = {
      {"x", &problem->forward.x, AD_FLOATS, AD_ANY_RANK, AD_INPUT | AD_IN_PLACE},
      {"weight", &problem->forward.weight, AD_FLOATS, 1, AD_OPTIONAL},
      {"grad_out", &problem->grad_out, AD_FLOATS, AD_ANY_RANK, AD_INPUT | AD_IN_PLACE},
      {"grad_x", &problem->grad_x, AD_FLOATS, AD_ANY_RANK, AD_OUTPUT | AD_OPTIONAL | AD_IN_PLACE},
      {"grad_weight", &problem->grad_weight, AD_FLOATS, 1, AD_OUTPUT | AD_OPTIONAL},
      {"grad_bias", &problem->grad_bias, AD_FLOATS, 1, AD_OUTPUT | AD_OPTIONAL},
  };
  TRY(check_operands(call, operands, COUNT_OF(operands)));
  call->is_empty =
      !has_elements(&problem->grad_x) && !has_elements(&problem->grad_weight) && !has_elements(&problem->grad_bias);
  return ANYDIM_OK;
}

static anydim_status read_layer_norm(ad_call *call, const void *given, void *problem) {
  TRY(copy_layer_norm("args", given, problem));
  return check_forward(call, problem);
}

static anydim_status read_rms_norm(ad_call *call, const void *given, void *problem) {
  TRY(copy_rms_norm("args", given, problem));
  return check_forward(call, problem);
}

static anydim_status read_layer_norm_backward(ad_call *call, const void *given, void *into) {
  anydim_layer_norm_backward_args args = ANYDIM_LAYER_NORM_BACKWARD_ARGS_INIT;
  TRY(ad_read_struct("args", given, &args, sizeof args, BYTES_THROUGH(anydim_layer_norm_backward_args, grad_bias)));
  ad_norm_backward_problem *problem = into;
  *problem = (ad_norm_backward_problem){.grad_out = args.grad_out, args.grad_x, args.grad_weight, args.grad_bias};
  TRY(copy_layer_norm("forward", args.forward, &problem->forward));
  return check_backward(call, problem);
}

static anydim_status read_rms_norm_backward(ad_call *call, const void *given, void *into) {
  anydim_rms_norm_backward_args args = ANYDIM_RMS_NORM_BACKWARD_ARGS_INIT;
  TRY(ad_read_struct("args", given, &args, sizeof args, BYTES_THROUGH(anydim_rms_norm_backward_args, grad_weight)));
  ad_norm_backward_problem *problem = into;
  *problem = (ad_norm_backward_problem){.grad_out = args.grad_out, args.grad_x, args.grad_weight};
  TRY(copy_rms_norm("forward", args.forward, &problem->forward));
  return check_backward(call, problem);
}

const ad_operation ad_layer_norm_api = {"layer_norm", AD_NORM, sizeof(ad_norm_problem), .read = read_layer_norm};
const ad_operation ad_rms_norm_api = {"rms_norm", AD_NORM, sizeof(ad_norm_problem), .read = read_rms_norm};
const ad_operation ad_layer_norm_backward_api = {"layer_norm_backward", AD_NORM_BACKWARD,
                                                 sizeof(ad_norm_backward_problem), .read = read_layer_norm_backward};
const ad_operation ad_rms_norm_backward_api = {"rms_norm_backward", AD_NORM_BACKWARD, sizeof(ad_norm_backward_problem),
                                               .read = read_rms_norm_backward};

anydim_status anydim_layer_norm(anydim_context *context, const anydim_layer_norm_args *args) {
  return ad_run(context, (anydim_call){ANYDIM_OP_LAYER_NORM, args, 1});
}

anydim_status anydim_layer_norm_query(const anydim_context *context, const anydim_layer_norm_args *args,
                                      anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_LAYER_NORM, args, 1}, info);
}

anydim_status anydim_layer_norm_backward(anydim_context *context, const anydim_layer_norm_backward_args *args) {
  return ad_run(context, (anydim_call){ANYDIM_OP_LAYER_NORM_BACKWARD, args, 1});
}

anydim_status anydim_layer_norm_backward_query(const anydim_context *context,
                                               const anydim_layer_norm_backward_args *args, anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_LAYER_NORM_BACKWARD, args, 1}, info);
}

anydim_status anydim_rms_norm(anydim_context *context, const anydim_rms_norm_args *args) {
  return ad_run(context, (anydim_call){ANYDIM_OP_RMS_NORM, args, 1});
}

anydim_status anydim_rms_norm_query(const anydim_context *context, const anydim_rms_norm_args *args,
                                    anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_RMS_NORM, args, 1}, info);
}

anydim_status anydim_rms_norm_backward(anydim_context *context, const anydim_rms_norm_backward_args *args) {
  return ad_run(context, (anydim_call){ANYDIM_OP_RMS_NORM_BACKWARD, args, 1});
}

anydim_status anydim_rms_norm_backward_query(const anydim_context *context, const anydim_rms_norm_backward_args *args,
                                             anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_RMS_NORM_BACKWARD, args, 1}, info);
}
