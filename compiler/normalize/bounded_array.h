// Arrays with bounded dynamic dimensions, represented by static ones, as in XLA's dynamic padder. A dynamic
// axis is padded to its bound: the valid elements come first, and the padding may hold anything.
#ifndef TRIVET_COMPILER_NORMALIZE_BOUNDED_ARRAY_H
#define TRIVET_COMPILER_NORMALIZE_BOUNDED_ARRAY_H

#include "compiler/rewrite/graph_builder.h"

// The length of an axis.
typedef struct {
  int64_t bound;
  tv_value *size; // an i64 scalar from 0 to the bound, or NULL if the length is the bound itself
} tv_extent;

typedef struct {
  tv_value *array;
  tv_value *const *sizes; // for each axis, as in tv_extent; NULL if all of them would be
} tv_bounded_array;

tv_extent tv_extent_of(tv_bounded_array x, int axis);
// The length as an i64 scalar, even if it is static.
tv_value *tv_g_length(tv_graph_builder *graph, tv_extent extent);
// Clamps the i64 scalar `size`.
tv_extent tv_g_extent(tv_graph_builder *graph, tv_value *size, int64_t bound);
// An i64 `size` with `gap` elements between neighbours, and padding at both ends.
tv_value *tv_g_padded_size(tv_graph_builder *graph, tv_value *size, int64_t gap, int64_t low, int64_t high);

// Slices or pads the array to the extent's bound, and gives the axis its size.
tv_bounded_array tv_g_resize(tv_graph_builder *graph, tv_bounded_array x, int axis, tv_extent extent);
// Gives two axes that have one length at run time the same extent, a static one if either is.
void tv_g_align(tv_graph_builder *graph, tv_bounded_array *a, int a_axis, tv_bounded_array *b, int b_axis);
// The same for every axis of those values that are not scalars.
void tv_g_align_all(tv_graph_builder *graph, tv_bounded_array *values, int count);

// Booleans in the shape of `type`: whether the index along `axis` is below the extent's length.
tv_value *tv_g_is_inside(tv_graph_builder *graph, const tv_type *type, int axis, tv_extent extent);
// Sets the padding of one axis to the scalar `filler`, or to zero if that is NULL.
tv_bounded_array tv_g_mask(tv_graph_builder *graph, tv_bounded_array x, int axis, tv_value *filler);

// As jnp.take, with clamped indices.
tv_value *tv_g_take(tv_graph_builder *graph, tv_value *array, int axis, tv_value *indices);
// A vector as long as the padded array, which starts with the valid elements in row-major order.
tv_value *tv_g_compact(tv_graph_builder *graph, tv_bounded_array x);
// The inverse.
tv_bounded_array tv_g_uncompact(tv_graph_builder *graph, tv_value *vector, const tv_extent *extents,
                                int rank);

#endif
