// The transforms of Winograd's F(2x2, 3x3), for convolutions with 3 by 3 filters and for their filter
// gradients.
//
// A patch of 4 by 4 inputs gives 2 by 2 results. The patch and the filter are each transformed into 16 terms,
// whose 16 multiplies replace the 36 of the direct sum. Over many patches and channels those are 16 matmuls,
// which a task computes in its scratch. The transforms' differences can turn an infinity into NaN, so a
// result that is not finite is recomputed by the direct sum.
#ifndef TRIVET_COMPILER_CODEGEN_MATMUL_WINOGRAD_H
#define TRIVET_COMPILER_CODEGEN_MATMUL_WINOGRAD_H

#include "compiler/codegen/matmul/micro_kernel.h"

enum { TV_PATCH_SIDE = 4, TV_PATCH_TERMS = 16, TV_FILTER_SIDE = 3, TV_RESULT_SIDE = 2 };

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  tv_element element;
  int lanes;
  int64_t height, width; // of the convolution's result
  int64_t channels, outputs;
  int64_t patches_down, patches_across, patch_count;
} tv_winograd;

// `image` is the type of the convolution's result.
tv_winograd tv_winograd_of(tv_emitter *emitter, const tv_type *image);
double tv_winograd_cycles(const tv_winograd *w);

// An image, and a row and a column in it.
typedef struct {
  const tv_index *image, *row, *column;
} tv_pixel;

tv_pixel tv_patch_corner(const tv_winograd *w, const tv_index *patch);
tv_pixel tv_pixel_offset(const tv_winograd *w, tv_pixel pixel, int64_t rows, int64_t columns);
// In a value of shape [images, rows, columns, channels], for `lanes` from `channel` on.
const tv_index *tv_pixel_index(const tv_winograd *w, const tv_value *value, tv_pixel pixel,
                               const tv_index *channel, int lanes);
// Opens a loop over vectors that cover `count` places, with the last shifted inwards, and gives its first
// place.
const tv_index *tv_open_vectors(const tv_winograd *w, int64_t count);

typedef enum { TV_TERMS_OF_PATCH, TV_TERMS_OF_FILTER, TV_TERMS_OF_RESULTS } tv_terms_kind;

// From a square of values, in rows, to the 16 terms; or back, by the transposed matrix. Both work in place.
void tv_winograd_transform(const tv_winograd *w, tv_terms_kind kind, tv_inst **square);
void tv_winograd_transform_back(const tv_winograd *w, tv_terms_kind kind, tv_inst **square);

// The 16 terms lie in `buffer` from `first` on, `pitch` apart.
typedef struct {
  tv_kernel_buffer *buffer;
  const tv_index *first;
  int64_t pitch;
} tv_term_places;

void tv_load_terms(const tv_winograd *w, tv_term_places places, tv_inst **terms);
void tv_store_terms(const tv_winograd *w, tv_term_places places, tv_inst *const *terms);
// Reads a square of an operand from `corner`, and stores the terms of `count` channels from `first_channel`
// on.
void tv_store_terms_of(const tv_winograd *w, int operand, tv_pixel corner, const tv_index *first_channel,
                       int64_t count, tv_term_places places);
// Rounds a count of elements up to an odd number of cache lines, so that the 16 terms cause no conflict
// misses.
int64_t tv_padded_pitch(const tv_winograd *w, int64_t count);

// `check` is a variable that starts as zeros, and becomes NaN if a tracked value is not finite.
void tv_track_non_finite(const tv_winograd *w, tv_inst *check, tv_inst *const *values, int count);
tv_inst *tv_has_non_finite(const tv_winograd *w, tv_inst *check);
// `fast` where that is finite, and `direct` elsewhere.
tv_inst *tv_finite_or(const tv_winograd *w, tv_inst *fast, tv_inst *direct);
tv_inst *tv_zeros_variable(const tv_winograd *w);

#endif
