// NVIDIA's instructions, one to a function. The emulator replaces this header, so nothing here may hold
// logic: what is written here runs only on hardware.
//
// Device code is in the common subset of C11 and CUDA C++. It reaches global and shared memory only through these
// functions, whose addresses must be aligned to their width. The warp functions need every lane of the warp.
#ifndef AD_GPU_TILE_PTX_H
#define AD_GPU_TILE_PTX_H

#include <math.h>
#include <stdint.h>

/// Always inlined, so a constant argument does what a template parameter would.
#define DEVICE static __device__ __forceinline__

/// Opens a kernel, whose body sees its one argument as `const type args`, and may take its address. It is launched with
/// `threads` threads, and is given few enough registers for `blocks` blocks to share a multiprocessor.
#define KERNEL(name, type, threads, blocks)                                                                            \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ type args)

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

typedef struct {
  uint32_t words[2];
} bits64;

typedef struct {
  uint32_t words[4];
} bits128;

// Grids and blocks have one dimension.

DEVICE int thread_index(void) { return (int)threadIdx.x; }
DEVICE int block_index(void) { return (int)blockIdx.x; }
DEVICE int grid_blocks(void) { return (int)gridDim.x; }

/// Marks a value as warp-uniform. AMD then keeps it in a scalar register, and NVIDIA needs nothing.
DEVICE int same_in_warp(int x) { return x; }

/// An optimization barrier: returns `x`, at no cost. Nothing computed from the result can be hoisted above this call.
/// Otherwise the compiler hoists the addresses of a loop's rare branches out of the loop, where they hold registers.
DEVICE int opaque(int x) {
  asm volatile("" : "+r"(x));
  return x;
}

/// The block's shared memory, of the size that the launch asked for.
DEVICE char *shared_memory(void) {
  extern __shared__ __align__(128) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

DEVICE void block_barrier(void) { __syncthreads(); }
DEVICE void warp_barrier(void) { __syncwarp(); }

DEVICE float warp_shuffle(float value, int from_lane) { return __shfl_sync(~0u, value, from_lane); }
DEVICE float warp_shuffle_xor(float value, int lane_mask) { return __shfl_xor_sync(~0u, value, lane_mask); }

/// Bit l is the vote of lane l, for the first 32.
DEVICE uint32_t warp_ballot(bool vote) { return __ballot_sync(~0u, vote); }

// Memory.

DEVICE uint8_t global_load_8(const void *from) { return *(const uint8_t *)from; }
DEVICE uint16_t global_load_16(const void *from) { return *(const uint16_t *)from; }
DEVICE uint32_t global_load_32(const void *from) { return *(const uint32_t *)from; }

DEVICE bits64 global_load_64(const void *from) {
  const uint2 x = *(const uint2 *)from;
  return {{x.x, x.y}};
}

DEVICE bits128 global_load_128(const void *from) {
  const uint4 x = *(const uint4 *)from;
  return {{x.x, x.y, x.z, x.w}};
}

DEVICE void global_store_8(void *to, uint8_t x) { *(uint8_t *)to = x; }
DEVICE void global_store_16(void *to, uint16_t x) { *(uint16_t *)to = x; }
DEVICE void global_store_32(void *to, uint32_t x) { *(uint32_t *)to = x; }
DEVICE void global_store_64(void *to, bits64 x) { *(uint2 *)to = make_uint2(x.words[0], x.words[1]); }

DEVICE void global_store_128(void *to, bits128 x) {
  *(uint4 *)to = make_uint4(x.words[0], x.words[1], x.words[2], x.words[3]);
}

DEVICE uint8_t shared_load_8(const void *from) { return *(const uint8_t *)from; }
DEVICE uint16_t shared_load_16(const void *from) { return *(const uint16_t *)from; }
DEVICE uint32_t shared_load_32(const void *from) { return *(const uint32_t *)from; }
DEVICE bits64 shared_load_64(const void *from) { return global_load_64(from); }
DEVICE bits128 shared_load_128(const void *from) { return global_load_128(from); }

DEVICE void shared_store_16(void *to, uint16_t x) { *(uint16_t *)to = x; }
DEVICE void shared_store_32(void *to, uint32_t x) { *(uint32_t *)to = x; }
DEVICE void shared_store_64(void *to, bits64 x) { global_store_64(to, x); }
DEVICE void shared_store_128(void *to, bits128 x) { global_store_128(to, x); }

DEVICE uint32_t shared_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }

/// Starts to fill 16 bytes of shared memory: the first `bytes`, from 0 to 16, from global memory, and the rest with
/// zeros. Nothing else is read, so with 0 bytes `from` need only be aligned.
DEVICE void async_copy_128(void *to, const void *from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
               : "memory");
}

/// Likewise for 4 bytes.
DEVICE void async_copy_32(void *to, const void *from, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
               : "memory");
}

/// Commits the copies that this thread has started since its last commit as one group, which may be empty.
DEVICE void async_commit(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's groups, a constant, are in flight. Other threads may read the data
/// only after a barrier.
#define async_wait(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// Tensor cores.

/// Loads four 8 x 8 matrices of 16-bit elements from shared memory. Lane l names row l % 8 of matrix l / 8, and gets,
/// of each matrix, elements 2 * (l % 4) and the next of row l / 4.
DEVICE void load_matrices(uint32_t to[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

/// Likewise, with each matrix transposed.
DEVICE void load_matrices_transposed(uint32_t to[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

/// c[16 x 8] += a[16 x 16] · b[16 x 8].
DEVICE void mma_f16(float c[4], const uint32_t a[4], const uint32_t b[2]) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
               "{%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

DEVICE void mma_bf16(float c[4], const uint32_t a[4], const uint32_t b[2]) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
               "{%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Numbers.

DEVICE uint32_t bits_of_float(float x) { return __float_as_uint(x); }
DEVICE float float_of_bits(uint32_t bits) { return __uint_as_float(bits); }

DEVICE float widen_f16(uint16_t half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}

/// Rounds both to nearest, ties to even. `low` is the first in memory.
DEVICE uint32_t pack_f16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// 2^x to 2 units in the last place: exactly 1 at 0, and 0 for whatever would be subnormal.
DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// 1 / x to 1 unit in the last place, with subnormals taken as 0.
DEVICE float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

DEVICE float tanh_of(float x) { return tanhf(x); }
DEVICE float erf_of(float x) { return erff(x); }
DEVICE float erfc_of(float x) { return erfcf(x); }

#endif
