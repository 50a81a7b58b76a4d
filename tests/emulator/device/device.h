// The emulated card, as the stand-in driver sees it: its kernels, its memory, and a launch.
#ifndef TESTS_EMULATOR_DEVICE_H
#define TESTS_EMULATOR_DEVICE_H

#include "emulator.h"

#ifndef EMU_DETECTS_RACES
#define EMU_DETECTS_RACES 0
#endif

#ifdef AD_FOR_CDNA
enum { EMU_WARP_LANES = 64 };
#else
enum { EMU_WARP_LANES = 32 };
#endif

enum { EMU_MAX_THREADS = 1024, EMU_MAX_SHARED_BYTES = 227 << 10 };

/// Made by the KERNEL macro.
typedef struct emu_kernel {
  const char *name, *path;
  void (*run)(const void *arguments);
  size_t argument_bytes;
  int max_threads, min_blocks;
  struct emu_kernel *next;
} emu_kernel;

extern emu_kernel *emu_kernels;

typedef struct {
  const emu_kernel *kernel;
  int blocks, threads, shared_bytes;
  const void *arguments;
} emu_launch;

typedef enum { EMU_NO_FAULT, EMU_ILLEGAL_ADDRESS, EMU_MISALIGNED_ADDRESS, EMU_ILLEGAL_INSTRUCTION } emu_fault_kind;

typedef struct {
  emu_fault_kind kind;
  char message[400];
} emu_fault;

/// Runs a launch to its end, or to its first fault.
emu_fault emu_run(const emu_launch *launch);

// Device addresses are not canonical on x86-64, so the host faults if it touches one, as does a kernel that goes around
// the instructions' header. Each allocation has 2^40 addresses to itself and lies in their middle, so its bounds are
// checked to the byte.
#define EMU_SHARED_BASE ((uintptr_t)0x0c << 56)
#define EMU_GLOBAL_BASE ((uintptr_t)0x0d << 56)
enum { EMU_ALLOCATION_SHIFT = 40, EMU_MAX_ALLOCATIONS = 1 << 16 };

typedef struct {
  uintptr_t address;
  size_t bytes; ///< 0 when free.
  char *host;
} emu_allocation;

extern emu_allocation emu_allocations[EMU_MAX_ALLOCATIONS];

/// Memory full of NaN, or 0 if there is no room.
uintptr_t emu_allocate(size_t bytes);

/// False unless an allocation starts at `address`.
bool emu_free(uintptr_t address);

static inline bool emu_is_global(uintptr_t address) { return address >> 56 == EMU_GLOBAL_BASE >> 56; }

static inline emu_allocation *emu_allocation_near(uintptr_t address) {
  return &emu_allocations[(address >> EMU_ALLOCATION_SHIFT) % EMU_MAX_ALLOCATIONS];
}

/// Where the host keeps those bytes, or NULL unless one allocation has them all.
static inline char *emu_host_address(uintptr_t address, size_t bytes) {
  const emu_allocation *allocation = emu_allocation_near(address);
  const size_t offset = address - allocation->address;
  return offset < allocation->bytes && bytes <= allocation->bytes - offset ? allocation->host + offset : NULL;
}

emu_traffic emu_sum_traffic(const char *prefix, unsigned accesses);
void emu_print_traffic(void);
void emu_reset_traffic(void);

#endif
