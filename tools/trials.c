// The inputs are small integers, so every order of summing gives the exact answer.
#include "tools/trials.h"

#include "base/text.h"
#include "tools/files.h"

enum { LOWEST_INPUT = -4, INPUT_BITS = 3, CHECKED_RESULTS = 10000 };
static const double timed_seconds = 0.2;

typedef struct {
  size_t size;
  const float *a, *b;
} matrices;

static float expect_map(const matrices *in, size_t row, size_t column) {
  size_t place = row * in->size + column;
  return in->a[place] * in->b[place] + in->a[place];
}

static float expect_transpose(const matrices *in, size_t row, size_t column) {
  return in->a[column * in->size + row];
}

static float expect_scan(const matrices *in, size_t row, size_t column) {
  float sum = 0;
  for (size_t i = 0; i <= column; i++)
    sum += in->a[row * in->size + i];
  return sum;
}

// The result is one row.
static float expect_row_sums(const matrices *in, size_t row, size_t column) {
  return expect_scan(in, row + column, in->size - 1);
}

static float expect_sort(const matrices *in, size_t row, size_t column) {
  size_t counts[1 << INPUT_BITS] = {0};
  for (size_t i = 0; i < in->size; i++)
    counts[(int)in->a[row * in->size + i] - LOWEST_INPUT]++;
  int value = 0;
  for (size_t passed = counts[0]; passed <= column; passed += counts[value])
    value++;
  return (float)(value + LOWEST_INPUT);
}

static float expect_matmul(const matrices *in, size_t row, size_t column) {
  float sum = 0;
  for (size_t i = 0; i < in->size; i++)
    sum += in->a[row * in->size + i] * in->b[i * in->size + column];
  return sum;
}

// In the programs, $ stands for the size and ~ for one less.
#define MATRIX "tensor<$x$xf32>"
#define SCALAR "tensor<f32>"
#define PROGRAM(type, body)                                                                                  \
  "func.func @main(%a: " MATRIX ", %b: " MATRIX ") -> " type " {\n"                                          \
  "%zero = stablehlo.constant dense<0.0> : " SCALAR "\n" body "\nreturn %result : " type "\n}"
#define REGION(type, op)                                                                                     \
  "({^entry(%x: " SCALAR ", %y: " SCALAR "): %z = " op "\nstablehlo.return %z : " type "})"

// clang-format off
static const struct {
  const char *name, *program;
  float (*expect)(const matrices *in, size_t row, size_t column);
  int matrices_moved;
} trials[TV_TRIAL_COUNT] = {
    [TV_TRIAL_MAP] = {"map", PROGRAM(MATRIX,
        "%scaled = stablehlo.multiply %a, %b : " MATRIX "\n"
        "%result = stablehlo.add %scaled, %a : " MATRIX),
        expect_map, 3},
    [TV_TRIAL_TRANSPOSE] = {"transpose", PROGRAM(MATRIX,
        "%result = stablehlo.transpose %a, dims = [1, 0] : (" MATRIX ") -> " MATRIX),
        expect_transpose, 2},
    [TV_TRIAL_ROW_SUMS] = {"row sums", PROGRAM("tensor<$xf32>",
        "%result = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1]"
        " : (" MATRIX ", " SCALAR ") -> tensor<$xf32>"),
        expect_row_sums, 1},
    [TV_TRIAL_SCAN] = {"scan", PROGRAM(MATRIX,
        "%result = \"stablehlo.reduce_window\"(%a, %zero) " REGION(SCALAR, "stablehlo.add %x, %y : " SCALAR)
        " {window_dimensions = array<i64: 1, $>, padding = dense<[[0, 0], [~, 0]]> : tensor<2x2xi64>}"
        " : (" MATRIX ", " SCALAR ") -> " MATRIX),
        expect_scan, 2},
    [TV_TRIAL_SORT] = {"sort", PROGRAM(MATRIX,
        "%result = \"stablehlo.sort\"(%a) "
        REGION("tensor<i1>", "stablehlo.compare LT, %x, %y : (" SCALAR ", " SCALAR ") -> tensor<i1>")
        " {dimension = 1 : i64} : (" MATRIX ") -> " MATRIX),
        expect_sort, 2},
    [TV_TRIAL_MATMUL] = {"product", PROGRAM(MATRIX,
        "%result = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]"
        " : (" MATRIX ", " MATRIX ") -> " MATRIX),
        expect_matmul, 0},
};
// clang-format on

const char *tv_trial_name(tv_trial trial) {
  return trials[trial].name;
}

double tv_trial_rate(tv_trial trial, int size, double seconds) {
  double each_element =
      trial == TV_TRIAL_MATMUL ? 2.0 * size : (double)sizeof(float) * trials[trial].matrices_moved;
  return each_element * size * size / seconds * 1e-9;
}

typedef struct {
  tv_trial trial;
  int size;
  tv_timing *timing;
  tv_execution execution;
} attempt;

static tv_status *add_matrix(attempt *work, uint64_t seed, const float **out_values) {
  tv_array array = {.element = TV_F32, .rank = 2, .dimensions = {work->size, work->size}};
  TV_TRY(tv_array_allocate(work->execution.arena, &array));
  float *values = (float *)array.bytes;
  for (size_t i = 0; i < array.count; i++) {
    seed = seed * UINT64_C(6364136223846793005) + 1;
    values[i] = (float)((int)(seed >> (64 - INPUT_BITS)) + LOWEST_INPUT);
  }
  *out_values = values;
  TV_PUSH(work->execution.arena, &work->execution.inputs, array);
  return NULL;
}

static tv_status *compile_at_size(attempt *work) {
  tv_text text = {.arena = work->execution.arena};
  for (const char *letter = trials[work->trial].program; *letter; letter++) {
    if (*letter == '$' || *letter == '~')
      tv_text_printf(&text, "%d", work->size - (*letter == '~'));
    else
      tv_text_append(&text, letter, 1);
  }
  PJRT_Program program = tv_program_of(text.data, text.length);
  return tv_execution_compile(&work->execution, &program);
}

// A large result is sampled, at an odd step so that every column is checked.
static tv_status *check_answer(const attempt *work, const matrices *inputs) {
  tv_array result;
  TV_TRY(tv_execution_download(&work->execution, 0, 0, &result));
  for (size_t i = 0; i < result.count; i += result.count / CHECKED_RESULTS | 1) {
    float found = ((const float *)result.bytes)[i];
    float expected = trials[work->trial].expect(inputs, i / inputs->size, i % inputs->size);
    if (found != expected)
      return tv_error(TV_DATA_LOSS, "element %zu of the result is %g, not %g; please report it", i, found,
                      expected);
  }
  return NULL;
}

static tv_status *run_attempt(void *context) {
  attempt *work = context;
  matrices inputs = {.size = (size_t)work->size};
  TV_TRY(add_matrix(work, 1, &inputs.a));
  TV_TRY(add_matrix(work, 2, &inputs.b));
  TV_TRY(compile_at_size(work));
  TV_TRY(work->timing ? tv_execution_time(&work->execution, timed_seconds, work->timing)
                      : tv_execution_run(&work->execution));
  return check_answer(work, &inputs);
}

tv_status *tv_run_trial(const tv_host *host, tv_trial trial, int size, tv_timing *out_timing) {
  tv_arena arena = {0};
  attempt work = {trial, size, out_timing, {.host = host, .arena = &arena}};
  tv_status *status = tv_arena_run(&arena, run_attempt, &work);
  tv_execution_close(&work.execution);
  tv_arena_clear(&arena);
  return tv_status_annotate(status, "%s of size %d", trials[trial].name, size);
}
