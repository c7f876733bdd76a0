// Winograd convolution, in two kernels. The first transforms the filter into a workspace. The second is:
//
//   parallel for each block of patches and output channels:
//     for patch: patch_terms = transform(input patch)
//     for each NR output channels:
//       for each of the 16 terms: for each MR patches:
//         products = patch_terms * filter_terms     the micro-kernel, summing over input channels
//       for patch: results = transform_back(products)
//     for each result: store epilogue(result)       recomputed directly if it is not finite
#include "base/integers.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/matmul/winograd.h"
#include "compiler/cost/matmul.h"

enum { FILTER_TAPS = TV_FILTER_SIDE * TV_FILTER_SIDE, PATCH_RESULTS = TV_RESULT_SIDE * TV_RESULT_SIDE };

typedef struct {
  tv_winograd w;
  tv_micro_kernel_shape tile;
  int64_t block_patches, block_outputs; // of one task
  tv_kernel_buffer *filter_terms;       // [tile of outputs][term][channel][column]
  tv_kernel_buffer *patch_terms;        // [term][patch][channel]
  tv_kernel_buffer *products;           // [term][patch][column]
  tv_kernel_buffer *results;            // [patch][row][column][output]
  const tv_index *first_patch, *end_patch, *output_block;
} convolution;

static const tv_index *join(const convolution *c, const tv_index *major, int64_t stride,
                            const tv_index *minor) {
  return tv_index_add(c->w.indexer, minor, major, stride);
}

static int64_t patch_term_pitch(const convolution *c) {
  return tv_padded_pitch(&c->w, c->block_patches * tv_padded_pitch(&c->w, c->w.channels));
}

static int64_t product_pitch(const convolution *c) {
  return tv_padded_pitch(&c->w, c->block_patches * c->tile.nr);
}

// A block's terms should stay in L2 across all output channels. Those are split among tasks too where patches
// alone would leave workers idle, though each such task transforms the patches again.
static void choose_blocks(convolution *c) {
  const tv_winograd *w = &c->w;
  const tv_target *target = w->emitter->target;
  c->tile = tv_choose_micro_kernel(target, w->element, w->patch_count, w->outputs, false);
  int64_t rows = c->tile.mr;
  int64_t patch_bytes = (TV_PATCH_TERMS * (w->channels + c->tile.nr) + PATCH_RESULTS * w->outputs) *
                        tv_elements[w->element].bytes;
  int64_t wanted_tasks = (int64_t)TV_WINOGRAD_TASKS_PER_WORKER * target->hardware.worker_count;
  int64_t row_tiles =
      tv_min(tv_min(target->hardware.l2_bytes, target->hardware.max_scratch_bytes) / 3 / (rows * patch_bytes),
             w->patch_count / (rows * wanted_tasks));
  row_tiles = tv_max(tv_min(row_tiles, TV_MAX_WINOGRAD_ROW_TILES),
                     tv_ceil_divide(TV_MIN_WINOGRAD_BLOCK_PATCHES, rows));
  c->block_patches = row_tiles * rows;
  c->block_outputs = w->outputs;
  int64_t tasks = tv_ceil_divide(w->patch_count, c->block_patches);
  for (; 2 * tasks < wanted_tasks && c->block_outputs % (4 * (int64_t)c->tile.nr) == 0; tasks *= 2)
    c->block_outputs /= 2;
}

static const tv_index *filter_term_place(const convolution *c, const tv_index *column_tile,
                                         const tv_index *term, const tv_index *channel) {
  return tv_index_scale(
      c->w.indexer, join(c, join(c, column_tile, TV_PATCH_TERMS, term), c->w.channels, channel), c->tile.nr);
}

static tv_inst *read_filter(const convolution *c, const tv_index *row, const tv_index *column,
                            const tv_index *channel, const tv_index *output) {
  const tv_value *filter = tv_operand(c->w.node, 1);
  const tv_index *index = tv_pixel_index(&c->w, filter, (tv_pixel){row, column, channel}, output, c->w.lanes);
  return tv_k_splat(c->w.builder, tv_emit(c->w.emitter, filter, index), c->w.lanes);
}

// The taps go through scratch, which keeps the code short where each lane takes a load of its own.
static void transform_filter(const convolution *c) {
  const tv_winograd *w = &c->w;
  tv_kernel_buffer *taps = tv_k_scratch(w->builder, w->element, (int64_t)FILTER_TAPS * w->lanes);
  int64_t column_tiles = tv_ceil_divide(w->outputs, c->tile.nr);
  const tv_index *iteration =
      tv_emit_task_loop(w->emitter, column_tiles * w->channels, 8.0 * (double)(w->channels * w->outputs));
  const tv_index *column_tile =
      tv_index_opaque(w->indexer, tv_index_quotient(w->indexer, iteration, w->channels));
  const tv_index *channel =
      tv_index_opaque(w->indexer, tv_index_remainder(w->indexer, iteration, w->channels));
  const tv_index *within = tv_open_vectors(w, c->tile.nr);
  const tv_index *output =
      join(c, tv_index_fitted_block(w->indexer, column_tile, c->tile.nr, w->outputs), 1, within);

  const tv_index *row = tv_emit_count(w->emitter, TV_FILTER_SIDE);
  const tv_index *column = tv_emit_count(w->emitter, TV_FILTER_SIDE);
  const tv_index *place = tv_index_scale(w->indexer, join(c, row, TV_FILTER_SIDE, column), w->lanes);
  tv_k_store(w->builder, taps, tv_index_emit(w->indexer, place),
             read_filter(c, row, column, channel, output));
  tv_emit_ends(w->emitter, 2);

  tv_inst *square[TV_PATCH_TERMS] = {0};
  for (int64_t tap = 0; tap < FILTER_TAPS; tap++)
    square[tap] = tv_k_load(w->builder, taps, tv_k_index(w->builder, tap * w->lanes), w->lanes);
  tv_winograd_transform(w, TV_TERMS_OF_FILTER, square);
  place = join(c, filter_term_place(c, column_tile, tv_index_constant(w->indexer, 0), channel), 1, within);
  tv_store_terms(w, (tv_term_places){c->filter_terms, place, w->channels * c->tile.nr}, square);
  tv_emit_ends(w->emitter, 2);
}

// Opens a loop over the task's patches.
static const tv_index *open_patches(const convolution *c, const tv_index **out_number) {
  const tv_index *patch = tv_emit_for(c->w.emitter, c->first_patch, c->end_patch);
  *out_number = join(c, c->first_patch, -1, patch);
  return patch;
}

static void transform_patches(const convolution *c) {
  const tv_winograd *w = &c->w;
  const tv_index *number;
  tv_pixel corner = tv_patch_corner(w, open_patches(c, &number));
  tv_term_places places = {c->patch_terms,
                           tv_index_scale(w->indexer, number, tv_padded_pitch(w, w->channels)),
                           patch_term_pitch(c)};
  tv_store_terms_of(w, 0, corner, tv_index_constant(w->indexer, 0), w->channels, places);
  tv_emit_end(w->emitter);
}

// The last row of tiles may reach past the last patch; its results there are not used.
static void multiply_terms(const convolution *c, const tv_index *column_tile) {
  const tv_winograd *w = &c->w;
  int rows = c->tile.mr;
  int64_t row_pitch = tv_padded_pitch(w, w->channels);
  const tv_index *count = tv_index_offset(w->indexer, join(c, c->first_patch, -1, c->end_patch), rows - 1);
  const tv_index *term = tv_emit_count(w->emitter, TV_PATCH_TERMS);
  const tv_index *row_tile =
      tv_emit_for(w->emitter, tv_index_constant(w->indexer, 0), tv_index_quotient(w->indexer, count, rows));
  tv_micro_kernel tile = tv_micro_kernel_start(w->builder, c->tile, w->element);
  const tv_index *channel = tv_emit_count(w->emitter, w->channels);
  tv_micro_kernel_step(w->emitter, &tile, c->patch_terms,
                       join(c, term, patch_term_pitch(c), join(c, row_tile, rows * row_pitch, channel)),
                       row_pitch, c->filter_terms, filter_term_place(c, column_tile, term, channel));
  tv_emit_end(w->emitter);
  const tv_index *corner =
      join(c, term, product_pitch(c), tv_index_scale(w->indexer, row_tile, (int64_t)rows * c->tile.nr));
  tv_micro_kernel_store(w->emitter, &tile, c->products, corner, c->tile.nr);
  tv_emit_ends(w->emitter, 2);
}

// `within` is one of the patch's results, and `output` counts from the task's first.
static tv_inst *result_place(const convolution *c, const tv_index *number, const tv_index *within,
                             const tv_index *output) {
  return tv_index_emit(c->w.indexer,
                       join(c, join(c, number, PATCH_RESULTS, within), c->block_outputs, output));
}

static void transform_products(const convolution *c, const tv_index *first_output, tv_inst *check) {
  const tv_winograd *w = &c->w;
  const tv_index *number;
  open_patches(c, &number);
  const tv_index *column = tv_open_vectors(w, c->tile.nr);
  tv_inst *square[TV_PATCH_TERMS] = {0};
  tv_load_terms(w, (tv_term_places){c->products, join(c, number, c->tile.nr, column), product_pitch(c)},
                square);
  tv_winograd_transform_back(w, TV_TERMS_OF_RESULTS, square);
  tv_track_non_finite(w, check, square, PATCH_RESULTS);
  for (int i = 0; i < PATCH_RESULTS; i++)
    tv_k_store(w->builder, c->results,
               result_place(c, number, tv_index_constant(w->indexer, i), join(c, first_output, 1, column)),
               square[i]);
  tv_emit_ends(w->emitter, 2);
}

static void recompute_directly(const convolution *c, tv_pixel pixel, const tv_index *number,
                               const tv_index *within) {
  const tv_winograd *w = &c->w;
  const tv_value *input = tv_operand(w->node, 0);
  const tv_index *output = tv_open_vectors(w, c->block_outputs);
  tv_inst *accumulator = tv_zeros_variable(w);
  const tv_index *row = tv_emit_count(w->emitter, TV_FILTER_SIDE);
  const tv_index *column = tv_emit_count(w->emitter, TV_FILTER_SIDE);
  const tv_index *channel = tv_emit_count(w->emitter, w->channels);
  tv_pixel tap = {pixel.image, join(c, pixel.row, 1, row), join(c, pixel.column, 1, column)};
  tv_inst *weights = read_filter(c, row, column, channel, join(c, c->output_block, c->block_outputs, output));
  tv_inst *element = tv_emit(w->emitter, input, tv_pixel_index(w, input, tap, channel, 1));
  tv_k_set(w->builder, accumulator,
           tv_k_mad(w->builder, element, weights, tv_k_get(w->builder, accumulator)));
  tv_emit_ends(w->emitter, 3);
  tv_inst *place = result_place(c, number, within, output);
  tv_k_store(
      w->builder, c->results, place,
      tv_finite_or(w, tv_k_load(w->builder, c->results, place, w->lanes), tv_k_get(w->builder, accumulator)));
  tv_emit_end(w->emitter);
}

static void emit_epilogue_vector(const convolution *c, tv_pixel pixel, tv_inst *place, const tv_index *output,
                                 int lanes) {
  const tv_winograd *w = &c->w;
  const tv_value *result = tv_result(w->node, 0);
  const tv_index *index =
      tv_pixel_index(w, result, pixel, join(c, c->output_block, c->block_outputs, output), lanes);
  tv_emit_bind(w->emitter, result, index, tv_k_load(w->builder, c->results, place, lanes));
  tv_emit_outputs(w->emitter, &w->emitter->fusion->final_outputs, index);
}

static void emit_epilogue(const convolution *c, tv_inst *has_non_finite) {
  const tv_winograd *w = &c->w;
  const tv_index *number;
  tv_pixel pixel = tv_patch_corner(w, open_patches(c, &number));
  const tv_index *row = tv_emit_count(w->emitter, TV_RESULT_SIDE);
  pixel.row = tv_emit_if_below(w->emitter, join(c, pixel.row, 1, row), w->height);
  const tv_index *column = tv_emit_count(w->emitter, TV_RESULT_SIDE);
  pixel.column = tv_emit_if_below(w->emitter, join(c, pixel.column, 1, column), w->width);
  const tv_index *within = join(c, row, TV_RESULT_SIDE, column);
  tv_emit_if(w->emitter, has_non_finite);
  recompute_directly(c, pixel, number, within);
  tv_emit_end(w->emitter);

  int lanes = c->block_outputs % (2 * (int64_t)w->lanes)
                  ? w->lanes
                  : (int)tv_min(2 * (int64_t)w->lanes, w->emitter->target->hardware.max_lanes);
  const tv_index *output =
      tv_index_scale(w->indexer, tv_emit_count(w->emitter, c->block_outputs / lanes), lanes);
  emit_epilogue_vector(c, pixel, result_place(c, number, within, output), output, lanes);
  tv_emit_end(w->emitter);
  int left = (int)(c->block_outputs % lanes);
  output = tv_index_constant(w->indexer, c->block_outputs - left);
  if (left)
    emit_epilogue_vector(c, pixel, result_place(c, number, within, output), output, left);
  tv_emit_ends(w->emitter, 5);
}

static void convolve_block(convolution *c) {
  const tv_winograd *w = &c->w;
  c->patch_terms = tv_k_scratch(w->builder, w->element, TV_PATCH_TERMS * patch_term_pitch(c));
  c->products = tv_k_scratch(w->builder, w->element, TV_PATCH_TERMS * product_pitch(c));
  c->results = tv_k_scratch(w->builder, w->element, c->block_patches * PATCH_RESULTS * c->block_outputs);
  w->builder->kernel->work = tv_work_of(tv_winograd_cycles(w));
  int64_t patch_blocks = tv_ceil_divide(w->patch_count, c->block_patches);
  const tv_index *task = tv_emit_tasks(w->emitter, patch_blocks * (w->outputs / c->block_outputs));
  c->output_block = tv_index_quotient(w->indexer, task, patch_blocks);
  c->first_patch =
      tv_index_scale(w->indexer, tv_index_remainder(w->indexer, task, patch_blocks), c->block_patches);
  c->end_patch = tv_index_clamp(w->indexer, tv_index_offset(w->indexer, c->first_patch, c->block_patches),
                                w->patch_count);

  transform_patches(c);
  tv_inst *check = tv_zeros_variable(w);
  int64_t column_tiles = tv_ceil_divide(c->block_outputs, c->tile.nr);
  const tv_index *column_tile = tv_emit_count(w->emitter, column_tiles);
  multiply_terms(c, join(c, c->output_block, column_tiles, column_tile));
  transform_products(c, tv_index_fitted_block(w->indexer, column_tile, c->tile.nr, c->block_outputs), check);
  tv_emit_end(w->emitter);
  emit_epilogue(c, tv_has_non_finite(w, check));
}

void tv_lower_winograd(tv_emitter *emitter) {
  convolution c = {.w = tv_winograd_of(emitter, tv_result(emitter->fusion->roots.items[0], 0)->type)};
  choose_blocks(&c);
  c.filter_terms = tv_emit_workspace(emitter, c.w.element,
                                     TV_PATCH_TERMS * c.w.channels * tv_round_up(c.w.outputs, c.tile.nr));
  transform_filter(&c);
  tv_emit_next_kernel(emitter);
  convolve_block(&c);
}
