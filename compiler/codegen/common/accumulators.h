// The accumulators of a fusion's reductions or of its scan, held in kernel variables. CPU and GPU lowerings
// share these steps: initialize, add a term, join partial accumulators, and emit the epilogue.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_ACCUMULATORS_H
#define TRIVET_COMPILER_CODEGEN_COMMON_ACCUMULATORS_H

#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/domain.h"

// Those of one root, with a variable for each of its results.
typedef struct {
  const tv_node *node;
  const tv_block *body;
  int count;
  bool is_known; // its body is a recognised op
  tv_op op;
  bool is_argminmax;
  bool is_cascaded; // its body sums floats, and has an identity to start each block from
  tv_inst **variables;
} tv_accumulator;

typedef struct {
  tv_accumulator *items;
  int count;
  bool keeps_order;    // some body may not commute
  bool lacks_identity; // some accumulator cannot be split
  bool has_argminmax;  // an accumulator may skip elements, but must take its own in order
} tv_accumulators;

tv_accumulators tv_accumulators_of(tv_emitter *emitter);

tv_inst *tv_initial_value(tv_emitter *emitter, const tv_accumulator *accumulator, int i);
// Partial accumulators, which will be joined with others, start from the identity where that is known. The
// initial value is added later.
void tv_start_accumulators(tv_emitter *emitter, const tv_accumulators *all, int lanes, bool are_partial);
// For the accumulators that were started last.
tv_cascade tv_cascade_of(tv_emitter *emitter, const tv_accumulators *all);

// Runs the body on two lists of one value for each result.
tv_inst **tv_combine(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *left,
                     tv_inst *const *right);
// The same for two partial accumulators.
tv_inst **tv_join_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *left,
                               tv_inst *const *right);
tv_inst **tv_get_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator);
void tv_set_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *values);
// Joins the lanes of partial accumulators until `width` are left, a power of two.
tv_inst **tv_fold_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator, int width);
// Completes a partial accumulator.
tv_inst **tv_add_initial_value(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst **values);

// For a scan: applies the body to two values, given in the scan's direction.
tv_inst **tv_continue_scan(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *earlier,
                           tv_inst *const *later);
tv_inst **tv_read_terms(tv_emitter *emitter, const tv_accumulator *accumulator, const tv_index *index);
// A loop body that accumulates one element for every root, and stores the fusion's element outputs. The
// second is its trial body, which also starts the accumulators. The context of both is the tv_accumulators.
tv_loop_body tv_emit_reduction_step;
tv_loop_body tv_try_reduction_step;

// Adjacent axes that are all reduced, or all kept, are merged.
tv_domain tv_reduction_domain(tv_arena *arena, const tv_accumulators *accumulators);
// These store the fusion's final outputs: for the result that the operands' element at `index` ends up in,
// and for one place of a scan. The lanes of partial accumulators are joined first.
void tv_emit_reduced(tv_emitter *emitter, const tv_accumulators *all, const tv_index *index,
                     bool are_partial);
void tv_emit_scanned(tv_emitter *emitter, const tv_accumulator *accumulator, const tv_index *index,
                     tv_inst *const *results);

#endif
