// Spells each pure instruction so that it means the same on scalars and vectors, whose rules differ in OpenCL
// C.
#include "opencl/expression.h"

#include "base/integers.h"
#include "opencl/source.h"

#include <inttypes.h>
#include <stdio.h>

typedef tv_opencl_word word;

static word format_word(const char *format, ...) TV_PRINTF(1, 2);

static word format_word(const char *format, ...) {
  word result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  return result;
}

static int padded(int lanes) {
  return (int)tv_round_up_to_power_of_two(lanes);
}

static int held_bits(tv_element element) {
  return element == TV_BOOL ? 32 : tv_elements[element].bits;
}

static bool is_held_as_float(tv_element element) {
  return element == TV_F32 || element == TV_F64;
}

static word named_type(tv_element element, int lanes, bool is_signed) {
  int bits = held_bits(element);
  const char *integer = bits == 8 ? "char" : bits == 16 ? "short" : bits == 32 ? "int" : "long";
  word scalar = is_held_as_float(element) ? format_word("%s", bits == 32 ? "float" : "double")
                                          : format_word("%s%s", is_signed ? "" : "u", integer);
  return lanes == 1 ? scalar : format_word("%s%d", scalar.text, padded(lanes));
}

word tv_opencl_type(tv_element element, int lanes) {
  return named_type(element, lanes, false);
}

static word type_of(const tv_inst *inst) {
  return tv_opencl_type(inst->type.element, inst->type.lanes);
}

word tv_opencl_number(const tv_inst *inst) {
  if (!tv_is_signed(inst->type.element))
    return format_word("v%d", inst->id);
  return format_word("as_%s(v%d)", named_type(inst->type.element, inst->type.lanes, true).text, inst->id);
}

static word swizzle(const tv_inst *inst, const int *picks, int count) {
  if (inst->type.lanes == 1)
    return format_word("(%s)(v%d)", tv_opencl_type(inst->type.element, count).text, inst->id);
  char digits[TV_OPENCL_MAX_LANES + 1] = {0};
  for (int lane = 0; lane < count; lane++)
    digits[lane] = "0123456789abcdef"[picks[lane]];
  return format_word("v%d.s%s", inst->id, digits);
}

// A lane beyond the real ones repeats the first, so the result holds no stray value.
word tv_opencl_lanes(const tv_inst *inst, int first, int count) {
  if (first == 0 && count == inst->type.lanes)
    return format_word("v%d", inst->id);
  int picks[TV_OPENCL_MAX_LANES];
  for (int lane = 0; lane < count; lane++)
    picks[lane] = first + lane < inst->type.lanes ? first + lane : 0;
  return swizzle(inst, picks, count);
}

static void print_constant(tv_text *text, const tv_inst *inst) {
  tv_element element = inst->type.element;
  uint64_t bits = element == TV_BOOL && inst->immediate ? UINT32_MAX : inst->immediate;
  word literal = format_word("0x%" PRIx64 "%s", bits, held_bits(element) == 64 ? "ul" : "u");
  tv_text_printf(text, is_held_as_float(element) ? "(%s)(as_%s(%s))" : "(%s)((%s)%s)", type_of(inst).text,
                 tv_opencl_type(element, 1).text, literal.text);
}

static void print_vector(tv_text *text, const tv_inst *inst) {
  tv_text_printf(text, "(%s)(", type_of(inst).text);
  for (int lane = 0; lane < padded(inst->type.lanes); lane++)
    tv_text_printf(text, "%sv%d", lane ? ", " : "", inst->operands[lane < inst->type.lanes ? lane : 0]->id);
  tv_text_printf(text, ")");
}

static void print_shuffle(tv_text *text, const tv_inst *inst) {
  int lanes = padded(inst->type.lanes);
  int picks[TV_OPENCL_MAX_LANES] = {0};
  for (int lane = 0; lane < lanes; lane++)
    picks[lane] = inst->picks[lane < inst->type.lanes ? lane : 0];
  if (inst->operand_count == 1) {
    tv_text_printf(text, "%s", swizzle(inst->operands[0], picks, lanes).text);
    return;
  }
  int width = inst->operands[0]->type.lanes;
  tv_text_printf(text, "(%s)(", type_of(inst).text);
  for (int lane = 0; lane < lanes; lane++)
    tv_text_printf(text, "%s%s", lane ? ", " : "",
                   tv_opencl_lanes(inst->operands[picks[lane] / width], picks[lane] % width, 1).text);
  tv_text_printf(text, ")");
}

// Drivers compute each width in a different way, so every lane count goes through one width, and a value
// always gets the same bits. Angles go singly: in PoCL 3.1, a large one spoils its small neighbours.
static int math_lanes(const tv_target *target, const tv_inst *inst) {
  if (inst->op == TV_K_SIN || inst->op == TV_K_COS || inst->op == TV_K_TAN)
    return 1;
  return (int)tv_max(1, target->hardware.vector_bytes / tv_elements[inst->type.element].bytes);
}

static void print_math(tv_text *text, const tv_target *target, const tv_inst *inst, const char *function) {
  int width = math_lanes(target, inst);
  int lanes = padded(inst->type.lanes);
  tv_text_printf(text, "(%s)(", type_of(inst).text);
  for (int first = 0; first < lanes; first += width) {
    tv_text_printf(text, "%s%s(", first ? ", " : "", function);
    for (int i = 0; i < inst->operand_count; i++)
      tv_text_printf(text, "%s%s", i ? ", " : "", tv_opencl_lanes(inst->operands[i], first, width).text);
    tv_text_printf(text, ")");
  }
  if (lanes < width)
    tv_text_printf(text, ".s%.*s", lanes, "01234567");
  tv_text_printf(text, ")");
}

static void print_call(tv_text *text, const tv_inst *inst, const char *function) {
  tv_text_printf(text, "%s(", function);
  for (int i = 0; i < inst->operand_count; i++)
    tv_text_printf(text, "%sv%d", i ? ", " : "", inst->operands[i]->id);
  tv_text_printf(text, ")");
}

// Narrow scalars would be promoted to int, which may overflow.
static void print_operator(tv_text *text, const tv_inst *inst, const char *symbol) {
  bool is_promoted = inst->type.lanes == 1 && held_bits(inst->type.element) < 32;
  tv_text_printf(text, "%sv%d %s v%d", is_promoted ? "(uint)" : "", inst->operands[0]->id, symbol,
                 inst->operands[1]->id);
}

// For the operators that care about the sign. A spare lane could hold a zero divisor.
static void print_signed_operator(tv_text *text, const tv_inst *inst, const char *symbol) {
  int lanes = inst->type.lanes;
  word type = named_type(inst->type.element, lanes, tv_is_signed(inst->type.element));
  tv_text_printf(text, "as_%s((%s)(as_%s(%s) %s as_%s(%s)))", type_of(inst).text, type.text, type.text,
                 tv_opencl_lanes(inst->operands[0], 0, padded(lanes)).text, symbol, type.text,
                 tv_opencl_lanes(inst->operands[1], 0, padded(lanes)).text);
}

static void print_comparison(tv_text *text, const tv_inst *inst, const char *symbol) {
  word a = tv_opencl_number(inst->operands[0]);
  word b = tv_opencl_number(inst->operands[1]);
  if (inst->type.lanes == 1)
    tv_text_printf(text, "-(%s %s %s)", a.text, symbol, b.text);
  else
    tv_text_printf(text, "as_%s(CONVERT(int%d, %s %s %s))", type_of(inst).text, padded(inst->type.lanes),
                   a.text, symbol, b.text);
}

static void print_extreme(tv_text *text, const tv_inst *inst, const char *symbol) {
  const tv_inst *a = inst->operands[0];
  const tv_inst *b = inst->operands[1];
  tv_text_printf(text, "%s %s %s ? v%d : v%d", tv_opencl_number(a).text, symbol, tv_opencl_number(b).text,
                 a->id, b->id);
}

// A vector condition must be as wide as the values.
static void print_select(tv_text *text, const tv_inst *inst) {
  int lanes = inst->type.lanes;
  word mask = named_type(tv_integer_element(held_bits(inst->type.element), true), lanes, true);
  if (lanes == 1)
    tv_text_printf(text, "v%d", inst->operands[0]->id);
  else
    tv_text_printf(text, "CONVERT(%s, as_int%d(v%d))", mask.text, padded(lanes), inst->operands[0]->id);
  tv_text_printf(text, " ? v%d : v%d", inst->operands[1]->id, inst->operands[2]->id);
}

static void print_convert(tv_text *text, const tv_inst *inst) {
  const tv_inst *from = inst->operands[0];
  word value = from->type.element == TV_BOOL ? format_word("v%d & 1u", from->id) : tv_opencl_number(from);
  bool is_to_signed = tv_is_float(from->type.element) && tv_is_signed(inst->type.element);
  tv_text_printf(text, inst->type.lanes == 1 ? "as_%s((%s)(%s))" : "as_%s(CONVERT(%s, %s))",
                 type_of(inst).text, named_type(inst->type.element, inst->type.lanes, is_to_signed).text,
                 value.text);
}

// The ops that differ only in their operator or function.
static const struct {
  void (*print)(tv_text *text, const tv_inst *inst, const char *spelling);
  const char *spelling;
} plain_ops[TV_K_COUNT] = {
    [TV_K_ADD] = {print_operator, "+"},
    [TV_K_SUB] = {print_operator, "-"},
    [TV_K_MUL] = {print_operator, "*"},
    [TV_K_DIV] = {print_signed_operator, "/"},
    [TV_K_REM] = {print_signed_operator, "%"},
    [TV_K_MIN] = {print_extreme, "<"},
    [TV_K_MAX] = {print_extreme, ">"},
    [TV_K_AND] = {print_operator, "&"},
    [TV_K_OR] = {print_operator, "|"},
    [TV_K_XOR] = {print_operator, "^"},
    [TV_K_SHL] = {print_operator, "<<"},
    [TV_K_SHR] = {print_signed_operator, ">>"},
    [TV_K_POPCOUNT] = {print_call, "popcount"},
    [TV_K_CLZ] = {print_call, "clz"},
    [TV_K_NEG] = {print_call, "-"},
    [TV_K_ABS] = {print_call, "fabs"},
    [TV_K_SQRT] = {print_call, "sqrt"},
    [TV_K_FLOOR] = {print_call, "floor"},
    [TV_K_CEIL] = {print_call, "ceil"},
    [TV_K_TRUNC] = {print_call, "trunc"},
    [TV_K_RINT] = {print_call, "rint"},
    [TV_K_FMA] = {print_call, "fma"},
    [TV_K_EQ] = {print_comparison, "=="},
    [TV_K_NE] = {print_comparison, "!="},
    [TV_K_LT] = {print_comparison, "<"},
    [TV_K_LE] = {print_comparison, "<="},
};

void tv_opencl_print_expression(tv_text *text, const tv_target *target, const tv_inst *inst) {
  if (tv_kernel_ops[inst->op].op_class == TV_K_CLASS_MATH)
    print_math(text, target, inst, tv_kernel_ops[inst->op].name);
  else if (plain_ops[inst->op].print)
    plain_ops[inst->op].print(text, inst, plain_ops[inst->op].spelling);
  else if (inst->op == TV_K_CONSTANT)
    print_constant(text, inst);
  else if (inst->op == TV_K_TASK)
    tv_text_printf(text, "task");
  else if (inst->op == TV_K_WORK_ITEM)
    tv_text_printf(text, "get_local_id(0)");
  else if (inst->op == TV_K_SELECT)
    print_select(text, inst);
  else if (inst->op == TV_K_CONVERT)
    print_convert(text, inst);
  else if (inst->op == TV_K_BITCAST || inst->op == TV_K_PACK)
    print_call(text, inst, format_word("as_%s", type_of(inst).text).text);
  else if (inst->op == TV_K_VECTOR)
    print_vector(text, inst);
  else if (inst->op == TV_K_SHUFFLE)
    print_shuffle(text, inst);
  else
    TV_CHECK(text->arena, !"an instruction that OpenCL C can express");
}
