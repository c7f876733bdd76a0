// Instruction selection for elementwise arithmetic. Floats are always in vector registers, and scalar
// integers stay where their operands are. What AVX2 lacks takes a few instructions, or is done on one lane at
// a time.
#include "cpu/x86/values.h"

#include "base/integers.h"
#include "cpu/library.h"
#include "cpu/x86/baseline_jit.h"

#include <string.h>

enum {
  ON_FLOATS = X86_YMM | X86_0F, // with X86_66 for f64
  ON_LANES = X86_YMM | X86_66 | X86_0F,
  ON_LANES_38 = X86_YMM | X86_66 | X86_0F38,
  VCMPPS = ON_FLOATS | X86_IMMEDIATE | 0xc2,
  VROUNDPS = X86_YMM | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x08,
  VROUNDPD = VROUNDPS + 1,
  VBLENDVPS = X86_YMM | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x4a,
  VPBLENDVB = VBLENDVPS + 2,
  VPXOR = ON_LANES | 0xef,
  VPSLLW = ON_LANES | 0xf1,
  VPSRLW = ON_LANES | 0xd1,
  VPSRAW = ON_LANES | 0xe1,
  VPMULLW = ON_LANES | 0xd5,
  VPMULUDQ = ON_LANES | 0xf4,
  VPMADDWD = ON_LANES | 0xf5,
  VPMADDUBSW = ON_LANES_38 | 0x04,
  VPSADBW = ON_LANES | 0xf6,
  VPSRLVD = ON_LANES_38 | 0x45,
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

// For lanes of 1, 2, 4 and 8 bytes: unsigned ones, and then signed ones if they differ. The shifts of shorts take one
// count for all lanes, and the opcode of lt tests for the greater. Zero where there is none.
static const int on_integers[TV_K_COUNT][2][4] = {
    [TV_K_ADD] = {{ON_LANES | 0xfc,    ON_LANES | 0xfd,    ON_LANES | 0xfe,    ON_LANES | 0xd4}},
    [TV_K_SUB] = {{ON_LANES | 0xf8,    ON_LANES | 0xf9,    ON_LANES | 0xfa,    ON_LANES | 0xfb}},
    [TV_K_MUL] = {{0,                  VPMULLW,            ON_LANES_38 | 0x40, 0}},
    [TV_K_MUL_PAIRS] = {{0,            0,                  VPMADDWD,           0}},
    [TV_K_MIN] = {{ON_LANES | 0xda,    ON_LANES_38 | 0x3a, ON_LANES_38 | 0x3b, 0},
                  {ON_LANES_38 | 0x38, ON_LANES | 0xea,    ON_LANES_38 | 0x39, 0}},
    [TV_K_MAX] = {{ON_LANES | 0xde,    ON_LANES_38 | 0x3e, ON_LANES_38 | 0x3f, 0},
                  {ON_LANES_38 | 0x3c, ON_LANES | 0xee,    ON_LANES_38 | 0x3d, 0}},
    [TV_K_AND] = {{X86_VPAND,          X86_VPAND,          X86_VPAND,          X86_VPAND}},
    [TV_K_OR]  = {{X86_VPOR,           X86_VPOR,           X86_VPOR,           X86_VPOR}},
    [TV_K_XOR] = {{VPXOR,              VPXOR,              VPXOR,              VPXOR}},
    [TV_K_SHL] = {{0,                  VPSLLW,             X86_VPSLLVD,        X86_VPSLLVD | X86_W}},
    [TV_K_SHR] = {{0,                  VPSRLW,             VPSRLVD,            VPSRLVD | X86_W},
                  {0,                  VPSRAW,             X86_VPSRAVD,        0}},
    [TV_K_EQ]  = {{ON_LANES | 0x74,    ON_LANES | 0x75,    ON_LANES | 0x76,    ON_LANES_38 | 0x29}},
    [TV_K_LT]  = {{ON_LANES | 0x64,    ON_LANES | 0x65,    ON_LANES | 0x66,    ON_LANES_38 | 0x37}},
};
// clang-format on

static tv_x86_register *call(tv_x86_builder *builder, uintptr_t function, tv_x86_register *const *inputs) {
  TV_CHECK(builder->function.arena, function);
  return tv_x86_vector_inst(
      builder,
      (tv_x86_inst){.form = X86_CALL, .inputs = {inputs[0], inputs[1], tv_x86_integer(builder, function)}});
}

// An instruction on one register of each operand, with masks as wide as the lanes.
typedef struct {
  tv_x86_builder *builder;
  tv_kernel_op op;
  tv_element element;
  int lane_bytes;
  bool has_constant; // as its last operand
  uint64_t constant;
  bool first_fits_word;
} lane_op;

static tv_x86_register *repeated(const lane_op *how, uint64_t bits) {
  return tv_x86_repeated(how->builder, how->lane_bytes, bits);
}

static tv_x86_register *sign_bits(const lane_op *how) {
  return repeated(how, UINT64_C(1) << (8 * how->lane_bytes - 1));
}

static tv_x86_register *blend(const lane_op *how, tv_x86_register *mask, tv_x86_register *if_true,
                              tv_x86_register *if_false) {
  return tv_x86_vector_inst(how->builder, (tv_x86_inst){.form = X86_BINARY,
                                                        .opcode = how->lane_bytes < 4 ? VPBLENDVB : VBLENDVPS,
                                                        .inputs = {if_false, if_true, mask}});
}

static tv_x86_register *on_float_lanes(const lane_op *how, tv_x86_register *const *inputs) {
  tv_x86_builder *builder = how->builder;
  tv_kernel_op op = how->op;
  bool is_f64 = how->element == TV_F64;
  if (tv_kernel_ops[op].op_class == TV_K_CLASS_MATH)
    return call(builder, (uintptr_t)tv_x86_math_library(TV_X86_FEATURES)->functions[op][is_f64].address,
                inputs);
  if (op == TV_K_NEG)
    return tv_x86_vector_op(builder, VPXOR, inputs[0], sign_bits(how));
  if (op == TV_K_ABS)
    return tv_x86_vector_op(builder, X86_VPAND, inputs[0],
                            repeated(how, tv_low_bits(8 * how->lane_bytes - 1)));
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

static int opcode_for(tv_kernel_op op, bool is_signed, int lane_bytes) {
  bool differs = op == TV_K_MIN || op == TV_K_MAX || op == TV_K_SHR;
  return on_integers[op][is_signed && differs][__builtin_ctz((unsigned)lane_bytes)];
}

// Another instruction on the same lanes, as unsigned ones.
static tv_x86_register *plain(const lane_op *how, tv_kernel_op op, tv_x86_register *a, tv_x86_register *b) {
  return tv_x86_vector_op(how->builder, opcode_for(op, false, how->lane_bytes), a, b);
}

static tv_x86_register *shift_shorts(tv_x86_builder *builder, int opcode, tv_x86_register *a,
                                     uint64_t count) {
  return tv_x86_vector_op(builder, opcode, a, tv_x86_repeated(builder, 8, count));
}

static tv_x86_register *compare_lanes(const lane_op *how, tv_kernel_op op, tv_x86_register *a,
                                      tv_x86_register *b) {
  bool is_equality = op == TV_K_EQ || op == TV_K_NE;
  if (!is_equality && !tv_is_signed(how->element)) {
    a = plain(how, TV_K_XOR, a, sign_bits(how));
    b = plain(how, TV_K_XOR, b, sign_bits(how));
  }
  tv_x86_register *mask =
      op == TV_K_LT ? plain(how, TV_K_LT, b, a) : plain(how, is_equality ? TV_K_EQ : TV_K_LT, a, b);
  return op == TV_K_EQ || op == TV_K_LT ? mask : plain(how, TV_K_XOR, mask, repeated(how, UINT64_MAX));
}

// From the products of halves, or of bytes within shorts.
static tv_x86_register *multiply_lanes(const lane_op *how, tv_x86_register *a, tv_x86_register *b) {
  tv_x86_builder *builder = how->builder;
  if (how->lane_bytes == 1) {
    tv_x86_register *even = tv_x86_vector_op(builder, VPMULLW, a, b);
    tv_x86_register *odd = tv_x86_vector_op(builder, VPMULLW, shift_shorts(builder, VPSRLW, a, 8),
                                            plain(how, TV_K_AND, b, tv_x86_repeated(builder, 2, 0xff00)));
    return plain(how, TV_K_OR, odd, plain(how, TV_K_AND, even, tv_x86_repeated(builder, 2, 0xff)));
  }
  tv_x86_register *half = repeated(how, 32), *middle = NULL;
  if (!how->first_fits_word)
    middle = tv_x86_vector_op(builder, VPMULUDQ, plain(how, TV_K_SHR, a, half), b);
  if (!how->has_constant || how->constant >> 32) {
    tv_x86_register *high =
        how->has_constant ? repeated(how, how->constant >> 32) : plain(how, TV_K_SHR, b, half);
    high = tv_x86_vector_op(builder, VPMULUDQ, a, high);
    middle = middle ? plain(how, TV_K_ADD, middle, high) : high;
  }
  tv_x86_register *low = tv_x86_vector_op(builder, VPMULUDQ, a, b);
  return middle ? plain(how, TV_K_ADD, plain(how, TV_K_SHL, middle, half), low) : low;
}

// Bytes shift as shorts, and lose their neighbours' bits. A logical shift is made arithmetic by subtracting
// the shifted sign bit.
static tv_x86_register *shift_lanes(const lane_op *how, tv_x86_register *a, tv_x86_register *b) {
  bool is_left = how->op == TV_K_SHL;
  tv_x86_register *sign;
  if (how->lane_bytes == 1) {
    uint64_t count = how->constant % 8;
    a = shift_shorts(how->builder, is_left ? VPSLLW : VPSRLW, a, count);
    a = plain(how, TV_K_AND, a, repeated(how, is_left ? 0xffU << count : 0xffU >> count));
    sign = repeated(how, 0x80U >> count);
  } else {
    a = plain(how, how->op, a, b);
    sign = plain(how, TV_K_SHR, sign_bits(how), b);
  }
  return is_left || !tv_is_signed(how->element) ? a
                                                : plain(how, TV_K_SUB, plain(how, TV_K_XOR, a, sign), sign);
}

// A table gives each nibble's count, and those of a lane are summed.
static tv_x86_register *count_ones(const lane_op *how, tv_x86_register *a) {
  static const uint8_t counts[] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4,
                                   0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
  tv_x86_builder *builder = how->builder;
  tv_x86_register *nibbles = repeated(how, UINT64_MAX / 0x11 & tv_low_bits(tv_elements[how->element].bits));
  tv_x86_register *halves[] = {a, shift_shorts(builder, VPSRLW, a, 4)};
  for (int i = 0; i < 2; i++)
    halves[i] = tv_x86_vector_op(builder, X86_VPSHUFB, tv_x86_vector_constant(builder, counts),
                                 plain(how, TV_K_AND, halves[i], nibbles));
  tv_x86_register *sums = plain(how, TV_K_ADD, halves[0], halves[1]);
  if (how->lane_bytes == 8)
    return tv_x86_vector_op(builder, VPSADBW, sums, repeated(how, 0));
  if (how->lane_bytes >= 2)
    sums = tv_x86_vector_op(builder, VPMADDUBSW, sums, tv_x86_repeated(builder, 1, 1));
  return how->lane_bytes == 4 ? tv_x86_vector_op(builder, VPMADDWD, sums, tv_x86_repeated(builder, 2, 1))
                              : sums;
}

static tv_x86_register *on_lanes(const lane_op *how, tv_x86_register *const *inputs) {
  tv_kernel_op op = how->op;
  tv_x86_register *a = inputs[0];
  tv_x86_register *b = inputs[1];
  if (op == TV_K_SELECT)
    return blend(how, a, b, inputs[2]);
  if (tv_is_float(how->element))
    return on_float_lanes(how, inputs);
  if (tv_x86_is_comparison(op))
    return compare_lanes(how, op, a, b);
  if (op == TV_K_POPCOUNT)
    return count_ones(how, a);
  int opcode = opcode_for(op, tv_is_signed(how->element), how->lane_bytes);
  if (!opcode && (op == TV_K_MIN || op == TV_K_MAX)) {
    tv_x86_register *is_less = compare_lanes(how, TV_K_LT, a, b);
    return op == TV_K_MIN ? blend(how, is_less, a, b) : blend(how, is_less, b, a);
  }
  if (!opcode)
    return (op == TV_K_MUL ? multiply_lanes : shift_lanes)(how, a, b);
  if (how->lane_bytes == 2 && (op == TV_K_SHL || op == TV_K_SHR))
    return shift_shorts(how->builder, opcode, a, how->constant);
  tv_x86_register *result = tv_x86_vector_op(how->builder, opcode, a, b);
  return how->lane_bytes == 4 && tv_x86_can_overflow(op)
             ? tv_x86_extend_lanes(how->builder, how->element, result)
             : result;
}

// The width of the operands' twins, if the instruction can work on those; or 0.
static int twin_lane_bytes(tv_kernel_op op, const tv_x86_value *operands, int count) {
  const tv_x86_value *last = &operands[count - 1];
  bool is_mask = last->type.element == TV_BOOL;
  int bytes = is_mask ? 0 : tv_elements[last->type.element].bytes;
  if (last->type.lanes == 1 || bytes >= 4 || ((op == TV_K_SHL || op == TV_K_SHR) && last->parts[0]))
    return 0;
  for (int i = 0; is_mask && i < count; i++)
    bytes = operands[i].twin ? operands[i].twin->lane_bytes : bytes;
  for (int i = 0; i < count; i++)
    if (!tv_x86_has_twin(&operands[i], bytes))
      return 0;
  return bytes;
}

static tv_x86_value on_vectors(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *operands,
                               int count) {
  tv_vector_type type = operands[count - 1].type;
  int twin_bytes = twin_lane_bytes(op, operands, count);
  lane_op how = {builder,
                 op,
                 type.element,
                 twin_bytes ? twin_bytes : 4 * tv_x86_lane_words(type.element),
                 !operands[count - 1].parts[0],
                 operands[count - 1].bits,
                 operands[0].fits_word};
  bool has_wide_masks = how.lane_bytes == 8 && type.lanes > 1;
  tv_x86_twin forms[3] = {0}, made = {.lane_bytes = how.lane_bytes};
  for (int i = 0; i < count; i++) {
    if (twin_bytes || (has_wide_masks && operands[i].type.element == TV_BOOL)) {
      forms[i] = tv_x86_twin_of(builder, &operands[i], how.lane_bytes);
    } else {
      tv_x86_value usual = tv_x86_in_vectors(builder, &operands[i]);
      memcpy(forms[i].parts, usual.parts, sizeof usual.parts);
    }
  }
  int part_count = twin_bytes ? tv_x86_twin_part_count(twin_bytes, type.lanes) : tv_x86_part_count(type);
  for (int i = 0; i < part_count; i++)
    made.parts[i] =
        on_lanes(&how, (tv_x86_register *[]){forms[0].parts[i], forms[1].parts[i], forms[2].parts[i]});
  tv_x86_value result = {.type = {tv_x86_is_comparison(op) ? TV_BOOL : type.element, type.lanes}};
  if (twin_bytes || (has_wide_masks && result.type.element == TV_BOOL))
    return tv_x86_from_twin(builder, result.type, made);
  memcpy(result.parts, made.parts, sizeof result.parts);
  result.fits_word = type.element == TV_U64 && how.has_constant &&
                     (op == TV_K_AND ? !(how.constant >> 32) : op == TV_K_SHR && how.constant >= 32);
  return result;
}

static bool suits_vectors(tv_kernel_op op, const tv_x86_value *operands, int count) {
  tv_vector_type type = operands[count - 1].type;
  if (tv_is_float(type.element))
    return true;
  if (op == TV_K_DIV || op == TV_K_REM || op == TV_K_CLZ)
    return false;
  bool is_in_vectors = false;
  for (int i = op == TV_K_SELECT; i < count; i++)
    is_in_vectors |= tv_x86_is_in_vectors(&operands[i]);
  bool is_slower = op == TV_K_POPCOUNT || (op == TV_K_MUL && tv_x86_lane_words(type.element) == 2);
  return type.lanes > 1 || (is_in_vectors && !is_slower);
}

tv_x86_value tv_x86_arithmetic(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *operands,
                               int count) {
  tv_x86_value results[TV_MAX_LANES];
  bool is_expanded = tv_x86_expand(builder, op, operands, results);
  if (is_expanded || suits_vectors(op, operands, count)) {
    tv_x86_value result = is_expanded ? results[0] : on_vectors(builder, op, operands, count);
    // What comes after a shift that had to unpack its operands is packed again.
    return operands[0].twin && (op == TV_K_SHL || op == TV_K_SHR) ? tv_x86_packed(builder, result) : result;
  }
  tv_vector_type type = operands[count - 1].type;
  for (int lane = 0; lane < type.lanes; lane++) {
    tv_x86_value scalars[3];
    for (int i = 0; i < count; i++)
      scalars[i] = tv_x86_lane(builder, &operands[i], lane);
    results[lane] = tv_x86_on_general(builder, op, scalars, count);
  }
  return tv_x86_vector(builder, results, type.lanes);
}

tv_x86_value tv_x86_binary(tv_x86_builder *builder, tv_kernel_op op, tv_x86_value a, tv_x86_value b) {
  return tv_x86_arithmetic(builder, op, (tv_x86_value[]){a, b}, 2);
}

tv_x86_value tv_x86_with_constant(tv_x86_builder *builder, tv_kernel_op op, tv_x86_value a, uint64_t b) {
  return tv_x86_binary(builder, op, a,
                       (tv_x86_value){a.type, .bits = b & tv_low_bits(tv_elements[a.type.element].bits)});
}
