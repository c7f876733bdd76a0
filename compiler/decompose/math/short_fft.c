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

// A convolution starts by splitting its period into halves. An odd real signal saves most with a large first
// radix.
static tv_dims radices_of(const tv_target *target, tv_short_fft_kind kind) {
  bool is_convolution = kind.period > kind.length;
  tv_dims rest = choose_radices(target, is_convolution ? kind.period / 2 : kind.period), radices = {0};
  if (is_convolution || kind.is_odd)
    tv_dims_add(&radices, is_convolution ? 2 : rest.items[--rest.count]);
  for (int i = 0; i < rest.count; i++)
    tv_dims_add(&radices, rest.items[i]);
  return radices;
}

// Decimation in frequency, in place, so the spectrum is in digit-reversed order as in a kernel.
static void transform_table(tv_arena *arena, tv_complex *points, tv_short_fft_kind kind,
                            const tv_dims *radices) {
  tv_complex *roots = TV_NEW_ARRAY(arena, tv_complex, kind.period);
  for (int64_t i = 0; i < kind.period; i++)
    roots[i] = tv_root_of_unity(kind.direction, i, kind.period);
  for (int64_t round = 0, span = kind.period; round < radices->count; span /= radices->items[round++]) {
    int64_t radix = radices->items[round], stride = span / radix;
    for (int64_t butterfly = 0; butterfly < kind.period / radix; butterfly++) {
      tv_complex *first = points + butterfly / stride * span + butterfly % stride, sums[TV_LARGEST_RADIX];
      for (int64_t digit = 0; digit < radix; digit++) {
        int64_t step = butterfly % stride * digit * (kind.period / span),
                advance = digit * (kind.period / radix);
        sums[digit] = (tv_complex){0, 0};
        for (int64_t i = 0; i < radix; i++) {
          tv_complex term = tv_complex_product(first[i * stride], roots[step]);
          sums[digit] = (tv_complex){sums[digit].real + term.real, sums[digit].imaginary + term.imaginary};
          step += advance - (step + advance < kind.period ? 0 : kind.period);
        }
      }
      for (int64_t digit = 0; digit < radix; digit++)
        first[digit * stride] = sums[digit];
    }
  }
}

static void fill_convolution_tables(tv_arena *arena, tv_complex *chirp, tv_short_fft_kind kind,
                                    const tv_dims *radices) {
  tv_complex *filter = chirp + kind.length;
  for (int64_t time = 0; time < kind.length; time++) {
    chirp[time] = tv_root_of_unity(kind.direction, time * time, 2 * kind.length);
    filter[time] = filter[time ? kind.period - time : 0] =
        (tv_complex){chirp[time].real / (double)kind.period, -chirp[time].imaginary / (double)kind.period};
  }
  transform_table(arena, filter, kind, radices);
}

// Whether a frequency of an odd real signal lies in a run that is skipped, so that its mirror image stands
// for it.
static bool is_mirrored(tv_short_fft_kind kind, const tv_dims *radices, int64_t frequency) {
  return kind.is_odd && frequency % radices->items[0] > radices->items[0] / 2;
}

static tv_value *make_twiddles(tv_graph_builder *graph, const tv_target *target, tv_element element,
                               tv_short_fft_kind kind, const tv_dims *radices) {
  int64_t chirp = tv_first_chirp_entry(kind);
  int64_t count = chirp + (kind.period > kind.length ? kind.length + kind.period : 0);
  tv_complex *twiddles = TV_NEW_ARRAY(graph->arena, tv_complex, count);
  int64_t span = kind.period;
  for (int round = 0; round + 1 < radices->count; round++) {
    int64_t radix = radices->items[round];
    tv_twiddle_steps steps = tv_twiddle_steps_for(target, radix, span);
    for (int64_t butterfly = 0; butterfly < span / radix; butterfly++)
      for (int64_t digit = 1; digit < radix; digit++)
        twiddles[kind.period - span + butterfly * steps.butterfly + (digit - 1) * steps.digit] =
            tv_root_of_unity(kind.direction, butterfly * digit, span);
    span /= radix;
  }
  for (int64_t frequency = 0; kind.period + frequency < chirp; frequency++) {
    // A frequency counts twice on the way back, for its mirror image too; on the way forward, the divisor
    // is 2.
    double weight = frequency > 0 || kind.direction == TV_FORWARD ? 2 : 1;
    twiddles[kind.period + frequency] =
        kind.is_odd ? (tv_complex){weight, is_mirrored(kind, radices, frequency) ? -weight : weight}
                    : tv_root_of_unity(kind.direction, 2 * frequency + kind.length, 4 * kind.length);
  }
  if (count > chirp)
    fill_convolution_tables(graph->arena, twiddles + chirp, kind, radices);
  return complex_table(graph, element, twiddles, count);
}

// The digit-reversal permutation: where each frequency ends up. A convolution leaves them in order.
static tv_value *make_places(tv_graph_builder *graph, tv_short_fft_kind kind, const tv_dims *radices) {
  int64_t count = !kind.is_odd ? kind.length + 1 : kind.length / 2 + 1 + (kind.direction == TV_BACKWARD);
  int32_t *places = TV_NEW_ARRAY(graph->arena, int32_t, count);
  for (int64_t frequency = 0; frequency < count; frequency++) {
    int64_t place = 0, rest = is_mirrored(kind, radices, frequency) ? kind.length - frequency : frequency;
    for (int round = 0; round < radices->count; round++) {
      place = place * radices->items[round] + rest % radices->items[round];
      rest /= radices->items[round];
    }
    places[frequency] = (int32_t)(kind.period > kind.length || frequency == kind.length ? frequency : place);
  }
  return tv_g_constant(graph, (tv_tensor){tv_g_type(graph, TV_I32, TV_DIMS(count)), places, false});
}

tv_value *tv_g_short_fft(tv_graph_builder *graph, const tv_target *target, tv_parts signal,
                         tv_short_fft_kind kind) {
  const tv_type *given = signal.real->type;
  tv_dims radices = radices_of(target, kind);
  tv_value *twiddles = make_twiddles(graph, target, given->element, kind, &radices);
  tv_value *operands[] = {twiddles, make_places(graph, kind, &radices), signal.real, signal.imaginary};
  tv_node *node = tv_g_node(graph, TV_OP_SHORT_FFT, operands, signal.imaginary ? 4 : 3);
  tv_g_set_integer(graph, node, TV_ATTR_DIRECTION, kind.direction);
  tv_g_set_integer(graph, node, TV_ATTR_DIVISOR, kind.divisor);
  tv_g_set_integer(graph, node, TV_ATTR_IS_ODD, kind.is_odd);
  tv_g_set_integer(graph, node, TV_ATTR_IS_REAL, kind.is_real);
  tv_g_set_integers(graph, node, TV_ATTR_RADICES, &radices);
  int64_t count = operands[1]->type->count - (signal.imaginary != NULL);
  return tv_g_result(graph, node,
                     tv_g_type(graph, given->element, TV_DIMS(given->dims[0], count, given->dims[2], 2)));
}

tv_short_fft tv_describe_short_fft(const tv_node *node) {
  const int64_t *dims = tv_result(node, 0)->type->dims;
  tv_integers radices = tv_node_integers(node, TV_ATTR_RADICES);
  bool is_odd = tv_node_integer(node, TV_ATTR_IS_ODD);
  int64_t period = 1;
  for (int i = 0; i < radices.count; i++)
    period *= radices.items[i];
  return (tv_short_fft){.kind = {.direction = (int)tv_node_integer(node, TV_ATTR_DIRECTION),
                                 .is_real = tv_node_integer(node, TV_ATTR_IS_REAL),
                                 .is_odd = is_odd,
                                 .length = is_odd ? period : tv_operand(node, 1)->type->count - 1,
                                 .period = period,
                                 .divisor = tv_node_integer(node, TV_ATTR_DIVISOR)},
                        .radices = radices,
                        .twiddles = tv_operand(node, 0),
                        .places = tv_operand(node, 1),
                        .parts = node->operands.items + 2,
                        .part_count = node->operands.count - 2,
                        .before = dims[0],
                        .given_count = tv_operand(node, 2)->type->dims[1],
                        .result_count = dims[1],
                        .after = dims[2]};
}
