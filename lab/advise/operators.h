// The products and attention calls that one shard of a model makes in one pass.
#ifndef LAB_ADVISE_OPERATORS_H
#define LAB_ADVISE_OPERATORS_H

#include "advise/sizes.h"
#include "workloads/workload.h"

typedef struct operation {
  char name[64];
  const workload *work;
  json_t *values;         // a complete case
  int64_t count;          // calls in a pass
  double weight_bytes;    // of all the matrices that it stands for
  const char *token_axis; // of a product, the one that counts tokens
  bool in_layer;
} operation;

typedef struct operation_list {
  operation *items;
  size_t count;
} operation_list;

// Fills `list`, which is empty if the model has no such phase; or leaves it empty and sets an error. Without a
// `changed` size, the model gains a note for each assumption.
bool operations_derive(const model *whole, scenario setting, const resize *changed, operation_list *list);
void operations_free(operation_list *list);

// NULL if the list has none of that name.
const operation *operation_find(const operation_list *list, const char *name);

// {"phase", "operator", "workload", "case", "count"}, as a new object.
json_t *operation_describe(const operation *self, phase when);

#endif
