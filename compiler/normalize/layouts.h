// The layouts that a program asks for its parameters and results, in "mhlo.layout_mode".
#ifndef TRIVET_COMPILER_NORMALIZE_LAYOUTS_H
#define TRIVET_COMPILER_NORMALIZE_LAYOUTS_H

#include "compiler/ir/graph.h"

// The axes from minor to major, or NULL for row-major. `function` is the one that tv_apply_layouts gets.
const int64_t *tv_parameter_layout(tv_arena *arena, const tv_function *function, int index);
const int64_t *tv_result_layout(tv_arena *arena, const tv_function *function, int index);

#endif
