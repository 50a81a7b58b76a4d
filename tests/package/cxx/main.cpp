// The headers serve C++ too, with the same defaults.
#include <anydim/anydim.h>

int main() {
  const int64_t shape[] = {1, 1, 2, 1};
  const float zeros[] = {0, 0}, values[] = {1, 3};
  float out[2] = {};
  anydim_attention_args args = ANYDIM_ATTENTION_ARGS_INIT;
  args.q = args.k = anydim_tensor_dense(zeros, ANYDIM_F32, 4, shape);
  args.v = anydim_tensor_dense(values, ANYDIM_F32, 4, shape);
  args.out = anydim_tensor_dense(out, ANYDIM_F32, 4, shape);

  anydim_context *cpu;
  const bool ran =
      anydim_context_create("cpu", nullptr, &cpu) == ANYDIM_OK && anydim_attention(cpu, &args) == ANYDIM_OK;
  anydim_context_destroy(cpu);
  // With a window of 0 in place of -1, each query would see one value, and not their mean.
  return !(ran && out[0] == 2 && out[1] == 2 && args.scale != args.scale);
}
