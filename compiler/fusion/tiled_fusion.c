// Each group starts as a run of its own and joins the runs that make what it reads, as long as the blocks
// that all of them agree on stay small and many. This happens twice: first around the wide side of products,
// and then, within those chains and between them, for rows alone.
#include "compiler/fusion/tiled_fusion.h"

#include "base/integers.h"
#include "compiler/cost/fusion.h"
#include "compiler/fusion/tiled_fusion_layout.h"
#include "compiler/fusion/tiled_fusion_policy.h"

typedef struct run {
  tv_schedule_nodes groups;
  struct run *merged_into;
  int position;
  TV_LIST(struct run *) readers;
  bool is_fenced;
  bool is_closed;
  int buffer_count; // at most
  int64_t bytes;    // likewise, as tv_schedule_node_bytes counts them
  tv_run_size size; // `blocks` is 0 until it is needed
} run;

typedef struct {
  tv_graph_builder *graph;
  tv_arena *arena;
  const tv_target *target;
  tv_chain_level level;
  tv_map makers, uses; // by value id: a run, and how many groups and results need it
  tv_map block_counts; // by group
  int last_fixed;      // the position of the last loop, branch or update, which no run sinks past
} chainer;

static run *current(run *joined) {
  while (joined && joined->merged_into)
    joined = joined->merged_into;
  return joined;
}

static run *maker_of(const chainer *state, const tv_value *value) {
  return current(tv_map_find(&state->makers, &value->id, sizeof value->id));
}

static int *uses_of(chainer *state, const tv_value *value) {
  void **place = tv_map_place(state->arena, &state->uses, &value->id, sizeof value->id);
  if (!*place)
    *place = TV_NEW(state->arena, int);
  return *place;
}

static const tv_block_counts *block_counts_of(chainer *state, const tv_schedule_node *group) {
  void **place = tv_map_place(state->arena, &state->block_counts, &group, sizeof(tv_schedule_node *));
  if (!*place) {
    tv_block_counts counts = tv_count_blocks(state->arena, group);
    *place = TV_COPY_ARRAY(state->arena, tv_block_counts, &counts, 1);
  }
  return *place;
}

// The blocks that two runs would agree on.
static int64_t joint_blocks(chainer *state, const run *earlier, const run *later) {
  int64_t blocks = tv_gcd(earlier->size.blocks ? earlier->size.blocks
                                               : block_counts_of(state, earlier->groups.items[0])->own,
                          later->size.blocks);
  for (int g = 0; g < later->groups.count; g++) {
    const tv_schedule_node *group = later->groups.items[g];
    const tv_block_counts *counts = block_counts_of(state, group);
    blocks = tv_gcd(blocks, counts->own);
    for (int i = 0; i < group->reads.count; i++)
      if (maker_of(state, group->reads.items[i].value) == earlier)
        blocks = tv_gcd(blocks, counts->of_reads[i]);
  }
  return blocks;
}

static bool is_needed_before(const run *maker, const run *later) {
  for (int i = 0; i < maker->readers.count; i++) {
    const run *reader = current(maker->readers.items[i]);
    if (reader != maker && reader->position < later->position)
      return true;
  }
  return false;
}

// As in fusion: the later's place if nothing in between needs the earlier, or the earlier's if the later
// needs nothing in between. Otherwise -1.
static int joint_position(const chainer *state, const run *earlier, const run *later) {
  if (earlier->position > state->last_fixed && !is_needed_before(earlier, later))
    return later->position;
  if (later->is_fenced && !earlier->is_fenced)
    return -1;
  for (int g = 0; g < later->groups.count; g++) {
    const tv_schedule_node *group = later->groups.items[g];
    for (int i = 0; i < group->reads.count; i++) {
      const run *maker = maker_of(state, group->reads.items[i].value);
      if (maker && maker != later && maker->position > earlier->position)
        return -1;
    }
  }
  return earlier->position;
}

static int count_reads_from(const chainer *state, const run *reader, const run *maker) {
  int count = 0;
  for (int g = 0; g < reader->groups.count; g++)
    for (int i = 0; i < reader->groups.items[g]->reads.count; i++)
      count += maker_of(state, reader->groups.items[g]->reads.items[i].value) == maker;
  return count;
}

// Returns the run that holds both, or `newer` if they cannot join.
static run *try_to_join(chainer *state, run *newer, run *other) {
  if (!other || other == newer || other->is_closed ||
      newer->groups.count + other->groups.count > TV_MAX_TILED_STAGES ||
      newer->buffer_count + other->buffer_count >= state->target->hardware.max_kernel_buffers ||
      newer->bytes + other->bytes > state->target->options.kernel_bytes)
    return newer;
  run *earlier = other->position < newer->position ? other : newer;
  run *later = earlier == other ? newer : other;
  tv_run_size size = tv_add_run_sizes(earlier->size, later->size);
  if (!tv_is_worth_chaining(&size, state->level, state->target))
    return newer;
  int position = joint_position(state, earlier, later);
  if (position < 0)
    return newer;
  size.blocks = joint_blocks(state, earlier, later);
  if (!tv_choose_cut(&size, state->level, state->target).count)
    return newer;

  for (int i = 0; i < later->groups.count; i++)
    TV_PUSH(state->arena, &earlier->groups, later->groups.items[i]);
  earlier->buffer_count += later->buffer_count - count_reads_from(state, later, earlier);
  earlier->bytes += later->bytes;
  later->merged_into = earlier;
  earlier->position = position;
  earlier->size = size;
  for (int i = 0; i < later->readers.count; i++)
    TV_PUSH(state->arena, &earlier->readers, later->readers.items[i]);
  earlier->is_fenced |= later->is_fenced;
  return earlier;
}

static void note_need(chainer *state, run *reader, const tv_value *value) {
  ++*uses_of(state, value);
  run *maker = maker_of(state, value);
  if (maker && maker != reader)
    TV_PUSH(state->arena, &maker->readers, reader);
}

static const tv_schedule_node *group_that_makes(const run *maker, const tv_value *value) {
  int number = 0;
  while (!tv_is_output(&maker->groups.items[number]->fusion, value))
    number++;
  return maker->groups.items[number];
}

static run *join_makers(chainer *state, run *joined, const tv_schedule_node *group) {
  for (int attempt = 0; attempt < 2; attempt++) {
    for (int i = 0; i < group->reads.count; i++) {
      const tv_value *value = group->reads.items[i].value;
      run *maker = maker_of(state, value);
      if (maker && maker != joined && !maker->is_closed &&
          tv_may_hand_on(group_that_makes(maker, value), group, value))
        joined = try_to_join(state, joined, maker);
    }
  }
  return joined;
}

static run *start_run(chainer *state, tv_schedule_node *group, int position) {
  run *started = TV_NEW(state->arena, run);
  *started = (run){.position = position,
                   .is_fenced = group->is_fenced,
                   .is_closed = !tv_can_be_link(group, state->level),
                   .buffer_count = group->reads.count + tv_output_count(&group->fusion),
                   .bytes = tv_schedule_node_bytes(group, state->target)};
  TV_PUSH(state->arena, &started->groups, group);
  int made = group->is_kernel ? tv_output_count(&group->fusion) : group->node->results.count;
  for (int i = 0; i < made; i++) {
    const tv_value *value = group->is_kernel ? tv_output(&group->fusion, i) : tv_result(group->node, i);
    *tv_map_place(state->arena, &state->makers, &value->id, sizeof value->id) = started;
  }

  run *joined = started;
  if (!started->is_closed) {
    started->size = tv_size_of_link(group);
    joined = join_makers(state, started, group);
  }
  for (int i = 0; i < group->reads.count; i++)
    note_need(state, joined, group->reads.items[i].value);
  for (int i = 0; i < tv_taken_operand_count(group); i++)
    note_need(state, joined, tv_operand(group->node, i));
  if (tv_taken_operand_count(group))
    state->last_fixed = position;
  return started;
}

// The outputs that something else needs, or whose blocks are too large for scratch. Also gives the size of
// the largest other one.
static tv_values find_needed(chainer *state, const run *joined, tv_cut choice, int64_t *out_saved_bytes) {
  const tv_schedule_nodes *groups = &joined->groups;
  tv_values needed = {0};
  *out_saved_bytes = 0;
  for (int g = 0; g < groups->count; g++) {
    for (int i = 0; i < tv_output_count(&groups->items[g]->fusion); i++) {
      tv_value *output = tv_output(&groups->items[g]->fusion, i);
      int uses = *uses_of(state, output);
      for (int reader = g + 1; reader < groups->count; reader++)
        uses -= tv_find_read(groups->items[reader], output) != NULL;
      if (uses || (!choice.is_staged &&
                   tv_type_bytes(output->type) / choice.count > tv_largest_block_bytes(state->target)))
        TV_PUSH(state->arena, &needed, output);
      else
        *out_saved_bytes = tv_max(*out_saved_bytes, tv_type_bytes(output->type));
    }
  }
  return needed;
}

static tv_schedule_nodes chain_from_level(tv_graph_builder *graph, tv_schedule_nodes groups,
                                          const tv_values *results, const tv_target *target,
                                          tv_chain_level level);

// NULL where the groups are better left apart.
static tv_schedule_node *make_chain(chainer *state, const run *joined) {
  tv_cut choice = tv_choose_cut(&joined->size, state->level, state->target);
  int64_t saved_bytes;
  tv_cut_run cut = {.whole = joined->groups, .needed = find_needed(state, joined, choice, &saved_bytes)};
  if (!tv_saves_enough(&joined->size, saved_bytes, state->level))
    return NULL;
  cut.is_staged = choice.is_staged;
  cut.cutter = tv_begin_cutting(state->graph, choice.count);
  for (int i = 0; i < cut.whole.count; i++)
    TV_PUSH(state->arena, &cut.cut, tv_cut_schedule_node(&cut.cutter, cut.whole.items[i]));

  if (state->level != TV_CHAIN_ROWS) {
    tv_values needed_blocks = {0};
    for (int i = 0; i < cut.needed.count; i++)
      TV_PUSH(state->arena, &needed_blocks, tv_block_of(&cut.cutter, cut.needed.items[i]));
    tv_target link_target = tv_link_target(state->target, &cut.whole, cut.is_staged);
    cut.cut = chain_from_level(state->graph, cut.cut, &needed_blocks, &link_target,
                               cut.is_staged ? TV_CHAIN_TILES : TV_CHAIN_ROWS);
  }
  return tv_lay_out_chain(state->arena, &cut, state->target);
}

static tv_schedule_nodes chain_at_level(chainer *state, const tv_schedule_nodes *groups,
                                        const tv_values *results) {
  run **started = TV_NEW_ARRAY(state->arena, run *, groups->count);
  for (int i = 0; i < groups->count; i++)
    started[i] = start_run(state, groups->items[i], i);
  for (int i = 0; i < results->count; i++)
    ++*uses_of(state, results->items[i]);

  tv_schedule_nodes chained = {0};
  for (int position = 0; position < groups->count; position++) {
    const run *joined = current(started[position]);
    if (joined->position != position)
      continue;
    tv_schedule_node *chain = joined->groups.count > 1 ? make_chain(state, joined) : NULL;
    if (chain)
      TV_PUSH(state->arena, &chained, chain);
    for (int i = 0; !chain && i < joined->groups.count; i++)
      TV_PUSH(state->arena, &chained, joined->groups.items[i]);
  }
  return chained;
}

static tv_schedule_nodes chain_from_level(tv_graph_builder *graph, tv_schedule_nodes groups,
                                          const tv_values *results, const tv_target *target,
                                          tv_chain_level level) {
  chainer state = {.graph = graph, .arena = graph->arena, .target = target, .level = level, .last_fixed = -1};
  if (tv_has_links_for(&groups, level, target))
    groups = chain_at_level(&state, &groups, results);
  return level == TV_CHAIN_ROWS ? groups : chain_from_level(graph, groups, results, target, TV_CHAIN_ROWS);
}

tv_schedule_nodes tv_form_tiled_fusions(tv_graph_builder *graph, const tv_schedule_nodes *groups,
                                        const tv_values *results, const tv_target *target) {
  return chain_from_level(graph, *groups, results, target, TV_CHAIN_STAGES);
}
