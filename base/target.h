// All that the compiler knows of a back end.
#ifndef TRIVET_BASE_TARGET_H
#define TRIVET_BASE_TARGET_H

#include "base/element.h"
#include "base/integers.h"

#include <stdbool.h>
#include <string.h>

// With many threads, `worker_count` is this many for each compute unit.
enum { TV_THREADS_PER_UNIT = 1024 };

enum { TV_CACHE_LINE_BYTES = 64 };

// How many other kernels may run beside one.
enum { TV_MOST_CONCURRENT_LAUNCHES = 15 };

// How a work-group shares a matrix product. All are powers of two.
typedef struct {
  int rows, columns;           // of the group's block of results
  int item_rows, item_columns; // of the part that one member holds in registers
  int depth;                   // how much of the summed axis is in scratch at a time
  int slices;                  // how many members share each result, each with a part of that depth
} tv_matmul_tile;

// Where a matrix lies in an array, in elements.
typedef struct {
  int64_t offset, stride; // from row to row, or if it is transposed, from column to column
  bool is_transposed;
} tv_library_matrix;

// An f32 matrix product with a dense result, as BLAS libraries take it.
typedef struct {
  int64_t rows, columns, depth;
  tv_library_matrix operands[2];
} tv_library_matmul;

typedef struct {
  // One lane and one result per task, as GPUs want; otherwise wide vectors and long tasks.
  bool has_many_threads;
  bool has_f64;
  bool forbids_guarded_barriers; // under an `if`, even one that all members take
  bool multiplies_pairs;         // of i16, and adds the two products, in one instruction
  bool converts_f16;             // to and from f32, in hardware
  bool canonicalizes_floats;     // because a kernel's code may change between launches
  int vector_bytes;              // of one register
  int vector_registers;          // how many there are
  int max_lanes;                 // the widest vector that kernel IR may use; it may span several registers
  int worker_count;              // tasks that run at once; it shapes the split of work, never a result's bits
  int64_t worker_cycles; // the least work that repays calling one more; 0 if kernels cannot run side by side
  int max_kernel_buffers;
  int max_group_size;    // members of one task, a power of two; 0 without many threads
  int subgroup_size;     // so many neighbouring members can swap values with no barrier; a power of two, or 0
  int64_t launch_cycles; // what a launch costs the device; 0 where it is a mere call
  int64_t l1_bytes, l2_bytes; // of one core
  int64_t max_scratch_bytes;  // of one task
  int64_t max_allocation_bytes;
  int64_t memory_bytes; // what one run may hold on the device; 0 where the host has no more to offer
  // The compiler sets these two for its further tries at a program that did not fit.
  bool saves_memory;
  int64_t kernel_bytes; // unless 0, fusion keeps the arrays of one kernel within this
  bool isolates_arrays; // each has an allocation of its own and of its exact size, for memory checkers
  bool allows_winograd;
  bool verifies_passes;
  // For large products, where it fits the limits above. All zeros leave the choice to the compiler.
  tv_matmul_tile matmul_tile;
  int64_t library_matmul_size; // unless 0, plain products with no smaller size are left to the back end's
                               // library
} tv_target;

// Padding could make equal targets seem to differ, which costs only a second compilation.
static inline bool tv_targets_equal(const tv_target *a, const tv_target *b) {
  return memcmp((const char *)a, (const char *)b, sizeof *a) == 0;
}

// What an array counts for against `kernel_bytes`. A larger one fits only if it is fused away, so it must not
// stand in the way of that.
static inline int64_t tv_counted_bytes(const tv_target *target, int64_t bytes) {
  return bytes <= target->kernel_bytes ? bytes : 0;
}

static inline int tv_lanes_in_register(const tv_target *target, tv_element element) {
  return (int)tv_max(tv_min(target->vector_bytes / tv_elements[element].bytes, target->max_lanes), 1);
}

// With many threads: the most members that share the work on one row, where `width` rows lie side by side.
// Enough neighbours must have neighbouring rows for their accesses to be served together.
static inline int tv_row_group_size(const tv_target *target, int64_t width) {
  return (int)tv_max(target->max_group_size / tv_round_up_to_power_of_two(tv_min(width, 16)), 1);
}

#endif
