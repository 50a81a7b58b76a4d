// Marks a header's function as one that GPU kernels call too. It must be valid as both C11 and CUDA C++.
#ifndef AD_BASE_PORTABLE_H
#define AD_BASE_PORTABLE_H

#if defined(__CUDACC__)
#define PORTABLE static __host__ __device__ __forceinline__
#elif defined(__HIP__)
#define PORTABLE static inline __attribute__((host, device, always_inline))
#else
#define PORTABLE static inline
#endif

#endif
