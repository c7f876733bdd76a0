#include "compiler/codegen/math/math_parts.h"

#include <math.h>

// Horner's rule, on every `step`th term from `first` on.
static tv_inst *by_horner(tv_kernel_builder *builder, tv_polynomial terms, int first, int step, tv_inst *x) {
  int power = first + (terms.count - 1 - first) / step * step;
  tv_inst *sum = real_like(builder, x, terms.coefficients[power]);
  for (power -= step; power >= first; power -= step)
    sum = tv_k_mad(builder, sum, x, real_like(builder, x, terms.coefficients[power]));
  return sum;
}

// Estrin's scheme within blocks of 4 or 2 terms, and Horner's rule across them.
static tv_inst *by_blocks(tv_kernel_builder *builder, tv_polynomial terms, int block, tv_inst *x) {
  if (terms.count <= 3)
    return by_horner(builder, terms, 0, 1, x);
  tv_inst *square = times(builder, x, x), *sum = NULL;
  for (int first = (terms.count - 1) / block * block; first >= 0; first -= block) {
    tv_polynomial part = {terms.coefficients + first, (int)tv_min(block, terms.count - first)};
    tv_inst *value = by_blocks(builder, part, 2, x);
    sum = sum ? tv_k_mad(builder, sum, block == 2 ? square : times(builder, square, square), value) : value;
  }
  return sum;
}

tv_inst *tv_evaluate_in_parallel(tv_kernel_builder *builder, tv_polynomial terms, tv_inst *x) {
  return by_blocks(builder, terms, terms.count > 6 ? 4 : 2, x);
}

// Scalar code waits for each step, and interleaved vectors spill if many values are live, but both must get
// the same bits. So the longer the polynomial, the more parallel its scheme.
tv_inst *tv_evaluate(tv_kernel_builder *builder, tv_polynomial terms, tv_inst *x) {
  enum { MOST_HORNER_TERMS = 5, MOST_EVEN_ODD_TERMS = 12 };
  if (terms.count <= MOST_HORNER_TERMS)
    return by_horner(builder, terms, 0, 1, x);
  if (terms.count > MOST_EVEN_ODD_TERMS)
    return tv_evaluate_in_parallel(builder, terms, x);
  // The lowest term is added last, so that only one rounding has its size.
  tv_inst *square = times(builder, x, x), *even = by_horner(builder, terms, 2, 2, square);
  tv_inst *tail = tv_k_mad(builder, even, x, by_horner(builder, terms, 1, 2, square));
  return tv_k_mad(builder, tail, x, real_like(builder, x, terms.coefficients[0]));
}

tv_inst *tv_exponent_shifter(tv_kernel_builder *builder, const tv_inst *x) {
  return real_like(builder, x, ldexp(1.5, format_of(x)->mantissa_bits) + format_of(x)->exponent_bias);
}

tv_inst *tv_power_of_shifted(tv_kernel_builder *builder, tv_inst *shifted) {
  tv_inst *bits =
      with_integer(builder, TV_K_SHL, as_unsigned(builder, shifted), format_of(shifted)->mantissa_bits);
  return tv_k_bitcast(builder, bits, shifted->type.element);
}

void tv_split_power_of_shifted(tv_kernel_builder *builder, tv_inst *shifted, tv_inst *factors[2]) {
  tv_inst *shifter = tv_exponent_shifter(builder, shifted);
  tv_inst *half =
      tv_k_mad(builder, minus(builder, shifted, shifter), real_like(builder, shifted, 0.5), shifter);
  factors[0] = tv_power_of_shifted(builder, half);
  factors[1] = tv_power_of_shifted(builder, minus(builder, shifted, minus(builder, half, shifter)));
}

tv_log_parts tv_reduce_log(tv_kernel_builder *builder, tv_inst *x) {
  const tv_element_info *format = format_of(x);
  uint64_t lowest = tv_encode_real(x->type.element, M_SQRT1_2);
  uint64_t one = tv_encode_real(x->type.element, 1);
  tv_inst *raised = with_integer(builder, TV_K_ADD, as_unsigned(builder, x), one - lowest);
  tv_inst *digits = with_integer(builder, TV_K_AND, raised, tv_low_bits(format->mantissa_bits));
  tv_inst *mantissa = tv_k_bitcast(builder, with_integer(builder, TV_K_ADD, digits, lowest), x->type.element);
  tv_inst *biased_n = with_integer(builder, TV_K_SHR, raised, format->mantissa_bits);
  // Few processors convert vectors of 64-bit integers, so n goes into the low bits of a float instead.
  double shifter = ldexp(1, format->mantissa_bits);
  tv_inst *shifted = bitwise(builder, TV_K_OR, real_like(builder, x, shifter), biased_n);
  tv_inst *n = with_real(builder, TV_K_SUB, shifted, shifter + format->exponent_bias);
  return (tv_log_parts){biased_n, n, mantissa, with_real(builder, TV_K_SUB, mantissa, 1)};
}

tv_inst *tv_with_log_edges(tv_kernel_builder *builder, tv_inst *x, tv_inst *result) {
  result = tv_k_select(builder, with_real(builder, TV_K_LT, x, INFINITY), result, x);
  tv_inst *below = real_like(builder, x, -INFINITY);
  if (x->op != TV_K_ABS)
    below = tv_k_select(builder, with_real(builder, TV_K_LT, x, 0), real_like(builder, x, NAN), below);
  return tv_k_select(builder, with_real(builder, TV_K_LT, x, smallest_normal(x)), below, result);
}

tv_inst *tv_any_lane(tv_kernel_builder *builder, tv_inst *condition, const tv_inst *compared) {
  if (condition->type.lanes == 1)
    return condition;
  tv_element mask = tv_integer_element(format_of(compared)->bits, false);
  tv_inst *flags =
      tv_k_select(builder, condition, tv_k_integer(builder, mask, -1), tv_k_bits(builder, mask, 0));
  return tv_k_convert(builder, tv_k_fold_lanes(builder, TV_K_OR, flags), TV_BOOL);
}

tv_inst_block *tv_hoist_effects(tv_kernel_builder *builder, const tv_inst *a, const tv_inst *b) {
  tv_inst_block *current = builder->block;
  tv_inst_block *of_a = a->op == TV_K_FOR ? a->body : a->block,
                *of_b = b->op == TV_K_FOR ? b->body : b->block;
  builder->block = of_a->depth > of_b->depth ? of_a : of_b;
  return current;
}
