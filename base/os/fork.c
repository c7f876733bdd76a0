#include "base/os/fork.h"

#include <pthread.h>

static bool is_child; // written only while the process has one thread
static int registration_error;

static void mark_child(void) {
  is_child = true;
}

static void register_handler(void) {
  registration_error = pthread_atfork(NULL, NULL, mark_child);
}

tv_status *tv_watch_for_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (is_child)
    return tv_forked_child_error();
  pthread_once(&once, register_handler);
  return registration_error ? tv_out_of_memory() : NULL;
}

bool tv_is_forked_child(void) {
  return is_child;
}

tv_status *tv_forked_child_error(void) {
  return tv_error(
      TV_FAILED_PRECONDITION,
      "this process was forked after Trivet had started, and a fork copies no threads; fork before the first "
      "use of a device, or start a new process, as multiprocessing's methods \"spawn\" and \"forkserver\" "
      "do");
}
