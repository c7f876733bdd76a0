#include "program/kernel/builder.h"

#include "base/integers.h"
#include "program/kernel/float_folding.h"

#include <string.h>

static tv_inst_block *create_block(tv_kernel_builder *builder, tv_inst *owner) {
  tv_inst_block *block = TV_NEW(builder->arena, tv_inst_block);
  block->parent = builder->block;
  block->owner = owner;
  block->depth = builder->block ? builder->block->depth + 1 : 0;
  return block;
}

void tv_kernel_begin(tv_kernel_builder *builder, tv_arena *arena, const char *name) {
  *builder = (tv_kernel_builder){.arena = arena, .kernel = TV_NEW(arena, tv_kernel)};
  builder->kernel->name = name;
  builder->kernel->task_count = 1;
  builder->kernel->body = builder->block = create_block(builder, NULL);
}

// DCE. Uses follow definitions, so one backward walk finds everything that an effect needs.
static void remove_dead_insts(tv_inst_block *block, bool *is_used) {
  for (int i = block->insts.count - 1; i >= 0; i--) {
    tv_inst *inst = block->insts.items[i];
    bool is_read = inst->op == TV_K_LOAD || inst->op == TV_K_GET;
    is_used[inst->id] |= tv_kernel_ops[inst->op].op_class == TV_K_CLASS_EFFECT && !is_read;
    if (!is_used[inst->id])
      continue;
    if (inst->body)
      remove_dead_insts(inst->body, is_used);
    for (int operand = 0; operand < inst->operand_count; operand++)
      is_used[inst->operands[operand]->id] = true;
  }
  int kept = 0;
  for (int i = 0; i < block->insts.count; i++)
    if (is_used[block->insts.items[i]->id])
      block->insts.items[kept++] = block->insts.items[i];
  block->insts.count = kept;
}

static void renumber(tv_kernel *kernel, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    tv_inst *inst = block->insts.items[i];
    inst->id = kernel->inst_count++;
    if (inst->body)
      renumber(kernel, inst->body);
  }
}

tv_kernel *tv_kernel_finish(tv_kernel_builder *builder) {
  while (builder->block->parent)
    tv_k_end(builder);
  tv_kernel *kernel = builder->kernel;
  remove_dead_insts(kernel->body, TV_NEW_ARRAY(builder->arena, bool, kernel->inst_count));
  kernel->inst_count = 0;
  renumber(kernel, kernel->body);
  return kernel;
}

tv_kernel_buffer *tv_k_argument(tv_kernel_builder *builder, tv_element element, bool is_written) {
  tv_kernel *kernel = builder->kernel;
  tv_kernel_buffer *buffer = TV_NEW(builder->arena, tv_kernel_buffer);
  *buffer =
      (tv_kernel_buffer){.element = element, .is_written = is_written, .argument = kernel->arguments.count};
  TV_PUSH(builder->arena, &kernel->arguments, buffer);
  return buffer;
}

tv_kernel_buffer *tv_k_scratch(tv_kernel_builder *builder, tv_element element, int64_t count) {
  tv_kernel *kernel = builder->kernel;
  tv_kernel_buffer *buffer = TV_NEW(builder->arena, tv_kernel_buffer);
  *buffer = (tv_kernel_buffer){
      .element = element, .is_written = true, .is_scratch = true, .scratch_offset = kernel->scratch_bytes};
  kernel->scratch_bytes += tv_round_up(count * tv_elements[element].bytes, 64);
  TV_PUSH(builder->arena, &kernel->scratch, buffer);
  return buffer;
}

// A detached copy of `pattern`, with its own operands and picks.
static tv_inst *create(tv_kernel_builder *builder, const tv_inst *pattern) {
  tv_inst *inst = TV_COPY_ARRAY(builder->arena, tv_inst, pattern, 1);
  inst->id = builder->kernel->inst_count++;
  inst->operands = TV_COPY_ARRAY(builder->arena, tv_inst *, pattern->operands, pattern->operand_count);
  if (pattern->picks)
    inst->picks = TV_COPY_ARRAY(builder->arena, uint8_t, pattern->picks, pattern->type.lanes);
  return inst;
}

static tv_inst *append(tv_kernel_builder *builder, tv_inst_block *block, tv_inst *inst) {
  inst->block = block;
  TV_PUSH(builder->arena, &block->insts, inst);
  return inst;
}

static tv_inst *add_effect(tv_kernel_builder *builder, tv_inst pattern) {
  return append(builder, builder->block, create(builder, &pattern));
}

static tv_inst_block *outermost_block_for(const tv_kernel_builder *builder, const tv_inst *inst) {
  tv_inst_block *block = builder->kernel->body;
  for (int i = 0; i < inst->operand_count; i++) {
    const tv_inst *operand = inst->operands[i];
    tv_inst_block *scope = operand->op == TV_K_FOR ? operand->body : operand->block;
    if (scope->depth > block->depth)
      block = scope;
  }
  if (inst->op != TV_K_LOAD)
    return block;
  // A load stays under the conditions that guard it.
  for (tv_inst_block *open = builder->block; open->depth > block->depth; open = open->parent)
    if (open->owner->op != TV_K_FOR)
      return open;
  return block;
}

static tv_inst *add_pure(tv_kernel_builder *builder, tv_inst pattern) {
  tv_inst_block *block = outermost_block_for(builder, &pattern);
  uint64_t key[4 + 2 * TV_MAX_LANES];
  size_t length = 0;
  key[length++] = (uint64_t)pattern.op << 32 | (uint64_t)pattern.type.element << 16 | pattern.type.lanes;
  key[length++] = pattern.buffer ? (uintptr_t)pattern.buffer : pattern.immediate;
  key[length++] = (uintptr_t)block;
  for (int i = 0; i < pattern.operand_count; i++)
    key[length++] = (uintptr_t)pattern.operands[i];
  for (int i = 0; pattern.picks && i < pattern.type.lanes; i++)
    key[length++] = pattern.picks[i];

  void **place = tv_map_place(builder->arena, &builder->made, key, length * sizeof key[0]);
  if (!*place)
    *place = append(builder, block, create(builder, &pattern));
  return *place;
}

static tv_inst *add_arithmetic(tv_kernel_builder *builder, tv_kernel_op op, tv_element element,
                               tv_inst **operands, int count) {
  int lanes = 1;
  for (int i = 0; i < count; i++)
    lanes = (int)tv_max(lanes, operands[i]->type.lanes);
  tv_inst *folded = tv_fold_floats(builder, op, element, operands, count);
  if (folded)
    return tv_k_splat(builder, folded, lanes);
  for (int i = 0; i < count; i++)
    operands[i] = tv_k_splat(builder, operands[i], lanes);
  return add_pure(
      builder, (tv_inst){.op = op, .type = {element, lanes}, .operands = operands, .operand_count = count});
}

static tv_inst *constant(tv_kernel_builder *builder, tv_element element, int lanes, uint64_t bits) {
  return add_pure(builder, (tv_inst){.op = TV_K_CONSTANT, .type = {element, lanes}, .immediate = bits});
}

tv_inst *tv_k_bits(tv_kernel_builder *builder, tv_element element, uint64_t bits) {
  return constant(builder, element, 1, bits);
}

tv_inst *tv_k_integer(tv_kernel_builder *builder, tv_element element, int64_t value) {
  return tv_k_bits(builder, element, tv_encode_integer(element, value));
}

tv_inst *tv_k_real(tv_kernel_builder *builder, tv_element element, double value) {
  return tv_k_bits(builder, element, tv_encode_real(element, value));
}

tv_inst *tv_k_index(tv_kernel_builder *builder, int64_t value) {
  return tv_k_integer(builder, TV_I64, value);
}

tv_inst *tv_k_task(tv_kernel_builder *builder) {
  return add_pure(builder, (tv_inst){.op = TV_K_TASK, .type = {TV_I64, 1}});
}

tv_inst *tv_k_work_item(tv_kernel_builder *builder) {
  return add_pure(builder, (tv_inst){.op = TV_K_WORK_ITEM, .type = {TV_I64, 1}});
}

tv_inst *tv_k_unary(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a) {
  return add_arithmetic(builder, op, a->type.element, &a, 1);
}

static bool is_comparison(tv_kernel_op op) {
  return op == TV_K_EQ || op == TV_K_NE || op == TV_K_LT || op == TV_K_LE;
}

// False when the op is not one that is folded.
static bool fold_integers(tv_kernel_op op, tv_element element, uint64_t a, uint64_t b, uint64_t *out) {
  int64_t signed_a = tv_decode_integer(element, a);
  int64_t signed_b = tv_decode_integer(element, b);
  bool is_less = tv_is_signed(element) ? signed_a < signed_b : a < b;
  switch (op) {
  case TV_K_ADD:
    *out = a + b;
    return true;
  case TV_K_SUB:
    *out = a - b;
    return true;
  case TV_K_MUL:
    *out = a * b;
    return true;
  case TV_K_AND:
    *out = a & b;
    return true;
  case TV_K_OR:
    *out = a | b;
    return true;
  case TV_K_XOR:
    *out = a ^ b;
    return true;
  case TV_K_MIN:
    *out = is_less ? a : b;
    return true;
  case TV_K_MAX:
    *out = is_less ? b : a;
    return true;
  case TV_K_EQ:
    *out = a == b;
    return true;
  case TV_K_NE:
    *out = a != b;
    return true;
  case TV_K_LT:
    *out = is_less;
    return true;
  case TV_K_LE:
    *out = is_less || a == b;
    return true;
  default:
    return false;
  }
}

// For `a op b` on integers or bools with a constant `b`: the operand that is the answer, or NULL.
static tv_inst *simplify_identity(tv_kernel_op op, tv_inst *a, tv_inst *b) {
  if (b->op != TV_K_CONSTANT)
    return NULL;
  bool is_all_ones = b->immediate == tv_encode_integer(b->type.element, -1);
  if (op == TV_K_MUL || op == TV_K_AND) {
    if (b->immediate == 0)
      return b;
    return (op == TV_K_MUL ? b->immediate == 1 : is_all_ones) ? a : NULL;
  }
  if (op == TV_K_OR && is_all_ones)
    return b;
  if (op == TV_K_DIV)
    return b->immediate == 1 ? a : NULL;
  bool zero_is_neutral =
      op == TV_K_ADD || op == TV_K_SUB || op == TV_K_OR || op == TV_K_XOR || op == TV_K_SHL || op == TV_K_SHR;
  return zero_is_neutral && b->immediate == 0 ? a : NULL;
}

tv_inst *tv_k_binary(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, tv_inst *b) {
  tv_element element = a->type.element;
  TV_CHECK(builder->arena, element == b->type.element);
  tv_element result = is_comparison(op) ? TV_BOOL : element;
  int lanes = (int)tv_max(a->type.lanes, b->type.lanes);
  if (!tv_is_float(element)) {
    uint64_t folded;
    if (a->op == TV_K_CONSTANT && b->op == TV_K_CONSTANT &&
        fold_integers(op, element, a->immediate, b->immediate, &folded))
      return constant(builder, result, lanes, tv_encode_integer(result, (int64_t)folded));
    bool commutes = op == TV_K_ADD || op == TV_K_MUL || op == TV_K_AND || op == TV_K_OR || op == TV_K_XOR;
    tv_inst *answer = simplify_identity(op, a, b);
    if (!answer && commutes)
      answer = simplify_identity(op, b, a);
    if (answer)
      return tv_k_splat(builder, answer, lanes);
  }
  return add_arithmetic(builder, op, result, (tv_inst *[]){a, b}, 2);
}

tv_inst *tv_k_fma(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *c) {
  return add_arithmetic(builder, TV_K_FMA, a->type.element, (tv_inst *[]){a, b, c}, 3);
}

tv_inst *tv_k_mad(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *c) {
  if (builder->emulates_fma && a->type.element == TV_F32)
    return tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_MUL, a, b), c);
  return tv_k_fma(builder, a, b, c);
}

tv_inst *tv_k_multiply_add(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *accumulator) {
  if (tv_is_float(accumulator->type.element) && !builder->rounds_products)
    return tv_k_mad(builder, a, b, accumulator);
  return tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_MUL, a, b), accumulator);
}

tv_inst *tv_k_integer_dot(tv_kernel_builder *builder, tv_integer_dot dot, tv_inst *a, tv_inst *b,
                          tv_inst *accumulator) {
  if (dot == TV_DOT_I16)
    return tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_MUL_PAIRS, a, b), accumulator);
  if (dot == TV_DOT_I8_U8)
    return tv_k_integer_dot(builder, tv_swapped_dot(dot), b, a, accumulator);
  int lanes = accumulator->type.lanes;
  tv_inst *operands[] = {tv_k_splat(builder, a, lanes), tv_k_splat(builder, b, lanes), accumulator};
  return add_pure(builder, (tv_inst){.op = TV_K_DOT,
                                     .type = accumulator->type,
                                     .operands = operands,
                                     .operand_count = 3,
                                     .immediate = dot});
}

tv_inst *tv_k_permute(tv_kernel_builder *builder, tv_inst *table, tv_inst *indices) {
  return add_pure(builder, (tv_inst){.op = TV_K_PERMUTE,
                                     .type = table->type,
                                     .operands = (tv_inst *[]){table, indices},
                                     .operand_count = 2});
}

tv_inst *tv_k_not(tv_kernel_builder *builder, tv_inst *a) {
  return tv_k_binary(builder, TV_K_XOR, a, tv_k_integer(builder, a->type.element, -1));
}

// One condition for all lanes becomes a mask of their width. LLVM keeps a vector of bools narrow between
// basic blocks, and would widen it again at each use in a loop.
static tv_inst *select_by_mask(tv_kernel_builder *builder, tv_inst *condition, tv_inst *if_true,
                               tv_inst *if_false, int lanes) {
  tv_element element = if_true->type.element, bits = tv_integer_element(tv_elements[element].bits, true);
  tv_inst *mask =
      tv_k_binary(builder, TV_K_SUB, tv_k_bits(builder, bits, 0), tv_k_convert(builder, condition, bits));
  if_false = tv_k_bitcast(builder, if_false, bits);
  tv_inst *change = tv_k_binary(builder, TV_K_XOR, tv_k_bitcast(builder, if_true, bits), if_false);
  change = tv_k_binary(builder, TV_K_AND, change, tv_k_splat(builder, mask, lanes));
  return tv_k_bitcast(builder, tv_k_binary(builder, TV_K_XOR, change, if_false), element);
}

tv_inst *tv_k_select(tv_kernel_builder *builder, tv_inst *condition, tv_inst *if_true, tv_inst *if_false) {
  TV_CHECK(builder->arena, condition->type.element == TV_BOOL);
  TV_CHECK(builder->arena, if_true->type.element == if_false->type.element);
  int lanes = (int)tv_max(if_true->type.lanes, if_false->type.lanes);
  if (condition->op == TV_K_CONSTANT || if_true == if_false)
    return tv_k_splat(builder, condition->immediate ? if_true : if_false,
                      (int)tv_max(condition->type.lanes, lanes));
  if (condition->type.lanes < lanes && if_true->type.element != TV_BOOL)
    return select_by_mask(builder, condition, if_true, if_false, lanes);
  return add_arithmetic(builder, TV_K_SELECT, if_true->type.element,
                        (tv_inst *[]){condition, if_true, if_false}, 3);
}

tv_inst *tv_k_convert(tv_kernel_builder *builder, tv_inst *a, tv_element element) {
  tv_element from = a->type.element;
  if (from == element)
    return a;
  if (element == TV_BOOL)
    return tv_k_binary(builder, TV_K_NE, a, tv_k_bits(builder, from, 0));
  if (a->op == TV_K_CONSTANT && !tv_is_float(from) && !tv_is_float(element))
    return constant(builder, element, a->type.lanes,
                    tv_encode_integer(element, tv_decode_integer(from, a->immediate)));
  return add_arithmetic(builder, TV_K_CONVERT, element, &a, 1);
}

tv_inst *tv_k_bitcast(tv_kernel_builder *builder, tv_inst *a, tv_element element) {
  TV_CHECK(builder->arena, tv_elements[a->type.element].bits == tv_elements[element].bits);
  if (a->op == TV_K_BITCAST)
    a = a->operands[0];
  if (a->type.element == element)
    return a;
  if (a->op == TV_K_CONSTANT)
    return constant(builder, element, a->type.lanes, a->immediate);
  return add_arithmetic(builder, TV_K_BITCAST, element, &a, 1);
}

tv_inst *tv_k_splat(tv_kernel_builder *builder, tv_inst *a, int lanes) {
  if (a->type.lanes == lanes)
    return a;
  TV_CHECK(builder->arena, a->type.lanes == 1);
  static const uint8_t first_lane[TV_MAX_LANES] = {0};
  return tv_k_shuffle(builder, a, NULL, first_lane, lanes);
}

tv_inst *tv_k_vector(tv_kernel_builder *builder, tv_inst *const *scalars, int lanes) {
  TV_CHECK(builder->arena, lanes >= 1 && lanes <= TV_MAX_LANES);
  tv_inst *operands[TV_MAX_LANES];
  bool is_uniform = true;
  for (int lane = 0; lane < lanes; lane++) {
    operands[lane] = scalars[lane];
    is_uniform &= scalars[lane] == scalars[0];
  }
  if (is_uniform)
    return tv_k_splat(builder, scalars[0], lanes);
  tv_vector_type type = {scalars[0]->type.element, lanes};
  return add_pure(builder,
                  (tv_inst){.op = TV_K_VECTOR, .type = type, .operands = operands, .operand_count = lanes});
}

tv_inst *tv_k_shuffle(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, const uint8_t *picks, int lanes) {
  TV_CHECK(builder->arena, lanes >= 1 && lanes <= TV_MAX_LANES);
  TV_CHECK(builder->arena, !b || (b->type.element == a->type.element && b->type.lanes == a->type.lanes));
  bool uses_b = false;
  bool is_identity = lanes == a->type.lanes;
  for (int lane = 0; lane < lanes; lane++) {
    uses_b |= picks[lane] >= a->type.lanes;
    is_identity &= picks[lane] == lane;
  }
  if (is_identity)
    return a;
  if (!uses_b && a->op == TV_K_CONSTANT)
    return constant(builder, a->type.element, lanes, a->immediate);
  if (!uses_b && lanes == 1 && a->op == TV_K_VECTOR)
    return a->operands[picks[0]];
  return add_pure(builder, (tv_inst){.op = TV_K_SHUFFLE,
                                     .type = {a->type.element, lanes},
                                     .operands = (tv_inst *[]){a, b},
                                     .operand_count = uses_b ? 2 : 1,
                                     .picks = picks});
}

tv_inst *tv_k_lanes(tv_kernel_builder *builder, tv_inst *a, int first, int lanes) {
  if (a->type.lanes == 1)
    return tv_k_splat(builder, a, lanes);
  TV_CHECK(builder->arena, first >= 0 && first + lanes <= a->type.lanes);
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++)
    picks[lane] = (uint8_t)(first + lane);
  return tv_k_shuffle(builder, a, NULL, picks, lanes);
}

tv_inst *tv_k_fold_lanes(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *vector) {
  while (vector->type.lanes > 1) {
    int half = (vector->type.lanes + 1) / 2;
    tv_inst *lower = tv_k_lanes(builder, vector, 0, half);
    vector = tv_k_binary(builder, op, lower, tv_k_lanes(builder, vector, vector->type.lanes - half, half));
  }
  return vector;
}

tv_inst *tv_k_load(tv_kernel_builder *builder, tv_kernel_buffer *buffer, tv_inst *index, int lanes) {
  tv_inst load = {.op = TV_K_LOAD,
                  .type = {buffer->element, lanes},
                  .operands = &index,
                  .operand_count = 1,
                  .buffer = buffer};
  return buffer->is_written ? add_effect(builder, load) : add_pure(builder, load);
}

void tv_k_store(tv_kernel_builder *builder, tv_kernel_buffer *buffer, tv_inst *index, tv_inst *value) {
  TV_CHECK(builder->arena, buffer->is_written && buffer->element == value->type.element);
  add_effect(builder, (tv_inst){.op = TV_K_STORE,
                                .type = value->type,
                                .operands = (tv_inst *[]){index, value},
                                .operand_count = 2,
                                .buffer = buffer});
}

static tv_inst unary_effect(tv_kernel_op op, tv_inst **operand) {
  return (tv_inst){.op = op, .type = (*operand)->type, .operands = operand, .operand_count = 1};
}

void tv_k_prefetch(tv_kernel_builder *builder, tv_kernel_buffer *buffer, tv_inst *index) {
  add_effect(builder, unary_effect(TV_K_PREFETCH, &index))->buffer = buffer;
}

void tv_k_barrier(tv_kernel_builder *builder) {
  add_effect(builder, (tv_inst){.op = TV_K_BARRIER, .type = {TV_BOOL, 1}});
}

void tv_k_full_barrier(tv_kernel_builder *builder) {
  add_effect(builder, (tv_inst){.op = TV_K_BARRIER, .type = {TV_BOOL, 1}, .immediate = true});
}

tv_inst *tv_k_shuffle_xor(tv_kernel_builder *builder, tv_inst *value, int mask) {
  tv_element element = value->type.element;
  int bits = tv_elements[element].bits;
  if (element == TV_U32) {
    tv_inst *shuffle = add_effect(builder, unary_effect(TV_K_SHUFFLE_XOR, &value));
    shuffle->immediate = (uint64_t)mask;
    return shuffle;
  }
  if (bits < 32)
    return tv_k_convert(builder, tv_k_shuffle_xor(builder, tv_k_convert(builder, value, TV_U32), mask),
                        element);
  if (bits == 32)
    return tv_k_bitcast(builder, tv_k_shuffle_xor(builder, tv_k_bitcast(builder, value, TV_U32), mask),
                        element);
  tv_inst *whole = tv_k_bitcast(builder, value, TV_U64);
  tv_inst *joined = tv_k_bits(builder, TV_U64, 0);
  for (int shift = 0; shift < 64; shift += 32) {
    tv_inst *distance = tv_k_integer(builder, TV_U64, shift);
    tv_inst *half = tv_k_shuffle_xor(
        builder, tv_k_convert(builder, tv_k_binary(builder, TV_K_SHR, whole, distance), TV_U32), mask);
    joined = tv_k_binary(builder, TV_K_OR, joined,
                         tv_k_binary(builder, TV_K_SHL, tv_k_convert(builder, half, TV_U64), distance));
  }
  return tv_k_bitcast(builder, joined, element);
}

tv_inst *tv_k_mma(tv_kernel_builder *builder, const tv_matrix_engine *engine, tv_inst *lhs, tv_inst *rhs,
                  tv_inst *sums) {
  return add_effect(builder, (tv_inst){.op = TV_K_MMA,
                                       .type = sums->type,
                                       .operands = (tv_inst *[]){lhs, rhs, sums},
                                       .operand_count = 3,
                                       .immediate = (uint64_t)(engine - tv_matrix_engines)});
}

tv_inst *tv_k_zero_sums(tv_kernel_builder *builder, const tv_matrix_engine *engine) {
  return constant(builder, tv_engine_sum_element(engine), tv_fragment_elements(engine, TV_SUM_FRAGMENT), 0);
}

tv_inst *tv_k_pack(tv_kernel_builder *builder, tv_inst *a) {
  if (a->type.element == TV_U32)
    return a;
  tv_vector_type type = {TV_U32, a->type.lanes * tv_elements[a->type.element].bits / 32};
  return add_pure(builder, (tv_inst){.op = TV_K_PACK, .type = type, .operands = &a, .operand_count = 1});
}

tv_inst *tv_k_variable(tv_kernel_builder *builder, tv_inst *initial_value) {
  return add_effect(builder, unary_effect(TV_K_VARIABLE, &initial_value));
}

tv_inst *tv_k_get(tv_kernel_builder *builder, tv_inst *variable) {
  return add_effect(builder, unary_effect(TV_K_GET, &variable));
}

void tv_k_set(tv_kernel_builder *builder, tv_inst *variable, tv_inst *value) {
  TV_CHECK(builder->arena, variable->type.element == value->type.element);
  tv_inst *operands[] = {variable, tv_k_splat(builder, value, variable->type.lanes)};
  add_effect(builder,
             (tv_inst){.op = TV_K_SET, .type = variable->type, .operands = operands, .operand_count = 2});
}

// The owner is appended to its block only when its body is closed, so that hoisted instructions precede it.
static tv_inst *open_block(tv_kernel_builder *builder, tv_inst pattern) {
  tv_inst *owner = create(builder, &pattern);
  owner->body = builder->block = create_block(builder, owner);
  return owner;
}

tv_inst *tv_k_for(tv_kernel_builder *builder, tv_inst *begin, tv_inst *end) {
  return open_block(builder, (tv_inst){.op = TV_K_FOR,
                                       .type = begin->type,
                                       .operands = (tv_inst *[]){begin, end},
                                       .operand_count = 2});
}

void tv_k_loop(tv_kernel_builder *builder) {
  open_block(builder, (tv_inst){.op = TV_K_LOOP, .type = {TV_BOOL, 1}});
}

void tv_k_if(tv_kernel_builder *builder, tv_inst *condition) {
  TV_CHECK(builder->arena, condition->type.element == TV_BOOL && condition->type.lanes == 1);
  open_block(builder, unary_effect(TV_K_IF, &condition));
}

void tv_k_end(tv_kernel_builder *builder) {
  tv_inst *owner = builder->block->owner;
  TV_CHECK(builder->arena, owner);
  builder->block = builder->block->parent;
  append(builder, builder->block, owner);
}

void tv_k_break_unless(tv_kernel_builder *builder, tv_inst *condition) {
  TV_CHECK(builder->arena, builder->block->owner && builder->block->owner->op == TV_K_LOOP);
  add_effect(builder, unary_effect(TV_K_BREAK_UNLESS, &condition));
}

tv_inst *tv_k_copy(tv_kernel_builder *builder, const tv_inst *inst, tv_inst **operands,
                   tv_kernel_buffer *buffer) {
  tv_inst pattern = *inst;
  pattern.operands = operands;
  pattern.buffer = buffer;
  if (inst->body)
    return open_block(builder, pattern);
  bool is_effect = tv_kernel_ops[inst->op].op_class == TV_K_CLASS_EFFECT;
  return is_effect ? add_effect(builder, pattern) : add_pure(builder, pattern);
}
