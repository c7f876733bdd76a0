// What the compiler does differently for each execution model, as one table for each. A new kind of device is
// a new table here, and one of lowerings in codegen/lower_fusion.c; nothing else reads the model.
//
// The other headers of this folder hold the thresholds that are not per model, by subject. In all of them:
// - "Rounding" marks values that can change a result's bits. They must never depend on the number of threads,
//   and should not follow cache sizes, or results differ between machines of one instruction set.
// - "Bench" names programs of bench/programs or bench/models to time when a value changes.
// - Constants of an algorithm, such as a radix or an array's bound, stay beside their code.
#ifndef TRIVET_COMPILER_COST_MODEL_H
#define TRIVET_COMPILER_COST_MODEL_H

#include "base/target.h"
#include "program/kernel/kernel.h"

typedef struct {
  int64_t batch, m, n, k;
  bool has_k_lanes;  // vectors run along K
  bool fetches_rows; // the RHS comes from memory, and its rows are contiguous
} tv_matmul_size;

typedef struct {
  int64_t batch, rows, keys;
  bool is_online, has_column_products;
} tv_attention_size;

typedef struct {
  int64_t length;    // of the first run of reduced axes, which is the one to split
  int64_t rest;      // the product of the other reduced axes
  int64_t row_width; // the product of the kept axes after the last reduced one
  int64_t result_count;
} tv_reduction_size;

// The size of a sequence of fusions that may become a tiled fusion, before tiling.
typedef struct {
  int64_t tiles;        // the most tiles that it can be split into
  int64_t bytes;        // of the largest array that its loops run through
  int64_t iterations;   // of its longest loops
  int64_t scanned_rows; // the fewest of any scan, or 0
  int64_t signal_bytes; // an element for each signal, of the FFT with the fewest along its leading axis; or 0
  // Of its matmuls, or 0: the fewest rows; and the GCD and LCM of their batch sizes, since a tile must not
  // straddle two matrices.
  int64_t matmul_rows, fewest_matrices, most_matrices;
  int64_t matmul_short_side; // the greatest, over its matmuls, of the least of M, N and K
} tv_tiled_size;

// The counts of tiles that will do, and the best one.
typedef struct {
  int64_t least, wanted, most;
} tv_count_range;

// A launch as one step of a fused kernel, which is a single task.
typedef struct {
  double cycles;        // counted against the watchdog; 0 without one
  bool is_better_alone; // it gains more from the whole device than its launch costs
} tv_launch_cost;

// How a scatter whose updates may collide is made parallel.
typedef enum {
  TV_SCATTER_IN_BLOCKS, // each task owns a tile of the array, or a private copy
  TV_SCATTER_BY_KEYS,   // the keys are searched or sorted, so that no updates collide
} tv_scatter_strategy;

typedef struct {
  // Loops and memory.
  bool wants_finest_tasks;     // the hardware schedules tasks at no cost, so each takes one vector of results
  bool prefers_32_bit_indices; // 64-bit arithmetic takes several instructions
  bool has_cached_scratch;     // scratch is ordinary memory, which is fast only while it fits the cache
  int max_shuffled_load_step;  // in elements, at most TV_LONGEST_NEAR_STEP; wider strides load each lane
  bool shuffles_windows;       // any fixed pattern of nearby lanes is cheaper to shuffle than to load
  bool merges_loads;           // of adjacent elements, which the back end would leave apart
  bool branches_on_clamps;     // a predictable branch costs less than a load for each lane

  // Elementwise functions. Rounding.
  bool has_fast_f64; // where there is f64, it has half the throughput of f32

  // Matmuls and convolutions. Rounding: all.
  bool searches_operand_order;  // speed depends on which axis the vectors run along
  bool streams_matvecs;         // a matmul reads a large matrix faster than a reduction does
  bool batches_tiny_matmuls;    // and takes many tiny matrices faster
  bool prefers_channels_last;   // micro-kernels can then read windows in place
  bool has_direct_convolutions; // a task can keep a block of positions in vector registers
  bool has_winograd;
  bool has_banded_matmuls;
  int64_t (*split_k_parts)(tv_matmul_size size);

  // Attention. Rounding: all.
  bool has_column_products; // otherwise they take a second sweep, over the transposed scores
  // Whether the smallest tile fits a task. `features` are the dots' depths and the sums' widths together.
  bool (*fits_attention)(const tv_target *target, tv_element element, int64_t features);
  int64_t (*attention_parts)(tv_attention_size size);

  // Reductions, scans and scatters. Rounding: all.
  bool vectorizes_across_short_rows;
  tv_scatter_strategy scatter_strategy;
  // Both give the whole length where the results alone are parallel enough. A scan's input is
  // [before, length, after].
  int64_t (*reduction_part_length)(const tv_target *target, tv_reduction_size size);
  int64_t (*scan_part_length)(const tv_target *target, int64_t before, int64_t length, int64_t after);

  // FFTs and linear algebra. Rounding: all but the first two.
  bool loads_twiddle_pairs;      // both parts in one load, instead of a broadcast of each
  bool wants_coalesced_twiddles; // adjacent work-items take adjacent butterflies
  int max_fft_radix;
  bool
      has_fft_variants; // a short FFT may be a convolution or of an odd real signal, and may have an epilogue
  // The longest transform of one kernel, along the middle axis of [before, length, after]. Scratch holds
  // `capacity` points, each of two parts of `bytes`.
  int64_t (*max_fft_points)(const tv_target *target, int64_t capacity, int64_t bytes, int64_t before,
                            int64_t after);
  // Of an LU panel in registers, and of one that is the whole matrix. With 0, only small matrices are
  // factored in kernels.
  int max_panel_columns, max_sole_panel_columns;
  bool has_matrix_routines; // a task can hold whole matrices in scratch

  // Fusion.
  bool fuses_horizontally;      // a small kernel leaves most of the device idle
  int64_t min_tiled_rows_bytes; // the least array for which tiled fusion of rows pays
  tv_count_range (*row_tile_counts)(const tv_target *target, const tv_tiled_size *size);
  tv_count_range (*matmul_tile_counts)(const tv_target *target, const tv_tiled_size *size,
                                       int64_t max_tile_bytes);

  // Launch fusion.
  bool has_parallel_loops; // a task can run a loop's iteration, with its temporaries in scratch
  bool has_watchdog;       // a long kernel may be killed, so fused loops run in slices
  bool has_vector_copies;  // otherwise a fused copy costs a cycle for each byte
  tv_launch_cost (*fused_launch_cost)(const tv_target *target, const tv_kernel *kernel, int64_t work_cycles);
} tv_cost_model;

extern const tv_cost_model tv_simd_cores_model, tv_simt_groups_model;

const tv_cost_model *tv_model_of(const tv_target *target);

#endif
