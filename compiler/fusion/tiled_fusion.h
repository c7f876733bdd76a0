// Forms tiled fusions of fusions that read each other only within tiles of rows: a softmax, a normalization,
// attention, and whatever else has that form. compiler/codegen/tiled_fusion.h lowers them.
#ifndef TRIVET_COMPILER_FUSION_TILED_FUSION_H
#define TRIVET_COMPILER_FUSION_TILED_FUSION_H

#include "compiler/fusion/schedule_node.h"
#include "compiler/rewrite/graph_builder.h"

// Takes and gives schedule nodes in a topological order. `results` are live after them.
tv_schedule_nodes tv_form_tiled_fusions(tv_graph_builder *graph, const tv_schedule_nodes *nodes,
                                        const tv_values *results, const tv_target *target);

#endif
