// SLEEF's "cinz" and "finz" functions are the deterministic ones: a lane's result does not depend on its
// neighbours. sleef.h declares only those that the C compiler's own flags allow, so they are declared here,
// for their addresses alone.
#include "cpu/library.h"

#include <math.h>
#include <string.h>

// The op, SLEEF's name for it, and its accuracy.
#define MATH_FUNCTIONS(X, ...)                                                                               \
  X(SIN, sin, u10, __VA_ARGS__)                                                                              \
  X(COS, cos, u10, __VA_ARGS__)                                                                              \
  X(TAN, tan, u10, __VA_ARGS__)                                                                              \
  X(POW, pow, u10, __VA_ARGS__)

#define DECLARE(op, name, accuracy, family, floats, doubles, set)                                            \
  void Sleef_##family##_##name##floats##_##accuracy##set(void);                                              \
  void Sleef_##family##_##name##doubles##_##accuracy##set(void);
#define NAMED(function)                                                                                      \
  { #function, (void (*)(void))(function) }
// Another architecture's functions have names, but no addresses.
#define ABSENT(function)                                                                                     \
  { #function, NULL }
#if defined(__x86_64__)
#define ON_X86 NAMED
#define ON_ARM ABSENT
#else
#define ON_X86 ABSENT
#define ON_ARM NAMED
#endif
#define ROW(op, name, accuracy, entry, family, floats, doubles, set)                                         \
  [TV_K_##op] = {entry(Sleef_##family##_##name##floats##_##accuracy##set),                                   \
                 entry(Sleef_##family##_##name##doubles##_##accuracy##set)},
#define MATH_LIBRARY(entry, set, bytes, family, floats, doubles)                                             \
  MATH_FUNCTIONS(DECLARE, family, floats, doubles, set)                                                      \
  static const tv_math_library set##_math = {bytes,                                                          \
                                             {MATH_FUNCTIONS(ROW, entry, family, floats, doubles, set)}}

MATH_LIBRARY(ON_X86, sse2, 16, cinz, f4, d2);
MATH_LIBRARY(ON_X86, avx, 32, cinz, f8, d4);
MATH_LIBRARY(ON_X86, avx2, 32, finz, f8, d4);
MATH_LIBRARY(ON_X86, avx512f, 64, finz, f16, d8);
MATH_LIBRARY(ON_ARM, advsimd, 16, finz, f4, d2);

const tv_math_library *tv_x86_math_library(const char *features) {
  if (tv_has_features(features, "+avx512f"))
    return &avx512f_math;
  if (tv_has_features(features, "+avx2,+fma"))
    return &avx2_math;
  return tv_has_features(features, "+avx") ? &avx_math : &sse2_math;
}

const tv_math_library *tv_arm_math_library(void) {
  return &advsimd_math;
}

static const struct {
  const char *name;
  void (*address)(void);
} c_functions[] = {NAMED(fmaf), NAMED(fma),    NAMED(floorf), NAMED(floor), NAMED(ceilf),
                   NAMED(ceil), NAMED(truncf), NAMED(trunc),  NAMED(rintf), NAMED(rint)};

uintptr_t tv_library_address(const tv_math_library *math, const char *name) {
  for (int op = 0; op < TV_K_COUNT; op++)
    for (int is_f64 = 0; is_f64 < 2; is_f64++)
      if (math->functions[op][is_f64].name && strcmp(math->functions[op][is_f64].name, name) == 0)
        return (uintptr_t)math->functions[op][is_f64].address;
  for (int i = 0; i < TV_COUNT_OF(c_functions); i++)
    if (strcmp(c_functions[i].name, name) == 0)
      return (uintptr_t)c_functions[i].address;
  return 0;
}

static bool has_feature(const char *features, const char *feature, size_t length) {
  for (const char *plus = strchr(features, '+'); plus; plus = strchr(plus + 1, '+'))
    if (strcspn(plus, ",") == length && strncmp(plus, feature, length) == 0)
      return true;
  return false;
}

bool tv_has_features(const char *features, const char *wanted) {
  for (const char *plus = strchr(wanted, '+'); plus; plus = strchr(plus + 1, '+'))
    if (!has_feature(features, plus, strcspn(plus, ",")))
      return false;
  return true;
}
