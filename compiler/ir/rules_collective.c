// Type rules of collectives. Whether their groups cover the devices is known only when they are lowered.
#include "compiler/ir/rules.h"

#include <inttypes.h>

static const tv_tensor *checked_table(const tv_inference *in, tv_tensor_key key) {
  const tv_tensor *table = &tv_node_attribute(in->node, key)->tensor;
  TV_REQUIRE(in, table->type->element == TV_I64 && (table->type->rank == 2 || table->type->count == 0),
             "`%s` must be a matrix of i64", tv_attribute_names[key]);
  return table;
}

// Looks at every `step`-th element from `first`. Groups of unequal size are padded with -1.
static void require_distinct_ids(const tv_inference *in, tv_tensor_key key, int first, int step,
                                 bool may_be_padded) {
  const tv_tensor *table = checked_table(in, key);
  tv_map seen = {0};
  for (int64_t i = first; i < table->type->count; i += step) {
    int64_t id = (int64_t)tv_tensor_bits(table, i);
    if (id == -1 && may_be_padded && !table->is_splat)
      continue;
    void **place = tv_map_place(in->types->arena, &seen, &id, sizeof id);
    TV_REQUIRE(in, id >= 0, "`%s` lists %" PRId64 ", but ids count from 0", tv_attribute_names[key], id);
    TV_REQUIRE(in, !*place, "`%s` lists %" PRId64 " twice, but its ids must be distinct",
               tv_attribute_names[key], id);
    *place = place;
  }
}

// Returns the size of a group, or TV_DYNAMIC when there is one group of all.
static int64_t check_groups(const tv_inference *in) {
  TV_REQUIRE(in, in->node->operands.count > 0, "there must be an operand");
  require_distinct_ids(in, TV_ATTR_REPLICA_GROUPS, 0, 1, in->node->op == TV_OP_ALL_REDUCE);
  TV_REQUIRE(in,
             !tv_node_integer(in->node, TV_ATTR_USE_GLOBAL_DEVICE_IDS) ||
                 tv_node_integer(in->node, TV_ATTR_CHANNEL_ID) > 0,
             "`use_global_device_ids` needs a positive channel id");
  const tv_type *type = checked_table(in, TV_ATTR_REPLICA_GROUPS)->type;
  return type->count ? type->dims[1] : TV_DYNAMIC;
}

// With a channel but without global ids, a group of replicas also spans every partition.
static int64_t count_participants(const tv_inference *in) {
  int64_t group_size = check_groups(in);
  bool spans_partitions = tv_node_integer(in->node, TV_ATTR_CHANNEL_ID) > 0 &&
                          !tv_node_integer(in->node, TV_ATTR_USE_GLOBAL_DEVICE_IDS);
  return spans_partitions ? TV_DYNAMIC : group_size;
}

// If the number of participants is unknown, the declared result must still imply an integer.
static void require_multiple(const tv_inference *in, const tv_type *whole, const tv_type *part, int axis) {
  if (whole->rank == part->rank && part->dims[axis] > 0)
    tv_divide_size(in, whole->dims[axis], part->dims[axis], "the size of one part");
}

void tv_rule_all_gather(tv_inference *in) {
  int64_t participants = count_participants(in);
  for (int i = 0; i < in->node->operands.count; i++) {
    tv_shape shape = tv_shape_of(tv_operand_type(in, i));
    int axis = tv_checked_axis(in, TV_ATTR_ALL_GATHER_DIM, shape.rank, NULL);
    if (i < in->node->results.count)
      require_multiple(in, tv_declared_type(in, i), tv_operand_type(in, i), axis);
    shape.dims[axis] = tv_multiply_sizes(in, shape.dims[axis], participants);
    tv_infer_array(in, tv_operand_type(in, i)->element, &shape);
  }
}

void tv_rule_all_reduce(tv_inference *in) {
  check_groups(in);
  tv_element element = tv_require_reducer(in, 0, 1).items[0]->type->element;
  for (int i = 0; i < in->node->operands.count; i++) {
    tv_require_same_element(in, 0, i);
    tv_infer_type(in, tv_type_with_element(in->types, tv_operand_type(in, i), element));
  }
}

void tv_rule_reduce_scatter(tv_inference *in) {
  int64_t participants = count_participants(in);
  tv_shape shape = tv_shape_of(tv_operand_type(in, 0));
  int axis = tv_checked_axis(in, TV_ATTR_SCATTER_DIMENSION, shape.rank, NULL);
  require_multiple(in, tv_operand_type(in, 0), tv_declared_type(in, 0), axis);
  shape.dims[axis] = participants == TV_DYNAMIC
                         ? TV_DYNAMIC
                         : tv_divide_size(in, shape.dims[axis], participants, "the size of a group");
  tv_infer_array(in, tv_require_reducer(in, 0, 1).items[0]->type->element, &shape);
}

void tv_rule_all_to_all(tv_inference *in) {
  int64_t parts = tv_node_integer(in->node, TV_ATTR_SPLIT_COUNT);
  tv_merge_sizes(in, check_groups(in), parts, "the size of a group and `split_count`");
  for (int i = 0; i < in->node->operands.count; i++) {
    tv_shape shape = tv_shape_of(tv_operand_type(in, i));
    int split = tv_checked_axis(in, TV_ATTR_SPLIT_DIMENSION, shape.rank, NULL);
    int joined = tv_checked_axis(in, TV_ATTR_CONCAT_DIMENSION, shape.rank, NULL);
    shape.dims[split] = tv_divide_size(in, shape.dims[split], parts, "`split_count`");
    shape.dims[joined] = tv_multiply_sizes(in, shape.dims[joined], parts);
    tv_infer_array(in, tv_operand_type(in, i)->element, &shape);
  }
}

void tv_rule_collective_broadcast(tv_inference *in) {
  check_groups(in);
  int count = in->node->operands.count;
  if (tv_node_integer(in->node, TV_ATTR_HAS_DYNAMIC_ROOT)) {
    const tv_type *roots = tv_operand_type(in, --count);
    TV_REQUIRE(in, count > 0 && roots->element == TV_I32 && roots->rank == 1 && roots->count == count,
               "the last operand must hold an i32 root for each of the others, but is %s",
               tv_name_of(in, roots));
  }
  for (int i = 0; i < count; i++)
    tv_infer_type(in, tv_operand_type(in, i));
}

void tv_rule_collective_permute(tv_inference *in) {
  const tv_type *pairs = checked_table(in, TV_ATTR_SOURCE_TARGET_PAIRS)->type;
  TV_REQUIRE(in, pairs->count == 0 || pairs->dims[1] == 2, "`source_target_pairs` must have two columns");
  for (int column = 0; column < 2; column++)
    require_distinct_ids(in, TV_ATTR_SOURCE_TARGET_PAIRS, column, 2, false);
  tv_infer_type(in, tv_operand_type(in, 0));
}

void tv_rule_process_id(tv_inference *in) {
  tv_infer_type(in, tv_scalar_type(in->types, TV_U32));
}
