// Implements the transport interface (device/transport.h) on the MPI network (network.h).
#ifndef TRIVET_CLUSTER_MPI_TRANSPORT_H
#define TRIVET_CLUSTER_MPI_TRANSPORT_H

#include "cluster/network.h"
#include "cluster/topology_exchange.h"
#include "device/transport.h"

typedef struct {
  tv_network *network;        // outlives the transport; NULL if no launcher started the job
  tv_job_devices all_devices; // outlives it too
  int process;
  int attempt; // tells its runs from those of the network's other transports
  tv_timeouts timeouts;
} tv_mpi_transport_setup;

// The caller destroys the result, after its last session.
TV_MUST_USE tv_status *tv_mpi_transport_create(const tv_mpi_transport_setup *setup,
                                               tv_transport **out_transport);
void tv_mpi_transport_destroy(tv_transport *base);

#endif
