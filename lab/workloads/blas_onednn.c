// oneDNN's matmul primitive, which is what frameworks call, and is faster than its dnnl_sgemm. The declarations follow
// the C API of version 3, whose handles are all opaque pointers.
#include "workloads/blas.h"

#include "base/memory.h"
#include "base/symbols.h"
#include "workloads/views.h"

#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 1, UNIMPLEMENTED = 3 };
enum { ENGINE_CPU = 1, STREAM_IN_ORDER = 1, QUERY_IMPLEMENTATION_NAME = 8, MOST_DIMS = 12 };
enum { ARGUMENT_SOURCE = 1, ARGUMENT_DESTINATION = 17, ARGUMENT_WEIGHTS = 33, ARGUMENT_COUNT = 3 };
static const int DATA_TYPES[] = {[ANYDIM_F16] = 1, [ANYDIM_BF16] = 2, [ANYDIM_F32] = 3};

typedef struct argument {
  int role;
  void *memory;
} argument;

static struct {
  const int *(*version)(void); // starts with major, minor and patch
  int (*engine_create)(void **engine, int kind, size_t index);
  int (*stream_create)(void **stream, void *engine, unsigned flags);
  int (*stream_wait)(void *stream);
  int (*layout_create)(void **layout, int rank, const int64_t *shape, int data_type, const int64_t *strides);
  int (*layout_destroy)(void *layout);
  int (*memory_create)(void **memory, const void *layout, void *engine, void *data);
  int (*memory_destroy)(void *memory);
  int (*plan_create)(void **plan, void *engine, const void *a, const void *b, const void *bias, const void *d,
                     const void *attributes);
  int (*plan_query)(const void *plan, int what, int index, void *result);
  int (*plan_destroy)(void *plan);
  int (*primitive_create)(void **primitive, const void *plan);
  int (*primitive_execute)(const void *primitive, void *stream, int count, const argument *arguments);
  int (*primitive_destroy)(void *primitive);
  void *engine, *stream;
} dnnl;

char *onednn_open(void *library) {
  const struct {
    const char *name;
    void *pointer;
  } functions[] = {
      {"dnnl_version", &dnnl.version},
      {"dnnl_engine_create", &dnnl.engine_create},
      {"dnnl_stream_create", &dnnl.stream_create},
      {"dnnl_stream_wait", &dnnl.stream_wait},
      {"dnnl_memory_desc_create_with_strides", &dnnl.layout_create},
      {"dnnl_memory_desc_destroy", &dnnl.layout_destroy},
      {"dnnl_memory_create", &dnnl.memory_create},
      {"dnnl_memory_destroy", &dnnl.memory_destroy},
      {"dnnl_matmul_primitive_desc_create", &dnnl.plan_create},
      {"dnnl_primitive_desc_query", &dnnl.plan_query},
      {"dnnl_primitive_desc_destroy", &dnnl.plan_destroy},
      {"dnnl_primitive_create", &dnnl.primitive_create},
      {"dnnl_primitive_execute", &dnnl.primitive_execute},
      {"dnnl_primitive_destroy", &dnnl.primitive_destroy},
  };
  for (size_t i = 0; i < COUNT_OF(functions); i++)
    if (!load_function(library, functions[i].name, functions[i].pointer)) return NULL;
  const int *version = dnnl.version();
  if (version[0] != 3 || dnnl.engine_create(&dnnl.engine, ENGINE_CPU, 0) != SUCCESS ||
      dnnl.stream_create(&dnnl.stream, dnnl.engine, STREAM_IN_ORDER) != SUCCESS)
    return NULL;
  return string_format("%d.%d.%d", version[0], version[1], version[2]);
}

typedef struct matmul {
  void *layouts[ARGUMENT_COUNT], *plan, *primitive;
  argument arguments[ARGUMENT_COUNT];
} matmul;

static void release_matmul(void *object) {
  matmul *self = object;
  if (self->primitive) dnnl.primitive_destroy(self->primitive);
  if (self->plan) dnnl.plan_destroy(self->plan);
  for (int i = 0; i < ARGUMENT_COUNT; i++) {
    if (self->arguments[i].memory) dnnl.memory_destroy(self->arguments[i].memory);
    if (self->layouts[i]) dnnl.layout_destroy(self->layouts[i]);
  }
  free(self);
}

static anydim_status run_matmul(anydim_context *context, const void *args) {
  (void)context;
  const matmul *self = args;
  const bool ok = dnnl.primitive_execute(self->primitive, dnnl.stream, ARGUMENT_COUNT, self->arguments) == SUCCESS &&
                  dnnl.stream_wait(dnnl.stream) == SUCCESS;
  return ok || error_set("oneDNN failed to run the product") ? ANYDIM_OK : ANYDIM_DEVICE_FAILURE;
}

static int create_matmul(matmul *self, const anydim_tensor tensors[ARGUMENT_COUNT]) {
  static const int ROLES[] = {ARGUMENT_SOURCE, ARGUMENT_WEIGHTS, ARGUMENT_DESTINATION};
  int status = SUCCESS;
  for (int i = 0; i < ARGUMENT_COUNT && status == SUCCESS; i++) {
    const anydim_tensor *tensor = &tensors[i];
    int64_t shape[MOST_DIMS] = {0}, strides[MOST_DIMS] = {0};
    for (int j = 0; j < tensor->rank; j++) {
      shape[j] = tensor->shape[j];
      strides[j] = tensor->strides[j];
    }
    self->arguments[i].role = ROLES[i];
    status = dnnl.layout_create(&self->layouts[i], tensor->rank, shape, DATA_TYPES[tensor->dtype], strides);
    if (status == SUCCESS)
      status = dnnl.memory_create(&self->arguments[i].memory, self->layouts[i], dnnl.engine, tensor->data);
  }
  if (status == SUCCESS)
    status =
        dnnl.plan_create(&self->plan, dnnl.engine, self->layouts[0], self->layouts[1], NULL, self->layouts[2], NULL);
  return status == SUCCESS ? dnnl.primitive_create(&self->primitive, self->plan) : status;
}

void program_onednn_product(program *calls, anydim_tensor a, anydim_tensor b, anydim_tensor d) {
  if (a.rank < d.rank) a = view_split(a, 0, 1); // all three must have one rank
  matmul *self = allocate(1, sizeof *self);
  program_own(calls, self, release_matmul);
  const int status = create_matmul(self, (const anydim_tensor[]){a, b, d});
  if (status == UNIMPLEMENTED)
    program_fail(calls, ANYDIM_UNSUPPORTED, "oneDNN has no product in %s on this CPU", anydim_dtype_name(a.dtype));
  if (status != SUCCESS) {
    program_fail(calls, status == OUT_OF_MEMORY ? ANYDIM_OUT_OF_MEMORY : ANYDIM_DEVICE_FAILURE,
                 "oneDNN refused the product, with status %d", status);
    return;
  }
  const char *name = "matmul";
  dnnl.plan_query(self->plan, QUERY_IMPLEMENTATION_NAME, 0, (void *)&name);
  anydim_call_info info = {.launches = 1};
  snprintf(info.kernel, sizeof info.kernel, "onednn:%s", name);
  program_add_foreign(calls, run_matmul, self, &info);
}
