// Targets are equal, and hash alike, exactly when their fields are equal.
#include "tests/c/support/backend_fixture.h"

#include "base/target.h"

#include <stddef.h>
#include <string.h>

static void padding_is_ignored(void **state) {
  (void)state;
  size_t padding = offsetof(tv_target, options.saves_memory) + sizeof(bool);
  assert_true(padding < offsetof(tv_target, options.kernel_bytes));
  const tv_target clean = {0};
  tv_target dirty = {0};
  memset((char *)&dirty + padding, 0xff, 1);
  assert_true(tv_targets_equal(&clean, &dirty));
  assert_int_equal(tv_hash_target(&clean), tv_hash_target(&dirty));
}

static void each_part_counts(void **state) {
  (void)state;
  const tv_target targets[] = {
      {.hardware.execution_model = TV_SIMD_CORES},
      {.hardware.execution_model = TV_SIMT_GROUPS},
      {.hardware.max_allocation_bytes = INT64_C(1) << 40},
      {.tuning.matmul_tile.slices = 1},
      {.options.verifies_passes = true},
  };
  for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
    for (size_t j = 0; j < i; j++) {
      assert_false(tv_targets_equal(&targets[i], &targets[j]));
      assert_int_not_equal(tv_hash_target(&targets[i]), tv_hash_target(&targets[j]));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(padding_is_ignored),
      cmocka_unit_test(each_part_counts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
