// The cost model of CPUs: a few cores with wide vectors and caches, which want long tasks.
#include "compiler/cost/attention.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/loops.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/model.h"

#include <limits.h>

// A matrix-vector product with short rows is split along K, so that each thread reads whole rows. So is a
// small batch with a few rows each, as in decoding with grouped attention, and more finely, since its
// matrices are less likely to be in the cache. Gives the fewest terms of a part, or 0. Rounding. Bench:
// matrix_vector_bf16.
static int64_t streamed_part_terms(tv_matmul_size size) {
  enum {
    MAX_BATCHED_ROWS = 4,         // so few take one row of tiles, which reads the matrix once
    LONG_ROW_ELEMENTS = 8192,     // many threads can share such rows and still stream them
    MIN_ELEMENTS = 65536,         // of all the matrices; fewer do not repay threads
    PART_ELEMENTS = 32768,        // of a matrix; enough to repay a task
    BATCHED_PART_ELEMENTS = 8192, // likewise
    MIN_TERMS = 64,               // keeps the partial results small beside the matrix
  };
  bool is_batch = size.batch > 1;
  if (size.m > (is_batch ? MAX_BATCHED_ROWS : TV_MIN_MATRIX_ROWS - 1) || size.has_k_lanes ||
      size.n >= LONG_ROW_ELEMENTS || size.k < MIN_ELEMENTS / (size.batch * size.n))
    return 0;
  return tv_max((is_batch ? BATCHED_PART_ELEMENTS : PART_ELEMENTS) / size.n, MIN_TERMS);
}

// A few more rows times a matrix in memory are split for the same reason, though each part costs more partial
// results. Rounding. Bench: minilm_query.
static int64_t few_rows_parts(tv_matmul_size size) {
  enum { MAX_PARTS = 16 };
  if (size.batch > 1 || size.m < TV_MIN_MATRIX_ROWS || size.m > TV_MAX_STREAMING_ROWS || size.has_k_lanes ||
      !size.fetches_rows || size.n >= TV_LONG_ROW_ELEMENTS)
    return 1;
  int64_t terms = tv_max(TV_STREAMED_PART_TERMS_PER_ROW * size.m, TV_MIN_FETCHED_ELEMENTS / 2 / size.n);
  return 2 * size.k < terms ? 1 : tv_round_down_to_power_of_two(tv_min(tv_max(size.k / terms, 2), MAX_PARTS));
}

// Split-K gives threads work where results are few. Rounding. Bench: autoencoder_gradient.
static int64_t split_k_parts(tv_matmul_size size) {
  enum {
    MAX_RESULTS = 256 * 256,  // more are parallel enough
    MAX_K_LANES_ROWS = 255,   // likewise, with vectors along K
    USUAL_PARTS = 16,         // over the whole batch; each is a partial result to store and add
    MIN_PART_TERMS = 1024,    // fewer do not repay that
    MAX_PARTS = 256,          // while the partial results are within MAX_RESULTS
    LONG_PART_FMAS = 1 << 18, // of each part, if there are more than usual
  };
  int64_t results = size.batch * size.m * size.n;
  if (results == 0 || results > MAX_RESULTS ||
      (size.has_k_lanes && size.batch * tv_max(size.m, size.n) > MAX_K_LANES_ROWS))
    return 1;
  int64_t streamed = streamed_part_terms(size);
  int64_t usual = tv_min(size.k / (streamed ? streamed : MIN_PART_TERMS), USUAL_PARTS / size.batch);
  int64_t long_parts = size.k / tv_max(LONG_PART_FMAS / (size.m * size.n), MIN_PART_TERMS);
  int64_t many = tv_min(long_parts, tv_min(MAX_PARTS / size.batch, MAX_RESULTS / results));
  return tv_max(tv_max(usual, many), few_rows_parts(size));
}

// Whole rows stream best, so a part takes all of a row's columns. Rounding. Bench: label_loss.
static int64_t reduction_part_length(const tv_target *target, tv_reduction_size size) {
  enum {
    FEW_TASKS = 8,            // with fewer, any long reduction is split
    ENOUGH_TASKS = 64,        // with fewer, a large one is
    LARGE_ELEMENTS = 1 << 21, // fewer do not repay the second kernel with those tasks
    WANTED_PARTS = 256,       // of a large one, over all its results
    PART_ELEMENTS = 8192,     // enough to repay a task
    MIN_PART_ROWS = 16,       // keeps the partial results small beside the input
  };
  (void)target;
  int64_t tasks = size.result_count / size.row_width;
  int64_t elements = size.result_count * size.length * size.rest;
  if (tasks >= (elements < LARGE_ELEMENTS ? FEW_TASKS : ENOUGH_TASKS))
    return size.length;
  // With a power of two, reductions of one length get part counts that divide each other, so a tiled fusion
  // of them has many tiles.
  int64_t rows = tv_round_down_to_power_of_two(tv_max(PART_ELEMENTS / size.row_width, MIN_PART_ROWS));
  int64_t shortest = tv_ceil_divide(rows, size.rest);
  return tasks < FEW_TASKS ? shortest : tv_max(size.length / (WANTED_PARTS / tasks), shortest);
}

// Rounding. Bench: running_sums.
static int64_t scan_part_length(const tv_target *target, int64_t before, int64_t length, int64_t after) {
  enum {
    ENOUGH_TASKS = 8,      // to occupy the cores without a split
    PART_ELEMENTS = 32768, // enough to repay a task and the second pass
    TASK_LINES = 16,       // adjacent lines are scanned together, in vectors
  };
  (void)target;
  return before * tv_ceil_divide(after, TASK_LINES) >= ENOUGH_TASKS
             ? length
             : PART_ELEMENTS / tv_min(after, TASK_LINES);
}

// A task fills its lanes with several transforms. Rounding. Bench: spectrogram.
static int64_t max_fft_points(const tv_target *target, int64_t capacity, int64_t bytes, int64_t before,
                              int64_t after) {
  enum { MAX_LONE_POINTS = 128 }; // a longer transform with few others beside it is split to fill the lanes
  int64_t lanes = target->hardware.vector_bytes / bytes;
  return 2 * before * after < lanes ? tv_min(capacity / lanes, MAX_LONE_POINTS) : capacity / lanes;
}

// Tiled fusion. Bench: layer_norm_odd for rows, attention for matmuls.
enum {
  MIN_TILES = 8,                   // each is a task, and fewer leave cores idle
  MIN_TILE_BYTES = 256,            // less does not repay a tile's loops
  ROW_TILE_BYTES = 8 << 10,        // a few such arrays fit the L1 cache
  MAX_ROW_TILE_BYTES = 512 << 10,  // more leaves the L2 cache
  MATMUL_TILE_BYTES = 64 << 10,    // fits the L2 cache beside the packed operands
  MAX_MATMUL_TILE_BYTES = 4 << 20, // more leaves a core's share of the last-level cache
  MATMUL_TILE_ROWS = 128,          // each tile reads the other operand again, so it should have many
  WANTED_MATMUL_TILES = 16,        // for so many, tiles may have half those rows
  MIN_MATMUL_TILE_ROWS = 32,       // with fewer, that costs more than tiling saves
};

static tv_count_range row_tile_counts(const tv_target *target, const tv_tiled_size *size) {
  (void)target;
  tv_count_range range = {tv_max(tv_ceil_divide(size->bytes, MAX_ROW_TILE_BYTES), MIN_TILES),
                          size->bytes / ROW_TILE_BYTES, size->bytes / MIN_TILE_BYTES};
  if (size->scanned_rows)
    range.most = tv_min(range.most, size->scanned_rows / TV_TILE_VECTOR_ROWS);
  return range;
}

static tv_count_range matmul_tile_counts(const tv_target *target, const tv_tiled_size *size,
                                         int64_t max_tile_bytes) {
  (void)target;
  int64_t largest = tv_min(MAX_MATMUL_TILE_BYTES, max_tile_bytes);
  tv_count_range range = {tv_max(tv_ceil_divide(size->bytes, largest), MIN_TILES),
                          size->bytes / MATMUL_TILE_BYTES, size->bytes / MIN_TILE_BYTES};
  if (size->matmul_rows) {
    int64_t parts =
        size->matmul_short_side <= TV_MAX_TILED_MATMUL_SIDE ? size->matmul_rows / MIN_MATMUL_TILE_ROWS : 0;
    range.most = tv_min(range.most, tv_max(parts, size->fewest_matrices));
    int64_t wanted = tv_max(size->matmul_rows / MATMUL_TILE_ROWS,
                            tv_min(size->matmul_rows / (MATMUL_TILE_ROWS / 2), WANTED_MATMUL_TILES));
    range.wanted = tv_min(range.wanted, tv_max(wanted, size->fewest_matrices));
  }
  return range;
}

// A kernel keeps its threads if its work is a few times the cost of waking them, and of a launch.
// Bench: recurrence.
static tv_launch_cost fused_launch_cost(const tv_target *target, const tv_kernel *kernel,
                                        int64_t work_cycles) {
  int64_t threaded_cycles =
      tv_max(target->hardware.worker_cycles * 5 / 2, 4 * target->hardware.launch_cycles);
  return (tv_launch_cost){.is_better_alone = kernel->task_count > 1 && work_cycles > threaded_cycles};
}

// The smallest tile has a panel of keys and a micro-kernel's rows. Each feature has a line for both, twice.
static bool fits_attention(const tv_target *target, tv_element element, int64_t features) {
  enum { MOST_PADDING_FEATURES = 256 };
  int64_t lines = 3 * (int64_t)tv_lanes_in_register(target, element) + target->hardware.vector_registers;
  return (features + MOST_PADDING_FEATURES) * lines * tv_elements[element].bytes <=
         target->hardware.max_scratch_bytes;
}

// Only a gradient's rows, and the keys of a single tile of rows, need parts to make tasks.
static int64_t attention_parts(tv_attention_size size) {
  int64_t most = size.has_column_products ? size.rows / TV_MIN_ATTENTION_PART_ROWS
                 : size.is_online && size.rows <= TV_ATTENTION_TILE_ROWS
                     ? size.keys / TV_MIN_ATTENTION_PART_KEYS
                     : 1;
  return tv_max(tv_min(most, tv_ceil_divide(TV_WANTED_ATTENTION_TASKS, size.batch)), 1);
}

const tv_cost_model tv_simd_cores_model = {
    .has_cached_scratch = true,
    .max_shuffled_load_step = TV_LONGEST_NEAR_STEP,
    .shuffles_windows = true,
    .branches_on_clamps = true,
    .has_fast_f64 = true,
    .searches_operand_order = true,
    .streams_matvecs = true,
    .batches_tiny_matmuls = true,
    .prefers_channels_last = true,
    .has_direct_convolutions = true,
    .has_winograd = true,
    .has_banded_matmuls = true,
    .split_k_parts = split_k_parts,
    .has_column_products = true,
    .fits_attention = fits_attention,
    .attention_parts = attention_parts,
    .vectorizes_across_short_rows = true,
    .scatter_strategy = TV_SCATTER_IN_BLOCKS,
    .reduction_part_length = reduction_part_length,
    .scan_part_length = scan_part_length,
    .max_fft_radix = INT_MAX, // spilled registers stay in the L1 cache
    .has_fft_variants = true,
    .max_fft_points = max_fft_points,
    .has_matrix_routines = true,
    .min_tiled_rows_bytes = 64 << 10, // smaller arrays stay near the core without tiling
    .row_tile_counts = row_tile_counts,
    .matmul_tile_counts = matmul_tile_counts,
    .has_parallel_loops = true,
    .has_vector_copies = true,
    .fused_launch_cost = fused_launch_cost,
};
