// The most that this machine can do just now, and emptying its caches. These run in workers, since they use threads.
#ifndef LAB_WORKERS_CEILINGS_H
#define LAB_WORKERS_CEILINGS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct prober prober;

prober *prober_create(int threads);
void prober_destroy(prober *self);

// The f32 multiply-add rate of the CPU's best instruction set.
double prober_tflops(prober *self);

// The rate of the fastest pass that reads and writes about that much, from whichever level of cache holds it; or, with
// `flush_bytes`, from none. NaN if there is no memory for it.
double prober_gbs(prober *self, double read_bytes, double written_bytes, size_t flush_bytes);

// Displaces what is in the caches, by reading that much of something else. False if there is no memory for it.
bool prober_flush(prober *self, size_t bytes);

#endif
