// Every layout here assigns roles to the bits of an element's two coordinates, so one rule serves all
// engines.
//
// Local memory is in fragment order. An address's lowest bits are those of a work-item's 16-byte chunk of a
// fragment, and the next are the work-item's, so reads are whole vectors and have no bank conflicts. Fetches
// run along whichever axis is contiguous. Each work-item takes enough of them to assemble whole words, which
// transposes 8- and 16-bit elements in registers. Padding the strides of the address's high bits then spreads
// the stores of adjacent work-items over all banks.
#include "compiler/codegen/gpu/staged_block.h"

#include "compiler/codegen/common/views.h"
#include "compiler/codegen/math/elementwise.h"
#include "compiler/codegen/math/formula.h"

#include <math.h>

// As powers of two, in bytes: a bank, the widest access, and all banks together.
enum { WORD_BITS = 2, ACCESS_BITS = 4, BANKS_BITS = 7 };

static int log2_of(int64_t power) {
  return __builtin_ctzll((uint64_t)power);
}

// How many bits of an element's address lie within so many bits of a byte's.
static int element_bits(const tv_staged_block *block, int byte_bits) {
  return byte_bits - log2_of(tv_elements[block->request.engine->operand].bytes);
}

static int find_bit(const tv_block_bits *list, tv_block_bit bit) {
  for (int i = 0; i < list->count; i++)
    if (list->items[i].axis == bit.axis && list->items[i].place == bit.place)
      return i;
  return -1;
}

static bool has_bit(const tv_block_bits *list, tv_block_bit bit) {
  return find_bit(list, bit) >= 0;
}

static void add_bit(tv_block_bits *list, tv_block_bit bit) {
  if (!has_bit(list, bit))
    list->items[list->count++] = bit;
}

// The block's bit for one of a coordinate in the engine's order.
static tv_block_bit engine_bit(const tv_block_request *request, int axis, int place) {
  return (tv_block_bit){axis, axis == TV_K_AXIS && request->k_order ? request->k_order[place] : place};
}

// The bit that a character of the fragment's layout stands for. False if it has none.
static bool find_layout_bit(const tv_block_request *request, int name, tv_block_bit *out_bit) {
  for (int axis = 0; axis < 2; axis++) {
    const char *layout = request->engine->layouts[request->fragment][axis], *found = strchr(layout, name);
    if (found) {
      *out_bit = engine_bit(request, axis, (int)(found - layout));
      return true;
    }
  }
  return false;
}

// A fragment of less than a chunk shares it with its neighbours.
static void choose_chunk(tv_staged_block *block) {
  const tv_block_request *request = &block->request;
  int most = element_bits(block, ACCESS_BITS);
  tv_block_bit bit;
  for (int name = 'a'; block->chunk.count < most && find_layout_bit(request, name, &bit); name++)
    add_bit(&block->chunk, bit);
  for (int axis = 0; axis < 2; axis++) {
    int end = log2_of(axis == TV_K_AXIS ? request->sizes[axis] : request->subgroup_lines);
    for (int place = log2_of(tv_fragment_size(request->engine, request->fragment, axis));
         place < end && block->chunk.count < most; place++)
      add_bit(&block->chunk, engine_bit(request, axis, place));
  }
}

// Along the fetched axis and then the other, each from its lowest.
static tv_block_bits all_bits(const tv_staged_block *block) {
  tv_block_bits all = {0};
  for (int turn = 0; turn < 2; turn++) {
    int axis = block->fetched_axis ^ turn;
    for (int place = 0; place < log2_of(block->request.sizes[axis]); place++)
      add_bit(&all, (tv_block_bit){axis, place});
  }
  return all;
}

static void choose_own_bits(tv_staged_block *block) {
  const tv_operand_layout *layout = &block->request.layout;
  bool is_along_k = layout->summed.is_contiguous;
  const tv_axis_layout *axis = is_along_k ? &layout->summed : &layout->free;
  block->fetched_axis = is_along_k ? TV_K_AXIS : TV_LINE_AXIS;
  tv_block_bits all = all_bits(block), *own = &block->own;
  int word_bits = element_bits(block, WORD_BITS);
  int wanted = (int)tv_max(all.count - log2_of(block->request.items), word_bits);
  int64_t widest = tv_min(1 << element_bits(block, ACCESS_BITS), block->request.sizes[block->fetched_axis]);
  for (block->vector_bits = log2_of(tv_min(axis->run, widest));; block->vector_bits--) {
    *own = all;
    own->count = block->vector_bits;
    for (int i = 0; i < word_bits; i++)
      add_bit(own, block->chunk.items[i]);
    if (own->count <= wanted)
      break;
  }
  // Wider stores, as long as the fetches stay coalesced.
  for (int i = word_bits; i < block->chunk.count && own->count < wanted; i++) {
    if (block->chunk.items[i].axis == block->fetched_axis && !has_bit(own, block->chunk.items[i]))
      break;
    add_bit(own, block->chunk.items[i]);
  }
  for (int takes_chunk = 0; takes_chunk < 2; takes_chunk++)
    for (int i = all.count - 1; i >= 0 && own->count < wanted; i--)
      if (takes_chunk || !has_bit(&block->chunk, all.items[i]))
        add_bit(own, all.items[i]);
  while (block->stored_bits < block->chunk.count && has_bit(own, block->chunk.items[block->stored_bits]))
    block->stored_bits++;
}

// Of the number of the work-items whose stores are served together.
static int phase_bits(const tv_staged_block *block) {
  return element_bits(block, BANKS_BITS) - block->stored_bits;
}

// Padding cannot move an element within its chunk, so the work-items of a phase must fill whole chunks.
static void choose_item_bits(tv_staged_block *block) {
  tv_block_bits all = all_bits(block);
  int spare = phase_bits(block);
  for (int i = 0; i < block->chunk.count; i++)
    spare -= !has_bit(&block->own, block->chunk.items[i]);
  for (int is_rest = 0; is_rest < 2; is_rest++)
    for (int i = 0; i < all.count; i++)
      if (!has_bit(&block->own, all.items[i]) &&
          (is_rest || has_bit(&block->chunk, all.items[i]) || spare-- > 0))
        add_bit(&block->item_bits, all.items[i]);
}

static bool is_in_phase(const tv_staged_block *block, tv_block_bit bit) {
  int place = find_bit(&block->item_bits, bit);
  return place >= 0 && place < phase_bits(block);
}

static void choose_strides(tv_staged_block *block) {
  tv_block_bits order = block->chunk, all = all_bits(block);
  tv_block_bit bit;
  int dense = element_bits(block, BANKS_BITS);
  for (int name = '0'; name <= '9' && order.count < dense; name++)
    if (find_layout_bit(&block->request, name, &bit))
      add_bit(&order, bit);
  for (int is_padded = 0; is_padded < 2; is_padded++)
    for (int i = 0; i < all.count; i++)
      if (is_in_phase(block, all.items[i]) == is_padded)
        add_bit(&order, all.items[i]);
  int64_t extent = 1;
  for (int i = 0, bank = block->chunk.count; i < order.count; i++) {
    bit = order.items[i];
    int64_t stride = i < dense ? extent : tv_round_up(extent, 1 << dense);
    if (i >= dense && is_in_phase(block, bit)) {
      while (bank < dense && is_in_phase(block, order.items[bank]))
        bank++;
      stride += bank < dense ? 1 << bank++ : 0;
    }
    block->strides[bit.axis][bit.place] = stride;
    extent += stride;
  }
  block->words = (int)tv_round_up(extent >> element_bits(block, WORD_BITS), 1 << (ACCESS_BITS - WORD_BITS));
}

// A trial, as in domain.h. A convolution's windows, for one, start anywhere.
static bool has_aligned_vectors(const tv_emitter *emitter, const tv_value *value, int along, int lanes) {
  tv_emitter *trial = tv_emitter_create(emitter->arena, emitter->fusion, emitter->target);
  tv_indexer *indexer = &trial->indexer;
  const tv_index *index = tv_index_constant(indexer, 0);
  for (int axis = 0; axis < value->type->rank; axis++) {
    int own_lanes = axis == along ? lanes : 1;
    const tv_index *vector = tv_emit_count(trial, value->type->dims[axis] / own_lanes);
    index = tv_index_add(indexer, tv_index_add(indexer, tv_index_lane(indexer, own_lanes), vector, own_lanes),
                         index, value->type->dims[axis]);
  }
  tv_emit(trial, value, index);
  for (const tv_note *note = trial->notes.items; note < trial->notes.items + trial->notes.count; note++) {
    int64_t step;
    if (note->kind == TV_NOTE_LOAD && tv_index_lane_step(note->index, &step) && step == 1 &&
        tv_index_remainder(indexer, tv_index_in_lane(indexer, note->index, 0), lanes)->max > 0)
      return false;
  }
  return true;
}

tv_operand_layout tv_examine_block_source(const tv_emitter *emitter, tv_value *value, int summed_axis) {
  tv_operand_layout layout = tv_examine_operand(emitter, value, summed_axis);
  layout.summed.is_contiguous &= !layout.free.is_contiguous || layout.free.run < layout.summed.run;
  layout.free.is_contiguous &= !layout.summed.is_contiguous;
  for (int axis = 1; axis <= 2; axis++) {
    tv_axis_layout *own = axis == summed_axis ? &layout.summed : &layout.free;
    own->run = own->is_contiguous ? tv_gcd(own->run, 1 << ACCESS_BITS) : 1;
    while (own->run > 1 && !has_aligned_vectors(emitter, value, axis, (int)own->run))
      own->run /= 2;
  }
  return layout;
}

tv_staged_block tv_plan_staged_block(const tv_block_request *request) {
  tv_staged_block block = {.request = *request};
  choose_chunk(&block);
  choose_own_bits(&block);
  choose_item_bits(&block);
  choose_strides(&block);
  return block;
}

// The sum of the weights of the number's set bits. Only their common factor stays visible, for alignment:
// digits of one number that met in a flat index would be recombined, and a view could no longer part them.
static const tv_index *weigh_bits(tv_indexer *indexer, const tv_index *number, const int64_t *weights,
                                  int count) {
  int64_t unit = 0;
  for (int i = 0; i < count; i++)
    unit = weights[i] ? tv_gcd(weights[i], unit ? unit : weights[i]) : unit;
  const tv_index *sum = tv_index_constant(indexer, 0);
  for (int first = 0, end = 1; unit && first < count; first = end++) {
    while (end < count && weights[end] == 2 * weights[end - 1])
      end++;
    sum = tv_index_add(indexer, sum, tv_index_digit(indexer, number, 1 << first, 1 << (end - first)),
                       weights[first] / unit);
  }
  return tv_index_scale(indexer, tv_index_opaque(indexer, sum), unit);
}

const tv_index *tv_item_coordinate(tv_indexer *indexer, const char *layout, const tv_index *item) {
  int64_t weights[TV_MOST_BLOCK_BITS] = {0};
  int count = 0;
  for (int place = 0; layout[place]; place++) {
    if (tv_is_item_bit(layout[place])) {
      weights[layout[place] - '0'] = 1 << place;
      count = (int)tv_max(count, layout[place] - '0' + 1);
    }
  }
  return weigh_bits(indexer, item, weights, count);
}

static int64_t stride_of(const tv_staged_block *block, tv_block_bit bit) {
  return block->strides[bit.axis][bit.place];
}

static int64_t word_stride(const tv_staged_block *block, tv_block_bit bit) {
  return stride_of(block, bit) >> element_bits(block, WORD_BITS);
}

static bool holds_element(tv_element wide, tv_element narrow) {
  const tv_element_info *to = &tv_elements[wide], *from = &tv_elements[narrow];
  if (wide == narrow || narrow == TV_BOOL)
    return true;
  if (tv_is_integer(wide))
    return tv_is_integer(narrow) && from->bits < to->bits && (tv_is_signed(wide) || !tv_is_signed(narrow));
  if (tv_is_integer(narrow))
    return to->bits >= 16 && from->bits <= to->mantissa_bits + 1;
  return to->bits >= 16 && from->bits < to->bits && from->exponent_bits <= to->exponent_bits &&
         from->mantissa_bits <= to->mantissa_bits;
}

static bool is_exact(const tv_matrix_engine *engine, tv_element element) {
  if (engine->operand == TV_F32)
    return holds_element(TV_BF16, element) || holds_element(TV_F16, element);
  return holds_element(engine->operand, element);
}

// The view or exact conversion that the fusion computes the value by, or NULL.
static const tv_node *exact_step(const tv_emitter *emitter, const tv_value *value) {
  const tv_node *node = value->node;
  if (!node || tv_is_input(emitter, value))
    return NULL;
  bool widens =
      node->op == TV_OP_CONVERT && holds_element(value->type->element, tv_operand(node, 0)->type->element);
  return widens || node->op == TV_OP_VIEW || node->op == TV_OP_RESHAPE ? node : NULL;
}

// The value before it was widened, or NULL.
static const tv_value *narrow_source(const tv_emitter *emitter, const tv_matrix_engine *engine,
                                     const tv_value *value) {
  while (value && !is_exact(engine, value->type->element))
    value = exact_step(emitter, value) ? tv_operand(value->node, 0) : NULL;
  return value;
}

bool tv_engine_holds(const tv_emitter *emitter, const tv_matrix_engine *engine, const tv_value *value) {
  return narrow_source(emitter, engine, value) != NULL;
}

const tv_matrix_engine *tv_choose_engine(const tv_emitter *emitter, const tv_value *lhs, const tv_value *rhs,
                                         bool allows_tf32) {
  static const tv_element fastest_first[] = {TV_I8, TV_BF16, TV_F16, TV_F32};
  for (int i = 0; i < TV_COUNT_OF(fastest_first); i++) {
    const tv_matrix_engine *engine =
        tv_find_matrix_engine(emitter->target->hardware.matrix_engines, fastest_first[i]);
    if (engine && tv_engine_sum_element(engine) == lhs->type->element &&
        ((allows_tf32 && engine->operand == TV_F32) ||
         (tv_engine_holds(emitter, engine, lhs) && tv_engine_holds(emitter, engine, rhs))))
      return engine;
  }
  return NULL;
}

// Adds half of the last place that is kept, so that truncation rounds. Adding to the bits instead would carry
// a NaN into the sign.
static tv_inst *add_half_place(tv_kernel_builder *builder, tv_inst *value, int mantissa_bits) {
  tv_inst *power = with_integer(builder, TV_K_AND, as_unsigned(builder, value), 0xff800000);
  return as_unsigned(builder, tv_k_mad(builder, tv_k_bitcast(builder, power, TV_F32),
                                       tv_k_real(builder, TV_F32, ldexp(1, -1 - mantissa_bits)), value));
}

tv_inst *tv_emit_engine_element(tv_kernel_builder *builder, const tv_matrix_engine *engine, tv_inst *value,
                                tv_element element) {
  enum { TF32_MANTISSA_BITS = 10 };
  if (element == TV_F32 && engine->operand == TV_F32)
    return with_integer(builder, TV_K_AND, add_half_place(builder, value, TF32_MANTISSA_BITS), 0xffffe000);
  if (element == TV_F32 && engine->operand == TV_BF16) {
    tv_inst *bits = add_half_place(builder, value, tv_elements[TV_BF16].mantissa_bits);
    return tv_k_convert(builder, with_integer(builder, TV_K_SHR, bits, 16), TV_U16);
  }
  return as_unsigned(builder, tv_emit_convert(builder, value, element, engine->operand));
}

// Where a work-item's `number`th vector starts along an axis.
static const tv_index *vector_start(tv_indexer *indexer, const tv_staged_block *block, const tv_index *item,
                                    int number, int axis) {
  int64_t weights[TV_MOST_BLOCK_BITS] = {0}, offset = 0;
  for (int i = 0; i < block->item_bits.count; i++)
    weights[i] = block->item_bits.items[i].axis == axis ? 1 << block->item_bits.items[i].place : 0;
  for (int i = block->vector_bits; i < block->own.count; i++)
    if (block->own.items[i].axis == axis && number >> (i - block->vector_bits) & 1)
      offset += 1 << block->own.items[i].place;
  return tv_index_offset(indexer, weigh_bits(indexer, item, weights, block->item_bits.count), offset);
}

tv_fetched_block tv_fetch_block(tv_emitter *emitter, const tv_staged_block *block, const tv_index *item,
                                const tv_block_source *source) {
  tv_indexer *indexer = &emitter->indexer;
  int count = 1 << (block->own.count - block->vector_bits);
  const tv_value *narrow = narrow_source(emitter, block->request.engine, source->value);
  narrow = narrow ? narrow : source->value;
  tv_fetched_block fetched = {narrow->type->element, TV_NEW_ARRAY(emitter->arena, tv_inst *, count),
                              TV_NEW_ARRAY(emitter->arena, tv_inst *, count)};
  for (int number = 0; number < count; number++) {
    const tv_index *index = source->first;
    for (int axis = 0; axis < 2; axis++) {
      const tv_index *start =
          tv_index_add(indexer, source->starts[axis], vector_start(indexer, block, item, number, axis), 1);
      if (axis == TV_K_AXIS)
        fetched.are_inside[number] =
            tv_index_emit_less(indexer, tv_index_add(indexer, start, source->k_end, -1), 0);
      int lanes = axis == block->fetched_axis ? 1 << block->vector_bits : 1;
      start =
          tv_index_clamp(indexer, tv_index_quotient(indexer, start, lanes), source->sizes[axis] / lanes - 1);
      index = tv_index_add(indexer, index, tv_index_add(indexer, tv_index_lane(indexer, lanes), start, lanes),
                           source->strides[axis]);
    }
    for (const tv_value *value = source->value; value != narrow; value = tv_operand(value->node, 0))
      if (value->node->op == TV_OP_VIEW)
        index = tv_viewed_index(emitter, value->node, index);
    fetched.vectors[number] =
        tv_k_splat(&emitter->builder, tv_emit(emitter, narrow, index), 1 << block->vector_bits);
  }
  return fetched;
}

// The fetched vectors in the engine's type, as words. A vector of less than a word has one for each lane.
static tv_inst **fetched_words(tv_emitter *emitter, const tv_staged_block *block,
                               const tv_fetched_block *fetched) {
  tv_kernel_builder *builder = &emitter->builder;
  int count = 1 << (block->own.count - block->vector_bits);
  tv_inst **words = TV_NEW_ARRAY(emitter->arena, tv_inst *, count);
  for (int number = 0; number < count; number++) {
    tv_inst *bits =
        tv_emit_engine_element(builder, block->request.engine, fetched->vectors[number], fetched->element);
    bits = block->vector_bits >= element_bits(block, WORD_BITS) ? tv_k_pack(builder, bits)
                                                                : tv_k_convert(builder, bits, TV_U32);
    words[number] = tv_k_select(builder, fetched->are_inside[number], bits, tv_k_bits(builder, TV_U32, 0));
  }
  return words;
}

// A work-item's elements are numbered by its own bits. This gives the one at a place in a stored vector.
static int stored_element(const tv_staged_block *block, int first, int place) {
  for (int i = 0; i < block->stored_bits; i++)
    first |= (place >> i & 1) << find_bit(&block->own, block->chunk.items[i]);
  return first;
}

static tv_inst *assemble_word(tv_kernel_builder *builder, const tv_staged_block *block, tv_inst *const *words,
                              int first, int word) {
  int per_word = 1 << element_bits(block, WORD_BITS), width = 32 / per_word, lanes = 1 << block->vector_bits;
  int per_fetched_word = lanes >= per_word ? per_word : 1;
  tv_inst *assembled = tv_k_bits(builder, TV_U32, 0), *whole = NULL;
  bool is_whole = true;
  for (int i = 0; i < per_word; i++) {
    int element = stored_element(block, first, word * per_word + i);
    tv_inst *part = tv_k_lanes(builder, words[element / lanes], element % lanes / per_fetched_word, 1);
    int shift = (i - element % per_fetched_word) * width;
    is_whole &= shift == 0 && (!whole || part == whole);
    whole = part;
    part =
        with_integer(builder, shift < 0 ? TV_K_SHR : TV_K_SHL, part, (uint64_t)(shift < 0 ? -shift : shift));
    part = with_integer(builder, TV_K_AND, part, tv_low_bits(width) << i * width);
    assembled = tv_k_binary(builder, TV_K_OR, assembled, part);
  }
  return is_whole ? whole : assembled;
}

void tv_store_block(tv_emitter *emitter, const tv_staged_block *block, const tv_index *item,
                    const tv_fetched_block *fetched, tv_block_place place) {
  tv_indexer *indexer = &emitter->indexer;
  tv_inst **words = fetched_words(emitter, block, fetched);
  int64_t weights[TV_MOST_BLOCK_BITS] = {0};
  for (int i = 0; i < block->item_bits.count; i++)
    weights[i] = word_stride(block, block->item_bits.items[i]);
  const tv_index *start =
      tv_index_add(indexer, place.offset, weigh_bits(indexer, item, weights, block->item_bits.count), 1);
  // A small block has fewer words than the work-group has work-items.
  tv_emit_if(emitter, tv_index_emit_less(indexer, item, 1 << block->item_bits.count));
  int within_store = stored_element(block, 0, -1);
  int lanes = 1 << (block->stored_bits - element_bits(block, WORD_BITS));
  for (int first = 0; first < 1 << block->own.count; first++) {
    if (first & within_store)
      continue;
    int64_t offset = 0;
    for (int i = 0; i < block->own.count; i++)
      offset += first >> i & 1 ? word_stride(block, block->own.items[i]) : 0;
    tv_inst *stored[1 << (ACCESS_BITS - WORD_BITS)];
    for (int word = 0; word < lanes; word++)
      stored[word] = assemble_word(&emitter->builder, block, words, first, word);
    tv_k_store(&emitter->builder, place.scratch,
               tv_index_emit(indexer, tv_index_offset(indexer, start, offset)),
               tv_k_vector(&emitter->builder, stored, lanes));
  }
  tv_emit_end(emitter);
}

tv_fragment_reader tv_begin_fragments(tv_emitter *emitter, const tv_staged_block *block, const tv_index *item,
                                      const tv_index *position, tv_block_place place) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_block_request *request = &block->request;
  int64_t weights[TV_MOST_BLOCK_BITS] = {0};
  int count = log2_of(request->engine->family->subgroup_size);
  tv_block_bit bit;
  for (int i = 0; i < count; i++)
    weights[i] = find_layout_bit(request, '0' + i, &bit) ? word_stride(block, bit) : 0;
  place.offset = tv_index_add(indexer, place.offset, weigh_bits(indexer, item, weights, count), 1);
  count = log2_of(request->sizes[TV_LINE_AXIS] / request->subgroup_lines);
  for (int i = 0; i < count; i++)
    weights[i] = word_stride(block, (tv_block_bit){TV_LINE_AXIS, log2_of(request->subgroup_lines) + i});
  place.offset = tv_index_add(indexer, place.offset, weigh_bits(indexer, position, weights, count), 1);
  return (tv_fragment_reader){.emitter = emitter, .block = block, .place = place};
}

static tv_inst *read_word(tv_fragment_reader *reader, const int *numbers, int element) {
  const tv_staged_block *block = reader->block;
  const tv_block_request *request = &block->request;
  tv_emitter *emitter = reader->emitter;
  int64_t offsets[2] = {0}; // of the chunk, and within it
  for (int axis = 0; axis < 2; axis++) {
    int coordinate = numbers[axis] * tv_fragment_size(request->engine, request->fragment, axis) +
                     tv_fragment_coordinate(request->engine->layouts[request->fragment][axis], 0, element);
    for (int place = 0; coordinate >> place; place++) {
      tv_block_bit bit = engine_bit(request, axis, place);
      offsets[has_bit(&block->chunk, bit)] += coordinate >> place & 1 ? word_stride(block, bit) : 0;
    }
  }
  void **chunk = tv_map_place(emitter->arena, &reader->chunks, offsets, sizeof offsets[0]);
  if (!*chunk)
    *chunk = tv_k_load(&emitter->builder, reader->place.scratch,
                       tv_index_emit(&emitter->indexer,
                                     tv_index_offset(&emitter->indexer, reader->place.offset, offsets[0])),
                       1 << (block->chunk.count - element_bits(block, WORD_BITS)));
  return tv_k_lanes(&emitter->builder, *chunk, (int)offsets[1], 1);
}

tv_inst *tv_read_fragment(tv_fragment_reader *reader, int number, int step) {
  const tv_block_request *request = &reader->block->request;
  int count = tv_fragment_words(request->engine, request->fragment);
  tv_inst *words[TV_MAX_LANES];
  for (int word = 0; word < count; word++)
    words[word] = read_word(reader, (int[]){number, step}, word << element_bits(reader->block, WORD_BITS));
  return tv_k_vector(&reader->emitter->builder, words, count);
}
