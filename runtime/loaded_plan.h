// A plan that is ready to run on one device: its kernels loaded and its constants uploaded. Any number of
// threads may run it at once.
#ifndef TRIVET_RUNTIME_LOADED_PLAN_H
#define TRIVET_RUNTIME_LOADED_PLAN_H

#include "runtime/compilation.h"

typedef struct {
  tv_client_device *device;
  const tv_plan *plan; // without its kernels and its constants' data
  tv_program *program; // NULL if there are no kernels
  tv_allocation **constants;
  void **constant_handles;
  int max_place_count; // of one step
  bool calls_host;     // which may wait for the caller, so such a plan never runs on its thread
  // The plan's work, or what the latest run took where that says more. Nothing else changes.
  _Atomic int64_t expected_work;
  tv_arena arena; // holds the plan and the two lists
} tv_loaded_plan;

// The caller destroys the result, before the device's client ends.
TV_MUST_USE tv_status *tv_loaded_plan_create(tv_client_device *device, tv_source source,
                                             tv_loaded_plan **out_loaded);
void tv_loaded_plan_destroy(tv_loaded_plan *loaded); // takes NULL too

#endif
