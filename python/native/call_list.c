// A list of calls whose structs are built once. Only addresses and dynamic sizes are patched each time that it runs.
#include "native.h"

static bool build_list(call_list *list) {
  builder *b = &list->built;
  list->count = PyTuple_Size(list->given);
  list->calls = builder_allocate(b, (size_t)list->count * sizeof *list->calls);
  if (!list->calls) return false;
  for (Py_ssize_t i = 0; i < list->count; i++) {
    PyObject *name, *fields;
    if (!PyArg_Parse(PyTuple_GetItem(list->given, i), "(OO)", &name, &fields)) return false;
    if (!build_call(b, name, fields, &list->calls[i])) return false;
  }
  list->addresses = builder_allocate(b, (size_t)b->buffer_count * sizeof *list->addresses);
  list->is_read = builder_allocate(b, (size_t)b->buffer_count * sizeof *list->is_read);
  if (!list->addresses || !list->is_read) return false;
  for (Py_ssize_t i = 0; i < b->patch_count; i++)
    if (b->patches[i].kind == FIELD_TENSOR) list->is_read[b->patches[i].buffer] = true;
  return true;
}

static PyObject *new_call_list(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  PyObject *given;
  if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &given)) return NULL;
  call_list *list = (call_list *)PyType_GenericAlloc(type, 0);
  if (!list) return NULL;
  list->given = Py_NewRef(given);
  if (!build_list(list)) Py_CLEAR(list);
  return (PyObject *)list;
}

static void free_call_list(call_list *list) {
  builder_release(&list->built);
  Py_DECREF(list->given);
  free_object(list);
}

// Borrowed from a list or a tuple.
static PyObject *item_of(PyObject *sequence, Py_ssize_t index) {
  return PyList_Check(sequence) ? PyList_GetItem(sequence, index) : PyTuple_GetItem(sequence, index);
}

static bool check_length(const char *name, PyObject *sequence, int32_t count) {
  if (!PyList_Check(sequence) && !PyTuple_Check(sequence))
    return refuse(PyExc_TypeError, "%s must be a list or a tuple", name);
  const Py_ssize_t length = PySequence_Size(sequence);
  return length >= count || refuse(PyExc_ValueError, "the calls need %d %s, and were given %zd", count, name, length);
}

static bool read_addresses(call_list *list, const array_source *source, PyObject *buffers) {
  if (!check_length("buffers", buffers, list->built.buffer_count)) return false;
  for (int32_t i = 0; i < list->built.buffer_count; i++) {
    if (!list->is_read[i]) continue;
    PyObject *buffer = item_of(buffers, i);
    if (buffer == Py_None) return refuse(PyExc_TypeError, "buffer %d is None, and a call has a view of it", i);
    if (!buffer || !read_address(source, buffer, &list->addresses[i])) return false;
  }
  return true;
}

static bool apply(const call_list *list, const patch *p, PyObject *buffers, PyObject *values) {
  if (p->kind == FIELD_PACKED) {
    PyObject *weights = buffers == Py_None ? Py_None : item_of(buffers, p->buffer);
    if (!weights) return false;
    if (!PyObject_TypeCheck(weights, packed_type))
      return refuse(PyExc_TypeError, "buffer %d must be packed weights", p->buffer);
    *(const anydim_packed_weights **)p->place = ((packed *)weights)->weights;
    return true;
  }
  PyObject *value = p->value >= 0 ? item_of(values, p->value) : NULL;
  if (p->value >= 0 && !value) return false;
  if (p->kind != FIELD_TENSOR) return store_number(p->kind, value, p->place);
  int64_t offset_bytes = p->offset_bytes;
  if (value && !store_number(FIELD_INTEGER, value, &offset_bytes)) return false;
  char *start = buffers == Py_None ? NULL : list->addresses[p->buffer];
  *(void **)p->place = start ? start + offset_bytes : NULL;
  return true;
}

bool patch_call_list(call_list *list, const array_source *source, PyObject *buffers, PyObject *values) {
  const builder *b = &list->built;
  if (!check_length("values", values, b->value_count)) return false;
  if (buffers != Py_None && !read_addresses(list, source, buffers)) return false;
  for (Py_ssize_t i = 0; i < b->patch_count; i++)
    if (!apply(list, &b->patches[i], buffers, values)) return false;
  return true;
}

static PyType_Slot slots[] = {SLOT(Py_tp_new, new_call_list), SLOT(Py_tp_dealloc, free_call_list), {0}};
PyType_Spec call_list_spec = {"anydim._native.CallList", sizeof(call_list), 0, Py_TPFLAGS_DEFAULT, slots};
