// The running totals of a nest's reductions or of its scan, in variables.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_ACCUMULATORS_H
#define TRIVET_COMPILER_CODEGEN_COMMON_ACCUMULATORS_H

#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/domain.h"

// One anchor's.
typedef struct {
  const tv_node *node;
  const tv_block *body;
  int count;
  bool is_known; // its body is a recognised op
  tv_op op;
  bool is_argminmax;
  bool is_cascaded; // its body rounds sums, and partial totals can start from an identity
  tv_inst **variables;
} tv_accumulator;

typedef struct {
  tv_accumulator *items;
  int count;
  bool keeps_order;    // some body may not commute
  bool lacks_identity; // some total cannot be split
  bool has_argminmax;  // a total may skip elements, but must meet its own in order
} tv_accumulators;

tv_accumulators tv_accumulators_of(tv_emitter *emitter);

tv_inst *tv_initial_value(tv_emitter *emitter, const tv_accumulator *totals, int i);
// Totals that will be joined with others are `partial`: they start from the identity, where that is known,
// and the initial value is still to be added.
void tv_start_accumulators(tv_emitter *emitter, const tv_accumulators *all, int lanes, bool are_partial);
// For the totals that were started last.
tv_cascade tv_cascade_of(tv_emitter *emitter, const tv_accumulators *all);

// Runs the body on two lists of one value for each result.
tv_inst **tv_combine(tv_emitter *emitter, const tv_accumulator *totals, tv_inst *const *left,
                     tv_inst *const *right);
// The same for two partial totals.
tv_inst **tv_join_accumulators(tv_emitter *emitter, const tv_accumulator *totals, tv_inst *const *left,
                               tv_inst *const *right);
tv_inst **tv_get_accumulators(tv_emitter *emitter, const tv_accumulator *totals);
void tv_set_accumulators(tv_emitter *emitter, const tv_accumulator *totals, tv_inst *const *values);
// Joins the lanes of partial totals until `width` are left, a power of two.
tv_inst **tv_fold_accumulators(tv_emitter *emitter, const tv_accumulator *totals, int width);
// Makes a partial total whole.
tv_inst **tv_add_initial_value(tv_emitter *emitter, const tv_accumulator *totals, tv_inst **values);

// For a scan: the body on what it met earlier and what it met later.
tv_inst **tv_continue_scan(tv_emitter *emitter, const tv_accumulator *totals, tv_inst *const *earlier,
                           tv_inst *const *later);
tv_inst **tv_read_terms(tv_emitter *emitter, const tv_accumulator *totals, const tv_index *index);
// A loop body that adds the operands' elements for every anchor, and stores the nest's element outputs. Its
// context is the tv_accumulators, as is that of the trial, which starts them too.
tv_loop_body tv_emit_reduction_step;
tv_loop_body tv_try_reduction_step;

// Runs of neighbouring axes that are all reduced, or all kept, start as one.
tv_domain tv_reduction_domain(tv_arena *arena, const tv_accumulators *totals);
// These store the nest's final outputs: for the result that the operands' element at `index` ends up in, and
// for one place of a scan. The lanes of partial totals are joined first.
void tv_emit_reduced(tv_emitter *emitter, const tv_accumulators *all, const tv_index *index,
                     bool are_partial);
void tv_emit_scanned(tv_emitter *emitter, const tv_accumulator *totals, const tv_index *index,
                     tv_inst *const *results);

#endif
