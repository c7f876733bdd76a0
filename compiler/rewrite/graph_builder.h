// The graph IR's builder, which appends nodes to a block. Transposes, broadcasts and slices are built in
// their core form, trivet.view.
#ifndef TRIVET_COMPILER_REWRITE_GRAPH_BUILDER_H
#define TRIVET_COMPILER_REWRITE_GRAPH_BUILDER_H

#include "compiler/ir/graph.h"

typedef struct {
  tv_arena *arena;
  tv_types *types;
  tv_module *module;
  tv_block *block;
  tv_position position; // given to new nodes
} tv_graph_builder;

// A list of dimensions or axes that is built up on the stack.
typedef struct {
  int count;
  int64_t items[TV_MAX_RANK];
} tv_dims;

tv_dims tv_dims_of(const tv_type *type);
tv_dims tv_dims_from(tv_integers list);
void tv_dims_add(tv_dims *dims, int64_t item);
bool tv_dims_contain(const tv_dims *dims, int64_t item);
#define TV_DIMS(...) (&(tv_dims){TV_COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

// Builds any node, in steps. Build its regions first, so that the values they capture are defined before it.
tv_node *tv_g_node(tv_graph_builder *graph, tv_op op, tv_value *const *operands, int operand_count);
tv_value *tv_g_result(tv_graph_builder *graph, tv_node *node, const tv_type *type);
void tv_g_set_integer(tv_graph_builder *graph, tv_node *node, tv_integer_key key, int64_t value);
void tv_g_set_integers(tv_graph_builder *graph, tv_node *node, tv_integers_key key, const tv_dims *values);
void tv_g_set_string(tv_graph_builder *graph, tv_node *node, tv_string_key key, const char *value);
// A builder for a new region, and the end of that region.
tv_graph_builder tv_g_region(const tv_graph_builder *graph);
tv_value *tv_g_parameter(tv_graph_builder *region, const tv_type *type);
tv_block *tv_g_return(tv_graph_builder *region, tv_value *const *results, int count);

const tv_type *tv_g_type(tv_graph_builder *graph, tv_element element, const tv_dims *dims);

// The data must last as long as the arena.
tv_value *tv_g_constant(tv_graph_builder *graph, tv_tensor tensor);
// Splat constants.
tv_value *tv_g_splat_bits(tv_graph_builder *graph, const tv_type *type, uint64_t bits);
tv_value *tv_g_splat(tv_graph_builder *graph, const tv_type *type, double value);
tv_value *tv_g_iota(tv_graph_builder *graph, const tv_type *type, int axis);
// Whether `value` is a splat constant, of a type that is not complex.
bool tv_is_splat(const tv_value *value, uint64_t *out_bits);
// The same for an integer that an int64_t holds; and for +0, also under conversions that are not folded yet.
bool tv_is_integer_splat(const tv_value *value, int64_t *out_number);
bool tv_is_zero_splat(const tv_value *value);

// Elementwise ops whose result has the type of their last operand.
tv_value *tv_g_unary(tv_graph_builder *graph, tv_op op, tv_value *a);
tv_value *tv_g_binary(tv_graph_builder *graph, tv_op op, tv_value *a, tv_value *b);
tv_value *tv_g_select(tv_graph_builder *graph, tv_value *condition, tv_value *if_true, tv_value *if_false);
// `direction` is "EQ", "NE", "LT", "LE", "GT" or "GE".
tv_value *tv_g_compare(tv_graph_builder *graph, const char *direction, tv_value *a, tv_value *b);
tv_value *tv_g_convert(tv_graph_builder *graph, tv_value *a, tv_element element);
tv_value *tv_g_bitcast(tv_graph_builder *graph, tv_value *a, tv_element element); // of the same width

tv_value *tv_g_view(tv_graph_builder *graph, tv_value *a, const tv_dims *dims, const tv_dims *strides,
                    int64_t offset);
tv_value *tv_g_reshape(tv_graph_builder *graph, tv_value *a, const tv_dims *dims);
tv_value *tv_g_transpose(tv_graph_builder *graph, tv_value *a, const tv_dims *permutation);
// Axis i of `a` becomes axis axes[i]; `axes` may be NULL for a scalar.
tv_value *tv_g_broadcast(tv_graph_builder *graph, tv_value *a, const tv_dims *dims, const tv_dims *axes);
// `count` elements along one axis, from `start`, `step` apart; the step may be negative.
tv_value *tv_g_slice(tv_graph_builder *graph, tv_value *a, int axis, int64_t start, int64_t count,
                     int64_t step);
tv_value *tv_g_dynamic_slice(tv_graph_builder *graph, tv_value *array, tv_value *const *starts,
                             const tv_dims *sizes);
// `interior` may be NULL.
tv_value *tv_g_pad(tv_graph_builder *graph, tv_value *a, tv_value *filler, const tv_dims *low,
                   const tv_dims *high, const tv_dims *interior);
tv_value *tv_g_concatenate(tv_graph_builder *graph, tv_value *const *parts, int count, int axis);

// `operands` are the inputs and then their initial values. The region becomes the node's.
tv_node *tv_g_reduce_with(tv_graph_builder *graph, tv_value *const *operands, int operand_count,
                          const tv_dims *axes, tv_block *region);
// Reduces with one binary op. `initial` may be NULL for the op's identity.
tv_value *tv_g_reduce(tv_graph_builder *graph, tv_op op, tv_value *a, tv_value *initial, const tv_dims *axes);
// Operands and region as for a reduction.
tv_node *tv_g_scan(tv_graph_builder *graph, tv_value *const *operands, int operand_count, int axis,
                   bool is_reverse, tv_block *region);
// A stable sort of two arrays along their last axis. `direction` is "LT" or "GT"; floats are in their total
// order.
tv_node *tv_g_sort_by_first(tv_graph_builder *graph, tv_value *keys, tv_value *others, const char *direction);
// A region that applies `op` to two scalars.
tv_block *tv_g_reducer(const tv_graph_builder *graph, tv_op op, tv_element element);
// The results of a region of elementwise ops and cases on scalars, run on arrays of shape `dims`. Any other
// op in it escapes with UNIMPLEMENTED.
tv_value **tv_g_apply(tv_graph_builder *graph, const tv_block *region, tv_value *const *arguments,
                      const tv_dims *dims);
// Its results have the types of its state.
tv_node *tv_g_while(tv_graph_builder *graph, tv_value *const *state, int count, tv_block *condition,
                    tv_block *body);
// [batch, m, k] times [batch, k, n], in f32, f64 or an integer type.
tv_value *tv_g_matmul(tv_graph_builder *graph, tv_value *lhs, tv_value *rhs);

#endif
