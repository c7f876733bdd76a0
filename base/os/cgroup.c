// A group is bound by its ancestors too, so the tightest limit on the way up to the root counts.
#include "base/os/cgroup.h"

#include "base/integers.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The number at that place on the file's first line. No file, "max" and -1 all give 0.
static int64_t read_number(const char *directory, const char *name, int place) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
    return 0;
  FILE *file = fopen(path, "re");
  if (!file)
    return 0;
  char line[64];
  char *next = fgets(line, sizeof line, file);
  fclose(file);
  int64_t number = 0;
  for (int i = 0; next && i <= place; i++)
    number = strtoll(next, &next, 10);
  return tv_max(number, 0);
}

static void apply_quota(tv_cgroup_limits *limits, int64_t quota, int64_t period) {
  if (quota && period)
    limits->processors = tv_min(limits->processors, tv_ceil_divide(quota, period));
}

static void apply_memory(tv_cgroup_limits *limits, int64_t bytes) {
  if (bytes)
    limits->memory_bytes = tv_min(limits->memory_bytes, bytes);
}

static void apply_group(tv_cgroup_limits *limits, const char *group) {
  apply_quota(limits, read_number(group, "cpu.max", 0), read_number(group, "cpu.max", 1));
  apply_quota(limits, read_number(group, "cpu.cfs_quota_us", 0), read_number(group, "cpu.cfs_period_us", 0));
  apply_memory(limits, read_number(group, "memory.max", 0));
  apply_memory(limits, read_number(group, "memory.limit_in_bytes", 0));
}

// The line is "id:controllers:path". Version 2 has no controllers; version 1 mounts each list by its name.
static void apply_hierarchy(tv_cgroup_limits *limits, char *line, const char *mount_directory) {
  strsep(&line, ":");
  const char *controllers = strsep(&line, ":");
  const char *path = strsep(&line, "\n");
  if (!path || (*controllers && !strstr(controllers, "cpu") && !strstr(controllers, "memory")))
    return;
  char group[PATH_MAX];
  if (snprintf(group, sizeof group, "%s/%s%s", mount_directory, controllers, path) >= (int)sizeof group)
    return;
  char *below_root = group + strlen(group) - strlen(path);
  while (true) {
    apply_group(limits, group);
    char *last_slash = strrchr(below_root, '/');
    if (!last_slash)
      return;
    *last_slash = '\0';
  }
}

tv_cgroup_limits tv_cgroup_read_limits(const char *membership_file, const char *mount_directory) {
  tv_cgroup_limits limits = {INT64_MAX, INT64_MAX};
  FILE *file = fopen(membership_file, "re");
  if (!file)
    return limits;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, file))
    apply_hierarchy(&limits, line, mount_directory);
  fclose(file);
  return limits;
}
