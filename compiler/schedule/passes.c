// Adapts each plan pass to the pipeline: the conditions under which it applies, and the state that it takes.
#include "compiler/schedule/passes.h"

#include "compiler/fusion/fusion.h"
#include "compiler/fusion/horizontal_fusion.h"
#include "compiler/fusion/tiled_fusion.h"
#include "compiler/schedule/build_steps.h"
#include "compiler/schedule/concurrent_launches.h"
#include "compiler/schedule/invariant_arguments.h"
#include "compiler/schedule/launch_fusion.h"
#include "compiler/schedule/memory/double_buffering.h"
#include "compiler/schedule/memory/spill.h"
#include "compiler/schedule/memory/streaming.h"
#include "compiler/schedule/overlap_collectives.h"
#include "compiler/schedule/precompute.h"
#include "compiler/schedule/predicated_loops.h"
#include "compiler/schedule/report/flops.h"
#include "compiler/schedule/signature.h"

bool tv_pass_stream_arrays(tv_planning *planning) {
  const tv_module *module = planning->module;
  tv_plan *plan = planning->plan = TV_NEW(module->types->arena, tv_plan);
  plan->name = module->name ? module->name : planning->signature->name;
  plan->replica_count = module->grid->replica_count;
  plan->partition_count = module->grid->partition_count;
  tv_describe_signature(module->types->arena, planning->signature, plan);
  planning->module = tv_stream_arrays(module, plan, planning->target);
  return planning->module != module;
}

bool tv_pass_materialize(tv_planning *planning) {
  planning->materialization = tv_choose_materialization(planning->module, planning->target);
  return true;
}

bool tv_pass_precompute_constants(tv_planning *planning) {
  tv_precomputation split = tv_split_off_setup(planning->module, planning->materialization, planning->target);
  if (!split.setup)
    return false;
  planning->setup = split.setup;
  planning->module = split.rest;
  return tv_pass_materialize(planning);
}

bool tv_pass_fuse(tv_planning *planning) {
  planning->fused = tv_fuse(planning->module, planning->materialization, planning->target);
  return true;
}

typedef void block_pass(tv_fused_block *fused, const tv_target *target, void *context);

static void on_each_block(tv_fused_block *fused, block_pass *run, const tv_target *target, void *context) {
  for (int i = 0; i < fused->nodes.count; i++) {
    const tv_schedule_node *item = fused->nodes.items[i];
    for (int r = 0; item->regions && r < item->node->regions.count; r++)
      on_each_block(&item->regions[r], run, target, context);
  }
  run(fused, target, context);
}

static void fuse_tiles(tv_fused_block *fused, const tv_target *target, void *graph) {
  fused->nodes = tv_form_tiled_fusions(graph, &fused->nodes, &fused->block->results, target);
}

// The nodes that work on one tile go into a copy of the module, so that its own values keep their ids.
bool tv_pass_fuse_tiles(tv_planning *planning) {
  tv_types *types = planning->module->types;
  tv_module *copy = TV_COPY_ARRAY(types->arena, tv_module, planning->module, 1);
  tv_graph_builder graph = {
      .arena = types->arena, .types = types, .module = copy, .block = tv_block_create(copy)};
  on_each_block(&planning->fused, fuse_tiles, planning->target, &graph);
  return true;
}

static void fuse_horizontally(tv_fused_block *fused, const tv_target *target, void *arena) {
  fused->nodes = tv_form_horizontal_fusions(arena, &fused->nodes, target);
}

bool tv_pass_fuse_horizontally(tv_planning *planning) {
  on_each_block(&planning->fused, fuse_horizontally, planning->target, planning->module->types->arena);
  return true;
}

bool tv_pass_build_steps(tv_planning *planning) {
  planning->builder = (tv_plan_builder){
      .arena = planning->module->types->arena, .target = planning->target, .plan = planning->plan};
  planning->steps = tv_build_steps(&planning->builder, planning->module, &planning->fused);
  planning->plan->flops = tv_count_flops(planning->fused.block);
  return true;
}

bool tv_pass_fuse_launches(tv_planning *planning) {
  planning->steps = tv_fuse_launches(&planning->builder, &planning->steps);
  return true;
}

bool tv_pass_spill(tv_planning *planning) {
  planning->has_spilled = tv_needs_spilling(&planning->builder);
  if (planning->has_spilled)
    planning->steps = tv_spill(&planning->builder, &planning->steps);
  return planning->has_spilled;
}

bool tv_pass_overlap_collectives(tv_planning *planning) {
  bool applies = !planning->has_spilled && planning->module->grid->support.spans_processes &&
                 !planning->target->options.saves_memory;
  if (applies)
    tv_overlap_collectives(&planning->builder, &planning->steps);
  return applies;
}

bool tv_pass_find_concurrent_launches(tv_planning *planning) {
  if (!planning->has_spilled)
    tv_find_concurrent_launches(&planning->builder, &planning->steps);
  return !planning->has_spilled;
}

bool tv_pass_double_buffer(tv_planning *planning) {
  if (!planning->has_spilled)
    tv_double_buffer_loop_state(&planning->builder, &planning->steps);
  return !planning->has_spilled;
}

bool tv_pass_predicate_loops(tv_planning *planning) {
  return !planning->has_spilled && tv_predicate_loops(&planning->builder, &planning->steps);
}

bool tv_pass_assign_buffers(tv_planning *planning) {
  tv_finish_plan(&planning->builder, planning->steps);
  if (tv_has_work_groups(planning->target))
    tv_mark_invariant_arguments(planning->builder.arena, planning->plan);
  return true;
}
