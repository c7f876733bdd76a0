// Instruction selection for elementwise arithmetic. Floats are always in vector registers, and scalar
// integers stay where their operands are. What AVX2 lacks is done on one lane at a time.
#include "cpu/x86/values.h"

#include "base/integers.h"
#include "cpu/library.h"
#include "cpu/x86/baseline_jit.h"

enum {
  ON_FLOATS = X86_YMM | X86_0F, // with X86_66 for f64
  ON_LANES = X86_YMM | X86_66 | X86_0F,
  ON_LANES_38 = X86_YMM | X86_66 | X86_0F38,
  VCMPPS = ON_FLOATS | X86_IMMEDIATE | 0xc2,
  VROUNDPS = X86_YMM | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x08,
  VROUNDPD = VROUNDPS + 1,
  VBLENDVPS = X86_YMM | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x4a,
  VPXOR = ON_LANES | 0xef,
  VPCMPEQD = ON_LANES | 0x76,
  VPCMPEQQ = ON_LANES_38 | 0x29,
  VPCMPGTD = ON_LANES | 0x66,
  VPCMPGTQ = ON_LANES_38 | 0x37,
  SUB = X86_W | 0x2b,
  SHLX = X86_VEX | X86_66 | X86_0F38 | X86_W | 0xf7,
  POPCNT = X86_F3 | X86_W | X86_0F | 0xb8,
  LZCNT = X86_F3 | X86_W | X86_0F | 0xbd,
};

// clang-format off
static const struct {
  int opcode, immediate;
} on_floats[TV_K_COUNT] = {
    [TV_K_ADD]   = {X86_VADDPS, 0},
    [TV_K_SUB]   = {X86_VSUBPS, 0},
    [TV_K_MUL]   = {ON_FLOATS | 0x59, 0},
    [TV_K_DIV]   = {ON_FLOATS | 0x5e, 0},
    [TV_K_MIN]   = {ON_FLOATS | 0x5d, 0},
    [TV_K_MAX]   = {ON_FLOATS | 0x5f, 0},
    [TV_K_SQRT]  = {ON_FLOATS | 0x51, 0},
    [TV_K_RINT]  = {VROUNDPS, 8},
    [TV_K_FLOOR] = {VROUNDPS, 9},
    [TV_K_CEIL]  = {VROUNDPS, 10},
    [TV_K_TRUNC] = {VROUNDPS, 11},
    [TV_K_EQ]    = {VCMPPS, 0},
    [TV_K_LT]    = {VCMPPS, 1},
    [TV_K_LE]    = {VCMPPS, 2},
    [TV_K_NE]    = {VCMPPS, 4},
};

// By signedness, where that matters. Zero where there is none.
static const struct {
  int general, on_one_word[2], on_two_words[2];
} on_integers[TV_K_COUNT] = {
    [TV_K_ADD] = {X86_ADD,      {ON_LANES | 0xfe, ON_LANES | 0xfe},       {ON_LANES | 0xd4, ON_LANES | 0xd4}},
    [TV_K_SUB] = {SUB,          {ON_LANES | 0xfa, ON_LANES | 0xfa},       {ON_LANES | 0xfb, ON_LANES | 0xfb}},
    [TV_K_MUL] = {X86_IMUL,     {ON_LANES_38 | 0x40, ON_LANES_38 | 0x40}, {0, 0}},
    [TV_K_MUL_PAIRS] = {0,      {0, ON_LANES | 0xf5},                     {0, 0}},
    [TV_K_MIN] = {0,            {ON_LANES_38 | 0x3b, ON_LANES_38 | 0x39}, {0, 0}},
    [TV_K_MAX] = {0,            {ON_LANES_38 | 0x3f, ON_LANES_38 | 0x3d}, {0, 0}},
    [TV_K_AND] = {X86_AND,      {X86_VPAND, X86_VPAND},                   {X86_VPAND, X86_VPAND}},
    [TV_K_OR]  = {X86_OR,       {ON_LANES | 0xeb, ON_LANES | 0xeb},       {ON_LANES | 0xeb, ON_LANES | 0xeb}},
    [TV_K_XOR] = {X86_W | 0x33, {VPXOR, VPXOR},                           {VPXOR, VPXOR}},
    [TV_K_SHL] = {0,            {X86_VPSLLVD, X86_VPSLLVD},               {X86_VPSLLVD | X86_W, X86_VPSLLVD | X86_W}},
    [TV_K_SHR] = {0,            {ON_LANES_38 | 0x45, X86_VPSRAVD},        {ON_LANES_38 | X86_W | 0x45, 0}},
};
// clang-format on

static bool is_comparison(tv_kernel_op op) {
  return op >= TV_K_EQ && op <= TV_K_LE;
}

static bool can_overflow(tv_kernel_op op) {
  return op == TV_K_ADD || op == TV_K_SUB || op == TV_K_MUL || op == TV_K_SHL;
}

tv_x86_condition tv_x86_condition_for(tv_kernel_op op, tv_element element) {
  if (op == TV_K_LT)
    return tv_is_signed(element) ? X86_LESS : X86_BELOW;
  if (op == TV_K_LE)
    return tv_is_signed(element) ? X86_LESS_OR_EQUAL : X86_BELOW_OR_EQUAL;
  return op == TV_K_EQ ? X86_EQUAL : X86_NOT_EQUAL;
}

static tv_x86_register *count_bits(tv_x86_builder *builder, tv_kernel_op op, int bits, tv_x86_register *a) {
  a = tv_x86_general_op(builder, X86_TIED, X86_AND, a, tv_x86_integer(builder, tv_low_bits(bits)));
  if (op == TV_K_POPCOUNT)
    return tv_x86_general_op(builder, X86_UNARY, POPCNT, a, NULL);
  return tv_x86_general_op(builder, X86_TIED, SUB, tv_x86_general_op(builder, X86_UNARY, LZCNT, a, NULL),
                           tv_x86_integer(builder, 64 - (uint64_t)bits));
}

static tv_x86_register *on_general(tv_x86_builder *builder, tv_kernel_op op, tv_element element,
                                   tv_x86_register *const *inputs) {
  tv_x86_register *a = inputs[0];
  tv_x86_register *b = inputs[1];
  if (is_comparison(op))
    return tv_x86_choose(builder, a, tv_x86_condition_for(op, element), b, tv_x86_integer(builder, 1),
                         tv_x86_integer(builder, 0));
  switch (op) {
  case TV_K_SELECT:
    return tv_x86_choose(builder, a, X86_NOT_EQUAL, tv_x86_integer(builder, 0), b, inputs[2]);
  case TV_K_MIN:
    return tv_x86_choose(builder, a, tv_x86_condition_for(TV_K_LT, element), b, a, b);
  case TV_K_MAX:
    return tv_x86_choose(builder, a, tv_x86_condition_for(TV_K_LT, element), b, b, a);
  case TV_K_DIV:
  case TV_K_REM:
    return tv_x86_general_op(
        builder, X86_DIVIDE,
        (tv_is_signed(element) ? X86_SIGNED_DIVISION : 0) | (op == TV_K_REM ? X86_REMAINDER : 0), a, b);
  case TV_K_SHL:
    return tv_x86_general_op(builder, X86_BINARY, SHLX, b, a);
  case TV_K_SHR:
    return tv_x86_general_op(builder, X86_BINARY, tv_is_signed(element) ? X86_SARX : X86_SHRX, b, a);
  case TV_K_POPCOUNT:
  case TV_K_CLZ:
    return count_bits(builder, op, tv_elements[element].bits, a);
  default:
    TV_CHECK(builder->function.arena, on_integers[op].general);
    return tv_x86_general_op(builder, X86_TIED, on_integers[op].general, a, b);
  }
}

static tv_x86_register *call(tv_x86_builder *builder, uintptr_t function, tv_x86_register *const *inputs) {
  TV_CHECK(builder->function.arena, function);
  return tv_x86_vector_inst(
      builder,
      (tv_x86_inst){.form = X86_CALL, .inputs = {inputs[0], inputs[1], tv_x86_integer(builder, function)}});
}

// On integers.
static tv_x86_value on_one_lane(tv_x86_builder *builder, const tv_inst *inst, const tv_x86_value *operands,
                                int lane) {
  tv_element element = operands[inst->operand_count - 1].type.element;
  tv_x86_register *inputs[3] = {0};
  for (int i = 0; i < inst->operand_count; i++) {
    tv_x86_value scalar = tv_x86_lane(builder, &operands[i], lane);
    inputs[i] = tv_x86_in_general(builder, &scalar);
  }
  tv_x86_register *result = on_general(builder, inst->op, element, inputs);
  result = can_overflow(inst->op) ? tv_x86_extend(builder, element, result) : result;
  return (tv_x86_value){{inst->type.element, 1}, .parts = {result}};
}

static tv_x86_register *blend(tv_x86_builder *builder, tv_x86_register *mask, tv_x86_register *if_true,
                              tv_x86_register *if_false) {
  return tv_x86_vector_inst(
      builder, (tv_x86_inst){.form = X86_BINARY, .opcode = VBLENDVPS, .inputs = {if_false, if_true, mask}});
}

static tv_x86_register *sign_bits(tv_x86_builder *builder, int lane_words) {
  return tv_x86_repeated(builder, lane_words, UINT64_C(1) << (32 * lane_words - 1));
}

static tv_x86_register *on_float_lanes(tv_x86_builder *builder, tv_kernel_op op, tv_element element,
                                       tv_x86_register *const *inputs) {
  bool is_f64 = element == TV_F64;
  int lane_words = tv_x86_lane_words(element);
  if (tv_kernel_ops[op].op_class == TV_K_CLASS_MATH)
    return call(builder, (uintptr_t)tv_x86_math_library(TV_X86_FEATURES)->functions[op][is_f64].address,
                inputs);
  if (op == TV_K_NEG)
    return tv_x86_vector_op(builder, VPXOR, inputs[0], sign_bits(builder, lane_words));
  if (op == TV_K_ABS)
    return tv_x86_vector_op(builder, X86_VPAND, inputs[0],
                            tv_x86_repeated(builder, lane_words, tv_low_bits(32 * lane_words - 1)));
  tv_x86_inst inst = {.form = inputs[2]   ? X86_FMA
                              : inputs[1] ? X86_BINARY
                                          : X86_UNARY,
                      .opcode = on_floats[op].opcode,
                      .number = on_floats[op].immediate,
                      .inputs = {inputs[0], inputs[1], inputs[2]}};
  // Only the second operand can come from memory.
  if ((op == TV_K_ADD || op == TV_K_MUL) && inputs[0] && inputs[0]->is_constant) {
    inst.inputs[0] = inputs[1];
    inst.inputs[1] = inputs[0];
  }
  TV_CHECK(builder->function.arena, inst.opcode || op == TV_K_FMA);
  if (is_f64)
    inst.opcode = op == TV_K_FMA ? X86_W : inst.opcode == VROUNDPS ? VROUNDPD : inst.opcode | X86_66;
  return tv_x86_vector_inst(builder, inst);
}

static tv_x86_register *compare_integer_lanes(tv_x86_builder *builder, tv_kernel_op op, tv_element element,
                                              tv_x86_register *a, tv_x86_register *b) {
  int lane_words = tv_x86_lane_words(element);
  tv_x86_register *mask;
  if (op == TV_K_EQ || op == TV_K_NE) {
    mask = tv_x86_vector_op(builder, lane_words == 2 ? VPCMPEQQ : VPCMPEQD, a, b);
  } else {
    if (!tv_is_signed(element)) {
      a = tv_x86_vector_op(builder, VPXOR, a, sign_bits(builder, lane_words));
      b = tv_x86_vector_op(builder, VPXOR, b, sign_bits(builder, lane_words));
    }
    mask = tv_x86_vector_op(builder, lane_words == 2 ? VPCMPGTQ : VPCMPGTD, op == TV_K_LT ? b : a,
                            op == TV_K_LT ? a : b);
  }
  if (op == TV_K_EQ || op == TV_K_LT)
    return mask;
  return tv_x86_vector_op(builder, VPXOR, mask, tv_x86_repeated(builder, 1, UINT32_MAX));
}

static int integer_lane_opcode(tv_kernel_op op, tv_element element) {
  const int *opcodes =
      tv_x86_lane_words(element) == 2 ? on_integers[op].on_two_words : on_integers[op].on_one_word;
  return opcodes[tv_is_signed(element)];
}

// Masks are as wide as the element's lanes here.
static tv_x86_register *on_lanes(tv_x86_builder *builder, tv_kernel_op op, tv_element element,
                                 tv_x86_register *const *inputs) {
  tv_x86_register *a = inputs[0];
  tv_x86_register *b = inputs[1];
  if (op == TV_K_SELECT)
    return blend(builder, a, b, inputs[2]);
  if (tv_is_float(element))
    return on_float_lanes(builder, op, element, inputs);
  if (is_comparison(op))
    return compare_integer_lanes(builder, op, element, a, b);
  int opcode = integer_lane_opcode(op, element);
  if (!opcode) {
    tv_x86_register *is_less = compare_integer_lanes(builder, TV_K_LT, element, a, b);
    return op == TV_K_MIN ? blend(builder, is_less, a, b) : blend(builder, is_less, b, a);
  }
  tv_x86_register *result = tv_x86_vector_op(builder, opcode, a, b);
  return can_overflow(op) ? tv_x86_extend_lanes(builder, element, result) : result;
}

static tv_x86_value on_vectors(tv_x86_builder *builder, const tv_inst *inst, const tv_x86_value *operands) {
  tv_x86_value result = {.type = operands[inst->operand_count - 1].type};
  tv_element element = result.type.element;
  bool is_wide = tv_x86_lane_words(element) == 2;
  tv_x86_value vectors[3] = {0};
  for (int i = 0; i < inst->operand_count; i++)
    vectors[i] = tv_x86_in_vectors(builder, &operands[i]);
  if (inst->op == TV_K_SELECT && is_wide && result.type.lanes > 1)
    vectors[0] = tv_x86_widen(builder, &vectors[0], X86_VPMOVSXDQ, TV_I64);
  for (int i = 0; i < tv_x86_part_count(result.type); i++)
    result.parts[i] =
        on_lanes(builder, inst->op, element,
                 (tv_x86_register *[]){vectors[0].parts[i], vectors[1].parts[i], vectors[2].parts[i]});
  if (is_comparison(inst->op) && is_wide && result.type.lanes > 1)
    return tv_x86_low_words(builder, &result, TV_BOOL);
  result.type = inst->type;
  return result;
}

static bool has_vector_form(tv_kernel_op op, tv_element element) {
  return tv_is_float(element) || is_comparison(op) || op == TV_K_SELECT || op == TV_K_MIN || op == TV_K_MAX ||
         integer_lane_opcode(op, element);
}

tv_x86_value tv_x86_arithmetic(tv_x86_builder *builder, const tv_inst *inst, const tv_x86_value *operands) {
  tv_element element = operands[inst->operand_count - 1].type.element;
  bool suits_vectors = inst->type.lanes > 1 || tv_is_float(element);
  for (int i = inst->op == TV_K_SELECT; i < inst->operand_count; i++)
    suits_vectors |= tv_x86_is_in_vectors(&operands[i]);
  if (suits_vectors && has_vector_form(inst->op, element))
    return on_vectors(builder, inst, operands);
  tv_x86_value scalars[TV_MAX_LANES];
  for (int lane = 0; lane < inst->type.lanes; lane++)
    scalars[lane] = on_one_lane(builder, inst, operands, lane);
  return tv_x86_vector(builder, scalars, inst->type.lanes);
}
