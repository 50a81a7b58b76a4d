// Loads and stores of every dtype, and row-major walks over strided tensors.
#include "reference/element.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

// Both 16-bit formats are a sign, an exponent and a fraction, and differ only in where the fraction starts.
enum { F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7, SIGN_BIT = 0x8000 };

static inline int exponent_bias(int fraction_bits) { return (1 << (14 - fraction_bits)) - 1; }

static inline int infinity_bits(int fraction_bits) { return SIGN_BIT - (1 << fraction_bits); }

// ldexp and ilogb without their special cases, which would take most of the time of filling a large tensor.
static inline double power_of_two(int exponent) {
  const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline int exponent_of(double magnitude) {
  uint64_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  return (int)(bits >> 52) - 1023;
}

static inline double widen(uint16_t bits, int fraction_bits) {
  const int magnitude = bits & (SIGN_BIT - 1), one = 1 << fraction_bits;
  const double sign = 1 - 2 * (bits >> 15);
  if (magnitude >= infinity_bits(fraction_bits)) return magnitude & (one - 1) ? NAN : sign * INFINITY;
  // Subnormals share the smallest normal's exponent, and lack its leading one.
  const int field = magnitude < one ? 1 : magnitude >> fraction_bits;
  const int steps = magnitude - (field - 1) * one;
  return sign * steps * power_of_two(field - exponent_bias(fraction_bits) - fraction_bits);
}

// Rounds once, from float64: going through float would round twice.
static inline uint16_t narrow(double value, int fraction_bits) {
  if (isnan(value)) return SIGN_BIT - 1;
  const int sign = signbit(value) ? SIGN_BIT : 0, bias = exponent_bias(fraction_bits);
  int exponent = exponent_of(fabs(value));
  if (exponent > bias) return (uint16_t)(sign | infinity_bits(fraction_bits));
  if (exponent < 1 - bias) exponent = 1 - bias;
  // A fraction that rounds up to 2 carries into the exponent, and from the largest exponent into infinity.
  const int steps = (int)lrint(fabs(value) * power_of_two(fraction_bits - exponent));
  return (uint16_t)(sign | (((exponent + bias - 1) << fraction_bits) + steps));
}

static inline double load(const void *data, anydim_dtype dtype, int64_t offset) {
  switch (dtype) {
  case ANYDIM_F32: return ((const float *)data)[offset];
  case ANYDIM_F16: return widen(((const uint16_t *)data)[offset], F16_FRACTION_BITS);
  case ANYDIM_BF16: return widen(((const uint16_t *)data)[offset], BF16_FRACTION_BITS);
  case ANYDIM_I32: return ((const int32_t *)data)[offset];
  case ANYDIM_I64: return (double)((const int64_t *)data)[offset];
  case ANYDIM_BOOL: return ((const uint8_t *)data)[offset] != 0;
  case ANYDIM_NO_DTYPE: break;
  }
  return NAN;
}

double ref_load(const void *data, anydim_dtype dtype, int64_t offset) { return load(data, dtype, offset); }

void ref_store(void *data, anydim_dtype dtype, int64_t offset, double value) {
  switch (dtype) {
  case ANYDIM_F32: ((float *)data)[offset] = (float)value; break;
  case ANYDIM_F16: ((uint16_t *)data)[offset] = narrow(value, F16_FRACTION_BITS); break;
  case ANYDIM_BF16: ((uint16_t *)data)[offset] = narrow(value, BF16_FRACTION_BITS); break;
  case ANYDIM_I32: ((int32_t *)data)[offset] = (int32_t)lrint(value); break;
  case ANYDIM_I64: ((int64_t *)data)[offset] = llrint(value); break;
  case ANYDIM_BOOL: ((uint8_t *)data)[offset] = value != 0; break;
  case ANYDIM_NO_DTYPE: break;
  }
}

double ref_round(anydim_dtype dtype, double value) {
  switch (dtype) {
  case ANYDIM_F32: return (float)value;
  case ANYDIM_F16: return widen(narrow(value, F16_FRACTION_BITS), F16_FRACTION_BITS);
  case ANYDIM_BF16: return widen(narrow(value, BF16_FRACTION_BITS), BF16_FRACTION_BITS);
  case ANYDIM_BOOL: return value != 0;
  case ANYDIM_NO_DTYPE:
  case ANYDIM_I32:
  case ANYDIM_I64: break;
  }
  return rint(value);
}

double ref_largest(anydim_dtype dtype) {
  return dtype == ANYDIM_F16 ? 0x1.ffcp15 : dtype == ANYDIM_BF16 ? 0x1.fep127 : FLT_MAX;
}

double ref_smallest_normal(anydim_dtype dtype) { return dtype == ANYDIM_F16 ? 0x1p-14 : FLT_MIN; }

int64_t ref_row_count(const anydim_tensor *tensor) {
  int64_t rows = 1;
  for (int axis = 0; axis < tensor->rank - 1; axis++) rows *= tensor->shape[axis];
  return rows;
}

int64_t ref_row_width(const anydim_tensor *tensor) { return tensor->rank ? tensor->shape[tensor->rank - 1] : 1; }

int64_t ref_column_stride(const anydim_tensor *tensor) { return tensor->rank ? tensor->strides[tensor->rank - 1] : 0; }

int64_t ref_row_offset(const anydim_tensor *tensor, int64_t row) {
  int64_t offset = 0;
  for (int axis = tensor->rank - 2; axis >= 0; axis--) {
    offset += row % tensor->shape[axis] * tensor->strides[axis];
    row /= tensor->shape[axis];
  }
  return offset;
}

// Checking an answer spends most of its time here, so a 16-bit float is looked up and not widened.
static float widened_f16[1 << 16], widened_bf16[1 << 16];
static pthread_once_t widened_once = PTHREAD_ONCE_INIT;

static void widen_every_value(void) {
  for (int bits = 0; bits < 1 << 16; bits++) {
    widened_f16[bits] = (float)widen((uint16_t)bits, F16_FRACTION_BITS);
    widened_bf16[bits] = (float)widen((uint16_t)bits, BF16_FRACTION_BITS);
  }
}

void ref_load_row(const anydim_tensor *tensor, int64_t row, double *values) {
  const int64_t start = ref_row_offset(tensor, row), stride = ref_column_stride(tensor), width = ref_row_width(tensor);
  const void *data = tensor->data;
  const anydim_dtype dtype = tensor->dtype;
  if (dtype == ANYDIM_F16 || dtype == ANYDIM_BF16) {
    pthread_once(&widened_once, widen_every_value);
    const float *widened = dtype == ANYDIM_F16 ? widened_f16 : widened_bf16;
    for (int64_t i = 0; i < width; i++) values[i] = widened[((const uint16_t *)data)[start + i * stride]];
  } else if (dtype == ANYDIM_F32) {
    for (int64_t i = 0; i < width; i++) values[i] = ((const float *)data)[start + i * stride];
  } else {
    for (int64_t i = 0; i < width; i++) values[i] = load(data, dtype, start + i * stride);
  }
}

void ref_store_row(const anydim_tensor *tensor, int64_t row, const double *values) {
  const int64_t start = ref_row_offset(tensor, row), stride = ref_column_stride(tensor), width = ref_row_width(tensor);
  for (int64_t i = 0; i < width; i++) ref_store(tensor->data, tensor->dtype, start + i * stride, values[i]);
}

double ref_get(const anydim_tensor *tensor, int64_t row, int64_t column) {
  return load(tensor->data, tensor->dtype, ref_row_offset(tensor, row) + column * ref_column_stride(tensor));
}

void ref_set(const anydim_tensor *tensor, int64_t row, int64_t column, double value) {
  ref_store(tensor->data, tensor->dtype, ref_row_offset(tensor, row) + column * ref_column_stride(tensor), value);
}

void ref_fill(const anydim_tensor *tensor, double value) {
  const int64_t rows = ref_row_count(tensor), stride = ref_column_stride(tensor), width = ref_row_width(tensor);
  for (int64_t row = 0; row < rows; row++) {
    const int64_t start = ref_row_offset(tensor, row);
    for (int64_t i = 0; i < width; i++) ref_store(tensor->data, tensor->dtype, start + i * stride, value);
  }
}

void ref_copy(const anydim_tensor *to, const anydim_tensor *from) {
  const int64_t rows = ref_row_count(to), width = ref_row_width(to);
  const int64_t to_stride = ref_column_stride(to), from_stride = ref_column_stride(from);
  for (int64_t row = 0; row < rows; row++) {
    const int64_t to_start = ref_row_offset(to, row), from_start = ref_row_offset(from, row);
    for (int64_t i = 0; i < width; i++) {
      const double value = load(from->data, from->dtype, from_start + i * from_stride);
      ref_store(to->data, to->dtype, to_start + i * to_stride, value);
    }
  }
}

anydim_tensor ref_broadcast(const anydim_tensor *tensor, int rank, const int64_t *shape) {
  anydim_tensor view = {.data = tensor->data, .dtype = tensor->dtype, .rank = rank};
  for (int axis = 0; axis < rank; axis++) {
    const int own = axis - (rank - tensor->rank);
    view.shape[axis] = shape[axis];
    view.strides[axis] = own >= 0 && tensor->shape[own] != 1 ? tensor->strides[own] : 0;
  }
  return view;
}

int64_t ref_element_bytes(anydim_dtype dtype) {
  switch (dtype) {
  case ANYDIM_BOOL: return 1;
  case ANYDIM_F16:
  case ANYDIM_BF16: return 2;
  case ANYDIM_F32:
  case ANYDIM_I32: return 4;
  case ANYDIM_I64: return 8;
  case ANYDIM_NO_DTYPE: break;
  }
  return 0;
}

anydim_tensor ref_slice(const anydim_tensor *tensor, int axis, int64_t first, int64_t count) {
  const int64_t element_bytes = ref_element_bytes(tensor->dtype);
  anydim_tensor view = *tensor;
  if (view.data && count > 0) view.data = (char *)view.data + first * view.strides[axis] * element_bytes;
  view.shape[axis] = count;
  return view;
}
