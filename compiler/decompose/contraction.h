// The common form of dots and convolutions: a sum of products over axes that each have a stride in each
// operand. It is lowered to a matmul of two views, or to a plain reduction where a matmul would gain nothing.
#ifndef TRIVET_COMPILER_DECOMPOSE_CONTRACTION_H
#define TRIVET_COMPILER_DECOMPOSE_CONTRACTION_H

#include "base/integer_dots.h"
#include "base/target.h"
#include "compiler/rewrite/graph_builder.h"

enum { TV_LHS, TV_RHS };

// Which operands an axis of the result runs through, or that it is summed over.
typedef enum { TV_ROLE_LHS = TV_LHS, TV_ROLE_RHS = TV_RHS, TV_ROLE_BATCH, TV_ROLE_SUMMED } tv_axis_role;

typedef struct {
  tv_axis_role role;
  int64_t size;
  int64_t strides[2];
} tv_contraction_axis;

typedef struct {
  const tv_target *target;
  tv_value *operands[2];
  int64_t offsets[2];
  bool wants_f64;                    // as the accumulator
  bool allows_tf32;                  // for the operands
  tv_integer_dot integer_dot;        // whose terms each i32 of the operands packs
  bool is_in_loop;                   // so an operand from another block is loop-invariant
  bool has_cached_inputs;            // the program's are few enough to stay in the cache between its runs
  TV_LIST(tv_contraction_axis) axes; // those of the result in its order, and the summed ones anywhere
} tv_contraction;

// Merges it with the previous axis, if their strides allow that in both operands.
void tv_contraction_add_axis(tv_arena *arena, tv_contraction *sum, tv_contraction_axis axis);
tv_value *tv_g_contraction(tv_graph_builder *graph, tv_contraction *sum, const tv_type *type);

// Sets `integer_dot` and packs the operands for it, if they are small integers in a large matmul, or
// conversions of those. Gives what must then be added to the result, or NULL.
tv_value *tv_pack_for_integer_dot(tv_graph_builder *graph, tv_contraction *sum, tv_element accumulator);

// Whether the target can round f32 operands to tf32, and a dot's or convolution's precision lets it.
bool tv_allows_tf32(const tv_target *target, const tv_node *node);

int64_t tv_size_of_role(const tv_contraction *sum, tv_axis_role role);
// The type in which products of these operands are summed.
tv_element tv_accumulator_element(const tv_contraction *sum, tv_element result);

// The stride in memory, through the value's views, of two elements that are `stride` apart in its own
// row-major order.
int64_t tv_memory_stride(const tv_value *value, int64_t stride);

#endif
