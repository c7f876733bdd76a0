// A chained hash table, and a list of the unused entries in order of release. Compiling happens outside
// the lock; when two threads compile one kernel at once, the later one drops its code.
#include "device/code_cache.h"

#include "base/map.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { BUCKET_COUNT = 4096 };

typedef struct tv_code_cache_entry {
  LIST_ENTRY(tv_code_cache_entry) in_bucket;
  TAILQ_ENTRY(tv_code_cache_entry) in_unused;
  tv_kernel_code *code;
  int64_t references;
  uint64_t hash;
  size_t key_size;
  char key[];
} cache_entry;

struct tv_code_cache {
  tv_kernel_compiler compiler;
  int64_t max_unused_bytes;
  pthread_mutex_t mutex;
  int64_t unused_bytes;
  TAILQ_HEAD(, tv_code_cache_entry) unused;
  LIST_HEAD(, tv_code_cache_entry) buckets[BUCKET_COUNT];
};

typedef struct {
  tv_text key;
  uint64_t hash;
  int missing; // its place among the kernels to compile
} request;

typedef struct {
  tv_code_cache *cache;
  tv_arena arena;
  const tv_kernel *const *kernels;
  int count;
  tv_kernel_code **codes;
  request *requests;
  TV_LIST(const tv_kernel *) missing;
  tv_kernel_code **compiled; // of the missing; NULL once the cache has taken one
} acquisition;

static int64_t entry_bytes(const cache_entry *entry) {
  return (int64_t)(sizeof *entry + entry->key_size) + entry->code->bytes + entry->code->overhead_bytes;
}

static tv_kernel_code *find_locked(tv_code_cache *cache, const request *wanted) {
  cache_entry *entry;
  LIST_FOREACH(entry, &cache->buckets[wanted->hash % BUCKET_COUNT], in_bucket) {
    if (entry->hash != wanted->hash || entry->key_size != wanted->key.length ||
        memcmp(entry->key, wanted->key.data, entry->key_size) != 0)
      continue;
    if (entry->references++ == 0) {
      TAILQ_REMOVE(&cache->unused, entry, in_unused);
      cache->unused_bytes -= entry_bytes(entry);
    }
    return entry->code;
  }
  return NULL;
}

// Takes `*code`, unless there is no memory.
static tv_kernel_code *insert_locked(tv_code_cache *cache, const request *wanted, tv_kernel_code **code) {
  cache_entry *entry = malloc(sizeof *entry + wanted->key.length);
  if (!entry)
    return NULL;
  *entry =
      (cache_entry){.code = *code, .references = 1, .hash = wanted->hash, .key_size = wanted->key.length};
  memcpy(entry->key, wanted->key.data, entry->key_size);
  LIST_INSERT_HEAD(&cache->buckets[wanted->hash % BUCKET_COUNT], entry, in_bucket);
  entry->code->entry = entry;
  *code = NULL;
  return entry->code;
}

static void evict_locked(tv_code_cache *cache, int64_t max_unused_bytes) {
  for (cache_entry *entry = TAILQ_FIRST(&cache->unused), *next; cache->unused_bytes > max_unused_bytes;
       entry = next) {
    next = TAILQ_NEXT(entry, in_unused);
    TAILQ_REMOVE(&cache->unused, entry, in_unused);
    LIST_REMOVE(entry, in_bucket);
    cache->unused_bytes -= entry_bytes(entry);
    cache->compiler.destroy(entry->code);
    free(entry);
  }
}

static void find_or_list_as_missing(acquisition *work, int index, tv_map *first_requests) {
  tv_code_cache *cache = work->cache;
  const tv_kernel *kernel = work->kernels[index];
  request *wanted = &work->requests[index];
  uint8_t variant = cache->compiler.variant ? cache->compiler.variant(cache->compiler.context, kernel) : 0;
  wanted->key.arena = &work->arena;
  tv_text_append(&wanted->key, &variant, sizeof variant);
  tv_kernel_append_key(&wanted->key, kernel);
  wanted->hash = tv_hash_bytes(wanted->key.data, wanted->key.length);

  pthread_mutex_lock(&cache->mutex);
  work->codes[index] = find_locked(cache, wanted);
  pthread_mutex_unlock(&cache->mutex);
  if (work->codes[index])
    return;
  void **first = tv_map_place(&work->arena, first_requests, wanted->key.data, wanted->key.length);
  if (!*first) {
    *first = wanted;
    wanted->missing = work->missing.count;
    TV_PUSH(&work->arena, &work->missing, kernel);
  }
  wanted->missing = ((const request *)*first)->missing;
}

static tv_status *acquire_all(void *context) {
  acquisition *work = context;
  tv_code_cache *cache = work->cache;
  work->requests = TV_NEW_ARRAY(&work->arena, request, work->count);
  tv_map first_requests = {0};
  for (int i = 0; i < work->count; i++)
    find_or_list_as_missing(work, i, &first_requests);
  if (!work->missing.count)
    return NULL;

  work->compiled = TV_NEW_ARRAY(&work->arena, tv_kernel_code *, work->missing.count);
  TV_TRY(cache->compiler.compile(cache->compiler.context, work->missing.items, work->missing.count,
                                 work->compiled));
  for (int i = 0; i < work->count; i++) {
    if (work->codes[i])
      continue;
    const request *wanted = &work->requests[i];
    pthread_mutex_lock(&cache->mutex);
    tv_kernel_code *found = find_locked(cache, wanted);
    work->codes[i] = found ? found : insert_locked(cache, wanted, &work->compiled[wanted->missing]);
    pthread_mutex_unlock(&cache->mutex);
    if (!work->codes[i])
      return tv_out_of_memory();
  }
  return NULL;
}

tv_status *tv_code_cache_acquire(tv_code_cache *cache, const tv_kernel *const *kernels, int count,
                                 tv_kernel_code **out_codes) {
  for (int i = 0; i < count; i++)
    out_codes[i] = NULL;
  acquisition work = {.cache = cache, .kernels = kernels, .count = count, .codes = out_codes};
  tv_status *status = tv_arena_run(&work.arena, acquire_all, &work);
  for (int i = 0; work.compiled && i < work.missing.count; i++)
    if (work.compiled[i])
      cache->compiler.destroy(work.compiled[i]);
  if (status)
    tv_code_cache_release(cache, out_codes, count);
  tv_arena_clear(&work.arena);
  return status;
}

void tv_code_cache_release(tv_code_cache *cache, tv_kernel_code *const *codes, int count) {
  pthread_mutex_lock(&cache->mutex);
  for (int i = 0; i < count; i++) {
    cache_entry *entry = codes[i] ? codes[i]->entry : NULL;
    if (entry && --entry->references == 0) {
      TAILQ_INSERT_TAIL(&cache->unused, entry, in_unused);
      cache->unused_bytes += entry_bytes(entry);
    }
  }
  evict_locked(cache, cache->max_unused_bytes);
  pthread_mutex_unlock(&cache->mutex);
}

int64_t tv_total_code_bytes(tv_kernel_code *const *codes, int count) {
  int64_t bytes = 0;
  for (int i = 0; i < count; i++)
    bytes += codes[i]->bytes;
  return bytes;
}

tv_status *tv_code_cache_create(tv_kernel_compiler compiler, int64_t max_unused_bytes,
                                tv_code_cache **out_cache) {
  tv_code_cache *cache = *out_cache = calloc(1, sizeof *cache);
  if (!cache)
    return tv_out_of_memory();
  cache->compiler = compiler;
  cache->max_unused_bytes = max_unused_bytes;
  pthread_mutex_init(&cache->mutex, NULL);
  TAILQ_INIT(&cache->unused);
  return NULL;
}

void tv_code_cache_destroy(tv_code_cache *cache) {
  if (!cache)
    return;
  evict_locked(cache, 0);
  pthread_mutex_destroy(&cache->mutex);
  free(cache);
}
