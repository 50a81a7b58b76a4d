// tile.h's vocabulary for sm_90a, where a warpgroup of four warps multiplies 64 rows at once, asynchronously, by wgmma.
//
// Each warp holds 16 of those rows, as a row of tile.h's accumulators. Every thread of the warpgroup makes these calls:
//
//   pin_operands(a, count)                   if a product is to read `a` from registers
//   begin_products(sums, count)              after the last other use of the registers
//   start_product(...), ...                  any number, into those sums
//   commit_products()
//   await_products(pending, sums, count)     only now may the sums be read, or the operands changed
#ifndef AD_GPU_TILE_WARPGROUP_H
#define AD_GPU_TILE_WARPGROUP_H

#include "gpu/sm_90a.h"
#include "gpu/tile/ptx_sm_90a.h"
#include "gpu/tile/staging.h"

enum { MOST_WARPGROUP_FRAGMENTS = 256 / FRAGMENT, FRAGMENT_REGISTERS = LANE_ROWS * LANE_COLUMNS };

DEVICE uint32_t shuffle_word(uint32_t x, int from_lane) {
  return bits_of_float(warp_shuffle(float_of_bits(x), from_lane));
}

/// For a warp-uniform value. The shuffle proves that to the compiler, which then keeps the descriptors and loop
/// counters that depend on it in uniform registers, and leaves the others to the accumulators.
DEVICE int uniform(int x) { return (int)shuffle_word((uint32_t)x, 0); }

DEVICE team warpgroup_team(void) {
  const team four_warps = {(int)((unsigned)thread_index() % AD_WARPGROUP_THREADS), AD_WARPGROUP_THREADS};
  return four_warps;
}

/// A matrix of f16 or bf16 in shared memory, as wgmma reads it: panels of AD_PANEL_COLUMNS columns, one after another.
typedef struct {
  char *base; ///< A multiple of 1024 bytes into aligned_shared_memory().
  anydim_dtype dtype;
  int rows; ///< A constant multiple of 8.
} panel_tile;

DEVICE panel_tile panels_at(char *base, anydim_dtype dtype, int rows) {
  const panel_tile tile = {base, dtype, rows};
  return tile;
}

DEVICE int panel_bytes(panel_tile tile) { return tile.rows * BANK_LINE_BYTES; }

/// The panel that starts at `column`, for staging.h to fill.
DEVICE shared_tile panel_from(panel_tile tile, int column) {
  shared_tile panel = tile_at(tile.base + column / AD_PANEL_COLUMNS * panel_bytes(tile), tile.dtype, AD_PANEL_COLUMNS);
  panel.is_for_wgmma = true;
  return panel;
}

/// Operand a or b of a wgmma, in such a tile. "mn" is its axis other than k: m for a, and n for b.
typedef struct {
  panel_tile tile;
  bool is_k_major; ///< A constant: k runs along each row. Otherwise it is MN-major, or transposed.
  int first_mn;    ///< A multiple of 64.
} panel_operand;

/// wgmma's matrix descriptor for k to k + 15, where `k` is a constant. Addresses and offsets in it count 16 bytes.
DEVICE uint64_t descriptor_of(panel_operand operand, int k) {
  enum { ADDRESS_MASK = (1 << 18) - 1, SWIZZLE_128_BYTES = 1, EIGHT_ROWS_BYTES = 8 * BANK_LINE_BYTES };
  const int panel = panel_bytes(operand.tile);
  const int to_mn = operand.first_mn * (operand.is_k_major ? BANK_LINE_BYTES : panel / AD_PANEL_COLUMNS);
  const int to_k = operand.is_k_major ? k / AD_PANEL_COLUMNS * panel + k % AD_PANEL_COLUMNS * 2 : k * BANK_LINE_BYTES;
  const uint32_t start = (shared_address(operand.tile.base + to_mn) & ADDRESS_MASK) / CHUNK_BYTES;
  // The leading byte offset is the distance between panels. A K-major operand does not use it.
  const uint32_t leading = operand.is_k_major ? 1 : (uint32_t)panel / CHUNK_BYTES;
  const uint32_t low = start + ((uint32_t)to_k / CHUNK_BYTES + (leading << 16));
  return (uint64_t)(SWIZZLE_128_BYTES << 30 | EIGHT_ROWS_BYTES / CHUNK_BYTES) << 32 | low;
}

/// Lists the accumulators in wgmma's register order, which is that of mma.m16n8k16 for each 8 columns.
DEVICE void list_registers(float *registers[], accumulator sums[], int count) {
  UNROLL for (int r = 0; r < count * FRAGMENT_REGISTERS; r++) {
    registers[r] = &sums[r / FRAGMENT_REGISTERS].at[r / 2 % 2][r / 4 % 2 * 2 + r % 2];
  }
}

DEVICE void pin_sums(accumulator sums[], int count) { pin_floats((float *)sums, count * FRAGMENT_REGISTERS); }
DEVICE void pin_operands(operand_a a[], int count) { pin_words((uint32_t *)a, count * (int)(sizeof *a / 4)); }

DEVICE void begin_products(accumulator sums[], int count) {
  pin_sums(sums, count);
  wgmma_fence();
}

/// Starts sums = a·b, or with `adds` sums += a·b, over `depth` values of k. The sums are `count` fragments wide.
DEVICE void start_product(accumulator sums[], int count, panel_operand a, panel_operand b, int depth, bool adds) {
  float *registers[MOST_WARPGROUP_FRAGMENTS * FRAGMENT_REGISTERS];
  list_registers(registers, sums, count);
  UNROLL for (int k = 0; k < depth; k += FRAGMENT) {
    wgmma_from_shared(b.tile.dtype == ANYDIM_BF16, count * FRAGMENT, registers, descriptor_of(a, k), !a.is_k_major,
                      descriptor_of(b, k), !b.is_k_major, adds || k > 0);
  }
}

/// Starts sums += a·b, with the warp's rows of `a` in its registers, and an MN-major `b`.
DEVICE void start_product_from_registers(accumulator sums[], int count, const operand_a a[], panel_tile b) {
  const panel_operand right = {b, false, 0};
  float *registers[MOST_WARPGROUP_FRAGMENTS * FRAGMENT_REGISTERS];
  list_registers(registers, sums, count);
  UNROLL for (int k = 0; k < b.rows; k += FRAGMENT) {
    wgmma_from_registers(b.dtype == ANYDIM_BF16, count * FRAGMENT, registers, a[k / FRAGMENT].quarters,
                         descriptor_of(right, k), true);
  }
}

DEVICE void commit_products(void) { wgmma_commit(); }

/// Waits for all that has been committed, or with a `pending` of 1 for all but the latest.
DEVICE void await_products(int pending, accumulator sums[], int count) {
  if (pending == 0) wgmma_wait(0);
  if (pending == 1) wgmma_wait(1);
  pin_sums(sums, count);
}

#endif
