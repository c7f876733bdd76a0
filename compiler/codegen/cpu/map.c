// Maps on a CPU. Most take the generic schedule of loops.h. Two kinds do not, because their inputs and
// results are not contiguous along the same long axis. A third is in block_map.c.
//
// With a short last axis, as of complex numbers or points in space, vectors run along the axis before it:
//
//   parallel for each vector of rows:
//     unrolled for c in the last axis: v[c] = f(rows, c)
//     store interleave(v)
//
// Transposed inputs go through a tile of scratch:
//
//   parallel for tile:
//     for each block of the tile: scratch[block] = transpose(input[block])       in registers
//     for row: for each vector of columns: output[row, columns] = f(scratch[row, columns], ...)
#include "base/integers.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/cpu/block_map.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/loops.h"

#include <stdlib.h>

enum {
  LONGEST_SHORT_AXIS = 4,
  MOST_TRANSPOSED_INPUTS = 16, // the fields of a packed result are so many
  MOST_TRANSPOSED_BYTES = 32,  // of an element of each; bounds the scratch
};

// The elements from `index` to the end of the short axis, whose size is `*context`.
static void emit_short_rows(tv_emitter *emitter, const tv_index *index, void *context) {
  int size = *(const int *)context;
  tv_indexer *indexer = &emitter->indexer;
  const tv_values *outputs = &emitter->fusion->element_outputs;
  for (int place = 0; place < size; place++)
    for (int i = 0; i < outputs->count; i++)
      tv_emit(emitter, outputs->items[i], tv_index_offset(indexer, index, place));

  int64_t step;
  bool is_dense = tv_index_lane_step(index, &step) && step == size;
  const tv_index *run =
      tv_index_add(indexer, tv_index_in_lane(indexer, index, 0), tv_index_lane(indexer, index->lanes), 1);
  for (int i = 0; i < outputs->count; i++) {
    const tv_value *output = outputs->items[i];
    tv_inst *vectors[LONGEST_SHORT_AXIS] = {0};
    for (int place = 0; place < size; place++) {
      tv_inst *result = tv_emit(emitter, output, tv_index_offset(indexer, index, place));
      result = tv_k_convert(&emitter->builder, result, tv_stored_element(output->type->element));
      vectors[place] = tv_k_splat(&emitter->builder, result, index->lanes);
    }
    if (is_dense)
      tv_k_interleave(&emitter->builder, vectors, size);
    for (int place = 0; place < size; place++)
      tv_emit_store(emitter, output,
                    is_dense ? tv_index_offset(indexer, run, (int64_t)place * index->lanes)
                             : tv_index_offset(indexer, index, place),
                    vectors[place]);
  }
}

static bool has_short_rows(const tv_emitter *emitter, const tv_domain *domain) {
  const tv_axis *last = &domain->axes.items[domain->axes.count - 1];
  const tv_axis *before = last - 1;
  if (last->size > LONGEST_SHORT_AXIS || before->size <= LONGEST_SHORT_AXIS ||
      last->size * domain->inst_count > TV_MAX_INTERLEAVED_INSTS)
    return false;
  bool runs_along_last = !last->borders.count && !last->scattered_accesses;
  if (runs_along_last && last->size >= tv_register_lanes(domain, emitter->target))
    return false;
  bool scatters_only_stores = before->scattered_accesses == emitter->fusion->element_outputs.count;
  return scatters_only_stores || !runs_along_last || domain->inner_inst_count > TV_HEAVY_MAP_INSTS;
}

static bool try_blocks(tv_emitter *emitter, const tv_domain *whole, double cycles) {
  double least = (whole->inner_inst_count + 2) / (3.0 * tv_register_lanes(whole, emitter->target));
  return emitter->fusion->element_outputs.items[0]->type->count >= TV_MIN_HOT_ELEMENTS &&
         whole->axes.count > 1 && cycles > least && tv_try_block_map(emitter, whole, cycles);
}

static void lower_short_rows(tv_emitter *emitter, const tv_domain *whole) {
  int size = (int)whole->axes.items[whole->axes.count - 1].size;
  tv_domain domain = {.interleaved_stores = size};
  int64_t count = emitter->fusion->element_outputs.items[0]->type->count;
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = count / size, .stride = size});
  tv_domain_refine(&domain, emitter, emit_short_rows, &size);
  if (try_blocks(emitter, whole, tv_element_cycles(&domain, emitter->target) / size))
    return;
  tv_schedule schedule = tv_schedule_refined(emitter, &domain);
  tv_emit_parallel_loops(emitter, &schedule, emit_short_rows, &size);
}

// The results' rows run along the domain's last axis, and those of the transposed inputs along `down`.
typedef struct {
  tv_emitter *emitter;
  const tv_domain *domain;
  int down, across;
  int input_count;
  const tv_regular_load *inputs[MOST_TRANSPOSED_INPUTS];
  tv_kernel_buffer *tiles[MOST_TRANSPOSED_INPUTS];
  int lanes;
  int64_t height, width, pitch; // of a tile; its rows are `pitch` apart in scratch
  const tv_index **corner;      // the tile's first coordinates
} transposition;

static int64_t size_of(const transposition *job, int axis) {
  return job->domain->axes.items[axis].size;
}

static bool runs_along(const tv_regular_load *load, int axis) {
  return llabs(load->steps[axis]) == 1 && load->clamps[axis].last + 1 >= LONGEST_SHORT_AXIS;
}

// From packed to packed, vectors down the input's rows gather whole words of the result, which is faster than
// a tile of bytes.
static bool repacks(const transposition *job, const tv_regular_load *load) {
  int loads = 0;
  for (int i = 0; i < job->domain->regular_loads.count; i++)
    loads += job->domain->regular_loads.items[i].value == load->value;
  return loads > 1 && !tv_is_input(job->emitter, load->value);
}

static bool find_transposed_inputs(transposition *job) {
  const tv_domain *domain = job->domain;
  job->across = domain->axes.count - 1;
  const tv_axis *last = &domain->axes.items[job->across];
  if (last->size <= LONGEST_SHORT_AXIS || last->borders.count)
    return false;
  int bytes = 0;
  for (int i = 0; i < domain->regular_loads.count && job->input_count < MOST_TRANSPOSED_INPUTS; i++) {
    const tv_regular_load *load = &domain->regular_loads.items[i];
    const tv_counter_clamp *across = &load->clamps[job->across];
    if (llabs(load->steps[job->across]) <= TV_LONGEST_NEAR_STEP || across->shift ||
        across->last != last->size - 1 || repacks(job, load))
      continue;
    for (int axis = 0; axis < job->across && !job->input_count; axis++)
      if (runs_along(load, axis))
        job->down = axis;
    if (job->down < 0 || !runs_along(load, job->down))
      continue;
    bytes += tv_elements[load->value->type->element].bytes;
    if (bytes <= MOST_TRANSPOSED_BYTES)
      job->inputs[job->input_count++] = load;
  }
  return job->input_count > 0;
}

// The largest power of two that is no more than either.
static int fitting_lanes(int64_t wanted, int64_t room) {
  return (int)tv_round_down_to_power_of_two(tv_min(wanted, room));
}

static void choose_tile(transposition *job) {
  const tv_target *target = job->emitter->target;
  int64_t bytes = job->domain->widest_element_bytes;
  int64_t registers = job->domain->inner_inst_count > TV_HEAVY_MAP_INSTS ? 1 : 2;
  job->lanes =
      fitting_lanes(tv_min(registers * tv_register_lanes(job->domain, target), target->hardware.max_lanes),
                    size_of(job, job->across));
  job->height = tv_min(4 * TV_CACHE_LINE_BYTES / bytes, size_of(job, job->down));
  int64_t room = tv_min(target->hardware.l1_bytes, target->hardware.max_scratch_bytes) / 2 / job->input_count;
  int64_t widest = tv_max(room / (bytes * job->height * job->lanes), 1) * job->lanes;
  job->width = tv_min(widest, tv_round_up(size_of(job, job->across), job->lanes));
  // Pads the pitch, since a large power of two would cause cache conflict misses.
  job->pitch =
      job->width + (job->width * bytes % (4 * TV_CACHE_LINE_BYTES) ? 0 : TV_CACHE_LINE_BYTES / bytes);
}

// Maps a coordinate of the domain to that of the input, with its shift and clamp.
static const tv_index *in_input(const transposition *job, const tv_regular_load *input, int axis,
                                const tv_index *place) {
  tv_indexer *indexer = &job->emitter->indexer;
  return tv_index_clamp(indexer, tv_index_offset(indexer, place, input->clamps[axis].shift),
                        input->clamps[axis].last);
}

// At a row and a column of the input, and the tile's place on the other axes.
static const tv_index *input_index(const transposition *job, const tv_regular_load *input,
                                   const tv_index *row, const tv_index *column) {
  tv_indexer *indexer = &job->emitter->indexer;
  const tv_index *index = tv_index_constant(indexer, input->offset);
  for (int axis = 0; axis <= job->across; axis++) {
    const tv_index *place = axis == job->down     ? row
                            : axis == job->across ? column
                                                  : in_input(job, input, axis, job->corner[axis]);
    index = tv_index_add(indexer, index, place, input->steps[axis]);
  }
  return index;
}

// A block may reach beyond the tile, by less than this.
enum { MARGIN = 16 };

static tv_inst *place_in_tile(const transposition *job, const tv_regular_load *input, const tv_index *row,
                              const tv_index *column) {
  tv_indexer *indexer = &job->emitter->indexer;
  row = tv_index_add(indexer, row, in_input(job, input, job->down, job->corner[job->down]), -1);
  column = tv_index_add(indexer, column, job->corner[job->across], -1);
  return tv_index_emit(indexer,
                       tv_index_add(indexer, column, tv_index_offset(indexer, row, MARGIN), job->pitch));
}

// Opens a loop over the tile's `extent` along an axis, in blocks that are moved to fit in the input.
static const tv_index *open_blocks(const transposition *job, const tv_regular_load *input, int axis,
                                   int64_t extent, int block) {
  tv_indexer *indexer = &job->emitter->indexer;
  int64_t size = input->clamps[axis].last + 1;
  const tv_index *first = in_input(job, input, axis, job->corner[axis]);
  const tv_index *left = tv_index_add(indexer, tv_index_constant(indexer, size + block - 1), first, -1);
  const tv_index *count =
      tv_index_clamp(indexer, tv_index_quotient(indexer, left, block), tv_ceil_divide(extent, block));
  const tv_index *number = tv_emit_for(job->emitter, tv_index_constant(indexer, 0), count);
  return tv_index_clamp(indexer, tv_index_add(indexer, first, number, block), size - block);
}

static void fill_tile(const transposition *job, const tv_regular_load *input, tv_kernel_buffer *tile) {
  tv_emitter *emitter = job->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int columns =
      fitting_lanes(tv_min(tv_lanes_in_register(emitter->target, tile->element), MARGIN), job->lanes);
  int rows = fitting_lanes(tv_min(tv_shuffle_group_lanes(tile->element), emitter->target->hardware.max_lanes),
                           input->clamps[job->down].last + 1);
  const tv_index *column = open_blocks(job, input, job->across, job->width, columns);
  const tv_index *row = open_blocks(job, input, job->down, job->height, rows);
  const tv_index *strip = tv_index_add(indexer, row, tv_index_lane(indexer, rows), 1);
  tv_inst *strips[MARGIN] = {0};
  for (int i = 0; i < columns; i++) {
    const tv_index *index = input_index(job, input, strip, tv_index_offset(indexer, column, i));
    strips[i] = tv_k_convert(&emitter->builder, tv_emit(emitter, input->value, index), tile->element);
  }
  tv_inst *transposed[MARGIN] = {0};
  tv_k_transpose(&emitter->builder, strips, columns, transposed);
  for (int i = 0; i < rows; i++)
    tv_k_store(&emitter->builder, tile, place_in_tile(job, input, tv_index_offset(indexer, row, i), column),
               transposed[i]);
  tv_emit_ends(emitter, 2);
}

static void emit_vector(const transposition *job, const tv_index *row, const tv_index *column, int lanes) {
  tv_emitter *emitter = job->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *columns = tv_index_add(indexer, column, tv_index_lane(indexer, lanes), 1);
  for (int i = 0; i < job->input_count; i++) {
    const tv_regular_load *input = job->inputs[i];
    const tv_index *own_row = in_input(job, input, job->down, row);
    tv_inst *stored =
        tv_k_load(&emitter->builder, job->tiles[i], place_in_tile(job, input, own_row, column), lanes);
    tv_emit_bind(emitter, input->value, input_index(job, input, own_row, columns),
                 tv_emit_from_stored(emitter, stored, input->value->type->element));
  }
  const tv_index *index = columns;
  for (int axis = 0; axis < job->across; axis++)
    index = tv_index_add(indexer, index, axis == job->down ? row : job->corner[axis],
                         job->domain->axes.items[axis].stride);
  tv_emit_map_element(emitter, index, NULL);
}

static void emit_tile(const transposition *job) {
  tv_emitter *emitter = job->emitter;
  tv_indexer *indexer = &emitter->indexer;
  for (int i = 0; i < job->input_count; i++)
    fill_tile(job, job->inputs[i], job->tiles[i]);

  const tv_index *top = job->corner[job->down];
  const tv_index *row = tv_emit_for(
      emitter, top,
      tv_index_clamp(indexer, tv_index_offset(indexer, top, job->height), size_of(job, job->down)));
  int64_t columns = size_of(job, job->across);
  const tv_index *first = tv_index_quotient(indexer, job->corner[job->across], job->lanes);
  const tv_index *end = tv_index_offset(indexer, first, job->width / job->lanes);
  const tv_index *vector = tv_emit_for(emitter, first, tv_index_clamp(indexer, end, columns / job->lanes));
  emit_vector(job, row, tv_index_scale(indexer, vector, job->lanes), job->lanes);
  tv_emit_end(emitter);
  int left = (int)(columns % job->lanes);
  if (left) {
    tv_emit_if(emitter,
               tv_k_not(&emitter->builder, tv_index_emit_less(indexer, end, columns / job->lanes + 1)));
    emit_vector(job, row, tv_index_constant(indexer, columns - left), left);
    tv_emit_end(emitter);
  }
  tv_emit_end(emitter);
}

static int64_t tile_extent(const transposition *job, int axis) {
  return axis == job->down ? job->height : axis == job->across ? job->width : 1;
}

static void lower_transposition(transposition *job) {
  tv_emitter *emitter = job->emitter;
  tv_indexer *indexer = &emitter->indexer;
  choose_tile(job);
  for (int i = 0; i < job->input_count; i++)
    job->tiles[i] = tv_k_scratch(&emitter->builder, tv_stored_element(job->inputs[i]->value->type->element),
                                 (MARGIN + job->height + MARGIN) * job->pitch);
  int64_t tile_count = 1;
  for (int axis = 0; axis <= job->across; axis++)
    tile_count *= tv_ceil_divide(size_of(job, axis), tile_extent(job, axis));
  double cycles =
      (double)emitter->fusion->element_outputs.items[0]->type->count *
      (0.5 + job->domain->inner_inst_count / (3.0 * tv_register_lanes(job->domain, emitter->target)));

  const tv_index *tile = tv_emit_task_loop(emitter, tile_count, cycles);
  job->corner = TV_NEW_ARRAY(emitter->arena, const tv_index *, job->across + 1);
  int64_t stride = 1;
  for (int axis = job->across; axis >= 0; axis--) {
    int64_t count = tv_ceil_divide(size_of(job, axis), tile_extent(job, axis));
    const tv_index *digit = tv_index_opaque(indexer, tv_index_digit(indexer, tile, stride, count));
    job->corner[axis] = tv_index_scale(indexer, digit, tile_extent(job, axis));
    stride *= count;
  }
  emit_tile(job);
  tv_emit_end(emitter);
}

void tv_lower_map(tv_emitter *emitter) {
  tv_domain domain = tv_map_domain(emitter);
  int64_t count = emitter->fusion->element_outputs.items[0]->type->count;
  bool may_rearrange = count >= TV_MIN_REARRANGED_ELEMENTS && domain.axes.count > 1;
  transposition job = {.emitter = emitter, .domain = &domain, .down = -1};
  if (may_rearrange && has_short_rows(emitter, &domain)) {
    lower_short_rows(emitter, &domain);
    return;
  }
  if (try_blocks(emitter, &domain, tv_element_cycles(&domain, emitter->target)))
    return;
  if (may_rearrange && find_transposed_inputs(&job)) {
    lower_transposition(&job);
  } else {
    tv_schedule schedule = tv_schedule_refined(emitter, &domain);
    tv_emit_parallel_loops(emitter, &schedule, tv_emit_map_element, NULL);
  }
}
