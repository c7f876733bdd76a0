// All that the compiler knows of a back end.
#ifndef TRIVET_BASE_TARGET_H
#define TRIVET_BASE_TARGET_H

#include "base/element.h"
#include "base/integers.h"
#include "base/matrix_engines.h"

#include <stdbool.h>

// With SIMT work-groups, `worker_count` is this many for each compute unit.
enum { TV_THREADS_PER_UNIT = 1024 };

// The 32-bit registers of a work-item in a kernel with a register tile. NVIDIA's units then hold two
// work-groups of 256, and it is all that Intel's narrowest sub-groups have.
enum { TV_REGISTERS_PER_ITEM = 128 };

enum { TV_CACHE_LINE_BYTES = 64 };

// How many other kernels may run beside one.
enum { TV_MOST_CONCURRENT_LAUNCHES = 15 };

// How a work-group tiles a matmul. All are powers of two.
typedef struct {
  int rows, columns;           // of the group's block of results
  int item_rows, item_columns; // of the part that one work-item holds in registers
  int k_block;                 // how much of K is in local memory at a time
  int slices;                  // how many work-items share each result, each with a slice of the K block
} tv_matmul_tile;

typedef enum {
  TV_SIMD_CORES,  // a few cores, each running long tasks with wide vectors
  TV_SIMT_GROUPS, // many scalar work-items, in work-groups that share local memory and barriers
  TV_EXECUTION_MODEL_COUNT
} tv_execution_model;

typedef enum { TV_OTHER_MAKER, TV_NVIDIA, TV_AMD, TV_INTEL } tv_gpu_maker;

// Facts about the device, which its back end fills in.
typedef struct {
  tv_execution_model execution_model; // selects the compiler's table in compiler/cost/model.h
  tv_gpu_maker maker;
  bool has_f64;
  bool forbids_guarded_barriers; // under an `if`, even one that all work-items take
  unsigned integer_dots;         // a bit for each of base/integer_dots.h that is fast
  unsigned matrix_engines;       // a bit for each of base/matrix_engines.h that is in use
  bool converts_f16;             // to and from f32, in hardware
  bool permutes_lanes;           // by indices in a register, in one instruction
  bool emulates_fma;             // for f32, in software that is many times slower
  bool keeps_nan_payloads;       // arithmetic gives an operand's NaN, or one with no payload
  int vector_bytes;              // of one register
  int vector_registers;          // how many there are
  int max_lanes;                 // the widest vector that kernel IR may use; it may span several registers
  int worker_count;              // tasks that run at once; on SIMD cores it changes no result's bits
  int64_t worker_cycles; // the least work for each of two that share a launch; 0 if kernels cannot run side
                         // by side
  int max_kernel_buffers;
  int max_group_size;         // work-items of one task, a power of two; 0 without work-groups
  int subgroup_size;          // adjacent work-items that can shuffle with no barrier; a power of two, or 0
  int64_t launch_cycles;      // what a launch costs the device; 0 where it is a mere call
  int64_t l1_bytes, l2_bytes; // of one core
  int64_t max_scratch_bytes;  // of one task
  int64_t max_allocation_bytes;
} tv_hardware;

// Choices that only a trial on the device can decide (base/tuning.h). All zeros are the defaults.
typedef struct {
  tv_matmul_tile matmul_tile; // for large matmuls, where it fits the hardware's limits
} tv_tuning;

// What is asked of one compilation.
typedef struct {
  int64_t memory_bytes; // what one run may hold on the device; 0 where the host has no more to offer
  // The compiler sets these two for its further tries at a program that did not fit.
  bool saves_memory;
  int64_t kernel_bytes;      // unless 0, fusion keeps the arrays of one kernel within this
  bool canonicalizes_floats; // because a kernel's code may change between launches
  bool isolates_arrays;      // each has an allocation of its own and of its exact size, for memory checkers
  bool allows_winograd;
  bool verifies_passes;
} tv_target_options;

typedef struct {
  tv_hardware hardware;
  tv_tuning tuning;
  tv_target_options options;
} tv_target;

// Both go by the fields' values, and ignore padding.
bool tv_targets_equal(const tv_target *a, const tv_target *b);
uint64_t tv_hash_target(const tv_target *target);

// How many threads a launch's work repays. Most of a fork and join is paid with the second thread, so further
// ones need less.
static inline int64_t tv_threads_for_work(int64_t cycles, int64_t worker_cycles) {
  return cycles < 2 * worker_cycles ? 1 : 2 * (cycles / worker_cycles) - 2;
}

// Whether a task is several work-items, which share its scratch and can wait at barriers.
static inline bool tv_has_work_groups(const tv_target *target) {
  return target->hardware.max_group_size > 0;
}

// What an array counts for against `kernel_bytes`. A larger one fits only if it is fused away, so it must not
// stand in the way of that.
static inline int64_t tv_counted_bytes(const tv_target *target, int64_t bytes) {
  return bytes <= target->options.kernel_bytes ? bytes : 0;
}

static inline int tv_lanes_in_register(const tv_target *target, tv_element element) {
  return (int)tv_max(
      tv_min(target->hardware.vector_bytes / tv_elements[element].bytes, target->hardware.max_lanes), 1);
}

#endif
