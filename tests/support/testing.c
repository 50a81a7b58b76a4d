// Contexts and assertions for the API tests.
#include "support/testing.h"

#include <string.h>

void check_status(anydim_status got, anydim_status want, const char *text, const char *file, int line) {
  const char *message = got == ANYDIM_OK ? "" : anydim_last_error();
  if (got == want && strstr(message, text)) return;
  print_error("expected %s \"%s\", got %s \"%s\"\n", anydim_status_name(want), text, anydim_status_name(got), message);
  _fail(file, line);
}

anydim_context *open_cpu(const char *isa, int64_t threads) {
  anydim_context_options options = ANYDIM_CONTEXT_OPTIONS_INIT;
  options.isa = isa;
  options.threads = threads;
  anydim_context *context;
  assert_ok(anydim_context_create("cpu", &options, &context));
  return context;
}

int set_up_cpu(void **state) {
  *state = open_cpu(NULL, 0);
  return 0;
}

int tear_down_cpu(void **state) {
  anydim_context_destroy(*state);
  return 0;
}
