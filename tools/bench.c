// `trivet bench`: times the user's program, or else the built-in trials.
#include "tools/trials.h"

#include <stdio.h>

enum { SMALLEST_MATMUL = 256, DEFAULT_SIZE = 2048 };

typedef struct {
  const tv_request *request;
  tv_execution execution;
} bench_state;

static tv_status *time_program(void *context) {
  bench_state *bench = context;
  tv_timing timing;
  TV_TRY(tv_execution_prepare(&bench->execution, bench->request));
  TV_TRY(tv_execution_time(&bench->execution, 1, &timing));
  printf("compile: %.1f ms\nrun: best %.4f ms, median %.4f ms, of %d\n", timing.compile * 1e3,
         timing.best * 1e3, timing.median * 1e3, timing.run_count);
  return NULL;
}

static tv_status *print_trial(const tv_host *host, tv_trial trial, int size) {
  tv_timing timing;
  TV_TRY(tv_run_trial(host, trial, size, &timing));
  printf("%-10s %5d %12.1f %10.4f %10.1f %s\n", tv_trial_name(trial), size, timing.compile * 1e3,
         timing.best * 1e3, tv_trial_rate(trial, size, timing.best),
         trial == TV_TRIAL_MATMUL ? "GFLOP/s" : "GB/s");
  fflush(stdout);
  return NULL;
}

static tv_status *time_trials(const tv_host *host, const tv_request *request) {
  int size = request->size ? request->size : DEFAULT_SIZE;
  printf("%s\n%-10s %5s %12s %10s %10s\n", tv_host_device_name(host, request->arena), "", "size",
         "compile, ms", "run, ms", "rate");
  TV_TRY(print_trial(host, TV_TRIAL_MAP, 1)); // the cost of a call
  for (tv_trial trial = 0; trial < TV_TRIAL_MATMUL; trial++)
    TV_TRY(print_trial(host, trial, size));
  for (int smaller = SMALLEST_MATMUL; smaller < size; smaller *= 2)
    TV_TRY(print_trial(host, TV_TRIAL_MATMUL, smaller));
  return print_trial(host, TV_TRIAL_MATMUL, size);
}

tv_status *tv_command_bench(const tv_host *host, const tv_request *request) {
  if (!request->program)
    return time_trials(host, request);
  bench_state bench = {request, {.host = host, .arena = request->arena}};
  tv_status *status = tv_arena_run(request->arena, time_program, &bench);
  tv_execution_close(&bench.execution);
  return status;
}
