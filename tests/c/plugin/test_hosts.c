// The calls and programs of GoMLX, ZML and EXLA, as their sources make them. Each leaves other fields empty
// than JAX does, and GoMLX prints StableHLO with a printer of its own.
#include "base/protobuf.h"
#include "tests/c/support/pjrt_host.h"

// Hosts leave these in fields that a plugin has no reason to read, such as the address of an empty list.
#define WILD(type) ((type *)(uintptr_t)8) // NOLINT(performance-no-int-to-ptr)

static const int64_t minor_to_major[] = {1, 0};

static PJRT_Client *client_with(PJRT_NamedValue option) {
  option.struct_size = sizeof option;
  option.name_size = strlen(option.name);
  option.value_size = 1;
  PJRT_Client *client;
  expect_success(tv_pjrt_create_client(
      GetPjrtApi(), (PJRT_NamedValue[]){option, tv_text_option("devices", "cpu")}, 2, &client));
  return client;
}

static PJRT_Buffer_MemoryLayout row_major(size_t rank) {
  return (PJRT_Buffer_MemoryLayout){
      .struct_size = sizeof(PJRT_Buffer_MemoryLayout),
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled,
      .tiled = {.minor_to_major = rank ? &minor_to_major[2 - rank] : WILD(int64_t),
                .minor_to_major_size = rank,
                .tile_dims = WILD(int64_t),
                .tile_dim_sizes = WILD(size_t)}};
}

typedef struct {
  PJRT_Client *client;
  const char *program;
  int partitions; // on devices 0 and up, by Shardy; 0 for a portable executable
  tv_arena arena;
  PJRT_LoadedExecutable *executable;
} compilation;

// The numbers are those of the fields in CompileOptionsProto and the messages within it.
static tv_status *compile_with_options(void *context) {
  compilation *job = context;
  tv_text options = {.arena = &job->arena}, build = options, assignment = options;
  tv_append_proto_integer(&build, 1, -1);
  tv_append_proto_integer(&build, 4, 1);
  tv_append_proto_integer(&build, 5, job->partitions ? job->partitions : 1);
  if (job->partitions) {
    tv_append_proto_integer(&build, 6, true);
    tv_append_proto_integer(&build, 19, true);
    tv_append_proto_integer(&assignment, 1, 1);
    tv_append_proto_integer(&assignment, 2, job->partitions);
    for (int id = 0; id < job->partitions; id++)
      tv_append_proto_bytes(&assignment, 3, (const char[]){0x0a, 1, (char)id}, 3);
    tv_append_proto_message(&build, 9, &assignment);
  }
  tv_append_proto_message(&options, 3, &build);
  tv_append_proto_integer(&options, 4, !job->partitions);
  PJRT_Program program = program_of(job->program);
  return tv_pjrt_status(GetPjrtApi(), tv_pjrt_compile(GetPjrtApi(), job->client, &program, options.data,
                                                      options.length, &job->executable));
}

static PJRT_LoadedExecutable *compile_for(PJRT_Client *client, const char *program, int partitions) {
  compilation job = {client, program, partitions, {0}, NULL};
  tv_status *status = tv_arena_run(&job.arena, compile_with_options, &job);
  tv_arena_clear(&job.arena);
  if (status)
    fail_msg("%s", tv_status_message(status));
  return job.executable;
}

// Ops are in the generic form, lists may be empty, regions use names again, and `stablehlo.return` ends a
// function.
static const char gomlx_program[] =
    "module @layer {\n"
    "  func.func @halve(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {\n"
    "    %0 = \"stablehlo.constant\"() { value = dense<5.0e-01> : tensor<f32> } : () -> tensor<f32>\n"
    "    %1 = \"stablehlo.broadcast_in_dim\"(%0) { broadcast_dimensions = array<i64> } : (tensor<f32>) -> "
    "tensor<2x2xf32>\n"
    "    %2 = \"stablehlo.multiply\"(%x, %1) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>\n"
    "    \"stablehlo.return\"(%2) : (tensor<2x2xf32>) -> ()\n"
    "  }\n\n"
    "  func.func @main(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<f32>) {\n"
    "    %1 = \"stablehlo.convert\"(%x) : (tensor<2x2xf32>) -> tensor<2x2xbf16>\n"
    "    %2 = \"stablehlo.dot_general\"(%1, %1) {\n"
    "      algorithm = #stablehlo.dot_algorithm<\n  lhs_precision_type = f32,\n  rhs_precision_type = f32,\n"
    "  accumulation_type = f32,\n  lhs_component_count = 1,\n  rhs_component_count = 1,\n"
    "  num_primitive_operations = 1,\n  allow_imprecise_accumulation = false>,\n"
    "      dot_dimension_numbers = #stablehlo.dot<\n  lhs_batching_dimensions = [],\n"
    "  rhs_batching_dimensions = [],\n  lhs_contracting_dimensions = [1],\n"
    "  rhs_contracting_dimensions = [0]\n>,\n"
    "      precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]\n"
    "    } : (tensor<2x2xbf16>, tensor<2x2xbf16>) -> tensor<2x2xf32>\n"
    "    %3 = \"func.call\"(%2) { callee = @halve } : (tensor<2x2xf32>) -> tensor<2x2xf32>\n"
    "    %4 = \"stablehlo.constant\"() { value = dense<0xff800000> : tensor<f32> } : () -> tensor<f32>\n"
    "    %5 = \"stablehlo.reduce\"(%3, %4) ({\n"
    "      ^reductionFn(%lhs: tensor<f32>, %rhs: tensor<f32>) :\n"
    "          %0 = \"stablehlo.maximum\"(%lhs, %rhs) : (tensor<f32>, tensor<f32>) -> tensor<f32>\n"
    "          \"stablehlo.return\"(%0) : (tensor<f32>) -> ()\n"
    "    }) { dimensions = array<i64: 0, 1> } : (tensor<2x2xf32>, tensor<f32>) -> tensor<f32>\n"
    "    %7 = \"stablehlo.sort\"(%3) ({\n"
    "      ^comparator(%lhs: tensor<f32>, %rhs: tensor<f32>) :\n"
    "          %6 = \"stablehlo.compare\"(%lhs, %rhs) {\n"
    "            compare_type = #stablehlo<comparison_type FLOAT>,\n"
    "            comparison_direction = #stablehlo<comparison_direction GT>\n"
    "          } : (tensor<f32>, tensor<f32>) -> tensor<i1>\n"
    "          \"stablehlo.return\"(%6) : (tensor<i1>) -> ()\n"
    "    }) {\n      dimension = 1 : i64,\n      is_stable = true\n    } : (tensor<2x2xf32>) -> "
    "tensor<2x2xf32>\n"
    "    \"stablehlo.return\"(%7, %5) : (tensor<2x2xf32>, tensor<f32>) -> ()\n"
    "  }\n}\n";

// GoMLX gives the tiled layout no size, and leaves the extension of its Event_Destroy uninitialized.
static void gomlx_download(PJRT_Buffer *buffer, float *out_values, size_t size) {
  PJRT_Buffer_MemoryLayout layout = row_major(ASK(Buffer_Dimensions, num_dims, .buffer = buffer));
  PJRT_Event *event = ASK(Buffer_ToHostBuffer, event, .src = buffer, .host_layout = &layout,
                          .dst = out_values, .dst_size = size);
  expect_success(CALL(Event_Await, .event = event));
  expect_success(CALL(Event_Destroy, .extension_start = WILD(PJRT_Extension_Base), .event = event));
}

static int deleted_views;

static void count_deleted_view(void *data, void *argument) {
  deleted_views += data && !argument;
}

static void gomlx_runs_a_portable_executable_on_shared_buffers(void **state) {
  (void)state;
  place where =
      place_of(client_with((PJRT_NamedValue){.name = "preallocate", .type = PJRT_NamedValue_kBool}), 0);
  PJRT_LoadedExecutable *executable = compile_for(where.client, gomlx_program, 0);
  _Alignas(64) float shared[4] = {0};
  PJRT_Buffer *input =
      ASK(Client_CreateViewOfDeviceBuffer, buffer, .client = where.client, .device_buffer_ptr = shared,
          .element_type = PJRT_Buffer_Type_F32, .dims = (const int64_t[]){2, 2}, .num_dims = 2,
          .device = where.device, .on_delete_callback = count_deleted_view);
  assert_ptr_equal(ASK(Buffer_UnsafePointer, buffer_pointer, .buffer = input), shared);
  for (int scale = 1; scale <= 2; scale++) {
    float s = (float)scale, square = s * s, sorted[4], largest;
    memcpy(shared, FOUR(s, 2 * s, 3 * s, 4 * s), sizeof shared);
    PJRT_ExecuteOptions options = {.struct_size = sizeof options,
                                   .non_donatable_input_indices = (const int64_t[]){0},
                                   .num_non_donatable_input_indices = 1};
    PJRT_Buffer *outputs[2];
    PJRT_Event *done;
    expect_success(CALL(LoadedExecutable_Execute, .executable = executable, .options = &options,
                        .argument_lists = &(PJRT_Buffer *const *){&input}, .num_devices = 1, .num_args = 1,
                        .output_lists = &(PJRT_Buffer **){outputs}, .device_complete_events = &done,
                        .execute_device = where.device));
    expect_success(await_event(done));
    gomlx_download(outputs[0], sorted, sizeof sorted);
    gomlx_download(outputs[1], &largest, sizeof largest);
    assert_memory_equal(sorted, FOUR(5 * square, 3.5F * square, 11 * square, 7.5F * square), sizeof sorted);
    assert_true(largest == 11 * square);
    destroy_buffer(outputs[0]);
    destroy_buffer(outputs[1]);
  }
  destroy_buffer(input);
  destroy_executable(executable);
  close_place(where);
  assert_int_equal(deleted_views, 1);
}

// ZML partitions every program, by default over four CPU devices. It sends this as bytecode.
static const char zml_program[] =
    "module @forward attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {\n"
    "  sdy.mesh @replicated = <[\"bus\"=4]>\n"
    "  sdy.mesh @model = <[\"bus\"=4]>\n"
    "  func.func @main(%w: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@model, [{}, {\"bus\"}]>},\n"
    "                  %s: tensor<f32> {sdy.sharding = #sdy.sharding<@replicated, []>},\n"
    "                  %cache: tensor<4xf32> {sdy.sharding = #sdy.sharding<@replicated, [{}]>, "
    "tf.aliasing_output = 0 : i32})\n"
    "      -> (tensor<4xf32> {sdy.sharding = #sdy.sharding<@replicated, [{}]>}) {\n"
    "    %y = stablehlo.reduce(%w init: %s) applies stablehlo.maximum across dimensions = [1] : "
    "(tensor<4x4xf32>, tensor<f32>) -> tensor<4xf32>\n"
    "    %zero = stablehlo.constant dense<0> : tensor<i32>\n"
    "    %new = stablehlo.dynamic_update_slice %cache, %y, %zero : (tensor<4xf32>, tensor<4xf32>, "
    "tensor<i32>) -> "
    "tensor<4xf32>\n"
    "    return %new : tensor<4xf32>\n  }\n}";

// It names a memory and no device, and destroys the event at once.
static PJRT_Buffer *zml_upload(place where, const float *data, const int64_t *dims, const int64_t *strides,
                               size_t rank) {
  PJRT_Buffer_MemoryLayout layout = row_major(rank);
  PJRT_Client_BufferFromHostBuffer_Args args =
      ARGS(Client_BufferFromHostBuffer, .client = where.client, .data = data, .type = PJRT_Buffer_Type_F32,
           .dims = dims, .num_dims = rank, .byte_strides = strides, .num_byte_strides = rank,
           .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
           .memory = ASK(Device_DefaultMemory, memory, .device = where.device), .device_layout = &layout);
  expect_success(GetPjrtApi()->PJRT_Client_BufferFromHostBuffer(&args));
  expect_success(CALL(Event_Destroy, .event = args.done_with_host_buffer));
  return args.buffer;
}

static void zml_runs_a_partitioned_program_on_four_devices(void **state) {
  (void)state;
  enum { DEVICES = 4, ARGUMENTS = 3 };
  PJRT_Client *client = client_with(
      (PJRT_NamedValue){.name = "cpu_device_count", .type = PJRT_NamedValue_kInt64, .int64_value = DEVICES});
  assert_int_equal(ASK(Client_AddressableDevices, num_addressable_devices, .client = client), DEVICES);
  PJRT_LoadedExecutable *executable = compile_for(client, zml_program, DEVICES);
  static const float weights[4][DEVICES] = {{9, 1, 2, 3}, {1, 8, 2, 3}, {1, 2, 3, 7}, {1, 2, 3, 4}},
                     least = 5;
  PJRT_Buffer *arguments[DEVICES][ARGUMENTS], *outputs[DEVICES], **output_lists[DEVICES];
  PJRT_Buffer *const *argument_lists[DEVICES];
  for (int id = 0; id < DEVICES; id++) {
    place where = place_of(client, id);
    // Where it stands in for a CPU, ZML takes a device's first memory for every kind.
    PJRT_Memory *memory = ASK(Device_AddressableMemories, memories, .device = where.device)[0];
    assert_ptr_equal(memory, ASK(Device_DefaultMemory, memory, .device = where.device));
    PJRT_Buffer_MemoryLayout layout = row_major(1);
    arguments[id][0] =
        zml_upload(where, &weights[0][id], (const int64_t[]){4, 1}, (const int64_t[]){16, 4}, 2);
    arguments[id][1] = zml_upload(where, &least, WILD(int64_t), WILD(int64_t), 0);
    arguments[id][2] =
        ASK(Client_CreateUninitializedBuffer, buffer, .client = client, .shape_dims = (const int64_t[]){4},
            .shape_num_dims = 1, .shape_element_type = PJRT_Buffer_Type_F32, .shape_layout = &layout,
            .memory = memory);
    argument_lists[id] = arguments[id];
    output_lists[id] = &outputs[id];
  }
  PJRT_ExecuteOptions options = {.struct_size = sizeof options,
                                 .non_donatable_input_indices = WILD(int64_t),
                                 .context = ASK(ExecuteContext_Create, context, )};
  expect_success(CALL(LoadedExecutable_Execute, .executable = executable, .options = &options,
                      .argument_lists = argument_lists, .num_devices = DEVICES, .num_args = ARGUMENTS,
                      .output_lists = output_lists));
  for (int id = 0; id < DEVICES; id++) {
    expect_four(outputs[id], FOUR(9, 8, 7, 5));
    assert_true(is_deleted(arguments[id][2]));
    destroy_buffer(outputs[id]);
    for (int i = 0; i < ARGUMENTS; i++)
      destroy_buffer(arguments[id][i]);
  }
  expect_success(CALL(ExecuteContext_Destroy, .context = options.context));
  destroy_executable(executable);
  close_place(place_of(client, 0));
}

// EXLA goes through XLA's client for the C API. It compiles a portable executable, caches it on disk, and
// lends its binaries, which have no particular alignment.
static void exla_runs_a_stored_executable_on_lent_memory(void **state) {
  static const char program[] = "func.func public @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
                                "  %token = stablehlo.create_token : !stablehlo.token\n"
                                "  %y = stablehlo.multiply %x, %x : tensor<4xf32>\n"
                                "  return %y : tensor<4xf32>\n}";
  place where = place_of(open_place(*state, NULL, NULL).client, 1);
  PJRT_LoadedExecutable *compiled = compile_for(where.client, program, 0);
  assert_true(ASK(LoadedExecutable_Fingerprint, executable_fingerprint_size, .executable = compiled) > 0);
  PJRT_Executable_Serialize_Args stored =
      ARGS(Executable_Serialize,
           .executable = ASK(LoadedExecutable_GetExecutable, executable, .loaded_executable = compiled));
  expect_success(GetPjrtApi()->PJRT_Executable_Serialize(&stored));
  call run = {.executable = ASK(Executable_DeserializeAndLoad, loaded_executable, .client = where.client,
                                .serialized_executable = stored.serialized_bytes,
                                .serialized_executable_size = stored.serialized_bytes_size),
              .device = where.device};
  stored.serialized_executable_deleter(stored.serialized_executable);
  expect_success(CALL(Executable_Destroy, .executable = (PJRT_Executable *)stored.executable));
  destroy_executable(compiled);

  int assignment = -1;
  expect_success(CALL(Client_DefaultDeviceAssignment, .client = where.client, .num_replicas = 1,
                      .num_partitions = 1, .default_assignment_size = 1, .default_assignment = &assignment));
  assert_int_equal(assignment, 0);
  _Alignas(64) char binary[1 + sizeof(float[4])];
  memcpy(binary + 1, FOUR(1, 2, 3, 4), sizeof(float[4]));
  PJRT_Client_BufferFromHostBuffer_Args upload = ARGS(
      Client_BufferFromHostBuffer, .client = where.client, .data = binary + 1, .type = PJRT_Buffer_Type_F32,
      .dims = (const int64_t[]){4}, .num_dims = 1, .byte_strides = (const int64_t[]){4},
      .num_byte_strides = 1, .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableZeroCopy,
      .memory = ASK(Device_DefaultMemory, memory, .device = where.device));
  expect_success(GetPjrtApi()->PJRT_Client_BufferFromHostBuffer(&upload));
  run.arguments[0] = upload.buffer;
  expect_success(try_execute(&run));
  destroy_buffer(upload.buffer);
  expect_success(await_event(upload.done_with_host_buffer));
  memset(binary, 0, sizeof binary);
  assert_ptr_equal(ASK(Buffer_Device, device, .buffer = run.outputs[0]), where.device);
  expect_four(run.outputs[0], FOUR(1, 4, 9, 16));
  destroy_buffer(run.outputs[0]);
  destroy_executable(run.executable);
  close_place(where);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(gomlx_runs_a_portable_executable_on_shared_buffers),
      cmocka_unit_test(zml_runs_a_partitioned_program_on_four_devices),
      ON_BOTH(exla_runs_a_stored_executable_on_lent_memory),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
