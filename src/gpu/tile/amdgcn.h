// AMD's instructions, one to a function, as clang's built-ins: no ROCm header or library is needed. The emulator
// replaces this header, so nothing here may hold logic. Functions that ptx.h also has are documented there.
#ifndef AD_GPU_TILE_AMDGCN_H
#define AD_GPU_TILE_AMDGCN_H

#include <stdint.h>

#define DEVICE static __attribute__((device, always_inline)) inline

#define IN_GLOBAL __attribute__((address_space(1)))
#define IN_SHARED __attribute__((address_space(3)))

/// As in ptx.h. Occupancy is given in waves for each SIMD, of which a compute unit has four. The body reads its
/// argument straight from the kernarg segment: clang would copy a large argument whose address is taken into each
/// thread's scratch memory.
#define KERNEL(name, type, threads, blocks)                                                                            \
  DEVICE void name##_body(const type &args);                                                                           \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads),                                           \
                            amdgpu_waves_per_eu((threads / WARP_LANES * blocks + 3) / 4))) void                        \
  name(type) {                                                                                                         \
    name##_body(*(const type *)__builtin_amdgcn_kernarg_segment_ptr());                                                \
  }                                                                                                                    \
  DEVICE void name##_body(const type &args)

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

typedef struct {
  uint32_t words[2];
} bits64;

typedef struct {
  uint32_t words[4];
} bits128;

#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
typedef VECTOR(_Float16, 2) two_halves;
typedef VECTOR(uint16_t, 2) two_shorts;
typedef VECTOR(uint32_t, 2) two_words;
typedef VECTOR(uint32_t, 4) four_words;

/// The empty `asm` makes the index opaque. Otherwise clang hoists every address that depends on it out of the main
/// loop, those of rare branches too, and then spills them.
DEVICE int thread_index(void) {
  unsigned index = __builtin_amdgcn_workitem_id_x();
  asm("" : "+v"(index));
  __builtin_assume(index < 1024);
  return (int)index;
}

DEVICE int block_index(void) { return (int)__builtin_amdgcn_workgroup_id_x(); }

/// From version 5 of the code object, this is the first of the arguments that the runtime adds.
DEVICE int grid_blocks(void) { return *(const int *)__builtin_amdgcn_implicitarg_ptr(); }

/// Moves the value to a scalar register, so that what depends on it is scalar too. The `asm` prevents hoisting.
DEVICE int same_in_warp(int x) {
  x = __builtin_amdgcn_readfirstlane(x);
  asm("" : "+s"(x));
  return x;
}

/// Nothing to do, since thread_index() is already opaque.
DEVICE int opaque(int x) { return x; }

DEVICE char *shared_memory(void) {
  extern __attribute__((shared, aligned(128))) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

DEVICE void block_barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE void warp_barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

DEVICE float warp_shuffle(float value, int from_lane) {
  return __builtin_bit_cast(float, __builtin_amdgcn_ds_bpermute(4 * from_lane, __builtin_bit_cast(int, value)));
}

#ifdef AD_FOR_CDNA
DEVICE uint32_t warp_ballot(bool vote) { return (uint32_t)__builtin_amdgcn_ballot_w64(vote); }
#else
DEVICE uint32_t warp_ballot(bool vote) { return __builtin_amdgcn_ballot_w32(vote); }
#endif

// Memory.

DEVICE uint8_t global_load_8(const void *from) { return *(const IN_GLOBAL uint8_t *)from; }
DEVICE uint16_t global_load_16(const void *from) { return *(const IN_GLOBAL uint16_t *)from; }
DEVICE uint32_t global_load_32(const void *from) { return *(const IN_GLOBAL uint32_t *)from; }

DEVICE bits64 global_load_64(const void *from) {
  const two_words x = *(const IN_GLOBAL two_words *)from;
  return {{x[0], x[1]}};
}

DEVICE bits128 global_load_128(const void *from) {
  const four_words x = *(const IN_GLOBAL four_words *)from;
  return {{x[0], x[1], x[2], x[3]}};
}

DEVICE void global_store_8(void *to, uint8_t x) { *(IN_GLOBAL uint8_t *)to = x; }
DEVICE void global_store_16(void *to, uint16_t x) { *(IN_GLOBAL uint16_t *)to = x; }
DEVICE void global_store_32(void *to, uint32_t x) { *(IN_GLOBAL uint32_t *)to = x; }
DEVICE void global_store_64(void *to, bits64 x) { *(IN_GLOBAL two_words *)to = __builtin_bit_cast(two_words, x); }
DEVICE void global_store_128(void *to, bits128 x) { *(IN_GLOBAL four_words *)to = __builtin_bit_cast(four_words, x); }

DEVICE uint8_t shared_load_8(const void *from) { return *(const IN_SHARED uint8_t *)from; }
DEVICE uint16_t shared_load_16(const void *from) { return *(const IN_SHARED uint16_t *)from; }
DEVICE uint32_t shared_load_32(const void *from) { return *(const IN_SHARED uint32_t *)from; }

DEVICE bits64 shared_load_64(const void *from) {
  const two_words x = *(const IN_SHARED two_words *)from;
  return {{x[0], x[1]}};
}

DEVICE bits128 shared_load_128(const void *from) {
  const four_words x = *(const IN_SHARED four_words *)from;
  return {{x[0], x[1], x[2], x[3]}};
}

DEVICE void shared_store_16(void *to, uint16_t x) { *(IN_SHARED uint16_t *)to = x; }
DEVICE void shared_store_32(void *to, uint32_t x) { *(IN_SHARED uint32_t *)to = x; }
DEVICE void shared_store_64(void *to, bits64 x) { *(IN_SHARED two_words *)to = __builtin_bit_cast(two_words, x); }
DEVICE void shared_store_128(void *to, bits128 x) { *(IN_SHARED four_words *)to = __builtin_bit_cast(four_words, x); }

// Matrix cores: d[16 x 16] += a[16 x 16] · b[16 x 16]. Lane l has row l % 16 of a, and column l % 16 of b and of d.

/// Whether the matrix cores flush subnormal f16 inputs to 0.
#ifdef __gfx90a__
#define FLUSHES_SUBNORMALS true
#else
#define FLUSHES_SUBNORMALS false
#endif

template <class To> DEVICE To registers_at(const void *from) {
  To x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

#ifdef AD_FOR_CDNA
// CDNA: a lane has four elements of that row or column, starting at 4 * (l / 16).

typedef VECTOR(float, 4) matrix_sums;
typedef VECTOR(_Float16, 4) matrix_f16;
typedef VECTOR(short, 4) matrix_bf16;

#define MULTIPLY_F16(a, b, d) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, d, 0, 0, 0)
#define MULTIPLY_BF16(a, b, d) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, d, 0, 0, 0)

/// d += a[16 x 4] · b[4 x 16] in f32, where a lane has the element at k = l / 16. This takes as many cycles as a 16-bit
/// MFMA, for a quarter of the work.
DEVICE void matrix_multiply_f32(float d[], float a, float b) {
  const matrix_sums sums = __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, registers_at<matrix_sums>(d), 0, 0, 0);
  __builtin_memcpy(d, &sums, sizeof sums);
}
#else
// RDNA: a lane has all 16 elements of its row of a and its column of b, so both halves of a warp must hold the same
// operands. Of its column of d, it has rows 2 * i + l / 16.

typedef VECTOR(float, 8) matrix_sums;
typedef VECTOR(_Float16, 16) matrix_f16;
typedef VECTOR(short, 16) matrix_bf16;

#define MULTIPLY_F16(a, b, d) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, d)
#define MULTIPLY_BF16(a, b, d) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, d)

/// The value of lane l ^ 16, without the trip through shared memory's crossbar that a shuffle makes.
DEVICE uint32_t from_other_half(uint32_t x) {
  return __builtin_amdgcn_permlanex16(x, x, 0x76543210, 0xfedcba98, false, false);
}
#endif

DEVICE void matrix_multiply_f16(float d[], const uint32_t a[], const uint32_t b[]) {
  const matrix_sums sums =
      MULTIPLY_F16(registers_at<matrix_f16>(a), registers_at<matrix_f16>(b), registers_at<matrix_sums>(d));
  __builtin_memcpy(d, &sums, sizeof sums);
}

DEVICE void matrix_multiply_bf16(float d[], const uint32_t a[], const uint32_t b[]) {
  const matrix_sums sums =
      MULTIPLY_BF16(registers_at<matrix_bf16>(a), registers_at<matrix_bf16>(b), registers_at<matrix_sums>(d));
  __builtin_memcpy(d, &sums, sizeof sums);
}

// Numbers.

#define INFINITY __builtin_inff()

DEVICE uint32_t bits_of_float(float x) { return __builtin_bit_cast(uint32_t, x); }
DEVICE float float_of_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

/// Written with a vector, so that clang can load 16 bits straight into half of a register.
DEVICE uint32_t join_halves(uint16_t low, uint16_t high) { return __builtin_bit_cast(uint32_t, two_shorts{low, high}); }

DEVICE float widen_f16(uint16_t half) { return __builtin_bit_cast(_Float16, half); }

DEVICE uint32_t pack_f16(float low, float high) {
  const two_halves pair = {(_Float16)low, (_Float16)high};
  return __builtin_bit_cast(uint32_t, pair);
}

DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

// The part of libm that clang expands in line, to within a unit in the last place or two.

DEVICE float fabsf(float x) { return __builtin_fabsf(x); }
DEVICE float copysignf(float x, float sign) { return __builtin_copysignf(x, sign); }
DEVICE float fmaxf(float x, float y) { return __builtin_fmaxf(x, y); }
DEVICE float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
DEVICE float sqrtf(float x) { return __builtin_sqrtf(x); }
DEVICE float expf(float x) { return __builtin_expf(x); }
DEVICE float logf(float x) { return __builtin_logf(x); }

#endif
