// The stand-in's allocations and copies.
#include "driver/driver.h"

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_no_capture("allocating"));
  if (bytes == 0) return refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
  *address = (CUdeviceptr)emu_allocate(bytes);
  return *address ? CUDA_SUCCESS : refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER(RELEASES);
  TRY(check_no_capture("freeing"));
  finish_all_work();
  return emu_free((uintptr_t)address) ? CUDA_SUCCESS
                                      : refuse(CUDA_ERROR_INVALID_VALUE, "freeing what is no allocation");
}

char *copied_bytes(uintptr_t address, size_t bytes) {
  return emu_is_global(address) ? emu_host_address(address, bytes) : (char *)address;
}

// The host's side is read or written only when the copy runs, as pinned memory is.
CUresult submit_copy(CUstream stream, uintptr_t to, uintptr_t from, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  if (!copied_bytes(to, bytes) || !copied_bytes(from, bytes))
    return refuse(CUDA_ERROR_INVALID_VALUE, "a copy of %zu bytes leaves its allocation", bytes);
  return submit(stream, &(work){.kind = COPY, .copy = {to, from, bytes}});
}
