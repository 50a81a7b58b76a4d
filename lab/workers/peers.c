// Looks for peers, without loading any of them into this process.
#include "workers/peers.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/process.h"

#include <stdlib.h>
#include <string.h>

char *peers_folder(void) {
  const char *named = getenv("ANYDIM_PEERS");
  if (named && *named) return string_copy(named);
  char *command = process_own_path();
  if (!command) return NULL;
  // From PREFIX/bin/anydim, where the prefix is CHECKOUT/build or an environment that pip or CMake installed into.
  for (int i = 0; i < 2 && strrchr(command, '/'); i++) *strrchr(command, '/') = '\0';
  const char *last = strrchr(command, '/');
  char *folder = string_format("%.*s/.peers", last ? (int)(last - command) : 0, command);
  const bool has_peers = folder_exists(folder);
  free(has_peers ? command : folder);
  return has_peers ? folder : command;
}

static bool has_torch(const char *python) {
  // The working folder is taken off the path, as the worker takes it.
  static const char SCRIPT[] = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util; "
                               "sys.exit(importlib.util.find_spec('torch') is None)";
  const process_options options = {.argv = (const char *const[]){python, "-c", SCRIPT, NULL}};
  text_buffer ignored = {0};
  const int status = process_run(&options, &ignored, &ignored);
  text_free(&ignored);
  return status == 0 || (status > 0 && error_set("%s has no PyTorch", python));
}

char *peers_find_python(const char *named) {
  if (!named) named = getenv("ANYDIM_PYTHON");
  if (named && *named) return has_torch(named) ? string_copy(named) : NULL;

  char *folder = peers_folder(), *python = folder ? string_format("%s/bin/python", folder) : NULL;
  free(folder);
  if (python && has_torch(python)) return python;
  free(python);
  if (has_torch("python3")) return string_copy("python3");
  error_set("PyTorch was not found: install it (in a checkout, run `make peers`), or name an interpreter that has it "
            "with --python");
  return NULL;
}

char *peers_find_build(const char *build_folder) {
  static const char *const PLACES[] = {"lib", ".", "build/lib", "lib64"};
  for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
    char *place = string_format("%s/%s", build_folder, PLACES[i]), *library = string_format("%s/libanydim.so.0", place);
    char *folder = file_exists(library) ? realpath(place, NULL) : NULL;
    free(library);
    free(place);
    if (!folder) continue;
    if (!strpbrk(folder, ":;$")) return folder;
    error_set("the loader cannot be pointed at %s, because of the ':', ';' or '$' in it", folder);
    free(folder);
    return NULL;
  }
  error_set("%s is not a build folder of anydim: it has no lib/libanydim.so.0", build_folder);
  return NULL;
}
