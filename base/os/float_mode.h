// The floating-point mode that kernels run in, whatever the host has set: round to nearest, no traps, and
// subnormals flushed to zero, since arithmetic on them can be a hundred times slower.
#ifndef TRIVET_BASE_OS_FLOAT_MODE_H
#define TRIVET_BASE_OS_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

// Every exception masked; for kernels, also flush to zero, and subnormals are zero.
enum { TV_IEEE_FLOAT_MODE = 0x1f80, TV_KERNEL_FLOAT_MODE = TV_IEEE_FLOAT_MODE | 0x8000 | 0x0040 };

static inline uint64_t tv_float_mode(void) {
  return _mm_getcsr();
}

static inline void tv_set_float_mode(uint64_t mode) {
  _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum { TV_IEEE_FLOAT_MODE = 0, TV_KERNEL_FLOAT_MODE = 1 << 24 }; // FPCR.FZ

static inline uint64_t tv_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void tv_set_float_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#endif

#endif
