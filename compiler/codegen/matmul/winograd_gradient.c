// The filter gradient of a Winograd convolution. The sum over patches is split into parts (split-K), which a
// later op adds.
//
//   parallel for each part, and block of input and output channels:
//     for each K block of patches:
//       transform the patches of the input and of the result's gradient
//       for each of the 16 terms: for each MR by NR tile of channels:
//         sums += input terms * gradient terms      the micro-kernel, summing over patches
//     taps = transform_back(sums)                   recomputed directly where not finite
#include "base/integers.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/matmul/winograd.h"

enum { FILTER_TAPS = TV_FILTER_SIDE * TV_FILTER_SIDE };

// The input's channels, or the result's.
typedef struct {
  int64_t total, block, tiles; // tiles of a block; the last may reach past it, into scratch that goes unused
  int64_t pitch;               // between two patches' terms
  tv_kernel_buffer *terms;     // [term][patch][channel]
  const tv_index *first;
} side;

typedef struct {
  tv_winograd w;
  tv_micro_kernel_shape tile;
  side sides[2];
  int64_t kc;             // patches at a time
  tv_kernel_buffer *sums; // [term][channel][output]
  const tv_index *part, *first_patch, *end_patch;
} gradient;

static const tv_index *join(const gradient *g, const tv_index *major, int64_t stride, const tv_index *minor) {
  return tv_index_add(g->w.indexer, minor, major, stride);
}

static int64_t term_pitch(const gradient *g, const side *own) {
  return tv_padded_pitch(&g->w, g->kc * own->pitch);
}

static int64_t sum_row_pitch(const gradient *g) {
  return g->sides[1].tiles * g->tile.nr;
}

static int64_t sum_pitch(const gradient *g) {
  return tv_padded_pitch(&g->w, g->sides[0].tiles * g->tile.mr * sum_row_pitch(g));
}

static void choose_blocks(gradient *g) {
  const tv_winograd *w = &g->w;
  enum { CHANNEL_BYTES = 256, OUTPUT_BYTES = 128, KC = 64, AMPLE_SCRATCH_BYTES = 1 << 20 };
  const int64_t widest[2] = {CHANNEL_BYTES / tv_elements[w->element].bytes,
                             OUTPUT_BYTES / tv_elements[w->element].bytes};
  for (int i = 0; i < 2; i++) {
    side *own = &g->sides[i];
    own->total = i ? w->outputs : w->channels;
    own->block = tv_min(
        tv_round_up(tv_ceil_divide(own->total, tv_ceil_divide(own->total, widest[i])), w->lanes), own->total);
  }
  g->tile = tv_choose_micro_kernel(w->emitter->target, w->element, g->sides[0].block,
                                   tv_round_up(g->sides[1].block, w->lanes), false);
  g->kc = w->emitter->target->hardware.max_scratch_bytes >= AMPLE_SCRATCH_BYTES ? KC : KC / 4;
  for (int i = 0; i < 2; i++) {
    side *own = &g->sides[i];
    int extent = i ? g->tile.nr : g->tile.mr;
    own->tiles = tv_ceil_divide(own->block, extent);
    own->pitch = tv_round_up(own->tiles * extent, w->lanes);
    own->terms = tv_k_scratch(w->builder, w->element, TV_PATCH_TERMS * term_pitch(g, own));
  }
  g->sums = tv_k_scratch(w->builder, w->element, TV_PATCH_TERMS * sum_pitch(g));
}

static void transform_patches(const gradient *g, const tv_index *first, const tv_index *end) {
  const tv_winograd *w = &g->w;
  const tv_index *patch = tv_emit_for(w->emitter, first, end);
  tv_pixel corner = tv_patch_corner(w, patch);
  for (int i = 0; i < 2; i++) {
    const side *own = &g->sides[i];
    const tv_index *place = tv_index_scale(w->indexer, join(g, first, -1, patch), own->pitch);
    tv_store_terms_of(w, i, corner, own->first, own->block,
                      (tv_term_places){own->terms, place, term_pitch(g, own)});
  }
  tv_emit_end(w->emitter);
}

static void multiply_terms(const gradient *g, const tv_index *count, tv_inst *has_sums) {
  const tv_winograd *w = &g->w;
  const tv_index *term = tv_emit_count(w->emitter, TV_PATCH_TERMS);
  const tv_index *starts[2];
  for (int i = 0; i < 2; i++)
    starts[i] =
        tv_index_scale(w->indexer, tv_emit_count(w->emitter, g->sides[i].tiles), i ? g->tile.nr : g->tile.mr);
  const tv_index *corner = join(g, term, sum_pitch(g), join(g, starts[0], sum_row_pitch(g), starts[1]));
  tv_micro_kernel tile = tv_micro_kernel_start(w->builder, g->tile, w->element);
  const tv_index *patch = tv_emit_for(w->emitter, tv_index_constant(w->indexer, 0), count);
  for (int i = 0; i < 2; i++)
    starts[i] = join(g, term, term_pitch(g, &g->sides[i]), join(g, patch, g->sides[i].pitch, starts[i]));
  tv_micro_kernel_step(w->emitter, &tile, g->sides[0].terms, starts[0], 1, g->sides[1].terms, starts[1]);
  tv_emit_end(w->emitter);
  tv_emit_if(w->emitter, has_sums);
  tv_micro_kernel_add_stored(w->emitter, &tile, g->sums, corner, sum_row_pitch(g));
  tv_emit_end(w->emitter);
  tv_micro_kernel_store(w->emitter, &tile, g->sums, corner, sum_row_pitch(g));
  tv_emit_ends(w->emitter, 3);
}

static tv_inst *sum_directly(const gradient *g, const tv_index *tap, const tv_index *channel,
                             const tv_index *output) {
  const tv_winograd *w = &g->w;
  const tv_value *input = tv_operand(w->node, 0);
  const tv_value *result = tv_operand(w->node, 1);
  tv_inst *accumulator = tv_zeros_variable(w);
  tv_pixel pixel = tv_patch_corner(w, tv_emit_for(w->emitter, g->first_patch, g->end_patch));
  // Zeros that fill the last patches would turn an infinity into NaN.
  pixel.row = tv_emit_if_below(w->emitter, join(g, pixel.row, 1, tv_emit_count(w->emitter, TV_RESULT_SIDE)),
                               tv_node_integer(w->node, TV_ATTR_HEIGHT));
  pixel.column =
      tv_emit_if_below(w->emitter, join(g, pixel.column, 1, tv_emit_count(w->emitter, TV_RESULT_SIDE)),
                       tv_node_integer(w->node, TV_ATTR_WIDTH));
  tv_pixel seen = {
      pixel.image,
      join(g, pixel.row, 1, tv_index_opaque(w->indexer, tv_index_quotient(w->indexer, tap, TV_FILTER_SIDE))),
      join(g, pixel.column, 1,
           tv_index_opaque(w->indexer, tv_index_remainder(w->indexer, tap, TV_FILTER_SIDE)))};
  tv_inst *element = tv_emit(w->emitter, input, tv_pixel_index(w, input, seen, channel, 1));
  tv_inst *weights = tv_emit(w->emitter, result, tv_pixel_index(w, result, pixel, output, w->lanes));
  tv_k_set(w->builder, accumulator,
           tv_k_mad(w->builder, element, weights, tv_k_get(w->builder, accumulator)));
  tv_emit_ends(w->emitter, 5);
  return tv_k_get(w->builder, accumulator);
}

// Blocks and vectors that overlap store the same values.
static void finish_block(const gradient *g) {
  const tv_winograd *w = &g->w;
  tv_kernel_buffer *taps = tv_k_scratch(w->builder, w->element, (int64_t)FILTER_TAPS * w->lanes);
  const tv_index *row = tv_emit_count(w->emitter, g->sides[0].block);
  const tv_index *column = tv_open_vectors(w, g->sides[1].block);
  tv_inst *square[TV_PATCH_TERMS] = {0};
  tv_load_terms(w, (tv_term_places){g->sums, join(g, row, sum_row_pitch(g), column), sum_pitch(g)}, square);
  tv_winograd_transform_back(w, TV_TERMS_OF_FILTER, square);
  tv_inst *check = tv_zeros_variable(w);
  tv_track_non_finite(w, check, square, FILTER_TAPS);
  for (int64_t tap = 0; tap < FILTER_TAPS; tap++)
    tv_k_store(w->builder, taps, tv_k_index(w->builder, tap * w->lanes), square[tap]);
  tv_inst *has_non_finite = tv_has_non_finite(w, check);

  const tv_index *channel = join(g, row, 1, g->sides[0].first);
  const tv_index *output = join(g, column, 1, g->sides[1].first);
  const tv_index *tap = tv_emit_count(w->emitter, FILTER_TAPS);
  tv_inst *place = tv_index_emit(w->indexer, tv_index_scale(w->indexer, tap, w->lanes));
  tv_inst *sum = tv_k_variable(w->builder, tv_k_load(w->builder, taps, place, w->lanes));
  tv_emit_if(w->emitter, has_non_finite);
  tv_inst *direct = sum_directly(g, tap, channel, output);
  tv_k_set(w->builder, sum, tv_finite_or(w, tv_k_get(w->builder, sum), direct));
  tv_emit_end(w->emitter);
  const tv_value *result = tv_result(w->node, 0);
  tv_emit_store(w->emitter, result,
                tv_pixel_index(w, result, (tv_pixel){g->part, tap, channel}, output, w->lanes),
                tv_k_get(w->builder, sum));
  tv_emit_ends(w->emitter, 3);
}

void tv_lower_winograd_gradient(tv_emitter *emitter) {
  const tv_node *node = emitter->fusion->roots.items[0];
  gradient g = {.w = tv_winograd_of(emitter, tv_operand(node, 1)->type)};
  tv_indexer *indexer = g.w.indexer;
  choose_blocks(&g);
  emitter->builder.kernel->work = tv_work_of(tv_winograd_cycles(&g.w));
  int64_t parts = tv_result(node, 0)->type->dims[0];
  int64_t down = tv_ceil_divide(g.w.channels, g.sides[0].block);
  int64_t across = tv_ceil_divide(g.w.outputs, g.sides[1].block);
  const tv_index *task = tv_emit_tasks(emitter, parts * down * across);
  g.part = tv_index_opaque(indexer, tv_index_quotient(indexer, task, down * across));
  for (int i = 0; i < 2; i++) {
    const tv_index *number =
        tv_index_opaque(indexer, tv_index_digit(indexer, task, i ? 1 : across, i ? across : down));
    g.sides[i].first = tv_index_fitted_block(indexer, number, g.sides[i].block, g.sides[i].total);
  }
  const tv_index *scaled = tv_index_scale(indexer, g.part, g.w.patch_count);
  g.first_patch = tv_index_opaque(indexer, tv_index_quotient(indexer, scaled, parts));
  g.end_patch = tv_index_opaque(
      indexer, tv_index_quotient(indexer, tv_index_offset(indexer, scaled, g.w.patch_count), parts));

  const tv_index *k_block =
      tv_emit_count(emitter, tv_ceil_divide(tv_ceil_divide(g.w.patch_count, parts), g.kc));
  const tv_index *first = join(&g, k_block, g.kc, g.first_patch);
  const tv_index *count = tv_index_clamp(indexer, join(&g, first, -1, g.end_patch), g.kc);
  const tv_index *end =
      tv_index_value(indexer, tv_index_emit(indexer, join(&g, first, 1, count)), 0, g.w.patch_count);
  transform_patches(&g, first, end);
  multiply_terms(&g, count, tv_k_not(g.w.builder, tv_index_emit_less(indexer, k_block, 1)));
  tv_emit_end(emitter);
  finish_block(&g);
}
