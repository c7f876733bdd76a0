// Partitions convolutions and pooling, by halo exchange. For a window of 3 with padding 1, on two partitions:
//
//   conv(x: [8], w, pad = 1)   =>   conv(concatenate(left halo: [1], x: [4], right halo: [1]), w, pad = 0)
#include "compiler/decompose/expand_to_core.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/spmd/rules/rules.h"

enum { INPUT, KERNEL, OUTPUT };

// The attributes that say how an op slides, each with an item for each dimension that it slides along.
typedef struct {
  tv_integers_key dilations, window_dilations;
} sliding_keys;

static const sliding_keys convolution_keys = {TV_ATTR_LHS_DILATION, TV_ATTR_RHS_DILATION};
static const sliding_keys pooling_keys = {TV_ATTR_BASE_DILATIONS, TV_ATTR_WINDOW_DILATIONS};

static tv_sliding sliding_of(const tv_node *node, const sliding_keys *keys, int index,
                             int64_t window_length) {
  const int64_t *padding = tv_node_integers(node, TV_ATTR_PADDING).items + 2 * (ptrdiff_t)index;
  return (tv_sliding){tv_node_integers(node, keys->dilations).items[index], padding[0], padding[1],
                      (window_length - 1) * tv_node_integers(node, keys->window_dilations).items[index] + 1,
                      tv_node_integers(node, TV_ATTR_WINDOW_STRIDES).items[index]};
}

static void set_item(tv_graph_builder *graph, tv_node *node, tv_integers_key key, int index, int64_t item) {
  tv_integers old = tv_node_integers(node, key);
  int64_t *items = TV_COPY_ARRAY(graph->arena, int64_t, old.items, old.count);
  items[index] = item;
  tv_node_set(graph->arena, node, key, tv_integers_attribute(graph->arena, items, old.count));
}

static void set_slidings(tv_graph_builder *graph, tv_node *node, const sliding_keys *keys,
                         const tv_sliding *slidings, int count) {
  for (int i = 0; i < count; i++) {
    set_item(graph, node, keys->dilations, i, slidings[i].dilation);
    set_item(graph, node, TV_ATTR_PADDING, 2 * i, slidings[i].low);
    set_item(graph, node, TV_ATTR_PADDING, 2 * i + 1, slidings[i].high);
  }
}

typedef struct {
  int dims[3]; // of the input, the kernel and the output
  tv_sliding sliding;
  // The kernel is the long one, as in a kernel's gradient, so it is split with the input and summed over.
  bool is_summed;
} spatial_dim;

static spatial_dim spatial_dim_of(const tv_node *node, int index) {
  spatial_dim spatial = {
      .dims = {(int)tv_node_integers(node, TV_ATTR_INPUT_SPATIAL_DIMENSIONS).items[index],
               (int)tv_node_integers(node, TV_ATTR_KERNEL_SPATIAL_DIMENSIONS).items[index],
               (int)tv_node_integers(node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS).items[index]}};
  int64_t taps = tv_operand(node, KERNEL)->type->dims[spatial.dims[KERNEL]];
  spatial.sliding = sliding_of(node, &convolution_keys, index, taps);
  spatial.is_summed = taps > tv_result(node, 0)->type->dims[spatial.dims[OUTPUT]] &&
                      spatial.sliding.dilation == 1 &&
                      !tv_node_integers(node, TV_ATTR_WINDOW_REVERSAL).items[index];
  return spatial;
}

static void use_named_dim(tv_factors *rule, const tv_node *node, int factor, int array, tv_integer_key key) {
  tv_use_factor(rule, factor, array, tv_node_integer(node, key));
}

static int add_factor_in_groups(tv_factors *rule, tv_factor_kind kind, int64_t size, int64_t group_count) {
  return group_count > 1 ? tv_add_dividing_factor(rule, kind, size) : tv_add_factor(rule, kind, size);
}

static void describe_channels(tv_factors *rule, const tv_node *node) {
  const int64_t *kernel = rule->arrays[KERNEL].type->dims, *output = rule->arrays[OUTPUT].type->dims;
  int64_t feature_groups = tv_node_integer(node, TV_ATTR_FEATURE_GROUP_COUNT),
          batch_groups = tv_node_integer(node, TV_ATTR_BATCH_GROUP_COUNT);
  int64_t group_count = feature_groups * batch_groups;
  int groups = tv_add_dividing_factor(rule, TV_FACTOR_PARALLEL, group_count);
  use_named_dim(rule, node, groups, INPUT,
                batch_groups > 1 ? TV_ATTR_INPUT_BATCH_DIMENSION : TV_ATTR_INPUT_FEATURE_DIMENSION);
  use_named_dim(rule, node, groups, KERNEL, TV_ATTR_KERNEL_OUTPUT_FEATURE_DIMENSION);
  use_named_dim(rule, node, groups, OUTPUT, TV_ATTR_OUTPUT_FEATURE_DIMENSION);

  int batch = add_factor_in_groups(
      rule, TV_FACTOR_PARALLEL, output[tv_node_integer(node, TV_ATTR_OUTPUT_BATCH_DIMENSION)], batch_groups);
  use_named_dim(rule, node, batch, INPUT, TV_ATTR_INPUT_BATCH_DIMENSION);
  use_named_dim(rule, node, batch, OUTPUT, TV_ATTR_OUTPUT_BATCH_DIMENSION);
  int outputs = add_factor_in_groups(
      rule, TV_FACTOR_PARALLEL, output[tv_node_integer(node, TV_ATTR_OUTPUT_FEATURE_DIMENSION)] / group_count,
      group_count);
  use_named_dim(rule, node, outputs, KERNEL, TV_ATTR_KERNEL_OUTPUT_FEATURE_DIMENSION);
  use_named_dim(rule, node, outputs, OUTPUT, TV_ATTR_OUTPUT_FEATURE_DIMENSION);
  int inputs = add_factor_in_groups(rule, TV_FACTOR_REDUCTION,
                                    kernel[tv_node_integer(node, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION)],
                                    feature_groups);
  use_named_dim(rule, node, inputs, INPUT, TV_ATTR_INPUT_FEATURE_DIMENSION);
  use_named_dim(rule, node, inputs, KERNEL, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION);
}

void tv_describe_convolution(tv_factors *rule, const tv_node *node) {
  if (rule->arrays[INPUT].type->count == 0 || rule->arrays[KERNEL].type->count == 0)
    return;
  describe_channels(rule, node);
  for (int i = 0; i < rule->arrays[INPUT].type->rank - 2; i++) {
    spatial_dim spatial = spatial_dim_of(node, i);
    int partner = spatial.is_summed ? KERNEL : OUTPUT;
    int64_t size = rule->arrays[partner].type->dims[spatial.dims[partner]];
    tv_factor_kind kind = tv_sliding_kind(spatial.sliding);
    int factor = spatial.is_summed && kind != TV_FACTOR_REPLICATED
                     ? tv_add_dividing_factor(rule, TV_FACTOR_REDUCTION, size)
                     : tv_add_factor(rule, kind, size);
    tv_use_factor(rule, factor, INPUT, spatial.dims[INPUT]);
    tv_use_factor(rule, factor, partner, spatial.dims[partner]);
  }
}

// Fetches the part of the input that this partition's shard of the kernel reads.
static void fetch_for_taps(tv_partition_context *context, int index, spatial_dim *spatial, tv_value *zero) {
  tv_shard *input = &context->operands[INPUT], *kernel = &context->operands[KERNEL];
  tv_peers peers = tv_peers_along(kernel, spatial->dims[KERNEL]);
  if (!peers.axes.count)
    return;
  int64_t taps = kernel->value->type->dims[spatial->dims[KERNEL]];
  int64_t spread = tv_node_integers(context->node, TV_ATTR_RHS_DILATION).items[index];
  int64_t outputs = context->results[0].whole->dims[spatial->dims[OUTPUT]];
  tv_windows windows = {-spatial->sliding.low,
                        taps * spread,
                        (taps - 1) * spread + (outputs - 1) * spatial->sliding.stride + 1,
                        0,
                        INT64_MAX,
                        zero};
  input->value = tv_g_fetch_windows(context->spmd, &peers, tv_line_of(input, spatial->dims[INPUT]), &windows);
  spatial->sliding.low = spatial->sliding.high = 0;
}

void tv_partition_convolution(tv_partition_context *context) {
  tv_graph_builder *graph = context->graph;
  const tv_node *node = context->node;
  const tv_shard *input = &context->operands[INPUT], *kernel = &context->operands[KERNEL];
  tv_value *zero = tv_g_splat_bits(graph, tv_scalar_type(graph->types, input->whole->element), 0);
  tv_fill_reduced_padding(context, INPUT, zero);
  tv_fill_reduced_padding(context, KERNEL, NULL);
  int count = input->whole->rank - 2;
  tv_sliding *slidings = TV_NEW_ARRAY(graph->arena, tv_sliding, count);
  for (int i = 0; i < count; i++) {
    spatial_dim spatial = spatial_dim_of(node, i);
    if (spatial.is_summed)
      fetch_for_taps(context, i, &spatial, zero);
    else
      tv_slide_operand(context, INPUT, spatial.dims[INPUT], spatial.dims[OUTPUT], zero, &spatial.sliding);
    slidings[i] = spatial.sliding;
  }
  tv_node *copy = tv_copy_for_shards(context);
  set_slidings(graph, copy, &convolution_keys, slidings, count);
  int64_t features = input->value->type->dims[tv_node_integer(node, TV_ATTR_INPUT_FEATURE_DIMENSION)];
  int64_t batch = input->value->type->dims[tv_node_integer(node, TV_ATTR_INPUT_BATCH_DIMENSION)];
  if (input->whole->count && kernel->whole->count) {
    tv_g_set_integer(
        graph, copy, TV_ATTR_FEATURE_GROUP_COUNT,
        features / kernel->value->type->dims[tv_node_integer(node, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION)]);
    tv_g_set_integer(
        graph, copy, TV_ATTR_BATCH_GROUP_COUNT,
        batch / context->results[0].value->type->dims[tv_node_integer(node, TV_ATTR_OUTPUT_BATCH_DIMENSION)]);
  }
}

static tv_sliding pooling_along(const tv_node *node, int dim) {
  return sliding_of(node, &pooling_keys, dim, tv_node_integers(node, TV_ATTR_WINDOW_DIMENSIONS).items[dim]);
}

static bool is_plain_scan(const tv_node *node, int dim, tv_op *out_op) {
  return tv_scan_axis_of(node) == dim && tv_match_reducer(node->regions.items[0], out_op) &&
         tv_is_identity_of(*out_op, tv_operand(node, 1)) &&
         tv_operand(node, 0)->type == tv_result(node, 0)->type;
}

// Another scan would need the whole line as its halo, and would then no longer look like one.
void tv_describe_reduce_window(tv_factors *rule, const tv_node *node) {
  tv_op op;
  for (int dim = 0; dim < rule->arrays[0].type->rank; dim++) {
    bool is_other_scan = tv_scan_axis_of(node) == dim && !is_plain_scan(node, dim, &op);
    tv_share_dim(rule, is_other_scan ? TV_FACTOR_REPLICATED : tv_sliding_kind(pooling_along(node, dim)), dim);
  }
}

// Each partition scans its shard, and combines that with the totals of the shards before it.
static void partition_scan(tv_partition_context *context, int dim, tv_op op) {
  tv_graph_builder *graph = context->graph;
  tv_shard *input = &context->operands[0], *result = &context->results[0];
  tv_value *identity = context->operands[1].value;
  tv_peers peers = tv_peers_along(input, dim);
  bool is_reverse = pooling_along(context->node, dim).high > 0;
  tv_fill_padding(context->spmd, input, dim, identity);
  tv_copy_for_shards(context);

  tv_dims dims = tv_dims_of(result->value->type), axes = {0};
  for (int axis = 0; axis < dims.count; axis++)
    tv_dims_add(&axes, axis);
  tv_value *total = tv_g_slice(graph, result->value, dim, is_reverse ? 0 : dims.items[dim] - 1, 1, 1);
  tv_value *totals = tv_g_all_gather(context->spmd, &peers, total, dim);
  tv_value *first_index = tv_g_offset(context->spmd, &peers, 0, -1);
  int count = tv_axes_size(&peers.axes);
  totals = tv_g_keep_range(graph, totals, identity, dim, first_index, is_reverse ? 1 : -count,
                           is_reverse ? count : 0);
  // In sequence, so that a shard's carry rounds as the last result of the shard before it did.
  tv_node *carries = tv_g_scan(graph, (tv_value *[]){totals, identity}, 2, dim, is_reverse,
                               tv_g_reducer(graph, op, totals->type->element));
  tv_g_set_integer(graph, carries, TV_ATTR_IS_SEQUENTIAL, true);
  tv_value *carry = tv_g_slice(graph, tv_result(carries, 0), dim, is_reverse ? 0 : count - 1, 1, 1);
  carry = tv_g_broadcast(graph, carry, &dims, &axes);
  result->value = tv_g_binary(graph, op, carry, result->value);
}

void tv_partition_reduce_window(tv_partition_context *context) {
  const tv_node *node = context->node;
  int rank = tv_operand(node, 0)->type->rank, count = node->results.count;
  tv_sliding *slidings = TV_NEW_ARRAY(context->graph->arena, tv_sliding, rank);
  for (int dim = 0; dim < rank; dim++) {
    tv_op op;
    if (context->results[0].sharding->dims[dim].count && is_plain_scan(node, dim, &op)) {
      partition_scan(context, dim, op);
      return;
    }
    for (int i = 0; i < count; i++) {
      slidings[dim] = pooling_along(node, dim);
      tv_slide_operand(context, i, dim, dim, context->operands[count + i].value, &slidings[dim]);
    }
  }
  set_slidings(context->graph, tv_copy_for_shards(context), &pooling_keys, slidings, rank);
}

// Windows that tile a dimension without overlap need no communication.
void tv_describe_select_and_scatter(tv_factors *rule, const tv_node *node) {
  const tv_type *input = tv_operand(node, 0)->type, *source = tv_operand(node, 1)->type;
  const int64_t *padding = tv_node_integers(node, TV_ATTR_PADDING).items;
  for (int dim = 0; dim < input->rank; dim++, padding += 2) {
    int64_t stride = tv_node_integers(node, TV_ATTR_WINDOW_STRIDES).items[dim];
    bool tiles = tv_node_integers(node, TV_ATTR_WINDOW_DIMENSIONS).items[dim] <= stride && !padding[0] &&
                 !padding[1] && input->dims[dim] % stride == 0 &&
                 input->dims[dim] / stride == source->dims[dim];
    int factor = tv_share_dim(rule, tiles ? TV_FACTOR_PARALLEL : TV_FACTOR_REPLICATED, dim);
    if (tiles && stride > 1)
      rule->factors.items[factor] =
          (tv_factor){.kind = source->dims[dim] > 1 ? TV_FACTOR_PARALLEL : TV_FACTOR_REPLICATED,
                      .size = source->dims[dim],
                      .must_divide = true};
  }
}
