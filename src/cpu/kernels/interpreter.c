// The whole program runs on one chunk, held in registers, before the next chunk is touched. So all the operands stream
// in side by side, as they do in a hand-written loop, and the arithmetic hides behind them.
#include "cpu/kernels/interpreter.h"

#include "cpu/simd/math.h"

INLINE vec one_if(ivec mask) { return vec_keep(mask, vec_splat(1.0f)); }

// vec_min and vec_max let through a NaN in x. With every bit set, a lane is NaN too.
INLINE vec or_nan(vec x, vec a) { return (vec)((ivec)x | (a != a)); }

INLINE vec operate(ad_opcode opcode, vec x, vec a) {
  switch (opcode) {
  case AD_OP_ADD: return x + a;
  case AD_OP_SUBTRACT: return x - a;
  case AD_OP_SUBTRACT_FROM: return a - x;
  case AD_OP_MULTIPLY: return x * a;
  case AD_OP_DIVIDE: return x / a;
  case AD_OP_DIVIDE_INTO: return a / x;
  case AD_OP_MIN: return or_nan(vec_min(a, x), a);
  case AD_OP_MAX: return or_nan(vec_max(a, x), a);
  case AD_OP_LESS: return one_if(x < a);
  case AD_OP_LESS_EQUAL: return one_if(x <= a);
  case AD_OP_GREATER: return one_if(x > a);
  case AD_OP_GREATER_EQUAL: return one_if(x >= a);
  case AD_OP_EQUAL: return one_if(x == a);
  case AD_OP_NOT_EQUAL: return one_if(x != a);
  case AD_OP_NEGATE: return -x;
  case AD_OP_ABS: return vec_abs(x);
  case AD_OP_RELU: return vec_max(vec_zero(), x);
  default: return a;
  }
}

// `opcode` is a constant. An operator of one argument never looks at `a`, whose loads then vanish.
INLINE void step(ad_opcode opcode, vec *x, const float *a) {
  UNROLL for (int k = 0; k < CHUNK_VECTORS; k++) x[k] = operate(opcode, x[k], vec_load(a + k * VEC_LANES));
}

INLINE void choose(vec *x, const float *yes, const float *no) {
  UNROLL for (int k = 0; k < CHUNK_VECTORS; k++) {
    x[k] = vec_select(x[k] != 0.0f, vec_load(yes + k * VEC_LANES), vec_load(no + k * VEC_LANES));
  }
}

INLINE void store_chunk(float *to, const vec *x, bool stream) {
  if (stream) {
    UNROLL for (int k = 0; k < CHUNK_VECTORS; k++) vec_stream(to + k * VEC_LANES, x[k]);
  } else {
    UNROLL for (int k = 0; k < CHUNK_VECTORS; k++) vec_store(to + k * VEC_LANES, x[k]);
  }
}

// These need every register, and dwarf the cost of a call and of a trip through memory.
__attribute__((noinline)) static void apply_function(ad_opcode opcode, vec *chunk) {
  for (vec *x = chunk; x < chunk + CHUNK_VECTORS; x++) {
    switch (opcode) {
    case AD_OP_SQRT: *x = vec_sqrt(*x); break;
    case AD_OP_RSQRT: *x = 1.0f / vec_sqrt(*x); break;
    case AD_OP_EXP: *x = vec_exp(*x); break;
    case AD_OP_LOG: *x = vec_log(*x); break;
    case AD_OP_TANH: *x = vec_tanh(*x); break;
    case AD_OP_ERF: *x = vec_erf(*x); break;
    case AD_OP_SIGMOID: *x = vec_sigmoid(*x); break;
    case AD_OP_GELU: *x = vec_gelu(*x); break;
    case AD_OP_GELU_TANH: *x = vec_gelu_tanh(*x); break;
    default: *x = vec_silu(*x); break;
    }
  }
}

INLINE void call_function(ad_opcode opcode, vec *x) {
  vec chunk[CHUNK_VECTORS];
  UNROLL for (int k = 0; k < CHUNK_VECTORS; k++) chunk[k] = x[k];
  apply_function(opcode, chunk);
  UNROLL for (int k = 0; k < CHUNK_VECTORS; k++) x[k] = chunk[k];
}

INLINE float *chunk_of(const slot *from, int64_t i) { return from->data + (i & from->moves); }

void interpret(const ad_program *program, const slot *slots, int64_t first, int64_t count, float *out, bool stream) {
  for (int64_t i = first; i < first + count; i += CHUNK, out += CHUNK) {
    const ad_instruction *next = program->instructions;
    vec x[CHUNK_VECTORS] = {0};
    step(AD_OP_LOAD, x, chunk_of(&slots[next->a], i));
    while ((++next)->opcode != AD_OP_END) {
      float *a = chunk_of(&slots[next->a], i);
      switch (next->opcode) {
      case AD_OP_LOAD: step(AD_OP_LOAD, x, a); break;
      case AD_OP_KEEP: store_chunk(a, x, false); break;
      case AD_OP_ADD: step(AD_OP_ADD, x, a); break;
      case AD_OP_SUBTRACT: step(AD_OP_SUBTRACT, x, a); break;
      case AD_OP_SUBTRACT_FROM: step(AD_OP_SUBTRACT_FROM, x, a); break;
      case AD_OP_MULTIPLY: step(AD_OP_MULTIPLY, x, a); break;
      case AD_OP_DIVIDE: step(AD_OP_DIVIDE, x, a); break;
      case AD_OP_DIVIDE_INTO: step(AD_OP_DIVIDE_INTO, x, a); break;
      case AD_OP_MIN: step(AD_OP_MIN, x, a); break;
      case AD_OP_MAX: step(AD_OP_MAX, x, a); break;
      case AD_OP_LESS: step(AD_OP_LESS, x, a); break;
      case AD_OP_LESS_EQUAL: step(AD_OP_LESS_EQUAL, x, a); break;
      case AD_OP_GREATER: step(AD_OP_GREATER, x, a); break;
      case AD_OP_GREATER_EQUAL: step(AD_OP_GREATER_EQUAL, x, a); break;
      case AD_OP_EQUAL: step(AD_OP_EQUAL, x, a); break;
      case AD_OP_NOT_EQUAL: step(AD_OP_NOT_EQUAL, x, a); break;
      case AD_OP_WHERE: choose(x, a, chunk_of(&slots[next->b], i)); break;
      case AD_OP_NEGATE: step(AD_OP_NEGATE, x, a); break;
      case AD_OP_ABS: step(AD_OP_ABS, x, a); break;
      case AD_OP_RELU: step(AD_OP_RELU, x, a); break;
      default: call_function((ad_opcode)next->opcode, x); break;
      }
    }
    store_chunk(out, x, stream);
  }
}
