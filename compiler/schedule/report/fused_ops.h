// Lists the program's ops that are fused into each kernel, for plans and traces.
#ifndef TRIVET_COMPILER_SCHEDULE_REPORT_FUSED_OPS_H
#define TRIVET_COMPILER_SCHEDULE_REPORT_FUSED_OPS_H

#include "compiler/codegen/lower_fusion.h"
#include "compiler/schedule/plan_builder.h"

// Serves all the fusions of one module.
typedef struct tv_op_lister tv_op_lister;

tv_op_lister *tv_op_lister_create(const tv_module *module);
// Gives the step its `op_names`, its main op with that op's position, its FLOPs and the bytes that it
// accesses.
void tv_list_fused_ops(tv_op_lister *lister, const tv_fusion *fusion, tv_step *step);
// The same for a step that takes the place of others.
void tv_inherit_fused_ops(const tv_plan_builder *builder, tv_step *merged, const tv_step *steps, int count);

#endif
