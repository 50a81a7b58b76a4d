// Finds a BLAS, and calls it through the CBLAS interface with 32-bit integers.
#include "workloads/blas.h"

#include "base/memory.h"
#include "base/symbols.h"
#include "base/text.h"
#include "workloads/views.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct library_files {
  const char *name, *files[4];
} LIBRARIES[] = {
    {"mkl", {"libmkl_rt.so.3", "libmkl_rt.so.2", "libmkl_rt.so"}},
    {"openblas",
     {"libopenblas.so.0", "libopenblas.so", "python3*/site-packages/scipy_openblas32/lib/libscipy_openblas.so"}},
    {"blis", {"libblis.so.4", "libblis-mt.so.4", "libblis.so"}},
    {"onednn", {"libdnnl.so.3"}},
};

enum { ROW_MAJOR = 101, NOT_TRANSPOSED = 111, TRANSPOSED = 112 };

static struct {
  char name[32];
  bool is_onednn;
  void (*gemm)(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float *a, int lda,
               const float *b, int ldb, float beta, float *c, int ldc);
  // The other two are optional, and faster where they apply.
  void (*gemv)(int order, int transpose, int rows, int columns, float alpha, const float *a, int lda, const float *x,
               int incx, float beta, float *y, int incy);
  void (*gemm_batch)(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float *a,
                     int lda, int stride_a, const float *b, int ldb, int stride_b, float beta, float *c, int ldc,
                     int stride_c, int count);
} opened;

// OpenBLAS's wheel has a prefix on every name.
static bool load_blas_function(void *library, const char *name, void *pointer) {
  char *prefixed = string_format("scipy_%s", name);
  const bool found = load_function(library, name, pointer) || load_function(library, prefixed, pointer);
  free(prefixed);
  return found;
}

// Whatever the library says of itself, to be freed.
static char *cblas_version(void *library) {
  void (*mkl_version)(char *text, int capacity);
  const char *(*version)(void);
  char text[256] = "unknown";
  if (load_blas_function(library, "MKL_Get_Version_String", &mkl_version)) {
    mkl_version(text, sizeof text - 1);
    load_blas_function(library, "cblas_sgemm_batch_strided", &opened.gemm_batch);
  } else if (load_blas_function(library, "openblas_get_config", &version) ||
             load_blas_function(library, "bli_info_get_version_str", &version)) {
    snprintf(text, sizeof text, "%s", version());
  }
  size_t length = strlen(text);
  while (length > 0 && text[length - 1] == ' ') length--;
  return string_format("%.*s", (int)length, text);
}

static json_t *open_file(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    error_set("%s", dlerror());
    return NULL;
  }
  char *version = onednn_open(library);
  opened.is_onednn = version != NULL;
  if (!opened.is_onednn && !load_blas_function(library, "cblas_sgemm", &opened.gemm)) {
    error_set("%s has no cblas_sgemm, and is not oneDNN 3", path);
    return NULL;
  }
  load_blas_function(library, "cblas_sgemv", &opened.gemv);
  if (!version) version = cblas_version(library);
  snprintf(opened.name, sizeof opened.name, "%s", name);

  struct link_map *loaded = NULL;
  dlinfo(library, RTLD_DI_LINKMAP, &loaded);
  json_t *peer = json_pack("{ss so? so?}", "library", name, "version", json_string(version), "path",
                           json_string(loaded ? loaded->l_name : path));
  free(version);
  return peer;
}

// `file` may be a pattern.
static json_t *open_under(const char *prefix, const char *file, const char *name) {
  text_buffer pattern = {0};
  for (const char *at = prefix; *at; at++) text_printf(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
  text_printf(&pattern, "/lib/%s", file);
  glob_t found = {0};
  json_t *peer = glob(text_string(&pattern), 0, NULL, &found) == 0 ? open_file(found.gl_pathv[0], name) : NULL;
  globfree(&found);
  text_free(&pattern);
  return peer;
}

// Under `prefix`, or if that is NULL wherever the loader looks.
static json_t *open_first(const char *name, const char *prefix) {
  json_t *peer = NULL;
  for (const struct library_files *known = LIBRARIES; known < LIBRARIES + COUNT_OF(LIBRARIES); known++) {
    if (*name && strcmp(name, known->name) != 0) continue;
    for (const char *const *file = known->files; !peer && *file; file++) {
      if (prefix)
        peer = open_under(prefix, *file, known->name);
      else if (!strchr(*file, '/'))
        peer = open_file(*file, known->name);
    }
  }
  return peer;
}

json_t *blas_open(const char *name, const char *prefix) {
  if (strchr(name, '/') || strstr(name, ".so")) return open_file(name, "blas");
  json_t *peer = prefix ? open_first(name, prefix) : NULL;
  if (!peer) peer = open_first(name, NULL);
  const char *remedy = strcmp(name, "blis") == 0 ? "install it" : "run `make peers`"; // which has all but BLIS
  if (!peer) error_set("%s was not found: %s, or give its path as blas:/PATH", *name ? name : "a BLAS", remedy);
  return peer;
}

// A batch of matrices, as CBLAS takes them.
typedef struct matrices {
  float *data;
  int transpose, leading;
  int64_t batch_stride; // from one to the next
} matrices;

typedef struct product {
  matrices a, b, d;
  int m, n, k, count;
} product;

static matrices matrices_of(const anydim_tensor *tensor) {
  const int last = tensor->rank - 1;
  const bool is_transposed = tensor->strides[last] != 1 || tensor->strides[last - 1] < tensor->shape[last];
  return (matrices){tensor->data, is_transposed ? TRANSPOSED : NOT_TRANSPOSED,
                    (int)tensor->strides[is_transposed ? last : last - 1], tensor->rank > 2 ? tensor->strides[0] : 0};
}

static anydim_status run_gemm(anydim_context *context, const void *args) {
  (void)context;
  const product *p = args;
  for (int i = 0; i < p->count; i++)
    opened.gemm(ROW_MAJOR, p->a.transpose, p->b.transpose, p->m, p->n, p->k, 1, p->a.data + i * p->a.batch_stride,
                p->a.leading, p->b.data + i * p->b.batch_stride, p->b.leading, 0, p->d.data + i * p->d.batch_stride,
                p->d.leading);
  return ANYDIM_OK;
}

static anydim_status run_gemm_batch(anydim_context *context, const void *args) {
  (void)context;
  const product *p = args;
  opened.gemm_batch(ROW_MAJOR, p->a.transpose, p->b.transpose, p->m, p->n, p->k, 1, p->a.data, p->a.leading,
                    (int)p->a.batch_stride, p->b.data, p->b.leading, (int)p->b.batch_stride, 0, p->d.data, p->d.leading,
                    (int)p->d.batch_stride, p->count);
  return ANYDIM_OK;
}

// With m = 1, d = bᵀ·a; with n = 1, d = a·b. Either way the vectors have no gaps.
static anydim_status run_gemv(anydim_context *context, const void *args) {
  (void)context;
  const product *p = args;
  const matrices *matrix = p->m == 1 ? &p->b : &p->a, *vector = p->m == 1 ? &p->a : &p->b;
  const int outputs = p->m == 1 ? p->n : p->m;
  const bool sums_along_rows = (matrix->transpose == TRANSPOSED) == (p->m == 1);
  for (int i = 0; i < p->count; i++)
    opened.gemv(ROW_MAJOR, sums_along_rows ? NOT_TRANSPOSED : TRANSPOSED, sums_along_rows ? outputs : p->k,
                sums_along_rows ? p->k : outputs, 1, matrix->data + i * matrix->batch_stride, matrix->leading,
                vector->data + i * vector->batch_stride, 1, 0, p->d.data + i * p->d.batch_stride, 1);
  return ANYDIM_OK;
}

void program_blas_product(program *calls, anydim_tensor a, anydim_tensor b, anydim_tensor d) {
  if (program_is_on_gpu(calls)) {
    program_fail(calls, ANYDIM_UNSUPPORTED, "a BLAS runs on the CPU: `torch` measures a GPU's own GEMM");
    return;
  }
  if (opened.is_onednn) {
    program_onednn_product(calls, a, b, d);
    return;
  }
  if (a.dtype != ANYDIM_F32)
    program_fail(calls, ANYDIM_UNSUPPORTED, "CBLAS has no product in %s", anydim_dtype_name(a.dtype));
  const product call = {matrices_of(&a),
                        matrices_of(&b),
                        matrices_of(&d),
                        (int)d.shape[d.rank - 2],
                        (int)d.shape[d.rank - 1],
                        (int)a.shape[a.rank - 1],
                        d.rank > 2 ? (int)d.shape[0] : 1};
  const bool is_vector = opened.gemv && (call.m == 1 || call.n == 1);
  const bool is_batch = !is_vector && opened.gemm_batch && call.count > 1 && call.a.batch_stride > 0 &&
                        view_elements(&a) + view_elements(&b) + view_elements(&d) < INT_MAX;
  anydim_call_info info = {.launches = is_batch ? 1 : call.count};
  snprintf(info.kernel, sizeof info.kernel, "%s:%s", opened.name,
           is_vector  ? "cblas_sgemv"
           : is_batch ? "cblas_sgemm_batch_strided"
                      : "cblas_sgemm");
  program_add_foreign(calls,
                      is_vector  ? run_gemv
                      : is_batch ? run_gemm_batch
                                 : run_gemm,
                      program_keep(calls, &call, sizeof call), &info);
}
