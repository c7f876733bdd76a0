// Horizontal fusion: independent fusions in one launch, each with its own range of tasks. Small kernels leave
// most of a GPU idle, and side by side they take no longer than the slowest.
//
//   parallel for task in 0 .. tasks(a) + tasks(b):
//     if task < tasks(a): a(task)
//     else:               b(task - tasks(a))
//
// Fusions of several kernels take several such launches.
#ifndef TRIVET_COMPILER_CODEGEN_HORIZONTAL_FUSION_H
#define TRIVET_COMPILER_CODEGEN_HORIZONTAL_FUSION_H

#include "compiler/codegen/lower_fusion.h"

tv_lowered_fusion tv_lower_horizontal_fusion(tv_arena *arena, const tv_fusion *fusion,
                                             const tv_target *target);

#endif
