// The field is found by abstract interpretation of the instructions. One in the low byte of a loaded word is
// converted by the magic-number method: its bits become mantissa bits under an exponent that makes them count
// in ones, and a subtraction removes the leading one, with the sign and any zero point. Such fields share all
// but a mask and that subtraction:
//
//   f32((word >> 4 & 15 ^ 8) - 8)   =>   f32_bits((word & 0xff ^ 0x7f800088) & 0x490000f0) - (2^19 + 8)
//
// The others are shifted and converted. That takes other execution ports, and no further constants.
#include "compiler/codegen/math/bit_fields.h"

#include "compiler/codegen/math/formula.h"

enum { MOST_STEPS = 12, WORD_BITS = 32, MAGIC_BITS = 8, MANTISSA_BITS = 23, MOST_BIAS = 255 };

// The integer ((word >> shift) mod 2^width ^ flip) + bias.
typedef struct {
  tv_inst *word;
  int shift, width;
  int64_t flip, bias;
} bit_field;

// Reads `width` bits as an unsigned or a two's complement number.
static bit_field plain_field(tv_inst *word, int shift, int width, bool is_signed) {
  int64_t sign = is_signed ? INT64_C(1) << (width - 1) : 0;
  return (bit_field){word, shift, width, sign, -sign};
}

static bool is_plain(bit_field field) {
  return field.flip == -field.bias && (!field.flip || field.flip == INT64_C(1) << (field.width - 1));
}

static bool fits(bit_field field, int bits, bool is_signed) {
  int64_t least = is_signed ? -(INT64_C(1) << (bits - 1)) : 0;
  return field.bias >= least && field.bias + (INT64_C(1) << field.width) <= least + (INT64_C(1) << bits);
}

// Wraps to so many bits. These functions give a field with no word where the result has no such form.
static bit_field wrap(bit_field field, int bits, bool is_signed) {
  if (!field.word || fits(field, bits, is_signed))
    return field;
  return is_plain(field) && field.width >= bits ? plain_field(field.word, field.shift, bits, is_signed)
                                                : (bit_field){0};
}

static bit_field shift_right(bit_field field, int64_t count) {
  return field.word && is_plain(field) && count >= 0 && count < field.width
             ? plain_field(field.word, field.shift + (int)count, field.width - (int)count, field.flip)
             : (bit_field){0};
}

static bool has_constant(const tv_inst *inst, int operand, int64_t *out_constant) {
  if (inst->operand_count != 2 || inst->operands[operand]->op != TV_K_CONSTANT)
    return false;
  *out_constant = tv_decode_integer(inst->type.element, inst->operands[operand]->immediate);
  return true;
}

static bool has_word_type(const tv_inst *inst) {
  return tv_is_integer(inst->type.element) && format_of(inst)->bits <= WORD_BITS;
}

static bit_field describe(tv_inst *value, int steps);

// A shift to the left before it drops high bits.
static bit_field describe_shift(const tv_inst *shift, int64_t count, int steps) {
  tv_inst *source = shift->operands[0];
  const tv_inst *left = source->op == TV_K_BITCAST ? source->operands[0] : source;
  int64_t dropped;
  if (left->op != TV_K_SHL || !has_constant(left, 1, &dropped) || dropped < 0 || dropped > count ||
      count >= format_of(shift)->bits)
    return shift_right(describe(source, steps), count);
  bit_field kept = wrap(describe(left->operands[0], steps), format_of(shift)->bits - (int)dropped,
                        tv_is_signed(shift->type.element));
  return shift_right(kept, count - dropped);
}

// Before the result wraps to its type.
static bit_field describe_operation(const tv_inst *inst, int steps) {
  if (inst->op == TV_K_CONVERT || inst->op == TV_K_BITCAST)
    return has_word_type(inst->operands[0]) ? describe(inst->operands[0], steps) : (bit_field){0};
  int64_t constant;
  bool commutes = inst->op == TV_K_AND || inst->op == TV_K_XOR || inst->op == TV_K_ADD;
  int variable = commutes && has_constant(inst, 0, &constant);
  if ((!commutes && inst->op != TV_K_SHR && inst->op != TV_K_SUB) ||
      !has_constant(inst, 1 - variable, &constant))
    return (bit_field){0};
  if (inst->op == TV_K_SHR)
    return describe_shift(inst, constant, steps);
  bit_field field = describe(inst->operands[variable], steps);
  if (inst->op == TV_K_AND)
    return constant > 0 && !(constant & (constant + 1))
               ? wrap(field, __builtin_popcountll((uint64_t)constant), false)
               : (bit_field){0};
  if (inst->op == TV_K_XOR) {
    field.flip ^= constant;
    return !field.bias && constant >= 0 && !(constant >> field.width) ? field : (bit_field){0};
  }
  field.bias += inst->op == TV_K_ADD ? constant : -constant;
  return field;
}

// Any value is at least a field of itself.
static bit_field describe(tv_inst *value, int steps) {
  int bits = format_of(value)->bits;
  bool is_signed = tv_is_signed(value->type.element);
  bit_field field = steps ? wrap(describe_operation(value, steps - 1), bits, is_signed) : (bit_field){0};
  return field.word ? field : plain_field(value, 0, bits, is_signed);
}

// The field's flip, for all the fields of its width that the low bits of a word have.
static uint64_t flips_of_all(bit_field field, int bits) {
  uint64_t flips = 0;
  for (int place = field.shift % field.width; place + field.width <= bits; place += field.width)
    flips |= (uint64_t)field.flip << place;
  return flips;
}

// A field that is centred on zero is shifted to the top and back, which extends its sign.
static tv_inst *to_i32(tv_kernel_builder *builder, tv_inst *word, bit_field field) {
  int64_t sign = INT64_C(1) << (field.width - 1);
  bool is_centred = field.bias == -sign;
  field.flip ^= is_centred ? sign : 0;
  word = with_integer(builder, TV_K_XOR, word, flips_of_all(field, WORD_BITS));
  if (is_centred) {
    word = with_integer(builder, TV_K_SHL, word, (uint64_t)(WORD_BITS - field.width - field.shift));
    return with_integer(builder, TV_K_SHR, as_signed(builder, word), (uint64_t)(WORD_BITS - field.width));
  }
  word = with_integer(builder, TV_K_SHR, word, (uint64_t)field.shift);
  word = with_integer(builder, TV_K_AND, word, tv_low_bits(field.width));
  return with_integer(builder, TV_K_ADD, as_signed(builder, word), (uint64_t)field.bias);
}

static tv_inst *to_f32_by_magic_number(tv_kernel_builder *builder, tv_inst *word, bit_field field) {
  double leading = ldexp(1, MANTISSA_BITS - field.shift);
  if (format_of(field.word)->bits > MAGIC_BITS)
    word = with_integer(builder, TV_K_AND, word, tv_low_bits(MAGIC_BITS));
  word = with_integer(builder, TV_K_XOR, word,
                      tv_encode_real(TV_F32, INFINITY) | flips_of_all(field, MAGIC_BITS));
  word = with_integer(builder, TV_K_AND, word,
                      tv_encode_real(TV_F32, leading) | tv_low_bits(field.width) << field.shift);
  return with_real(builder, TV_K_SUB, tv_k_bitcast(builder, word, TV_F32), leading - (double)field.bias);
}

tv_inst *tv_emit_widen_bit_field(tv_kernel_builder *builder, tv_inst *value, tv_element to) {
  if (value->type.lanes == 1 || !has_word_type(value) || (to != TV_F32 && to != TV_I32))
    return NULL;
  bit_field field = describe(value, MOST_STEPS);
  if (field.width >= 8 || field.bias < -MOST_BIAS || field.bias > MOST_BIAS)
    return NULL;
  tv_inst *word = tv_k_convert(builder, as_unsigned(builder, field.word), TV_U32);
  if (to == TV_F32 && field.word->op == TV_K_LOAD && field.shift + field.width <= MAGIC_BITS)
    return to_f32_by_magic_number(builder, word, field);
  return tv_k_convert(builder, to_i32(builder, word, field), to);
}

static double magnitude_of(tv_inst *value, int steps);

// Wrapping to a signed type never raises a magnitude.
static double magnitude_of_operation(tv_inst *inst, int steps) {
  bool moves_lanes = inst->op == TV_K_SHUFFLE || inst->op == TV_K_VECTOR;
  bool is_signed = tv_is_signed(inst->type.element);
  if (!moves_lanes &&
      !(is_signed && (inst->op == TV_K_ADD || inst->op == TV_K_SUB || inst->op == TV_K_CONVERT)))
    return INFINITY;
  double bound = 0;
  for (int i = 0; i < inst->operand_count; i++) {
    double own = magnitude_of(inst->operands[i], steps);
    bound = moves_lanes ? fmax(bound, own) : bound + own;
  }
  return bound;
}

static double magnitude_of(tv_inst *value, int steps) {
  if (!has_word_type(value))
    return INFINITY;
  if (value->op == TV_K_CONSTANT)
    return fabs((double)tv_decode_integer(value->type.element, value->immediate));
  bit_field field = describe(value, MOST_STEPS);
  double own = fmax(fabs((double)field.bias), fabs((double)field.bias + ldexp(1, field.width) - 1));
  return steps ? fmin(own, magnitude_of_operation(value, steps - 1)) : own;
}

double tv_integer_magnitude(tv_inst *value) {
  enum { MOST_OPERATIONS = 4 };
  return magnitude_of(value, MOST_OPERATIONS);
}
