// What Trivet needs of MPI. Implementations of MPI differ in their binary interfaces, so a small module is
// built against the one at hand, and exports `trivet_mpi_module`. Only one thread at a time calls a module.
#ifndef TRIVET_MPI_INTERFACE_H
#define TRIVET_MPI_INTERFACE_H

#include <stdbool.h>

enum { TV_MPI_INTERFACE_VERSION = 1 };

typedef struct tv_mpi_world tv_mpi_world; // the job's processes, numbered as the host numbers them

typedef union {
  void *pointer;
  int number;
} tv_mpi_request; // room for any MPI_Request

typedef struct {
  int process, process_count;
  // Called if another user of MPI in this process is about to end it. The world is unusable afterwards.
  void (*before_end)(void *context);
  void *context;
} tv_mpi_membership;

// A function that can fail returns NULL, or a message that lasts until the next call. Only `start` and `stop`
// wait for other processes, and one thread calls both.
typedef struct {
  int interface_version;
  const char *library; // such as "Open MPI"
  const char *(*start)(const tv_mpi_membership *membership, tv_mpi_world **out_world, int *out_largest_tag);
  void (*stop)(tv_mpi_world *world); // ends MPI too, if `start` began it
  const char *(*send)(tv_mpi_world *world, const void *data, int bytes, int to, int tag, tv_mpi_request *out);
  const char *(*receive)(tv_mpi_world *world, void *data, int bytes, int from, int tag, tv_mpi_request *out);
  // Finds a message that no receive has asked for. `out_from` is -1 if there is none.
  const char *(*probe)(tv_mpi_world *world, int tag, int *out_from, int *out_bytes);
  const char *(*test)(tv_mpi_world *world, tv_mpi_request *request, bool *out_is_done);
} tv_mpi_module;

#endif
