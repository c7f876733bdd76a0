// Buffers that are filled, read or handed on in pieces or later, and events that the host completes.
#include "tests/c/support/pjrt_host.h"

#define MANAGER(name, ...) CALL(AsyncHostToDeviceTransferManager_##name, __VA_ARGS__)

static const int64_t four[] = {4};
static const char doubling[] = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
                               "  %y = stablehlo.add %x, %x : tensor<4xf32>\n"
                               "  return %y : tensor<4xf32>\n}";

static PJRT_Buffer *doubled(place where, PJRT_Buffer *argument) {
  call made = {.executable = compile(where, doubling), .arguments = {argument}};
  expect_success(try_execute(&made));
  destroy_executable(made.executable);
  return made.outputs[0];
}

static bool has_contents(PJRT_Buffer *buffer) {
  PJRT_Event *ready = ASK(Buffer_ReadyEvent, event, .buffer = buffer);
  bool answer = is_ready(ready);
  expect_success(CALL(Event_Destroy, .event = ready));
  return answer;
}

static PJRT_Error *outcome_of(PJRT_Buffer *buffer) {
  PJRT_Error *error = await_event(ASK(Buffer_ReadyEvent, event, .buffer = buffer));
  destroy_buffer(buffer);
  return error;
}

static PJRT_AsyncHostToDeviceTransferManager *create_manager(PJRT_Client *client, PJRT_Memory *memory,
                                                             PJRT_ShapeSpec shape) {
  PJRT_ShapeSpec shapes[] = {shape, shape};
  return ASK(Client_CreateBuffersForAsyncHostToDevice, transfer_manager, .client = client, .memory = memory,
             .shape_specs = shapes, .num_shape_specs = 2);
}

static PJRT_Buffer *retrieve(PJRT_AsyncHostToDeviceTransferManager *manager, int index) {
  return ASK(AsyncHostToDeviceTransferManager_RetrieveBuffer, buffer_out, .transfer_manager = manager,
             .buffer_index = index);
}

static const PJRT_ShapeSpec four_floats = {.dims = four, .num_dims = 1, .element_type = PJRT_Buffer_Type_F32};

static void work_waits_for_a_buffer_that_arrives_in_pieces(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_AsyncHostToDeviceTransferManager *manager =
      create_manager(where.client, memory_of(where, "device"), four_floats);
  assert_int_equal(
      ASK(AsyncHostToDeviceTransferManager_BufferCount, buffer_count, .transfer_manager = manager), 2);
  assert_int_equal(ASK(AsyncHostToDeviceTransferManager_BufferSize, buffer_size, .transfer_manager = manager),
                   16);
  assert_ptr_equal(ASK(AsyncHostToDeviceTransferManager_Device, device_out, .transfer_manager = manager),
                   where.device);
  PJRT_Buffer *input = retrieve(manager, 0), *output = doubled(where, input);
  destroy_buffer(input);

  const float values[] = {1, 2, 3, 4};
  expect_success(MANAGER(TransferData, .transfer_manager = manager, .data = values + 1, .offset = 4,
                         .transfer_size = 12));
  expect_error(MANAGER(TransferData, .transfer_manager = manager, .data = values, .offset = 13,
                       .transfer_size = 4, .is_last_transfer = true),
               INVALID_ARGUMENT, "cannot take 4 from offset 13");
  assert_false(has_contents(output));
  expect_success(MANAGER(TransferData, .transfer_manager = manager, .data = values, .transfer_size = 4,
                         .is_last_transfer = true));
  expect_four(output, FOUR(2, 4, 6, 8));

  expect_error(MANAGER(TransferData, .transfer_manager = manager, .data = values), FAILED_PRECONDITION,
               "last");
  expect_error(MANAGER(RetrieveBuffer, .transfer_manager = manager), FAILED_PRECONDITION, "already");
  expect_error(MANAGER(BufferSize, .transfer_manager = manager, .buffer_index = 2), INVALID_ARGUMENT,
               "buffer 2");
  expect_success(MANAGER(Destroy, .transfer_manager = manager));
  destroy_buffer(output);
  assert_int_equal(bytes_in_use(where), 0);
  close_place(where);
}

static void a_buffer_that_never_arrives_fails_its_users(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_AsyncHostToDeviceTransferManager *manager =
      create_manager(where.client, memory_of(where, "device"), four_floats);
  PJRT_Buffer *failed = retrieve(manager, 0), *abandoned = retrieve(manager, 1);
  PJRT_Buffer *output = doubled(where, failed);
  expect_error(MANAGER(SetBufferError, .transfer_manager = manager), INVALID_ARGUMENT, "other than OK");
  expect_success(MANAGER(SetBufferError, .transfer_manager = manager, .error_code = PJRT_Error_Code_DATA_LOSS,
                         .error_message = "torn!", .error_message_size = 4));
  expect_success(MANAGER(Destroy, .transfer_manager = manager));
  expect_error(outcome_of(output), DATA_LOSS, "torn");
  expect_error(outcome_of(failed), DATA_LOSS, "torn");
  expect_error(outcome_of(abandoned), CANCELLED, "last transfer");
  close_place(where);
}

static void literals_keep_their_layout_and_raw_bytes_are_packed(void **state) {
  place where = open_place(*state, NULL, NULL);
  const int64_t dims[] = {2, 2}, by_columns[] = {0, 1};
  PJRT_AsyncHostToDeviceTransferManager *manager =
      create_manager(where.client, memory_of(where, "pinned_host"),
                     (PJRT_ShapeSpec){.dims = dims, .num_dims = 2, .element_type = PJRT_Buffer_Type_S4});
  const int8_t values[] = {1, -2, 3, -4};
  PJRT_Buffer_MemoryLayout layout = {.tiled = {.minor_to_major = by_columns, .minor_to_major_size = 2}};
  expect_error(MANAGER(TransferLiteral, .transfer_manager = manager, .data = values, .shape_dims = four,
                       .shape_num_dims = 1, .shape_element_type = PJRT_Buffer_Type_S4),
               INVALID_ARGUMENT, "[2,2], not");
  expect_success(MANAGER(TransferLiteral, .transfer_manager = manager, .data = values, .shape_dims = dims,
                         .shape_num_dims = 2, .shape_element_type = PJRT_Buffer_Type_S4,
                         .shape_layout = &layout));
  expect_success(MANAGER(TransferData, .transfer_manager = manager, .buffer_index = 1,
                         .data = (uint8_t[]){0xe1, 0xc3}, .transfer_size = 2, .is_last_transfer = true));
  const uint8_t expected[2][4] = {{1, 3, 14, 12}, {1, 14, 3, 12}};
  for (int i = 0; i < 2; i++) {
    uint8_t found[4];
    PJRT_Buffer *buffer = retrieve(manager, i);
    expect_success(try_download(buffer, found, sizeof found));
    assert_memory_equal(found, expected[i], sizeof found);
    destroy_buffer(buffer);
  }
  expect_success(MANAGER(Destroy, .transfer_manager = manager));
  close_place(where);
}

static void parts_of_a_buffer_are_read_now_or_later(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  float found[4] = {0};
  expect_success(await_event(
      ASK(Buffer_CopyRawToHost, event, .buffer = buffer, .dst = found, .offset = 8, .transfer_size = 8)));
  expect_error(CALL(Buffer_CopyRawToHost, .buffer = buffer, .dst = found, .offset = -1), INVALID_ARGUMENT,
               "offset -1");

  PJRT_Buffer_CopyRawToHostFuture_Args later[2];
  for (int i = 0; i < 2; i++) {
    later[i] = ARGS(Buffer_CopyRawToHostFuture, .buffer = buffer, .offset = 4, .transfer_size = 4);
    expect_success(GetPjrtApi()->PJRT_Buffer_CopyRawToHostFuture(&later[i]));
  }
  destroy_buffer(buffer);
  assert_false(is_ready(later[0].event));
  later[0].future_ready_callback(&(PJRT_Buffer_CopyRawToHostFuture_Callback_Args){
      .callback_data = later[0].callback_data, .dst = &found[3]});
  later[1].future_ready_callback(&(PJRT_Buffer_CopyRawToHostFuture_Callback_Args){
      .callback_data = later[1].callback_data, .error_code = PJRT_Error_Code_ABORTED});
  expect_success(await_event(later[0].event));
  expect_error(await_event(later[1].event), ABORTED, "");
  assert_memory_equal(found, FOUR(3, 4, 0, 2), sizeof found);
  assert_int_equal(bytes_in_use(where), 0);
  close_place(where);
}

static PJRT_Client_FulfillAliasBuffer_Args promise_alias(place where, PJRT_Buffer **out_alias) {
  PJRT_Client_CreateAliasBuffer_Args args =
      ARGS(Client_CreateAliasBuffer, .client = where.client, .memory = memory_of(where, "device"),
           .shape_dims = four, .shape_num_dims = 1, .shape_element_type = PJRT_Buffer_Type_F32);
  expect_success(GetPjrtApi()->PJRT_Client_CreateAliasBuffer(&args));
  *out_alias = args.alias_buffer;
  return ARGS(Client_FulfillAliasBuffer, .client = where.client,
              .fulfill_alias_buffer_cb = args.fulfill_alias_buffer_cb);
}

static void an_alias_takes_the_contents_or_the_error_that_it_is_given(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *alias, *source = upload_floats(place_of(where.client, 1), FOUR(1, 2, 3, 4), 4);
  PJRT_Client_FulfillAliasBuffer_Args fulfil = promise_alias(where, &alias);
  PJRT_Buffer *output = doubled(where, alias);
  assert_false(has_contents(output));
  fulfil.buffer = source;
  expect_success(GetPjrtApi()->PJRT_Client_FulfillAliasBuffer(&fulfil));
  destroy_buffer(source);
  expect_four(output, FOUR(2, 4, 6, 8));
  destroy_buffer(output);
  destroy_buffer(alias);

  fulfil = promise_alias(where, &alias);
  fulfil.status_code = PJRT_Error_Code_UNAVAILABLE;
  expect_success(GetPjrtApi()->PJRT_Client_FulfillAliasBuffer(&fulfil));
  expect_error(outcome_of(alias), UNAVAILABLE, "");

  fulfil = promise_alias(where, &alias);
  fulfil.buffer = upload_floats(where, FOUR(1, 2, 3, 4), 3);
  expect_error(GetPjrtApi()->PJRT_Client_FulfillAliasBuffer(&fulfil), INVALID_ARGUMENT,
               "f32[4] was promised");
  expect_error(outcome_of(alias), INVALID_ARGUMENT, "promised");
  destroy_buffer(fulfil.buffer);
  close_place(where);
}

static void buffers_can_start_empty_or_failed(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *blank =
      ASK(Client_CreateUninitializedBuffer, buffer, .client = where.client, .device = where.device,
          .shape_dims = four, .shape_num_dims = 1, .shape_element_type = PJRT_Buffer_Type_F32);
  memcpy(lock(blank, PJRT_Trivet_LockMode_Write), FOUR(4, 3, 2, 1), 16);
  expect_success(unlock(blank));
  expect_four(blank, FOUR(4, 3, 2, 1));
  destroy_buffer(blank);

  PJRT_Buffer *failed =
      ASK(Client_CreateErrorBuffer, buffer, .client = where.client, .memory = memory_of(where, "device"),
          .error_code = PJRT_Error_Code_NOT_FOUND, .error_message = "lost", .error_message_size = 4,
          .shape_dims = four, .shape_num_dims = 1, .shape_element_type = PJRT_Buffer_Type_F32);
  expect_error(outcome_of(doubled(where, failed)), NOT_FOUND, "lost");
  expect_error(outcome_of(failed), NOT_FOUND, "lost");
  close_place(where);
}

static void a_bitcast_takes_over_the_memory(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *floats = upload_floats(where, FOUR(1, -2, 0, 0.5F), 4);
  void *memory = ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = floats);
  expect_error(CALL(Buffer_Bitcast, .buffer = floats, .element_type = PJRT_Buffer_Type_U32), INVALID_ARGUMENT,
               "cannot become");
  PJRT_Buffer *bits = ASK(Buffer_Bitcast, out_buffer, .buffer = floats, .element_type = PJRT_Buffer_Type_U32,
                          .dims = ((const int64_t[]){2, 2}), .num_dims = 2);
  assert_true(is_deleted(floats));
  assert_ptr_equal(ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = bits), memory);
  assert_int_equal(ASK(Buffer_ElementType, type, .buffer = bits), PJRT_Buffer_Type_U32);
  expect_four(bits, FOUR(1, -2, 0, 0.5F));
  destroy_buffer(floats);
  destroy_buffer(bits);
  close_place(where);
}

static void a_bitcast_finds_two_nibbles_in_each_byte(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *bytes;
  expect_success(try_upload(where,
                            ARGS(Client_BufferFromHostBuffer, .data = (uint8_t[]){0x21, 0xe3, 0x0f},
                                 .type = PJRT_Buffer_Type_U8, .dims = (int64_t[]){3}, .num_dims = 1),
                            &bytes));
  PJRT_Buffer *nibbles = ASK(Buffer_Bitcast, out_buffer, .buffer = bytes, .element_type = PJRT_Buffer_Type_S4,
                             .dims = ((const int64_t[]){3, 2}), .num_dims = 2);
  const uint8_t expected[] = {1, 2, 3, 14, 15, 0};
  uint8_t found[sizeof expected];
  expect_success(try_download(nibbles, found, sizeof found));
  assert_memory_equal(found, expected, sizeof found);
  destroy_buffer(bytes);
  destroy_buffer(nibbles);
  close_place(where);
}

static PJRT_Buffer *donate_and_resolve(PJRT_Buffer *buffer, PJRT_Error_Code code) {
  PJRT_Buffer_DonateWithControlDependency_Args args =
      ARGS(Buffer_DonateWithControlDependency, .buffer = buffer);
  expect_success(GetPjrtApi()->PJRT_Buffer_DonateWithControlDependency(&args));
  assert_true(is_deleted(buffer));
  expect_error(CALL(Buffer_DonateWithControlDependency, .buffer = buffer), INVALID_ARGUMENT, "donated");
  destroy_buffer(buffer);
  assert_false(has_contents(args.out_buffer));
  args.dependency_ready_callback(&(PJRT_Buffer_DonateWithControlDependency_Callback_Args){
      .callback_data = args.callback_data, .error_code = code});
  return args.out_buffer;
}

static void a_control_dependency_holds_a_buffer_back(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = donate_and_resolve(upload_floats(where, FOUR(1, 2, 3, 4), 4), PJRT_Error_Code_OK);
  expect_four(buffer, FOUR(1, 2, 3, 4));
  expect_error(outcome_of(donate_and_resolve(buffer, PJRT_Error_Code_ABORTED)), ABORTED, "");
  assert_int_equal(bytes_in_use(where), 0);
  close_place(where);
}

static bool poison(place where, int launch_id) {
  return ASK(Device_PoisonExecution, poisoned, .device = where.device, .launch_id = launch_id,
             .error_code = PJRT_Error_Code_ABORTED, .error_message = "stop", .error_message_size = 4);
}

static void only_a_launch_that_has_not_begun_can_be_poisoned(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *input = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  PJRT_LoadedExecutable *executable = compile(where, doubling);
  lock(input, PJRT_Trivet_LockMode_Write);
  call calls[2];
  for (int i = 0; i < 2; i++) {
    calls[i] =
        (call){executable, {input}, .options = {.struct_size = sizeof calls[i].options, .launch_id = 7 + i}};
    expect_success(try_execute(&calls[i]));
  }
  assert_false(poison(place_of(where.client, 1), 7));
  assert_true(poison(where, 7));
  assert_false(poison(where, 7));
  expect_success(unlock(input));
  expect_error(outcome_of(calls[0].outputs[0]), ABORTED, "stop");
  expect_success(outcome_of(calls[1].outputs[0]));
  assert_false(poison(where, 8));
  destroy_buffer(input);
  destroy_executable(executable);
  close_place(where);
}

static void the_host_sets_its_own_events_once(void **state) {
  (void)state;
  PJRT_Event *event = ASK(Event_Create, event, .extension_start = NULL);
  assert_false(is_ready(event));
  expect_success(CALL(Event_Set, .event = event, .error_code = PJRT_Error_Code_ABORTED, .error_message = "no",
                      .error_message_size = 2));
  expect_error(CALL(Event_Set, .event = event), FAILED_PRECONDITION, "only once");
  expect_error(await_event(event), ABORTED, "no");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(work_waits_for_a_buffer_that_arrives_in_pieces),
      ON_BOTH(a_buffer_that_never_arrives_fails_its_users),
      ON_BOTH(literals_keep_their_layout_and_raw_bytes_are_packed),
      ON_BOTH(parts_of_a_buffer_are_read_now_or_later),
      ON_BOTH(an_alias_takes_the_contents_or_the_error_that_it_is_given),
      ON_BOTH(buffers_can_start_empty_or_failed),
      ON_BOTH(a_bitcast_takes_over_the_memory),
      ON_BOTH(a_bitcast_finds_two_nibbles_in_each_byte),
      ON_BOTH(a_control_dependency_holds_a_buffer_back),
      ON_BOTH(only_a_launch_that_has_not_begun_can_be_poisoned),
      cmocka_unit_test(the_host_sets_its_own_events_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
