// What all clients of a process share: the topology, the thread pool and the back ends' contexts. Each part
// is made when it is first needed, once, and lasts as long as the process. Any thread may call these.
#ifndef TRIVET_RUNTIME_ENVIRONMENT_H
#define TRIVET_RUNTIME_ENVIRONMENT_H

#include "base/options.h"
#include "cpu/backend.h"
#include "opencl/backend.h"

// The first call to succeed fixes the option `threads`; a later one that asks for another number fails.
TV_MUST_USE tv_status *tv_environment_cpu(const tv_options *options, tv_cpu_context **out_context);
// NULL until there is a CPU device.
tv_thread_pool *tv_environment_pool(void);
// Threads that copy the host's arrays: the pool above, or until there is one, a pool that fixes no option.
TV_MUST_USE tv_status *tv_environment_copy_pool(const tv_options *options, tv_thread_pool **out_pool);
// Starts the drivers. The first call to succeed fixes the option `cache_dir`.
TV_MUST_USE tv_status *tv_environment_opencl(const tv_options *options, tv_opencl_context **out_context);

// As tv_options_read.
TV_MUST_USE tv_status *tv_environment_read_options(const tv_option_setting *settings, int count,
                                                   tv_options *out_options);

#endif
