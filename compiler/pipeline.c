#include "compiler/pipeline.h"

#include "base/os/clock.h"
#include "compiler/decompose/passes.h"
#include "compiler/ir/print.h"
#include "compiler/normalize/passes.h"
#include "compiler/optimize/passes.h"
#include "compiler/spmd/collectives/passes.h"
#include "compiler/spmd/partition.h"
#include "compiler/verify_stage.h"

// DCE follows each pass on the graph.
static const tv_pass_row passes[] = {
    // Normalize.
    {"inline", "inlined", TV_FORM_INLINED, .on_graph = tv_inline_calls, .sets_signature = true},
    {"flatten-tuples", "untupled", TV_FORM_UNTUPLED, .on_graph = tv_flatten_tuples, .sets_signature = true},
    {"make-shapes-static", "static", TV_FORM_STATIC, .on_graph = tv_make_shapes_static,
     .sets_signature = true},
    // Divide among devices.
    {"widen-partial-results", "partials", TV_FORM_STATIC, .on_graph = tv_widen_partial_results},
    {"partition", "partitioned", TV_FORM_STATIC, .on_graph = tv_partition, .sets_signature = true},
    {"apply-layouts", "arranged", TV_FORM_STATIC, .on_graph = tv_apply_layouts},
    {"combine-collectives", "combined", TV_FORM_STATIC, .on_graph = tv_combine_collectives},
    {"lower-collectives", "collectives", TV_FORM_ONE_DEVICE, .on_graph = tv_lower_collectives},
    // Decompose into core ops. Batching a loop's matmuls needs them as dots, so it comes first.
    {"expand-numerics", "expanded", TV_FORM_ONE_DEVICE, .on_graph = tv_expand_numerics},
    {"expand-linear-algebra", "matrices", TV_FORM_ONE_DEVICE, .on_graph = tv_expand_linear_algebra},
    {"expand-foreign-calls", "foreign", TV_FORM_ONE_DEVICE, .on_graph = tv_expand_foreign_calls},
    {"split-complex", "real", TV_FORM_REAL, .on_graph = tv_split_complex},
    {"batch-loop-matmuls", "batched", TV_FORM_REAL, .on_graph = tv_batch_loop_matmuls},
    {"widen-accumulators", "widened", TV_FORM_REAL, .on_graph = tv_widen_accumulators},
    {"expand-to-core", "core", TV_FORM_CORE, .on_graph = tv_expand_to_core},
    // Optimize.
    {"parallelize-scatters", "scatters", TV_FORM_CORE, .on_graph = tv_make_scatters_parallel},
    {"split-scans", "scans", TV_FORM_CORE, .on_graph = tv_split_long_scans},
    {"simplify", "simplified", TV_FORM_CORE, .on_graph = tv_simplify},
    {"rewrite-stencil-updates", "updates", TV_FORM_CORE, .on_graph = tv_rewrite_stencil_updates},
    {"make-sorts-partial", "sorts", TV_FORM_CORE, .on_graph = tv_make_sorts_partial},
    {"transpose-points", "turned", TV_FORM_CORE, .on_graph = tv_transpose_points},
    {"lower-barriers", "fences", TV_FORM_CORE, .on_graph = tv_lower_barriers},
    {"unshare-splats", "splats", TV_FORM_CORE, .on_graph = tv_unshare_splats},
    {"split-reductions", "reductions", TV_FORM_CORE, .on_graph = tv_split_reductions},
    {"contract-fma", "settled", TV_FORM_CORE, .on_graph = tv_contract_fma},
    {"canonicalize-floats", "canonical", TV_FORM_CORE, .on_graph = tv_canonicalize_floats},
    // Fuse.
    {"stream-arrays", "streamed", TV_FORM_CORE, .on_plan = tv_pass_stream_arrays},
    {"materialize", "materialized", TV_FORM_MATERIALIZED, .on_plan = tv_pass_materialize},
    {"fuse", "fusions", TV_FORM_FUSIONS, .on_plan = tv_pass_fuse},
    {"fuse-tiles", "tiled", TV_FORM_FUSIONS, .on_plan = tv_pass_fuse_tiles},
    {"fuse-horizontally", "horizontal", TV_FORM_FUSIONS, .on_plan = tv_pass_fuse_horizontally},
    // Generate kernels, and schedule.
    {"build-steps", "steps", TV_FORM_STEPS, .on_plan = tv_pass_build_steps},
    {"fuse-launches", "launches", TV_FORM_STEPS, .on_plan = tv_pass_fuse_launches},
    {"spill", "spilled", TV_FORM_STEPS, .on_plan = tv_pass_spill},
    {"overlap-collectives", "overlapped", TV_FORM_STEPS, .on_plan = tv_pass_overlap_collectives},
    {"find-concurrent-launches", "concurrent", TV_FORM_STEPS, .on_plan = tv_pass_find_concurrent_launches},
    {"double-buffer", "swapped", TV_FORM_STEPS, .on_plan = tv_pass_double_buffer},
    {"assign-buffers", "plan", TV_FORM_PLAN, .on_plan = tv_pass_assign_buffers},
};

// The first line has only the program's name.
static uint64_t fingerprint_of(const tv_module *module) {
  tv_text text = {.arena = module->types->arena};
  tv_print_module(&text, module);
  const char *functions = strchr(text.data, '\n');
  return tv_hash_bytes(functions, strlen(functions));
}

// Gives false if the pass does not apply.
static bool run_pass(const tv_pass_row *pass, tv_planning *planning) {
  if (pass->on_plan)
    return pass->on_plan(planning);
  tv_module *changed = pass->on_graph(planning->module, planning->target);
  if (!changed)
    return false;
  if (pass->sets_signature)
    planning->signature = tv_module_entry(changed);
  tv_eliminate_dead_code(changed);
  planning->module = changed;
  return true;
}

static void dump(const tv_pass_row *pass, const tv_planning *planning, const tv_pipeline_observer *observer) {
  if (!observer->observe || pass->leaves > TV_FORM_CORE)
    return;
  tv_text text = {.arena = planning->module->types->arena};
  tv_print_module(&text, planning->module);
  observer->observe(observer->observer, pass->stage, tv_text_string(&text));
}

tv_status *tv_run_pipeline(const tv_module *program, const tv_target *target,
                           const tv_pipeline_observer *observer, const tv_plan **out_plan) {
  tv_planning planning = {.target = target, .module = program};
  uint64_t fingerprint = 0;
  for (const tv_pass_row *pass = passes; pass < passes + TV_COUNT_OF(passes); pass++) {
    int64_t start = tv_nanoseconds();
    bool has_applied = run_pass(pass, &planning);
    if (has_applied && observer->times)
      tv_text_printf(observer->times, "%s: %.3f ms\n", pass->stage,
                     (double)(tv_nanoseconds() - start) * 1e-6);
    if (has_applied)
      dump(pass, &planning, observer);
    if (has_applied && pass->on_graph == tv_lower_collectives && program->grid->support.spans_processes)
      fingerprint = fingerprint_of(planning.module);
    // Code generation trusts the last graph, so that one is always verified.
    if (target->options.verifies_passes || pass->on_plan == tv_pass_stream_arrays)
      TV_TRY(tv_status_annotate(tv_verify_stage(&planning, pass->leaves),
                                "a fault in Trivet's passes, found after %s; please report it", pass->name));
  }
  planning.plan->fingerprint = fingerprint;
  *out_plan = planning.plan;
  return NULL;
}
