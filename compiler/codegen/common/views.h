// Emits views, the ops that only move elements (reshape, slice, transpose, pad, concatenate, gather), as a
// mapping from the result's index to an operand's.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_VIEWS_H
#define TRIVET_COMPILER_CODEGEN_COMMON_VIEWS_H

#include "compiler/codegen/common/emitter.h"
#include "compiler/rewrite/window_mapping.h"

// One element, or vector of them, of a node of the view class.
tv_inst *tv_emit_view(tv_emitter *emitter, const tv_node *node, const tv_index *index);

const tv_index *tv_weighted_sum(tv_emitter *emitter, const tv_index *const *coordinates,
                                const int64_t *strides, int rank);
// From a flat index to one for each axis, and back.
const tv_index **tv_coordinates(tv_emitter *emitter, const tv_type *type, const tv_index *index);
const tv_index *tv_flatten(tv_emitter *emitter, const tv_type *type, const tv_index *const *coordinates);

// Where the element at `index` of a strided view lies in its operand.
const tv_index *tv_viewed_index(tv_emitter *emitter, const tv_node *node, const tv_index *index);

// Where the element at `index` of a window lies in the array, for dynamic_slice and dynamic_update_slice.
// `starts` are the scalars that place the window.
const tv_index *tv_dynamic_window_index(tv_emitter *emitter, const tv_type *array, const tv_type *window,
                                        tv_value *const *starts, const tv_index *index);

// Where the element at `index` of the windows lies in the array, with each window moved inside it.
// `out_fits` says whether the window was inside already.
const tv_index *tv_indexed_window_index(tv_emitter *emitter, const tv_window_mapping *mapping,
                                        const tv_index *index, tv_inst **out_fits);

#endif
