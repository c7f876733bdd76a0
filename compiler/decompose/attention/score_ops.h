// The ops that scores may pass through between their dot and their consumers.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_SCORE_OPS_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_SCORE_OPS_H

#include "compiler/rewrite/rewrite.h"

// An elementwise op that a term can hold.
bool tv_is_score_op(const tv_node *node);
// A reshape, or a sum over axes of size 1, which is the gradient of a broadcast that adds those.
bool tv_acts_as_reshape(const tv_node *node);
// For each axis of a transpose's or broadcast's result, its stride in the operand; or with `is_forward`, the
// reverse.
tv_dims tv_strides_across(const tv_node *node, bool is_forward);

#endif
