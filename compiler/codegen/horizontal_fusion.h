// A bundle is several independent nests in one launch, each with a range of the tasks. Small kernels leave
// most of a GPU idle, and side by side they take no longer than the slowest.
#ifndef TRIVET_COMPILER_CODEGEN_HORIZONTAL_FUSION_H
#define TRIVET_COMPILER_CODEGEN_HORIZONTAL_FUSION_H

#include "compiler/codegen/lower_fusion.h"

tv_lowered_fusion tv_lower_horizontal_fusion(tv_arena *arena, const tv_fusion *fusion,
                                             const tv_target *target);

#endif
