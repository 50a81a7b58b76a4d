// Shared memory, and how much memory is left.
#include "measure/shared_memory.h"

#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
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

// The rest of the first line of a file that holds `key`, to be freed; or NULL.
static char *read_after(const char *folder, const char *name, const char *key) {
  char *path = string_format("%s/%s", folder, name);
  text_buffer content = {0};
  const char *found = file_read(path, 1 << 20, &content) ? strstr(text_string(&content), key) : NULL;
  char *rest = found ? string_format("%.*s", (int)strcspn(found + strlen(key), "\n"), found + strlen(key)) : NULL;
  text_free(&content);
  free(path);
  return rest;
}

// NaN if there is none, as for a limit of "max".
static double read_number(const char *folder, const char *name, const char *key) {
  char *text = read_after(folder, name, key), *end = text;
  const double number = text ? strtod(text, &end) : 0;
  const bool found = end != text;
  free(text);
  return found ? number : NAN;
}

// Versions 2 and 1. A group's use includes its page cache, which gives way when memory is wanted.
static const struct cgroup_files {
  const char *membership, *root, *limit, *usage, *active_cache, *inactive_cache;
} CGROUPS[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "\nactive_file ", "\ninactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "\ntotal_active_file ",
     "\ntotal_inactive_file "},
};

// The limit may be on any group above ours: Slurm sets it on the job.
static double cgroup_headroom(const struct cgroup_files *files) {
  char *group = read_after("/proc/self", "cgroup", files->membership);
  if (!group) return NAN;
  char *folder = string_format("%s%s/", files->root, group);
  double least = NAN;
  while (strlen(folder) > strlen(files->root)) {
    *strrchr(folder, '/') = '\0';
    const double limit = read_number(folder, files->limit, "");
    if (isnan(limit)) continue;
    const double cache = read_number(folder, "memory.stat", files->active_cache) +
                         read_number(folder, "memory.stat", files->inactive_cache);
    least = fmin(least, limit - fmax(read_number(folder, files->usage, "") - cache, 0));
  }
  free(folder);
  free(group);
  return least;
}

double memory_headroom(const shared_memory *memory) {
  double least = fmin(1024 * read_number("/proc", "meminfo", "MemAvailable:"), INFINITY);
  for (size_t i = 0; i < COUNT_OF(CGROUPS); i++) least = fmin(least, cgroup_headroom(&CGROUPS[i]));
  least += (double)memory->bytes;
  const char *allowance = getenv("ANYDIM_MEMORY_MB");
  const double megabytes = allowance ? strtod(allowance, NULL) : 0;
  return megabytes > 0 ? fmin(least, megabytes * 1e6) : least;
}
