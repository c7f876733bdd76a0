// A new pass is a row of the table below, and a file of tests in tests/passes/.
#include "compiler/pipeline.h"

#include "base/os/clock.h"
#include "base/spelling.h"
#include "compiler/decompose/passes.h"
#include "compiler/ir/print.h"
#include "compiler/normalize/passes.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/schedule/report/print.h"
#include "compiler/spmd/collectives/passes.h"
#include "compiler/spmd/partition.h"
#include "compiler/spmd/queries.h"
#include "compiler/verify_stage.h"

// DCE follows each pass on the graph.
static const tv_pass_row passes[] = {
    // Normalize.
    {"inline", "inlined", TV_FORM_INLINED, .on_graph = tv_inline_calls, .sets_signature = true},
    {"flatten-tuples", "untupled", TV_FORM_UNTUPLED, .on_graph = tv_flatten_tuples, .sets_signature = true},
    {"make-shapes-static", "static", TV_FORM_STATIC, .on_graph = tv_make_shapes_static,
     .sets_signature = true},
    {"convert-lapack-calls", "lapack", TV_FORM_STATIC, .on_graph = tv_convert_lapack_calls},
    {"mark-ragged-masks", "ragged", TV_FORM_STATIC, .on_graph = tv_mark_ragged_masks},
    // Divide among devices.
    {"widen-partial-results", "partials", TV_FORM_STATIC, .on_graph = tv_widen_partial_results},
    {"partition", "partitioned", TV_FORM_STATIC, .on_graph = tv_partition, .sets_signature = true},
    {"apply-layouts", "arranged", TV_FORM_STATIC, .on_graph = tv_apply_layouts},
    {"pack-narrow-arrays", "packed", TV_FORM_STATIC, .on_graph = tv_pack_narrow_arrays},
    {"combine-collectives", "combined", TV_FORM_STATIC, .on_graph = tv_combine_collectives},
    {"lower-collectives", "collectives", TV_FORM_ONE_DEVICE, .on_graph = tv_lower_collectives},
    // Decompose into core ops. Batching a loop's matmuls needs them as dots, so it comes first.
    {"expand-numerics", "expanded", TV_FORM_ONE_DEVICE, .on_graph = tv_expand_numerics},
    {"expand-linear-algebra", "matrices", TV_FORM_ONE_DEVICE, .on_graph = tv_expand_linear_algebra},
    {"expand-foreign-calls", "foreign", TV_FORM_ONE_DEVICE, .on_graph = tv_expand_foreign_calls},
    {"split-complex", "real", TV_FORM_REAL, .on_graph = tv_split_complex},
    {"group-matmuls", "grouped", TV_FORM_REAL, .on_graph = tv_group_matmuls},
    {"batch-loop-matmuls", "batched", TV_FORM_REAL, .on_graph = tv_batch_loop_matmuls},
    {"widen-accumulators", "widened", TV_FORM_REAL, .on_graph = tv_widen_accumulators},
    {"fuse-attention", "attention", TV_FORM_REAL, .on_graph = tv_fuse_attention},
    {"assign-layouts", "assigned", TV_FORM_REAL, .on_graph = tv_assign_layouts},
    {"expand-to-core", "core", TV_FORM_CORE, .on_graph = tv_expand_to_core},
    // Optimize.
    {"parallelize-scatters", "scatters", TV_FORM_CORE, .on_graph = tv_make_scatters_parallel},
    {"split-scans", "scans", TV_FORM_CORE, .on_graph = tv_split_long_scans},
    {"simplify", "simplified", TV_FORM_CORE, .on_graph = tv_simplify},
    {"hoist-invariants", "hoisted", TV_FORM_CORE, .on_graph = tv_hoist_invariants},
    {"hoist-updates", "localized", TV_FORM_CORE, .on_graph = tv_hoist_updates},
    {"lift-updates", "lifted", TV_FORM_CORE, .on_graph = tv_lift_updates},
    {"tile-loops", "strips", TV_FORM_CORE, .on_graph = tv_tile_loops},
    {"mask-updates", "masked", TV_FORM_CORE, .on_graph = tv_mask_updates},
    {"vectorize-loop-inputs", "inputs", TV_FORM_CORE, .on_graph = tv_vectorize_loop_inputs},
    {"rewrite-stencil-updates", "updates", TV_FORM_CORE, .on_graph = tv_rewrite_stencil_updates},
    {"make-sorts-partial", "sorts", TV_FORM_CORE, .on_graph = tv_make_sorts_partial},
    {"find-banded-matmuls", "banded", TV_FORM_CORE, .on_graph = tv_find_banded_matmuls},
    {"lower-barriers", "fences", TV_FORM_CORE, .on_graph = tv_lower_barriers, .is_prerequisite = true},
    {"unshare-splats", "splats", TV_FORM_CORE, .on_graph = tv_unshare_splats},
    {"split-reductions", "reductions", TV_FORM_CORE, .on_graph = tv_split_reductions},
    {"contract-fma", "settled", TV_FORM_CORE, .on_graph = tv_contract_fma},
    {"canonicalize-floats", "canonical", TV_FORM_CORE, .on_graph = tv_canonicalize_floats},
    {"tie-branches", "tied", TV_FORM_CORE, .on_graph = tv_tie_branches},
    {"order-updates", "ordered", TV_FORM_CORE, .on_graph = tv_order_updates},
    {"undo-updates", "undone", TV_FORM_CORE, .on_graph = tv_undo_updates},
    {"block-scatters", "blocked", TV_FORM_CORE, .on_graph = tv_block_scatters},
    // Fuse.
    {"stream-arrays", "streamed", TV_FORM_CORE, .on_plan = tv_pass_stream_arrays, .is_prerequisite = true},
    {"materialize", "materialized", TV_FORM_MATERIALIZED, .on_plan = tv_pass_materialize,
     .is_prerequisite = true},
    {"precompute-constants", "precomputed", TV_FORM_MATERIALIZED, .on_plan = tv_pass_precompute_constants},
    {"fuse", "fusions", TV_FORM_FUSIONS, .on_plan = tv_pass_fuse, .is_prerequisite = true},
    {"fuse-tiles", "tiled", TV_FORM_FUSIONS, .on_plan = tv_pass_fuse_tiles},
    {"fuse-horizontally", "horizontal", TV_FORM_FUSIONS, .on_plan = tv_pass_fuse_horizontally},
    // Generate kernels, and schedule.
    {"build-steps", "steps", TV_FORM_STEPS, .on_plan = tv_pass_build_steps, .is_prerequisite = true},
    {"fuse-launches", "launches", TV_FORM_STEPS, .on_plan = tv_pass_fuse_launches},
    {"spill", "spilled", TV_FORM_STEPS, .on_plan = tv_pass_spill, .is_prerequisite = true},
    {"overlap-collectives", "overlapped", TV_FORM_STEPS, .on_plan = tv_pass_overlap_collectives},
    {"find-concurrent-launches", "concurrent", TV_FORM_STEPS, .on_plan = tv_pass_find_concurrent_launches},
    {"double-buffer", "swapped", TV_FORM_STEPS, .on_plan = tv_pass_double_buffer},
    {"predicate-loops", "predicated", TV_FORM_STEPS, .on_plan = tv_pass_predicate_loops},
    {"assign-buffers", "plan", TV_FORM_PLAN, .on_plan = tv_pass_assign_buffers},
};

// Leaves out the first line, which has the program's name, and the remarks, which have source positions.
static uint64_t fingerprint_of(const tv_module *module) {
  tv_function entry = *tv_module_entry(module);
  entry.remarks = NULL;
  tv_module bare = *module;
  bare.functions.items = (tv_function *[]){&entry};
  tv_text text = {.arena = module->types->arena};
  tv_print_module_with(&text, &bare, (tv_print_options){.abbreviates = true});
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

static void print_form(tv_text *text, const tv_planning *planning, tv_form form, bool abbreviates) {
  if (form <= TV_FORM_CORE)
    tv_print_module_with(text, planning->module, (tv_print_options){.abbreviates = abbreviates});
  else if (form == TV_FORM_MATERIALIZED)
    tv_print_materialization(text, planning, abbreviates);
  else if (form == TV_FORM_FUSIONS)
    tv_print_fusions(text, planning);
  else if (form == TV_FORM_STEPS)
    tv_print_steps_on_slots(text, planning);
  else
    tv_plan_print(text, planning->plan);
}

// The plan is left to the caller, who may choose among several.
static void dump(const tv_pass_row *pass, const tv_planning *planning, const tv_pipeline_observer *observer) {
  if (observer->inspect && pass->leaves <= TV_FORM_CORE)
    observer->inspect(observer->observer, pass, planning->module);
  if (!observer->observe || pass->leaves == TV_FORM_PLAN)
    return;
  tv_text text = {.arena = planning->module->types->arena};
  print_form(&text, planning, pass->leaves, observer->abbreviates);
  observer->observe(observer->observer, pass->stage, tv_text_string(&text));
}

static tv_status *verify_after(const tv_pass_row *pass, const tv_planning *planning) {
  return tv_status_annotate(tv_verify_stage(planning, pass->leaves),
                            "a fault in Trivet's passes, found after %s; please report it", pass->name);
}

// The setup is split off a finished graph, so it takes only the passes on plans.
static tv_status *plan_setup(tv_planning *whole, const tv_pipeline_observer *observer) {
  int64_t start = tv_nanoseconds();
  tv_planning planning = {
      .target = whole->target, .module = whole->setup, .signature = tv_module_entry(whole->setup)};
  for (const tv_pass_row *pass = passes; pass < passes + TV_COUNT_OF(passes); pass++)
    if (pass->on_plan && run_pass(pass, &planning) && whole->target->options.verifies_passes)
      TV_TRY(verify_after(pass, &planning));
  whole->plan->setup = planning.plan;
  if (observer->times)
    tv_text_printf(observer->times, "setup: %.3f ms\n", (double)(tv_nanoseconds() - start) * 1e-6);
  return NULL;
}

tv_status *tv_run_pipeline(const tv_module *program, const tv_target *target,
                           const tv_pipeline_observer *observer, const tv_plan **out_plan) {
  tv_planning planning = {.target = target, .module = program};
  uint64_t fingerprint = 0;
  for (const tv_pass_row *pass = passes; pass < passes + TV_COUNT_OF(passes); pass++) {
    int64_t start = tv_nanoseconds();
    bool has_applied = run_pass(pass, &planning);
    if (observer->times)
      tv_text_printf(observer->times, "%s: %.3f ms%s\n", pass->stage,
                     (double)(tv_nanoseconds() - start) * 1e-6, has_applied ? "" : ", did not apply");
    if (has_applied)
      dump(pass, &planning, observer);
    if (has_applied && pass->on_graph == tv_lower_collectives && program->grid->support.spans_processes)
      fingerprint = fingerprint_of(planning.module);
    // The passes on plans trust the last graph, so that one is always verified.
    if (target->options.verifies_passes || (pass->on_graph && pass[1].on_plan))
      TV_TRY(verify_after(pass, &planning));
  }
  if (planning.setup)
    TV_TRY(plan_setup(&planning, observer));
  planning.plan->fingerprint = fingerprint;
  *out_plan = planning.plan;
  return NULL;
}

// No pass before the partitioner reads the target.
void tv_run_propagation(const tv_module *program, tv_text *out_answers) {
  static const tv_target no_target;
  tv_planning planning = {.target = &no_target, .module = program};
  for (const tv_pass_row *pass = passes; pass->on_graph != tv_partition; pass++)
    run_pass(pass, &planning);
  tv_answer_sharding_queries(planning.module, out_answers);
}

static const char *const form_names[] = {[TV_FORM_INLINED] = "one function with no calls",
                                         [TV_FORM_UNTUPLED] = "a graph with no tuples",
                                         [TV_FORM_STATIC] = "a graph with static shapes",
                                         [TV_FORM_ONE_DEVICE] = "the graph of one device",
                                         [TV_FORM_REAL] = "a graph with no complex types",
                                         [TV_FORM_CORE] = "a graph of core ops",
                                         [TV_FORM_MATERIALIZED] = "materialized values",
                                         [TV_FORM_FUSIONS] = "fusions",
                                         [TV_FORM_STEPS] = "steps on slots",
                                         [TV_FORM_PLAN] = "a plan"};

void tv_list_passes(tv_text *text) {
  for (int i = 0; i < TV_COUNT_OF(passes); i++)
    tv_text_printf(text, "%-26sstage %-14sleaves %s\n", passes[i].name, passes[i].stage,
                   form_names[passes[i].leaves]);
}

// The suggestion is a near miss of a pass's name or stage, or else a name that has this one in it.
static tv_status *find_pass(const char *name, const tv_pass_row **out_pass) {
  const tv_pass_row *nearest = NULL;
  int best = 0;
  for (const tv_pass_row *pass = passes; pass < passes + TV_COUNT_OF(passes); pass++) {
    *out_pass = pass;
    if (strcmp(name, pass->name) == 0)
      return NULL;
    int likeness = tv_is_same_name(name, pass->name) || tv_is_same_name(name, pass->stage) ? 4
                   : tv_is_near_miss(name, pass->name)                                     ? 3
                   : tv_is_near_miss(name, pass->stage)                                    ? 2
                                                        : *name && strstr(pass->name, name);
    if (likeness > best) {
      best = likeness;
      nearest = pass;
    }
  }
  if (nearest)
    return tv_error(TV_INVALID_ARGUMENT, "there is no pass `%.64s`; did you mean `%s`?", name, nearest->name);
  return tv_error(TV_INVALID_ARGUMENT, "there is no pass `%.64s`; `trivet opt --list` shows them all", name);
}

// The verifiers blame the compiler, but here the input or the choice of passes is at fault.
static tv_status *as_invalid_argument(tv_status *cause) {
  tv_status *status = cause ? tv_error(TV_INVALID_ARGUMENT, "%s", tv_status_message(cause)) : NULL;
  tv_status_free(cause);
  return status;
}

static tv_status *check_input(const tv_pass_row *pass, tv_form form, const tv_planning *planning) {
  const tv_pass_row *maker = passes;
  while (maker->leaves != form)
    maker++;
  return tv_status_annotate(as_invalid_argument(tv_verify_stage(planning, form)),
                            "%s needs %s, as the passes up to %s leave it", pass->name, form_names[form],
                            maker->name);
}

static tv_status *run_checked(const tv_pass_row *pass, tv_planning *planning) {
  if (pass > passes && pass[-1].leaves <= TV_FORM_CORE) {
    TV_TRY(check_input(pass, pass[-1].leaves, planning));
    tv_eliminate_dead_code((tv_module *)planning->module);
  }
  run_pass(pass, planning);
  return tv_status_annotate(as_invalid_argument(tv_verify_stage(planning, pass->leaves)),
                            "%s did not leave %s, so it needs an earlier pass or has a fault", pass->name,
                            form_names[pass->leaves]);
}

static bool has_empty_array(tv_values values) {
  for (int i = 0; i < values.count; i++)
    if (values.items[i]->type->count == 0)
      return true;
  return false;
}

static bool computes_on_empty_array(const tv_node *node) {
  return node->op != TV_OP_CONSTANT && !tv_is_control(node) &&
         (has_empty_array(node->operands) || has_empty_array(node->results));
}

// No kernel is made for an empty array, so simplify is a prerequisite where it has such ops to remove.
static bool is_needed(const tv_pass_row *pass, const tv_planning *planning) {
  return pass->is_prerequisite ||
         (pass->on_graph == tv_simplify &&
          tv_any_node(tv_module_entry(planning->module)->body, computes_on_empty_array));
}

// `last` is the pass that has run before it, or NULL.
static tv_status *run_prerequisites(const tv_pass_row *pass, const tv_pass_row *last, tv_planning *planning) {
  bool is_planning = last && last->on_plan;
  if (is_planning && pass <= last)
    return tv_error(TV_INVALID_ARGUMENT,
                    "%s cannot follow %s; passes on plans run once, in the order of --list", pass->name,
                    last->name);
  if (pass->on_graph)
    return NULL;
  if (!is_planning)
    TV_TRY(check_input(pass, TV_FORM_CORE, planning));
  for (const tv_pass_row *earlier = is_planning ? last + 1 : passes; earlier < pass; earlier++)
    if (is_needed(earlier, planning))
      TV_TRY(run_checked(earlier, planning));
  return NULL;
}

tv_status *tv_run_passes(tv_module *program, const tv_target *target, const char *names, tv_text *out_dump) {
  tv_arena *arena = program->types->arena;
  TV_LIST(const tv_pass_row *) chosen = {0};
  for (const char *name = *names ? names : NULL; name;) {
    size_t length = strcspn(name, ",");
    const tv_pass_row *pass;
    TV_TRY(find_pass(tv_arena_string(arena, name, length), &pass));
    TV_PUSH(arena, &chosen, pass);
    name = name[length] ? name + length + 1 : NULL;
  }

  tv_target checking = *target;
  checking.options.verifies_passes = true;
  tv_planning planning = {.target = &checking, .module = program, .signature = tv_module_entry(program)};
  const tv_pass_row *last = NULL;
  for (int i = 0; i < chosen.count; last = chosen.items[i++]) {
    TV_TRY(run_prerequisites(chosen.items[i], last, &planning));
    TV_TRY(run_checked(chosen.items[i], &planning));
  }
  print_form(out_dump, &planning, last ? last->leaves : TV_FORM_INLINED, false);
  return NULL;
}
