// Decides, for every device, when attention's backward pass cannot recompute a row's softmax as exp(score - lse).
//
// lse = largest score + log(sum), rounded to f32, and an absolute error in it is a relative error in every weight.
// Beside a mask of -3e38 the logarithm is lost altogether. For such a row the backward pass recomputes the largest
// score and the sum, and keeps the two apart.
#ifndef AD_PROBLEMS_LSE_H
#define AD_PROBLEMS_LSE_H

#include <stdbool.h>

#include "base/sizes.h"

PORTABLE float size_of_lse(float lse) { return lse < 0 ? -lse : lse; }

/// Below 256, half a unit in the last place is at most 8e-6. Recomputing an infinity or a NaN would gain nothing.
PORTABLE bool lse_is_coarse(float lse) { return size_of_lse(lse) >= 256 && lse - lse == 0; }

/// Whether the recomputed lse equals the given one, up to rounding. If not, the caller has merged in the lse of other
/// keys, as ring attention does, and the given one is used.
PORTABLE bool lse_agrees(float given, float found) {
  return size_of_lse(found - given) <= size_of_lse(given) * 0x1p-19f;
}

#endif
