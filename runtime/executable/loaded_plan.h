// A plan that is ready to run on one device: its kernels loaded and its constants uploaded. Any number of
// threads may run it at once.
#ifndef TRIVET_RUNTIME_EXECUTABLE_LOADED_PLAN_H
#define TRIVET_RUNTIME_EXECUTABLE_LOADED_PLAN_H

#include "program/plan/memory_use.h"
#include "runtime/executable/compilation.h"

typedef struct tv_loaded_plan {
  tv_client_device *device;
  const tv_plan *plan; // without its kernels and its constants' data
  tv_program *program; // NULL if there are no kernels
  tv_allocation **constants;
  void **constant_handles;
  int constant_count;
  tv_memory_bytes memory; // on the device
  int max_place_count;    // of one step
  bool calls_host;        // which may wait for the caller, so such a plan never runs on its thread
  bool has_collectives;
  bool stays_on_device; // it has neither of those, nor arrays in the host's memory
  bool has_long_loop;   // its trip count is unknown or large
  // In cycles: the plan's estimate at first, and then the latest run's measured time.
  _Atomic int64_t expected_work;
  // For execute/setup.c, which destroys the loaded setup once it has run.
  atomic_bool awaits_setup;
  bool has_long_setup;
  pthread_mutex_t setup_mutex;
  struct tv_loaded_plan *setup;
  // For low_memory_plan.c: the next plan for the same program, and the most free memory in which none has
  // fitted. No other field changes.
  _Atomic(struct tv_loaded_plan *) low_memory;
  _Atomic int64_t insufficient_room;
  tv_arena arena; // holds the two lists
  bool borrows_plan;
  tv_arena plan_arena;
} tv_loaded_plan;

// Compiles once for devices that all suit the target; the others borrow the plan of the first. The caller
// destroys the results together, before their client ends. A failure leaves them all NULL.
TV_MUST_USE tv_status *tv_loaded_plans_create(tv_client_device *const *devices, int count, tv_target target,
                                              tv_source source, tv_loaded_plan **out_loaded);
void tv_loaded_plan_destroy(tv_loaded_plan *loaded); // takes NULL too

#endif
