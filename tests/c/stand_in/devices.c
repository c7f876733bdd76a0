// The devices of STAND_IN_GPUS. Each is alone on a platform, and the address of its description is the handle
// of both. What a description leaves out, the real driver answers.
#include "tests/c/stand_in/stand_in.h"

#include "base/arena.h"

#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEVICES = 16, TEXT = 0 };

static const struct {
  const char *key;
  cl_uint query;
  size_t bytes;
  const char *fallback;
} facts[] = {{"name", CL_DEVICE_NAME, TEXT, NULL},
             {"platform", CL_PLATFORM_NAME, TEXT, NULL},
             {"driver", CL_DRIVER_VERSION, TEXT, NULL},
             {"extensions", CL_DEVICE_EXTENSIONS, TEXT, NULL},
             {"type", CL_DEVICE_TYPE, sizeof(cl_device_type), "4"}, // CL_DEVICE_TYPE_GPU
             {"vendor", CL_DEVICE_VENDOR_ID, sizeof(cl_uint), NULL},
             {"units", CL_DEVICE_MAX_COMPUTE_UNITS, sizeof(cl_uint), NULL},
             {"clock", CL_DEVICE_MAX_CLOCK_FREQUENCY, sizeof(cl_uint), NULL},
             {"unified", CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof(cl_bool), "0"},
             {"memory", CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong), NULL},
             {"local_memory", CL_DEVICE_LOCAL_MEM_SIZE, sizeof(cl_ulong), NULL},
             {"fp_config", CL_DEVICE_SINGLE_FP_CONFIG, sizeof(cl_device_fp_config), NULL},
             {"eus_per_subslice", CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL, sizeof(cl_uint), NULL},
             {"watchdog", CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV, sizeof(cl_bool), NULL}};

static struct { const char *values[TV_COUNT_OF(facts)]; } devices[MOST_DEVICES];
static int device_count;
static char *description; // which the values point into
static cl_platform_id real_platform;
static cl_device_id real_device;
static cl_context_properties real_properties[] = {CL_CONTEXT_PLATFORM, 0, 0};

static void describe_device(char *text) {
  const char **values = devices[device_count++].values;
  for (int i = 0; i < TV_COUNT_OF(facts); i++)
    values[i] = facts[i].fallback;
  while (text && *text) {
    char *value = strsep(&text, "|");
    const char *key = strsep(&value, "=");
    int fact = 0;
    while (fact < TV_COUNT_OF(facts) && strcmp(facts[fact].key, key) != 0)
      fact++;
    if (fact == TV_COUNT_OF(facts)) {
      fprintf(stderr, "STAND_IN_GPUS has no key %s\n", key);
      abort();
    }
    values[fact] = value;
  }
}

void describe_devices(const tv_opencl_api *real, const char *text) {
  if (real->GetPlatformIDs(1, &real_platform, NULL) ||
      real->GetDeviceIDs(real_platform, CL_DEVICE_TYPE_ALL, 1, &real_device, NULL))
    return;
  real_properties[1] = (cl_context_properties)real_platform;
  for (char *rest = description = strdup(text); rest && device_count < MOST_DEVICES;)
    describe_device(strsep(&rest, ";"));
}

int described_index(const void *device) {
  for (int i = 0; i < device_count; i++)
    if (device == &devices[i])
      return i;
  return -1;
}

static void list_handles(int first, int count, cl_uint room, void **out_handles, cl_uint *out_count) {
  for (int i = 0; i < count && (cl_uint)i < room; i++)
    out_handles[i] = &devices[first + i];
  if (out_count)
    *out_count = (cl_uint)count;
}

// For clGetDeviceInfo and clGetPlatformInfo, whose arguments are alike.
static cl_int give_fact(opencl_call call, const char *value, size_t number_bytes) {
  uint64_t number = strtoull(value, NULL, 0);
  size_t bytes = number_bytes == TEXT ? strlen(value) + 1 : number_bytes;
  if (call.words[3] && (size_t)call.words[2] < bytes)
    return CL_INVALID_VALUE;
  if (call.words[3])
    memcpy(call.words[3], number_bytes == TEXT ? (const void *)value : &number, bytes);
  if (call.words[4])
    *(size_t *)call.words[4] = bytes;
  return CL_SUCCESS;
}

bool answer_query(opencl_call call, cl_int *out_error) {
  *out_error = CL_SUCCESS;
  if (device_count && is_call(call, "clGetPlatformIDs")) {
    list_handles(0, device_count, uint_argument(call, 0), call.words[1], call.words[2]);
    return true;
  }
  int index = described_index(call.words[0]);
  if (index < 0)
    return false;
  if (is_call(call, "clGetDeviceIDs")) {
    list_handles(index, 1, uint_argument(call, 2), call.words[3], call.words[4]);
    return true;
  }
  for (int i = 0; i < TV_COUNT_OF(facts); i++) {
    if (facts[i].query == uint_argument(call, 1) && devices[index].values[i]) {
      *out_error = give_fact(call, devices[index].values[i], facts[i].bytes);
      return true;
    }
  }
  return false;
}

void unmask_arguments(opencl_call call) {
  if (!device_count)
    return;
  if (described_index(call.words[0]) >= 0)
    call.words[0] = is_call(call, "clGetPlatformInfo") ? (void *)real_platform : real_device;
  if (described_index(call.words[1]) >= 0)
    call.words[1] = real_device;
  if (is_call(call, "clCreateContext"))
    call.words[0] = real_properties;
  if (is_call(call, "clCreateContext") || is_call(call, "clBuildProgram") ||
      is_call(call, "clCreateProgramWithBinary"))
    call.words[2] = &real_device;
}
