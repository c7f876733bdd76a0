// The one file that calls MPI. `python -m trivet.mpi` builds it with the site's mpicc.
#include "mpi/interface.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <threads.h>

#if defined(OPEN_MPI)
#define LIBRARY "Open MPI"
#elif defined(MPICH_VERSION)
#define LIBRARY "MPICH"
#else
#define LIBRARY "another MPI"
#endif

_Static_assert(sizeof(MPI_Request) <= sizeof(tv_mpi_request), "a request must fit");

struct tv_mpi_world {
  MPI_Comm communicator; // our own, so that no other user of MPI sees its messages
  tv_mpi_membership membership;
  bool has_begun_mpi, has_ended;
};

static tv_mpi_world the_world; // MPI starts once in a process
static char message[MPI_MAX_ERROR_STRING + 256];

static const char *explain(int code) {
  int length;
  if (code == MPI_SUCCESS)
    return NULL;
  return MPI_Error_string(code, message, &length) == MPI_SUCCESS ? message : "an unknown error of MPI";
}

#define TRY(expression)                                                                                      \
  do {                                                                                                       \
    const char *problem = (expression);                                                                      \
    if (problem)                                                                                             \
      return problem;                                                                                        \
  } while (0)

// Others, such as mpi4py, may call MPI while our thread does, and may start doing so later.
static const char *begin_or_share(tv_mpi_world *world) {
  int has_begun, has_ended, level;
  TRY(explain(MPI_Initialized(&has_begun)));
  TRY(explain(MPI_Finalized(&has_ended)));
  if (has_ended)
    return "this process has already called MPI_Finalize; start Trivet before that";
  if (!has_begun) {
    TRY(explain(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level)));
    world->has_begun_mpi = true;
    return level >= MPI_THREAD_SERIALIZED ? NULL
                                          : "it serves only one thread; use a build with thread support";
  }
  TRY(explain(MPI_Query_thread(&level)));
  return level == MPI_THREAD_MULTIPLE ? NULL
                                      : "something else has started MPI with a lower thread level; ask for "
                                        "MPI_THREAD_MULTIPLE, as mpi4py.rc.thread_level = \"multiple\" does";
}

static const char *check_size(int process_count) {
  int size;
  TRY(explain(MPI_Comm_size(MPI_COMM_WORLD, &size)));
  if (size == process_count)
    return NULL;
  snprintf(message, sizeof message,
           "the job has %d processes, but MPI_COMM_WORLD has %d; start them all with one mpirun or srun that "
           "belongs to this " LIBRARY,
           process_count, size);
  return message;
}

// The new communicator inherits the handler that returns errors, and the world gets its own back.
static const char *number_as_the_host(tv_mpi_world *world) {
  MPI_Errhandler former;
  TRY(explain(MPI_Comm_get_errhandler(MPI_COMM_WORLD, &former)));
  TRY(explain(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)));
  int code = MPI_Comm_split(MPI_COMM_WORLD, 0, world->membership.process, &world->communicator);
  // MPICH reports the failure of a request to the world's handler, so that stays if MPI is ours alone.
  if (!world->has_begun_mpi)
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, former);
  MPI_Errhandler_free(&former);
  return explain(code);
}

// MPICH over UCX's TCP hangs in MPI_Finalize if one process answers another's disconnect before it has sent
// its own. So all stop serving messages, at the same time, and stay silent until the last has stopped too.
static void fall_silent(const tv_mpi_world *world) {
  if (strcmp(LIBRARY, "MPICH") == 0 && MPI_Barrier(world->communicator) == MPI_SUCCESS)
    thrd_sleep(&(struct timespec){.tv_nsec = 200 * 1000 * 1000}, NULL);
}

static int notice_end(MPI_Comm self, int key, void *value, void *context) {
  (void)self, (void)key, (void)value;
  tv_mpi_world *world = context;
  if (!world->has_ended)
    world->membership.before_end(world->membership.context);
  world->has_ended = true;
  fall_silent(world);
  return MPI_SUCCESS;
}

// The first thing that MPI_Finalize does is to delete the attributes of MPI_COMM_SELF.
static const char *watch_for_end(tv_mpi_world *world) {
  int key;
  TRY(explain(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, notice_end, &key, world)));
  return explain(MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL));
}

static const char *start(const tv_mpi_membership *membership, tv_mpi_world **out_world,
                         int *out_largest_tag) {
  tv_mpi_world *world = *out_world = &the_world;
  int *largest_tag, is_known;
  world->membership = *membership;
  TRY(begin_or_share(world));
  TRY(check_size(membership->process_count));
  TRY(number_as_the_host(world));
  TRY(explain(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest_tag, &is_known)));
  *out_largest_tag = is_known ? *largest_tag : 32767;
  return watch_for_end(world);
}

static void stop(tv_mpi_world *world) {
  bool is_ours_to_end = world->has_begun_mpi && !world->has_ended;
  world->has_ended = true;
  if (is_ours_to_end)
    MPI_Finalize();
}

static const char *send_bytes(tv_mpi_world *world, const void *data, int bytes, int to, int tag,
                              tv_mpi_request *out) {
  return explain(MPI_Isend(data, bytes, MPI_BYTE, to, tag, world->communicator, (MPI_Request *)out));
}

static const char *receive_bytes(tv_mpi_world *world, void *data, int bytes, int from, int tag,
                                 tv_mpi_request *out) {
  return explain(MPI_Irecv(data, bytes, MPI_BYTE, from, tag, world->communicator, (MPI_Request *)out));
}

static const char *probe(tv_mpi_world *world, int tag, int *out_from, int *out_bytes) {
  int is_there;
  MPI_Status status;
  TRY(explain(MPI_Iprobe(MPI_ANY_SOURCE, tag, world->communicator, &is_there, &status)));
  *out_from = is_there ? status.MPI_SOURCE : -1;
  return is_there ? explain(MPI_Get_count(&status, MPI_BYTE, out_bytes)) : NULL;
}

static const char *test(tv_mpi_world *world, tv_mpi_request *request, bool *out_is_done) {
  (void)world;
  int is_done;
  TRY(explain(MPI_Test((MPI_Request *)request, &is_done, MPI_STATUS_IGNORE)));
  *out_is_done = is_done;
  return NULL;
}

__attribute__((visibility("default"))) const tv_mpi_module trivet_mpi_module = {
    .interface_version = TV_MPI_INTERFACE_VERSION,
    .library = LIBRARY,
    .start = start,
    .stop = stop,
    .send = send_bytes,
    .receive = receive_bytes,
    .probe = probe,
    .test = test,
};
