// What the files of the streaming matmul share. It multiplies a few rows by a large matrix, the RHS, which it
// reads once and decodes in registers. matvec.c has the tasks, and chooses between the two loop nests.
#ifndef TRIVET_COMPILER_CODEGEN_MATMUL_MATVEC_H
#define TRIVET_COMPILER_CODEGEN_MATMUL_MATVEC_H

#include "compiler/codegen/common/prefetch.h"

enum { TV_MAX_MATVEC_FIELDS = 8 };

// How vectors go through the matrix. Where each word of memory holds several neighbouring elements, a vector
// takes one from each word, and `fields` vectors together cover consecutive elements.
typedef struct {
  bool is_along_k;
  int fields, lanes;
  int k_unroll; // steps along K that share their words, with vectors along N
} tv_matvec_order;

typedef struct {
  tv_emitter *emitter;
  const tv_node *node;
  int64_t batch_count, m, k, n;
  tv_element element;
  double stored_bytes; // for each element of the matrix
  tv_matvec_order order;
  // The matrix is views of `scaled`, which is `codes` itself, or multiplies or divides that by `scale`.
  const tv_value *scaled, *codes, *scale;
  int64_t group;       // along K, the elements that share a scale or a zero point; 1 if there is none
  bool assumes_finite; // the matrix takes the short rounding to bf16, and a task whose sums show that it
                       // failed starts again

  int64_t task_columns;
  const tv_index *batch, *first_column, *end_column; // this task's
  tv_kernel_buffer *sums;                            // its results, before the epilogue
} tv_matvec;

static inline bool tv_matvec_has_groups(const tv_matvec *p) {
  return p->group > 1 && p->group < p->k;
}

// A vector whose lanes are `order.fields` apart along the order's axis; or one element, with one lane.
typedef struct {
  const tv_index *batch, *k, *column;
  int lanes;
} tv_matvec_place;

tv_inst *tv_matvec_codes(const tv_matvec *p, tv_matvec_place at);
// NULL unless scales vary along K. The epilogue applies the others.
tv_inst *tv_matvec_group_scale(const tv_matvec *p, tv_matvec_place at);
// These multiply or divide by a scale, as the program does, unless it is NULL.
tv_inst *tv_matvec_scaled(const tv_matvec *p, tv_inst *value, tv_inst *scale);
tv_inst *tv_matvec_add_scaled(const tv_matvec *p, tv_inst *total, tv_inst *sum, tv_inst *scale);
// The LHS at `k`, which may be a vector index.
tv_inst *tv_matvec_lhs(const tv_matvec *p, const tv_index *row, const tv_index *k);
// A column may lie up to a tile outside the task's.
tv_inst *tv_matvec_sum_address(const tv_matvec *p, const tv_index *row, const tv_index *column);

// The columns of one tile.
int tv_matvec_tile_along_n(const tv_matvec *p);
int tv_matvec_tile_along_k(const tv_matvec *p);
// These compute the task's sums.
void tv_emit_matvec_along_n(const tv_matvec *p);
void tv_emit_matvec_along_k(const tv_matvec *p);

// False, with nothing emitted, if the matmul is too small for this or needs too much scratch.
bool tv_lower_matvec(tv_emitter *emitter);

#endif
