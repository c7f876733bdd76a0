// The entries that describe an executable: its signature, costs and memory use, computed once when it is
// compiled.
#include "base/map.h"
#include "base/os/build_id.h"
#include "plugin/plugin.h"
#include "program/plan/copy.h"
#include "program/plan/traffic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  PJRT_Executable *executable;
  const tv_loaded_plan *loaded;
} description_job;

static tv_status *check_elements(const tv_plan *plan, const tv_plan_array *arrays, int count) {
  for (int i = 0; i < count; i++)
    if (tv_buffer_type_of(arrays[i].element) == PJRT_Buffer_Type_INVALID)
      return tv_error(TV_UNIMPLEMENTED,
                      "%s takes or gives %s, for which PJRT has no buffers; convert it inside the program",
                      plan->name, tv_elements[arrays[i].element].name);
  return NULL;
}

static PJRT_Layouts_MemoryLayout **list_layouts(tv_arena *arena, const tv_plan_array *arrays, int count) {
  PJRT_Layouts_MemoryLayout **layouts = TV_NEW_ARRAY(arena, PJRT_Layouts_MemoryLayout *, count);
  for (int i = 0; i < count; i++) {
    tv_shape shape = tv_planned_shape(&arrays[i]);
    layouts[i] = tv_describe_layout(arena, &shape);
  }
  return layouts;
}

static void list_outputs(PJRT_Executable *executable, const tv_plan *plan) {
  tv_arena *arena = &executable->arena;
  TV_LIST(int64_t) dims = {0};
  executable->output_types = TV_NEW_ARRAY(arena, PJRT_Buffer_Type, tv_plan_output_count(plan));
  executable->output_ranks = TV_NEW_ARRAY(arena, size_t, tv_plan_output_count(plan));
  for (int i = 0; i < tv_plan_output_count(plan); i++) {
    tv_shape shape = tv_planned_shape(&plan->results.items[i]);
    executable->output_types[i] = tv_buffer_type_of(shape.element);
    executable->output_ranks[i] = (size_t)shape.rank;
    for (int axis = 0; axis < shape.rank; axis++)
      TV_PUSH(arena, &dims, shape.dims[axis]);
  }
  executable->output_dims = dims.items;
}

static tv_memory_kind_list list_memory_kinds(tv_arena *arena, const tv_plan_array *arrays, int count) {
  tv_memory_kind_list kinds = {TV_NEW_ARRAY(arena, const char *, count), TV_NEW_ARRAY(arena, size_t, count)};
  for (int i = 0; i < count; i++) {
    kinds.names[i] = tv_memory_kind_name(arrays[i].memory_kind);
    kinds.sizes[i] = strlen(kinds.names[i]);
  }
  return kinds;
}

static PJRT_NamedValue named_cost(const char *name, double value) {
  return (PJRT_NamedValue){.struct_size = sizeof(PJRT_NamedValue),
                           .name = name,
                           .name_size = strlen(name),
                           .type = PJRT_NamedValue_kFloat,
                           .float_value = (float)value,
                           .value_size = 1};
}

static void add_up_costs(PJRT_Executable *executable, const tv_plan *plan) {
  executable->memory = tv_plan_memory_use(plan);
  executable->costs[0] = named_cost("flops", plan->flops);
  executable->costs[1] = named_cost("bytes moved", tv_bytes_moved(&plan->steps));
  executable->costs[2] = named_cost("bytes accessed", plan->accessed_bytes);
}

// A hash of all that decides what the program computes. Hosts derive launch ids from it, so a multi-process
// program uses the one that all processes agree on.
static void take_fingerprint(PJRT_Executable *executable, const tv_device *device) {
  const tv_source *source = &executable->source->input;
  const uint64_t parts[] = {tv_hash_bytes(source->bytes, source->size),
                            tv_hash_bytes(source->options.data, source->options.size),
                            tv_hash_bytes(device->name, strlen(device->name)),
                            tv_hash_bytes(tv_platform_version(), strlen(tv_platform_version()))};
  snprintf(executable->fingerprint, sizeof executable->fingerprint, "%016" PRIx64,
           executable->plan->fingerprint ? executable->plan->fingerprint
                                         : tv_hash_bytes(parts, sizeof parts));
}

static tv_status *describe(void *context) {
  const description_job *job = context;
  const tv_loaded_plan *loaded = job->loaded;
  const tv_plan *plan = loaded->plan;
  PJRT_Executable *executable = job->executable;
  TV_TRY(check_elements(plan, plan->parameters.items, plan->parameters.count));
  TV_TRY(check_elements(plan, plan->results.items, tv_plan_output_count(plan)));
  executable->plan = tv_plan_copy(&executable->arena, plan);
  executable->name = executable->plan->name;
  take_fingerprint(executable, loaded->device->backend);
  executable->code_bytes =
      loaded->program ? loaded->device->backend->functions->code_bytes(loaded->program) : 0;
  executable->parameter_count = (size_t)plan->parameters.count;
  executable->output_count = (size_t)tv_plan_output_count(plan);
  executable->parameter_layouts =
      list_layouts(&executable->arena, plan->parameters.items, plan->parameters.count);
  executable->output_layouts =
      list_layouts(&executable->arena, plan->results.items, tv_plan_output_count(plan));
  executable->replica_count = plan->replica_count;
  executable->partition_count = plan->partition_count;
  executable->parameter_shardings =
      tv_list_shardings(&executable->arena, plan->parameters.items, plan->parameters.count);
  executable->output_shardings =
      tv_list_shardings(&executable->arena, plan->results.items, tv_plan_output_count(plan));
  list_outputs(executable, plan);
  add_up_costs(executable, plan);
  executable->parameter_kinds =
      list_memory_kinds(&executable->arena, plan->parameters.items, plan->parameters.count);
  executable->output_kinds =
      list_memory_kinds(&executable->arena, plan->results.items, tv_plan_output_count(plan));
  return NULL;
}

tv_status *tv_describe_executable(const tv_loaded_plan *loaded, tv_executable_source *source,
                                  PJRT_Executable **out_executable) {
  PJRT_Executable *executable = calloc(1, sizeof *executable);
  if (!executable)
    return tv_out_of_memory();
  atomic_init(&executable->references, 1);
  executable->source = tv_executable_source_retain(source);
  description_job job = {executable, loaded};
  tv_status *status = tv_arena_run(&executable->arena, describe, &job);
  if (status)
    tv_release_description(executable);
  else
    *out_executable = executable;
  return status;
}

PJRT_Executable *tv_retain_description(PJRT_Executable *executable) {
  atomic_fetch_add(&executable->references, 1);
  return executable;
}

void tv_release_description(PJRT_Executable *executable) {
  if (!executable || atomic_fetch_sub(&executable->references, 1) > 1)
    return;
  tv_executable_source_release(executable->source);
  tv_arena_clear(&executable->arena);
  free(executable);
}

tv_status *tv_PJRT_Executable_Destroy(PJRT_Executable_Destroy_Args *args) {
  tv_release_description(args->executable);
  return NULL;
}

tv_status *tv_PJRT_Executable_Name(PJRT_Executable_Name_Args *args) {
  args->executable_name = args->executable->name;
  args->executable_name_size = strlen(args->executable->name);
  return NULL;
}

tv_status *tv_PJRT_Executable_Fingerprint(PJRT_Executable_Fingerprint_Args *args) {
  return tv_give_text(args->executable->fingerprint, &args->executable_fingerprint,
                      &args->executable_fingerprint_size);
}

tv_status *tv_PJRT_Executable_NumReplicas(PJRT_Executable_NumReplicas_Args *args) {
  args->num_replicas = (size_t)args->executable->replica_count;
  return NULL;
}

tv_status *tv_PJRT_Executable_NumPartitions(PJRT_Executable_NumPartitions_Args *args) {
  args->num_partitions = (size_t)args->executable->partition_count;
  return NULL;
}

tv_status *tv_PJRT_Executable_NumOutputs(PJRT_Executable_NumOutputs_Args *args) {
  args->num_outputs = args->executable->output_count;
  return NULL;
}

tv_status *
tv_PJRT_Executable_SizeOfGeneratedCodeInBytes(PJRT_Executable_SizeOfGeneratedCodeInBytes_Args *args) {
  args->size_in_bytes = args->executable->code_bytes;
  return NULL;
}

tv_status *tv_PJRT_Executable_GetCostAnalysis(PJRT_Executable_GetCostAnalysis_Args *args) {
  args->properties = args->executable->costs;
  args->num_properties = TV_COUNT_OF(args->executable->costs);
  return NULL;
}

tv_status *tv_PJRT_Executable_GetCompiledMemoryStats(PJRT_Executable_GetCompiledMemoryStats_Args *args) {
  const PJRT_Executable *executable = args->executable;
  tv_memory_bytes device = executable->memory.device, host = executable->memory.host;
  int64_t total = tv_total_bytes(device);
  *args = (PJRT_Executable_GetCompiledMemoryStats_Args){
      .struct_size = args->struct_size,
      .extension_start = args->extension_start,
      .executable = args->executable,
      .generated_code_size_in_bytes = executable->code_bytes,
      .argument_size_in_bytes = device.parameters,
      .output_size_in_bytes = device.results,
      .alias_size_in_bytes = device.aliases,
      .temp_size_in_bytes = device.temporaries,
      .host_argument_size_in_bytes = host.parameters,
      .host_output_size_in_bytes = host.results,
      .host_alias_size_in_bytes = host.aliases,
      .host_temp_size_in_bytes = host.temporaries,
      .peak_memory_in_bytes = total,
      .total_size_in_bytes = total,
      .total_allocation_bytes = total,
      .indefinite_allocations = tv_persistent_bytes(device) + device.precomputed,
      .peak_unpadded_heap_bytes = device.temporaries,
  };
  return NULL;
}

tv_status *tv_PJRT_Executable_OutputElementTypes(PJRT_Executable_OutputElementTypes_Args *args) {
  args->output_types = args->executable->output_types;
  args->num_output_types = args->executable->output_count;
  return NULL;
}

tv_status *tv_PJRT_Executable_OutputDimensions(PJRT_Executable_OutputDimensions_Args *args) {
  args->num_outputs = args->executable->output_count;
  args->dims = args->executable->output_dims;
  args->dim_sizes = args->executable->output_ranks;
  return NULL;
}

tv_status *tv_PJRT_Executable_OutputMemoryKinds(PJRT_Executable_OutputMemoryKinds_Args *args) {
  args->num_outputs = args->executable->output_count;
  args->memory_kinds = args->executable->output_kinds.names;
  args->memory_kind_sizes = args->executable->output_kinds.sizes;
  return NULL;
}

tv_status *tv_PJRT_Executable_ParameterMemoryKinds(PJRT_Executable_ParameterMemoryKinds_Args *args) {
  args->num_parameters = args->executable->parameter_count;
  args->memory_kinds = args->executable->parameter_kinds.names;
  args->memory_kind_sizes = args->executable->parameter_kinds.sizes;
  return NULL;
}
