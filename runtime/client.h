// A client: a host's own set of devices, each with an allocator and a queue. Buffers, executables and work in
// progress keep their client alive. Any thread may call these functions.
#ifndef TRIVET_RUNTIME_CLIENT_H
#define TRIVET_RUNTIME_CLIENT_H

#include "base/memory_kind.h"
#include "base/options.h"
#include "cluster/job.h"
#include "device/allocator.h"
#include "device/queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

typedef struct tv_client tv_client;

typedef struct tv_client_device tv_client_device;

// A device's own memory, or the host's on its behalf.
typedef struct {
  tv_client_device *device;
  tv_memory_kind kind;
  tv_device *backend; // the device's own only for TV_MEMORY_DEVICE
  tv_allocator *allocator;
  struct PJRT_Memory *host_handle; // its PJRT handle
} tv_memory;

enum { TV_MAX_SPARE_QUEUES = 63 };

struct tv_client_device {
  tv_client *client;
  int id; // among the devices of all processes
  tv_device *backend;
  tv_allocator *allocator; // of its own memory
  tv_memory memories[TV_MEMORY_KIND_COUNT];
  tv_queue *queue;
  tv_queue *spare_queues[TV_MAX_SPARE_QUEUES]; // for callers on other threads; created on first use
  tv_queue *callback_queue;                    // for operations with host callbacks; created on first use
  tv_queue *completion_queue, *transfer_queue; // if it has markers; created on first use
  struct tv_operation *last_with_callbacks;    // the latest of those, until it finishes
  struct PJRT_Device *host_handle;             // its PJRT handle
  LIST_HEAD(, tv_operation) unfinished;        // under the client's mutex
  int unfinished_count;                        // of operations; under the client's mutex
  // Of operations that go on beside its later runs and may then free memory: those in flight, and transfers
  // from it. Under the client's mutex.
  int overlapping_count;
};

struct tv_client {
  atomic_int references;
  tv_options options;
  // The host is XLA's own client, which runs users' scripts. It is recognized by the key-value store that it
  // always passes.
  bool serves_framework;
  // Guards the bookkeeping of all buffers, so that an operation takes all its holds at once or none. It is
  // never held while a device works or a host's callback runs.
  pthread_mutex_t mutex;
  pthread_cond_t progress; // an operation has finished, or a lock has been granted
  int active_count;        // of operations that are queued, running or in flight, and so will finish unaided
  struct tv_borrowed_buffer *borrowed_to_return; // see borrowed_buffer.h
  atomic_int long_loop_count;                    // of unfinished operations that have one; see operation.h
  atomic_bool is_abandoned;                      // by its host, so loops are cancelled
  atomic_int rendezvous_waiter_count;            // of active operations that wait at a collective
  struct tv_operation *last_ordered;             // the latest ordered gang, until it starts
  struct tv_rendezvous *incomplete_runs;         // that wait for the host to start more of their devices
  tv_job *job;                                   // NULL unless there are other processes
  int device_count;
  tv_client_device devices[];
};

// The caller closes the result. `store` may be NULL unless the options speak of several processes.
TV_MUST_USE tv_status *tv_client_create(const tv_option_setting *settings, int setting_count,
                                        const tv_store *store, tv_client **out_client);
// Waits for all work that no lock blocks, and releases the creator's reference. A framework closes a client
// when no result can be read any more, so there long loops are cancelled after a second, unless they have
// effects.
void tv_client_close(tv_client *client);

// See `count_workers` in device/transport.h.
static inline void tv_count_workers(const tv_client *client, int change) {
  if (client->job)
    client->job->transport->count_workers(client->job->transport, change);
}

void tv_client_retain(tv_client *client);
void tv_client_release(tv_client *client);

#endif
