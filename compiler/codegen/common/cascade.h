// Cascade summation. A long accumulating loop is split into blocks, and blocks of blocks, so the rounding
// error grows with the logarithm of the length. The loop's body is emitted once. With one level:
//
//   for block:
//     saved = sum; sum = 0
//     for i in block: sum += term(i)
//     sum = saved + sum
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_CASCADE_H
#define TRIVET_COMPILER_CODEGEN_COMMON_CASCADE_H

#include "compiler/codegen/common/emitter.h"

// The most terms in an innermost block, and the most blocks in any other.
typedef struct {
  int64_t terms, fan_in;
} tv_block_sizes;

// A matmul's accumulators fill the registers, so each of its blocks ends with loads and stores.
static const tv_block_sizes tv_matmul_blocks = {256, 64};

// Gives `earlier` joined with `later`, each a value for every variable.
typedef tv_inst **tv_cascade_join(tv_emitter *emitter, const void *context, tv_inst *const *earlier,
                                  tv_inst *const *later);

typedef struct {
  TV_LIST(tv_inst *) variables, identities; // with none, loops stay whole
  tv_cascade_join *join;                    // NULL adds
  const void *context;
  tv_block_sizes sizes;
  TV_LIST(tv_inst **) outer; // the accumulators before each open block, outermost first
} tv_cascade;

typedef struct {
  const tv_index *step;
  int levels;
} tv_cascade_loop;

// Adds a variable that holds a plain sum. A sum of integers is exact, and is left out.
void tv_cascade_add_sum(tv_emitter *emitter, tv_cascade *cascade, tv_inst *variable);

// How many terms the loop of tv_open_cascade adds to the accumulators of the enclosing level.
int64_t tv_cascade_terms(const tv_cascade *cascade, int64_t steps, int64_t terms_per_step);
// Opens a loop of `steps` iterations, each of which adds to the accumulators `terms_per_step` times.
tv_cascade_loop tv_open_cascade(tv_emitter *emitter, tv_cascade *cascade, int64_t steps,
                                int64_t terms_per_step);
// The same for a number of steps that is known only at run time. It has at most one level.
tv_cascade_loop tv_open_dynamic_cascade(tv_emitter *emitter, tv_cascade *cascade, const tv_index *steps,
                                        int64_t terms_per_step);
void tv_close_cascade(tv_emitter *emitter, tv_cascade *cascade, tv_cascade_loop loop);

// Joins the accumulators of the open blocks to `values`, innermost first. A block's end rounds in the same
// order, so a scan that stores these is monotonic over non-negative terms, and unchanged by a zero.
tv_inst **tv_cascade_prefix(tv_emitter *emitter, const tv_cascade *cascade, tv_inst **values);

#endif
