// Asks PyTorch whether a call may skip its dispatcher. _torch/shortcut.py says what is asked, and why. It is in C
// because the same tests in Python cost a third of a whole tiny torch.matmul.
#include "native.h"

typedef struct {
  PyObject ob_base;
  PyObject *plain_types, *watchers, *is_negated, *is_grad_enabled, *requires_grad_key;
} shortcut;

static PyObject *new_shortcut(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"plain_types", "watchers", "is_negated", "is_grad_enabled", NULL};
  PyObject *types, *watchers, *is_negated, *is_grad_enabled;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!O!OO", names, &PyTuple_Type, &types, &PyTuple_Type,
                                   &watchers, &is_negated, &is_grad_enabled))
    return NULL;
  shortcut *self = (shortcut *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->plain_types = Py_NewRef(types);
  self->watchers = Py_NewRef(watchers);
  self->is_negated = Py_NewRef(is_negated);
  self->is_grad_enabled = Py_NewRef(is_grad_enabled);
  self->requires_grad_key = PyUnicode_InternFromString("requires_grad");
  if (!self->requires_grad_key) Py_CLEAR(self);
  return (PyObject *)self;
}

static void free_shortcut(shortcut *self) {
  Py_DECREF(self->plain_types);
  Py_DECREF(self->watchers);
  Py_DECREF(self->is_negated);
  Py_DECREF(self->is_grad_enabled);
  Py_XDECREF(self->requires_grad_key);
  free_object(self);
}

// Steals the reference to `answer`. An exception, which stays set, counts as true.
static bool is_yes(PyObject *answer) {
  const bool yes = !answer || (answer != Py_False && PyObject_IsTrue(answer) != 0);
  Py_XDECREF(answer);
  return yes;
}

static bool is_plain(const shortcut *self, PyObject *tensor) {
  return PySequence_Contains(self->plain_types, (PyObject *)Py_TYPE(tensor)) > 0 &&
         !is_yes(PyObject_CallFunctionObjArgs(self->is_negated, tensor, NULL)) &&
         !(is_yes(PyObject_GetAttr(tensor, self->requires_grad_key)) &&
           (PyErr_Occurred() || is_yes(PyObject_CallNoArgs(self->is_grad_enabled))));
}

static PyObject *allows(shortcut *self, PyObject *const *tensors, Py_ssize_t count) {
  bool is_open = true;
  for (Py_ssize_t i = 0, watchers = PyTuple_Size(self->watchers); is_open && i < watchers; i++)
    is_open = !is_yes(PyObject_CallNoArgs(PyTuple_GetItem(self->watchers, i)));
  for (Py_ssize_t i = 0; is_open && i < count; i++) is_open = tensors[i] == Py_None || is_plain(self, tensors[i]);
  return is_open || !PyErr_Occurred() ? PyBool_FromLong(is_open) : NULL;
}

static PyMethodDef methods[] = {{"allows", METHOD(allows), METH_FASTCALL, NULL}, {0}};
static PyType_Slot slots[] = {
    SLOT(Py_tp_new, new_shortcut), SLOT(Py_tp_dealloc, free_shortcut), {Py_tp_methods, methods}, {0}};
PyType_Spec shortcut_spec = {"anydim._native.Shortcut", sizeof(shortcut), 0, Py_TPFLAGS_DEFAULT, slots};
