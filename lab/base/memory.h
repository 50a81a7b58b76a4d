// Allocation for the lab's bookkeeping. None of it returns NULL: when memory runs out the command says so and exits,
// which loses nothing, since finished records are already on disk. Tensors are allocated elsewhere. Release with
// free().
#ifndef LAB_BASE_MEMORY_H
#define LAB_BASE_MEMORY_H

#include "base/error.h"

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// Gives what another allocator returned, unless that is NULL.
void *allocated(void *pointer) __attribute__((returns_nonnull));

// `count` zeroed elements.
void *allocate(size_t count, size_t element_bytes) __attribute__((returns_nonnull));

// Resizes to `count` elements. New ones are not zeroed.
void *reallocate(void *elements, size_t count, size_t element_bytes) __attribute__((returns_nonnull));

char *string_copy(const char *string) __attribute__((returns_nonnull));
char *string_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));

// Makes Jansson allocate in the same way, so that building a value needs no checks. Call it first in main().
void memory_check_json(void);

#endif
