// The sizes of a tower: from its config, from its family's defaults, or by formulas of other sizes.
#ifndef LAB_ADVISE_SIZES_H
#define LAB_ADVISE_SIZES_H

#include "advise/model.h"

// How tensor parallelism divides a size among the shards.
typedef enum split { WHOLE, SPLIT_EVENLY, SPLIT_OR_REPLICATE, SPLIT_PADDED } split;

// What it takes to make a size larger: zero padding, which keeps the outputs, or a change of design, which does not.
typedef enum change_kind { CHANGE_NONE, CHANGE_PADDING, CHANGE_DESIGN } change_kind;

typedef struct size_rule {
  size_formula fallback; // the default, and what a null means; there may be none
  const char *keys;      // in the config, separated by spaces; NULL for a size that no config holds
  split sharding;
  change_kind change;
  bool is_essential; // a config that is not nested must have it
  bool counts_items; // its key holds a list or a mapping
} size_rule;

extern const size_rule SIZE_RULES[SIZE_NAME_COUNT];

// A size tried at another value, on each shard, in every tower that has this config.
typedef struct resize {
  const tower *stack;
  size_name name;
  int64_t size;
} resize;

typedef struct sizer {
  const model *whole;
  const tower *stack;
  scenario setting;
  const resize *changed; // or NULL
  bool takes_notes;      // whether the model is told of what is assumed
  bool unsharded;        // while a default is worked out from the config's other keys
  bool failed;           // after which every size is 0, and the error says why
} sizer;

// The size on one shard. Asking for one that the config lacks is an error, so a formula asks only for those that count.
int64_t size_of(sizer *self, size_name name);

// The same for the model's first tower, which is the text's.
int64_t size_of_text(sizer *self, size_name name);

// Arithmetic on sizes, which fails in the same way if a result is absurdly large or a divisor is 0.
int64_t size_times(sizer *self, int64_t a, int64_t b);
int64_t size_over(sizer *self, int64_t dividend, int64_t divisor);
int64_t size_product(sizer *self, size_name a, size_name b);

// The width of q, k and v together, as a fused projection puts them out.
int64_t size_of_qkv(sizer *self);

// The size's key as this tower's config spells it, after its section if it has one; to be freed.
char *size_key(const tower *stack, size_name name);

// Formulas that families choose among: what the activation and the name of the architecture imply.
int64_t has_gated_activation(sizer *self);
bool architecture_has(const sizer *self, const char *part);
bool architecture_is_bare(const sizer *self); // it has no head

#endif
