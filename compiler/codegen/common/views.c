// Every load stays in bounds: for padding, or another operand of a concatenation, the index is clamped and a
// select discards the value. Where loops are split at the borders, range analysis removes both clamp and
// select.
#include "compiler/codegen/common/views.h"

#include "base/integers.h"
#include "compiler/codegen/common/index_patterns.h"
#include "compiler/codegen/math/elementwise.h"

const tv_index **tv_coordinates(tv_emitter *emitter, const tv_type *type, const tv_index *index) {
  const tv_index **coordinates = TV_NEW_ARRAY(emitter->arena, const tv_index *, type->rank);
  int64_t stride = 1;
  for (int axis = type->rank - 1; axis >= 0; axis--) {
    coordinates[axis] = tv_index_digit(&emitter->indexer, index, stride, type->dims[axis]);
    stride *= type->dims[axis];
  }
  return coordinates;
}

const tv_index *tv_weighted_sum(tv_emitter *emitter, const tv_index *const *coordinates,
                                const int64_t *strides, int rank) {
  const tv_index *sum = tv_index_constant(&emitter->indexer, 0);
  for (int axis = rank - 1; axis >= 0; axis--)
    sum = tv_index_add(&emitter->indexer, sum, coordinates[axis], strides[axis]);
  return sum;
}

const tv_index *tv_flatten(tv_emitter *emitter, const tv_type *type, const tv_index *const *coordinates) {
  int64_t *strides = TV_NEW_ARRAY(emitter->arena, int64_t, type->rank);
  tv_type_strides(type, strides);
  return tv_weighted_sum(emitter, coordinates, strides, type->rank);
}

static const tv_type *result_type(const tv_node *node) {
  return tv_result(node, 0)->type;
}

static tv_inst *emit_constant(tv_emitter *emitter, const tv_node *node) {
  const tv_tensor *tensor = tv_node_tensor(node, TV_ATTR_VALUE);
  return tv_k_bits(&emitter->builder, tv_carrier_element(tensor->type->element), tv_tensor_bits(tensor, 0));
}

static tv_inst *emit_iota(tv_emitter *emitter, const tv_node *node, const tv_index *index) {
  const tv_type *type = result_type(node);
  const tv_index *coordinate =
      tv_coordinates(emitter, type, index)[tv_node_integer(node, TV_ATTR_IOTA_DIMENSION)];
  tv_inst *number = tv_emit_number(emitter, coordinate);
  // Vector indices have 32 bits. The lanes' offsets are constant, so they are widened once.
  int64_t step;
  if (tv_is_integer(type->element) && tv_elements[type->element].bits == 64 &&
      tv_index_lane_step(coordinate, &step) && step) {
    tv_kernel_builder *builder = &emitter->builder;
    const tv_index *first = tv_index_in_lane(&emitter->indexer, coordinate, 0);
    tv_inst *offsets[TV_MAX_LANES];
    for (int lane = 0; lane < coordinate->lanes; lane++)
      offsets[lane] = tv_k_index(builder, first->constant + lane * step);
    first = tv_index_offset(&emitter->indexer, first, -first->constant);
    number =
        tv_k_binary(builder, TV_K_ADD, tv_k_convert(builder, tv_index_emit(&emitter->indexer, first), TV_I64),
                    tv_k_vector(builder, offsets, coordinate->lanes));
  }
  return tv_emit_convert(&emitter->builder, number, number->type.element, type->element);
}

const tv_index *tv_viewed_index(tv_emitter *emitter, const tv_node *node, const tv_index *index) {
  tv_integers strides = tv_node_integers(node, TV_ATTR_STRIDES);
  const tv_index *source = tv_weighted_sum(emitter, tv_coordinates(emitter, result_type(node), index),
                                           strides.items, strides.count);
  return tv_index_offset(&emitter->indexer, source, tv_node_integer(node, TV_ATTR_OFFSET));
}

static tv_inst *both(tv_emitter *emitter, tv_inst *a, tv_inst *b) {
  return tv_k_binary(&emitter->builder, TV_K_AND, a, b);
}

static tv_inst *emit_pad(tv_emitter *emitter, const tv_node *node, const tv_index *index) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_type *source = tv_operand(node, 0)->type;
  tv_integers low = tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW);
  tv_integers interior = tv_node_integers(node, TV_ATTR_INTERIOR_PADDING);
  const tv_index **coordinates = tv_coordinates(emitter, result_type(node), index);
  tv_inst *is_inside = tv_k_bits(&emitter->builder, TV_BOOL, true);
  for (int axis = 0; axis < source->rank; axis++) {
    int64_t step = source->dims[axis] > 1 ? interior.items[axis] + 1 : 1;
    int64_t last = (source->dims[axis] - 1) * step;
    const tv_index *place = tv_index_offset(indexer, coordinates[axis], -low.items[axis]);
    is_inside = both(emitter, is_inside, tv_k_not(&emitter->builder, tv_emit_less(emitter, place, 0)));
    is_inside = both(emitter, is_inside, tv_emit_less(emitter, place, last + 1));
    is_inside = both(emitter, is_inside, tv_emit_less(emitter, tv_index_remainder(indexer, place, step), 1));
    coordinates[axis] =
        tv_index_clamp(indexer, tv_index_quotient(indexer, place, step), source->dims[axis] - 1);
  }
  tv_inst *filler = tv_emit(emitter, tv_operand(node, 1), index);
  if (is_inside->op == TV_K_CONSTANT && !is_inside->immediate)
    return filler;
  tv_inst *element = tv_emit(emitter, tv_operand(node, 0), tv_flatten(emitter, source, coordinates));
  return tv_k_select(&emitter->builder, is_inside, element, filler);
}

static tv_inst *emit_concatenate(tv_emitter *emitter, const tv_node *node, const tv_index *index) {
  tv_indexer *indexer = &emitter->indexer;
  int64_t axis = tv_node_integer(node, TV_ATTR_DIMENSION);
  const tv_index **coordinates = tv_coordinates(emitter, result_type(node), index);
  const tv_index *place = coordinates[axis];
  tv_inst *result = NULL;
  int64_t start = 0;
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *part = tv_operand(node, i);
    int64_t size = part->type->dims[axis];
    if (place->max >= start && place->min < start + size) {
      coordinates[axis] = tv_index_clamp(indexer, tv_index_offset(indexer, place, -start), size - 1);
      tv_inst *element = tv_emit(emitter, part, tv_flatten(emitter, part->type, coordinates));
      result = result ? tv_k_select(&emitter->builder, tv_emit_less(emitter, place, start), result, element)
                      : element;
    }
    start += size;
  }
  TV_CHECK(emitter->arena, result);
  return result;
}

// Clamps a start of any integer type to [0, last]. Clears `fits` where that changes it.
static const tv_index *clamp_start(tv_emitter *emitter, const tv_value *starts, const tv_index *index,
                                   int64_t last, tv_inst **fits) {
  tv_kernel_builder *builder = &emitter->builder;
  const tv_index *pattern = tv_index_pattern(emitter, starts, index);
  if (pattern && pattern->min >= 0 && pattern->max <= last)
    return pattern;
  tv_element from = starts->type->element;
  tv_element wide =
      tv_integer_element(tv_elements[from].bits > 32 || last > INT32_MAX ? 64 : 32, tv_is_signed(from));
  tv_inst *start = tv_emit_convert(builder, tv_emit(emitter, starts, index), from, wide);
  tv_inst *clamped = tv_k_binary(builder, TV_K_MAX, start, tv_k_integer(builder, wide, 0));
  clamped = tv_k_binary(builder, TV_K_MIN, clamped, tv_k_integer(builder, wide, last));
  *fits = both(emitter, *fits, tv_k_binary(builder, TV_K_EQ, start, clamped));
  return tv_index_value(&emitter->indexer, clamped, 0, last);
}

const tv_index *tv_dynamic_window_index(tv_emitter *emitter, const tv_type *array, const tv_type *window,
                                        tv_value *const *starts, const tv_index *index) {
  const tv_index **coordinates = tv_coordinates(emitter, window, index);
  tv_inst *fits = tv_k_bits(&emitter->builder, TV_BOOL, true);
  for (int axis = 0; axis < array->rank; axis++) {
    const tv_index *start =
        clamp_start(emitter, starts[axis], index, array->dims[axis] - window->dims[axis], &fits);
    coordinates[axis] = tv_index_add(&emitter->indexer, coordinates[axis], start, 1);
  }
  return tv_flatten(emitter, array, coordinates);
}

const tv_index *tv_indexed_window_index(tv_emitter *emitter, const tv_window_mapping *mapping,
                                        const tv_index *index, tv_inst **out_fits) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_type *array = mapping->array;
  const tv_type *starts = mapping->starts->type;
  const tv_index **in_windows = tv_coordinates(emitter, mapping->windows, index);
  const tv_index **in_array = tv_coordinates(emitter, array, tv_index_constant(indexer, 0));
  const tv_index **in_starts = TV_NEW_ARRAY(emitter->arena, const tv_index *, starts->rank + 1);
  int64_t *room = TV_NEW_ARRAY(emitter->arena, int64_t, array->rank);
  for (int axis = 0; axis < array->rank; axis++)
    room[axis] = array->dims[axis] - 1;

  int start_axis = 0;
  for (int axis = 0; axis < mapping->windows->rank; axis++) {
    int window_number = tv_integers_find(mapping->window_axes, axis);
    if (window_number >= 0) {
      int array_axis = tv_array_axis_of(mapping, window_number);
      in_array[array_axis] = in_windows[axis];
      room[array_axis] -= mapping->windows->dims[axis] - 1;
    } else {
      start_axis += start_axis == mapping->start_vector_axis;
      in_starts[start_axis++] = in_windows[axis];
    }
  }
  for (int i = 0; i < mapping->array_batch_axes.count; i++)
    in_array[mapping->array_batch_axes.items[i]] = in_starts[mapping->start_batch_axes.items[i]];

  *out_fits = tv_k_bits(&emitter->builder, TV_BOOL, true);
  for (int i = 0; i < mapping->indexed_axes.count; i++) {
    int64_t axis = mapping->indexed_axes.items[i];
    in_starts[mapping->start_vector_axis] = tv_index_constant(indexer, i);
    const tv_index *start =
        clamp_start(emitter, mapping->starts, tv_flatten(emitter, starts, in_starts), room[axis], out_fits);
    in_array[axis] = tv_index_add(indexer, in_array[axis], start, 1);
  }
  return tv_flatten(emitter, array, in_array);
}

static tv_inst *emit_gather(tv_emitter *emitter, const tv_node *node, const tv_index *index) {
  tv_window_mapping mapping = tv_window_mapping_of(node);
  tv_inst *fits;
  return tv_emit(emitter, tv_operand(node, 0), tv_indexed_window_index(emitter, &mapping, index, &fits));
}

// Whether the lanes are consecutive elements that start at a place in a word that only the kernel knows.
static bool straddles_words(tv_indexer *indexer, const tv_index *index, int fields) {
  int64_t step;
  return index->lanes > 1 && tv_index_lane_step(index, &step) && step == 1 &&
         tv_index_remainder(indexer, tv_index_in_lane(indexer, index, 0), fields)->term_count &&
         !tv_index_lane_step(tv_index_quotient(indexer, index, fields), &step);
}

// A funnel shift of two scalar words aligns each word's worth of lanes, which saves a load for each lane.
static tv_inst *emit_aligned_words(tv_emitter *emitter, const tv_value *words, const tv_index *index,
                                   int fields) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *field = tv_index_remainder(indexer, tv_index_in_lane(indexer, index, 0), fields);
  tv_inst *shift =
      tv_k_convert(builder, tv_index_emit(indexer, tv_index_scale(indexer, field, 32 / fields)), TV_U64);
  tv_inst *aligned[TV_MAX_LANES] = {0};
  int count = 0;
  for (int first = 0; first < index->lanes; first += fields) {
    tv_inst *halves[2];
    for (int i = 0; i < 2; i++) {
      const tv_index *end =
          tv_index_in_lane(indexer, index, i ? (int)tv_min(first + fields, index->lanes) - 1 : first);
      halves[i] =
          tv_k_convert(builder, tv_emit(emitter, words, tv_index_quotient(indexer, end, fields)), TV_U64);
    }
    tv_inst *both = tv_k_binary(builder, TV_K_OR, halves[0],
                                tv_k_binary(builder, TV_K_SHL, halves[1], tv_k_bits(builder, TV_U64, 32)));
    aligned[count++] = tv_k_convert(builder, tv_k_binary(builder, TV_K_SHR, both, shift), TV_U32);
  }
  if (count == 1)
    return aligned[0];
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < index->lanes; lane++)
    picks[lane] = (uint8_t)(lane / fields);
  return tv_k_shuffle(builder, tv_k_vector(builder, aligned, count), NULL, picks, index->lanes);
}

// Where each lane is in a word of its own, at a place that only the kernel knows: the first of a word's worth
// of elements, which the vectors of the lanes' neighbours have in common. Otherwise NULL.
static const tv_index *first_of_fields(tv_indexer *indexer, const tv_index *index, int fields,
                                       int64_t count) {
  int64_t step;
  if (!tv_index_lane_step(index, &step) || step != fields ||
      !tv_index_remainder(indexer, index, fields)->term_count)
    return NULL;
  const tv_index *first =
      tv_index_offset(indexer, index, tv_floor_divide(index->constant, fields) * fields - index->constant);
  return first->min >= 0 && first->max + fields <= count ? first : NULL;
}

// A funnel shift of two vectors gives words that start at `first`, so their fields lie at constant places. If
// they are aligned already, the two vectors are the same.
static tv_inst *emit_shifted_words(tv_emitter *emitter, const tv_value *words, const tv_index *first,
                                   int fields) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *skipped = tv_index_scale(indexer, tv_index_remainder(indexer, first, fields), 32 / fields);
  tv_inst *right = tv_k_convert(builder, tv_index_emit(indexer, skipped), TV_U32);
  tv_inst *left = tv_k_binary(builder, TV_K_SUB, tv_k_bits(builder, TV_U32, 32), right);
  left = tv_k_binary(builder, TV_K_AND, left, tv_k_bits(builder, TV_U32, 31));
  tv_inst *low = tv_emit(emitter, words, tv_index_quotient(indexer, first, fields));
  tv_inst *high = tv_emit(emitter, words,
                          tv_index_quotient(indexer, tv_index_offset(indexer, first, fields - 1), fields));
  return tv_k_binary(builder, TV_K_OR, tv_k_binary(builder, TV_K_SHR, low, right),
                     tv_k_binary(builder, TV_K_SHL, high, left));
}

// Loops are chosen as if each element were loaded, so the notes count elements in place of words.
static tv_inst *emit_unpack(tv_emitter *emitter, const tv_node *node, const tv_index *index) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_value *words = tv_operand(node, 0);
  int bits = tv_elements[result_type(node)->element].bits,
      fields = tv_elements[words->type->element].bits / bits;
  bool is_wide = words->type->element == TV_U32;
  const tv_index *first = is_wide ? first_of_fields(indexer, index, fields, result_type(node)->count) : NULL;
  const tv_index *field;
  tv_inst *word;
  int first_note = emitter->notes.count;
  if (first) {
    field = tv_index_add(indexer, index, first, -1);
    word = emit_shifted_words(emitter, words, first, fields);
  } else if (is_wide && straddles_words(indexer, index, fields)) {
    field = tv_index_remainder(indexer, tv_index_lane(indexer, index->lanes), fields);
    word = emit_aligned_words(emitter, words, index, fields);
  } else {
    field = tv_index_remainder(indexer, index, fields);
    word = tv_k_convert(builder, tv_emit(emitter, words, tv_index_quotient(indexer, index, fields)), TV_U32);
  }
  if (emitter->notes.count > first_note) {
    tv_note *note = &emitter->notes.items[emitter->notes.count - 1];
    if (note->kind == TV_NOTE_LOAD) {
      note->kind = TV_NOTE_PACKED_LOAD;
      note->packed_bits = bits;
      note->index = tv_index_add(indexer, field, note->index, fields);
      note->unpacked = note->value == words ? tv_result(node, 0) : NULL;
    }
  }
  tv_inst *shift =
      tv_k_convert(builder, tv_index_emit(indexer, tv_index_scale(indexer, field, bits)), TV_U32);
  word = tv_k_binary(builder, TV_K_AND, tv_k_binary(builder, TV_K_SHR, word, shift),
                     tv_k_bits(builder, TV_U32, tv_low_bits(bits)));
  return tv_k_convert(builder, word, TV_U8);
}

tv_inst *tv_emit_view(tv_emitter *emitter, const tv_node *node, const tv_index *index) {
  switch (node->op) {
  case TV_OP_CONSTANT:
    return emit_constant(emitter, node);
  case TV_OP_IOTA:
    return emit_iota(emitter, node, index);
  case TV_OP_FENCE:
  case TV_OP_RESHAPE:
    return tv_emit(emitter, tv_operand(node, 0), index);
  case TV_OP_VIEW:
    return tv_emit(emitter, tv_operand(node, 0), tv_viewed_index(emitter, node, index));
  case TV_OP_UNPACK:
    return emit_unpack(emitter, node, index);
  case TV_OP_PAD:
    return emit_pad(emitter, node, index);
  case TV_OP_CONCATENATE:
    return emit_concatenate(emitter, node, index);
  case TV_OP_GATHER:
    return emit_gather(emitter, node, index);
  default:
    TV_CHECK(emitter->arena, node->op == TV_OP_DYNAMIC_SLICE);
    return tv_emit(emitter, tv_operand(node, 0),
                   tv_dynamic_window_index(emitter, tv_operand(node, 0)->type, result_type(node),
                                           node->operands.items + 1, index));
  }
}
