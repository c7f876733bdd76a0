// Forms horizontal fusions of consecutive independent fusions. compiler/codegen/horizontal_fusion.h lowers
// them.
#ifndef TRIVET_COMPILER_FUSION_HORIZONTAL_FUSION_H
#define TRIVET_COMPILER_FUSION_HORIZONTAL_FUSION_H

#include "compiler/fusion/schedule_node.h"

tv_schedule_nodes tv_form_horizontal_fusions(tv_arena *arena, const tv_schedule_nodes *nodes,
                                             const tv_target *target);

#endif
