// The table of partitioning rules, their helpers, and the rules for sorts, batched matrices, collectives and
// manual borders.
#include "compiler/spmd/rules/rules.h"

#include "compiler/decompose/linalg/linear_algebra.h"
#include "compiler/spmd/queries.h"

tv_node *tv_copy_for_shards(tv_partition_context *context) {
  const tv_node *node = context->node;
  tv_value **operands =
      TV_NEW_ARRAY(context->graph->arena, tv_value *, node->operands.count + node->results.count);
  tv_value **results = operands + node->operands.count;
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = context->operands[i].value;
  tv_node *copy = tv_rewrite_copy(context->rewriter, node, operands, results);
  for (int i = 0; i < node->results.count; i++) {
    tv_shard *result = &context->results[i];
    result->value = results[i];
    result->value->type = tv_shard_type(context->spmd->table, result->whole, result->sharding);
  }
  return copy;
}

void tv_partition_locally(tv_partition_context *context) {
  tv_copy_for_shards(context);
}

void tv_fill_reduced_padding(tv_partition_context *context, int operand, tv_value *filler) {
  const tv_factors *rule = context->rule;
  const tv_factor_array *array = &rule->arrays[operand];
  if (!filler)
    filler = tv_g_identity(context->graph, rule->reducer,
                           tv_scalar_type(context->graph->types, array->type->element));
  for (int use = 0; use < array->uses.count; use++)
    if (rule->factors.items[array->uses.items[use].factor].kind == TV_FACTOR_REDUCTION)
      tv_fill_padding(context->spmd, &context->operands[operand], array->uses.items[use].dim, filler);
}

tv_peers tv_reducing_peers(const tv_partition_context *context) {
  return (tv_peers){context->order,
                    tv_axes_without(&context->results[0].sharding->unreduced, &context->rule->partial_axes)};
}

// The bound keeps the arithmetic of halos within 64 bits.
tv_factor_kind tv_sliding_kind(tv_sliding sliding) {
  if (sliding.dilation == 1 && sliding.low == 0 && sliding.high == 0 && sliding.reach == 1 &&
      sliding.stride == 1)
    return TV_FACTOR_PARALLEL;
  const int64_t numbers[] = {sliding.dilation, sliding.low, sliding.high, sliding.reach, sliding.stride};
  for (int i = 0; i < TV_COUNT_OF(numbers); i++)
    if (numbers[i] < INT32_MIN || numbers[i] > INT32_MAX)
      return TV_FACTOR_REPLICATED;
  return TV_FACTOR_PERMUTATION;
}

void tv_slide_operand(tv_partition_context *context, int operand, int dim, int result_dim, tv_value *filler,
                      tv_sliding *sliding) {
  tv_shard *shard = &context->operands[operand];
  const tv_shard *result = &context->results[0];
  tv_peers peers = tv_peers_along(result, result_dim);
  if (peers.axes.count && tv_sliding_kind(*sliding) == TV_FACTOR_PERMUTATION)
    shard->value = tv_g_fetch_for_sliding(context->spmd, &peers, tv_line_of(shard, dim),
                                          result->whole->dims[result_dim], filler, sliding);
}

static void describe_sort(tv_factors *rule, const tv_node *node) {
  int rank = rule->arrays[0].type->rank;
  int64_t sorted = node->op == TV_OP_SORT ? tv_node_integer(node, TV_ATTR_DIMENSION) : rank - 1;
  for (int dim = 0; dim < rank; dim++)
    tv_share_dim(rule, dim == sorted ? TV_FACTOR_REPLICATED : TV_FACTOR_PARALLEL, dim);
}

// Batches must divide evenly, since a factorisation might never converge on padding.
static void describe_matrices(tv_factors *rule, const tv_node *node) {
  for (int dim = 0; dim < tv_matrix_batch_rank(node); dim++) {
    int factor = tv_share_dim(rule, TV_FACTOR_PARALLEL, dim);
    rule->factors.items[factor].must_divide = true;
  }
}

// In a region that is manual on only some axes, the program's own collectives work on shards too.
static void describe_collective(tv_factors *rule, const tv_node *node) {
  static const tv_integer_key dim_keys[] = {TV_ATTR_ALL_GATHER_DIM, TV_ATTR_SCATTER_DIMENSION,
                                            TV_ATTR_SPLIT_DIMENSION, TV_ATTR_CONCAT_DIMENSION};
  tv_dims dims = {0};
  for (int i = 0; i < TV_COUNT_OF(dim_keys); i++)
    if (tv_node_attribute(node, dim_keys[i]))
      tv_dims_add(&dims, tv_node_integer(node, dim_keys[i]));
  for (int dim = 0; node->operands.count == 1 && dim < rule->arrays[0].type->rank; dim++)
    if (!tv_dims_contain(&dims, dim))
      tv_share_dim(rule, TV_FACTOR_PARALLEL, dim);
}

static void describe_border(tv_factors *rule, const tv_border *border) {
  int whole = !border->is_entry, own = border->is_entry;
  rule->order = border->order;
  rule->reserved = border->manual;
  rule->partial_axes = border->outside->unreduced;
  rule->arrays[whole].is_partial = true;
  for (int dim = 0; dim < border->outside->rank; dim++) {
    int count = tv_tile_count(border->outside, dim);
    if (count > 1) {
      int manual = tv_add_dividing_factor(rule, TV_FACTOR_PARALLEL, count);
      rule->factors.items[manual].fixed = &border->outside->dims[dim];
      tv_use_factor(rule, manual, whole, dim);
    }
    int free = tv_add_factor(rule, TV_FACTOR_PARALLEL, rule->arrays[own].type->dims[dim]);
    rule->factors.items[free].must_divide = count > 1;
    tv_use_factor(rule, free, whole, dim);
    tv_use_factor(rule, free, own, dim);
  }
}

static void partition_border(tv_partition_context *context) {
  context->results[0].value = context->operands[0].value;
}

static void describe_nothing(tv_factors *rule, const tv_node *node) {
  (void)rule, (void)node;
}

static void refuse_query(tv_partition_context *context) {
  tv_refuse_node(context->graph->arena, context->node,
                 "a sharding query cannot run; replace it once PJRT_Trivet_Query_Shardings has answered");
}

#define ELEMENTWISE(...)                                                                                     \
  { tv_describe_elementwise, tv_partition_locally, .passes_through = true, __VA_ARGS__ }
#define COLLECTIVE                                                                                           \
  { describe_collective, tv_partition_locally, .passes_through = true }

static const tv_partition_rule rules[TV_OP_COUNT] = {
    [TV_OP_ADD] = ELEMENTWISE(.is_cheap = true, .linearity = TV_LINEAR_IN_ALL),
    [TV_OP_ALL_GATHER] = COLLECTIVE,
    [TV_OP_ALL_REDUCE] = COLLECTIVE,
    [TV_OP_ALL_TO_ALL] = COLLECTIVE,
    [TV_OP_BROADCAST] = {tv_describe_broadcast, tv_partition_locally, .is_cheap = true},
    [TV_OP_BROADCAST_IN_DIM] = {tv_describe_broadcast, tv_partition_locally, .is_cheap = true,
                                .linearity = TV_LINEAR_IN_EACH},
    [TV_OP_CHOLESKY] = {.describe = describe_matrices, .partition = tv_partition_locally},
    [TV_OP_COLLECTIVE_BROADCAST] = COLLECTIVE,
    [TV_OP_COLLECTIVE_PERMUTE] = COLLECTIVE,
    [TV_OP_CONCATENATE] = {tv_describe_concatenate, tv_partition_concatenate,
                           .linearity = TV_LINEAR_IN_ARRAYS},
    [TV_OP_CONSTANT] = {tv_describe_elementwise, tv_partition_constant, .is_cheap = true},
    [TV_OP_CONVERT] = ELEMENTWISE(.is_cheap = true, .linearity = TV_LINEAR_IN_EACH),
    [TV_OP_CONVOLUTION] = {.describe = tv_describe_convolution, .partition = tv_partition_convolution},
    [TV_OP_CUSTOM_CALL] = {.describe = describe_matrices, .partition = tv_partition_locally},
    [TV_OP_DOT] = {.describe = tv_describe_dot, .partition = tv_partition_dot},
    [TV_OP_DOT_GENERAL] = {tv_describe_dot, tv_partition_dot, .linearity = TV_LINEAR_IN_EACH},
    [TV_OP_DYNAMIC_SLICE] = {tv_describe_dynamic_slice, tv_partition_dynamic_slice, .passes_through = true,
                             .linearity = TV_LINEAR_IN_ARRAYS},
    [TV_OP_DYNAMIC_UPDATE_SLICE] = {tv_describe_dynamic_update, tv_partition_dynamic_update,
                                    .passes_through = true, .linearity = TV_LINEAR_IN_ARRAYS},
    [TV_OP_FFT] = {.describe = tv_describe_fft, .partition = tv_partition_fft},
    [TV_OP_GATHER] = {.describe = tv_describe_gather, .partition = tv_partition_gather},
    [TV_OP_IOTA] = {tv_describe_elementwise, tv_partition_iota, .is_cheap = true},
    [TV_OP_MANUAL_BORDER] = {describe_nothing, partition_border, .passes_through = true},
    [TV_OP_MAP] = ELEMENTWISE(.is_cheap = false),
    [TV_OP_MULTIPLY] = ELEMENTWISE(.is_cheap = true, .linearity = TV_LINEAR_IN_EACH),
    [TV_OP_NEGATE] = ELEMENTWISE(.is_cheap = true, .linearity = TV_LINEAR_IN_ALL),
    [TV_OP_PAD] = {.describe = tv_describe_pad, .partition = tv_partition_pad},
    [TV_OP_REDUCE] = {.describe = tv_describe_reduce, .partition = tv_partition_reduce},
    [TV_OP_REDUCE_SCATTER] = COLLECTIVE,
    [TV_OP_REDUCE_WINDOW] = {.describe = tv_describe_reduce_window, .partition = tv_partition_reduce_window},
    [TV_OP_RESHAPE] = {tv_describe_reshape, tv_partition_locally, .passes_through = true, .is_cheap = true,
                       .linearity = TV_LINEAR_IN_ALL, .describe_otherwise = tv_describe_flat_reshape,
                       .partition_otherwise = tv_partition_flat_reshape},
    [TV_OP_REVERSE] = {.describe = tv_describe_reverse, .partition = tv_partition_reverse},
    [TV_OP_SCATTER] = {.describe = tv_describe_scatter, .partition = tv_partition_scatter},
    [TV_OP_SELECT_AND_SCATTER] = {.describe = tv_describe_select_and_scatter,
                                  .partition = tv_partition_locally},
    [TV_OP_SHARDING_CONSTRAINT] = ELEMENTWISE(.is_cheap = true),
    [TV_OP_SLICE] = {tv_describe_slice, tv_partition_slice, .is_cheap = true,
                     .linearity = TV_LINEAR_IN_ARRAYS},
    [TV_OP_SORT] = {.describe = describe_sort, .partition = tv_partition_locally},
    [TV_OP_SUBTRACT] = ELEMENTWISE(.is_cheap = true, .linearity = TV_LINEAR_IN_ALL),
    [TV_OP_TOP_K] = {.describe = describe_sort, .partition = tv_partition_locally},
    [TV_OP_TRANSPOSE] = {tv_describe_transpose, tv_partition_locally, .passes_through = true,
                         .is_cheap = true, .linearity = TV_LINEAR_IN_ALL},
    [TV_OP_TRIANGULAR_SOLVE] = {.describe = describe_matrices, .partition = tv_partition_locally},
};

tv_partition_rule tv_partition_rule_of(const tv_node *node) {
  if (tv_is_sharding_query(node))
    return (tv_partition_rule){.describe = tv_describe_query, .partition = refuse_query};
  if (rules[node->op].describe)
    return rules[node->op];
  if (tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE)
    return (tv_partition_rule)ELEMENTWISE(.is_cheap = true);
  return (tv_partition_rule){.describe = describe_nothing, .partition = tv_partition_locally};
}

tv_factors *tv_factors_of(const tv_sharding_annotations *annotations, const tv_node *node) {
  tv_factors *rule = tv_factors_create(annotations->reader.table->arena, node->operands, node->results);
  if (node->op == TV_OP_MANUAL_BORDER)
    describe_border(rule, tv_border_of(annotations, node));
  tv_partition_rule_of(node).describe(rule, node);
  // Results that are reduced later need a zero, which one format lacks.
  bool has_zero = node->results.count == 0 || tv_result(node, 0)->type->element != TV_F8E8M0FNU;
  for (int i = 0; !has_zero && i < rule->factors.count; i++)
    if (rule->factors.items[i].kind == TV_FACTOR_REDUCTION)
      rule->factors.items[i].kind = TV_FACTOR_REPLICATED;
  return rule;
}

tv_factors *tv_other_factors_of(tv_arena *arena, const tv_node *node) {
  tv_factors *rule = tv_factors_create(arena, node->operands, node->results);
  rules[node->op].describe_otherwise(rule, node);
  return rule;
}
