/// Layer norm and RMS norm over the last axis, forward and backward. Each tensor has its own dtype, of f32, f16 and
/// bf16.
#ifndef ANYDIM_NORM_H
#define ANYDIM_NORM_H

#include "context.h"
#include "tensor.h"

/// out = (x - mean(x)) * weight / sqrt(variance(x) + epsilon) + bias. The variance divides by the width.
typedef struct anydim_layer_norm_args {
  size_t struct_size;
  anydim_tensor x;            ///< [..., width].
  anydim_tensor weight, bias; ///< Each optional, [width].
  anydim_tensor out;          ///< Shaped as x. May be x.
  double epsilon;             ///< Finite and not negative. The default is 1e-5.
} anydim_layer_norm_args;

#define ANYDIM_LAYER_NORM_ARGS_INIT ANYDIM_INIT_(anydim_layer_norm_args, ANYDIM_SET_(epsilon, 1e-5))

ANYDIM_API anydim_status anydim_layer_norm(anydim_context *context, const anydim_layer_norm_args *args);
ANYDIM_API anydim_status anydim_layer_norm_query(const anydim_context *context, const anydim_layer_norm_args *args,
                                                 anydim_call_info *info);

/// The gradients of a forward call. Each is optional, and is overwritten, not added to.
typedef struct anydim_layer_norm_backward_args {
  size_t struct_size;
  /// Its x, weight and epsilon are read: the statistics are computed again, so x must still hold the input.
  const anydim_layer_norm_args *forward;
  anydim_tensor grad_out;               ///< Input, shaped as x.
  anydim_tensor grad_x;                 ///< Shaped as x. May be grad_out or x.
  anydim_tensor grad_weight, grad_bias; ///< [width], summed over the rows.
} anydim_layer_norm_backward_args;

#define ANYDIM_LAYER_NORM_BACKWARD_ARGS_INIT ANYDIM_INIT_(anydim_layer_norm_backward_args, )

ANYDIM_API anydim_status anydim_layer_norm_backward(anydim_context *context,
                                                    const anydim_layer_norm_backward_args *args);
ANYDIM_API anydim_status anydim_layer_norm_backward_query(const anydim_context *context,
                                                          const anydim_layer_norm_backward_args *args,
                                                          anydim_call_info *info);

/// out = x * weight / sqrt(mean(x^2) + epsilon).
typedef struct anydim_rms_norm_args {
  size_t struct_size;
  anydim_tensor x;      ///< [..., width].
  anydim_tensor weight; ///< Optional, [width].
  anydim_tensor out;    ///< Shaped as x. May be x.
  double epsilon;       ///< Finite and not negative. The default is 1e-6.
} anydim_rms_norm_args;

#define ANYDIM_RMS_NORM_ARGS_INIT ANYDIM_INIT_(anydim_rms_norm_args, ANYDIM_SET_(epsilon, 1e-6))

ANYDIM_API anydim_status anydim_rms_norm(anydim_context *context, const anydim_rms_norm_args *args);
ANYDIM_API anydim_status anydim_rms_norm_query(const anydim_context *context, const anydim_rms_norm_args *args,
                                               anydim_call_info *info);

/// As anydim_layer_norm_backward_args.
typedef struct anydim_rms_norm_backward_args {
  size_t struct_size;
  const anydim_rms_norm_args *forward;
  anydim_tensor grad_out;
  anydim_tensor grad_x;
  anydim_tensor grad_weight;
} anydim_rms_norm_backward_args;

#define ANYDIM_RMS_NORM_BACKWARD_ARGS_INIT ANYDIM_INIT_(anydim_rms_norm_backward_args, )

ANYDIM_API anydim_status anydim_rms_norm_backward(anydim_context *context, const anydim_rms_norm_backward_args *args);
ANYDIM_API anydim_status anydim_rms_norm_backward_query(const anydim_context *context,
                                                        const anydim_rms_norm_backward_args *args,
                                                        anydim_call_info *info);

#endif
