// Thresholds of FFTs and linear algebra. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_NUMERICS_H
#define TRIVET_COMPILER_COST_NUMERICS_H

// FFTs. Rounding: the first. Bench: spectrogram.
enum {
  TV_MAX_TWIDDLE_TABLE_ENTRIES = 1 << 14, // more are products from two tables, which keeps constants small
  TV_FFT_POINTS_PER_ITEM = 8,             // one butterfly of the usual radix
  TV_MIN_FFT_COLUMN_BYTES = 64,           // that a work-group reads and writes side by side, to coalesce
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

#endif
