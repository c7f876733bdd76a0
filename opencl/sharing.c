// OpenCL has no call that pins memory. Drivers pin a CL_MEM_ALLOC_HOST_PTR buffer for as long as it is
// mapped.
#include "opencl/sharing.h"

#include <inttypes.h>

tv_status *tv_opencl_pin(const tv_opencl_queue *queue, int64_t bytes, cl_mem *out_buffer, void **out_host) {
  const tv_opencl_hardware *hardware = queue->hardware;
  cl_int error;
  cl_mem buffer = queue->cl->CreateBuffer(hardware->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                          (size_t)bytes, NULL, &error);
  TV_TRY(tv_opencl_status(error, hardware->info.name, "allocate pinned memory"));
  *out_host = queue->cl->EnqueueMapBuffer(queue->handle, buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                          (size_t)bytes, 0, NULL, NULL, &error);
  if (error)
    queue->cl->ReleaseMemObject(buffer);
  else
    *out_buffer = buffer;
  return tv_opencl_status(error, hardware->info.name, "map pinned memory");
}

void tv_opencl_unpin(const tv_opencl_queue *queue, cl_mem buffer, void *host) {
  queue->cl->EnqueueUnmapMemObject(queue->handle, buffer, host, 0, NULL, NULL);
  queue->cl->ReleaseMemObject(buffer);
}

static tv_status *check_buffer(const tv_opencl_queue *queue, cl_mem buffer, int64_t bytes) {
  const cl_mem_flags restrictions =
      CL_MEM_WRITE_ONLY | CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
  cl_context context;
  size_t size;
  cl_mem_flags flags;
  cl_mem_object_type type;
  __typeof__(clGetMemObjectInfo) *ask = queue->cl->GetMemObjectInfo;
  if (ask(buffer, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL) ||
      ask(buffer, CL_MEM_SIZE, sizeof size, &size, NULL) ||
      ask(buffer, CL_MEM_FLAGS, sizeof flags, &flags, NULL) ||
      ask(buffer, CL_MEM_TYPE, sizeof type, &type, NULL) || type != CL_MEM_OBJECT_BUFFER)
    return tv_error(TV_INVALID_ARGUMENT, "a view on an OpenCL device needs a cl_mem that is a buffer");
  if (context != queue->hardware->context)
    return tv_error(TV_INVALID_ARGUMENT, "the cl_mem belongs to another context; create it in the one that "
                                         "PJRT_Trivet_Device_OpenCL gives");
  if (size < (size_t)bytes)
    return tv_error(TV_INVALID_ARGUMENT, "the cl_mem has %zu bytes, but the array takes %" PRId64, size,
                    bytes);
  if (flags & restrictions)
    return tv_error(TV_INVALID_ARGUMENT, "kernels must be able to read the cl_mem, and the host to map it; "
                                         "create it with CL_MEM_READ_WRITE or CL_MEM_READ_ONLY alone");
  return NULL;
}

tv_status *tv_opencl_borrow(const tv_opencl_queue *queue, cl_mem buffer, int64_t bytes,
                            cl_command_queue producer) {
  const char *name = queue->hardware->info.name;
  TV_TRY(check_buffer(queue, buffer, bytes));
  if (producer && producer != queue->handle)
    TV_TRY(tv_opencl_status(queue->cl->Finish(producer), name, "finish the host's queue"));
  return tv_opencl_status(queue->cl->RetainMemObject(buffer), name, "retain the host's buffer");
}
