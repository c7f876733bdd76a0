// Finds the MPI module that suits the launcher of this process.
#ifndef TRIVET_CLUSTER_MPI_LOADER_H
#define TRIVET_CLUSTER_MPI_LOADER_H

#include "base/options.h"
#include "mpi/interface.h"

#define TV_HOW_TO_GET_MPI                                                                                    \
  "install Open MPI or MPICH with its mpicc (Debian: libopenmpi-dev or libmpich-dev), and run "              \
  "`python -m trivet.mpi` once to build Trivet's module"

// The module stays loaded. It is NULL if no launcher started this process and the options name no module.
TV_MUST_USE tv_status *tv_load_mpi_module(const tv_options *options, const tv_mpi_module **out_module);

#endif
