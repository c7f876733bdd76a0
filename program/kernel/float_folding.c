#include "program/kernel/float_folding.h"

#include <float.h>
#include <math.h>

static double flush(tv_element element, double x) {
  return fabs(x) < (element == TV_F32 ? FLT_MIN : DBL_MIN) ? copysign(0, x) : x;
}

static tv_inst *fold_comparison(tv_kernel_builder *builder, tv_kernel_op op, double a, double b) {
  bool holds = op == TV_K_NE ? a != b : (op != TV_K_LT && a == b) || (op != TV_K_EQ && a < b);
  return tv_k_bits(builder, TV_BOOL, holds);
}

// The operands are exact in f64, and rounding twice changes no result of these ops in f32.
tv_inst *tv_fold_floats(tv_kernel_builder *builder, tv_kernel_op op, tv_element element,
                        tv_inst *const *operands, int count) {
  tv_element real = element == TV_BOOL ? operands[0]->type.element : element;
  if ((real != TV_F32 && real != TV_F64) || operands[0]->op != TV_K_CONSTANT ||
      operands[count - 1]->op != TV_K_CONSTANT)
    return NULL;
  tv_element from = operands[0]->type.element;
  uint64_t bits = operands[0]->immediate, sign = tv_encode_real(real, -0.0);
  if (op == TV_K_NEG || op == TV_K_ABS)
    return tv_k_bits(builder, element, op == TV_K_NEG ? bits ^ sign : bits & ~sign);
  double a = flush(from, tv_decode_real(from, bits));
  double b = flush(from, tv_decode_real(from, operands[count - 1]->immediate));
  if (element == TV_BOOL)
    return fold_comparison(builder, op, a, b);
  double result;
  if (op == TV_K_ADD || op == TV_K_SUB)
    result = op == TV_K_ADD ? a + b : a - b;
  else if (op == TV_K_MUL || op == TV_K_DIV)
    result = op == TV_K_MUL ? a * b : a / b;
  else if (op == TV_K_MIN || op == TV_K_MAX)
    result = (op == TV_K_MIN ? a < b : a > b) ? a : b;
  else if (op == TV_K_RINT)
    result = rint(a);
  else if (op == TV_K_CONVERT && (tv_is_float(from) || fabs(a) < 0x1p53))
    result = a;
  else
    return NULL;
  return tv_k_real(builder, element,
                   flush(element, tv_decode_real(element, tv_encode_real(element, result))));
}
