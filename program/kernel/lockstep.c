// Work-items that a branch has switched off are evaluated too, so every op must be harmless on any bits.
#include "program/kernel/lockstep.h"

#include "base/integers.h"

#include <math.h>
#include <string.h>

typedef struct {
  uint64_t *out;
  const uint64_t *a, *b, *c;
  int count;
} operation;

static uint64_t divide(tv_kernel_op op, tv_element element, uint64_t a, uint64_t b) {
  if (b == 0)
    return 0;
  if (!tv_is_signed(element))
    return op == TV_K_DIV ? a / b : a % b;
  int64_t x = tv_decode_integer(element, a), y = tv_decode_integer(element, b);
  if (y == -1)
    return op == TV_K_DIV ? -a : 0;
  return (uint64_t)(op == TV_K_DIV ? x / y : x % y);
}

// One loop for each op keeps the dispatch out of the loop.
#define FOR_EACH(expression)                                                                                 \
  for (int i = 0; i < count; i++)                                                                            \
    out[i] = (uint64_t)(expression)&mask;                                                                    \
  return true

static bool evaluate_integers(tv_kernel_op op, tv_element element, const operation *work) {
  uint64_t *out = work->out;
  const uint64_t *a = work->a, *b = work->b;
  int count = work->count, bits = tv_elements[element].bits;
  // Flipping the sign bit turns the signed order into the unsigned one.
  uint64_t mask = tv_low_bits(bits), sign = tv_is_signed(element) ? UINT64_C(1) << (bits - 1) : 0;
  switch (op) {
  case TV_K_ADD:
    FOR_EACH(a[i] + b[i]);
  case TV_K_SUB:
    FOR_EACH(a[i] - b[i]);
  case TV_K_MUL:
    FOR_EACH(a[i] * b[i]);
  case TV_K_DIV:
  case TV_K_REM:
    FOR_EACH(divide(op, element, a[i], b[i]));
  case TV_K_MIN:
    FOR_EACH((a[i] ^ sign) < (b[i] ^ sign) ? a[i] : b[i]);
  case TV_K_MAX:
    FOR_EACH((a[i] ^ sign) > (b[i] ^ sign) ? a[i] : b[i]);
  case TV_K_AND:
    FOR_EACH(a[i] & b[i]);
  case TV_K_OR:
    FOR_EACH(a[i] | b[i]);
  case TV_K_XOR:
    FOR_EACH(a[i] ^ b[i]);
  case TV_K_SHL:
    FOR_EACH(a[i] << (b[i] & 63));
  case TV_K_SHR:
    FOR_EACH(((a[i] ^ sign) >> (b[i] & 63)) - (sign >> (b[i] & 63)));
  case TV_K_POPCOUNT:
    FOR_EACH(__builtin_popcountll(a[i]));
  case TV_K_CLZ:
    FOR_EACH(a[i] ? __builtin_clzll(a[i]) - (64 - bits) : bits);
  case TV_K_EQ:
    FOR_EACH(a[i] == b[i]);
  case TV_K_NE:
    FOR_EACH(a[i] != b[i]);
  case TV_K_LT:
    FOR_EACH((a[i] ^ sign) < (b[i] ^ sign));
  case TV_K_LE:
    FOR_EACH((a[i] ^ sign) <= (b[i] ^ sign));
  default:
    return false;
  }
}

static bool evaluate_real(tv_kernel_op op, double a, double b, double c, double *out) {
  switch (op) {
  case TV_K_ADD:
  case TV_K_SUB:
    *out = op == TV_K_ADD ? a + b : a - b;
    return true;
  case TV_K_MUL:
  case TV_K_DIV:
    *out = op == TV_K_MUL ? a * b : a / b;
    return true;
  case TV_K_MIN:
  case TV_K_MAX:
    *out = (op == TV_K_MIN ? a < b : a > b) ? a : b;
    return true;
  case TV_K_NEG:
  case TV_K_ABS:
    *out = op == TV_K_NEG ? -a : fabs(a);
    return true;
  case TV_K_SQRT:
  case TV_K_FMA:
    *out = op == TV_K_SQRT ? sqrt(a) : fma(a, b, c);
    return true;
  case TV_K_FLOOR:
  case TV_K_CEIL:
    *out = op == TV_K_FLOOR ? floor(a) : ceil(a);
    return true;
  case TV_K_TRUNC:
  case TV_K_RINT:
    *out = op == TV_K_TRUNC ? trunc(a) : rint(a);
    return true;
  case TV_K_EQ:
  case TV_K_NE:
    *out = (a == b) == (op == TV_K_EQ);
    return true;
  case TV_K_LT:
  case TV_K_LE:
    *out = op == TV_K_LT ? a < b : a <= b;
    return true;
  case TV_K_CONVERT:
    *out = a;
    return true;
  default:
    return false;
  }
}

static bool evaluate_reals(tv_kernel_op op, tv_element from, tv_element to, const operation *work) {
  const uint64_t *a = work->a, *b = work->b, *c = work->c;
  for (int i = 0; i < work->count; i++) {
    double result;
    // Decoding is slow, and neighbours mostly have the same operands.
    if (i > 0 && a[i] == a[i - 1] && b[i] == b[i - 1] && c[i] == c[i - 1])
      work->out[i] = work->out[i - 1];
    else if (evaluate_real(op, tv_decode_real(from, a[i]), tv_decode_real(from, b[i]),
                           tv_decode_real(from, c[i]), &result))
      work->out[i] = tv_is_float(to) || fabs(result) < 0x1p63 ? tv_encode_real(to, result) : 0;
    else
      return false;
  }
  return true;
}

static void move_lanes(const tv_inst *inst, int width, uint64_t *const *values) {
  int first_lanes = inst->operands[0]->type.lanes;
  for (int lane = 0; lane < inst->type.lanes; lane++) {
    int pick = inst->op == TV_K_VECTOR ? 0 : inst->picks[lane];
    int operand = inst->op == TV_K_VECTOR ? lane : pick >= first_lanes;
    const uint64_t *from = values[inst->operands[operand]->id];
    memcpy(&values[inst->id][lane * width], &from[(pick < first_lanes ? pick : pick - first_lanes) * width],
           (size_t)width * sizeof *from);
  }
}

bool tv_evaluate_in_lockstep(const tv_inst *inst, int width, uint64_t *const *values) {
  uint64_t *out = values[inst->id], mask = tv_low_bits(tv_elements[inst->type.element].bits);
  int count = inst->type.lanes * width, last = inst->operand_count - 1;
  if (inst->op == TV_K_CONSTANT) {
    FOR_EACH(inst->immediate);
  }
  if (last < 0)
    return false;
  if (inst->op == TV_K_VECTOR || inst->op == TV_K_SHUFFLE) {
    move_lanes(inst, width, values);
    return true;
  }
  operation work = {out, values[inst->operands[0]->id], values[inst->operands[last > 0]->id],
                    values[inst->operands[last]->id], count};
  tv_element from = inst->operands[0]->type.element;
  if (inst->op == TV_K_SELECT) {
    FOR_EACH(work.a[i] ? work.b[i] : work.c[i]);
  }
  if (inst->op == TV_K_BITCAST) {
    FOR_EACH(work.a[i]);
  }
  if (tv_is_float(from) || tv_is_float(inst->type.element))
    return evaluate_reals(inst->op, from, inst->type.element, &work);
  if (inst->op == TV_K_CONVERT) {
    uint64_t sign = tv_is_signed(from) ? UINT64_C(1) << (tv_elements[from].bits - 1) : 0;
    FOR_EACH((work.a[i] ^ sign) - sign);
  }
  return evaluate_integers(inst->op, from, &work);
}
