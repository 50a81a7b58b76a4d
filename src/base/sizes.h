// Integer arithmetic on sizes, and the carving of a workspace.
#ifndef AD_BASE_SIZES_H
#define AD_BASE_SIZES_H

#include <stddef.h>
#include <stdint.h>

#include "base/portable.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { AD_CACHE_LINE_BYTES = 64 };

PORTABLE int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
PORTABLE int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
PORTABLE int64_t clamp_i64(int64_t x, int64_t low, int64_t high) { return min_i64(max_i64(x, low), high); }

// For x >= 0.
PORTABLE int64_t divide_up(int64_t x, int64_t step) { return x / step + (x % step != 0); }
PORTABLE int64_t round_up(int64_t x, int64_t step) { return divide_up(x, step) * step; }
PORTABLE int64_t round_down(int64_t x, int64_t step) { return x - x % step; }

// These saturate at the limits of int64_t, so a size that overflows stays too large to allocate.
static inline int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? INT64_MIN : INT64_MAX;
}

static inline int64_t saturating_multiply(int64_t a, int64_t b) {
  int64_t product;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

/// Hands out consecutive pieces of a workspace, each on a cache line of its own. With `base` NULL it only counts, so
/// one function both sizes a kernel's workspace and lays it out.
typedef struct {
  char *base;
  int64_t used_bytes;
} ad_arena;

static inline void *ad_arena_take(ad_arena *arena, int64_t count, size_t element_bytes) {
  void *piece = arena->base ? arena->base + arena->used_bytes : NULL;
  const int64_t lines = divide_up(saturating_multiply(count, (int64_t)element_bytes), AD_CACHE_LINE_BYTES);
  arena->used_bytes = saturating_add(arena->used_bytes, saturating_multiply(lines, AD_CACHE_LINE_BYTES));
  return piece;
}

static inline float *ad_arena_floats(ad_arena *arena, int64_t count) {
  return (float *)ad_arena_take(arena, count, sizeof(float));
}

#endif
