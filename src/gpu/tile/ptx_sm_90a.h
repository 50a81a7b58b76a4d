// The instructions that sm_90a adds to ptx.h, on the same terms: the emulator replaces this header, so nothing here may
// hold logic.
#ifndef AD_GPU_TILE_PTX_SM_90A_H
#define AD_GPU_TILE_PTX_SM_90A_H

#include "gpu/tile/ptx.h"

/// The same memory as shared_memory(), aligned to the period of wgmma's swizzle.
DEVICE char *aligned_shared_memory(void) {
  extern __shared__ __align__(1024) char aligned_dynamic_shared_memory[];
  return aligned_dynamic_shared_memory;
}

/// Sets the registers of each thread of the warpgroup to `count`, a constant multiple of 8. Growing blocks until other
/// warpgroups have shrunk.
#define shrink_registers(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"((int)(count)))
#define grow_registers(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((int)(count)))

// Named barriers, 1 to 15. One opens when `threads` threads, of whole warps, have either waited or arrived.

DEVICE void named_barrier_wait(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

DEVICE void named_barrier_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// An mbarrier is 8 bytes of shared memory. It goes through phases 0, 1, 0, ..., each of which takes `arrivals`
// arrivals.

DEVICE void mbarrier_init(void *barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

DEVICE void mbarrier_arrive(void *barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/// Holds the current phase open until this thread's cp.async copies have landed. It does not count as an arrival.
DEVICE void mbarrier_expect_copies(void *barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/// Waits while the barrier is in `phase`.
DEVICE void mbarrier_wait(void *barrier, int phase) {
  asm volatile("{\n.reg .pred ended;\n"
               "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
               "@!ended bra again;\n}" ::"r"(shared_address(barrier)),
               "r"(phase)
               : "memory");
}

// wgmma, for which all 128 threads of a warpgroup make the same calls.

/// wgmma reads shared memory through the async proxy. This must come between a store or a cp.async and such a read.
DEVICE void async_proxy_fence(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Must come between an ordinary access to a register and a wgmma that uses it.
DEVICE void wgmma_fence(void) { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Commits the wgmmas issued since the last commit as one group.
DEVICE void wgmma_commit(void) { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all groups but the latest `pending`, a constant. Until then, their registers and operands are in use.
#define wgmma_wait(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// The compiler does not know which registers a fence or a wait protects. These emit no instruction, and keep it from
// moving accesses to those registers across one, as CUTLASS's warpgroup_fence_operand does.

DEVICE void pin_floats(float *registers, int count) {
  UNROLL for (int i = 0; i < count; i++) asm volatile("" : "+f"(registers[i])::"memory");
}

DEVICE void pin_words(uint32_t *registers, int count) {
  UNROLL for (int i = 0; i < count; i++) asm volatile("" : "+r"(registers[i])::"memory");
}

// A wgmma of n columns lists each of its n / 2 accumulator registers. AD_TEXT_Nn is that list in the asm's text, and
// AD_SUMS_Nn the matching operands.

#define AD_TEXT_8(a, b, c, d, e, f, g, h) ", %" #a ", %" #b ", %" #c ", %" #d ", %" #e ", %" #f ", %" #g ", %" #h
#define AD_TEXT_N32 "%0, %1, %2, %3, %4, %5, %6, %7" AD_TEXT_8(8, 9, 10, 11, 12, 13, 14, 15)
#define AD_TEXT_N64 AD_TEXT_N32 AD_TEXT_8(16, 17, 18, 19, 20, 21, 22, 23) AD_TEXT_8(24, 25, 26, 27, 28, 29, 30, 31)
#define AD_TEXT_N80 AD_TEXT_N64 AD_TEXT_8(32, 33, 34, 35, 36, 37, 38, 39)
#define AD_TEXT_N96 AD_TEXT_N80 AD_TEXT_8(40, 41, 42, 43, 44, 45, 46, 47)
#define AD_TEXT_N112 AD_TEXT_N96 AD_TEXT_8(48, 49, 50, 51, 52, 53, 54, 55)
#define AD_TEXT_N128 AD_TEXT_N112 AD_TEXT_8(56, 57, 58, 59, 60, 61, 62, 63)
#define AD_TEXT_N160 AD_TEXT_N128 AD_TEXT_8(64, 65, 66, 67, 68, 69, 70, 71) AD_TEXT_8(72, 73, 74, 75, 76, 77, 78, 79)
#define AD_TEXT_N192 AD_TEXT_N160 AD_TEXT_8(80, 81, 82, 83, 84, 85, 86, 87) AD_TEXT_8(88, 89, 90, 91, 92, 93, 94, 95)
#define AD_TEXT_N224                                                                                                   \
  AD_TEXT_N192 AD_TEXT_8(96, 97, 98, 99, 100, 101, 102, 103) AD_TEXT_8(104, 105, 106, 107, 108, 109, 110, 111)
#define AD_TEXT_N256                                                                                                   \
  AD_TEXT_N224 AD_TEXT_8(112, 113, 114, 115, 116, 117, 118, 119) AD_TEXT_8(120, 121, 122, 123, 124, 125, 126, 127)

#define AD_SUMS_4(i) "+f"(*d[i]), "+f"(*d[(i) + 1]), "+f"(*d[(i) + 2]), "+f"(*d[(i) + 3])
#define AD_SUMS_8(i) AD_SUMS_4(i), AD_SUMS_4((i) + 4)
#define AD_SUMS_32(i) AD_SUMS_8(i), AD_SUMS_8((i) + 8), AD_SUMS_8((i) + 16), AD_SUMS_8((i) + 24)
#define AD_SUMS_N64 AD_SUMS_32(0)
#define AD_SUMS_N80 AD_SUMS_N64, AD_SUMS_8(32)
#define AD_SUMS_N96 AD_SUMS_N80, AD_SUMS_8(40)
#define AD_SUMS_N112 AD_SUMS_N96, AD_SUMS_8(48)
#define AD_SUMS_N128 AD_SUMS_N112, AD_SUMS_8(56)
#define AD_SUMS_N192 AD_SUMS_N128, AD_SUMS_32(64)
#define AD_SUMS_N256 AD_SUMS_N192, AD_SUMS_32(96)

// `flag` and `factors` are the asm text for scale-d and for a and b. Their operand numbers follow the accumulators'.
#define AD_WGMMA(n, type, flag, factors, transposes, ...)                                                              \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " flag ", 0;\n"                                                 \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" AD_TEXT_N##n                       \
               "}, " factors ", adds, 1, 1, " transposes ";\n}"                                                        \
               : AD_SUMS_N##n                                                                                          \
               : "r"((int)adds), __VA_ARGS__)

#define AD_WGMMA_IF(condition, n, ...)                                                                                 \
  if (columns == n && (condition) && is_bf16) AD_WGMMA(n, "bf16", __VA_ARGS__);                                        \
  if (columns == n && (condition) && !is_bf16) AD_WGMMA(n, "f16", __VA_ARGS__)

#define AD_WGMMA_FROM_SHARED(n, flag, factors)                                                                         \
  AD_WGMMA_IF(!transposes_a && !transposes_b, n, flag, factors, "0, 0", "l"(a), "l"(b));                               \
  AD_WGMMA_IF(!transposes_a && transposes_b, n, flag, factors, "0, 1", "l"(a), "l"(b));                                \
  AD_WGMMA_IF(transposes_a && !transposes_b, n, flag, factors, "1, 0", "l"(a), "l"(b));                                \
  AD_WGMMA_IF(transposes_a &&transposes_b, n, flag, factors, "1, 1", "l"(a), "l"(b))

#define AD_WGMMA_FROM_REGISTERS(n, flag, factors)                                                                      \
  AD_WGMMA_IF(true, n, flag, factors, "1", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

/// Starts d[64 x columns] = a[64 x 16] · b[16 x columns], plus d if it `adds`. `d` points to each of the thread's
/// accumulators. `a` and `b` are descriptors of shared memory, each K-major unless it is transposed. Give the dtype,
/// the columns and the transposes as constants.
DEVICE void wgmma_from_shared(bool is_bf16, int columns, float *const d[], uint64_t a, bool transposes_a, uint64_t b,
                              bool transposes_b, bool adds) {
  AD_WGMMA_FROM_SHARED(64, "%32", "%33, %34");
  AD_WGMMA_FROM_SHARED(128, "%64", "%65, %66");
  AD_WGMMA_FROM_SHARED(256, "%128", "%129, %130");
}

/// Likewise, with each warp's 16 rows of `a` in its registers, as for mma_f16, and `b` transposed.
DEVICE void wgmma_from_registers(bool is_bf16, int columns, float *const d[], const uint32_t a[4], uint64_t b,
                                 bool adds) {
  AD_WGMMA_FROM_REGISTERS(64, "%32", "{%33, %34, %35, %36}, %37");
  AD_WGMMA_FROM_REGISTERS(96, "%48", "{%49, %50, %51, %52}, %53");
  AD_WGMMA_FROM_REGISTERS(112, "%56", "{%57, %58, %59, %60}, %61");
  AD_WGMMA_FROM_REGISTERS(128, "%64", "{%65, %66, %67, %68}, %69");
  AD_WGMMA_FROM_REGISTERS(192, "%96", "{%97, %98, %99, %100}, %101");
  AD_WGMMA_FROM_REGISTERS(256, "%128", "{%129, %130, %131, %132}, %133");
}

#endif
