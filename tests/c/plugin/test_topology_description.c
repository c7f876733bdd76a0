// PJRT's topologies, and programs that are compiled for one and loaded later.
#include "tests/c/support/pjrt_host.h"

static const char doubling[] = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
                               "  %y = stablehlo.add %x, %x : tensor<4xf32>\n"
                               "  return %y : tensor<4xf32>\n}";

static PJRT_TopologyDescription *create_topology(const char *name) {
  return ASK(TopologyDescription_Create, topology, .topology_name = name, .topology_name_size = strlen(name));
}

static void destroy_topology(PJRT_TopologyDescription *topology) {
  expect_success(CALL(TopologyDescription_Destroy, .topology = topology));
}

static uint64_t fingerprint_of(const PJRT_TopologyDescription *topology) {
  return ASK(TopologyDescription_Fingerprint, fingerprint, .topology = topology);
}

static void a_topology_describes_what_a_client_would_have(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_TopologyDescription *own = ASK(Client_TopologyDescription, topology, .client = where.client);
  PJRT_TopologyDescription *named = create_topology(*state), *larger = create_topology("cpu:3");
  assert_true(fingerprint_of(own) == fingerprint_of(named));
  assert_true(fingerprint_of(own) != fingerprint_of(larger));
  assert_int_equal(ASK(TopologyDescription_GetDeviceDescriptions, num_descriptions, .topology = larger), 3);
  assert_ptr_equal(ASK(TopologyDescription_GetDeviceDescriptions, descriptions, .topology = own)[0],
                   ASK(Device_GetDescription, device_description, .device = where.device));
  assert_string_equal(ASK(TopologyDescription_PlatformVersion, platform_version, .topology = named),
                      ASK(Client_PlatformVersion, platform_version, .client = where.client));
  assert_int_equal(ASK(TopologyDescription_GetMemorySpaceKindIds, memory_space_kind_ids, .topology = own)[1],
                   ASK(Memory_Kind_Id, kind_id, .memory = memory_of(where, "pinned_host")));
  expect_error(CALL(TopologyDescription_Destroy, .topology = own), INVALID_ARGUMENT, "belongs to its client");
  expect_error(CALL(TopologyDescription_Create, .topology_name = "v5e", .topology_name_size = 3),
               INVALID_ARGUMENT, "is not a device");
  destroy_topology(named);
  destroy_topology(larger);
  close_place(where);
}

static PJRT_Error *try_to_read(const char *bytes, size_t size, PJRT_TopologyDescription **out_topology) {
  PJRT_TopologyDescription_Deserialize_Args args =
      ARGS(TopologyDescription_Deserialize, .serialized_topology = bytes, .serialized_topology_size = size);
  PJRT_Error *error = GetPjrtApi()->PJRT_TopologyDescription_Deserialize(&args);
  *out_topology = args.topology;
  return error;
}

static size_t serialize_named(const char *name, char bytes[static 1024]) {
  PJRT_TopologyDescription_Serialize_Args args =
      ARGS(TopologyDescription_Serialize, .topology = create_topology(name));
  expect_success(GetPjrtApi()->PJRT_TopologyDescription_Serialize(&args));
  destroy_topology(args.topology);
  assert_true(args.serialized_bytes_size <= 1024);
  memcpy(bytes, args.serialized_bytes, args.serialized_bytes_size);
  args.serialized_topology_deleter(args.serialized_topology);
  return args.serialized_bytes_size;
}

static void a_program_compiled_for_a_stored_topology_loads_and_runs(void **state) {
  need_driver_for(*state);
  char bytes[1024];
  PJRT_TopologyDescription *topology;
  expect_success(try_to_read(bytes, serialize_named(*state, bytes), &topology));
  PJRT_Program program = program_of(doubling);
  PJRT_Executable *compiled = ASK(Compile, executable, .topology = topology, .program = &program);
  destroy_topology(topology);

  place where = open_place(*state, NULL, NULL);
  call made = {.executable =
                   ASK(Client_Load, loaded_executable, .client = where.client, .executable = compiled),
               .arguments = {upload_floats(where, FOUR(1, 2, 3, 4), 4)}};
  expect_success(try_execute(&made));
  expect_four(made.outputs[0], FOUR(2, 4, 6, 8));
  const char *fingerprint = ASK(Executable_Fingerprint, executable_fingerprint, .executable = compiled);
  PJRT_LoadedExecutable *elsewhere = compile(place_of(where.client, 1), doubling);
  assert_string_equal(
      fingerprint, ASK(LoadedExecutable_Fingerprint, executable_fingerprint, .executable = made.executable));
  assert_string_not_equal(fingerprint,
                          ASK(LoadedExecutable_Fingerprint, executable_fingerprint, .executable = elsewhere));
  expect_success(CALL(Executable_Destroy, .executable = compiled));
  destroy_executable(elsewhere);
  destroy_executable(made.executable);
  destroy_buffer(made.arguments[0]);
  destroy_buffer(made.outputs[0]);
  close_place(where);
}

static void a_damaged_or_foreign_topology_is_refused(void **state) {
  (void)state;
  char bytes[1024];
  size_t size = serialize_named("cpu", bytes);
  PJRT_TopologyDescription *topology;
  for (size_t cut = 0; cut < size; cut++)
    expect_error(try_to_read(bytes, cut, &topology), INVALID_ARGUMENT, "no topology");
  bytes[size - 1] = '~'; // in the processor's name
  expect_success(try_to_read(bytes, size, &topology));
  PJRT_Program program = program_of(doubling);
  expect_error(CALL(Compile, .topology = topology, .program = &program), FAILED_PRECONDITION,
               "this process lacks");
  destroy_topology(topology);
}

static void a_canonical_shape_is_xlas_message(void **state) {
  (void)state;
  PJRT_TopologyDescription *topology = create_topology("cpu");
  PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace_Args args = ARGS(
      TopologyDescription_MakeCanonicalShapeForMemorySpace, .topology = topology, .memory_space_kind_id = 1,
      .dims = ((const int64_t[]){2, 3}), .num_dims = 2, .element_type = PJRT_Buffer_Type_BF16);
  expect_success(GetPjrtApi()->PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace(&args));
  // element_type: 16, dimensions: 2 and 3, layout {minor_to_major: 1 and 0, memory_space: 5}
  const char expected[] = {0x10, 16, 0x18, 2, 0x18, 3, 0x2a, 6, 0x08, 1, 0x08, 0, 0x40, 5};
  assert_int_equal(args.serialized_shape_size, sizeof expected);
  assert_memory_equal(args.serialized_shape, expected, sizeof expected);
  args.serialized_shape_deleter(args.serialized_shape);
  args.memory_space_kind_id = 3;
  expect_error(GetPjrtApi()->PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace(&args),
               INVALID_ARGUMENT, "kind of memory");
  destroy_topology(topology);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(a_topology_describes_what_a_client_would_have),
      ON_BOTH(a_program_compiled_for_a_stored_topology_loads_and_runs),
      cmocka_unit_test(a_damaged_or_foreign_topology_is_refused),
      cmocka_unit_test(a_canonical_shape_is_xlas_message),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
