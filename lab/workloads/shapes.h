// The axis values that hold sizes: groups of heads, and the shapes of an expression's operands.
#ifndef LAB_WORKLOADS_SHAPES_H
#define LAB_WORKLOADS_SHAPES_H

#include <anydim/tensor.h>
#include <jansson.h>

enum { MAX_GROUPS = 64, MAX_SIZE = INT32_MAX };

typedef struct head_groups {
  int count;
  int64_t heads[MAX_GROUPS], dims[MAX_GROUPS];
  int64_t total_heads, largest_dim;
} head_groups;

// Reads "8x128+8x107". Each of these leaves an error if the text is malformed.
bool groups_parse(const char *text, head_groups *groups);

// The groups of a complete case. One without any is a single group, of the sizes that those two axes have.
head_groups case_groups(const json_t *values, const char *count_axis, const char *dim_axis);

// Reads "a=4096x107 bias=107" as the new object {"a": [4096, 107], "bias": [107]}.
json_t *shapes_parse(const char *text);

// The inverses, to be freed. Shapes come in the order of their names.
char *groups_format(const head_groups *groups);
char *shapes_format(const json_t *shapes);

#endif
