#include "base/os/parallel_copy.h"

#include "base/integers.h"

#include <string.h>

enum { GRAIN_BYTES = 64 << 10 };

void tv_parallel_for_bytes(tv_thread_pool *pool, int64_t bytes, int64_t count, tv_range_function *function,
                           void *context) {
  int64_t threads = bytes / TV_COPY_BYTES_PER_THREAD;
  if (pool && threads > 1)
    tv_parallel_for_workers(pool, threads, count, tv_max(GRAIN_BYTES / tv_max(bytes / count, 1), 1), function,
                            context);
  else if (count > 0)
    function(context, 0, count);
}

typedef struct {
  char *to;
  const char *from;
} transfer;

static void copy_range(void *context, int64_t begin, int64_t end) {
  const transfer *work = context;
  memcpy(work->to + begin, work->from + begin, (size_t)(end - begin));
}

void tv_parallel_copy(tv_thread_pool *pool, void *to, const void *from, int64_t bytes) {
  tv_parallel_for_bytes(pool, bytes, bytes, copy_range, &(transfer){to, from});
}
