// Tells a forked child from its parent. The child has none of the library's threads or drivers, and the locks
// that those held stay locked. Any thread may call these functions.
#ifndef TRIVET_BASE_OS_FORK_H
#define TRIVET_BASE_OS_FORK_H

#include "base/status.h"

#include <stdbool.h>

// Call it before starting a thread or a driver. Only later forks count.
TV_MUST_USE tv_status *tv_watch_for_forks(void);
bool tv_is_forked_child(void);
TV_MUST_USE tv_status *tv_forked_child_error(void);

#endif
