// What a vendor provides: its driver's functions, and the code that the build embedded for its cards.
#ifndef AD_GPU_DRIVER_H
#define AD_GPU_DRIVER_H

#include "gpu/gpu.h"

/// The compiled form of one file of kernels.
typedef struct {
  const char *file; ///< NULL ends a list.
  const void *image;
} ad_gpu_image;

/// Written by anydim_embed_gpu_kernels, in cmake/Gpu.cmake.
struct ad_gpu_code {
  int toolkit_version;              ///< As driver_version is written. 0 in a build without this vendor.
  const char *const *architectures; ///< Oldest first, then NULL. With none, only the emulator can run the code.
  const ad_gpu_image *images;
};

/// The values that CUDA and HIP share.
enum {
  AD_DRIVER_EVENT_WITHOUT_TIMING = 2,
  AD_DRIVER_FUNCTION_REGISTERS = 4,
  AD_DRIVER_FUNCTION_MAX_SHARED_BYTES = 8,
  AD_DRIVER_CAPTURE_RELAXED = 2,
};

/// The functions that CUDA and HIP have in the same form, straight from the driver. Each returns 0 or an error code.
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
  int (*set_function_attribute)(void *function, int attribute, int value);
  int (*count_resident_blocks)(int *blocks, void *function, int threads, size_t shared_bytes);
} ad_driver_functions;

struct ad_gpu_driver {
  const char *name;                     ///< The device's name, without its index.
  const ad_driver_functions *functions; ///< Filled by the first `open`.
  /// Loads the driver, checks that card `index` can run `code`, and retains the context that other libraries share.
  anydim_status (*open)(int index, const ad_gpu_code *code, ad_gpu_properties *properties, void **context);
  void (*close)(int index);
  int (*launch)(void *function, unsigned blocks, unsigned threads, unsigned shared_bytes, void *stream,
                const void *arguments, size_t argument_bytes);
  bool (*is_device_memory)(const void *data);
  /// The status for an error code, with the message "<doing>: <the driver's words>" if it is not 0.
  anydim_status (*check)(int error, const char *doing);
};

#endif
