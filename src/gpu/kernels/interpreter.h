// The interpreter of a region's bytecode. Each thread keeps the accumulator for its own elements in registers, and
// every thread takes the same path. The file that includes this must first define:
//
//   OWN_ELEMENTS                                    a multiple of 8, up to 32
//   region_inputs                                   a struct
//   void load_input(&inputs, input, a)              a[i] = the thread's element i of that input
#ifndef AD_GPU_KERNELS_INTERPRETER_H
#define AD_GPU_KERNELS_INTERPRETER_H

#include "gpu/kernels/functions.h"
#include "gpu/kernels/vecs.h"
#include "problems/region.h"

#define FOR_OWN_ELEMENTS(i) UNROLL for (int i = 0; i < OWN_ELEMENTS; i++)

// x * gate, where the gate is 0 at x = -inf: the limit is 0, though the product is NaN.
DEVICE float gated(float x, float gate) { return (x < -0x1p127f ? -0x1p127f : x) * gate; }

DEVICE float logistic(float x) {
  const float e = expf(-fabsf(x));
  return (x < 0 ? e : 1.0f) * fast_reciprocal(1.0f + e);
}

// x * (1 + tanh(u)) / 2 = x * sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 * x^3).
DEVICE float gelu_tanh(float x) { return gated(x, logistic(x * fmaf(x * x, 1.59576912f * 0.044715f, 1.59576912f))); }

// Each case of these switches has its own loop. Given one loop around a switch, or any form that it can turn into that,
// nvcc dispatches again for each element.

DEVICE void apply_binary(ad_opcode opcode, float x[OWN_ELEMENTS], const float a[OWN_ELEMENTS]) {
  switch (opcode) {
  case AD_OP_ADD:
    FOR_OWN_ELEMENTS (i) x[i] += a[i];
    break;
  case AD_OP_SUBTRACT:
    FOR_OWN_ELEMENTS (i) x[i] -= a[i];
    break;
  case AD_OP_SUBTRACT_FROM:
    FOR_OWN_ELEMENTS (i) x[i] = a[i] - x[i];
    break;
  case AD_OP_MULTIPLY:
    FOR_OWN_ELEMENTS (i) x[i] *= a[i];
    break;
  case AD_OP_DIVIDE:
    FOR_OWN_ELEMENTS (i) x[i] /= a[i];
    break;
  case AD_OP_DIVIDE_INTO:
    FOR_OWN_ELEMENTS (i) x[i] = a[i] / x[i];
    break;
  case AD_OP_MIN:
    FOR_OWN_ELEMENTS (i) x[i] = a[i] < x[i] || a[i] != a[i] ? a[i] : x[i];
    break;
  case AD_OP_MAX:
    FOR_OWN_ELEMENTS (i) x[i] = a[i] > x[i] || a[i] != a[i] ? a[i] : x[i];
    break;
  case AD_OP_LESS:
    FOR_OWN_ELEMENTS (i) x[i] = x[i] < a[i] ? 1.0f : 0.0f;
    break;
  case AD_OP_LESS_EQUAL:
    FOR_OWN_ELEMENTS (i) x[i] = x[i] <= a[i] ? 1.0f : 0.0f;
    break;
  case AD_OP_GREATER:
    FOR_OWN_ELEMENTS (i) x[i] = x[i] > a[i] ? 1.0f : 0.0f;
    break;
  case AD_OP_GREATER_EQUAL:
    FOR_OWN_ELEMENTS (i) x[i] = x[i] >= a[i] ? 1.0f : 0.0f;
    break;
  case AD_OP_EQUAL:
    FOR_OWN_ELEMENTS (i) x[i] = x[i] == a[i] ? 1.0f : 0.0f;
    break;
  default:
    FOR_OWN_ELEMENTS (i) x[i] = x[i] != a[i] ? 1.0f : 0.0f;
    break;
  }
}

// These functions are long, and every GEMM kernel inlines them for its epilogue. So a rolled loop applies them to a few
// elements at a time.
enum { FUNCTION_BATCH = OWN_ELEMENTS > 2 * VEC_SIZE ? 2 * VEC_SIZE : VEC_SIZE };

#define FOR_BATCH(i) UNROLL for (int i = 0; i < FUNCTION_BATCH; i++)

DEVICE void apply_to_batch(ad_opcode opcode, float x[FUNCTION_BATCH]) {
  switch (opcode) {
  case AD_OP_SQRT:
    FOR_BATCH (i) x[i] = sqrtf(x[i]);
    break;
  case AD_OP_RSQRT:
    FOR_BATCH (i) x[i] = 1.0f / sqrtf(x[i]);
    break;
  case AD_OP_EXP:
    FOR_BATCH (i) x[i] = expf(x[i]);
    break;
  case AD_OP_LOG:
    FOR_BATCH (i) x[i] = logf(x[i]);
    break;
  case AD_OP_TANH:
    FOR_BATCH (i) x[i] = tanh_of(x[i]);
    break;
  case AD_OP_ERF:
    FOR_BATCH (i) x[i] = erf_of(x[i]);
    break;
  case AD_OP_SIGMOID:
    FOR_BATCH (i) x[i] = logistic(x[i]);
    break;
  case AD_OP_GELU:
    FOR_BATCH (i) x[i] = gated(x[i], 0.5f * erfc_of(-0.707106781f * x[i]));
    break;
  case AD_OP_GELU_TANH:
    FOR_BATCH (i) x[i] = gelu_tanh(x[i]);
    break;
  default:
    FOR_BATCH (i) x[i] = gated(x[i], logistic(x[i]));
    break;
  }
}

// Drops the first `count` elements of x, and appends `last`. A rolled loop can so visit registers, which cannot be
// indexed.
DEVICE void rotate_in(float x[OWN_ELEMENTS], int count, const float last[]) {
  FOR_OWN_ELEMENTS (i) x[i] = i < OWN_ELEMENTS - count ? x[(i + count) % OWN_ELEMENTS] : last[i % count];
}

DEVICE void apply_function(ad_opcode opcode, float x[OWN_ELEMENTS]) {
  NO_UNROLL for (int iteration = 0; iteration < OWN_ELEMENTS / FUNCTION_BATCH; iteration++) {
    float batch[FUNCTION_BATCH];
    FOR_BATCH (i) batch[i] = x[i];
    apply_to_batch(opcode, batch);
    rotate_in(x, FUNCTION_BATCH, batch);
  }
}

// These two are longer still, and take one element at a time.

DEVICE void apply_sine(bool is_cosine, float x[OWN_ELEMENTS]) {
  NO_UNROLL for (int iteration = 0; iteration < OWN_ELEMENTS; iteration++) {
    const float result = sine_or_cosine(x[0], is_cosine);
    rotate_in(x, 1, &result);
  }
}

DEVICE void apply_power(bool a_is_base, float x[OWN_ELEMENTS], float a[OWN_ELEMENTS]) {
  NO_UNROLL for (int iteration = 0; iteration < OWN_ELEMENTS; iteration++) {
    const float result = power_of(a_is_base ? a[0] : x[0], a_is_base ? x[0] : a[0]);
    rotate_in(x, 1, &result);
    rotate_in(a, 1, &result);
  }
}

typedef float temporaries[AD_MAX_TEMPORARIES][OWN_ELEMENTS];

DEVICE void fetch(const ad_program *program, const region_inputs *inputs, temporaries kept, int slot,
                  float a[OWN_ELEMENTS]) {
  if (slot < AD_FIRST_CONSTANT) {
    load_input(inputs, slot, a);
  } else if (slot < AD_FIRST_TEMPORARY) {
    FOR_OWN_ELEMENTS (i) a[i] = program->constants[slot - AD_FIRST_CONSTANT];
  } else {
    FOR_OWN_ELEMENTS (i) a[i] = kept[slot - AD_FIRST_TEMPORARY][i];
  }
}

DEVICE void apply_unary(ad_opcode opcode, float x[OWN_ELEMENTS]) {
  switch (opcode) {
  case AD_OP_NEGATE:
    FOR_OWN_ELEMENTS (i) x[i] = -x[i];
    break;
  case AD_OP_ABS:
    FOR_OWN_ELEMENTS (i) x[i] = fabsf(x[i]);
    break;
  case AD_OP_RELU:
    FOR_OWN_ELEMENTS (i) x[i] = x[i] < 0 ? 0.0f : x[i];
    break;
  case AD_OP_SIN:
  case AD_OP_COS: apply_sine(opcode == AD_OP_COS, x); break;
  default: apply_function(opcode, x); break;
  }
}

/// x = the program's value, at the thread's own elements.
DEVICE void interpret(const ad_program *program, const region_inputs *inputs, float x[OWN_ELEMENTS]) {
  // To inline `fetch` only once, AD_OP_WHERE goes round the loop twice, the second time as a load of its slot b.
  temporaries kept;    // Indexed at run time, so in local memory. Most programs use none.
  unsigned chosen = 0; // During that load, a bit for each element that keeps slot a's value.
  FOR_OWN_ELEMENTS (i) x[i] = 0;
  const ad_instruction *instruction = program->instructions;
  int opcode = instruction->opcode, slot = instruction->a;
  NO_UNROLL do {
    if (opcode >= AD_OP_NEGATE && opcode < AD_OP_POW) {
      apply_unary((ad_opcode)opcode, x);
    } else if (opcode == AD_OP_KEEP) {
      FOR_OWN_ELEMENTS (i) kept[slot - AD_FIRST_TEMPORARY][i] = x[i];
    } else {
      float a[OWN_ELEMENTS];
      fetch(program, inputs, kept, slot, a);
      if (opcode >= AD_OP_ADD && opcode < AD_OP_WHERE) {
        apply_binary((ad_opcode)opcode, x, a);
      } else if (opcode == AD_OP_POW || opcode == AD_OP_POW_OF) {
        apply_power(opcode == AD_OP_POW_OF, x, a);
      } else {
        // A load is written as a select too. Given a plain x = a, ptxas would copy x after every instruction.
        unsigned is_true = 0;
        if (opcode == AD_OP_WHERE)
          FOR_OWN_ELEMENTS (i) is_true |= (unsigned)(x[i] != 0) << i;
        FOR_OWN_ELEMENTS (i) x[i] = chosen >> i & 1 ? x[i] : a[i];
        chosen = is_true;
        if (opcode == AD_OP_WHERE) {
          opcode = AD_OP_LOAD;
          slot = instruction->b;
          continue;
        }
      }
    }
    instruction++;
    opcode = instruction->opcode;
    slot = instruction->a;
  }
  while (opcode != AD_OP_END)
    ;
}

#endif
