// Allocation that does not fail.
#include "base/memory.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *allocated(void *pointer) {
  if (pointer) return pointer;
  fputs("anydim: out of memory\n", stderr);
  exit(STATUS_FAILED);
}

void *allocate(size_t count, size_t element_bytes) { return allocated(calloc(count ? count : 1, element_bytes)); }

void *reallocate(void *elements, size_t count, size_t element_bytes) {
  return allocated(reallocarray(elements, count ? count : 1, element_bytes));
}

char *string_copy(const char *string) { return allocated(strdup(string)); }

char *string_format(const char *format, ...) {
  char *string = NULL;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&string, format, arguments);
  va_end(arguments);
  return allocated(length < 0 ? NULL : string);
}

static void *allocate_json(size_t bytes) { return allocated(malloc(bytes ? bytes : 1)); }

void memory_check_json(void) { json_set_alloc_funcs(allocate_json, free); }
