#include "compiler/decompose/attention/profitability.h"

#include "compiler/cost/attention.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/attention/masks.h"
#include "compiler/decompose/attention/score_ops.h"
#include "compiler/decompose/attention/weights.h"

typedef struct {
  const tv_target *target;
  const tv_node *dot;
  tv_scores *scores;
  const tv_score_space *space;
} candidate;

static int count_dots(tv_arena *arena, const tv_score_term *term) {
  tv_score_terms inputs = {0};
  tv_find_inputs(arena, term, &(tv_map){0}, &inputs);
  int count = 0;
  for (int i = 0; i < inputs.count; i++)
    count += inputs.items[i]->kind == TV_TERM_DOT;
  return count;
}

// Whether each line is a whole number of vectors that lie side by side, beneath any transposes.
static bool has_whole_vectors(const candidate *state, const tv_lines *lines) {
  int64_t stride = lines->strides.count ? lines->strides.items[lines->strides.count - 1] : 1;
  for (const tv_value *value = lines->value; tv_defined_by(value, TV_OP_TRANSPOSE);
       value = tv_operand(value->node, 0)) {
    int64_t strides[TV_MAX_RANK];
    tv_type_strides(value->type, strides);
    int axis = 0;
    while (strides[axis] > stride || value->type->dims[axis] == 1)
      axis++;
    stride = tv_strides_across(value->node, false).items[axis];
  }
  return stride == 1 &&
         tv_feature_count(lines) % tv_lanes_in_register(state->target, state->scores->table.element) == 0;
}

static bool may_skip_keys(const candidate *state) {
  tv_term_table *table = &state->scores->table;
  for (int i = 0; i < state->scores->consumers.count; i++) {
    const tv_score_term *in_rows = tv_constant_term(table, TV_BOOL, true);
    if (!tv_is_row_term(table, tv_zero_weights(table, state->scores->consumers.items[i].term, &in_rows)))
      return true;
  }
  return false;
}

static bool starts_in_order(tv_integers axes, int count) {
  for (int i = 0; i < count; i++)
    if (axes.items[i] != i)
      return false;
  return true;
}

// Whether the axes before a matrix's two stay where they are.
static bool keeps_batch_leading(const tv_node *node) {
  if (node->op == TV_OP_TRANSPOSE)
    return starts_in_order(tv_node_integers(node, TV_ATTR_PERMUTATION), tv_result(node, 0)->type->rank - 2);
  for (int side = 0; node->op == TV_OP_DOT_GENERAL && side < 2; side++) {
    tv_integers batch =
        tv_node_integers(node, side ? TV_ATTR_RHS_BATCHING_DIMENSIONS : TV_ATTR_LHS_BATCHING_DIMENSIONS);
    if (!starts_in_order(batch, batch.count))
      return false;
  }
  return true;
}

// Whether a consumer has the heads of the dot, unlike the gradient of a temperature, or shared keys or
// values.
static bool keeps_heads_apart(const candidate *state, const tv_node *consumer) {
  if (consumer->op == TV_OP_DOT_GENERAL)
    return tv_node_integers(consumer, TV_ATTR_LHS_BATCHING_DIMENSIONS).count ==
           tv_node_integers(state->dot, TV_ATTR_LHS_BATCHING_DIMENSIONS).count;
  return tv_result(consumer, 0)->type->count * tv_size_along(state->space, state->space->keys) ==
         tv_result(state->dot, 0)->type->count;
}

static bool is_row_product(const candidate *state, const tv_node *node) {
  for (int i = 0; i < state->scores->consumers.count; i++)
    if (state->scores->consumers.items[i].node == node)
      return state->scores->consumers.items[i].kind == TV_ROW_PRODUCT;
  return false;
}

// Whether the forward pass's products go only through elementwise ops, to dots up to `last`. Tiled fusion
// takes no other kernel between two matmuls, such as a reduction, and would store all the scores.
static bool has_elementwise_cotangent(const candidate *state, const tv_node *last) {
  tv_map descendants = {0}; // of those products, by value id
  const tv_block *block = tv_result(state->dot, 0)->block;
  bool is_forward = false, has_ended = false;
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    bool descends = false;
    for (int i = 0; i < node->operands.count; i++) {
      const tv_value *operand = tv_operand(node, i);
      descends |= tv_map_find(&descendants, &operand->id, sizeof operand->id) != NULL;
    }
    bool is_dot = node->op == TV_OP_DOT_GENERAL;
    if (descends && (is_dot ? has_ended : !tv_is_score_op(node) && !tv_acts_as_reshape(node)))
      return false;
    if (is_dot) { // the backward pass begins with a dot that is no product of the weights by the values
      descends = is_forward && is_row_product(state, node);
      is_forward = descends || node == state->dot;
    }
    if (descends) {
      tv_value *result = tv_result(node, 0);
      *tv_map_place(state->scores->table.arena, &descendants, &result->id, sizeof result->id) = result;
    }
    has_ended |= node == last;
  }
  return true;
}

// Whether tiled fusion can take a gradient with its forward pass, a few heads at a time. The heads must lead
// throughout, and no other matmul, loop or call may come between the dot and its last consumer.
static bool suits_tiled_fusion(const candidate *state, int dots) {
  int own = dots, left = state->scores->consumers.count;
  for (int i = 0; i < left; i++) {
    if (!keeps_heads_apart(state, state->scores->consumers.items[i].node))
      return false;
    own += state->scores->consumers.items[i].kind != TV_ROW_SUM;
  }
  const tv_block *block = tv_result(state->dot, 0)->block;
  bool has_begun = false;
  const tv_node *node = NULL;
  for (int n = 0; left && n < block->nodes.count; n++) {
    node = block->nodes.items[n];
    has_begun |= node == state->dot;
    own -= has_begun && (node->op == TV_OP_DOT_GENERAL || node->op == TV_OP_CONVOLUTION);
    if (own < 0 || !keeps_batch_leading(node) || (has_begun && tv_ops[node->op].op_class > TV_CLASS_COMPUTE))
      return false;
    for (int i = 0; i < state->scores->consumers.count; i++)
      left -= state->scores->consumers.items[i].node == node;
  }
  return has_elementwise_cotangent(state, node);
}

// With no keys to skip, a sweep saves only the scores' traffic, and scores that stay in a CPU's cache have
// little. It costs copies of its operands, and for a gradient up to seven products in place of five. Narrow
// scores are swept anyway, since separate ops would each round them.
static bool is_faster_unfused(const candidate *state, bool is_gradient, int dots, int64_t features) {
  int64_t keys = tv_size_along(state->space, state->space->keys);
  int64_t rows = tv_size_along(state->space, state->space->rows);
  const tv_target *target = state->target;
  if (!tv_model_of(target)->has_cached_scratch || target->options.saves_memory ||
      rows * keys > TV_MAX_CACHED_SCORES ||
      tv_result(state->dot, 0)->type->element != state->scores->table.element || may_skip_keys(state))
    return false;
  if (!is_gradient)
    return features >= TV_MIN_WIDE_HEAD_FEATURES && rows >= TV_ATTENTION_TILE_ROWS;
  return dots > 1 && (2 * keys < 3 * features ||
                      (keys <= TV_MAX_TILED_KEYS_PER_FEATURE * features && suits_tiled_fusion(state, dots)));
}

// It must be of a size that the kernels take, and its products' weights must be linear in the exponentials or
// be a gradient's. Others, such as a cross-entropy's, would take a sweep each. Some sum must be of the
// exponentials with no dot for a factor, or it is no softmax but a gated MLP. And without a normaliser or a
// gradient's second dot it is some other function between two dots, such as the gradient of a logistic
// regression.
bool tv_is_worth_fusing(const tv_target *target, const tv_node *dot, tv_scores *scores) {
  const candidate *state = &(candidate){target, dot, scores, &scores->table.space};
  tv_term_table *table = &state->scores->table;
  tv_map visited = {0};
  tv_score_terms inputs = {0};
  int64_t features = 0, longest = 0, widest = 0, keys = tv_size_along(state->space, state->space->keys);
  int64_t rows = tv_size_along(state->space, state->space->rows);
  int dots = 0;
  bool has_rows = false, has_columns = false, has_plain_sum = false, has_normaliser = false,
       is_in_place = true;
  for (int i = 0; i < state->scores->consumers.count; i++) {
    const tv_score_consumer *own = &state->scores->consumers.items[i];
    tv_find_inputs(table->arena, own->term, &visited, &inputs);
    tv_monomials linear = tv_expand_weights(table, own->term, false);
    if (own->kind != TV_ROW_SUM && !linear.count && count_dots(table->arena, own->term) < 2)
      return false;
    has_plain_sum |= linear.count && !tv_has_dot_factor(&linear.items[0]);
    has_normaliser |= own->kind == TV_ROW_SUM && (linear.count || own->is_maximum);
    has_rows |= own->kind == TV_ROW_PRODUCT;
    has_columns |= own->kind == TV_COLUMN_PRODUCT;
    features += tv_feature_count(&own->matrix);
    longest = widest = tv_max(widest, tv_feature_count(&own->matrix));
  }
  for (int i = 0; i < inputs.count; i++) {
    int64_t depth = inputs.items[i]->lines ? tv_feature_count(inputs.items[i]->lines) : 0;
    dots += depth > 0;
    is_in_place &= !depth || has_whole_vectors(state, &inputs.items[i]->lines[1]);
    features += depth;
    longest = tv_max(longest, depth);
  }
  // A gradient recomputes a dot, which pays only where the scores are large beside its operands.
  bool repays_gradient = keys >= longest && rows > TV_MAX_UNPACKED_ATTENTION_ROWS &&
                         (dots > 1 || (has_rows && longest <= TV_MAX_RECOMPUTED_DEPTH));
  // A few rows do not repay packing the keys, and a product with one vector fills one lane of its
  // micro-kernel.
  bool repays_forward = has_rows && (may_skip_keys(state) ||
                                     (widest > 1 && (rows > TV_MAX_UNPACKED_ATTENTION_ROWS || is_in_place)));
  bool is_small = !has_columns && tv_result(state->dot, 0)->type->count <= TV_MAX_SMALL_ATTENTION_SCORES;
  bool fits = tv_max(keys, rows) < INT32_MAX / 2 && longest <= TV_MAX_ATTENTION_DEPTH &&
              dots <= TV_MOST_ATTENTION_DOTS && inputs.count - dots <= TV_MAX_ATTENTION_SIDES &&
              tv_model_of(state->target)->fits_attention(state->target, table->element, features);
  return (has_columns ? repays_gradient : repays_forward) && has_plain_sum && (has_normaliser || dots > 1) &&
         fits && keys >= (is_small ? TV_MIN_SMALL_ATTENTION_KEYS : TV_MIN_ATTENTION_KEYS) &&
         !is_faster_unfused(state, has_columns, dots, longest);
}
