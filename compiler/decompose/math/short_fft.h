// trivet.short_fft: FFTs that are short enough to be done in a task's scratch memory, along the middle axis
// of [before, points, after]. The result has the two parts of each number as a further axis.
//
// They are done in place, by decimation in frequency, in one round of butterflies for each radix. A real
// transform treats pairs of its points as complex ones, and so has half the length.
#ifndef TRIVET_COMPILER_DECOMPOSE_MATH_SHORT_FFT_H
#define TRIVET_COMPILER_DECOMPOSE_MATH_SHORT_FFT_H

#include "base/target.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/math/complex_math.h"

enum { TV_FORWARD = -1, TV_BACKWARD = 1, TV_LARGEST_RADIX = 61 };

typedef struct {
  double real, imaginary;
} tv_complex;

// exp(2 pi i direction step / period).
tv_complex tv_root_of_unity(int direction, int64_t step, int64_t period);

typedef struct {
  int direction;
  bool is_real; // the signal is: a forward transform takes one part, and a backward one gives pairs of points
  int64_t length;  // of the complex transform; it has no prime factor above TV_LARGEST_RADIX
  int64_t divisor; // of the results
} tv_short_fft_kind;

// What a node stands for.
typedef struct {
  tv_short_fft_kind kind;
  tv_integers radices;
  // A round that cuts runs of `span` points has its twiddles from entry `length - span` on. Those that
  // mix the frequencies of a real signal with their mirror images start at entry `length`.
  const tv_value *twiddles;
  const tv_value *places; // where each frequency ends up, and then `length`
  tv_value *const *parts;
  int part_count;
  int64_t before, given_count, result_count, after;
} tv_short_fft;

tv_short_fft tv_describe_short_fft(const tv_node *node);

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
