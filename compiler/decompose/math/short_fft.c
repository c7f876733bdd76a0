// Builds a trivet.short_fft: chooses its radices, and computes its tables of twiddles and digit reversal.
#include "compiler/decompose/math/short_fft.h"

#include "base/integers.h"
#include "compiler/cost/model.h"

#include <math.h>

// Multiples of pi / 2 are removed exactly, which leaves a small angle.
tv_complex tv_root_of_unity(int direction, int64_t step, int64_t period) {
  int64_t quarters = 4 * (step % period);
  int64_t whole_quarters = (quarters + period / 2) / period;
  double angle = (double)(M_PI_2l * (quarters - whole_quarters * period) / period);
  tv_complex root = {cos(angle), sin(angle)};
  for (int64_t quarter = 0; quarter < whole_quarters; quarter++)
    root = (tv_complex){-root.imaginary, root.real};
  return (tv_complex){root.real, direction * root.imaginary};
}

// A constant [count, 2].
static tv_value *complex_table(tv_graph_builder *graph, tv_element element, const tv_complex *numbers,
                               int64_t count) {
  tv_tensor table = {tv_g_type(graph, element, TV_DIMS(count, 2)), numbers, false};
  if (element == TV_F32) {
    float *rounded = TV_NEW_ARRAY(graph->arena, float, 2 * count);
    for (int64_t i = 0; i < count; i++) {
      rounded[2 * i] = (float)numbers[i].real;
      rounded[2 * i + 1] = (float)numbers[i].imaginary;
    }
    table.data = rounded;
  }
  return tv_g_constant(graph, table);
}

// The margin is for padding, and for the one more frequency that a real signal has.
int64_t tv_short_fft_capacity(const tv_target *target, tv_element element) {
  int64_t bytes = target->hardware.max_scratch_bytes / 4 * 3;
  if (tv_model_of(target)->has_cached_scratch)
    bytes = tv_min(bytes, target->hardware.l2_bytes / 2);
  return bytes / (2LL * tv_elements[element].bytes);
}

// The last round has no twiddles, so the radix that needs the most registers comes last.
static tv_dims choose_radices(const tv_target *target, int64_t length) {
  int usual_bits = target->hardware.vector_registers >= 32 ? 3 : 2;
  tv_dims radices = {0};
  int bits = __builtin_ctzll((uint64_t)length);
  length >>= bits;
  while (bits) {
    int taken = bits <= 3 ? bits : bits == 4 ? 2 : usual_bits;
    tv_dims_add(&radices, 1 << taken);
    bits -= taken;
  }
  for (int64_t prime = 3; length > 1; prime += 2)
    for (; length % prime == 0; length /= prime)
      tv_dims_add(&radices, prime);
  return radices;
}

static tv_value *make_twiddles(tv_graph_builder *graph, const tv_target *target, tv_element element,
                               tv_short_fft_kind kind, const tv_dims *radices) {
  int64_t count = kind.length + (kind.is_real ? kind.length / 2 + 1 : 0);
  tv_complex *twiddles = TV_NEW_ARRAY(graph->arena, tv_complex, count);
  int64_t span = kind.length;
  for (int round = 0; round + 1 < radices->count; round++) {
    int64_t radix = radices->items[round];
    tv_twiddle_steps steps = tv_twiddle_steps_for(target, radix, span);
    for (int64_t butterfly = 0; butterfly < span / radix; butterfly++)
      for (int64_t digit = 1; digit < radix; digit++)
        twiddles[kind.length - span + butterfly * steps.butterfly + (digit - 1) * steps.digit] =
            tv_root_of_unity(kind.direction, butterfly * digit, span);
    span /= radix;
  }
  // These are advanced by pi / 2.
  for (int64_t frequency = 0; kind.length + frequency < count; frequency++)
    twiddles[kind.length + frequency] =
        tv_root_of_unity(kind.direction, 2 * frequency + kind.length, 4 * kind.length);
  return complex_table(graph, element, twiddles, count);
}

// The digit-reversal permutation: where each frequency ends up.
static tv_value *make_digit_reversal(tv_graph_builder *graph, int64_t length, const tv_dims *radices) {
  int32_t *places = TV_NEW_ARRAY(graph->arena, int32_t, length + 1);
  for (int64_t frequency = 0; frequency < length; frequency++) {
    int64_t place = 0, rest = frequency;
    for (int round = 0; round < radices->count; round++) {
      place = place * radices->items[round] + rest % radices->items[round];
      rest /= radices->items[round];
    }
    places[frequency] = (int32_t)place;
  }
  places[length] = (int32_t)length;
  return tv_g_constant(graph, (tv_tensor){tv_g_type(graph, TV_I32, TV_DIMS(length + 1)), places, false});
}

tv_value *tv_g_short_fft(tv_graph_builder *graph, const tv_target *target, tv_parts signal,
                         tv_short_fft_kind kind) {
  const tv_type *given = signal.real->type;
  tv_dims radices = choose_radices(target, kind.length);
  tv_value *twiddles = make_twiddles(graph, target, given->element, kind, &radices);
  tv_value *operands[] = {twiddles, make_digit_reversal(graph, kind.length, &radices), signal.real,
                          signal.imaginary};
  tv_node *node = tv_g_node(graph, TV_OP_SHORT_FFT, operands, signal.imaginary ? 4 : 3);
  tv_g_set_integer(graph, node, TV_ATTR_DIRECTION, kind.direction);
  tv_g_set_integer(graph, node, TV_ATTR_DIVISOR, kind.divisor);
  tv_g_set_integer(graph, node, TV_ATTR_IS_REAL, kind.is_real);
  tv_g_set_integers(graph, node, TV_ATTR_RADICES, &radices);
  int64_t count = kind.length + (kind.is_real && kind.direction == TV_FORWARD);
  return tv_g_result(graph, node,
                     tv_g_type(graph, given->element, TV_DIMS(given->dims[0], count, given->dims[2], 2)));
}

tv_short_fft tv_describe_short_fft(const tv_node *node) {
  const int64_t *dims = tv_result(node, 0)->type->dims;
  return (tv_short_fft){.kind = {.direction = (int)tv_node_integer(node, TV_ATTR_DIRECTION),
                                 .is_real = tv_node_integer(node, TV_ATTR_IS_REAL),
                                 .length = tv_operand(node, 1)->type->count - 1,
                                 .divisor = tv_node_integer(node, TV_ATTR_DIVISOR)},
                        .radices = tv_node_integers(node, TV_ATTR_RADICES),
                        .twiddles = tv_operand(node, 0),
                        .places = tv_operand(node, 1),
                        .parts = node->operands.items + 2,
                        .part_count = node->operands.count - 2,
                        .before = dims[0],
                        .given_count = tv_operand(node, 2)->type->dims[1],
                        .result_count = dims[1],
                        .after = dims[2]};
}
