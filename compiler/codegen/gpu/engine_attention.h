// An attention's dots and products on matrix engines. attention.c does the work on each score.
//
// Each sub-group takes one fragment of the rows, with all the keys of a tile. A work-item's scores are then a
// grid of some rows by some keys, and its sums of a product are the same rows by some columns.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_ENGINE_ATTENTION_H
#define TRIVET_COMPILER_CODEGEN_GPU_ENGINE_ATTENTION_H

#include "compiler/codegen/gpu/staged_block.h"
#include "compiler/cost/attention.h"
#include "compiler/ir/attention.h"

enum { TV_MOST_ITEM_KEYS = 32 };

// A value for each of a work-item's rows, and each of its keys or of a few of its columns.
typedef struct {
  tv_inst *at[TV_ITEM_ATTENTION_SIDE][TV_MOST_ITEM_KEYS];
} tv_score_patch;

typedef struct tv_engine_attention tv_engine_attention;

typedef struct {
  int items, rows, keys; // of a work-group and its tile
  int slices; // so many work-groups compute the same scores, each for a range of the products' columns
  int item_rows, item_keys;
  int adjacent_columns; // the most that tv_gather_columns can put in a vector
} tv_attention_tile;

// NULL unless engines can do every dot and product.
tv_engine_attention *tv_plan_engine_attention(tv_emitter *emitter, const tv_attention *op,
                                              tv_attention_tile *out_tile);

// Within the tile: a work-item's row, and its key or its column of a slice.
const tv_index *tv_engine_attention_row(const tv_engine_attention *own, int i);
const tv_index *tv_engine_attention_key(const tv_engine_attention *own, int j);
// The columns of a product's slice, and how many of those a work-item has.
int tv_slice_width(const tv_engine_attention *own, const tv_attention_sum *sum);
int tv_engine_item_columns(const tv_engine_attention *own, const tv_attention_sum *sum);

// Stages the rows' operands.
void tv_begin_engine_attention(tv_engine_attention *own, const tv_index *item, const tv_index *batch,
                               const tv_index *first_row, const tv_index *slice);
// Opens the loop over a range of tiles of keys. Its body must emit every dot and then every product, in
// order.
const tv_index *tv_open_key_tiles(tv_engine_attention *own, const tv_index *begin, const tv_index *end);
tv_score_patch tv_emit_engine_dots(tv_engine_attention *own);
// `totals` are variables, by row and column. Each row's are first multiplied by its rescale, unless that is
// NULL.
void tv_emit_engine_product(tv_engine_attention *own, const tv_score_patch *weights, tv_inst *const *rescales,
                            tv_inst *const *totals);

// A work-item's columns `j` on of a row, as a vector to store. Work-items whose columns alternate first
// exchange half of them. `out_column` is the vector's first, within the slice.
tv_inst *tv_gather_columns(const tv_engine_attention *own, tv_inst *const *row, int j, int lanes,
                           const tv_index **out_column);

// Joins the values of the work-items that share a row.
tv_inst *tv_reduce_across_keys(const tv_engine_attention *own, tv_kernel_op op, tv_inst *value);

#endif
