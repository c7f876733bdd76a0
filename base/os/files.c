// Reads JSON files of bounded size, and writes files whole or not at all.
#include "base/os/files.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_JSON_BYTES = 1 << 20 };

static int line_of(const char *text, const char *position) {
  int line = 1;
  for (; text < position; text++)
    line += *text == '\n';
  return line;
}

// cJSON itself skips a byte order mark and carriage returns.
static tv_status *parse_json(const char *text, cJSON **out_root) {
  // The parser keeps its last error in a global.
  static pthread_mutex_t parser_mutex = PTHREAD_MUTEX_INITIALIZER;
  const char *end = text;
  pthread_mutex_lock(&parser_mutex);
  *out_root = cJSON_ParseWithOpts(text, &end, true);
  pthread_mutex_unlock(&parser_mutex);
  return *out_root
             ? NULL
             : tv_error(
                   TV_INVALID_ARGUMENT,
                   "line %d is not valid JSON, which takes double quotes, and no comments or trailing commas",
                   line_of(text, end));
}

static tv_status *read_json(FILE *file, char *text, cJSON **out_root) {
  size_t size = fread(text, 1, MAX_JSON_BYTES + 1, file);
  if (ferror(file))
    return tv_error(TV_INVALID_ARGUMENT, "cannot read the file: %s", strerror(errno));
  if (size > MAX_JSON_BYTES)
    return tv_error(TV_INVALID_ARGUMENT, "the file is over 1 MiB, which is too long for a list of options");
  if (memchr(text, 0, size))
    return tv_error(TV_INVALID_ARGUMENT, "the file holds zero bytes; save it as UTF-8");
  text[size] = 0;
  return parse_json(text, out_root);
}

tv_status *tv_read_json_file(const char *path, cJSON **out_root) {
  *out_root = NULL;
  FILE *file = fopen(path, "rbe");
  if (!file)
    return tv_error(TV_NOT_FOUND, "cannot open the file: %s", strerror(errno));
  char *text = malloc(MAX_JSON_BYTES + 1);
  tv_status *status = text ? read_json(file, text, out_root) : tv_out_of_memory();
  free(text);
  fclose(file);
  return status;
}

// An empty name stands for this user. NULL if there is no such user.
static const char *home_of(const char *user, char *buffer, size_t size) {
  const char *home = getenv("HOME");
  if (!*user && home && *home)
    return home;
  struct passwd entry, *found = NULL;
  if (*user)
    getpwnam_r(user, &entry, buffer, size, &found);
  else
    getpwuid_r(getuid(), &entry, buffer, size, &found);
  return found ? found->pw_dir : NULL;
}

tv_status *tv_expand_home(const char *path, char **out_path) {
  *out_path = NULL;
  char user[LOGIN_NAME_MAX], buffer[PATH_MAX], *expanded;
  int head_length = *path == '~' ? (int)strcspn(path, "/") : 0;
  const char *home = "";
  if (head_length) {
    snprintf(user, sizeof user, "%.*s", head_length - 1, path + 1);
    home = home_of(user, buffer, sizeof buffer);
  }
  if (!home)
    return tv_error(TV_NOT_FOUND, "%.*s is no known home directory; give the whole path", head_length, path);
  if (asprintf(&expanded, "%s%s", home, path + head_length) < 0)
    return tv_out_of_memory();
  *out_path = expanded;
  return NULL;
}

FILE *tv_open_trusted_file(const char *path) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    return NULL;
  struct stat facts;
  bool is_trusted = fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode) &&
                    (facts.st_uid == geteuid() || facts.st_uid == 0) &&
                    !(facts.st_mode & (S_IWGRP | S_IWOTH));
  FILE *file = is_trusted ? fdopen(descriptor, "rb") : NULL;
  if (!file)
    close(descriptor);
  return file;
}

static void create_parents(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, 0700);
    *slash = '/';
  }
}

static bool write_all(int descriptor, tv_file_part part) {
  for (size_t done = 0; done < part.bytes;) {
    ssize_t written = write(descriptor, (const char *)part.data + done, part.bytes - done);
    if (written <= 0)
      return false;
    done += (size_t)written;
  }
  return true;
}

static tv_status *cannot_write(const char *path, int error) {
  return tv_error(TV_FAILED_PRECONDITION, "cannot write %s: %s", path, strerror(error));
}

tv_status *tv_replace_file(const char *path, const tv_file_part *parts, int count) {
  char temporary[PATH_MAX];
  if (snprintf(temporary, sizeof temporary, "%s.XXXXXX", path) >= PATH_MAX)
    return cannot_write(path, ENAMETOOLONG);
  create_parents(temporary);
  int descriptor = mkostemp(temporary, O_CLOEXEC);
  if (descriptor < 0)
    return cannot_write(path, errno);
  bool is_written = true;
  for (int i = 0; i < count && is_written; i++)
    is_written = write_all(descriptor, parts[i]);
  if (close(descriptor) == 0 && is_written && rename(temporary, path) == 0)
    return NULL;
  tv_status *status = cannot_write(path, errno);
  unlink(temporary);
  return status;
}
