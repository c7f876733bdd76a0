#include "compiler/codegen/common/fft_butterflies.h"

#include "base/integers.h"
#include "compiler/cost/model.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  tv_inst *real, *imaginary;
} complex_value;

static tv_inst *add_or_subtract(tv_kernel_builder *builder, tv_inst *a, int sign, tv_inst *b) {
  return tv_k_binary(builder, sign > 0 ? TV_K_ADD : TV_K_SUB, a, b);
}

// a + sign b
static complex_value add(tv_kernel_builder *builder, complex_value a, int sign, complex_value b) {
  tv_inst *real = add_or_subtract(builder, a.real, sign, b.real);
  return (complex_value){real, add_or_subtract(builder, a.imaginary, sign, b.imaginary)};
}

// a + sign i b
static complex_value add_times_i(tv_kernel_builder *builder, complex_value a, int sign, complex_value b) {
  tv_inst *real = add_or_subtract(builder, a.real, -sign, b.imaginary);
  return (complex_value){real, add_or_subtract(builder, a.imaginary, sign, b.real)};
}

static complex_value scale(tv_kernel_builder *builder, double factor, complex_value a) {
  tv_inst *constant = tv_k_real(builder, a.real->type.element, factor);
  tv_inst *real = tv_k_binary(builder, TV_K_MUL, a.real, constant);
  return (complex_value){real, tv_k_binary(builder, TV_K_MUL, a.imaginary, constant)};
}

// a + factor b
static complex_value add_scaled(tv_kernel_builder *builder, complex_value a, double factor, complex_value b) {
  tv_inst *constant = tv_k_real(builder, a.real->type.element, factor);
  tv_inst *real = tv_k_mad(builder, b.real, constant, a.real);
  return (complex_value){real, tv_k_mad(builder, b.imaginary, constant, a.imaginary)};
}

static complex_value multiply(tv_kernel_builder *builder, complex_value a, complex_value b) {
  tv_inst *cross = tv_k_unary(builder, TV_K_NEG, tv_k_binary(builder, TV_K_MUL, a.imaginary, b.imaginary));
  tv_inst *real = tv_k_mad(builder, a.real, b.real, cross);
  return (complex_value){
      real, tv_k_mad(builder, a.real, b.imaginary, tv_k_binary(builder, TV_K_MUL, a.imaginary, b.real))};
}

// For up to eight points, `step` apart. Their roots of unity take no full multiplication.
static void transform_power_of_two(tv_kernel_builder *builder, int direction, const complex_value *points,
                                   int count, int step, complex_value *out) {
  if (count == 1) {
    out[0] = points[0];
    return;
  }
  int half = count / 2;
  transform_power_of_two(builder, direction, points, half, 2 * step, out);
  transform_power_of_two(builder, direction, points + step, half, 2 * step, out + half);
  for (int k = 0; k < half; k++) {
    complex_value even = out[k], odd = out[half + k];
    int eighths = 8 * k / count;
    if (eighths == 0) {
      out[k] = add(builder, even, 1, odd);
      out[half + k] = add(builder, even, -1, odd);
    } else if (eighths == 2) {
      out[k] = add_times_i(builder, even, direction, odd);
      out[half + k] = add_times_i(builder, even, -direction, odd);
    } else {
      int side = eighths == 1 ? 1 : -1;
      odd = add_times_i(builder, odd, side * direction, odd);
      out[k] = add_scaled(builder, even, side * M_SQRT1_2, odd);
      out[half + k] = add_scaled(builder, even, -side * M_SQRT1_2, odd);
    }
  }
}

// Opposite points share their cosines and sines, and so do opposite frequencies.
static void transform_odd(tv_kernel_builder *builder, int direction, const complex_value *points, int count,
                          complex_value *out) {
  complex_value sums[TV_LARGEST_RADIX], differences[TV_LARGEST_RADIX];
  out[0] = points[0];
  for (int j = 1; j <= count / 2; j++) {
    sums[j] = add(builder, points[j], 1, points[count - j]);
    differences[j] = add(builder, points[j], -1, points[count - j]);
    out[0] = add(builder, out[0], 1, sums[j]);
  }
  for (int k = 1; k <= count / 2; k++) {
    complex_value cosines = points[0], sines = {0};
    for (int j = 1; j <= count / 2; j++) {
      tv_complex root = tv_root_of_unity(direction, (int64_t)j * k, count);
      cosines = add_scaled(builder, cosines, root.real, sums[j]);
      sines = j == 1 ? scale(builder, root.imaginary, differences[j])
                     : add_scaled(builder, sines, root.imaginary, differences[j]);
    }
    out[k] = add_times_i(builder, cosines, 1, sines);
    out[count - k] = add_times_i(builder, cosines, -1, sines);
  }
}

const tv_index *tv_point_address(const tv_signals *signals, const tv_index *point) {
  tv_indexer *indexer = &signals->emitter->indexer;
  if (signals->padding_period)
    point = tv_index_add(indexer, point, tv_index_quotient(indexer, point, signals->padding_period), 1);
  return tv_index_add(indexer, signals->origin, point, signals->point_step);
}

static tv_inst *part_address(const tv_signals *signals, const tv_index *point, int part) {
  tv_indexer *indexer = &signals->emitter->indexer;
  return tv_index_emit(indexer,
                       tv_index_offset(indexer, tv_point_address(signals, point), part * signals->part_step));
}

static complex_value load_point(const tv_signals *signals, const tv_index *point) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  tv_inst *real = tv_k_load(builder, signals->scratch, part_address(signals, point, 0), signals->lanes);
  return (complex_value){
      real, tv_k_load(builder, signals->scratch, part_address(signals, point, 1), signals->lanes)};
}

static void store_point(const tv_signals *signals, const tv_index *point, complex_value value) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  tv_k_store(builder, signals->scratch, part_address(signals, point, 0), value.real);
  tv_k_store(builder, signals->scratch, part_address(signals, point, 1), value.imaginary);
}

// A GPU loads both parts at once; a CPU uses a broadcast load for each.
static complex_value load_twiddle(const tv_signals *signals, const tv_index *entry) {
  tv_emitter *emitter = signals->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *index = tv_index_scale(indexer, entry, 2);
  if (tv_model_of(emitter->target)->loads_twiddle_pairs) {
    tv_inst *pair =
        tv_emit(emitter, signals->op.twiddles, tv_index_add(indexer, index, tv_index_lane(indexer, 2), 1));
    tv_inst *real = tv_k_lanes(&emitter->builder, pair, 0, 1);
    return (complex_value){real, tv_k_lanes(&emitter->builder, pair, 1, 1)};
  }
  tv_inst *real = tv_emit(emitter, signals->op.twiddles, index);
  return (complex_value){real, tv_emit(emitter, signals->op.twiddles, tv_index_offset(indexer, index, 1))};
}

// The points of one butterfly, in registers.
typedef struct {
  int count;
  complex_value at[TV_LARGEST_RADIX];
} point_group;

static const tv_index *point_of(const tv_signals *signals, const tv_butterfly *butterfly, int i) {
  return tv_index_add(&signals->emitter->indexer, butterfly->first, butterfly->stride, i);
}

static point_group load_points(const tv_signals *signals, const tv_butterfly *butterfly, int count) {
  TV_CHECK(signals->emitter->arena, butterfly->radix >= 2 && butterfly->radix <= TV_LARGEST_RADIX);
  point_group points = {.count = count};
  for (int i = 0; i < count; i++)
    points.at[i] = load_point(signals, point_of(signals, butterfly, i));
  return points;
}

static point_group transform(const tv_signals *signals, const point_group *points) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  point_group results = {.count = points->count};
  if (points->count % 2)
    transform_odd(builder, signals->op.kind.direction, points->at, points->count, results.at);
  else
    transform_power_of_two(builder, signals->op.kind.direction, points->at, points->count, 1, results.at);
  return results;
}

static complex_value times_entry(const tv_signals *signals, complex_value a, const tv_index *index,
                                 int64_t offset) {
  return multiply(&signals->emitter->builder, a,
                  load_twiddle(signals, tv_index_offset(&signals->emitter->indexer, index, offset)));
}

static complex_value twiddled(const tv_signals *signals, const tv_butterfly *butterfly, int i,
                              complex_value a) {
  return butterfly->twiddle && i
             ? times_entry(signals, a, butterfly->twiddle, (i - 1) * butterfly->twiddle_step)
             : a;
}

void tv_emit_butterfly(const tv_signals *signals, const tv_butterfly *butterfly) {
  point_group points = load_points(signals, butterfly, butterfly->radix);
  points = transform(signals, &points);
  for (int i = 0; i < points.count; i++)
    store_point(signals, point_of(signals, butterfly, i), twiddled(signals, butterfly, i, points.at[i]));
}

void tv_emit_butterfly_in_time(const tv_signals *signals, const tv_butterfly *butterfly) {
  point_group points = load_points(signals, butterfly, butterfly->radix);
  for (int i = 0; i < points.count; i++)
    points.at[i] = twiddled(signals, butterfly, i, points.at[i]);
  points = transform(signals, &points);
  for (int i = 0; i < points.count; i++)
    store_point(signals, point_of(signals, butterfly, i), points.at[i]);
}

// Bluestein's convolution. Its way back uses the same twiddles, since a transform with the two parts swapped
// before and after is the inverse one.

static complex_value swap_parts(complex_value a) {
  return (complex_value){a.imaginary, a.real};
}

static const tv_index *in_upper_half(const tv_signals *signals, const tv_index *point) {
  return tv_index_offset(&signals->emitter->indexer, point, signals->op.kind.period / 2);
}

void tv_emit_zero_point(const tv_signals *signals, const tv_index *point) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  tv_inst *zero = tv_k_splat(builder, tv_k_bits(builder, signals->scratch->element, 0), signals->lanes);
  store_point(signals, point, (complex_value){zero, zero});
}

void tv_emit_chirp_in(const tv_signals *signals, const tv_index *point) {
  complex_value lower =
      times_entry(signals, load_point(signals, point), point, tv_first_chirp_entry(signals->op.kind));
  store_point(signals, point, lower);
  store_point(signals, in_upper_half(signals, point), times_entry(signals, lower, point, 0));
}

void tv_emit_filter_butterfly(const tv_signals *signals, const tv_butterfly *butterfly) {
  int64_t spectrum = tv_first_chirp_entry(signals->op.kind) + signals->op.kind.length;
  point_group points = load_points(signals, butterfly, butterfly->radix);
  points = transform(signals, &points);
  for (int i = 0; i < points.count; i++)
    points.at[i] = swap_parts(times_entry(signals, points.at[i], point_of(signals, butterfly, i), spectrum));
  points = transform(signals, &points);
  for (int i = 0; i < points.count; i++)
    store_point(signals, point_of(signals, butterfly, i), points.at[i]);
}

void tv_emit_chirp_out(const tv_signals *signals, const tv_index *point) {
  complex_value upper = times_entry(signals, load_point(signals, in_upper_half(signals, point)), point, 0);
  complex_value sum = add(&signals->emitter->builder, load_point(signals, point), 1, upper);
  store_point(signals, point,
              times_entry(signals, swap_parts(sum), point, tv_first_chirp_entry(signals->op.kind)));
}

// Real signals of odd length.

static tv_inst *real_address(const tv_signals *reals, const tv_index *point) {
  tv_indexer *indexer = &reals->emitter->indexer;
  return tv_index_emit(indexer, tv_index_add(indexer, reals->origin, point, reals->part_step));
}

// `sum` may be NULL for zero.
static tv_inst *add_real_term(tv_kernel_builder *builder, tv_inst *sum, double factor, tv_inst *a) {
  tv_inst *constant = tv_k_real(builder, a->type.element, factor);
  return sum ? tv_k_mad(builder, a, constant, sum) : tv_k_binary(builder, TV_K_MUL, a, constant);
}

void tv_emit_butterfly_from_reals(const tv_signals *signals, const tv_signals *reals,
                                  const tv_butterfly *butterfly) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  int radix = butterfly->radix;
  tv_inst *points[TV_LARGEST_RADIX] = {0};
  for (int i = 0; i < radix; i++)
    points[i] = tv_k_load(builder, reals->scratch, real_address(reals, point_of(signals, butterfly, i)),
                          reals->lanes);
  for (int k = 0; k <= radix / 2; k++) {
    complex_value result = {points[0], NULL};
    for (int j = 1; j <= radix / 2; j++) {
      tv_complex root = tv_root_of_unity(TV_FORWARD, (int64_t)j * k, radix);
      result.real = add_real_term(builder, result.real, root.real,
                                  add_or_subtract(builder, points[j], 1, points[radix - j]));
      if (k)
        result.imaginary = add_real_term(builder, result.imaginary, root.imaginary,
                                         add_or_subtract(builder, points[j], -1, points[radix - j]));
    }
    if (!k)
      result.imaginary =
          tv_k_splat(builder, tv_k_bits(builder, signals->scratch->element, 0), signals->lanes);
    store_point(signals, point_of(signals, butterfly, k), twiddled(signals, butterfly, k, result));
  }
}

void tv_emit_butterfly_to_reals(const tv_signals *signals, const tv_signals *reals,
                                const tv_butterfly *butterfly) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  int radix = butterfly->radix;
  point_group points = load_points(signals, butterfly, radix / 2 + 1);
  for (int k = 0; k < points.count; k++)
    points.at[k] = twiddled(signals, butterfly, k, points.at[k]);
  for (int j = 0; j <= radix / 2; j++) {
    tv_inst *cosines = points.at[0].real, *sines = NULL;
    for (int k = 1; k < points.count; k++) {
      tv_complex root = tv_root_of_unity(TV_BACKWARD, (int64_t)j * k, radix);
      cosines = add_real_term(builder, cosines, root.real, points.at[k].real);
      sines = j ? add_real_term(builder, sines, root.imaginary, points.at[k].imaginary) : NULL;
    }
    tv_k_store(builder, reals->scratch, real_address(reals, point_of(signals, butterfly, j)),
               sines ? add_or_subtract(builder, cosines, -1, sines) : cosines);
    if (sines)
      tv_k_store(builder, reals->scratch, real_address(reals, point_of(signals, butterfly, radix - j)),
                 add_or_subtract(builder, cosines, 1, sines));
  }
}

static complex_value weigh_frequency(const tv_signals *signals, const tv_index *frequency, complex_value a) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  complex_value weights =
      load_twiddle(signals, tv_index_offset(&signals->emitter->indexer, frequency, signals->op.kind.period));
  tv_inst *real = tv_k_binary(builder, TV_K_MUL, a.real, weights.real);
  return (complex_value){real, tv_k_binary(builder, TV_K_MUL, a.imaginary, weights.imaginary)};
}

static const tv_index *final_place(const tv_signals *signals, const tv_index *frequency) {
  tv_emitter *emitter = signals->emitter;
  return tv_index_value(&emitter->indexer, tv_emit(emitter, signals->op.places, frequency), 0,
                        signals->op.kind.length);
}

void tv_emit_place_frequency(const tv_signals *signals, const tv_signals *given, const tv_index *frequency) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  complex_value own = load_point(given, frequency);
  own.imaginary = tv_k_select(builder, tv_index_emit_less(&signals->emitter->indexer, frequency, 1),
                              tv_k_bits(builder, own.real->type.element, 0), own.imaginary);
  store_point(signals, final_place(signals, frequency), weigh_frequency(signals, frequency, own));
}

void tv_emit_real_split_step(const tv_signals *signals, const tv_index *frequency) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  tv_indexer *indexer = &signals->emitter->indexer;
  int64_t length = signals->op.kind.length;
  const tv_index *place = frequency;
  const tv_index *mirror_place = tv_index_add(indexer, tv_index_constant(indexer, length), frequency, -1);
  complex_value own, mirror;
  if (signals->op.kind.direction == TV_FORWARD) {
    // The spectrum of the pairs is periodic, so frequency `length` is frequency 0.
    place = final_place(signals, place);
    mirror_place = final_place(signals, mirror_place);
    own = load_point(signals, place);
    mirror = load_point(signals, tv_index_remainder(indexer, mirror_place, length));
  } else {
    // Both ends of a real signal's spectrum are real, whatever is given.
    own = load_point(signals, place);
    mirror = load_point(signals, mirror_place);
    tv_inst *is_end = tv_index_emit_less(indexer, frequency, 1);
    tv_inst *zero = tv_k_bits(builder, own.real->type.element, 0);
    own.imaginary = tv_k_select(builder, is_end, zero, own.imaginary);
    mirror.imaginary = tv_k_select(builder, is_end, zero, mirror.imaginary);
  }
  mirror.imaginary = tv_k_unary(builder, TV_K_NEG, mirror.imaginary);
  complex_value even = add(builder, own, 1, mirror), odd = add(builder, own, -1, mirror);
  odd = multiply(builder, odd,
                 load_twiddle(signals, tv_index_offset(indexer, frequency, signals->op.kind.period)));
  store_point(signals, place, add(builder, even, 1, odd));
  tv_inst *real = tv_k_binary(builder, TV_K_SUB, even.real, odd.real);
  store_point(signals, mirror_place,
              (complex_value){real, tv_k_binary(builder, TV_K_SUB, odd.imaginary, even.imaginary)});
}

void tv_load_result(const tv_signals *signals, const tv_index *point, tv_inst **out_parts) {
  tv_short_fft_kind kind = signals->op.kind;
  bool is_in_order = kind.is_odd ? kind.direction == TV_BACKWARD : kind.period > kind.length;
  complex_value result = load_point(signals, is_in_order ? point : final_place(signals, point));
  if (kind.is_odd && kind.direction == TV_FORWARD)
    result = weigh_frequency(signals, point, result);
  if (signals->op.kind.divisor != 1)
    result = scale(&signals->emitter->builder, 1 / (double)signals->op.kind.divisor, result);
  out_parts[0] = result.real;
  out_parts[1] = result.imaginary;
}

// How many loads would take an instruction for each lane, with the lanes `step` apart in the operands.
static int count_scattered_loads(const tv_emitter *like, const tv_short_fft *op, int64_t step, int lanes) {
  tv_emitter *trial = tv_emitter_create(like->arena, like->fusion, like->target);
  const tv_index *index = tv_index_scale(&trial->indexer, tv_index_lane(&trial->indexer, lanes), step);
  for (int part = 0; part < op->part_count; part++)
    tv_emit(trial, op->parts[part], index);
  int count = 0;
  for (int i = 0; i < trial->notes.count; i++) {
    const tv_note *note = &trial->notes.items[i];
    int64_t lane_step;
    count +=
        note->kind == TV_NOTE_LOAD && (!tv_index_lane_step(note->index, &lane_step) || llabs(lane_step) > 2);
  }
  return count;
}

bool tv_reads_along_points(const tv_emitter *like, const tv_short_fft *op, int signal_count) {
  int across = count_scattered_loads(like, op, op->after > 1 ? 1 : op->given_count, signal_count);
  return count_scattered_loads(like, op, op->after, (int)tv_min(op->given_count, signal_count)) < across;
}

int64_t tv_fft_work(const tv_short_fft *op, int lanes) {
  int64_t point_cycles = 8;
  for (int pass = 0; pass < op->radices.count; pass++)
    point_cycles += 2 + op->radices.items[pass] / 3;
  if (op->kind.period > op->kind.length)
    point_cycles *= 4;
  return tv_min(tv_ceil_divide(op->before * op->after, lanes) * op->result_count, INT64_MAX >> 10) *
         point_cycles;
}
