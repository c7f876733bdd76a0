// Devices and small helpers for the tests that drive back ends with kernels built by hand.
#ifndef TRIVET_TESTS_C_BACKEND_FIXTURE_H
#define TRIVET_TESTS_C_BACKEND_FIXTURE_H

#include "cpu/backend.h"
#include "cpu/instruction_set.h"
#include "opencl/backend.h"
#include "program/kernel/builder.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

typedef struct {
  tv_topology *topology;
  tv_thread_pool *pool;
  tv_cpu_context *cpu;
  tv_opencl_context *opencl;
  tv_device *device;
  tv_arena arena;
} fixture;

static inline void expect_success(tv_status *status) {
  if (status)
    fail_msg("%s", tv_status_message(status));
}

static inline void expect_error(tv_status *status, tv_code code, const char *words) {
  assert_non_null(status);
  assert_int_equal(tv_status_code(status), code);
  if (!strstr(tv_status_message(status), words))
    fail_msg("\"%s\" lacks \"%s\"", tv_status_message(status), words);
  tv_status_free(status);
}

static inline int set_up_cpu_with(void **state, tv_cpu_target target, tv_cpu_compiler_choice compiler) {
  fixture *f = *state = calloc(1, sizeof *f);
  expect_success(tv_topology_create(&f->topology));
  expect_success(tv_thread_pool_create(f->topology, 2, &f->pool));
  expect_success(tv_cpu_context_create(f->topology, f->pool, target, compiler, &f->cpu));
  expect_success(tv_cpu_device_create(f->cpu, &f->device));
  return 0;
}

static inline int set_up_cpu(void **state) {
  return set_up_cpu_with(state, TV_CPU_NATIVE, TV_CPU_COMPILER_LLVM);
}

static inline int set_up_baseline_cpu(void **state) {
  return set_up_cpu_with(state, TV_CPU_AVX2, TV_CPU_COMPILER_BASELINE);
}

static inline int set_up_opencl(void **state, tv_opencl_schedule schedule, const char *cache_directory) {
  fixture *f = *state = calloc(1, sizeof *f);
  expect_success(tv_opencl_context_create(cache_directory, &f->opencl));
  expect_success(tv_opencl_device_create(f->opencl, 0, schedule, &f->device));
  return 0;
}

static inline int set_up_opencl_for_cpu(void **state) {
  return set_up_opencl(state, TV_OPENCL_SCHEDULE_CPU, NULL);
}

static inline int set_up_opencl_for_gpu(void **state) {
  return set_up_opencl(state, TV_OPENCL_SCHEDULE_GPU, NULL);
}

static inline int tear_down(void **state) {
  fixture *f = *state;
  if (f->device)
    f->device->functions->destroy(f->device);
  tv_opencl_context_destroy(f->opencl);
  tv_cpu_context_destroy(f->cpu);
  tv_thread_pool_destroy(f->pool);
  tv_topology_destroy(f->topology);
  tv_arena_clear(&f->arena);
  free(f);
  return 0;
}

#define RUN_WITH_BASELINE_JIT(tests)                                                                         \
  (tv_instruction_set_for(TV_CPU_AVX2).runs_here                                                             \
       ? cmocka_run_group_tests_name("cpu, direct", tests, set_up_baseline_cpu, tear_down)                   \
       : 0)

#define RUN_ON_OPENCL(tests)                                                                                 \
  (cmocka_run_group_tests_name("opencl, cpu schedule", tests, set_up_opencl_for_cpu, tear_down) +            \
   cmocka_run_group_tests_name("opencl, gpu schedule", tests, set_up_opencl_for_gpu, tear_down))

#define RUN_ON_EVERY_BACKEND(tests)                                                                          \
  (RUN_WITH_BASELINE_JIT(tests) + cmocka_run_group_tests_name("cpu", tests, set_up_cpu, tear_down) +         \
   (TRIVET_TEST_OPENCL ? RUN_ON_OPENCL(tests) : 0))

// Enough for the CPU back end to optimise a kernel and to share its tasks between threads.
enum { MUCH_WORK = 1 << 30 };

static inline const tv_kernel *finish_kernel(tv_kernel_builder *builder, int64_t task_count, int64_t work) {
  tv_kernel *kernel = tv_kernel_finish(builder);
  kernel->task_count = task_count;
  kernel->work = work;
  return kernel;
}

// y[i] = x[i] + addend on i32, with one task for each element.
static inline const tv_kernel *adding_kernel(fixture *f, int addend, int64_t count) {
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "add");
  tv_inst *x = tv_k_load(&k, tv_k_argument(&k, TV_I32, false), tv_k_task(&k), 1);
  tv_k_store(&k, tv_k_argument(&k, TV_I32, true), tv_k_task(&k),
             tv_k_binary(&k, TV_K_ADD, x, tv_k_integer(&k, TV_I32, addend)));
  return finish_kernel(&k, count, MUCH_WORK);
}

// Runs a kernel on a copy of `memory` and copies it back. Each argument starts at its offset in there.
static inline void run_kernel(const fixture *f, const tv_kernel *kernel, void *memory, int64_t bytes,
                              const int64_t *offsets) {
  tv_device *device = f->device;
  const tv_device_functions *call = device->functions;
  tv_address whole = {0};
  expect_success(call->allocate(device, bytes, &whole.handle));
  expect_success(call->write(device, whole, memory, bytes));
  tv_address arguments[128];
  assert_in_range(kernel->arguments.count, 0, TV_COUNT_OF(arguments));
  for (int i = 0; i < kernel->arguments.count; i++)
    arguments[i] = (tv_address){whole.handle, offsets[i]};
  tv_program *program;
  expect_success(call->load(device, &kernel, 1, &program));
  expect_success(call->launch(device, program, 0, arguments));
  expect_success(call->read(device, memory, whole, bytes));
  call->unload(device, program);
  call->release(device, whole.handle, bytes);
}

#endif
