// Reads the limits of the system and of the control groups.
#include "measure/headroom.h"

#include "base/files.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
