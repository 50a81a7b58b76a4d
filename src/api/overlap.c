// Sorts a call's tensors by address, and applies the exact overlap test only to pairs whose address ranges intersect.
#include "api/overlap.h"

#include <stdlib.h>

#include "base/sizes.h"

void ad_footprints_init(ad_footprints *footprints) {
  footprints->items = footprints->few;
  footprints->count = 0;
  footprints->capacity = COUNT_OF(footprints->few);
}

void ad_footprints_release(ad_footprints *footprints) {
  if (footprints->items != footprints->few) free(footprints->items);
}

anydim_status ad_footprints_add(ad_footprints *footprints, const ad_operand *operand, int64_t problem) {
  const anydim_tensor *tensor = operand->tensor;
  if (!tensor->data || tensor_elements(tensor) == 0) return ANYDIM_OK;
  if (footprints->count == footprints->capacity) {
    ad_footprint *larger = malloc(2 * (size_t)footprints->capacity * sizeof *larger);
    if (!larger) return fail(ANYDIM_OUT_OF_MEMORY, "no memory to check %" PRId64 " tensors", footprints->count);
    memcpy(larger, footprints->items, (size_t)footprints->count * sizeof *larger);
    ad_footprints_release(footprints);
    footprints->items = larger;
    footprints->capacity *= 2;
  }
  footprints->items[footprints->count++] = (ad_footprint){*operand, problem, ad_tensor_span(tensor)};
  return ANYDIM_OK;
}

static int by_address(const void *a, const void *b) {
  const uintptr_t left = ((const ad_footprint *)a)->span.first, right = ((const ad_footprint *)b)->span.first;
  return (left > right) - (left < right);
}

// A plain call has a handful of tensors, for which qsort's overhead would be most of the work.
static void sort_by_address(ad_footprints *footprints) {
  ad_footprint *items = footprints->items;
  if (items != footprints->few) {
    qsort(items, (size_t)footprints->count, sizeof *items, by_address);
    return;
  }
  for (int64_t i = 1; i < footprints->count; i++) {
    const ad_footprint next = items[i];
    int64_t at = i;
    for (; at > 0 && items[at - 1].span.first > next.span.first; at--) items[at] = items[at - 1];
    items[at] = next;
  }
}

static anydim_status check_pair(const ad_footprint *a, const ad_footprint *b) {
  const ad_footprint *output = a->operand.use & AD_OUTPUT ? a : b, *other = output == a ? b : a;
  if (!(output->operand.use & AD_OUTPUT)) return ANYDIM_OK;
  const bool together = a->problem == b->problem;
  const bool in_place = together && a->operand.use & b->operand.use & AD_IN_PLACE && !(other->operand.use & AD_OUTPUT);
  if (in_place && ad_tensors_coincide(a->operand.tensor, b->operand.tensor)) return ANYDIM_OK;
  if (!ad_tensors_overlap(a->operand.tensor, b->operand.tensor)) return ANYDIM_OK;
  if (!together)
    return fail(ANYDIM_INVALID, "%s of problem %" PRId64 " overlaps %s of problem %" PRId64 ", which an output may not",
                output->operand.name, output->problem, other->operand.name, other->problem);
  return fail(ANYDIM_INVALID, "%s overlaps %s, %s", output->operand.name, other->operand.name,
              in_place ? "and must be either the very same view or apart from it" : "which an output may not");
}

anydim_status ad_footprints_check(ad_footprints *footprints) {
  const ad_footprint *items = footprints->items;
  sort_by_address(footprints);
  for (int64_t i = 0; i < footprints->count; i++)
    for (int64_t j = i + 1; j < footprints->count && items[j].span.first <= items[i].span.last; j++)
      TRY(check_pair(&items[i], &items[j]));
  return ANYDIM_OK;
}
