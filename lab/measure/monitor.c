// The few functions and numbers needed of nvml.h, which are part of its stable interface. Each returns 0 on success.
#include "measure/monitor.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/symbols.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

enum { CLOCK_SM = 1, CLOCK_MEMORY = 2, COMPUTE_MODE_EXCLUSIVE_PROCESS = 3 };

// Being idle, and clocks that a user has set, are left out: neither is throttling.
static const struct {
  unsigned long long bit;
  const char *name;
} THROTTLE_REASONS[] = {
    {0x04, "power_cap"},        {0x08, "hardware_slowdown"}, {0x10, "sync_boost"},
    {0x20, "software_thermal"}, {0x40, "hardware_thermal"},  {0x80, "power_brake"},
};

struct gpu_monitor {
  void *card;
  int (*shut_down)(void);
  // Any of these may be missing.
  int (*compute_mode)(void *card, int *mode);
  int (*clock)(void *card, int which, unsigned *megahertz);
  int (*throttling)(void *card, unsigned long long *reasons);
  int (*energy)(void *card, unsigned long long *millijoules);
};

gpu_monitor *monitor_open(const char *pci_bus_id) {
  void *library = pci_bus_id && *pci_bus_id ? dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL) : NULL;
  int (*start)(void), (*find_card)(const char *pci_bus_id, void **card);
  gpu_monitor found = {0};
  if (!library || !load_function(library, "nvmlInit_v2", &start) ||
      !load_function(library, "nvmlShutdown", &found.shut_down) ||
      !load_function(library, "nvmlDeviceGetHandleByPciBusId_v2", &find_card) || start() != 0)
    return NULL;
  if (find_card(pci_bus_id, &found.card) != 0) {
    found.shut_down();
    return NULL;
  }
  load_function(library, "nvmlDeviceGetComputeMode", &found.compute_mode);
  load_function(library, "nvmlDeviceGetClockInfo", &found.clock);
  load_function(library, "nvmlDeviceGetTotalEnergyConsumption", &found.energy);
  if (!load_function(library, "nvmlDeviceGetCurrentClocksEventReasons", &found.throttling))
    load_function(library, "nvmlDeviceGetCurrentClocksThrottleReasons", &found.throttling);
  gpu_monitor *monitor = allocate(1, sizeof *monitor);
  *monitor = found;
  return monitor;
}

void monitor_close(gpu_monitor *monitor) {
  if (monitor) monitor->shut_down();
  free(monitor);
}

bool monitor_is_exclusive(gpu_monitor *monitor) {
  int mode = 0;
  return monitor && monitor->compute_mode && monitor->compute_mode(monitor->card, &mode) == 0 &&
         mode == COMPUTE_MODE_EXCLUSIVE_PROCESS;
}

static void keep_lower_clock(gpu_monitor *monitor, int which, unsigned *lowest) {
  unsigned megahertz = 0;
  if (!monitor->clock || monitor->clock(monitor->card, which, &megahertz) != 0) return;
  if (*lowest == 0 || megahertz < *lowest) *lowest = megahertz;
}

void monitor_read_clocks(gpu_monitor *monitor, clock_readings *readings) {
  if (!monitor) return;
  keep_lower_clock(monitor, CLOCK_SM, &readings->sm_mhz);
  keep_lower_clock(monitor, CLOCK_MEMORY, &readings->memory_mhz);
  unsigned long long reasons = 0;
  if (!monitor->throttling || monitor->throttling(monitor->card, &reasons) != 0) return;
  readings->throttling |= reasons;
  readings->knows_throttling = true;
}

void clock_readings_describe(const clock_readings *readings, json_t *record) {
  json_object_set_new(record, "sm_clock_mhz", readings->sm_mhz ? json_integer(readings->sm_mhz) : json_null());
  json_object_set_new(record, "memory_clock_mhz",
                      readings->memory_mhz ? json_integer(readings->memory_mhz) : json_null());
  json_t *reasons = readings->knows_throttling ? json_array() : json_null();
  for (size_t i = 0; i < COUNT_OF(THROTTLE_REASONS); i++)
    if (readings->throttling & THROTTLE_REASONS[i].bit)
      json_array_append_new(reasons, json_string(THROTTLE_REASONS[i].name));
  json_object_set_new(record, "throttle_reasons", reasons);
}

double monitor_joules(gpu_monitor *monitor) {
  unsigned long long first = 0, latest = 0;
  if (!monitor || !monitor->energy || monitor->energy(monitor->card, &first) != 0) return NAN;
  for (const double deadline = clock_seconds() + 0.25; clock_seconds() < deadline; clock_sleep(0.001))
    if (monitor->energy(monitor->card, &latest) == 0 && latest != first) return (double)latest / 1e3;
  return NAN;
}
