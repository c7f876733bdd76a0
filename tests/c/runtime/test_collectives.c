// Collectives on two replicas of two partitions, whose devices are in no order. The expected values are
// worked out by hand from StableHLO's specification.
#include "tests/c/support/grid_host.h"

typedef struct {
  const char *text;
  int in, out;
  float expected[PARTICIPANTS][4];
} example;

#define EXAMPLE(op, region, attributes, in, out, ...)                                                        \
  {                                                                                                          \
    PROGRAM(op, region, attributes, in, out), in, out, {                                                     \
      __VA_ARGS__                                                                                            \
    }                                                                                                        \
  }
#define GATHER "all_gather_dim = 0 : i64, "
#define SCATTER "scatter_dimension = 0 : i64, "
#define SWAP "split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = 2 : i64, "
#define PAIRS(ids, shape) "source_target_pairs = dense<" ids "> : tensor<" shape "xi64>"
// Associative, but the order of its operands shows: it takes the last that is at most 30.
#define LAST_SMALL                                                                                           \
  "({^bb0(%a: tensor<f32>, %b: tensor<f32>): %k = stablehlo.constant dense<30.0> : tensor<f32> "             \
  "%c = stablehlo.compare LE, %b, %k : (tensor<f32>, tensor<f32>) -> tensor<i1> "                            \
  "%s = \"stablehlo.if\"(%c) ({stablehlo.return %b : tensor<f32>}, {stablehlo.return %a : tensor<f32>}) : "  \
  "(tensor<i1>) -> tensor<f32> stablehlo.return %s : tensor<f32>})"

// So large that each participant does its own share of the work, with several threads on the CPU.
#define LONG "tensor<4x65536xf32>"
#define AT_LENGTH(op, region, attributes)                                                                    \
  MAIN(4, 4,                                                                                                 \
       "%l = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<4xf32>) -> " LONG " %c = \"stablehlo." op   \
       "\"(%l) " region " {" attributes "} : (" LONG ") -> " LONG                                            \
       " %z = stablehlo.constant dense<0.0> : tensor<f32>"                                                   \
       " %t = stablehlo.reduce(%c init: %z) applies stablehlo.add across dimensions = [1] : (" LONG          \
       ", tensor<f32>) -> tensor<4xf32>"                                                                     \
       " %n = stablehlo.constant dense<65536.0> : tensor<4xf32> %y = stablehlo.divide %t, %n : "             \
       "tensor<4xf32>")

static const example examples[] = {
    // Across replicas.
    EXAMPLE("all_reduce", SUM, ALL, 1, 1, {40}, {60}, {40}, {60}),
    EXAMPLE("all_reduce", SUM, GROUPS("[[0], [1]]", "2x1"), 1, 1, {10}, {20}, {30}, {40}),
    EXAMPLE("all_gather", "", GATHER GROUPS("[[1, 0]]", "1x2"), 1, 2, {30, 10}, {40, 20}, {30, 10}, {40, 20}),
    EXAMPLE("reduce_scatter", SUM, SCATTER GROUPS("[[1, 0]]", "1x2"), 2, 1, {42}, {62}, {40}, {60}),
    EXAMPLE("all_to_all", "", SWAP GROUPS("[[0, 1]]", "1x2"), 2, 2, {10, 30}, {20, 40}, {11, 31}, {21, 41}),
    EXAMPLE("collective_permute", "", PAIRS("[[0, 1]]", "1x2"), 1, 1, {0}, {0}, {10}, {20}),
    EXAMPLE("collective_broadcast", "", GROUPS("[[1, 0]]", "1x2"), 1, 1, {30}, {40}, {30}, {40}),
    // Across partitions.
    EXAMPLE("all_to_all", "", CHANNEL SWAP GROUPS("[[1, 0]]", "1x2"), 2, 2, {21, 11}, {20, 10}, {41, 31},
            {40, 30}),
    EXAMPLE("collective_permute", "", CHANNEL PAIRS("[[0, 1], [1, 0]]", "2x2"), 1, 1, {20}, {10}, {40}, {30}),
    EXAMPLE("collective_permute", "", CHANNEL PAIRS("[[1, 1]]", "1x2"), 1, 1, {0}, {20}, {0}, {40}),
    EXAMPLE("collective_broadcast", "", CHANNEL ALL, 1, 1, {10}, {10}, {30}, {30}),
    EXAMPLE("collective_broadcast", "", CHANNEL GROUPS("[[1]]", "1x1"), 1, 1, {0}, {20}, {0}, {40}),
    // Across replicas and partitions.
    EXAMPLE("all_reduce", SUM, CHANNEL GROUPS("[[0], [1]]", "2x1"), 1, 1, {30}, {30}, {70}, {70}),
    EXAMPLE("all_gather", "", CHANNEL GATHER ALL, 1, 4, {10, 30, 20, 40}, {10, 30, 20, 40}, {10, 30, 20, 40},
            {10, 30, 20, 40}),
    EXAMPLE("reduce_scatter", SUM, CHANNEL SCATTER GROUPS("[[1, 0]]", "1x2"), 4, 1, {104}, {112}, {100},
            {108}),
    // By flattened ids.
    EXAMPLE("all_reduce", SUM, GLOBAL GROUPS("[[0, 3], [1, 2]]", "2x2"), 2, 2, {50, 52}, {50, 52}, {50, 52},
            {50, 52}),
    EXAMPLE("all_reduce", SUM, GLOBAL GROUPS("[[0, 3, 2], [1, -1, -1]]", "2x3"), 1, 1, {80}, {20}, {80},
            {80}),
    EXAMPLE("all_reduce", LAST_SMALL, GLOBAL GROUPS("[[2, 0, 1, 3]]", "1x4"), 1, 1, {20}, {20}, {20}, {20}),
    EXAMPLE("all_reduce", LAST_SMALL, GLOBAL GROUPS("[[2, 0, 3], [1, -1, -1]]", "2x3"), 1, 1, {10}, {20},
            {10}, {10}),
    EXAMPLE("all_gather", "", GLOBAL GATHER GROUPS("[[3, 0], [1, 2]]", "2x2"), 1, 2, {40, 10}, {20, 30},
            {20, 30}, {40, 10}),
    EXAMPLE("reduce_scatter", SUM, GLOBAL SCATTER ALL, 4, 1, {100}, {104}, {108}, {112}),
    {AT_LENGTH("all_reduce", SUM, CHANNEL ALL),
     4,
     4,
     {{100, 104, 108, 112}, {100, 104, 108, 112}, {100, 104, 108, 112}, {100, 104, 108, 112}}},
    {AT_LENGTH("all_to_all", "", SWAP ALL),
     4,
     4,
     {{10, 11, 30, 31}, {20, 21, 40, 41}, {12, 13, 32, 33}, {22, 23, 42, 43}}},
    {AT_LENGTH("collective_permute", "", PAIRS("[[1, 0]]", "1x2")),
     4,
     4,
     {{30, 31, 32, 33}, {40, 41, 42, 43}, {0}, {0}}},
    {MAIN(1, 2,
          "%r = stablehlo.replica_id : tensor<ui32> %p = stablehlo.partition_id : tensor<ui32> "
          "%a = stablehlo.reshape %r : (tensor<ui32>) -> tensor<1xui32> "
          "%b = stablehlo.reshape %p : (tensor<ui32>) -> tensor<1xui32> "
          "%c = stablehlo.concatenate %a, %b, dim = 0 : (tensor<1xui32>, tensor<1xui32>) -> tensor<2xui32> "
          "%y = stablehlo.convert %c : (tensor<2xui32>) -> tensor<2xf32>"),
     1,
     2,
     {{0, 0}, {0, 1}, {1, 0}, {1, 1}}},
};

static void runs_every_group_mode(void **state) {
  place where = open_place(*state, NULL, NULL);
  for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
    PJRT_LoadedExecutable *executable = compile_grid(where.client, examples[i].text);
    grid_call made = prepare_call(where.client, examples[i].in);
    start_all(&made, executable);
    for (int participant = 0; participant < PARTICIPANTS; participant++)
      expect_output(&made, participant, examples[i].expected[participant], examples[i].out);
    end_call(&made);
    destroy_executable(executable);
  }
  close_place(where);
}

static void describes_its_devices(void **state) {
  (void)state;
  place where = open_place("cpu:4", NULL, NULL);
  PJRT_LoadedExecutable *loaded = compile_grid(where.client, SUM_OF_ALL(4));
  assert_int_equal(ASK(LoadedExecutable_AddressableDevices, num_addressable_devices, .executable = loaded),
                   PARTICIPANTS);
  PJRT_Device *const *devices =
      ASK(LoadedExecutable_AddressableDevices, addressable_devices, .executable = loaded);
  const PJRT_LogicalDeviceIds *ids =
      ASK(LoadedExecutable_AddressableDeviceLogicalIds, addressable_device_logical_ids, .executable = loaded);
  for (int participant = 0; participant < PARTICIPANTS; participant++) {
    assert_ptr_equal(devices[participant], place_of(where.client, assigned[participant]).device);
    assert_int_equal(ids[participant].replica, participant / 2);
    assert_int_equal(ids[participant].partition, participant % 2);
  }
  PJRT_LoadedExecutable_GetDeviceAssignment_Args asked =
      ARGS(LoadedExecutable_GetDeviceAssignment, .executable = loaded);
  expect_success(GetPjrtApi()->PJRT_LoadedExecutable_GetDeviceAssignment(&asked));
  const char expected[] = {0x08, 2, 0x10, 2, 0x1a, 4, 0x08, 2, 0x08, 3, 0x1a, 4, 0x08, 0, 0x08, 1};
  assert_int_equal(asked.serialized_bytes_size, sizeof expected);
  assert_memory_equal(asked.serialized_bytes, expected, sizeof expected);
  asked.serialized_device_assignment_deleter(asked.serialized_device_assignment);

  PJRT_Executable *executable = ASK(LoadedExecutable_GetExecutable, executable, .loaded_executable = loaded);
  assert_int_equal(ASK(Executable_NumReplicas, num_replicas, .executable = executable), 2);
  assert_int_equal(ASK(Executable_NumPartitions, num_partitions, .executable = executable), 2);
  expect_success(CALL(Executable_Destroy, .executable = executable));
  destroy_executable(loaded);
  close_place(where);
}

static void refuses_bad_groups(void **state) {
  static const struct {
    const char *text, *words;
  } faults[] = {
      {PROGRAM("all_reduce", SUM, GROUPS("[[0, 1], [1, -1]]", "2x2"), 1, 1), "lists 1 twice"},
      {PROGRAM("all_reduce", SUM, GROUPS("[[0]]", "1x1"), 1, 1), "does not list replica 1"},
      {PROGRAM("all_reduce", SUM, GLOBAL GROUPS("[[0, 1, 3]]", "1x3"), 1, 1), "does not list device 2"},
      {PROGRAM("all_reduce", SUM, GROUPS("[[0, 1, 2]]", "1x3"), 1, 1), "lists replica 2, but"},
      {PROGRAM("all_to_all", "", CHANNEL SWAP GROUPS("[[0, 2]]", "1x2"), 2, 2), "lists partition 2, but"},
      {PROGRAM("collective_permute", "", PAIRS("[[0, 2]]", "1x2"), 1, 1), "lists replica 2, but"},
      {PROGRAM("collective_permute", "", PAIRS("[[0, 1], [1, 1]]", "2x2"), 1, 1), "lists 1 twice"},
      {PROGRAM("all_gather", "", CHANNEL GATHER ALL, 1, 2), "groups have 4 members"},
      {PROGRAM("reduce_scatter", SUM, SCATTER ALL, 4, 1), "groups have 2 members"},
      {PROGRAM("all_to_all", "",
               "split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = 4 : i64, " ALL, 4, 4),
       "size of its groups is 2"},
  };
  place where = open_place(*state, NULL, NULL);
  PJRT_LoadedExecutable *executable;
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
    expect_error(try_compile_on(where.client, faults[i].text, assigned, &executable), INVALID_ARGUMENT,
                 faults[i].words);
  expect_error(try_compile_on(where.client, faults[1].text, assigned, &executable), INVALID_ARGUMENT,
               "model.py:7");
  expect_error(try_compile_on(where.client, SUM_OF_ALL(1), (int[]){0, 1, 2, 1}, &executable),
               INVALID_ARGUMENT, "device 1 twice");
  expect_error(try_compile_on(where.client, SUM_OF_ALL(1), (int[]){0, 1, 2, 4}, &executable),
               INVALID_ARGUMENT, "no device 4");
  close_place(where);
}

int main(void) {
  setenv("TRIVET_THREADS", "8", 1);
  const struct CMUnitTest tests[] = {
      ON_GRIDS(runs_every_group_mode),
      cmocka_unit_test(describes_its_devices),
      ON_GRIDS(refuses_bad_groups),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
