#include "compiler/optimize/updates/sparse_arrays.h"

#include "compiler/cost/updates.h"
#include "compiler/optimize/algebra.h"
#include "compiler/rewrite/induction.h"
#include "compiler/rewrite/reducer.h"

#include <string.h>

enum {
  MOST_DEPTH = 4,   // of the ops between a sparse array and the op that it turns into updates
  MOST_OPERANDS = 3 // of an elementwise op
};

bool tv_is_zero(const tv_value *value) {
  uint64_t bits;
  return tv_is_splat(value, &bits) && tv_decode_real(value->type->element, bits) == 0;
}

static bool is_cheap(double cost, const tv_value *array) {
  return cost * TV_UPDATE_COST_RATIO <= (double)array->type->count;
}

// One-hot masks.

// An operand of a comparison counts along this axis alone, or else -1.
static int counting_axis(const tv_value *value) {
  if (tv_defined_by(value, TV_OP_IOTA))
    return (int)tv_node_integer(value->node, TV_ATTR_IOTA_DIMENSION);
  const tv_node *view = tv_defined_by(value, TV_OP_VIEW);
  if (!view || !tv_defined_by(tv_operand(view, 0), TV_OP_IOTA) || tv_operand(view, 0)->type->rank != 1 ||
      tv_node_integer(view, TV_ATTR_OFFSET))
    return -1;
  int found = -1;
  for (int axis = 0; axis < value->type->rank; axis++) {
    int64_t stride = tv_node_integers(view, TV_ATTR_STRIDES).items[axis];
    if (stride && (stride != 1 || found >= 0))
      return -1;
    found = stride ? axis : found;
  }
  return found;
}

// A broadcast of compare(iota, index), with its strides in `index`'s source.
typedef struct {
  const tv_node *index; // a view
  int axis;             // that it indexes
  tv_dims strides;
} one_hot;

static bool match_one_hot(const tv_value *mask, one_hot *out) {
  const tv_node *view = tv_defined_by(mask, TV_OP_VIEW);
  const tv_node *test = tv_defined_by(view ? tv_operand(view, 0) : mask, TV_OP_COMPARE);
  if (!test || strcmp(tv_node_string(test, TV_ATTR_COMPARISON_DIRECTION), "EQ") != 0 ||
      (view && tv_node_integer(view, TV_ATTR_OFFSET)) || mask->type->rank > TV_MAX_RANK / 4)
    return false;
  int side = counting_axis(tv_operand(test, 0)) < 0, counted = counting_axis(tv_operand(test, side));
  const tv_type *type = tv_operand(test, 0)->type;
  *out = (one_hot){tv_defined_by(tv_operand(test, 1 - side), TV_OP_VIEW), -1, {.count = mask->type->rank}};
  if (counted < 0 || !out->index || !tv_is_integer(type->element) || tv_elements[type->element].bits < 32 ||
      type->dims[counted] > INT32_MAX || tv_node_integers(out->index, TV_ATTR_STRIDES).items[counted])
    return false;
  int64_t dense[TV_MAX_RANK], windows = 1;
  tv_type_strides(type, dense);
  for (int axis = 0, own = 0; axis < mask->type->rank; axis++) {
    int64_t stride = view ? tv_node_integers(view, TV_ATTR_STRIDES).items[axis] : dense[axis];
    if (!stride || mask->type->dims[axis] == 1)
      continue;
    while (own < type->rank && type->dims[own] == 1)
      own++;
    if (own == type->rank || stride != dense[own] || mask->type->dims[axis] != type->dims[own])
      return false;
    out->axis = own == counted ? axis : out->axis;
    out->strides.items[axis] = tv_node_integers(out->index, TV_ATTR_STRIDES).items[own++];
    windows *= out->strides.items[axis] ? mask->type->dims[axis] : 1;
  }
  return out->axis >= 0 && is_cheap((double)mask->type->count / (double)mask->type->dims[out->axis] +
                                        (double)windows * TV_UPDATE_WINDOW_ELEMENTS,
                                    mask);
}

static tv_update update_of_one_hot(tv_graph_builder *graph, const tv_type *type, const one_hot *mask) {
  tv_update update = {.array = type, .is_unique = true};
  tv_dims dims = {0}, batch_dims = {0}, batch_strides = {0};
  tv_dims_add(&update.indexed_axes, mask->axis);
  update.collapsed_axes = update.indexed_axes;
  for (int axis = 0; axis < type->rank; axis++) {
    if (axis == mask->axis)
      continue;
    if (mask->strides.items[axis]) {
      tv_dims_add(&update.array_batch_axes, axis);
      tv_dims_add(&update.start_batch_axes, update.start_vector_axis++);
      tv_dims_add(&batch_dims, type->dims[axis]);
      tv_dims_add(&batch_strides, mask->strides.items[axis]);
    } else {
      tv_dims_add(&update.window_axes, dims.count);
    }
    tv_dims_add(&dims, type->dims[axis]);
  }
  update.starts = tv_g_view(graph, tv_operand(mask->index, 0), &batch_dims, &batch_strides,
                            tv_node_integer(mask->index, TV_ATTR_OFFSET));
  update.values = tv_g_splat_bits(graph, tv_g_type(graph, TV_BOOL, &dims), true);
  return update;
}

// Residuals.

bool tv_find_sliced_residual(const tv_node *node, tv_value *const *operands, tv_residual *out) {
  tv_node *loop = node->op == TV_OP_DYNAMIC_SLICE ? tv_defined_by(operands[0], TV_OP_WHILE) : NULL;
  const tv_node *update = loop ? tv_stacking_update(loop, operands[0]->index) : NULL;
  if (!update || tv_operand(update, 1)->type != tv_result(node, 0)->type)
    return false;
  *out = (tv_residual){loop, tv_operand(update, 1), tv_operand(update, 2), operands[1]};
  return true;
}

bool tv_find_residual(const tv_value *value, tv_residual *out) {
  const tv_node *node = tv_beneath_reshapes(value)->node;
  return node && tv_find_sliced_residual(node, node->operands.items, out);
}

tv_value *tv_g_residual(tv_graph_builder *graph, const tv_residual *model, tv_value *value) {
  tv_value *stacked = tv_g_stack(graph, model->loop, model->written_row, value);
  tv_dims sizes = tv_dims_of(stacked->type), dims = tv_dims_of(value->type);
  tv_value *starts[TV_MAX_RANK] = {model->read_row};
  for (int axis = 1; axis < sizes.count; axis++)
    starts[axis] = tv_g_splat_bits(graph, starts[0]->type, 0);
  sizes.items[0] = 1;
  return tv_g_reshape(graph, tv_g_dynamic_slice(graph, stacked, starts, &sizes), &dims);
}

// Elementwise ops.

static bool is_elementwise(const tv_node *node) {
  return node && tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && node->operands.count <= MOST_OPERANDS;
}

// The splat that the value is a few updates of, or NULL.
static tv_value *updated_splat(const tv_value *value) {
  tv_chain_size size = {0};
  tv_value *base = tv_chain_base(value, &size);
  uint64_t bits;
  return size.updates && is_cheap(size.cost, value) && tv_is_splat(base, &bits) ? base : NULL;
}

static bool may_be_sparse(const tv_value *value, int depth) {
  value = tv_beneath_reshapes(value);
  tv_residual row;
  one_hot mask;
  if (updated_splat(value) || match_one_hot(value, &mask) ||
      (depth && tv_find_residual(value, &row) && may_be_sparse(row.value, depth - 1)))
    return true;
  for (int i = 0; depth && is_elementwise(value->node) && i < value->node->operands.count; i++)
    if (may_be_sparse(tv_operand(value->node, i), depth - 1))
      return true;
  return false;
}

bool tv_may_be_sparse(const tv_value *value) {
  return is_cheap(1 + TV_UPDATE_WINDOW_ELEMENTS, value) && may_be_sparse(value, MOST_DEPTH);
}

// Whether a sum in that operand is a sum in the result. Colliding float updates, as in `w - rate * g`, must
// be summed before they meet a larger number, or small ones are lost. Only in `w + g` does XLA not do so
// either.
static bool is_linear(const tv_node *node, tv_value *const *operands, int operand, const tv_update *update) {
  uint64_t bits;
  if (!update->is_unique && tv_is_float(update->values->type->element) && node->op != TV_OP_ADD &&
      node->op != TV_OP_SELECT)
    return false;
  if (node->op == TV_OP_MULTIPLY)
    return tv_is_splat(operands[1 - operand], &bits);
  if (node->op == TV_OP_SELECT)
    return operand > 0 && tv_is_zero(operands[3 - operand]);
  return node->op == TV_OP_ADD || node->op == TV_OP_SUBTRACT || node->op == TV_OP_NEGATE;
}

bool tv_map_updates(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands, int updated,
                    tv_updates *updates) {
  tv_element element = tv_result(node, 0)->type->element;
  bool is_sum = node->op == TV_OP_ADD || node->op == TV_OP_SUBTRACT;
  for (int u = 0; u < updates->count; u++) {
    tv_update *update = &updates->items[u];
    bool has_base = u == 0 && update->is_unique; // the elements that it meets are those of the base
    if (has_base && is_sum && !update->body && tv_is_zero(operands[updated]))
      update->body = tv_g_reducer(graph, TV_OP_ADD, element);
    tv_dims dims = tv_dims_of(update->values->type);
    if (update->body && !(tv_adds(update->body) && is_linear(node, operands, updated, update))) {
      if (!has_base)
        return false;
      tv_value *sides[] = {tv_g_read_updated(graph, operands[updated], update), update->values};
      update->values = tv_g_apply(graph, update->body, sides, &dims)[0];
      update->body = NULL;
    }
    if (update->body && is_sum) {
      if (node->op == TV_OP_SUBTRACT && updated == 1)
        update->values = tv_g_unary(graph, TV_OP_NEGATE, update->values);
      continue;
    }
    tv_value *parts[MOST_OPERANDS];
    for (int i = 0; i < node->operands.count; i++)
      parts[i] = i == updated ? update->values : tv_g_read_updated(graph, operands[i], update);
    tv_node *mapped = tv_g_node(graph, node->op, parts, node->operands.count);
    mapped->attributes = node->attributes;
    update->values = tv_g_result(graph, mapped, tv_g_type(graph, element, &dims));
  }
  return true;
}

// The op's result where operand `sparse` is its splat, if that is a splat or another operand. Adding a zero
// would only turn -0 into +0, and XLA omits that too.
static tv_value *background_of(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands,
                               int sparse) {
  if ((node->op == TV_OP_ADD || (node->op == TV_OP_SUBTRACT && sparse == 1)) && tv_is_zero(operands[sparse]))
    return operands[1 - sparse];
  if (node->op == TV_OP_SELECT && tv_is_same_array(operands[1], operands[2]))
    return operands[1];
  tv_value *result = tv_apply_algebra(graph, node, operands);
  uint64_t bits;
  for (int i = 0; result && i < node->operands.count; i++)
    if (result == operands[i] || tv_is_splat(result, &bits))
      return result;
  return NULL;
}

static bool find_sparse(tv_graph_builder *graph, tv_value *value, int depth, tv_chain *out);

static bool find_result(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands, int sparse,
                        int depth, tv_chain *out) {
  if (!is_elementwise(node) || !find_sparse(graph, operands[sparse], depth, out))
    return false;
  tv_value **plain = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    plain[i] = i == sparse ? tv_g_shaped_as(graph, out->base, operands[i]->type) : operands[i];
  out->base = background_of(graph, node, plain, sparse);
  return out->base && tv_map_updates(graph, node, plain, sparse, &out->updates);
}

// A residual is saved as its updates.
static bool find_sparse_residual(tv_graph_builder *graph, const tv_residual *row, int depth, tv_chain *out) {
  tv_graph_builder body = tv_builder_in(graph, row->loop->regions.items[1]);
  uint64_t bits;
  if (!find_sparse(&body, row->value, depth, out) || !tv_is_splat(out->base, &bits))
    return false;
  out->base = tv_g_splat_bits(graph, out->base->type, bits);
  for (int i = 0; i < out->updates.count; i++) {
    tv_update *update = &out->updates.items[i];
    update->starts = tv_g_residual(graph, row, update->starts);
    update->values = tv_g_residual(graph, row, update->values);
  }
  return true;
}

static bool find_sparse(tv_graph_builder *graph, tv_value *value, int depth, tv_chain *out) {
  value = tv_beneath_reshapes(value);
  *out = (tv_chain){.base = updated_splat(value)};
  uint64_t bits;
  one_hot mask;
  if (out->base && tv_is_splat(out->base, &bits)) {
    tv_list_updates(graph, out->base, value, false, &out->updates);
    out->base = tv_g_splat_bits(graph, value->type, bits); // the first may be within a branch
    return true;
  }
  if (match_one_hot(value, &mask)) {
    out->base = tv_g_splat_bits(graph, value->type, false);
    TV_PUSH(graph->arena, &out->updates, update_of_one_hot(graph, value->type, &mask));
    return true;
  }
  if (!depth || !may_be_sparse(value, depth))
    return false;
  const tv_node *node = value->node;
  tv_residual row;
  if (tv_find_residual(value, &row))
    return find_sparse_residual(graph, &row, depth - 1, out);
  for (int i = node->operands.count - 1; i >= 0; i--) {
    tv_chain last;
    if (!find_result(graph, node, node->operands.items, i, depth - 1, &last))
      continue;
    *out = (tv_chain){.base = last.base};
    if (!tv_is_splat(last.base, &bits) && !find_sparse(graph, last.base, depth - 1, out))
      return false;
    for (int u = 0; u < last.updates.count; u++)
      TV_PUSH(graph->arena, &out->updates, last.updates.items[u]);
    return true;
  }
  return false;
}

bool tv_find_sparse_result(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands,
                           int sparse, tv_chain *out) {
  return find_result(graph, node, operands, sparse, MOST_DEPTH, out);
}
