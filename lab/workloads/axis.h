// Axes: the typed settings whose values make up a case. A case is a JSON object with a value for each axis.
#ifndef LAB_WORKLOADS_AXIS_H
#define LAB_WORKLOADS_AXIS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum axis_type {
  AXIS_INTEGER, // takes ranges
  AXIS_NUMBER,
  AXIS_FLAG,   // yes or no
  AXIS_CHOICE, // one of `choices`
  AXIS_DTYPE,  // one of `choices`, in any of its usual spellings
  AXIS_GROUPS, // "8x128+8x107"
  AXIS_TEXT,   // may hold spaces and commas, so an argument is one value and is never split
  AXIS_SHAPES, // "a=4096x107 b=107": all of a flag's arguments together, joined by spaces, are one value
} axis_type;

typedef struct axis {
  const char *name; // as in specs and records: "head_dim"
  axis_type type;
  const char *help;
  // The default is `fallback`, or the value of the axis `twin`, or the first choice. An axis with none of these is
  // optional: it takes the word "none", and its value is then null.
  const char *fallback, *twin;
  const char *const *choices; // ends with NULL
  int64_t min, max;           // for integers and numbers
  bool is_size;               // whether cliffs and steps apply
} axis;

// The value that `text` stands for, in the one form that records use: "FP16" is "f16", and "1024.0" is 1024. If there
// is none, NULL and an error that names the axis and the rule.
json_t *axis_parse(const axis *which, const char *text);

// The same for a JSON value of any type, which stays the caller's.
json_t *axis_convert(const axis *which, const json_t *value);

// A value as axis_parse takes it, to be freed.
char *axis_format(const json_t *value);

#endif
