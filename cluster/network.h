// A process's use of MPI: it starts MPI, carries exchanges out, and notices faults. The first fault anywhere
// loses the whole job, and every later exchange fails with it. Any thread may call these functions.
#ifndef TRIVET_CLUSTER_NETWORK_H
#define TRIVET_CLUSTER_NETWORK_H

#include "cluster/exchange.h"

typedef struct tv_network tv_network;

// All processes call this, and it waits for them as for silent ones. The caller leaves the result.
TV_MUST_USE tv_status *tv_network_create(const tv_mpi_module *module, int process, int process_count,
                                         tv_timeouts timeouts, tv_network **out_network);
// Returns when all processes have called it after their last program. It waits as an exchange does.
TV_MUST_USE tv_status *tv_network_barrier(tv_network *network);
// Ends MPI together with the other processes if the job is sound and `has_succeeded`. Otherwise it only stays
// for `linger` nanoseconds. Exchanges fail afterwards. Gives false if MPI holds on to the network.
bool tv_network_leave(tv_network *network, bool has_succeeded, int64_t linger);
// Only after leaving has given true.
void tv_network_destroy(tv_network *network);

// Programs that have been submitted and have not ended. The barrier waits for them.
void tv_network_count_runs(tv_network *network, int change);
// As the transport's function of that name.
void tv_network_count_workers(tv_network *network, int change);

// The exchange belongs to the network until tv_network_finish has returned, which any number of threads may
// call. Meanwhile the network's own thread carries it on.
void tv_network_start(tv_network *network, tv_exchange *exchange);
// For a caller that has other work before it finishes its exchanges.
void tv_network_progress_in_background(tv_network *network);
// Before it returns an error, it lets MPI finish with the exchange's arrays, or sees to it that MPI stops.
TV_MUST_USE tv_status *tv_network_finish(tv_network *network, tv_exchange *exchange);

// Consumes the cause, and tells the other processes.
void tv_network_abort(tv_network *network, tv_status *cause);
// Why the job is lost, if it is.
TV_MUST_USE tv_status *tv_network_failure(tv_network *network);

#endif
