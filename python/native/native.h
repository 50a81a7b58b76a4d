// anydim._native: the Python package's only way into the library. python/anydim/_native.pyi describes what it exports.
#ifndef NATIVE_H
#define NATIVE_H

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED // A free-threaded Python has no stable ABI.
#define Py_LIMITED_API 0x030A0000
#endif
#include <Python.h>

#include <anydim/anydim.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Python's tables hold functions of any signature under one type.
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define SLOT(id, function)                                                                                             \
  { id, (void *)(uintptr_t)(function) }

// A function that returns bool, or a pointer, has set a Python exception when it returns false, or NULL.

/// What a field of an operation's struct holds.
typedef enum {
  FIELD_TENSOR,
  FIELD_RESULT, ///< The tensor that an expression writes.
  FIELD_INDEX,  ///< A tensor that may be i64.
  FIELD_BOOL,
  FIELD_ENUM,
  FIELD_INTEGER, ///< int64_t.
  FIELD_SEED,    ///< uint64_t.
  FIELD_FLOAT,
  FIELD_DOUBLE,
  FIELD_EXPRESSION,
  FIELD_OPERANDS, ///< The tensors of the expression in the field before it. The next member is their count.
  FIELD_PACKED,
  FIELD_FORWARD, ///< The struct of the operation's `inner`.
} field_kind;

// ---- module.c

extern PyTypeObject *context_type, *expression_type, *packed_type, *call_list_type;

/// Raises the exception that stands for `status`, with the library's message, unless it is ANYDIM_OK.
bool succeeded(anydim_status status);

/// As `succeeded`, for a list of one call: the message leaves out the call's number.
bool call_succeeded(anydim_status status);

/// Raises `type` with a message as PyErr_Format makes it, and returns false.
bool refuse(PyObject *type, const char *format, ...);

bool has_arguments(const char *function, Py_ssize_t given, Py_ssize_t wanted);
PyObject *tuple_of_sizes(const int64_t *sizes, int64_t count);

/// The last step of a tp_dealloc.
void free_object(void *object);

// ---- arrays.c

/// A device, by DLPack's numbers.
typedef struct {
  int32_t type, index;
} device_id;

/// How to read the arrays of a call.
typedef struct {
  const device_id *device; ///< Where they must be, or NULL for anywhere.
  PyObject *describe;      ///< Gives the Description of an array that has no interface in C, or NULL.
} array_source;

bool arrays_init(void);

/// `device` is named as anydim_context_create takes it.
device_id device_named(const char *device);

/// ANYDIM_NO_DTYPE unless `name`, a str, is NumPy's for a dtype of the library.
anydim_dtype dtype_named(PyObject *name);

/// The view is valid for as long as `array` lives. `kind` decides which dtypes are refused.
bool read_array(const array_source *source, const char *name, PyObject *array, field_kind kind, anydim_tensor *view);

/// The address of a PyTorch tensor's first element, whatever its dtype and rank.
bool read_address(const array_source *source, PyObject *array, void **address);

bool check_rank(const char *name, Py_ssize_t rank);
PyObject *describe_capsule(PyObject *module, PyObject *capsule);

// ---- fields.c

typedef struct {
  const char *name;
  field_kind kind;
  size_t offset;
  PyObject *key; ///< The name, interned.
} field;

typedef struct {
  const char *name;
  const void *defaults; ///< Its struct, which starts with its size. NULL for a grouped operation.
  field *fields;
  int field_count;
  anydim_operation inner; ///< What a backward operation differentiates, or what a grouped one is made of.
} operation;

/// Indexed by anydim_operation.
extern const operation operations[];

bool fields_init(void);
bool find_operation(PyObject *name, anydim_operation *found);

// ---- calls.c

/// A field of a struct that is filled in each time that its list runs.
typedef struct {
  void *place;
  field_kind kind;      ///< FIELD_TENSOR for a tensor's address, FIELD_PACKED, or the kind of a number.
  int32_t buffer;       ///< The index of the buffer, or -1 for a number.
  int32_t value;        ///< The value that gives the number or the offset, or -1.
  int64_t offset_bytes; ///< From the buffer's address, when no value gives it.
} patch;

typedef struct block block;

/// Turns dicts of fields into the library's structs, and owns those. Start it zeroed, but for `source` and any
/// `spare` memory.
typedef struct {
  const array_source *source; ///< NULL for a list, whose tensors are views of numbered buffers.
  char *spare;                ///< Aligned for any type, and used before anything is allocated.
  size_t spare_bytes;
  block *blocks;
  patch *patches;
  Py_ssize_t patch_count, patch_capacity;
  int32_t buffer_count, value_count; ///< One more than the greatest that a patch names.
} builder;

/// The structs borrow the arrays, expressions and packed weights in `fields`.
bool build_call(builder *b, PyObject *operation_name, PyObject *fields, anydim_call *call);
anydim_tensor *build_operands(builder *b, const anydim_expr *expr, PyObject *operands);
/// Zeroed, and kept until the builder is released.
void *builder_allocate(builder *b, size_t bytes);
void builder_release(builder *b);

/// Stores `number` at `place`, as the C type of `kind`.
bool store_number(field_kind kind, PyObject *number, void *place);

// ---- call_list.c

typedef struct {
  PyObject ob_base;
  PyObject *given; ///< What it was built from, which keeps its expressions alive.
  builder built;
  anydim_call *calls;
  Py_ssize_t count;
  void **addresses; ///< Of each buffer, as last patched.
  bool *is_read;    ///< For each buffer, whether a tensor lies in it.
} call_list;

extern PyType_Spec call_list_spec;

/// Fills in the addresses and the values before the list runs. With None for `buffers`, the addresses are NULL.
bool patch_call_list(call_list *list, const array_source *source, PyObject *buffers, PyObject *values);

// ---- expression.c

typedef struct {
  PyObject ob_base;
  anydim_expr *expr;
} expression;

extern PyType_Spec expression_spec;

// ---- context.c

typedef struct {
  PyObject ob_base;
  anydim_packed_weights *weights;
  PyObject *context; ///< Which must outlive the weights.
} packed;

extern PyType_Spec context_spec, packed_spec;

PyObject *choose_threads(PyObject *module, PyObject *threads);

// ---- shortcut.c

extern PyType_Spec shortcut_spec;

#endif
