// What a vendor provides: its driver's functions, and the code that the build embedded for its cards.
#ifndef AD_GPU_DRIVER_H
#define AD_GPU_DRIVER_H

#include "gpu/gpu.h"

/// The compiled form of one file of kernels.
typedef struct {
  const char *file;         ///< NULL ends a list.
  const char *architecture; ///< NULL if it is for all of them.
  const void *image;
} ad_gpu_image;

/// Written by anydim_embed_gpu_kernels, in cmake/Gpu.cmake.
struct ad_gpu_code {
  int toolkit_version;              ///< As driver_version is written. 0 in a build without this vendor.
  const char *const *architectures; ///< Oldest first, then NULL. With none, only the emulator can run the code.
  const ad_gpu_image *images;
  const char *why_missing; ///< Empty, unless the build wanted this vendor and could not have it.
};

/// The values that CUDA and HIP share.
enum {
  AD_DRIVER_EVENT_WITHOUT_TIMING = 2,
  AD_DRIVER_FUNCTION_REGISTERS = 4,
  AD_DRIVER_FUNCTION_MAX_SHARED_BYTES = 8,
  AD_DRIVER_CAPTURE_RELAXED = 2,
  AD_DRIVER_LAUNCH_BUFFER = 1,
  AD_DRIVER_LAUNCH_BUFFER_BYTES = 2,
};

/// The functions that CUDA and HIP have in the same form, mostly straight from the driver. Each returns 0 or an error
/// code.
typedef struct {
  int (*push_context)(void *context);
  int (*pop_context)(void **context);
  int (*synchronize_context)(void);
  int (*exchange_capture_mode)(int *mode);

  int (*allocate)(void **data, size_t bytes);
  int (*free)(void *data);
  int (*copy)(void *to, const void *from, size_t bytes, void *stream);

  int (*create_stream)(void **stream, unsigned flags);
  int (*destroy_stream)(void *stream);
  int (*synchronize_stream)(void *stream);
  int (*is_capturing)(void *stream, int *status);
  int (*wait_for_event)(void *stream, void *event, unsigned flags);

  int (*create_event)(void **event, unsigned flags);
  int (*destroy_event)(void *event);
  int (*record_event)(void *event, void *stream);
  int (*synchronize_event)(void *event);
  int (*elapsed)(float *elapsed_ms, void *start, void *end);

  int (*load_module)(void **module, const void *image);
  int (*unload_module)(void *module);
  int (*find_function)(void **function, void *module, const char *name);
  int (*get_function_attribute)(int *value, int attribute, void *function);
  int (*set_function_attribute)(void *function, int attribute, int value); ///< NULL for HIP, which needs none set.
  int (*count_resident_blocks)(int *blocks, void *function, int threads, size_t shared_bytes);
  int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **options);
} ad_driver_functions;

struct ad_gpu_driver {
  const char *name;                     ///< The device's name, without its index.
  const ad_driver_functions *functions; ///< Filled by the first `open`.
  intptr_t end_of_launch_options;
  int64_t most_threads; ///< Of a launch.
  bool free_waits;      ///< Freeing memory is sure to wait for every stream.
  /// Loads the driver, checks that card `index` can run `code`, and retains the context that other libraries share.
  anydim_status (*open)(int index, const ad_gpu_code *code, ad_gpu_properties *properties, void **context);
  void (*close)(int index); ///< May be NULL.
  bool (*is_device_memory)(const void *data);
  /// The status for an error code, with the message "<doing>: <the driver's words>" if it is not 0.
  anydim_status (*check)(int error, const char *doing);
};

#define AD_STREAM_RULE ": a lent stream must be alive, and belong to this GPU"

typedef struct {
  const char *name;
  void *function_pointer; ///< The address of the function pointer to fill in.
} ad_driver_symbol;

/// What the one attempt to load a driver found. It is never unloaded, since it starts threads of its own.
typedef struct {
  char failure[256]; ///< Why there is no library, or empty.
  const char *missing_symbol;
  bool emulated;
} ad_driver_library;

/// Fills in the function pointers from a library that dlopen gave.
ad_driver_library ad_find_driver_symbols(void *library, const ad_driver_symbol *symbols, int count);

#endif
