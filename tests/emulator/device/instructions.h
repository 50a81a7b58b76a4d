// What the emulator's gpu/tile/ptx.h and amdgcn.h have in common, with which the kernels' source compiles as C for the
// host. The real headers say what each function does. Those that reach memory are macros here, so that faults and
// counts can name their line.
#ifndef TESTS_EMULATOR_INSTRUCTIONS_H
#define TESTS_EMULATOR_INSTRUCTIONS_H

#include <emmintrin.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "device/block.h"

#define DEVICE static inline
#define UNROLL
#define NO_UNROLL

#define KERNEL(name, type, threads, blocks)                                                                            \
  _Static_assert(sizeof(type) <= 4096, "A kernel's arguments have at most 4096 bytes");                                \
  static void name(const type args);                                                                                   \
  static void name##_run(const void *arguments) { name(*(const type *)arguments); }                                    \
  __attribute__((constructor)) static void name##_register(void) {                                                     \
    static emu_kernel kernel = {#name, __BASE_FILE__, name##_run, sizeof(type), threads, blocks, NULL};                \
    kernel.next = emu_kernels;                                                                                         \
    emu_kernels = &kernel;                                                                                             \
  }                                                                                                                    \
  static void name(const type args)

typedef struct {
  uint32_t words[2];
} bits64;

typedef struct {
  uint32_t words[4];
} bits128;

DEVICE int thread_index(void) { return emu_running->index; }
DEVICE int block_index(void) { return emu_running->block->index; }
DEVICE int grid_blocks(void) { return emu_running->block->launch.blocks; }

DEVICE int same_in_warp(int x) { return x; }
DEVICE int opaque(int x) { return x; }

DEVICE char *shared_memory(void) { return (char *)EMU_SHARED_BASE; }

DEVICE void block_barrier(void) { emu_stop_for(EMU_BLOCK_BARRIER); }
DEVICE void warp_barrier(void) { emu_stop_for(EMU_WARP_BARRIER); }

DEVICE float warp_shuffle(float value, int from_lane) {
  emu_running->warp->offered[emu_running->lane] = value;
  emu_stop_for(EMU_SHUFFLE);
  return emu_running->warp->shuffled[(unsigned)from_lane % EMU_WARP_LANES];
}

DEVICE uint32_t warp_ballot(bool vote) {
  warp_shuffle(vote, 0);
  uint32_t votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= (uint32_t)(emu_running->warp->shuffled[lane] != 0) << lane;
  return votes;
}

// Memory.

#define EMU_TEXT_OF(line) #line
#define EMU_SITE_AT(line) __FILE__ ":" EMU_TEXT_OF(line)
#define EMU_SITE EMU_SITE_AT(__LINE__)

#define EMU_DEFINE_ACCESS(bits, type)                                                                                  \
  DEVICE type emu_load_##bits(emu_access access, const char *site, const void *from) {                                 \
    type x;                                                                                                            \
    memcpy(&x, emu_reach(access, from, sizeof x, site), sizeof x);                                                     \
    return x;                                                                                                          \
  }                                                                                                                    \
  DEVICE void emu_store_##bits(emu_access access, const char *site, void *to, type x) {                                \
    memcpy(emu_reach(access, to, sizeof x, site), &x, sizeof x);                                                       \
  }

EMU_DEFINE_ACCESS(8, uint8_t)
EMU_DEFINE_ACCESS(16, uint16_t)
EMU_DEFINE_ACCESS(32, uint32_t)
EMU_DEFINE_ACCESS(64, bits64)
EMU_DEFINE_ACCESS(128, bits128)

#define global_load_8(...) emu_load_8(EMU_GLOBAL_LOAD, EMU_SITE, __VA_ARGS__)
#define global_load_16(...) emu_load_16(EMU_GLOBAL_LOAD, EMU_SITE, __VA_ARGS__)
#define global_load_32(...) emu_load_32(EMU_GLOBAL_LOAD, EMU_SITE, __VA_ARGS__)
#define global_load_64(...) emu_load_64(EMU_GLOBAL_LOAD, EMU_SITE, __VA_ARGS__)
#define global_load_128(...) emu_load_128(EMU_GLOBAL_LOAD, EMU_SITE, __VA_ARGS__)

#define global_store_8(...) emu_store_8(EMU_GLOBAL_STORE, EMU_SITE, __VA_ARGS__)
#define global_store_16(...) emu_store_16(EMU_GLOBAL_STORE, EMU_SITE, __VA_ARGS__)
#define global_store_32(...) emu_store_32(EMU_GLOBAL_STORE, EMU_SITE, __VA_ARGS__)
#define global_store_64(...) emu_store_64(EMU_GLOBAL_STORE, EMU_SITE, __VA_ARGS__)
#define global_store_128(...) emu_store_128(EMU_GLOBAL_STORE, EMU_SITE, __VA_ARGS__)

#define shared_load_8(...) emu_load_8(EMU_SHARED_LOAD, EMU_SITE, __VA_ARGS__)
#define shared_load_16(...) emu_load_16(EMU_SHARED_LOAD, EMU_SITE, __VA_ARGS__)
#define shared_load_32(...) emu_load_32(EMU_SHARED_LOAD, EMU_SITE, __VA_ARGS__)
#define shared_load_64(...) emu_load_64(EMU_SHARED_LOAD, EMU_SITE, __VA_ARGS__)
#define shared_load_128(...) emu_load_128(EMU_SHARED_LOAD, EMU_SITE, __VA_ARGS__)

#define shared_store_16(...) emu_store_16(EMU_SHARED_STORE, EMU_SITE, __VA_ARGS__)
#define shared_store_32(...) emu_store_32(EMU_SHARED_STORE, EMU_SITE, __VA_ARGS__)
#define shared_store_64(...) emu_store_64(EMU_SHARED_STORE, EMU_SITE, __VA_ARGS__)
#define shared_store_128(...) emu_store_128(EMU_SHARED_STORE, EMU_SITE, __VA_ARGS__)

// Numbers.

DEVICE uint32_t bits_of_float(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

DEVICE float float_of_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// The header that has intrinsics for these two would double the time that a kernel takes to compile.
DEVICE float widen_f16(uint16_t half) {
  __m128 x;
  __asm__("vcvtph2ps %1, %0" : "=x"(x) : "x"(_mm_cvtsi32_si128(half)));
  return _mm_cvtss_f32(x);
}

DEVICE uint32_t pack_f16(float low, float high) {
  __m128i halves;
  __asm__("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(_mm_setr_ps(low, high, 0, 0)));
  return (uint32_t)_mm_cvtsi128_si32(halves);
}

DEVICE float emu_flush_to_zero(float x) { return fabsf(x) < FLT_MIN ? copysignf(0, x) : x; }
DEVICE float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
DEVICE float fast_reciprocal(float x) { return emu_flush_to_zero(1 / emu_flush_to_zero(x)); }

#endif
