// A host that repeats itself must not grow. Each test warms up until the caches are full, and then compares
// the whole process before and after: its heap, its resident memory, its mappings, its threads and its open
// files. `test_memory_growth full` takes the full counts.
#include "tests/c/support/affine_program.h"

#include <dirent.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

// What comes and goes with the allocators' timing. One lost block of 16 bytes in each of 100,000 rounds is
// more.
enum { HEAP_SLACK = 1 << 20, RESIDENT_SLACK = 16 << 20, MAPPING_SLACK = 256 };

static bool is_full_run;

typedef struct {
  long heap_bytes, resident_bytes, mappings, threads, files;
} footprint;

static long count_entries(const char *path) {
  DIR *folder = opendir(path);
  long count = 0;
  while (folder && readdir(folder))
    count++;
  assert_true(folder && closedir(folder) == 0);
  return count;
}

static footprint measure(void) {
  struct mallinfo2 heap = mallinfo2();
  footprint found = {.heap_bytes = (long)(heap.uordblks + heap.hblkhd),
                     .threads = count_entries("/proc/self/task"),
                     .files = count_entries("/proc/self/fd")};
  FILE *regions = fopen("/proc/self/smaps", "re");
  assert_non_null(regions);
  for (char line[512]; fgets(line, sizeof line, regions);) {
    if (strncmp(line, "Rss:", strlen("Rss:")) == 0) {
      found.resident_bytes += strtol(line + strlen("Rss:"), NULL, 10) << 10;
      found.mappings++;
    }
  }
  fclose(regions);
  return found;
}

typedef struct {
  const char *devices;
  place where;
  PJRT_LoadedExecutable *executable;
  int driver_mappings; // that each round may leave
} host;

static void expect_flat(void (*round)(host *own, int number), host *own, int warm_rounds, int rounds) {
  for (int i = 0; i < warm_rounds; i++)
    round(own, i);
  footprint before = measure();
  for (int i = 0; i < rounds; i++)
    round(own, warm_rounds + i);
  footprint after = measure();
  print_message("%d rounds: heap %ld to %ld KiB, resident %ld to %ld KiB, mappings %ld to %ld\n", rounds,
                before.heap_bytes >> 10, after.heap_bytes >> 10, before.resident_bytes >> 10,
                after.resident_bytes >> 10, before.mappings, after.mappings);
  assert_true(after.heap_bytes <= before.heap_bytes + HEAP_SLACK);
  assert_true(after.resident_bytes <= before.resident_bytes + RESIDENT_SLACK);
  assert_true(after.mappings <= before.mappings + MAPPING_SLACK + (long)rounds * own->driver_mappings);
  assert_true(after.threads <= before.threads + 2); // those that were joined may still be listed
  assert_int_equal(after.files, before.files);
}

static const affine fixed = {.count = 4, .factor = 2, .donates = true};

static void run_once(place where, PJRT_LoadedExecutable *executable, affine form) {
  call made = {.executable = executable, .arguments = {upload_floats(where, FOUR(3, 3, 3, 3), 4)}};
  expect_success(try_execute(&made));
  float y = affine_answer(form, 3);
  expect_four(made.outputs[0], FOUR(y, y, y, y));
  destroy_buffer(made.arguments[0]);
  destroy_buffer(made.outputs[0]);
}

static void compile_and_run(place where, affine form) {
  PJRT_LoadedExecutable *executable;
  expect_success(try_compile_affine(where.client, form, &executable));
  run_once(where, executable, form);
  destroy_executable(executable);
}

static void execution_round(host *own, int number) {
  (void)number;
  run_once(own->where, own->executable, fixed);
}

static void compilation_round(host *own, int number) {
  compile_and_run(own->where, (affine){.count = 4, .factor = 2 + number});
}

static void client_round(host *own, int number) {
  (void)number;
  place where = open_place(own->devices, NULL, NULL);
  compile_and_run(where, fixed);
  close_place(where);
}

static void executions_leave_nothing(void **state) {
  host own = {.where = open_place(*state, NULL, NULL)};
  expect_success(try_compile_affine(own.where.client, fixed, &own.executable));
  expect_flat(execution_round, &own, 10000, is_full_run || strstr(*state, "cpu") ? 100000 : 20000);
  destroy_executable(own.executable);
  close_place(own.where);
}

static void clients_leave_nothing(void **state) {
  expect_flat(client_round, &(host){.devices = *state}, 50, 1000);
}

// The code cache is full after the warm-up.
static void distinct_programs_leave_nothing(void **state) {
  bool is_cpu = strstr(*state, "cpu");
  if (!is_cpu && !is_full_run)
    skip(); // a driver takes minutes
  // PoCL 3.1 never unmaps the code of a program that is released.
  host own = {.where = open_place(*state, NULL, NULL), .driver_mappings = is_cpu ? 0 : 4};
  expect_flat(compilation_round, &own, is_cpu ? 2500 : 1000, is_cpu ? 10000 : 300);
  close_place(own.where);
}

// `test_memory_growth full PATTERN` runs only the tests with such names.
int main(int count, char **words) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  puts("Skipped: a sanitizer has an allocator of its own, which holds on to what is freed.");
  return EXIT_SUCCESS;
#endif
  is_full_run = count > 1 && strcmp(words[1], "full") == 0;
  if (count > 2)
    cmocka_set_test_filter(words[2]);
  const struct CMUnitTest tests[] = {ON_BOTH(distinct_programs_leave_nothing),
                                     ON_BOTH(executions_leave_nothing), ON_BOTH(clients_leave_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
