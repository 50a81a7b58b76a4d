// A mask, for a tile of queries.
#ifndef AD_CPU_KERNELS_ATTENTION_MASK_H
#define AD_CPU_KERNELS_ATTENTION_MASK_H

#include "cpu/kernels/attention_tile.h"

typedef struct {
  ad_range keys;     ///< Without those at either end that the mask removes from every row. They still start a panel.
  const float *tile; ///< With a step for each of those keys. NULL if it leaves their scores as they are.
} tile_mask;

#define load_tile_mask PER_ISA(ad_load_tile_mask)

/// Padding, or a causal rule that comes as a mask, so costs no products, and mostly no pass over the scores either.
/// `keys` start a panel and lie within one block. `room` holds a tile of a block's steps.
tile_mask load_tile_mask(float *room, const ad_attention_unit *unit, const ad_attention_row places[TILE_LANES],
                         ad_range keys);

#endif
