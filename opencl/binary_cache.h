// Built programs on disk, one file each. Any number of threads and processes may share a directory, and
// a damaged or read-only one costs only time.
#ifndef TRIVET_OPENCL_BINARY_CACHE_H
#define TRIVET_OPENCL_BINARY_CACHE_H

#include <stddef.h>
#include <stdint.h>

// `key` holds everything that the binary depends on. NULL if there is no sound file; the caller frees it.
unsigned char *tv_binary_cache_read(const char *directory, const char *key, size_t *out_bytes);
// Creates the directory if need be.
void tv_binary_cache_write(const char *directory, const char *key, const unsigned char *binary, size_t bytes);
// If the files take more than `max_bytes`, deletes those that were used longest ago, and leaves some room.
void tv_binary_cache_trim(const char *directory, int64_t max_bytes);

#endif
