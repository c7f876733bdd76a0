// Transfers between host and device memory, through pinned staging buffers. Any thread may call.
#ifndef TRIVET_OPENCL_STAGING_H
#define TRIVET_OPENCL_STAGING_H

#include "opencl/queue.h"

enum { TV_STAGE_BYTES = 2 << 20 };

// Pinned memory, made on first use, in two halves (stages) for double buffering. The caller sets `queue` and
// `mutex`, and zeroes the other fields.
typedef struct {
  tv_opencl_queue *queue;
  pthread_mutex_t mutex;
  bool is_unavailable;
  cl_mem buffer; // NULL where memory is shared
  char *pinned;
  int stage;            // the one that writes are filling
  int64_t used_bytes;   // of that
  cl_event last_use[2]; // of each stage, or NULL
} tv_opencl_staging;

void tv_opencl_staging_close(tv_opencl_staging *staging);

// Both are done with the host's bytes when they return, though a write may still be in progress.
TV_MUST_USE tv_status *tv_opencl_write(tv_opencl_staging *staging, tv_address to, const void *host,
                                       int64_t bytes);
TV_MUST_USE tv_status *tv_opencl_read(tv_opencl_staging *staging, void *host, tv_address from, int64_t bytes);

#endif
