// Interprets a program after each pass that changes it, and compares every result with that of the compiled
// program. Integers must be equal. Floats may differ by 2^-14 of the largest element.
#include "base/map.h"
#include "compiler/ir/interpreter/interpreter.h"
#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/pipeline.h"
#include "compiler/read/read.h"
#include "plugin/plugin.h"
#include "tests/c/support/pjrt_host.h"
#include "tests/c/support/random_programs.h"

#include <math.h>

static const double rounding_bound = 0x1p-14;

typedef struct {
  place where;
  writer *w;
  const char *text;
  tv_form first_form; // earlier ones have ops that the interpreter lacks, or that it takes too long on
  tv_tensor input;
  void *compiled;
  const char *printed; // the latest graph
  tv_text *history;    // the names of the passes that changed a graph, and what they left
} trial;

static void run_compiled(trial *t, const tv_type *result) {
  static const PJRT_Buffer_Type types[TV_ELEMENT_COUNT] = {
      [TV_I8] = PJRT_Buffer_Type_S8,   [TV_U16] = PJRT_Buffer_Type_U16, [TV_I32] = PJRT_Buffer_Type_S32,
      [TV_I64] = PJRT_Buffer_Type_S64, [TV_F32] = PJRT_Buffer_Type_F32, [TV_F64] = PJRT_Buffer_Type_F64};
  call made = {.executable = compile(t->where, t->text)};
  expect_success(try_upload(t->where,
                            ARGS(Client_BufferFromHostBuffer, .data = t->input.data,
                                 .type = types[t->w->element], .dims = t->input.type->dims, .num_dims = 1),
                            &made.arguments[0]));
  expect_success(try_execute(&made));
  t->compiled = TV_NEW_ARRAY(t->w->arena, char, tv_type_bytes(result));
  expect_success(try_download(made.outputs[0], t->compiled, (size_t)tv_type_bytes(result)));
  destroy_buffer(made.arguments[0]);
  destroy_buffer(made.outputs[0]);
  destroy_executable(made.executable);
}

static void compare_with_compiled(const trial *t, const char *stage, const tv_module *module) {
  tv_arena arena = {0};
  tv_tensor result;
  tv_status *status = tv_interpret_module(&arena, module, &t->input, &result);
  if (status)
    fail_msg("after %s: %s", stage, tv_status_message(status));
  const tv_tensor compiled = {result.type, t->compiled, false};
  tv_element element = result.type->element;
  double largest = 0;
  for (int64_t i = 0; i < result.type->count; i++)
    largest = fmax(largest, fabs(tv_decode_real(element, tv_tensor_bits(&result, i))));
  assert_true(isfinite(largest));
  for (int64_t i = 0; i < result.type->count; i++) {
    uint64_t a = tv_tensor_bits(&result, i), b = tv_tensor_bits(&compiled, i);
    double x = tv_decode_real(element, a), y = tv_decode_real(element, b);
    if (!(tv_is_float(element) ? fabs(x - y) <= rounding_bound * largest : a == b)) {
      fputs(t->text, stderr);
      fail_msg("after %s, element %d is %.9g, but %.9g when compiled", stage, (int)i, x, y);
    }
  }
  tv_arena_clear(&arena);
}

static void inspect(void *observer, const tv_pass_row *pass, const tv_module *module) {
  trial *t = observer;
  tv_text text = {.arena = t->w->arena};
  tv_print_module(&text, module);
  bool has_changed = strcmp(tv_text_string(&text), t->printed) != 0;
  t->printed = tv_text_string(&text);
  if (!has_changed || pass->leaves < t->first_form)
    return;
  compare_with_compiled(t, pass->name, module);
  tv_text_printf(t->history, "[%s]\n%s", pass->name, t->printed);
}

static void fill_input(trial *t, const tv_type *type) {
  size_t size = (size_t)tv_elements[type->element].bytes;
  char *data = tv_arena_allocate(t->w->arena, (size_t)type->count, size);
  for (size_t i = 0; i < (size_t)type->count; i++) {
    uint64_t bits = tv_is_float(type->element)
                        ? tv_encode_real(type->element, 0.5 + below(t->w, 1000003) / 1e6)
                    : below(t->w, 2) ? random_bits(t->w)
                                     : (uint64_t)below(t->w, 12) - 2;
    memcpy(data + i * size, &bits, size);
  }
  t->input = (tv_tensor){type, data, false};
}

static tv_status *run_trial(void *context) {
  static const tv_grid one_device = {.replica_count = 1, .partition_count = 1, .is_whole_program = true};
  trial *t = context;
  tv_types types = {.arena = t->w->arena};
  tv_module *module;
  TV_TRY(tv_read_program(&types, t->text, strlen(t->text), &module));
  TV_TRY(tv_verify_module(module));
  module->grid = &one_device;
  const tv_block *body = tv_module_entry(module)->body;
  fill_input(t, body->parameters.items[0]->type);
  run_compiled(t, body->results.items[0]->type);
  if (t->first_form == TV_FORM_INLINED)
    compare_with_compiled(t, "reading", module);
  tv_target target = t->where.device->runtime->backend->target;
  target.options.verifies_passes = true;
  const tv_plan *plan;
  return tv_run_pipeline(module, &target, &(tv_pipeline_observer){.inspect = inspect, .observer = t}, &plan);
}

typedef value program_maker(writer *w);

static void try_program(place where, program_maker *make, tv_element element, int seed, tv_form first_form,
                        tv_text *history) {
  tv_arena arena = {0};
  writer w = {.arena = &arena, .random = (uint64_t)seed, .element = element, .body.arena = &arena};
  trial t = {where, &w, finish_program(&w, make(&w)), first_form, .printed = "", .history = history};
  tv_status *status = tv_arena_run(&arena, run_trial, &t);
  if (status) {
    fputs(t.text, stderr);
    fail_msg("%s", tv_status_message(status));
  }
  tv_arena_clear(&arena);
}

static void expect_in_history(tv_text *history, const char *words) {
  if (!strstr(tv_text_string(history), words))
    fail_msg("no program led to %s", words);
}

static value random_chain(writer *w) {
  int rows = 1 + below(w, 20);
  value x = input(w, rows, 1 + below(w, 20));
  for (int i = 0; i < 6; i++)
    x = random_step(w, x);
  return x;
}

static void passes_keep_the_results_of_random_programs(void **state) {
  (void)state;
  static const tv_element elements[] = {TV_I32, TV_F32, TV_I8, TV_F64, TV_U16, TV_I64};
  static const char *const expected[] = {"[expand-to-core]", "[simplify]",       "[lower-barriers]",
                                         "[contract-fma]",   "trivet.view",      "trivet.matmul",
                                         "trivet.scan",      "stablehlo.gather", "stablehlo.scatter",
                                         "stablehlo.sort",   "stablehlo.while",  "stablehlo.case"};
  place where = open_place("cpu", NULL, NULL);
  tv_arena arena = {0};
  tv_text history = {.arena = &arena};
  for (int seed = 0; seed < 48; seed++)
    try_program(where, random_chain, elements[seed % TV_COUNT_OF(elements)], seed, TV_FORM_INLINED, &history);
  for (int i = 0; i < TV_COUNT_OF(expected); i++)
    expect_in_history(&history, expected[i]);
  tv_arena_clear(&arena);
  close_place(where);
}

// Each of these is just large enough for the pass or the op that it is listed with below.

static value long_reduction(writer *w) {
  return reduce(w, shaped(w, "1x"), "add", input(w, 1, 33000 + below(w, 999)), 1);
}

static value long_scan(writer *w) {
  return scan_along(w, input(w, 8200 + below(w, 99), 16), 0);
}

static value long_scatter(writer *w) {
  value into = input(w, 5, 64);
  return scatter_rows(w, into, input(w, 1030 + below(w, 99), 64));
}

static value stencil(writer *w) {
  value x = barrier(w, input(w, 50, 50)), one = index_constant(w, 1), north = window_of(w, x, 0, 1, 48, 48);
  return update(w, x, binary(w, "add", north, window_of(w, x, 1, 2, 48, 48)), one, one);
}

static value top_k(writer *w) {
  value x = input(w, 3, 200);
  x = generic(w, x, "sort", &x, 1,
              FORMAT("%s {dimension = 1 : i64}", region(w, "compare GT,", "tensor<i1>")));
  return window_of(w, x, 0, 0, 3, 1 + below(w, 9));
}

static value all_pairs(writer *w) {
  value pairs = shaped(w, "64x64x8x"),
        a = unary(w, pairs, "broadcast_in_dim", input(w, 64, 8), ", dims = [0, 2]");
  value b = unary(w, pairs, "broadcast_in_dim", input(w, 64, 8), ", dims = [1, 2]");
  return reduce(w, matrix(w, 64, 64), "add", binary(w, "subtract", a, b), 2);
}

static value shared_zeros(writer *w) {
  value zeros = splat(w, matrix(w, 9, 9), 0), first = scatter(w, zeros);
  return binary(w, "subtract", first, scatter(w, zeros));
}

static value recurrence_step(writer *w, value state, value counter, const value *invariants) {
  value row = generic(w, state, "dynamic_slice", (value[]){invariants[0], counter, index_constant(w, 0)}, 3,
                      "{slice_sizes = array<i64: 1, 64>}");
  return binary(w, "add", reversal(w, state), dot(w, row, invariants[1]));
}

static value recurrence(writer *w) {
  value rows = input(w, 5, 64), weights = input(w, 64, 64);
  return repeat(w, input(w, 1, 64), 5, recurrence_step, (value[]){rows, weights});
}

static value integer_matmul(writer *w) {
  value a = input(w, 32, 65), b = input(w, 65, 32);
  return DEFINE((value){.type = "tensor<32x32xi32>"},
                "dot_general %s, %s, contracting_dims = [1] x [0] : (%s, %s) ->", a.name, b.name, a.type,
                b.type);
}

static value convolve(writer *w, const char *dims, value a, value b, const char *text, int groups) {
  return DEFINE(
      shaped(w, dims),
      "convolution(%s, %s) dim_numbers = %s {batch_group_count = 1 : i64, feature_group_count = %d : i64} "
      ": (%s, %s) ->",
      a.name, b.name, text, groups, a.type, b.type);
}

static value dilated_convolution(writer *w) {
  value x = input_as(w, shaped(w, "2x4x4x"), 32), kernel = input_as(w, shaped(w, "3x2x6x"), 36);
  return convolve(w, "2x6x6x", x, kernel,
                  "[b, 0, f]x[0, i, o]->[b, f, 0], window = {stride = [2], pad = [[1, 2]], lhs_dilate = [3], "
                  "reverse = [true]}",
                  2);
}

static value image_convolution(writer *w) {
  value x = input_as(w, shaped(w, "1x17x17x16x"), 4624), kernel = input_as(w, shaped(w, "3x3x16x16x"), 2304);
  return convolve(w, "1x15x15x16x", x, kernel, "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}", 1);
}

static value kernel_gradient(writer *w) {
  value x = input_as(w, shaped(w, "1x17x17x16x"), 4624), dy = input_as(w, shaped(w, "1x15x15x16x"), 3600);
  return convolve(w, "3x3x16x16x", x, dy, "[f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f], window = {}", 1);
}

static value grouped_convolution(writer *w) {
  value x = input_as(w, shaped(w, "1x32x9x17x"), 4896), kernel = input_as(w, shaped(w, "32x4x3x3x"), 1152);
  return convolve(
      w, "1x32x9x16x", x, kernel,
      "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {stride = [2, 1], pad = [[1, 1], [2, 1]], "
      "lhs_dilate = [2, 1], rhs_dilate = [1, 2]}",
      8);
}

static value first_layer_gradient(writer *w) {
  value x = input_as(w, shaped(w, "3x15x15x3x"), 2025), dy = input_as(w, shaped(w, "3x14x14x8x"), 4704);
  return convolve(w, "3x3x3x8x", x, dy,
                  "[f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f], window = {pad = [[1, 0], [0, 1]]}", 1);
}

static value round_trip(writer *w, int length) {
  value x = input(w, 3, length), spectrum = {.type = "tensor<3x13xcomplex<f32>>"};
  spectrum = unary(w, spectrum, "fft", x, FORMAT(", type = RFFT, length = [%d]", length));
  spectrum = unary(w, spectrum, "fft", spectrum, ", type = IFFT, length = [13]");
  return unary(w, x, "fft", spectrum, FORMAT(", type = IRFFT, length = [%d]", length));
}

static value transforms(writer *w) {
  return round_trip(w, 24);
}

static value odd_transforms(writer *w) {
  return round_trip(w, 25);
}

// The exponentials multiply one matrix along the keys, as in attention, and one along the rows, as in its
// gradient.
static value attention(writer *w) {
  value q = input(w, 50, 6), k = input(w, 6, 50), scores = dot(w, q, k);
  value maxima = reduce(w, shaped(w, "50x"), "maximum", scores, 1);
  scores = binary(w, "subtract", scores, unary(w, scores, "broadcast_in_dim", maxima, ", dims = [0]"));
  value weights = unary(w, scores, "exponential", scores, ""), rows = dot(w, weights, input(w, 50, 5));
  value columns = DEFINE(rows, "dot_general %s, %s, contracting_dims = [0] x [0] : (%s, %s) ->", weights.name,
                         rows.name, weights.type, rows.type);
  return binary(w, "add", rows, columns);
}

static void passes_keep_the_results_where_they_apply(void **state) {
  (void)state;
  static const struct {
    program_maker *make;
    const char *expected;
    tv_element element;
    tv_form first_form;
  } programs[] = {
      {long_reduction, "[split-reductions]", TV_I32, TV_FORM_INLINED},
      {long_scan, "[split-scans]", TV_I32, TV_FORM_CORE},
      {long_scatter, "[block-scatters]", TV_I32, TV_FORM_CORE},
      {stencil, "[rewrite-stencil-updates]", TV_I32, TV_FORM_INLINED},
      {top_k, "[make-sorts-partial]", TV_F32, TV_FORM_INLINED},
      {all_pairs, "[assign-layouts]", TV_I32, TV_FORM_INLINED},
      {shared_zeros, "[unshare-splats]", TV_I32, TV_FORM_INLINED},
      {recurrence, "[batch-loop-matmuls]", TV_F32, TV_FORM_INLINED},
      {integer_matmul, "trivet.matmul", TV_I8, TV_FORM_INLINED},
      {dilated_convolution, "[expand-to-core]", TV_I32, TV_FORM_INLINED},
      {image_convolution, "trivet.winograd", TV_F32, TV_FORM_CORE},
      {kernel_gradient, "trivet.winograd_gradient", TV_F32, TV_FORM_CORE},
      {grouped_convolution, "trivet.direct_convolution", TV_I32, TV_FORM_INLINED},
      {first_layer_gradient, "trivet.direct_convolution_gradient", TV_I32, TV_FORM_INLINED},
      {attention, "trivet.attention", TV_F64, TV_FORM_INLINED},
      {transforms, "trivet.short_fft", TV_F32, TV_FORM_REAL},
      {odd_transforms, "trivet.short_fft", TV_F32, TV_FORM_REAL},
  };
  place where = open_place("cpu", "winograd", "yes");
  for (int i = 0; i < TV_COUNT_OF(programs); i++) {
    tv_arena arena = {0};
    tv_text history = {.arena = &arena};
    try_program(where, programs[i].make, programs[i].element, i, programs[i].first_form, &history);
    expect_in_history(&history, programs[i].expected);
    tv_arena_clear(&arena);
  }
  close_place(where);
}

static value factor_and_solve(writer *w) {
  value a = input(w, 12, 12), lu = named(w, a);
  WRITE("%s:3 = stablehlo.custom_call @LuDecomposition(%s) : (%s) -> (%s, tensor<12xi32>, tensor<12xi32>)\n",
        lu.name, a.name, a.type, a.type);
  value b = input(w, 12, 12);
  for (int i = 1; i <= 2; i++) {
    value rows = unary(w, shaped(w, "12x"), "convert",
                       (value){.name = FORMAT("%s#%d", lu.name, i), .type = "tensor<12xi32>"}, "");
    b = binary(w, "add", b, unary(w, b, "broadcast_in_dim", rows, FORMAT(", dims = [%d]", i - 1)));
  }
  lu.name = FORMAT("%s#0", lu.name);
  return generic(w, b, "triangular_solve", (value[]){lu, b}, 2,
                 "{left_side = true, lower = true, unit_diagonal = false, "
                 "transpose_a = #stablehlo<transpose NO_TRANSPOSE>}");
}

// Only the GPU's schedule has trivet.substitute.
static void elimination_is_as_interpreted(void **state) {
  (void)state;
  place where = open_place("opencl:0", "opencl_schedule", "gpu");
  tv_arena arena = {0};
  tv_text history = {.arena = &arena};
  try_program(where, factor_and_solve, TV_F64, 0, TV_FORM_REAL, &history);
  expect_in_history(&history, "trivet.lu");
  expect_in_history(&history, "trivet.substitute");
  tv_arena_clear(&arena);
  close_place(where);
}

static value use_matrix_routines(writer *w) {
  value x = factor_and_solve(w), qr = named(w, x), q = named(w, x), solved = named(w, x);
  WRITE("%s:2 = stablehlo.custom_call @Qr(%s) : (%s) -> (%s, tensor<12xf64>)\n", qr.name, x.name, x.type,
        x.type);
  WRITE("%s = stablehlo.custom_call @ProductOfElementaryHouseholderReflectors(%s#0, %s#1) : "
        "(%s, tensor<12xf64>) -> %s\n",
        q.name, qr.name, qr.name, x.type, x.type);
  value band = unary(w, shaped(w, "12x"), "exponential",
                     (value){.name = FORMAT("%s#1", qr.name), .type = "tensor<12xf64>"}, "");
  WRITE("%s = stablehlo.custom_call @trivet.tridiagonal_solve(%s, %s, %s#1, %s) {backend_config = \"0\"} : "
        "(%s, %s, %s, %s) -> %s\n",
        solved.name, band.name, band.name, qr.name, q.name, band.type, band.type, band.type, x.type, x.type);
  value square = named(w, x);
  WRITE("%s = stablehlo.dot_general %s, %s, contracting_dims = [1] x [1] : (%s, %s) -> %s\n", square.name,
        solved.name, solved.name, x.type, x.type, x.type);
  return generic(w, x, "cholesky", &square, 1, "{lower = true}");
}

static void matrix_routines_are_as_interpreted(void **state) {
  (void)state;
  place where = open_place("cpu", NULL, NULL);
  tv_arena arena = {0};
  tv_text history = {.arena = &arena};
  try_program(where, use_matrix_routines, TV_F64, 0, TV_FORM_REAL, &history);
  expect_in_history(&history, "trivet.matrix_routine");
  tv_arena_clear(&arena);
  close_place(where);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(passes_keep_the_results_of_random_programs),
      cmocka_unit_test(passes_keep_the_results_where_they_apply),
      cmocka_unit_test(elimination_is_as_interpreted),
      cmocka_unit_test(matrix_routines_are_as_interpreted),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
