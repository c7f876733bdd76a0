// The butterflies of trivet.short_fft, an in-place mixed-radix FFT by decimation in frequency, on points in
// scratch. The CPU and GPU lowerings supply the loops around them.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_FFT_BUTTERFLIES_H
#define TRIVET_COMPILER_CODEGEN_COMMON_FFT_BUTTERFLIES_H

#include "compiler/codegen/common/emitter.h"
#include "compiler/decompose/math/short_fft.h"

// The transforms that are being worked on, one in each lane.
typedef struct {
  tv_emitter *emitter;
  tv_short_fft op;
  int lanes;
  tv_kernel_buffer *scratch;
  const tv_index *origin; // in scratch, as are the steps
  int64_t point_step, part_step;
  int64_t padding_period; // a place is left free after so many points; 0 for none
} tv_signals;

// Where a point's real part lies in scratch.
const tv_index *tv_point_address(const tv_signals *signals, const tv_index *point);

// On the points `stride` apart from `first`.
typedef struct {
  int radix;
  const tv_index *first, *stride;
  const tv_index *twiddle; // the entry for its point 1, or NULL
  int64_t twiddle_step;
} tv_butterfly;

// Decimation in frequency applies the twiddles afterwards. Decimation in time applies them first, and its
// passes run in the opposite order, from digit-reversed points.
void tv_emit_butterfly(const tv_signals *signals, const tv_butterfly *butterfly);
void tv_emit_butterfly_in_time(const tv_signals *signals, const tv_butterfly *butterfly);
void tv_emit_zero_point(const tv_signals *signals, const tv_index *point);

// A convolution's three steps that have factors of their own. The first and the last include the pass of
// radix 2, in which the upper half is zero or not needed. The second is the last pass forward, the filter,
// and the first pass back.
void tv_emit_chirp_in(const tv_signals *signals, const tv_index *point);
void tv_emit_filter_butterfly(const tv_signals *signals, const tv_butterfly *butterfly);
void tv_emit_chirp_out(const tv_signals *signals, const tv_index *point);

// For a real signal of odd length, whose points lie in order in `reals`: the first pass forward, and the last
// pass back, with only the lower half of the runs. The passes back are by decimation in time, so the `given`
// frequencies are first put in their places.
void tv_emit_butterfly_from_reals(const tv_signals *signals, const tv_signals *reals,
                                  const tv_butterfly *butterfly);
void tv_emit_butterfly_to_reals(const tv_signals *signals, const tv_signals *reals,
                                const tv_butterfly *butterfly);
void tv_emit_place_frequency(const tv_signals *signals, const tv_signals *given, const tv_index *frequency);

// The split step of a real FFT, for one frequency and its mirror image: converts between the spectrum of a
// real signal and that of its pairs of points, read as complex numbers. It follows the butterflies of a
// forward transform and precedes those of a backward one.
void tv_emit_real_split_step(const tv_signals *signals, const tv_index *frequency);

// Loads the real and imaginary parts of result `point`, undoing the digit reversal and scaling.
void tv_load_result(const tv_signals *signals, const tv_index *point, tv_inst **out_parts);

// Whether the operands' memory runs along the points rather than across `signal_count` neighbouring signals.
bool tv_reads_along_points(const tv_emitter *like, const tv_short_fft *op, int signal_count);

// In cycles, with one signal to a lane.
int64_t tv_fft_work(const tv_short_fft *op, int lanes);

#endif
