// trivet.attention: sums over a matrix of scores [batch, rows, keys] that is never stored. Each score is the
// region's function of some dot products, and of one element of each side operand.
//
// Operands, in order:
//   first, end    i32 [batch, rows]. They promise that a row's keys outside [first, end) are hidden: their
//                 weights are zero or, in an online op, their scores are at most TV_HIDDEN_SCORE.
//   each dot's    [batch, rows, depth] and [batch, keys, depth]
//   each product's matrix
//   the sides     [batch, rows, keys], of any element type; usually broadcasts
//
// The region takes the dots and then the sides, and gives a weight for each of the sums. An online op is a
// softmax: its region first gives a score, and also takes exp(score - maximum), with the row's maximum
// clamped to the finite numbers. Its first result is that maximum, and its first sum is of the exponentials.
// A later row sum may be the `sum_at_maximum`, which takes only the keys whose score is the maximum.
//
// A product's weights may be rounded to its entry of `weight_elements`, as the program did. With
// `allows_tf32`, the operands of all dots and products may be rounded to tf32.
//
// Each result has a leading axis of parts, which the op may divide its terms among in any way. In an online
// op, each part has its own maximum.
#ifndef TRIVET_COMPILER_IR_ATTENTION_H
#define TRIVET_COMPILER_IR_ATTENTION_H

#include "compiler/ir/graph.h"

enum { TV_MOST_ATTENTION_DOTS = 4, TV_MOST_ATTENTION_SUMS = 8 };

// Beside a score above TV_VISIBLE_SCORE, the exponential of a hidden one is zero in every type.
enum { TV_HIDDEN_SCORE = -8192, TV_VISIBLE_SCORE = -4096 };

typedef enum {
  TV_ROW_SUM,        // [parts, batch, rows]
  TV_ROW_PRODUCT,    // the weights times a matrix [batch, keys, width]: [parts, batch, rows, width]
  TV_COLUMN_PRODUCT, // their transpose times [batch, rows, width]: [parts, batch, keys, width]; not online
  TV_ATTENTION_SUM_KINDS
} tv_attention_sum_kind;

typedef struct {
  tv_attention_sum_kind kind;
  int operand;   // the matrix of a product
  int64_t width; // 1 for a row sum
  bool is_at_maximum;
  tv_element weight_element;
  tv_value *weight, *result;
} tv_attention_sum;

typedef struct {
  const tv_node *node;
  const tv_block *region;
  tv_element element; // of the dots, weights and results: f32 or f64
  int64_t batch, rows, keys;
  int64_t parts; // of the results that have the most
  bool is_online, has_column_products, allows_tf32;
  int dot_count, sum_count, side_count;
  int first_side;   // among the operands
  int64_t features; // the dots' depths and the sums' widths together
  tv_attention_sum sums[TV_MOST_ATTENTION_SUMS];
} tv_attention;

enum { TV_ATTENTION_FIRST, TV_ATTENTION_END, TV_ATTENTION_DOTS };

// The node must have the numbers of operands and results that its attributes call for.
tv_attention tv_describe_attention(const tv_node *node);

// The operand with a line for each row or, with side 1, for each key.
static inline tv_value *tv_dot_operand(const tv_attention *op, int dot, int side) {
  return tv_operand(op->node, TV_ATTENTION_DOTS + 2 * dot + side);
}

#endif
