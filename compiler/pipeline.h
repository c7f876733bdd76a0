// The compiler's passes, in one table, and the loop that runs, times, verifies and dumps them.
#ifndef TRIVET_COMPILER_PIPELINE_H
#define TRIVET_COMPILER_PIPELINE_H

#include "compiler/rewrite/pass.h"
#include "compiler/schedule/passes.h"

// What a program is after a pass. Each form from INLINED to CORE is a graph with fewer ops or types than the
// last.
typedef enum {
  TV_FORM_INLINED,    // one function, with no calls
  TV_FORM_UNTUPLED,   // no tuples
  TV_FORM_STATIC,     // no dynamic shapes
  TV_FORM_ONE_DEVICE, // no shardings, and no collective but trivet.collective
  TV_FORM_REAL,       // no complex types
  TV_FORM_CORE,       // only core ops
  TV_FORM_MATERIALIZED,
  TV_FORM_FUSIONS,
  TV_FORM_STEPS, // on slots
  TV_FORM_PLAN,
} tv_form;

typedef struct {
  const char *name;
  const char *stage; // the title of its dump
  tv_form leaves;
  tv_pass *on_graph; // one of these two
  tv_plan_pass *on_plan;
  bool is_prerequisite; // of every later pass on plans, so tv_run_passes runs it unasked
  bool sets_signature;  // the host sees the entry function as the last such pass leaves it
} tv_pass_row;

typedef struct {
  // Optional: receives the text of each stage, in order.
  void (*observe)(void *observer, const char *stage, const char *text);
  void *observer;
  bool abbreviates; // long constants and strings in those texts
  tv_text *times;   // optional: gets a line for each pass
  // Optional: receives the graph that each pass on graphs leaves, if it applies.
  void (*inspect)(void *observer, const tv_pass_row *pass, const tv_module *module);
} tv_pipeline_observer;

// Takes a verified module, and runs under its arena's tv_arena_run.
TV_MUST_USE tv_status *tv_run_pipeline(const tv_module *program, const tv_target *target,
                                       const tv_pipeline_observer *observer, const tv_plan **out_plan);

// Runs the passes up to sharding propagation, and appends the answers to the program's sharding queries
// (compiler/spmd/queries.h). Runs as tv_run_pipeline does.
void tv_run_propagation(const tv_module *program, tv_text *out_answers);

// Runs the passes of a comma list on a verified module, and appends the dump of what the last one leaves. A
// pass whose input is not in the form that it needs is an error. Runs as tv_run_pipeline does.
TV_MUST_USE tv_status *tv_run_passes(tv_module *program, const tv_target *target, const char *names,
                                     tv_text *out_dump);
// Appends a line for each pass, in order.
void tv_list_passes(tv_text *text);

#endif
