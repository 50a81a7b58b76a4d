// Buffers that touch an unreadable page, so that a read or write one byte outside them is a crash.
#ifndef TESTS_SUPPORT_GUARDED_H
#define TESTS_SUPPORT_GUARDED_H

#include "conformance/conformance.h"

extern const conf_allocator guarded_before; ///< The page comes just before the first byte.
extern const conf_allocator guarded_after;  ///< The page comes just after the last byte.

#endif
