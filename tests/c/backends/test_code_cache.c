// The code cache, with a compiler that only counts.
#include "tests/c/support/backend_fixture.h"

#include "device/code_cache.h"

enum { CODE_BYTES = 1 << 20 };

static int compiled_count, live_count;
static bool fails;

static tv_status *compile(void *context, const tv_kernel *const *kernels, int count,
                          tv_kernel_code **out_codes) {
  (void)context, (void)kernels;
  for (int i = 0; i < count; i++) {
    out_codes[i] = calloc(1, sizeof(tv_kernel_code));
    out_codes[i]->bytes = CODE_BYTES;
    compiled_count++;
    live_count++;
    if (fails)
      return tv_error(TV_INTERNAL, "no luck");
  }
  return NULL;
}

static void destroy(tv_kernel_code *code) {
  live_count--;
  free(code);
}

static uint8_t has_many_tasks(void *context, const tv_kernel *kernel) {
  (void)context;
  return kernel->task_count > 100;
}

// It keeps two unused kernels.
static tv_code_cache *create_cache(void) {
  compiled_count = 0;
  fails = false;
  tv_code_cache *cache;
  expect_success(tv_code_cache_create((tv_kernel_compiler){compile, destroy, has_many_tasks, NULL},
                                      5 * CODE_BYTES / 2, &cache));
  return cache;
}

static void use(fixture *f, tv_code_cache *cache, int addend) {
  const tv_kernel *kernel = adding_kernel(f, addend, 1);
  tv_kernel_code *code;
  expect_success(tv_code_cache_acquire(cache, &kernel, 1, &code));
  tv_code_cache_release(cache, &code, 1);
}

static void equal_kernels_of_one_variant_are_compiled_once(void **state) {
  fixture *f = *state;
  tv_code_cache *cache = create_cache();
  const tv_kernel *kernels[] = {adding_kernel(f, 1, 1), adding_kernel(f, 2, 1), adding_kernel(f, 1, 5),
                                adding_kernel(f, 1, 500)};
  tv_kernel_code *first[4], *second[4];
  expect_success(tv_code_cache_acquire(cache, kernels, 4, first));
  expect_success(tv_code_cache_acquire(cache, kernels, 4, second));
  assert_int_equal(compiled_count, 3);
  assert_ptr_equal(first[0], first[2]);
  assert_memory_equal(first, second, sizeof first);
  tv_code_cache_release(cache, first, 4);
  assert_int_equal(live_count, 3);
  tv_code_cache_release(cache, second, 4);
  assert_int_equal(live_count, 2);
  tv_code_cache_destroy(cache);
  assert_int_equal(live_count, 0);
}

static void the_longest_unused_goes_first(void **state) {
  tv_code_cache *cache = create_cache();
  static const int addends[] = {1, 2, 1, 3, 1, 2};
  static const int compiled_so_far[] = {1, 2, 2, 3, 3, 4};
  for (int i = 0; i < TV_COUNT_OF(addends); i++) {
    use(*state, cache, addends[i]);
    assert_int_equal(compiled_count, compiled_so_far[i]);
  }
  tv_code_cache_destroy(cache);
}

static void a_failed_compile_keeps_nothing(void **state) {
  fixture *f = *state;
  tv_code_cache *cache = create_cache();
  use(f, cache, 1);
  fails = true;
  const tv_kernel *kernels[] = {adding_kernel(f, 1, 1), adding_kernel(f, 2, 1), adding_kernel(f, 3, 1)};
  tv_kernel_code *codes[3];
  expect_error(tv_code_cache_acquire(cache, kernels, 3, codes), TV_INTERNAL, "no luck");
  assert_int_equal(live_count, 1);
  tv_code_cache_destroy(cache);
  assert_int_equal(live_count, 0);
}

static int set_up(void **state) {
  *state = calloc(1, sizeof(fixture));
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(equal_kernels_of_one_variant_are_compiled_once),
      cmocka_unit_test(the_longest_unused_goes_first),
      cmocka_unit_test(a_failed_compile_keeps_nothing),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
