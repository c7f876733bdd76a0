#include "compiler/codegen/common/emitter.h"

#include "base/integers.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/common/table_lookup.h"
#include "compiler/codegen/common/views.h"
#include "compiler/codegen/math/elementwise.h"
#include "compiler/cost/loops.h"
#include "compiler/cost/model.h"

#include <stdlib.h>
#include <string.h>

tv_element tv_stored_element(tv_element element) {
  return element == TV_BOOL ? TV_U8 : tv_carrier_element(element);
}

static void declare(tv_emitter *emitter, tv_map *buffers, const tv_values *values) {
  for (int i = 0; i < values->count; i++) {
    const tv_value *value = values->items[i];
    *tv_map_place(emitter->arena, buffers, &value->id, sizeof value->id) = tv_k_argument(
        &emitter->builder, tv_stored_element(value->type->element), buffers == &emitter->outputs);
  }
}

static const char *name_of(const tv_fusion *fusion) {
  if (fusion->tiled || fusion->horizontal.count)
    return fusion->tiled ? "tiled_fusion" : "horizontal_fusion";
  const tv_node *node = fusion->roots.count ? fusion->roots.items[0] : fusion->element_outputs.items[0]->node;
  return strchr(tv_ops[node->op].name, '.') + 1;
}

static void begin_kernel(tv_emitter *emitter, const char *name) {
  const tv_target *target = emitter->target;
  tv_kernel_begin(&emitter->builder, emitter->arena, name);
  emitter->builder.converts_f16 = target->hardware.converts_f16;
  emitter->builder.emulates_fma = target->hardware.emulates_fma;
  emitter->builder.keeps_nan_payloads = target->hardware.keeps_nan_payloads;
  emitter->builder.has_fast_f64 = target->hardware.has_f64 && tv_model_of(target)->has_fast_f64;
}

tv_emitter *tv_emitter_create(tv_arena *arena, const tv_fusion *fusion, const tv_target *target) {
  tv_emitter *emitter = TV_NEW(arena, tv_emitter);
  emitter->arena = arena;
  emitter->fusion = fusion;
  emitter->target = target;
  emitter->indexer.builder = &emitter->builder;
  emitter->indexer.prefers_32_bits = tv_model_of(target)->prefers_32_bit_indices;
  emitter->longest_shuffled_step = tv_model_of(target)->max_shuffled_load_step;
  begin_kernel(emitter, name_of(fusion));
  const tv_node *root = fusion->roots.count ? fusion->roots.items[0] : NULL;
  emitter->builder.rounds_products =
      root && root->op == TV_OP_MATMUL && tv_operand(root, 0)->type->dims[2] <= TV_MOST_ROUNDED_PRODUCTS;
  declare(emitter, &emitter->inputs, &fusion->inputs);
  declare(emitter, &emitter->outputs, &fusion->element_outputs);
  declare(emitter, &emitter->outputs, &fusion->final_outputs);
  return emitter;
}

tv_kernel_buffer *tv_emit_workspace(tv_emitter *emitter, tv_element element, int64_t count) {
  TV_PUSH(emitter->arena, &emitter->workspace_bytes, count * tv_elements[element].bytes);
  return tv_k_argument(&emitter->builder, element, true);
}

void tv_emit_next_kernel(tv_emitter *emitter) {
  tv_kernel *finished = tv_kernel_finish(&emitter->builder);
  TV_PUSH(emitter->arena, &emitter->kernels, finished);
  begin_kernel(emitter, finished->name);
  for (int i = 0; i < finished->arguments.count; i++)
    TV_PUSH(emitter->arena, &emitter->builder.kernel->arguments, finished->arguments.items[i]);
  emitter->indexer.atoms = emitter->indexer.indices = (tv_map){0};
  emitter->scopes.count = 0;
  tv_emit_forget(emitter);
}

const tv_index *tv_emit_tasks(tv_emitter *emitter, int64_t count) {
  emitter->builder.kernel->task_count = count;
  return tv_index_value(&emitter->indexer, tv_k_task(&emitter->builder), 0, count - 1);
}

const tv_index *tv_emit_work_items(tv_emitter *emitter, int count) {
  TV_CHECK(emitter->arena, count <= emitter->target->hardware.max_group_size);
  emitter->builder.kernel->group_size = count;
  return tv_index_value(&emitter->indexer, tv_k_work_item(&emitter->builder), 0, count - 1);
}

static tv_kernel_buffer *buffer_of(const tv_map *buffers, const tv_value *value) {
  return tv_map_find(buffers, &value->id, sizeof value->id);
}

static void note_access(tv_emitter *emitter, tv_note_kind kind, const tv_value *value,
                        tv_kernel_buffer *buffer, const tv_index *index) {
  TV_PUSH(emitter->arena, &emitter->notes,
          (tv_note){.kind = kind, .index = index, .value = value, .buffer = buffer});
}

static tv_inst *address_in_lane(tv_emitter *emitter, const tv_index *index, int lane) {
  return tv_index_emit(&emitter->indexer, tv_index_in_lane(&emitter->indexer, index, lane));
}

static tv_inst *reverse_lanes(tv_kernel_builder *builder, tv_inst *vector) {
  int lanes = vector->type.lanes;
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++)
    picks[lane] = (uint8_t)(lanes - 1 - lane);
  return tv_k_shuffle(builder, vector, NULL, picks, lanes);
}

// Lanes that lie `step` apart, from `lowest` on, come from that many whole vectors. Those start at a multiple
// of the step where the array has room for that, so that neighbouring elements share them. Otherwise the last
// one is loaded early and shifted.
static tv_inst *load_strided(tv_emitter *emitter, const tv_value *value, tv_kernel_buffer *buffer,
                             const tv_index *lowest, int lanes, int step) {
  tv_kernel_builder *builder = &emitter->builder;
  int first = (int)(lowest->constant - tv_floor_divide(lowest->constant, step) * step);
  bool has_room = lowest->min >= first && lowest->max - first + (int64_t)step * lanes <= value->type->count;
  first = has_room ? first : 0;
  tv_inst *vectors[TV_MAX_LANES] = {0};
  for (int i = 0; i < step; i++) {
    int early = has_room ? 0 : (int)tv_max((i + 1) * lanes - ((lanes - 1) * step + 1), 0);
    const tv_index *start = tv_index_offset(&emitter->indexer, lowest, i * lanes - first - early);
    uint8_t picks[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++)
      picks[lane] = (uint8_t)((lane + early) % lanes);
    vectors[i] =
        tv_k_shuffle(builder, tv_k_load(builder, buffer, tv_index_emit(&emitter->indexer, start), lanes),
                     NULL, picks, lanes);
  }
  if (step <= TV_LONGEST_NEAR_STEP || step != lanes || step != tv_round_up_to_power_of_two(step))
    return tv_k_deinterleave(builder, vectors, step, first);
  tv_inst *columns[TV_MAX_LANES] = {0};
  tv_k_transpose(builder, vectors, step, columns);
  return columns[first];
}

// Consecutive elements that hold some of a vector's lanes.
typedef struct {
  const tv_index *start;
  int length;
  uint64_t lanes; // a bit for each
} window;

// From the lowest place that no window has yet, up to the last lane's within `width` of it. So it reads
// nothing beyond the lanes' own elements.
static window next_window(const tv_index *const *places, const tv_index *const *bases, uint64_t left,
                          int width) {
  int lowest = __builtin_ctzll(left);
  for (uint64_t rest = left; rest; rest &= rest - 1) {
    int lane = __builtin_ctzll(rest);
    if (bases[lane] == bases[lowest] && places[lane]->constant < places[lowest]->constant)
      lowest = lane;
  }
  window found = {.start = places[lowest]};
  for (uint64_t rest = left; rest; rest &= rest - 1) {
    int lane = __builtin_ctzll(rest);
    int64_t distance = places[lane]->constant - found.start->constant;
    if (bases[lane] == bases[lowest] && distance < width) {
      found.lanes |= UINT64_C(1) << lane;
      found.length = (int)tv_max(found.length, distance + 1);
    }
  }
  return found;
}

// Lengthens a window to a power of two, which is one load, if the array has room after it or before it.
static void round_window(tv_indexer *indexer, window *own, int64_t array_count) {
  int length = (int)tv_round_up_to_power_of_two(own->length), added = length - own->length;
  if (own->start->max + length > array_count) {
    if (own->start->min < added)
      return;
    own->start = tv_index_offset(indexer, own->start, -added);
  }
  own->length = length;
}

// Where lanes lie at constant distances in a few windows, those are loaded and shuffled. Otherwise NULL.
static tv_inst *load_windows(tv_emitter *emitter, const tv_value *value, tv_kernel_buffer *buffer,
                             const tv_index *index) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int lanes = index->lanes, count = 0;
  const tv_index *places[TV_MAX_LANES] = {0}, *bases[TV_MAX_LANES] = {0};
  for (int lane = 0; lane < lanes; lane++) {
    places[lane] = tv_index_in_lane(indexer, index, lane);
    bases[lane] = tv_index_offset(indexer, places[lane], -places[lane]->constant);
  }
  window windows[TV_MAX_LANES];
  int width = tv_shuffled_lanes(emitter->target, tv_elements[buffer->element].bytes);
  for (uint64_t left = tv_low_bits(lanes); left; left &= ~windows[count++].lanes) {
    if (2 * (count + 1) > lanes)
      return NULL;
    windows[count] = next_window(places, bases, left, width);
  }
  tv_inst *result = NULL;
  for (window *own = windows; own < windows + count; own++) {
    round_window(indexer, own, value->type->count);
    uint8_t picks[TV_MAX_LANES], blend[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
      bool is_own = own->lanes >> lane & 1;
      picks[lane] =
          (uint8_t)(is_own ? places[lane]->constant - own->start->constant : tv_min(lane, own->length - 1));
      blend[lane] = (uint8_t)(is_own ? lanes + lane : lane);
    }
    tv_inst *part =
        tv_k_shuffle(builder, tv_k_load(builder, buffer, tv_index_emit(indexer, own->start), own->length),
                     NULL, picks, lanes);
    result = result ? tv_k_shuffle(builder, result, part, blend, lanes) : part;
  }
  return result;
}

// Sums the terms that come from vectors of data, as a gather's do, so that each lane is extracted just once.
static const tv_index *with_data_summed(tv_indexer *indexer, const tv_index *index) {
  const tv_index *data = tv_index_constant(indexer, 0);
  for (const tv_term *term = index->terms; term < index->terms + index->term_count; term++)
    if (term->atom->lanes > 1 && term->atom->kind == TV_ATOM_VALUE)
      data = tv_index_add(indexer, data,
                          tv_index_value(indexer, term->atom->value, term->atom->min, term->atom->max),
                          term->factor);
  if (data->term_count < 2)
    return index;
  return tv_index_add(indexer, tv_index_add(indexer, index, data, -1), tv_index_opaque(indexer, data), 1);
}

bool tv_is_long_clamp(const tv_emitter *emitter, const tv_atom *atom) {
  return atom->kind == TV_ATOM_CLAMP && atom->operand >= TV_MIN_BRANCHING_CLAMP_ELEMENTS &&
         tv_model_of(emitter->target)->branches_on_clamps;
}

// The clamp of consecutive lanes that is all that keeps the index from being consecutive too; or NULL.
static const tv_atom *sole_clamp(const tv_emitter *emitter, const tv_index *index) {
  const tv_atom *clamp = NULL;
  int64_t step;
  for (const tv_term *term = index->terms; term < index->terms + index->term_count; term++) {
    if (term->atom->lanes == 1)
      continue;
    if (clamp || term->factor != 1 || !tv_is_long_clamp(emitter, term->atom) ||
        !tv_index_lane_step(term->atom->of, &step) || step != 1)
      return NULL;
    clamp = term->atom;
  }
  return clamp;
}

// For a padding or a concatenation whose border is known only at run time, as in a roll by a variable. Few
// vectors straddle it, and only those are loaded lane by lane.
static tv_inst *load_clamped(tv_emitter *emitter, tv_kernel_buffer *buffer, const tv_index *index,
                             const tv_atom *clamp) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int lanes = index->lanes;
  const tv_index *first = tv_index_in_lane(indexer, clamp->of, 0),
                 *start = tv_index_in_lane(indexer, index, 0);
  const tv_index *base = tv_index_add(indexer, start, tv_index_clamp(indexer, first, clamp->operand), -1);
  tv_inst *address = tv_index_emit(indexer, start);
  tv_inst *is_inside =
      tv_k_binary(builder, TV_K_AND, tv_k_not(builder, tv_index_emit_less(indexer, first, 0)),
                  tv_index_emit_less(indexer, first, clamp->operand + 2 - lanes));
  tv_inst *overlaps =
      tv_k_binary(builder, TV_K_AND, tv_k_not(builder, tv_index_emit_less(indexer, first, 1 - lanes)),
                  tv_index_emit_less(indexer, first, clamp->operand + 1));
  tv_inst *vector =
      tv_k_variable(builder, tv_k_splat(builder, tv_k_load(builder, buffer, address, 1), lanes));
  tv_k_if(builder, is_inside);
  tv_k_set(builder, vector, tv_k_load(builder, buffer, address, lanes));
  tv_k_end(builder);

  tv_k_if(builder, tv_k_binary(builder, TV_K_XOR, overlaps, is_inside));
  tv_inst *counter = tv_k_for(builder, tv_k_index(builder, 0), tv_k_index(builder, lanes));
  const tv_index *lane = tv_index_value(indexer, counter, 0, lanes - 1);
  const tv_index *place = tv_index_clamp(indexer, tv_index_add(indexer, first, lane, 1), clamp->operand);
  tv_inst *element =
      tv_k_load(builder, buffer, tv_index_emit(indexer, tv_index_add(indexer, base, place, 1)), 1);
  tv_inst *is_its_lane = tv_k_binary(builder, TV_K_EQ, tv_index_emit(indexer, tv_index_lane(indexer, lanes)),
                                     tv_k_convert(builder, counter, TV_I32));
  tv_k_set(builder, vector, tv_k_select(builder, is_its_lane, element, tv_k_get(builder, vector)));
  tv_k_end(builder);
  tv_k_end(builder);
  return tv_k_get(builder, vector);
}

static tv_inst *load(tv_emitter *emitter, const tv_value *value, tv_kernel_buffer *buffer,
                     const tv_index *index) {
  note_access(emitter, TV_NOTE_LOAD, value, buffer, index);
  int lanes = index->lanes;
  int64_t step;
  bool is_regular = tv_index_lane_step(index, &step);
  if (is_regular && (step == 0 || step == 1))
    return tv_k_load(&emitter->builder, buffer, address_in_lane(emitter, index, 0), lanes);
  int64_t longest = tv_min(emitter->longest_shuffled_step, lanes);
  if (is_regular && llabs(step) <= longest) {
    const tv_index *lowest = tv_index_in_lane(&emitter->indexer, index, step > 0 ? 0 : lanes - 1);
    tv_inst *vector = load_strided(emitter, value, buffer, lowest, lanes, (int)llabs(step));
    return step > 0 ? vector : reverse_lanes(&emitter->builder, vector);
  }
  const tv_atom *clamp = lanes >= TV_MIN_BRANCHING_CLAMP_LANES ? sole_clamp(emitter, index) : NULL;
  if (clamp)
    return load_clamped(emitter, buffer, index, clamp);
  index = with_data_summed(&emitter->indexer, index);
  tv_inst *shuffled =
      tv_model_of(emitter->target)->shuffles_windows ? load_windows(emitter, value, buffer, index) : NULL;
  if (shuffled)
    return shuffled;
  tv_inst *scalars[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++)
    scalars[lane] = tv_k_load(&emitter->builder, buffer, address_in_lane(emitter, index, lane), 1);
  return tv_k_vector(&emitter->builder, scalars, lanes);
}

tv_inst *tv_emit_from_stored(tv_emitter *emitter, tv_inst *stored, tv_element element) {
  return tv_k_convert(&emitter->builder, stored, tv_carrier_element(element));
}

bool tv_is_input(const tv_emitter *emitter, const tv_value *value) {
  return buffer_of(&emitter->inputs, value) != NULL;
}

tv_inst *tv_emit_load_output(tv_emitter *emitter, const tv_value *output, const tv_index *index) {
  return tv_emit_from_stored(emitter, load(emitter, output, buffer_of(&emitter->outputs, output), index),
                             output->type->element);
}

void tv_emit_store(tv_emitter *emitter, const tv_value *output, const tv_index *index, tv_inst *inst) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_kernel_buffer *buffer = buffer_of(&emitter->outputs, output);
  note_access(emitter, TV_NOTE_STORE, output, buffer, index);
  inst = tv_k_convert(builder, inst, buffer->element);
  int64_t step;
  if (tv_index_lane_step(index, &step) && llabs(step) == 1) {
    int lanes = index->lanes;
    uint8_t picks[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++)
      picks[lane] = (uint8_t)(step > 0 ? lane : lanes - 1 - lane);
    tv_k_store(builder, buffer, address_in_lane(emitter, index, step > 0 ? 0 : lanes - 1),
               tv_k_shuffle(builder, tv_k_splat(builder, inst, lanes), NULL, picks, lanes));
    return;
  }
  for (int lane = 0; lane < index->lanes; lane++)
    tv_k_store(builder, buffer, address_in_lane(emitter, index, lane), tv_k_lanes(builder, inst, lane, 1));
}

void tv_emit_outputs(tv_emitter *emitter, const tv_values *outputs, const tv_index *index) {
  for (int i = 0; i < outputs->count; i++)
    tv_emit(emitter, outputs->items[i], index);
  for (int i = 0; i < outputs->count; i++)
    tv_emit_store(emitter, outputs->items[i], index, tv_emit(emitter, outputs->items[i], index));
}

static void **known_place(tv_emitter *emitter, const tv_value *value, const tv_index *index) {
  const void *key[] = {value, index};
  return tv_map_place(emitter->arena, &emitter->known, key, sizeof key);
}

// A value with one element is the same however it is reached.
static const tv_index *canonical_index(tv_emitter *emitter, const tv_value *value, const tv_index *index) {
  return value->type->count == 1 ? tv_index_constant(&emitter->indexer, 0) : index;
}

void tv_emit_bind(tv_emitter *emitter, const tv_value *value, const tv_index *index, tv_inst *inst) {
  *known_place(emitter, value, canonical_index(emitter, value, index)) = inst;
}

void tv_emit_forget(tv_emitter *emitter) {
  emitter->known = (tv_map){0};
}

static tv_inst *compute(tv_emitter *emitter, const tv_value *value, const tv_index *index) {
  tv_kernel_buffer *buffer = buffer_of(&emitter->inputs, value);
  tv_element element = value->type->element;
  if (index->term_count)
    emitter->widest_value_bytes = (int)tv_max(
        emitter->widest_value_bytes, tv_elements[tv_is_narrow_float(element) ? TV_F32 : element].bytes);
  // A scalar is read once, outside the loops, so it does not affect the schedule.
  if (buffer && value->type->count == 1)
    return tv_emit_from_stored(emitter,
                               tv_k_load(&emitter->builder, buffer, tv_k_index(&emitter->builder, 0), 1),
                               value->type->element);
  if (buffer) {
    tv_inst *entry = tv_emit_table_lookup(emitter, value, buffer, index);
    return entry ? entry : tv_emit_from_stored(emitter, load(emitter, value, buffer, index), element);
  }
  const tv_node *node = value->node;
  TV_CHECK(emitter->arena, node);
  if (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE)
    return tv_emit_view(emitter, node, index);
  tv_inst *operands[3];
  TV_CHECK(emitter->arena, node->operands.count <= TV_COUNT_OF(operands));
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = tv_emit(emitter, tv_operand(node, i), index);
  return tv_emit_elementwise(&emitter->builder, node, operands);
}

tv_inst *tv_emit(tv_emitter *emitter, const tv_value *value, const tv_index *index) {
  index = canonical_index(emitter, value, index);
  void **place = known_place(emitter, value, index);
  if (!*place)
    *place = compute(emitter, value, index);
  return *place;
}

// A region's nodes are emitted in order, so a long body takes no deep recursion.
void tv_emit_region(tv_emitter *emitter, const tv_block *region, tv_inst *const *arguments,
                    tv_inst **results) {
  tv_map outer = emitter->known;
  tv_emit_forget(emitter);
  const tv_index *only = tv_index_constant(&emitter->indexer, 0);
  for (int i = 0; i < region->parameters.count; i++)
    tv_emit_bind(emitter, region->parameters.items[i], only, arguments[i]);
  for (int i = 0; i < region->nodes.count; i++)
    tv_emit(emitter, tv_result(region->nodes.items[i], 0), only);
  for (int i = 0; i < region->results.count; i++)
    results[i] = tv_emit(emitter, region->results.items[i], only);
  emitter->known = outer;
}

tv_inst *tv_emit_less(tv_emitter *emitter, const tv_index *index, int64_t bound) {
  tv_inst *result = tv_index_emit_less(&emitter->indexer, index, bound);
  if (result->op != TV_K_CONSTANT)
    TV_PUSH(emitter->arena, &emitter->notes,
            (tv_note){.kind = TV_NOTE_BORDER, .index = index, .bound = bound});
  return result;
}

tv_inst *tv_emit_number(tv_emitter *emitter, const tv_index *index) {
  TV_PUSH(emitter->arena, &emitter->notes, (tv_note){.kind = TV_NOTE_NUMBER, .index = index});
  return tv_index_emit(&emitter->indexer, index);
}

const tv_index *tv_emit_for(tv_emitter *emitter, const tv_index *begin, const tv_index *end) {
  tv_indexer *indexer = &emitter->indexer;
  bool has_block = end != tv_index_offset(indexer, begin, 1);
  TV_PUSH(emitter->arena, &emitter->scopes, has_block);
  if (!has_block)
    return begin;
  tv_inst *counter = tv_k_for(&emitter->builder, tv_index_emit(indexer, begin), tv_index_emit(indexer, end));
  tv_emit_forget(emitter);
  return tv_index_value(indexer, counter, begin->min, tv_max(end->max - 1, begin->min));
}

void tv_emit_if(tv_emitter *emitter, tv_inst *condition) {
  bool has_block = condition->op != TV_K_CONSTANT || !condition->immediate;
  TV_PUSH(emitter->arena, &emitter->scopes, has_block);
  if (has_block)
    tv_k_if(&emitter->builder, condition);
}

const tv_index *tv_emit_count(tv_emitter *emitter, int64_t count) {
  return tv_emit_for(emitter, tv_index_constant(&emitter->indexer, 0),
                     tv_index_constant(&emitter->indexer, count));
}

const tv_index *tv_emit_unrolled(tv_emitter *emitter, int64_t count) {
  const tv_index *counter = tv_emit_count(emitter, count);
  if (count > 1)
    emitter->builder.block->owner->immediate = true;
  return counter;
}

const tv_index *tv_emit_if_below(tv_emitter *emitter, const tv_index *index, int64_t bound) {
  tv_indexer *indexer = &emitter->indexer;
  tv_emit_if(emitter, tv_index_emit_less(indexer, index, bound));
  if (index->max < bound)
    return index;
  return tv_index_value(indexer, tv_index_emit(indexer, index), tv_min(index->min, bound - 1), bound - 1);
}

const tv_index *tv_emit_group_stride_loop(tv_emitter *emitter, const tv_index *item, int64_t count) {
  int items = emitter->builder.kernel->group_size;
  int64_t iterations = tv_ceil_divide(count, items);
  const tv_index *iteration =
      (iterations <= TV_MAX_UNROLLED_ITEM_ITERATIONS ? tv_emit_unrolled : tv_emit_count)(emitter, iterations);
  return tv_emit_if_below(emitter, tv_index_add(&emitter->indexer, item, iteration, items), count);
}

void tv_emit_end(tv_emitter *emitter) {
  if (emitter->scopes.items[--emitter->scopes.count])
    tv_k_end(&emitter->builder);
  tv_emit_forget(emitter);
}

void tv_emit_ends(tv_emitter *emitter, int count) {
  while (count--)
    tv_emit_end(emitter);
}
