// A client's part in a job of several processes. Any thread may call these functions.
#ifndef TRIVET_CLUSTER_JOB_H
#define TRIVET_CLUSTER_JOB_H

#include "base/options.h"
#include "cluster/topology_exchange.h"
#include "device/device.h"
#include "device/transport.h"

// Constant once it is made.
typedef struct {
  tv_job_devices all_devices;
  int first_device; // the id of this process's first
  tv_transport *transport;
  tv_arena arena;
} tv_job;

typedef struct {
  const tv_options *options; // with more than one process
  const tv_store *store;     // NULL if the host has none
  tv_device *const *devices;
  int device_count;
  const tv_status *problem; // if this process has failed to make its devices, so that the others are told
} tv_join_request;

// Waits for the other processes, and starts MPI if no earlier client has. The caller destroys the result.
TV_MUST_USE tv_status *tv_job_join(const tv_join_request *request, tv_job **out_job);
void tv_job_destroy(tv_job *job); // takes NULL too

// Waits until all processes have called it, and have finished their programs. The exit does so too.
TV_MUST_USE tv_status *tv_job_barrier(void);
bool tv_job_uses_mpi(void); // in this process
// The error that has aborted this process's job, if any.
TV_MUST_USE tv_status *tv_job_failure(void);

#endif
