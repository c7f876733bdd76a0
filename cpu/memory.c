// A thread's scratch is stored under a pthread key, whose destructor frees it.
#include "cpu/memory.h"

#include "device/device.h"
#include "device/host_pages.h"

#include <pthread.h>

typedef struct {
  int64_t capacity;
  _Alignas(TV_MEMORY_ALIGNMENT) char bytes[];
} scratch;

static pthread_key_t scratch_key;
static bool has_scratch_key;

static void release_scratch(void *block) {
  tv_host_release(block, (int64_t)sizeof(scratch) + ((scratch *)block)->capacity);
}

static void create_scratch_key(void) {
  has_scratch_key = pthread_key_create(&scratch_key, release_scratch) == 0;
}

void *tv_cpu_thread_scratch(int64_t bytes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_scratch_key);
  if (!has_scratch_key)
    return NULL;
  scratch *old = pthread_getspecific(scratch_key);
  if (old && old->capacity >= bytes)
    return old->bytes;
  scratch *grown = tv_host_allocate((int64_t)sizeof(scratch) + bytes);
  if (!grown)
    return NULL;
  grown->capacity = bytes;
  if (pthread_setspecific(scratch_key, grown)) {
    release_scratch(grown);
    return NULL;
  }
  if (old)
    release_scratch(old);
  return grown->bytes;
}
