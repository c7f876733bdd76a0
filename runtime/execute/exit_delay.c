// A driver's exit handlers destroy what its threads still use: PoCL crashes if it is compiling a kernel for
// its first launch. Handlers run in reverse order, so this one is registered only after the driver has
// started.
#include "runtime/execute/exit_delay.h"

#include "base/os/clock.h"
#include "base/os/fork.h"

#include <stdlib.h>

enum { MOST_SECONDS = 10 }; // since a loop may never end

static atomic_int active_count;

static void wait_until_idle(int status, void *unused) {
  (void)status, (void)unused;
  int64_t deadline = tv_nanoseconds() + MOST_SECONDS * INT64_C(1000000000);
  while (active_count > 0 && !tv_is_forked_child() && tv_nanoseconds() < deadline)
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

// The linker drops the library's calls of atexit.
static void register_handler(void) {
  on_exit(wait_until_idle, NULL);
}

// The host may no longer answer callbacks.
void tv_count_for_exit(const tv_operation *operation, int change) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!operation->device->backend->functions->mark || operation->calls_back)
    return;
  if (operation->is_launch)
    pthread_once(&once, register_handler);
  active_count += change;
}
