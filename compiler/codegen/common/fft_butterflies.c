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
  tv_inst *real = tv_k_fma(builder, b.real, constant, a.real);
  return (complex_value){real, tv_k_fma(builder, b.imaginary, constant, a.imaginary)};
}

static complex_value multiply(tv_kernel_builder *builder, complex_value a, complex_value b) {
  tv_inst *cross = tv_k_unary(builder, TV_K_NEG, tv_k_binary(builder, TV_K_MUL, a.imaginary, b.imaginary));
  tv_inst *real = tv_k_fma(builder, a.real, b.real, cross);
  return (complex_value){
      real, tv_k_fma(builder, a.real, b.imaginary, tv_k_binary(builder, TV_K_MUL, a.imaginary, b.real))};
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

void tv_emit_butterfly(const tv_signals *signals, int radix, const tv_index *first, const tv_index *stride,
                       const tv_index *twiddle, int64_t twiddle_step) {
  tv_kernel_builder *builder = &signals->emitter->builder;
  tv_indexer *indexer = &signals->emitter->indexer;
  TV_CHECK(builder->arena, radix >= 2 && radix <= TV_LARGEST_RADIX);
  complex_value points[TV_LARGEST_RADIX] = {0}, results[TV_LARGEST_RADIX] = {0};
  for (int i = 0; i < radix; i++)
    points[i] = load_point(signals, tv_index_add(indexer, first, stride, i));
  if (radix % 2)
    transform_odd(builder, signals->op.kind.direction, points, radix, results);
  else
    transform_power_of_two(builder, signals->op.kind.direction, points, radix, 1, results);
  for (int i = 0; i < radix; i++) {
    if (twiddle && i)
      results[i] = multiply(builder, results[i],
                            load_twiddle(signals, tv_index_offset(indexer, twiddle, (i - 1) * twiddle_step)));
    store_point(signals, tv_index_add(indexer, first, stride, i), results[i]);
  }
}

static const tv_index *final_place(const tv_signals *signals, const tv_index *frequency) {
  tv_emitter *emitter = signals->emitter;
  return tv_index_value(&emitter->indexer, tv_emit(emitter, signals->op.places, frequency), 0,
                        signals->op.kind.length);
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
  odd = multiply(builder, odd, load_twiddle(signals, tv_index_offset(indexer, frequency, length)));
  store_point(signals, place, add(builder, even, 1, odd));
  tv_inst *real = tv_k_binary(builder, TV_K_SUB, even.real, odd.real);
  store_point(signals, mirror_place,
              (complex_value){real, tv_k_binary(builder, TV_K_SUB, odd.imaginary, even.imaginary)});
}

void tv_load_result(const tv_signals *signals, const tv_index *point, tv_inst **out_parts) {
  complex_value result = load_point(signals, final_place(signals, point));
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
  return tv_min(tv_ceil_divide(op->before * op->after, lanes) * op->result_count, INT64_MAX >> 10) *
         point_cycles;
}
