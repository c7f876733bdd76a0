// Random index expressions, simplified and emitted, against plain arithmetic at every value of their
// counters.
#include "base/integers.h"
#include "compiler/codegen/common/index.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { COUNTERS = 2, LANES = 4, STEPS = 14, ROUNDS = 1500 };

typedef enum { ADD, OFFSET, QUOTIENT, REMAINDER, CLAMP, KIND_COUNT } step_kind;

typedef struct {
  step_kind kind;
  int a, b; // earlier expressions
  int64_t number;
} step;

typedef struct {
  tv_arena arena;
  tv_kernel_builder builder;
  tv_indexer indexer;
  tv_inst *counters[COUNTERS];
  int64_t sizes[COUNTERS];
  uint64_t seed;
} fixture;

static int64_t pick(fixture *test, int64_t count) {
  test->seed = test->seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (int64_t)((test->seed >> 33) % (uint64_t)count);
}

static const tv_index *open_counter(fixture *test, int number, int64_t size) {
  test->sizes[number] = size;
  test->counters[number] =
      tv_k_for(&test->builder, tv_k_index(&test->builder, 0), tv_k_index(&test->builder, size));
  return tv_index_value(&test->indexer, test->counters[number], 0, size - 1);
}

static void begin(fixture *test) {
  tv_kernel_begin(&test->builder, &test->arena, "test");
  test->indexer = (tv_indexer){.builder = &test->builder};
}

static int64_t interpret(const fixture *test, const tv_inst *inst, const int64_t *counters, int lane) {
  if (inst->op == TV_K_CONSTANT)
    return tv_decode_integer(inst->type.element, inst->immediate);
  if (inst->op == TV_K_FOR)
    return counters[inst == test->counters[1]];
  if (inst->op == TV_K_VECTOR)
    return interpret(test, inst->operands[lane], counters, 0);
  int64_t a =
      interpret(test, inst->operands[0], counters, inst->op == TV_K_SHUFFLE ? inst->picks[lane] : lane);
  int64_t b = inst->operand_count > 1 ? interpret(test, inst->operands[1], counters, lane) : 1;
  int64_t result = a;
  if (inst->op == TV_K_ADD)
    result = a + b;
  else if (inst->op == TV_K_MUL)
    result = a * b;
  else if (inst->op == TV_K_DIV || inst->op == TV_K_REM)
    result = inst->op == TV_K_DIV ? a / b : a % b;
  else if (inst->op == TV_K_MIN || inst->op == TV_K_MAX)
    result = inst->op == TV_K_MIN ? tv_min(a, b) : tv_max(a, b);
  else
    assert_true(inst->op == TV_K_CONVERT || inst->op == TV_K_SHUFFLE);
  return tv_decode_integer(inst->type.element, tv_encode_integer(inst->type.element, result));
}

static int64_t apply_plainly(step next, const int64_t *values) {
  int64_t a = values[next.a];
  switch (next.kind) {
  case ADD:
    return a + values[next.b] * next.number;
  case OFFSET:
    return a + next.number;
  case QUOTIENT:
    return tv_floor_divide(a, next.number);
  case REMAINDER:
    return a - tv_floor_divide(a, next.number) * next.number;
  default:
    return tv_max(0, tv_min(a, next.number));
  }
}

static const tv_index *apply(tv_indexer *indexer, step next, const tv_index *const *indices) {
  const tv_index *a = indices[next.a];
  switch (next.kind) {
  case ADD:
    return tv_index_add(indexer, a, indices[next.b], next.number);
  case OFFSET:
    return tv_index_offset(indexer, a, next.number);
  case QUOTIENT:
    return tv_index_quotient(indexer, a, next.number);
  case REMAINDER:
    return tv_index_remainder(indexer, a, next.number);
  default:
    return tv_index_clamp(indexer, a, next.number);
  }
}

static void check_everywhere(fixture *test, const step *steps, const tv_index *index) {
  tv_inst *vector = tv_index_emit(&test->indexer, index);
  for (int lane = 0; lane < LANES; lane++) {
    tv_inst *scalar = tv_index_emit(&test->indexer, tv_index_in_lane(&test->indexer, index, lane));
    for (int64_t point = 0; point < test->sizes[0] * test->sizes[1]; point++) {
      int64_t values[STEPS] = {point / test->sizes[1], point % test->sizes[1], lane};
      for (int i = COUNTERS + 1; i < STEPS; i++)
        values[i] = apply_plainly(steps[i], values);
      int64_t expected = values[STEPS - 1];
      assert_true(index->min <= expected && expected <= index->max);
      assert_int_equal(interpret(test, vector, values, index->lanes > 1 ? lane : 0), expected);
      assert_int_equal(interpret(test, scalar, values, 0), expected);
    }
  }
}

static tv_status *check_random_expression(void *context) {
  static const int64_t numbers[] = {1, 2, 3, 4, 4, 6, 8, 12, 24};
  fixture *test = context;
  begin(test);
  const tv_index *indices[STEPS];
  step steps[STEPS];
  for (int i = 0; i < COUNTERS; i++)
    indices[i] = open_counter(test, i, 1 + pick(test, 12));
  indices[COUNTERS] = tv_index_lane(&test->indexer, LANES);
  for (int i = COUNTERS + 1; i < STEPS; i++) {
    step_kind kind = pick(test, 3) ? (step_kind)pick(test, KIND_COUNT) : ADD;
    int a = pick(test, 2) ? i - 1 : (int)pick(test, i);
    int b = (int)pick(test, i);
    int64_t number = numbers[pick(test, TV_COUNT_OF(numbers))];
    steps[i] = (step){kind, a, b, kind <= OFFSET && !pick(test, 3) ? -number : number};
    indices[i] = apply(&test->indexer, steps[i], indices);
  }
  check_everywhere(test, steps, indices[STEPS - 1]);
  return NULL;
}

static void simplified_indices_keep_their_values(void **state) {
  (void)state;
  fixture test = {.seed = 1};
  for (int round = 0; round < ROUNDS; round++) {
    assert_null(tv_arena_run(&test.arena, check_random_expression, &test));
    tv_arena_clear(&test.arena);
  }
}

static tv_status *check_round_trip(void *context) {
  fixture *test = context;
  begin(test);
  tv_indexer *indexer = &test->indexer;
  const int64_t dims[] = {5, 7, 3, 4};
  const tv_index *flat =
      tv_index_add(indexer, tv_index_lane(indexer, LANES), open_counter(test, 0, 105), LANES);
  const tv_index *joined = tv_index_constant(indexer, 0);
  int64_t stride = 1;
  for (int axis = TV_COUNT_OF(dims) - 1; axis >= 0; axis--) {
    joined = tv_index_add(indexer, joined, tv_index_digit(indexer, flat, stride, dims[axis]), stride);
    stride *= dims[axis];
  }
  assert_ptr_equal(joined, flat);
  return NULL;
}

static void coordinates_put_together_have_no_division(void **state) {
  (void)state;
  fixture test = {0};
  assert_null(tv_arena_run(&test.arena, check_round_trip, &test));
  tv_arena_clear(&test.arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(simplified_indices_keep_their_values),
      cmocka_unit_test(coordinates_put_together_have_no_division),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
