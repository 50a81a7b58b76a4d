// The named sizes of a tower, and formulas of them: sums of products, such as "heads*head_dim+2*kv_heads*head_dim".
// A yes or no is 1 or 0, and "!" negates it. A product stops at a factor of 0, so what follows need not exist.
// "text.hidden" is a size of the model's first tower.
#ifndef LAB_ADVISE_SIZES_H
#define LAB_ADVISE_SIZES_H

#include "advise/model.h"

struct sizer;

// What tensor parallelism leaves each shard.
typedef enum split { WHOLE, SPLIT_EVENLY, SPLIT_OR_REPLICATE, SPLIT_PADDED } split;

// What making a size larger means: zero padding leaves the outputs as they are.
typedef enum change_kind { CHANGE_NONE, CHANGE_PADDING, CHANGE_DESIGN } change_kind;

typedef struct size_rule {
  const char *name;
  const char *formula; // the default, and what a null means; NULL if there is none
  const char *keys;    // in the config, separated by spaces; NULL for a size that is only derived
  split sharding;
  change_kind change;
  bool is_essential;                      // a config that is not nested must have it
  bool counts_items;                      // its key holds a list or a mapping
  int64_t (*compute)(struct sizer *self); // in place of a formula
} size_rule;

// Ends with a row whose name is NULL.
extern const size_rule SIZE_RULES[];

// A size tried at another value, on each shard, in every tower that has this config.
typedef struct resize {
  const tower *stack;
  const size_rule *rule;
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

// The formula's value on one shard.
int64_t size_of(sizer *self, const char *formula);

// The size's key as this tower's config spells it, after its section if it has one; to be freed.
char *size_key(const tower *stack, const size_rule *rule);

#endif
