// Memory that the host and an OpenCL device have in common: host memory that the driver pins, and buffers
// that the host made itself. These are the device interface's functions of the same names.
#ifndef TRIVET_OPENCL_SHARING_H
#define TRIVET_OPENCL_SHARING_H

#include "opencl/queue.h"

TV_MUST_USE tv_status *tv_opencl_pin(const tv_opencl_queue *queue, int64_t bytes, cl_mem *out_buffer,
                                     void **out_host);
void tv_opencl_unpin(const tv_opencl_queue *queue, cl_mem buffer, void *host);

// Retains the buffer. `producer` may be NULL.
TV_MUST_USE tv_status *tv_opencl_borrow(const tv_opencl_queue *queue, cl_mem buffer, int64_t bytes,
                                        cl_command_queue producer);

#endif
