// The checks that every operation makes of its arguments.
#ifndef AD_API_CHECK_H
#define AD_API_CHECK_H

#include "base/status.h"
#include "base/tensor.h"

/// Copies a caller's struct, which starts with its `struct_size`, over `into`. That holds the defaults, so the fields
/// that an older caller lacks keep them. A newer caller's extra fields must be zero. `first_bytes` is the struct's size
/// in the first release that had it.
anydim_status ad_read_struct(const char *name, const void *from, void *into, size_t bytes, size_t first_bytes);

/// The reverse, for a struct that the library fills: writes the fields that the caller has.
anydim_status ad_write_struct(const char *name, const void *from, void *into, size_t bytes, size_t first_bytes);

/// The size of a struct up to and including `field`, for `first_bytes`.
#define BYTES_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

enum { // Sets of dtypes.
  AD_F32 = 1 << ANYDIM_F32,
  AD_I32 = 1 << ANYDIM_I32,
  AD_BOOL = 1 << ANYDIM_BOOL,
  AD_FLOATS = AD_F32 | 1 << ANYDIM_F16 | 1 << ANYDIM_BF16,
  AD_INTEGERS = AD_I32 | 1 << ANYDIM_I64,
  AD_ANY_DTYPE = AD_FLOATS | AD_INTEGERS | AD_BOOL,
};

enum { // How an operand is used.
  AD_INPUT = 0,
  AD_OUTPUT = 1,
  AD_OPTIONAL = 2,
  AD_IN_PLACE = 4, ///< An input and an output of one problem may be the very same view if both have this flag.
};

enum { AD_ANY_RANK = -1 };

typedef struct {
  const char *name;
  anydim_tensor *tensor; ///< Points to the problem's own copy, which the overlap check reads again later.
  unsigned dtypes;
  int rank;
  unsigned use;
} ad_operand;

/// Checks dtype, rank, sizes and, unless `query`, the pointer. Afterwards no count of elements and no byte offset can
/// overflow: the strides that no element uses, those of an axis of size 1 or of an empty tensor, have been set to 0,
/// and so has every field of a tensor that was left out.
anydim_status ad_check_tensor(const ad_operand *operand, bool query);

/// Fails unless `tensor` has exactly `shape`. `meaning` describes that shape in the message, such as "[B, Hq, Lq]".
anydim_status ad_check_shape(const char *name, const anydim_tensor *tensor, int rank, const int64_t *shape,
                             const char *meaning);

/// Finds the axis of `tensor` that `given` names. A negative one counts from the end.
anydim_status ad_check_axis(const char *name, const anydim_tensor *tensor, int64_t given, int *axis);

/// Whether a product takes sides of these dtypes: one float dtype for both, or f32 activations on 16-bit weights.
static inline bool can_multiply(anydim_dtype left, anydim_dtype right) {
  return dtype_is_float(right) && (left == right || left == ANYDIM_F32);
}

/// Stretches `tensor` to `shape` by NumPy's rules, with strides of 0, or says why that cannot be done.
anydim_status ad_broadcast(const char *name, anydim_tensor *tensor, int rank, const int64_t *shape);

/// Likewise stretches the leading axes of a side of a product to those of its result `d`. Both have rank 2 or more.
anydim_status ad_broadcast_batches(const char *name, anydim_tensor *matrix, const anydim_tensor *d);

/// A shape as "[2, 3]", for messages: `ad_shape_text(rank, shape).text`.
typedef struct {
  char text[ANYDIM_MAX_RANK * 22 + 3];
} ad_text;

ad_text ad_shape_text(int rank, const int64_t *shape);

#endif
