// Handlers that a C host registers: state, user data and tasks. test_ffi.py has the call frames.
#include "ffi/abi.h"
#include "tests/c/support/pjrt_host.h"

#include <stdatomic.h>
#include <stdlib.h>

static const char program[] =
    "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
    "  %y = stablehlo.custom_call @affine(%x) {api_version = 4 : i32, backend_config = "
    "{factor = 3.0 : f32}} : (tensor<4xf32>) -> tensor<4xf32>\n"
    "  return %y : tensor<4xf32>\n"
    "}";

static int64_t float_type;
static atomic_int live_floats;

static float *new_float(float value) {
  live_floats++;
  return memcpy(malloc(sizeof value), &value, sizeof value);
}

static void delete_float(void *object) {
  live_floats--;
  free(object);
}

static bool describes_itself(const XLA_FFI_CallFrame *frame) {
  if (frame->extension_start)
    ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata->api_version.minor_version = 3;
  return frame->extension_start;
}

// Serves every stage before the last.
static XLA_FFI_Error *keep_factor(XLA_FFI_CallFrame *frame) {
  if (describes_itself(frame))
    return NULL;
  float *factor = new_float(*(const float *)((XLA_FFI_Scalar *)frame->attrs.attrs[0])->value);
  return frame->api->State_Set(&(XLA_FFI_State_Args){
      .ctx = frame->ctx, .stage = frame->stage, .type_id = &float_type, .state = factor});
}

typedef struct {
  XLA_FFI_CallFrame frame;
  float factor, offset;
} job;

static void finish_job(void *data) {
  job work = *(job *)data;
  free(data);
  const float *x = work.frame.args.buffers[0]->data;
  float *y = work.frame.rets.buffers[0]->data;
  for (int i = 0; i < 4; i++)
    y[i] = work.factor * x[i] + work.offset;
  work.frame.api->Future_SetAvailable(&(XLA_FFI_Future_Args){.future = work.frame.future});
}

// Multiplies by the states of two stages, and adds the user's data.
static XLA_FFI_Error *affine(XLA_FFI_CallFrame *frame) {
  if (describes_itself(frame))
    return NULL;
  XLA_FFI_State_Args lasting = {.ctx = frame->ctx, .type_id = &float_type}, brief = lasting;
  brief.stage = XLA_FFI_Stage_INITIALIZE;
  XLA_FFI_UserData_Args offset = {.ctx = frame->ctx, .type_id = &float_type};
  XLA_FFI_Future_Args future = {0};
  TV_TRY(frame->api->State_Get(&lasting));
  TV_TRY(frame->api->State_Get(&brief));
  TV_TRY(frame->api->UserData_Get(&offset));
  TV_TRY(frame->api->Future_Create(&future));
  frame->future = future.future;
  job *work = malloc(sizeof *work);
  *work = (job){*frame, *(float *)lasting.state * *(float *)brief.state, *(float *)offset.data};
  return frame->api->ThreadPool_Schedule(
      &(XLA_FFI_Schedule_Args){.ctx = frame->ctx, .task = finish_job, .data = work});
}

static const void *find(PJRT_Extension_Type type) {
  return PJRT_FindExtension(GetPjrtApi()->extension_start, type);
}

static int register_all(void **state) {
  (void)state;
  const PJRT_FFI_Extension *ffi = find(PJRT_Extension_Type_FFI);
  const PJRT_Gpu_Custom_Call *stages = find(PJRT_Extension_Type_Gpu_Custom_Call);
  PJRT_FFI_Type_Register_Args type = ARGS(FFI_Type_Register, .type_name = "float", .type_name_size = 5,
                                          .type_info = &(PJRT_FFI_Type_Info){.deleter = delete_float});
  expect_success(ffi->PJRT_FFI_Type_Register(&type));
  float_type = type.type_id;
  expect_success(stages->PJRT_Gpu_Register_Custom_Call(&ARGS(
      Gpu_Register_Custom_Call, .function_name = "affine", .function_name_size = 6, .api_version = 1,
      .handler_instantiate = keep_factor, .handler_initialize = keep_factor, .handler_execute = affine)));
  return 0;
}

static PJRT_Error *try_add(PJRT_ExecuteContext *context, int64_t type, float *value) {
  const PJRT_FFI_Extension *ffi = find(PJRT_Extension_Type_FFI);
  return ffi->PJRT_FFI_UserData_Add(&ARGS(FFI_UserData_Add, .context = context, .user_data = {type, value}));
}

static void test_states_and_user_data_reach_a_handler_and_are_deleted(void **state) {
  (void)state;
  place where = open_place("cpu", NULL, NULL);
  PJRT_ExecuteContext *context = ASK(ExecuteContext_Create, context, .context = NULL);
  expect_success(try_add(context, float_type, new_float(0.5F)));
  expect_error(try_add(context, float_type, NULL), ALREADY_EXISTS, "already");
  expect_success(try_add(context, 12345, NULL)); // an unregistered type, which is not deleted
  call run = {.executable = compile(where, program),
              .arguments = {upload_floats(where, FOUR(1, 2, 3, 4), 4)},
              .options = {.struct_size = sizeof(PJRT_ExecuteOptions), .context = context}};
  assert_int_equal(live_floats, 2);

  lock(run.arguments[0], PJRT_Trivet_LockMode_Write); // so that the run starts after the host has let go
  expect_success(try_execute(&run));
  expect_success(CALL(ExecuteContext_Destroy, .context = context));
  expect_success(unlock(run.arguments[0]));
  expect_four(run.outputs[0], FOUR(9.5F, 18.5F, 27.5F, 36.5F));
  assert_int_equal(live_floats, 1);
  destroy_buffer(run.outputs[0]);

  run.options.context = NULL;
  expect_success(try_execute(&run));
  expect_error(try_download(run.outputs[0], (float[4]){0}, sizeof(float[4])), NOT_FOUND, "no user data");
  destroy_buffer(run.outputs[0]);
  destroy_buffer(run.arguments[0]);
  destroy_executable(run.executable);
  close_place(where);
  assert_int_equal(live_floats, 0);
}

static void test_a_later_registration_leaves_compiled_programs_alone(void **state) {
  (void)state;
  const PJRT_FFI_Extension *ffi = find(PJRT_Extension_Type_FFI);
  place where = open_place("cpu", NULL, NULL);
  PJRT_LoadedExecutable *earlier = compile(where, program);
  expect_success(ffi->PJRT_FFI_Register_Handler(
      &ARGS(FFI_Register_Handler, .target_name = "affine", .target_name_size = 6, .handler = affine)));
  PJRT_LoadedExecutable *executables[] = {earlier, compile(where, program)};
  const char *complaints[] = {"no user data", "no state"};
  for (int i = 0; i < 2; i++) {
    call run = {.executable = executables[i], .arguments = {upload_floats(where, FOUR(1, 2, 3, 4), 4)}};
    expect_success(try_execute(&run));
    expect_error(try_download(run.outputs[0], (float[4]){0}, sizeof(float[4])), NOT_FOUND, complaints[i]);
    destroy_buffer(run.outputs[0]);
    destroy_buffer(run.arguments[0]);
    destroy_executable(run.executable);
  }
  close_place(where);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_states_and_user_data_reach_a_handler_and_are_deleted),
      cmocka_unit_test(test_a_later_registration_leaves_compiled_programs_alone),
  };
  return cmocka_run_group_tests(tests, register_all, NULL);
}
