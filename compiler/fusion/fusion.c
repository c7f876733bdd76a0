// Greedy producer-consumer and sibling fusion. Each materialized value starts as a fusion candidate of its
// own, and merges with those that produce or share its inputs, if their iteration spaces agree. A value whose
// users all end up in its fusion is never written to memory:
//
//   %m = matmul(a, b); %e = exp(%m); %n = matmul(%e, b)
//     =>   fusion a, b -> %e { matmul, exp }; fusion %e, b -> %n { matmul }
//
// A map is a fusion with no root. While candidates grow, their outputs list all of their materialized values.
#include "compiler/fusion/fusion.h"

#include "base/integers.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/model.h"
#include "compiler/fusion/materialization.h"
#include "compiler/rewrite/reducer.h"

#include <string.h>

// How a view goes through an array. The two parts of a packed complex array have the same pattern.
typedef struct {
  int64_t source_id, count, last_stride, offset;
} access_pattern;

typedef struct candidate {
  tv_schedule_node item;
  struct candidate *merged_into;
  const tv_block *block;
  int position;
  bool is_pinned; // a later node depends on it, so it cannot move down
  bool is_closed; // nothing may fuse with it
  int cost;
  int64_t max_epilogue_cost;          // of a map that fuses as its epilogue
  int64_t element_count, final_count; // 0 where it takes no such outputs
} candidate;

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  const tv_materialization *materialization;
  int most_buffers;
  int next_position;
  candidate **producers;    // by value id, as are the next four
  candidate **last_readers; // of an aligned read
  candidate **last_column_readers;
  bool *is_read; // by another candidate
  int *visits;
  int visit;
  TV_LIST(access_pattern) patterns; // of the latest candidate's aligned views
  tv_map last_viewers;              // by access pattern
  tv_map readers;                   // lists of candidates, by the id of a value that an update may overwrite
} fuser;

typedef TV_LIST(candidate *) candidates;

static candidate *find_merged(candidate *own) {
  while (own && own->merged_into)
    own = own->merged_into;
  return own;
}

static candidate *producer_of(const fuser *state, const tv_value *value) {
  return find_merged(state->producers[value->id]);
}

static void add_read(fuser *state, candidate *reader, tv_read read) {
  tv_read *known = reader->item.is_kernel ? tv_find_read(&reader->item, read.value) : NULL;
  if (known)
    known->is_aligned &= read.is_aligned;
  else
    TV_PUSH(state->arena, &reader->item.reads, read);
}

// A broadcast of a small array is left out, since reading it again costs nothing.
static void note_pattern(fuser *state, const tv_node *view) {
  const tv_type *type = tv_result(view, 0)->type;
  if (type->count > tv_operand(view, 0)->type->count)
    return;
  tv_integers strides = tv_node_integers(view, TV_ATTR_STRIDES);
  access_pattern pattern = {tv_operand(view, 0)->id, type->count, 0, tv_node_integer(view, TV_ATTR_OFFSET)};
  for (int axis = 0; axis < strides.count; axis++)
    pattern.last_stride = strides.items[axis] ? strides.items[axis] : pattern.last_stride;
  pattern.offset -= pattern.last_stride == 2 ? pattern.offset % 2 : 0;
  TV_PUSH(state->arena, &state->patterns, pattern);
}

static void collect_operands(fuser *state, candidate *reader, const tv_node *node, bool is_aligned);

static void collect(fuser *state, candidate *reader, tv_value *value, bool is_aligned) {
  // Such as the indices of a gather or a scatter that indexes no axis.
  if (value->type->count == 0)
    return;
  if (state->materialization[value->id] != TV_INLINED) {
    add_read(state, reader, (tv_read){.value = value, .is_aligned = is_aligned});
    return;
  }
  // An unaligned visit subsumes an aligned one.
  int mark = state->visit + !is_aligned;
  if (state->visits[value->id] >= mark)
    return;
  state->visits[value->id] = mark;
  if (is_aligned && value->node->op == TV_OP_VIEW && value->type->count > TV_SMALL_MAP_ELEMENTS)
    note_pattern(state, value->node);
  collect_operands(state, reader, value->node, is_aligned);
}

// Whether it is a gather with one index for each element of its result.
static bool gathers_elements(const tv_node *node) {
  return node->op == TV_OP_GATHER && tv_node_integers(node, TV_ATTR_START_INDEX_MAP).count == 1 &&
         tv_operand(node, 1)->type->count == tv_result(node, 0)->type->count;
}

static void collect_operands(fuser *state, candidate *reader, const tv_node *node, bool is_aligned) {
  bool keeps_indices = tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE || tv_is_reshape(node->op);
  bool is_scalar = tv_result(node, 0)->type->count == 1;
  reader->cost += tv_inline_cost(node) + 1;
  reader->item.is_fenced |= node->op == TV_OP_FENCE;
  for (int i = 0; i < node->operands.count; i++) {
    tv_value *operand = tv_operand(node, i);
    collect(state, reader, operand,
            is_aligned && (keeps_indices || (is_scalar && operand->type->count == 1) ||
                           (i == 1 && gathers_elements(node))));
  }
}

// A reduction along long rows runs its epilogue one result at a time, so the epilogue must be cheap beside a
// row's work.
static int64_t max_epilogue_cost(const tv_node *root) {
  if (tv_multiplies_matrices(root->op))
    return TV_MAX_MATMUL_EPILOGUE_INSTS;
  if (tv_is_tiled_matmul(root->op) || root->op == TV_OP_SCATTER)
    return TV_MAX_EPILOGUE_INSTS;
  if (root->op == TV_OP_SHORT_FFT)
    return TV_MAX_FFT_EPILOGUE_INSTS;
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

static void describe_root(fuser *state, candidate *own, const tv_node *node) {
  TV_PUSH(state->arena, &own->item.fusion.roots, node);
  for (int i = 0; i < node->results.count; i++)
    TV_PUSH(state->arena, &own->item.fusion.final_outputs, tv_result(node, i));
  for (int i = tv_updated_operand_count(node); i < node->operands.count; i++)
    collect(state, own, tv_operand(node, i), node->op == TV_OP_REDUCE && i < node->results.count);
  tv_values captures = {0};
  tv_find_captures(state->arena, node, &captures);
  for (int i = 0; i < captures.count; i++)
    collect(state, own, captures.items[i], false);

  int64_t input_count = tv_operand(node, 0)->type->count;
  int64_t result_count = tv_result(node, 0)->type->count;
  tv_op op;
  if (tv_multiplies_matrices(node->op) || node->op == TV_OP_WINOGRAD ||
      node->op == TV_OP_DIRECT_CONVOLUTION || node->op == TV_OP_SCAN ||
      (node->op == TV_OP_SCATTER && !tv_updated_operand_count(node)) ||
      (node->op == TV_OP_SHORT_FFT && tv_model_of(state->target)->has_fft_variants) ||
      (node->op == TV_OP_REDUCE && input_count > result_count)) {
    own->final_count = result_count;
    own->max_epilogue_cost = max_epilogue_cost(node);
  } else {
    own->is_closed = true;
  }
  // Other reductions may run one element at a time, and would slow down what is fused into their loops.
  if (node->op == TV_OP_REDUCE && (tv_match_reducer(node->regions.items[0], &op) || tv_is_argminmax(node)))
    own->element_count = input_count;
}

static bool is_map(const candidate *own) {
  return own->item.fusion.roots.count == 0;
}

static bool is_same_reduction(const candidate *a, const candidate *b) {
  const tv_node *first = a->item.fusion.roots.items[0];
  const tv_node *second = b->item.fusion.roots.items[0];
  if (!a->element_count || a->element_count != b->element_count)
    return false;
  const tv_type *types[2] = {tv_operand(first, 0)->type, tv_operand(second, 0)->type};
  tv_integers axes[2] = {tv_node_integers(first, TV_ATTR_DIMENSIONS),
                         tv_node_integers(second, TV_ATTR_DIMENSIONS)};
  return types[0]->rank == types[1]->rank && axes[0].count == axes[1].count &&
         memcmp(types[0]->dims, types[1]->dims, (size_t)types[0]->rank * sizeof(int64_t)) == 0 &&
         memcmp(axes[0].items, axes[1].items, (size_t)axes[0].count * sizeof(int64_t)) == 0;
}

static bool iteration_spaces_agree(const candidate *a, const candidate *b) {
  if (!is_map(a) && !is_map(b))
    return is_same_reduction(a, b);
  const candidate *map = is_map(a) ? a : b;
  const candidate *other = is_map(a) ? b : a;
  // A scatter may accumulate in its epilogue's output, which must therefore overwrite no other array.
  if (!is_map(other) && other->item.node->op == TV_OP_SCATTER && map->item.reads.count > 1)
    return false;
  return map->element_count == other->element_count ||
         (map->element_count == other->final_count && map->cost <= other->max_epilogue_cost);
}

static int count_buffers(const candidate *own) {
  return own->item.reads.count + tv_output_count(&own->item.fusion);
}

// An FFT's tasks may overlap, so its epilogue must not read an array that it might overwrite.
static bool suits_fft(const fuser *state, const candidate *root, const candidate *map) {
  return root->item.node->op != TV_OP_SHORT_FFT ||
         (map->item.reads.count == 1 && producer_of(state, map->item.reads.items[0].value) == root);
}

static bool can_fuse(const fuser *state, const candidate *a, const candidate *b) {
  const tv_target *target = state->target;
  return !a->is_closed && !b->is_closed && a->block == b->block && iteration_spaces_agree(a, b) &&
         suits_fft(state, a, b) && suits_fft(state, b, a) && a->cost + b->cost <= TV_MAX_FUSION_INSTS &&
         count_buffers(a) + count_buffers(b) <= state->most_buffers &&
         tv_schedule_node_bytes(&a->item, target) + tv_schedule_node_bytes(&b->item, target) <=
             target->options.kernel_bytes;
}

// The position of the merged candidate: the later's if nothing in between needs the earlier, or the earlier's
// if the later needs nothing in between. Otherwise -1.
static int joint_position(const fuser *state, const candidate *earlier, const candidate *later) {
  bool can_move_up = !later->item.is_fenced || earlier->item.is_fenced;
  for (int i = 0; i < later->item.reads.count; i++) {
    const tv_read *read = &later->item.reads.items[i];
    const candidate *producer = producer_of(state, read->value);
    if (producer == earlier && !read->is_aligned)
      return -1;
    can_move_up &= !producer || producer->position <= earlier->position;
  }
  if (!earlier->is_pinned)
    return later->position;
  return can_move_up ? earlier->position : -1;
}

// Returns the merged candidate, or `newer` if they cannot fuse.
static candidate *try_to_fuse(fuser *state, candidate *newer, candidate *other) {
  if (!other || other == newer || !can_fuse(state, newer, other))
    return newer;
  candidate *earlier = other->position < newer->position ? other : newer;
  candidate *later = earlier == other ? newer : other;
  int position = joint_position(state, earlier, later);
  if (position < 0)
    return newer;

  candidate *kept = is_map(earlier) && !is_map(later) ? later : earlier;
  candidate *absorbed = kept == earlier ? later : earlier;
  tv_fusion *fusion = &kept->item.fusion;
  const tv_fusion *added = &absorbed->item.fusion;
  for (int i = 0; i < added->roots.count; i++)
    TV_PUSH(state->arena, &fusion->roots, added->roots.items[i]);
  bool is_epilogue = absorbed->element_count != kept->element_count;
  tv_append_values(state->arena, is_epilogue ? &fusion->final_outputs : &fusion->element_outputs,
                   &added->element_outputs);
  tv_append_values(state->arena, &fusion->final_outputs, &added->final_outputs);
  absorbed->merged_into = kept;
  for (int i = 0; i < absorbed->item.reads.count; i++)
    add_read(state, kept, absorbed->item.reads.items[i]);
  int outside = 0;
  for (int i = 0; i < kept->item.reads.count; i++)
    if (producer_of(state, kept->item.reads.items[i].value) != kept)
      kept->item.reads.items[outside++] = kept->item.reads.items[i];
  kept->item.reads.count = outside;
  kept->cost += absorbed->cost;
  kept->max_epilogue_cost -= is_epilogue ? absorbed->cost : 0;
  kept->is_pinned |= absorbed->is_pinned;
  kept->item.is_fenced |= absorbed->item.is_fenced;
  kept->position = position;
  return kept;
}

static void pin_producer(const fuser *state, const tv_value *value) {
  candidate *producer = producer_of(state, value);
  if (producer)
    producer->is_pinned = true;
}

static candidates *readers_of(fuser *state, const tv_value *value) {
  void **place = tv_map_place(state->arena, &state->readers, &value->id, sizeof value->id);
  if (!*place)
    *place = TV_NEW(state->arena, candidates);
  return *place;
}

// A reader of an array must not sink below the op that overwrites it.
static void pin_for_overwrite(fuser *state, const tv_value *array) {
  pin_producer(state, array);
  const candidates *readers = readers_of(state, array);
  for (int i = 0; i < readers->count; i++)
    find_merged(readers->items[i])->is_pinned = true;
}

// Whether it is a map with one result for each of the array's short rows, as of points in space.
static bool reads_columns(const candidate *own, const tv_read *read) {
  const tv_type *type = read->value->type;
  int64_t columns = type->rank ? type->dims[type->rank - 1] : 1;
  return is_map(own) && !read->is_aligned && columns > 1 && columns <= TV_MAX_SHARED_COLUMNS &&
         own->element_count * columns == type->count;
}

static candidate *find_column_reader(const fuser *state, const candidate *own, const tv_read *read) {
  candidate *sibling = find_merged(state->last_column_readers[read->value->id]);
  return sibling && is_map(sibling) && sibling->element_count == own->element_count ? sibling : NULL;
}

// Producers come first, since fusing them saves a store as well as a load.
static candidate *fuse_neighbours(fuser *state, candidate *own, candidate *last_small) {
  int count = own->item.reads.count;
  const tv_read *reads = TV_COPY_ARRAY(state->arena, tv_read, own->item.reads.items, count);
  for (int attempt = 0; attempt < 2; attempt++)
    for (int i = 0; i < count; i++)
      own = try_to_fuse(state, own, producer_of(state, reads[i].value));
  for (int i = 0; i < count; i++) {
    candidate *sibling = find_merged(state->last_readers[reads[i].value->id]);
    if (reads[i].is_aligned && sibling && !tv_is_tiled_matmul(sibling->item.node->op))
      own = try_to_fuse(state, own, sibling);
    if (reads_columns(own, &reads[i]))
      own = try_to_fuse(state, own, find_column_reader(state, own, &reads[i]));
  }
  for (int i = 0; i < state->patterns.count; i++) {
    void **last =
        tv_map_place(state->arena, &state->last_viewers, &state->patterns.items[i], sizeof(access_pattern));
    candidate *sibling = find_merged(*last);
    if (sibling && sibling->element_count == own->element_count &&
        !tv_is_tiled_matmul(sibling->item.node->op))
      own = try_to_fuse(state, own, sibling);
    *last = own;
  }
  if (is_map(own) && own->element_count <= TV_SMALL_MAP_ELEMENTS)
    own = try_to_fuse(state, own, find_merged(last_small));

  for (int i = 0; i < count; i++) {
    if (producer_of(state, reads[i].value) != own)
      pin_producer(state, reads[i].value);
    if (reads[i].is_aligned)
      state->last_readers[reads[i].value->id] = own;
    if (reads_columns(own, &reads[i]))
      state->last_column_readers[reads[i].value->id] = own;
    if (state->materialization[reads[i].value->id] == TV_MUST_MATERIALIZE)
      TV_PUSH(state->arena, readers_of(state, reads[i].value), own);
  }
  return own;
}

static tv_fused_block fuse_block(fuser *state, const tv_block *block);

static void add_capture(fuser *state, candidate *control, const tv_block *region, tv_value *value) {
  if (value->block != region) {
    add_read(state, control, (tv_read){.value = value});
    pin_producer(state, value);
  }
}

static void describe_control(fuser *state, candidate *control, const tv_node *node) {
  for (int i = 0; i < node->operands.count; i++)
    pin_for_overwrite(state, tv_operand(node, i));
  control->item.regions = TV_NEW_ARRAY(state->arena, tv_fused_block, node->regions.count);
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    const tv_fused_block *fused = &control->item.regions[r];
    control->item.regions[r] = fuse_block(state, region);
    for (int g = 0; g < fused->nodes.count; g++) {
      const tv_schedule_node *inner = fused->nodes.items[g];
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
static candidate *start_candidate(fuser *state, const tv_block *block, const tv_node *node) {
  bool is_inlinable = tv_is_inlinable(node);
  if (is_inlinable &&
      (state->materialization[tv_result(node, 0)->id] == TV_INLINED || !tv_result(node, 0)->type->count))
    return NULL;
  candidate *own = TV_NEW(state->arena, candidate);
  own->item.node = node;
  own->item.is_kernel = !tv_is_control(node) && (is_inlinable || node->op != TV_OP_CONSTANT);
  own->block = block;
  own->is_closed = !own->item.is_kernel || tv_has_many_parts(node);
  own->position = ++state->next_position;
  state->visit += 2;
  state->patterns.count = 0;

  if (tv_is_control(node)) {
    describe_control(state, own, node);
  } else if (is_inlinable) {
    TV_PUSH(state->arena, &own->item.fusion.element_outputs, tv_result(node, 0));
    own->element_count = tv_result(node, 0)->type->count;
    collect_operands(state, own, node, true);
    if (tv_may_reshape_in_place(state->materialization, node)) {
      own->is_closed = true;
      pin_for_overwrite(state, tv_operand(node, 0));
    }
  } else if (own->item.is_kernel) {
    describe_root(state, own, node);
    for (int i = 0; i < tv_updated_operand_count(node); i++)
      pin_for_overwrite(state, tv_operand(node, i));
  }
  for (int i = 0; i < node->results.count; i++)
    state->producers[tv_result(node, i)->id] = own;
  return own;
}

static void keep_needed(const fuser *state, tv_values *outputs) {
  int kept = 0;
  for (int i = 0; i < outputs->count; i++) {
    tv_value *value = outputs->items[i];
    if (state->is_read[value->id] || state->materialization[value->id] == TV_MUST_MATERIALIZE)
      outputs->items[kept++] = value;
  }
  outputs->count = kept;
}

// A merged candidate has the position of one of the original candidates, so positions are unique.
static tv_fused_block put_in_order(fuser *state, const tv_block *block, const candidates *started,
                                   const int *positions) {
  tv_map by_position = {0};
  for (int i = 0; i < started->count; i++) {
    candidate *own = started->items[i];
    if (!own->merged_into)
      *tv_map_place(state->arena, &by_position, &own->position, sizeof own->position) = own;
    for (int r = 0; !own->merged_into && r < own->item.reads.count; r++)
      state->is_read[own->item.reads.items[r].value->id] = true;
  }
  tv_fused_block fused = {.block = block};
  for (int i = 0; i < started->count; i++) {
    candidate *own = tv_map_find(&by_position, &positions[i], sizeof(int));
    if (!own)
      continue;
    tv_fusion *fusion = &own->item.fusion;
    for (int r = 0; own->item.is_kernel && r < own->item.reads.count; r++)
      TV_PUSH(state->arena, &fusion->inputs, own->item.reads.items[r].value);
    keep_needed(state, &fusion->element_outputs);
    keep_needed(state, &fusion->final_outputs);
    TV_PUSH(state->arena, &fused.nodes, &own->item);
  }
  return fused;
}

static tv_fused_block fuse_block(fuser *state, const tv_block *block) {
  candidates started = {0};
  TV_LIST(int) positions = {0};
  candidate *last_small[TV_SMALL_MAP_ELEMENTS + 1] = {0}; // by element count
  for (int n = 0; n < block->nodes.count; n++) {
    candidate *own = start_candidate(state, block, block->nodes.items[n]);
    if (!own)
      continue;
    TV_PUSH(state->arena, &started, own);
    TV_PUSH(state->arena, &positions, own->position);
    if (!own->item.is_kernel)
      continue;
    int64_t small = own->element_count <= TV_SMALL_MAP_ELEMENTS ? own->element_count : 0;
    own = fuse_neighbours(state, own, last_small[small]);
    if (is_map(own))
      last_small[small] = own;
  }
  return put_in_order(state, block, &started, positions.items);
}

tv_fused_block tv_fuse(const tv_module *module, const tv_materialization *materialization,
                       const tv_target *target) {
  tv_arena *arena = module->types->arena;
  fuser state = {.arena = arena,
                 .target = target,
                 .materialization = materialization,
                 .most_buffers = (int)tv_min(TV_MAX_FUSION_BUFFERS, target->hardware.max_kernel_buffers),
                 .producers = TV_NEW_ARRAY(arena, candidate *, module->value_count),
                 .last_readers = TV_NEW_ARRAY(arena, candidate *, module->value_count),
                 .last_column_readers = TV_NEW_ARRAY(arena, candidate *, module->value_count),
                 .is_read = TV_NEW_ARRAY(arena, bool, module->value_count),
                 .visits = TV_NEW_ARRAY(arena, int, module->value_count)};
  return fuse_block(&state, tv_module_entry(module)->body);
}
