// A libanydim whose attention goes wrong in a different way at each head dim. All else comes from the real library.
#include <anydim/anydim.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  ZEROS = 21,
  LAST_ROW,
  UNWRITTEN,
  NOT_A_NUMBER,
  DROPS_LAST_KEY,
  WRONG_SCALE,
  ONLY_ONCE,
  SLIGHTLY_OFF,
  WRONG_WHEN_LONG
};
enum { CRASHES = 31, EXITS, KILLED, WRITES_INPUT, PRINTS, HANGS };

anydim_status anydim_attention(anydim_context *context, const anydim_attention_args *given) {
  anydim_status (*real)(anydim_context *, const anydim_attention_args *);
  *(void **)&real = dlsym(RTLD_NEXT, "anydim_attention");
  static int calls_of_only_once;
  anydim_attention_args args = *given;
  const int64_t dim = args.q.shape[3], count = args.out.shape[0] * args.out.strides[0];
  float *out = args.out.data, *middle = out + (dim == UNWRITTEN || dim == NOT_A_NUMBER ? count / 2 + 35 * dim + 5 : 0);
  const float before = *middle;

  switch (dim) {
  case DROPS_LAST_KEY: args.k.shape[2] = --args.v.shape[2]; break;
  case WRONG_SCALE: args.scale *= 0.98f; break;
  case WRONG_WHEN_LONG: args.causal = args.q.shape[2] > 100; break;
  case ONLY_ONCE:
    if (calls_of_only_once++ > 0) return ANYDIM_OK;
    break;
  case CRASHES: fputs("the last words\n", stderr), abort();
  case EXITS: _exit(7);
  case KILLED: raise(SIGKILL); break;
  case WRITES_INPUT: *(float *)args.k.data = 0; break;
  case PRINTS:
    for (int i = 0; i < 20000; i++) puts("{\"status\": \"failed\"}");
    break;
  case HANGS:
    fclose(fopen("hanging", "w"));
    for (;;) pause();
  default: break;
  }
  const anydim_status status = real(context, &args);
  if (dim == ZEROS) memset(out, 0, (size_t)count * sizeof *out);
  if (dim == LAST_ROW) out[count - 1] += 0.01f;
  if (dim == UNWRITTEN) *middle = before;
  if (dim == NOT_A_NUMBER) *middle = NAN;
  for (int64_t i = 0; dim == SLIGHTLY_OFF && i < count; i++) out[i] *= 1.0001f;
  return status;
}
