// Scans by teams. A team goes along its line a stretch at a time: each member scans a few elements, the
// members' totals are scanned in scratch, and each then adds what came before it. Whatever lies past the
// line's end comes after every real element, so it may be anything.
#include "base/integers.h"
#include "compiler/kernel/gpu/lowerings.h"
#include "compiler/kernel/gpu/team.h"

enum { SHARE = 4, CYCLES_PER_ELEMENT = 8 };

typedef struct {
  tv_emitter *emitter;
  const tv_accumulator *totals;
  tv_around_axis shape;
  bool is_reverse;
  tv_team team;
  tv_exchange exchange;
  const tv_index *line;
} scanner;

static tv_inst **join(const scanner *scan, tv_inst *const *earlier, tv_inst *const *later) {
  return tv_continue_scan(scan->emitter, scan->totals, earlier, later);
}

// `so_far`, after what the member `distance` ranks below offered, if there is one.
static tv_inst **join_lower_rank(const scanner *scan, int round, int distance, tv_inst **so_far,
                                 bool comes_first) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *rank = tv_index_offset(indexer, scan->team.rank, -distance);
  tv_inst **other =
      tv_take(emitter, &scan->exchange, round, tv_index_clamp(indexer, rank, scan->team.size - 1));
  tv_inst **joined = comes_first ? join(scan, so_far, other) : join(scan, other, so_far);
  for (int i = 0; i < scan->totals->count; i++)
    joined[i] = tv_k_select(&emitter->builder, tv_index_emit_less(indexer, rank, 0), so_far[i], joined[i]);
  return joined;
}

// Returns the total of everything before this member's share, and moves the running total past the stretch.
static tv_inst **scan_shares(const scanner *scan, tv_inst **own_total) {
  tv_emitter *emitter = scan->emitter;
  int round = 0;
  for (int distance = 1;; distance *= 2, round++) {
    tv_offer(emitter, &scan->exchange, round, own_total);
    tv_k_barrier(&emitter->builder);
    if (distance == scan->team.size)
      break;
    own_total = join_lower_rank(scan, round, distance, own_total, false);
  }
  tv_inst **running = tv_get_totals(emitter, scan->totals);
  tv_inst **before = join_lower_rank(scan, round, 1, running, true);
  const tv_index *last = tv_index_constant(&emitter->indexer, scan->team.size - 1);
  tv_set_totals(emitter, scan->totals, join(scan, running, tv_take(emitter, &scan->exchange, round, last)));
  tv_k_barrier(&emitter->builder);
  return before;
}

static const tv_index *element_index(const scanner *scan, const tv_index *line, const tv_index *step) {
  tv_indexer *indexer = &scan->emitter->indexer;
  tv_around_axis shape = scan->shape;
  if (scan->is_reverse)
    step = tv_index_add(indexer, tv_index_constant(indexer, shape.length - 1), step, -1);
  step = tv_index_add(indexer, step, tv_index_quotient(indexer, line, shape.after), shape.length);
  return tv_index_add(indexer, tv_index_remainder(indexer, line, shape.after), step, shape.after);
}

static tv_inst **read_terms(const scanner *scan, const tv_index *step) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *index =
      element_index(scan, tv_index_clamp(indexer, scan->line, scan->shape.before * scan->shape.after - 1),
                    tv_index_clamp(indexer, step, scan->shape.length - 1));
  return tv_read_terms(emitter, scan->totals, index);
}

static void scan_stretch(const scanner *scan, const tv_index *first_step) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  tv_inst **partial[SHARE];
  for (int i = 0; i < SHARE; i++) {
    tv_inst **terms = read_terms(scan, tv_index_offset(indexer, first_step, i));
    partial[i] = i ? join(scan, partial[i - 1], terms) : terms;
  }
  tv_inst **before = scan_shares(scan, partial[SHARE - 1]);
  const tv_index *line = tv_emit_if_below(emitter, scan->line, scan->shape.before * scan->shape.after);
  for (int i = 0; i < SHARE; i++) {
    const tv_index *step =
        tv_emit_if_below(emitter, tv_index_offset(indexer, first_step, i), scan->shape.length);
    tv_emit_scanned(emitter, scan->totals, element_index(scan, line, step), join(scan, before, partial[i]));
    tv_emit_end(emitter);
  }
  tv_emit_end(emitter);
}

void tv_lower_gpu_scan(tv_emitter *emitter) {
  tv_totals totals = tv_totals_of(emitter);
  const tv_node *node = totals.items[0].node;
  tv_around_axis shape = tv_split_around(tv_result(node, 0)->type, tv_node_integer(node, "dimension"));
  int64_t lines = shape.before * shape.after;
  scanner scan = {.emitter = emitter,
                  .totals = totals.items,
                  .shape = shape,
                  .is_reverse = tv_node_integer(node, "is_reverse"),
                  .team = tv_choose_team(emitter, &totals, lines, shape.length, SHARE, shape.after == 1)};
  if (scan.team.size <= 2) {
    tv_lower_scan(emitter);
    return;
  }
  emitter->builder.kernel->work =
      tv_min(lines * shape.length, INT64_MAX / CYCLES_PER_ELEMENT) * CYCLES_PER_ELEMENT;
  scan.line = tv_emit_teams(emitter, &scan.team, lines);
  scan.exchange = tv_open_exchange(emitter, &scan.team, scan.totals);
  tv_start_totals(emitter, &totals, 1, false);
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *stretch =
      tv_emit_count(emitter, tv_ceil_divide(shape.length, (int64_t)SHARE * scan.team.size));
  scan_stretch(
      &scan, tv_index_scale(indexer, tv_index_add(indexer, scan.team.rank, stretch, scan.team.size), SHARE));
  tv_emit_end(emitter);
}
