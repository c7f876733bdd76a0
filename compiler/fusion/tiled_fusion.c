// Tiled fusion (tile and fuse). Fusions that read each other only within tiles of rows become stages that run
// tile by tile, so the arrays between them need memory for one tile only:
//
//   fusion x -> s { reduce }; fusion x, s -> y { divide }
//     =>   tiled fusion x -> y { for each tile t: s = reduce(x[t]); y[t] = divide(x[t], s) }
//
// Each schedule node starts as a candidate of its own and merges with its producers, as long as their common
// tiles stay small and many. This happens twice: first around the large intermediates of matmuls, and then,
// within those tiled fusions and between them, without matmuls.
#include "compiler/fusion/tiled_fusion.h"

#include "base/integers.h"
#include "compiler/cost/fusion.h"
#include "compiler/fusion/tiled_fusion_layout.h"
#include "compiler/fusion/tiled_fusion_policy.h"

typedef struct candidate {
  tv_schedule_nodes nodes;
  struct candidate *merged_into;
  int position;
  TV_LIST(struct candidate *) readers;
  bool is_fenced;
  bool is_closed;
  int buffer_count;   // at most
  int64_t bytes;      // likewise, as tv_schedule_node_bytes counts them
  tv_tiled_size size; // `tiles` is 0 until it is needed
} candidate;

typedef struct {
  tv_graph_builder *graph;
  tv_arena *arena;
  const tv_target *target;
  tv_tiling_level level;
  tv_map producers, uses; // by value id: a candidate, and how many nodes and results use it
  tv_map tile_counts;     // by schedule node
  int last_fixed;         // the position of the last loop, branch or update; nothing sinks past it
} tile_fuser;

static candidate *find_merged(candidate *merged) {
  while (merged && merged->merged_into)
    merged = merged->merged_into;
  return merged;
}

static candidate *producer_of(const tile_fuser *state, const tv_value *value) {
  return find_merged(tv_map_find(&state->producers, &value->id, sizeof value->id));
}

static int *uses_of(tile_fuser *state, const tv_value *value) {
  void **place = tv_map_place(state->arena, &state->uses, &value->id, sizeof value->id);
  if (!*place)
    *place = TV_NEW(state->arena, int);
  return *place;
}

static const tv_tile_counts *tile_counts_of(tile_fuser *state, const tv_schedule_node *item) {
  void **place = tv_map_place(state->arena, &state->tile_counts, &item, sizeof(tv_schedule_node *));
  if (!*place) {
    tv_tile_counts counts = tv_count_row_tiles(state->arena, item);
    *place = TV_COPY_ARRAY(state->arena, tv_tile_counts, &counts, 1);
  }
  return *place;
}

// The largest tile count that suits both candidates.
static int64_t common_tile_count(tile_fuser *state, const candidate *earlier, const candidate *later) {
  int64_t tiles =
      tv_gcd(earlier->size.tiles ? earlier->size.tiles : tile_counts_of(state, earlier->nodes.items[0])->own,
             later->size.tiles);
  for (int g = 0; g < later->nodes.count; g++) {
    const tv_schedule_node *item = later->nodes.items[g];
    const tv_tile_counts *counts = tile_counts_of(state, item);
    tiles = tv_gcd(tiles, counts->own);
    for (int i = 0; i < item->reads.count; i++)
      if (producer_of(state, item->reads.items[i].value) == earlier)
        tiles = tv_gcd(tiles, counts->of_reads[i]);
  }
  return tiles;
}

static bool is_needed_before(const candidate *producer, const candidate *later) {
  for (int i = 0; i < producer->readers.count; i++) {
    const candidate *reader = find_merged(producer->readers.items[i]);
    if (reader != producer && reader->position < later->position)
      return true;
  }
  return false;
}

// As in fusion.c: the later's position if nothing in between needs the earlier, or the earlier's if the later
// needs nothing in between. Otherwise -1.
static int joint_position(const tile_fuser *state, const candidate *earlier, const candidate *later) {
  if (earlier->position > state->last_fixed && !is_needed_before(earlier, later))
    return later->position;
  if (later->is_fenced && !earlier->is_fenced)
    return -1;
  for (int g = 0; g < later->nodes.count; g++) {
    const tv_schedule_node *item = later->nodes.items[g];
    for (int i = 0; i < item->reads.count; i++) {
      const candidate *producer = producer_of(state, item->reads.items[i].value);
      if (producer && producer != later && producer->position > earlier->position)
        return -1;
    }
  }
  return earlier->position;
}

static int count_reads_from(const tile_fuser *state, const candidate *reader, const candidate *producer) {
  int count = 0;
  for (int g = 0; g < reader->nodes.count; g++)
    for (int i = 0; i < reader->nodes.items[g]->reads.count; i++)
      count += producer_of(state, reader->nodes.items[g]->reads.items[i].value) == producer;
  return count;
}

// Returns the merged candidate, or `newer` if they cannot fuse.
static candidate *try_to_fuse(tile_fuser *state, candidate *newer, candidate *other) {
  if (!other || other == newer || other->is_closed ||
      newer->nodes.count + other->nodes.count > TV_MAX_TILED_STAGES ||
      newer->buffer_count + other->buffer_count >= state->target->hardware.max_kernel_buffers ||
      newer->bytes + other->bytes > state->target->options.kernel_bytes)
    return newer;
  candidate *earlier = other->position < newer->position ? other : newer;
  candidate *later = earlier == other ? newer : other;
  tv_tiled_size size = tv_merge_tiled_sizes(earlier->size, later->size);
  if (!tv_is_worth_tiling(&size, state->level, state->target))
    return newer;
  int position = joint_position(state, earlier, later);
  if (position < 0)
    return newer;
  size.tiles = common_tile_count(state, earlier, later);
  if (!tv_choose_tile_count(&size, state->level, state->target).count)
    return newer;

  for (int i = 0; i < later->nodes.count; i++)
    TV_PUSH(state->arena, &earlier->nodes, later->nodes.items[i]);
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

static void note_use(tile_fuser *state, candidate *reader, const tv_value *value) {
  ++*uses_of(state, value);
  candidate *producer = producer_of(state, value);
  if (producer && producer != reader)
    TV_PUSH(state->arena, &producer->readers, reader);
}

static const tv_schedule_node *node_that_makes(const candidate *producer, const tv_value *value) {
  int number = 0;
  while (!tv_is_output(&producer->nodes.items[number]->fusion, value))
    number++;
  return producer->nodes.items[number];
}

static candidate *fuse_producers(tile_fuser *state, candidate *merged, const tv_schedule_node *item) {
  for (int attempt = 0; attempt < 2; attempt++) {
    for (int i = 0; i < item->reads.count; i++) {
      const tv_value *value = item->reads.items[i].value;
      candidate *producer = producer_of(state, value);
      if (producer && producer != merged && !producer->is_closed &&
          tv_is_tileable_edge(node_that_makes(producer, value), item, value))
        merged = try_to_fuse(state, merged, producer);
    }
  }
  return merged;
}

static candidate *start_candidate(tile_fuser *state, tv_schedule_node *item, int position) {
  candidate *started = TV_NEW(state->arena, candidate);
  *started = (candidate){.position = position,
                         .is_fenced = item->is_fenced,
                         .is_closed = !tv_can_be_stage(item, state->level, state->target),
                         .buffer_count = item->reads.count + tv_output_count(&item->fusion),
                         .bytes = tv_schedule_node_bytes(item, state->target)};
  TV_PUSH(state->arena, &started->nodes, item);
  int made = item->is_kernel ? tv_output_count(&item->fusion) : item->node->results.count;
  for (int i = 0; i < made; i++) {
    const tv_value *value = item->is_kernel ? tv_output(&item->fusion, i) : tv_result(item->node, i);
    *tv_map_place(state->arena, &state->producers, &value->id, sizeof value->id) = started;
  }

  candidate *merged = started;
  if (!started->is_closed) {
    started->size = tv_size_of_stage(item);
    merged = fuse_producers(state, started, item);
  }
  for (int i = 0; i < item->reads.count; i++)
    note_use(state, merged, item->reads.items[i].value);
  for (int i = 0; i < tv_taken_operand_count(item); i++)
    note_use(state, merged, tv_operand(item->node, i));
  if (tv_taken_operand_count(item))
    state->last_fixed = position;
  return started;
}

// The live-out outputs, and those whose tiles are too large for scratch. Also gives the size of the largest
// other one.
static tv_values find_live_outs(tile_fuser *state, const candidate *merged, tv_tile_choice choice,
                                int64_t *out_saved_bytes) {
  const tv_schedule_nodes *nodes = &merged->nodes;
  tv_values live_outs = {0};
  *out_saved_bytes = 0;
  for (int g = 0; g < nodes->count; g++) {
    for (int i = 0; i < tv_output_count(&nodes->items[g]->fusion); i++) {
      tv_value *output = tv_output(&nodes->items[g]->fusion, i);
      int uses = *uses_of(state, output);
      for (int reader = g + 1; reader < nodes->count; reader++)
        uses -= tv_find_read(nodes->items[reader], output) != NULL;
      if (uses || (!choice.has_separate_launches &&
                   tv_type_bytes(output->type) / choice.count > tv_largest_tile_bytes(state->target)))
        TV_PUSH(state->arena, &live_outs, output);
      else
        *out_saved_bytes = tv_max(*out_saved_bytes, tv_type_bytes(output->type));
    }
  }
  return live_outs;
}

static tv_schedule_nodes fuse_from_level(tv_graph_builder *graph, tv_schedule_nodes nodes,
                                         const tv_values *results, const tv_target *target,
                                         tv_tiling_level level);

// NULL where the fusions are better left apart.
static tv_schedule_node *make_tiled_fusion(tile_fuser *state, const candidate *merged) {
  tv_tile_choice choice = tv_choose_tile_count(&merged->size, state->level, state->target);
  int64_t saved_bytes;
  tv_tiled_stages parts = {.whole = merged->nodes,
                           .live_outs = find_live_outs(state, merged, choice, &saved_bytes)};
  if (!tv_saves_enough(&merged->size, saved_bytes, state->level))
    return NULL;
  parts.has_separate_launches = choice.has_separate_launches;
  parts.tiler = tv_begin_row_tiling(state->graph, choice.count);
  for (int i = 0; i < parts.whole.count; i++)
    TV_PUSH(state->arena, &parts.tiled, tv_tile_schedule_node(&parts.tiler, parts.whole.items[i]));

  if (state->level != TV_TILE_ROWS_ONLY) {
    tv_values live_out_tiles = {0};
    for (int i = 0; i < parts.live_outs.count; i++)
      TV_PUSH(state->arena, &live_out_tiles, tv_tile_of(&parts.tiler, parts.live_outs.items[i]));
    tv_target stage_target = tv_stage_target(state->target, &parts.whole, parts.has_separate_launches);
    parts.tiled =
        fuse_from_level(state->graph, parts.tiled, &live_out_tiles, &stage_target,
                        parts.has_separate_launches ? TV_TILE_MATMULS_IN_KERNEL : TV_TILE_ROWS_ONLY);
  }
  return tv_build_tiled_fusion(state->arena, &parts, state->target);
}

static tv_schedule_nodes fuse_at_level(tile_fuser *state, const tv_schedule_nodes *nodes,
                                       const tv_values *results) {
  candidate **started = TV_NEW_ARRAY(state->arena, candidate *, nodes->count);
  for (int i = 0; i < nodes->count; i++)
    started[i] = start_candidate(state, nodes->items[i], i);
  for (int i = 0; i < results->count; i++)
    ++*uses_of(state, results->items[i]);

  tv_schedule_nodes fused = {0};
  for (int position = 0; position < nodes->count; position++) {
    const candidate *merged = find_merged(started[position]);
    if (merged->position != position)
      continue;
    tv_schedule_node *made_node = merged->nodes.count > 1 ? make_tiled_fusion(state, merged) : NULL;
    if (made_node)
      TV_PUSH(state->arena, &fused, made_node);
    for (int i = 0; !made_node && i < merged->nodes.count; i++)
      TV_PUSH(state->arena, &fused, merged->nodes.items[i]);
  }
  return fused;
}

static tv_schedule_nodes fuse_from_level(tv_graph_builder *graph, tv_schedule_nodes nodes,
                                         const tv_values *results, const tv_target *target,
                                         tv_tiling_level level) {
  tile_fuser state = {
      .graph = graph, .arena = graph->arena, .target = target, .level = level, .last_fixed = -1};
  if (tv_has_stages_for(&nodes, level, target))
    nodes = fuse_at_level(&state, &nodes, results);
  return level == TV_TILE_ROWS_ONLY ? nodes
                                    : fuse_from_level(graph, nodes, results, target, TV_TILE_ROWS_ONLY);
}

tv_schedule_nodes tv_form_tiled_fusions(tv_graph_builder *graph, const tv_schedule_nodes *nodes,
                                        const tv_values *results, const tv_target *target) {
  return fuse_from_level(graph, *nodes, results, target, TV_TILE_MATMULS);
}
