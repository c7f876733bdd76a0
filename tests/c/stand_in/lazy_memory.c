// Lazy allocation, as in NVIDIA's driver: clCreateBuffer succeeds, and the first command on the buffer may
// fail.
#include "tests/c/stand_in/stand_in.h"

#include <stdlib.h>

enum { MOST_BUFFERS = 1 << 12, MOST_BINDINGS = 1 << 14 };

typedef struct {
  const void *handle;
  int64_t bytes;
  int references;
  bool is_resident;
} buffer;

typedef struct {
  const void *kernel, *handle;
  cl_uint parameter;
} binding;

static bool is_lazy;
static int64_t free_bytes;
static buffer buffers[MOST_BUFFERS];
static binding bindings[MOST_BINDINGS];
static int buffer_count, binding_count;

void set_free_bytes(int64_t bytes) {
  is_lazy = true;
  free_bytes = bytes;
}

static buffer *find_buffer(const void *handle) {
  for (int i = 0; i < buffer_count; i++)
    if (buffers[i].handle == handle)
      return &buffers[i];
  return NULL;
}

static bool use(const void *handle) {
  buffer *used = find_buffer(handle);
  if (used && !used->is_resident && used->bytes <= free_bytes) {
    free_bytes -= used->bytes;
    used->is_resident = true;
  }
  return !used || used->is_resident;
}

cl_int make_resident(opencl_call call) {
  if (!strstr(call.name, "clEnqueue"))
    return CL_SUCCESS;
  bool fits = use(call.words[1]);
  if (is_call(call, "clEnqueueCopyBuffer"))
    fits &= use(call.words[2]);
  for (cl_uint i = 0; is_call(call, "clEnqueueMigrateMemObjects") && i < uint_argument(call, 1); i++)
    fits &= use(((cl_mem *)call.words[2])[i]);
  for (int i = 0; is_call(call, "clEnqueueNDRangeKernel") && i < binding_count; i++)
    fits &= bindings[i].kernel != call.words[1] || use(bindings[i].handle);
  return fits ? CL_SUCCESS : CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

static void unbind(const void *kernel, cl_uint first_parameter, cl_uint last_parameter) {
  for (int i = binding_count - 1; i >= 0; i--)
    if (bindings[i].kernel == kernel && bindings[i].parameter >= first_parameter &&
        bindings[i].parameter <= last_parameter)
      bindings[i] = bindings[--binding_count];
}

static void bind(opencl_call call) {
  cl_uint parameter = uint_argument(call, 1);
  unbind(call.words[0], parameter, parameter);
  if ((size_t)call.words[2] == sizeof(cl_mem) && call.words[3] && find_buffer(*(cl_mem *)call.words[3]))
    bindings[binding_count++] = (binding){call.words[0], *(cl_mem *)call.words[3], parameter};
}

void track_buffers(opencl_call call, intptr_t result) {
  if (!is_lazy)
    return;
  if (buffer_count == MOST_BUFFERS || binding_count == MOST_BINDINGS)
    abort();
  buffer *first = find_buffer(call.words[0]);
  if (is_call(call, "clCreateBuffer") && result && !((cl_mem_flags)call.words[1] & CL_MEM_ALLOC_HOST_PTR)) {
    const void *handle = (const void *)result; // NOLINT(performance-no-int-to-ptr)
    buffers[buffer_count++] = (buffer){handle, (int64_t)call.words[2], 1, false};
  } else if (is_call(call, "clRetainMemObject") && first) {
    first->references++;
  } else if (is_call(call, "clReleaseMemObject") && first && --first->references == 0) {
    free_bytes += first->is_resident ? first->bytes : 0;
    *first = buffers[--buffer_count];
  } else if (is_call(call, "clSetKernelArg")) {
    bind(call);
  } else if (is_call(call, "clReleaseKernel")) {
    unbind(call.words[0], 0, CL_UINT_MAX);
  }
}
