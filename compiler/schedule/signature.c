#include "compiler/schedule/signature.h"

#include "compiler/normalize/layouts.h"

#include <string.h>

static const tv_attribute *find(const tv_attributes *all, int index, const char *name,
                                tv_attribute_kind kind) {
  const tv_attribute *attribute = all ? tv_attributes_find(&all[index], name) : NULL;
  return attribute && attribute->kind == kind ? attribute : NULL;
}

tv_plan_array tv_describe_array(const tv_type *type) {
  return (tv_plan_array){.element = type->element,
                         .rank = type->rank,
                         .dims = type->dims,
                         .bytes = tv_type_bytes(type),
                         .donor = -1};
}

static tv_memory_kind find_memory_kind(tv_arena *arena, const tv_attribute *name) {
  for (int kind = 0; kind < TV_MEMORY_KIND_COUNT; kind++)
    if (!name || !name->string.data[0] || strcmp(name->string.data, tv_memory_kind_name(kind)) == 0)
      return kind;
  tv_arena_escape(
      arena, tv_error(TV_INVALID_ARGUMENT,
                      "there is no memory of the kind \"%.64s\"; use device, pinned_host or unpinned_host",
                      name->string.data));
}

static tv_plan_array describe(tv_arena *arena, const tv_type *type, const tv_attributes *attributes,
                              const tv_array_tiling *tilings, int index) {
  const tv_attribute *memory_kind = find(attributes, index, "mhlo.memory_kind", TV_ATTRIBUTE_STRING);
  tv_plan_array array = tv_describe_array(type);
  array.bytes = tv_buffer_bytes(type->element, type->count);
  array.memory_kind = find_memory_kind(arena, memory_kind);
  if (tilings)
    array.tiling = tilings[index];
  return array;
}

static bool try_to_pair(tv_plan *plan, int parameter, int64_t result) {
  if (result < 0 || result >= plan->results.count)
    return false;
  tv_plan_array *array = &plan->results.items[result];
  const tv_plan_array *given = &plan->parameters.items[parameter];
  if (array->donor >= 0 || array->bytes == 0 || array->bytes != given->bytes ||
      array->memory_kind != given->memory_kind)
    return false;
  array->donor = parameter;
  return true;
}

void tv_describe_signature(tv_arena *arena, const tv_function *function, tv_plan *plan) {
  const tv_block *body = function->body;
  const tv_attributes *attributes = function->parameter_attributes;
  plan->remarks = function->remarks;
  plan->has_bounded_results = function->has_bounded_results;
  for (int i = 0; i < body->results.count; i++) {
    TV_PUSH(arena, &plan->results,
            describe(arena, body->results.items[i]->type, function->result_attributes,
                     function->result_tilings, i));
    plan->results.items[i].minor_to_major = tv_result_layout(arena, function, i);
  }
  for (int i = 0; i < body->parameters.count; i++) {
    TV_PUSH(arena, &plan->parameters,
            describe(arena, body->parameters.items[i]->type, attributes, function->parameter_tilings, i));
    plan->parameters.items[i].minor_to_major = tv_parameter_layout(arena, function, i);
    const tv_attribute *alias = find(attributes, i, "tf.aliasing_output", TV_ATTRIBUTE_INTEGER);
    plan->parameters.items[i].is_donated = alias != NULL;
    if (alias)
      try_to_pair(plan, i, alias->integer);
  }
  // A donated parameter that names no result aliases any that is left, or else is not donated.
  for (int i = 0; i < body->parameters.count; i++) {
    const tv_attribute *donor = find(attributes, i, "jax.buffer_donor", TV_ATTRIBUTE_INTEGER);
    if (!donor || !donor->integer || plan->parameters.items[i].is_donated)
      continue;
    for (int result = 0; result < plan->results.count && !plan->parameters.items[i].is_donated; result++)
      plan->parameters.items[i].is_donated = try_to_pair(plan, i, result);
  }
}
