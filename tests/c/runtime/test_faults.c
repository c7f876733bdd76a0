// Fails each allocation and each OpenCL call in turn, from a client's creation to its end.
#include "tests/c/support/fault_trials.h"
#include "tests/c/support/grid_host.h"

enum { COUNT = 64 * 64 };

// Has a donation, a constant, a matmul, a loop and a reduction. Of n throughout, it makes 64 n n + 10.
static const char arithmetic[] =
    "!m = tensor<64x64xf32>\n!s = tensor<f32>\n"
    "func.func @main(%x: !m {tf.aliasing_output = 0 : i32}) -> !m {\n"
    "  %table = stablehlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>\n"
    "  %zero = stablehlo.constant dense<0.0> : !s\n"
    "  %one = stablehlo.constant dense<1.0> : !m\n"
    "  %sum = stablehlo.reduce(%table init: %zero) applies stablehlo.add across dimensions = [0]"
    " : (tensor<4xf32>, !s) -> !s\n"
    "  %square = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (!m, !m) -> !m\n"
    "  %r:2 = stablehlo.while(%i = %zero, %y = %square) : !s, !m cond {\n"
    "    %goes_on = stablehlo.compare LT, %i, %sum : (!s, !s) -> tensor<i1>\n"
    "    stablehlo.return %goes_on : tensor<i1>\n"
    "  } do {\n"
    "    %step = stablehlo.constant dense<1.0> : !s\n"
    "    %next = stablehlo.add %i, %step : !s\n"
    "    %raised = stablehlo.add %y, %one : !m\n"
    "    stablehlo.return %next, %raised : !s, !m\n"
    "  }\n"
    "  return %r#1 : !m\n}\n";

static const char sum_of_squares[] =
    "!m = tensor<64x64xf32>\nfunc.func @main(%x: !m) -> !m {\n"
    "  %square = stablehlo.multiply %x, %x : !m\n"
    "  %y = \"stablehlo.all_reduce\"(%square) " SUM " {" CHANNEL ALL "} : (!m) -> !m\n"
    "  return %y : !m\n}\n";

// Needs its first matmuls again at the end, and so six matrices at once. Each keeps 1/64 throughout.
#define MATMUL(result, a, b)                                                                                 \
  "%" #result " = stablehlo.dot_general %" #a ", %" #b ", contracting_dims = [1] x [0] : (!m, !m) -> !m\n"
static const char many_matmuls[] = "!m = tensor<64x64xf32>\nfunc.func @main(%x: !m) -> !m {\n" MATMUL(a, x, x)
    MATMUL(b, a, a) MATMUL(c, b, b) MATMUL(d, c, c) MATMUL(e, d, d) MATMUL(f, e, d) MATMUL(g, f, c)
        MATMUL(h, g, b) MATMUL(y, h, a) "return %y : !m }";

#define ENTRY_SUCCEEDS(own, name, args) succeeds(own, GetPjrtApi()->PJRT_##name(args))

static PJRT_Buffer *keep(session *own, PJRT_Buffer *buffer) {
  return own->buffers[own->buffer_count++] = buffer;
}

static PJRT_LoadedExecutable *keep_executable(session *own, PJRT_LoadedExecutable *executable) {
  return own->executables[own->executable_count++] = executable;
}

static void fill(float *values, float value) {
  for (int i = 0; i < COUNT; i++)
    values[i] = value;
}

// These give NULL after an error, and pass a NULL on.

static PJRT_Buffer *upload_filled(session *own, int device, float value) {
  static float values[COUNT];
  fill(values, value);
  PJRT_Buffer *buffer;
  PJRT_Error *error =
      try_upload(place_of(own->client, device),
                 ARGS(Client_BufferFromHostBuffer, .data = values, .type = PJRT_Buffer_Type_F32,
                      .dims = (int64_t[]){64, 64}, .num_dims = 2),
                 &buffer);
  if (buffer)
    keep(own, buffer);
  return succeeds(own, error) ? buffer : NULL;
}

static PJRT_LoadedExecutable *compile_text(session *own, const char *text) {
  PJRT_LoadedExecutable *executable;
  if (!succeeds(own, try_compile(place_of(own->client, 0), program_of(text), NULL, 0, &executable)))
    return NULL;
  return keep_executable(own, executable);
}

static PJRT_Buffer *execute_on(session *own, int device, PJRT_LoadedExecutable *executable, PJRT_Buffer *x) {
  call made = {.executable = executable, .arguments = {x}, .device = place_of(own->client, device).device};
  return executable && x && succeeds(own, try_execute(&made)) ? keep(own, made.outputs[0]) : NULL;
}

static PJRT_Buffer *copy_to(session *own, int device, PJRT_Buffer *buffer) {
  PJRT_Buffer_CopyToDevice_Args args =
      ARGS(Buffer_CopyToDevice, .buffer = buffer, .dst_device = place_of(own->client, device).device);
  return buffer && ENTRY_SUCCEEDS(own, Buffer_CopyToDevice, &args) ? keep(own, args.dst_buffer) : NULL;
}

static PJRT_Buffer *move_to(session *own, const char *kind, PJRT_Buffer *buffer) {
  PJRT_Buffer_CopyToMemory_Args args =
      ARGS(Buffer_CopyToMemory, .buffer = buffer, .dst_memory = memory_of(place_of(own->client, 0), kind));
  return buffer && ENTRY_SUCCEEDS(own, Buffer_CopyToMemory, &args) ? keep(own, args.dst_buffer) : NULL;
}

static void require_filled(const float *values, float expected) {
  for (int i = 0; i < COUNT; i++)
    if (values[i] != expected)
      give_up("A result is wrong, and there was no error");
}

static bool downloads_as(session *own, PJRT_Buffer *buffer, float expected) {
  static float values[COUNT];
  if (!buffer || !succeeds(own, try_download(buffer, values, sizeof values)))
    return false;
  require_filled(values, expected);
  return true;
}

static bool locks_as(session *own, PJRT_Buffer *buffer, float expected) {
  float *values;
  if (!buffer || !succeeds(own, try_lock(buffer, PJRT_Trivet_LockMode_Read, &values)))
    return false;
  require_filled(values, expected);
  return succeeds(own, unlock(buffer));
}

static bool compile_and_run(session *own) {
  PJRT_LoadedExecutable *executable = compile_text(own, arithmetic);
  return executable && downloads_as(own, execute_on(own, 0, executable, upload_filled(own, 0, 2)), 266);
}

static bool move_between_devices(session *own) {
  PJRT_Buffer *moved = copy_to(own, 2, copy_to(own, 1, upload_filled(own, 0, 3)));
  return locks_as(own, moved, 3) && downloads_as(own, copy_to(own, 0, moved), 3);
}

// A participant that fails must not leave the others waiting, which would end in DEADLINE_EXCEEDED.
static bool sum_over_devices(session *own) {
  PJRT_LoadedExecutable *executable;
  if (!succeeds(own, try_compile_on(own->client, sum_of_squares, assigned, &executable)))
    return false;
  keep_executable(own, executable);
  grid_call made = {.client = own->client};
  for (int participant = 0; participant < PARTICIPANTS; participant++)
    if (!(made.inputs[participant] = upload_filled(own, assigned[participant], (float)participant)))
      return false;
  if (!succeeds(own, try_start(&made, executable, 0, NULL)))
    return false;
  bool is_right = true;
  for (int participant = 0; participant < PARTICIPANTS; participant++) {
    is_right &= succeeds(own, await_event(made.done[participant]));
    is_right &= downloads_as(own, keep(own, made.outputs[participant]), 0 + 1 + 4 + 9);
  }
  return is_right;
}

static bool upload_in_pieces(session *own) {
  static float values[COUNT];
  fill(values, 5);
  PJRT_ShapeSpec shape = {.dims = (int64_t[]){64, 64}, .num_dims = 2, .element_type = PJRT_Buffer_Type_F32};
  PJRT_Client_CreateBuffersForAsyncHostToDevice_Args made =
      ARGS(Client_CreateBuffersForAsyncHostToDevice, .client = own->client, .shape_specs = &shape,
           .num_shape_specs = 1, .memory = memory_of(place_of(own->client, 0), "device"));
  if (!ENTRY_SUCCEEDS(own, Client_CreateBuffersForAsyncHostToDevice, &made))
    return false;
  PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer_Args retrieved =
      ARGS(AsyncHostToDeviceTransferManager_RetrieveBuffer, .transfer_manager = made.transfer_manager);
  bool is_going = ENTRY_SUCCEEDS(own, AsyncHostToDeviceTransferManager_RetrieveBuffer, &retrieved) &&
                  keep(own, retrieved.buffer_out);
  for (int64_t half = 0, bytes = sizeof values / 2; is_going && half < 2; half++) {
    PJRT_AsyncHostToDeviceTransferManager_TransferData_Args piece =
        ARGS(AsyncHostToDeviceTransferManager_TransferData, .transfer_manager = made.transfer_manager,
             .data = values, .offset = half * bytes, .transfer_size = bytes, .is_last_transfer = half == 1);
    is_going = ENTRY_SUCCEEDS(own, AsyncHostToDeviceTransferManager_TransferData, &piece) &&
               succeeds(own, await_event(piece.done_with_h2d_transfer));
  }
  succeeds(own, CALL(AsyncHostToDeviceTransferManager_Destroy, .transfer_manager = made.transfer_manager));
  return is_going &&
         downloads_as(own, move_to(own, "unpinned_host", move_to(own, "pinned_host", retrieved.buffer_out)),
                      5);
}

static PJRT_LoadedExecutable *save_and_load(session *own, PJRT_Executable *executable) {
  PJRT_Executable_Serialize_Args file = ARGS(Executable_Serialize, .executable = executable);
  if (!ENTRY_SUCCEEDS(own, Executable_Serialize, &file))
    return NULL;
  PJRT_Executable_DeserializeAndLoad_Args args = ARGS(
      Executable_DeserializeAndLoad, .client = own->client, .serialized_executable = file.serialized_bytes,
      .serialized_executable_size = file.serialized_bytes_size);
  bool is_loaded = ENTRY_SUCCEEDS(own, Executable_DeserializeAndLoad, &args);
  file.serialized_executable_deleter(file.serialized_executable);
  return is_loaded ? keep_executable(own, args.loaded_executable) : NULL;
}

static bool run_after_serializing(session *own) {
  PJRT_LoadedExecutable_GetExecutable_Args args =
      ARGS(LoadedExecutable_GetExecutable, .loaded_executable = compile_text(own, arithmetic));
  if (!args.loaded_executable || !ENTRY_SUCCEEDS(own, LoadedExecutable_GetExecutable, &args))
    return false;
  PJRT_LoadedExecutable *loaded = save_and_load(own, args.executable);
  succeeds(own, CALL(Executable_Destroy, .executable = args.executable));
  return loaded && downloads_as(own, execute_on(own, 1, loaded, upload_filled(own, 1, 2)), 266);
}

static bool run_beyond_memory(session *own) {
  PJRT_LoadedExecutable *executable = compile_text(own, many_matmuls);
  return executable &&
         downloads_as(own, execute_on(own, 0, executable, upload_filled(own, 0, 1.0F / 64)), 1.0F / 64);
}

#define SCENARIO(work, devices, option, value)                                                               \
  {                                                                                                          \
#work " on " devices " with " value, every_fault_is_survived, NULL, NULL, &(scenario) {                  \
      devices, option, value, work                                                                           \
    }                                                                                                        \
  }

int main(int count, char **words) {
  const struct CMUnitTest tests[] = {
      SCENARIO(compile_and_run, "cpu", "cpu_compiler", "auto"),
      SCENARIO(compile_and_run, "cpu", "cpu_compiler", "llvm"),
      SCENARIO(compile_and_run, "opencl:0", "opencl_schedule", "gpu"),
      SCENARIO(move_between_devices, "cpu,opencl:0*2", "threads", "2"),
      SCENARIO(upload_in_pieces, "cpu", "threads", "2"),
      SCENARIO(upload_in_pieces, "opencl:0", "opencl_schedule", "cpu"),
      SCENARIO(run_after_serializing, "cpu:2", "cpu_compiler", "auto"),
      SCENARIO(run_beyond_memory, "opencl:0", "memory_limit", "80K"),
      SCENARIO(sum_over_devices, "cpu:4", "threads", "2"),
      SCENARIO(sum_over_devices, "opencl:0*4", "opencl_schedule", "cpu"),
      SCENARIO(sum_over_devices, "cpu:2,opencl:0*2", "opencl_schedule", "cpu"),
  };
  if (count > 1)
    cmocka_set_test_filter(words[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
