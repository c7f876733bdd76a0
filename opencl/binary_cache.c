// A file is named by its key's hash, and holds the whole key and the binary's hash, because drivers may
// crash on a wrong or cut binary.
#include "opencl/binary_cache.h"

#include "base/arena.h"
#include "base/map.h"
#include "base/os/files.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Followed by the binary, and then the key.
typedef struct {
  uint64_t binary_bytes, binary_hash;
} file_header;

static bool format_path(char path[PATH_MAX], const char *directory, const char *key) {
  return snprintf(path, PATH_MAX, "%s/%016" PRIx64 ".bin", directory, tv_hash_bytes(key, strlen(key))) <
         PATH_MAX;
}

static unsigned char *read_checked(FILE *file, const char *key, size_t *out_bytes) {
  struct stat facts;
  file_header header;
  if (fstat(fileno(file), &facts) || fread(&header, sizeof header, 1, file) != 1 ||
      (size_t)facts.st_size <= sizeof header)
    return NULL;
  size_t key_bytes = strlen(key);
  size_t body_bytes = (size_t)facts.st_size - sizeof header;
  if (body_bytes <= key_bytes || header.binary_bytes != body_bytes - key_bytes)
    return NULL;
  unsigned char *body = malloc(body_bytes);
  if (!body || fread(body, body_bytes, 1, file) != 1 ||
      memcmp(body + header.binary_bytes, key, key_bytes) != 0 ||
      tv_hash_bytes(body, header.binary_bytes) != header.binary_hash) {
    free(body);
    return NULL;
  }
  *out_bytes = header.binary_bytes;
  return body;
}

unsigned char *tv_binary_cache_read(const char *directory, const char *key, size_t *out_bytes) {
  char path[PATH_MAX];
  FILE *file = format_path(path, directory, key) ? tv_open_trusted_file(path) : NULL;
  if (!file)
    return NULL;
  unsigned char *binary = read_checked(file, key, out_bytes);
  if (binary) // its time tells trimming that it is in use
    futimens(fileno(file), NULL);
  fclose(file);
  return binary;
}

void tv_binary_cache_write(const char *directory, const char *key, const unsigned char *binary,
                           size_t bytes) {
  char path[PATH_MAX];
  file_header header = {bytes, tv_hash_bytes(binary, bytes)};
  const tv_file_part parts[] = {{&header, sizeof header}, {binary, bytes}, {key, strlen(key)}};
  if (format_path(path, directory, key))
    tv_status_free(tv_replace_file(path, parts, TV_COUNT_OF(parts)));
}

typedef struct {
  const char *name;
  int64_t bytes;
  time_t last_use;
} cached_file;

typedef struct {
  DIR *directory;
  int64_t max_bytes;
  tv_arena arena;
} trimming;

// Temporary files count too, since a process that was killed may leave one.
static bool is_ours(const char *name) {
  enum { HASH_DIGITS = 16 };
  return strspn(name, "0123456789abcdef") == HASH_DIGITS && name[HASH_DIGITS] == '.';
}

static int compare_uses(const void *a, const void *b) {
  time_t first = ((const cached_file *)a)->last_use, second = ((const cached_file *)b)->last_use;
  return (first > second) - (first < second);
}

static tv_status *trim(void *context) {
  trimming *work = context;
  TV_LIST(cached_file) files = {0};
  int64_t total_bytes = 0;
  struct stat facts;
  for (const struct dirent *entry; (entry = readdir(work->directory));) {
    if (!is_ours(entry->d_name) || fstatat(dirfd(work->directory), entry->d_name, &facts, 0) != 0)
      continue;
    const char *name = tv_arena_string(&work->arena, entry->d_name, strlen(entry->d_name));
    TV_PUSH(&work->arena, &files, ((cached_file){name, facts.st_size, facts.st_mtime}));
    total_bytes += facts.st_size;
  }
  if (!files.count || total_bytes <= work->max_bytes)
    return NULL;
  qsort(files.items, (size_t)files.count, sizeof files.items[0], compare_uses);
  for (int i = 0; i < files.count && total_bytes > work->max_bytes / 4 * 3; i++) {
    unlinkat(dirfd(work->directory), files.items[i].name, 0);
    total_bytes -= files.items[i].bytes;
  }
  return NULL;
}

void tv_binary_cache_trim(const char *directory, int64_t max_bytes) {
  trimming work = {.directory = opendir(directory), .max_bytes = max_bytes};
  if (!work.directory)
    return;
  tv_status_free(tv_arena_run(&work.arena, trim, &work));
  tv_arena_clear(&work.arena);
  closedir(work.directory);
}
