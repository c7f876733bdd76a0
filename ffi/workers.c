// One FIFO list of tasks under a mutex.
#include "ffi/workers.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

typedef struct task {
  STAILQ_ENTRY(task) link;
  void (*run)(void *data);
  void *data;
} task;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, task) tasks = STAILQ_HEAD_INITIALIZER(tasks);
static int started_count, unfinished_count;

static void *serve(void *unused) {
  pthread_mutex_lock(&mutex);
  for (;;) {
    while (STAILQ_EMPTY(&tasks))
      pthread_cond_wait(&has_work, &mutex);
    task *first = STAILQ_FIRST(&tasks), taken = *first;
    STAILQ_REMOVE_HEAD(&tasks, link);
    pthread_mutex_unlock(&mutex);
    free(first);
    taken.run(taken.data);
    pthread_mutex_lock(&mutex);
    unfinished_count--;
  }
  return unused;
}

// It serves every device, but would inherit the cores of the one that happens to start it.
static void give_all_cores(pthread_t thread) {
  cpu_set_t cores;
  if (sched_getaffinity(getpid(), sizeof cores, &cores) == 0)
    pthread_setaffinity_np(thread, sizeof cores, &cores);
}

// One thread is enough to go on with.
static tv_status *start_thread(void) {
  pthread_t thread;
  int error = pthread_create(&thread, NULL, serve, NULL);
  if (!error) {
    give_all_cores(thread);
    pthread_detach(thread);
    started_count++;
  }
  return started_count ? NULL
                       : tv_error(TV_RESOURCE_EXHAUSTED,
                                  "cannot start a thread for an FFI handler's tasks: %s", strerror(error));
}

tv_status *tv_ffi_schedule(void (*run)(void *data), void *data, int thread_count) {
  task *added = malloc(sizeof *added);
  if (!added)
    return tv_out_of_memory();
  *added = (task){.run = run, .data = data};
  pthread_mutex_lock(&mutex);
  tv_status *status =
      started_count <= unfinished_count && started_count < thread_count ? start_thread() : NULL;
  if (status) {
    free(added);
  } else {
    STAILQ_INSERT_TAIL(&tasks, added, link);
    unfinished_count++;
    pthread_cond_signal(&has_work);
  }
  pthread_mutex_unlock(&mutex);
  return status;
}
