#include "compiler/codegen/sort/records.h"

#include "compiler/codegen/math/elementwise.h"
#include "compiler/cost/model.h"
#include "compiler/cost/sorts.h"

enum { WORD_BITS = 64 };

static const tv_block *comparator_of(const tv_sorter *sort) {
  return sort->node->regions.items[0];
}

// A narrow float is compared as the f32 that it stands for, without the low bits, which are zero.
static int bits_of(const tv_sort_key *key) {
  tv_element element = key->value->type->element;
  if (tv_is_narrow_float(element))
    return 1 + tv_elements[TV_F32].exponent_bits + (int)tv_max(tv_elements[element].mantissa_bits, 1);
  return tv_elements[element].bits;
}

static tv_record_field *last_field(const tv_sorter *sort) {
  return &sort->fields.items[sort->fields.count - 1];
}

static void make_room_in_words(tv_sorter *sort, int bits) {
  if (!sort->fields.count || last_field(sort)->key_bits + bits > WORD_BITS)
    TV_PUSH(sort->emitter->arena, &sort->fields, (tv_record_field){.element = TV_I64});
}

static void lay_out_words(tv_sorter *sort) {
  for (int i = 0; i < sort->keys.count; i++) {
    make_room_in_words(sort, bits_of(&sort->keys.items[i]));
    last_field(sort)->key_bits += bits_of(&sort->keys.items[i]);
  }
  make_room_in_words(sort, tv_elements[sort->tag_element].bits);
}

static bool is_compared(const tv_block *comparator, int operand) {
  for (int n = 0; n <= comparator->nodes.count; n++) {
    const tv_values *used =
        n < comparator->nodes.count ? &comparator->nodes.items[n]->operands : &comparator->results;
    for (int i = 0; i < used->count; i++)
      if (!used->items[i]->node && used->items[i]->block == comparator &&
          used->items[i]->index / 2 == operand)
        return true;
  }
  return false;
}

static void lay_out_operands(tv_sorter *sort) {
  for (int i = 0; i < sort->node->operands.count; i++)
    if (is_compared(comparator_of(sort), i))
      TV_PUSH(sort->emitter->arena, &sort->fields,
              (tv_record_field){.element = tv_stored_element(tv_operand(sort->node, i)->type->element),
                                .operand = i});
  TV_PUSH(sort->emitter->arena, &sort->fields, (tv_record_field){.element = sort->tag_element});
}

tv_sorter tv_begin_sort(tv_emitter *emitter) {
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_type *type = tv_operand(node, 0)->type;
  int64_t axis = tv_node_integer(node, TV_ATTR_DIMENSION);
  tv_around_axis shape = tv_split_around(type, axis);
  // Workspaces hold each row twice, with padding.
  bool has_narrow_places =
      tv_model_of(emitter->target)->prefers_32_bit_indices && type->count < INT32_MAX / 16;
  tv_sorter sort = {.emitter = emitter,
                    .builder = &emitter->builder,
                    .indexer = &emitter->indexer,
                    .node = node,
                    .shape = shape,
                    .rows = shape.before * shape.after,
                    .wanted = tv_split_around(tv_result(node, 0)->type, axis).length,
                    .keys = tv_match_sort_keys(emitter->arena, node->regions.items[0]),
                    .tag_element = shape.length <= INT32_MAX ? TV_U32 : TV_U64,
                    .place_element = has_narrow_places ? TV_I32 : TV_I64};
  (sort.keys.count ? lay_out_words : lay_out_operands)(&sort);
  return sort;
}

void tv_carry_sole_result(tv_sorter *sort) {
  const tv_values *outputs = &sort->emitter->fusion->final_outputs;
  if (outputs->count == 1 && outputs->items[0]->node == sort->node &&
      tv_elements[outputs->items[0]->type->element].bytes <= tv_elements[sort->tag_element].bytes)
    sort->carried = outputs->items[0];
}

// Memory.

tv_records tv_records_in_scratch(const tv_sorter *sort, int64_t count) {
  tv_records records = TV_NEW_ARRAY(sort->emitter->arena, tv_kernel_buffer *, sort->fields.count);
  for (int i = 0; i < sort->fields.count; i++)
    records[i] = tv_k_scratch(sort->builder, sort->fields.items[i].element, count);
  return records;
}

tv_records tv_records_in_workspace(const tv_sorter *sort, int64_t count) {
  tv_records records = TV_NEW_ARRAY(sort->emitter->arena, tv_kernel_buffer *, sort->fields.count);
  for (int i = 0; i < sort->fields.count; i++)
    records[i] = tv_emit_workspace(sort->emitter, sort->fields.items[i].element, count);
  return records;
}

int64_t tv_record_bytes(const tv_sorter *sort) {
  int64_t bytes = 0;
  for (int i = 0; i < sort->fields.count; i++)
    bytes += tv_elements[sort->fields.items[i].element].bytes;
  TV_CHECK(sort->emitter->arena, bytes > 0);
  return bytes;
}

// Scratch is still cached from the previous task, but threads never free it, so its size is limited.
tv_records tv_records_of_task(const tv_sorter *sort, const tv_index *task, int64_t count,
                              tv_inst **out_origin) {
  int64_t room = tv_min(sort->emitter->target->hardware.max_scratch_bytes / 2, TV_MAX_SORT_SCRATCH_BYTES);
  bool fits = count <= room / tv_record_bytes(sort);
  *out_origin = number_of(sort, tv_index_scale(sort->indexer, task, fits ? 0 : count));
  return fits ? tv_records_in_scratch(sort, count)
              : tv_records_in_workspace(sort, sort->builder->kernel->task_count * count);
}

static tv_record new_record(const tv_sorter *sort) {
  return TV_NEW_ARRAY(sort->emitter->arena, tv_inst *, sort->fields.count);
}

tv_record tv_load_record(const tv_sorter *sort, tv_records records, tv_inst *address, int lanes) {
  tv_record record = new_record(sort);
  for (int i = 0; i < sort->fields.count; i++)
    record[i] = tv_k_load(sort->builder, records[i], tv_k_convert(sort->builder, address, TV_I64), lanes);
  return record;
}

void tv_store_record(const tv_sorter *sort, tv_records records, tv_inst *address, tv_record record) {
  for (int i = 0; i < sort->fields.count; i++)
    tv_k_store(sort->builder, records[i], tv_k_convert(sort->builder, address, TV_I64), record[i]);
}

tv_record tv_select_record(const tv_sorter *sort, tv_inst *condition, tv_record if_true, tv_record if_false) {
  tv_record record = new_record(sort);
  for (int i = 0; i < sort->fields.count; i++)
    record[i] = tv_k_select(sort->builder, condition, if_true[i], if_false[i]);
  return record;
}

// From operands to records, and on to results.

// In an array whose rows have `length` elements.
static const tv_index *flat_index(const tv_sorter *sort, const tv_index *row, const tv_index *place,
                                  int64_t length) {
  int64_t after = sort->shape.after;
  const tv_index *column = tv_index_remainder(sort->indexer, row, after);
  const tv_index *start =
      tv_index_add(sort->indexer, column, tv_index_quotient(sort->indexer, row, after), length * after);
  return tv_index_add(sort->indexer, start, place, after);
}

// An integer of 32 or 64 bits that ascends as the records do when read as signed. Only its top bits count.
static tv_inst *ordered_bits(tv_kernel_builder *builder, const tv_sort_key *key, tv_inst *value) {
  tv_element element = key->value->type->element;
  int width = tv_elements[element].bits > 32 ? 64 : 32;
  if (tv_is_float(element)) {
    value = tv_emit_convert(builder, value, element, width == 64 ? TV_F64 : TV_F32);
    tv_inst *is_zero =
        key->is_total ? tv_k_bits(builder, TV_BOOL, false) : with_real(builder, TV_K_EQ, value, 0);
    value = total_order_key(builder, value);
    value = tv_k_select(builder, is_zero, integer_like(builder, value, 0), value);
  } else {
    value = tv_emit_convert(builder, value, element, tv_integer_element(width, tv_is_signed(element)));
    value = with_integer(builder, TV_K_SHL, as_signed(builder, value), (uint64_t)(width - bits_of(key)));
    value = with_integer(builder, TV_K_XOR, value, tv_is_signed(element) ? 0 : top_bit(value));
  }
  return key->is_descending ? tv_k_not(builder, value) : value;
}

// Runs the comparator's own code for the keys, with the element on both sides.
static tv_inst **read_keys(const tv_sorter *sort, const tv_index *index) {
  tv_arena *arena = sort->emitter->arena;
  tv_block keys_only = *comparator_of(sort);
  keys_only.results = (tv_values){0};
  for (int i = 0; i < sort->keys.count; i++)
    TV_PUSH(arena, &keys_only.results, sort->keys.items[i].value);
  tv_inst **arguments = TV_NEW_ARRAY(arena, tv_inst *, keys_only.parameters.count);
  for (int i = 0; i < keys_only.parameters.count; i++)
    arguments[i] = tv_emit(sort->emitter, tv_operand(sort->node, i / 2), index);
  tv_inst **keys = TV_NEW_ARRAY(arena, tv_inst *, sort->keys.count);
  tv_emit_region(sort->emitter, &keys_only, arguments, keys);
  for (int i = 0; i < sort->keys.count; i++)
    keys[i] = ordered_bits(sort->builder, &sort->keys.items[i], keys[i]);
  return keys;
}

tv_element tv_leading_key_element(const tv_sorter *sort) {
  return bits_of(&sort->keys.items[0]) > 32 ? TV_I64 : TV_I32;
}

tv_inst *tv_read_leading_key(const tv_sorter *sort, const tv_index *row, const tv_index *place) {
  const tv_index *index = flat_index(sort, row, place, sort->shape.length);
  return tv_k_splat(sort->builder, read_keys(sort, index)[0], index->lanes);
}

static void fill_words(const tv_sorter *sort, tv_inst *const *keys, tv_inst *tag, tv_record words) {
  tv_kernel_builder *builder = sort->builder;
  for (int field = 0, next = 0; field < sort->fields.count; field++) {
    tv_inst *word =
        field == sort->fields.count - 1 ? tv_k_convert(builder, tag, TV_U64) : tv_k_bits(builder, TV_U64, 0);
    for (int used = 0; used < sort->fields.items[field].key_bits; next++) {
      int bits = bits_of(&sort->keys.items[next]);
      tv_inst *key = as_unsigned(builder, keys[next]);
      // Only a word's first key holds the sign bit; the others are biased to compare as unsigned.
      key = with_integer(builder, TV_K_XOR, key, used ? top_bit(key) : 0);
      key = with_integer(builder, TV_K_SHR, key, (uint64_t)(format_of(key)->bits - bits));
      used += bits;
      key = with_integer(builder, TV_K_SHL, tv_k_convert(builder, key, TV_U64), (uint64_t)(WORD_BITS - used));
      word = tv_k_binary(builder, TV_K_OR, word, key);
    }
    words[field] = as_signed(builder, word);
  }
}

static tv_inst *read_as_stored(const tv_sorter *sort, int operand, const tv_index *index) {
  const tv_value *value = tv_operand(sort->node, operand);
  return tv_k_convert(sort->builder, tv_emit(sort->emitter, value, index),
                      tv_stored_element(value->type->element));
}

tv_record tv_read_record(const tv_sorter *sort, const tv_index *row, const tv_index *place) {
  tv_kernel_builder *builder = sort->builder;
  const tv_index *index = flat_index(sort, row, place, sort->shape.length);
  tv_inst *tag = sort->carried ? as_unsigned(builder, read_as_stored(sort, sort->carried->index, index))
                               : tv_index_emit(sort->indexer, place);
  tag = tv_k_convert(builder, tag, sort->tag_element);
  tv_record record = new_record(sort);
  if (sort->keys.count)
    fill_words(sort, read_keys(sort, index), tag, record);
  else
    for (int i = 0; i < sort->fields.count; i++)
      record[i] =
          i + 1 < sort->fields.count ? read_as_stored(sort, sort->fields.items[i].operand, index) : tag;
  for (int i = 0; i < sort->fields.count; i++)
    record[i] = tv_k_splat(builder, record[i], index->lanes);
  return record;
}

static tv_inst *tag_of(const tv_sorter *sort, tv_record record) {
  return tv_k_convert(sort->builder, record[sort->fields.count - 1], sort->tag_element);
}

const tv_index *tv_record_origin(const tv_sorter *sort, tv_record record) {
  return index_below(sort, tag_of(sort, record), sort->shape.length);
}

static tv_inst *carried_value(const tv_sorter *sort, tv_record record) {
  tv_element element = sort->carried->type->element, stored = tv_stored_element(element);
  tv_inst *bits =
      tv_k_convert(sort->builder, tag_of(sort, record), tv_integer_element(tv_elements[stored].bits, false));
  return tv_emit_from_stored(sort->emitter, tv_k_bitcast(sort->builder, bits, stored), element);
}

void tv_write_results(const tv_sorter *sort, const tv_index *row, const tv_index *place, tv_record record) {
  tv_emitter *emitter = sort->emitter;
  const tv_index *index = flat_index(sort, row, place, sort->wanted);
  if (sort->carried) {
    tv_emit_bind(emitter, sort->carried, index, carried_value(sort, record));
  } else {
    const tv_index *source = flat_index(sort, row, tv_record_origin(sort, record), sort->shape.length);
    for (int i = 0; i < sort->node->results.count; i++)
      tv_emit_bind(emitter, tv_result(sort->node, i), index,
                   tv_emit(emitter, tv_operand(sort->node, i), source));
  }
  tv_emit_outputs(emitter, &emitter->fusion->final_outputs, index);
}

// Order.

tv_record tv_record_or_sentinel(const tv_sorter *sort, tv_inst *condition, tv_record record) {
  tv_record sentinel = TV_COPY_ARRAY(sort->emitter->arena, tv_inst *, record, sort->fields.count);
  for (int i = sort->keys.count ? 0 : sort->fields.count - 1; i < sort->fields.count; i++)
    sentinel[i] = integer_like(sort->builder, record[i], sort->keys.count ? INT64_MAX : UINT64_MAX);
  return tv_select_record(sort, condition, record, sentinel);
}

static tv_inst *compare_words(const tv_sorter *sort, tv_record a, tv_record b, int count) {
  tv_inst *is_before = calculate(sort, TV_K_LT, a[count - 1], b[count - 1]);
  for (int i = count - 2; i >= 0; i--) {
    is_before = calculate(sort, TV_K_AND, calculate(sort, TV_K_EQ, a[i], b[i]), is_before);
    is_before = calculate(sort, TV_K_OR, calculate(sort, TV_K_LT, a[i], b[i]), is_before);
  }
  return is_before;
}

static tv_inst *ask_comparator(const tv_sorter *sort, tv_record a, tv_record b) {
  const tv_values *parameters = &comparator_of(sort)->parameters;
  tv_inst **arguments = TV_NEW_ARRAY(sort->emitter->arena, tv_inst *, parameters->count);
  for (int i = 0; i + 1 < sort->fields.count; i++) {
    for (int side = 0; side < 2; side++) {
      int parameter = 2 * sort->fields.items[i].operand + side;
      arguments[parameter] =
          tv_emit_from_stored(sort->emitter, (side ? b : a)[i], parameters->items[parameter]->type->element);
    }
  }
  tv_inst *answer;
  tv_emit_region(sort->emitter, comparator_of(sort), arguments, &answer);
  return answer;
}

tv_inst *tv_later_goes_before(const tv_sorter *sort, tv_record a, tv_record b) {
  if (!sort->keys.count)
    return ask_comparator(sort, a, b);
  return compare_words(sort, a, b, sort->fields.count - !last_field(sort)->key_bits);
}

// A sentinel's tag is the largest of all, so the tags alone decide where there is one.
tv_inst *tv_goes_before(const tv_sorter *sort, tv_record a, tv_record b) {
  if (sort->keys.count)
    return compare_words(sort, a, b, sort->fields.count);
  tv_kernel_builder *builder = sort->builder;
  tv_inst *is_earlier = calculate(sort, TV_K_LT, tag_of(sort, a), tag_of(sort, b));
  tv_inst *has_sentinel =
      with_number(sort, TV_K_EQ, calculate(sort, TV_K_MAX, tag_of(sort, a), tag_of(sort, b)), -1);
  tv_inst *is_reversed = ask_comparator(sort, tv_select_record(sort, is_earlier, b, a),
                                        tv_select_record(sort, is_earlier, a, b));
  is_reversed = calculate(sort, TV_K_AND, is_reversed, tv_k_not(builder, has_sentinel));
  return calculate(sort, TV_K_XOR, is_earlier, is_reversed);
}
