// The passes that turn a graph of core ops into a plan. compiler/pipeline.c lists them.
#ifndef TRIVET_COMPILER_SCHEDULE_PASSES_H
#define TRIVET_COMPILER_SCHEDULE_PASSES_H

#include "compiler/fusion/materialization.h"
#include "compiler/fusion/schedule_node.h"
#include "compiler/schedule/plan_builder.h"

// A program on its way through the pipeline. Each field is valid once the pass that makes it has run.
typedef struct {
  const tv_target *target;
  const tv_module *module;
  // The entry function as the host knows it. Later passes may change the types of its parameters and results,
  // but not their bytes.
  const tv_function *signature;
  tv_plan *plan; // in the module's arena; it may point into the program
  const tv_materialization *materialization;
  const tv_module *setup; // or NULL; its results are the module's parameters beyond the signature's
  tv_fused_block fused;
  tv_plan_builder builder;
  tv_steps steps;
  bool has_spilled;
} tv_planning;

// It runs as a graph pass does, and gives false if it does not apply.
typedef bool tv_plan_pass(tv_planning *planning);

// Starts the plan with its signature, and turns accesses to parts of host arrays into transfers.
tv_plan_pass tv_pass_stream_arrays;
// Decides which values are materialized.
tv_plan_pass tv_pass_materialize;
// Splits costly work on constants off into a setup, which runs once.
tv_plan_pass tv_pass_precompute_constants;
// Groups materialized values into fusions, one for each kernel.
tv_plan_pass tv_pass_fuse;
// Tiles and fuses fusions that read each other only within tiles of rows.
tv_plan_pass tv_pass_fuse_tiles;
// Merges independent fusions that are too small to fill a GPU.
tv_plan_pass tv_pass_fuse_horizontally;
// Generates each fusion's kernels, and gives each value a slot.
tv_plan_pass tv_pass_build_steps;
// Makes one kernel of steps that cost less than their launches.
tv_plan_pass tv_pass_fuse_launches;
// Moves slots to host memory and back. Where it applies, the next four do not.
tv_plan_pass tv_pass_spill;
// Lets collectives between processes run beside independent steps.
tv_plan_pass tv_pass_overlap_collectives;
// Marks independent launches that may run at the same time.
tv_plan_pass tv_pass_find_concurrent_launches;
// Swaps two slots of loop state in place of a copy.
tv_plan_pass tv_pass_double_buffer;
// Predicates the kernels of a loop with no trip count, so that the host seldom waits for its condition.
tv_plan_pass tv_pass_predicate_loops;
// Gives the slots their offsets, and finishes the plan.
tv_plan_pass tv_pass_assign_buffers;

#endif
