// The trace of addresses, on kernels whose sectors and bank conflicts can be counted by hand.
#include "program/kernel/address_trace.h"
#include "program/kernel/builder.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { WARP = 32 };

typedef struct {
  tv_arena arena;
  tv_kernel_builder builder;
} fixture;

static tv_kernel_builder *begin(void **state, int64_t tasks, int group_size) {
  fixture *test = *state;
  tv_kernel_begin(&test->builder, &test->arena, "test");
  test->builder.kernel->task_count = tasks;
  test->builder.kernel->group_size = group_size;
  return &test->builder;
}

static tv_access_counts trace(tv_kernel_builder *k, int width) {
  return tv_trace_addresses(k->arena, tv_kernel_finish(k), width);
}

static tv_inst *with(tv_kernel_builder *k, tv_kernel_op op, tv_inst *a, int64_t b) {
  return tv_k_binary(k, op, a, tv_k_integer(k, a->type.element, b));
}

static void store(tv_kernel_builder *k, tv_kernel_buffer *buffer, tv_inst *index, int lanes) {
  tv_k_store(k, buffer, index, tv_k_splat(k, tv_k_bits(k, buffer->element, 0), lanes));
}

static void store_global(tv_kernel_builder *k, tv_inst *index) {
  store(k, tv_k_argument(k, TV_F32, true), index, 1);
}

static void expect_sectors(tv_kernel_builder *k, int64_t sectors, int64_t ideal, bool depends_on_data) {
  tv_access_counts counts = trace(k, WARP);
  assert_int_equal((int64_t)counts.sectors, sectors);
  assert_int_equal((int64_t)counts.ideal_sectors, ideal);
  assert_int_equal((int64_t)counts.bank_cycles, 0);
  assert_int_equal(counts.depends_on_data, depends_on_data);
}

// Work-item i of one sub-group accesses `lanes` elements from i * stride + offset.
typedef struct {
  tv_element element;
  int lanes, stride, offset, width;
  int cost, ideal;
} pattern;

static tv_access_counts trace_pattern(void **state, const pattern *p, bool is_local) {
  tv_kernel_builder *k = begin(state, 1, p->width);
  tv_kernel_buffer *buffer =
      is_local ? tv_k_scratch(k, p->element, 4096) : tv_k_argument(k, p->element, true);
  store(k, buffer, with(k, TV_K_ADD, with(k, TV_K_MUL, tv_k_work_item(k), p->stride), p->offset), p->lanes);
  return trace(k, p->width);
}

static void sectors_of_one_request(void **state) {
  static const pattern patterns[] = {
      {TV_F32, 1, 1, 0, 32, 4, 4},    {TV_F32, 1, 1, 1, 32, 5, 4},   {TV_F32, 1, 2, 0, 32, 8, 4},
      {TV_F32, 1, 100, 0, 32, 32, 4}, {TV_F32, 1, 0, 7, 32, 1, 1},   {TV_F32, 1, -1, 31, 32, 4, 4},
      {TV_U8, 1, 1, 0, 32, 1, 1},     {TV_U8, 1, 32, 0, 32, 32, 1},  {TV_F64, 1, 1, 0, 64, 16, 16},
      {TV_F32, 1, 8, 0, 16, 16, 2},   {TV_F32, 4, 4, 0, 32, 16, 16}, // one aligned vector
      {TV_F32, 4, 4, 1, 32, 65, 16},                                 // four scalars: 16 + 16 + 16 + 17
      {TV_F32, 8, 8, 0, 32, 64, 32},                                 // two halves, each half of every sector
      {TV_F32, 3, 4, 0, 32, 32, 12}};                                // a pair and a scalar
  for (int i = 0; i < TV_COUNT_OF(patterns); i++) {
    tv_access_counts counts = trace_pattern(state, &patterns[i], false);
    assert_int_equal((int)counts.sectors, patterns[i].cost);
    assert_int_equal((int)counts.ideal_sectors, patterns[i].ideal);
  }
}

static void bank_cycles_of_one_request(void **state) {
  static const pattern patterns[] = {
      {TV_F32, 1, 1, 0, 32, 1, 1},  {TV_F32, 1, 2, 0, 32, 2, 1},   {TV_F32, 1, 32, 0, 32, 32, 1},
      {TV_F32, 1, 33, 0, 32, 1, 1}, {TV_F32, 1, 0, 5, 32, 1, 1},   {TV_F32, 1, 36, 0, 32, 4, 1},
      {TV_U8, 1, 1, 0, 32, 1, 1},   {TV_U16, 1, 64, 0, 32, 32, 1}, {TV_F32, 1, 1, 0, 64, 2, 2},
      {TV_F64, 1, 1, 0, 32, 2, 2},  {TV_F32, 2, 4, 0, 32, 4, 2},   {TV_F32, 4, 4, 0, 32, 4, 4},
      {TV_F32, 4, 36, 0, 32, 4, 4}, {TV_F32, 4, 32, 0, 32, 32, 4}, {TV_F32, 4, 4, 1, 32, 16, 4}};
  for (int i = 0; i < TV_COUNT_OF(patterns); i++) {
    tv_access_counts counts = trace_pattern(state, &patterns[i], true);
    assert_int_equal((int)counts.bank_cycles, patterns[i].cost);
    assert_int_equal((int)counts.ideal_bank_cycles, patterns[i].ideal);
    assert_int_equal((int)counts.sectors, 0);
  }
}

static void a_partial_sub_group_counts_its_own_tasks(void **state) {
  tv_kernel_builder *k = begin(state, 1000 * WARP + 9, 0);
  store_global(k, tv_k_task(k));
  expect_sectors(k, 4002, 4002, false);
}

static void samples_are_scaled_to_all_tasks_and_trips(void **state) {
  tv_kernel_builder *k = begin(state, 1001, 256);
  tv_k_for(k, tv_k_index(k, 0), tv_k_index(k, 77));
  tv_inst *column = tv_k_for(k, tv_k_index(k, 3), tv_k_index(k, 503));
  store_global(k, tv_k_binary(k, TV_K_ADD, with(k, TV_K_MUL, tv_k_work_item(k), 512), column));
  int64_t requests = INT64_C(1001) * 8 * 77 * 500;
  expect_sectors(k, 32 * requests, 4 * requests, false);
}

static void deep_nests_end_soon(void **state) {
  tv_kernel_builder *k = begin(state, WARP, 0);
  for (int depth = 0; depth < 14; depth++)
    tv_k_for(k, tv_k_index(k, 0), tv_k_index(k, 8));
  store_global(k, tv_k_task(k));
  expect_sectors(k, INT64_C(4) << 42, INT64_C(4) << 42, false);
}

static void idle_work_items_request_nothing(void **state) {
  tv_kernel_builder *k = begin(state, 1, 256);
  tv_k_if(k, with(k, TV_K_LT, tv_k_work_item(k), 3));
  tv_inst *trip = tv_k_for(k, tv_k_index(k, 0), tv_k_index(k, 1000));
  tv_k_if(k, with(k, TV_K_EQ, trip, 999));
  store_global(k, with(k, TV_K_MUL, tv_k_work_item(k), 8));
  expect_sectors(k, 3, 1, false);
}

// Work-item i makes i % 4 trips, so 24, 16 and 8 take part in the three requests.
static void work_items_leave_loops_one_by_one(void **state) {
  for (int is_counted = 0; is_counted < 2; is_counted++) {
    tv_kernel_builder *k = begin(state, WARP, 0);
    tv_inst *trips = with(k, TV_K_REM, tv_k_task(k), 4);
    if (is_counted) {
      tv_k_for(k, tv_k_index(k, 0), trips);
    } else {
      tv_inst *left = tv_k_variable(k, trips);
      tv_k_loop(k);
      tv_k_break_unless(k, with(k, TV_K_NE, tv_k_get(k, left), 0));
      tv_k_set(k, left, with(k, TV_K_SUB, tv_k_get(k, left), 1));
    }
    store_global(k, with(k, TV_K_MUL, tv_k_task(k), 8));
    expect_sectors(k, 24 + 16 + 8, 3 + 2 + 1, false);
  }
}

// max((i - 16) >> 2, -2) is -2 to 3, and floor(i * 0.125) is 0 to 3.
static void indices_follow_signs_and_floats(void **state) {
  tv_kernel_builder *k = begin(state, WARP, 0);
  tv_inst *item = tv_k_convert(k, tv_k_task(k), TV_I32);
  tv_inst *row = with(k, TV_K_MAX, with(k, TV_K_SHR, with(k, TV_K_SUB, item, 16), 2), -2);
  store_global(k, with(k, TV_K_MUL, with(k, TV_K_ADD, tv_k_convert(k, row, TV_I64), 2), 4));
  tv_inst *scaled = tv_k_binary(k, TV_K_MUL, tv_k_convert(k, item, TV_F32), tv_k_real(k, TV_F32, 0.125));
  store_global(k, with(k, TV_K_MUL, tv_k_convert(k, tv_k_unary(k, TV_K_FLOOR, scaled), TV_I64), 8));
  expect_sectors(k, 3 + 4, 1 + 1, false);
}

static void a_loop_with_a_loaded_bound_makes_a_trip(void **state) {
  tv_kernel_builder *k = begin(state, WARP, 0);
  tv_k_for(k, tv_k_index(k, 0), tv_k_load(k, tv_k_argument(k, TV_I64, false), tv_k_index(k, 0), 1));
  store_global(k, with(k, TV_K_MUL, tv_k_task(k), 8));
  expect_sectors(k, 1 + 32, 1 + 4, true);
}

// The flag is taken to be set, and the key, which is compared with each work-item's number, to be 0.
static void a_loaded_flag_hides_nothing(void **state) {
  tv_kernel_builder *k = begin(state, WARP, 0);
  tv_inst *zero = tv_k_index(k, 0);
  tv_k_if(k, tv_k_convert(k, tv_k_load(k, tv_k_argument(k, TV_U8, false), zero, 1), TV_BOOL));
  store_global(k, with(k, TV_K_MUL, tv_k_task(k), 8));
  tv_k_if(k, tv_k_binary(k, TV_K_EQ, tv_k_load(k, tv_k_argument(k, TV_I64, false), zero, 1), tv_k_task(k)));
  store_global(k, with(k, TV_K_MUL, tv_k_task(k), 8));
  expect_sectors(k, 1 + 32 + 1 + 1, 1 + 4 + 1 + 1, true);
}

static tv_inst *load_index(tv_kernel_builder *k, tv_inst *place) {
  return tv_k_load(k, tv_k_argument(k, TV_I64, false), place, 1);
}

// Each index gives a row of 1, 8 or 32 elements.
static void loaded_indices_lie_apart(void **state) {
  static const int cases[][3] = {{1, 8 + 32, 8 + 4}, {8, 1 + 4, 1 + 4}, {32, 1 + 4, 1 + 4}};
  for (int i = 0; i < TV_COUNT_OF(cases); i++) {
    tv_kernel_builder *k = begin(state, WARP, 0);
    int row = cases[i][0];
    tv_inst *index = tv_k_variable(k, tv_k_index(k, 0));
    tv_k_set(k, index, load_index(k, with(k, TV_K_DIV, tv_k_task(k), row)));
    store_global(k, tv_k_binary(k, TV_K_ADD, with(k, TV_K_MUL, tv_k_get(k, index), row),
                                with(k, TV_K_REM, tv_k_task(k), row)));
    expect_sectors(k, cases[i][1], cases[i][2], true);
  }
}

static void flags_of_each_work_item_hide_nothing(void **state) {
  for (int is_loop = 0; is_loop < 2; is_loop++) {
    tv_kernel_builder *k = begin(state, WARP, 0);
    tv_inst *flag = with(k, TV_K_NE, load_index(k, tv_k_task(k)), 0);
    if (is_loop) {
      tv_k_loop(k);
      tv_k_break_unless(k, flag);
    } else {
      tv_k_if(k, flag);
    }
    store_global(k, with(k, TV_K_MUL, tv_k_task(k), 8));
    expect_sectors(k, 8 + 32, 8 + 4, true);
  }
}

int main(void) {
  static fixture test;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_prestate(sectors_of_one_request, &test),
      cmocka_unit_test_prestate(bank_cycles_of_one_request, &test),
      cmocka_unit_test_prestate(a_partial_sub_group_counts_its_own_tasks, &test),
      cmocka_unit_test_prestate(samples_are_scaled_to_all_tasks_and_trips, &test),
      cmocka_unit_test_prestate(deep_nests_end_soon, &test),
      cmocka_unit_test_prestate(idle_work_items_request_nothing, &test),
      cmocka_unit_test_prestate(work_items_leave_loops_one_by_one, &test),
      cmocka_unit_test_prestate(indices_follow_signs_and_floats, &test),
      cmocka_unit_test_prestate(a_loop_with_a_loaded_bound_makes_a_trip, &test),
      cmocka_unit_test_prestate(loaded_indices_lie_apart, &test),
      cmocka_unit_test_prestate(flags_of_each_work_item_hide_nothing, &test),
      cmocka_unit_test_prestate(a_loaded_flag_hides_nothing, &test)};
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  tv_arena_clear(&test.arena);
  return failures;
}
