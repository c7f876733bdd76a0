// The stand-ins for the C library's functions and for OpenCL's.
#include "tests/c/support/faults.h"

#include "base/map.h"
#include "opencl/loader.h"
#include "tests/c/support/opencl_function.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_FRAMES = 48, MOST_STACKS = 1 << 16, MOST_BLOCKS = 1 << 14 };

typedef struct {
  uint64_t hash;
  int trial, calls_in_trial, failed_calls;
} known_stack;

static struct {
  pthread_mutex_t mutex;
  fault_mode mode;
  int trial;
  known_stack stacks[MOST_STACKS];
  bool has_failed, was_needed;
  size_t refused_bytes; // of the device's memory, in its latest allocation
  void *failed_frames[MOST_FRAMES];
  int failed_frame_count;
  void *blocks[MOST_BLOCKS];
  holdings held;
} state = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void lock(void) {
  pthread_mutex_lock(&state.mutex);
}

static void unlock(void) {
  pthread_mutex_unlock(&state.mutex);
}

void begin_trial(fault_mode mode) {
  lock();
  state.mode = mode;
  state.trial++;
  state.has_failed = state.was_needed = false;
  state.refused_bytes = 0;
  unlock();
}

bool end_trial(void) {
  lock();
  state.mode = FAIL_NONE;
  bool has_failed = state.has_failed;
  unlock();
  return has_failed;
}

bool has_failed_needed_call(void) {
  lock();
  bool was_needed = state.was_needed;
  unlock();
  return was_needed;
}

void forget_failed_calls(void) {
  lock();
  memset(state.stacks, 0, sizeof state.stacks);
  unlock();
}

void print_stack_of_fault(void) {
  backtrace_symbols_fd(state.failed_frames, state.failed_frame_count, STDERR_FILENO);
}

holdings library_holdings(void) {
  lock();
  holdings held = state.held;
  unlock();
  return held;
}

static bool is_new_call(uint64_t hash) {
  size_t place = hash % MOST_STACKS;
  while (state.stacks[place].trial && state.stacks[place].hash != hash)
    place = (place + 1) % MOST_STACKS;
  known_stack *stack = &state.stacks[place];
  if (stack->trial != state.trial)
    *stack = (known_stack){hash, state.trial, 0, stack->failed_calls};
  if (stack->calls_in_trial++ < stack->failed_calls)
    return false;
  stack->failed_calls++;
  return true;
}

static bool is_optimiser_thread(void) {
  char name[16] = "";
  pthread_getname_np(pthread_self(), name, sizeof name);
  return strcmp(name, "trivet-optimise") == 0;
}

static bool should_fail_call(bool is_release) {
  lock();
  bool fails = false;
  if (state.mode == FAIL_EVERY_NEW_CALL || (state.mode == FAIL_FIRST_NEW_CALL && !state.has_failed)) {
    void *frames[MOST_FRAMES];
    int count = backtrace(frames, MOST_FRAMES);
    fails = is_new_call(tv_hash_bytes(frames, (size_t)count * sizeof frames[0]));
    if (fails && !state.has_failed) {
      state.has_failed = true;
      state.was_needed = !is_release && !is_optimiser_thread();
      state.failed_frame_count = count;
      memcpy(state.failed_frames, frames, (size_t)count * sizeof frames[0]);
    }
  }
  unlock();
  if (fails)
    errno = ENOMEM;
  return fails;
}

static bool should_fail(void) {
  return should_fail_call(false);
}

// The allocator empties its cache and asks again, which makes up for a refusal.
static bool should_refuse_device_memory(size_t bytes) {
  bool fails = should_fail();
  lock();
  state.was_needed &= fails || bytes != state.refused_bytes;
  state.refused_bytes = fails ? bytes : 0;
  unlock();
  return fails;
}

// Memory. Addresses are kept inverted, so that LeakSanitizer does not take a lost block for a reachable one.

static void *disguised(const void *block) {
  return (void *)~(uintptr_t)block; // NOLINT(performance-no-int-to-ptr)
}

static void *note_block(void *block) {
  lock();
  if (state.held.blocks == MOST_BLOCKS)
    abort();
  if (block)
    state.blocks[state.held.blocks++] = disguised(block);
  unlock();
  return block;
}

// Ignores what other libraries allocated for ours.
static void drop_block(const void *block) {
  lock();
  for (int i = state.held.blocks - 1; i >= 0; i--) {
    if (state.blocks[i] == disguised(block)) {
      state.blocks[i] = state.blocks[--state.held.blocks];
      break;
    }
  }
  unlock();
}

void *faulty_malloc(size_t size) {
  return should_fail() ? NULL : note_block(malloc(size));
}

void *faulty_calloc(size_t count, size_t size) {
  return should_fail() ? NULL : note_block(calloc(count, size));
}

void *faulty_aligned_alloc(size_t alignment, size_t size) {
  return should_refuse_device_memory(size) ? NULL : note_block(aligned_alloc(alignment, size));
}

void *faulty_realloc(void *block, size_t size) {
  if (should_fail())
    return NULL;
  drop_block(block);
  return note_block(realloc(block, size));
}

char *faulty_strdup(const char *text) {
  return should_fail() ? NULL : note_block(strdup(text));
}

char *faulty_strndup(const char *text, size_t most) {
  return should_fail() ? NULL : note_block(strndup(text, most));
}

int faulty_asprintf(char **out_text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = should_fail() ? -1 : vasprintf(out_text, format, arguments);
  va_end(arguments);
  note_block(length < 0 ? NULL : *out_text);
  return length;
}

FILE *faulty_open_memstream(char **out_text, size_t *out_size) {
  return should_fail() ? NULL : open_memstream(out_text, out_size);
}

void faulty_free(void *block) {
  drop_block(block);
  free(block);
}

void *faulty_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  void *mapped = should_fail() ? MAP_FAILED : mmap(address, size, protection, flags, file, offset);
  return mapped == MAP_FAILED ? mapped : note_block(mapped);
}

int faulty_mprotect(void *address, size_t size, int protection) {
  return should_fail() ? -1 : mprotect(address, size, protection);
}

int faulty_munmap(void *address, size_t size) {
  drop_block(address);
  return munmap(address, size);
}

int faulty_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *of) {
  return should_fail() ? EAGAIN : pthread_create(thread, attributes, run, of);
}

// OpenCL.

// Which arguments are outputs, counted from 1. A function with an error among them gives an object or an
// address.
typedef struct {
  const char *name;
  int error, event;
} opencl_outputs;

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static opencl_outputs outputs_of(const char *name) {
  static const opencl_outputs table[] = {{"clCreateBuffer", 5, 0},
                                         {"clCreateCommandQueue", 4, 0},
                                         {"clCreateContext", 6, 0},
                                         {"clCreateKernel", 3, 0},
                                         {"clCreateProgramWithBinary", 7, 0},
                                         {"clCreateProgramWithSource", 5, 0},
                                         {"clEnqueueCopyBuffer", 0, 9},
                                         {"clEnqueueMapBuffer", 10, 9},
                                         {"clEnqueueMarkerWithWaitList", 0, 4},
                                         {"clEnqueueMigrateMemObjects", 0, 7},
                                         {"clEnqueueNDRangeKernel", 0, 9},
                                         {"clEnqueueReadBuffer", 0, 9},
                                         {"clEnqueueUnmapMemObject", 0, 6},
                                         {"clEnqueueWriteBuffer", 0, 9}};
  for (int i = 0; i < TV_COUNT_OF(table); i++)
    if (strcmp(table[i].name, name) == 0)
      return table[i];
  if (starts_with(name, "clCreate") || starts_with(name, "clEnqueue")) {
    fprintf(stderr, "%s needs a row for %s\n", __FILE__, name);
    abort();
  }
  return (opencl_outputs){name, 0, 0};
}

static void count_objects(int change) {
  lock();
  state.held.opencl_objects += change;
  unlock();
}

// A release or a wait does its job before it fails, since nobody could make up for one that did not.
static intptr_t call_opencl(const char *name, opencl_function *real, void *const *words) {
  opencl_outputs outputs = outputs_of(name);
  bool is_release = starts_with(name, "clRelease");
  bool fails = strcmp(name, "clCreateBuffer") == 0 ? should_refuse_device_memory((size_t)words[2])
                                                   : should_fail_call(is_release);
  intptr_t result = 0;
  if (!fails || is_release || strcmp(name, "clFinish") == 0 || strcmp(name, "clWaitForEvents") == 0) {
    result = call_with_words(real, words);
    if (outputs.error ? result != 0 : (cl_int)result == CL_SUCCESS)
      count_objects(starts_with(name, "clCreate") + starts_with(name, "clRetain") - is_release +
                    (outputs.event && words[outputs.event - 1]));
  }
  if (!fails)
    return result;
  if (!outputs.error)
    return CL_OUT_OF_HOST_MEMORY;
  if (words[outputs.error - 1])
    *(cl_int *)words[outputs.error - 1] = CL_OUT_OF_HOST_MEMORY;
  return 0;
}

#define STAND_IN(name)                                                                                       \
  static opencl_function *real_##name;                                                                       \
  static intptr_t faulty_##name(WORDS) {                                                                     \
    return call_opencl("cl" #name, real_##name, WORD_ARRAY);                                                 \
  }
TV_OPENCL_FUNCTIONS(STAND_IN) // NOLINT(readability-function-size): the parameters are OpenCL's

void *faulty_dlsym(void *library, const char *symbol) {
  void *found = dlsym(library, symbol);
#define INTERCEPT(name)                                                                                      \
  if (found && strcmp(symbol, "cl" #name) == 0) {                                                            \
    real_##name = (opencl_function *)found;                                                                  \
    return (void *)faulty_##name;                                                                            \
  }
  TV_OPENCL_FUNCTIONS(INTERCEPT)
  return found;
}
