// The stand-in's allocations and copies.
#include "driver/driver.h"

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_no_capture("cuMemAlloc"));
  if (bytes == 0) return refuse(CUDA_ERROR_INVALID_VALUE, "cuMemAlloc of 0 bytes");
  *address = emu_allocate(bytes);
  return *address ? CUDA_SUCCESS : refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER(RELEASES);
  TRY(check_no_capture("cuMemFree"));
  finish_all_work();
  return emu_free(address) ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_VALUE, "cuMemFree of what is no allocation");
}

char *copied_bytes(uintptr_t address, size_t bytes) {
  return emu_is_global(address) ? emu_host_address(address, bytes) : (char *)address;
}

// The host's side is read or written only when the copy runs, as pinned memory is.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  if (!copied_bytes(to, bytes) || !copied_bytes(from, bytes))
    return refuse(CUDA_ERROR_INVALID_VALUE, "a copy of %zu bytes leaves its allocation", bytes);
  return submit(stream, &(work){.kind = COPY, .copy = {to, from, bytes}});
}

// NOLINTNEXTLINE(readability-non-const-parameter): cuda.h declares it so.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
  ENTER(NEEDS_INIT);
  if (count != 1 || attributes[0] != CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the stand-in knows only a pointer's memory type");
  *(unsigned *)values[0] = emu_host_address(address, 1) ? CU_MEMORYTYPE_DEVICE : 0;
  return CUDA_SUCCESS;
}
