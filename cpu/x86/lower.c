// Instruction selection for a kernel's addresses, memory accesses and control flow, and the driver that runs
// the baseline JIT's passes.
#include "cpu/x86/baseline_jit.h"

#include "base/integers.h"
#include "cpu/addresses.h"
#include "cpu/x86/values.h"
#include "device/device.h"

enum {
  VMOVD_OUT = X86_VMOVQ_OUT & ~X86_W,
  VBROADCASTF128 = X86_YMM | X86_66 | X86_0F38 | 0x1a,
};

// The host's threads may have small stacks.
enum { MOST_STACK_BYTES = 96 << 10 };

typedef struct {
  tv_x86_builder builder;
  tv_arena *arena;
  tv_address_plan plan;
  tv_x86_value *values; // by instruction
  tv_x86_register *task, *scratch, **arguments;
  // By depth, the code of the open blocks. One joins its parent's when it ends, after what was hoisted.
  TV_LIST(tv_x86_insts *) open_blocks;
} lowering;

typedef struct {
  tv_x86_register *base;
  int32_t displacement;
  tv_x86_register *index; // or NULL; shifted left by `scale`
  int scale;
} address;

static const tv_x86_value *operand(const lowering *state, const tv_inst *inst, int index) {
  return &state->values[inst->operands[index]->id];
}

static tv_x86_register *add_term(lowering *state, tv_x86_register *pointer, tv_term term) {
  tv_x86_builder *builder = &state->builder;
  void **sum = tv_partial_address(&state->plan, pointer, term);
  if (*sum)
    return *sum;
  tv_x86_insts *current = builder->insts;
  builder->insts = state->open_blocks.items[tv_defining_block(term)->depth];
  void **product = tv_partial_address(&state->plan, NULL, term);
  if (!*product) {
    *product = tv_x86_in_general(builder, &state->values[term.value->id]);
    if (term.factor != 1)
      *product =
          tv_x86_general_op(builder, X86_TIED, X86_IMUL, *product, tv_x86_integer(builder, term.factor));
  }
  *sum = tv_x86_general_op(builder, X86_TIED, X86_ADD, pointer, *product);
  builder->insts = current;
  return *sum;
}

static address address_of(lowering *state, const tv_inst *access) {
  const tv_kernel_buffer *buffer = access->buffer;
  tv_x86_register *pointer = buffer->is_scratch ? state->scratch : state->arguments[buffer->argument];
  tv_byte_offset offset = tv_offset_of_access(&state->plan, access);
  address result = {0};
  // A load adds its own index where that changes as often as the load does, as in a gather.
  const tv_term *last = offset.count ? &offset.terms[offset.count - 1] : NULL;
  if (last && access->op == TV_K_LOAD && tv_defining_block(*last) == access->block &&
      (last->factor == 1 || last->factor == 2 || last->factor == 4 || last->factor == 8)) {
    result.index = tv_x86_in_general(&state->builder, &state->values[last->value->id]);
    result.scale = __builtin_ctzll(last->factor);
  }
  for (int i = 0; i < offset.count - (result.index != NULL); i++)
    pointer = add_term(state, pointer, offset.terms[i]);
  // There must be room for the offsets of the lanes too.
  int64_t constant = (int64_t)offset.constant;
  if (constant > INT32_MIN / 2 && constant < INT32_MAX / 2)
    result.displacement = (int32_t)constant;
  else
    pointer = tv_x86_general_op(&state->builder, X86_TIED, X86_ADD, pointer,
                                tv_x86_integer(&state->builder, offset.constant));
  result.base = pointer;
  return result;
}

static address advanced(address start, int bytes) {
  start.displacement += bytes;
  return start;
}

static tv_x86_register *load(tv_x86_builder *builder, int opcode, address from) {
  tv_x86_register *result = tv_x86_new_register(builder, opcode & X86_VEX);
  tv_x86_append(
      builder,
      (tv_x86_inst){X86_LOAD, opcode, from.displacement, result, {from.base, from.index}, from.scale});
  return result;
}

static void store(tv_x86_builder *builder, int opcode, address to, tv_x86_register *stored) {
  tv_x86_append(builder,
                (tv_x86_inst){X86_STORE, opcode, to.displacement, NULL, .inputs = {to.base, stored}});
}

// Part of a register is moved in pieces of a power of two of words, the largest first. Masked moves are slow.
static int largest_piece(int words) {
  return (int)tv_round_down_to_power_of_two(words);
}

static tv_x86_register *load_words(tv_x86_builder *builder, int count, address from) {
  const int repeating_loads[] = {[1] = tv_x86_broadcast(TV_F32),
                                 [2] = tv_x86_broadcast(TV_F64),
                                 [4] = VBROADCASTF128,
                                 [8] = X86_VMOVUPS};
  tv_x86_register *result = NULL;
  for (int done = 0, piece; done < count; done += piece) {
    piece = largest_piece(count - done);
    tv_x86_register *loaded = load(builder, repeating_loads[piece], advanced(from, 4 * done));
    result = result ? tv_x86_blend_words(builder, result, loaded, (int)(tv_low_bits(piece) << done)) : loaded;
  }
  return result;
}

static void store_words(tv_x86_builder *builder, tv_x86_register *part, int count, address to) {
  static const int stores[] = {
      [1] = VMOVD_OUT, [2] = X86_VMOVQ_OUT, [4] = X86_VMOVUPS_OUT & ~X86_L, [8] = X86_VMOVUPS_OUT};
  for (int done = 0, piece; done < count; done += piece) {
    piece = largest_piece(count - done);
    store(builder, stores[piece], advanced(to, 4 * done), tv_x86_words_from(builder, part, done, piece));
  }
}

static tv_x86_value load_scalar(tv_x86_builder *builder, tv_element element, address from) {
  int opcode = tv_is_float(element) ? tv_x86_broadcast(element) : tv_x86_extension(element);
  return (tv_x86_value){{element, 1}, .parts = {load(builder, opcode, from)}};
}

// The bytes that fill no word are inserted singly.
static tv_x86_register *load_packed(tv_x86_builder *builder, int count, address from) {
  tv_x86_register *result = load_words(builder, count / 4, from);
  for (int byte = count / 4 * 4; byte < count; byte++)
    result =
        tv_x86_insert(builder, result, 1, byte, load_scalar(builder, TV_U8, advanced(from, byte)).parts[0]);
  return result;
}

static tv_x86_value lower_load(lowering *state, const tv_inst *inst) {
  tv_x86_builder *builder = &state->builder;
  tv_element element = inst->type.element;
  address from = address_of(state, inst);
  if (inst->type.lanes == 1)
    return load_scalar(builder, element, from);
  int bytes = tv_elements[element].bytes, total = inst->type.lanes * bytes;
  tv_x86_value result = {.type = inst->type};
  if (bytes >= 4) {
    for (int done = 0; done < total; done += TV_X86_VECTOR_BYTES)
      result.parts[done / TV_X86_VECTOR_BYTES] =
          load_words(builder, (int)tv_min(TV_X86_VECTOR_BYTES, total - done) / 4, advanced(from, done));
    return result;
  }
  tv_x86_twin twin = {.lane_bytes = bytes};
  for (int done = 0; done < total; done += TV_X86_PACKED_BYTES)
    twin.parts[done / TV_X86_PACKED_BYTES] =
        load_packed(builder, (int)tv_min(TV_X86_PACKED_BYTES, total - done), advanced(from, done));
  result = tv_x86_from_twin(builder, inst->type, twin);
  for (int i = 0; i < inst->type.lanes / TV_X86_WORDS; i++) // a load extends at no cost
    result.parts[i] = load(builder, tv_x86_lane_extension(bytes, tv_is_signed(element)),
                           advanced(from, i * TV_X86_WORDS * bytes));
  return result;
}

static void store_general(tv_x86_builder *builder, const tv_x86_value *scalar, address to) {
  static const int by_bytes[] = {[1] = 0x88, [2] = X86_66 | 0x89, [4] = 0x89, [8] = X86_MOV_OUT};
  store(builder, by_bytes[tv_elements[scalar->type.element].bytes], to, tv_x86_in_general(builder, scalar));
}

static void lower_store(lowering *state, const tv_inst *inst) {
  tv_x86_builder *builder = &state->builder;
  const tv_x86_value *value = operand(state, inst, 1);
  address to = address_of(state, inst);
  int bytes = tv_elements[inst->type.element].bytes, total = inst->type.lanes * bytes;
  int in_words = inst->type.lanes == 1 && !tv_x86_is_in_vectors(value) ? 0 : total / 4 * 4;
  if (in_words && bytes < 4) {
    tv_x86_twin twin = tv_x86_twin_of(builder, value, bytes);
    for (int done = 0; done < in_words; done += TV_X86_PACKED_BYTES)
      store_words(builder, twin.parts[done / TV_X86_PACKED_BYTES],
                  (int)tv_min(TV_X86_PACKED_BYTES, in_words - done) / 4, advanced(to, done));
  } else if (in_words) {
    tv_x86_value stored = tv_x86_in_vectors(builder, value);
    for (int done = 0; done < in_words; done += TV_X86_VECTOR_BYTES)
      store_words(builder, stored.parts[done / TV_X86_VECTOR_BYTES],
                  (int)tv_min(TV_X86_VECTOR_BYTES, in_words - done) / 4, advanced(to, done));
  }
  for (int done = in_words; done < total; done += bytes) {
    tv_x86_value scalar = tv_x86_lane(builder, value, done / bytes);
    store_general(builder, &scalar, advanced(to, done));
  }
}

static void assign(tv_x86_builder *builder, const tv_x86_value *to, const tv_x86_value *from) {
  tv_x86_value source = tv_x86_is_in_vectors(to)
                            ? tv_x86_in_vectors(builder, from)
                            : (tv_x86_value){.parts = {tv_x86_in_general(builder, from)}};
  for (int i = 0; i < tv_x86_part_count(to->type); i++)
    tv_x86_append(builder,
                  (tv_x86_inst){.form = X86_MOVE, .result = to->parts[i], .inputs = {source.parts[i]}});
}

static tv_x86_value new_value(tv_x86_builder *builder, tv_vector_type type, bool is_variable) {
  tv_x86_value made = {.type = type};
  for (int i = 0; i < tv_x86_part_count(type); i++) {
    made.parts[i] = tv_x86_new_register(builder, type.lanes > 1 || tv_is_float(type.element));
    made.parts[i]->is_variable = is_variable;
  }
  return made;
}

static void place_label(tv_x86_builder *builder, int label) {
  tv_x86_append(builder, (tv_x86_inst){.form = X86_LABEL, .number = label});
}

static void jump_if(tv_x86_builder *builder, tv_x86_register *a, tv_x86_condition condition,
                    tv_x86_register *b, int label) {
  if (condition != X86_ALWAYS)
    tv_x86_append(builder, (tv_x86_inst){.form = X86_COMPARE, .opcode = X86_CMP, .inputs = {a, b}});
  tv_x86_append(builder, (tv_x86_inst){.form = X86_JUMP, .opcode = (int)condition, .number = label});
}

static void jump_unless(tv_x86_builder *builder, const tv_x86_value *condition, int label) {
  tv_x86_test test = tv_x86_test_of(builder, condition);
  jump_if(builder, test.a, test.condition ^ 1, test.b, label);
}

static void lower_block(lowering *state, const tv_inst_block *block, int exit_label);

static void lower_control(lowering *state, const tv_inst *inst) {
  tv_x86_builder *builder = &state->builder;
  int top = builder->function.label_count++;
  int after = builder->function.label_count++;
  tv_element element = inst->type.element;
  tv_x86_value *counter = &state->values[inst->id];
  if (inst->op == TV_K_FOR)
    *counter = new_value(builder, inst->type, true);
  tv_x86_insts body = {0};
  tv_x86_insts *outside = builder->insts;
  TV_PUSH(state->arena, &state->open_blocks, builder->insts = &body);
  lower_block(state, inst->body, after);
  state->open_blocks.count--;
  builder->insts = outside;
  builder->last_halved = NULL;

  tv_x86_register *end = NULL;
  if (inst->op == TV_K_FOR) {
    assign(builder, counter, operand(state, inst, 0));
    end = tv_x86_in_general(builder, operand(state, inst, 1));
    jump_if(builder, end, tv_x86_condition_for(TV_K_LE, element), counter->parts[0], after);
  } else if (inst->op == TV_K_IF) {
    jump_unless(builder, operand(state, inst, 0), after);
  }
  place_label(builder, top);
  for (int i = 0; i < body.count; i++)
    tv_x86_append(builder, body.items[i]);
  if (inst->op == TV_K_FOR) {
    tv_x86_register *index = counter->parts[0];
    tv_x86_append(builder,
                  (tv_x86_inst){X86_TIED, X86_ADD, 0, index, .inputs = {index, tv_x86_integer(builder, 1)}});
    jump_if(builder, index, X86_NOT_EQUAL, end, top);
  } else if (inst->op == TV_K_LOOP) {
    jump_if(builder, NULL, X86_ALWAYS, NULL, top);
  }
  place_label(builder, after);
}

static tv_x86_value lower_pure(lowering *state, const tv_inst *inst) {
  tv_x86_builder *builder = &state->builder;
  tv_x86_value operands[TV_MAX_LANES];
  for (int i = 0; i < inst->operand_count; i++)
    operands[i] = *operand(state, inst, i);
  switch (inst->op) {
  case TV_K_CONSTANT:
    return (tv_x86_value){inst->type, .bits = inst->immediate};
  case TV_K_TASK:
    return (tv_x86_value){inst->type, .parts = {state->task}};
  case TV_K_CONVERT:
    return tv_x86_convert(builder, operands, inst->type.element);
  case TV_K_BITCAST:
    return tv_x86_bitcast(builder, operands, inst->type.element);
  case TV_K_VECTOR:
    return tv_x86_vector(builder, operands, inst->type.lanes);
  case TV_K_SHUFFLE:
    return tv_x86_shuffle(builder, operands, inst->operand_count == 2 ? &operands[1] : NULL, inst->picks,
                          inst->type.lanes);
  case TV_K_PERMUTE: {
    tv_x86_register *table = tv_x86_in_vectors(builder, &operands[0]).parts[0];
    tv_x86_register *indices = tv_x86_in_vectors(builder, &operands[1]).parts[0];
    return (tv_x86_value){inst->type, .parts = {tv_x86_vector_op(builder, X86_VPERMPS, indices, table)}};
  }
  default:
    TV_CHECK(state->arena, inst->operand_count >= 1 && inst->operand_count <= 3);
    return tv_x86_arithmetic(builder, inst->op, operands, inst->operand_count);
  }
}

static void lower_inst(lowering *state, const tv_inst *inst, int exit_label) {
  tv_x86_builder *builder = &state->builder;
  tv_x86_value *value = &state->values[inst->id];
  switch (inst->op) {
  case TV_K_LOAD:
    *value = lower_load(state, inst);
    break;
  case TV_K_STORE:
    lower_store(state, inst);
    break;
  case TV_K_PREFETCH: // only a hint
    break;
  case TV_K_VARIABLE:
  case TV_K_GET:
    *value = new_value(builder, inst->type, inst->op == TV_K_VARIABLE);
    assign(builder, value, operand(state, inst, 0));
    break;
  case TV_K_SET:
    assign(builder, operand(state, inst, 0), operand(state, inst, 1));
    break;
  case TV_K_FOR:
  case TV_K_LOOP:
  case TV_K_IF:
    lower_control(state, inst);
    break;
  case TV_K_BREAK_UNLESS:
    jump_unless(builder, operand(state, inst, 0), exit_label);
    break;
  default:
    *value = lower_pure(state, inst);
  }
}

static void lower_block(lowering *state, const tv_inst_block *block, int exit_label) {
  for (int i = 0; i < block->insts.count; i++)
    if (state->plan.is_needed[block->insts.items[i]->id])
      lower_inst(state, block->insts.items[i], exit_label);
}

static tv_x86_register *parameter(tv_x86_builder *builder, int physical) {
  tv_x86_register *result = tv_x86_new_register(builder, false);
  tv_x86_append(builder, (tv_x86_inst){.form = X86_PARAMETER, .number = physical, .result = result});
  return result;
}

static void lower_kernel(lowering *state, const tv_kernel *kernel) {
  tv_x86_builder *builder = &state->builder;
  TV_PUSH(state->arena, &state->open_blocks, builder->insts = &builder->function.insts);
  tv_x86_register *addresses = parameter(builder, X86_RDI);
  state->scratch = parameter(builder, X86_RSI);
  state->task = parameter(builder, X86_RDX);
  for (int i = 0; i < kernel->arguments.count; i++) {
    address start = {addresses, .displacement = i * (int)sizeof(tv_address)};
    tv_x86_register *handle = load(builder, X86_MOV, advanced(start, offsetof(tv_address, handle)));
    tv_x86_register *offset = load(builder, X86_MOV, advanced(start, offsetof(tv_address, offset)));
    state->arguments[i] = tv_x86_general_op(builder, X86_TIED, X86_ADD, handle, offset);
  }
  lower_block(state, kernel->body, 0);
}

static size_t align(tv_text *code) {
  static const char padding[TV_X86_VECTOR_BYTES] = {0};
  tv_text_append(code, padding, -code->length % sizeof padding);
  return code->length;
}

int64_t tv_x86_compile(const tv_kernel *kernel, tv_text *code) {
  tv_arena *arena = code->arena;
  lowering state = {.builder.function = {.arena = arena, .constants.arena = arena},
                    .arena = arena,
                    .plan = tv_plan_addresses(arena, kernel),
                    .values = TV_NEW_ARRAY(arena, tv_x86_value, kernel->inst_count),
                    .arguments = TV_NEW_ARRAY(arena, tv_x86_register *, kernel->arguments.count)};
  lower_kernel(&state, kernel);
  tv_x86_function *function = &state.builder.function;
  tv_x86_find_live_ranges(function);

  size_t constants_offset = align(code);
  tv_text_append(code, function->constants.data, function->constants.length);
  size_t start = align(code);
  // A matmul's micro-kernel needs all the registers but one, and few other kernels need two spare ones.
  for (int spare_vectors = 1;; spare_vectors++) {
    code->length = start;
    tv_x86_allocate_registers(function, spare_vectors);
    if (tv_x86_encode(function, code, constants_offset) <= spare_vectors)
      return function->stack_bytes > MOST_STACK_BYTES ? -1 : (int64_t)start;
  }
}
