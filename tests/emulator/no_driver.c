// Without a working driver a GPU is refused with the reason, and the CPU still works. Each run of this program finds
// something else under the driver's name.
// usage: no_driver DEVICE STATUS TEXT
#include <stdio.h>
#include <string.h>

#include <anydim/anydim.h>

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  anydim_context *context;
  const char *status = anydim_status_name(anydim_context_create(argv[1], NULL, &context));
  printf("%s: %s\n", status, anydim_last_error());
  if (context || strcmp(status, argv[2]) != 0 || !strstr(anydim_last_error(), argv[3])) return 1;

  float x[] = {1, 2, 3}, total = 0;
  anydim_sum_args args = ANYDIM_SUM_ARGS_INIT;
  args.x = anydim_tensor_dense(x, ANYDIM_F32, 1, (int64_t[]){3});
  args.out = anydim_tensor_dense(&total, ANYDIM_F32, 1, (int64_t[]){1});
  const bool ran = anydim_context_create("cpu", NULL, &context) == ANYDIM_OK && anydim_sum(context, &args) == ANYDIM_OK;
  anydim_context_destroy(context);
  return !ran || total != 6;
}
