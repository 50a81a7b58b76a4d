// Counts what stands in for timing: shared-memory bank conflicts, and how much of each global sector is used.
//
// Lanes run one after another, so a warp's instructions have to be put together again: the nth access that each lane
// makes from one line, between two stops of the warp, is taken to be one instruction. That is exact unless lanes skip
// different turns of a loop.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/block.h"

enum { SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4 };

typedef struct {
  uintptr_t addresses[EMU_WARP_LANES];
  uint8_t bytes[EMU_WARP_LANES]; // 0 for a lane that takes no part.
} instruction;

typedef struct line {
  struct line *next;
  const emu_kernel *kernel;
  const char *site;
  emu_access access;
  emu_traffic total;

  // Since the warp last stopped.
  struct line *next_busy;
  instruction *instructions;
  int count, capacity, made[EMU_WARP_LANES];
} line;

static line *lines, *busy_lines;

static void *or_abort(void *memory) {
  if (!memory) abort();
  return memory;
}

static line *find_line(const emu_kernel *kernel, emu_access access, const char *site) {
  for (line *l = lines; l; l = l->next)
    if (l->site == site && l->kernel == kernel && l->access == access) return l;
  line *added = or_abort(malloc(sizeof *added));
  *added = (line){.next = lines, .kernel = kernel, .site = site, .access = access};
  return lines = added;
}

void emu_note_access(emu_access access, uintptr_t address, int bytes, const char *site) {
  const int lane = emu_running->lane;
  line *l = find_line(emu_running->block->launch.kernel, access, site);
  if (l->count == 0) {
    l->next_busy = busy_lines;
    busy_lines = l;
  }
  const int index = l->made[lane]++;
  if (!l->instructions || index >= l->capacity) {
    l->capacity = 2 * l->capacity + 16;
    l->instructions = or_abort(realloc(l->instructions, (size_t)l->capacity * sizeof *l->instructions));
  }
  if (index == l->count) l->instructions[l->count++] = (instruction){0};
  l->instructions[index].addresses[lane] = address;
  l->instructions[index].bytes[lane] = (uint8_t)bytes;
}

// Accesses are aligned to their width, so none spans two sectors.
static void count_sectors(const instruction *in, emu_traffic *total) {
  uintptr_t sectors[EMU_WARP_LANES];
  uint32_t used[EMU_WARP_LANES] = {0};
  int count = 0;
  for (int lane = 0; lane < EMU_WARP_LANES; lane++) {
    if (!in->bytes[lane]) continue;
    const uintptr_t sector = in->addresses[lane] / SECTOR_BYTES;
    int i = 0;
    while (i < count && sectors[i] != sector) i++;
    if (i == count) sectors[count++] = sector;
    used[i] |= ((1u << in->bytes[lane]) - 1) << in->addresses[lane] % SECTOR_BYTES;
  }
  total->sectors += count;
  for (int i = 0; i < count; i++) total->bytes += __builtin_popcount(used[i]);
}

// The banks serve 128 bytes at a time: all lanes for accesses of up to 4 bytes, 16 lanes for 8 bytes, and 8 lanes for
// 16 bytes or for a matrix. Lanes that want the same word share it; different words of one bank take turns.
static void count_conflicts(const instruction *in, emu_traffic *total) {
  int width = BANK_BYTES;
  for (int lane = 0; lane < EMU_WARP_LANES; lane++) width = in->bytes[lane] > width ? in->bytes[lane] : width;
  const int lanes_together = BANKS * BANK_BYTES / width;
  for (int first = 0; first < EMU_WARP_LANES; first += lanes_together) {
    int turns[BANKS] = {0}, most = 1;
    for (int lane = first; lane < first + lanes_together; lane++) {
      const uintptr_t word = in->addresses[lane] / BANK_BYTES;
      bool is_new = in->bytes[lane];
      for (int other = first; other < lane; other++) is_new &= in->addresses[other] / BANK_BYTES != word;
      if (is_new && ++turns[word % BANKS] > most) most++;
    }
    total->conflicts += most - 1;
  }
}

void emu_count_warp(emu_warp *warp) {
  for (line *l = busy_lines; l; l = l->next_busy) {
    const int64_t earlier_conflicts = l->total.conflicts;
    for (int i = 0; i < l->count; i++)
      (l->access & EMU_GLOBAL ? count_sectors : count_conflicts)(&l->instructions[i], &l->total);
    if (l->total.conflicts > earlier_conflicts) warp->recent_culprit = &l->total;
    warp->recent_conflicts += l->total.conflicts - earlier_conflicts;
    l->total.instructions += l->count;
    l->count = 0;
    memset(l->made, 0, sizeof l->made);
  }
  busy_lines = NULL;

  if (warp->stops[0] != EMU_MMA_F16 && warp->stops[0] != EMU_MMA_BF16) return;
  if (warp->has_multiplied && warp->recent_conflicts)
    warp->recent_culprit->main_loop_conflicts += warp->recent_conflicts;
  warp->has_multiplied = true;
  warp->recent_conflicts = 0;
}

emu_traffic emu_sum_traffic(const char *prefix, unsigned accesses) {
  emu_traffic sum = {0};
  for (const line *l = lines; l; l = l->next) {
    if (!(l->access & accesses) || strncmp(l->kernel->name, prefix, strlen(prefix)) != 0) continue;
    sum.instructions += l->total.instructions;
    sum.bytes += l->total.bytes;
    sum.sectors += l->total.sectors;
    sum.conflicts += l->total.conflicts;
    sum.main_loop_conflicts += l->total.main_loop_conflicts;
  }
  return sum;
}

void emu_print_traffic(void) {
  static const char *const names[] = {"global load", "global store", "shared load", "shared store",
                                      "ldmatrix",    "cp.async in",  "cp.async out"};
  for (const emu_kernel *kernel = emu_kernels; kernel; kernel = kernel->next) {
    for (const line *l = lines; l; l = l->next) {
      if (l->kernel != kernel) continue;
      const emu_traffic *t = &l->total;
      fprintf(stderr, "%-32s %-24s %-12s %9" PRId64 " instructions, ", kernel->name, strrchr(l->site, '/') + 1,
              names[__builtin_ctz(l->access)], t->instructions);
      if (l->access & EMU_SHARED) {
        fprintf(stderr, "%" PRId64 " bank conflicts%s\n", t->conflicts,
                t->main_loop_conflicts ? ", in the main loop" : "");
      } else {
        fprintf(stderr, "%" PRId64 " sectors, %.1f%% used\n", t->sectors,
                t->sectors ? 100.0 * (double)t->bytes / (double)(t->sectors * SECTOR_BYTES) : 100.0);
      }
    }
  }
}

void emu_reset_traffic(void) {
  while (lines) {
    line *l = lines;
    lines = l->next;
    free(l->instructions);
    free(l);
  }
}
