// What only the CPU back end promises.
#include "tests/c/support/backend_fixture.h"

#include "base/os/float_mode.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

static void launch_once(const fixture *f, const tv_kernel *kernel, void *argument) {
  tv_program *program;
  expect_success(f->device->functions->load(f->device, &kernel, 1, &program));
  expect_success(f->device->functions->launch(f->device, program, 0, &(tv_address){argument, 0}));
  f->device->functions->unload(f->device, program);
}

// Squares `lanes` elements for each task, in place.
static const tv_kernel *squaring_kernel(fixture *f, tv_element element, int lanes, int64_t tasks,
                                        int64_t work) {
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "square");
  tv_kernel_buffer *buffer = tv_k_argument(&k, element, true);
  tv_inst *index = tv_k_binary(&k, TV_K_MUL, tv_k_task(&k), tv_k_index(&k, lanes));
  tv_inst *x = tv_k_load(&k, buffer, index, lanes);
  tv_k_store(&k, buffer, index, tv_k_binary(&k, TV_K_MUL, x, x));
  return finish_kernel(&k, tasks, work);
}

static void vectors_touch_nothing_past_their_last_lane(void **state) {
  static const int lane_counts[] = {3, 5, 6, 7, 10, 15, 31, 63};
  static const tv_element elements[] = {TV_U8, TV_I16, TV_F32, TV_F64};
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
  for (int e = 0; e < TV_COUNT_OF(elements); e++) {
    size_t bytes = (size_t)tv_elements[elements[e]].bytes;
    uint64_t three = tv_encode_real(elements[e], 3);
    uint64_t nine = tv_encode_real(elements[e], 9);
    for (int trial = 0; trial < 2 * TV_COUNT_OF(lane_counts); trial++) {
      int lanes = lane_counts[trial / 2];
      memcpy(pages + page - bytes, &three, bytes);
      launch_once(*state, squaring_kernel(*state, elements[e], lanes, 1, trial % 2 ? MUCH_WORK : 1),
                  pages + page - lanes * bytes);
      assert_memory_equal(pages + page - bytes, &nine, bytes);
    }
  }
  munmap(pages, 2 * page);
}

static void kernels_have_their_own_float_mode(void **state) {
  enum { COUNT = 1 << 16 };
  fixture *f = *state;
  float *values = TV_NEW_ARRAY(&f->arena, float, COUNT);
  for (int i = 0; i < COUNT; i++)
    values[i] = i % 2 ? 0x1p-70F : 1 + FLT_EPSILON;
  const tv_kernel *kernel = squaring_kernel(f, TV_F32, 2, COUNT / 2, MUCH_WORK);
  tv_program *program;
  expect_success(f->device->functions->load(f->device, &kernel, 1, &program));
  fesetround(FE_UPWARD);
  uint64_t before = tv_float_mode();
  expect_success(f->device->functions->launch(f->device, program, 0, &(tv_address){values, 0}));
  uint64_t after = tv_float_mode();
  fesetround(FE_TONEAREST);
  f->device->functions->unload(f->device, program);
  assert_int_equal(after, before);
  for (int i = 0; i < COUNT; i++)
    assert_true(values[i] == (i % 2 ? 0 : 1 + 2 * FLT_EPSILON));
}

// Applies `emit` to 16 elements, at several lane counts and at both of LLVM's levels. Every result must have
// the expected bits.
static void expect_everywhere(fixture *f, tv_inst *(*emit)(tv_kernel_builder *k, tv_inst *x), tv_element from,
                              uint64_t operand, uint64_t expected) {
  enum { COUNT = 16, ROW_BYTES = 8 * COUNT };
  for (int trial = 0; trial < 8; trial++) {
    int lanes = (int[]){1, 2, 4, COUNT}[trial / 2];
    tv_kernel_builder k;
    tv_kernel_begin(&k, &f->arena, "apply");
    tv_inst *index = tv_k_binary(&k, TV_K_MUL, tv_k_task(&k), tv_k_index(&k, lanes));
    tv_inst *result = emit(&k, tv_k_load(&k, tv_k_argument(&k, from, false), index, lanes));
    tv_k_store(&k, tv_k_argument(&k, result->type.element, true), index, result);
    _Alignas(8) char rows[2][ROW_BYTES];
    size_t from_bytes = (size_t)tv_elements[from].bytes,
           bytes = (size_t)tv_elements[result->type.element].bytes;
    for (int i = 0; i < COUNT; i++)
      memcpy(&rows[0][i * from_bytes], &operand, from_bytes);
    run_kernel(f, finish_kernel(&k, COUNT / lanes, trial % 2 ? MUCH_WORK : 1), rows, sizeof rows,
               (int64_t[]){0, ROW_BYTES});
    for (int i = 0; i < COUNT; i++)
      assert_memory_equal(&rows[1][i * bytes], &expected, bytes);
  }
}

static tv_inst *to_f32(tv_kernel_builder *k, tv_inst *x) {
  return tv_k_convert(k, x, TV_F32);
}

// Each is so close to a tie of f32 that it would become one in f64.
static void long_integers_round_once(void **state) {
  uint64_t above_tie = (UINT64_C(1) << 60) + (UINT64_C(1) << 36) + 1;
  uint64_t below_tie = (UINT64_C(1) << 63) + (UINT64_C(3) << 39) - 1;
  expect_everywhere(*state, to_f32, TV_I64, above_tie, tv_encode_real(TV_F32, 0x1.000002p60));
  expect_everywhere(*state, to_f32, TV_I64, -above_tie, tv_encode_real(TV_F32, -0x1.000002p60));
  expect_everywhere(*state, to_f32, TV_U64, below_tie, tv_encode_real(TV_F32, 0x1.000002p63));
}

static tv_inst *at_least_three(tv_kernel_builder *k, tv_inst *x) {
  return tv_k_binary(k, TV_K_MAX, x, tv_k_real(k, x->type.element, 3));
}

static tv_inst *at_most_three(tv_kernel_builder *k, tv_inst *x) {
  return tv_k_binary(k, TV_K_MIN, x, tv_k_real(k, x->type.element, 3));
}

// Conversions to integers count on this for their zero.
static void a_signalling_nan_loses_to_a_constant(void **state) {
  for (int i = 0; i < 4; i++) {
    tv_element element = i / 2 ? TV_F32 : TV_F64;
    expect_everywhere(*state, i % 2 ? at_least_three : at_most_three, element,
                      tv_encode_real(element, INFINITY) + 1, tv_encode_real(element, 3));
  }
}

static void many_kernels_keep_their_places(void **state) {
  enum { COUNT = 100 };
  fixture *f = *state;
  const tv_kernel *kernels[COUNT];
  for (int i = 0; i < COUNT; i++) {
    tv_kernel *kernel = (tv_kernel *)adding_kernel(f, i, 1);
    kernel->work = i % 3 ? 1 : MUCH_WORK;
    kernels[i] = kernel;
  }
  tv_program *program;
  expect_success(f->device->functions->load(f->device, kernels, COUNT, &program));
  assert_true(f->device->functions->code_bytes(program) > COUNT);
  for (int i = 0; i < COUNT; i++) {
    int32_t value = 1000;
    expect_success(
        f->device->functions->launch(f->device, program, i, (tv_address[]){{&value, 0}, {&value, 0}}));
    assert_int_equal(value, 1000 + i);
  }
  f->device->functions->unload(f->device, program);
}

static void a_malformed_kernel_is_an_error(void **state) {
  fixture *f = *state;
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "malformed");
  tv_k_store(&k, tv_k_argument(&k, TV_I64, true), tv_k_task(&k), tv_k_unary(&k, TV_K_SQRT, tv_k_task(&k)));
  const tv_kernel *kernels[] = {adding_kernel(f, -1, 1), finish_kernel(&k, 1, 1)};
  tv_program *program;
  expect_error(f->device->functions->load(f->device, kernels, 2, &program), TV_INTERNAL, "a fault in Trivet");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(vectors_touch_nothing_past_their_last_lane),
      cmocka_unit_test(kernels_have_their_own_float_mode),
      cmocka_unit_test(long_integers_round_once),
      cmocka_unit_test(a_signalling_nan_loses_to_a_constant),
      cmocka_unit_test(a_malformed_kernel_is_an_error),
      cmocka_unit_test(many_kernels_keep_their_places),
  };
  return cmocka_run_group_tests(tests, set_up_cpu, tear_down) + RUN_WITH_BASELINE_JIT(tests);
}
