// Functions of libraries that are opened at run time.
#ifndef LAB_BASE_SYMBOLS_H
#define LAB_BASE_SYMBOLS_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

// Looks a function up, and stores it, or NULL, in the function pointer at `pointer`. False if the library has none.
static inline bool load_function(void *library, const char *name, void *pointer) {
  void *function = dlsym(library, name);
  memcpy(pointer, (const void *)&function, sizeof function); // ISO C has no cast for this
  return function != NULL;
}

#endif
