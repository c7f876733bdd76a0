// The three memories of a device, borrowed buffers, and what an allocator reports.
#include "opencl/loader.h"
#include "tests/c/support/pjrt_host.h"

enum { MANY = 4096 };

static const char *const kinds[] = {"device", "pinned_host", "unpinned_host"};
static const int64_t four[] = {4};
static const char doubling_in_place[] =
    "func.func @main(%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}) -> tensor<4xf32> {\n"
    "  %y = stablehlo.add %x, %x : tensor<4xf32>\n"
    "  return %y : tensor<4xf32>\n}";

static PJRT_Buffer *move_to(PJRT_Buffer *buffer, PJRT_Memory *memory) {
  PJRT_Buffer *copy = ASK(Buffer_CopyToMemory, dst_buffer, .buffer = buffer, .dst_memory = memory);
  assert_ptr_equal(ASK(Buffer_Memory, memory, .buffer = copy), memory);
  destroy_buffer(buffer);
  return copy;
}

static void buffers_move_between_any_two_memories(void **state) {
  place places[2] = {open_place(*state, NULL, NULL)};
  places[1] = place_of(places[0].client, 1);
  assert_int_equal(ASK(Client_AddressableMemories, num_addressable_memories, .client = places[0].client), 6);
  PJRT_Buffer *buffer = upload_floats(places[0], FOUR(1, 2, 3, 4), 4);
  for (int from = 0; from < 3; from++) {
    for (int to = 0; to < 6; to++) {
      buffer = move_to(move_to(buffer, memory_of(places[0], kinds[from])),
                       memory_of(places[to / 3], kinds[to % 3]));
      expect_four(buffer, FOUR(1, 2, 3, 4));
      assert_int_equal(bytes_in_use(places[to / 3]), to % 3 ? 0 : 16);
      assert_true(to % 3 == 0 || ASK(Buffer_IsOnCpu, is_on_cpu, .buffer = buffer));
    }
  }
  destroy_buffer(buffer);
  close_place(places[0]);
}

static void a_program_takes_and_gives_arrays_on_the_host(void **state) {
  static const char program[] =
      "func.func @main(%x: tensor<4xf32> {mhlo.memory_kind = \"pinned_host\", tf.aliasing_output = 0 : "
      "i32},\n"
      "                %y: tensor<4xf32>) -> (tensor<4xf32> {mhlo.memory_kind = \"pinned_host\"}) {\n"
      "  %z = stablehlo.add %x, %y : tensor<4xf32>\n"
      "  return %z : tensor<4xf32>\n}";
  place where = open_place(*state, NULL, NULL);
  PJRT_Memory *pinned = memory_of(where, "pinned_host");
  PJRT_Buffer *y = upload_floats(where, FOUR(10, 20, 30, 40), 4);
  call made = {.executable = compile(where, program)};
  for (int kind = 0; kind < 3; kind++) {
    made.arguments[0] = move_to(upload_floats(where, FOUR(1, 2, 3, 4), 4), memory_of(where, kinds[kind]));
    made.arguments[1] = y;
    void *donated = ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = made.arguments[0]);
    expect_success(try_execute(&made));
    expect_four(made.outputs[0], FOUR(11, 22, 33, 44));
    assert_ptr_equal(ASK(Buffer_Memory, memory, .buffer = made.outputs[0]), pinned);
    assert_true((ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = made.outputs[0]) ==
                 donated) == (kind == 1));
    destroy_buffer(made.arguments[0]);
    destroy_buffer(made.outputs[0]);
  }
  destroy_buffer(y);
  destroy_executable(made.executable);
  close_place(where);
}

static PJRT_Client_BufferFromHostBuffer_Args borrow(place where, const float *values,
                                                    PJRT_HostBufferSemantics semantics) {
  static const int64_t many[] = {MANY};
  PJRT_Client_BufferFromHostBuffer_Args args =
      ARGS(Client_BufferFromHostBuffer, .client = where.client, .memory = memory_of(where, "unpinned_host"),
           .data = values, .type = PJRT_Buffer_Type_F32, .dims = many, .num_dims = 1,
           .host_buffer_semantics = semantics);
  expect_success(GetPjrtApi()->PJRT_Client_BufferFromHostBuffer(&args));
  return args;
}

// Gives whether the buffer began in the host's array.
static bool borrow_and_write(place where, float *values, PJRT_HostBufferSemantics semantics) {
  values[0] = 1;
  PJRT_Client_BufferFromHostBuffer_Args borrowed = borrow(where, values, semantics);
  bool is_shared =
      ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = borrowed.buffer) == values;
  float *locked = lock(borrowed.buffer, PJRT_Trivet_LockMode_Write);
  assert_true(locked[0]++ == 1);
  expect_success(CALL(Buffer_Delete, .buffer = borrowed.buffer));
  assert_true(is_ready(borrowed.done_with_host_buffer) != is_shared);
  expect_success(unlock(borrowed.buffer));
  assert_true(is_ready(borrowed.done_with_host_buffer));
  expect_success(await_event(borrowed.done_with_host_buffer));
  destroy_buffer(borrowed.buffer);
  return is_shared;
}

static void an_upload_shares_the_array_only_where_it_may(void **state) {
  static _Alignas(64) float values[MANY + 1];
  place where = open_place(*state, NULL, NULL);
  assert_false(borrow_and_write(where, values, PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes));
  assert_false(borrow_and_write(where, values + 1, PJRT_HostBufferSemantics_kMutableZeroCopy));
  assert_true(borrow_and_write(where, values, PJRT_HostBufferSemantics_kImmutableZeroCopy));
  assert_true(values[0] == 1);
  assert_true(borrow_and_write(where, values, PJRT_HostBufferSemantics_kMutableZeroCopy));
  assert_true(values[0] == 2);
  close_place(where);
}

typedef struct {
  PJRT_Buffer *bystander;
  int count;
} returns;

// It calls PJRT, which would hang if the client's mutex were held.
static void count_return(void *memory, void *context) {
  returns *seen = context;
  (void)memory;
  seen->count += !CALL(Buffer_IsDeleted, .buffer = seen->bystander);
}

static PJRT_Client_CreateViewOfDeviceBuffer_Args view_of(place where, void *memory) {
  return ARGS(Client_CreateViewOfDeviceBuffer, .client = where.client, .device = where.device,
              .device_buffer_ptr = memory, .dims = four, .num_dims = 1, .element_type = PJRT_Buffer_Type_F32);
}

static PJRT_Error *try_view(PJRT_Client_CreateViewOfDeviceBuffer_Args args) {
  return GetPjrtApi()->PJRT_Client_CreateViewOfDeviceBuffer(&args);
}

// The memory is another buffer's, so that one test serves for addresses and for cl_mems.
static void donating_a_view_leaves_the_hosts_memory_alone(void **state) {
  place where = open_place(*state, NULL, NULL);
  returns seen = {upload_floats(where, FOUR(1, 2, 3, 4), 4), 0};
  PJRT_Client_CreateViewOfDeviceBuffer_Args view =
      view_of(where, ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = seen.bystander));
  view.on_delete_callback = count_return;
  view.on_delete_callback_arg = &seen;
  expect_success(GetPjrtApi()->PJRT_Client_CreateViewOfDeviceBuffer(&view));
  assert_int_equal(bytes_in_use(where), 32);
  assert_int_equal(seen.count, 0);

  call made = {.executable = compile(where, doubling_in_place), .arguments = {view.buffer}};
  expect_success(try_execute(&made));
  expect_four(made.outputs[0], FOUR(2, 4, 6, 8));
  expect_four(seen.bystander, FOUR(1, 2, 3, 4));
  destroy_buffer(view.buffer);
  assert_int_equal(seen.count, 1);
  assert_int_equal(bytes_in_use(where), 32);
  destroy_buffer(made.outputs[0]);
  destroy_buffer(seen.bystander);
  destroy_executable(made.executable);
  close_place(where);
}

static void expect_refusal(place where, const tv_opencl_api *cl, cl_context context, cl_mem_flags flags,
                           size_t size, const char *words) {
  cl_mem memory = cl->CreateBuffer(context, flags, size, NULL, NULL);
  expect_error(try_view(view_of(where, memory)), INVALID_ARGUMENT, words);
  cl->ReleaseMemObject(memory);
}

static void unfit_memory_is_refused(void **state) {
  (void)state;
  static _Alignas(64) float values[5];
  place cpu = open_place("cpu,opencl:0", NULL, NULL), opencl = place_of(cpu.client, 1);
  expect_error(try_view(view_of(cpu, values + 1)), INVALID_ARGUMENT, "is not aligned to 64");
  expect_error(try_view(view_of(opencl, NULL)), INVALID_ARGUMENT, "is NULL");
  PJRT_Trivet_Device_OpenCL_Args objects = ARGS(Trivet_Device_OpenCL, .device = cpu.device);
  expect_error(extension()->PJRT_Trivet_Device_OpenCL(&objects), INVALID_ARGUMENT, "not an OpenCL device");
  objects.device = opencl.device;
  expect_success(extension()->PJRT_Trivet_Device_OpenCL(&objects));

  tv_opencl_api cl;
  assert_null(tv_opencl_open_loader("libOpenCL.so.1", &cl));
  cl_device_id id = objects.device_id;
  cl_context other = cl.CreateContext(NULL, 1, &id, NULL, NULL, NULL);
  expect_refusal(opencl, &cl, other, CL_MEM_READ_WRITE, 16, "another context");
  expect_refusal(opencl, &cl, objects.context, CL_MEM_READ_WRITE, 15, "has 15 bytes");
  expect_refusal(opencl, &cl, objects.context, CL_MEM_WRITE_ONLY, 16, "CL_MEM_READ_WRITE");
  cl.ReleaseContext(other);
  close_place(cpu);
}

static void a_view_waits_for_the_hosts_queue(void **state) {
  (void)state;
  static const float values[] = {5, 6, 7, 8};
  place where = open_place("opencl:0", NULL, NULL);
  PJRT_Trivet_Device_OpenCL_Args objects = ARGS(Trivet_Device_OpenCL, .device = where.device);
  expect_success(extension()->PJRT_Trivet_Device_OpenCL(&objects));
  tv_opencl_api cl;
  assert_null(tv_opencl_open_loader("libOpenCL.so.1", &cl));
  cl_command_queue queue = cl.CreateCommandQueue(objects.context, objects.device_id, 0, NULL);
  cl_mem memory = cl.CreateBuffer(objects.context, CL_MEM_READ_ONLY, sizeof values, NULL, NULL);
  assert_int_equal(cl.EnqueueWriteBuffer(queue, memory, CL_FALSE, 0, sizeof values, values, 0, NULL, NULL),
                   0);
  PJRT_Client_CreateViewOfDeviceBuffer_Args view = view_of(where, memory);
  view.stream = (intptr_t)queue;
  expect_success(GetPjrtApi()->PJRT_Client_CreateViewOfDeviceBuffer(&view));
  cl.ReleaseMemObject(memory); // the view has a reference of its own
  expect_four(view.buffer, values);
  destroy_buffer(view.buffer);
  cl.ReleaseCommandQueue(queue);
  close_place(where);
}

static void exhaustion_names_the_largest_buffers(void **state) {
  static const float zeros[MANY];
  place where = open_place(*state, "memory_limit", "20K");
  PJRT_Buffer *small = upload_floats(where, zeros, 16), *large = upload_floats(where, zeros, MANY), *refused;
  assert_int_equal(ASK(Device_MemoryStats, largest_free_block_bytes, .device = where.device), 4096 - 64);
  expect_error(try_upload_floats(where, zeros, 2000, &refused), RESOURCE_EXHAUSTED,
               "The largest buffers in use are f32[4096] (16384 bytes), f32[16] (64 bytes)");
  large = move_to(large, memory_of(where, "pinned_host"));
  expect_success(await_event(ASK(Buffer_ReadyEvent, event, .buffer = large)));
  expect_success(CALL(Device_ClearMemoryStats, .device = where.device));
  assert_int_equal(ASK(Device_MemoryStats, peak_bytes_in_use, .device = where.device), 64);
  destroy_buffer(upload_floats(where, zeros, 2000));
  destroy_buffer(small);
  destroy_buffer(large);
  close_place(where);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(buffers_move_between_any_two_memories),
      ON_BOTH(a_program_takes_and_gives_arrays_on_the_host),
      ON_BOTH(an_upload_shares_the_array_only_where_it_may),
      ON_BOTH(donating_a_view_leaves_the_hosts_memory_alone),
      cmocka_unit_test(unfit_memory_is_refused),
      cmocka_unit_test(a_view_waits_for_the_hosts_queue),
      ON_BOTH(exhaustion_names_the_largest_buffers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
