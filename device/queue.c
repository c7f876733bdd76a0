// A host that waits for each result sends its next task within microseconds, and waking a thread takes
// longer than that. So the queue's thread polls for a moment before it sleeps.
#include "device/queue.h"

#include "base/os/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { POLL_NANOSECONDS = 200 * 1000 };

struct tv_queue {
  pthread_t thread;
  pthread_mutex_t mutex;
  pthread_cond_t has_work, is_drained;
  _Atomic(tv_task *) first; // polled without the mutex
  tv_task *last;
  int unfinished_count;
  bool is_stopping;
  bool frees_itself; // it was destroyed from one of its own tasks
};

static _Thread_local tv_queue *current_queue;

// It yields, since the host that was just woken may need this very core.
static void poll_for_task(tv_queue *queue) {
  int64_t deadline = tv_nanoseconds() + POLL_NANOSECONDS;
  while (!atomic_load_explicit(&queue->first, memory_order_relaxed) && tv_nanoseconds() < deadline)
    sched_yield();
}

// NULL when the queue stops.
static tv_task *take_task(tv_queue *queue) {
  pthread_mutex_lock(&queue->mutex);
  while (!queue->first && !queue->is_stopping)
    pthread_cond_wait(&queue->has_work, &queue->mutex);
  tv_task *task = queue->first;
  if (task)
    queue->first = task->next;
  pthread_mutex_unlock(&queue->mutex);
  return task;
}

static void count_finished_task(tv_queue *queue) {
  pthread_mutex_lock(&queue->mutex);
  if (--queue->unfinished_count == 0)
    pthread_cond_broadcast(&queue->is_drained);
  pthread_mutex_unlock(&queue->mutex);
}

static void free_queue(tv_queue *queue) {
  pthread_cond_destroy(&queue->is_drained);
  pthread_cond_destroy(&queue->has_work);
  pthread_mutex_destroy(&queue->mutex);
  free(queue);
}

static void *serve(void *context) {
  tv_queue *queue = current_queue = context;
  pthread_setname_np(pthread_self(), "trivet-queue");
  for (tv_task *task; (task = take_task(queue));) {
    task->run(task);
    count_finished_task(queue);
    poll_for_task(queue);
  }
  if (queue->frees_itself)
    free_queue(queue);
  return NULL;
}

tv_status *tv_queue_create(tv_queue **out_queue) {
  *out_queue = NULL;
  tv_queue *queue = calloc(1, sizeof *queue);
  if (!queue)
    return tv_out_of_memory();
  pthread_mutex_init(&queue->mutex, NULL);
  pthread_cond_init(&queue->has_work, NULL);
  pthread_cond_init(&queue->is_drained, NULL);
  int error = pthread_create(&queue->thread, NULL, serve, queue);
  if (error) {
    free_queue(queue);
    return tv_error(TV_RESOURCE_EXHAUSTED, "cannot start a device's thread: %s; ask for fewer devices",
                    strerror(error));
  }
  *out_queue = queue;
  return NULL;
}

void tv_queue_destroy(tv_queue *queue) {
  if (!queue)
    return;
  pthread_mutex_lock(&queue->mutex);
  queue->is_stopping = true;
  pthread_cond_signal(&queue->has_work);
  pthread_mutex_unlock(&queue->mutex);
  if (queue == current_queue) {
    queue->frees_itself = true;
    pthread_detach(pthread_self());
    return;
  }
  pthread_join(queue->thread, NULL);
  free_queue(queue);
}

void tv_queue_bind(tv_queue *queue, const tv_topology *cores) {
  tv_topology_bind(cores, queue->thread, 0, 1);
}

void tv_queue_push(tv_queue *queue, tv_task *task) {
  task->next = NULL;
  pthread_mutex_lock(&queue->mutex);
  if (queue->first)
    queue->last->next = task;
  else
    queue->first = task;
  queue->last = task;
  queue->unfinished_count++;
  pthread_cond_signal(&queue->has_work);
  pthread_mutex_unlock(&queue->mutex);
}

bool tv_queue_is_idle(tv_queue *queue) {
  pthread_mutex_lock(&queue->mutex);
  bool is_idle = queue->unfinished_count == 0;
  pthread_mutex_unlock(&queue->mutex);
  return is_idle;
}

void tv_queue_drain(tv_queue *queue) {
  if (!queue)
    return;
  pthread_mutex_lock(&queue->mutex);
  while (queue->unfinished_count > 0)
    pthread_cond_wait(&queue->is_drained, &queue->mutex);
  pthread_mutex_unlock(&queue->mutex);
}

bool tv_on_queue_thread(void) {
  return current_queue != NULL;
}
