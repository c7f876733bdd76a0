// Instantiates the kernels for f32 and f64.
#include "lapack/kernels.h"

#if defined(__x86_64__)
#include "base/integers.h"

#include <immintrin.h>
#include <string.h>

#define KERNEL __attribute__((target("avx2,fma"))) static
#define INLINE __attribute__((target("avx2,fma"), always_inline)) static inline
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

enum {
  TILE_COLUMNS = 6,
  MAX_DEPTH = 256, // a packed micro-panel takes half of L1
  MAX_COPIED_DEPTH = 128,
  MAX_COPIED_BYTES = 48 << 10, // on the stack
  MAX_BLOCK_COLUMNS = 192,
  MAX_BLOCK_BYTES = 256 << 10, // of the unpacked operand, in L2
  SWEEP_COLUMNS = 4,
  MAX_SWEEP_ROWS = 1024, // bounds the rounding error of a dot product
};

enum { DOTS = 1, ADDS = 2, BOTH = DOTS | ADDS }; // what a sweep does

// For nearly equal parts. `most` is a multiple of the unit.
INLINE int even_step(int length, int most, int unit) {
  return (int)tv_round_up(length <= most ? length : tv_ceil_divide(length, tv_ceil_divide(length, most)),
                          unit);
}

// Selects the first so many bytes of a vector, for masked loads and stores.
INLINE __m256i first_bytes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
}

// These transpose the square in each half of the vectors.
INLINE void transpose_halves_f32(__m256 *lines) {
  __m256 low = _mm256_unpacklo_ps(lines[0], lines[1]), next_low = _mm256_unpacklo_ps(lines[2], lines[3]);
  __m256 high = _mm256_unpackhi_ps(lines[0], lines[1]), next_high = _mm256_unpackhi_ps(lines[2], lines[3]);
  lines[0] = _mm256_shuffle_ps(low, next_low, 0x44);
  lines[1] = _mm256_shuffle_ps(low, next_low, 0xee);
  lines[2] = _mm256_shuffle_ps(high, next_high, 0x44);
  lines[3] = _mm256_shuffle_ps(high, next_high, 0xee);
}

INLINE void transpose_halves_f64(__m256d *lines) {
  __m256d low = _mm256_unpacklo_pd(lines[0], lines[1]);
  lines[1] = _mm256_unpackhi_pd(lines[0], lines[1]);
  lines[0] = low;
}

#define REAL float
#define VECTOR __m256
#define LANES 8
#define AVX(name) _mm256_##name##_ps
#define LOAD_HALVES _mm256_loadu2_m128
#define TYPED(name) name##_f32
#include "lapack/kernels_template.h"

#define REAL double
#define VECTOR __m256d
#define LANES 4
#define AVX(name) _mm256_##name##_pd
#define LOAD_HALVES _mm256_loadu2_m128d
#define TYPED(name) name##_f64
#include "lapack/kernels_template.h"

const tv_kernels *tv_kernels_for(tv_element element) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return NULL;
  return element == TV_F32 ? &kernels_f32 : element == TV_F64 ? &kernels_f64 : NULL;
}

bool tv_has_wider_vectors(void) {
  return __builtin_cpu_supports("avx512vl");
}
#else
const tv_kernels *tv_kernels_for(tv_element element) {
  (void)element;
  return NULL;
}

bool tv_has_wider_vectors(void) {
  return false;
}
#endif
