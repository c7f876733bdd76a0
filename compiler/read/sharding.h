// Shardy's attributes, as dictionaries and lists. An entry marked `?` may be absent.
//
//   mesh       {axes: [{name, size}], device_ids: integers}
//   axis       {name, pre_size?, size?}                    a part of an axis has the two sizes
//   dimension  {axes: [axis], is_closed, priority?}
//   sharding   {mesh: a name or a mesh, dimensions: [dimension], replicated: [axis], unreduced: [axis],
//               reduction?: a tv_unreduced_kind other than the sum}
//   groups     {mesh: a name or a mesh, axes: [axis]}      StableHLO's replica groups, by axes
//
// A sharding for each value is a list of shardings, and manual axes are a list of names. The module's
// attribute "sdy.meshes" holds the meshes by name. The verifier does not look inside any of these.
#ifndef TRIVET_COMPILER_READ_SHARDING_H
#define TRIVET_COMPILER_READ_SHARDING_H

#include "compiler/ir/attribute.h"

// What joins the partial results along unreduced axes, as Shardy numbers it.
typedef enum {
  TV_UNREDUCED_SUM,
  TV_UNREDUCED_MAX,
  TV_UNREDUCED_MIN,
  TV_UNREDUCED_KIND_COUNT
} tv_unreduced_kind;

const tv_attribute *tv_mesh_attribute(tv_arena *arena, tv_attribute_list axes, tv_integers device_ids);
// StableHLO's own form, whose ids are a tensor or NULL.
const tv_attribute *tv_stablehlo_mesh_attribute(tv_arena *arena, const tv_attribute *axes,
                                                const tv_attribute *device_ids);
const tv_attribute *tv_mesh_groups_attribute(tv_arena *arena, const tv_attribute *mesh,
                                             const tv_attribute *axes);
// For the axes of meshes too. A size below 1 is left out.
const tv_attribute *tv_axis_attribute(tv_arena *arena, const tv_attribute *name, int64_t pre_size,
                                      int64_t size);
// A negative priority is left out.
const tv_attribute *tv_dimension_attribute(tv_arena *arena, tv_attribute_list axes, bool is_closed,
                                           int64_t priority);
const tv_attribute *tv_sharding_attribute(tv_arena *arena, const tv_attribute *mesh,
                                          tv_attribute_list dimensions, tv_attribute_list replicated,
                                          tv_attribute_list unreduced, tv_unreduced_kind reduction);

#endif
