// Exports every function that opencl/loader.h lists. Each call is logged, and then refused or forwarded.
#include "tests/c/stand_in/stand_in.h"

#include "tests/c/support/opencl_function.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_QUEUES = 1024 };

static tv_opencl_api real;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; // never held while the driver works
static int log_file = -1;
static int64_t launch_count, refused_launch, reset_launch, dying_launch;
static bool skips_kernels;
static struct {
  intptr_t handle;
  int device;
} queues[MOST_QUEUES];
static int queue_count;

// The next library of this name on the search path.
static void *open_real_loader(void) {
  void *own = dlopen("libOpenCL.so.1", RTLD_NOW), *found = NULL;
  Dl_serinfo size;
  dlinfo(own, RTLD_DI_SERINFOSIZE, &size);
  Dl_serinfo *folders = malloc(size.dls_size);
  dlinfo(own, RTLD_DI_SERINFOSIZE, folders);
  dlinfo(own, RTLD_DI_SERINFO, folders);
  for (unsigned i = 0; i < size.dls_cnt && (!found || found == own); i++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/libOpenCL.so.1", folders->dls_serpath[i].dls_name);
    found = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  free(folders);
  if (!found || found == own) {
    fprintf(stderr, "the stand-in driver needs the system's libOpenCL.so.1\n");
    abort();
  }
  return found;
}

static int64_t setting(const char *variable) {
  const char *text = getenv(variable);
  return text ? strtoll(text, NULL, 0) : 0;
}

static void set_up(void) {
  void *loader = open_real_loader();
#define FIND(name) real.name = (__typeof__(real.name))dlsym(loader, "cl" #name);
  TV_OPENCL_FUNCTIONS(FIND)
  const char *gpus = getenv("STAND_IN_GPUS"), *log_path = getenv("STAND_IN_LOG");
  if (gpus)
    describe_devices(&real, gpus);
  if (log_path)
    log_file = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (getenv("STAND_IN_FREE_BYTES"))
    set_free_bytes(setting("STAND_IN_FREE_BYTES"));
  refused_launch = setting("STAND_IN_REFUSED_LAUNCH");
  reset_launch = setting("STAND_IN_RESET_LAUNCH");
  dying_launch = setting("STAND_IN_DYING_LAUNCH");
  skips_kernels = setting("STAND_IN_SKIPS_KERNELS");
}

static bool is_launch(opencl_call call) {
  return is_call(call, "clEnqueueNDRangeKernel");
}

static bool is_transfer(opencl_call call) {
  return is_call(call, "clEnqueueReadBuffer") || is_call(call, "clEnqueueWriteBuffer");
}

// Whether the calling thread waits for the device.
static bool blocks(opencl_call call) {
  if (is_transfer(call) || is_call(call, "clEnqueueMapBuffer"))
    return uint_argument(call, 2);
  return is_call(call, "clFinish") || is_call(call, "clWaitForEvents");
}

static void log_call(opencl_call call, cl_int refusal) {
  int queue = queue_count - 1;
  while (queue >= 0 && queues[queue].handle != (intptr_t)call.words[0])
    queue--;
  char thread[16] = "", line[512];
  pthread_getname_np(pthread_self(), thread, sizeof thread);
  int length =
      snprintf(line, sizeof line,
               "{\"name\": \"%s\", \"thread\": \"%s\", \"queue\": %d, \"device\": %d, \"blocks\": %s, "
               "\"refusal\": %d, \"bytes\": %zu, \"work_items\": %zu}\n",
               call.name, thread, queue, queue < 0 ? described_index(call.words[1]) : queues[queue].device,
               blocks(call) ? "true" : "false", refusal, is_transfer(call) ? (size_t)call.words[4] : 0,
               is_launch(call) ? *(size_t *)call.words[4] : 0);
  if (write(log_file, line, (size_t)length) != length)
    abort();
}

static bool is_reset(void) {
  return (reset_launch && launch_count >= reset_launch) || (dying_launch && launch_count >= dying_launch);
}

static cl_int refusal_of(opencl_call call) {
  launch_count += is_launch(call);
  if (is_launch(call) && (launch_count == refused_launch || launch_count == reset_launch))
    return CL_OUT_OF_RESOURCES;
  if (is_reset() && blocks(call))
    return CL_OUT_OF_RESOURCES;
  return make_resident(call);
}

static intptr_t refuse(opencl_call call, cl_int error) {
  if (!is_call(call, "clEnqueueMapBuffer"))
    return error;
  *(cl_int *)call.words[9] = error;
  return 0;
}

static void note_result(opencl_call call, intptr_t result, int device) {
  pthread_mutex_lock(&mutex);
  track_buffers(call, result);
  if (is_call(call, "clCreateCommandQueue") && queue_count < MOST_QUEUES) {
    queues[queue_count].handle = result;
    queues[queue_count++].device = device;
  }
  pthread_mutex_unlock(&mutex);
}

static intptr_t intercept(opencl_call call, opencl_function *forward) {
  pthread_mutex_lock(&mutex);
  cl_int error = refusal_of(call);
  bool has_died = is_reset() && is_call(call, "clGetEventInfo");
  if (log_file >= 0)
    log_call(call, error);
  pthread_mutex_unlock(&mutex);
  if (error)
    return refuse(call, error);
  if (answer_query(call, &error))
    return error;
  if (skips_kernels && is_launch(call))
    return real.EnqueueMarkerWithWaitList(call.words[0], uint_argument(call, 6), call.words[7],
                                          call.words[8]);
  int device = described_index(call.words[1]);
  unmask_arguments(call);
  // Once it is released, another thread may get the same handle.
  bool is_release = strstr(call.name, "clRelease");
  if (is_release)
    note_result(call, CL_SUCCESS, device);
  intptr_t result = call_with_words(forward, call.words);
  if (has_died && *(cl_int *)call.words[3] == CL_COMPLETE)
    *(cl_int *)call.words[3] = CL_OUT_OF_RESOURCES;
  if (!is_release)
    note_result(call, result, device);
  return result;
}

#define EXPORT(name)                                                                                         \
  __attribute__((visibility("default"))) intptr_t stand_in_##name(WORDS) __asm__("cl" #name);                \
  intptr_t stand_in_##name(WORDS) {                                                                          \
    pthread_once(&once, set_up);                                                                             \
    return intercept((opencl_call){"cl" #name, WORD_ARRAY}, (opencl_function *)(void *)real.name);           \
  }
TV_OPENCL_FUNCTIONS(EXPORT) // NOLINT(readability-function-size): the parameters are OpenCL's
