// Cascade summation. A long loop over running totals is cut into blocks, and blocks of blocks. Each block
// starts from the identity and is joined to the totals before it when it ends, so the rounding error grows
// with the logarithm of the length. The loop's body is emitted once.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_CASCADE_H
#define TRIVET_COMPILER_CODEGEN_COMMON_CASCADE_H

#include "compiler/codegen/common/emitter.h"

// The most terms in an innermost block, and the most blocks in any other.
typedef struct {
  int64_t terms, fan_in;
} tv_block_sizes;

// A matmul's totals fill the registers, so each of its blocks ends with loads and stores.
static const tv_block_sizes tv_matmul_blocks = {256, 64};

// Gives `earlier` joined with `later`, each a value for every variable.
typedef tv_inst **tv_cascade_join(tv_emitter *emitter, const void *context, tv_inst *const *earlier,
                                  tv_inst *const *later);

typedef struct {
  TV_LIST(tv_inst *) variables, identities; // with none, loops stay whole
  tv_cascade_join *join;                    // NULL adds
  const void *context;
  tv_block_sizes sizes;
  TV_LIST(tv_inst **) outer; // the totals before each open block, outermost first
} tv_cascade;

typedef struct {
  const tv_index *step;
  int levels;
} tv_cascade_loop;

// Adds a variable that holds a plain sum. A sum of integers is exact, and is left out.
void tv_cascade_add_sum(tv_emitter *emitter, tv_cascade *cascade, tv_inst *variable);

// How often such a loop as the next function opens adds to the totals that are current outside it.
int64_t tv_cascade_terms(const tv_cascade *cascade, int64_t steps, int64_t terms_per_step);
// Opens a loop of `steps` iterations, each of which adds to the totals `terms_per_step` times.
tv_cascade_loop tv_open_cascade(tv_emitter *emitter, tv_cascade *cascade, int64_t steps,
                                int64_t terms_per_step);
void tv_close_cascade(tv_emitter *emitter, tv_cascade *cascade, tv_cascade_loop loop);

// Joins the totals of the open blocks to `values`, innermost first. A block's end rounds in the same order,
// so a scan that stores these never falls over non-negative terms, and is level at a zero.
tv_inst **tv_cascade_prefix(tv_emitter *emitter, const tv_cascade *cascade, tv_inst **values);

#endif
