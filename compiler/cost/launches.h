// What launches and tasks cost, and the thresholds of launch fusion. None changes a result. See model.h for
// the conventions.
#ifndef TRIVET_COMPILER_COST_LAUNCHES_H
#define TRIVET_COMPILER_COST_LAUNCHES_H

#include "base/target.h"

// Launch fusion. Bench: recurrence, unrolled_recurrence, adaptive_ode_f64.
enum {
  TV_MAX_FUSED_LOOP_INSTS = 6000, // bounds compile time
  TV_MAX_FUSED_RUN_INSTS = 3000,  // likewise, for straight-line launches
  // In all runs: equal kernels are compiled once, but their fused copies are not.
  TV_MAX_FUSED_PROGRAM_INSTS = 12000,
  TV_MIN_FUSED_RUN_STEPS = 4, // outside a loop, fewer do not repay a new kernel
  TV_FUSED_STEP_CYCLES = 150, // a barrier and a round trip to local memory
  // About 20 ms of a fast GPU, and so far less than a display's watchdog allows on a slow one.
  TV_MAX_FUSED_KERNEL_CYCLES = 30000000,
  TV_MAX_FUSED_SCRATCH_BYTES = 128 << 10, // a fused kernel's temporaries should stay in the cache
  TV_MAX_FUSED_CACHED_BYTES = 4 << 10,    // of an argument that is copied to scratch and back
  TV_MIN_FUSED_WORK_ITEMS = 32,           // a smaller work-group leaves lanes idle
};

// Loops that the host runs on a device with slow launches. Bench: recurrence, newton_inverse_kinematics.
enum {
  TV_MAX_TABULATED_ITERATIONS = 1 << 17, // a counter's table then takes 1 MiB
  TV_MAX_LAUNCHES_PER_WAIT = 128,        // bounds those that a predicated loop makes beyond its end
  // Beside more launches or more work in one iteration, a wait costs little.
  TV_MAX_PREDICATED_ITERATION_LAUNCHES = 32,
  TV_MAX_PREDICATED_WORKER_CYCLES = 1000000,
  TV_MAX_PROLOGUE_RESULT_BYTES = 8 << 10, // more local memory would leave room for fewer work-groups
  TV_MAX_PROLOGUE_INSTS = 1500,           // bounds compile time, since each consumer gets a copy
  TV_MIN_ROTATED_ITERATIONS = 4,          // fewer do not repay a new kernel
  TV_MAX_ROTATED_BYTES =
      4 << 20, // of temporaries that rotation keeps live; beside more, a launch costs little
};

// Loops whose iterations are tasks. Bench: lorenz_ensemble.
enum {
  TV_MAX_PARALLEL_LOOP_INSTS = 40000,      // bounds compile time; a tiled loop should always fit
  TV_MAX_PARALLEL_SCRATCH_BYTES = 8 << 20, // each thread holds an iteration's temporaries
  TV_MIN_ITERATIONS_PER_WORKER = 2,        // with fewer, large steps do better on threads of their own
};

// Estimates of a plan's work, and concurrent launches. Bench: tiny_call, viterbi.
enum {
  TV_PLAN_STEP_CYCLES = 50,             // the executor's overhead for a step
  TV_ASSUMED_TRIP_COUNT = 16,           // of a loop whose count is not known
  TV_CONCURRENT_LOOKAHEAD_STEPS = 8,    // bounds the search for independent launches
  TV_MAX_COARSE_TASKS_PER_WORKER = 2,   // more balance a launch's load by themselves
  TV_MAX_COARSE_WORKER_CYCLES = 100000, // longer launches would keep more arrays alive for a smaller gain
  TV_MAX_FORK_JOIN_WORKERS = 16,        // beyond so many, a fork's tree hardly gets slower
};

// What it costs to hand work to other cores: waking a worker, or a launch where a driver runs the tasks.
static inline int64_t tv_dispatch_cycles(const tv_target *target) {
  return tv_max(target->hardware.worker_cycles, target->hardware.launch_cycles);
}

// The least work of one task of a loop nest, so that two repay a dispatch. Bench: game_of_life.
static inline int64_t tv_min_task_cycles(const tv_target *target) {
  return tv_max(tv_dispatch_cycles(target) / 2, 1);
}

// The least work of a launch that gains nothing from sharing its fork and join. Each worker's part must be
// long beside that, and it takes longer with more workers.
static inline int64_t tv_min_lone_launch_cycles(const tv_target *target) {
  int64_t workers = target->hardware.worker_count;
  return workers * tv_min(workers, TV_MAX_FORK_JOIN_WORKERS) * target->hardware.worker_cycles / 2;
}

// The least work of a matmul with several tasks, which each pack operands again. Bench: gru_gradient.
static inline int64_t tv_min_parallel_matmul_cycles(const tv_target *target) {
  return tv_dispatch_cycles(target) * 3 / 2;
}

#endif
