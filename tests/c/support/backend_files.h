// Temporary directories for tests.
#ifndef TRIVET_TESTS_C_BACKEND_FILES_H
#define TRIVET_TESTS_C_BACKEND_FILES_H

#include "tests/c/support/backend_fixture.h"

#include <ftw.h>
#include <stdio.h>

static inline char *create_directory(tv_arena *arena) {
  const char *parent = getenv("TMPDIR");
  char *path = tv_arena_printf(arena, "%s/trivet-XXXXXX", parent ? parent : "/tmp");
  assert_non_null(mkdtemp(path));
  return path;
}

static inline int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
  (void)facts, (void)kind, (void)walk;
  return remove(path);
}

static inline void remove_directory(const char *path) {
  assert_int_equal(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static inline void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

#endif
