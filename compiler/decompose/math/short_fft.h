// trivet.short_fft: FFTs that are short enough to be done in a task's scratch memory, along the middle axis
// of [before, points, after]. The result has the two parts of each number as a further axis.
//
// They are done in place, by decimation in frequency, in one round of butterflies for each radix. A real
// transform treats pairs of its points as complex ones, and so has half the length.
//
// There are two variants, where the model has them. A real signal of odd length keeps its length, but half of
// the runs that the first round leaves mirror the others, and are skipped. And any length can be transformed
// by Bluestein's convolution, whose period is at least twice as long.
#ifndef TRIVET_COMPILER_DECOMPOSE_MATH_SHORT_FFT_H
#define TRIVET_COMPILER_DECOMPOSE_MATH_SHORT_FFT_H

#include "base/target.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/math/complex_math.h"

enum { TV_FORWARD = -1, TV_BACKWARD = 1, TV_LARGEST_RADIX = 61 };

typedef struct {
  double real, imaginary;
} tv_complex;

static inline tv_complex tv_complex_product(tv_complex a, tv_complex b) {
  return (tv_complex){a.real * b.real - a.imaginary * b.imaginary,
                      a.real * b.imaginary + a.imaginary * b.real};
}

// exp(2 pi i direction step / period).
tv_complex tv_root_of_unity(int direction, int64_t step, int64_t period);

typedef struct {
  int direction;
  bool is_real; // the signal is: a forward transform takes one part, and a backward one gives pairs of points
  bool is_odd;  // so is that signal's length, and the last of those pairs ends with the first point again
  int64_t length;  // of the complex transform
  int64_t period;  // the length, or that of the convolution; it has no prime factor above TV_LARGEST_RADIX
  int64_t divisor; // of the results
} tv_short_fft_kind;

// What a node stands for.
typedef struct {
  tv_short_fft_kind kind;
  tv_integers radices;
  // A round that cuts runs of `span` points has its twiddles from entry `period - span` on. From entry
  // `period` on, a real signal has one for each frequency: to mix it with its mirror image, or for an odd
  // length, a factor for each of its parts. Then come a convolution's chirp, and its filter's spectrum in
  // digit-reversed order.
  const tv_value *twiddles;
  const tv_value *places; // where each frequency or its mirror image ends up, and then `length`
  tv_value *const *parts;
  int part_count;
  int64_t before, given_count, result_count, after;
} tv_short_fft;

tv_short_fft tv_describe_short_fft(const tv_node *node);

static inline int64_t tv_first_chirp_entry(tv_short_fft_kind kind) {
  return kind.period + (kind.is_real ? kind.length / 2 + 1 : 0);
}

// The most that a CPU's task takes. Loads may run a vector's points past the end.
static inline int64_t tv_fft_scratch_vectors(const tv_short_fft *op, int64_t lanes) {
  return (op->kind.is_odd ? 3 : 2) * (op->kind.period + 1) + 2 * lanes;
}

// Within a round, the twiddle for output d > 0 of a run's butterfly b is b * butterfly + (d - 1) * digit.
typedef struct {
  int64_t butterfly, digit;
} tv_twiddle_steps;

// A GPU's work-items take adjacent butterflies at once; a CPU takes a butterfly's outputs one by one.
static inline tv_twiddle_steps tv_twiddle_steps_for(const tv_target *target, int64_t radix, int64_t span) {
  return tv_model_of(target)->wants_coalesced_twiddles ? (tv_twiddle_steps){1, span / radix}
                                                       : (tv_twiddle_steps){radix - 1, 1};
}

// How many points of one element type a task's scratch holds, for all of its transforms together.
int64_t tv_short_fft_capacity(const tv_target *target, tv_element element);

tv_value *tv_g_short_fft(tv_graph_builder *graph, const tv_target *target, tv_parts signal,
                         tv_short_fft_kind kind);

#endif
