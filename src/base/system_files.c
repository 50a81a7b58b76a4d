// Reads system files without allocating, beyond what fopen does. A missing file is not an error.
#include "base/system_files.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

const char *ad_system_line(const char *folder, const char *name, const char *key, char line[AD_SYSTEM_LINE_BYTES]) {
  FILE *file = open_in(folder, name);
  if (!file) return NULL;
  const char *rest = NULL;
  while (!rest && fgets(line, AD_SYSTEM_LINE_BYTES, file))
    if (strncmp(line, key, strlen(key)) == 0) rest = line + strlen(key);
  fclose(file);
  return rest;
}

double ad_system_number(const char *folder, const char *name, const char *key) {
  char line[AD_SYSTEM_LINE_BYTES], *end;
  const char *text = ad_system_line(folder, name, key, line);
  if (!text) return NAN;
  const long long number = strtoll(text, &end, 10);
  return end == text ? NAN : (double)number;
}

// `list` is separated by commas, as "cpu,cpuacct" is.
static bool lists_controller(const char *list, const char *controller) {
  for (const size_t length = strlen(controller); *list; list += *list == ',') {
    const size_t listed = strcspn(list, ",");
    if (listed == length && strncmp(list, controller, length) == 0) return true;
    list += listed;
  }
  return false;
}

// Each line of /proc/self/cgroup is "id:controllers:path". Version 2 names no controllers.
double ad_cgroup_least(const char *root, const char *controller, double (*limit_of)(const char *folder)) {
  double least = NAN;
  FILE *file = open_in(root, "proc/self/cgroup");
  if (!file) return least;
  char line[PATH_MAX / 2], folder[PATH_MAX];
  while (fgets(line, sizeof line, file)) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : NULL;
    if (!path) continue;
    *path++ = '\0';
    if (controllers[0] && !lists_controller(controllers, controller)) continue;
    // In a container the path may not exist, and the container's own group is then mounted at the top.
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
      *end = '\0';
      if (snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, path) < (int)sizeof folder)
        least = fmin(least, limit_of(folder));
    }
  }
  fclose(file);
  return least;
}

// Version 2 has "quota period" in one file, with "max" for no quota. Version 1 has two files, with -1 for none.
static double cores_of(const char *folder) {
  char line[AD_SYSTEM_LINE_BYTES], *rest;
  const char *both = ad_system_line(folder, "cpu.max", "", line);
  const double quota = both ? (double)strtoll(both, &rest, 10) : ad_system_number(folder, "cpu.cfs_quota_us", "");
  const double period = both ? (double)strtoll(rest, NULL, 10) : ad_system_number(folder, "cpu.cfs_period_us", "");
  return quota > 0 && period > 0 ? ceil(quota / period) : NAN;
}

int64_t ad_cgroup_cores(const char *root) {
  const double cores = ad_cgroup_least(root, "cpu", cores_of);
  return cores < INT32_MAX ? (int64_t)cores : INT64_MAX;
}
