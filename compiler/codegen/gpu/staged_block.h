// A block of a matrix engine's operand, on its way from global memory, through registers and local memory, to
// the engine's fragments. Fetching and storing are separate, so that other work can cover the loads' latency.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_STAGED_BLOCK_H
#define TRIVET_COMPILER_CODEGEN_GPU_STAGED_BLOCK_H

#include "compiler/codegen/matmul/blocking.h"

enum { TV_MOST_BLOCK_BITS = 24 };

// Sizes are powers of two.
typedef struct {
  const tv_matrix_engine *engine;
  int fragment;       // TV_LHS_FRAGMENT or TV_RHS_FRAGMENT
  int sizes[2];       // by TV_LINE_AXIS and TV_K_AXIS
  int subgroup_lines; // the consecutive lines that one sub-group reads
  int items;          // of the work-group
  // Unless NULL, the bit of the block's K that stands for each bit of the engine's K, and then of its step.
  const int *k_order;
  tv_operand_layout layout; // of the matrix in memory
} tv_block_request;

// One bit of an element's coordinates within the block.
typedef struct {
  int axis, place;
} tv_block_bit;

typedef struct {
  tv_block_bit items[TV_MOST_BLOCK_BITS];
  int count;
} tv_block_bits;

typedef struct {
  tv_block_request request;
  int words; // of local memory, each 32 bits
  // The rest is private.
  tv_block_bits chunk;     // what a work-item reads from local memory at once
  tv_block_bits own;       // what it fetches: a vector's bits, and then those that tell its vectors apart
  tv_block_bits item_bits; // which work-item fetches an element
  int fetched_axis, vector_bits, stored_bits;
  int64_t strides[2][TV_MOST_BLOCK_BITS]; // in local memory, in elements
} tv_staged_block;

// As tv_examine_operand, but only the axis to fetch along is contiguous, and its run is its longest aligned
// vector.
tv_operand_layout tv_examine_block_source(const tv_emitter *emitter, tv_value *value, int summed_axis);
tv_staged_block tv_plan_staged_block(const tv_block_request *request);

// Where a block comes from. Lines past the matrix's edge repeat the last.
typedef struct {
  const tv_value *value; // which tv_engine_holds, unless the engine is to round it to tf32
  const tv_index *first; // the flat index of the matrix
  int64_t sizes[2], strides[2];
  const tv_index *starts[2];
  const tv_index *k_end; // from here on come zeros
} tv_block_source;

typedef struct {
  tv_element element;
  tv_inst **vectors, **are_inside;
} tv_fetched_block;

// A place in local memory, which is u32. The offset is a multiple of four words.
typedef struct {
  tv_kernel_buffer *scratch;
  const tv_index *offset;
} tv_block_place;

tv_fetched_block tv_fetch_block(tv_emitter *emitter, const tv_staged_block *block, const tv_index *item,
                                const tv_block_source *source);
void tv_store_block(tv_emitter *emitter, const tv_staged_block *block, const tv_index *item,
                    const tv_fetched_block *fetched, tv_block_place place);

// Reads a sub-group's fragments. It serves until the next barrier.
typedef struct {
  tv_emitter *emitter;
  const tv_staged_block *block;
  tv_block_place place;
  tv_map chunks;
} tv_fragment_reader;

// The sub-group's lines are the block's `position`th range of `subgroup_lines`.
tv_fragment_reader tv_begin_fragments(tv_emitter *emitter, const tv_staged_block *block, const tv_index *item,
                                      const tv_index *position, tv_block_place place);
// Both numbers count whole fragments: along the sub-group's lines, and along K.
tv_inst *tv_read_fragment(tv_fragment_reader *reader, int number, int step);

// What a work-item's number adds to the coordinates of its elements, along the axis that has this layout.
const tv_index *tv_item_coordinate(tv_indexer *indexer, const char *layout, const tv_index *item);

// Whether the engine's type holds every element of the value exactly, because the program widened it.
bool tv_engine_holds(const tv_emitter *emitter, const tv_matrix_engine *engine, const tv_value *value);
// The target's fastest engine for a product of these two, with sums of the operands' type; or NULL.
const tv_matrix_engine *tv_choose_engine(const tv_emitter *emitter, const tv_value *lhs, const tv_value *rhs,
                                         bool allows_tf32);
// The bits that the engine takes for a value in its carrier. Floats round to nearest, though ties may go away
// from zero.
tv_inst *tv_emit_engine_element(tv_kernel_builder *builder, const tv_matrix_engine *engine, tv_inst *value,
                                tv_element element);

#endif
