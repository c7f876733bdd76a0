// Topology exchange: the processes of a job learn each other's devices, through the host's key-value store.
#ifndef TRIVET_CLUSTER_TOPOLOGY_EXCHANGE_H
#define TRIVET_CLUSTER_TOPOLOGY_EXCHANGE_H

#include "base/text.h"

typedef struct tv_store {
  tv_status *(*put)(const struct tv_store *store, const char *key, const char *value);
  // Waits for the key, and appends its value. Runs under the text's tv_arena_run.
  tv_status *(*get)(const struct tv_store *store, const char *key, int milliseconds, tv_text *value);
} tv_store;

typedef struct {
  int process;
  const char *backend, *name; // a tv_device's kind and name
} tv_listed_device;

typedef TV_LIST(tv_listed_device) tv_job_devices; // in the order of the processes; a device's id is its index

typedef struct {
  const tv_store *store;
  int attempt; // a key can be set only once, so each exchange among the same processes has a number
  int process, process_count;
  int processes_per_root; // at least 2
  int64_t timeout;        // in nanoseconds, for each level of roots
  // If this process cannot start: why. The others get that error, and the fields below are not read.
  const tv_status *problem;
  const char *version, *transport; // all processes must agree on these
  tv_job_devices devices;          // this process's own
} tv_topology_exchange;

// Runs under the arena's tv_arena_run. An error names the rank that is absent, or differs from most others.
TV_MUST_USE tv_status *tv_exchange_topology(tv_arena *arena, const tv_topology_exchange *exchange,
                                            tv_job_devices *out_devices);

#endif
