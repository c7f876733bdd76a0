// Small programs with known answers, for testing and timing a device. Each works on square f32 matrices.
#ifndef TRIVET_TOOLS_TRIALS_H
#define TRIVET_TOOLS_TRIALS_H

#include "tools/execution.h"

typedef enum {
  TV_TRIAL_MAP,
  TV_TRIAL_TRANSPOSE,
  TV_TRIAL_ROW_SUMS,
  TV_TRIAL_SCAN,
  TV_TRIAL_SORT,
  TV_TRIAL_MATMUL,
  TV_TRIAL_COUNT
} tv_trial;

const char *tv_trial_name(tv_trial trial);
// How fast a run of `seconds` is: in GFLOP/s for the matmul, and otherwise in GB/s of arrays read and
// written.
double tv_trial_rate(tv_trial trial, int size, double seconds);

// Fails on a wrong answer. With `out_timing`, the program is run many times.
TV_MUST_USE tv_status *tv_run_trial(const tv_host *host, tv_trial trial, int size, tv_timing *out_timing);

#endif
