// Reads the names of implementations, and says which workloads each can run.
#include "workers/implementation.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

// Peers by their fixed names. One that names a workload does only that one.
static const struct peer_name {
  const char *name;
  implementation_kind kind;
  const char *only_workload, *help;
} PEER_NAMES[] = {
    {"blas", IMPLEMENTATION_BLAS, NULL, "the first that is found of MKL, OpenBLAS, BLIS and oneDNN"},
    {"blas:mkl", IMPLEMENTATION_BLAS, NULL, "Intel's MKL, in f32"},
    {"blas:openblas", IMPLEMENTATION_BLAS, NULL, "OpenBLAS, in f32"},
    {"blas:blis", IMPLEMENTATION_BLAS, NULL, "BLIS, in f32"},
    {"blas:onednn", IMPLEMENTATION_BLAS, NULL, "oneDNN's matmul primitive"},
    {"torch", IMPLEMENTATION_TORCH, NULL, "PyTorch, choosing its own kernel"},
    {"torch:compile", IMPLEMENTATION_TORCH, NULL, "PyTorch, through torch.compile"},
    {"torch:flash", IMPLEMENTATION_TORCH, "attention", "PyTorch, held to its flash back end"},
    {"torch:efficient", IMPLEMENTATION_TORCH, "attention", "PyTorch, held to its memory-efficient back end"},
    {"torch:cudnn", IMPLEMENTATION_TORCH, "attention", "PyTorch, held to its cuDNN back end"},
    {"torch:math", IMPLEMENTATION_TORCH, "attention", "PyTorch, held to its unfused back end"},
    {"torch:padded", IMPLEMENTATION_TORCH, "attention", "PyTorch, on sequences padded to the longest, with a mask"},
    {"torch:loop", IMPLEMENTATION_TORCH, "attention", "PyTorch, with a call for each sequence"},
    {"torch:varlen", IMPLEMENTATION_TORCH, "attention", "PyTorch's varlen_attn, on a GPU"},
};

const char *implementation_peer_at(size_t index) {
  return index < COUNT_OF(PEER_NAMES) ? PEER_NAMES[index].name : NULL;
}

static const struct peer_name *find_peer(const char *name) {
  for (size_t i = 0; i < COUNT_OF(PEER_NAMES); i++)
    if (strcmp(PEER_NAMES[i].name, name) == 0) return &PEER_NAMES[i];
  return NULL;
}

static const variant *find_variant(const char *name) {
  for (int i = 0; workload_at(i); i++) {
    const variant *found = workload_variant(workload_at(i), name);
    if (found) return found;
  }
  return NULL;
}

// What follows `prefix` in `text`, or NULL if that starts otherwise.
static const char *after(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool refuse_unknown(const char *name) {
  suggestion nearest = {.typed = name};
  for (size_t i = 0; i < COUNT_OF(PEER_NAMES); i++) suggestion_consider(&nearest, PEER_NAMES[i].name);
  for (int i = 0; workload_at(i); i++)
    for (const variant *row = workload_at(i)->variants; row->name; row++) suggestion_consider(&nearest, row->name);
  const char *hint = suggestion_hint(&nearest);
  return error_set("no implementation is named '%s'%s", name,
                   hint[0] ? hint : "; `anydim bench WORKLOAD --help` lists them");
}

static bool parse_name(const char *name, implementation *impl) {
  const struct peer_name *peer = find_peer(name);
  const char *folder = after(name, "anydim@"), *library = after(name, "blas:"), *file = after(name, "python:");
  const char *colon = strchr(name, ':');
  if (peer || (library && (strchr(library, '/') || strstr(library, ".so")))) {
    impl->kind = peer ? peer->kind : IMPLEMENTATION_BLAS;
    impl->variant = impl->kind == IMPLEMENTATION_BLAS ? "blas" : NULL;
    impl->argument = string_copy(colon ? colon + 1 : "");
  } else if (folder) {
    if (!*folder) return error_set("'anydim@' names no build folder");
    impl->kind = IMPLEMENTATION_OTHER_BUILD;
    impl->variant = "anydim";
    impl->argument = string_copy(folder);
  } else if (file || after(name, "c:")) {
    const char *function = strrchr(name, ':');
    if (function <= colon + 1 || !function[1])
      return error_set("'%s' is not %s", name, file ? "python:FILE.py:FUNCTION" : "c:LIBRARY.so:FUNCTION");
    impl->kind = file ? IMPLEMENTATION_PYTHON : IMPLEMENTATION_C;
    impl->variant = file ? NULL : "anydim";
    impl->argument = string_format("%.*s", (int)(function - colon - 1), colon + 1);
    impl->function = string_copy(function + 1);
  } else if (find_variant(name)) {
    impl->kind = IMPLEMENTATION_BUILT_IN;
    impl->variant = find_variant(name)->name;
  } else {
    return refuse_unknown(name);
  }
  return true;
}

bool implementation_parse(const char *text, implementation *impl) {
  *impl = (implementation){0};
  json_t *as_json = json_string(text);
  if (!as_json) return error_set("the name of an implementation is not valid UTF-8");
  json_decref(as_json);

  // A path may hold '=' too, so a label is only what comes before any ':' or '@'.
  const size_t label_length = strcspn(text, "=:@");
  const bool has_label = text[label_length] == '=';
  if (has_label && label_length == 0) return error_set("'%s' has an empty label", text);
  const char *name = has_label ? text + label_length + 1 : text;
  if (!parse_name(name, impl)) return false;
  impl->name = string_copy(name);
  impl->label = has_label ? string_format("%.*s", (int)label_length, text) : string_copy(name);
  if (!impl->argument) impl->argument = string_copy("");
  if (!impl->function) impl->function = string_copy("");
  return true;
}

void implementation_free(implementation *impl) {
  free(impl->label);
  free(impl->name);
  free(impl->argument);
  free(impl->function);
  *impl = (implementation){0};
}

static bool peer_fits(const struct peer_name *peer, const workload *work) {
  if (peer->kind == IMPLEMENTATION_BLAS) return workload_variant(work, "blas") != NULL;
  return !peer->only_workload || strcmp(peer->only_workload, work->name) == 0;
}

json_t *implementation_names(const workload *work) {
  json_t *names = json_object();
  for (const variant *row = work->variants; row->name; row++)
    if (!find_peer(row->name)) json_object_set_new(names, row->name, json_string(row->help));
  for (const struct peer_name *peer = PEER_NAMES; peer < PEER_NAMES + COUNT_OF(PEER_NAMES); peer++)
    if (peer_fits(peer, work)) json_object_set_new(names, peer->name, json_string(peer->help));
  if (workload_variant(work, "blas"))
    json_object_set_new(names, "blas:/PATH/TO/LIBRARY.so",
                        json_string("any library with CBLAS's or oneDNN's interface"));
  json_object_set_new(names, "python:FILE.py:FUNCTION", json_string("your function of PyTorch tensors"));
  if (work->c_function)
    json_object_set_new(names, "c:LIBRARY.so:FUNCTION",
                        json_sprintf("your C or CUDA function, with the signature of %s", work->c_function));
  json_object_set_new(names, "anydim@DIR", json_string("the library of another build folder"));
  return names;
}

bool implementation_fits(const implementation *impl, const workload *work) {
  const struct peer_name *peer = find_peer(impl->name);
  const bool has_variant = !impl->variant || workload_variant(work, impl->variant);
  if (peer ? peer_fits(peer, work) : impl->kind == IMPLEMENTATION_C ? work->c_function != NULL : has_variant)
    return true;

  json_t *names = implementation_names(work), *help;
  text_buffer list = {0};
  const char *name;
  json_object_foreach (names, name, help) text_printf(&list, "%s%s", list.length ? ", " : "", name);
  error_set("'%s' does not implement %s, which has %s", impl->name, work->name, text_string(&list));
  text_free(&list);
  json_decref(names);
  return false;
}
