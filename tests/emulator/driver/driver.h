// The stand-in for libcuda or libamdhip64. It is compiled against the vendor's header, so its symbols and constants are
// the real ones, and where the driver's documents allow several behaviours it takes the least forgiving.
#ifndef TESTS_EMULATOR_DRIVER_H
#define TESTS_EMULATOR_DRIVER_H

#include "device/device.h"
#include "driver/vendor.h"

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
  NEEDS_NOTHING, ///< Nor these.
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

/// Returns `error`, for which the driver then gives this text.
CUresult refuse(CUresult error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/// That text, if this thread's latest refusal was with `error`.
const char *reason_for(CUresult error);

/// This thread's latest refusal, which is then forgotten.
CUresult take_last_error(void);

enum { MAX_DEVICES = 2, L2_BYTES = 256 << 10, THREADS_PER_MULTIPROCESSOR = 2048 };

CUresult check_device(int device);

struct CUctx_st {
  int references;
  emu_fault fault;
};

/// One for each device.
extern struct CUctx_st primary_contexts[MAX_DEVICES];

struct CUmod_st {
  object object;
  const char *file;         ///< In a build without machine code, the image is just the name of the file.
  const char *machine_code; ///< Unless it is compressed.
  size_t machine_code_bytes;
};

struct CUfunc_st {
  object object;
  CUmodule module;
  const emu_kernel *kernel;
  int allowed_shared_bytes;
};

// What each vendor defines, in cuda/ or hip/.

typedef struct {
  const char *name, *architecture;
  int multiprocessors, shared_bytes;
} card;

extern const struct vendor {
  card cards[4]; ///< A name of NULL ends them. The first is the default.
  int driver_version;
  int default_shared_bytes;     ///< What a kernel may have without asking.
  uint64_t most_threads;        ///< Of a launch.
  const char *kernel_symbol[2]; ///< What stands before and after a kernel's name in machine code.
} vendor;

/// Whether the calling thread is in the state that `needs` asks for.
CUresult check_requirement(requirement needs);

CUcontext current_context(void);

/// Does what the driver does about a launch's fault, if it has one.
void report_fault(CUcontext context, const emu_fault *fault);
CUresult context_error(CUcontext context);

/// Sees that the card could run an image, and finds its machine code, or else takes it as a file's name.
CUresult read_image(const void *image, struct CUmod_st *module);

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

CUresult submit_copy(CUstream stream, uintptr_t to, uintptr_t from, size_t bytes);

/// Runs all that is queued anywhere.
void finish_all_work(void);

/// For what a graph cannot hold: unless this thread's mode is relaxed, it spoils every capture in progress.
CUresult check_no_capture(const char *function);

/// The host's address for one side of a copy, or NULL if it is device memory out of bounds.
char *copied_bytes(uintptr_t address, size_t bytes);

#endif
