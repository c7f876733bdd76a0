// Resolves the ICD loader's functions, and turns its error codes into statuses.
#include "opencl/loader.h"

#include <dlfcn.h>
#include <stdbool.h>

tv_status *tv_opencl_open_loader(const char *library, tv_opencl_api *out_api) {
  // Local, because drivers bring an LLVM that must not meet another.
  void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return tv_error(TV_UNAVAILABLE,
                    "OpenCL is not installed (%s); install its loader and a driver (on Debian or Ubuntu: apt "
                    "install ocl-icd-libopencl1 pocl-opencl-icd), or set TRIVET_DEVICES=cpu",
                    dlerror());
  const char *missing = NULL;
#define FIND(name)                                                                                           \
  out_api->name = (__typeof__(out_api->name))dlsym(handle, "cl" #name);                                      \
  missing = out_api->name ? missing : "cl" #name;
  TV_OPENCL_FUNCTIONS(FIND)
#undef FIND
  out_api->GetKernelSubGroupInfo =
      (__typeof__(out_api->GetKernelSubGroupInfo))dlsym(handle, "clGetKernelSubGroupInfo");
  if (missing)
    return tv_error(TV_UNAVAILABLE, "%s lacks %s; install a loader for OpenCL 1.2 or later", library,
                    missing);
  return NULL;
}

static const char *error_name(cl_int error) {
#define NAME(code)                                                                                           \
  case code:                                                                                                 \
    return #code
  switch (error) {
    NAME(CL_BUILD_PROGRAM_FAILURE);
    NAME(CL_COMPILER_NOT_AVAILABLE);
    NAME(CL_DEVICE_NOT_AVAILABLE);
    NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    NAME(CL_INVALID_BUFFER_SIZE);
    NAME(CL_INVALID_BUILD_OPTIONS);
    NAME(CL_INVALID_COMMAND_QUEUE);
    NAME(CL_INVALID_GLOBAL_WORK_SIZE);
    NAME(CL_INVALID_KERNEL_ARGS);
    NAME(CL_INVALID_MEM_OBJECT);
    NAME(CL_INVALID_VALUE);
    NAME(CL_INVALID_WORK_GROUP_SIZE);
    NAME(CL_MAP_FAILURE);
    NAME(CL_MEM_COPY_OVERLAP);
    NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE);
    NAME(CL_OUT_OF_HOST_MEMORY);
    NAME(CL_OUT_OF_RESOURCES);
  default:
    return "an OpenCL error";
  }
#undef NAME
}

tv_status *tv_opencl_status(cl_int error, const char *device_name, const char *action) {
  if (error == CL_SUCCESS)
    return NULL;
  bool is_memory = error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_HOST_MEMORY ||
                   error == CL_INVALID_BUFFER_SIZE;
  return tv_error(is_memory ? TV_RESOURCE_EXHAUSTED : TV_INTERNAL, "cannot %s on %s: %s (%d)%s", action,
                  device_name, error_name(error), error, is_memory ? "; use fewer or smaller arrays" : "");
}
