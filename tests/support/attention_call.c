// Lays a call's tensors out in one block.
#include "support/attention_call.h"

#include <stdlib.h>

#include "reference/accuracy.h"
#include "reference/attention.h"
#include "reference/element.h"
#include "reference/random.h"
#include "support/testing.h"

void attention_call_describe(attention_call *call, attention_shape s) {
  *call = (attention_call){.forward = ANYDIM_ATTENTION_ARGS_INIT, .backward = ANYDIM_ATTENTION_BACKWARD_ARGS_INIT};
  anydim_attention_args *f = &call->forward;
  anydim_attention_backward_args *g = &call->backward;
  g->forward = f;
  f->q = g->grad_q = anydim_tensor_dense(NULL, ANYDIM_F32, 4, (int64_t[]){s.batch, s.heads, s.seq, s.head_dim});
  f->k = g->grad_k = anydim_tensor_dense(NULL, ANYDIM_F32, 4, (int64_t[]){s.batch, s.kv_heads, s.kv_seq, s.head_dim});
  f->v = g->grad_v = anydim_tensor_dense(NULL, ANYDIM_F32, 4, (int64_t[]){s.batch, s.kv_heads, s.kv_seq, s.value_dim});
  f->out = g->grad_out = anydim_tensor_dense(NULL, ANYDIM_F32, 4, (int64_t[]){s.batch, s.heads, s.seq, s.value_dim});
  f->lse = anydim_tensor_dense(NULL, ANYDIM_F32, 3, f->out.shape);
  call->mask = anydim_tensor_dense(NULL, ANYDIM_F32, 4, (int64_t[]){s.batch, s.heads, s.seq, s.kv_seq});
  call->grad_mask = call->mask;
}

static size_t bytes_of(const anydim_tensor *tensor) {
  return (size_t)(ref_row_count(tensor) * ref_row_width(tensor)) * sizeof(float);
}

attention_call *attention_call_create(attention_shape shape) {
  attention_call *call = malloc(sizeof *call);
  if (!call) abort();
  attention_call_describe(call, shape);
  anydim_attention_args *f = &call->forward;
  anydim_attention_backward_args *g = &call->backward;
  anydim_tensor *const tensors[] = {&f->q,      &f->k,      &f->v,      &f->out,     &f->lse,         &g->grad_out,
                                    &g->grad_q, &g->grad_k, &g->grad_v, &call->mask, &call->grad_mask};
  for (size_t i = 0; i < COUNT_OF(tensors); i++) call->bytes += bytes_of(tensors[i]);
  call->memory = malloc(call->bytes);
  if (!call->memory) abort();
  char *next = call->memory;
  for (size_t i = 0; i < COUNT_OF(tensors); i++) {
    tensors[i]->data = next;
    next += bytes_of(tensors[i]);
    ref_fill_normal(tensors[i], i, 0, 1);
  }
  return call;
}

void attention_call_destroy(attention_call *call) {
  if (call) free(call->memory);
  free(call);
}

double attention_error(const anydim_attention_args *args) {
  const int64_t rows = ref_row_count(&args->out);
  ref_row_norms *norms = calloc((size_t)rows, sizeof *norms);
  if (!norms) abort();
  for (int64_t row = 0; row < rows; row++) {
    double want[ANYDIM_MAX_HEAD_DIM];
    const double squared_terms = ref_attention_row(args, row, want, NULL);
    norms[row] = ref_compare_row(&args->out, row, want, squared_terms);
  }
  const double error = ref_worst_error(norms, rows, NULL);
  free(norms);
  return error;
}
