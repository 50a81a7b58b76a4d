// The vendor's own header. The parts of the stand-in and of its tests that serve both are written in CUDA's names.
#ifndef TESTS_EMULATOR_VENDOR_H
#define TESTS_EMULATOR_VENDOR_H

#pragma GCC visibility push(default)
#ifdef EMU_HIP
#include "hip/names.h"
#define EMU_DEVICE "hip"
#else
#include <cuda.h>
#define EMU_DEVICE "cuda"
#endif
#pragma GCC visibility pop

#endif
