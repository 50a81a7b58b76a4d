// A clock that never goes back.
#ifndef LAB_BASE_CLOCK_H
#define LAB_BASE_CLOCK_H

#include <stdint.h>

// Since some moment in the past, the same for every process on this machine.
int64_t clock_ns(void);
double clock_seconds(void);

// Returns early if a signal is handled.
void clock_sleep(double seconds);

#endif
