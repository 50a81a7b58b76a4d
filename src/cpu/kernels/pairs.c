// Rounds f32 to pairs of bf16.
#include "cpu/kernels/pairs.h"

INLINE void pair_two_rows(float *to, const float *from, int width, bool has_second) {
  int j = 0;
  for (; j + VEC_LANES <= width; j += VEC_LANES)
    vec_store(to + j, vec_pair(vec_load(from + j), has_second ? vec_load(from + width + j) : vec_zero()));
  const int rest = width - j;
  if (rest == 0) return;
  const vec second = has_second ? vec_load_first(from + width + j, rest) : vec_zero();
  vec_store_first(to + j, vec_pair(vec_load_first(from + j, rest), second), rest);
}

void pair_rows(float *to, const float *from, int64_t rows, int width) {
  for (; rows > 1; rows -= 2, to += width, from += 2 * width) pair_two_rows(to, from, width, true);
  if (rows == 1) pair_two_rows(to, from, width, false);
}

void pair_columns(float *to, const float *from, int64_t columns) {
  for (; columns >= 2 * VEC_LANES; columns -= 2 * VEC_LANES, to += VEC_LANES, from += 2 * VEC_LANES)
    vec_store(to, vec_pair_neighbours(vec_load(from), vec_load(from + VEC_LANES)));
  if (columns == 0) return;
  const int rest = (int)columns;
  const vec first = vec_load_first(from, rest < VEC_LANES ? rest : VEC_LANES);
  const vec second = rest > VEC_LANES ? vec_load_first(from + VEC_LANES, rest - VEC_LANES) : vec_zero();
  vec_store_first(to, vec_pair_neighbours(first, second), (rest + 1) / 2);
}
