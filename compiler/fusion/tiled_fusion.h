// Joins groups that read each other only within blocks of rows into chains (compiler/codegen/tiled_fusion.h):
// a softmax, a normalisation, attention, and whatever else has that form.
#ifndef TRIVET_COMPILER_FUSION_TILED_FUSION_H
#define TRIVET_COMPILER_FUSION_TILED_FUSION_H

#include "compiler/fusion/schedule_node.h"
#include "compiler/rewrite/graph_builder.h"

// Takes and gives groups in an order that can run. `results` are needed after them.
tv_schedule_nodes tv_form_tiled_fusions(tv_graph_builder *graph, const tv_schedule_nodes *groups,
                                        const tv_values *results, const tv_target *target);

#endif
