// The attention workload, forward and backward: its axes, tensors and work.
#include "reference/attention.h"
#include "base/memory.h"
#include "reference/element.h"
#include "workloads/attention_batch.h"
#include "workloads/attention_checks.h"
#include "workloads/attention_variants.h"
#include "workloads/naive_attention.h"
#include "workloads/shapes.h"
#include "workloads/views.h"

#include <inttypes.h>

static const axis AXES[] = {
    DTYPE_AXIS,
    {"batch", AXIS_INTEGER, "sequences", "1", .min = 1, .max = MAX_SIZE},
    {"heads", AXIS_INTEGER, "query heads", "12", .min = 1, .max = MAX_SIZE},
    {"kv_heads", AXIS_INTEGER, "key and value heads", .twin = "heads", .min = 1, .max = MAX_SIZE},
    {"seq", AXIS_INTEGER, "queries in a sequence", "1024", .min = 1, .max = MAX_SIZE, .is_size = true},
    {"kv_seq", AXIS_INTEGER, "keys in a sequence", .twin = "seq", .min = 1, .max = MAX_SIZE, .is_size = true},
    {"head_dim", AXIS_INTEGER, "length of a query and of a key", "64", .min = 1, .max = ANYDIM_MAX_HEAD_DIM,
     .is_size = true},
    {"value_dim", AXIS_INTEGER, "length of a value", .twin = "head_dim", .min = 1, .max = ANYDIM_MAX_HEAD_DIM,
     .is_size = true},
    {"causal", AXIS_FLAG, "a query sees no key after its own place", .fallback = "no"},
    {"align", AXIS_CHOICE, "where the queries stand among the keys",
     .choices = (const char *const[]){"end", "start", NULL}},
    {"window", AXIS_INTEGER, "a query sees this many keys on either side of its own place", .max = MAX_SIZE},
    {"softcap", AXIS_NUMBER, "c, in score = c * tanh(score / c)", .max = MAX_SIZE},
    {"mask", AXIS_CHOICE, "a seq x kv_seq mask that all heads share, or one that pads each sequence",
     .choices = (const char *const[]){"none", "bool", "bias", "padding", NULL}},
    {"layout", AXIS_CHOICE, "order of the axes in memory", .choices = (const char *const[]){"bhsd", "bshd", NULL}},
    {"pass", AXIS_CHOICE, "the pass that is timed", .choices = PASSES},
    {"pad_to", AXIS_INTEGER, "zero-pad the head dim to this size", .max = ANYDIM_MAX_HEAD_DIM},
    PADDING_AXIS,
    {"groups", AXIS_GROUPS, .help = "heads of different dims, such as 8x128+8x107; sets heads and head_dim"},
    {"lengths", AXIS_CHOICE, "ragged sequences are packed, and have from `shortest` to kv_seq keys",
     .choices = (const char *const[]){"equal", "ragged", NULL}},
    {"shortest", AXIS_INTEGER, "the fewest keys of a ragged sequence; none means 1", .min = 1, .max = MAX_SIZE},
    {"decoding", AXIS_INTEGER, "this many of the sequences have one query, and the rest seq", .max = MAX_SIZE},
    {"page_size", AXIS_INTEGER, "keys and values lie in shuffled pages of this many tokens", .max = MAX_SIZE},
    {"sinks", AXIS_FLAG, "each head has one more logit in its softmax", .fallback = "no"},
    {"alibi", AXIS_FLAG, "scores fall with distance, by a slope for each head", .fallback = "no"},
    {0},
};

static bool check_at_most(const json_t *values, const char *name, const char *limit) {
  return case_integer(values, name) <= case_integer(values, limit) ||
         error_set("%s is %" PRId64 ", more than %s, which is %" PRId64, name, case_integer(values, name), limit,
                   case_integer(values, limit));
}

static bool check_sequences(const json_t *values) {
  const bool is_packed = attention_is_packed(values), is_paged = case_has(values, "page_size");
  if (case_has(values, "groups") && (is_packed || is_paged || case_flag(values, "sinks") || case_flag(values, "alibi")))
    return error_set("groups cannot be combined with ragged lengths, decoding, page_size, sinks or alibi");
  if (!is_packed && !is_paged) return true;
  if (!case_is(values, "mask", "none"))
    return error_set("mask is %s, and cannot be combined with ragged lengths, decoding or page_size",
                     case_text(values, "mask"));
  if (is_paged && case_is(values, "pass", "backward")) return error_set("page_size is for the forward pass only");
  const int64_t batch = case_integer(values, "batch"), keys = batch * case_integer(values, "kv_seq");
  if (keys >= INT32_MAX)
    return error_set("batch times kv_seq is %" PRId64 ", too many for 32-bit offsets and page numbers", keys);
  if (!is_packed) return true;
  if (batch > MOST_PACKED_SEQUENCES)
    return error_set("batch is %" PRId64 ", and at most %d sequences can be packed", batch, MOST_PACKED_SEQUENCES);
  return check_at_most(values, "seq", "kv_seq") && check_at_most(values, "shortest", "kv_seq") &&
         check_at_most(values, "decoding", "batch");
}

static bool complete(json_t *values) {
  static const char *const NONE_AT_ZERO[] = {"softcap", "pad_to", "decoding", "page_size"};
  for (size_t i = 0; i < COUNT_OF(NONE_AT_ZERO); i++)
    if (case_number(values, NONE_AT_ZERO[i]) == 0) json_object_set_new(values, NONE_AT_ZERO[i], json_null());
  if (case_is(values, "lengths", "equal"))
    json_object_set_new(values, "shortest", json_null());
  else if (!case_has(values, "shortest"))
    json_object_set_new(values, "shortest", json_integer(1));
  if (case_has(values, "groups")) {
    const head_groups groups = case_groups(values, "heads", "head_dim");
    if (groups.largest_dim > ANYDIM_MAX_HEAD_DIM)
      return error_set("groups has a dim of %" PRId64 ", over %d", groups.largest_dim, ANYDIM_MAX_HEAD_DIM);
    json_object_set_new(values, "heads", json_integer(groups.total_heads));
    json_object_set_new(values, "kv_heads", json_integer(groups.total_heads));
    json_object_set_new(values, "head_dim", json_integer(groups.largest_dim));
    json_object_set_new(values, "value_dim", json_integer(groups.largest_dim));
  }
  const int64_t heads = case_integer(values, "heads"), kv_heads = case_integer(values, "kv_heads");
  if (heads % kv_heads != 0)
    return error_set("heads is %" PRId64 ", not a multiple of kv_heads, which is %" PRId64, heads, kv_heads);
  const int64_t pad_to = case_integer(values, "pad_to"), dim = case_integer(values, "head_dim");
  if (pad_to && pad_to < dim)
    return error_set("pad_to is %" PRId64 ", less than head_dim, which is %" PRId64, pad_to, dim);
  return check_sequences(values);
}

static double triangle(int64_t side) { return side > 0 ? (double)side * ((double)side + 1) / 2 : 0; }

// Counts the (query i, key j) with j <= i + last. Query i has i + last + 1 of them, which sums to a trapezoid; the last
// term takes off the triangle beyond the last key.
static double pairs_up_to(int64_t last, int64_t queries, int64_t keys) {
  if (last >= keys - 1) return (double)queries * (double)keys;
  return triangle(queries + last) - triangle(last) - triangle(queries + last - keys);
}

static double kept_pairs(key_band band, int64_t queries, int64_t keys) {
  return pairs_up_to(band.last, queries, keys) - pairs_up_to(band.first - 1, queries, keys);
}

// Under a padding mask, the lengths of eight sequences fall evenly from all the keys to half of them, and then repeat.
enum { LENGTHS = 8 };

static int64_t unmasked_keys(const json_t *values, int64_t keys, int64_t sequence) {
  return case_is(values, "mask", "padding") ? keys - keys * (sequence % LENGTHS) / (2 * (LENGTHS - 1)) : keys;
}

// The share of `count` places, from 0 on, that lie outside first..last.
static double share_outside(int64_t first, int64_t last, int64_t count) {
  return 1 - fmax(0, fmin((double)last + 1, (double)count) - fmax((double)first, 0)) / (double)count;
}

// No kernel need read the keys that no query sees, such as padding or most of a cache behind a window, or the queries
// that see none.
static void count_work(problem *task, const anydim_attention_args *args, double flops_per_pair) {
  const key_band band = attention_band(args);
  const int64_t batch = args->q.shape[0], queries = args->q.shape[2];
  for (int64_t sequence = 0; sequence < LENGTHS && sequence < batch; sequence++) {
    const int64_t count = (batch - sequence + LENGTHS - 1) / LENGTHS;
    const int64_t keys = unmasked_keys(task->values, args->k.shape[2], sequence);
    const int64_t last_seen = band.last < keys - queries ? band.last + queries - 1 : keys - 1;
    const double bytes =
        share_outside(band.first, last_seen, args->k.shape[2]) * (view_bytes(&args->k) + view_bytes(&args->v)) +
        share_outside(-band.last, keys - 1 - band.first, queries) * view_bytes(&args->q);
    task->unneeded_bytes += bytes / (double)batch * (double)count;
    task->flops += (double)count * kept_pairs(band, queries, keys) * flops_per_pair;
  }
}

static void describe_group(problem *task, const attention_batch *batch, const head_groups *groups, int part) {
  const json_t *values = task->values;
  const anydim_dtype dtype = case_dtype(values);
  const bool is_grouped = groups->count > 1, backward = attention_is_backward(task);
  const int64_t uniform = batch_uniform_count(batch), heads = groups->heads[part], dim = groups->dims[part];
  const int64_t queries = batch->q_offsets ? batch->q_offsets[batch->count] : case_integer(values, "seq");
  const int64_t keys = batch->kv_offsets ? batch->kv_offsets[batch->count] : case_integer(values, "kv_seq");
  const int64_t kv_heads = is_grouped ? heads : case_integer(values, "kv_heads");
  const int64_t value_dim = is_grouped ? dim : case_integer(values, "value_dim");
  const storage order = case_is(values, "layout", "bshd") ? STORED_BSHD : STORED_IN_ORDER;
  const struct {
    const char *name, *gradient;
    anydim_tensor shape;
  } tensors[] = {
      {"q", "grad_q", SHAPE(dtype, uniform, heads, queries, dim)},
      {"k", "grad_k", SHAPE(dtype, uniform, kv_heads, keys, dim)},
      {"v", "grad_v", SHAPE(dtype, uniform, kv_heads, keys, value_dim)},
  };
  const anydim_tensor out = SHAPE(dtype, uniform, heads, queries, value_dim);

  const int first = task->operand_count;
  for (size_t i = 0; i < COUNT_OF(tensors); i++) {
    // Groups that are stacked into one call share the scale of the largest dim, so q is multiplied to make up for that.
    const float factor = i == 0 ? (float)sqrt((double)groups->largest_dim / (double)dim) : 1;
    problem_add_input(task, tensors[i].name, part, tensors[i].shape, order)->stacking_factor = factor;
    if (backward)
      problem_add_output(task, tensors[i].gradient, part, tensors[i].shape, order)->stacking_factor = factor;
  }
  if (backward)
    problem_add_input(task, "grad_out", part, out, order);
  else
    problem_add_output(task, "out", part, out, order);
  for (int i = first; i < task->operand_count; i++)
    problem_pad(task, &task->operands[i], 1, case_integer(values, "pad_to"));

  const double flops_per_pair = (backward ? 2.5 : 1) * 2 * (double)heads * (double)(dim + value_dim);
  for (int64_t b = 0; b < batch->count; b += uniform) {
    const anydim_attention_args args = batch_args(batch, task, part, (index_range){b, b + uniform});
    count_work(task, &args, flops_per_pair);
  }
}

static void describe_mask(problem *task, const attention_batch *batch) {
  const json_t *values = task->values;
  const int64_t queries = case_integer(values, "seq"), keys = case_integer(values, "kv_seq");
  if (case_is(values, "mask", "padding")) {
    problem_add_input(task, "mask", EVERY_PART, SHAPE(ANYDIM_BOOL, batch->count, 1, 1, keys), STORED_IN_ORDER);
    return;
  }
  const anydim_dtype dtype = case_is(values, "mask", "bool") ? ANYDIM_BOOL : case_dtype(values);
  const anydim_tensor shape = SHAPE(dtype, 1, 1, queries, keys);
  problem_add_input(task, "mask", EVERY_PART, shape, STORED_IN_ORDER);
  const anydim_attention_args args = batch_args(batch, task, 0, (index_range){0, batch->count});
  const double removed_pairs = view_elements(&shape) - kept_pairs(attention_band(&args), queries, keys);
  task->unneeded_bytes += removed_pairs * (double)anydim_dtype_bytes(dtype);
}

static void describe_sinks(problem *task) {
  const json_t *values = task->values;
  const int64_t heads = case_integer(values, "heads");
  // Large enough to take a tenth or so of a row's weight, so that a kernel which drops them is wrong in bf16 too.
  // ALiBi leaves weight only to the nearest keys.
  const double keys = case_flag(values, "alibi") ? 16 : case_number(values, "kv_seq");
  problem_add_input(task, "sinks", 0, SHAPE(ANYDIM_F32, heads), STORED_IN_ORDER)->mean = (float)log(keys) - 1;
  // Each head's gradient is a matrix of its own, since the float64 oracle can afford only one of them.
  if (attention_is_backward(task))
    problem_add_output(task, "grad_sinks", 0, SHAPE(ANYDIM_F32, heads, 1, 1), STORED_IN_ORDER);
}

static void describe(problem *task) {
  const json_t *values = task->values;
  const head_groups groups = case_groups(values, "heads", "head_dim");
  attention_batch batch = attention_batch_create(values);
  task->has_loose_bound = attention_is_backward(task);
  for (int part = 0; part < groups.count; part++) describe_group(task, &batch, &groups, part);
  if (!case_is(values, "mask", "none")) describe_mask(task, &batch);
  if (case_flag(values, "sinks")) describe_sinks(task);
  if (case_flag(values, "alibi"))
    problem_add_input(task, "alibi_slopes", 0, SHAPE(ANYDIM_F32, groups.total_heads), STORED_IN_ORDER)->is_computed =
        true;
  batch_describe_layout(&batch, task);
  attention_batch_free(&batch);
}

// Makes each head's last key parallel to its last query, and long enough to take about half of that row's weight.
// Among random keys, one that was dropped from the tail could hide within the error bound.
static void align_last_keys(const anydim_attention_args *args) {
  const int64_t key_heads = args->k.shape[0] * args->k.shape[1], keys = args->k.shape[2], dim = args->k.shape[3];
  const int64_t query_rows = ref_row_count(&args->q) / key_heads;
  double row[ANYDIM_MAX_HEAD_DIM];
  for (int64_t head = 1; head <= key_heads; head++) {
    ref_load_row(&args->q, head * query_rows - 1, row);
    double score = 0;
    for (int64_t i = 0; i < dim; i++) score += args->scale * row[i] * row[i];
    const double factor = fmin((log((double)keys) + 0.5) / score, 2);
    for (int64_t i = 0; i < dim; i++) row[i] *= factor;
    ref_store_row(&args->k, head * keys - 1, row);
  }
}

static void adjust_mask(const problem *task, const anydim_attention_args *args) {
  const int64_t keys = args->k.shape[2];
  if (case_is(task->values, "mask", "padding")) {
    for (int64_t sequence = 0; sequence < args->q.shape[0]; sequence++) {
      const int64_t length = unmasked_keys(task->values, keys, sequence);
      for (int64_t key = 0; key < keys; key++) ref_set(&args->mask, sequence, key, key < length);
    }
    return;
  }
  // Each query keeps the last key in its reach, since peers disagree about a row that a mask leaves empty.
  for (int64_t i = 0; args->mask.dtype == ANYDIM_BOOL && i < args->q.shape[2]; i++) {
    const ref_key_range reach = ref_attention_keys(args, 0, i);
    if (reach.first < reach.end) ref_set(&args->mask, i, reach.end - 1, 1);
  }
}

static void adjust_inputs(const problem *task) {
  attention_batch batch = attention_batch_create(task->values);
  const int64_t uniform = batch_uniform_count(&batch);
  for (int part = 0; part < task->part_count; part++)
    for (int64_t b = 0; b < batch.count; b += uniform) {
      const anydim_attention_args args = batch_args(&batch, task, part, (index_range){b, b + uniform});
      align_last_keys(&args);
    }
  const anydim_attention_args args = batch_args(&batch, task, 0, (index_range){0, uniform});
  adjust_mask(task, &args);
  // ALiBi's usual slopes: a geometric sequence that ends at 1/256.
  for (int64_t head = 0, heads = args.q.shape[1]; args.alibi_slopes.dtype && head < heads; head++)
    ref_set(&args.alibi_slopes, 0, head, exp2(-8 * (double)(head + 1) / (double)heads));
  batch_fill_layout(&batch, task);
  attention_batch_free(&batch);
}

const workload attention_workload = {
    .name = "attention",
    .summary = "softmax(q k^T / sqrt(head_dim)) v, forward or backward",
    .axes = AXES,
    .variants = ATTENTION_VARIANTS,
    .baseline = "naive",
    .complete = complete,
    .c_function = "anydim_attention, or anydim_attention_backward",
    .describe = describe,
    .adjust_inputs = adjust_inputs,
    .expect = attention_expect,
    .fingerprint = attention_fingerprint,
};
