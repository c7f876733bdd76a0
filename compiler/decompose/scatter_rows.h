// A scatter of one array in row form: the array and the updates are matrices, and each row of updates has a
// key, which names a row of the array.
#ifndef TRIVET_COMPILER_DECOMPOSE_SCATTER_ROWS_H
#define TRIVET_COMPILER_DECOMPOSE_SCATTER_ROWS_H

#include "compiler/rewrite/graph_builder.h"
#include "compiler/rewrite/window_mapping.h"

typedef struct {
  tv_graph_builder *graph;
  tv_window_mapping mapping;
  // The axes that keys stand for, and then those that every window covers whole.
  tv_dims array_order, update_order;
  tv_dims key_dims; // the updates' sizes along the first kind
  int64_t array_rows, update_rows, width;
} tv_scatter_rows;

// The most updates that may go to one element.
int64_t tv_max_scatter_conflicts(const tv_node *scatter);

// A scatter's rows as they lie in memory, with nothing transposed.
typedef struct {
  int64_t width;     // the elements of the last axes, which every window covers whole
  int64_t lines;     // the product of the batch axes and the windows' other axes
  int64_t last_keys; // the size of the updates' last axis before the rows, unless windows run along it
} tv_scatter_shape;

tv_scatter_shape tv_scatter_shape_of(const tv_node *scatter);

// Unless the array may be transposed, rows hold only its last axes, and so may be shorter.
tv_scatter_rows tv_find_scatter_rows(tv_graph_builder *graph, const tv_node *node, bool may_transpose);
// A window that does not fit has the key `array_rows`.
tv_value *tv_g_row_keys(const tv_scatter_rows *form, tv_value *starts);
tv_value *tv_g_to_rows(const tv_scatter_rows *form, tv_value *array, const tv_dims *order);
tv_value *tv_g_from_rows(const tv_scatter_rows *form, tv_value *array);

// A stable sort: gives the keys in order, and where each came from.
const tv_node *tv_g_sort_keys(tv_graph_builder *graph, tv_value *keys);
// Whether each sorted key differs from the one `shift` places on. The ends differ from everything.
tv_value *tv_g_differs_from_neighbour(tv_graph_builder *graph, tv_value *keys, int shift);
// The three may have a first axis of batches.
tv_value *tv_g_scatter_rows(tv_graph_builder *graph, tv_block *body, tv_value *array, tv_value *keys,
                            tv_value *updates);

#endif
