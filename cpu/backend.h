// The CPU back end: kernels become machine code for this processor, and run on the thread pool. Its commands
// are synchronous. Any thread may call these functions.
#ifndef TRIVET_CPU_BACKEND_H
#define TRIVET_CPU_BACKEND_H

#include "base/options.h"
#include "base/os/thread_pool.h"
#include "device/device.h"

// What CPU devices share: the code generators and the cache of compiled kernels.
typedef struct tv_cpu_context tv_cpu_context;

// The topology and the pool must outlive the context, and the context its devices.
TV_MUST_USE tv_status *tv_cpu_context_create(const tv_topology *topology, tv_thread_pool *pool,
                                             tv_cpu_target target, tv_cpu_compiler_choice compiler,
                                             tv_cpu_context **out_context);
void tv_cpu_context_destroy(tv_cpu_context *context);

// The caller ends the device with its `destroy` function.
TV_MUST_USE tv_status *tv_cpu_device_create(tv_cpu_context *context, tv_device **out_device);
// Likewise, for one of `count` devices that divide the cores and the threads among them.
TV_MUST_USE tv_status *tv_cpu_device_create_part(tv_cpu_context *context, int index, int count,
                                                 tv_device **out_device);
// Before its first use, gives a device a simulated pool, and has its programs compiled for that many threads.
TV_MUST_USE tv_status *tv_cpu_device_simulate_threads(tv_device *base, int thread_count);

#endif
