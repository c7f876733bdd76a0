// Serialized executables: round trips, files of other builds and releases, and damage.
#include "base/map.h"
#include "plugin/plugin.h"
#include "program/plan/stored.h"
#include "runtime/executable/serialized.h"
#include "tests/c/support/pjrt_host.h"

#include <stdlib.h>

// x * [1, 2, 3, 4], three times over.
#define PROGRAM(factors)                                                                                     \
  "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"                                                  \
  "  %factors = stablehlo.constant dense<" factors "> : tensor<4xf32>\n"                                     \
  "  %one = stablehlo.constant dense<1> : tensor<i32>\n"                                                     \
  "  %end = stablehlo.constant dense<4> : tensor<i32>\n"                                                     \
  "  %r:2 = stablehlo.while(%i = %one, %y = %x) : tensor<i32>, tensor<4xf32> cond {\n"                       \
  "    %goes_on = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"               \
  "    stablehlo.return %goes_on : tensor<i1>\n"                                                             \
  "  } do {\n"                                                                                               \
  "    %next = stablehlo.add %i, %one : tensor<i32>\n"                                                       \
  "    %product = stablehlo.multiply %y, %factors : tensor<4xf32>\n"                                         \
  "    stablehlo.return %next, %product : tensor<i32>, tensor<4xf32>\n"                                      \
  "  }\n"                                                                                                    \
  "  return %r#1 : tensor<4xf32>\n"                                                                          \
  "}"

static const char cubes[] = PROGRAM("[1.0, 2.0, 3.0, 4.0]"),
                  reversed_cubes[] = PROGRAM("[4.0, 3.0, 2.0, 1.0]");

static tv_arena arena;

// The description serializes after its client has gone.
static tv_text serialize(const char *devices, int id, const char *program) {
  place where = place_of(open_place(devices, NULL, NULL).client, id);
  PJRT_LoadedExecutable *loaded = compile(where, program);
  PJRT_Executable *description = ASK(LoadedExecutable_GetExecutable, executable, .loaded_executable = loaded);
  destroy_executable(loaded);
  close_place(where);
  PJRT_Executable_Serialize_Args args = ARGS(Executable_Serialize, .executable = description);
  expect_success(GetPjrtApi()->PJRT_Executable_Serialize(&args));
  expect_success(CALL(Executable_Destroy, .executable = description));
  tv_text file = {.arena = &arena};
  tv_text_append(&file, args.serialized_bytes, args.serialized_bytes_size);
  args.serialized_executable_deleter(args.serialized_executable);
  return file;
}

static PJRT_Error *try_load(place where, const char *file, size_t size, const char *options,
                            PJRT_LoadedExecutable **out_loaded) {
  char *exact = memcpy(malloc(size + !size), file, size); // for the sanitizer's sake
  PJRT_Executable_DeserializeAndLoad_Args args =
      ARGS(Executable_DeserializeAndLoad, .client = where.client, .serialized_executable = exact,
           .serialized_executable_size = size, .overridden_serialized_compile_options = options,
           .overridden_serialized_compile_options_size = options ? strlen(options) : 0);
  PJRT_Error *error = GetPjrtApi()->PJRT_Executable_DeserializeAndLoad(&args);
  free(exact);
  *out_loaded = args.loaded_executable;
  return error;
}

static void expect_results(place where, tv_text file, const char *options, const float *expected) {
  call run = {.arguments = {upload_floats(where, FOUR(1, 1, 1, 1), 4)}};
  expect_success(try_load(where, file.data, file.length, options, &run.executable));
  expect_success(try_execute(&run));
  expect_four(run.outputs[0], expected);
  destroy_buffer(run.outputs[0]);
  destroy_buffer(run.arguments[0]);
  destroy_executable(run.executable);
}

static tv_serialized parts_of(tv_text file) {
  tv_serialized parts;
  assert_null(tv_serialized_read((tv_bytes){(const uint8_t *)file.data, file.length}, &parts));
  return parts;
}

static tv_text file_of(tv_serialized parts) {
  tv_text file = {.arena = &arena};
  tv_serialized_write(&file, &parts);
  return file;
}

static void test_a_file_loads_on_its_own_device_or_where_new_options_say(void **state) {
  place first = open_place(*state, NULL, NULL), second = place_of(first.client, 1);
  expect_results(second, serialize(*state, 1, cubes), NULL, FOUR(1, 8, 27, 64));
  expect_results(second, serialize(*state, 0, cubes), "\x1a\x02\x08\x01",
                 FOUR(1, 8, 27, 64)); // the ordinal 1
  close_place(first);
}

static void test_another_kind_of_device_compiles_the_program_again(void **state) {
  (void)state;
  tv_text file = serialize("cpu", 0, cubes);
  place others[] = {open_place("opencl", "opencl_schedule", "gpu"),
                    open_place("cpu", "isolate_arrays", "yes")};
  for (int i = 0; i < TV_COUNT_OF(others); i++) {
    expect_results(others[i], file, NULL, FOUR(1, 8, 27, 64));
    close_place(others[i]);
  }
}

static void test_another_client_takes_the_stored_plan_instead_of_compiling(void **state) {
  tv_bytes stored = parts_of(serialize(*state, 0, cubes)).plan;
  place where = open_place(*state, NULL, NULL);
  PJRT_LoadedExecutable *loaded = compile(where, cubes);
  tv_source source = loaded->description->source->input;
  source.stored_plan = stored;
  tv_compilation compilation;
  assert_null(
      tv_compile_for(where.device->runtime, &where.device->runtime->backend->target, source, &compilation));
  assert_in_range(compilation.plan->constants.items[0].data, stored.data, stored.data + stored.size);
  tv_compilation_clear(&compilation);
  destroy_executable(loaded);
  close_place(where);
}

static void test_a_plan_serves_only_whole_and_with_its_own_program(void **state) {
  (void)state;
  place where = open_place("cpu", NULL, NULL);
  tv_serialized parts = parts_of(serialize("cpu", 0, cubes)), changed = parts;
  changed.program = (tv_bytes){(const uint8_t *)reversed_cubes, strlen(reversed_cubes)};
  expect_results(where, file_of(changed), NULL, FOUR(64, 27, 8, 1));

  uint8_t *constant = memmem(parts.plan.data, parts.plan.size, FOUR(1, 2, 3, 4), 4 * sizeof(float));
  assert_non_null(constant);
  memset(constant, 0, sizeof(float));
  expect_results(where, file_of(parts), NULL, FOUR(1, 8, 27, 64));
  parts.plan.size = 3;
  expect_results(where, file_of(parts), NULL, FOUR(1, 8, 27, 64));
  close_place(where);
}

static void test_every_cut_and_every_changed_byte_is_noticed(void **state) {
  (void)state;
  enum { SIGNATURE_SIZE = 8 };
  place where = open_place("cpu", NULL, NULL);
  tv_text file = serialize("cpu", 0, cubes);
  PJRT_LoadedExecutable *loaded;
  for (size_t at = 0; at < file.length; at++) {
    PJRT_Error *errors[2] = {try_load(where, file.data, at, NULL, &loaded)};
    file.data[at] ^= (char)(1 << at % 8);
    errors[1] = try_load(where, file.data, file.length, NULL, &loaded);
    file.data[at] ^= (char)(1 << at % 8);
    for (int i = 0; i < 2; i++) {
      if (at < SIGNATURE_SIZE)
        expect_error(errors[i], INVALID_ARGUMENT, "not an executable that Trivet serialized");
      else
        expect_error(errors[i], DATA_LOSS, "compile the program again");
    }
  }
  close_place(where);
}

static void renew_checksum(tv_text *file) {
  uint64_t checksum = tv_hash_bytes(file->data, file->length);
  tv_text_append(file, &checksum, sizeof checksum);
}

static void test_new_fields_are_skipped_and_a_new_format_is_named(void **state) {
  (void)state;
  place where = open_place("cpu", NULL, NULL);
  tv_text file = serialize("cpu", 0, cubes);
  file.length -= sizeof(uint64_t);
  tv_append_proto_string(&file, 77, "of a later release");
  renew_checksum(&file);
  expect_results(where, file, NULL, FOUR(1, 8, 27, 64));

  file.length -= sizeof(uint64_t);
  file.data[8] = 2;
  renew_checksum(&file);
  PJRT_LoadedExecutable *loaded;
  expect_error(try_load(where, file.data, file.length, NULL, &loaded), UNIMPLEMENTED, "has format 2");
  close_place(where);
}

// Trivet 0.1.0 wrote this file from `cubes`. Every release must load it, so it is never made again.
static void test_a_file_of_format_1_loads(void **state) {
  char bytes[8192];
  FILE *stream = fopen(TRIVET_SOURCE_DIR "/tests/c/programs/format-1.executable", "rb");
  assert_non_null(stream);
  tv_text file = {.data = bytes, .length = fread(bytes, 1, sizeof bytes, stream)};
  fclose(stream);
  place where = open_place(*state, NULL, NULL);
  expect_results(where, file, NULL, FOUR(1, 8, 27, 64));
  close_place(where);
}

static void test_a_stored_plan_is_never_read_past_its_end(void **state) {
  (void)state;
  tv_bytes whole = parts_of(serialize("cpu", 0, cubes)).plan;
  whole.size -= sizeof(uint64_t); // the validity key
  for (size_t size = 1; size <= whole.size; size++) {
    tv_arena plan_arena = {0}, kernel_arena = {0};
    tv_plan *plan;
    uint8_t *exact = memcpy(malloc(size), whole.data, size);
    tv_status *status = tv_plan_restore((tv_bytes){exact, size}, &plan_arena, &kernel_arena, &plan);
    assert_int_equal(status != NULL, size < whole.size);
    tv_status_free(status);
    tv_arena_clear(&plan_arena);
    tv_arena_clear(&kernel_arena);
    free(exact);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(test_a_file_loads_on_its_own_device_or_where_new_options_say),
      cmocka_unit_test(test_another_kind_of_device_compiles_the_program_again),
      ON_BOTH(test_another_client_takes_the_stored_plan_instead_of_compiling),
      cmocka_unit_test(test_a_plan_serves_only_whole_and_with_its_own_program),
      cmocka_unit_test(test_every_cut_and_every_changed_byte_is_noticed),
      cmocka_unit_test(test_new_fields_are_skipped_and_a_new_format_is_named),
      ON_BOTH(test_a_file_of_format_1_loads),
      cmocka_unit_test(test_a_stored_plan_is_never_read_past_its_end),
  };
  int failed_count = cmocka_run_group_tests(tests, NULL, NULL);
  tv_arena_clear(&arena);
  return failed_count;
}
