// One call of causal attention, at a head dim that nothing divides.
#include <anydim/anydim.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEADS = 4, SEQ = 256, DIM = 107 };

static float q[HEADS][SEQ][DIM], k[HEADS][SEQ][DIM], v[HEADS][SEQ][DIM], out[HEADS][SEQ][DIM];

static void check(anydim_status status) {
  if (status == ANYDIM_OK) return;
  fprintf(stderr, "%s\n", anydim_last_error());
  exit(1);
}

int main(void) {
  // All keys are alike, so query i averages the values 0..i that it may see, which makes i / 2.
  for (int h = 0; h < HEADS; h++)
    for (int i = 0; i < SEQ; i++)
      for (int d = 0; d < DIM; d++) {
        q[h][i][d] = sinf((float)(h + i + d));
        k[h][i][d] = cosf((float)d);
        v[h][i][d] = (float)i;
      }

  anydim_context *cpu;
  check(anydim_context_create("cpu", NULL, &cpu));

  const int64_t shape[] = {1, HEADS, SEQ, DIM};
  anydim_attention_args args = ANYDIM_ATTENTION_ARGS_INIT;
  args.q = anydim_tensor_dense(q, ANYDIM_F32, 4, shape);
  args.k = anydim_tensor_dense(k, ANYDIM_F32, 4, shape);
  args.v = anydim_tensor_dense(v, ANYDIM_F32, 4, shape);
  args.out = anydim_tensor_dense(out, ANYDIM_F32, 4, shape);
  args.causal = true;
  check(anydim_attention(cpu, &args));
  anydim_context_destroy(cpu);

  printf("query 100 gives %.3f, and should give 50\n", out[0][100][0]);
  return fabsf(out[0][100][0] - 50) < 1e-3f ? 0 : 1;
}
