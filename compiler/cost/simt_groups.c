// The cost model of GPUs: many scalar work-items in work-groups, which want coalesced accesses and few
// launches.
#include "compiler/cost/accesses.h"
#include "compiler/cost/attention.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/model.h"

#include <math.h>

// Rounding. Bench: autoencoder_gradient.
static int64_t split_k_parts(tv_matmul_size size) {
  enum {
    MIN_SPLIT_TERMS = 2048,   // a shorter sum does not repay the second launch
    MIN_PART_TERMS = 256,     // fewer do not repay a partial result
    WANTED_RESULTS = 1 << 20, // so many fill a large GPU with its best tiles
  };
  if (size.k < MIN_SPLIT_TERMS)
    return 1;
  return tv_max(tv_min(size.k / MIN_PART_TERMS, WANTED_RESULTS / (size.batch * size.m * size.n)), 1);
}

// How many work-items share one row, where `width` rows lie side by side.
static int64_t row_group_size(const tv_target *target, int64_t width) {
  int64_t neighbours = tv_round_up_to_power_of_two(tv_min(width, TV_NEIGHBOURING_ROWS));
  return tv_max(target->hardware.max_group_size / neighbours, 1);
}

// Rounding. Bench: label_loss.
static int64_t reduction_part_length(const tv_target *target, tv_reduction_size size) {
  enum {
    WANTED_WORK_ITEMS = 131072,     // so many fill a large GPU
    MIN_ITEM_ELEMENTS = 8,          // fewer do not repay a work-item's part in the tree
    MAX_UNSPLIT_ITEM_ELEMENTS = 64, // so few take less than a second launch
  };
  int64_t items = row_group_size(target, size.row_width);
  if (size.length * size.rest <= MAX_UNSPLIT_ITEM_ELEMENTS * items)
    return size.length;
  int64_t parts = tv_ceil_divide(WANTED_WORK_ITEMS / items, size.result_count);
  int64_t wanted = tv_max(size.length / parts, tv_ceil_divide(MIN_ITEM_ELEMENTS * items, size.rest));
  return tv_round_up_to_power_of_two(tv_max(wanted, 2));
}

// Rounding. Bench: running_sums.
static int64_t scan_part_length(const tv_target *target, int64_t before, int64_t length, int64_t after) {
  enum {
    ENOUGH_WORK_ITEMS = 32768, // with so many, a second pass costs more than the idle units do
    ITEM_ELEMENTS = 8,         // in one part: two chunks of the work-group's scan
  };
  int64_t items = row_group_size(target, after);
  return before * after >= ENOUGH_WORK_ITEMS / items ? length : ITEM_ELEMENTS * items;
}

// A work-group takes enough adjacent columns to fill its reads. Rounding. Bench: spectrogram.
static int64_t max_fft_points(const tv_target *target, int64_t capacity, int64_t bytes, int64_t before,
                              int64_t after) {
  (void)target;
  (void)before;
  return capacity / tv_min(after, TV_SECTOR_BYTES / (2 * bytes));
}

// Bench: layer_norm_odd.
static tv_count_range row_tile_counts(const tv_target *target, const tv_tiled_size *size) {
  enum {
    ITEM_ITERATIONS = 4,      // enough to repay the barriers between stages
    MAX_ITEM_ITERATIONS = 32, // more would leave units idle, unless there are enough work-groups
    ENOUGH_GROUPS = 256,      // so many keep a device busy, however long each takes
  };
  int64_t items = target->hardware.max_group_size;
  int64_t least = tv_min(tv_ceil_divide(size->iterations, items * MAX_ITEM_ITERATIONS), ENOUGH_GROUPS);
  return (tv_count_range){least, size->iterations / (items * ITEM_ITERATIONS),
                          tv_ceil_divide(2 * size->iterations, items)};
}

// Bench: attention.
static tv_count_range matmul_tile_counts(const tv_target *target, const tv_tiled_size *size,
                                         int64_t max_tile_bytes) {
  enum { MIN_TILE_ROWS = 16 }; // each tile reads the other operand again
  int64_t least = tv_ceil_divide(size->bytes, max_tile_bytes);
  if (!size->matmul_rows)
    return (tv_count_range){least, least, size->tiles};
  int64_t most = size->matmul_short_side <= TV_MAX_TILED_MATMUL_SIDE ? size->matmul_rows / MIN_TILE_ROWS : 0;
  int64_t units = target->hardware.worker_count / TV_THREADS_PER_UNIT;
  return (tv_count_range){tv_max(least, units / 4), tv_max(least, units), most};
}

// Bench: recurrence.
static tv_launch_cost fused_launch_cost(const tv_target *target, const tv_kernel *kernel,
                                        int64_t work_cycles) {
  enum {
    GROUP_CYCLES = 300,   // for each of the kernel's work-groups, which now run in sequence
    ITEMS_PER_CORE = 8,   // so many work-items are as fast as the core that `work_cycles` assumes
    MAX_GROUP_CORES = 32, // and a whole work-group is as fast as so many cores
  };
  double items = (double)kernel->task_count * (double)tv_max(kernel->group_size, 1);
  double at_once = kernel->group_size ? kernel->group_size : items;
  double cycles = TV_FUSED_STEP_CYCLES +
                  (double)work_cycles / fmin(at_once / ITEMS_PER_CORE, MAX_GROUP_CORES) +
                  (kernel->group_size ? (double)kernel->task_count * GROUP_CYCLES : 0);
  // A kernel with no more than one work-group's work-items is no faster on its own.
  int64_t limit =
      items > target->hardware.max_group_size ? target->hardware.launch_cycles : TV_MAX_FUSED_KERNEL_CYCLES;
  return (tv_launch_cost){cycles, cycles > (double)limit};
}

// The smallest tile has one row for each work-item. It keeps a block of both operands and the weights in
// local memory, which is less than a whole square of scores.
static bool fits_attention(const tv_target *target, tv_element element, int64_t features) {
  int64_t square = (int64_t)TV_GROUP_ATTENTION_SIDE * TV_GROUP_ATTENTION_SIDE * tv_elements[element].bytes;
  return features <= TV_MAX_GROUP_ATTENTION_FEATURES && square <= target->hardware.max_scratch_bytes &&
         target->hardware.max_group_size >= TV_GROUP_ATTENTION_SIDE;
}

static int64_t attention_parts(tv_attention_size size) {
  int64_t most =
      size.is_online && size.rows <= TV_GROUP_ATTENTION_SIDE ? size.keys / TV_MIN_ATTENTION_PART_KEYS : 1;
  return tv_max(tv_min(most, tv_ceil_divide(TV_WANTED_ATTENTION_GROUPS, size.batch)), 1);
}

const tv_cost_model tv_simt_groups_model = {
    .wants_finest_tasks = true,
    .prefers_32_bit_indices = true,
    .max_shuffled_load_step = 2, // work-items load side by side, so what one skips the next one uses
    .merges_loads = true,
    .split_k_parts = split_k_parts,
    .fits_attention = fits_attention,
    .attention_parts = attention_parts,
    .scatter_strategy = TV_SCATTER_BY_KEYS,
    .reduction_part_length = reduction_part_length,
    .scan_part_length = scan_part_length,
    .loads_twiddle_pairs = true,
    .wants_coalesced_twiddles = true,
    .max_fft_radix = 31, // a butterfly must fit a work-item's registers
    .max_fft_points = max_fft_points,
    .max_panel_columns = 16,      // the code grows with the square of the width
    .max_sole_panel_columns = 32, // saves all passes over the matrix
    .fuses_horizontally = true,
    .row_tile_counts = row_tile_counts,
    .matmul_tile_counts = matmul_tile_counts,
    .has_watchdog = true,
    .fused_launch_cost = fused_launch_cost,
};
