// Thresholds of FFTs and linear algebra. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_NUMERICS_H
#define TRIVET_COMPILER_COST_NUMERICS_H

#include "base/integers.h"

// FFTs. Rounding: the first and the last. Bench: spectrogram.
enum {
  TV_MAX_TWIDDLE_TABLE_ENTRIES = 1 << 14, // more are products from two tables, which keeps constants small
  TV_FFT_POINTS_PER_ITEM = 8,             // one butterfly of the usual radix
  TV_MIN_FFT_COLUMN_BYTES = 64,           // that a work-group reads and writes side by side, to coalesce
  TV_MAX_FFT_TILE_INSTS =
      400, // to read a tile of signals in one go; otherwise it takes a pass through scratch
  // A convolution works on one half at a time, and mostly in smaller blocks, so a half may have so many times
  // the points of a short FFT.
  TV_CONVOLUTION_CAPACITY_FACTOR = 2,
};

// LU and triangular solves, on panels in registers. Rounding: the first three. Bench:
// newton_inverse_kinematics, gaussian_process_f64.
enum {
  TV_PANEL_REGISTER_BYTES = 256,      // of one work-item; more would spill
  TV_MIN_PANEL_ROW_BYTES = 32,        // with less, the passes over the matrix take longer than the host does
  TV_MAX_SUBSTITUTION_ROWS = 1024,    // a longer one is faster as two halves with a matmul between them
  TV_MAX_SUBSTITUTED_COLUMNS = 8,     // at a time; each takes registers
  TV_SUBSTITUTION_WORK_ITEMS = 32768, // so many fill a device, and only then does each take more columns
};

// Matrix routines on SIMD cores, in rows or columns. Rounding: all that choose between a kernel and LAPACK.
// Bench: newton_inverse_kinematics.
enum {
  TV_MAX_ROUTINE_ORDER = 128,         // beyond, LAPACK's blocking and the threads repay a call
  TV_MAX_ROUTINE_LENGTH = 256,        // of a matrix that is not square; its sums are not cascades
  TV_MAX_LANE_ORDER = 32,             // with a matrix in each lane, larger ones leave the L1 cache
  TV_MAX_UNROLLED_ORDER = 4,          // up to here, unrolled arithmetic that fuses is faster
  TV_MIN_DOT_SUBSTITUTION_ORDER = 32, // below, sums across lanes cost more than they save
  TV_MAX_SPECTRAL_ORDER = 64,         // for eigh and the SVD; beyond, a group leaves the L2 cache
  TV_MAX_TWO_REGISTER_ORDER = 8, // up to here, two registers of matrices hide the latency of the rotations
  TV_MAX_UNREFINED_VALUES = 8,   // beyond, the QR iteration's singular values are less accurate than LAPACK's
  TV_MAX_UNREFINED_VECTORS = 25, // and its vectors
  TV_MAX_PLAIN_SUM_ROWS = 16,    // in longer columns of LU and QR, partial sums lessen the rounding error
};

// The right-hand sides of one task of a solve: enough to repay the task, and to reuse the matrix.
static inline int64_t tv_max_task_sides(int64_t order) {
  return tv_max(2048 / order / 32, 1) * 32;
}

// Rounding.
enum { TV_MIN_RECIPROCAL_USES = 256 }; // of each divisor; fewer may wait for the reciprocal's longer latency

#endif
