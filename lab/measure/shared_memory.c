// Shared memory, as a file with no name.
#include "measure/shared_memory.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

bool shared_memory_open(shared_memory *memory) {
  *memory = (shared_memory){.descriptor = memfd_create("anydim tensors", MFD_CLOEXEC)};
  return memory->descriptor >= 0 || error_set_errno("cannot create shared memory");
}

static void unmap(shared_memory *memory) {
  if (memory->data) munmap(memory->data, memory->bytes);
  memory->data = NULL;
  memory->bytes = 0;
}

void shared_memory_close(shared_memory *memory) {
  unmap(memory);
  if (memory->descriptor >= 0) close(memory->descriptor);
  memory->descriptor = -1;
}

bool shared_memory_resize(shared_memory *memory, size_t bytes) {
  unmap(memory);
  // Taking the pages now turns a shortage into an error here, and not a SIGBUS later.
  errno =
      ftruncate(memory->descriptor, (off_t)bytes) == 0 ? posix_fallocate(memory->descriptor, 0, (off_t)bytes) : errno;
  void *data =
      errno ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory->descriptor, 0);
  if (data == MAP_FAILED) return error_set_errno("cannot allocate %.3g GB of shared memory", (double)bytes / 1e9);
  memory->data = data;
  memory->bytes = bytes;
  return true;
}

size_t whole_pages(size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}
