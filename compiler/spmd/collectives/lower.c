// Lowers StableHLO's collectives to the runtime's, which move chunks of arrays and may support a few
// reductions. Any other reduction becomes data movement and a kernel, and chunks that are too finely
// interleaved are transposed first:
//
//   all_reduce(x, add)   =>   trivet.collective[all-reduce, add](x)
//   all_reduce(x, f)     =>   collective[all-gather](f across the rows of collective[all-to-all](x))
#include "base/integers.h"
#include "compiler/cost/collectives.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/spmd/collectives/groups.h"
#include "compiler/spmd/collectives/passes.h"
#include "compiler/spmd/shard.h"

#include <inttypes.h>

enum { NO_AXIS = -1 };

typedef struct {
  const tv_grid *grid;
  tv_block *entry;
  tv_value *participant;
  int channel_count;
} pass_state;

// One collective.
typedef struct {
  tv_rewriter *rewriter;
  tv_graph_builder *graph;
  pass_state *pass;
  const tv_node *node;
  tv_grouping grouping;
  int size; // of its largest group
  bool has_known_reducer;
  tv_op reducer;
} lowering;

#define REFUSE(job, ...)                                                                                     \
  tv_arena_escape((job)->graph->arena, tv_node_error((job)->node, TV_INVALID_ARGUMENT, __VA_ARGS__))

bool tv_match_collective_reducer(const tv_node *node, tv_op *out_op) {
  const tv_block *body = node->regions.items[0];
  if (!tv_is_complex(body->results.items[0]->type->element))
    return tv_match_reducer(body, out_op);
  *out_op = TV_OP_ADD;
  const tv_node *step = tv_combiner_node(body);
  return step && step->op == TV_OP_ADD;
}

// Computed once, outside all loops.
static tv_value *participant_id(const tv_graph_builder *graph, pass_state *pass) {
  if (!pass->participant) {
    tv_graph_builder entry = *graph;
    entry.block = pass->entry;
    tv_node *call = tv_g_node(&entry, TV_OP_PARTICIPANT_ID, NULL, 0);
    pass->participant = tv_g_result(&entry, call, tv_scalar_type(graph->types, TV_U32));
  }
  return pass->participant;
}

static tv_value *lower_id(tv_graph_builder *graph, pass_state *pass, bool is_of_replica) {
  const tv_type *type = tv_scalar_type(graph->types, TV_U32);
  int count = is_of_replica ? pass->grid->replica_count : pass->grid->partition_count;
  if (count == 1)
    return tv_g_splat_bits(graph, type, 0);
  tv_value *participant = participant_id(graph, pass);
  if (count == pass->grid->replica_count * pass->grid->partition_count)
    return participant;
  return tv_g_binary(graph, is_of_replica ? TV_OP_DIVIDE : TV_OP_REMAINDER, participant,
                     tv_g_splat(graph, type, pass->grid->partition_count));
}

static tv_collective as_kind(const lowering *job, tv_collective_kind kind) {
  tv_collective collective = job->grouping.collective;
  collective.kind = kind;
  return collective;
}

static tv_node *add_call(const lowering *job, tv_collective collective, tv_value *const *operands,
                         int count) {
  tv_graph_builder *graph = job->graph;
  collective.channel = job->pass->channel_count++;
  tv_attribute *parameters = TV_NEW(graph->arena, tv_attribute);
  *parameters =
      (tv_attribute){TV_ATTRIBUTE_INTEGERS, .integers = tv_encode_collective(graph->arena, &collective)};
  tv_node *call = tv_g_node(graph, TV_OP_COLLECTIVE, operands, count);
  tv_node_set(graph->arena, call, TV_ATTR_PARAMETERS, parameters);
  return call;
}

// The number of contiguous runs in each participant's chunk, when an array is split along an axis.
static int64_t count_runs(const tv_type *type, int axis) {
  return axis == NO_AXIS ? 1 : tv_split_around(type, axis).before;
}

static bool can_stride(const lowering *job, const tv_type *type, int64_t runs) {
  return runs == 1 || (job->pass->grid->support.can_stride &&
                       tv_type_bytes(type) / runs / job->size >= TV_MIN_EXCHANGED_RUN_BYTES);
}

static tv_value *swap_leading(tv_graph_builder *graph, tv_value *value, int64_t first, int64_t second) {
  value = tv_g_reshape(graph, value, TV_DIMS(first, second, value->type->count / first / second));
  return tv_g_transpose(graph, value, TV_DIMS(1, 0, 2));
}

// The operand has its parts along `split_axis`, and the result along `joined_axis`.
static tv_value *exchange(const lowering *job, tv_collective_kind kind, tv_value *operand, int split_axis,
                          const tv_type *type, int joined_axis) {
  tv_graph_builder *graph = job->graph;
  tv_collective collective = as_kind(job, kind);
  int64_t operand_runs = count_runs(operand->type, split_axis), result_runs = count_runs(type, joined_axis);
  if (can_stride(job, operand->type, operand_runs))
    collective.operand_runs = operand_runs;
  else
    operand = swap_leading(graph, operand, operand_runs, job->size);
  if (can_stride(job, type, result_runs))
    collective.result_runs = result_runs;
  tv_value *result = tv_g_result(graph, add_call(job, collective, &operand, 1), type);
  if (collective.result_runs == result_runs)
    return result;
  return reshape_as(graph, swap_leading(graph, result, job->size, result_runs), type);
}

// A matrix with a row from each participant.
static tv_value *collect_rows(const lowering *job, tv_collective_kind kind, tv_value *operand,
                              int split_axis) {
  int64_t length = operand->type->count / (split_axis == NO_AXIS ? 1 : job->size);
  return exchange(job, kind, operand, split_axis,
                  tv_g_type(job->graph, operand->type->element, TV_DIMS(job->size, length)), 0);
}

static tv_reducer runtime_reducer(tv_op op) {
  static const tv_reducer reducers[TV_OP_COUNT] = {
      [TV_OP_ADD] = TV_REDUCER_ADD,         [TV_OP_MULTIPLY] = TV_REDUCER_MULTIPLY,
      [TV_OP_MINIMUM] = TV_REDUCER_MINIMUM, [TV_OP_MAXIMUM] = TV_REDUCER_MAXIMUM,
      [TV_OP_AND] = TV_REDUCER_AND,         [TV_OP_OR] = TV_REDUCER_OR,
      [TV_OP_XOR] = TV_REDUCER_XOR};
  return reducers[op];
}

static tv_value *apply_reducer(const lowering *job, tv_value *left, tv_value *right) {
  tv_graph_builder *graph = job->graph;
  if (job->has_known_reducer)
    return tv_g_binary(graph, job->reducer, left, right);
  tv_block *region = tv_rewrite_region(job->rewriter, job->node->regions.items[0]);
  tv_value *operands[] = {left, right};
  tv_dims dims = tv_dims_of(left->type);
  if (tv_is_complex(left->type->element))
    return tv_g_apply(graph, region, operands, &dims)[0];
  tv_node *map = tv_g_node(graph, TV_OP_MAP, operands, 2);
  TV_PUSH(graph->arena, &map->regions, region);
  tv_g_set_integers(graph, map, TV_ATTR_DIMENSIONS, TV_DIMS(0, 1));
  return tv_g_result(graph, map, left->type);
}

// One level of a tree reduction, so that a large group needs little code.
static tv_value *halve_rows(const lowering *job, tv_value *rows) {
  tv_graph_builder *graph = job->graph;
  int64_t count = rows->type->dims[0];
  tv_value *pairs = apply_reducer(job, tv_g_slice(graph, rows, 0, 0, count / 2, 2),
                                  tv_g_slice(graph, rows, 0, 1, count / 2, 2));
  if (count % 2 == 0)
    return pairs;
  return tv_g_concatenate(graph, (tv_value *[]){pairs, tv_g_slice(graph, rows, 0, count - 1, 1, 1)}, 2, 0);
}

// An i32: this participant's entry in one of the collective's tables.
static tv_value *own_item(const lowering *job, const int64_t *table) {
  tv_graph_builder *graph = job->graph;
  const tv_collective *collective = &job->grouping.collective;
  tv_dims dims = {1, {collective->participant_count}};
  tv_value *items = tv_g_constant(graph, (tv_tensor){tv_g_type(graph, TV_I64, &dims), table, false});
  tv_value *is_own = tv_g_compare(graph, "EQ", tv_g_iota(graph, tv_g_type(graph, TV_U32, &dims), 0),
                                  tv_g_broadcast(graph, participant_id(graph, job->pass), &dims, NULL));
  items = tv_g_convert(graph, items, TV_I32);
  items = tv_g_select(graph, is_own, items, tv_g_splat_bits(graph, items->type, 0));
  return tv_g_reduce(graph, TV_OP_ADD, items, NULL, TV_DIMS(0));
}

// Reduces a matrix to one row, in the order of the ranks. Smaller groups leave the last rows out.
static tv_value *fold_rows(const lowering *job, tv_value *rows) {
  tv_graph_builder *graph = job->graph;
  tv_element element = rows->type->element;
  if (job->has_known_reducer && tv_is_narrow_float(element))
    rows = tv_g_convert(graph, rows, TV_F32);
  tv_value *size =
      job->grouping.smallest < job->size ? own_item(job, job->grouping.collective.group_sizes) : NULL;
  while (!size && rows->type->dims[0] > TV_MAX_FOLDED_OPERANDS)
    rows = halve_rows(job, rows);
  tv_value *total = tv_g_slice(graph, rows, 0, 0, 1, 1);
  tv_dims dims = tv_dims_of(total->type);
  for (int rank = 1; rank < rows->type->dims[0]; rank++) {
    tv_value *next = apply_reducer(job, total, tv_g_slice(graph, rows, 0, rank, 1, 1));
    if (size && rank >= job->grouping.smallest) {
      tv_value *is_there = tv_g_compare(graph, "GT", size, tv_g_splat(graph, size->type, rank));
      next = tv_g_select(graph, tv_g_broadcast(graph, is_there, &dims, NULL), next, total);
    }
    total = next;
  }
  return tv_g_convert(graph, total, element);
}

// Each element is reduced by one participant only, unless all are sure to get the same bits.
static tv_value *all_reduce_with_kernels(const lowering *job, tv_value *line) {
  tv_graph_builder *graph = job->graph;
  tv_element element = line->type->element;
  int64_t count = line->type->count, padded = tv_round_up(count, job->size);
  if (job->grouping.smallest < job->size ||
      (job->has_known_reducer && tv_type_bytes(line->type) <= TV_MAX_GATHERED_REDUCTION_BYTES / job->size))
    return tv_g_reshape(graph, fold_rows(job, collect_rows(job, TV_ALL_GATHER, line, NO_AXIS)),
                        TV_DIMS(count));
  if (padded > count)
    line = tv_g_pad(graph, line, tv_g_splat_bits(graph, tv_scalar_type(graph->types, element), 0), TV_DIMS(0),
                    TV_DIMS(padded - count), NULL);
  tv_value *share = fold_rows(job, collect_rows(job, TV_ALL_TO_ALL, line, 0));
  return exchange(job, TV_ALL_GATHER, share, NO_AXIS, line->type, 0);
}

static bool runtime_reduces(const lowering *job, tv_element element) {
  return job->pass->grid->support.can_reduce && job->has_known_reducer &&
         tv_can_reduce(job->grouping.collective.reducer, tv_real_element(element));
}

// Replaces each of `arrays`, none of which is empty.
static void all_reduce(const lowering *job, tv_value **arrays, int count) {
  tv_graph_builder *graph = job->graph;
  if (runtime_reduces(job, arrays[0]->type->element)) {
    tv_node *call = add_call(job, job->grouping.collective, arrays, count);
    tv_g_set_integer(graph, call, TV_ATTR_MAY_WORK_IN_PLACE, true);
    for (int i = 0; i < count; i++)
      arrays[i] = tv_g_result(graph, call, arrays[i]->type);
    return;
  }
  tv_value **lines = TV_NEW_ARRAY(graph->arena, tv_value *, count);
  for (int i = 0; i < count; i++)
    lines[i] = tv_g_reshape(graph, arrays[i], TV_DIMS(arrays[i]->type->count));
  tv_value *totals =
      all_reduce_with_kernels(job, count > 1 ? tv_g_concatenate(graph, lines, count, 0) : lines[0]);
  for (int64_t i = 0, start = 0; i < count; start += arrays[i++]->type->count)
    arrays[i] =
        reshape_as(graph, tv_g_slice(graph, totals, 0, start, arrays[i]->type->count, 1), arrays[i]->type);
}

static void lower_all_reduce(const lowering *job, tv_value **operands, tv_value **results) {
  tv_values arrays = {0};
  for (int i = 0; i < job->node->results.count; i++) {
    results[i] = tv_g_convert(job->graph, operands[i], tv_result(job->node, i)->type->element);
    if (job->size > 1 && results[i]->type->count > 0)
      TV_PUSH(job->graph->arena, &arrays, results[i]);
  }
  if (!arrays.count)
    return;
  all_reduce(job, arrays.items, arrays.count);
  for (int i = 0, next = 0; i < job->node->results.count; i++)
    if (results[i]->type->count > 0)
      results[i] = arrays.items[next++];
}

// The type rules cannot know how large a group is that spans all devices.
static void check_parts(const lowering *job, const tv_type *whole, const tv_type *part, int axis) {
  if (whole->dims[axis] % job->size != 0 || whole->dims[axis] / job->size != part->dims[axis])
    REFUSE(job, "its groups have %d member%s, but axis %d of %s is not %d times that of %s", job->size,
           job->size == 1 ? "" : "s", axis, tv_type_name(job->graph->arena, whole), job->size,
           tv_type_name(job->graph->arena, part));
}

static tv_value *lower_all_gather(const lowering *job, tv_value *operand, const tv_type *type) {
  int axis = (int)tv_node_integer(job->node, TV_ATTR_ALL_GATHER_DIM);
  check_parts(job, type, operand->type, axis);
  return job->size == 1 ? operand : exchange(job, TV_ALL_GATHER, operand, NO_AXIS, type, axis);
}

static tv_value *lower_reduce_scatter(const lowering *job, tv_value *operand, const tv_type *type) {
  int axis = (int)tv_node_integer(job->node, TV_ATTR_SCATTER_DIMENSION);
  check_parts(job, operand->type, type, axis);
  operand = tv_g_convert(job->graph, operand, type->element);
  if (job->size == 1)
    return operand;
  if (runtime_reduces(job, type->element))
    return exchange(job, TV_REDUCE_SCATTER, operand, axis, type, NO_AXIS);
  return reshape_as(job->graph, fold_rows(job, collect_rows(job, TV_ALL_TO_ALL, operand, axis)), type);
}

static tv_value *lower_all_to_all(const lowering *job, tv_value *operand, const tv_type *type) {
  int64_t split_count = tv_node_integer(job->node, TV_ATTR_SPLIT_COUNT);
  if (split_count != job->size)
    REFUSE(job, "`split_count` is %" PRId64 ", but the size of its groups is %d", split_count, job->size);
  if (job->size == 1)
    return operand;
  return exchange(job, TV_ALL_TO_ALL, operand, (int)tv_node_integer(job->node, TV_ATTR_SPLIT_DIMENSION), type,
                  (int)tv_node_integer(job->node, TV_ATTR_CONCAT_DIMENSION));
}

static tv_value *lower_permute(const lowering *job, tv_value *operand) {
  const tv_collective *collective = &job->grouping.collective;
  int receiver_count = 0;
  for (int participant = 0; participant < collective->participant_count; participant++)
    receiver_count += collective->sources[participant] >= 0;
  if (receiver_count == 0)
    return tv_g_splat_bits(job->graph, operand->type, 0);
  if (receiver_count == collective->participant_count && job->size == 1)
    return operand;
  return exchange(job, collective->kind, operand, NO_AXIS, operand->type, NO_AXIS);
}

// An all-gather and a dynamic slice, since a plan's sources are fixed.
static tv_value *broadcast_from_root(const lowering *job, tv_value *operand, tv_value *roots, int index) {
  tv_graph_builder *graph = job->graph;
  const tv_collective *collective = &job->grouping.collective;
  const tv_type *type = operand->type;
  if (job->size > 1 && type->count) {
    tv_value *root = tv_g_reshape(graph, tv_g_slice(graph, roots, 0, index, 1, 1), &(tv_dims){0});
    tv_value *rows = collect_rows(job, TV_ALL_GATHER, operand, NO_AXIS);
    operand = reshape_as(graph, tv_g_slice_at(graph, rows, 0, tv_g_convert(graph, root, TV_I64), 1), type);
  }
  if (job->grouping.smallest > 1)
    return operand;
  tv_value *is_listed = is(graph, own_item(job, collective->sources), "GE", 0);
  return tv_g_select(graph, spread(graph, is_listed, type), operand, tv_g_splat_bits(graph, type, 0));
}

// The operands are the rows, the start of the result, and then lists: where the slices start, their sizes,
// where they go, and the sizes that arrive, which the senders know too.
static void check_ragged(const lowering *job, tv_value **operands) {
  const tv_node *node = job->node;
  bool fits =
      node->operands.count == 6 && node->results.count == 1 && tv_result(node, 0)->type == operands[1]->type;
  const tv_type *rows = fits ? operands[0]->type : NULL, *start = fits ? operands[1]->type : NULL;
  fits = fits && rows->element == start->element && rows->rank == start->rank && rows->rank > 0;
  for (int axis = 1; fits && axis < rows->rank; axis++)
    fits = rows->dims[axis] == start->dims[axis];
  for (int i = 2; fits && i < 6; i++)
    fits = tv_is_integer(operands[i]->type->element) && operands[i]->type->rank == 1 &&
           operands[i]->type->count == operands[2]->type->count && operands[i]->type->count % job->size == 0;
  if (!fits)
    REFUSE(job,
           "ragged_all_to_all takes two arrays with rows of one type, and four lists of integers whose one "
           "length is a multiple of the groups' size, %d",
           job->size);
}

static tv_value *lower_ragged(const lowering *job, tv_value **operands) {
  tv_graph_builder *graph = job->graph;
  check_ragged(job, operands);
  int64_t slice_count = operands[2]->type->count / job->size;
  if (!slice_count || !operands[0]->type->count || !operands[1]->type->count)
    return operands[1];
  tv_value *planes[3];
  for (int i = 0; i < TV_COUNT_OF(planes); i++)
    planes[i] =
        tv_g_reshape(graph, tv_g_convert(graph, operands[2 + i], TV_I64), TV_DIMS(1, job->size, slice_count));
  tv_value *arrays[] = {operands[0], operands[1], tv_g_concatenate(graph, planes, TV_COUNT_OF(planes), 0)};
  return tv_g_result(graph, add_call(job, job->grouping.collective, arrays, TV_COUNT_OF(arrays)),
                     operands[1]->type);
}

static tv_value *lower_array(const lowering *job, tv_value *operand, const tv_type *type) {
  if (type->count == 0)
    return tv_g_splat_bits(job->graph, type, 0);
  switch (job->node->op) {
  case TV_OP_ALL_GATHER:
    return lower_all_gather(job, operand, type);
  case TV_OP_REDUCE_SCATTER:
    return lower_reduce_scatter(job, operand, type);
  case TV_OP_ALL_TO_ALL:
    return lower_all_to_all(job, operand, type);
  default:
    return lower_permute(job, operand);
  }
}

static bool is_id(const tv_node *node) {
  return node->op == TV_OP_PARTITION_ID || node->op == TV_OP_REPLICA_ID;
}

static bool lower_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  pass_state *pass = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  pass->entry = pass->entry ? pass->entry : graph->block;
  if (is_id(node))
    results[0] = lower_id(graph, pass, node->op == TV_OP_REPLICA_ID);
  if (!tv_is_collective(node))
    return is_id(node);

  lowering job = {.rewriter = rewriter, .graph = graph, .pass = pass, .node = node};
  job.grouping = tv_find_groups(graph->arena, node, pass->grid->replica_count, pass->grid->partition_count);
  job.size = job.grouping.largest;
  job.has_known_reducer = node->regions.count && tv_match_collective_reducer(node, &job.reducer);
  if (job.has_known_reducer)
    job.grouping.collective.reducer = runtime_reducer(job.reducer);
  if (node->op == TV_OP_ALL_REDUCE)
    lower_all_reduce(&job, operands, results);
  else if (node->op == TV_OP_CUSTOM_CALL)
    results[0] = lower_ragged(&job, operands);
  else if (node->op == TV_OP_COLLECTIVE_BROADCAST && tv_node_integer(node, TV_ATTR_HAS_DYNAMIC_ROOT))
    for (int i = 0; i < node->results.count; i++)
      results[i] = broadcast_from_root(&job, operands[i], operands[node->results.count], i);
  else
    for (int i = 0; i < node->results.count; i++)
      results[i] = lower_array(&job, operands[i], tv_result(node, i)->type);
  return true;
}

static bool needs_lowering(const tv_node *node) {
  return is_id(node) || tv_is_collective(node);
}

tv_module *tv_lower_collectives(const tv_module *module, const tv_target *target) {
  (void)target;
  if (!tv_any_node(tv_module_entry(module)->body, needs_lowering))
    return NULL;
  pass_state pass = {.grid = module->grid};
  return tv_rewrite(module, lower_node, &pass);
}
