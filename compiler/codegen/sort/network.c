// Bitonic sorting networks. On a CPU each lane sorts a row of its own; on a GPU a work-group divides the
// innermost loop.
//
//   for half = 1, 2, 4, ... run / 2:                merges runs of `half` records
//     for each two steps of the merge:
//       for each quad of records: load 4; compare-exchange twice each; store 4
//
// Every exchange puts the lesser record first, since each merge begins by comparing its runs from opposite
// ends. For top-k, once runs are as long as the kept part, each merge drops its upper half and the next skips
// the gap.
#include "compiler/codegen/sort/methods.h"
#include "compiler/cost/sorts.h"

#include <math.h>

// Two steps, on a record and those whose places differ from its own by `near`, by `far` or by both.
typedef struct {
  tv_inst *near, *far;
  tv_inst *spacing; // of the kept parts, as a multiple of their length
} step_pair;

// The mapping is linear over exclusive-or. In a work-group it is swizzled, or the last steps of every merge
// would use only a quarter of the banks.
tv_inst *tv_network_address(const tv_sorter *sort, const tv_network *network, tv_inst *place) {
  if (!network->item)
    return with_number(sort, TV_K_MUL, place, network->lanes);
  tv_inst *row = with_number(sort, TV_K_AND, with_number(sort, TV_K_SHR, place, 4), 3);
  return calculate(sort, TV_K_XOR, place, with_number(sort, TV_K_MUL, row, 5));
}

// `place` counts only the records that still matter.
static tv_inst *address_of(const tv_sorter *sort, const tv_network *network, const step_pair *steps,
                           tv_inst *place) {
  if (2 * network->kept < network->run) {
    tv_inst *part_start = with_number(sort, TV_K_AND, place, -network->kept);
    place = sum_of(sort, with_number(sort, TV_K_AND, place, network->kept - 1),
                   calculate(sort, TV_K_MUL, part_start, steps->spacing));
  }
  return tv_network_address(sort, network, place);
}

static void exchange(const tv_sorter *sort, tv_record *low, tv_record *high) {
  tv_inst *is_reversed = tv_goes_before(sort, *high, *low);
  tv_record lesser = tv_select_record(sort, is_reversed, *high, *low);
  *high = tv_select_record(sort, is_reversed, *low, *high);
  *low = lesser;
}

static void emit_quad(const tv_sorter *sort, const tv_network *network, const step_pair *steps,
                      tv_inst *quad) {
  tv_inst *high_bits =
      calculate(sort, TV_K_AND, quad, calculate(sort, TV_K_SUB, number(sort, 0), steps->near));
  tv_inst *first =
      address_of(sort, network, steps, sum_of(sort, quad, with_number(sort, TV_K_MUL, high_bits, 3)));
  tv_inst *both = calculate(sort, TV_K_XOR, steps->far, steps->near);
  tv_inst *load_masks[] = {number(sort, 0), steps->near, steps->far, both};
  tv_inst *store_masks[] = {number(sort, 0), steps->near, calculate(sort, TV_K_MIN, steps->far, both),
                            calculate(sort, TV_K_MAX, steps->far, both)};
  tv_record records[4];
  for (int i = 0; i < 4; i++) {
    tv_inst *address = calculate(sort, TV_K_XOR, first, address_of(sort, network, steps, load_masks[i]));
    records[i] = tv_load_record(sort, network->records, address, network->lanes);
  }
  exchange(sort, &records[0], &records[2]);
  exchange(sort, &records[1], &records[3]);
  exchange(sort, &records[0], &records[1]);
  exchange(sort, &records[2], &records[3]);
  for (int i = 0; i < 4; i++) {
    tv_inst *address = calculate(sort, TV_K_XOR, first, address_of(sort, network, steps, store_masks[i]));
    tv_store_record(sort, network->records, address, records[i]);
  }
}

// `live` records take part, and are followed by sentinels up to a whole merge.
static void emit_step_pair(const tv_sorter *sort, const tv_network *network, const step_pair *steps,
                           tv_inst *live) {
  tv_kernel_builder *builder = sort->builder;
  tv_inst *last = with_number(sort, TV_K_SHR, with_number(sort, TV_K_SUB, live, 1), 2);
  tv_inst *count = with_number(
      sort, TV_K_ADD, calculate(sort, TV_K_OR, last, with_number(sort, TV_K_SUB, steps->near, 1)), 1);
  if (!network->item) {
    emit_quad(sort, network, steps, tv_k_for(builder, number(sort, 0), count));
    tv_k_end(builder);
    return;
  }
  int items = builder->kernel->group_size;
  const tv_index *iteration = tv_emit_count(sort->emitter, tv_ceil_divide(network->used, 4LL * items));
  tv_inst *quad = number_of(sort, tv_index_add(sort->indexer, network->item, iteration, items));
  tv_emit_if(sort->emitter, calculate(sort, TV_K_LT, quad, count));
  emit_quad(sort, network, steps, quad);
  tv_emit_ends(sort->emitter, 2);
  tv_k_barrier(builder);
}

// A merge with an odd number of steps repeats its last but one, which changes nothing.
void tv_emit_network(const tv_sorter *sort, const tv_network *network) {
  tv_kernel_builder *builder = sort->builder;
  int kept_bits = __builtin_ctzll((uint64_t)network->kept);
  tv_inst *level = tv_k_for(builder, number(sort, 0), number(sort, __builtin_ctzll((uint64_t)network->run)));
  tv_inst *half_bits = with_number(sort, TV_K_MIN, level, kept_bits);
  tv_inst *half = calculate(sort, TV_K_SHL, number(sort, 1), half_bits);
  tv_inst *last_run = calculate(sort, TV_K_SHR, number(sort, network->used - 1), level);
  tv_inst *live = calculate(sort, TV_K_SHL, with_number(sort, TV_K_ADD, last_run, 1), half_bits);
  live = with_number(sort, TV_K_MIN, live, network->used);

  tv_inst *pair = tv_k_for(builder, number(sort, 0),
                           with_number(sort, TV_K_ADD, with_number(sort, TV_K_SHR, half_bits, 1), 1));
  tv_inst *distance = calculate(sort, TV_K_SHR, half, sum_of(sort, pair, pair));
  distance = with_number(sort, TV_K_MAX, distance, 2);
  tv_inst *mirror = with_number(sort, TV_K_MAX, with_number(sort, TV_K_SUB, sum_of(sort, half, half), 1), 2);
  step_pair steps = {
      .near = with_number(sort, TV_K_SHR, distance, 1),
      .far = tv_k_select(builder, with_number(sort, TV_K_EQ, pair, 0), mirror, distance),
      .spacing = calculate(sort, TV_K_SHL, number(sort, 1), calculate(sort, TV_K_SUB, level, half_bits))};
  emit_step_pair(sort, network, &steps, live);
  tv_k_end(builder);
  tv_k_end(builder);
  tv_emit_forget(sort->emitter);
}

// On a CPU, each lane has a row of its own.

static tv_network plan_network(const tv_sorter *sort) {
  int64_t run = tv_round_up_to_power_of_two(tv_max(sort->shape.length, 4));
  int lanes = tv_sort_lanes(sort) / (sort->fields.count > 1 ? 2 : 1);
  while (lanes > sort->rows)
    lanes /= 2;
  return (tv_network){.lanes = lanes,
                      .run = run,
                      .kept = tv_round_up_to_power_of_two(tv_max(sort->wanted, 2)),
                      .used = sort->shape.length};
}

static double cost(const tv_sorter *sort) {
  const tv_target *target = sort->emitter->target;
  tv_network network = plan_network(sort);
  int64_t place_bytes = network.lanes * tv_record_bytes(sort);
  if (network.run > tv_min(target->hardware.l2_bytes, target->hardware.max_scratch_bytes / 2) / place_bytes)
    return INFINITY;
  double pairs = 0;
  for (int64_t half = 1; half < network.run; half *= 2) {
    int64_t live_half = tv_min(half, network.kept);
    pairs += floor(log2((double)live_half) / 2 + 1) * (double)live_half / (double)half;
  }
  int64_t registers = tv_max(place_bytes / target->hardware.vector_bytes, sort->fields.count);
  int64_t quad = TV_NETWORK_ITERATION_CYCLES +
                 registers * (sort->keys.count ? TV_NETWORK_KEY_CYCLES : TV_NETWORK_COMPARATOR_CYCLES);
  return (double)sort->shape.length * (TV_NETWORK_COPY_CYCLES + pairs * (double)quad / 4 / network.lanes);
}

// The last task's rows are shifted inwards to overlap those before them, which it then writes again.
static void emit(tv_sorter *sort) {
  tv_emitter *emitter = sort->emitter;
  tv_indexer *indexer = sort->indexer;
  tv_network network = plan_network(sort);
  network.records = tv_records_in_scratch(sort, network.run * network.lanes);
  const tv_index *task = tv_emit_tasks(emitter, tv_ceil_divide(sort->rows, network.lanes));
  const tv_index *rows =
      tv_index_clamp(indexer, tv_index_scale(indexer, task, network.lanes), sort->rows - network.lanes);
  rows = tv_index_add(indexer, rows, tv_index_lane(indexer, network.lanes), 1);

  const tv_index *place = tv_emit_count(emitter, network.run);
  tv_record record = tv_read_record(sort, rows, tv_index_clamp(indexer, place, network.used - 1));
  record = tv_record_or_sentinel(sort, tv_index_emit_less(indexer, place, network.used), record);
  tv_store_record(sort, network.records, tv_network_address(sort, &network, number_of(sort, place)), record);
  tv_emit_end(emitter);

  tv_emit_network(sort, &network);

  place = tv_emit_count(emitter, sort->wanted);
  tv_inst *address = tv_network_address(sort, &network, number_of(sort, place));
  tv_write_results(sort, rows, place, tv_load_record(sort, network.records, address, network.lanes));
  tv_emit_end(emitter);
}

const tv_sort_method tv_network_sort = {cost, emit};
