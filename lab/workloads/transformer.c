// The transformer workload: an encoder stack, forward or backward. Its tensors go by PyTorch's names for them.
#include "base/memory.h"
#include "workloads/encoder.h"
#include "workloads/expectation.h"
#include "workloads/shapes.h"
#include "workloads/views.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_LAYERS = 256, MOST_WIDTH = 1 << 24 };

static const axis AXES[] = {
    DTYPE_AXIS,
    {"batch", AXIS_INTEGER, "sequences", "4", .min = 1, .max = MAX_SIZE},
    {"seq", AXIS_INTEGER, "tokens in a sequence", "256", .min = 1, .max = MAX_SIZE, .is_size = true},
    {"d_model", AXIS_INTEGER, "width of the model", "512", .min = 1, .max = MOST_WIDTH},
    {"heads", AXIS_INTEGER, "attention heads", "8", .min = 1, .max = MOST_WIDTH},
    {"ffn", AXIS_INTEGER, "hidden units in the feed-forward block", "2048", .min = 1, .max = MOST_WIDTH},
    {"layers", AXIS_INTEGER, "layers, each with its own weights", "6", .min = 1, .max = MOST_LAYERS},
    {"pass", AXIS_CHOICE, "the pass that is timed", .choices = PASSES},
    {"amp", AXIS_FLAG, "keep f32 weights, and compute in dtype, or in bf16 if that is f32", .fallback = "no"},
    {0},
};

// Not an axis: it marks the small case, which no record has.
static const char SMALL[] = "is_small";

static const char *const PART_NAMES[ENCODER_PARTS] = {
    "self_attn.in_proj_", "self_attn.out_proj.", "linear1.", "linear2.", "norm1.", "norm2."};

static bool complete(json_t *values) {
  const int64_t width = case_integer(values, "d_model"), heads = case_integer(values, "heads");
  if (width % heads != 0)
    return error_set("d_model is %" PRId64 ", not a multiple of heads, which is %" PRId64, width, heads);
  if (width / heads > ANYDIM_MAX_HEAD_DIM)
    return error_set("d_model / heads is %" PRId64 ", over the largest head dim, %d", width / heads,
                     ANYDIM_MAX_HEAD_DIM);
  if (width < 3 && case_is(values, "pass", "backward"))
    return error_set("d_model is %" PRId64
                     ", and the backward pass needs 3: below that a norm's gradient is all rounding error",
                     width);
  return true;
}

static bool is_backward(const problem *task) { return case_is(task->values, "pass", "backward"); }

static void add_parameters(problem *task, anydim_dtype dtype, bool as_gradients) {
  const int64_t width = case_integer(task->values, "d_model"), ffn = case_integer(task->values, "ffn");
  const int64_t outputs[ENCODER_PARTS] = {3 * width, width, ffn, width, width, width},
                inputs[] = {width, width, width, ffn};
  for (int64_t i = 0; i < case_integer(task->values, "layers") * ENCODER_PARTS * 2; i++) {
    const int64_t layer = i / 2 / ENCODER_PARTS, part = i / 2 % ENCODER_PARTS;
    const bool is_weight = i % 2 == 0, is_matrix = is_weight && part < NORM1;
    char *name = string_format("%slayers.%" PRId64 ".%s%s", as_gradients ? "grad_" : "", layer, PART_NAMES[part],
                               is_weight ? "weight" : "bias");
    const anydim_tensor shape = is_matrix ? SHAPE(dtype, outputs[part], inputs[part]) : SHAPE(dtype, outputs[part]);
    operand *item = (as_gradients ? problem_add_output : problem_add_input)(task, name, 0, shape, STORED_IN_ORDER);
    item->mean = is_weight && !is_matrix ? 1 : 0;
    item->spread = is_matrix ? 1 / sqrtf((float)inputs[part]) : 0.25f;
    free(name);
  }
}

// In order: x and the parameters; then out; or grad_out, grad_x, the parameters' gradients and any hidden activations.
static void describe(problem *task) {
  const json_t *values = task->values;
  const int64_t batch = case_integer(values, "batch"), seq = case_integer(values, "seq");
  const int64_t width = case_integer(values, "d_model"), ffn = case_integer(values, "ffn");
  const int64_t layers = case_integer(values, "layers");
  const bool amp = case_flag(values, "amp"), backward = is_backward(task);
  const anydim_dtype dtype = amp ? ANYDIM_F32 : case_dtype(values);
  if (amp && task->precision == ANYDIM_F32) task->precision = ANYDIM_BF16;
  task->has_loose_bound = backward || task->precision != ANYDIM_F32;

  const anydim_tensor stream = SHAPE(dtype, batch, seq, width);
  problem_add_input(task, "x", 0, stream, STORED_IN_ORDER);
  add_parameters(task, dtype, false);
  if (backward) problem_add_input(task, "grad_out", 0, stream, STORED_IN_ORDER);
  problem_add_output(task, backward ? "grad_x" : "out", 0, stream, STORED_IN_ORDER);
  if (backward) add_parameters(task, dtype, true);
  for (int64_t i = 0; backward && case_flag(values, SMALL) && i < layers; i++) {
    char *name = string_format("layers.%" PRId64 ".hidden", i);
    problem_add_output(task, name, 0, SHAPE(task->precision, batch, seq, ffn), STORED_IN_ORDER);
    free(name);
  }

  task->tokens = (double)batch * (double)seq;
  const double linear = 2 * (double)width * (4 * (double)width + 2 * (double)ffn),
               attention = 4 * (double)seq * (double)width;
  task->flops = (double)layers * task->tokens * (backward ? 2 * linear + 2.5 * attention : linear + attention);
}

static anydim_tensor by_token(const operand *item) {
  const anydim_tensor *tensor = &item->tensor;
  return anydim_tensor_dense(tensor->data, tensor->dtype, 2,
                             (int64_t[]){tensor->shape[0] * tensor->shape[1], tensor->shape[2]});
}

// Reads the operands in the order in which `describe` added them. Free its `layers`.
static encoder encoder_of(const problem *task) {
  const json_t *values = task->values;
  const int64_t count = case_integer(values, "layers");
  const operand *next = task->operands, *const end = next + task->operand_count;
  encoder model = {.batch = case_integer(values, "batch"),
                   .seq = case_integer(values, "seq"),
                   .heads = case_integer(values, "heads"),
                   .layer_count = count,
                   .layers = allocate((size_t)count, sizeof(encoder_layer)),
                   .x = by_token(next++),
                   .product_dtype = task->precision};
  for (int64_t i = 0; i < count * ENCODER_PARTS; i++, next += 2)
    model.layers[i / ENCODER_PARTS].parts[i % ENCODER_PARTS] = (affine){next[0].tensor, next[1].tensor};
  if (!is_backward(task)) {
    model.out = by_token(next);
    return model;
  }
  model.grad_out = by_token(next++);
  model.grad_x = by_token(next++);
  for (int64_t i = 0; i < count * ENCODER_PARTS; i++, next += 2)
    model.layers[i / ENCODER_PARTS].gradients[i % ENCODER_PARTS] = (affine){next[0].tensor, next[1].tensor};
  for (int64_t i = 0; next < end; i++) model.layers[i].hidden = by_token(next++);
  return model;
}

static void limit(json_t *values, const char *name, int64_t most) {
  if (case_integer(values, name) > most) json_object_set_new(values, name, json_integer(most));
}

// The small model that is checked in float64: at most two layers, sequences and heads, the same head dim unless that is
// huge, and otherwise sizes that no tile divides.
static json_t *small_case(const json_t *values) {
  json_t *small = json_deep_copy(values);
  const int64_t dim = case_integer(values, "d_model") / case_integer(values, "heads");
  limit(small, "batch", 2);
  limit(small, "seq", 19);
  limit(small, "heads", dim < 4 ? 8 : 2); // the gradient of a norm over two numbers is all rounding error
  limit(small, "d_model", case_integer(small, "heads") * (dim < 160 ? dim : 160));
  limit(small, "ffn", 75);
  limit(small, "layers", 2);
  json_object_set_new(small, SMALL, json_true());
  return small;
}

// How far two implementations may differ. Rounding errors grow as the square root of the depth. In the backward pass, a
// relative error of e also flips about that share of the ReLUs, or one or two in a tiny model. Each flip changes a
// whole term, so the gradients move by the square root of that share.
static double agreement_bound(const problem *task, double error_bound) {
  const double depth = fmax((double)case_integer(task->values, "layers") / 6, 1), rounding = error_bound * sqrt(depth);
  const double units = task->tokens * (double)case_integer(task->values, "ffn");
  return is_backward(task) ? sqrt(rounding * depth + 4 / units) : rounding;
}

typedef struct answers {
  const problem *task;
  double **wants;
} answers;

static double *answer_for(void *user_data, const anydim_tensor *output) {
  const answers *all = user_data;
  int i = 0;
  while (all->task->operands[i].tensor.data != output->data) i++;
  return all->wants[i];
}

static void compute_whole(const problem *task, double **wants) {
  const encoder model = encoder_of(task);
  encoder_reference(&model, answer_for, &(answers){task, wants});
  free(model.layers);
}

static void expect(const problem *task, expectation *expected) {
  expectation_judge_whole(expected, case_flag(task->values, SMALL) ? compute_whole : NULL);
}

static void build(program *calls, const problem *task, bool fuses) {
  const encoder model = encoder_of(task);
  program_encoder(calls, &model, fuses);
  free(model.layers);
}

static void build_anydim(program *calls, const problem *task) { build(calls, task, true); }
static void build_naive(program *calls, const problem *task) { build(calls, task, false); }

static const variant VARIANTS[] = {{"anydim", "fused kernels and flash attention", .build = build_anydim},
                                   {"naive", "a kernel for each operator, and naive attention", .build = build_naive},
                                   {0}};

const workload transformer_workload = {
    .name = "transformer",
    .summary = "PyTorch's nn.TransformerEncoder, forward or backward",
    .axes = AXES,
    .variants = VARIANTS,
    .baseline = "naive",
    .complete = complete,
    .describe = describe,
    .expect = expect,
    .small_case = small_case,
    .agreement_bound = agreement_bound,
};
