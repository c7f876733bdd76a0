#include "compiler/codegen/common/domain.h"

#include "base/integers.h"
#include "compiler/cost/loops.h"

#include <stdlib.h>

enum { MOST_TRIALS = 8 };

// Axes have two or more elements and their product fits 63 bits, so a set of them fits a word.
typedef uint64_t axis_set;

typedef struct {
  tv_domain *domain;
  tv_emitter *emitter;
  const tv_atom *counters[64];
  axis_set *axes_of_inst; // by id; the top bit marks an entry as known
} trial;

void tv_domain_add_axis(tv_arena *arena, tv_domain *domain, tv_axis axis) {
  if (axis.size > 1)
    TV_PUSH(arena, &domain->axes, axis);
}

static void run_trial(trial *run, const tv_emitter *like, tv_loop_body *body, void *context) {
  tv_emitter *emitter = run->emitter = tv_emitter_create(like->arena, like->fusion, like->target);
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *index = tv_index_constant(indexer, run->domain->offset);
  for (int i = 0; i < run->domain->axes.count; i++) {
    const tv_axis *axis = &run->domain->axes.items[i];
    const tv_index *counter = tv_emit_count(emitter, axis->size);
    run->counters[i] = counter->terms[0].atom;
    index = tv_index_add(indexer, index, counter, axis->stride);
  }
  body(emitter, index, context);
}

static int axis_counted_by(const trial *run, const tv_atom *atom) {
  for (int i = 0; i < run->domain->axes.count; i++)
    if (run->counters[i] == atom)
      return i;
  return -1;
}

// For each axis, the size of an inner axis that would remove a division from `index`.
static void find_cuts(const trial *run, const tv_index *index, int64_t *cuts) {
  for (int i = 0; i < index->term_count; i++) {
    const tv_atom *atom = index->terms[i].atom;
    if (!atom->of)
      continue;
    find_cuts(run, atom->of, cuts);
    for (int j = 0; atom->kind != TV_ATOM_CLAMP && j < atom->of->term_count; j++) {
      int axis = axis_counted_by(run, atom->of->terms[j].atom);
      if (axis < 0)
        continue;
      int64_t size = run->domain->axes.items[axis].size;
      int64_t period = atom->operand / tv_gcd(atom->operand, atom->of->terms[j].factor);
      if (period > 1 && period < size && size % period == 0)
        cuts[axis] = tv_max(cuts[axis], period);
    }
  }
}

static bool cut_axes(const trial *run) {
  tv_domain *domain = run->domain;
  int64_t cuts[64] = {0};
  for (int i = 0; i < run->emitter->notes.count; i++)
    find_cuts(run, run->emitter->notes.items[i].index, cuts);

  tv_domain finer = {.offset = domain->offset, .interleaved_stores = domain->interleaved_stores};
  for (int i = 0; i < domain->axes.count; i++) {
    tv_axis inner = domain->axes.items[i];
    if (cuts[i]) {
      tv_axis outer = inner;
      outer.size /= cuts[i];
      outer.stride *= cuts[i];
      tv_domain_add_axis(run->emitter->arena, &finer, outer);
      inner.size = cuts[i];
    }
    tv_domain_add_axis(run->emitter->arena, &finer, inner);
  }
  bool has_changed = finer.axes.count > domain->axes.count;
  *domain = finer;
  return has_changed;
}

static axis_set axes_behind_inst(const trial *run, const tv_inst *inst) {
  const axis_set known = UINT64_C(1) << 63;
  axis_set *axes = &run->axes_of_inst[inst->id];
  if (*axes)
    return *axes & ~known;
  *axes = inst->op == TV_K_FOR ? known | UINT64_C(1) << (inst->body->depth - 1) : known;
  for (int i = 0; i < inst->operand_count; i++)
    *axes |= axes_behind_inst(run, inst->operands[i]);
  return *axes & ~known;
}

static axis_set axes_behind_atom(const trial *run, const tv_atom *atom) {
  if (!atom->of)
    return axes_behind_inst(run, atom->value);
  axis_set axes = 0;
  for (int i = 0; i < atom->of->term_count; i++)
    axes |= axes_behind_atom(run, atom->of->terms[i].atom);
  return axes;
}

// A clamped counter counts as the counter, since splitting at the borders removes the clamp.
static void find_steps(const trial *run, const tv_index *index, int64_t factor, int64_t *steps,
                       axis_set *irregular) {
  for (int i = 0; i < index->term_count; i++) {
    tv_term term = index->terms[i];
    int axis = axis_counted_by(run, term.atom);
    if (axis >= 0)
      steps[axis] += factor * term.factor;
    else if ((term.atom->kind == TV_ATOM_CLAMP && term.atom->of->term_count == 1) ||
             tv_is_long_clamp(run->emitter, term.atom))
      find_steps(run, term.atom->of, factor * term.factor, steps, irregular);
    else
      *irregular |= axes_behind_atom(run, term.atom);
  }
}

static void list_if_regular(const trial *run, const tv_note *note) {
  tv_domain *domain = run->domain;
  tv_arena *arena = run->emitter->arena;
  int64_t *steps = TV_NEW_ARRAY(arena, int64_t, domain->axes.count);
  tv_counter_clamp *clamps = TV_NEW_ARRAY(arena, tv_counter_clamp, domain->axes.count);
  bool is_padded = false;
  for (int i = 0; i < note->index->term_count; i++) {
    const tv_atom *atom = note->index->terms[i].atom;
    bool is_clamped =
        atom->kind == TV_ATOM_CLAMP && atom->of->term_count == 1 && atom->of->terms[0].factor == 1;
    int axis = axis_counted_by(run, is_clamped ? atom->of->terms[0].atom : atom);
    if (axis < 0 || steps[axis])
      return;
    steps[axis] = note->index->terms[i].factor;
    clamps[axis] =
        is_clamped ? (tv_counter_clamp){atom->of->constant, atom->operand} : (tv_counter_clamp){0, atom->max};
    is_padded |= is_clamped;
  }
  TV_PUSH(arena, &domain->regular_loads,
          (tv_regular_load){note->unpacked ? note->unpacked : note->value, note->index->constant, steps,
                            clamps, is_padded});
}

static void count_contiguous_access(const trial *run, const tv_note *note, int number) {
  tv_axis *axis = &run->domain->axes.items[number];
  int bits =
      note->kind == TV_NOTE_PACKED_LOAD ? note->packed_bits : 8 * tv_elements[note->buffer->element].bytes;
  axis->narrowest_bits = axis->contiguous_accesses++ ? (int)tv_min(axis->narrowest_bits, bits) : bits;
  axis->widest_bits = (int)tv_max(axis->widest_bits, bits);
  axis->alignment = tv_gcd(axis->alignment, note->index->constant);
  for (const tv_term *term = note->index->terms; term < note->index->terms + note->index->term_count; term++)
    if (term->atom != run->counters[number])
      axis->alignment = tv_gcd(axis->alignment, term->factor);
}

static void count_access(const trial *run, const tv_note *note) {
  tv_domain *domain = run->domain;
  domain->access_count++;
  domain->widest_element_bytes =
      (int)tv_max(domain->widest_element_bytes, tv_elements[note->buffer->element].bytes);
  int64_t steps[64] = {0};
  axis_set irregular = 0;
  find_steps(run, note->index, 1, steps, &irregular);
  bool is_load = note->kind != TV_NOTE_STORE;
  int64_t longest_near_step =
      tv_elements[note->buffer->element].bytes > 1 ? TV_LONGEST_NEAR_STEP : TV_LONGEST_NEAR_BYTE_STEP;
  if (note->kind == TV_NOTE_LOAD || note->unpacked)
    list_if_regular(run, note);
  for (int i = 0; i < domain->axes.count; i++) {
    tv_axis *axis = &domain->axes.items[i];
    int64_t step = steps[i];
    bool is_near =
        is_load ? llabs(step) <= longest_near_step : llabs(step) <= 1 || step == domain->interleaved_stores;
    if (irregular >> i & 1 || !is_near)
      axis->scattered_accesses++;
    else if (step == 1)
      count_contiguous_access(run, note, i);
    else if (step)
      axis->shuffles += (int)(llabs(step) + 1) / 2;
  }
}

static void add_border(const trial *run, const tv_note *note) {
  const tv_index *index = note->index;
  int number = index->term_count == 1 ? axis_counted_by(run, index->terms[0].atom) : -1;
  if (number < 0)
    return;
  // The first counter at which `factor * counter < room` changes its value.
  int64_t factor = index->terms[0].factor;
  int64_t room = note->bound - index->constant;
  int64_t border = factor > 0 ? tv_ceil_divide(room, factor) : tv_floor_divide(-room, -factor) + 1;

  tv_axis *axis = &run->domain->axes.items[number];
  if (tv_integers_find((tv_integers){axis->borders.items, axis->borders.count}, border) >= 0)
    return;
  TV_PUSH(run->emitter->arena, &axis->borders, border);
  int64_t *borders = axis->borders.items;
  for (int i = axis->borders.count - 1; i > 0 && borders[i - 1] > border; i--) {
    borders[i] = borders[i - 1];
    borders[i - 1] = border;
  }
}

static int find_longest_path(const tv_emitter *emitter) {
  const tv_inst_block *block = emitter->builder.block;
  int *lengths = TV_NEW_ARRAY(emitter->arena, int, emitter->builder.kernel->inst_count);
  int longest = 0;
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    for (int operand = 0; operand < inst->operand_count; operand++)
      lengths[inst->id] = (int)tv_max(lengths[inst->id], lengths[inst->operands[operand]->id] + 1);
    longest = (int)tv_max(longest, lengths[inst->id]);
  }
  return longest;
}

void tv_domain_refine(tv_domain *domain, const tv_emitter *like, tv_loop_body *body, void *context) {
  trial run = {.domain = domain};
  int trials = 0;
  do
    run_trial(&run, like, body, context);
  while (++trials < MOST_TRIALS && cut_axes(&run));

  tv_emitter *emitter = run.emitter;
  domain->inst_count = emitter->builder.kernel->inst_count;
  domain->widest_element_bytes = 1;
  domain->widest_value_bytes = emitter->widest_value_bytes;
  run.axes_of_inst = TV_NEW_ARRAY(emitter->arena, axis_set, domain->inst_count);
  for (int i = 0; i < emitter->notes.count; i++) {
    const tv_note *note = &emitter->notes.items[i];
    if (note->kind == TV_NOTE_BORDER)
      add_border(&run, note);
    else if (note->kind != TV_NOTE_NUMBER)
      count_access(&run, note);
  }
  // Constants and addresses outside the innermost loop cost nothing for each element.
  domain->inner_inst_count = emitter->builder.block->insts.count;
  domain->longest_path = find_longest_path(emitter);
  for (int i = 0; i < domain->inner_inst_count; i++)
    domain->computes_in_f64 |= emitter->builder.block->insts.items[i]->type.element == TV_F64;
}

void tv_emit_map_element(tv_emitter *emitter, const tv_index *index, void *context) {
  (void)context;
  tv_emit_outputs(emitter, &emitter->fusion->element_outputs, index);
}

tv_domain tv_map_domain(const tv_emitter *like) {
  tv_domain domain = {0};
  int64_t count = like->fusion->element_outputs.items[0]->type->count;
  tv_domain_add_axis(like->arena, &domain, (tv_axis){.size = count, .stride = 1});
  tv_domain_refine(&domain, like, tv_emit_map_element, NULL);
  return domain;
}
