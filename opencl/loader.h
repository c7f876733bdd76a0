// The OpenCL ICD loader, opened at run time so that the library loads on a machine without it.
#ifndef TRIVET_OPENCL_LOADER_H
#define TRIVET_OPENCL_LOADER_H

#include "base/status.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define TV_OPENCL_FUNCTIONS(X)                                                                               \
  X(BuildProgram)                                                                                            \
  X(CreateBuffer)                                                                                            \
  X(CreateCommandQueue)                                                                                      \
  X(CreateContext)                                                                                           \
  X(CreateKernel)                                                                                            \
  X(CreateProgramWithBinary)                                                                                 \
  X(CreateProgramWithSource)                                                                                 \
  X(EnqueueCopyBuffer)                                                                                       \
  X(EnqueueMapBuffer)                                                                                        \
  X(EnqueueMarkerWithWaitList)                                                                               \
  X(EnqueueMigrateMemObjects)                                                                                \
  X(EnqueueNDRangeKernel)                                                                                    \
  X(EnqueueReadBuffer)                                                                                       \
  X(EnqueueUnmapMemObject)                                                                                   \
  X(EnqueueWriteBuffer)                                                                                      \
  X(Finish)                                                                                                  \
  X(Flush)                                                                                                   \
  X(GetDeviceIDs)                                                                                            \
  X(GetDeviceInfo)                                                                                           \
  X(GetEventInfo)                                                                                            \
  X(GetKernelWorkGroupInfo)                                                                                  \
  X(GetMemObjectInfo)                                                                                        \
  X(GetPlatformIDs)                                                                                          \
  X(GetPlatformInfo)                                                                                         \
  X(GetProgramBuildInfo)                                                                                     \
  X(GetProgramInfo)                                                                                          \
  X(ReleaseCommandQueue)                                                                                     \
  X(ReleaseContext)                                                                                          \
  X(ReleaseEvent)                                                                                            \
  X(ReleaseKernel)                                                                                           \
  X(ReleaseMemObject)                                                                                        \
  X(ReleaseProgram)                                                                                          \
  X(RetainMemObject)                                                                                         \
  X(SetEventCallback)                                                                                        \
  X(SetKernelArg)                                                                                            \
  X(WaitForEvents)

typedef struct {
#define TV_DECLARE(name) __typeof__(cl##name) *(name);
  TV_OPENCL_FUNCTIONS(TV_DECLARE)
#undef TV_DECLARE
  // Of OpenCL 2.1, so it may be NULL.
  cl_int (*GetKernelSubGroupInfo)(cl_kernel, cl_device_id, cl_uint, size_t, const void *, size_t, void *,
                                  size_t *);
} tv_opencl_api;

// The library is never closed, since drivers keep threads of their own.
TV_MUST_USE tv_status *tv_opencl_open_loader(const char *library, tv_opencl_api *out_api);

// NULL for CL_SUCCESS. `action` completes "cannot ...".
TV_MUST_USE tv_status *tv_opencl_status(cl_int error, const char *device_name, const char *action);

#endif
