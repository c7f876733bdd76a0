// What only the OpenCL back end does: its errors, its limits and its cache of binaries.
#include "tests/c/support/backend_files.h"

#include "opencl/binary_cache.h"
#include "opencl/hardware.h"
#include "opencl/source.h"

#include <glob.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

static void a_missing_or_wrong_loader_is_explained(void **state) {
  (void)state;
  tv_opencl_api api;
  expect_error(tv_opencl_open_loader("libNoSuchOpenCL.so.1", &api), TV_UNAVAILABLE, "ocl-icd-libopencl1");
  expect_error(tv_opencl_open_loader("libm.so.6", &api), TV_UNAVAILABLE, "libm.so.6 lacks cl");
}

// In a child, since the loader looks for drivers only once.
static void a_machine_without_drivers_is_explained(void **state) {
  (void)state;
  tv_arena arena = {0};
  const char *empty = create_directory(&arena);
  pid_t child = fork();
  if (child == 0) {
    setenv("OCL_ICD_VENDORS", empty, 1);
    unsetenv("OCL_ICD_FILENAMES");
    tv_opencl_context *context;
    tv_status *status = tv_opencl_context_create(NULL, &context);
    _exit(status && !context && strstr(tv_status_message(status), "pocl-opencl-icd") ? 0 : 1);
  }
  int result;
  assert_int_equal(waitpid(child, &result, 0), child);
  assert_int_equal(result, 0);
  remove_directory(empty);
  tv_arena_clear(&arena);
}

static const char *only_file(tv_arena *arena, const char *directory) {
  glob_t found;
  assert_int_equal(glob(tv_arena_printf(arena, "%s/*", directory), 0, NULL, &found), 0);
  assert_int_equal(found.gl_pathc, 1);
  const char *path = tv_arena_printf(arena, "%s", found.gl_pathv[0]);
  globfree(&found);
  return path;
}

static struct stat facts_of(const char *path) {
  struct stat facts;
  assert_int_equal(stat(path, &facts), 0);
  return facts;
}

static void a_damaged_binary_is_never_returned(void **state) {
  (void)state;
  tv_arena arena = {0};
  const char *root = create_directory(&arena);
  const char *directory = tv_arena_printf(&arena, "%s/not/yet/there", root);
  static const unsigned char binary[] = {1, 2, 0, 4, 5};
  size_t bytes;
  tv_binary_cache_write(directory, "key", binary, sizeof binary);
  unsigned char *found = tv_binary_cache_read(directory, "key", &bytes);
  assert_int_equal(bytes, sizeof binary);
  assert_memory_equal(found, binary, sizeof binary);
  free(found);
  assert_null(tv_binary_cache_read(directory, "other", &bytes));

  const char *path = only_file(&arena, directory);
  for (long place = 0, size = facts_of(path).st_size; place < size; place++) {
    FILE *file = fopen(path, "r+b");
    fseek(file, place, SEEK_SET);
    int byte = fgetc(file);
    fseek(file, place, SEEK_SET);
    fputc(byte ^ 0x80, file);
    fclose(file);
    assert_null(tv_binary_cache_read(directory, "key", &bytes));
    tv_binary_cache_write(directory, "key", binary, sizeof binary);
    assert_int_equal(truncate(path, place), 0);
    assert_null(tv_binary_cache_read(directory, "key", &bytes));
    tv_binary_cache_write(directory, "key", binary, sizeof binary);
  }
  remove_directory(root);
  tv_arena_clear(&arena);
}

static bool is_cached(const char *directory, const char *key) {
  size_t bytes;
  unsigned char *binary = tv_binary_cache_read(directory, key, &bytes);
  bool is_found = binary;
  free(binary);
  return is_found;
}

static void trimming_deletes_the_longest_unused_binaries_only(void **state) {
  (void)state;
  tv_arena arena = {0};
  const char *directory = create_directory(&arena);
  static const unsigned char binary[1000];
  tv_binary_cache_write(directory, "used", binary, sizeof binary);
  tv_binary_cache_write(directory, "unused", binary, sizeof binary);
  const char *other = tv_arena_printf(&arena, "%s/notes.txt", directory);
  write_file(other, "not ours");
  glob_t found;
  assert_int_equal(glob(tv_arena_printf(&arena, "%s/*", directory), 0, NULL, &found), 0);
  for (size_t i = 0; i < found.gl_pathc; i++)
    assert_int_equal(utime(found.gl_pathv[i], &(struct utimbuf){1000, 1000}), 0);
  globfree(&found);
  assert_true(is_cached(directory, "used"));
  tv_binary_cache_write(directory, "new", binary, sizeof binary);
  tv_binary_cache_trim(directory, 3000);
  assert_true(is_cached(directory, "used") && is_cached(directory, "new"));
  assert_false(is_cached(directory, "unused"));
  assert_int_equal(access(other, F_OK), 0);
  remove_directory(directory);
  tv_arena_clear(&arena);
}

static void run_in_new_context(const char *cache_directory) {
  void *state;
  set_up_opencl(&state, TV_OPENCL_SCHEDULE_AUTO, cache_directory);
  int32_t value = 40;
  run_kernel(state, adding_kernel(state, 2, 1), &value, sizeof value, (int64_t[]){0, 0});
  assert_int_equal(value, 42);
  tear_down(&state);
}

// A build from source replaces the file, so an unchanged inode shows that the binary served.
static void binaries_are_reused_and_repaired(void **state) {
  (void)state;
  tv_arena arena = {0};
  const char *root = create_directory(&arena);
  run_in_new_context(root);
  const char *path = only_file(&arena, tv_arena_printf(&arena, "%s/opencl", root));
  ino_t first = facts_of(path).st_ino;
  run_in_new_context(root);
  assert_int_equal(facts_of(path).st_ino, first);
  write_file(path, "damaged");
  run_in_new_context(root);
  assert_int_not_equal(facts_of(path).st_ino, first);
  run_in_new_context(path); // no directory can be made below a file
  remove_directory(root);
  tv_arena_clear(&arena);
}

static tv_opencl_hardware *hardware_of(const fixture *f) {
  const tv_opencl_compiler *compiler;
  expect_success(tv_opencl_start(f->opencl, 0, TV_OPENCL_SCHEDULE_AUTO, &compiler));
  return compiler->hardware;
}

static void an_unknown_device_is_refused(void **state) {
  fixture *f = *state;
  tv_device *device;
  expect_error(
      tv_opencl_device_create(f->opencl, tv_opencl_device_count(f->opencl), TV_OPENCL_SCHEDULE_AUTO, &device),
      TV_INVALID_ARGUMENT, "choose one from 0 to");
}

static void f64_is_refused_where_it_is_lacking(void **state) {
  fixture *f = *state;
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "wide");
  tv_inst *wide = tv_k_unary(&k, TV_K_SQRT, tv_k_convert(&k, tv_k_task(&k), TV_F64));
  tv_k_store(&k, tv_k_argument(&k, TV_F32, true), tv_k_task(&k), tv_k_convert(&k, wide, TV_F32));
  const tv_kernel *kernel = finish_kernel(&k, 1, 1);
  tv_target target = f->device->target;
  target.hardware.has_f64 = false;
  tv_text text = {.arena = &f->arena};
  expect_error(tv_opencl_print_program(&text, &target, &kernel, 1, &(tv_opencl_entry){0}), TV_UNIMPLEMENTED,
               "f64");
}

static void a_failed_build_shows_the_log(void **state) {
  fixture *f = *state;
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "malformed");
  tv_inst *real = tv_k_convert(&k, tv_k_task(&k), TV_F32);
  tv_k_store(&k, tv_k_argument(&k, TV_F32, true), tv_k_task(&k), tv_k_binary(&k, TV_K_XOR, real, real));
  const tv_kernel *kernel = finish_kernel(&k, 1, 1);
  tv_program *program;
  tv_status *status = f->device->functions->load(f->device, &kernel, 1, &program);
  expect_error(tv_status_clone(status), TV_INTERNAL, f->device->name);
  expect_error(status, TV_INTERNAL, "error");
}

static void devices_on_one_hardware_share_its_memory(void **state) {
  fixture *f = *state;
  tv_device *other;
  expect_success(tv_opencl_device_create(f->opencl, 0, TV_OPENCL_SCHEDULE_GPU, &other));
  const tv_device_functions *call = other->functions;
  other->memory_bytes = 1000;
  void *first, *second;
  expect_success(call->allocate(f->device, 600, &first));
  expect_error(call->allocate(other, 600, &second), TV_RESOURCE_EXHAUSTED, "600 of 1000 are in use");
  call->release(f->device, first, 600);
  expect_success(call->allocate(other, 1000, &second));
  call->release(other, second, 1000);
  call->destroy(other);
}

static cl_int finish_after_a_reset(cl_command_queue queue) {
  (void)queue;
  return CL_OUT_OF_RESOURCES;
}

static void a_refused_command_is_forgotten_but_a_failed_one_is_not(void **state) {
  fixture *f = *state;
  const tv_device_functions *call = f->device->functions;
  char bytes[8] = {0};
  tv_address address = {0};
  expect_success(call->allocate(f->device, sizeof bytes, &address.handle));
  expect_error(call->read(f->device, bytes, (tv_address){address.handle, 4}, sizeof bytes), TV_INTERNAL,
               "CL_INVALID_VALUE");
  expect_success(call->write(f->device, address, bytes, sizeof bytes));

  tv_opencl_api *cl = (tv_opencl_api *)hardware_of(f)->cl;
  tv_opencl_api real = *cl;
  cl->Finish = finish_after_a_reset;
  expect_error(call->finish(f->device), TV_INTERNAL, f->device->name);
  *cl = real;
  expect_error(call->read(f->device, bytes, address, sizeof bytes), TV_INTERNAL, "failed earlier");
  expect_error(call->finish(f->device), TV_INTERNAL, "CL_OUT_OF_RESOURCES");
  call->release(f->device, address.handle, sizeof bytes);
}

#define ON_A_DEVICE(test) cmocka_unit_test_setup_teardown(test, set_up_opencl_for_cpu, tear_down)

int main(void) {
  setenv("POCL_KERNEL_CACHE", "0", 1); // or else PoCL's cache would take the place of ours
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_missing_or_wrong_loader_is_explained),
      cmocka_unit_test(a_machine_without_drivers_is_explained), // before any driver has started
      cmocka_unit_test(a_damaged_binary_is_never_returned),
      cmocka_unit_test(trimming_deletes_the_longest_unused_binaries_only),
      cmocka_unit_test(binaries_are_reused_and_repaired),
      ON_A_DEVICE(an_unknown_device_is_refused),
      ON_A_DEVICE(f64_is_refused_where_it_is_lacking),
      ON_A_DEVICE(a_failed_build_shows_the_log),
      ON_A_DEVICE(devices_on_one_hardware_share_its_memory),
      ON_A_DEVICE(a_refused_command_is_forgotten_but_a_failed_one_is_not),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
