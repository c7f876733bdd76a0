// Each stored value starts as a group of its own and then joins those that make or share its inputs, where
// their loops agree. A value whose users all end up in its group is never written to memory.
#include "compiler/fusion/fusion.h"

#include "base/integers.h"
#include "compiler/cost/fusion.h"
#include "compiler/fusion/materialization.h"
#include "compiler/rewrite/reducer.h"

#include <string.h>

// While groups grow, a nest's outputs list all of its stored values.
typedef struct cluster {
  tv_schedule_node group;
  struct cluster *merged_into;
  const tv_block *block;
  int position;
  bool is_pinned; // something after it relies on its place
  bool is_closed; // nothing may join it
  int cost;
  int64_t most_final_cost;            // of a map that follows its anchor
  int64_t element_count, final_count; // 0 where it takes no such outputs
} cluster;

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  const tv_materialization *storage;
  int most_buffers;
  int next_position;
  cluster **makers;       // by value id, as are the next three
  cluster **last_readers; // of an aligned read
  bool *is_read;          // by another group
  int *visits;
  int visit;
  tv_map readers; // lists of clusters, by the id of a value that an update may overwrite
} fuser;

typedef TV_LIST(cluster *) clusters;

static cluster *current(cluster *group) {
  while (group && group->merged_into)
    group = group->merged_into;
  return group;
}

static cluster *maker_of(const fuser *state, const tv_value *value) {
  return current(state->makers[value->id]);
}

static void add_read(fuser *state, cluster *reader, tv_read read) {
  tv_read *known = reader->group.is_kernel ? tv_find_read(&reader->group, read.value) : NULL;
  if (known)
    known->is_aligned &= read.is_aligned;
  else
    TV_PUSH(state->arena, &reader->group.reads, read);
}

static void collect_operands(fuser *state, cluster *reader, const tv_node *node, bool is_aligned);

static void collect(fuser *state, cluster *reader, tv_value *value, bool is_aligned) {
  // Such as the indices of a gather or a scatter that indexes no axis.
  if (value->type->count == 0)
    return;
  if (state->storage[value->id] != TV_INLINED) {
    add_read(state, reader, (tv_read){.value = value, .is_aligned = is_aligned});
    return;
  }
  // An unaligned visit says all that an aligned one does.
  int mark = state->visit + !is_aligned;
  if (state->visits[value->id] >= mark)
    return;
  state->visits[value->id] = mark;
  collect_operands(state, reader, value->node, is_aligned);
}

static void collect_operands(fuser *state, cluster *reader, const tv_node *node, bool is_aligned) {
  bool keeps_places = tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE || tv_is_reshape(node->op);
  bool is_scalar = tv_result(node, 0)->type->count == 1;
  reader->cost += tv_inline_cost(node) + 1;
  reader->group.is_fenced |= node->op == TV_OP_FENCE;
  for (int i = 0; i < node->operands.count; i++) {
    tv_value *operand = tv_operand(node, i);
    collect(state, reader, operand, is_aligned && (keeps_places || (is_scalar && operand->type->count == 1)));
  }
}

// A reduction along long rows finishes one result at a time, so it can carry only what a row's work
// outweighs.
static int64_t most_final_cost(const tv_node *root) {
  if (tv_is_tiled_matmul(root->op))
    return TV_MAX_EPILOGUE_INSTS;
  if (root->op == TV_OP_SCAN) // which may run one element at a time
    return TV_MAX_SCAN_EPILOGUE_INSTS;
  const tv_type *input = tv_operand(root, 0)->type;
  int64_t result_count = tv_result(root, 0)->type->count;
  int last = input->rank - 1;
  while (last > 0 && input->dims[last] == 1)
    last--;
  if (result_count == 1 || input->count / result_count <= TV_SHORT_REDUCED_ROW_ELEMENTS ||
      tv_integers_find(tv_node_integers(root, TV_ATTR_DIMENSIONS), last) < 0)
    return TV_MAX_FUSION_INSTS;
  return 6 + input->count / result_count / 8;
}

static void describe_root(fuser *state, cluster *group, const tv_node *node) {
  TV_PUSH(state->arena, &group->group.fusion.roots, node);
  for (int i = 0; i < node->results.count; i++)
    TV_PUSH(state->arena, &group->group.fusion.final_outputs, tv_result(node, i));
  for (int i = tv_updated_operand_count(node); i < node->operands.count; i++)
    collect(state, group, tv_operand(node, i), node->op == TV_OP_REDUCE && i < node->results.count);
  tv_values captures = {0};
  tv_find_captures(state->arena, node, &captures);
  for (int i = 0; i < captures.count; i++)
    collect(state, group, captures.items[i], false);

  int64_t input_count = tv_operand(node, 0)->type->count;
  int64_t result_count = tv_result(node, 0)->type->count;
  tv_op op;
  if (node->op == TV_OP_MATMUL || node->op == TV_OP_WINOGRAD || node->op == TV_OP_SCAN ||
      (node->op == TV_OP_REDUCE && input_count > result_count)) {
    group->final_count = result_count;
    group->most_final_cost = most_final_cost(node);
  } else {
    group->is_closed = true;
  }
  // Other reductions may run one element at a time, and would slow down what joined their loops.
  if (node->op == TV_OP_REDUCE && (tv_match_reducer(node->regions.items[0], &op) || tv_is_argminmax(node)))
    group->element_count = input_count;
}

static bool is_map(const cluster *group) {
  return group->group.fusion.roots.count == 0;
}

static bool is_same_reduction(const cluster *a, const cluster *b) {
  const tv_node *first = a->group.fusion.roots.items[0];
  const tv_node *second = b->group.fusion.roots.items[0];
  if (!a->element_count || a->element_count != b->element_count)
    return false;
  const tv_type *types[2] = {tv_operand(first, 0)->type, tv_operand(second, 0)->type};
  tv_integers axes[2] = {tv_node_integers(first, TV_ATTR_DIMENSIONS),
                         tv_node_integers(second, TV_ATTR_DIMENSIONS)};
  return types[0]->rank == types[1]->rank && axes[0].count == axes[1].count &&
         memcmp(types[0]->dims, types[1]->dims, (size_t)types[0]->rank * sizeof(int64_t)) == 0 &&
         memcmp(axes[0].items, axes[1].items, (size_t)axes[0].count * sizeof(int64_t)) == 0;
}

static bool loops_agree(const cluster *a, const cluster *b) {
  if (!is_map(a) && !is_map(b))
    return is_same_reduction(a, b);
  const cluster *map = is_map(a) ? a : b;
  const cluster *other = is_map(a) ? b : a;
  return map->element_count == other->element_count ||
         (map->element_count == other->final_count && map->cost <= other->most_final_cost);
}

static int count_buffers(const cluster *group) {
  return group->group.reads.count + tv_output_count(&group->group.fusion);
}

static bool fit_together(const fuser *state, const cluster *a, const cluster *b) {
  const tv_target *target = state->target;
  return !a->is_closed && !b->is_closed && a->block == b->block && loops_agree(a, b) &&
         a->cost + b->cost <= TV_MAX_FUSION_INSTS &&
         count_buffers(a) + count_buffers(b) <= state->most_buffers &&
         tv_schedule_node_bytes(&a->group, target) + tv_schedule_node_bytes(&b->group, target) <=
             target->options.kernel_bytes;
}

// Where the two could run as one: at the later's place if nothing in between needs the earlier, or at the
// earlier's if the later needs nothing in between. Otherwise -1.
static int joint_position(const fuser *state, const cluster *earlier, const cluster *later) {
  bool can_rise = !later->group.is_fenced || earlier->group.is_fenced;
  for (int i = 0; i < later->group.reads.count; i++) {
    const tv_read *read = &later->group.reads.items[i];
    const cluster *maker = maker_of(state, read->value);
    if (maker == earlier && !read->is_aligned)
      return -1;
    can_rise &= !maker || maker->position <= earlier->position;
  }
  if (!earlier->is_pinned)
    return later->position;
  return can_rise ? earlier->position : -1;
}

static void append_values(tv_arena *arena, tv_values *to, const tv_values *from) {
  for (int i = 0; i < from->count; i++)
    TV_PUSH(arena, to, from->items[i]);
}

// Returns the cluster that holds both, or `newer` if they cannot join.
static cluster *try_to_join(fuser *state, cluster *newer, cluster *other) {
  if (!other || other == newer || !fit_together(state, newer, other))
    return newer;
  cluster *earlier = other->position < newer->position ? other : newer;
  cluster *later = earlier == other ? newer : other;
  int position = joint_position(state, earlier, later);
  if (position < 0)
    return newer;

  cluster *kept = is_map(earlier) && !is_map(later) ? later : earlier;
  cluster *gone = kept == earlier ? later : earlier;
  tv_fusion *fusion = &kept->group.fusion;
  const tv_fusion *added = &gone->group.fusion;
  for (int i = 0; i < added->roots.count; i++)
    TV_PUSH(state->arena, &fusion->roots, added->roots.items[i]);
  bool follows_root = gone->element_count != kept->element_count;
  append_values(state->arena, follows_root ? &fusion->final_outputs : &fusion->element_outputs,
                &added->element_outputs);
  append_values(state->arena, &fusion->final_outputs, &added->final_outputs);
  gone->merged_into = kept;
  for (int i = 0; i < gone->group.reads.count; i++)
    add_read(state, kept, gone->group.reads.items[i]);
  int outside = 0;
  for (int i = 0; i < kept->group.reads.count; i++)
    if (maker_of(state, kept->group.reads.items[i].value) != kept)
      kept->group.reads.items[outside++] = kept->group.reads.items[i];
  kept->group.reads.count = outside;
  kept->cost += gone->cost;
  kept->most_final_cost -= follows_root ? gone->cost : 0;
  kept->is_pinned |= gone->is_pinned;
  kept->group.is_fenced |= gone->group.is_fenced;
  kept->position = position;
  return kept;
}

static void pin_maker(const fuser *state, const tv_value *value) {
  cluster *maker = maker_of(state, value);
  if (maker)
    maker->is_pinned = true;
}

static clusters *readers_of(fuser *state, const tv_value *value) {
  void **place = tv_map_place(state->arena, &state->readers, &value->id, sizeof value->id);
  if (!*place)
    *place = TV_NEW(state->arena, clusters);
  return *place;
}

// Whoever reads an array must not sink below the op that overwrites it.
static void pin_for_overwrite(fuser *state, const tv_value *array) {
  pin_maker(state, array);
  const clusters *readers = readers_of(state, array);
  for (int i = 0; i < readers->count; i++)
    current(readers->items[i])->is_pinned = true;
}

// Producers come first, since joining them saves a store as well as a load.
static cluster *join_neighbours(fuser *state, cluster *group, cluster *last_small) {
  int count = group->group.reads.count;
  const tv_read *reads = TV_COPY_ARRAY(state->arena, tv_read, group->group.reads.items, count);
  for (int attempt = 0; attempt < 2; attempt++)
    for (int i = 0; i < count; i++)
      group = try_to_join(state, group, maker_of(state, reads[i].value));
  for (int i = 0; i < count; i++) {
    cluster *sibling = current(state->last_readers[reads[i].value->id]);
    if (reads[i].is_aligned && sibling && !tv_is_tiled_matmul(sibling->group.node->op))
      group = try_to_join(state, group, sibling);
  }
  if (is_map(group) && group->element_count <= TV_SMALL_MAP_ELEMENTS)
    group = try_to_join(state, group, current(last_small));

  for (int i = 0; i < count; i++) {
    if (maker_of(state, reads[i].value) != group)
      pin_maker(state, reads[i].value);
    if (reads[i].is_aligned)
      state->last_readers[reads[i].value->id] = group;
    if (state->storage[reads[i].value->id] == TV_MUST_MATERIALIZE)
      TV_PUSH(state->arena, readers_of(state, reads[i].value), group);
  }
  return group;
}

static tv_fused_block fuse_block(fuser *state, const tv_block *block);

static void add_capture(fuser *state, cluster *control, const tv_block *region, tv_value *value) {
  if (value->block != region) {
    add_read(state, control, (tv_read){.value = value});
    pin_maker(state, value);
  }
}

static void describe_control(fuser *state, cluster *control, const tv_node *node) {
  for (int i = 0; i < node->operands.count; i++)
    pin_for_overwrite(state, tv_operand(node, i));
  control->group.regions = TV_NEW_ARRAY(state->arena, tv_fused_block, node->regions.count);
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    const tv_fused_block *fused = &control->group.regions[r];
    control->group.regions[r] = fuse_block(state, region);
    for (int g = 0; g < fused->groups.count; g++) {
      const tv_schedule_node *inner = fused->groups.items[g];
      for (int i = 0; i < inner->reads.count; i++)
        add_capture(state, control, region, inner->reads.items[i].value);
      for (int i = 0; i < tv_taken_operand_count(inner); i++)
        add_capture(state, control, region, tv_operand(inner->node, i));
    }
    for (int i = 0; i < region->results.count; i++)
      add_capture(state, control, region, region->results.items[i]);
  }
}

// NULL for a node that needs no step.
static cluster *start_cluster(fuser *state, const tv_block *block, const tv_node *node) {
  bool is_inlinable = tv_is_inlinable(node);
  if (is_inlinable &&
      (state->storage[tv_result(node, 0)->id] == TV_INLINED || !tv_result(node, 0)->type->count))
    return NULL;
  cluster *group = TV_NEW(state->arena, cluster);
  group->group.node = node;
  group->group.is_kernel = !tv_is_control(node) && (is_inlinable || node->op != TV_OP_CONSTANT);
  group->block = block;
  group->is_closed = !group->group.is_kernel || tv_has_many_parts(node);
  group->position = ++state->next_position;
  state->visit += 2;

  if (tv_is_control(node)) {
    describe_control(state, group, node);
  } else if (is_inlinable) {
    TV_PUSH(state->arena, &group->group.fusion.element_outputs, tv_result(node, 0));
    group->element_count = tv_result(node, 0)->type->count;
    collect_operands(state, group, node, true);
  } else if (group->group.is_kernel) {
    describe_root(state, group, node);
    for (int i = 0; i < tv_updated_operand_count(node); i++)
      pin_for_overwrite(state, tv_operand(node, i));
  }
  for (int i = 0; i < node->results.count; i++)
    state->makers[tv_result(node, i)->id] = group;
  return group;
}

static void keep_needed(const fuser *state, tv_values *outputs) {
  int kept = 0;
  for (int i = 0; i < outputs->count; i++) {
    tv_value *value = outputs->items[i];
    if (state->is_read[value->id] || state->storage[value->id] == TV_MUST_MATERIALIZE)
      outputs->items[kept++] = value;
  }
  outputs->count = kept;
}

// Groups took their positions from those of the clusters that began them, so each has one to itself.
static tv_fused_block put_in_order(fuser *state, const tv_block *block, const clusters *begun,
                                   const int *positions) {
  tv_map by_position = {0};
  for (int i = 0; i < begun->count; i++) {
    cluster *group = begun->items[i];
    if (!group->merged_into)
      *tv_map_place(state->arena, &by_position, &group->position, sizeof group->position) = group;
    for (int r = 0; !group->merged_into && r < group->group.reads.count; r++)
      state->is_read[group->group.reads.items[r].value->id] = true;
  }
  tv_fused_block fused = {.block = block};
  for (int i = 0; i < begun->count; i++) {
    cluster *group = tv_map_find(&by_position, &positions[i], sizeof(int));
    if (!group)
      continue;
    tv_fusion *fusion = &group->group.fusion;
    for (int r = 0; group->group.is_kernel && r < group->group.reads.count; r++)
      TV_PUSH(state->arena, &fusion->inputs, group->group.reads.items[r].value);
    keep_needed(state, &fusion->element_outputs);
    keep_needed(state, &fusion->final_outputs);
    TV_PUSH(state->arena, &fused.groups, &group->group);
  }
  return fused;
}

static tv_fused_block fuse_block(fuser *state, const tv_block *block) {
  clusters begun = {0};
  TV_LIST(int) positions = {0};
  cluster *last_small[TV_SMALL_MAP_ELEMENTS + 1] = {0}; // by element count
  for (int n = 0; n < block->nodes.count; n++) {
    cluster *group = start_cluster(state, block, block->nodes.items[n]);
    if (!group)
      continue;
    TV_PUSH(state->arena, &begun, group);
    TV_PUSH(state->arena, &positions, group->position);
    if (!group->group.is_kernel)
      continue;
    int64_t small = group->element_count <= TV_SMALL_MAP_ELEMENTS ? group->element_count : 0;
    group = join_neighbours(state, group, last_small[small]);
    if (is_map(group))
      last_small[small] = group;
  }
  return put_in_order(state, block, &begun, positions.items);
}

tv_fused_block tv_fuse(const tv_module *module, const tv_materialization *materialization,
                       const tv_target *target) {
  tv_arena *arena = module->types->arena;
  fuser state = {.arena = arena,
                 .target = target,
                 .storage = materialization,
                 .most_buffers = (int)tv_min(TV_MAX_FUSION_BUFFERS, target->hardware.max_kernel_buffers),
                 .makers = TV_NEW_ARRAY(arena, cluster *, module->value_count),
                 .last_readers = TV_NEW_ARRAY(arena, cluster *, module->value_count),
                 .is_read = TV_NEW_ARRAY(arena, bool, module->value_count),
                 .visits = TV_NEW_ARRAY(arena, int, module->value_count)};
  return fuse_block(&state, tv_module_entry(module)->body);
}
