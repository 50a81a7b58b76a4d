// The ceilings: the compute and memory rates that a device reaches right now. Each is NaN if it could not be measured.
#ifndef LAB_WORKERS_CEILINGS_H
#define LAB_WORKERS_CEILINGS_H

#include "workers/device.h"

typedef struct prober prober;

prober *prober_create(device *on);
void prober_destroy(prober *self);

// Has a CPU's threads do some work, so that the lab can give them their cores before the first ceiling.
void prober_start_threads(prober *self);

// The multiply-add rate of the fastest unit that the device has for `dtype`, and that unit's name.
double prober_tflops(prober *self, anydim_dtype dtype);
const char *prober_unit(prober *self, anydim_dtype dtype);

// Keeps a GPU busy until that rate holds steady, since its clocks climb from idle and then sag with heat and power.
void prober_settle(prober *self, anydim_dtype dtype);

// The rate of the fastest pass that reads and writes about that much, from whichever level of cache holds it; or, with
// `flush_bytes`, from none.
double prober_gbs(prober *self, double read_bytes, double written_bytes, size_t flush_bytes);

#endif
