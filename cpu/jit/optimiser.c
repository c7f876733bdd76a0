#include "cpu/jit/optimiser.h"

#include "device/queue.h"
#include "program/kernel/builder.h"

#include <pthread.h>
#include <stdlib.h>

// Small batches let the first kernels take effect early.
enum { BATCH_NANOSECONDS = 15 * 1000 * 1000, MOST_BATCH_KERNELS = 16 };

struct tv_optimiser {
  tv_task task; // the warm-up, and then each turn at what is queued
  tv_codegen *codegen;
  tv_queue *queue;
  pthread_mutex_t mutex; // for the rest
  tv_cpu_code *queued;
  bool is_awake;
};

// The hottest codes. With none, the optimiser is idle from here on.
static int take_batch(tv_optimiser *optimiser, tv_cpu_code **codes) {
  int count = 0;
  pthread_mutex_lock(&optimiser->mutex);
  for (int64_t cost = 0; optimiser->queued && count < MOST_BATCH_KERNELS; count++) {
    tv_cpu_code **hottest = &optimiser->queued;
    for (tv_cpu_code **link = hottest; *link; link = &(*link)->next_queued)
      hottest = (*link)->hotness > (*hottest)->hotness ? link : hottest;
    cost += tv_codegen_nanoseconds((*hottest)->source, TV_CODEGEN_OPTIMISED);
    if (count && cost > BATCH_NANOSECONDS)
      break;
    codes[count] = *hottest;
    *hottest = codes[count]->next_queued;
  }
  optimiser->is_awake = count > 0;
  pthread_mutex_unlock(&optimiser->mutex);
  return count;
}

static void optimise_batch(tv_codegen *codegen, tv_cpu_code *const *codes, int count) {
  const tv_kernel *kernels[MOST_BATCH_KERNELS];
  for (int i = 0; i < count; i++)
    kernels[i] = codes[i]->source;
  tv_image_function functions[MOST_BATCH_KERNELS] = {0};
  tv_shared_image *shared = tv_shared_image_create();
  tv_status *status =
      shared ? tv_codegen_compile(codegen, TV_CODEGEN_OPTIMISED, kernels, count, &shared->image, functions)
             : tv_out_of_memory();
  for (int i = 0; i < count; i++) {
    if (!status)
      tv_cpu_code_replace(codes[i], shared, functions[i]);
    tv_cpu_code_release(codes[i]);
  }
  tv_status_free(status);
  tv_shared_image_release(shared);
}

static void serve(tv_task *task) {
  tv_optimiser *optimiser = (tv_optimiser *)task;
  tv_cpu_code *codes[MOST_BATCH_KERNELS];
  for (int count; (count = take_batch(optimiser, codes));)
    optimise_batch(optimiser->codegen, codes, count);
}

void tv_optimise_later(tv_optimiser *optimiser, tv_cpu_code *code, double hotness) {
  if (!atomic_exchange(&code->awaits_optimiser, false))
    return;
  atomic_fetch_add(&code->references, 1);
  code->hotness = hotness;
  pthread_mutex_lock(&optimiser->mutex);
  code->next_queued = optimiser->queued;
  optimiser->queued = code;
  pthread_mutex_unlock(&optimiser->mutex);
}

void tv_optimiser_wake(tv_optimiser *optimiser) {
  pthread_mutex_lock(&optimiser->mutex);
  bool was_awake = optimiser->is_awake;
  optimiser->is_awake = true;
  pthread_mutex_unlock(&optimiser->mutex);
  if (was_awake)
    return;
  optimiser->task.run = serve;
  tv_queue_push(optimiser->queue, &optimiser->task);
}

typedef struct {
  tv_codegen *codegen;
  tv_arena arena;
  tv_image image;
} warm_up_job;

static tv_status *compile_dummy_kernel(void *context) {
  enum { LANES = 8 };
  warm_up_job *work = context;
  tv_kernel_builder builder;
  tv_kernel_begin(&builder, &work->arena, "rehearsal");
  tv_kernel_buffer *buffer = tv_k_argument(&builder, TV_F32, true);
  tv_inst *index = tv_k_for(&builder, tv_k_index(&builder, 0), tv_k_task(&builder));
  tv_inst *loaded = tv_k_load(&builder, buffer, index, LANES);
  tv_k_store(&builder, buffer, index, tv_k_binary(&builder, TV_K_MUL, loaded, loaded));
  const tv_kernel *kernel = tv_kernel_finish(&builder);
  return tv_codegen_compile(work->codegen, TV_CODEGEN_OPTIMISED, &kernel, 1, &work->image,
                            &(tv_image_function){0});
}

// LLVM's first compilation takes several milliseconds longer, which no program should have to wait for.
static void warm_up(tv_task *task) {
  pthread_setname_np(pthread_self(), "trivet-optimise");
  warm_up_job work = {.codegen = ((tv_optimiser *)task)->codegen};
  tv_status_free(tv_arena_run(&work.arena, compile_dummy_kernel, &work));
  tv_image_unload(&work.image);
  tv_arena_clear(&work.arena);
  serve(task);
}

tv_status *tv_optimiser_create(tv_codegen *codegen, tv_optimiser **out_optimiser) {
  *out_optimiser = NULL;
  tv_optimiser *optimiser = malloc(sizeof *optimiser);
  if (!optimiser)
    return tv_out_of_memory();
  *optimiser = (tv_optimiser){.task.run = warm_up, .codegen = codegen, .is_awake = true};
  tv_status *status = tv_queue_create(&optimiser->queue);
  if (status) {
    free(optimiser);
    return status;
  }
  pthread_mutex_init(&optimiser->mutex, NULL);
  tv_queue_push(optimiser->queue, &optimiser->task);
  *out_optimiser = optimiser;
  return NULL;
}

void tv_optimiser_destroy(tv_optimiser *optimiser) {
  if (!optimiser)
    return;
  tv_queue_drain(optimiser->queue);
  tv_queue_destroy(optimiser->queue);
  pthread_mutex_destroy(&optimiser->mutex);
  free(optimiser);
}

// A host may exit while this thread is inside LLVM, so LLVM's static objects must never be destroyed. The
// linker sends their registrations here. NOLINTNEXTLINE(bugprone-reserved-identifier)
int __wrap___cxa_atexit(void (*destructor)(void *), void *object, void *library) {
  (void)destructor, (void)object, (void)library;
  return 0;
}
