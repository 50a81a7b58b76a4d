// Which attention weights dropout removes: a hash of the seed and the position, the same on every device.
//
// Each query row has a 64-bit key, made once. A weight then costs two 32-bit multiplies, which suits any vector unit
// and any assignment of weights to lanes. Changing anything here changes users' training runs.
#ifndef AD_BASE_DROPOUT_H
#define AD_BASE_DROPOUT_H

#include <stdint.h>

#include "base/portable.h"

#define DROPOUT_KEY_MULTIPLIER 0x9e3779b1u // 2^32 over the golden ratio, made odd.
#define DROPOUT_MIX_1 0x85ebca6bu          // MurmurHash3's two finalising multipliers.
#define DROPOUT_MIX_2 0xc2b2ae35u

/// Output number `position`, from 0, of a SplitMix64 generator that is seeded with `state`.
PORTABLE uint64_t dropout_split(uint64_t state, int64_t position) {
  uint64_t z = state + ((uint64_t)position + 1) * 0x9e3779b97f4a7c15u;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
  z = (z ^ z >> 27) * 0x94d049bb133111ebu;
  return z ^ z >> 31;
}

PORTABLE uint64_t dropout_row_key(uint64_t seed, int64_t batch, int64_t head, int64_t query) {
  return dropout_split(dropout_split(dropout_split(dropout_split(seed, 0), batch), head), query);
}

/// Shifts a row's hash key, so that attention key j gets the draw that key j + `keys` had.
PORTABLE uint64_t dropout_skip_keys(uint64_t row_key, uint32_t keys) {
  return (row_key >> 32 << 32) | (uint32_t)((uint32_t)row_key + keys * DROPOUT_KEY_MULTIPLIER);
}

/// A weight is dropped when its draw, of 30 bits, is below this.
static inline int32_t dropout_threshold(double probability) { return (int32_t)(probability * 0x1p30); }

/// The draw of one key in a row. The CPU's kernels do the same on vectors.
PORTABLE int32_t dropout_draw(uint64_t row_key, uint32_t key) {
  uint32_t x = key * DROPOUT_KEY_MULTIPLIER + (uint32_t)row_key;
  x = (x ^ x >> 16) * DROPOUT_MIX_1 + (uint32_t)(row_key >> 32);
  x = (x ^ x >> 13) * DROPOUT_MIX_2;
  return (int32_t)((x ^ x >> 16) >> 2);
}

#endif
