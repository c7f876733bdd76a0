// An update, apart from the array that it applies to. Scatters, dynamic_update_slices and paddings all take
// the form of a scatter here, so that a pass needs one rule for all three.
#ifndef TRIVET_COMPILER_DECOMPOSE_UPDATE_H
#define TRIVET_COMPILER_DECOMPOSE_UPDATE_H

#include "compiler/rewrite/graph_builder.h"

typedef struct {
  const tv_type *array; // any array of as many elements is reshaped to this
  tv_value *starts, *values;
  const tv_block *body; // NULL if the values replace the elements
  bool is_unique;
  // As in a tv_window_mapping.
  int64_t start_vector_axis;
  tv_dims window_axes, collapsed_axes, indexed_axes, array_batch_axes, start_batch_axes;
} tv_update;

typedef TV_LIST(tv_update) tv_updates;

// Whether the node is a scatter or a dynamic_update_slice that has that form, on at most half of its array.
bool tv_is_update(const tv_node *node);
// Whether it is such an update of a splat, spelled as a padding.
bool tv_is_padding_update(const tv_node *node);
// Of a node of either kind, as are the next three.
tv_update tv_update_of(tv_graph_builder *graph, const tv_node *node);
int64_t tv_updated_elements(const tv_node *node);
// In elements of a vectorized pass.
int64_t tv_update_cost(const tv_node *node);
bool tv_adds(const tv_block *body);

// Replaces a window. Its starts are clamped, as dynamic_update_slice clamps them.
tv_update tv_window_update(tv_graph_builder *graph, const tv_type *array, tv_value *values,
                           tv_value *const *starts);
// A start clamped to [0, last], as an i32 or, where `is_wide`, an i64.
tv_value *tv_g_clamped_start(tv_graph_builder *graph, tv_value *start, int64_t last, bool is_wide);
// The start at which a window is dropped.
uint64_t tv_dropping_start(tv_element element);

// Gives the updated array, in the shape that it had.
tv_value *tv_g_update(tv_graph_builder *graph, tv_value *array, const tv_update *update);
tv_value *tv_g_update_all(tv_graph_builder *graph, tv_value *array, const tv_updates *updates);
// Updates only the elements at which `predicate`, which has as many as the array, equals `when`.
tv_value *tv_g_update_where(tv_graph_builder *graph, tv_value *array, tv_update update, tv_value *predicate,
                            bool when);
// The elements of an array that the update's values stand for.
tv_value *tv_g_read_updated(tv_graph_builder *graph, tv_value *array, const tv_update *update);
// The update that restores `array` after this one.
tv_update tv_undo_of(tv_graph_builder *graph, tv_value *array, tv_update update);

tv_value *tv_beneath_reshapes(const tv_value *value);
// Gives an array the shape of `type`, with one reshape at most. A splat may have any size.
tv_value *tv_g_shaped_as(tv_graph_builder *graph, tv_value *array, const tv_type *type);
// Whether it is a reshape, or a view or slice so large that it is better fused into its users than stored.
bool tv_is_large_view(const tv_value *value);
// The same view of another array.
tv_value *tv_g_view_again(tv_graph_builder *graph, tv_value *view, tv_value *array);
// Whether the value is an argument of the entry function that the program may not overwrite.
bool tv_is_read_only_argument(const tv_function *entry, const tv_value *value);
// Appends the values that a node takes, and those that its regions use at any depth.
void tv_list_used_values(tv_arena *arena, const tv_node *node, tv_values *used);

#endif
