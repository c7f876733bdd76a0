// The limits that Linux control groups, version 1 or 2, put on this process.
#ifndef TRIVET_BASE_OS_CGROUP_H
#define TRIVET_BASE_OS_CGROUP_H

#include <stdint.h>

// INT64_MAX where there is no limit.
typedef struct {
  int64_t processors; // the CPU quota, rounded up
  int64_t memory_bytes;
} tv_cgroup_limits;

// `membership_file` is as /proc/self/cgroup, and `mount_directory` as /sys/fs/cgroup. Whatever cannot be
// read sets no limit.
tv_cgroup_limits tv_cgroup_read_limits(const char *membership_file, const char *mount_directory);

#endif
