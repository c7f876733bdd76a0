// Type inference and verification. Each rule checks a node's operands, attributes and regions against
// StableHLO's constraints, and infers its result types. Those that cannot be inferred, such as a reshape's
// shape, are taken as declared. A violated constraint escapes from the arena with INVALID_ARGUMENT.
#ifndef TRIVET_COMPILER_IR_RULES_H
#define TRIVET_COMPILER_IR_RULES_H

#include "compiler/ir/graph.h"

// Checks the node against its row of the op table, and then applies the row's rule. The result has a type
// for each of the node's results. `functions` maps names (with no terminator) to tv_function.
tv_type_list tv_infer_results(tv_types *types, const tv_map *functions, const tv_node *node);
// Whether one value could have both types, once dynamic dimensions are known.
bool tv_types_compatible(const tv_type *a, const tv_type *b);

// The rest is for writing rules.

typedef struct {
  tv_types *types;
  const tv_map *functions;
  const tv_node *node;
  tv_type_list results;
} tv_inference;

// NOLINTNEXTLINE(readability-redundant-declaration): rows share rules
#define TV_OP(id, name, op_class, rule, ...) void tv_rule_##rule(tv_inference *in);
#include "compiler/ir/ops.def"
#undef TV_OP

_Noreturn void tv_reject(const tv_inference *in, const char *format, ...) TV_PRINTF(2, 3);
#define TV_REQUIRE(in, condition, ...) ((condition) ? (void)0 : tv_reject(in, __VA_ARGS__))

typedef struct {
  int rank;
  int64_t dims[TV_MAX_RANK];
} tv_shape;

static inline const tv_type *tv_operand_type(const tv_inference *in, int index) {
  return tv_operand(in->node, index)->type;
}

static inline const tv_type *tv_declared_type(const tv_inference *in, int index) {
  return tv_result(in->node, index)->type;
}

static inline bool tv_sizes_agree(int64_t a, int64_t b) {
  return a == b || a == TV_DYNAMIC || b == TV_DYNAMIC;
}

static inline bool tv_size_fits(int64_t size, int64_t limit) {
  return size <= limit || limit == TV_DYNAMIC;
}

const char *tv_name_of(const tv_inference *in, const tv_type *type);
void tv_infer_type(tv_inference *in, const tv_type *type);
void tv_infer_array(tv_inference *in, tv_element element, const tv_shape *shape);

tv_shape tv_shape_of(const tv_type *type);
void tv_append_size(const tv_inference *in, tv_shape *shape, int64_t size);
// These propagate TV_DYNAMIC, and reject overflow.
int64_t tv_add_sizes(const tv_inference *in, int64_t a, int64_t b);
int64_t tv_multiply_sizes(const tv_inference *in, int64_t a, int64_t b);
int64_t tv_divide_size(const tv_inference *in, int64_t size, int64_t divisor, const char *divisor_name);
// The size with `gap` elements between neighbours and padding at both ends; negative if that cuts too much.
int64_t tv_padded_size(const tv_inference *in, int64_t size, int64_t gap, int64_t low, int64_t high);
// The known one of two sizes that must agree.
int64_t tv_merge_sizes(const tv_inference *in, int64_t a, int64_t b, const char *what);
// The shape that these operands must share.
tv_shape tv_common_shape(const tv_inference *in, int first, int count);

void tv_require_same_element(const tv_inference *in, int operand, int other);
// A scalar with the element type of the operand `like`.
void tv_require_scalar_like(const tv_inference *in, int operand, int like);
void tv_require_types(const tv_inference *in, const char *what, tv_values values, tv_type_list expected);
tv_type_list tv_types_of(const tv_inference *in, tv_values values);
// An operand that is a list of `count` integers.
void tv_require_index_list(const tv_inference *in, int operand, int count);

// Attributes, checked. `used` marks axes among `rank`, and taking one twice is an error; it may be NULL.
int tv_checked_axis(const tv_inference *in, tv_integer_key key, int rank, bool *used);
tv_integers tv_checked_axes(const tv_inference *in, tv_integers_key key, int rank, bool *used);
const int64_t *tv_checked_list(const tv_inference *in, tv_integers_key key, int count, int64_t least);

// Checks that a region combines two sets of scalars into one, for `count` operands from the first. Its
// types may be wider than theirs. Returns the scalars that it gives.
tv_values tv_require_reducer(const tv_inference *in, int region, int count);
void tv_require_predicate(const tv_inference *in, const tv_block *region);

#endif
