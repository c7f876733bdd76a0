// Options as people type them, from each source.
#include "base/options.h"
#include "tests/c/support/backend_files.h"

#include <pwd.h>
#include <stdio.h>

static tv_status *try_option(const char *name, const char *value) {
  tv_options options;
  tv_status *status = tv_options_read(&(tv_option_setting){name, value}, 1, &options);
  tv_options_clear(&options);
  return status;
}

static tv_options options_with(const char *name, const char *value) {
  tv_options options;
  expect_success(tv_options_read(&(tv_option_setting){name, value}, 1, &options));
  return options;
}

#define NUMBER(name, value, expected)                                                                        \
  { #name, offsetof(tv_options, name), value, expected }

static void numbers_and_choices_are_read_in_any_usual_form(void **state) {
  (void)state;
  static const struct {
    const char *name;
    size_t offset;
    const char *value;
    int64_t expected;
  } cases[] = {
      NUMBER(memory_limit, "1.5G", 1610612736),
      NUMBER(memory_limit, "1,5 gib", 1610612736),
      NUMBER(memory_limit, " 2 GB\r\n", 2147483648),
      NUMBER(memory_limit, "512Mi", 536870912),
      NUMBER(memory_limit, ".5k", 512),
      NUMBER(memory_limit, "0.1K", 103),
      NUMBER(memory_limit, "2.5E9", 2500000000),
      NUMBER(memory_limit, "4096 bytes", 4096),
      NUMBER(memory_limit, "9223372036854775807", INT64_MAX),
      NUMBER(memory_limit, "None", 0),
      NUMBER(collective_timeout, "0.1", 100),
      NUMBER(collective_timeout, "0,125", 125),
      NUMBER(collective_timeout, "0.0001", 1),
      NUMBER(collective_timeout, "90s", 90000),
      NUMBER(collective_timeout, "1.5 MIN", 90000),
      NUMBER(collective_timeout, "2h", 7200000),
      NUMBER(collective_timeout, "250ms", 250),
      NUMBER(threads, "4.0", 4),
      NUMBER(threads, "Auto", 0),
      NUMBER(cpu_target, "AVX2", TV_CPU_AVX2),
      NUMBER(cpu_compiler, "LLVM ", TV_CPU_COMPILER_LLVM),
      NUMBER(isolate_arrays, "True", 1),
      NUMBER(isolate_arrays, "1", 1),
      NUMBER(compare_programs, "OFF", 0),
  };
  for (int i = 0; i < TV_COUNT_OF(cases); i++) {
    tv_options options = options_with(cases[i].name, cases[i].value);
    int64_t found = *(int64_t *)((char *)&options + cases[i].offset);
    tv_options_clear(&options);
    if (found != cases[i].expected)
      fail_msg("%s=%s gives %lld", cases[i].name, cases[i].value, (long long)found);
  }
  tv_options options = options_with("Product-Tile", "128X64/8X4/16/1");
  assert_int_equal(options.matmul_tile.columns, 64);
  tv_options_clear(&options);
}

static void doubtful_values_are_refused(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"memory_limit", "1,500M"},  {"memory_limit", "0.5"},        {"memory_limit", "-1G"},
      {"memory_limit", "1e"},      {"memory_limit", "G"},          {"memory_limit", "1 k kb"},
      {"memory_limit", "1e300"},   {"memory_limit", "1.2.3M"},     {"threads", "2.5"},
      {"threads", "4k"},           {"collective_timeout", "5 GB"}, {"collective_timeout", "nan"},
      {"isolate_arrays", "maybe"}, {"cpu_compiler", "true"},       {"dump_dir", "true"},
  };
  for (int i = 0; i < TV_COUNT_OF(cases); i++)
    expect_error(try_option(cases[i][0], cases[i][1]), TV_INVALID_ARGUMENT, cases[i][1]);
  expect_error(try_option("cache_dir", "~no-such-user/x"), TV_NOT_FOUND, "~no-such-user is no known home");
}

static void a_config_file_takes_json_values_and_home_paths(void **state) {
  (void)state;
  tv_arena arena = {0};
  const char *home = create_directory(&arena);
  FILE *file = fopen(tv_arena_printf(&arena, "%s/Config.json", home), "w");
  assert_non_null(file);
  fputs("{\"Devices\": \"OpenCL:0\", \"dump_dir\": \"~/Dumps\", \"cache_dir\": false, \"threads\": null, "
        "\"isolate_arrays\": true, \"compare_programs\": false, \"collective_timeout\": 0.1, "
        "\"memory_limit\": 2e9, \"mpi_module\": \"~root/M.so\"}",
        file);
  fclose(file);
  setenv("HOME", home, 1);
  setenv("TRIVET_CONFIG", "~/Config.json", 1);
  tv_options options = options_with("node_id", "0");
  unsetenv("TRIVET_CONFIG");
  assert_string_equal(options.devices, "opencl:0");
  assert_string_equal(options.dump_dir, tv_arena_printf(&arena, "%s/Dumps", home));
  assert_string_equal(options.mpi_module, tv_arena_printf(&arena, "%s/M.so", getpwnam("root")->pw_dir));
  assert_null(options.cache_dir);
  assert_true(options.threads == 0 && options.isolate_arrays && !options.compare_programs);
  assert_true(options.collective_timeout == 100 && options.memory_limit == 2000000000);
  tv_options_clear(&options);
  remove_directory(home);
  tv_arena_clear(&arena);
}

static tv_status *try_variable(const char *name, const char *value) {
  setenv(name, value, 1);
  tv_status *status = try_option("node_id", "0");
  unsetenv(name);
  return status;
}

static void a_misspelt_variable_is_told_its_name(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"TRIVET_DEVICE", "to TRIVET_DEVICES,"},
      {"TRIVET_COMPILER", "to TRIVET_CPU_COMPILER,"},
      {"TRIVET_DEVCIES", "to TRIVET_DEVICES,"},
      {"trivet_devices", "to TRIVET_DEVICES,"},
      {"TRIVET_NUM_THREADS", "to TRIVET_THREADS,"},
      {"TRIVET_MEM_LIMIT", "to TRIVET_MEMORY_LIMIT,"},
      {"TRIVET_MAX_MEMORY", "to TRIVET_MEMORY_LIMIT,"},
      {"TRIVET_CACHEDIR", "to TRIVET_CACHE_DIR,"},
      {"TRIVET_DUMP_DIRECTORY", "to TRIVET_DUMP_DIR,"},
      {"TRIVET_CONFIG_FILE", "to TRIVET_CONFIG,"},
      {"TRIVET_CPU_COMPLIER", "to TRIVET_CPU_COMPILER,"},
  };
  for (int i = 0; i < TV_COUNT_OF(cases); i++)
    expect_error(try_variable(cases[i][0], "1"), TV_INVALID_ARGUMENT, cases[i][1]);
  expect_success(try_variable("TRIVET_DEVICE", ""));
}

static void other_variables_are_left_alone(void **state) {
  (void)state;
  static const char *const names[] = {
      "TRIVET_",           "TRIVET_TEST_ALL_JOBS",   "TRIVET_TESTS", "TRIVET_MPI",
      "TRIVET_SOURCE_DIR", "TRIVET_REPLACE_BACKEND", "TRIVET_DIR",   "TRIVET_ROOT",
      "TRIVET_WERROR",     "TRIVET_LLVM_VERSION",    "TRIVET_PATH",  "TRIVET_SANITIZE"};
  for (int i = 0; i < TV_COUNT_OF(names); i++)
    expect_success(try_variable(names[i], "1"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(numbers_and_choices_are_read_in_any_usual_form),
      cmocka_unit_test(doubtful_values_are_refused),
      cmocka_unit_test(a_config_file_takes_json_values_and_home_paths),
      cmocka_unit_test(a_misspelt_variable_is_told_its_name),
      cmocka_unit_test(other_variables_are_left_alone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
