// The device interface on every back end: control flow, lanes, scratch, memory and concurrent use.
#include "tests/c/support/backend_fixture.h"

#include "base/integers.h"

#include <pthread.h>

// Both of the CPU's levels of code generation.
static const int64_t works[] = {1, MUCH_WORK};

static tv_inst *with(tv_kernel_builder *k, tv_kernel_op op, tv_inst *a, int64_t constant) {
  return tv_k_binary(k, op, a, tv_k_integer(k, a->type.element, constant));
}

static void increase(tv_kernel_builder *k, tv_inst *variable, tv_inst *amount) {
  tv_k_set(k, variable, tv_k_binary(k, TV_K_ADD, tv_k_get(k, variable), amount));
}

static int64_t collatz_steps(int64_t value, int64_t limit) {
  int64_t steps = 0;
  for (; value != 1 && steps < limit; steps++)
    value = value % 2 ? 3 * value + 1 : value / 2;
  return steps;
}

static const tv_kernel *collatz_kernel(fixture *f, int64_t count, int64_t limit, int64_t work) {
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "collatz");
  tv_inst *value = tv_k_variable(&k, with(&k, TV_K_ADD, tv_k_task(&k), 1));
  tv_inst *steps = tv_k_variable(&k, tv_k_index(&k, 0));
  tv_k_loop(&k);
  tv_inst *old = tv_k_get(&k, value);
  tv_k_break_unless(&k, with(&k, TV_K_NE, old, 1));
  tv_k_set(&k, value, with(&k, TV_K_DIV, old, 2));
  tv_k_if(&k, with(&k, TV_K_EQ, with(&k, TV_K_REM, old, 2), 1));
  tv_k_set(&k, value, with(&k, TV_K_ADD, with(&k, TV_K_MUL, old, 3), 1));
  tv_k_end(&k);
  increase(&k, steps, tv_k_index(&k, 1));
  tv_k_break_unless(&k, with(&k, TV_K_LT, tv_k_get(&k, steps), limit));
  tv_k_end(&k);
  tv_k_store(&k, tv_k_argument(&k, TV_I64, true), tv_k_task(&k), tv_k_get(&k, steps));
  return finish_kernel(&k, count, work);
}

static void loops_leave_by_any_break(void **state) {
  enum { COUNT = 301, LIMIT = 50 };
  for (int w = 0; w < TV_COUNT_OF(works); w++) {
    int64_t steps[COUNT + 1] = {[COUNT] = -1};
    run_kernel(*state, collatz_kernel(*state, COUNT, LIMIT, works[w]), steps, sizeof steps, (int64_t[]){0});
    for (int i = 0; i < COUNT; i++)
      assert_int_equal(steps[i], collatz_steps(i + 1, LIMIT));
    assert_int_equal(steps[COUNT], -1);
  }
}

// The outer loop starts below zero, inner loops may be empty, and two variables swap places on each
// iteration.
static void counted_loops_carry_variables(void **state) {
  enum { COUNT = 9, BEGIN = -3 };
  fixture *f = *state;
  for (int w = 0; w < TV_COUNT_OF(works); w++) {
    tv_kernel_builder k;
    tv_kernel_begin(&k, &f->arena, "nest");
    tv_inst *a = tv_k_variable(&k, tv_k_index(&k, 1));
    tv_inst *b = tv_k_variable(&k, tv_k_index(&k, 100));
    tv_inst *outer = tv_k_for(&k, tv_k_index(&k, BEGIN), with(&k, TV_K_SUB, tv_k_task(&k), 4));
    tv_inst *sum = tv_k_variable(&k, tv_k_get(&k, a));
    increase(&k, sum, tv_k_for(&k, tv_k_index(&k, 0), outer));
    tv_k_end(&k);
    tv_k_for(&k, tv_k_index(&k, 5), tv_k_index(&k, 5));
    increase(&k, sum, tv_k_index(&k, 1000));
    tv_k_end(&k);
    tv_k_set(&k, a, tv_k_get(&k, b));
    tv_k_set(&k, b, tv_k_get(&k, sum));
    tv_k_end(&k);
    tv_k_store(&k, tv_k_argument(&k, TV_I64, true), tv_k_task(&k), tv_k_get(&k, b));
    int64_t found[COUNT] = {0};
    run_kernel(f, finish_kernel(&k, COUNT, works[w]), found, sizeof found, (int64_t[]){0});

    for (int task = 0; task < COUNT; task++) {
      int64_t pair[] = {1, 100};
      for (int i = BEGIN; i < task - 4; i++) {
        int64_t total = pair[0] + (i > 0 ? i * (i - 1) / 2 : 0);
        pair[0] = pair[1];
        pair[1] = total;
      }
      assert_int_equal(found[task], pair[1]);
    }
  }
}

enum { MAX_RESULTS = 4096 };

typedef struct {
  tv_kernel_builder k;
  tv_kernel_buffer *in, *out;
  tv_element element;
  int16_t memory[2 * TV_MAX_LANES + MAX_RESULTS];
  int16_t expected[MAX_RESULTS];
  int count;
} lane_trials;

// As bools, the values are whether they are positive.
static tv_inst *load_lanes(lane_trials *t, int first, int lanes) {
  tv_inst *value = tv_k_load(&t->k, t->in, tv_k_index(&t->k, first), lanes);
  return t->element == TV_BOOL ? tv_k_binary(&t->k, TV_K_LT, tv_k_integer(&t->k, TV_I16, 0), value)
                               : tv_k_convert(&t->k, value, t->element);
}

static void expect_lanes(lane_trials *t, tv_inst *value, const uint8_t *picks) {
  tv_k_store(&t->k, t->out, tv_k_index(&t->k, t->count), tv_k_convert(&t->k, value, TV_I16));
  for (int lane = 0; lane < value->type.lanes && lane < TV_MAX_LANES; lane++)
    t->expected[t->count++] =
        (int16_t)(t->element == TV_BOOL ? t->memory[picks[lane]] > 0 : t->memory[picks[lane]]);
}

static void add_lane_trials(lane_trials *t, int from_lanes, int to_lanes) {
  uint8_t picks[TV_MAX_LANES] = {0};
  tv_inst *scalars[TV_MAX_LANES];
  for (int sources = 1; sources <= 2; sources++) {
    for (int lane = 0; lane < to_lanes; lane++)
      picks[lane] = (uint8_t)((lane * 7 + 2 * from_lanes - 1) % (sources * from_lanes));
    tv_inst *second = sources == 2 ? load_lanes(t, from_lanes, from_lanes) : NULL;
    expect_lanes(t, tv_k_shuffle(&t->k, load_lanes(t, 0, from_lanes), second, picks, to_lanes), picks);
  }
  for (int lane = 0; lane < to_lanes; lane++)
    scalars[lane] = load_lanes(t, picks[lane], 1);
  expect_lanes(t, tv_k_vector(&t->k, scalars, to_lanes), picks);
}

static void lanes_move_as_picked(void **state) {
  fixture *f = *state;
  int max_lanes = f->device->target.hardware.max_lanes;
  const int lanes[] = {1, 2, 3, max_lanes * 5 / 8, max_lanes};
  const tv_element elements[] = {TV_BOOL, TV_I16, TV_F32};
  for (int trial = 0; trial < 2 * TV_COUNT_OF(elements); trial++) {
    lane_trials *t = TV_NEW(&f->arena, lane_trials);
    t->element = elements[trial / 2];
    for (int i = 0; i < 2 * TV_MAX_LANES; i++)
      t->memory[i] = (int16_t)((i * 89 + 3) % 131 - 65);
    tv_kernel_begin(&t->k, &f->arena, "lanes");
    t->in = tv_k_argument(&t->k, TV_I16, false);
    t->out = tv_k_argument(&t->k, TV_I16, true);
    for (int from = 0; from < TV_COUNT_OF(lanes); from++)
      for (int to = 0; to < TV_COUNT_OF(lanes); to++)
        add_lane_trials(t, lanes[from], lanes[to]);
    int16_t *results = t->memory + (ptrdiff_t)2 * TV_MAX_LANES;
    run_kernel(f, finish_kernel(&t->k, 1, works[trial % 2]), t->memory, sizeof t->memory,
               (int64_t[]){0, (char *)results - (char *)t->memory});
    assert_memory_equal(results, t->expected, sizeof t->expected);
  }
}

// (1 + 2^-12)^2 has a last term of 2^-24, which only a fused multiply-add keeps.
static void multiply_adds_are_fused_only_on_request(void **state) {
  fixture *f = *state;
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "contraction");
  tv_kernel_buffer *buffer = tv_k_argument(&k, TV_F32, true);
  tv_inst *x = tv_k_load(&k, buffer, tv_k_index(&k, 0), 1);
  tv_inst *minus_one = tv_k_real(&k, TV_F32, -1);
  tv_k_store(&k, buffer, tv_k_index(&k, 0),
             tv_k_binary(&k, TV_K_ADD, tv_k_binary(&k, TV_K_MUL, x, x), minus_one));
  tv_k_store(&k, buffer, tv_k_index(&k, 1), tv_k_fma(&k, x, x, minus_one));
  float values[2] = {1 + 0x1p-12F};
  run_kernel(f, finish_kernel(&k, 1, MUCH_WORK), values, sizeof values, (int64_t[]){0});
  assert_true(values[0] == 0x1p-11F);
  assert_true(values[1] == 0x1p-11F + 0x1p-24F);
}

// A matmul micro-kernel like the compiler's, over a panel packed into scratch.
static void a_tiled_matmul_uses_its_own_scratch(void **state) {
  enum { ROWS = 6, LANES = 8, COLUMNS = 2 * LANES, DEPTH = 37, TASKS = 40 };
  fixture *f = *state;
  int64_t max_scratch_bytes = f->device->target.hardware.max_scratch_bytes;
  struct {
    float b[TASKS][DEPTH][COLUMNS], c[TASKS][ROWS][COLUMNS], a[DEPTH][ROWS];
  } *m = tv_arena_allocate(&f->arena, 1, sizeof *m);
  for (int i = 0; i < DEPTH * ROWS; i++)
    m->a[i / ROWS][i % ROWS] = (float)(i % 13 - 6);
  for (int i = 0; i < TASKS * DEPTH * COLUMNS; i++)
    m->b[i / COLUMNS / DEPTH][i / COLUMNS % DEPTH][i % COLUMNS] = (float)(i % 101 - 50);

  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "matmul");
  k.kernel->group_size = f->device->target.hardware.execution_model == TV_SIMT_GROUPS ? 1 : 0;
  tv_kernel_buffer *a = tv_k_argument(&k, TV_F32, false);
  tv_kernel_buffer *b = tv_k_argument(&k, TV_F32, false);
  tv_kernel_buffer *c = tv_k_argument(&k, TV_F32, true);
  // The panel lies at the very end of as much scratch as the device allows.
  tv_k_scratch(&k, TV_U8, tv_min(max_scratch_bytes, 4 << 20) / 64 * 64 - (int64_t)sizeof m->b[0]);
  tv_kernel_buffer *panel = tv_k_scratch(&k, TV_F32, (int64_t)DEPTH * COLUMNS);
  tv_inst *row = with(&k, TV_K_MUL, tv_k_for(&k, tv_k_index(&k, 0), tv_k_index(&k, DEPTH)), COLUMNS);
  tv_inst *from = tv_k_binary(&k, TV_K_ADD, with(&k, TV_K_MUL, tv_k_task(&k), (int64_t)DEPTH * COLUMNS), row);
  tv_k_prefetch(&k, b, with(&k, TV_K_ADD, from, INT64_C(1) << 30));
  tv_k_store(&k, panel, row, tv_k_load(&k, b, from, COLUMNS));
  tv_k_end(&k);

  tv_inst *sums[2 * ROWS];
  for (int i = 0; i < 2 * ROWS; i++)
    sums[i] = tv_k_variable(&k, tv_k_splat(&k, tv_k_real(&k, TV_F32, 0), LANES));
  tv_inst *step = tv_k_for(&k, tv_k_index(&k, 0), tv_k_index(&k, DEPTH));
  for (int64_t i = 0; i < TV_COUNT_OF(sums); i++) {
    tv_inst *left = tv_k_load(&k, a, with(&k, TV_K_ADD, with(&k, TV_K_MUL, step, ROWS), i / 2), 1);
    tv_inst *right =
        tv_k_load(&k, panel, with(&k, TV_K_ADD, with(&k, TV_K_MUL, step, COLUMNS), i % 2 * LANES), LANES);
    tv_k_set(&k, sums[i], tv_k_fma(&k, left, right, tv_k_get(&k, sums[i])));
  }
  tv_k_end(&k);
  tv_inst *tile = with(&k, TV_K_MUL, tv_k_task(&k), (int64_t)ROWS * COLUMNS);
  for (int64_t i = 0; i < TV_COUNT_OF(sums); i++)
    tv_k_store(&k, c, with(&k, TV_K_ADD, tile, i * LANES), tv_k_get(&k, sums[i]));
  run_kernel(f, finish_kernel(&k, TASKS, MUCH_WORK), m, sizeof *m,
             (int64_t[]){sizeof m->b + sizeof m->c, 0, sizeof m->b});

  for (int task = 0; task < TASKS; task++) {
    for (int i = 0; i < ROWS * COLUMNS; i++) {
      float sum = 0;
      for (int depth = 0; depth < DEPTH; depth++)
        sum += m->a[depth][i / COLUMNS] * m->b[task][depth][i % COLUMNS];
      assert_true(m->c[task][i / COLUMNS][i % COLUMNS] == sum);
    }
  }
}

// The second argument is the first, moved by one element, so each iteration reads what the last one wrote.
static void overlapping_arguments_see_each_other(void **state) {
  enum { COUNT = 20 };
  fixture *f = *state;
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "doubling");
  tv_kernel_buffer *from = tv_k_argument(&k, TV_I32, true);
  tv_kernel_buffer *to = tv_k_argument(&k, TV_I32, true);
  tv_inst *i = tv_k_for(&k, tv_k_index(&k, 0), tv_k_index(&k, COUNT));
  for (int twice = 0; twice < 2; twice++)
    tv_k_store(&k, to, i, with(&k, TV_K_MUL, tv_k_load(&k, from, i, 1), 2));
  int32_t values[COUNT];
  for (int place = 0; place < COUNT; place++)
    values[place] = place;
  run_kernel(f, finish_kernel(&k, 1, MUCH_WORK), values, sizeof values, (int64_t[]){0, 0});
  for (int place = 0; place < COUNT; place++)
    assert_int_equal(values[place], 4 * place);
}

static void memory_is_written_copied_mapped_and_read(void **state) {
  fixture *f = *state;
  tv_device *device = f->device;
  const tv_device_functions *call = device->functions;
  static const int64_t sizes[] = {3, 1000, (1 << 20) - 1, (1 << 20) + 1, (5 << 20) + 7};
  for (int i = 0; i < TV_COUNT_OF(sizes); i++) {
    int64_t bytes = sizes[i];
    uint8_t *host = TV_NEW_ARRAY(&f->arena, uint8_t, bytes);
    for (int64_t byte = 0; byte < bytes; byte++)
      host[byte] = (uint8_t)(byte % 251);
    void *first, *second, *mapped;
    expect_success(call->allocate(device, bytes, &first));
    expect_success(call->allocate(device, bytes, &second));
    expect_success(call->write(device, (tv_address){first, 0}, host, bytes));
    expect_success(call->copy(device, (tv_address){second, 1}, (tv_address){first, 2}, bytes - 2));
    expect_success(call->copy(device, (tv_address){second, 0}, (tv_address){first, 0}, 0));
    call->release(device, first, bytes);

    expect_success(call->map(device, second, bytes, true, &mapped));
    assert_int_equal((uintptr_t)mapped % 64, 0);
    assert_memory_equal((uint8_t *)mapped + 1, host + 2, bytes - 2);
    ((uint8_t *)mapped)[bytes - 1] = 252;
    expect_success(call->unmap(device, second, mapped));
    expect_success(call->read(device, host, (tv_address){second, bytes - 1}, 1));
    assert_int_equal(host[0], 252);
    call->release(device, second, bytes);
  }
  void *handle;
  expect_error(call->allocate(device, INT64_MAX, &handle), TV_RESOURCE_EXHAUSTED,
               "9223372036854775807 bytes");
  expect_success(call->finish(device));
}

enum { SHARED_COUNT = 500, SHARED_ROUNDS = 50, SHARING_THREADS = 4 };

typedef struct {
  tv_device *device;
  const tv_kernel *const *kernels;
  int32_t values[SHARED_COUNT];
  tv_status *status;
  pthread_t thread;
} sharing_thread;

static tv_status *add_repeatedly(sharing_thread *self) {
  tv_device *device = self->device;
  const tv_device_functions *call = device->functions;
  tv_program *program;
  tv_address address = {0};
  TV_TRY(call->load(device, self->kernels, 3, &program));
  TV_TRY(call->allocate(device, sizeof self->values, &address.handle));
  TV_TRY(call->write(device, address, self->values, sizeof self->values));
  for (int i = 0; i < 3 * SHARED_ROUNDS; i++)
    TV_TRY(call->launch(device, program, i % 3, (tv_address[]){address, address}));
  TV_TRY(call->read(device, self->values, address, sizeof self->values));
  call->release(device, address.handle, sizeof self->values);
  call->unload(device, program);
  return NULL;
}

static void *run_sharing_thread(void *argument) {
  sharing_thread *self = argument;
  self->status = add_repeatedly(self);
  return NULL;
}

// The first and last kernels share their code, but not their numbers of tasks.
static void threads_share_a_device_and_its_kernels(void **state) {
  fixture *f = *state;
  const tv_kernel *kernels[] = {adding_kernel(f, 1, SHARED_COUNT), adding_kernel(f, 10, SHARED_COUNT),
                                adding_kernel(f, 1, SHARED_COUNT / 2)};
  sharing_thread *threads = TV_NEW_ARRAY(&f->arena, sharing_thread, SHARING_THREADS);
  for (int t = 0; t < SHARING_THREADS; t++) {
    threads[t] = (sharing_thread){.device = f->device, .kernels = kernels};
    assert_int_equal(pthread_create(&threads[t].thread, NULL, run_sharing_thread, &threads[t]), 0);
  }
  for (int t = 0; t < SHARING_THREADS; t++)
    pthread_join(threads[t].thread, NULL);
  for (int t = 0; t < SHARING_THREADS; t++) {
    expect_success(threads[t].status);
    for (int i = 0; i < SHARED_COUNT; i++)
      assert_int_equal(threads[t].values[i], SHARED_ROUNDS * (i < SHARED_COUNT / 2 ? 12 : 11));
  }
}

// Sums all its arguments into the last.
static const tv_kernel *summing_kernel(fixture *f, int argument_count) {
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "sum");
  tv_inst *sum = tv_k_integer(&k, TV_I32, 0);
  for (int i = 1; i < argument_count; i++)
    sum = tv_k_binary(&k, TV_K_ADD, sum, tv_k_load(&k, tv_k_argument(&k, TV_I32, false), tv_k_task(&k), 1));
  tv_k_store(&k, tv_k_argument(&k, TV_I32, true), tv_k_task(&k), sum);
  return finish_kernel(&k, 1, 1);
}

static void one_program_holds_kernels_of_any_number_of_arguments(void **state) {
  fixture *f = *state;
  tv_device *device = f->device;
  const tv_device_functions *call = device->functions;
  int most = device->target.hardware.max_kernel_buffers;
  const int counts[] = {3, most, 1, 6, 4, most - 1, 5};
  const tv_kernel *kernels[TV_COUNT_OF(counts)];
  for (int i = 0; i < TV_COUNT_OF(counts); i++)
    kernels[i] = summing_kernel(f, counts[i]);
  tv_program *program;
  expect_success(call->load(device, kernels, TV_COUNT_OF(counts), &program));

  int64_t bytes = most * (int64_t)sizeof(int32_t);
  void *memory;
  expect_success(call->allocate(device, bytes, &memory));
  int32_t *values = TV_NEW_ARRAY(&f->arena, int32_t, most);
  tv_address *arguments = TV_NEW_ARRAY(&f->arena, tv_address, most);
  for (int i = 0; i < most; i++) {
    values[i] = i + 1;
    arguments[i] = (tv_address){memory, i * (int64_t)sizeof(int32_t)};
  }
  for (int i = 0; i < TV_COUNT_OF(counts); i++) {
    int32_t sum;
    expect_success(call->write(device, arguments[0], values, bytes));
    expect_success(call->launch(device, program, i, arguments));
    expect_success(call->read(device, &sum, arguments[counts[i] - 1], sizeof sum));
    assert_int_equal(sum, counts[i] * (counts[i] - 1) / 2);
  }
  call->release(device, memory, bytes);
  call->unload(device, program);
}

static void a_program_may_have_no_kernel(void **state) {
  tv_device *device = ((fixture *)*state)->device;
  tv_program *program;
  expect_success(device->functions->load(device, NULL, 0, &program));
  assert_int_equal(device->functions->code_bytes(program), 0);
  device->functions->unload(device, program);
}

static void code_is_printed_without_the_kernels_name(void **state) {
  fixture *f = *state;
  tv_text text = {.arena = &f->arena};
  expect_success(f->device->functions->print_code(f->device, collatz_kernel(f, 1, 1, 1), &text));
  assert_non_null(strstr(tv_text_string(&text), "kernel0"));
  assert_null(strstr(tv_text_string(&text), "collatz"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(loops_leave_by_any_break),
      cmocka_unit_test(counted_loops_carry_variables),
      cmocka_unit_test(lanes_move_as_picked),
      cmocka_unit_test(multiply_adds_are_fused_only_on_request),
      cmocka_unit_test(a_tiled_matmul_uses_its_own_scratch),
      cmocka_unit_test(overlapping_arguments_see_each_other),
      cmocka_unit_test(memory_is_written_copied_mapped_and_read),
      cmocka_unit_test(threads_share_a_device_and_its_kernels),
      cmocka_unit_test(one_program_holds_kernels_of_any_number_of_arguments),
      cmocka_unit_test(a_program_may_have_no_kernel),
      cmocka_unit_test(code_is_printed_without_the_kernels_name),
  };
  return RUN_ON_EVERY_BACKEND(tests);
}
