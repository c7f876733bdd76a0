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

// One butterfly, on the points `stride` apart from `first`. `twiddle` is the entry for its output 1, or NULL.
void tv_emit_butterfly(const tv_signals *signals, int radix, const tv_index *first, const tv_index *stride,
                       const tv_index *twiddle, int64_t twiddle_step);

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
