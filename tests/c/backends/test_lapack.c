// Finding LAPACK, and its routines as a plan calls them. test_linalg.py checks their answers.
#include "lapack/lapack.h"
#include "lapack/library.h"

#include <gnu/lib-names.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

// More often than a process has namespaces, since every failed run looks again.
static void missing_library_names_the_package(void **state) {
  (void)state;
  for (int attempt = 0; attempt < 20; attempt++) {
    tv_lapack library;
    tv_status *status = tv_lapack_open((const char *[]){"libno_such_blas.so", LIBM_SO}, 2, &library);
    assert_non_null(status);
    assert_int_equal(tv_status_code(status), TV_UNAVAILABLE);
    assert_non_null(strstr(tv_status_message(status), "apt install libopenblas0"));
    tv_status_free(status);
  }
}

static void system_library_factors_a_batch_on_the_pool(void **state) {
  (void)state;
  enum { BATCH = 1000 };
  static double matrices[BATCH][4], factors[BATCH][4];
  static int32_t swaps[BATCH][2], permutations[BATCH][2];
  for (int i = 0; i < BATCH; i++)
    memcpy(matrices[i], (double[]){1, i, 4, 8}, sizeof matrices[i]);
  const int64_t square[] = {BATCH, 2, 2}, column[] = {BATCH, 2, 1};
  tv_plan_array reals = {.element = TV_F64, .rank = 3, .dims = square, .bytes = sizeof matrices};
  tv_plan_array integers = {.element = TV_I32, .rank = 3, .dims = column, .bytes = sizeof swaps};
  const int64_t parameters[] = {BATCH, TV_F64, 2, 2, TV_F64, 2, 2, TV_I32, 2, 1, TV_I32, 2, 1};
  tv_host_call call = {.name = "lapack.lu",
                       .parameters = {parameters, TV_COUNT_OF(parameters)},
                       .arrays = {(tv_plan_array[]){reals, reals, integers, integers}, 4, 4},
                       .operand_count = 1};

  tv_topology *topology;
  tv_thread_pool *pool;
  assert_null(tv_topology_create(&topology));
  assert_null(tv_thread_pool_create(topology, 3, &pool));
  assert_null(tv_lapack_run(pool, &call, (void *[]){matrices, factors, swaps, permutations}));
  tv_thread_pool_destroy(pool);
  tv_topology_destroy(topology);

  for (int i = 0; i < BATCH; i++) {
    assert_memory_equal(factors[i], ((double[]){4, 8, 0.25, i - 2}), sizeof factors[i]);
    assert_memory_equal(swaps[i], ((int32_t[]){1, 1}), sizeof swaps[i]);
    assert_memory_equal(permutations[i], ((int32_t[]){1, 0}), sizeof permutations[i]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(missing_library_names_the_package),
      cmocka_unit_test(system_library_factors_a_batch_on_the_pool),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
