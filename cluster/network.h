// The progress engine for MPI: it starts MPI, advances exchanges, and detects failures. The first failure
// anywhere aborts the whole job, and every later exchange fails with it. Any thread may call these functions.
#ifndef TRIVET_CLUSTER_NETWORK_H
#define TRIVET_CLUSTER_NETWORK_H

#include "cluster/exchange.h"

typedef struct tv_network tv_network;

// All processes call this, and it waits for them up to the silence timeout. The caller ends the result with
// tv_network_leave.
TV_MUST_USE tv_status *tv_network_create(const tv_mpi_module *module, int process, int process_count,
                                         tv_timeouts timeouts, tv_network **out_network);
// Returns when all processes have called it after their last program. It waits as an exchange does.
TV_MUST_USE tv_status *tv_network_barrier(tv_network *network);
// Ends MPI together with the other processes if the job is not aborted and `has_succeeded`. Otherwise it only
// stays for `linger` nanoseconds. Exchanges fail afterwards. Returns false if MPI holds on to the network.
bool tv_network_leave(tv_network *network, bool has_succeeded, int64_t linger);
// Only after leaving has given true.
void tv_network_destroy(tv_network *network);

// Programs that have been submitted and have not ended. The barrier waits for them.
void tv_network_count_runs(tv_network *network, int change);
// As `count_workers` in device/transport.h.
void tv_network_count_workers(tv_network *network, int change);

// The exchange belongs to the network until tv_network_finish has returned, which any number of threads may
// call. Meanwhile the network's own thread advances it.
void tv_network_start(tv_network *network, tv_exchange *exchange);
// For a caller that has other work before it finishes its exchanges.
void tv_network_progress_in_background(tv_network *network);
// Before it returns an error, it lets MPI finish with the exchange's arrays, or sees to it that MPI stops.
TV_MUST_USE tv_status *tv_network_finish(tv_network *network, tv_exchange *exchange);

// Aborts the job, and tells the other processes. Consumes the cause.
void tv_network_abort(tv_network *network, tv_status *cause);
// The error that has aborted the job, if any.
TV_MUST_USE tv_status *tv_network_failure(tv_network *network);

#endif
