// Small files of settings and caches. Any thread may call these functions.
#ifndef TRIVET_BASE_OS_FILES_H
#define TRIVET_BASE_OS_FILES_H

#include "base/status.h"

#include <stdio.h>

struct cJSON;

typedef struct {
  const void *data;
  size_t bytes;
} tv_file_part;

// The caller frees the result with cJSON_Delete.
TV_MUST_USE tv_status *tv_read_json_file(const char *path, struct cJSON **out_root);

// Copies the path, with a leading ~ or ~USER replaced as a shell would. The caller frees the result, which is
// NULL after a failure.
TV_MUST_USE tv_status *tv_expand_home(const char *path, char **out_path);

// For reading. NULL unless it is a plain file that only this user, or root, can have written.
FILE *tv_open_trusted_file(const char *path);

// The file appears by renaming, so nobody reads half of it. Missing directories are made, for this user only.
TV_MUST_USE tv_status *tv_replace_file(const char *path, const tv_file_part *parts, int count);

#endif
