#include "compiler/codegen/common/accumulators.h"

#include "compiler/codegen/common/views.h"
#include "compiler/codegen/math/elementwise.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

static bool is_float_sum(const tv_node *node) {
  return (node->op == TV_OP_ADD || node->op == TV_OP_SUBTRACT || node->op == TV_OP_FMA) &&
         tv_is_float(tv_result(node, 0)->type->element);
}

tv_accumulators tv_accumulators_of(tv_emitter *emitter) {
  tv_accumulators all = {.count = emitter->fusion->roots.count};
  all.items = TV_NEW_ARRAY(emitter->arena, tv_accumulator, all.count);
  for (int i = 0; i < all.count; i++) {
    tv_accumulator *accumulator = &all.items[i];
    accumulator->node = emitter->fusion->roots.items[i];
    accumulator->body = accumulator->node->regions.items[0];
    accumulator->count = accumulator->node->results.count;
    accumulator->is_known = tv_match_reducer(accumulator->body, &accumulator->op);
    accumulator->variables = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
    accumulator->is_argminmax = tv_is_argminmax(accumulator->node);
    accumulator->is_cascaded =
        tv_has_identity(accumulator->node) && tv_any_node(accumulator->body, is_float_sum);
    all.lacks_identity |= !tv_has_identity(accumulator->node);
    all.keeps_order |= !accumulator->is_known && !accumulator->is_argminmax;
    all.has_argminmax |= accumulator->is_argminmax;
  }
  return all;
}

tv_inst *tv_initial_value(tv_emitter *emitter, const tv_accumulator *accumulator, int i) {
  return tv_emit(emitter, tv_operand(accumulator->node, accumulator->count + i),
                 tv_index_constant(&emitter->indexer, 0));
}

// For a body that is not a known op, the initial value is the identity; see tv_has_identity.
static tv_inst *identity_of(tv_emitter *emitter, const tv_accumulator *accumulator, int i) {
  if (!accumulator->is_known)
    return tv_initial_value(emitter, accumulator, i);
  tv_element element = tv_result(accumulator->node, 0)->type->element;
  return tv_k_bits(&emitter->builder, tv_carrier_element(element),
                   tv_reducer_identity(accumulator->op, element));
}

tv_inst **tv_combine(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *left,
                     tv_inst *const *right) {
  int count = accumulator->count;
  tv_inst **arguments = TV_NEW_ARRAY(emitter->arena, tv_inst *, 3 * count);
  tv_inst **results = arguments + 2 * (size_t)count;
  for (int i = 0; i < count; i++) {
    arguments[i] = left[i];
    arguments[count + i] = right[i];
  }
  tv_emit_region(emitter, accumulator->body, arguments, results);
  return results;
}

tv_inst **tv_join_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *left,
                               tv_inst *const *right) {
  if (!accumulator->is_argminmax)
    return tv_combine(emitter, accumulator, left, right);
  tv_kernel_builder *builder = &emitter->builder;
  TV_CHECK(emitter->arena, accumulator->count == 2);
  tv_inst *is_in_order = tv_k_binary(builder, TV_K_LT, left[1], right[1]);
  tv_inst *earlier[] = {tv_k_select(builder, is_in_order, left[0], right[0]),
                        tv_k_binary(builder, TV_K_MIN, left[1], right[1])};
  tv_inst *later[] = {tv_k_select(builder, is_in_order, right[0], left[0]),
                      tv_k_binary(builder, TV_K_MAX, left[1], right[1])};
  return tv_combine(emitter, accumulator, earlier, later);
}

void tv_start_accumulators(tv_emitter *emitter, const tv_accumulators *all, int lanes, bool are_partial) {
  for (int a = 0; a < all->count; a++) {
    const tv_accumulator *accumulator = &all->items[a];
    for (int i = 0; i < accumulator->count; i++) {
      tv_inst *first =
          are_partial ? identity_of(emitter, accumulator, i) : tv_initial_value(emitter, accumulator, i);
      accumulator->variables[i] =
          tv_k_variable(&emitter->builder, tv_k_splat(&emitter->builder, first, lanes));
    }
  }
}

static tv_inst **join_blocks(tv_emitter *emitter, const void *context, tv_inst *const *earlier,
                             tv_inst *const *later) {
  const tv_accumulators *all = context;
  TV_LIST(tv_inst *) joined = {0};
  for (const tv_accumulator *accumulator = all->items; accumulator < all->items + all->count; accumulator++) {
    if (!accumulator->is_cascaded)
      continue;
    tv_inst **own = tv_continue_scan(emitter, accumulator, earlier + joined.count, later + joined.count);
    for (int i = 0; i < accumulator->count; i++)
      TV_PUSH(emitter->arena, &joined, own[i]);
  }
  return joined.items;
}

// A scan runs its body once more on each element for every level, so it has fewer levels.
static tv_block_sizes choose_block_sizes(const tv_accumulator *accumulator) {
  if (accumulator->node->op == TV_OP_REDUCE)
    return (tv_block_sizes){32, 16};
  return accumulator->is_known ? (tv_block_sizes){64, 64} : (tv_block_sizes){256, 128};
}

tv_cascade tv_cascade_of(tv_emitter *emitter, const tv_accumulators *all) {
  tv_cascade cascade = {.join = join_blocks, .context = all, .sizes = choose_block_sizes(all->items)};
  for (const tv_accumulator *accumulator = all->items; accumulator < all->items + all->count; accumulator++) {
    for (int i = 0; accumulator->is_cascaded && i < accumulator->count; i++) {
      TV_PUSH(emitter->arena, &cascade.variables, accumulator->variables[i]);
      TV_PUSH(emitter->arena, &cascade.identities, identity_of(emitter, accumulator, i));
    }
  }
  return cascade;
}

tv_inst **tv_get_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator) {
  tv_inst **values = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
  for (int i = 0; i < accumulator->count; i++)
    values[i] = tv_k_get(&emitter->builder, accumulator->variables[i]);
  return values;
}

void tv_set_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *values) {
  for (int i = 0; i < accumulator->count; i++)
    tv_k_set(&emitter->builder, accumulator->variables[i], values[i]);
}

// Fills the further lanes with the identity.
static tv_inst *widen(tv_emitter *emitter, const tv_accumulator *accumulator, int i, tv_inst *term, int lanes,
                      int wide) {
  tv_kernel_builder *builder = &emitter->builder;
  if (lanes == wide)
    return term;
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < wide; lane++)
    picks[lane] = (uint8_t)(lane < lanes ? lane : lanes);
  return tv_k_shuffle(builder, tv_k_splat(builder, term, lanes),
                      tv_k_splat(builder, identity_of(emitter, accumulator, i), lanes), picks, wide);
}

// Contracts a sum of products that are not stored into one FMA for each term.
static bool add_by_fma(tv_emitter *emitter, const tv_accumulator *accumulator, const tv_index *index) {
  const tv_value *term = tv_operand(accumulator->node, 0);
  if (term->type->count / tv_result(accumulator->node, 0)->type->count <= TV_MOST_ROUNDED_PRODUCTS)
    return false;
  const tv_node *product = tv_defined_by(term, TV_OP_MULTIPLY);
  tv_element element = term->type->element;
  tv_inst *variable = accumulator->variables[0];
  if (!accumulator->is_known || accumulator->op != TV_OP_ADD || (element != TV_F32 && element != TV_F64) ||
      !product || tv_is_input(emitter, term) || index->lanes != variable->type.lanes)
    return false;
  tv_inst *a = tv_emit(emitter, tv_operand(product, 0), index);
  tv_inst *b = tv_emit(emitter, tv_operand(product, 1), index);
  tv_k_set(&emitter->builder, variable,
           tv_k_mad(&emitter->builder, a, b, tv_k_get(&emitter->builder, variable)));
  return true;
}

tv_inst **tv_continue_scan(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *earlier,
                           tv_inst *const *later) {
  return tv_node_integer(accumulator->node, TV_ATTR_IS_REVERSE)
             ? tv_combine(emitter, accumulator, later, earlier)
             : tv_combine(emitter, accumulator, earlier, later);
}

tv_inst **tv_read_terms(tv_emitter *emitter, const tv_accumulator *accumulator, const tv_index *index) {
  tv_inst **terms = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
  for (int i = 0; i < accumulator->count; i++)
    terms[i] = tv_emit(emitter, tv_operand(accumulator->node, i), index);
  return terms;
}

static void add_terms(tv_emitter *emitter, const tv_accumulator *accumulator, const tv_index *index) {
  tv_inst **terms = tv_read_terms(emitter, accumulator, index);
  for (int i = 0; i < accumulator->count; i++)
    terms[i] = widen(emitter, accumulator, i, terms[i], index->lanes, accumulator->variables[0]->type.lanes);
  tv_set_accumulators(emitter, accumulator,
                      tv_combine(emitter, accumulator, tv_get_accumulators(emitter, accumulator), terms));
}

void tv_emit_reduction_step(tv_emitter *emitter, const tv_index *index, void *context) {
  const tv_accumulators *all = context;
  for (int a = 0; a < all->count; a++)
    if (!add_by_fma(emitter, &all->items[a], index))
      add_terms(emitter, &all->items[a], index);
  tv_emit_outputs(emitter, &emitter->fusion->element_outputs, index);
}

void tv_try_reduction_step(tv_emitter *emitter, const tv_index *index, void *context) {
  tv_start_accumulators(emitter, context, 1, false);
  tv_emit_reduction_step(emitter, index, context);
}

static tv_inst **lanes_of(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst *const *vectors,
                          int first, int lanes) {
  tv_inst **parts = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
  for (int i = 0; i < accumulator->count; i++)
    parts[i] = tv_k_lanes(&emitter->builder, vectors[i], first, lanes);
  return parts;
}

tv_inst **tv_fold_accumulators(tv_emitter *emitter, const tv_accumulator *accumulator, int width) {
  tv_inst **vectors = tv_get_accumulators(emitter, accumulator);
  int lanes = (int)tv_round_up_to_power_of_two(vectors[0]->type.lanes);
  for (int i = 0; i < accumulator->count; i++)
    vectors[i] = widen(emitter, accumulator, i, vectors[i], vectors[i]->type.lanes, lanes);
  for (; lanes > width; lanes /= 2)
    vectors =
        tv_join_accumulators(emitter, accumulator, lanes_of(emitter, accumulator, vectors, 0, lanes / 2),
                             lanes_of(emitter, accumulator, vectors, lanes / 2, lanes / 2));
  return vectors;
}

tv_inst **tv_add_initial_value(tv_emitter *emitter, const tv_accumulator *accumulator, tv_inst **values) {
  tv_inst **initial = TV_NEW_ARRAY(emitter->arena, tv_inst *, accumulator->count);
  initial[0] = tv_initial_value(emitter, accumulator, 0);
  bool changes_nothing = !accumulator->is_known || initial[0] == identity_of(emitter, accumulator, 0);
  return changes_nothing ? values : tv_combine(emitter, accumulator, initial, values);
}

static const tv_index *reduced_index(tv_emitter *emitter, const tv_accumulators *accumulators,
                                     const tv_index *index) {
  const tv_node *node = accumulators->items[0].node;
  const tv_type *input = tv_operand(node, 0)->type;
  tv_integers reduced = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  const tv_index **coordinates = tv_coordinates(emitter, input, index);
  int kept = 0;
  for (int axis = 0; axis < input->rank; axis++)
    if (tv_integers_find(reduced, axis) < 0)
      coordinates[kept++] = coordinates[axis];
  return tv_flatten(emitter, tv_result(node, 0)->type, coordinates);
}

tv_domain tv_reduction_domain(tv_arena *arena, const tv_accumulators *accumulators) {
  const tv_node *node = accumulators->items[0].node;
  const tv_type *input = tv_operand(node, 0)->type;
  tv_integers reduced = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  tv_domain domain = {0};
  int64_t stride = input->count;
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t size = input->dims[axis];
    stride /= size;
    bool is_serial = tv_integers_find(reduced, axis) >= 0;
    tv_axis *last = domain.axes.count ? &domain.axes.items[domain.axes.count - 1] : NULL;
    if (last && last->is_serial == is_serial) {
      last->size *= size;
      last->stride = stride;
    } else {
      tv_domain_add_axis(arena, &domain,
                         (tv_axis){.size = size,
                                   .stride = stride,
                                   .is_serial = is_serial,
                                   .is_scalar = is_serial && accumulators->keeps_order});
    }
  }
  return domain;
}

void tv_emit_reduced(tv_emitter *emitter, const tv_accumulators *all, const tv_index *index,
                     bool are_partial) {
  const tv_index *place = reduced_index(emitter, all, index);
  for (int a = 0; a < all->count; a++) {
    const tv_accumulator *accumulator = &all->items[a];
    tv_inst **values = are_partial ? tv_add_initial_value(emitter, accumulator,
                                                          tv_fold_accumulators(emitter, accumulator, 1))
                                   : tv_get_accumulators(emitter, accumulator);
    for (int i = 0; i < accumulator->count; i++)
      tv_emit_bind(emitter, tv_result(accumulator->node, i), place, values[i]);
  }
  tv_emit_outputs(emitter, &emitter->fusion->final_outputs, place);
}

void tv_emit_scanned(tv_emitter *emitter, const tv_accumulator *accumulator, const tv_index *index,
                     tv_inst *const *results) {
  for (int i = 0; i < accumulator->count; i++)
    tv_emit_bind(emitter, tv_result(accumulator->node, i), index, results[i]);
  tv_emit_outputs(emitter, &emitter->fusion->final_outputs, index);
}
