// Reads Linux's powercap files. AMD's counters go by Intel's name there too.
#include "measure/energy.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_BYTES = 64 };

static bool read_line(const char *folder, int zone, const char *name, char line[LINE_BYTES]) {
  char *path = string_format("%s/intel-rapl:%d/%s", folder, zone, name);
  FILE *file = fopen(path, "re");
  free(path);
  const bool ok = file && fgets(line, LINE_BYTES, file);
  if (file) fclose(file);
  return ok;
}

energy_reading energy_read(const char *powercap_folder) {
  energy_reading reading = {0};
  char name[LINE_BYTES], count[LINE_BYTES], range[LINE_BYTES];
  for (int zone = 0; zone < MOST_PACKAGES && read_line(powercap_folder, zone, "name", name); zone++) {
    // The other zone at this level, "psys", is the whole board, packages included.
    if (strncmp(name, "package", strlen("package")) != 0) continue;
    if (!read_line(powercap_folder, zone, "energy_uj", count) ||
        !read_line(powercap_folder, zone, "max_energy_range_uj", range))
      return (energy_reading){0};
    reading.microjoules[reading.package_count] = strtod(count, NULL);
    reading.range[reading.package_count++] = strtod(range, NULL);
  }
  return reading;
}

double energy_joules_between(const energy_reading *before, const energy_reading *after) {
  if (before->package_count == 0 || before->package_count != after->package_count) return NAN;
  double microjoules = 0;
  for (int i = 0; i < before->package_count; i++) {
    const double used = after->microjoules[i] - before->microjoules[i];
    microjoules += used < 0 ? used + before->range[i] : used;
  }
  return microjoules / 1e6;
}
