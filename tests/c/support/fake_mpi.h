// An MPI module whose processes are threads. Like a real one, it reads a long message from the sender's
// memory only when the receiver asks, and it finishes requests in no particular order.
#ifndef TRIVET_TESTS_C_FAKE_MPI_H
#define TRIVET_TESTS_C_FAKE_MPI_H

#include "mpi/interface.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { FAKE_MOST_PROCESSES = 16, FAKE_EAGER_BYTES = 4096 };

typedef struct fake_request {
  struct fake_request *next_made, *next_unmatched;
  int process, peer, tag, bytes;
  bool is_send, is_done;
  void *data;
} fake_request;

struct tv_mpi_world {
  int process;
  bool is_stopped; // it sends nothing and receives nothing
  bool is_dead;    // sends to it fail
};

static struct {
  pthread_mutex_t mutex;
  tv_mpi_world worlds[FAKE_MOST_PROCESSES];
  fake_request *made, *unmatched; // the second has the oldest first
  unsigned seed;
} fake = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void fake_reset(void) {
  for (fake_request *next; fake.made; fake.made = next) {
    next = fake.made->next_made;
    free(fake.made);
  }
  fake.unmatched = NULL;
  memset(fake.worlds, 0, sizeof fake.worlds);
}

static const char *fake_start(const tv_mpi_membership *membership, tv_mpi_world **out_world, int *out_tag) {
  *out_world = &fake.worlds[membership->process];
  (*out_world)->process = membership->process;
  *out_tag = 32767;
  return NULL;
}

static void fake_stop(tv_mpi_world *world) {
  (void)world;
}

static void fake_match(fake_request *request) {
  fake_request **link = &fake.unmatched;
  for (; *link; link = &(*link)->next_unmatched) {
    fake_request *other = *link, *send = request->is_send ? request : other;
    if (other->is_send != request->is_send && other->process == request->peer &&
        other->peer == request->process && other->tag == request->tag) {
      memcpy((request->is_send ? other : request)->data, send->data, (size_t)send->bytes);
      other->is_done = request->is_done = true;
      *link = other->next_unmatched;
      return;
    }
  }
  *link = request;
}

static const char *fake_post(tv_mpi_world *world, fake_request wanted, tv_mpi_request *out) {
  bool is_eager = wanted.is_send && wanted.bytes <= FAKE_EAGER_BYTES;
  fake_request *request = out->pointer = malloc(sizeof *request + (is_eager ? (size_t)wanted.bytes : 0));
  *request = wanted;
  request->process = world->process;
  request->is_done = is_eager;
  if (is_eager)
    request->data = memcpy(request + 1, wanted.data, (size_t)wanted.bytes);
  pthread_mutex_lock(&fake.mutex);
  request->next_made = fake.made;
  fake.made = request;
  bool fails = fake.worlds[wanted.peer].is_dead;
  if (!world->is_stopped && !fails)
    fake_match(request);
  pthread_mutex_unlock(&fake.mutex);
  return fails ? "connection reset" : NULL;
}

static const char *fake_send(tv_mpi_world *world, const void *data, int bytes, int to, int tag,
                             tv_mpi_request *out) {
  return fake_post(world, (fake_request){.peer = to, .tag = tag, .bytes = bytes, true, .data = (void *)data},
                   out);
}

static const char *fake_receive(tv_mpi_world *world, void *data, int bytes, int from, int tag,
                                tv_mpi_request *out) {
  return fake_post(world, (fake_request){.peer = from, .tag = tag, .bytes = bytes, .data = data}, out);
}

static const char *fake_probe(tv_mpi_world *world, int tag, int *out_from, int *out_bytes) {
  pthread_mutex_lock(&fake.mutex);
  const fake_request *found = world->is_stopped ? NULL : fake.unmatched;
  while (found && !(found->is_send && found->peer == world->process && found->tag == tag))
    found = found->next_unmatched;
  *out_from = found ? found->process : -1;
  *out_bytes = found ? found->bytes : 0;
  pthread_mutex_unlock(&fake.mutex);
  return NULL;
}

static const char *fake_test(tv_mpi_world *world, tv_mpi_request *request, bool *out_is_done) {
  (void)world;
  pthread_mutex_lock(&fake.mutex);
  *out_is_done = ((fake_request *)request->pointer)->is_done && rand_r(&fake.seed) % 3;
  pthread_mutex_unlock(&fake.mutex);
  return NULL;
}

static const tv_mpi_module fake_mpi = {TV_MPI_INTERFACE_VERSION,
                                       "a fake",
                                       fake_start,
                                       fake_stop,
                                       fake_send,
                                       fake_receive,
                                       fake_probe,
                                       fake_test};

#endif
