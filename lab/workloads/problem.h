// A case's tensors, FLOPs and bytes. The lab and its workers each derive the same problem from the case.
#ifndef LAB_WORKLOADS_PROBLEM_H
#define LAB_WORKLOADS_PROBLEM_H

#include "workloads/workload.h"

enum { EVERY_PART = -1 };

// More than any machine holds, and little enough that sums of bytes and strides cannot overflow.
#define TOO_MANY_BYTES 0x1p50

typedef struct index_range {
  int64_t first, end;
} index_range;

// Which two axes trade places in memory: none, (B, H, L, D) stored as (B, L, H, D), or a matrix stored transposed.
typedef enum storage { STORED_IN_ORDER, STORED_BSHD, STORED_TRANSPOSED } storage;

typedef struct operand {
  char *name;
  int part; // the group of heads that it belongs to, or EVERY_PART
  bool is_output;
  bool stays_on_host; // even when the device is a GPU
  bool is_computed;   // an input that `adjust_inputs` fills, and that gets no random values first
  storage order;
  float mean, spread;    // of an input's random values: 0 and 1, unless the workload changes them
  float stacking_factor; // what it is multiplied by on its way into or out of a stack of groups; usually 1
  anydim_tensor tensor;  // with no gaps; `data` is NULL until the problem is placed
  anydim_tensor padded;  // what implementations see, filled out with zeros; left zeroed if that is `tensor` itself
  size_t offset;         // in bytes, among the inputs or among the outputs
} operand;

typedef struct problem {
  const workload *work;
  json_t *values;
  operand *operands;
  int operand_count;
  int part_count;
  double flops;
  double tokens;                    // a call's, or 0 if the workload has none
  double read_bytes, written_bytes; // each input and each output, once
  double unneeded_bytes;            // of read_bytes, those that the answer does not depend on, and no rate counts
  size_t input_span, output_span;   // the bytes that placing them takes
  bool is_too_large;                // for any address space; the spans and strides then mean nothing
  bool is_transfer; // between the host and a GPU: its bytes count once, and the device's ceilings do not apply
  bool pads_per_call;
  anydim_dtype precision; // the coarsest that it computes in, which sets the error bound; by default the dtype
  bool has_loose_bound;   // as gradients have
} problem;

// `values` is a complete case.
problem *problem_create(const workload *work, json_t *values);
void problem_destroy(problem *task);

// A view of the same tensors, whose case has those axes turned off. The list ends with NULL. Release its `values`.
problem problem_without(const problem *task, const char *const *axes);

// For a workload's `describe`. Adds a tensor and counts its bytes. The result is valid until the next is added.
operand *problem_add_input(problem *task, const char *name, int part, anydim_tensor shape, storage order);
operand *problem_add_output(problem *task, const char *name, int part, anydim_tensor shape, storage order);

// Lengthens one axis, counted from the end, for the implementations. A size that is no larger changes nothing.
void problem_pad(problem *task, operand *item, int axis_from_end, int64_t size);

// Points the tensors into memory of `input_span` and `output_span` bytes. Either may be NULL.
void problem_place(problem *task, char *inputs, char *outputs);

// The operand of that name which `part` uses, or NULL; and its tensor, or a zeroed one.
operand *problem_operand(const problem *task, const char *name, int part);
anydim_tensor problem_tensor(const problem *task, const char *name, int part);

// The input that the lab changes between turns: the incoming gradient, or else the first. NULL if there is none. The
// others may be packed or saved ahead, as weights and a forward pass are.
const operand *problem_changing_input(const problem *task);

#endif
