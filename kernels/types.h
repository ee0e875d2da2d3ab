/* Fixed-width types for code that host and device share. NVRTC has no libc headers. */
#ifndef TCGD_KERNELS_TYPES_H
#define TCGD_KERNELS_TYPES_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
#else
#include <stdbool.h>
#include <stdint.h>
#endif

/** Marks a definition that runs on the host and on a device. */
#ifdef __CUDACC__
#define TCGD_SHARED static inline __host__ __device__
#else
#define TCGD_SHARED static inline
#endif

/** Before a loop of at most 32 turns that needs its counter to be a constant. */
#if defined(__CUDA_ARCH__)
#define TCGD_UNROLLED _Pragma("unroll")
#elif defined(__CUDACC__)
#define TCGD_UNROLLED
#else
#define TCGD_UNROLLED _Pragma("GCC unroll 32")
#endif

#endif
