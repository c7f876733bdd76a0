// The Profiler extension's life cycle, beside running programs. test_introspection.py reads
// traces.
#include "base/text.h"
#include "tests/c/support/pjrt_host.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static const char program[] = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
                              "  %y = stablehlo.negate %x : tensor<4xf32> loc(\"my\\FFname\")\n"
                              "  return %y : tensor<4xf32>\n"
                              "}";

static const PLUGIN_Profiler_Api *api(void) {
  const void *found = PJRT_FindExtension(GetPjrtApi()->extension_start, PJRT_Extension_Type_Profiler);
  return ((const PJRT_Profiler_Extension *)found)->profiler_api;
}

static PLUGIN_Profiler_Args new_profiler(void) {
  PLUGIN_Profiler_Create_Args args = {0};
  assert_null(api()->create(&args));
  return (PLUGIN_Profiler_Args){.profiler = args.profiler};
}

// Also destroys the profiler.
static bool has_seen_the_kernel(PLUGIN_Profiler_Args profiler) {
  PLUGIN_Profiler_CollectData_Args data = {.profiler = profiler.profiler};
  assert_null(api()->stop(&profiler));
  assert_null(api()->collect_data(&data));
  data.buffer = malloc(data.buffer_size_in_bytes + 1);
  assert_null(api()->collect_data(&data));
  assert_null(api()->destroy(&profiler));
  bool is_there = memmem(data.buffer, data.buffer_size_in_bytes, "my?name", 7);
  free(data.buffer);
  return is_there;
}

typedef struct {
  call run;
  atomic_int run_count;
  atomic_bool must_stop;
} worker;

static void *keep_running(void *context) {
  worker *work = context;
  float values[4];
  PJRT_Error *error = NULL;
  for (; !error && !work->must_stop; work->run_count++) {
    error = try_execute(&work->run);
    error = error ? error : try_download(work->run.outputs[0], values, sizeof values);
    error = error ? error : CALL(Buffer_Destroy, .buffer = work->run.outputs[0]);
  }
  work->must_stop = true;
  return error;
}

static void test_traces_start_and_stop_while_another_thread_runs(void **state) {
  place where = open_place(*state, NULL, NULL);
  worker work = {.run = {compile(where, program), {upload_floats(where, FOUR(1, 2, 3, 4), 4)}}};
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, keep_running, &work), 0);
  for (int round = 0; round < 10; round++) {
    PLUGIN_Profiler_Args profiler = new_profiler();
    assert_null(api()->start(&profiler));
    for (int enough = work.run_count + 2; work.run_count < enough && !work.must_stop;)
      sched_yield();
    assert_true(has_seen_the_kernel(profiler));
    assert_false(has_seen_the_kernel(new_profiler()));
  }
  work.must_stop = true;
  void *error;
  pthread_join(thread, &error);
  expect_success(error);
  destroy_buffer(work.run.arguments[0]);
  destroy_executable(work.run.executable);
  close_place(where);
}

static void test_one_profiler_runs_at_a_time(void **state) {
  (void)state;
  PLUGIN_Profiler_Args first = new_profiler(), second = new_profiler();
  assert_null(api()->start(&first));
  PLUGIN_Profiler_Error *error = api()->start(&second);
  PLUGIN_Profiler_Error_Message_Args message = {.error = error};
  PLUGIN_Profiler_Error_GetCode_Args code = {.error = error};
  assert_non_null(error);
  api()->error_message(&message);
  assert_null(api()->error_get_code(&code));
  assert_int_equal(code.code, PJRT_Error_Code_FAILED_PRECONDITION);
  assert_non_null(strstr(message.message, "stop it first"));
  api()->error_destroy(&(PLUGIN_Profiler_Error_Destroy_Args){.error = error});
  assert_null(api()->destroy(&first));
  assert_null(api()->start(&second));
  assert_null(api()->destroy(&second));
}

static void test_only_sound_characters_of_a_name_are_printed(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"a \xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82", "a \xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82"},
      {"\n\x7f\xc2\x9b", "????"},                                 // control characters
      {"\xc0\xaf\xe0\x80\xaf", "?????"},                          // longer than they need be
      {"\xed\xa0\x80\xf4\x90\x80\x80\xef\xbf\xbf", "??????????"}, // no characters
      {"\xe2\x82", "??"},
  };
  tv_arena arena = {0};
  for (int i = 0; i < TV_COUNT_OF(cases); i++) {
    tv_text text = {.arena = &arena};
    tv_text_append_printable(&text, cases[i][0], NULL);
    assert_string_equal(text.data, cases[i][1]);
  }
  tv_arena_clear(&arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(test_traces_start_and_stop_while_another_thread_runs),
      cmocka_unit_test(test_one_profiler_runs_at_a_time),
      cmocka_unit_test(test_only_sound_characters_of_a_name_are_printed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
