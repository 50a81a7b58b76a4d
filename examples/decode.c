// Decoding with a KV cache: two sequences of different lengths, a token at a time, with query heads that share keys.
#include <anydim/anydim.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 2, HEADS = 8, KV_HEADS = 2, DIM = 72, CAPACITY = 512, STEPS = 4 };

// The cache is stored a token at a time, so that appending is one copy. Strides tell the library so.
static float k_cache[BATCH][CAPACITY][KV_HEADS][DIM], v_cache[BATCH][CAPACITY][KV_HEADS][DIM];
static int32_t lengths[BATCH];
static float q[BATCH][HEADS][DIM], out[BATCH][HEADS][DIM];

static void check(anydim_status status) {
  if (status == ANYDIM_OK) return;
  fprintf(stderr, "%s\n", anydim_last_error());
  exit(1);
}

// Stands in for a model's projections. Each value is its token's position, and each query matches its own key far
// better than any other, so the output should be the position of the newest token.
static void append_token(int b) {
  const int position = lengths[b]++;
  for (int d = 0; d < DIM; d++) {
    const float feature = 3 * sinf((float)((position + 1) * (d + 1) * (d + 2)));
    for (int h = 0; h < HEADS; h++) q[b][h][d] = feature;
    for (int h = 0; h < KV_HEADS; h++) {
      k_cache[b][position][h][d] = feature;
      v_cache[b][position][h][d] = (float)position;
    }
  }
}

int main(void) {
  anydim_context *cpu;
  check(anydim_context_create("cpu", NULL, &cpu));

  const int64_t q_shape[] = {BATCH, HEADS, 1, DIM}, cache_shape[] = {BATCH, KV_HEADS, CAPACITY, DIM};
  const int64_t cache_strides[] = {CAPACITY * KV_HEADS * DIM, DIM, KV_HEADS * DIM, 1};
  anydim_attention_args args = ANYDIM_ATTENTION_ARGS_INIT;
  args.q = anydim_tensor_dense(q, ANYDIM_F32, 4, q_shape);
  args.k = anydim_tensor_strided(k_cache, ANYDIM_F32, 4, cache_shape, cache_strides);
  args.v = anydim_tensor_strided(v_cache, ANYDIM_F32, 4, cache_shape, cache_strides);
  args.out = anydim_tensor_dense(out, ANYDIM_F32, 4, q_shape);
  args.kv_lengths = anydim_tensor_dense(lengths, ANYDIM_I32, 1, (int64_t[]){BATCH});
  args.causal = true;
  args.align = ANYDIM_ALIGN_END; // The query is the newest token. At the start, it would see only the first.

  const int prompt_lengths[BATCH] = {100, 7};
  for (int b = 0; b < BATCH; b++)
    while (lengths[b] < prompt_lengths[b]) append_token(b);

  // The arguments never change: only the memory that they point to does.
  bool right = true;
  for (int step = 0; step < STEPS; step++) {
    for (int b = 0; b < BATCH; b++) append_token(b);
    check(anydim_attention(cpu, &args));
    for (int b = 0; b < BATCH; b++) {
      printf("sequence %d, token %3d: %7.3f\n", b, lengths[b] - 1, out[b][0][0]);
      right &= fabsf(out[b][0][0] - (float)(lengths[b] - 1)) < 0.01f;
    }
  }
  anydim_context_destroy(cpu);
  return right ? 0 : 1;
}
