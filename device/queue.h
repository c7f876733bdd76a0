// A FIFO task queue with one thread, for a device's operations. A task is pushed only when it can start, so
// none waits for a later one. Any thread may call these functions, the queue's own included.
#ifndef TRIVET_DEVICE_QUEUE_H
#define TRIVET_DEVICE_QUEUE_H

#include "base/os/topology.h"

#include <stdbool.h>

typedef struct tv_queue tv_queue;

// Part of the work's own struct, so that pushing cannot fail.
typedef struct tv_task {
  void (*run)(struct tv_task *task); // may free the task
  struct tv_task *next;
} tv_task;

TV_MUST_USE tv_status *tv_queue_create(tv_queue **out_queue);
// No task may be left but the one that calls this. Takes NULL too.
void tv_queue_destroy(tv_queue *queue);
// Keeps its thread on those cores.
void tv_queue_bind(tv_queue *queue, const tv_topology *cores);

void tv_queue_push(tv_queue *queue, tv_task *task);
bool tv_queue_is_idle(tv_queue *queue);
// Waits until no task is left or running. Not for a queue's thread. Takes NULL too.
void tv_queue_drain(tv_queue *queue);
// Whether the caller is the thread of some queue, and so must not wait for tasks.
bool tv_on_queue_thread(void);

#endif
