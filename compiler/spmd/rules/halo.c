// Chooses among three strategies by the bytes that they move. If windows stay near their own shards, every
// partition sends the same edges to its neighbours. If they drift far, whole windows are sent in rounds of
// collective permutes. Otherwise the line is all-gathered.
#include "compiler/spmd/rules/halo.h"

#include "base/integers.h"
#include "compiler/cost/collectives.h"
#include "compiler/rewrite/graph_formula.h"

typedef struct {
  tv_spmd_builder *spmd;
  tv_graph_builder *graph;
  const tv_peers *peers;
  int peer_count;
  tv_line line;
  int64_t shard_length;
  const tv_windows *windows;
} fetch;

typedef struct {
  int64_t first, end;
} range;

tv_line tv_line_of(const tv_shard *shard, int dim) {
  return (tv_line){shard->value, dim, shard->whole->dims[dim], shard->sharding->dims[dim].count > 0};
}

static fetch begin_fetch(tv_spmd_builder *spmd, const tv_peers *peers, tv_line line,
                         const tv_windows *windows) {
  return (fetch){
      spmd, spmd->graph, peers, tv_axes_size(&peers->axes), line, line.value->type->dims[line.dim], windows};
}

static range needed_by(const fetch *f, int peer) {
  const tv_windows *w = f->windows;
  int64_t start = w->start + peer * w->step;
  return (range){tv_max(start, tv_max(w->first_needed, 0)),
                 tv_min(start + w->length, tv_min(w->end_needed, f->line.length))};
}

// What any peer needs, counted from the start of its own shard. Empty if none needs anything.
static range relative_need(const fetch *f) {
  range all = {INT64_MAX, INT64_MIN};
  for (int peer = 0; peer < f->peer_count; peer++) {
    range need = needed_by(f, peer);
    if (need.first < need.end)
      all = (range){tv_min(all.first, need.first - peer * f->shard_length),
                    tv_max(all.end, need.end - peer * f->shard_length)};
  }
  return all;
}

// Each peer's window, out of an array that starts `origin` + `origin_step` * its number into the line.
static tv_value *cut_windows(const fetch *f, tv_value *array, int64_t origin, int64_t origin_step) {
  const tv_windows *w = f->windows;
  int dim = f->line.dim;
  int64_t start = w->start - origin, drift = w->step - origin_step,
          last_start = start + drift * (f->peer_count - 1);
  int64_t beyond = tv_max(start, last_start) + w->length - array->type->dims[dim];
  int64_t low = tv_min(tv_max(-tv_min(start, last_start), 0), w->length),
          high = tv_min(tv_max(beyond, 0), w->length);
  array = tv_g_pad_along(f->graph, array, w->filler, dim, low, high);
  if (drift != 0)
    return tv_g_slice_at(f->graph, array, dim, tv_g_offset(f->spmd, f->peers, start + low, drift), w->length);
  start = tv_min(tv_max(start + low, 0), array->type->dims[dim] - w->length);
  return tv_g_slice(f->graph, array, dim, start, w->length, 1);
}

// A part of the shard of the peer that is `distance` further on.
static tv_value *take_from_neighbour(const fetch *f, int64_t distance, range part, bool wraps) {
  tv_value *piece = tv_g_slice(f->graph, f->line.value, f->line.dim, part.first, part.end - part.first, 1);
  if (distance == 0)
    return piece;
  int *targets = TV_NEW_ARRAY(f->graph->arena, int, f->peer_count);
  for (int peer = 0; peer < f->peer_count; peer++) {
    int64_t target = peer - distance + (wraps && peer < distance ? f->peer_count : 0);
    targets[peer] = target >= 0 && target < f->peer_count ? (int)target : -1;
  }
  return tv_g_send_to_peers(f->spmd, f->peers, piece, targets);
}

static tv_value *join_neighbours(const fetch *f, range need, bool wraps) {
  int64_t length = f->shard_length;
  tv_value *filler = f->windows ? f->windows->filler : NULL;
  tv_values pieces = {0};
  for (int64_t distance = tv_floor_divide(need.first, length); distance * length < need.end; distance++) {
    range part = {tv_max(need.first - distance * length, 0), tv_min(need.end - distance * length, length)};
    tv_value *piece = take_from_neighbour(f, wraps ? distance % f->peer_count : distance, part, wraps);
    if (filler && (distance != 0 || length * f->peer_count != f->line.length)) {
      tv_value *first_index = tv_g_offset(f->spmd, f->peers, distance * length + part.first, length);
      piece = tv_g_keep_range(f->graph, piece, filler, f->line.dim, first_index, 0, f->line.length);
    }
    TV_PUSH(f->graph->arena, &pieces, piece);
  }
  return tv_g_concatenate(f->graph, pieces.items, pieces.count, f->line.dim);
}

// In one round, each peer sends at most one window and gets at most one.
typedef struct {
  int *targets;
  int64_t *sent_from;   // where, in the sender's shard, the target's window starts
  int64_t *sender_edge; // where, in the target's window, the sender's shard starts; or the window's length
  bool *receives;
} exchange_round;

typedef TV_LIST(exchange_round) round_list;

static exchange_round *free_round(const fetch *f, round_list *rounds, int sender, int target) {
  for (int i = 0; i < rounds->count; i++)
    if (rounds->items[i].targets[sender] < 0 && !rounds->items[i].receives[target])
      return &rounds->items[i];
  tv_arena *arena = f->graph->arena;
  exchange_round added = {
      TV_NEW_ARRAY(arena, int, f->peer_count), TV_NEW_ARRAY(arena, int64_t, f->peer_count),
      TV_NEW_ARRAY(arena, int64_t, f->peer_count), TV_NEW_ARRAY(arena, bool, f->peer_count)};
  for (int peer = 0; peer < f->peer_count; peer++) {
    added.targets[peer] = -1;
    added.sender_edge[peer] = f->windows->length;
  }
  TV_PUSH(arena, rounds, added);
  return &rounds->items[rounds->count - 1];
}

static round_list plan_rounds(const fetch *f) {
  round_list rounds = {0};
  for (int target = 0; target < f->peer_count; target++) {
    range need = needed_by(f, target);
    if (need.first >= need.end)
      continue;
    for (int64_t sender = need.first / f->shard_length;
         sender * f->shard_length < need.end && rounds.count <= TV_MAX_HALO_MESSAGES; sender++) {
      if (sender == target)
        continue;
      exchange_round *round = free_round(f, &rounds, (int)sender, target);
      round->targets[sender] = target;
      round->receives[target] = true;
      round->sent_from[sender] = f->windows->start + target * f->windows->step - sender * f->shard_length;
      round->sender_edge[target] = -round->sent_from[sender];
    }
  }
  return rounds;
}

static tv_value *fetch_in_rounds(const fetch *f, const round_list *rounds) {
  tv_graph_builder *graph = f->graph;
  const tv_windows *w = f->windows;
  int dim = f->line.dim;
  tv_value *window = cut_windows(f, f->line.value, 0, f->shard_length);
  for (const exchange_round *round = rounds->items; round < rounds->items + rounds->count; round++) {
    tv_value *start = tv_g_own_item(f->spmd, f->peers, round->sent_from);
    tv_value *sent = tv_g_window_at(graph, f->line.value, NULL, dim, start, w->length);
    tv_value *received = tv_g_send_to_peers(f->spmd, f->peers, sent, round->targets);
    tv_value *first_index = negated(graph, tv_g_own_item(f->spmd, f->peers, round->sender_edge));
    window = tv_g_keep_range(graph, received, window, dim, first_index, 0, f->shard_length);
  }
  if (!w->filler)
    return window;
  return tv_g_keep_range(graph, window, w->filler, dim, tv_g_offset(f->spmd, f->peers, w->start, w->step), 0,
                         f->line.length);
}

tv_value *tv_g_fetch_windows(tv_spmd_builder *spmd, const tv_peers *peers, tv_line line,
                             const tv_windows *windows) {
  fetch f = begin_fetch(spmd, peers, line, windows);
  range need = relative_need(&f);
  if (need.first >= need.end)
    return cut_windows(&f, tv_g_slice(f.graph, line.value, line.dim, 0, 0, 1), 0, 0);
  if (!line.is_split)
    return cut_windows(&f, line.value, 0, 0);

  int64_t own = tv_max(tv_min(need.end, f.shard_length) - tv_max(need.first, 0), 0);
  int64_t from_neighbours = need.end - need.first - own, by_gathering = (f.peer_count - 1) * f.shard_length;
  round_list rounds = plan_rounds(&f);
  int64_t in_rounds = rounds.count > TV_MAX_HALO_MESSAGES ? INT64_MAX : rounds.count * windows->length;
  if (from_neighbours <= tv_min(tv_min(in_rounds, by_gathering), TV_MAX_HALO_MESSAGES * f.shard_length))
    return cut_windows(&f, join_neighbours(&f, need, false), need.first, f.shard_length);
  if (in_rounds < by_gathering)
    return fetch_in_rounds(&f, &rounds);
  tv_value *whole = tv_g_all_gather(spmd, peers, line.value, line.dim);
  return cut_windows(&f, tv_g_slice(f.graph, whole, line.dim, 0, line.length, 1), 0, 0);
}

tv_value *tv_g_rotate(tv_spmd_builder *spmd, const tv_peers *peers, tv_line line, int64_t shift) {
  fetch f = begin_fetch(spmd, peers, line, NULL);
  return join_neighbours(&f, (range){shift, shift + f.shard_length}, true);
}

// Each shard gets a gap at its end too, so that the dilated shards still concatenate to the dilated line.
static tv_line dilate(tv_graph_builder *graph, tv_line line, tv_value *filler, int64_t dilation) {
  tv_dims none = {.count = line.value->type->rank}, gaps = none, high = none;
  gaps.items[line.dim] = dilation - 1;
  high.items[line.dim] = line.is_split ? dilation - 1 : 0;
  line.value = tv_g_pad(graph, line.value, filler, &none, &high, &gaps);
  line.length = line.length ? (line.length - 1) * dilation + 1 : 0;
  return line;
}

tv_value *tv_g_fetch_for_sliding(tv_spmd_builder *spmd, const tv_peers *peers, tv_line line,
                                 int64_t result_length, tv_value *filler, tv_sliding *sliding) {
  int64_t result_count = tv_ceil_divide(result_length, tv_axes_size(&peers->axes));
  int64_t start = -sliding->low, step = result_count * sliding->stride;
  int64_t span = (result_count - 1) * sliding->stride + sliding->reach;
  int64_t last_read = start + (result_length - 1) * sliding->stride + sliding->reach - 1;
  // The op can keep its dilation only if the elements have the same phase on every peer.
  if (sliding->dilation > 1 && (step % sliding->dilation || span < sliding->dilation)) {
    line = dilate(spmd->graph, line, filler, sliding->dilation);
    sliding->dilation = 1;
  }
  int64_t dilation = sliding->dilation, first = tv_ceil_divide(start, dilation);
  int64_t last = tv_floor_divide(start + span - 1, dilation);
  sliding->low = first * dilation - start;
  sliding->high = start + span - 1 - last * dilation;
  tv_windows windows = {first, step / dilation, last - first + 1, 0, tv_floor_divide(last_read, dilation) + 1,
                        filler};
  return tv_g_fetch_windows(spmd, peers, line, &windows);
}
