// A dense f32 attention call in host memory, for the tests that are about something other than its answer.
#ifndef TESTS_SUPPORT_ATTENTION_CALL_H
#define TESTS_SUPPORT_ATTENTION_CALL_H

#include <anydim/attention.h>

typedef struct attention_shape {
  int64_t batch, heads, kv_heads, seq, kv_seq, head_dim, value_dim;
} attention_shape;

typedef struct attention_call {
  anydim_attention_args forward;           ///< With an lse, and no other option.
  anydim_attention_backward_args backward; ///< With grad_q, grad_k and grad_v.
  anydim_tensor mask, grad_mask;           ///< [B, Hq, Lq, Lk], for a test that wants them.
  char *memory;                            ///< Holds every tensor. All are standard normal, the outputs too.
  size_t bytes;
} attention_call;

attention_call *attention_call_create(attention_shape shape);
void attention_call_destroy(attention_call *call);

/// The same tensors with no memory, as a query takes them.
void attention_call_describe(attention_call *call, attention_shape shape);

/// The worst row error of the output, as it stands.
double attention_error(const anydim_attention_args *args);

#endif
