// Lowers stablehlo.fft to trivet.short_fft, which takes short lengths with only small prime factors (smooth
// lengths). A long FFT is split by the four-step Cooley-Tukey algorithm. A length with a large prime factor
// becomes a convolution of a smooth length, by Bluestein's algorithm, within one short FFT if it fits:
//
//   fft(x: [r * c])   =>   short_fft(transpose(short_fft(x: [r, c]) * twiddles): [c, r])
//   fft(x: [prime])   =>   slice(ifft(fft(pad(x * chirp)) * fft(filter))) * chirp
//
// A signal here is [before, points, after], and is transformed along its points.
#include "base/integers.h"
#include "compiler/cost/model.h"
#include "compiler/cost/numerics.h"
#include "compiler/decompose/math/short_fft.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/rewrite.h"

#include <math.h>
#include <string.h>

typedef struct {
  tv_graph_builder *graph;
  const tv_target *target;
  tv_element element;
} fft_builder;

static const int64_t *dims_of(tv_parts signal) {
  return signal.real->type->dims;
}

static int64_t length_of(tv_parts signal) {
  return dims_of(signal)[1];
}

// Views and arithmetic, on both parts.

static tv_parts reshape(tv_graph_builder *graph, tv_parts value, const tv_dims *dims) {
  tv_value *real = tv_g_reshape(graph, value.real, dims);
  return (tv_parts){real, value.imaginary ? tv_g_reshape(graph, value.imaginary, dims) : NULL};
}

static tv_parts view(tv_graph_builder *graph, tv_parts value, const tv_dims *dims, const tv_dims *strides) {
  tv_value *real = tv_g_view(graph, value.real, dims, strides, 0);
  return (tv_parts){real, tv_g_view(graph, value.imaginary, dims, strides, 0)};
}

static tv_parts slice(tv_graph_builder *graph, tv_parts signal, int64_t start, int64_t count, int64_t step) {
  tv_value *real = tv_g_slice(graph, signal.real, 1, start, count, step);
  return (tv_parts){real, tv_g_slice(graph, signal.imaginary, 1, start, count, step)};
}

static tv_value *padded(tv_graph_builder *graph, tv_value *part, int64_t low, int64_t high) {
  tv_value *zero = tv_g_splat(graph, tv_scalar_type(graph->types, part->type->element), 0);
  return tv_g_pad(graph, part, zero, TV_DIMS(0, low, 0), TV_DIMS(0, high, 0), NULL);
}

static tv_parts pad_to(tv_graph_builder *graph, tv_parts signal, int64_t length) {
  tv_value *real = padded(graph, signal.real, 0, length - length_of(signal));
  return (tv_parts){real, padded(graph, signal.imaginary, 0, length - length_of(signal))};
}

static tv_parts multiply(tv_graph_builder *graph, tv_parts a, tv_parts b) {
  tv_value *real = times(graph, a.real, b.real);
  real = minus(graph, real, times(graph, a.imaginary, b.imaginary));
  tv_value *imaginary = times(graph, a.real, b.imaginary);
  return (tv_parts){real, plus(graph, imaginary, times(graph, a.imaginary, b.real))};
}

// `factors` has one for each point.
static tv_parts multiply_points(tv_graph_builder *graph, tv_parts signal, tv_parts factors) {
  tv_dims dims = tv_dims_of(signal.real->type);
  return multiply(graph, signal, view(graph, factors, &dims, TV_DIMS(0, 1, 0)));
}

// Tables.

// A constant [1, count, 1] that is being filled in. Each part has an array of its own, for vectors to load.
typedef struct {
  const tv_type *type;
  void *parts[2];
} table;

static table create_table(const fft_builder *job, int64_t count) {
  table entries = {.type = tv_g_type(job->graph, job->element, TV_DIMS(1, count, 1))};
  for (int part = 0; part < 2; part++)
    entries.parts[part] =
        tv_arena_allocate(job->graph->arena, (size_t)count, (size_t)tv_elements[job->element].bytes);
  return entries;
}

static void set_entry(const table *entries, int64_t index, tv_complex number) {
  if (entries->type->element == TV_F32) {
    ((float *)entries->parts[0])[index] = (float)number.real;
    ((float *)entries->parts[1])[index] = (float)number.imaginary;
  } else {
    ((double *)entries->parts[0])[index] = number.real;
    ((double *)entries->parts[1])[index] = number.imaginary;
  }
}

static tv_parts table_value(tv_graph_builder *graph, const table *entries) {
  tv_value *real = tv_g_constant(graph, (tv_tensor){entries->type, entries->parts[0], false});
  return (tv_parts){real, tv_g_constant(graph, (tv_tensor){entries->type, entries->parts[1], false})};
}

// Gives the roots of unity of one period quickly, as products of a coarse and a fine one. That is exact
// enough only for f32.
typedef struct {
  int direction, fine_bits;
  int64_t period;
  tv_complex *coarse, *fine; // NULL if each root is computed on its own
} root_source;

static root_source open_roots(const fft_builder *job, int direction, int64_t period, int64_t uses) {
  root_source roots = {direction, (64 - __builtin_clzll((uint64_t)period)) / 2, period, NULL, NULL};
  int64_t fine_count = INT64_C(1) << roots.fine_bits, coarse_count = tv_ceil_divide(period, fine_count);
  if (job->element != TV_F32 || uses < 2 * (fine_count + coarse_count))
    return roots;
  roots.fine = TV_NEW_ARRAY(job->graph->arena, tv_complex, fine_count);
  roots.coarse = TV_NEW_ARRAY(job->graph->arena, tv_complex, coarse_count);
  for (int64_t i = 0; i < fine_count; i++)
    roots.fine[i] = tv_root_of_unity(direction, i, period);
  for (int64_t i = 0; i < coarse_count; i++)
    roots.coarse[i] = tv_root_of_unity(direction, i * fine_count, period);
  return roots;
}

// `step` is below the period.
static tv_complex root_at(const root_source *roots, int64_t step) {
  if (!roots->fine)
    return tv_root_of_unity(roots->direction, step, roots->period);
  return tv_complex_product(roots->coarse[step >> roots->fine_bits],
                            roots->fine[(uint64_t)step & tv_low_bits(roots->fine_bits)]);
}

// Complex transforms.

static bool is_smooth(const fft_builder *job, int64_t length) {
  int64_t largest = tv_min(tv_model_of(job->target)->max_fft_radix, TV_LARGEST_RADIX);
  for (int64_t factor = 2; factor <= largest; factor++)
    while (length % factor == 0)
      length /= factor;
  return length == 1;
}

static int64_t largest_divisor(int64_t number, double limit) {
  return tv_largest_divisor(number, (int64_t)(limit + 0.01));
}

static int64_t longest_short_fft(const fft_builder *job, int64_t before, int64_t after) {
  const tv_target *target = job->target;
  int64_t bytes = tv_elements[job->element].bytes;
  int64_t capacity = tv_short_fft_capacity(target, job->element);
  return tv_max(tv_model_of(target)->max_fft_points(target, capacity, bytes, before, after),
                TV_LARGEST_RADIX);
}

// The cheapest length from `least` on with no prime factor above 7. It is a multiple of `unit`.
static int64_t choose_convolution_length(int64_t least, int64_t unit) {
  // For each point: its loads and stores, and then the butterflies for each factor of 2, 3, 5 and 7.
  const double moves = 6, two = 1, three = 1.9, five = 2.8, seven = 3.7;
  int64_t best = unit;
  double least_cost = INFINITY;
  for (int64_t by_7 = unit, sevens = 0; by_7 < 2 * least; by_7 *= 7, sevens++)
    for (int64_t by_5 = by_7, fives = 0; by_5 < 2 * least; by_5 *= 5, fives++)
      for (int64_t by_3 = by_5, threes = 0; by_3 < 2 * least; by_3 *= 3, threes++) {
        int64_t length = by_3 * tv_round_up_to_power_of_two(tv_ceil_divide(least, by_3));
        double cost =
            (double)length * (moves + two * __builtin_ctzll((uint64_t)length) + three * (double)threes +
                              five * (double)fives + seven * (double)sevens);
        best = cost < least_cost ? length : best;
        least_cost = fmin(cost, least_cost);
      }
  return best;
}

// A butterfly's cycles for each point grow faster than its radix, since its code outgrows the registers and
// then the instruction cache. Those of a convolution grow with the logarithm of the length.
static bool has_costly_radices(int64_t length) {
  double cycles = 0, convolution_cycles = 6 * log2((double)length);
  for (int64_t factor = 2; factor <= TV_LARGEST_RADIX; factor++)
    for (; length % factor == 0; length /= factor)
      cycles += (double)(factor * factor) / 32;
  return cycles > fmax(convolution_cycles, 32);
}

// The period with which one short FFT can transform `length` points of these signals, or 0.
static int64_t short_period(const fft_builder *job, tv_parts signal, int64_t length) {
  const tv_hardware *hardware = &job->target->hardware;
  int64_t longest = longest_short_fft(job, dims_of(signal)[0], dims_of(signal)[2]);
  if (tv_model_of(job->target)->has_fft_variants && (!is_smooth(job, length) || has_costly_radices(length))) {
    int64_t half = choose_convolution_length(length, 1);
    if (half <= TV_CONVOLUTION_CAPACITY_FACTOR * longest &&
        8 * half * hardware->vector_bytes <= hardware->max_scratch_bytes)
      return 2 * half;
  }
  return is_smooth(job, length) && length <= longest ? length : 0;
}

// Whether one short FFT can transform a real signal of this length. If so, `out_kind` lacks only its
// direction and divisor.
static bool fits_real_fft(const fft_builder *job, tv_parts signal, int64_t length,
                          tv_short_fft_kind *out_kind) {
  *out_kind =
      (tv_short_fft_kind){.is_real = true, .is_odd = length % 2, .length = length % 2 ? length : length / 2};
  out_kind->period = short_period(job, signal, out_kind->length);
  if (!out_kind->is_odd)
    return out_kind->period > 0;
  const tv_hardware *hardware = &job->target->hardware;
  return tv_model_of(job->target)->has_fft_variants && length > 1 && out_kind->period == length &&
         6 * length * hardware->vector_bytes <= hardware->max_scratch_bytes;
}

static tv_parts transform_short(const fft_builder *job, tv_parts signal, tv_short_fft_kind kind) {
  return tv_g_unpack(job->graph, tv_g_short_fft(job->graph, job->target, signal, kind));
}

// [rows, columns], with the root of unity for `row_step * row * column`.
static tv_parts twiddle_table(const fft_builder *job, tv_short_fft_kind kind, int64_t rows, int64_t row_step,
                              int64_t columns) {
  table twiddles = create_table(job, rows * columns);
  root_source roots = open_roots(job, kind.direction, kind.length, rows * columns);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column++)
      set_entry(&twiddles, row * columns + column, root_at(&roots, row_step * row * column));
  return table_value(job->graph, &twiddles);
}

// Multiplies [before, rows, columns * after] by the root of unity for row * column.
static tv_parts apply_twiddles(const fft_builder *job, tv_parts signal, tv_short_fft_kind kind) {
  tv_graph_builder *graph = job->graph;
  int64_t rows = length_of(signal), columns = kind.length / rows;
  int64_t fine =
      kind.length <= TV_MAX_TWIDDLE_TABLE_ENTRIES ? rows : largest_divisor(rows, sqrt((double)rows));
  const tv_dims *dims = TV_DIMS(dims_of(signal)[0], rows / fine, fine, columns, dims_of(signal)[2] / columns);
  tv_parts twiddles =
      view(graph, twiddle_table(job, kind, fine, 1, columns), dims, TV_DIMS(0, 0, columns, 1, 0));
  if (fine < rows) {
    tv_parts coarse = twiddle_table(job, kind, rows / fine, fine, columns);
    twiddles = multiply(graph, twiddles, view(graph, coarse, dims, TV_DIMS(0, columns, 0, 1, 0)));
  }
  return multiply(graph, reshape(graph, signal, dims), twiddles);
}

// The last of as few factors as possible, all about equal.
static int64_t choose_last_factor(const fft_builder *job, int64_t length) {
  double longest = (double)longest_short_fft(job, length, length);
  double pieces = fmax(2, ceil(log2((double)length) / log2(longest) - 1e-9));
  int64_t piece = largest_divisor(length, pow((double)length, 1 / pieces));
  return piece > 1 ? piece : largest_divisor(length, TV_LARGEST_RADIX);
}

// Read as the columns of a matrix, a padded or concatenated signal has its borders within vectors, and would
// be loaded lane by lane. So it is stored first.
static tv_value *without_borders(const fft_builder *job, tv_value *part) {
  TV_CHECK(job->graph->arena, part);
  const tv_value *source = part;
  while (tv_defined_by(source, TV_OP_RESHAPE) || tv_defined_by(source, TV_OP_VIEW))
    source = tv_operand(source->node, 0);
  bool has_borders = tv_defined_by(source, TV_OP_PAD) || tv_defined_by(source, TV_OP_CONCATENATE);
  return has_borders && tv_model_of(job->target)->has_cached_scratch
             ? tv_g_unary(job->graph, TV_OP_COPY, part)
             : part;
}

// Four-step FFT: with the points as a matrix, transforms the columns, applies twiddles, and transforms the
// rows, which come out as columns.
static tv_parts transform_smooth(const fft_builder *job, tv_parts signal, int direction, int64_t divisor) {
  tv_graph_builder *graph = job->graph;
  tv_short_fft_kind kind = {.direction = direction, .length = length_of(signal), .divisor = divisor};
  if ((kind.period = short_period(job, signal, kind.length)))
    return transform_short(job, signal, kind);
  int64_t before = dims_of(signal)[0], after = dims_of(signal)[2];
  int64_t columns = choose_last_factor(job, kind.length), rows = kind.length / columns;
  signal.real = without_borders(job, signal.real);
  signal.imaginary = without_borders(job, signal.imaginary);
  signal =
      transform_smooth(job, reshape(graph, signal, TV_DIMS(before, rows, columns * after)), direction, 1);
  signal = view(graph, apply_twiddles(job, signal, kind), TV_DIMS(before, columns, rows, after),
                TV_DIMS(kind.length * after, after, columns * after, 1));
  signal = transform_smooth(job, reshape(graph, signal, TV_DIMS(before, columns, rows * after)), direction,
                            divisor);
  return reshape(graph, signal, TV_DIMS(before, kind.length, after));
}

// Gives the first `wanted` frequencies of a signal that is padded with zeros to `kind.length`.
// 2 j k = j^2 + k^2 - (k - j)^2 turns the transform into a convolution with a chirp.
static tv_parts transform_by_bluestein(const fft_builder *job, tv_parts signal, tv_short_fft_kind kind,
                                       int64_t wanted) {
  tv_graph_builder *graph = job->graph;
  enum { FULL_VECTORS = 16 }; // a period with this factor fills the lanes in both steps of a long transform
  int64_t given = length_of(signal), period = choose_convolution_length(given + wanted - 1, FULL_VECTORS);
  table chirp = create_table(job, kind.length), filter = create_table(job, period);
  root_source roots = open_roots(job, kind.direction, 2 * kind.length, kind.length);
  double scale = 1 / ((double)period * (double)kind.divisor);
  for (int64_t time = 0; time < kind.length; time++) {
    tv_complex root = root_at(&roots, time * time % (2 * kind.length)),
               tap = {root.real * scale, -root.imaginary * scale};
    set_entry(&chirp, time, root);
    if (time < wanted)
      set_entry(&filter, time, tap);
    if (time > 0 && time < given)
      set_entry(&filter, period - time, tap);
  }
  tv_parts chirps = table_value(graph, &chirp);
  tv_parts response = transform_smooth(job, table_value(graph, &filter), TV_FORWARD, 1);
  signal = pad_to(graph, multiply_points(graph, signal, chirps), period);
  signal = multiply_points(graph, transform_smooth(job, signal, TV_FORWARD, 1), response);
  signal = slice(graph, transform_smooth(job, signal, TV_BACKWARD, 1), 0, wanted, 1);
  return multiply_points(graph, signal, chirps);
}

// Gives the first `wanted` frequencies of a signal that is padded with zeros to `length`.
static tv_parts transform_part(const fft_builder *job, tv_parts signal, int64_t length, int64_t wanted,
                               int direction, int64_t divisor) {
  if (length == 1 && divisor == 1)
    return signal;
  if (!is_smooth(job, length) && !short_period(job, signal, length))
    return transform_by_bluestein(
        job, signal, (tv_short_fft_kind){.direction = direction, .length = length, .divisor = divisor},
        wanted);
  if (length_of(signal) < length)
    signal = pad_to(job->graph, signal, length);
  signal = transform_smooth(job, signal, direction, divisor);
  return wanted < length ? slice(job->graph, signal, 0, wanted, 1) : signal;
}

static tv_parts transform(const fft_builder *job, tv_parts signal, int direction, int64_t divisor) {
  return transform_part(job, signal, length_of(signal), length_of(signal), direction, divisor);
}

// Real transforms, always along the last axis.

// A real signal of even length is transformed as a complex one of half the length, whose parts are its even
// and its odd points. Each frequency of either spectrum comes from the same frequency of the other and from
// its mirror image, doubled on the way forward. `spectrum` has both ends, and the result has `count`
// frequencies.
static tv_parts mix_with_mirror(const fft_builder *job, tv_parts spectrum, int64_t count, int direction) {
  tv_graph_builder *graph = job->graph;
  int64_t half = length_of(spectrum) - 1;
  table twiddles = create_table(job, count);
  root_source roots = open_roots(job, direction, 4 * half, count);
  for (int64_t frequency = 0; frequency < count; frequency++)
    set_entry(&twiddles, frequency, root_at(&roots, 2 * frequency + half));
  tv_parts own = slice(graph, spectrum, 0, count, 1), mirror = slice(graph, spectrum, half, count, -1);
  tv_parts odd = {minus(graph, own.real, mirror.real), NULL};
  odd.imaginary = plus(graph, own.imaginary, mirror.imaginary);
  odd = multiply_points(graph, odd, table_value(graph, &twiddles));
  tv_value *real = plus(graph, plus(graph, own.real, mirror.real), odd.real);
  return (tv_parts){real, plus(graph, minus(graph, own.imaginary, mirror.imaginary), odd.imaginary)};
}

static tv_value *with_first_point_again(tv_graph_builder *graph, tv_value *part) {
  return tv_g_concatenate(graph, (tv_value *[]){part, tv_g_slice(graph, part, 1, 0, 1, 1)}, 2, 1);
}

static tv_parts transform_from_real(const fft_builder *job, tv_parts signal) {
  tv_graph_builder *graph = job->graph;
  int64_t length = length_of(signal), half = length / 2;
  tv_short_fft_kind kind;
  if (fits_real_fft(job, signal, length, &kind)) {
    kind.direction = TV_FORWARD;
    kind.divisor = 2;
    return transform_short(job, signal, kind);
  }
  if (length % 2) {
    signal.imaginary = like(graph, signal.real, 0);
    return transform_part(job, signal, length, half + 1, TV_FORWARD, 1);
  }
  tv_parts pairs =
      tv_g_unpack(graph, tv_g_reshape(graph, signal.real, TV_DIMS(dims_of(signal)[0], half, 1, 2)));
  tv_parts spectrum = transform(job, pairs, TV_FORWARD, 2);
  spectrum.real = with_first_point_again(graph, spectrum.real);
  spectrum.imaginary = with_first_point_again(graph, spectrum.imaginary);
  return mix_with_mirror(job, spectrum, half + 1, TV_FORWARD);
}

static tv_value *transform_to_real(const fft_builder *job, tv_parts spectrum, int64_t length,
                                   int64_t divisor) {
  tv_graph_builder *graph = job->graph;
  int64_t half = length / 2;
  tv_short_fft_kind kind;
  if (fits_real_fft(job, spectrum, length, &kind)) {
    kind.direction = TV_BACKWARD;
    kind.divisor = divisor;
    tv_value *pairs = tv_g_short_fft(graph, job->target, spectrum, kind);
    return kind.is_odd
               ? tv_g_view(graph, pairs, TV_DIMS(dims_of(spectrum)[0], length), TV_DIMS(length + 1, 1), 0)
               : pairs;
  }

  // A frequency that is its own mirror image has no imaginary part. For an odd length, the others count
  // twice, in place of their missing images.
  spectrum.imaginary =
      padded(graph, slice(graph, spectrum, 1, (length - 1) / 2, 1).imaginary, 1, 1 - length % 2);
  if (length % 2) {
    tv_value *frequency =
        tv_g_iota(graph, tv_type_with_element(graph->types, spectrum.real->type, TV_I32), 1);
    tv_value *weight = override(graph, is(graph, frequency, "EQ", 0), 1, like(graph, spectrum.real, 2));
    spectrum.real = times(graph, spectrum.real, weight);
    spectrum.imaginary = times(graph, spectrum.imaginary, weight);
    return transform_part(job, spectrum, length, length, TV_BACKWARD, divisor).real;
  }
  return tv_g_pack(graph,
                   transform(job, mix_with_mirror(job, spectrum, half, TV_BACKWARD), TV_BACKWARD, divisor));
}

// `dims` are those of `array`, and become those of the result. `real_length` is 0 unless one side of the
// transform is real.
static tv_parts transform_axis(const fft_builder *job, tv_parts array, tv_dims *dims, int axis,
                               int64_t real_length, int direction, int64_t divisor) {
  int64_t before = 1, after = 1;
  for (int other = 0; other < dims->count; other++)
    if (other != axis)
      *(other < axis ? &before : &after) *= dims->items[other];
  tv_parts signal = reshape(job->graph, array, TV_DIMS(before, dims->items[axis], after));
  if (!real_length)
    return transform(job, signal, direction, divisor);
  dims->items[axis] = direction == TV_FORWARD ? real_length / 2 + 1 : real_length;
  if (direction == TV_FORWARD)
    return transform_from_real(job, signal);
  return (tv_parts){transform_to_real(job, signal, real_length, divisor), NULL};
}

tv_parts tv_g_fft(tv_graph_builder *graph, const tv_node *node, tv_parts operand, const tv_target *target) {
  const tv_type *given = operand.real->type, *result = tv_result(node, 0)->type;
  if (given->count == 0 || result->count == 0) {
    tv_value *zeros = tv_g_splat(graph, tv_type_with_element(graph->types, result, given->element), 0);
    return (tv_parts){zeros, tv_is_complex(result->element) ? zeros : NULL};
  }

  fft_builder job = {graph, target, given->element};
  const char *kind = tv_node_string(node, TV_ATTR_FFT_TYPE);
  int direction = strcmp(kind, "FFT") == 0 || strcmp(kind, "RFFT") == 0 ? TV_FORWARD : TV_BACKWARD;
  bool has_real_side = !operand.imaginary || !tv_is_complex(result->element);
  int axis_count = tv_node_integers(node, TV_ATTR_FFT_LENGTH).count;
  tv_dims dims = tv_dims_of(given);
  int64_t points = 1;
  for (int step = 0; step < axis_count; step++) {
    // The last axis is the one that a real transform halves, so it stands next to the real signal.
    int axis = direction == TV_FORWARD ? given->rank - 1 - step : given->rank - axis_count + step;
    int64_t length = direction == TV_FORWARD ? given->dims[axis] : result->dims[axis];
    if (length > TV_MAX_TRANSFORM_LENGTH)
      tv_refuse_node(graph->arena, node, "a transform has at most %d points along an axis; split it",
                     TV_MAX_TRANSFORM_LENGTH);
    points *= length;
    int64_t divisor = direction == TV_BACKWARD && step == axis_count - 1 ? points : 1;
    int64_t real_length = has_real_side && axis == given->rank - 1 ? length : 0;
    operand = transform_axis(&job, operand, &dims, axis, real_length, direction, divisor);
  }
  return reshape(graph, operand, &dims);
}
