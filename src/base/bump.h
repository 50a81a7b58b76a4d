// A bump allocator, for the descriptions of calls: pieces are taken one after another, and all given up together.
#ifndef AD_BASE_BUMP_H
#define AD_BASE_BUMP_H

#include "base/sizes.h"

/// A linked list of heap blocks. A later allocator may reuse the list, and then calls malloc only to grow it.
typedef struct ad_bump_block ad_bump_block;

typedef struct {
  char *free; ///< May start as a cache-aligned stack buffer, so that small uses never reach the heap.
  int64_t free_bytes;
  ad_bump_block **next_block; ///< The rest of the chain, which grows at its end.
} ad_bump;

/// Room for `count` elements, on a cache line and with any content, or NULL if there is no memory. `count` may be 0.
void *ad_bump_take(ad_bump *bump, int64_t count, size_t element_bytes);

/// Frees a chain. Accepts NULL.
void ad_bump_free(ad_bump_block *first);

#endif
