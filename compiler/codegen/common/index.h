// Symbolic index arithmetic, so that the divisions of views cancel out. An index is a quasi-affine
// expression, a constant plus multiples of atoms, with a known range. Indices are hash-consed, so equal ones
// are one object. Divisions and remainders round down.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_INDEX_H
#define TRIVET_COMPILER_CODEGEN_COMMON_INDEX_H

#include "program/kernel/builder.h"

typedef struct tv_index tv_index;

typedef enum {
  TV_ATOM_VALUE,     // an integer that the kernel computes: a counter, or data
  TV_ATOM_LANE,      // 0, 1, 2, ... across a vector
  TV_ATOM_QUOTIENT,  // of / operand, where `of` is not negative
  TV_ATOM_REMAINDER, // of % operand, likewise
  TV_ATOM_CLAMP,     // of, clamped to [0, operand]
} tv_atom_kind;

typedef struct {
  tv_atom_kind kind;
  int id;
  int lanes;
  int64_t min, max;
  tv_inst *value;
  const tv_index *of;
  int64_t operand;
} tv_atom;

typedef struct {
  const tv_atom *atom;
  int64_t factor;
} tv_term;

struct tv_index {
  int64_t constant;
  int term_count;
  const tv_term *terms; // by the atoms' ids
  int64_t min, max;
  int lanes; // 1 if it is the same in every lane
};

typedef struct {
  tv_kernel_builder *builder;
  tv_map atoms, indices;
  int atom_count;
  bool prefers_32_bits; // for scalars too, as GPUs do
} tv_indexer;

const tv_index *tv_index_constant(tv_indexer *indexer, int64_t constant);
// The caller vouches for the range.
const tv_index *tv_index_value(tv_indexer *indexer, tv_inst *value, int64_t min, int64_t max);
// The same number and range, with its terms hidden so that sums of it keep their form.
const tv_index *tv_index_opaque(tv_indexer *indexer, const tv_index *a);
const tv_index *tv_index_lane(tv_indexer *indexer, int lanes);

// a + b * factor.
const tv_index *tv_index_add(tv_indexer *indexer, const tv_index *a, const tv_index *b, int64_t factor);
const tv_index *tv_index_offset(tv_indexer *indexer, const tv_index *a, int64_t offset);
const tv_index *tv_index_scale(tv_indexer *indexer, const tv_index *a, int64_t factor);
const tv_index *tv_index_quotient(tv_indexer *indexer, const tv_index *a, int64_t divisor);
const tv_index *tv_index_remainder(tv_indexer *indexer, const tv_index *a, int64_t divisor);
const tv_index *tv_index_clamp(tv_indexer *indexer, const tv_index *a, int64_t last);
// Where block `number` starts, when `total` elements are split into blocks of `size`. The last is shifted
// inwards to overlap the one before, as by Halide's ShiftInwards.
const tv_index *tv_index_fitted_block(tv_indexer *indexer, const tv_index *number, int64_t size,
                                      int64_t total);
// a / stride % size.
const tv_index *tv_index_digit(tv_indexer *indexer, const tv_index *a, int64_t stride, int64_t size);
// The same, but opaque if it takes a division. A sum of several digits of one number is otherwise rewritten
// in terms of that number, and a view can no longer find its coordinates in it.
const tv_index *tv_index_coordinate(tv_indexer *indexer, const tv_index *a, int64_t stride, int64_t size);

const tv_index *tv_index_in_lane(tv_indexer *indexer, const tv_index *a, int lane);
// Whether neighbouring lanes are a fixed step apart.
bool tv_index_lane_step(const tv_index *a, int64_t *out_step);

// An i64, or an i32 for a vector whose range allows it.
tv_inst *tv_index_emit(tv_indexer *indexer, const tv_index *a);
// a < bound; a constant where the range decides it.
tv_inst *tv_index_emit_less(tv_indexer *indexer, const tv_index *a, int64_t bound);

#endif
