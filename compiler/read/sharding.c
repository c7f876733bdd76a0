#include "compiler/read/sharding.h"

#include "compiler/read/assemble.h"

const tv_attribute *tv_mesh_attribute(tv_arena *arena, tv_attribute_list axes, tv_integers device_ids) {
  tv_attributes entries = {0};
  tv_add_attribute(arena, &entries, "axes", tv_list_attribute(arena, axes));
  tv_add_attribute(arena, &entries, "device_ids",
                   tv_integers_attribute(arena, device_ids.items, device_ids.count));
  return tv_dictionary_attribute(arena, entries);
}

const tv_attribute *tv_stablehlo_mesh_attribute(tv_arena *arena, const tv_attribute *axes,
                                                const tv_attribute *device_ids) {
  const tv_tensor *ids = device_ids && device_ids->kind == TV_ATTRIBUTE_TENSOR ? &device_ids->tensor : NULL;
  bool has_sound_ids =
      ids && ids->type->element == TV_I64 && ids->type->count <= (ids->is_splat ? 1 : INT32_MAX);
  if (!axes || axes->kind != TV_ATTRIBUTE_LIST || (device_ids && !has_sound_ids))
    tv_refuse(arena, TV_INVALID_ARGUMENT,
              "a mesh needs a list of axes, and its device_ids must be distinct i64");
  return tv_mesh_attribute(arena, axes->list,
                           ids ? (tv_integers){ids->data, (int)ids->type->count} : (tv_integers){0});
}

const tv_attribute *tv_mesh_groups_attribute(tv_arena *arena, const tv_attribute *mesh,
                                             const tv_attribute *axes) {
  tv_attributes entries = {0};
  tv_add_attribute(arena, &entries, "mesh", mesh);
  tv_add_attribute(arena, &entries, "axes", axes);
  return tv_dictionary_attribute(arena, entries);
}

const tv_attribute *tv_axis_attribute(tv_arena *arena, const tv_attribute *name, int64_t pre_size,
                                      int64_t size) {
  tv_attributes entries = {0};
  tv_add_attribute(arena, &entries, "name", name);
  if (pre_size > 0)
    tv_add_attribute(arena, &entries, "pre_size", tv_integer_attribute(arena, pre_size));
  if (size > 0)
    tv_add_attribute(arena, &entries, "size", tv_integer_attribute(arena, size));
  return tv_dictionary_attribute(arena, entries);
}

const tv_attribute *tv_dimension_attribute(tv_arena *arena, tv_attribute_list axes, bool is_closed,
                                           int64_t priority) {
  tv_attributes entries = {0};
  tv_add_attribute(arena, &entries, "axes", tv_list_attribute(arena, axes));
  tv_add_attribute(arena, &entries, "is_closed", tv_integer_attribute(arena, is_closed));
  if (priority >= 0)
    tv_add_attribute(arena, &entries, "priority", tv_integer_attribute(arena, priority));
  return tv_dictionary_attribute(arena, entries);
}

const tv_attribute *tv_sharding_attribute(tv_arena *arena, const tv_attribute *mesh,
                                          tv_attribute_list dimensions, tv_attribute_list replicated,
                                          tv_attribute_list unreduced, tv_unreduced_kind reduction) {
  tv_attributes entries = {0};
  tv_add_attribute(arena, &entries, "mesh", mesh);
  tv_add_attribute(arena, &entries, "dimensions", tv_list_attribute(arena, dimensions));
  tv_add_attribute(arena, &entries, "replicated", tv_list_attribute(arena, replicated));
  tv_add_attribute(arena, &entries, "unreduced", tv_list_attribute(arena, unreduced));
  if (reduction != TV_UNREDUCED_SUM)
    tv_add_attribute(arena, &entries, "reduction", tv_integer_attribute(arena, reduction));
  return tv_dictionary_attribute(arena, entries);
}
