// Sends and receives between a program and a C host.
#include "tests/c/support/pjrt_host.h"

#include <pthread.h>

// Sends its argument, and adds what it receives to it.
static const char exchange[] = "func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {\n"
                               "  %start = stablehlo.after_all : !stablehlo.token\n"
                               "  %sent = \"stablehlo.send\"(%a, %start) {is_host_transfer = true,\n"
                               "    channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>}\n"
                               "    : (tensor<4xf32>, !stablehlo.token) -> !stablehlo.token\n"
                               "  %b, %end = \"stablehlo.recv\"(%sent) {is_host_transfer = true,\n"
                               "    channel_handle = #stablehlo.channel_handle<handle = 6, type = 3>}\n"
                               "    : (!stablehlo.token) -> (tensor<4xf32>, !stablehlo.token)\n"
                               "  %sum = stablehlo.add %a, %b : tensor<4xf32>\n"
                               "  return %sum : tensor<4xf32>\n"
                               "}\n";

// The callbacks only leave what they get here; the test's own thread answers.
typedef struct {
  place where;
  call made;
  PJRT_SendCallbackInfo send;
  PJRT_RecvCallbackInfo receive;
  const char *complaint; // makes the send fail
  PJRT_Chunk sent;
  pthread_barrier_t has_stream;
  PJRT_CopyToDeviceStream *stream;
  int deleted_chunk_count;
} host;

static PJRT_Error *keep_chunk(PJRT_Chunk *chunk, PJRT_CallbackError *make_error, size_t total_bytes,
                              bool done, void *user_arg) {
  host *self = user_arg;
  self->sent = *chunk;
  const char *complaint = done && total_bytes == chunk->size ? self->complaint : "not in one piece";
  return complaint ? (*make_error)(PJRT_Error_Code_NOT_FOUND, complaint, strlen(complaint)) : NULL;
}

static void keep_stream(PJRT_CopyToDeviceStream *stream, void *user_arg) {
  host *self = user_arg;
  self->stream = stream;
  pthread_barrier_wait(&self->has_stream);
}

static void open_host(host *self, const char *devices) {
  place where = open_place(devices, NULL, NULL);
  *self = (host){.where = where,
                 .made = {.executable = compile(where, exchange),
                          .arguments = {upload_floats(where, FOUR(1, 2, 3, 4), 4)}},
                 .send = {5, self, keep_chunk},
                 .receive = {6, self, keep_stream}};
  pthread_barrier_init(&self->has_stream, NULL, 2);
}

static void start(host *self) {
  self->made.options = (PJRT_ExecuteOptions){.struct_size = sizeof(PJRT_ExecuteOptions),
                                             .send_callbacks = &(PJRT_SendCallbackInfo *){&self->send},
                                             .recv_callbacks = &(PJRT_RecvCallbackInfo *){&self->receive},
                                             .num_send_ops = 1,
                                             .num_recv_ops = 1};
  expect_success(try_execute(&self->made));
}

static PJRT_Error *outcome(const host *self) {
  return await_event(ASK(Buffer_ReadyEvent, event, .buffer = self->made.outputs[0]));
}

static void close_host(host *self) {
  if (self->sent.deleter)
    self->sent.deleter(self->sent.data, self->sent.deleter_arg);
  destroy_buffer(self->made.arguments[0]);
  destroy_buffer(self->made.outputs[0]);
  destroy_executable(self->made.executable);
  close_place(self->where);
  pthread_barrier_destroy(&self->has_stream);
}

static void count_deletion(void *data, void *user_arg) {
  (void)data;
  ((host *)user_arg)->deleted_chunk_count++;
}

static PJRT_Error *add_chunk(host *self, const float *values, size_t count) {
  PJRT_Chunk chunk = {(void *)values, count * sizeof(float), count_deletion, self};
  PJRT_CopyToDeviceStream_AddChunk_Args args =
      ARGS(CopyToDeviceStream_AddChunk, .stream = self->stream, .chunk = &chunk);
  PJRT_Error *error = GetPjrtApi()->PJRT_CopyToDeviceStream_AddChunk(&args);
  return error ? error : await_event(args.transfer_complete);
}

static void stream_is_filled_in_pieces_after_the_call(void **state) {
  host self;
  open_host(&self, *state);
  start(&self);
  pthread_barrier_wait(&self.has_stream);
  assert_int_equal(ASK(CopyToDeviceStream_TotalBytes, total_bytes, .stream = self.stream), 16);
  assert_int_equal(ASK(CopyToDeviceStream_GranuleSize, granule_size_in_bytes, .stream = self.stream), 1);
  expect_success(add_chunk(&self, FOUR(10, 0, 0, 0), 1));
  expect_error(add_chunk(&self, FOUR(0, 0, 0, 0), 4), INVALID_ARGUMENT, "room for 12");
  assert_int_equal(ASK(CopyToDeviceStream_CurrentBytes, current_bytes, .stream = self.stream), 4);
  expect_success(add_chunk(&self, FOUR(20, 30, 40, 0), 3));
  expect_four(self.made.outputs[0], FOUR(11, 22, 33, 44));

  // The stream and the chunk both outlast the run.
  expect_error(add_chunk(&self, FOUR(0, 0, 0, 0), 1), INVALID_ARGUMENT, "room for 0");
  expect_success(CALL(CopyToDeviceStream_Destroy, .stream = self.stream));
  assert_int_equal(self.deleted_chunk_count, 4);
  assert_int_equal(self.sent.size, 16);
  assert_memory_equal(self.sent.data, FOUR(1, 2, 3, 4), 16);
  close_host(&self);
}

static void abandoned_stream_fails_the_run(void **state) {
  host self;
  open_host(&self, *state);
  start(&self);
  pthread_barrier_wait(&self.has_stream);
  expect_success(add_chunk(&self, FOUR(10, 20, 0, 0), 2));
  expect_success(CALL(CopyToDeviceStream_Destroy, .stream = self.stream));
  expect_error(outcome(&self), ABORTED, "after 8 of its 16 bytes");
  close_host(&self);
}

static void error_of_a_send_fails_the_run(void **state) {
  host self;
  open_host(&self, *state);
  self.complaint = "nobody is listening";
  start(&self);
  expect_error(outcome(&self), NOT_FOUND, "nobody is listening");
  assert_null(self.stream);
  close_host(&self);
}

static void missing_callbacks_are_named(void **state) {
  host self;
  open_host(&self, *state);
  expect_success(try_execute(&self.made));
  expect_error(outcome(&self), INVALID_ARGUMENT, "set send_callbacks and recv_callbacks");
  destroy_buffer(self.made.outputs[0]);

  self.made.options = (PJRT_ExecuteOptions){.struct_size = sizeof(PJRT_ExecuteOptions), .num_send_ops = 1};
  expect_error(try_execute(&self.made), INVALID_ARGUMENT, "send_callbacks needs a row of 1");

  self.receive.channel_id = 7;
  start(&self);
  expect_error(outcome(&self), INVALID_ARGUMENT, "channel 6 has no callback");
  close_host(&self);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(stream_is_filled_in_pieces_after_the_call),
      ON_BOTH(abandoned_stream_fails_the_run),
      ON_BOTH(error_of_a_send_fails_the_run),
      ON_BOTH(missing_callbacks_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
