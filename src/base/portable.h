// Marks a header's function as one that GPU kernels call too. It must be valid as both C11 and CUDA C++.
#ifndef AD_BASE_PORTABLE_H
#define AD_BASE_PORTABLE_H

#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline
#endif

#endif
