// Sharding rules in the sense of Shardy. A factor is one loop of an op, as in an einsum, and dimensions of
// the operands and results use it: a matmul is (i, k), (k, j) -> (i, j). Propagation and partitioning both
// work from this alone. Splitting a factor along some mesh axes splits every dimension that uses it, and a
// dimension that uses none must be replicated.
#ifndef TRIVET_COMPILER_SPMD_RULES_FACTORS_H
#define TRIVET_COMPILER_SPMD_RULES_FACTORS_H

#include "compiler/ir/graph.h"
#include "compiler/spmd/sharding.h"

typedef enum {
  TV_FACTOR_PARALLEL,
  TV_FACTOR_PERMUTATION, // elements move along it, so partitions exchange some
  TV_FACTOR_REPLICATED,  // shardings propagate along it, but the op itself cannot split it
  TV_FACTOR_REDUCTION,   // results lack it, so splitting it leaves partial results
} tv_factor_kind;

typedef struct {
  tv_factor_kind kind;
  int64_t size;
  bool must_divide;     // it allows no padding, as when it shares a dimension with other factors
  const tv_axes *fixed; // it is split along exactly these; or NULL
} tv_factor;

typedef struct {
  int factor, dim;
} tv_factor_use;

typedef struct {
  const tv_type *type;
  TV_LIST(tv_factor_use) uses; // for one dimension, the major factor first
  bool is_partial;
} tv_factor_array;

typedef struct {
  tv_arena *arena;
  int operand_count, array_count; // the results follow the operands
  tv_factor_array *arrays;
  TV_LIST(tv_factor) factors;
  tv_op reducer;
  const tv_device_order *order; // if set, the device order that the op must use
  tv_axes reserved;             // only a fixed factor may be split along these
  tv_axes partial_axes;         // the arrays with `is_partial` are unreduced along these
} tv_factors;

tv_factors *tv_factors_create(tv_arena *arena, tv_values operands, tv_values results);
int tv_add_factor(tv_factors *rule, tv_factor_kind kind, int64_t size);
int tv_add_dividing_factor(tv_factors *rule, tv_factor_kind kind, int64_t size);
// Does nothing for a dimension of size 1.
void tv_use_factor(tv_factors *rule, int factor, int array, int64_t dim);
// A new factor for that dimension of every array that has it.
int tv_share_dim(tv_factors *rule, tv_factor_kind kind, int dim);
// Arrays of one shape, that are best sharded alike.
tv_factors *tv_factors_of_equals(tv_arena *arena, tv_values operands, tv_values results);

// The axes along which a sharding splits each factor that the array uses, in the order of its uses.
void tv_project_sharding(const tv_factors *rule, int array, const tv_sharding *sharding, tv_axes *out_by_use);
// As much of `axes` as a use can take, given the axes of the uses before it.
tv_axes tv_fit_to_use(const tv_factors *rule, int array, int use, const tv_axes *by_use, const tv_axes *axes);

#endif
