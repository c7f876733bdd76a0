// Compiled kernels by their keys, so that equal kernels are compiled once, across executables too. Code that
// no executable uses is kept up to a limit, and evicted in LRU order. Any thread may call.
#ifndef TRIVET_DEVICE_CODE_CACHE_H
#define TRIVET_DEVICE_CODE_CACHE_H

#include "program/kernel/kernel.h"

typedef struct tv_code_cache tv_code_cache;

// The first field of each back end's own struct for one compiled kernel.
typedef struct {
  int64_t bytes;
  int64_t overhead_bytes;            // what else keeping it costs
  struct tv_code_cache_entry *entry; // the cache's own
} tv_kernel_code;

typedef struct {
  // Fills `out_codes`, which starts out NULL. After a failure the cache destroys those that were made.
  tv_status *(*compile)(void *context, const tv_kernel *const *kernels, int count,
                        tv_kernel_code **out_codes);
  void (*destroy)(tv_kernel_code *code);
  // May be NULL. Kernels with equal keys share code only if this is equal too.
  uint8_t (*variant)(void *context, const tv_kernel *kernel);
  void *context;
} tv_kernel_compiler;

TV_MUST_USE tv_status *tv_code_cache_create(tv_kernel_compiler compiler, int64_t max_unused_bytes,
                                            tv_code_cache **out_cache);
// All code must have been released.
void tv_code_cache_destroy(tv_code_cache *cache);

// Gives each kernel's code, compiling all that is missing in one call. On success the caller releases them.
TV_MUST_USE tv_status *tv_code_cache_acquire(tv_code_cache *cache, const tv_kernel *const *kernels, int count,
                                             tv_kernel_code **out_codes);
void tv_code_cache_release(tv_code_cache *cache, tv_kernel_code *const *codes, int count);

int64_t tv_total_code_bytes(tv_kernel_code *const *codes, int count);

#endif
