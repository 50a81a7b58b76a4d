// The stand-in for libcuda. It is compiled against NVIDIA's cuda.h, so its symbols and constants are the real ones, and
// where the driver's documents allow several behaviours it takes the least forgiving.
#ifndef TESTS_EMULATOR_DRIVER_H
#define TESTS_EMULATOR_DRIVER_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "device/device.h"

/// The start of every object that a handle names.
typedef struct object {
  struct object *next;
  enum object_kind { STREAM, EVENT, MODULE, FUNCTION, GRAPH } kind;
  CUcontext context;
} object;

extern object *objects;

/// Zeroed, and owned by the current context.
void *create_object(enum object_kind kind, size_t bytes);
void destroy_object(void *handle);

bool is_alive(enum object_kind kind, const void *handle);

/// Whether `handle` names a live object of this kind, in the current context.
CUresult check_handle(enum object_kind kind, const void *handle);

/// What a function needs before it does anything.
typedef enum {
  NEEDS_INIT,
  NEEDS_CONTEXT, ///< A current one, on which no kernel has faulted.
  RELEASES,      ///< A current one in any state. A test cannot make these fail.
} requirement;

/// Takes the driver's lock, and checks the requirement.
CUresult enter(requirement needs);
void leave(const CUresult *entered);

/// Opens a function of the driver, and holds the lock until that returns.
#define ENTER(needs)                                                                                                   \
  const CUresult entered __attribute__((cleanup(leave))) = enter(needs);                                               \
  if (entered) return entered

#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    const CUresult tried = (call);                                                                                     \
    if (tried) return tried;                                                                                           \
  } while (0)

/// Returns `error`, for which cuGetErrorString then gives this text.
CUresult refuse(CUresult error, const char *format, ...) __attribute__((format(printf, 2, 3)));

CUcontext current_context(void);

/// As on a card, a fault spoils its context until that is released.
void spoil_context(CUcontext context, const emu_fault *fault);
CUresult context_error(CUcontext context);

/// A piece of work on a stream.
typedef struct work {
  struct work *next;
  uint64_t ticket; ///< Rises in the order of queueing.
  enum { LAUNCH, COPY, RECORD, WAIT } kind;
  union {
    emu_launch launch;
    struct {
      uintptr_t to, from;
      size_t bytes;
    } copy;
    CUevent record;
    struct {
      CUstream stream;
      uint64_t ticket;
    } wait;
  };
  CUfunction function; ///< Of a launch. It must still be loaded when that runs.
  _Alignas(16) char arguments[4096];
} work;

/// Queues a copy of `item`, or adds it to the graph that the stream is capturing.
CUresult submit(CUstream stream, const work *item);

/// Runs all that is queued anywhere.
void finish_all_work(void);

/// For what a graph cannot hold: unless this thread's mode is relaxed, it spoils every capture in progress.
CUresult check_no_capture(const char *function);

/// The host's address for one side of a copy, or NULL if it is device memory out of bounds.
char *copied_bytes(uintptr_t address, size_t bytes);

#endif
