// Each limit on a program, from both sides where the near one is cheap. Programs at a limit are compiled on a
// thread with a stack of 1 MiB.
#include "base/limits.h"
#include "base/text.h"
#include "tests/c/support/pjrt_host.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/mman.h>

typedef void program_writer(tv_text *text, int64_t size);

typedef struct {
  program_writer *write;
  int64_t accepted, refused;
  PJRT_Error_Code code;
  const char *words;
} limit;

static void repeat(tv_text *text, const char *part, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    tv_text_printf(text, "%s", part);
}

// The text so far has defined the type !t.
static void write_negation(tv_text *text) {
  tv_text_printf(text,
                 "\nfunc.func @main(%%x: !t) -> !t { %%y = stablehlo.negate %%x : !t return %%y : !t }");
}

static void rank(tv_text *text, int64_t axes) {
  tv_text_printf(text, "!t = tensor<");
  repeat(text, "1x", axes - 1);
  tv_text_printf(text, "2xf32>");
  write_negation(text);
}

static void elements(tv_text *text, int64_t count) {
  tv_text_printf(text, "!t = tensor<2x%" PRId64 "xi8>", count / 2);
  write_negation(text);
}

static void transform_length(tv_text *text, int64_t length) {
  tv_text_printf(text,
                 "!t = tensor<%" PRId64 "xcomplex<f32>>\nfunc.func @main(%%x: !t) -> !t {\n"
                 "%%y = stablehlo.fft %%x, type = FFT, length = [%" PRId64 "] : (!t) -> !t return %%y : !t }",
                 length, length);
}

// The function's body, the tensor type and its element type are levels too.
static void nested_regions(tv_text *text, int64_t depth) {
  tv_text_printf(text, "func.func @main(%%x: tensor<i32>) -> tensor<i32> {\n");
  repeat(text, "%y = \"stablehlo.case\"(%x) ({ stablehlo.return %x : tensor<i32> }, {\n", depth - 3);
  tv_text_printf(text, "%%y = stablehlo.negate %%x : tensor<i32>\n");
  repeat(text, "stablehlo.return %y : tensor<i32> }) : (tensor<i32>) -> tensor<i32>\n", depth - 3);
  tv_text_printf(text, "return %%y : tensor<i32> }");
}

// Each function but the first calls the one before it so many times.
static void write_calls(tv_text *text, int64_t function_count, int calls) {
  tv_text_printf(text, "func.func @f1() { return }\n");
  for (int64_t i = 2; i <= function_count; i++) {
    tv_text_printf(text, "func.func @%s() {\n",
                   i < function_count ? tv_arena_printf(text->arena, "f%" PRId64, i) : "main");
    repeat(text, tv_arena_printf(text->arena, "call @f%" PRId64 "() : () -> ()\n", i - 1), calls);
    tv_text_printf(text, "return }\n");
  }
}

static void nested_calls(tv_text *text, int64_t depth) {
  write_calls(text, depth, 1);
}

static void powers_of_ten_ops(tv_text *text, int64_t power) {
  write_calls(text, power + 1, 10);
}

static void tuple_members(tv_text *text, int64_t count) {
  tv_text_printf(text, "!s = tensor<f32>\nfunc.func @main(%%x: tuple<!s");
  repeat(text, ", !s", count - 1);
  tv_text_printf(text, ">) { return }");
}

typedef struct {
  place where;
  PJRT_Program program;
  PJRT_Error *error;
} attempt;

static void *compile_and_discard(void *context) {
  attempt *made = context;
  PJRT_LoadedExecutable *executable;
  made->error = try_compile(made->where, made->program, NULL, 0, &executable);
  if (!made->error)
    made->error = CALL(LoadedExecutable_Destroy, .executable = executable);
  return NULL;
}

static PJRT_Error *try_on_small_stack(PJRT_Program program) {
  attempt made = {open_place("cpu:2", NULL, NULL), program, NULL};
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) // their frames are larger
  pthread_attr_setstacksize(&attributes, 1 << 20);
#endif
  assert_int_equal(pthread_create(&thread, &attributes, compile_and_discard, &made), 0);
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
  close_place(made.where);
  return made.error;
}

static PJRT_Error *try_size(program_writer *write, int64_t size) {
  tv_arena arena = {0};
  tv_text text = {.arena = &arena};
  write(&text, size);
  PJRT_Error *error = try_on_small_stack(program_of(text.data));
  tv_arena_clear(&arena);
  return error;
}

static void the_limit_holds(void **state) {
  const limit *tested = *state;
  expect_success(try_size(tested->write, tested->accepted));
  check_error(try_size(tested->write, tested->refused), tested->code, tested->words, __FILE__, __LINE__);
}

// Its bytes cannot even be read.
static void too_long_a_program_is_refused_unread(void **state) {
  (void)state;
  PJRT_Program program = program_of("");
  program.code_size = TV_MAX_PROGRAM_BYTES + 1;
  program.code = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_ptr_not_equal(program.code, MAP_FAILED);
  expect_error(try_on_small_stack(program), RESOURCE_EXHAUSTED, "the limit is 16 GiB");
  munmap(program.code, 1);
}

#define LIMIT(write, accepted, refused, code, words)                                                         \
  {                                                                                                          \
#write, the_limit_holds, NULL, NULL, &(limit) {                                                          \
      write, accepted, refused, PJRT_Error_Code_##code, words                                                \
    }                                                                                                        \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      LIMIT(rank, TV_MAX_INPUT_RANK, TV_MAX_INPUT_RANK + 1, UNIMPLEMENTED, "64 or fewer"),
      LIMIT(elements, TV_MAX_ELEMENTS, TV_MAX_ELEMENTS + 2, RESOURCE_EXHAUSTED, "work on it in parts"),
      LIMIT(transform_length, TV_MAX_TRANSFORM_LENGTH, TV_MAX_TRANSFORM_LENGTH + 1, UNIMPLEMENTED,
            "at most 1073741824 points"),
      LIMIT(nested_regions, TV_MAX_NESTING, TV_MAX_NESTING + 1, INVALID_ARGUMENT, "more than 128 deep"),
      LIMIT(nested_calls, TV_MAX_CALL_DEPTH, TV_MAX_CALL_DEPTH + 1, INVALID_ARGUMENT, "more than 512 deep"),
      LIMIT(powers_of_ten_ops, 5, 7, INVALID_ARGUMENT, "over 10000000 ops"),
      LIMIT(tuple_members, 10000, TV_MAX_TUPLE_MEMBERS + 1, UNIMPLEMENTED, "over 1048576 members"),
      cmocka_unit_test(too_long_a_program_is_refused_unread),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
