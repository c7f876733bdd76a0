// Unrolled loops give what they gave before, and those whose iterations feed each other are not interleaved.
#include "tests/c/support/backend_fixture.h"

#include "cpu/unroll.h"

enum {
  LANES = 4,
  CHAIN_LENGTH = 20,
  SHIFT = 13,
  FACTOR = 1234567,
  MOST_TRIPS = 11,
  COUNT = LANES * (MOST_TRIPS + 2)
};

typedef enum {
  IN_PLACE,
  SUMMING,
  SAME_PLACE,
  FROM_THE_ITERATION_BEFORE,
  THROUGH_A_VARIABLE,
  SHAPE_COUNT
} shape;

static uint32_t scramble(uint32_t x) {
  for (int i = 0; i < CHAIN_LENGTH; i++)
    x = (x ^ x >> SHIFT) * FACTOR;
  return x;
}

static tv_inst *emit_scramble(tv_kernel_builder *k, tv_inst *x) {
  for (int i = 0; i < CHAIN_LENGTH; i++)
    x = tv_k_binary(k, TV_K_MUL,
                    tv_k_binary(k, TV_K_XOR, x, tv_k_binary(k, TV_K_SHR, x, tv_k_integer(k, TV_U32, SHIFT))),
                    tv_k_integer(k, TV_U32, FACTOR));
  return x;
}

static void run_plainly(shape kind, int trips, uint32_t *values) {
  for (int lane = 0; lane < LANES; lane++) {
    uint32_t carried = 1;
    for (int iteration = 1; iteration <= trips; iteration++) {
      int place = kind == SAME_PLACE ? LANES + lane : iteration * LANES + lane;
      uint32_t x = values[kind == FROM_THE_ITERATION_BEFORE ? place - LANES : place];
      x = scramble(kind == THROUGH_A_VARIABLE ? x + carried : x);
      carried = 3 * carried + x;
      values[place] = kind == SUMMING ? carried : x;
    }
  }
}

static const tv_kernel *build(fixture *f, shape kind, int trips, bool are_trips_known) {
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "chain");
  tv_kernel_buffer *values = tv_k_argument(&k, TV_U32, true);
  tv_inst *carried = tv_k_variable(&k, tv_k_splat(&k, tv_k_integer(&k, TV_U32, 1), LANES));
  tv_inst *end = tv_k_index(&k, 1 + trips);
  tv_inst *iteration =
      tv_k_for(&k, tv_k_index(&k, 1), are_trips_known ? end : tv_k_binary(&k, TV_K_ADD, end, tv_k_task(&k)));
  tv_inst *place = tv_k_index(&k, LANES);
  place = kind == SAME_PLACE ? place : tv_k_binary(&k, TV_K_MUL, iteration, place);
  tv_inst *x = tv_k_load(
      &k, values,
      kind == FROM_THE_ITERATION_BEFORE ? tv_k_binary(&k, TV_K_SUB, place, tv_k_index(&k, LANES)) : place,
      LANES);
  x = emit_scramble(&k, kind == THROUGH_A_VARIABLE ? tv_k_binary(&k, TV_K_ADD, x, tv_k_get(&k, carried)) : x);
  tv_inst *tripled = tv_k_binary(&k, TV_K_MUL, tv_k_get(&k, carried), tv_k_integer(&k, TV_U32, 3));
  tv_k_set(&k, carried, tv_k_binary(&k, TV_K_ADD, tripled, x));
  tv_k_store(&k, values, place, kind == SUMMING ? tv_k_get(&k, carried) : x);
  return finish_kernel(&k, 1, MUCH_WORK);
}

static void iterations_keep_their_results(void **state) {
  static const int trip_counts[] = {-2, 1, 3, 8, MOST_TRIPS};
  fixture *f = *state;
  for (shape kind = 0; kind < SHAPE_COUNT; kind++) {
    for (int trial = 0; trial < 2 * TV_COUNT_OF(trip_counts); trial++) {
      int trips = trip_counts[trial / 2];
      uint32_t expected[COUNT], found[COUNT];
      for (uint32_t i = 0; i < COUNT; i++)
        expected[i] = found[i] = i * 2654435761U;
      run_plainly(kind, trips, expected);
      const tv_kernel *kernel = build(f, kind, trips, trial % 2);
      run_kernel(f, kernel, found, sizeof found, (int64_t[]){0});
      assert_memory_equal(found, expected, sizeof found);
      if (trips > 1)
        assert_int_equal(tv_unroll_loops(&f->arena, kernel, &f->device->target) != kernel, kind <= SUMMING);
    }
  }
}

enum { ACCUMULATORS = 9, MOST_STEPS = 70 };

// Horner's rule in each accumulator, so that the order of the iterations shows. The sums replace the first
// vectors.
static const tv_kernel *build_micro_kernel(fixture *f, int steps, bool are_steps_known) {
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "micro_kernel");
  tv_kernel_buffer *values = tv_k_argument(&k, TV_U32, true);
  tv_inst *accumulators[ACCUMULATORS];
  for (int i = 0; i < ACCUMULATORS; i++)
    accumulators[i] = tv_k_variable(&k, tv_k_splat(&k, tv_k_integer(&k, TV_U32, i), LANES));
  tv_inst *end = tv_k_index(&k, 1 + steps);
  tv_inst *step =
      tv_k_for(&k, tv_k_index(&k, 1), are_steps_known ? end : tv_k_binary(&k, TV_K_ADD, end, tv_k_task(&k)));
  tv_inst *x = tv_k_load(&k, values, tv_k_binary(&k, TV_K_MUL, step, tv_k_index(&k, LANES)), LANES);
  for (int i = 0; i < ACCUMULATORS; i++) {
    tv_inst *scaled =
        tv_k_binary(&k, TV_K_MUL, tv_k_get(&k, accumulators[i]), tv_k_integer(&k, TV_U32, FACTOR));
    tv_k_set(&k, accumulators[i], tv_k_binary(&k, TV_K_ADD, scaled, x));
  }
  tv_k_end(&k);
  for (int i = 0; i < ACCUMULATORS; i++)
    tv_k_store(&k, values, tv_k_index(&k, (int64_t)i * LANES), tv_k_get(&k, accumulators[i]));
  return finish_kernel(&k, 1, MUCH_WORK);
}

static void micro_kernels_keep_their_sums(void **state) {
  static const int step_counts[] = {0, 3, 8, 17, 64, MOST_STEPS};
  fixture *f = *state;
  for (int trial = 0; trial < 2 * TV_COUNT_OF(step_counts); trial++) {
    int steps = step_counts[trial / 2];
    uint32_t expected[ACCUMULATORS * LANES], values[LANES * (MOST_STEPS + 1)];
    for (uint32_t i = 0; i < TV_COUNT_OF(values); i++)
      values[i] = i * 2654435761U;
    for (int i = 0; i < ACCUMULATORS * LANES; i++) {
      expected[i] = (uint32_t)i / LANES;
      for (int step = 1; step <= steps; step++)
        expected[i] = expected[i] * FACTOR + values[step * LANES + i % LANES];
    }
    const tv_kernel *kernel = build_micro_kernel(f, steps, trial % 2);
    run_kernel(f, kernel, values, sizeof values, (int64_t[]){0});
    assert_memory_equal(values, expected, sizeof expected);
    if (steps >= 8)
      assert_ptr_not_equal(tv_unroll_loops(&f->arena, kernel, &f->device->target), kernel);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(iterations_keep_their_results),
                                     cmocka_unit_test(micro_kernels_keep_their_sums)};
  return cmocka_run_group_tests(tests, set_up_cpu, tear_down);
}
