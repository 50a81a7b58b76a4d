// Makes the tensors of an attention case.
#include <string.h>

#include "conformance/attention/problem.h"
#include "reference/attention.h"

static int64_t size_or(int64_t size, int64_t otherwise) { return size == EMPTY ? 0 : size ? size : otherwise; }

static attention_case with_defaults(attention_case c) {
  if (!c.kernel) c.kernel = c.q_offsets ? PACKED_KERNEL : PREFILL_KERNEL;
  c.batch = size_or(c.batch, 1);
  c.heads = size_or(c.heads, 2);
  c.kv_heads = size_or(c.kv_heads, c.heads);
  c.seq = size_or(c.seq, 37);
  c.kv_seq = size_or(c.kv_seq, c.seq);
  if (c.page_size) c.kv_seq = (c.kv_seq + c.page_size - 1) / c.page_size * c.page_size;
  c.head_dim = size_or(c.head_dim, 24);
  c.value_dim = size_or(c.value_dim, c.head_dim);
  if (!c.dtype) c.dtype = ANYDIM_F32;
  if (!c.q_dtype) c.q_dtype = c.dtype;
  if (!c.out_dtype) c.out_dtype = c.dtype;
  if (!c.grad_dtype) c.grad_dtype = c.dtype;
  if (!c.mask_axes) c.mask_axes = "bhqk";
  if (c.spread == 0) c.spread = 1;
  if (c.largest_logit == 0) c.largest_logit = fabs(c.logit_shift);
  if (c.without_lse || c.page_size) c.gradients = FORWARD_ONLY;
  if (!c.mask || c.mask == ANYDIM_BOOL) c.without_gradients |= GRAD_MASK;
  if (!c.sinks) c.without_gradients |= GRAD_SINKS;
  return c;
}

static int64_t query_batches(const attention_case *c) { return c->q_offsets ? 1 : c->batch; }

static anydim_tensor create_mask(conf_run *run, const attention_case *c) {
  const int64_t sizes[] = {query_batches(c), c->heads, c->seq, c->kv_seq};
  const int rank = (int)strlen(c->mask_axes);
  int64_t shape[4];
  for (int axis = 0; axis < rank; axis++) shape[axis] = c->mask_axes[axis] == '1' ? 1 : sizes[4 - rank + axis];
  return conf_input(run, "mask", c->mask, c->layout | c->mask_layout, rank, shape);
}

static anydim_tensor create_gradient(conf_run *run, const attention_case *c, const char *name, unsigned flag,
                                     const anydim_tensor *of) {
  if (c->without_gradients & flag) return (anydim_tensor){0};
  return conf_output(run, name, c->grad_dtype, c->layout | c->grad_layout, of->rank, of->shape);
}

static anydim_tensor create_vector(conf_run *run, const attention_case *c, const char *name, const int32_t *values,
                                   int64_t count) {
  if (!values) return (anydim_tensor){0};
  const anydim_tensor vector = conf_input(run, name, ANYDIM_I32, c->layout, 1, &count);
  for (int64_t i = 0; i < count; i++) ref_set(&vector, 0, i, values[i]);
  return vector;
}

// The pages that hold a sequence's keys are drawn from the pool. Its other entries are far outside.
static void create_block_table(conf_run *run, const attention_case *c, anydim_attention_args *f) {
  const int64_t pages = c->kv_seq / c->page_size;
  int64_t left = f->k.shape[0], *pool = conf_allocate(run, (size_t)left * sizeof *pool);
  for (int64_t page = 0; page < left; page++) pool[page] = page;
  f->block_table = conf_input(run, "block_table", ANYDIM_I32, c->layout, 2, (const int64_t[]){c->batch, pages});
  for (int64_t b = 0; b < c->batch; b++) {
    const ref_sequence own = ref_sequence_at(f, b);
    for (int64_t i = 0; i < pages; i++) {
      const bool is_used =
          own.start < own.length && own.start < (i + 1) * c->page_size && i * c->page_size < own.length;
      const int64_t drawn = ref_random_between(conf_random(run), 0, --left);
      ref_set(&f->block_table, b, i, is_used ? (double)pool[drawn] : i % 2 ? INT32_MAX : INT32_MIN);
      pool[drawn] = pool[left];
    }
  }
}

// The usual slopes, which fall from head to head to 2^-8, and are smaller in each later batch.
static anydim_tensor create_slopes(conf_run *run, const attention_case *c) {
  const int rank = (int)strlen(c->alibi_axes);
  const int64_t shape[] = {c->batch, c->heads};
  const anydim_tensor slopes = conf_input(run, "alibi_slopes", ANYDIM_F32, c->layout, rank, shape + 2 - rank);
  for (int64_t b = 0; b < ref_row_count(&slopes); b++)
    for (int64_t h = 0; h < c->heads; h++)
      ref_set(&slopes, b, h, exp2(-8 * (double)(h + 1) / (double)c->heads) / (double)(b + 1));
  return slopes;
}

static attention_problem *create_tensors(conf_run *run, const attention_case *c) {
  attention_problem *problem = conf_allocate(run, sizeof *problem);
  *problem = (attention_problem){*c, ANYDIM_ATTENTION_ARGS_INIT, ANYDIM_ATTENTION_BACKWARD_ARGS_INIT};
  const int64_t key_batches = c->page_size ? c->batch * c->kv_seq / c->page_size + 1 : c->kv_offsets ? 1 : c->batch;
  const int64_t keys = c->page_size ? c->page_size : c->kv_seq;
  const int64_t q_shape[] = {query_batches(c), c->heads, c->seq, c->head_dim};
  const int64_t k_shape[] = {key_batches, c->kv_heads, keys, c->head_dim};
  const int64_t v_shape[] = {key_batches, c->kv_heads, keys, c->value_dim};
  const int64_t out_shape[] = {query_batches(c), c->heads, c->seq, c->value_dim};

  anydim_attention_args *f = &problem->forward;
  f->q = conf_input(run, "q", c->q_dtype, c->layout | c->q_layout, 4, q_shape);
  f->k = conf_input(run, "k", c->dtype, c->layout | c->k_layout, 4, k_shape);
  f->v = conf_input(run, "v", c->dtype, c->layout | c->v_layout, 4, v_shape);
  f->out = conf_output(run, "out", c->out_dtype, c->layout | c->out_layout, 4, out_shape);
  if (!c->without_lse) f->lse = conf_output(run, "lse", ANYDIM_F32, c->layout | c->out_layout, 3, out_shape);
  if (c->mask) f->mask = create_mask(run, c);
  f->kv_lengths = create_vector(run, c, "kv_lengths", c->kv_lengths, c->batch);
  f->kv_starts = create_vector(run, c, "kv_starts", c->kv_starts, c->batch);
  f->q_offsets = create_vector(run, c, "q_offsets", c->q_offsets, c->batch + 1);
  f->kv_offsets =
      c->kv_offsets == c->q_offsets ? f->q_offsets : create_vector(run, c, "kv_offsets", c->kv_offsets, c->batch + 1);
  if (c->page_size) create_block_table(run, c, f);
  if (c->sinks) f->sinks = conf_input(run, "sinks", c->sinks, c->layout, 1, &c->heads);
  if (c->alibi_axes) f->alibi_slopes = create_slopes(run, c);
  if (c->scale) f->scale = *c->scale;
  if (c->window) {
    f->window_left = c->window[0];
    f->window_right = c->window[1];
  }
  f->softcap = c->softcap;
  f->causal = c->causal;
  f->align = c->align;
  f->offset = c->offset;
  f->dropout = c->dropout;
  f->seed = ref_random_bits(conf_random(run));
  if (c->gradients == FORWARD_ONLY) return problem;

  anydim_attention_backward_args *g = &problem->backward;
  g->grad_out = conf_input(run, "grad_out", c->out_dtype, c->layout | c->grad_out_layout, 4, out_shape);
  g->grad_q = create_gradient(run, c, "grad_q", GRAD_Q, &f->q);
  g->grad_k = create_gradient(run, c, "grad_k", GRAD_K, &f->k);
  g->grad_v = create_gradient(run, c, "grad_v", GRAD_V, &f->v);
  g->grad_mask = create_gradient(run, c, "grad_mask", GRAD_MASK, &f->mask);
  g->grad_sinks = create_gradient(run, c, "grad_sinks", GRAD_SINKS, &f->sinks);
  return problem;
}

// Gives the last key a logit of about 3 with the last query, so that it counts even among thousands of keys.
static void align_last_key(const attention_problem *problem, int64_t b) {
  const attention_case *c = &problem->is;
  const anydim_attention_args *f = &problem->forward;
  const ref_sequence own = ref_sequence_at(f, b);
  if (own.length == own.start || own.queries == 0 || c->heads == 0) return;
  double row[ANYDIM_MAX_HEAD_DIM];
  ref_load_row(&f->q, ref_query_row(f, b, c->heads - 1, own.queries - 1), row);
  for (int64_t d = 0; d < c->head_dim; d++) row[d] *= 3 / (sqrt((double)c->head_dim) * c->spread * c->spread);
  ref_store_row(&f->k, ref_key_row(f, b, c->kv_heads - 1, own.length - 1), row);
}

static void shift_logits(const attention_problem *problem) {
  const attention_case *c = &problem->is;
  const double root = sqrt(fabs(c->logit_shift) * sqrt((double)c->head_dim));
  const anydim_tensor q_last = ref_slice(&problem->forward.q, 3, c->head_dim - 1, 1);
  const anydim_tensor k_last = ref_slice(&problem->forward.k, 3, c->head_dim - 1, 1);
  ref_fill(&q_last, root);
  ref_fill(&k_last, copysign(root, c->logit_shift));
}

static void poison_rows(const anydim_tensor *tensor, const bool *is_used) {
  // If it is broadcast, an unused row shares its memory with a used one.
  if (!tensor->dtype || tensor->strides[0] == 0 || tensor->strides[2] == 0) return;
  double nans[ANYDIM_MAX_HEAD_DIM];
  for (int64_t d = 0; d < ref_row_width(tensor); d++) nans[d] = NAN;
  for (int64_t row = 0; row < ref_row_count(tensor); row++)
    if (!is_used[row]) ref_store_row(tensor, row, nans);
}

static void poison_unused_rows(conf_run *run, const attention_problem *problem) {
  const attention_case *c = &problem->is;
  const anydim_attention_args *f = &problem->forward;
  bool *queries = conf_allocate(run, (size_t)ref_row_count(&f->q)),
       *keys = conf_allocate(run, (size_t)ref_row_count(&f->k));
  for (int64_t b = 0; b < c->batch; b++) {
    const ref_sequence own = ref_sequence_at(f, b);
    for (int64_t h = 0; h < c->heads; h++)
      for (int64_t i = 0; i < own.queries; i++) queries[ref_query_row(f, b, h, i)] = true;
    for (int64_t h = 0; h < c->kv_heads; h++)
      for (int64_t j = own.start; j < own.length; j++) keys[ref_key_row(f, b, h, j)] = true;
  }
  poison_rows(&f->q, queries);
  poison_rows(&problem->backward.grad_out, queries);
  poison_rows(&f->k, keys);
  poison_rows(&f->v, keys);
}

attention_problem *attention_create(conf_run *run, const attention_case *description) {
  const attention_case c = with_defaults(*description);
  attention_problem *problem = create_tensors(run, &c);
  if (c.spread != 1) ref_fill_normal(&problem->forward.q, ref_random_bits(conf_random(run)), 0, c.spread);
  for (int64_t b = 0; b < c.batch; b++) align_last_key(problem, b);
  if (c.logit_shift != 0) shift_logits(problem);
  if (c.kv_lengths || c.kv_starts || c.kv_offsets || c.q_offsets) poison_unused_rows(run, problem);
  if (c.prepare) c.prepare(&problem->forward);
  return problem;
}

// Copies as much of `from` as `to` holds.
static void copy_start(const anydim_tensor *to, anydim_tensor from) {
  if (!to->dtype) return;
  memcpy(from.shape, to->shape, sizeof from.shape);
  ref_copy(to, &from);
}

static attention_case made_dense(attention_case c) {
  c.layout = c.q_layout = c.k_layout = c.v_layout = c.out_layout = CONF_DENSE;
  c.mask_layout = c.grad_out_layout = c.grad_layout = CONF_DENSE;
  return c;
}

attention_problem *attention_create_plain(conf_run *run, const attention_problem *original) {
  attention_case c = made_dense(original->is);
  c.kv_seq = 0;
  for (int64_t b = 0; b < c.batch; b++) {
    const int64_t length = ref_sequence_at(&original->forward, b).length;
    if (length > c.kv_seq) c.kv_seq = length;
  }

  attention_problem *plain = create_tensors(run, &c);
  plain->forward.seed = original->forward.seed;
  copy_start(&plain->forward.q, original->forward.q);
  copy_start(&plain->forward.k, original->forward.k);
  copy_start(&plain->forward.v, original->forward.v);
  copy_start(&plain->forward.mask, original->forward.mask);
  copy_start(&plain->forward.sinks, original->forward.sinks);
  copy_start(&plain->backward.grad_out, original->backward.grad_out);
  return plain;
}

anydim_tensor attention_queries_of(const anydim_attention_args *args, int64_t b, const anydim_tensor *tensor) {
  const ref_sequence own = ref_sequence_at(args, b);
  const anydim_tensor batch = ref_slice(tensor, 0, args->q_offsets.dtype ? 0 : b, 1);
  return ref_slice(&batch, 2, own.first_query, own.queries);
}

static void gather_keys(const anydim_tensor *to, const anydim_tensor *from, const anydim_attention_args *args,
                        int64_t b) {
  const int64_t start = ref_sequence_at(args, b).start, keys = to->shape[2];
  double values[ANYDIM_MAX_HEAD_DIM];
  for (int64_t head = 0; head < to->shape[1]; head++)
    for (int64_t j = 0; j < keys; j++) {
      ref_load_row(from, ref_key_row(args, b, head, start + j), values);
      ref_store_row(to, head * keys + j, values);
    }
}

attention_problem *attention_create_alone(conf_run *run, const attention_problem *original, int64_t b) {
  const anydim_attention_args *from = &original->forward;
  const ref_sequence own = ref_sequence_at(from, b);
  attention_case c = made_dense(original->is);
  c.kernel = CONF_ANY_KERNEL;
  c.batch = 1;
  c.seq = own.queries;
  c.kv_seq = own.length - own.start;
  c.kv_lengths = c.kv_lengths ? LENGTHS(INT32_MAX) : NULL;
  c.q_offsets = c.kv_offsets = c.kv_starts = NULL;
  c.page_size = 0;
  c.mask_axes = "bhqk";
  if (c.align != ANYDIM_ALIGN_END) c.offset -= own.start;
  if (c.align == ANYDIM_ALIGN_UNSET) c.align = ANYDIM_ALIGN_START;

  attention_problem *alone = create_tensors(run, &c);
  alone->is.kv_lengths = NULL; // It lasts no longer than this function.
  const anydim_attention_args *to = &alone->forward;
  copy_start(&to->q, attention_queries_of(from, b, &from->q));
  gather_keys(&to->k, &from->k, from, b);
  gather_keys(&to->v, &from->v, from, b);
  copy_start(&to->sinks, from->sinks);
  const anydim_tensor *slopes = &from->alibi_slopes;
  copy_start(&to->alibi_slopes, slopes->rank == 2 ? ref_slice(slopes, 0, b, 1) : *slopes);
  if (c.gradients != FORWARD_ONLY)
    copy_start(&alone->backward.grad_out, attention_queries_of(from, b, &original->backward.grad_out));
  if (!c.mask) return alone;
  const int64_t shape[] = {from->q.shape[0], c.heads, original->is.seq, original->is.kv_seq};
  const anydim_tensor whole = ref_broadcast(&from->mask, 4, shape), rows = attention_queries_of(from, b, &whole);
  copy_start(&to->mask, ref_slice(&rows, 3, own.first_key + own.start, c.kv_seq));
  return alone;
}
