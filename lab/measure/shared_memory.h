// The one file in memory that holds the tensors, which the lab and all its workers map.
#ifndef LAB_MEASURE_SHARED_MEMORY_H
#define LAB_MEASURE_SHARED_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

typedef struct shared_memory {
  int descriptor;
  char *data;
  size_t bytes;
} shared_memory;

// It has no name, so nothing is left behind however the lab ends. False, with an error, on failure.
bool shared_memory_open(shared_memory *memory);
void shared_memory_close(shared_memory *memory);

// Pages that it had already are kept, with whatever is in them. No worker may have it mapped. False, with an error, if
// there is no room.
bool shared_memory_resize(shared_memory *memory, size_t bytes);

// Rounds up to where another region can start.
size_t whole_pages(size_t bytes);

#endif
