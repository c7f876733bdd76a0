// One table gives each elementwise op's lowering for floats, integers and bools. Operands are first widened
// to a type that kernel IR computes in, and the result is rounded or wrapped back.
#include "compiler/codegen/math/elementwise.h"

#include "compiler/codegen/math/division.h"
#include "compiler/codegen/math/formula.h"
#include "compiler/codegen/math/math_functions.h"
#include "compiler/codegen/math/narrow_floats.h"
#include "compiler/rewrite/graph_builder.h"

#include <math.h>
#include <string.h>

enum { MAX_OPERANDS = 3 };

// An op on widened operands.
typedef struct {
  tv_kernel_builder *builder;
  const tv_node *node;
  int bits; // of the graph's element, which may be fewer than the operands have
  tv_inst *a, *b, *c;
} operation;

static tv_inst *first_operand(const operation *op) {
  return op->a;
}

static tv_inst *zero(const operation *op) {
  return tv_k_bits(op->builder, op->a->type.element, 0);
}

// Floats.

// IEEE's minimum and maximum pass a NaN on and put -0 below +0. The instructions give their second
// operand for a NaN or a tie, so with most constants one of them is enough.
static tv_inst *extreme_with_constant(tv_kernel_builder *builder, tv_kernel_op which, tv_inst *constant,
                                      tv_inst *x) {
  if (constant->op != TV_K_CONSTANT)
    return NULL;
  double value = tv_decode_real(constant->type.element, constant->immediate);
  if (isnan(value))
    return NULL;
  if (value != 0)
    return tv_k_binary(builder, which, constant, x);
  // Compilers may ignore the sign of zero in a minimum or maximum, so the sign is set afterwards.
  tv_inst *result = tv_k_binary(builder, which, real_like(builder, x, 0), x);
  if (which == TV_K_MAX && !signbit(value))
    return tv_k_unary(builder, TV_K_ABS, result);
  return add_sign_of(builder, result, which == TV_K_MIN && signbit(value) ? constant : x);
}

static tv_inst *extreme(tv_kernel_builder *builder, tv_kernel_op which, tv_inst *a, tv_inst *b) {
  if (!tv_is_float(a->type.element))
    return tv_k_binary(builder, which, a, b);
  tv_inst *result = extreme_with_constant(builder, which, a, b);
  if (result || (result = extreme_with_constant(builder, which, b, a)))
    return result;
  result = tv_k_binary(builder, which, b, a);
  // The two orders differ only for NaNs and zeros, and their bitwise OR is a NaN or -0.
  if (which == TV_K_MIN)
    return bitwise(builder, TV_K_OR, result, tv_k_binary(builder, which, a, b));
  tv_inst *sign_of_b = with_integer(builder, TV_K_OR, as_unsigned(builder, b), ~top_bit(b));
  return bitwise(builder, TV_K_AND, tv_k_select(builder, is_nan(builder, b), b, result), sign_of_b);
}

static tv_inst *minimum(const operation *op) {
  return extreme(op->builder, TV_K_MIN, op->a, op->b);
}

static tv_inst *maximum(const operation *op) {
  return extreme(op->builder, TV_K_MAX, op->a, op->b);
}

static tv_inst *clamp(const operation *op) {
  return extreme(op->builder, TV_K_MIN, extreme(op->builder, TV_K_MAX, op->b, op->a), op->c);
}

// For a narrow float the sum is rounded to odd, so that narrowing it is the only rounding that counts. The
// product is exact in f32, and TwoSum gives the sum's error.
static tv_inst *float_fma(const operation *op) {
  tv_kernel_builder *builder = op->builder;
  tv_inst *sum = tv_k_fma(builder, op->a, op->b, op->c);
  if (op->bits == format_of(sum)->bits)
    return sum;
  tv_inst *product = tv_k_binary(builder, TV_K_MUL, op->a, op->b);
  tv_inst *kept_of_c = tv_k_binary(builder, TV_K_SUB, sum, product);
  tv_inst *kept_of_product = tv_k_binary(builder, TV_K_SUB, sum, kept_of_c);
  tv_inst *error = tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_SUB, product, kept_of_product),
                               tv_k_binary(builder, TV_K_SUB, op->c, kept_of_c));
  tv_inst *bits = as_signed(builder, sum);
  tv_inst *signs = tv_k_binary(builder, TV_K_XOR, bits, as_signed(builder, error));
  tv_inst *truncated =
      tv_k_binary(builder, TV_K_ADD, bits, with_integer(builder, TV_K_SHR, signs, format_of(sum)->bits - 1));
  tv_inst *odd = tv_k_bitcast(builder, with_integer(builder, TV_K_OR, truncated, 1), sum->type.element);
  tv_inst *is_inexact =
      tv_k_binary(builder, TV_K_LT, real_like(builder, sum, 0), tv_k_unary(builder, TV_K_ABS, error));
  return tv_k_select(builder, is_inexact, odd, sum);
}

static tv_inst *float_atan2(const operation *op) {
  return tv_emit_atan2(op->builder, op->a, op->b);
}

// The graph does not fold narrow floats, so the exponent in their gradient is arithmetic on splats.
static bool is_made_of_splats(const tv_value *value, int depth) {
  uint64_t bits;
  if (tv_is_splat(value, &bits))
    return true;
  const tv_node *node = value->node;
  if (!node || depth == 0 ||
      (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE && node->op != TV_OP_VIEW &&
       !tv_is_reshape(node->op)))
    return false;
  for (int i = 0; i < node->operands.count; i++)
    if (!is_made_of_splats(tv_operand(node, i), depth - 1))
      return false;
  return true;
}

static tv_inst *float_power(const operation *op) {
  enum { SEARCH_DEPTH = 6 };
  return tv_emit_power(op->builder, op->a, op->b, is_made_of_splats(tv_operand(op->node, 1), SEARCH_DEPTH));
}

static tv_inst *float_remainder(const operation *op) {
  return tv_emit_float_remainder(op->builder, op->a, op->b);
}

static tv_inst *is_finite(tv_kernel_builder *builder, tv_inst *x) {
  return with_real(builder, TV_K_LT, tv_k_unary(builder, TV_K_ABS, x), INFINITY);
}

// The comparison reads a subnormal as zero. A matmul ends in an FMA, which has flushed it already.
static tv_inst *float_canonicalize(const operation *op) {
  bool is_flushed = tv_defined_by(tv_operand(op->node, 0), TV_OP_MATMUL);
  return with_canonical_nan(op->builder, op->a, is_flushed ? op->a : flushed(op->builder, op->a));
}

static tv_inst *float_sign(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *has_size =
      tv_k_binary(builder, TV_K_LT, real_like(builder, x, 0), tv_k_unary(builder, TV_K_ABS, x));
  return tv_k_select(builder, has_size, add_sign_of(builder, real_like(builder, x, 1), x), x);
}

// Adding a whole half would carry the number just below a half up to one.
static tv_inst *round_away_from_zero(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *almost_half = tv_k_bits(builder, x->type.element, tv_encode_real(x->type.element, 0.5) - 1);
  tv_inst *pushed = tv_k_binary(builder, TV_K_ADD, x, add_sign_of(builder, almost_half, x));
  return tv_k_unary(builder, TV_K_TRUNC, pushed);
}

// Logic keeps masks in the width that their comparisons gave them.
static tv_inst *compare_masks(tv_kernel_builder *builder, tv_kernel_op instruction, tv_inst *a, tv_inst *b) {
  tv_kernel_op logic = instruction == TV_K_LT ? TV_K_AND : instruction == TV_K_LE ? TV_K_OR : TV_K_XOR;
  return tv_k_binary(builder, logic, instruction == TV_K_NE ? a : tv_k_not(builder, a), b);
}

static tv_inst *compare(const operation *op) {
  static const struct {
    const char *direction;
    tv_kernel_op instruction;
    bool is_swapped;
  } comparisons[] = {
      {"EQ", TV_K_EQ, false}, {"NE", TV_K_NE, false}, {"LT", TV_K_LT, false},
      {"LE", TV_K_LE, false}, {"GT", TV_K_LT, true},  {"GE", TV_K_LE, true},
  };
  tv_inst *a = op->a, *b = op->b;
  if (tv_is_float(a->type.element) &&
      strcmp(tv_node_string(op->node, TV_ATTR_COMPARE_TYPE), "TOTALORDER") == 0) {
    a = total_order_key(op->builder, a);
    b = total_order_key(op->builder, b);
  }
  const char *direction = tv_node_string(op->node, TV_ATTR_COMPARISON_DIRECTION);
  int row = 0;
  while (row < TV_COUNT_OF(comparisons) && strcmp(direction, comparisons[row].direction) != 0)
    row++;
  TV_CHECK(op->builder->arena, row < TV_COUNT_OF(comparisons));
  bool is_swapped = comparisons[row].is_swapped;
  tv_kernel_op instruction = comparisons[row].instruction;
  return (a->type.element == TV_BOOL ? compare_masks : tv_k_binary)(op->builder, instruction,
                                                                    is_swapped ? b : a, is_swapped ? a : b);
}

// Integers.

static tv_inst *integer_negate(tv_kernel_builder *builder, tv_inst *x) {
  return tv_k_binary(builder, TV_K_SUB, integer_like(builder, x, 0), x);
}

static tv_inst *integer_abs(tv_kernel_builder *builder, tv_inst *x) {
  return tv_is_signed(x->type.element) ? tv_k_binary(builder, TV_K_MAX, x, integer_negate(builder, x)) : x;
}

static tv_inst *integer_sign(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *capped = with_integer(builder, TV_K_MIN, x, 1);
  return tv_is_signed(x->type.element) ? with_integer(builder, TV_K_MAX, capped, UINT64_MAX) : capped;
}

// One takes the place of the divisors that may trap, 0 and -1. No test waits for the dividend.
static tv_inst *divide_safely(const operation *op, tv_kernel_op instruction, tv_inst *if_by_zero) {
  tv_kernel_builder *builder = op->builder;
  tv_inst *is_by_zero = with_integer(builder, TV_K_EQ, op->b, 0);
  tv_inst *negates = tv_is_signed(op->b->type.element) ? with_integer(builder, TV_K_EQ, op->b, UINT64_MAX)
                                                       : tv_k_bits(builder, TV_BOOL, false);
  tv_inst *may_trap = tv_k_binary(builder, TV_K_OR, is_by_zero, negates);
  tv_inst *divisor = tv_k_select(builder, may_trap, integer_like(builder, op->b, 1), op->b);
  tv_inst *result = tv_emit_integer_division(builder, instruction, op->a, divisor);
  if (instruction == TV_K_REM)
    return tv_k_select(builder, is_by_zero, if_by_zero, result);
  return tv_k_select(builder, may_trap,
                     tv_k_select(builder, negates, integer_negate(builder, op->a), if_by_zero), result);
}

static tv_inst *integer_divide(const operation *op) {
  return divide_safely(op, TV_K_DIV, integer_like(op->builder, op->a, UINT64_MAX));
}

static tv_inst *integer_remainder(const operation *op) {
  return divide_safely(op, TV_K_REM, op->a);
}

// By squaring; a constant exponent leaves only the steps that it needs. A negative power is zero unless
// the base is 1 or -1, and for those the exponent's low bit already gives the answer.
static tv_inst *integer_power(const operation *op) {
  tv_kernel_builder *builder = op->builder;
  bool is_signed = tv_is_signed(op->a->type.element);
  tv_inst *result = integer_like(builder, op->a, 1);
  tv_inst *square = op->a;
  for (int bit = 0; bit < op->bits - is_signed; bit++) {
    tv_inst *is_set =
        tv_k_convert(builder, with_integer(builder, TV_K_AND, op->b, UINT64_C(1) << bit), TV_BOOL);
    result = tv_k_select(builder, is_set, tv_k_binary(builder, TV_K_MUL, result, square), result);
    square = tv_k_binary(builder, TV_K_MUL, square, square);
  }
  if (!is_signed)
    return result;
  tv_inst *is_fraction = with_integer(builder, TV_K_NE, integer_abs(builder, op->a), 1);
  tv_inst *vanishes = tv_k_binary(builder, TV_K_AND, is_fraction, with_integer(builder, TV_K_LT, op->b, 0));
  return tv_k_select(builder, vanishes, zero(op), result);
}

// Whether a mask keeps the count below the width.
static bool has_masked_count(const operation *op) {
  const tv_inst *count = op->b->op == TV_K_BITCAST ? op->b->operands[0] : op->b;
  return count->op == TV_K_AND && count->operands[1]->op == TV_K_CONSTANT &&
         count->operands[1]->immediate < (uint64_t)op->bits;
}

static tv_inst *shift_in_zeros(const operation *op, tv_kernel_op instruction) {
  if (has_masked_count(op))
    return tv_k_binary(op->builder, instruction, op->a, op->b);
  tv_inst *is_in_range = with_integer(op->builder, TV_K_LT, op->b, op->bits);
  return tv_k_select(op->builder, is_in_range, tv_k_binary(op->builder, instruction, op->a, op->b), zero(op));
}

static tv_inst *shift_left(const operation *op) {
  return shift_in_zeros(op, TV_K_SHL);
}

static tv_inst *shift_right_logical(const operation *op) {
  return shift_in_zeros(op, TV_K_SHR);
}

static tv_inst *shift_right_arithmetic(const operation *op) {
  if (has_masked_count(op))
    return tv_k_binary(op->builder, TV_K_SHR, op->a, op->b);
  tv_inst *count = with_integer(op->builder, TV_K_MIN, as_unsigned(op->builder, op->b), op->bits - 1);
  return tv_k_binary(op->builder, TV_K_SHR, op->a, as_signed(op->builder, count));
}

static tv_inst *count_leading_zeros(const operation *op) {
  tv_inst *count = tv_k_unary(op->builder, TV_K_CLZ, op->a);
  return with_integer(op->builder, TV_K_SUB, count, format_of(op->a)->bits - op->bits);
}

// The table.

// At most one of these is set. TV_K_CONSTANT, being zero, stands for no instruction.
typedef struct {
  tv_kernel_op instruction;
  tv_inst *(*unary)(tv_kernel_builder *builder, tv_inst *x);
  tv_inst *(*general)(const operation *op);
} lowering;

typedef enum { AS_DECLARED, AS_UNSIGNED, AS_SIGNED } integer_reading;

typedef struct {
  lowering floats, integers;
  lowering bools; // without one, they are computed as the integers 0 and 1
  integer_reading reading;
  int float_cost, integer_cost; // instructions beyond the first
} rule;

enum { ANGLE_COST = 40 };

static const rule rules[TV_OP_COUNT] = {
    [TV_OP_ABS] = {.floats = {.instruction = TV_K_ABS}, .integers = {.unary = integer_abs}},
    [TV_OP_ADD] = {.floats = {.instruction = TV_K_ADD},
                   .integers = {.instruction = TV_K_ADD},
                   .bools = {.instruction = TV_K_OR}},
    [TV_OP_AND] = {.integers = {.instruction = TV_K_AND}, .bools = {.instruction = TV_K_AND}},
    [TV_OP_ATAN2] = {.floats = {.general = float_atan2}, .float_cost = 28},
    [TV_OP_CANONICALIZE] = {.floats = {.general = float_canonicalize}, .float_cost = 3},
    [TV_OP_CBRT] = {.floats = {.unary = tv_emit_cbrt}, .float_cost = 36},
    [TV_OP_CEIL] = {.floats = {.instruction = TV_K_CEIL}},
    [TV_OP_CLAMP] = {.floats = {.general = clamp}, .integers = {.general = clamp}, .float_cost = 3},
    [TV_OP_COMPARE] = {.floats = {.general = compare},
                       .integers = {.general = compare},
                       .bools = {.general = compare}},
    [TV_OP_COSINE] = {.floats = {.unary = tv_emit_cos}, .float_cost = ANGLE_COST},
    [TV_OP_COUNT_LEADING_ZEROS] = {.integers = {.general = count_leading_zeros}, .reading = AS_UNSIGNED},
    [TV_OP_DIVIDE] = {.floats = {.instruction = TV_K_DIV},
                      .integers = {.general = integer_divide},
                      .float_cost = 3,
                      .integer_cost = 10},
    [TV_OP_ERF] = {.floats = {.unary = tv_emit_erf}, .float_cost = 27},
    [TV_OP_EXP2] = {.floats = {.unary = tv_emit_exp2}, .float_cost = 20},
    [TV_OP_EXPONENTIAL] = {.floats = {.unary = tv_emit_exp}, .float_cost = 14},
    [TV_OP_EXPONENTIAL_MINUS_ONE] = {.floats = {.unary = tv_emit_expm1}, .float_cost = 17},
    [TV_OP_FLOOR] = {.floats = {.instruction = TV_K_FLOOR}},
    [TV_OP_FMA] = {.floats = {.general = float_fma}},
    [TV_OP_IMAG] = {.floats = {.general = zero}},
    [TV_OP_IS_FINITE] = {.floats = {.unary = is_finite}, .float_cost = 1},
    [TV_OP_LOG] = {.floats = {.unary = tv_emit_log}, .float_cost = 22},
    [TV_OP_LOG2] = {.floats = {.unary = tv_emit_log2}, .float_cost = 32},
    [TV_OP_LOG_PLUS_ONE] = {.floats = {.unary = tv_emit_log1p}, .float_cost = 31},
    [TV_OP_LOGISTIC] = {.floats = {.unary = tv_emit_logistic}, .float_cost = 18},
    [TV_OP_MAXIMUM] = {.floats = {.general = maximum},
                       .integers = {.instruction = TV_K_MAX},
                       .bools = {.instruction = TV_K_OR},
                       .float_cost = 2},
    [TV_OP_MINIMUM] = {.floats = {.general = minimum},
                       .integers = {.instruction = TV_K_MIN},
                       .bools = {.instruction = TV_K_AND},
                       .float_cost = 1},
    [TV_OP_MULTIPLY] = {.floats = {.instruction = TV_K_MUL},
                        .integers = {.instruction = TV_K_MUL},
                        .bools = {.instruction = TV_K_AND}},
    [TV_OP_NEGATE] = {.floats = {.instruction = TV_K_NEG}, .integers = {.unary = integer_negate}},
    [TV_OP_NOT] = {.integers = {.unary = tv_k_not}, .bools = {.unary = tv_k_not}},
    [TV_OP_OR] = {.integers = {.instruction = TV_K_OR}, .bools = {.instruction = TV_K_OR}},
    [TV_OP_POPCNT] = {.integers = {.instruction = TV_K_POPCOUNT}, .reading = AS_UNSIGNED},
    [TV_OP_POWER] = {.floats = {.general = float_power},
                     .integers = {.general = integer_power},
                     .float_cost = 80,
                     .integer_cost = 160},
    [TV_OP_REAL] = {.floats = {.general = first_operand}},
    [TV_OP_REMAINDER] = {.floats = {.general = float_remainder},
                         .integers = {.general = integer_remainder},
                         .float_cost = 24,
                         .integer_cost = 10},
    [TV_OP_ROUND_NEAREST_AFZ] = {.floats = {.unary = round_away_from_zero}, .float_cost = 3},
    [TV_OP_ROUND_NEAREST_EVEN] = {.floats = {.instruction = TV_K_RINT}},
    [TV_OP_RSQRT] = {.floats = {.unary = tv_emit_rsqrt}, .float_cost = 7},
    [TV_OP_SHIFT_LEFT] = {.integers = {.general = shift_left}, .reading = AS_UNSIGNED},
    [TV_OP_SHIFT_RIGHT_ARITHMETIC] = {.integers = {.general = shift_right_arithmetic}, .reading = AS_SIGNED},
    [TV_OP_SHIFT_RIGHT_LOGICAL] = {.integers = {.general = shift_right_logical}, .reading = AS_UNSIGNED},
    [TV_OP_SIGN] = {.floats = {.unary = float_sign}, .integers = {.unary = integer_sign}, .float_cost = 4},
    [TV_OP_SINE] = {.floats = {.unary = tv_emit_sin}, .float_cost = ANGLE_COST},
    [TV_OP_SQRT] = {.floats = {.instruction = TV_K_SQRT}, .float_cost = 3},
    [TV_OP_SUBTRACT] = {.floats = {.instruction = TV_K_SUB}, .integers = {.instruction = TV_K_SUB}},
    [TV_OP_TAN] = {.floats = {.unary = tv_emit_tan}, .float_cost = ANGLE_COST},
    [TV_OP_TANH] = {.floats = {.unary = tv_emit_tanh}, .float_cost = 22},
    [TV_OP_XOR] = {.integers = {.instruction = TV_K_XOR}, .bools = {.instruction = TV_K_XOR}},
};

static bool is_defined(const lowering *how) {
  return how->instruction != TV_K_CONSTANT || how->unary || how->general;
}

static tv_inst *apply(const lowering *how, const operation *op) {
  if (how->unary)
    return how->unary(op->builder, op->a);
  if (how->general)
    return how->general(op);
  return op->b ? tv_k_binary(op->builder, how->instruction, op->a, op->b)
               : tv_k_unary(op->builder, how->instruction, op->a);
}

static const lowering *lowering_for(const rule *row, tv_element element) {
  if (tv_is_float(element))
    return &row->floats;
  return element == TV_BOOL && is_defined(&row->bools) ? &row->bools : &row->integers;
}

// The type in which the lowering of `element` computes.
static tv_element working_element(const rule *row, tv_element element) {
  if (tv_is_narrow_float(element))
    return TV_F32;
  if (lowering_for(row, element) != &row->integers)
    return element;
  return tv_integer_element(8 * tv_elements[element].bytes, tv_is_signed(element));
}

static tv_inst *emit_by_rule(tv_kernel_builder *builder, const tv_node *node, tv_inst *const *operands) {
  const rule *row = &rules[node->op];
  tv_element declared = tv_operand(node, 0)->type->element;
  if (tv_is_complex(declared) || !is_defined(lowering_for(row, declared)))
    tv_arena_escape(builder->arena,
                    tv_node_error(node, TV_UNIMPLEMENTED, "is not supported for %s; write it with other ops",
                                  tv_elements[declared].name));
  TV_CHECK(builder->arena, node->operands.count <= MAX_OPERANDS);

  tv_element element = declared;
  if (tv_is_integer(declared) && row->reading != AS_DECLARED)
    element = tv_integer_element(tv_elements[declared].bits, row->reading == AS_SIGNED);
  tv_element working = working_element(row, element);
  tv_inst *widened[MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operands.count; i++) {
    tv_inst *operand = tv_k_bitcast(builder, operands[i], tv_carrier_element(element));
    widened[i] = tv_emit_convert(builder, operand, element, working);
  }
  operation op = {builder, node, tv_elements[element].bits, widened[0], widened[1], widened[2]};
  tv_inst *result = apply(lowering_for(row, element), &op);
  if (result->type.element == TV_BOOL)
    return result;
  return tv_k_bitcast(builder, tv_emit_convert(builder, result, working, element),
                      tv_carrier_element(declared));
}

static tv_inst *reduce_precision(tv_kernel_builder *builder, const tv_node *node, tv_inst *value) {
  tv_element element = tv_result(node, 0)->type->element;
  int64_t exponent_bits = tv_node_integer(node, TV_ATTR_EXPONENT_BITS);
  int64_t mantissa_bits = tv_node_integer(node, TV_ATTR_MANTISSA_BITS);
  TV_CHECK(builder->arena, exponent_bits >= 1 && mantissa_bits >= 0);
  tv_element working = tv_elements[element].specials == TV_SPECIALS_IEEE ? element : TV_F32;
  if (exponent_bits >= tv_elements[element].exponent_bits)
    exponent_bits = tv_elements[working].exponent_bits;
  value = tv_emit_convert(builder, value, element, working);
  value = tv_emit_reduce_precision(builder, value, working, exponent_bits, mantissa_bits);
  return tv_emit_convert(builder, value, working, element);
}

tv_inst *tv_emit_elementwise(tv_kernel_builder *builder, const tv_node *node, tv_inst *const *operands) {
  tv_element result = tv_result(node, 0)->type->element;
  switch (node->op) {
  case TV_OP_BITCAST_CONVERT:
    return tv_k_bitcast(builder, operands[0], tv_carrier_element(result));
  case TV_OP_CONVERT:
    return tv_emit_convert(builder, operands[0], tv_operand(node, 0)->type->element, result);
  case TV_OP_COPY:
    return operands[0];
  case TV_OP_REDUCE_PRECISION:
    return reduce_precision(builder, node, operands[0]);
  case TV_OP_SELECT:
    return tv_k_select(builder, operands[0], operands[1], operands[2]);
  default:
    return emit_by_rule(builder, node, operands);
  }
}

// Of going between the carrier and the working type, one way.
static int carrier_cost(tv_element element) {
  if (tv_is_narrow_float(element))
    return element == TV_BF16 ? 4 : 14;
  return tv_carrier_element(element) != element;
}

int tv_elementwise_cost(const tv_node *node) {
  if (node->op == TV_OP_BITCAST_CONVERT || node->op == TV_OP_SELECT)
    return node->op == TV_OP_SELECT;
  tv_element element = tv_operand(node, 0)->type->element;
  int beyond_first = tv_is_float(element) ? rules[node->op].float_cost : rules[node->op].integer_cost;
  if (node->op == TV_OP_REDUCE_PRECISION)
    beyond_first = 12;
  return 1 + beyond_first + node->operands.count * carrier_cost(element) +
         carrier_cost(tv_result(node, 0)->type->element);
}
