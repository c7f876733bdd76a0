// As in FlashAttention-2, the weights never leave the registers: the sums of a dot become an operand of a
// product. So the rows lie on the side of the engine whose operand has the layout of the sums. That is the
// LHS for mma.sync, and the RHS for the others, which therefore compute the transposed scores.
//
// The rows' operands stay in local memory. The keys' operands and the matrices pass through two buffers in
// turn, one in each *stage*, and each stage fetches the next one's block while it multiplies.
#include "compiler/codegen/gpu/engine_attention.h"

#include "compiler/cost/matrix_engines.h"

enum { MOST_STAGES = TV_MOST_ATTENTION_DOTS + TV_MOST_ATTENTION_SUMS };

typedef struct {
  const tv_matrix_engine *engine;
  tv_value *value;             // [batch, keys, features]
  const tv_attention_sum *sum; // NULL for a dot
  tv_operand_layout layout, row_layout;
  int k_order[TV_MOST_BLOCK_BITS];
  tv_staged_block block;
  tv_staged_block row_block; // of a dot
  int row_offset;            // of that, in the scratch
} stage;

struct tv_engine_attention {
  tv_emitter *emitter;
  const tv_attention *op;
  tv_attention_tile tile;
  const tv_matrix_engine *engine; // any of the stages', whose sums all have one layout
  int row_side;
  const char *row_layout, *key_layout; // of the sums
  int stage_count, next_stage;
  stage stages[MOST_STAGES];
  int buffer_offsets[2], words;
  tv_kernel_buffer *scratch;
  const tv_index *item, *subgroup, *batch, *slice;
  const tv_index *key_tile;
};

static int layout_size(const char *layout) {
  return 1 << strlen(layout);
}

// How many coordinates along it a work-item has.
static int own_count(const char *layout) {
  int count = 1;
  for (; *layout; layout++)
    count *= tv_is_item_bit(*layout) ? 1 : 2;
  return count;
}

// The `number`th of those, in ascending order and on through further fragments, for work-item 0.
static int own_coordinate(const char *layout, int number) {
  int coordinate = 0, place = 0;
  for (; layout[place]; place++) {
    if (!tv_is_item_bit(layout[place])) {
      coordinate |= number % 2 << place;
      number /= 2;
    }
  }
  return coordinate | number << place;
}

// The inverse, which ignores the bits that are the work-item's.
static int own_number(const char *layout, int coordinate) {
  int number = coordinate / layout_size(layout);
  for (int place = (int)strlen(layout) - 1; place >= 0; place--)
    number = tv_is_item_bit(layout[place]) ? number : 2 * number + (coordinate >> place & 1);
  return number;
}

static int k_step(const tv_matrix_engine *engine) {
  return tv_fragment_size(engine, TV_LHS_FRAGMENT, TV_K_AXIS);
}

// The order of K is free, so each bit of it that is a work-item's becomes the bit of the key that is.
static void order_keys(const tv_engine_attention *own, stage *product) {
  const char *k_layout = product->engine->layouts[own->row_side][TV_K_AXIS];
  for (int place = 0, spare = 0; place < TV_MOST_BLOCK_BITS; place++) {
    if (place < (int)strlen(k_layout) && tv_is_item_bit(k_layout[place])) {
      product->k_order[place] = (int)(strchr(own->key_layout, k_layout[place]) - own->key_layout);
      continue;
    }
    while (spare < (int)strlen(own->key_layout) && tv_is_item_bit(own->key_layout[spare]) &&
           strchr(k_layout, own->key_layout[spare]))
      spare++;
    product->k_order[place] = spare++;
  }
}

static const tv_matrix_engine *engine_of_product(const tv_emitter *emitter, const tv_attention *op,
                                                 const tv_attention_sum *sum) {
  unsigned engines = emitter->target->hardware.matrix_engines;
  const tv_matrix_engine *engine = tv_find_matrix_engine(engines, sum->weight_element);
  if (engine && engine->operand != TV_F32 &&
      tv_engine_holds(emitter, engine, tv_operand(op->node, sum->operand)))
    return engine;
  return op->allows_tf32 ? tv_find_matrix_engine(engines, TV_F32) : NULL;
}

static bool list_stages(tv_engine_attention *own) {
  const tv_attention *op = own->op;
  for (int dot = 0; dot < op->dot_count; dot++) {
    tv_value *keys = tv_dot_operand(op, dot, 1);
    own->stages[own->stage_count++] =
        (stage){.engine = tv_choose_engine(own->emitter, tv_dot_operand(op, dot, 0), keys, op->allows_tf32),
                .value = keys};
  }
  for (const tv_attention_sum *sum = op->sums; sum < op->sums + op->sum_count; sum++)
    if (sum->kind == TV_ROW_PRODUCT)
      own->stages[own->stage_count++] = (stage){.engine = engine_of_product(own->emitter, op, sum),
                                                .value = tv_operand(op->node, sum->operand),
                                                .sum = sum};
  for (int i = 0; i < own->stage_count; i++)
    if (!own->stages[i].engine)
      return false;
  own->engine = own->stages[0].engine;
  TV_CHECK(own->emitter->arena, own->engine);
  const char *const *sums = own->engine->layouts[TV_SUM_FRAGMENT];
  own->row_side = strcmp(own->engine->layouts[TV_RHS_FRAGMENT][TV_LINE_AXIS], sums[1]) == 0;
  own->row_layout = sums[own->row_side];
  own->key_layout = sums[!own->row_side];
  for (int i = 0; i < own->stage_count; i++) {
    stage *each = &own->stages[i];
    each->layout = tv_examine_block_source(own->emitter, each->value, each->sum ? 1 : 2);
    if (each->sum)
      order_keys(own, each);
    else
      each->row_layout = tv_examine_block_source(own->emitter, tv_dot_operand(op, i, 0), 2);
  }
  return true;
}

int tv_slice_width(const tv_engine_attention *own, const tv_attention_sum *sum) {
  return (int)tv_round_up(tv_ceil_divide(sum->width, own->tile.slices), layout_size(own->key_layout));
}

int tv_engine_item_columns(const tv_engine_attention *own, const tv_attention_sum *sum) {
  if (sum->kind == TV_ROW_SUM)
    return 1;
  return tv_slice_width(own, sum) / layout_size(own->key_layout) * own_count(own->key_layout);
}

static void plan_stage(tv_engine_attention *own, stage *each) {
  const tv_attention_tile *tile = &own->tile;
  int features = (int)tv_round_up_to_power_of_two(
      each->sum ? tv_slice_width(own, each->sum) : tv_max(each->value->type->dims[2], k_step(each->engine)));
  int lines = each->sum ? features : tile->keys, depth = each->sum ? tile->keys : features;
  each->block = tv_plan_staged_block(&(tv_block_request){each->engine,
                                                         !own->row_side,
                                                         {lines, depth},
                                                         lines,
                                                         tile->items,
                                                         each->sum ? each->k_order : NULL,
                                                         each->layout});
  if (each->sum)
    return;
  each->row_block = tv_plan_staged_block(&(tv_block_request){each->engine,
                                                             own->row_side,
                                                             {tile->rows, depth},
                                                             layout_size(own->row_layout),
                                                             tile->items,
                                                             NULL,
                                                             each->row_layout});
  each->row_offset = own->words;
  own->words += each->row_block.words;
}

static bool fits(tv_engine_attention *own, int64_t most_registers, int64_t most_bytes) {
  tv_attention_tile *tile = &own->tile;
  tile->item_keys = tile->keys / layout_size(own->key_layout) * own_count(own->key_layout);
  if (tile->item_keys > TV_MOST_ITEM_KEYS)
    return false;
  int buffer_words[2] = {0};
  int held = own->stage_count * tile->item_keys; // the dots, and each product's weights
  own->words = 0;
  for (int i = 0; i < own->stage_count; i++) {
    stage *each = &own->stages[i];
    if (each->sum && tile->keys < k_step(each->engine))
      return false;
    plan_stage(own, each);
    buffer_words[i % 2] = (int)tv_max(buffer_words[i % 2], each->block.words);
    held += each->sum ? tv_engine_item_columns(own, each->sum) : 0;
  }
  for (int i = 0; i < 2; i++) {
    own->buffer_offsets[i] = own->words;
    own->words += buffer_words[i];
  }
  int64_t registers = (int64_t)held * tile->item_rows +
                      tv_max(buffer_words[0], buffer_words[1]) / tile->items +
                      TV_ENGINE_ATTENTION_OVERHEAD_REGISTERS;
  // The rows' maxima have a buffer too.
  int64_t bytes = tv_round_up(4LL * own->words, TV_CACHE_LINE_BYTES) + 4LL * tile->rows;
  return registers <= most_registers &&
         bytes <= tv_min(most_bytes, own->emitter->target->hardware.max_scratch_bytes);
}

// The fewest slices, and then the most keys.
static bool find_tile(tv_engine_attention *own, int64_t most_registers, int64_t most_bytes) {
  tv_attention_tile *tile = &own->tile;
  int64_t most_keys = tv_min(tv_round_up_to_power_of_two(own->op->keys), TV_GROUP_ATTENTION_SIDE);
  for (tile->slices = 1; tile->slices <= TV_MAX_ATTENTION_SLICES; tile->slices *= 2)
    for (tile->keys = (int)most_keys; tile->keys >= layout_size(own->key_layout); tile->keys /= 2)
      if (fits(own, most_registers, most_bytes))
        return true;
  return false;
}

tv_engine_attention *tv_plan_engine_attention(tv_emitter *emitter, const tv_attention *op,
                                              tv_attention_tile *out_tile) {
  if (!emitter->target->hardware.matrix_engines || op->element != TV_F32 || op->rows < TV_MIN_ENGINE_SIDE)
    return NULL;
  tv_engine_attention *own = TV_NEW(emitter->arena, tv_engine_attention);
  *own = (tv_engine_attention){.emitter = emitter, .op = op};
  if (!list_stages(own))
    return NULL;
  tv_attention_tile *tile = &own->tile;
  int subgroup_size = own->engine->family->subgroup_size, fragment_rows = layout_size(own->row_layout);
  int subgroups = (int)tv_min(TV_GROUP_ATTENTION_SIDE / fragment_rows,
                              emitter->target->hardware.max_group_size / subgroup_size);
  *tile = (tv_attention_tile){.items = subgroups * subgroup_size,
                              .rows = subgroups * fragment_rows,
                              .item_rows = own_count(own->row_layout),
                              .adjacent_columns =
                                  tv_adjacent_sums(own->key_layout + tv_is_item_bit(*own->key_layout))};
  // A lone work-group on a unit, or a few spills, still beat FMAs.
  int registers = own->engine->family->registers;
  int64_t share = own->engine->family->unit_local_kib * 1024LL / TV_RESIDENT_ENGINE_GROUPS;
  if (!subgroups || !(find_tile(own, registers, share) || find_tile(own, registers, INT64_MAX) ||
                      find_tile(own, registers + TV_MAX_ENGINE_SPILLED_REGISTERS, INT64_MAX)))
    return NULL;
  *out_tile = *tile;
  return own;
}

const tv_index *tv_engine_attention_row(const tv_engine_attention *own, int i) {
  tv_indexer *indexer = &own->emitter->indexer;
  const tv_index *first = tv_index_add(indexer, tv_item_coordinate(indexer, own->row_layout, own->item),
                                       own->subgroup, layout_size(own->row_layout));
  return tv_index_offset(indexer, first, own_coordinate(own->row_layout, i));
}

const tv_index *tv_engine_attention_key(const tv_engine_attention *own, int j) {
  tv_indexer *indexer = &own->emitter->indexer;
  return tv_index_offset(indexer, tv_item_coordinate(indexer, own->key_layout, own->item),
                         own_coordinate(own->key_layout, j));
}

static tv_block_place place_at(const tv_engine_attention *own, int offset) {
  return (tv_block_place){own->scratch, tv_index_constant(&own->emitter->indexer, offset)};
}

// From an operand [batch, lines, features], whose lines are the block's or else its K.
static tv_fetched_block fetch(const tv_engine_attention *own, const tv_staged_block *block,
                              const tv_value *value, int axis_of_lines, const tv_index *first_line,
                              const tv_index *first_feature) {
  tv_indexer *indexer = &own->emitter->indexer;
  const int64_t *dims = value->type->dims;
  tv_block_source source = {.value = value, .first = tv_index_scale(indexer, own->batch, dims[1] * dims[2])};
  for (int is_feature = 0; is_feature < 2; is_feature++) {
    int axis = axis_of_lines ^ is_feature;
    source.sizes[axis] = dims[1 + is_feature];
    source.strides[axis] = is_feature ? 1 : dims[2];
    source.starts[axis] = is_feature ? first_feature : first_line;
  }
  source.k_end = tv_index_constant(indexer, source.sizes[TV_K_AXIS]);
  return tv_fetch_block(own->emitter, block, own->item, &source);
}

static tv_fetched_block fetch_stage(const tv_engine_attention *own, int number, const tv_index *key_tile) {
  tv_indexer *indexer = &own->emitter->indexer;
  const stage *each = &own->stages[number];
  return fetch(own, &each->block, each->value, each->sum ? TV_K_AXIS : TV_LINE_AXIS,
               tv_index_scale(indexer, key_tile, own->tile.keys),
               tv_index_scale(indexer, own->slice, each->sum ? tv_slice_width(own, each->sum) : 0));
}

static void store_stage(const tv_engine_attention *own, int number, const tv_fetched_block *fetched) {
  tv_store_block(own->emitter, &own->stages[number].block, own->item, fetched,
                 place_at(own, own->buffer_offsets[number % 2]));
}

void tv_begin_engine_attention(tv_engine_attention *own, const tv_index *item, const tv_index *batch,
                               const tv_index *first_row, const tv_index *slice) {
  tv_indexer *indexer = &own->emitter->indexer;
  own->item = item;
  own->subgroup =
      tv_index_opaque(indexer, tv_index_quotient(indexer, item, own->engine->family->subgroup_size));
  own->batch = batch;
  own->slice = slice;
  own->scratch = tv_k_scratch(&own->emitter->builder, TV_U32, own->words);
  for (int dot = 0; dot < own->op->dot_count; dot++) {
    const stage *each = &own->stages[dot];
    tv_fetched_block rows = fetch(own, &each->row_block, tv_dot_operand(own->op, dot, 0), TV_LINE_AXIS,
                                  first_row, tv_index_constant(indexer, 0));
    tv_store_block(own->emitter, &each->row_block, item, &rows, place_at(own, each->row_offset));
  }
}

const tv_index *tv_open_key_tiles(tv_engine_attention *own, const tv_index *begin, const tv_index *end) {
  tv_emitter *emitter = own->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int64_t last = tv_ceil_divide(own->op->keys, own->tile.keys) - 1;
  tv_emit_if(emitter, tv_index_emit_less(indexer, tv_index_add(indexer, begin, end, -1), 0));
  tv_fetched_block first = fetch_stage(own, 0, tv_index_clamp(indexer, begin, last));
  store_stage(own, 0, &first);
  tv_emit_end(emitter);
  tv_k_barrier(&emitter->builder);
  own->key_tile = tv_emit_for(emitter, begin, end);
  return own->key_tile;
}

// After a range's last tile, the fetch is of no use, which costs less than a branch would.
static tv_fetched_block fetch_next(const tv_engine_attention *own) {
  tv_indexer *indexer = &own->emitter->indexer;
  if (own->next_stage + 1 < own->stage_count)
    return fetch_stage(own, own->next_stage + 1, own->key_tile);
  int64_t last = tv_ceil_divide(own->op->keys, own->tile.keys) - 1;
  return fetch_stage(own, 0, tv_index_clamp(indexer, tv_index_offset(indexer, own->key_tile, 1), last));
}

static void end_stage(tv_engine_attention *own, const tv_fetched_block *next) {
  int ended = own->next_stage;
  own->next_stage = (ended + 1) % own->stage_count;
  if (ended % 2 == own->next_stage % 2)
    tv_k_barrier(&own->emitter->builder);
  store_stage(own, own->next_stage, next);
  tv_k_barrier(&own->emitter->builder);
}

static tv_fragment_reader read_stage(const tv_engine_attention *own) {
  return tv_begin_fragments(own->emitter, &own->stages[own->next_stage].block, own->item,
                            tv_index_constant(&own->emitter->indexer, 0),
                            place_at(own, own->buffer_offsets[own->next_stage % 2]));
}

static tv_inst *multiply(const tv_engine_attention *own, tv_inst *of_rows, tv_inst *streamed, tv_inst *sums) {
  return tv_k_mma(&own->emitter->builder, own->stages[own->next_stage].engine,
                  own->row_side ? streamed : of_rows, own->row_side ? of_rows : streamed, sums);
}

// Which of a work-item's rows, and which of its keys or columns, an element of the sums is.
static int row_of_sum(const tv_engine_attention *own, int element) {
  return own_number(own->row_layout, tv_fragment_coordinate(own->row_layout, 0, element));
}

static int key_of_sum(const tv_engine_attention *own, int fragment, int element) {
  return fragment * own_count(own->key_layout) +
         own_number(own->key_layout, tv_fragment_coordinate(own->key_layout, 0, element));
}

tv_score_patch tv_emit_engine_dots(tv_engine_attention *own) {
  tv_kernel_builder *builder = &own->emitter->builder;
  const stage *dot = &own->stages[own->next_stage];
  tv_fetched_block next = fetch_next(own);
  tv_fragment_reader keys = read_stage(own);
  tv_fragment_reader rows = tv_begin_fragments(own->emitter, &dot->row_block, own->item, own->subgroup,
                                               place_at(own, dot->row_offset));
  int count = own->tile.keys / layout_size(own->key_layout);
  tv_inst **sums = TV_NEW_ARRAY(builder->arena, tv_inst *, count);
  for (int i = 0; i < count; i++)
    sums[i] = tv_k_zero_sums(builder, dot->engine);
  for (int step = 0; step < tv_ceil_divide(dot->value->type->dims[2], k_step(dot->engine)); step++) {
    tv_inst *of_rows = tv_read_fragment(&rows, 0, step);
    for (int i = 0; i < count; i++)
      sums[i] = multiply(own, of_rows, tv_read_fragment(&keys, i, step), sums[i]);
  }
  end_stage(own, &next);
  tv_score_patch dots = {0};
  for (int i = 0; i < count; i++)
    for (int element = 0; element < sums[i]->type.lanes; element++)
      dots.at[row_of_sum(own, element)][key_of_sum(own, i, element)] =
          tv_k_lanes(builder, sums[i], element, 1);
  return dots;
}

// The bit of a work-item's number that the keys have and the operand's K lacks, as WMMA's does on gfx11; or
// -1.
static int exchanged_bit(const tv_engine_attention *own, const tv_matrix_engine *engine) {
  for (const char *bit = own->key_layout; *bit; bit++)
    if (tv_is_item_bit(*bit) && !strchr(engine->layouts[own->row_side][TV_K_AXIS], *bit))
      return *bit - '0';
  return -1;
}

// One step of K of the weights, as an operand. `partners` keeps those that came from another work-item.
static tv_inst *weight_fragment(const tv_engine_attention *own, const tv_score_patch *weights, int step,
                                tv_score_patch *partners) {
  tv_kernel_builder *builder = &own->emitter->builder;
  const stage *product = &own->stages[own->next_stage];
  const char *const *layouts = product->engine->layouts[own->row_side];
  int count = tv_fragment_elements(product->engine, own->row_side), bit = exchanged_bit(own, product->engine);
  tv_inst *elements[TV_MAX_LANES];
  for (int element = 0; element < count; element++) {
    int k = step * k_step(product->engine) + tv_fragment_coordinate(layouts[TV_K_AXIS], 0, element), key = 0;
    for (int place = 0; k >> place; place++)
      key |= (k >> place & 1) << product->k_order[place];
    int i = own_number(own->row_layout, tv_fragment_coordinate(layouts[TV_LINE_AXIS], 0, element));
    int j = own_number(own->key_layout, key);
    elements[element] = tv_emit_engine_element(builder, product->engine, weights->at[i][j], TV_F32);
    if (bit < 0)
      continue;
    if (!partners->at[i][j])
      partners->at[i][j] = tv_k_shuffle_xor(builder, elements[element], 1 << bit);
    tv_indexer *indexer = &own->emitter->indexer;
    tv_inst *has_bit_clear = tv_index_emit_less(indexer, tv_index_digit(indexer, own->item, 1 << bit, 2), 1);
    tv_inst *choices[] = {elements[element], partners->at[i][j]};
    bool holder_has_bit = key & tv_fragment_coordinate(own->key_layout, 1 << bit, 0);
    elements[element] =
        tv_k_select(builder, has_bit_clear, choices[holder_has_bit], choices[!holder_has_bit]);
  }
  return tv_k_pack(builder, tv_k_vector(builder, elements, count));
}

void tv_emit_engine_product(tv_engine_attention *own, const tv_score_patch *weights, tv_inst *const *rescales,
                            tv_inst *const *totals) {
  tv_kernel_builder *builder = &own->emitter->builder;
  const stage *product = &own->stages[own->next_stage];
  int columns = tv_engine_item_columns(own, product->sum), count = columns / own_count(own->key_layout);
  int elements = tv_fragment_elements(product->engine, TV_SUM_FRAGMENT);
  tv_fetched_block next = fetch_next(own);
  tv_inst **sums = TV_NEW_ARRAY(builder->arena, tv_inst *, count);
  for (int i = 0; i < count; i++) {
    tv_inst *before[TV_MAX_LANES];
    for (int element = 0; element < elements; element++) {
      int row = row_of_sum(own, element);
      before[element] = tv_k_get(builder, totals[row * columns + key_of_sum(own, i, element)]);
      if (rescales[row])
        before[element] = tv_k_binary(builder, TV_K_MUL, before[element], rescales[row]);
    }
    sums[i] = tv_k_vector(builder, before, elements);
  }
  tv_fragment_reader matrix = read_stage(own);
  tv_score_patch partners = {0};
  for (int step = 0; step < own->tile.keys / k_step(product->engine); step++) {
    tv_inst *of_rows = weight_fragment(own, weights, step, &partners);
    for (int i = 0; i < count; i++)
      sums[i] = multiply(own, of_rows, tv_read_fragment(&matrix, i, step), sums[i]);
  }
  for (int i = 0; i < count; i++)
    for (int element = 0; element < elements; element++)
      tv_k_set(builder, totals[row_of_sum(own, element) * columns + key_of_sum(own, i, element)],
               tv_k_lanes(builder, sums[i], element, 1));
  end_stage(own, &next);
}

tv_inst *tv_gather_columns(const tv_engine_attention *own, tv_inst *const *row, int j, int lanes,
                           const tv_index **out_column) {
  tv_kernel_builder *builder = &own->emitter->builder;
  tv_indexer *indexer = &own->emitter->indexer;
  *out_column = tv_engine_attention_key(own, j);
  if (lanes == 1 || !tv_is_item_bit(*own->key_layout))
    return tv_k_vector(builder, row + j, lanes);
  // Of the pair's columns, the even work-item takes the first half.
  int mask = 1 << (*own->key_layout - '0'), half = lanes / 2;
  const tv_index *parity = tv_item_coordinate(indexer, own->key_layout, own->item);
  tv_inst *is_even = tv_index_emit_less(indexer, parity, 1), *columns[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane += 2) {
    tv_inst *early = row[j + lane / 2], *late = row[j + half + lane / 2];
    tv_inst *received = tv_k_shuffle_xor(builder, tv_k_select(builder, is_even, late, early), mask);
    columns[lane] = tv_k_select(builder, is_even, early, received);
    columns[lane + 1] = tv_k_select(builder, is_even, received, late);
  }
  *out_column = tv_index_add(indexer, *out_column, parity, lanes - 1);
  return tv_k_vector(builder, columns, lanes);
}

tv_inst *tv_reduce_across_keys(const tv_engine_attention *own, tv_kernel_op op, tv_inst *value) {
  tv_kernel_builder *builder = &own->emitter->builder;
  for (const char *bit = own->key_layout; *bit; bit++)
    if (tv_is_item_bit(*bit))
      value = tv_k_binary(builder, op, tv_k_shuffle_xor(builder, value, 1 << (*bit - '0')), value);
  return value;
}
