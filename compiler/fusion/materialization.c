// Chooses between storing each value and recomputing it in its users. A backward walk counts how often each
// element is evaluated. A forward walk adds up the cost of one evaluation, and materializes the value where
// recomputing it would cost more than memory does:
//
//   add(broadcast(sine(x)), negate(y))   =>   sine and add are materialized; broadcast and negate are inlined
//
// Every bound on recomputation is a constant, so code size stays linear in the program's.
#include "compiler/fusion/materialization.h"

#include "base/integers.h"
#include "compiler/codegen/lower_fusion.h"
#include "compiler/cost/attention.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/stored_operand.h"
#include "compiler/cost/updates.h"
#include "compiler/ir/attention.h"
#include "compiler/rewrite/rewrite.h"

#include <limits.h>

// When an array is overwritten in place, which a later read of it would prevent.
typedef struct {
  int position;       // 0 for never
  int64_t most_count; // of a value that is better materialized than the array is copied
} expiry;

typedef struct {
  double evaluations;      // of each element
  double bare_evaluations; // likewise, but taking a loop that picks few elements to read no more
  int readers;
  int last_read; // a position in the program
  expiry overwritten;
  bool feeds_matmul;
  bool has_other_reader;    // than a matmul or an attention
  bool is_reread;           // by anything but an attention of few rows, which passes over it once
  bool is_decoded;          // a streaming matmul computes it in registers, from narrower arrays
  bool feeds_row_reduction; // so tiled fusion is likely to keep it in the cache
  bool is_read_in_loop;     // that it lies outside of
} demand;

// The cost of computing one element from materialized values, which are its leaves.
typedef struct {
  int cost, depth, leaves;
  double bytes;
  int64_t leaf_bytes; // of the whole arrays, as they count against the target's `kernel_bytes`
  expiry expires;     // the first of anything that it reads
  bool breaks_rows;   // its last axis is not read in long runs
} expression;

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  TV_LIST(const tv_node *) nodes; // in order, those of loops and branches included
  int *loop_depths;               // by value id, as are the rest
  demand *demands;
  expression *expressions;
  tv_materialization *materialization;
} planner;

void tv_find_captures(tv_arena *arena, const tv_node *node, tv_values *captures) {
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    for (int n = 0; n <= region->nodes.count; n++) {
      const tv_values *used = n < region->nodes.count ? &region->nodes.items[n]->operands : &region->results;
      for (int i = 0; i < used->count; i++)
        if (used->items[i]->block != region)
          TV_PUSH(arena, captures, used->items[i]);
    }
  }
}

static void check_elements(const planner *plan, const tv_node *node) {
  for (int i = 0; !plan->target->hardware.has_f64 && i < node->operands.count + node->results.count; i++) {
    const tv_value *value =
        i < node->operands.count ? tv_operand(node, i) : tv_result(node, i - node->operands.count);
    if (value->type->element == TV_F64)
      tv_refuse_node(plan->arena, node, "this device has no f64; use f32, or TRIVET_DEVICES=cpu");
  }
}

static void check_scalar_region(const planner *plan, const tv_block *region) {
  for (int i = 0; i < region->nodes.count; i++) {
    const tv_node *node = region->nodes.items[i];
    check_elements(plan, node);
    if (!tv_is_inlinable(node) || tv_result(node, 0)->type->count != 1)
      tv_refuse_node(plan->arena, node,
                     "only elementwise ops on scalars can stand in a reducer or a comparator");
  }
}

static void require_materialization(planner *plan, tv_value *const *values, int count) {
  for (int i = 0; i < count; i++)
    plan->materialization[values[i]->id] = TV_MUST_MATERIALIZE;
}

static void list_nodes(planner *plan, const tv_block *block, int loop_depth) {
  require_materialization(plan, block->parameters.items, block->parameters.count);
  require_materialization(plan, block->results.items, block->results.count);
  for (int i = 0; i < block->parameters.count; i++)
    plan->loop_depths[block->parameters.items[i]->id] = loop_depth;
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    check_elements(plan, node);
    TV_PUSH(plan->arena, &plan->nodes, node);
    for (int i = 0; i < node->results.count; i++)
      plan->loop_depths[tv_result(node, i)->id] = loop_depth;
    int stored = tv_is_control(node) ? node->operands.count : tv_updated_operand_count(node);
    require_materialization(plan, node->operands.items, stored);
    if (stored)
      require_materialization(plan, node->results.items, node->results.count);
    for (int r = 0; r < node->regions.count; r++) {
      if (tv_is_control(node))
        list_nodes(plan, node->regions.items[r], loop_depth + (node->op == TV_OP_WHILE));
      else
        check_scalar_region(plan, node->regions.items[r]);
    }
  }
}

bool tv_may_reshape_in_place(const tv_materialization *materialization, const tv_node *node) {
  return node->op == TV_OP_RESHAPE && materialization[tv_result(node, 0)->id] == TV_MUST_MATERIALIZE &&
         materialization[tv_operand(node, 0)->id] == TV_MUST_MATERIALIZE &&
         tv_type_bytes(tv_result(node, 0)->type) >= TV_MIN_TIED_BYTES;
}

static bool is_plain_view(const tv_node *node) {
  return node->op == TV_OP_VIEW || node->op == TV_OP_UNPACK || tv_is_reshape(node->op);
}

// Such a conversion is fused into a matmul's packing of its operand.
static bool is_widening(const tv_node *node) {
  return node->op == TV_OP_CONVERT &&
         tv_type_bytes(tv_operand(node, 0)->type) <= tv_type_bytes(tv_result(node, 0)->type);
}

static bool decodes(const tv_node *user, int operand) {
  const tv_value *value = tv_operand(user, operand);
  return user->op == TV_OP_MATMUL && operand == 1 && tv_node_integer(user, TV_ATTR_DECODES_RHS) &&
         tv_is_narrow_operand(tv_stored_bytes(value), value->type->element);
}

static bool is_attention_matrix(const tv_node *node, int operand) {
  return node->op == TV_OP_ATTENTION && operand >= TV_ATTENTION_DOTS &&
         operand < tv_describe_attention(node).first_side;
}

// The keys or the values of a step of decoding.
static bool is_streamed_cache(const tv_node *node, int operand) {
  if (!is_attention_matrix(node, operand))
    return false;
  tv_attention op = tv_describe_attention(node);
  return op.rows <= TV_ATTENTION_TILE_ROWS && op.keys >= TV_MIN_STREAMED_CACHE_KEYS &&
         !op.has_column_products && tv_operand(node, operand)->type->dims[1] == op.keys;
}

static void add_demand(planner *plan, const tv_node *user, int operand, int position) {
  const tv_value *value = tv_operand(user, operand);
  const tv_value *result = tv_result(user, 0);
  const demand *downstream = &plan->demands[result->id];
  bool is_inlined = plan->materialization[result->id] == TV_INLINED;
  demand added = {.evaluations = 1, .bare_evaluations = 1, .readers = 1, .last_read = position};
  if (is_inlined && is_plain_view(user)) {
    added = *downstream;
  } else if (is_inlined && is_widening(user)) {
    added.feeds_matmul = downstream->feeds_matmul;
    added.has_other_reader = downstream->has_other_reader;
    added.is_reread = downstream->is_reread;
  } else {
    added.feeds_matmul = tv_is_tiled_matmul(user->op) || is_attention_matrix(user, operand);
    added.has_other_reader = !added.feeds_matmul;
    added.is_reread = !is_streamed_cache(user, operand);
  }
  bool picks_elements = is_plain_view(user) || user->op == TV_OP_GATHER || user->op == TV_OP_DYNAMIC_SLICE;
  if (picks_elements && operand == 0 && user->op != TV_OP_UNPACK) {
    double share = (double)result->type->count / (double)tv_max(value->type->count, 1);
    added.evaluations *= share;
    added.bare_evaluations *= share;
  }
  if (plan->loop_depths[result->id] > plan->loop_depths[value->id]) {
    added.evaluations = (added.evaluations + 1) * TV_ASSUMED_REUSE_ITERATIONS;
    added.bare_evaluations *= TV_ASSUMED_REUSE_ITERATIONS;
    added.is_read_in_loop = added.is_reread = true;
  }

  demand *total = &plan->demands[value->id];
  total->evaluations += added.evaluations;
  total->bare_evaluations += added.bare_evaluations;
  total->readers = (int)tv_min((int64_t)total->readers + added.readers, INT_MAX / TV_MAX_INLINED_INSTS / 4);
  total->last_read = (int)tv_max(total->last_read, added.last_read);
  total->feeds_matmul |= added.feeds_matmul;
  total->has_other_reader |= added.has_other_reader;
  total->is_reread |= added.is_reread;
  total->is_decoded |=
      decodes(user, operand) || (is_inlined && downstream->is_decoded && tv_is_decoding_step(user) &&
                                 tv_is_decoded_operand(user, operand));
  total->feeds_row_reduction |=
      added.feeds_row_reduction ||
      (user->op == TV_OP_REDUCE && tv_integers_find(tv_node_integers(user, TV_ATTR_DIMENSIONS), 0) < 0);
  total->is_read_in_loop |= added.is_read_in_loop;
  if (operand < tv_updated_operand_count(user))
    total->overwritten = (expiry){position, value->type->count};
}

// Loops, branches and reshapes take over an array only if it is not an argument, or a donated one. That is
// not known here, so only small values are materialized for them.
static void note_takeover(planner *plan, const tv_node *node, int position) {
  bool takes_over =
      tv_ops[node->op].op_class == TV_CLASS_CONTROL || tv_may_reshape_in_place(plan->materialization, node);
  for (int i = 0; takes_over && i < node->operands.count; i++) {
    const tv_value *array = tv_operand(node, i);
    if (tv_type_bytes(array->type) >= TV_MIN_TIED_BYTES)
      plan->demands[array->id].overwritten = (expiry){position, array->type->count / 2};
  }
}

static void find_demands(planner *plan) {
  for (int position = plan->nodes.count; position > 0; position--) {
    const tv_node *node = plan->nodes.items[position - 1];
    note_takeover(plan, node, position);
    if (tv_is_control(node))
      continue;
    for (int i = 0; i < node->operands.count; i++)
      if (i == 0 || tv_operand(node, i) != tv_operand(node, 0) ||
          tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE)
        add_demand(plan, node, i, position);
  }
}

static void materialize(planner *plan, const tv_value *value) {
  if (plan->materialization[value->id] == TV_INLINED)
    plan->materialization[value->id] = TV_MATERIALIZED;
}

static int64_t counted_bytes(const planner *plan, const tv_value *value) {
  return plan->target->options.kernel_bytes ? tv_counted_bytes(plan->target, tv_type_bytes(value->type)) : 0;
}

static expression expression_of(const planner *plan, const tv_value *value) {
  if (plan->materialization[value->id] == TV_INLINED)
    return plan->expressions[value->id];
  return (expression){.leaves = 1,
                      .bytes = tv_elements[value->type->element].bytes,
                      .leaf_bytes = counted_bytes(plan, value),
                      .expires = plan->demands[value->id].overwritten};
}

// Keeps a kernel's arguments within what devices take.
static void limit_leaves(planner *plan, const tv_node *node) {
  int leaves = 0;
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *operand = tv_operand(node, i);
    int own = expression_of(plan, operand).leaves;
    if (own > 1 && leaves + own > 2 * TV_MAX_INLINED_LOADS) {
      materialize(plan, operand);
      own = 1;
    }
    leaves += own;
  }
}

// Materializes operands that take less memory than their leaves, until the node's arrays fit one kernel.
static void limit_leaf_bytes(planner *plan, const tv_node *node) {
  int64_t excess = -plan->target->options.kernel_bytes;
  for (int i = 0; i < node->results.count; i++)
    excess += counted_bytes(plan, tv_result(node, i));
  for (int i = 0; i < node->operands.count; i++)
    excess += expression_of(plan, tv_operand(node, i)).leaf_bytes;
  for (int i = 0; i < node->operands.count && excess > 0; i++) {
    const tv_value *operand = tv_operand(node, i);
    int64_t own = counted_bytes(plan, operand), saved = expression_of(plan, operand).leaf_bytes - own;
    if (own > 0 && saved > 0) {
      materialize(plan, operand);
      excess -= saved;
    }
  }
}

static bool breaks_rows(const tv_node *node) {
  const tv_type *type = tv_result(node, 0)->type;
  int last = type->rank - 1;
  if (last < 0)
    return false;
  if (node->op == TV_OP_CONCATENATE)
    return tv_split_around(type, (int)tv_node_integer(node, TV_ATTR_DIMENSION)).after < TV_MIN_STREAMED_RUN;
  if (node->op == TV_OP_GATHER) {
    tv_integers window = tv_node_integers(node, TV_ATTR_SLICE_SIZES);
    return tv_integers_find(tv_node_integers(node, TV_ATTR_OFFSET_DIMS), last) < 0 ||
           window.items[window.count - 1] < TV_MIN_STREAMED_RUN;
  }
  if (node->op == TV_OP_VIEW) {
    int64_t stride = tv_node_integers(node, TV_ATTR_STRIDES).items[last];
    return (stride != 0 && stride != 1) || type->dims[last] < TV_MIN_STREAMED_RUN;
  }
  return node->op == TV_OP_PAD;
}

static expression compose(const planner *plan, const tv_node *node) {
  double count = (double)tv_max(tv_result(node, 0)->type->count, 1);
  expression total = {.cost = tv_inline_cost(node), .breaks_rows = breaks_rows(node)};
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *operand = tv_operand(node, i);
    if (i > 0 && operand == tv_operand(node, i - 1) && node->op != TV_OP_CONCATENATE)
      continue;
    expression part = expression_of(plan, operand);
    double share = (double)operand->type->count / count;
    // A scalar is computed once, outside the loops.
    total.cost += operand->type->count == 1 && count > 1 ? 0 : part.cost;
    total.depth = (int)tv_max(total.depth, part.depth + 1);
    total.leaves += part.leaves;
    total.leaf_bytes += part.leaf_bytes;
    total.bytes += part.bytes * (share < 1 ? share : 1);
    total.breaks_rows |= part.breaks_rows && share * TV_MIN_STREAMED_RUN > 1;
    if (part.expires.position && (!total.expires.position || part.expires.position < total.expires.position))
      total.expires = part.expires;
  }
  return total;
}

static bool reads_little(const tv_value *value, const expression *made) {
  return made->bytes <= 1.25 * tv_max(tv_elements[value->type->element].bytes, 4);
}

static bool is_worth_recomputing(const tv_value *value, const expression *made, const demand *wanted) {
  int64_t count = value->type->count;
  if (wanted->evaluations <= 1.001)
    return wanted->readers <= 1 || made->cost * wanted->readers <= TV_MAX_DUPLICATED_INSTS;
  if (count == 1)
    return made->cost <= TV_MAX_RECOMPUTED_SCALAR_INSTS;
  if (wanted->evaluations > TV_MAX_RECOMPUTATIONS)
    return made->cost <= 1 && made->leaves <= 1;
  if (reads_little(value, made) && !wanted->feeds_row_reduction &&
      tv_type_bytes(value->type) >= TV_MIN_UNCACHED_BYTES &&
      made->cost * (wanted->evaluations - 1) <= TV_MAX_RECOMPUTED_UNCACHED_INSTS)
    return true;
  return made->cost <= TV_MAX_RECOMPUTED_INSTS && (reads_little(value, made) || count <= TV_TINY_ELEMENTS);
}

// Such as dequantization: reading the weights and their scales during packing moves fewer bytes. That holds
// for a gradient's matmuls too, which would otherwise keep every layer's decoded weights.
static bool is_cheap_dequantization(const tv_node *node, const expression *made, const demand *wanted) {
  bool is_shared_by_few = !wanted->has_other_reader && wanted->readers <= TV_MAX_DEQUANTIZING_MATMULS &&
                          wanted->evaluations <= wanted->readers + 0.001 &&
                          made->leaves <= TV_MAX_QUANTIZED_ARRAYS;
  return tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && made->cost <= TV_MAX_DEQUANTIZE_INSTS &&
         made->leaves > 0 && (wanted->evaluations <= 1.001 || is_shared_by_few) &&
         made->bytes <= 0.5 * tv_elements[tv_result(node, 0)->type->element].bytes;
}

// Such as a paged, quantized or scaled KV cache. Storing it would cost its capacity, where the attention
// reads only the keys that are visible.
static bool is_cheap_cache_access(const tv_node *node, const expression *made, const demand *wanted) {
  bool is_cheap =
      made->cost <= TV_MAX_CACHE_ACCESS_INSTS && made->cost * wanted->evaluations <= TV_MAX_DECODING_INSTS;
  return !wanted->is_reread && !made->breaks_rows &&
         (is_widening(node) || (is_cheap && reads_little(tv_result(node, 0), made)));
}

// It takes several instructions for each lane, which is more than a store and a load.
static bool is_large_gather_of_scalars(const tv_node *node) {
  return node->op == TV_OP_GATHER && !tv_node_integers(node, TV_ATTR_OFFSET_DIMS).count &&
         tv_result(node, 0)->type->count >= TV_MIN_STORED_GATHER_ELEMENTS;
}

// A matrix engine reads the operand as it was before.
static bool widens_for_engine(const planner *plan, const tv_node *node) {
  return is_widening(node) && tv_elements[tv_result(node, 0)->type->element].bytes == 4 &&
         tv_elements[tv_operand(node, 0)->type->element].bytes < 4 && plan->target->hardware.matrix_engines;
}

static bool should_materialize(const planner *plan, const tv_node *node, const expression *made,
                               const demand *wanted) {
  if (made->cost > TV_MAX_INLINED_INSTS || made->depth > TV_MAX_INLINED_DEPTH ||
      made->leaves > TV_MAX_INLINED_LOADS || tv_has_many_parts(node) || node->op == TV_OP_COPY)
    return true;
  // Read later, it would force the update to copy its whole array.
  if (made->expires.position && wanted->last_read >= made->expires.position &&
      tv_result(node, 0)->type->count <= made->expires.most_count)
    return true;
  if (is_plain_view(node) || node->op == TV_OP_CONSTANT ||
      (wanted->feeds_matmul && widens_for_engine(plan, node)))
    return false;
  // Such as one tile of a scan's inputs.
  if (node->op == TV_OP_DYNAMIC_SLICE && made->cost == 0 && wanted->bare_evaluations <= 1)
    return false;
  if (wanted->feeds_matmul && wanted->is_read_in_loop && is_widening(node) &&
      tv_type_bytes(tv_result(node, 0)->type) <= TV_MAX_HOISTED_WIDENING_BYTES)
    return true;
  if (wanted->is_decoded && tv_is_decoding_step(node) && made->bytes < tv_elements[TV_F32].bytes + 1 &&
      made->cost <= TV_MAX_DECODING_INSTS)
    return false;
  if (wanted->feeds_matmul)
    return made->cost > (is_widening(node) ? tv_inline_cost(node) : 0) &&
           !is_cheap_dequantization(node, made, wanted) && !is_cheap_cache_access(node, made, wanted);
  // Such as a triangular mask, which would be as large as the scores that it hides.
  if (made->leaves == 0 && made->cost <= TV_MAX_INDEX_PATTERN_INSTS)
    return false;
  if (wanted->evaluations >= 2 && is_large_gather_of_scalars(node))
    return true;
  return !is_worth_recomputing(tv_result(node, 0), made, wanted);
}

static bool has_border_along(const tv_node *node, int axis) {
  if (node->op == TV_OP_CONCATENATE)
    return tv_node_integer(node, TV_ATTR_DIMENSION) == axis;
  return node->op == TV_OP_PAD &&
         tv_result(node, 0)->type->dims[axis] != tv_operand(node, 0)->type->dims[axis];
}

// Loops cannot be split at the borders that a dynamic window crosses, and short runs between those fill no
// vectors. So a padding or concatenation that such windows mostly cover is stored first.
static void store_bordered_source(planner *plan, const tv_node *node) {
  const tv_value *source =
      node->op == TV_OP_GATHER || node->op == TV_OP_DYNAMIC_SLICE ? tv_operand(node, 0) : NULL;
  if (!source || plan->materialization[source->id] != TV_INLINED ||
      source->type->count < TV_MIN_STORED_BORDERED_ELEMENTS ||
      plan->demands[source->id].evaluations * TV_MAX_STORED_PER_READ_ELEMENT < 1)
    return;
  const int64_t *window = tv_node_integers(node, TV_ATTR_SLICE_SIZES).items;
  for (int axis = 0; axis < source->type->rank; axis++) {
    tv_around_axis shape = tv_split_around(source->type, axis);
    bool has_short_runs = shape.after == 1 ? shape.length < TV_MIN_BORDERED_ROW_ELEMENTS
                                           : shape.after < TV_MIN_BORDERED_RUN_ELEMENTS;
    if (has_border_along(source->node, axis) && window[axis] > 1 && window[axis] < shape.length &&
        has_short_runs)
      materialize(plan, source);
  }
}

// A gather of windows whose parts go to several readers may be cheap to inline once its far smaller indices
// are stored.
static void store_indices_instead(planner *plan, const tv_node *node) {
  const tv_value *result = tv_result(node, 0),
                 *indices = node->op == TV_OP_GATHER ? tv_operand(node, 1) : NULL;
  if (!indices || plan->materialization[indices->id] != TV_INLINED ||
      plan->materialization[result->id] != TV_INLINED || indices->type->count >= result->type->count ||
      plan->demands[result->id].evaluations > 1.001)
    return;
  expression before = compose(plan, node);
  materialize(plan, indices);
  expression after = compose(plan, node);
  const demand *wanted = &plan->demands[result->id];
  if (!should_materialize(plan, node, &before, wanted) || should_materialize(plan, node, &after, wanted))
    plan->materialization[indices->id] = TV_INLINED;
}

const tv_materialization *tv_choose_materialization(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  planner plan = {.arena = arena,
                  .target = target,
                  .loop_depths = TV_NEW_ARRAY(arena, int, module->value_count),
                  .demands = TV_NEW_ARRAY(arena, demand, module->value_count),
                  .expressions = TV_NEW_ARRAY(arena, expression, module->value_count),
                  .materialization = TV_NEW_ARRAY(arena, tv_materialization, module->value_count)};
  list_nodes(&plan, tv_module_entry(module)->body, 0);
  find_demands(&plan);
  for (int n = 0; n < plan.nodes.count; n++) {
    const tv_node *node = plan.nodes.items[n];
    limit_leaves(&plan, node);
    if (target->options.kernel_bytes)
      limit_leaf_bytes(&plan, node);
    if (!tv_is_inlinable(node)) {
      for (int i = 0; i < node->results.count; i++)
        materialize(&plan, tv_result(node, i));
      continue;
    }
    const tv_value *value = tv_result(node, 0);
    store_bordered_source(&plan, node);
    store_indices_instead(&plan, node);
    plan.expressions[value->id] = compose(&plan, node);
    if (should_materialize(&plan, node, &plan.expressions[value->id], &plan.demands[value->id]))
      materialize(&plan, value);
  }
  return plan.materialization;
}
