// A PJRT host for programs on two replicas of two partitions. Each takes and gives one list of floats.
#ifndef TRIVET_TESTS_C_GRID_HOST_H
#define TRIVET_TESTS_C_GRID_HOST_H

#include "tests/c/support/pjrt_host.h"

#include <stdlib.h>

enum { PARTICIPANTS = 4, MOST_FLOATS = 16 };

// By participant: replica * 2 + partition.
static const int assigned[PARTICIPANTS] = {2, 0, 3, 1};

#define SUM                                                                                                  \
  "({^bb0(%a: tensor<f32>, %b: tensor<f32>): %s = stablehlo.add %a, %b : tensor<f32> stablehlo.return %s : " \
  "tensor<f32>})"
#define CHANNEL "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, "
#define GLOBAL CHANNEL "use_global_device_ids, "
#define GROUPS(ids, shape) "replica_groups = dense<" ids "> : tensor<" shape "xi64>"
#define ALL GROUPS("", "0x0")
#define FLOATS(count) "tensor<" #count "xf32>"
#define MAIN(in, out, body)                                                                                  \
  "func.func @main(%x: " FLOATS(in) ") -> " FLOATS(out) " {\n" body "\n return %y : " FLOATS(out) "}"
#define COLLECTIVE(op, region, attributes, in, out)                                                          \
  "%y = \"stablehlo." op "\"(%x) " region " {" attributes                                                    \
  "} : (" FLOATS(in) ") -> " FLOATS(out) " loc(\"model.py\":7:1)"
#define PROGRAM(op, region, attributes, in, out) MAIN(in, out, COLLECTIVE(op, region, attributes, in, out))
#define SUM_OF_ALL(count) PROGRAM("all_reduce", SUM, CHANNEL ALL, count, count)

static inline PJRT_Error *try_compile_on(PJRT_Client *client, const char *text, const int *ids,
                                         PJRT_LoadedExecutable **out_executable) {
  // Build options {2 replicas, 2 partitions, device assignment {2, 2, each partition {packed ids}}}
  const char options[] = {0x1a, 22, 0x20,         2,           0x28, 2, 0x4a,         16,           0x08, 2,
                          0x10, 2,  0x1a,         4,           0x0a, 2, (char)ids[0], (char)ids[2], 0x1a, 4,
                          0x0a, 2,  (char)ids[1], (char)ids[3]};
  return try_compile(place_of(client, 0), program_of(text), options, sizeof options, out_executable);
}

static inline PJRT_LoadedExecutable *compile_grid(PJRT_Client *client, const char *text) {
  PJRT_LoadedExecutable *executable;
  expect_success(try_compile_on(client, text, assigned, &executable));
  return executable;
}

typedef struct {
  PJRT_Client *client;
  PJRT_Buffer *inputs[PARTICIPANTS], *outputs[PARTICIPANTS];
  PJRT_Event *done[PARTICIPANTS];
  PJRT_ExecuteOptions options;
} grid_call;

// Element i of participant m is 10 (m + 1) + i.
static inline grid_call prepare_call(PJRT_Client *client, int count) {
  grid_call made = {.client = client, .options = {.struct_size = sizeof(PJRT_ExecuteOptions)}};
  for (int participant = 0; participant < PARTICIPANTS; participant++) {
    float values[MOST_FLOATS];
    for (int i = 0; i < count; i++)
      values[i] = (float)(10 * (participant + 1) + i);
    made.inputs[participant] = upload_floats(place_of(client, assigned[participant]), values, count);
  }
  return made;
}

// `device` is NULL for all participants.
static inline PJRT_Error *try_start(grid_call *made, PJRT_LoadedExecutable *executable, int first,
                                    PJRT_Device *device) {
  PJRT_Buffer *const *arguments[PARTICIPANTS];
  PJRT_Buffer **results[PARTICIPANTS];
  for (int participant = 0; participant < PARTICIPANTS; participant++) {
    arguments[participant] = &made->inputs[participant];
    results[participant] = &made->outputs[participant];
  }
  return CALL(LoadedExecutable_Execute, .executable = executable, .options = &made->options,
              .argument_lists = arguments + first, .num_devices = device ? 1 : PARTICIPANTS, .num_args = 1,
              .output_lists = results + first, .device_complete_events = made->done + first,
              .execute_device = device);
}

static inline void start_all(grid_call *made, PJRT_LoadedExecutable *executable) {
  expect_success(try_start(made, executable, 0, NULL));
}

static inline void start_one(grid_call *made, PJRT_LoadedExecutable *executable, int participant) {
  expect_success(
      try_start(made, executable, participant, place_of(made->client, assigned[participant]).device));
}

static inline PJRT_Error *outcome(const grid_call *made, int participant) {
  return CALL(Event_Await, .event = made->done[participant]);
}

static inline void expect_output(const grid_call *made, int participant, const float *expected, int count) {
  float values[MOST_FLOATS];
  expect_success(outcome(made, participant));
  expect_success(try_download(made->outputs[participant], values, (size_t)count * sizeof(float)));
  for (int i = 0; i < count; i++)
    if (values[i] != expected[i])
      fail_msg("element %d of participant %d is %g, not %g", i, participant, values[i], expected[i]);
}

static inline void end_call(grid_call *made) {
  for (int participant = 0; participant < PARTICIPANTS; participant++) {
    destroy_buffer(made->inputs[participant]);
    destroy_buffer(made->outputs[participant]);
    expect_success(CALL(Event_Destroy, .event = made->done[participant]));
  }
}

// Host memory, direct copies within a context, and staging through the host.
#define ON_GRIDS(test)                                                                                       \
  {#test " on cpu", test, NULL, NULL, "cpu:4"}, {#test " on opencl", test, NULL, NULL, "opencl:0*4"}, {      \
#test " on both", test, NULL, NULL, "cpu:2,opencl:0*2"                                                   \
  }

#endif
