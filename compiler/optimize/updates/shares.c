// The gradient of a select gives each arm a *share* of the cotangent, with zeros elsewhere, and then adds
// what the arms make of them. If those are updates, the sum is an update of the cotangent itself:
//
//   add(scatter(select(p, x, 0), i, v), select(p, 0, x))   =>   scatter(x, i, v + gather(select(p, 0, x), i))
//
// The other rules here see to it that no share needs memory on the way.
#include "compiler/cost/updates.h"
#include "compiler/optimize/updates/rules.h"

enum { MOST_DEPTH = 4 }; // of the selects in a share, and of the ops in their predicates

// The arm of a select whose other one is zero, or else 0.
static int kept_arm(const tv_node *node, tv_value *const *operands) {
  return node->op != TV_OP_SELECT ? 0 : tv_is_zero(operands[2]) ? 1 : tv_is_zero(operands[1]) ? 2 : 0;
}

static int kept_arm_of(const tv_value *value) {
  return value->node ? kept_arm(value->node, value->node->operands.items) : 0;
}

tv_value *tv_shared_array(const tv_function *entry, const tv_value *value) {
  for (int depth = 0; depth < MOST_DEPTH && kept_arm_of(value); depth++) {
    tv_value *kept = tv_operand(value->node, kept_arm_of(value));
    if (tv_is_stored(entry, kept))
      return kept;
    value = kept;
  }
  return NULL;
}

// Where the share has its array's elements.
static tv_value *mask_of(tv_graph_builder *graph, const tv_value *share, const tv_value *array) {
  tv_value *mask = NULL;
  for (; share != array; share = tv_operand(share->node, kept_arm_of(share))) {
    tv_value *own = tv_operand(share->node, 0);
    own = kept_arm_of(share) == 1 ? own : tv_g_unary(graph, TV_OP_NOT, own);
    mask = mask ? tv_g_binary(graph, TV_OP_AND, mask, own) : own;
  }
  return mask;
}

// The share that the value is a few updates of, or NULL.
static tv_value *updated_share(tv_site site, const tv_value *value, int least_updates) {
  tv_chain_size size = {0};
  tv_value *base = tv_chain_base(value, &size);
  return size.updates >= least_updates && size.cost * TV_UPDATE_COST_RATIO <= (double)value->type->count &&
                 tv_shared_array(site.entry, base)
             ? base
             : NULL;
}

// An updated share as a select between the updated array and updated zeros, which can be fused into a read.
static tv_value *select_late(tv_graph_builder *graph, tv_site site, tv_value *value) {
  const tv_value *share = updated_share(site, value, 1);
  if (!share)
    return value;
  tv_value *array = tv_shared_array(site.entry, share);
  tv_updates updates = {0};
  tv_list_updates(graph, share, value, false, &updates);
  tv_value *mask = mask_of(graph, share, array);
  tv_value *zeros = tv_g_update_all(graph, tv_g_splat_bits(graph, array->type, 0), &updates);
  return tv_g_select(graph, mask, tv_g_update_all(graph, array, &updates), zeros);
}

static bool reads_share(tv_site site) {
  return tv_reads_few(site.node) && updated_share(site, site.operands[0], 1);
}

static tv_value *read_share(tv_graph_builder *graph, tv_site site) {
  return tv_g_read_like(graph, site, select_late(graph, site, site.operands[0]));
}

const tv_update_rule tv_read_share = {reads_share, read_share};

static bool narrows_share(tv_site site) {
  int arm = kept_arm(site.node, site.operands);
  return arm && updated_share(site, site.operands[arm], 1);
}

static tv_value *narrow_share(tv_graph_builder *graph, tv_site site) {
  int arm = kept_arm(site.node, site.operands);
  tv_value *share = updated_share(site, site.operands[arm], 1), *zeros = site.operands[3 - arm];
  if (share->type != zeros->type)
    return NULL;
  tv_updates updates = {0};
  tv_list_updates(graph, share, site.operands[arm], false, &updates);
  share = tv_g_select(graph, site.operands[0], arm == 1 ? share : zeros, arm == 1 ? zeros : share);
  for (int i = 0; i < updates.count; i++)
    share = tv_g_update_where(graph, share, updates.items[i], site.operands[0], arm == 1);
  return share;
}

const tv_update_rule tv_narrow_share = {narrows_share, narrow_share};

// Sets the sizes of the axes along which a predicate may vary.
static void find_varying_axes(const tv_value *predicate, int depth, tv_dims *sizes) {
  const tv_value *value = tv_beneath_reshapes(predicate);
  const tv_node *node = value->type == predicate->type ? value->node : NULL;
  uint64_t bits;
  if (node && depth && tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE) {
    for (int i = 0; i < node->operands.count; i++)
      find_varying_axes(tv_operand(node, i), depth - 1, sizes);
    return;
  }
  for (int axis = 0; axis < sizes->count && !tv_is_splat(value, &bits); axis++)
    if (!node || node->op != TV_OP_VIEW || tv_node_integers(node, TV_ATTR_STRIDES).items[axis])
      sizes->items[axis] = predicate->type->dims[axis];
}

// Under vmap, each arm of a cond has a predicate of its own. A branch then tests whether they part the array
// between them. NULL if that would take a pass over the array too.
static tv_value *sum_of_shares(tv_graph_builder *graph, tv_value *const *shares, tv_value *array) {
  const tv_node *a = shares[0]->node, *b = shares[1]->node;
  int arm = kept_arm_of(shares[0]);
  if (tv_operand(a, 0) == tv_operand(b, 0) && tv_operand(a, arm) == array && tv_operand(b, 3 - arm) == array)
    return array;
  tv_value *is_parted =
      tv_g_binary(graph, TV_OP_XOR, mask_of(graph, shares[0], array), mask_of(graph, shares[1], array));
  tv_dims sizes = {0}, axes = {0}, strides = {.count = array->type->rank};
  for (int axis = 0; axis < array->type->rank; axis++) {
    tv_dims_add(&sizes, 1);
    tv_dims_add(&axes, axis);
  }
  find_varying_axes(is_parted, 2 * MOST_DEPTH, &sizes);
  tv_type_strides(array->type, strides.items);
  is_parted = tv_g_view(graph, is_parted, &sizes, &strides, 0);
  if (is_parted->type->count > array->type->count / TV_UPDATE_COST_RATIO / TV_UPDATE_WINDOW_ELEMENTS)
    return NULL;
  tv_value *index = tv_g_convert(graph, tv_g_reduce(graph, TV_OP_AND, is_parted, NULL, &axes), TV_I32);
  tv_graph_builder dense = tv_g_region(graph), kept = tv_g_region(graph);
  tv_value *zeros = tv_g_splat_bits(&dense, array->type, 0), *terms[2];
  for (int i = 0; i < 2; i++)
    terms[i] = tv_g_select(&dense, mask_of(&dense, shares[i], array), array, zeros);
  tv_value *sum = tv_g_binary(&dense, TV_OP_ADD, terms[0], terms[1]);
  tv_node *branches = tv_g_node(graph, TV_OP_CASE, &index, 1);
  TV_PUSH(graph->arena, &branches->regions, tv_g_return(&dense, &sum, 1));
  TV_PUSH(graph->arena, &branches->regions, tv_g_return(&kept, &array, 1));
  return tv_g_result(graph, branches, array->type);
}

static bool adds_shares(tv_site site) {
  const tv_value *a = site.node->op == TV_OP_ADD ? updated_share(site, site.operands[0], 0) : NULL;
  const tv_value *b = a ? updated_share(site, site.operands[1], 0) : NULL;
  return b && tv_shared_array(site.entry, a) == tv_shared_array(site.entry, b);
}

static tv_value *join_shares(tv_graph_builder *graph, tv_site site) {
  tv_value *shares[] = {updated_share(site, site.operands[0], 0), updated_share(site, site.operands[1], 0)};
  TV_CHECK(graph->arena, shares[0] && shares[1]);
  tv_updates updates[2] = {0};
  for (int i = 0; i < 2; i++) {
    tv_list_updates(graph, shares[i], site.operands[i], false, &updates[i]);
    tv_value *terms[] = {i && updates[i].count ? select_late(graph, site, site.operands[0]) : shares[0],
                         shares[1]};
    if (!tv_map_updates(graph, site.node, terms, i, &updates[i]))
      return NULL;
  }
  tv_value *sum = sum_of_shares(graph, shares, tv_shared_array(site.entry, shares[0]));
  return sum ? tv_g_update_all(graph, tv_g_update_all(graph, sum, &updates[0]), &updates[1]) : NULL;
}

const tv_update_rule tv_join_shares = {adds_shares, join_shares};
