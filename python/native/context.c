// A context, which runs calls with the GIL released, on the threads or the stream of the arrays' own framework.
#include "native.h"

#include <unistd.h>

typedef struct {
  PyObject ob_base;
  anydim_context *handle;
  pid_t process; ///< The process that opened it.
  device_id device;
  array_source source;
  PyObject *get_threads, *get_stream, *allocate; ///< Each may be None.
  long threads;                                  ///< As last set. Setting the default again would read system files.
  PyThreadState *workspace_thread;               ///< The saved state of the running call, for allocate_workspace.
  PyObject *workspace;                           ///< The tensor that `allocate` returned for that call.
} context;

// A GPU's context is never destroyed. That would synchronize the whole device, which breaks another thread's graph
// capture, and unload kernels that a captured graph may use. When its thread ends, it is kept here for the next. The
// GIL guards the list.
typedef struct idle_context {
  struct idle_context *next;
  anydim_context *handle;
  pid_t process;
  device_id device;
} idle_context;

static idle_context *idle_contexts;

static void keep_idle(const context *self) {
  anydim_context_set_stream(self->handle, NULL);
  anydim_context_set_workspace_allocator(self->handle, NULL, NULL);
  idle_context *idle = PyMem_Malloc(sizeof *idle);
  if (!idle) return;
  *idle = (idle_context){idle_contexts, self->handle, self->process, self->device};
  idle_contexts = idle;
}

static anydim_context *take_idle(const context *self) {
  for (idle_context **link = &idle_contexts; *link; link = &(*link)->next) {
    const idle_context idle = **link;
    if (idle.process != self->process || idle.device.type != self->device.type) continue;
    if (idle.device.index != self->device.index) continue;
    PyMem_Free(*link);
    *link = idle.next;
    return idle.handle;
  }
  return NULL;
}

// The workspace is released as soon as the calls are queued, so `allocate` must be stream-ordered, as PyTorch's caching
// allocator is. If it raises an exception, the call fails with that one.
static void *allocate_workspace(void *data, size_t bytes) {
  context *self = data;
  void *address = NULL;
  PyEval_RestoreThread(self->workspace_thread);
  self->workspace = PyObject_CallFunction(self->allocate, "K", (unsigned long long)bytes);
  const bool is_allocated = self->workspace && read_address(&self->source, self->workspace, &address);
  PyEval_SaveThread();
  return is_allocated ? address : NULL;
}

static long chosen_threads;

PyObject *choose_threads(PyObject *Py_UNUSED(module), PyObject *threads) {
  const long chosen = PyLong_AsLong(threads);
  if (PyErr_Occurred()) return NULL;
  chosen_threads = chosen;
  return Py_NewRef(Py_None);
}

static PyObject *new_context(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"device", "describe", "threads", "stream", "allocate", NULL};
  const char *device;
  PyObject *describe = NULL, *threads = Py_None, *stream = Py_None, *allocate = Py_None;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s|$OOOO", names, &device, &describe, &threads, &stream,
                                   &allocate))
    return NULL;
  context *self = (context *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->process = getpid();
  self->device = device_named(device);
  self->source = (array_source){&self->device, Py_XNewRef(describe)};
  self->get_threads = Py_NewRef(threads);
  self->get_stream = Py_NewRef(stream);
  self->allocate = Py_NewRef(allocate);
  self->handle = take_idle(self);
  PyThreadState *thread = PyEval_SaveThread();
  anydim_status status = self->handle ? ANYDIM_OK : anydim_context_create(device, NULL, &self->handle);
  PyEval_RestoreThread(thread);
  if (status == ANYDIM_OK && allocate != Py_None)
    status = anydim_context_set_workspace_allocator(self->handle, allocate_workspace, self);
  if (!succeeded(status)) Py_CLEAR(self);
  return (PyObject *)self;
}

// Nothing is destroyed while the interpreter exits, when a daemon thread may still be in a call, nor in a forked child,
// where such a thread's call never ends.
static bool may_destroy(const context *self) { return Py_IsInitialized() && getpid() == self->process; }

static void free_context(context *self) {
  if (may_destroy(self) && self->device.type == device_named("cpu").type)
    anydim_context_destroy(self->handle);
  else if (may_destroy(self) && self->handle)
    keep_idle(self);
  Py_XDECREF(self->source.describe);
  Py_DECREF(self->get_threads);
  Py_DECREF(self->get_stream);
  Py_DECREF(self->allocate);
  free_object(self);
}

static bool ask(PyObject *function, int64_t *answer) {
  PyObject *number = PyObject_CallNoArgs(function);
  const bool is_answered = number && store_number(FIELD_INTEGER, number, answer);
  Py_XDECREF(number);
  return is_answered;
}

static bool follow_framework(context *self) {
  int64_t threads = chosen_threads, stream = 0;
  if (!threads && self->get_threads != Py_None && !ask(self->get_threads, &threads)) return false;
  if (threads != self->threads && !succeeded(anydim_context_set_threads(self->handle, threads))) return false;
  self->threads = threads;
  if (self->get_stream == Py_None) return true;
  return ask(self->get_stream, &stream) &&
         succeeded(anydim_context_set_stream(self->handle, stream ? (void *)(intptr_t)stream : ANYDIM_DEFAULT_STREAM));
}

typedef bool status_check(anydim_status status);

static bool run_calls(context *self, const anydim_call *calls, int64_t count, status_check *check) {
  if (self->workspace_thread) return refuse(PyExc_RuntimeError, "anydim was called while it allocated a workspace");
  if (!follow_framework(self)) return false;
  PyThreadState *thread = PyEval_SaveThread();
  if (self->allocate != Py_None) self->workspace_thread = thread;
  const anydim_status status = anydim_run(self->handle, calls, count);
  PyEval_RestoreThread(thread);
  self->workspace_thread = NULL;
  Py_CLEAR(self->workspace);
  return !PyErr_Occurred() && check(status);
}

// call(operation, fields)
static PyObject *call(context *self, PyObject *const *arguments, Py_ssize_t count) {
  if (!has_arguments("call", count, 2)) return NULL;
  _Alignas(max_align_t) char stack[4096]; // Holds the structs of attention and its backward pass, the largest.
  builder b = {.source = &self->source, .spare = stack, .spare_bytes = sizeof stack};
  anydim_call only;
  const bool has_run = build_call(&b, arguments[0], arguments[1], &only) && run_calls(self, &only, 1, call_succeeded);
  builder_release(&b);
  return has_run ? Py_NewRef(Py_None) : NULL;
}

// Gives a vector an axis of 1, at 0 to make it a row and at 1 to make it a column.
static void make_matrix(anydim_tensor *vector, int axis) {
  vector->shape[1 - axis] = vector->shape[0];
  vector->strides[1 - axis] = vector->strides[0];
  vector->shape[axis] = 1;
  vector->strides[axis] = 0;
  vector->rank = 2;
}

// Shapes d as the row-major result of a·b. gemm checks that the shapes agree.
static void lay_out_product(anydim_gemm_args *args) {
  const anydim_tensor *a = &args->a, *b = &args->b;
  anydim_tensor *d = &args->d;
  d->dtype = a->dtype;
  d->rank = a->rank > b->rank ? a->rank : b->rank;
  uint64_t stride = 1; // If it wraps, the allocation fails.
  for (int back = 1; back <= d->rank; back++) {
    const int64_t of_a = back <= a->rank ? a->shape[a->rank - back] : 1;
    const int64_t of_b = back <= b->rank ? b->shape[b->rank - back] : 1;
    const int64_t size = back == 1 || (back > 2 && of_a == 1) ? of_b : of_a;
    d->shape[d->rank - back] = size;
    d->strides[d->rank - back] = (int64_t)stride;
    stride *= size ? (uint64_t)size : 1;
  }
}

// As in NumPy, the result lacks the axis of 1 that a vector was given.
static PyObject *product_sizes(const int64_t *sizes, int rank, bool has_rows, bool has_columns) {
  int64_t kept[ANYDIM_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < rank; axis++)
    if (axis < rank - 2 || (axis == rank - 2 ? has_rows : has_columns)) kept[count++] = sizes[axis];
  return tuple_of_sizes(kept, count);
}

// Makes the array that `result` describes, by empty(shape, strides, dtype), and gives `result` its address.
static PyObject *allocate_result(context *self, anydim_tensor *result, bool has_rows, bool has_columns, PyObject *empty,
                                 PyObject *dtype) {
  PyObject *shape = product_sizes(result->shape, result->rank, has_rows, has_columns);
  PyObject *strides = shape ? product_sizes(result->strides, result->rank, has_rows, has_columns) : NULL;
  PyObject *out = strides ? PyObject_CallFunctionObjArgs(empty, shape, strides, dtype, NULL) : NULL;
  Py_XDECREF(shape);
  Py_XDECREF(strides);
  if (out && !read_address(&self->source, out, &result->data)) Py_CLEAR(out);
  return out;
}

// About 0.1 µs of arithmetic on one thread. Asking for the thread count and releasing the GIL would take longer.
static bool is_tiny(const anydim_gemm_args *args) {
  double multiplications = (double)args->a.shape[args->a.rank - 1] + 1;
  for (int axis = 0; axis < args->d.rank; axis++) multiplications *= (double)args->d.shape[axis];
  return multiplications < 8192;
}

static bool run_product(context *self, const anydim_gemm_args *args) {
  return is_tiny(args) && self->allocate == Py_None
             ? succeeded(anydim_gemm(self->handle, args))
             : run_calls(self, &(anydim_call){ANYDIM_OP_GEMM, args, 1}, 1, call_succeeded);
}

static PyObject *product_of(context *self, PyObject *a, PyObject *b, PyObject *empty, PyObject *dtype) {
  anydim_gemm_args args = ANYDIM_GEMM_ARGS_INIT;
  if (!read_array(&self->source, "a", a, FIELD_TENSOR, &args.a) ||
      !read_array(&self->source, "b", b, FIELD_TENSOR, &args.b))
    return NULL;
  if (args.a.rank == 0 || args.b.rank == 0 || args.a.dtype != args.b.dtype) return Py_NewRef(Py_None);
  const bool has_rows = args.a.rank > 1, has_columns = args.b.rank > 1;
  if (!has_rows) make_matrix(&args.a, 0);
  if (!has_columns) make_matrix(&args.b, 1);
  lay_out_product(&args);

  PyObject *out = allocate_result(self, &args.d, has_rows, has_columns, empty, dtype);
  if (out && !run_product(self, &args)) Py_CLEAR(out);
  return out;
}

// Turns an exception into None. The caller then takes the ordinary path, which gives a better message.
static PyObject *none_for_error(PyObject *result) {
  if (result || !PyErr_ExceptionMatches(PyExc_Exception)) return result;
  PyErr_Clear();
  return Py_NewRef(Py_None);
}

// multiply(a, b, empty, dtype). It is in C because computing the result's shape in Python would double the time of a
// small product.
static PyObject *multiply(context *self, PyObject *const *arguments, Py_ssize_t count) {
  if (!has_arguments("multiply", count, 4)) return NULL;
  return none_for_error(product_of(self, arguments[0], arguments[1], arguments[2], arguments[3]));
}

// Whether its axes lie in memory in their own order, leaving out those that broadcast.
static bool is_row_major(const anydim_tensor *tensor) {
  int64_t outer_stride = INT64_MAX;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] == 1 || tensor->strides[axis] == 0) continue;
    if (tensor->strides[axis] > outer_stride) return false;
    outer_stride = tensor->strides[axis];
  }
  return true;
}

// None unless the result is row-major and has the dtype of every float operand.
static PyObject *value_of(context *self, builder *b, const anydim_expr *expr, PyObject *operands, PyObject *empty,
                          PyObject *dtype) {
  anydim_evaluate_args args = ANYDIM_EVALUATE_ARGS_INIT;
  anydim_expr_info info = ANYDIM_EXPR_INFO_INIT;
  args.expr = expr;
  args.operand_count = anydim_expr_operand_count(expr);
  args.operands = build_operands(b, expr, operands);
  if (!args.operands || !succeeded(anydim_expr_describe(expr, args.operands, args.operand_count, &info))) return NULL;
  if (args.operand_count == 0 || args.operands[0].dtype == ANYDIM_BOOL) return Py_NewRef(Py_None);
  for (const anydim_tensor *x = args.operands; x < args.operands + args.operand_count; x++)
    if (!is_row_major(x) || (x->dtype != args.operands[0].dtype && x->dtype != ANYDIM_BOOL)) return Py_NewRef(Py_None);

  args.out = anydim_tensor_dense(NULL, args.operands[0].dtype, (int)info.rank, info.shape);
  PyObject *out = allocate_result(self, &args.out, true, true, empty, dtype);
  if (out && !run_calls(self, &(anydim_call){ANYDIM_OP_EVALUATE, &args, 1}, 1, call_succeeded)) Py_CLEAR(out);
  return out;
}

// evaluate(expression, operands, empty, dtype), which is to an expression what `multiply` is to a product.
static PyObject *evaluate(context *self, PyObject *const *arguments, Py_ssize_t count) {
  if (!has_arguments("evaluate", count, 4)) return NULL;
  if (Py_TYPE(arguments[0]) != expression_type) return PyErr_Format(PyExc_TypeError, "evaluate takes an Expression");
  _Alignas(max_align_t) char stack[2048];
  builder b = {.source = &self->source, .spare = stack, .spare_bytes = sizeof stack};
  PyObject *value = value_of(self, &b, ((expression *)arguments[0])->expr, arguments[1], arguments[2], arguments[3]);
  builder_release(&b);
  return none_for_error(value);
}

// Takes (calls, buffers, values).
static call_list *patched_list(context *self, const char *method, PyObject *const *arguments, Py_ssize_t count) {
  if (!has_arguments(method, count, 3)) return NULL;
  if (Py_TYPE(arguments[0]) != call_list_type) {
    refuse(PyExc_TypeError, "%s takes a CallList", method);
    return NULL;
  }
  call_list *list = (call_list *)arguments[0];
  return patch_call_list(list, &self->source, arguments[1], arguments[2]) ? list : NULL;
}

static PyObject *run(context *self, PyObject *const *arguments, Py_ssize_t count) {
  const call_list *list = patched_list(self, "run", arguments, count);
  return list && run_calls(self, list->calls, list->count, succeeded) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *query(context *self, PyObject *const *arguments, Py_ssize_t count) {
  const call_list *list = patched_list(self, "query", arguments, count);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  // The whole list goes first, so that an error has the call's number.
  if (!list || !follow_framework(self) || !succeeded(anydim_run_query(self->handle, list->calls, list->count, &info)))
    return NULL;
  PyObject *infos = PyList_New(list->count);
  for (Py_ssize_t i = 0; infos && i < list->count; i++) {
    PyObject *own =
        call_succeeded(anydim_run_query(self->handle, &list->calls[i], 1, &info))
            ? Py_BuildValue("sLK", info.kernel, (long long)info.launches, (unsigned long long)info.workspace_bytes)
            : NULL;
    if (!own || PyList_SetItem(infos, i, own) < 0) Py_CLEAR(infos);
  }
  return infos;
}

static PyObject *synchronize(context *self, PyObject *Py_UNUSED(nothing)) {
  PyThreadState *thread = PyEval_SaveThread();
  const anydim_status status = anydim_synchronize(self->handle);
  PyEval_RestoreThread(thread);
  return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"call", METHOD(call), METH_FASTCALL, NULL},
    {"multiply", METHOD(multiply), METH_FASTCALL, NULL},
    {"evaluate", METHOD(evaluate), METH_FASTCALL, NULL},
    {"run", METHOD(run), METH_FASTCALL, NULL},
    {"query", METHOD(query), METH_FASTCALL, NULL},
    {"synchronize", METHOD(synchronize), METH_NOARGS, NULL},
    {0},
};
static PyType_Slot slots[] = {
    SLOT(Py_tp_new, new_context), SLOT(Py_tp_dealloc, free_context), {Py_tp_methods, methods}, {0}};
PyType_Spec context_spec = {"anydim._native.Context", sizeof(context), 0, Py_TPFLAGS_DEFAULT, slots};

// ---- Packed weights

static PyObject *new_packed(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  context *owner;
  PyObject *matrix;
  anydim_tensor b = {0};
  if (!PyArg_ParseTuple(arguments, "O!O", context_type, &owner, &matrix) ||
      !read_array(&owner->source, "weight", matrix, FIELD_TENSOR, &b) || !follow_framework(owner))
    return NULL;
  packed *copy = (packed *)PyType_GenericAlloc(type, 0);
  if (!copy) return NULL;
  copy->context = Py_NewRef((PyObject *)owner);
  PyThreadState *thread = PyEval_SaveThread();
  const anydim_status status = anydim_packed_weights_create(owner->handle, &b, &copy->weights);
  PyEval_RestoreThread(thread);
  if (!succeeded(status)) Py_CLEAR(copy);
  return (PyObject *)copy;
}

static void free_packed(packed *copy) {
  if (may_destroy((context *)copy->context)) anydim_packed_weights_destroy(copy->weights);
  Py_DECREF(copy->context);
  free_object(copy);
}

static PyType_Slot packed_slots[] = {SLOT(Py_tp_new, new_packed), SLOT(Py_tp_dealloc, free_packed), {0}};
PyType_Spec packed_spec = {"anydim._native.Packed", sizeof(packed), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                           packed_slots};
