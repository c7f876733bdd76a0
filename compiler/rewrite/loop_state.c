// An array that is only sliced and updated has a *footprint* in each iteration: the boxes that those ops may
// touch. The test is by enumeration, so an index may be any arithmetic on the counter:
//
//   for t: y = dynamic_update_slice(y, f(t), t / 4 * 128, t % 4 * 128)   =>   overwritten
//
// A first pass over the iterations finds the coarsest lattice that has every box's edges. A second gives each
// of its cells to the iteration that touches it.
#include "compiler/rewrite/loop_state.h"

#include "base/integers.h"
#include "compiler/rewrite/induction.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"
#include "compiler/rewrite/value_ranges.h"

enum { MOST_ITERATIONS = 1 << 18, MOST_CELLS = 1 << 22 }; // bound the time and memory of the enumeration

// Where an op stands in the loop's body: in a branch, or else in an inner loop.
typedef struct nesting {
  const struct nesting *outer;
  const tv_node *owner;
  int region;
} nesting;

typedef struct {
  const tv_node *node; // a dynamic_slice or a dynamic_update_slice
  const nesting *place;
} access;

typedef TV_LIST(access) accesses;

typedef struct {
  tv_arena *arena;
  const int *use_counts;
  tv_state_kind *kinds;
  tv_value_ranges *ranges;
  int *searches; // by value id: the last search in which it was a version of the array
  int search;
  int other_uses;         // of those versions, that the search has not met yet
  const tv_value *latest; // the only one that may be updated
} analysis;

// Accesses.

static bool is_version(const analysis *state, const tv_value *value) {
  return state->searches[value->id] == state->search;
}

static void add_version(analysis *state, const tv_value *value) {
  state->searches[value->id] = state->search;
  state->other_uses += state->use_counts[value->id];
  state->latest = value;
}

static bool take_use(analysis *state, const tv_value *value) {
  state->other_uses -= is_version(state, value);
  return is_version(state, value);
}

static bool take_latest(analysis *state, const tv_value *value) {
  return value == state->latest && take_use(state, value);
}

static bool find_accesses(analysis *state, const tv_block *block, const nesting *place, accesses *found);

static int position_of(const tv_values *values, const tv_value *value) {
  for (int i = 0; i < values->count; i++)
    if (values->items[i] == value)
      return i;
  return -1;
}

// Follows the array through a loop or a branch. An untied branch captures the array that it passes on.
static bool enter_regions(analysis *state, const tv_node *node, const nesting *place, accesses *found) {
  bool is_loop = node->op == TV_OP_WHILE;
  const tv_value *before = state->latest;
  int operand = position_of(&node->operands, before), passed = operand < 0 ? -1 : operand - !is_loop;
  if (operand >= 0 && passed < 0) // it chooses the branch
    return false;
  state->other_uses -= operand >= 0;
  for (int r = is_loop; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    state->latest = before;
    if (operand >= 0)
      add_version(state, region->parameters.items[passed]);
    if (!find_accesses(state, region, TV_COPY_ARRAY(state->arena, nesting, (&(nesting){place, node, r}), 1),
                       found))
      return false;
    if (r == 0 && operand < 0)
      passed = position_of(&region->results, state->latest);
    if (passed >= 0 ? !take_latest(state, region->results.items[passed]) : state->latest != before)
      return false;
  }
  if (passed >= 0 && is_loop)
    add_version(state, node->regions.items[0]->parameters.items[passed]);
  if (passed >= 0)
    add_version(state, tv_result(node, passed));
  return true;
}

static bool find_accesses(analysis *state, const tv_block *block, const nesting *place, accesses *found) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    bool writes = node->op == TV_OP_DYNAMIC_UPDATE_SLICE;
    if ((node->op == TV_OP_WHILE || tv_is_case(node->op)) && !enter_regions(state, node, place, found))
      return false;
    if (writes ? take_latest(state, tv_operand(node, 0))
               : node->op == TV_OP_DYNAMIC_SLICE && take_use(state, tv_operand(node, 0))) {
      TV_PUSH(state->arena, found, (access){node, place});
      if (writes)
        add_version(state, tv_result(node, 0));
    }
  }
  return true;
}

// False if the array has any other use.
static bool list_accesses(analysis *state, const tv_node *loop, int index, accesses *found) {
  const tv_block *body = loop->regions.items[1];
  state->search++;
  state->other_uses = state->use_counts[loop->regions.items[0]->parameters.items[index]->id];
  add_version(state, body->parameters.items[index]);
  return find_accesses(state, body, NULL, found) && take_latest(state, body->results.items[index]) &&
         state->other_uses == 0 && tv_result(loop, index)->type->count > 0;
}

// Footprints.

typedef struct {
  int64_t begin[TV_MAX_RANK], end[TV_MAX_RANK];
  bool is_written; // certainly, and in whole
} box;

typedef struct {
  const tv_type *array;
  int64_t units[TV_MAX_RANK], counts[TV_MAX_RANK]; // the cells' sizes and numbers along each axis
  int32_t *owners;                                 // one more than the iteration, or 0
  int64_t claimed;
} lattice;

// False if the access is in a branch that is not taken.
static bool find_box(const analysis *state, const access *own, box *out) {
  const tv_node *node = own->node;
  bool writes = node->op == TV_OP_DYNAMIC_UPDATE_SLICE;
  out->is_written = writes;
  for (const nesting *place = own->place; place; place = place->outer) {
    bool is_loop = place->owner->op == TV_OP_WHILE;
    tv_interval index =
        is_loop ? (tv_interval){0, 1} : tv_range_of(state->ranges, tv_operand(place->owner, 0));
    int last = place->owner->regions.count - 1;
    if (index.min != index.max)
      out->is_written = false;
    else if (place->region != (index.min < 0 || index.min > last ? last : index.min))
      return false;
  }
  const tv_type *array = tv_operand(node, 0)->type;
  const tv_type *window = (writes ? tv_operand(node, 1) : tv_result(node, 0))->type;
  for (int axis = 0; axis < array->rank; axis++) {
    tv_interval start = tv_range_of(state->ranges, tv_operand(node, 1 + writes + axis));
    int64_t room = array->dims[axis] - window->dims[axis];
    out->begin[axis] = tv_min(tv_max(start.min, 0), room);
    out->end[axis] = tv_min(tv_max(start.max, 0), room) + window->dims[axis];
    out->is_written &= out->end[axis] - out->begin[axis] == window->dims[axis];
  }
  return window->count > 0;
}

// False if another iteration has one of the box's cells. `cell` numbers those of the axes before `axis`.
static bool claim(lattice *cells, const box *touched, int32_t owner, int axis, int64_t cell) {
  if (axis == cells->array->rank) {
    int32_t before = cells->owners[cell];
    cells->owners[cell] = owner;
    cells->claimed += !before;
    return !before || before == owner;
  }
  for (int64_t i = touched->begin[axis] / cells->units[axis]; i * cells->units[axis] < touched->end[axis];
       i++)
    if (!claim(cells, touched, owner, axis + 1, cell * cells->counts[axis] + i))
      return false;
  return true;
}

static void assume_inner_counters(const analysis *state, const nesting *place) {
  for (; place; place = place->outer) {
    const tv_values *parameters = &place->owner->regions.items[place->region]->parameters;
    tv_affine_index index;
    for (int i = 0; place->owner->op == TV_OP_WHILE && i < parameters->count; i++)
      if (tv_trace_affine_index(place->owner, parameters->items[i], &index))
        tv_assume_range(state->ranges, parameters->items[i],
                        (tv_interval){tv_min(index.first, index.last), tv_max(index.first, index.last)});
  }
}

// Gives the number of cells.
static int64_t find_lattice(const analysis *state, const tv_value *counter, int64_t iterations,
                            const accesses *found, lattice *cells) {
  const tv_type *array = cells->array;
  box touched = {0};
  for (int64_t t = 0; t < iterations; t++) {
    tv_assume_range(state->ranges, counter, (tv_interval){t, t});
    for (int i = 0; i < found->count; i++) {
      bool is_reached = find_box(state, &found->items[i], &touched);
      for (int axis = 0; is_reached && axis < array->rank; axis++)
        cells->units[axis] =
            tv_gcd(tv_gcd(cells->units[axis], touched.begin[axis]), touched.end[axis] % array->dims[axis]);
    }
  }
  int64_t count = 1;
  for (int axis = 0; axis < array->rank; axis++) {
    cells->units[axis] = cells->units[axis] ? cells->units[axis] : array->dims[axis];
    cells->counts[axis] = tv_ceil_divide(array->dims[axis], cells->units[axis]);
    count *= cells->counts[axis];
  }
  return count;
}

static tv_state_kind compare_footprints(const analysis *state, const tv_value *counter, int64_t iterations,
                                        const tv_type *array, const accesses *found) {
  for (int i = 0; i < found->count; i++)
    assume_inner_counters(state, found->items[i].place);
  lattice cells = {.array = array};
  int64_t cell_count = find_lattice(state, counter, iterations, found, &cells);
  if (cell_count > MOST_CELLS)
    return TV_STATE_CARRIED;
  cells.owners = TV_NEW_ARRAY(state->arena, int32_t, cell_count);
  bool only_writes = true;
  box touched = {0};
  for (int64_t t = 0; t < iterations; t++) {
    tv_assume_range(state->ranges, counter, (tv_interval){t, t});
    for (int i = 0; i < found->count; i++) {
      if (!find_box(state, &found->items[i], &touched))
        continue;
      if (!claim(&cells, &touched, (int32_t)t + 1, 0, 0))
        return TV_STATE_CARRIED;
      only_writes &= touched.is_written;
    }
  }
  return only_writes && cells.claimed == cell_count ? TV_STATE_OVERWRITTEN : TV_STATE_DISJOINT;
}

// Loops.

static bool is_stacked(const analysis *state, const tv_node *loop, int index) {
  const tv_node *update = tv_stacking_update(loop, index);
  return update && state->use_counts[tv_operand(update, 0)->id] == 1 &&
         state->use_counts[tv_result(update, 0)->id] == 1;
}

// Only a loop that may be parallel repays the enumeration.
static void classify_state(analysis *state, const tv_node *loop) {
  tv_counted_loop counted = tv_count_loop(loop);
  accesses *found = TV_NEW_ARRAY(state->arena, accesses, loop->results.count);
  bool may_be_parallel =
      counted.trip_count > 0 && counted.trip_count <= MOST_ITERATIONS && counted.first == 0;
  for (int i = 0; i < loop->results.count; i++) {
    if (is_stacked(state, loop, i))
      state->kinds[tv_result(loop, i)->id] = TV_STATE_OVERWRITTEN;
    else if (may_be_parallel && i != counted.counter)
      may_be_parallel = list_accesses(state, loop, i, &found[i]);
  }
  for (int i = 0; may_be_parallel && i < loop->results.count; i++) {
    if (!found[i].count)
      continue;
    const tv_value *counter = loop->regions.items[1]->parameters.items[counted.counter];
    tv_state_kind *kind = &state->kinds[tv_result(loop, i)->id];
    *kind = compare_footprints(state, counter, counted.trip_count, tv_result(loop, i)->type, &found[i]);
    tv_assume_range(state->ranges, counter, (tv_interval){0, counted.trip_count - 1});
    may_be_parallel = *kind != TV_STATE_CARRIED;
  }
}

static void classify_loops(analysis *state, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    if (node->op == TV_OP_WHILE)
      classify_state(state, node);
    for (int r = 0; r < node->regions.count; r++)
      classify_loops(state, node->regions.items[r]);
  }
}

const tv_state_kind *tv_classify_loop_state(const tv_module *module, const int *use_counts) {
  tv_arena *arena = module->types->arena;
  analysis state = {.arena = arena,
                    .use_counts = use_counts,
                    .kinds = TV_NEW_ARRAY(arena, tv_state_kind, module->value_count),
                    .ranges = tv_value_ranges_create(module),
                    .searches = TV_NEW_ARRAY(arena, int, module->value_count)};
  classify_loops(&state, tv_module_entry(module)->body);
  return state.kinds;
}

bool tv_has_independent_iterations(const tv_node *loop, const tv_state_kind *kinds, const int *use_counts) {
  tv_counted_loop counted = tv_count_loop(loop);
  for (int i = 0; counted.trip_count > 0 && i < loop->results.count; i++) {
    int id = tv_result(loop, i)->id;
    if (i == counted.counter ? use_counts[id] > 0 : kinds[id] == TV_STATE_CARRIED)
      return false;
  }
  return counted.trip_count > 0 && counted.first == 0;
}

static void mark_block_loops(const tv_block *block, const tv_state_kind *kinds, const int *use_counts,
                             bool *marks) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int r = 0; r < node->regions.count; r++)
      mark_block_loops(node->regions.items[r], kinds, use_counts, marks);
    if (node->op != TV_OP_WHILE || !tv_has_independent_iterations(node, kinds, use_counts))
      continue;
    for (int i = 0; i < node->results.count; i++)
      marks[tv_result(node, 0)->id] |=
          kinds[tv_result(node, i)->id] != TV_STATE_CARRIED && !tv_stacking_update(node, i);
  }
}

const bool *tv_find_block_loops(const tv_module *module) {
  const int *use_counts = tv_count_uses(module);
  bool *marks = TV_NEW_ARRAY(module->types->arena, bool, module->value_count);
  mark_block_loops(tv_module_entry(module)->body, tv_classify_loop_state(module, use_counts), use_counts,
                   marks);
  return marks;
}
