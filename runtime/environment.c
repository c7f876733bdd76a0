// The environment is never torn down: drivers may not be called while the process exits, and a host may exit
// with work in progress. A part that could not be made is tried again for the next client.
#include "runtime/environment.h"

#include <inttypes.h>
#include <pthread.h>

static struct {
  pthread_mutex_t mutex;
  tv_topology *topology;
  tv_thread_pool *pool, *copy_pool;
  tv_cpu_context *cpu[TV_CPU_TARGET_COUNT][TV_CPU_COMPILER_COUNT];
  tv_opencl_context *opencl;
} environment = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static tv_status *prepare_pool(const tv_options *options, tv_thread_pool **pool) {
  if (!environment.topology)
    TV_TRY(tv_topology_create(&environment.topology));
  return *pool ? NULL : tv_thread_pool_create(environment.topology, (int)options->threads, pool);
}

static tv_status *prepare_cpu(const tv_options *options, tv_cpu_context **context) {
  TV_TRY(prepare_pool(options, &environment.pool));
  int thread_count = tv_thread_pool_size(environment.pool);
  if (options->threads != 0 && options->threads != thread_count)
    return tv_error(TV_FAILED_PRECONDITION,
                    "the option threads is %" PRId64 ", but this process already has a pool of %d, which all "
                    "clients share; set the option for the first client",
                    options->threads, thread_count);
  if (!*context)
    TV_TRY(tv_cpu_context_create(environment.topology, environment.pool, (tv_cpu_target)options->cpu_target,
                                 (tv_cpu_compiler_choice)options->cpu_compiler, context));
  return NULL;
}

// Under the mutex, since creating the topology sets a variable for a moment.
tv_status *tv_environment_read_options(const tv_option_setting *settings, int count,
                                       tv_options *out_options) {
  pthread_mutex_lock(&environment.mutex);
  tv_status *status = tv_options_read(settings, count, out_options);
  pthread_mutex_unlock(&environment.mutex);
  return status;
}

tv_status *tv_environment_cpu(const tv_options *options, tv_cpu_context **out_context) {
  pthread_mutex_lock(&environment.mutex);
  tv_cpu_context **context = &environment.cpu[options->cpu_target][options->cpu_compiler];
  tv_status *status = prepare_cpu(options, context);
  *out_context = *context;
  pthread_mutex_unlock(&environment.mutex);
  return status;
}

tv_thread_pool *tv_environment_pool(void) {
  pthread_mutex_lock(&environment.mutex);
  tv_thread_pool *pool = environment.pool;
  pthread_mutex_unlock(&environment.mutex);
  return pool;
}

tv_status *tv_environment_copy_pool(const tv_options *options, tv_thread_pool **out_pool) {
  pthread_mutex_lock(&environment.mutex);
  tv_thread_pool **pool = environment.pool ? &environment.pool : &environment.copy_pool;
  tv_status *status = prepare_pool(options, pool);
  *out_pool = *pool;
  pthread_mutex_unlock(&environment.mutex);
  return status;
}

tv_status *tv_environment_opencl(const tv_options *options, tv_opencl_context **out_context) {
  pthread_mutex_lock(&environment.mutex);
  tv_status *status =
      environment.opencl ? NULL : tv_opencl_context_create(options->cache_dir, &environment.opencl);
  *out_context = environment.opencl;
  pthread_mutex_unlock(&environment.mutex);
  return status;
}
