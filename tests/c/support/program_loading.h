// Reads, verifies and prints programs for the tests of the reader and the verifier.
#ifndef TRIVET_TESTS_C_PROGRAM_LOADING_H
#define TRIVET_TESTS_C_PROGRAM_LOADING_H

#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/read/read.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Holds what a test makes, until clear_scratch.
static tv_arena scratch;

static inline int clear_scratch(void **state) {
  (void)state;
  tv_arena_clear(&scratch);
  return 0;
}

#define PROGRAM_TEST(test) cmocka_unit_test_teardown(test, clear_scratch)

typedef struct {
  tv_types types;
  const char *bytes;
  size_t size;
  tv_module *module;
  tv_text printed;
} program;

static inline tv_status *read_verify_and_print(void *context) {
  program *loaded = context;
  TV_TRY(tv_read_program(&loaded->types, loaded->bytes, loaded->size, &loaded->module));
  TV_TRY(tv_verify_module(loaded->module));
  tv_print_module(&loaded->printed, loaded->module);
  return NULL;
}

static inline tv_status *try_load(program *loaded, tv_arena *arena, const char *bytes, size_t size) {
  *loaded = (program){.types.arena = arena, .bytes = bytes, .size = size, .printed.arena = arena};
  return tv_arena_run(arena, read_verify_and_print, loaded);
}

static inline const program *load_bytes(const char *bytes, size_t size) {
  program *loaded = TV_NEW(&scratch, program);
  tv_status *status = try_load(loaded, &scratch, bytes, size);
  if (status)
    fail_msg("%s", tv_status_message(status));
  return loaded;
}

static inline const program *load_text(const char *text) {
  return load_bytes(text, strlen(text));
}

static inline tv_text read_fixture(const char *name) {
  FILE *file = fopen(tv_arena_printf(&scratch, "%s/tests/c/programs/%s", TRIVET_SOURCE_DIR, name), "rb");
  assert_non_null(file);
  tv_text text = {.arena = &scratch};
  char buffer[4096];
  for (size_t size; (size = fread(buffer, 1, sizeof buffer, file)) > 0;)
    tv_text_append(&text, buffer, size);
  fclose(file);
  return text;
}

// Changes the first occurrence, which must exist.
static inline tv_text replace_once(tv_text text, const char *old, const char *new) {
  const char *found = memmem(tv_text_string(&text), text.length, old, strlen(old));
  if (!found) {
    fail_msg("the program lacks `%s`", old);
    return text;
  }
  size_t before = (size_t)(found - text.data);
  tv_text changed = {.arena = &scratch};
  tv_text_append(&changed, text.data, before);
  tv_text_append(&changed, new, strlen(new));
  tv_text_append(&changed, found + strlen(old), text.length - before - strlen(old));
  return changed;
}

static inline void expect_contains(const char *text, const char *part) {
  if (!strstr(text, part))
    fail_msg("expected `%s` in `%.2000s`", part, text);
}

// Consumes the status.
static inline void expect_error(tv_status *status, const char *part) {
  if (!status)
    fail_msg("expected an error with `%s`", part);
  expect_contains(tv_status_message(status), part);
  tv_status_free(status);
}

static inline void expect_refused(tv_text text, const char *part) {
  program loaded;
  expect_error(try_load(&loaded, &scratch, text.data, text.length), part);
}

static inline tv_text text_of(const char *string) {
  tv_text text = {.arena = &scratch};
  tv_text_append(&text, string, strlen(string));
  return text;
}

#endif
