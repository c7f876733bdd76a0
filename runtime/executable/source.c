// Executables keep no kernels, so serializing compiles the plan again. A stored plan ends in a validity key:
// a hash of the plan and of all that the compiler's result depends on.
#include "runtime/executable/source.h"

#include "base/map.h"
#include "base/os/build_id.h"
#include "program/plan/stored.h"
#include "runtime/executable/serialized.h"

#include <stdlib.h>
#include <string.h>

static void *copy_to(char **next, const void *bytes, size_t size) {
  char *copy = *next;
  if (size > 0)
    memcpy(copy, bytes, size);
  *next += size;
  return copy;
}

// One block: the struct, and then what its source points to.
tv_status *tv_executable_source_create(tv_source source, const tv_target *target,
                                       tv_executable_source **out_retained) {
  TV_TRY(tv_check_program_size(source.size));
  tv_flags *parameters = &source.grid.free_parameters, *results = &source.grid.free_results;
  tv_executable_source *retained = *out_retained =
      malloc(sizeof *retained + source.size + source.options.size + (size_t)parameters->count +
             (size_t)results->count);
  if (!retained)
    return tv_out_of_memory();
  char *next = (char *)(retained + 1);
  source.bytes = copy_to(&next, source.bytes, source.size);
  source.options.data = copy_to(&next, source.options.data, source.options.size);
  parameters->items = copy_to(&next, parameters->items, (size_t)parameters->count);
  results->items = copy_to(&next, results->items, (size_t)results->count);
  source.stored_plan = (tv_bytes){0};
  retained->input = source;
  retained->target = *target;
  atomic_init(&retained->references, 1);
  return NULL;
}

tv_executable_source *tv_executable_source_retain(tv_executable_source *retained) {
  atomic_fetch_add_explicit(&retained->references, 1, memory_order_relaxed);
  return retained;
}

void tv_executable_source_release(tv_executable_source *retained) {
  if (retained && atomic_fetch_sub(&retained->references, 1) == 1)
    free(retained);
}

static uint64_t validity_key_of(const tv_source *source, const tv_target *target, const void *plan,
                                size_t plan_size) {
  const tv_grid *grid = &source->grid;
  const uint64_t facts[] = {
      tv_hash_bytes(tv_build_id(), strlen(tv_build_id())),
      tv_hash_bytes(source->bytes, source->size),
      tv_hash_target(target),
      (uint64_t)grid->replica_count,
      (uint64_t)grid->partition_count,
      grid->is_whole_program,
      tv_hash_bytes(grid->free_parameters.items, (size_t)grid->free_parameters.count),
      tv_hash_bytes(grid->free_results.items, (size_t)grid->free_results.count),
      tv_hash_bytes(&grid->support, sizeof grid->support),
      tv_hash_bytes(plan, plan_size),
  };
  return tv_hash_bytes(facts, sizeof facts);
}

bool tv_find_valid_stored_plan(const tv_source *source, const tv_target *target, tv_bytes *out_plan) {
  uint64_t validity_key;
  if (source->stored_plan.size < sizeof validity_key || !*tv_build_id())
    return false;
  *out_plan = (tv_bytes){source->stored_plan.data, source->stored_plan.size - sizeof validity_key};
  memcpy(&validity_key, out_plan->data + out_plan->size, sizeof validity_key);
  return validity_key == validity_key_of(source, target, out_plan->data, out_plan->size);
}

typedef struct {
  const tv_executable_source *retained;
  tv_compilation compilation;
  char *file;
  size_t size;
} serialization;

static tv_status *write_file(void *context) {
  serialization *job = context;
  const tv_source *source = &job->retained->input;
  tv_text plan = {.arena = &job->compilation.kernel_arena}, file = plan;
  tv_plan_store(&plan, job->compilation.plan);
  uint64_t validity_key = validity_key_of(source, &job->retained->target, plan.data, plan.length);
  tv_text_append(&plan, &validity_key, sizeof validity_key);
  tv_serialized_write(&file, &(tv_serialized){.program = {source->bytes, source->size},
                                              .options = source->options,
                                              .plan = {(const uint8_t *)plan.data, plan.length}});
  job->size = file.length;
  job->file = malloc(file.length);
  if (!job->file)
    return tv_out_of_memory();
  memcpy(job->file, file.data, file.length);
  return NULL;
}

tv_status *tv_executable_source_serialize(const tv_executable_source *retained, char **out_file,
                                          size_t *out_size) {
  serialization job = {.retained = retained};
  tv_compile_request request = tv_request_for(&retained->input, &retained->target);
  tv_status *status =
      tv_compile(&request, &job.compilation.plan_arena, &job.compilation.kernel_arena, &job.compilation.plan);
  if (!status)
    status = tv_arena_run(&job.compilation.kernel_arena, write_file, &job);
  tv_compilation_clear(&job.compilation);
  *out_file = job.file;
  *out_size = job.size;
  return status;
}
