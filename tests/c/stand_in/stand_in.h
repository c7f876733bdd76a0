// The stand-in driver: a libOpenCL.so.1 that forwards to the system's, and behaves as GPUs' drivers may. With
// its folder in LD_LIBRARY_PATH, these variables set it up; tests/python/stand_in.py sets them for pytest.
//
//   STAND_IN_GPUS            The devices to list, as in "name=A|units=24;name=B|unified=1". devices.c has the
//                            keys. Each is the system's first device in disguise.
//   STAND_IN_FREE_BYTES      Buffers get their memory at first use, out of this many bytes.
//   STAND_IN_REFUSED_LAUNCH  This launch, counted from 1, fails with CL_OUT_OF_RESOURCES.
//   STAND_IN_RESET_LAUNCH    So does this one, and then every wait for the device.
//   STAND_IN_DYING_LAUNCH    This one is accepted, and then every wait and every event fails.
//   STAND_IN_SKIPS_KERNELS   If 1, launches do nothing.
//   STAND_IN_LOG             A file to which each call adds a line of JSON.
#ifndef TRIVET_TESTS_C_STAND_IN_H
#define TRIVET_TESTS_C_STAND_IN_H

#include "opencl/loader.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
  const char *name;
  void **words; // the arguments
} opencl_call;

static inline bool is_call(opencl_call call, const char *name) {
  return strcmp(call.name, name) == 0;
}

// An argument of 32 bits, whose word has anything in its upper half.
static inline cl_uint uint_argument(opencl_call call, int index) {
  return (cl_uint)(uintptr_t)call.words[index];
}

// devices.c
void describe_devices(const tv_opencl_api *real, const char *text);
// False if the call is the real driver's to answer.
bool answer_query(opencl_call call, cl_int *out_error);
// The place of a described device in STAND_IN_GPUS, or -1.
int described_index(const void *device);
// Puts the real platform and device in the place of described ones.
void unmask_arguments(opencl_call call);

// lazy_memory.c. One thread at a time.
void set_free_bytes(int64_t bytes);
// Before a call: gives memory to the buffers that it uses, or fails.
cl_int make_resident(opencl_call call);
void track_buffers(opencl_call call, intptr_t result);

#endif
