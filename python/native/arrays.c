// Reads where a Python array lies: by the buffer protocol (NumPy), by DLPack's C exchange API (recent PyTorch), or from
// a Description, which Python makes of any other. Nothing is kept, since the caller's reference holds the memory.
#include "protocols.h"

static PyObject *exchange_api_key;

bool arrays_init(void) {
  exchange_api_key = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  return exchange_api_key != NULL;
}

// ---- Devices

static const struct {
  const char *name;
  int32_t type;
} devices[] = {{"cpu", DLPACK_CPU}, {"cuda", DLPACK_CUDA}, {"hip", DLPACK_ROCM}};

device_id device_named(const char *device) {
  const size_t length = strcspn(device, ":");
  device_id id = {0, device[length] ? (int32_t)strtol(device + length + 1, NULL, 10) : 0};
  for (int i = 0; i < COUNT_OF(devices); i++)
    if (strncmp(devices[i].name, device, length) == 0) id.type = devices[i].type;
  return id;
}

static PyObject *name_of_device(device_id id) {
  for (int i = 0; i < COUNT_OF(devices); i++)
    if (devices[i].type == id.type)
      return PyUnicode_FromFormat(id.type == DLPACK_CPU ? "%s" : "%s:%d", devices[i].name, id.index);
  return PyUnicode_FromFormat("DLPack's device type %d", id.type);
}

// The device that computes on this memory. Pinned memory is the host's.
static device_id computing_device(device_id id) {
  if (id.type == DLPACK_CPU || id.type == DLPACK_CUDA_HOST || id.type == DLPACK_ROCM_HOST)
    return (device_id){DLPACK_CPU, 0};
  return id.type == DLPACK_CUDA_MANAGED ? (device_id){DLPACK_CUDA, id.index} : id;
}

static bool check_device(const array_source *source, const char *name, device_id id) {
  id = computing_device(id);
  if (!source->device || (id.type == source->device->type && id.index == source->device->index)) return true;
  PyObject *found = name_of_device(id), *wanted = found ? name_of_device(*source->device) : NULL;
  if (wanted) refuse(PyExc_ValueError, "%s is on %U, and the call's first tensor is on %U", name, found, wanted);
  Py_XDECREF(found);
  Py_XDECREF(wanted);
  return false;
}

// ---- Dtypes

static const struct {
  const char *name;
  anydim_dtype dtype;
  uint8_t dlpack_code, bits;
  const char *formats; ///< Of the buffer protocol, which has none for bfloat16.
} dtypes[] = {
    {"float32", ANYDIM_F32, DLPACK_FLOAT, 32, "f"},   {"float16", ANYDIM_F16, DLPACK_FLOAT, 16, "e"},
    {"bfloat16", ANYDIM_BF16, DLPACK_BFLOAT, 16, ""}, {"int32", ANYDIM_I32, DLPACK_INT, 32, "il"},
    {"int64", ANYDIM_I64, DLPACK_INT, 64, "lq"},      {"bool", ANYDIM_BOOL, DLPACK_BOOL, 8, "?"},
};

anydim_dtype dtype_named(PyObject *name) {
  for (int i = 0; i < COUNT_OF(dtypes) && PyUnicode_Check(name); i++)
    if (PyUnicode_CompareWithASCIIString(name, dtypes[i].name) == 0) return dtypes[i].dtype;
  return ANYDIM_NO_DTYPE;
}

static anydim_dtype dtype_of_dlpack(const dlpack_tensor *tensor) {
  for (int i = 0; i < COUNT_OF(dtypes) && tensor->type_lanes == 1; i++)
    if (dtypes[i].dlpack_code == tensor->type_code && dtypes[i].bits == tensor->type_bits) return dtypes[i].dtype;
  return ANYDIM_NO_DTYPE;
}

static anydim_dtype dtype_of_format(const char *format, Py_ssize_t item_bytes) {
  format += format[0] == '@' || format[0] == '=' || format[0] == (PY_LITTLE_ENDIAN ? '<' : '>');
  for (int i = 0; i < COUNT_OF(dtypes) && format[0] && !format[1]; i++)
    if (dtypes[i].bits == 8 * item_bytes && strchr(dtypes[i].formats, format[0])) return dtypes[i].dtype;
  return ANYDIM_NO_DTYPE;
}

// Gives array.dtype.<attribute>, or NULL with no exception.
static PyObject *dtype_attribute(PyObject *array, const char *attribute) {
  PyObject *dtype = PyObject_GetAttrString(array, "dtype");
  PyObject *value = dtype ? PyObject_GetAttrString(dtype, attribute) : NULL;
  Py_XDECREF(dtype);
  if (!value) PyErr_Clear();
  return value;
}

static bool is_byte_swapped(PyObject *array) {
  PyObject *is_native = dtype_attribute(array, "isnative");
  Py_XDECREF(is_native);
  return is_native == Py_False;
}

// The bfloat16 of ml_dtypes, which need not be installed.
static bool is_numpy_bfloat16(PyObject *array) {
  PyObject *type = dtype_attribute(array, "type");
  PyObject *name = type ? PyObject_GetAttrString(type, "__name__") : NULL;
  const bool is_it = name && dtype_named(name) == ANYDIM_BF16;
  Py_XDECREF(name);
  Py_XDECREF(type);
  PyErr_Clear();
  return is_it && !is_byte_swapped(array);
}

static bool refuse_dtype(const char *name, PyObject *array) {
  const char *reason = is_byte_swapped(array)      ? "whose byte order is not this machine's"
                       : strcmp(name, "mask") == 0 ? "and must be bool, float32, float16 or bfloat16"
                                                   : "and anydim computes on float32, float16 and bfloat16";
  PyObject *dtype = PyObject_GetAttrString(array, "dtype");
  if (dtype) refuse(PyExc_TypeError, "%s has dtype %S, %s", name, dtype, reason);
  Py_XDECREF(dtype);
  return false;
}

bool check_rank(const char *name, Py_ssize_t rank) {
  return rank <= ANYDIM_MAX_RANK ||
         refuse(PyExc_ValueError, "%s has %zd axes, and may have at most %d", name, rank, ANYDIM_MAX_RANK);
}

static bool start_view(const char *name, PyObject *array, anydim_dtype dtype, field_kind kind, Py_ssize_t rank,
                       anydim_tensor *view) {
  if (dtype == ANYDIM_NO_DTYPE || (dtype == ANYDIM_I64 && kind != FIELD_INDEX)) return refuse_dtype(name, array);
  // An expression that has a float computes in f32, which rounds integers. A Python caller would expect NumPy's exact
  // results, so integer tensors are refused.
  if ((kind == FIELD_OPERANDS && dtype == ANYDIM_I32) ||
      (kind == FIELD_RESULT && (dtype == ANYDIM_I32 || dtype == ANYDIM_BOOL)))
    return refuse(PyExc_ValueError, "evaluate: %s has dtype %s, and must be %s", name, anydim_dtype_name(dtype),
                  kind == FIELD_RESULT ? "f32, f16 or bf16" : "f32, f16, bf16 or bool");
  view->dtype = dtype;
  view->rank = (int32_t)rank;
  return check_rank(name, rank);
}

// ---- The buffer protocol

static bool view_buffer(const char *name, const Py_buffer *buffer, anydim_tensor *view) {
  view->data = buffer->buf;
  uintptr_t low_bits = (uintptr_t)buffer->buf;
  for (int axis = 0; axis < buffer->ndim; axis++) {
    view->shape[axis] = buffer->shape[axis];
    view->strides[axis] = buffer->strides[axis] / buffer->itemsize;
    if (buffer->shape[axis] > 1) low_bits |= (uintptr_t)buffer->strides[axis];
  }
  if (buffer->len == 0 || (low_bits & (uintptr_t)(buffer->itemsize - 1)) == 0) return true;
  return refuse(PyExc_ValueError, "%s is not aligned: its address and strides must be multiples of %zd bytes", name,
                buffer->itemsize);
}

static bool read_buffer(const char *name, PyObject *array, field_kind kind, anydim_tensor *view) {
  Py_buffer buffer;
  anydim_dtype dtype = ANYDIM_BF16;
  if (PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES | PyBUF_FORMAT) == 0) {
    dtype = dtype_of_format(buffer.format, buffer.itemsize);
  } else { // NumPy gives the buffer of a dtype that has no format, so long as none is asked for.
    PyErr_Clear();
    if (!is_numpy_bfloat16(array)) return refuse_dtype(name, array);
    if (PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES) < 0) return false;
  }
  const bool is_read = start_view(name, array, dtype, kind, buffer.ndim, view) && view_buffer(name, &buffer, view);
  PyBuffer_Release(&buffer);
  return is_read;
}

// ---- DLPack

// The capsule is not renamed as a consumer's would be, so it frees the tensor when it dies.
static const dlpack_tensor *tensor_in_capsule(PyObject *capsule, uint64_t *flags) {
  *flags = 0;
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return PyCapsule_GetPointer(capsule, "dltensor");
  const dlpack_versioned_tensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (versioned->major != DLPACK_MAJOR_VERSION) {
    refuse(PyExc_NotImplementedError, "the array has version %u of DLPack, and anydim reads 0 and 1", versioned->major);
    return NULL;
  }
  *flags = versioned->flags;
  return &versioned->tensor;
}

// NULL, with no exception, if the array's type has none. The latest type is remembered, as DLPack advises.
static const dlpack_exchange_api *exchange_api_of(PyObject *array) {
  static PyObject *latest_type;
  static const dlpack_exchange_api *latest;
  PyObject *type = (PyObject *)Py_TYPE(array), *forgotten = latest_type;
  if (type == latest_type) return latest;
  PyObject *capsule = PyObject_GetAttr(type, exchange_api_key);
  const dlpack_exchange_api *api = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
  Py_XDECREF(capsule);
  if (!api) PyErr_Clear();
  api = api && api->major == DLPACK_MAJOR_VERSION && api->borrow ? api : NULL;
  latest_type = Py_NewRef(type);
  latest = api;
  Py_XDECREF(forgotten);
  return api;
}

static void *first_element(const dlpack_tensor *tensor) {
  return tensor->data ? (char *)tensor->data + tensor->offset_bytes : NULL;
}

static void copy_strides(const dlpack_tensor *tensor, int64_t *strides) {
  uint64_t dense_stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    strides[axis] = tensor->strides ? tensor->strides[axis] : (int64_t)dense_stride;
    dense_stride *= (uint64_t)tensor->shape[axis];
  }
}

// As NumPy names it.
static PyObject *name_of_dtype(const dlpack_tensor *tensor) {
  static const char *const kinds[] = {[DLPACK_INT] = "int",
                                      [DLPACK_UINT] = "uint",
                                      [DLPACK_FLOAT] = "float",
                                      [DLPACK_BFLOAT] = "bfloat",
                                      [DLPACK_COMPLEX] = "complex"};
  if (dtype_of_dlpack(tensor) == ANYDIM_BOOL) return PyUnicode_FromString("bool");
  if (tensor->type_lanes == 1 && tensor->type_code < COUNT_OF(kinds) && kinds[tensor->type_code])
    return PyUnicode_FromFormat("%s%d", kinds[tensor->type_code], tensor->type_bits);
  return PyUnicode_FromFormat("%d of DLPack (%d x %d bits)", tensor->type_code, tensor->type_lanes, tensor->type_bits);
}

PyObject *describe_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
  uint64_t flags;
  const dlpack_tensor *tensor = tensor_in_capsule(capsule, &flags);
  if (!tensor) return NULL;
  int64_t *strides = PyMem_Calloc((size_t)tensor->rank, sizeof *strides);
  if (!strides) return PyErr_NoMemory();
  copy_strides(tensor, strides);
  PyObject *description =
      Py_BuildValue("NNNNNN", PyLong_FromVoidPtr(first_element(tensor)), name_of_dtype(tensor),
                    tuple_of_sizes(tensor->shape, tensor->rank), tuple_of_sizes(strides, tensor->rank),
                    name_of_device(computing_device(tensor->device)), PyBool_FromLong(!(flags & DLPACK_READ_ONLY)));
  PyMem_Free(strides);
  return description;
}

// ---- Any array

static bool read_description(const array_source *source, const char *name, PyObject *array, PyObject *description,
                             field_kind kind, anydim_tensor *view) {
  unsigned long long address;
  PyObject *dtype, *shape, *strides, *unread;
  const char *device;
  if (!PyArg_ParseTuple(description, "KUO!O!sOO", &address, &dtype, &PyTuple_Type, &shape, &PyTuple_Type, &strides,
                        &device, &unread, &unread) ||
      !check_device(source, name, device_named(device)) ||
      !start_view(name, array, dtype_named(dtype), kind, PyTuple_Size(shape), view))
    return false;
  view->data = (void *)(uintptr_t)address;
  for (int axis = 0; axis < view->rank; axis++) {
    PyObject *stride = PyTuple_GetItem(strides, axis);
    if (!stride || !store_number(FIELD_INTEGER, stride, &view->strides[axis]) ||
        !store_number(FIELD_INTEGER, PyTuple_GetItem(shape, axis), &view->shape[axis]))
      return false;
  }
  return true;
}

bool read_array(const array_source *source, const char *name, PyObject *array, field_kind kind, anydim_tensor *view) {
  if (PyObject_CheckBuffer(array))
    return check_device(source, name, (device_id){DLPACK_CPU, 0}) && read_buffer(name, array, kind, view);
  if (PyTuple_Check(array)) return read_description(source, name, array, array, kind, view);

  const dlpack_exchange_api *api = exchange_api_of(array);
  if (api) {
    dlpack_tensor tensor;
    if (api->borrow(array, &tensor) != 0 || !check_device(source, name, tensor.device) ||
        !start_view(name, array, dtype_of_dlpack(&tensor), kind, tensor.rank, view))
      return false;
    view->data = first_element(&tensor);
    for (int axis = 0; axis < tensor.rank; axis++) view->shape[axis] = tensor.shape[axis];
    copy_strides(&tensor, view->strides);
    return true;
  }

  if (!source->describe) return refuse(PyExc_TypeError, "%s is %R, and must be an array", name, array);
  PyObject *description = PyObject_CallFunctionObjArgs(source->describe, array, NULL);
  const bool is_read = description && read_description(source, name, array, description, kind, view);
  Py_XDECREF(description);
  return is_read;
}

bool read_address(const array_source *source, PyObject *array, void **address) {
  const dlpack_exchange_api *api = exchange_api_of(array);
  if (api) {
    dlpack_tensor tensor;
    if (api->borrow(array, &tensor) != 0) return false;
    *address = first_element(&tensor);
    return check_device(source, "a buffer", tensor.device);
  }
  PyObject *number = PyObject_CallMethod(array, "data_ptr", NULL);
  *address = number ? PyLong_AsVoidPtr(number) : NULL;
  Py_XDECREF(number);
  return !PyErr_Occurred();
}
