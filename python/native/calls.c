// Builds an operation's struct from a dict of its fields. For a call that runs at once, a tensor is given as an array.
// In a list it is a view of a numbered buffer, and the builder records each field that must be patched before the list
// runs.
#include "native.h"

struct block {
  block *next;
  max_align_t bytes[];
};

void *builder_allocate(builder *b, size_t bytes) {
  enum { BLOCK_BYTES = 16 << 10 }; // Some twenty structs, which are then patched and read in address order.
  bytes = (bytes / sizeof(max_align_t) + 1) * sizeof(max_align_t);
  if (bytes > b->spare_bytes) {
    const size_t block_bytes = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
    block *fresh = malloc(sizeof *fresh + block_bytes);
    if (!fresh) return PyErr_NoMemory();
    fresh->next = b->blocks;
    b->blocks = fresh;
    b->spare = (char *)fresh->bytes;
    b->spare_bytes = block_bytes;
  }
  void *taken = b->spare;
  b->spare += bytes;
  b->spare_bytes -= bytes;
  return memset(taken, 0, bytes);
}

void builder_release(builder *b) {
  for (block *next; b->blocks; b->blocks = next) {
    next = b->blocks->next;
    free(b->blocks);
  }
  free(b->patches);
}

static bool add_patch(builder *b, patch added) {
  if (b->patch_count == b->patch_capacity) {
    const Py_ssize_t capacity = 2 * b->patch_capacity + 16;
    patch *patches = realloc(b->patches, (size_t)capacity * sizeof *patches);
    if (!patches) return PyErr_NoMemory();
    b->patches = patches;
    b->patch_capacity = capacity;
  }
  b->patches[b->patch_count++] = added;
  if (added.buffer >= b->buffer_count) b->buffer_count = added.buffer + 1;
  if (added.value >= b->value_count) b->value_count = added.value + 1;
  return true;
}

// ---- Numbers

bool store_number(field_kind kind, PyObject *number, void *place) {
  switch (kind) {
  case FIELD_BOOL: *(bool *)place = PyObject_IsTrue(number) > 0; break;
  case FIELD_ENUM: *(int *)place = (int)PyLong_AsLong(number); break;
  case FIELD_SEED: *(uint64_t *)place = PyLong_AsUnsignedLongLongMask(number); break;
  case FIELD_FLOAT: *(float *)place = (float)PyFloat_AsDouble(number); break;
  case FIELD_DOUBLE: *(double *)place = PyFloat_AsDouble(number); break;
  default: *(int64_t *)place = PyLong_AsLongLong(number); break;
  }
  return !PyErr_Occurred();
}

// Reads an index into the buffers or the values.
static bool read_position(PyObject *number, int32_t *position) {
  const long given = number ? PyLong_AsLong(number) : -1;
  if (PyErr_Occurred()) return false;
  *position = (int32_t)given;
  return (given >= 0 && given < INT32_MAX) || refuse(PyExc_ValueError, "there can be no buffer or value %ld", given);
}

// In a list, the tuple (i,) stands for values[i], which is given each time that the list runs.
static bool is_value(const builder *b, PyObject *number) { return !b->source && PyTuple_Check(number); }

static bool build_number(builder *b, field_kind kind, PyObject *number, void *place) {
  if (!is_value(b, number)) return store_number(kind, number, place);
  patch added = {.place = place, .kind = kind, .buffer = -1};
  return read_position(PyTuple_GetItem(number, 0), &added.value) && add_patch(b, added);
}

// ---- Tensors

// (buffer, dtype, shape, strides, offset in bytes)
static bool build_view(builder *b, const char *name, PyObject *view, anydim_tensor *tensor) {
  PyObject *buffer, *dtype, *shape, *strides, *offset;
  if (!PyTuple_Check(view)) return refuse(PyExc_TypeError, "%s is %R, and must be a view", name, view);
  if (!PyArg_ParseTuple(view, "OUO!O!O", &buffer, &dtype, &PyTuple_Type, &shape, &PyTuple_Type, &strides, &offset))
    return false;
  const Py_ssize_t rank = PyTuple_Size(shape);
  if (!check_rank(name, rank)) return false;
  if (PyTuple_Size(strides) != rank)
    return refuse(PyExc_ValueError, "%s has shape %R and strides %R", name, shape, strides);
  tensor->dtype = dtype_named(dtype);
  if (!tensor->dtype) return refuse(PyExc_TypeError, "%s has dtype %U, which the library lacks", name, dtype);
  tensor->rank = (int32_t)rank;
  for (Py_ssize_t axis = 0; axis < rank; axis++)
    if (!build_number(b, FIELD_INTEGER, PyTuple_GetItem(shape, axis), &tensor->shape[axis]) ||
        !build_number(b, FIELD_INTEGER, PyTuple_GetItem(strides, axis), &tensor->strides[axis]))
      return false;

  patch address = {.place = &tensor->data, .kind = FIELD_TENSOR, .value = -1};
  const bool has_offset = is_value(b, offset) ? read_position(PyTuple_GetItem(offset, 0), &address.value)
                                              : store_number(FIELD_INTEGER, offset, &address.offset_bytes);
  return has_offset && read_position(buffer, &address.buffer) && add_patch(b, address);
}

static bool build_tensor(builder *b, const char *name, PyObject *given, field_kind kind, anydim_tensor *tensor) {
  return b->source ? read_array(b->source, name, given, kind, tensor) : build_view(b, name, given, tensor);
}

anydim_tensor *build_operands(builder *b, const anydim_expr *expr, PyObject *operands) {
  const Py_ssize_t count = (Py_ssize_t)anydim_expr_operand_count(expr), given = PySequence_Size(operands);
  if (given != count) {
    if (given >= 0) refuse(PyExc_TypeError, "the expression has %zd operands, and was given %zd", count, given);
    return NULL;
  }
  anydim_tensor *tensors = builder_allocate(b, (size_t)count * sizeof *tensors);
  for (Py_ssize_t i = 0; tensors && i < count; i++) {
    PyObject *operand = PySequence_GetItem(operands, i);
    const char *name = anydim_expr_operand_name(expr, i);
    if (!operand || (operand != Py_None && !build_tensor(b, name, operand, FIELD_OPERANDS, &tensors[i])))
      tensors = NULL;
    Py_XDECREF(operand);
  }
  return tensors;
}

// ---- Structs

static const void *build_struct(builder *b, const operation *op, PyObject *fields);

static bool check_type(const field *f, PyObject *given, PyTypeObject *type) {
  return PyObject_TypeCheck(given, type) ||
         refuse(PyExc_TypeError, "%s is %R, and must be of %R", f->name, given, type);
}

static bool build_field(builder *b, const operation *op, const field *f, PyObject *given, char *args) {
  void *place = args + f->offset;
  switch (f->kind) {
  case FIELD_TENSOR:
  case FIELD_RESULT:
  case FIELD_INDEX: return build_tensor(b, f->name, given, f->kind, place);
  case FIELD_EXPRESSION:
    if (!check_type(f, given, expression_type)) return false;
    *(const anydim_expr **)place = ((expression *)given)->expr;
    return true;
  case FIELD_OPERANDS: {
    const anydim_expr *expr = *(const anydim_expr **)(args + f[-1].offset);
    const anydim_tensor **operands = place;
    *operands = build_operands(b, expr, given);
    *(int64_t *)(operands + 1) = anydim_expr_operand_count(expr);
    return *operands != NULL;
  }
  case FIELD_PACKED: {
    patch added = {.place = place, .kind = FIELD_PACKED, .value = -1};
    if (!b->source) return read_position(given, &added.buffer) && add_patch(b, added);
    if (!check_type(f, given, packed_type)) return false;
    *(const anydim_packed_weights **)place = ((packed *)given)->weights;
    return true;
  }
  case FIELD_FORWARD:
    *(const void **)place = build_struct(b, &operations[op->inner], given);
    return *(const void **)place != NULL;
  default: return build_number(b, f->kind, given, place);
  }
}

// A field that is left out, or None, keeps its default.
static const void *build_struct(builder *b, const operation *op, PyObject *fields) {
  if (!PyDict_Check(fields))
    return PyErr_Format(PyExc_TypeError, "%s takes a dict of fields, not %R", op->name, fields);
  const size_t bytes = *(const size_t *)op->defaults;
  char *args = builder_allocate(b, bytes);
  if (!args) return NULL;
  memcpy(args, op->defaults, bytes);
  Py_ssize_t unread = PyDict_Size(fields);
  for (const field *f = op->fields; unread > 0 && f < op->fields + op->field_count; f++) {
    PyObject *given = PyDict_GetItemWithError(fields, f->key);
    if (!given) continue;
    unread--;
    if (given != Py_None && !build_field(b, op, f, given, args)) return NULL;
  }
  if (unread) PyErr_Format(PyExc_TypeError, "%s lacks one of the fields in %R", op->name, fields);
  return unread ? NULL : args;
}

static const void **build_group(builder *b, const operation *member, PyObject *group, Py_ssize_t count) {
  const void **members = count >= 0 ? builder_allocate(b, (size_t)count * sizeof *members) : NULL;
  for (Py_ssize_t i = 0; members && i < count; i++) {
    PyObject *fields = PySequence_GetItem(group, i);
    members[i] = fields ? build_struct(b, member, fields) : NULL;
    Py_XDECREF(fields);
    if (!members[i]) return NULL;
  }
  return members;
}

bool build_call(builder *b, PyObject *operation_name, PyObject *fields, anydim_call *call) {
  if (!find_operation(operation_name, &call->operation)) return false;
  const operation *op = &operations[call->operation];
  call->count = op->defaults ? 1 : PySequence_Size(fields);
  call->args = op->defaults ? build_struct(b, op, fields) : build_group(b, &operations[op->inner], fields, call->count);
  return call->args != NULL;
}
