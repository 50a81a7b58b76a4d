// Refusing a call in which an output overlaps another tensor.
#ifndef AD_API_OVERLAP_H
#define AD_API_OVERLAP_H

#include "api/check.h"

typedef struct {
  ad_operand operand;
  int64_t problem;
  ad_span span;
} ad_footprint;

/// The tensors of a call, each with its address range. `items` points to `few` until a large group outgrows that.
typedef struct ad_footprints {
  ad_footprint *items;
  int64_t count, capacity;
  ad_footprint few[32];
} ad_footprints;

void ad_footprints_init(ad_footprints *footprints);
void ad_footprints_release(ad_footprints *footprints);
anydim_status ad_footprints_add(ad_footprints *footprints, const ad_operand *operand, int64_t problem);
anydim_status ad_footprints_check(ad_footprints *footprints);

#endif
