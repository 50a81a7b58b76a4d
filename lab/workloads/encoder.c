// The encoder on the public API alone, so that it runs on any device.
#include "workloads/encoder.h"

#include "base/memory.h"
#include "workloads/calls.h"
#include "workloads/naive_attention.h"
#include "workloads/views.h"

#include <stdlib.h>

typedef struct builder {
  program *calls;
  const encoder *model;
  bool fuses;
} builder;

// What a layer's forward pass leaves for its backward pass. `inputs` and `weights` are those of the linear maps, as the
// products took them.
typedef struct activations {
  anydim_tensor inputs[NORM1], weights[NORM1];
  anydim_attention_args attention;
  anydim_tensor attention_weights; // only when naive
  anydim_layer_norm_args norm1, norm2;
} activations;

static const anydim_tensor NO_TENSOR = {0};

static anydim_tensor token_buffer(const builder *self, anydim_dtype dtype, int64_t width) {
  return program_buffer(self->calls, SHAPE(dtype, self->model->x.shape[0], width), STORED_IN_ORDER);
}

// The tensor itself, or under mixed precision a rounded copy.
static anydim_tensor for_product(const builder *self, anydim_tensor tensor) {
  anydim_tensor copy = tensor;
  if (tensor.dtype == self->model->product_dtype) return tensor;
  copy.dtype = self->model->product_dtype;
  copy = program_buffer(self->calls, copy, STORED_IN_ORDER);
  program_evaluate(self->calls, copy, "x", ANYDIM_FUSION_FULL, BINDINGS({"x", tensor}));
  return copy;
}

// The `index`th block of d_model columns, as [batch, heads, seq, dim].
static anydim_tensor as_heads(const encoder *model, anydim_tensor tensor, int64_t index) {
  const int64_t width = model->x.shape[1], dim = width / model->heads, row = tensor.strides[0];
  return anydim_tensor_strided(view_slice(tensor, 1, index * width, width).data, tensor.dtype, 4,
                               (int64_t[]){model->batch, model->heads, model->seq, dim},
                               (int64_t[]){model->seq * row, dim, row, 1});
}

// Adds product.d = `expression`, in which s is the matrix product and the other names are the two bindings. Without
// fusion, the GEMM is followed by each of `kernels` in turn.
static void add_product(const builder *self, anydim_gemm_args product, const char *expression,
                        const char *const *kernels, binding first, binding second) {
  if (self->fuses) {
    program_set_epilogue(self->calls, &product, expression, BINDINGS(first, second));
    program_gemm(self->calls, &product, 1);
    return;
  }
  // The output may hold the residual, which is added afterwards, so the GEMM needs a buffer of its own.
  const size_t mark = program_mark(self->calls);
  const anydim_tensor out = product.d;
  if (second.tensor.dtype) product.d = token_buffer(self, out.dtype, out.shape[1]);
  program_gemm(self->calls, &product, 1);
  for (; *kernels; kernels++)
    program_evaluate(self->calls, kernels[1] ? product.d : out, *kernels, ANYDIM_FUSION_FULL,
                     BINDINGS({"s", product.d}, first, second));
  program_recycle(self->calls, mark);
}

// out = x·weightᵀ + bias, and then the ReLU if this is LINEAR1, or the residual if there is one.
static void add_linear(const builder *self, const encoder_layer *layer, encoder_part part, activations *saved,
                       anydim_tensor x, anydim_tensor residual, anydim_tensor out) {
  saved->inputs[part] = for_product(self, x);
  saved->weights[part] = for_product(self, layer->parts[part].weight);
  const char *expression = residual.dtype ? "s + bias + residual" : part == LINEAR1 ? "relu(s + bias)" : "s + bias";
  const char *then = residual.dtype ? "s + residual" : part == LINEAR1 ? "relu(s)" : NULL;
  add_product(self, product_of(saved->inputs[part], view_transposed(saved->weights[part]), out), expression,
              (const char *const[]){"s + bias", then, NULL}, (binding){"bias", layer->parts[part].bias},
              (binding){"residual", residual});
}

static anydim_layer_norm_args add_norm(const builder *self, affine parameters, anydim_tensor x, anydim_tensor out) {
  anydim_layer_norm_args args = ANYDIM_LAYER_NORM_ARGS_INIT;
  args.x = x;
  args.weight = parameters.weight;
  args.bias = parameters.bias;
  args.out = out;
  program_layer_norm(self->calls, args);
  return args;
}

static anydim_attention_args attention_args(const encoder *model, anydim_tensor qkv, anydim_tensor out) {
  anydim_attention_args args = ANYDIM_ATTENTION_ARGS_INIT;
  args.q = as_heads(model, qkv, 0);
  args.k = as_heads(model, qkv, 1);
  args.v = as_heads(model, qkv, 2);
  args.out = as_heads(model, out, 0);
  args.scale = (float)(1 / sqrt((double)args.q.shape[3]));
  return args;
}

// Two tensors in one buffer, for q, k and v and for the hidden activations, when they are not needed at the same time.
static void share_wide_buffer(const builder *self, int64_t ffn, anydim_tensor *qkv, anydim_tensor *hidden) {
  const int64_t tokens = self->model->x.shape[0], width = 3 * self->model->x.shape[1];
  const anydim_tensor wide = token_buffer(self, self->model->product_dtype, width > ffn ? width : ffn);
  *qkv = anydim_tensor_dense(wide.data, wide.dtype, 2, (int64_t[]){tokens, width});
  *hidden = anydim_tensor_dense(wide.data, wide.dtype, 2, (int64_t[]){tokens, ffn});
}

// In training every value has a buffer of its own. Otherwise the residual stream is all kept in `out`.
static activations add_layer(const builder *self, const encoder_layer *layer, anydim_tensor x, anydim_tensor out) {
  const encoder *model = self->model;
  const bool trains = model->grad_x.dtype != ANYDIM_NO_DTYPE;
  const int64_t width = x.shape[1], ffn = layer->parts[LINEAR1].weight.shape[0];
  anydim_tensor qkv, hidden, attended = token_buffer(self, model->product_dtype, width);
  anydim_tensor first_sum = out, middle = out, second_sum = out;
  if (trains) {
    qkv = token_buffer(self, model->product_dtype, 3 * width);
    hidden = token_buffer(self, model->product_dtype, ffn);
    first_sum = token_buffer(self, x.dtype, width);
    middle = token_buffer(self, x.dtype, width);
    second_sum = token_buffer(self, x.dtype, width);
  } else {
    share_wide_buffer(self, ffn, &qkv, &hidden);
  }

  activations saved = {.attention = attention_args(model, qkv, attended)};
  add_linear(self, layer, IN_PROJ, &saved, x, NO_TENSOR, qkv);
  if (trains && self->fuses)
    saved.attention.lse =
        program_buffer(self->calls, SHAPE(ANYDIM_F32, model->batch, model->heads, model->seq), STORED_IN_ORDER);
  if (self->fuses)
    program_attention(self->calls, &saved.attention, 1);
  else
    saved.attention_weights = naive_attention(self->calls, &saved.attention);
  add_linear(self, layer, OUT_PROJ, &saved, attended, x, first_sum);
  saved.norm1 = add_norm(self, layer->parts[NORM1], first_sum, middle);
  add_linear(self, layer, LINEAR1, &saved, middle, NO_TENSOR, hidden);
  add_linear(self, layer, LINEAR2, &saved, hidden, middle, second_sum);
  saved.norm2 = add_norm(self, layer->parts[NORM2], second_sum, out);
  return saved;
}

static void add_norm_backward(const builder *self, const anydim_layer_norm_args *forward, affine gradients,
                              anydim_tensor grad_out) {
  anydim_layer_norm_backward_args args = ANYDIM_LAYER_NORM_BACKWARD_ARGS_INIT;
  args.forward = forward;
  args.grad_out = grad_out;
  args.grad_x = self->model->grad_x;
  args.grad_weight = gradients.weight;
  args.grad_bias = gradients.bias;
  program_layer_norm_backward(self->calls, args);
}

// Writes the gradients of a linear map's parameters. Gives the product that is the gradient of its input, not yet
// added.
static anydim_gemm_args add_linear_backward(const builder *self, const encoder_layer *layer, encoder_part part,
                                            const activations *saved, anydim_tensor grad_out, anydim_tensor grad_in) {
  program_sum(self->calls, grad_out, 0, layer->gradients[part].bias);
  const anydim_tensor rounded = for_product(self, grad_out);
  const anydim_gemm_args product =
      product_of(view_transposed(rounded), saved->inputs[part], layer->gradients[part].weight);
  program_gemm(self->calls, &product, 1);
  return product_of(rounded, saved->weights[part], grad_in);
}

// Adds a product to the gradient that came down the residual connection, which is already in its output.
static void add_to_residual(const builder *self, anydim_gemm_args product) {
  add_product(self, product, "s + residual", (const char *const[]){"s + residual", NULL}, (binding){"", NO_TENSOR},
              (binding){"residual", product.d});
}

// The gradient of the residual stream is kept in grad_x throughout.
static void add_layer_backward(const builder *self, const encoder_layer *layer, const activations *saved,
                               anydim_tensor grad_out) {
  const encoder *model = self->model;
  const anydim_tensor stream = model->grad_x, hidden = saved->inputs[LINEAR2];
  const anydim_tensor grad_attended = token_buffer(self, model->product_dtype, stream.shape[1]);
  anydim_tensor grad_qkv, grad_hidden;
  share_wide_buffer(self, hidden.shape[1], &grad_qkv, &grad_hidden);

  add_norm_backward(self, &saved->norm2, layer->gradients[NORM2], grad_out);
  const char *const through_relu = "where(hidden > 0, s, 0)";
  add_product(self, add_linear_backward(self, layer, LINEAR2, saved, stream, grad_hidden), through_relu,
              (const char *const[]){through_relu, NULL}, (binding){"hidden", hidden}, (binding){"", NO_TENSOR});
  add_to_residual(self, add_linear_backward(self, layer, LINEAR1, saved, grad_hidden, stream));

  add_norm_backward(self, &saved->norm1, layer->gradients[NORM1], stream);
  const anydim_gemm_args product = add_linear_backward(self, layer, OUT_PROJ, saved, stream, grad_attended);
  program_gemm(self->calls, &product, 1);
  anydim_attention_backward_args attention = ANYDIM_ATTENTION_BACKWARD_ARGS_INIT;
  attention.forward = &saved->attention;
  attention.grad_out = as_heads(model, grad_attended, 0);
  attention.grad_q = as_heads(model, grad_qkv, 0);
  attention.grad_k = as_heads(model, grad_qkv, 1);
  attention.grad_v = as_heads(model, grad_qkv, 2);
  if (self->fuses)
    program_attention_backward(self->calls, attention);
  else
    naive_attention_backward(self->calls, &attention, saved->attention_weights);
  add_to_residual(self, add_linear_backward(self, layer, IN_PROJ, saved, grad_qkv, stream));
}

static void add_backward_pass(const builder *self) {
  const encoder *model = self->model;
  activations *saved = allocate((size_t)model->layer_count, sizeof *saved);
  program_enter(self->calls, PHASE_SETUP);
  anydim_tensor x = model->x;
  for (int64_t i = 0; i < model->layer_count; i++) {
    const encoder_layer *layer = &model->layers[i];
    saved[i] = add_layer(self, layer, x, token_buffer(self, x.dtype, x.shape[1]));
    x = saved[i].norm2.out;
  }
  program_enter(self->calls, PHASE_FINISH);
  for (int64_t i = 0; i < model->layer_count && model->layers[i].hidden.dtype; i++)
    program_evaluate(self->calls, model->layers[i].hidden, "x", ANYDIM_FUSION_FULL,
                     BINDINGS({"x", saved[i].inputs[LINEAR2]}));

  program_enter(self->calls, PHASE_TIMED);
  for (int64_t i = model->layer_count - 1; i >= 0; i--) {
    const size_t mark = program_mark(self->calls);
    add_layer_backward(self, &model->layers[i], &saved[i],
                       i == model->layer_count - 1 ? model->grad_out : model->grad_x);
    program_recycle(self->calls, mark);
  }
  free(saved);
}

void program_encoder(program *calls, const encoder *model, bool fuses) {
  const builder self = {calls, model, fuses};
  if (model->grad_x.dtype) {
    add_backward_pass(&self);
    return;
  }
  for (int64_t i = 0; i < model->layer_count; i++) {
    const size_t mark = program_mark(calls);
    add_layer(&self, &model->layers[i], i == 0 ? model->x : model->out, model->out);
    program_recycle(calls, mark);
  }
}
