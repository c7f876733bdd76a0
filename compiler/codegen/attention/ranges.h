// Which keys a tile of rows visits, for the lowerings of every execution model.
//
// The first sweep takes the visible keys, and an online op's parts divide those at run time. If a row then
// has no score far above the hidden ones, as when all of it is masked, two more sweeps take the hidden keys
// before and after the visible ones. So skipping changes no result.
#ifndef TRIVET_COMPILER_CODEGEN_ATTENTION_RANGES_H
#define TRIVET_COMPILER_CODEGEN_ATTENTION_RANGES_H

#include "compiler/codegen/common/emitter.h"
#include "compiler/ir/attention.h"

// In units of several keys. It is empty unless `begin` is below `end`; both lie between 0 and the last unit's
// end wherever it is not.
typedef struct {
  tv_inst *begin, *end;
} tv_key_range;

typedef struct {
  const tv_index *batch, *part, *sweep;
  const tv_index *first_row, *row_count;
  int64_t unit;
  // An online op's maxima so far, with the tile's first at `first_maximum`.
  tv_kernel_buffer *maxima;
  const tv_index *first_maximum;
} tv_row_tile_place;

// Whether the op's ranges may exclude some keys.
bool tv_may_skip_keys(const tv_attention *op);
int tv_sweep_count(const tv_attention *op);
tv_key_range tv_emit_key_range(tv_emitter *emitter, const tv_attention *op, const tv_row_tile_place *tile);

tv_key_range tv_intersect_ranges(tv_kernel_builder *builder, tv_key_range a, tv_key_range b);
tv_key_range tv_select_range(tv_kernel_builder *builder, tv_inst *condition, tv_key_range a, tv_key_range b);

#endif
