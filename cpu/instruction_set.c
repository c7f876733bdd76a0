#include "cpu/instruction_set.h"

#include "base/integer_dots.h"
#include "cpu/x86/baseline_jit.h"

#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>

static const char x86[] = "x86_64-unknown-linux-gnu";
static const char arm[] = "aarch64-unknown-linux-gnu";

#define SSE4 "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
#define AVX2 SSE4 ",+avx,+bmi,+movbe," TV_X86_FEATURES
#define AVX512 AVX2 ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

static const struct {
  const char *name, *triple, *processor, *features;
} sets[] = {
    [TV_CPU_AVX512] = {"avx512", x86, "x86-64-v4", AVX512},
    [TV_CPU_AVX2] = {"avx2", x86, "x86-64-v3", AVX2},
    [TV_CPU_AVX] = {"avx", x86, "sandybridge", SSE4 ",+avx"},
    [TV_CPU_SSE4] = {"sse4", x86, "x86-64-v2", SSE4},
    [TV_CPU_SSE2] = {"sse2", x86, "x86-64", ""},
    [TV_CPU_NEON] = {"neon", arm, "generic", ""},
    [TV_CPU_AVX512_VNNI] = {"avx512_vnni", x86, "x86-64-v4", AVX512 ",+avx512vnni"},
    [TV_CPU_AVX2_VNNI] = {"avx2_vnni", x86, "x86-64-v3", AVX2 ",+avxvnni"},
    [TV_CPU_NEON_DOT] = {"neon_dot", arm, "generic", "+dotprod"},
};

static tv_instruction_set native;

#if defined(__x86_64__)
static void find_native_set(void) {
  native = (tv_instruction_set){.name = "native",
                                .triple = x86,
                                .processor = LLVMGetHostCPUName(),
                                .features = LLVMGetHostCPUFeatures()};
  // Without memory for those, the architecture's baseline still serves.
  native.processor = native.processor ? native.processor : "generic";
  native.features = native.features ? native.features : "";
}
#elif defined(__aarch64__)
// Linux says what every core can run. LLVM would take a core's name to imply features, such as SVE, that the
// firmware or a hypervisor may have turned off.
static void find_native_set(void) {
  native = (tv_instruction_set){.name = "native",
                                .triple = arm,
                                .processor = "generic",
                                .features = getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? "+dotprod" : ""};
}
#else
#error "The CPU back end is for x86-64 and AArch64."
#endif

tv_instruction_set tv_instruction_set_for(tv_cpu_target choice) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_native_set);
  tv_instruction_set set = native;
  if (choice != TV_CPU_NATIVE)
    set = (tv_instruction_set){.name = sets[choice].name,
                               .triple = sets[choice].triple,
                               .processor = sets[choice].processor,
                               .features = sets[choice].features};
  set.is_arm = set.triple == arm;
  set.math = set.is_arm ? tv_arm_math_library() : tv_x86_math_library(set.features);
  set.runs_here = set.triple == native.triple && tv_has_features(native.features, set.features);
  return set;
}

static unsigned integer_dots_of(const tv_instruction_set *set) {
  if (set->is_arm)
    return tv_has_features(set->features, "+dotprod") ? 1U << TV_DOT_I8 | 1U << TV_DOT_U8 : 0;
  bool has_vnni = tv_has_features(set->features, set->math->vector_bytes == 64 ? "+avx512vnni" : "+avxvnni");
  return 1U << TV_DOT_I16 | (has_vnni ? 1U << TV_DOT_U8_I8 | 1U << TV_DOT_I8_U8 : 0);
}

void tv_describe_instruction_set(const tv_instruction_set *set, tv_target *target) {
  target->hardware.vector_bytes = set->math->vector_bytes;
  target->hardware.vector_registers = set->is_arm || tv_has_features(set->features, "+avx512f") ? 32 : 16;
  target->hardware.converts_f16 = set->is_arm || tv_has_features(set->features, "+f16c");
  target->hardware.permutes_lanes = !set->is_arm && tv_has_features(set->features, "+avx2");
  target->hardware.integer_dots = integer_dots_of(set);
  target->hardware.keeps_nan_payloads = true;
  target->hardware.max_lanes = TV_MAX_LANES;
}
