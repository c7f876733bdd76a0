// The user's options. One table, in options.c, gives each option's name, type, default and help.
#ifndef TRIVET_BASE_OPTIONS_H
#define TRIVET_BASE_OPTIONS_H

#include "base/tuning.h"

#include <stdint.h>

// In the order of the values in that table. The baseline JIT's value is `direct`.
typedef enum {
  TV_CPU_NATIVE,
  TV_CPU_AVX512,
  TV_CPU_AVX2,
  TV_CPU_AVX,
  TV_CPU_SSE4,
  TV_CPU_SSE2,
  TV_CPU_NEON,
  TV_CPU_AVX512_VNNI,
  TV_CPU_AVX2_VNNI,
  TV_CPU_NEON_DOT,
  TV_CPU_TARGET_COUNT
} tv_cpu_target;
typedef enum {
  TV_CPU_COMPILER_AUTO,
  TV_CPU_COMPILER_LLVM,
  TV_CPU_COMPILER_BASELINE,
  TV_CPU_COMPILER_COUNT
} tv_cpu_compiler_choice;

typedef enum { TV_SHARING_AUTO, TV_SHARING_NO, TV_SHARING_YES } tv_sharing_choice;

typedef struct {
  char *devices;
  int64_t threads;           // 0: one for each core
  int64_t simulated_threads; // 0: the CPU has real ones
  int64_t memory_limit;      // in bytes, of each device; 0: all that it has
  char *cache_dir;           // NULL: none
  char *dump_dir;            // NULL: none
  int64_t cpu_target;        // a tv_cpu_target
  int64_t cpu_compiler;      // a tv_cpu_compiler_choice
  int64_t opencl_schedule;   // a tv_opencl_schedule
  int64_t isolate_arrays;    // 0 or 1
  int64_t verify_passes;     // 0 or 1
  int64_t winograd;          // 0 or 1
  int64_t share_uploads;     // a tv_sharing_choice
  tv_matmul_tile matmul_tile;
  int64_t collective_timeout, straggler_timeout; // in milliseconds; 0: none
  int64_t processes_per_root;
  char *mpi_module;
  int64_t compare_programs;   // 0 or 1
  int64_t node_id, num_nodes; // from the host: this process and the job's size, or zeros
  int64_t cpu_device_count;   // from the host: what `devices` = "cpu" stands for, or 0
  char *local_device_ids;     // from the host: which of the GPUs of `gpu` it wants, or NULL for all
  int64_t platform_name;      // from the host: the place of the choice in "trivet, cpu"
} tv_options;

enum { TV_TIMEOUT_AUTO = -1 }; // of collective_timeout

// What collective_timeout allows, in milliseconds, to a process that does not answer,
int64_t tv_silence_timeout(const tv_options *options);
// and to a process or a device that has not started, and so cannot be asked.
int64_t tv_start_timeout(const tv_options *options);

// Every source gives its values as text.
typedef struct {
  const char *name;
  const char *value;
} tv_option_setting;

// Strongest first, the sources are `settings`, the variables TRIVET_<NAME>, and the JSON file that
// TRIVET_CONFIG names. The caller clears the result, after a failure too. Any thread may call this.
TV_MUST_USE tv_status *tv_options_read(const tv_option_setting *settings, int count, tv_options *out_options);
void tv_options_clear(tv_options *options);

#endif
