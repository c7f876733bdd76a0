// Reads a program, runs the pipeline on it, and tries again in less memory if the plan does not fit.
#include "compiler/compile.h"

#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/pipeline.h"
#include "compiler/read/dump.h"
#include "compiler/read/read.h"
#include "compiler/schedule/report/draw.h"
#include "compiler/spmd/collectives/mesh_groups.h"
#include "program/plan/copy.h"
#include "program/plan/memory_use.h"

#include <inttypes.h>

typedef struct {
  const tv_compile_request *request;
  tv_arena *plan_arena;
  tv_arena *arena; // of the graphs and the kernels
  const tv_plan *plan;
  tv_plan *kept_plan;
  tv_text *times; // a line for each pass; NULL unless there is an observer
} compilation;

static void show_module(const compilation *job, const char *stage, const tv_module *module) {
  if (!job->request->observe)
    return;
  tv_text text = {.arena = job->arena};
  tv_print_module_with(&text, module, (tv_print_options){.abbreviates = job->request->abbreviates});
  job->request->observe(job->request->observer, stage, tv_text_string(&text));
}

static void show_plan(const compilation *job) {
  if (!job->request->observe)
    return;
  tv_text kernels = {.arena = job->arena};
  for (const tv_plan *plan = job->plan; plan; plan = plan->setup)
    for (int i = 0; i < plan->kernels.count; i++)
      tv_kernel_print(&kernels, plan->kernels.items[i]);
  job->request->observe(job->request->observer, "kernels", tv_text_string(&kernels));
  tv_text steps = {.arena = job->arena};
  tv_plan_print(&steps, job->plan);
  job->request->observe(job->request->observer, "plan", tv_text_string(&steps));
  job->request->observe(job->request->observer, "times", tv_text_string(job->times));
}

static tv_status *declared_count(const tv_module *program, const char *name, int *out_count) {
  const tv_attribute *count = tv_attributes_find(&program->attributes, name);
  if (count &&
      (count->kind != TV_ATTRIBUTE_INTEGER || count->integer < 1 || count->integer > TV_MAX_GRID_SIZE))
    return tv_error(TV_INVALID_ARGUMENT, "%s must be an integer from 1 to %d", name, TV_MAX_GRID_SIZE);
  *out_count = count ? (int)count->integer : 1;
  return NULL;
}

static tv_status *resolve_grid(const tv_grid *requested, tv_module *program) {
  static const bool always = true;
  tv_grid *grid = TV_COPY_ARRAY(program->types->arena, tv_grid, requested, 1);
  program->grid = grid;
  if (!requested->partition_count) {
    *grid = (tv_grid){.is_whole_program = true, .free_results = {&always, 1}, .support = requested->support};
    TV_TRY(declared_count(program, "mhlo.num_replicas", &grid->replica_count));
    TV_TRY(declared_count(program, "mhlo.num_partitions", &grid->partition_count));
  }
  return tv_check_grid_size(grid);
}

static tv_status *plan_program(const compilation *job, const tv_module *program, const tv_target *target,
                               const tv_plan **out_plan) {
  tv_pipeline_observer observer = {.observe = job->request->observe,
                                   .observer = job->request->observer,
                                   .abbreviates = job->request->abbreviates,
                                   .times = job->times};
  return tv_run_pipeline(program, target, &observer, out_plan);
}

// Replans with spilling: first with the usual fusions, then with a cap on each kernel's arrays. If neither
// fits, the first plan stays, so that the error reports the memory that the program really needs.
static tv_status *plan_in_less_memory(compilation *job, const tv_module *program) {
  tv_target frugal = *job->request->target;
  frugal.options.saves_memory = true;
  int64_t room = tv_room_for_temporaries(job->plan, &frugal);
  const int64_t kernel_bytes[] = {0, room - room / 8};
  for (int i = 0; room > 0 && i < TV_COUNT_OF(kernel_bytes); i++) {
    const tv_plan *plan;
    frugal.options.kernel_bytes = kernel_bytes[i];
    TV_TRY(plan_program(job, program, &frugal, &plan));
    if (tv_plan_fits(plan, &frugal)) {
      job->plan = plan;
      break;
    }
  }
  return NULL;
}

tv_status *tv_check_program_size(size_t size) {
  if (size <= (size_t)TV_MAX_PROGRAM_BYTES)
    return NULL;
  return tv_error(TV_RESOURCE_EXHAUSTED,
                  "the program has %zu bytes, and the limit is %" PRId64
                  " GiB; pass large constants as arguments",
                  size, TV_MAX_PROGRAM_BYTES >> 30);
}

static tv_status *read_verified(tv_arena *arena, const tv_compile_request *request, bool may_be_dump,
                                tv_module **out_program) {
  tv_types *types = TV_NEW(arena, tv_types);
  types->arena = arena;
  TV_TRY(tv_check_program_size(request->program_size));
  if (may_be_dump && tv_is_dump(request->program, request->program_size)) {
    TV_TRY(tv_read_dump(types, request->program, request->program_size, out_program));
  } else {
    TV_TRY(tv_read_program(types, request->program, request->program_size, out_program));
    TV_TRY(resolve_grid(&request->grid, *out_program));
    tv_tabulate_mesh_groups(*out_program);
  }
  TV_TRY(tv_verify_module(*out_program));
  if (!tv_module_entry(*out_program))
    return tv_error(TV_INVALID_ARGUMENT, "the program has no function to start from; name one \"main\"");
  return NULL;
}

static tv_status *build_plan(void *context) {
  compilation *job = context;
  const tv_compile_request *request = job->request;
  if (request->observe)
    job->times = TV_COPY_ARRAY(job->arena, tv_text, &(tv_text){.arena = job->arena}, 1);

  tv_module *program;
  TV_TRY(read_verified(job->arena, request, false, &program));
  show_module(job, "input", program);

  TV_TRY(plan_program(job, program, request->target, &job->plan));
  if (!tv_plan_fits(job->plan, request->target))
    TV_TRY(plan_in_less_memory(job, program));
  show_plan(job);
  if (request->picture_kind == TV_PICTURE_GRAPH)
    tv_draw_graph(request->picture, job->plan);
  if (request->picture_kind == TV_PICTURE_MEMORY)
    tv_draw_memory(request->picture, job->plan);
  return NULL;
}

static tv_status *keep_plan(void *context) {
  compilation *job = context;
  job->kept_plan = tv_plan_copy(job->plan_arena, job->plan);
  return NULL;
}

tv_status *tv_compile(const tv_compile_request *request, tv_arena *plan_arena, tv_arena *kernel_arena,
                      tv_plan **out_plan) {
  *out_plan = NULL;
  compilation job = {.request = request, .plan_arena = plan_arena, .arena = kernel_arena};
  TV_TRY(tv_arena_run(kernel_arena, build_plan, &job));
  TV_TRY(tv_arena_run(plan_arena, keep_plan, &job));
  *out_plan = job.kept_plan;
  return NULL;
}

typedef struct {
  const tv_compile_request *request;
  const char *passes;
  tv_text *text;
} partial_compilation;

static tv_status *run_chosen_passes(void *context) {
  const partial_compilation *job = context;
  if (!job->request->program) {
    tv_list_passes(job->text);
    return NULL;
  }
  tv_module *program;
  TV_TRY(read_verified(job->text->arena, job->request, true, &program));
  return tv_run_passes(program, job->request->target, job->passes, job->text);
}

tv_status *tv_compile_partly(const tv_compile_request *request, const char *passes, tv_text *out_text) {
  return tv_arena_run(out_text->arena, run_chosen_passes, &(partial_compilation){request, passes, out_text});
}

static tv_status *answer_queries(void *context) {
  const partial_compilation *job = context;
  tv_module *program;
  TV_TRY(read_verified(job->text->arena, job->request, false, &program));
  tv_run_propagation(program, job->text);
  return NULL;
}

tv_status *tv_query_shardings(const tv_compile_request *request, tv_text *out_text) {
  return tv_arena_run(out_text->arena, answer_queries, &(partial_compilation){request, NULL, out_text});
}

typedef struct {
  const void *program;
  size_t program_size;
  tv_arena arena;
  tv_grid *grid;
} grid_query;

static tv_status *read_grid(void *context) {
  grid_query *query = context;
  tv_types types = {.arena = &query->arena};
  tv_module *program;
  TV_TRY(tv_check_program_size(query->program_size));
  TV_TRY(tv_read_program(&types, query->program, query->program_size, &program));
  TV_TRY(resolve_grid(&(tv_grid){0}, program));
  *query->grid = *program->grid;
  return NULL;
}

tv_status *tv_read_declared_grid(const void *program, size_t program_size, tv_grid *out_grid) {
  grid_query query = {.program = program, .program_size = program_size, .grid = out_grid};
  tv_status *status = tv_arena_run(&query.arena, read_grid, &query);
  tv_arena_clear(&query.arena);
  return status;
}
