// The energy that the CPU's packages use, from RAPL's counters. Most systems let only root read them.
#ifndef LAB_MEASURE_ENERGY_H
#define LAB_MEASURE_ENERGY_H

enum { MOST_PACKAGES = 16 };

typedef struct energy_reading {
  int package_count; // 0 where there are no counters to read
  double microjoules[MOST_PACKAGES], range[MOST_PACKAGES];
} energy_reading;

#define POWERCAP_FOLDER "/sys/class/powercap"

energy_reading energy_read(const char *powercap_folder);

// NaN if either has no counters.
double energy_joules_between(const energy_reading *before, const energy_reading *after);

#endif
