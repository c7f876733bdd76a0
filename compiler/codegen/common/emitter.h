// The elemental emitter, as in XLA: emits one element of a graph value, or one vector of them, given its flat
// row-major index. Views become index arithmetic and elementwise ops become instructions, recursively down to
// loads of the fusion's inputs. It also has the loops and conditionals that lowerings are written with.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_EMITTER_H
#define TRIVET_COMPILER_CODEGEN_COMMON_EMITTER_H

#include "compiler/codegen/common/index.h"
#include "compiler/codegen/lower_fusion.h"

// A sum of up to so many products, as over a point's coordinates, uses no FMA, so that equal terms of
// opposite sign cancel exactly.
enum { TV_MOST_ROUNDED_PRODUCTS = 4 };

// The emitter records accesses and bounds tests, from which a trial (see domain.h) chooses the loops.
typedef enum {
  TV_NOTE_LOAD,
  TV_NOTE_PACKED_LOAD, // whose index counts the elements within the buffer's words
  TV_NOTE_STORE,
  TV_NOTE_NUMBER, // an index that is used as a value
  TV_NOTE_BORDER, // a test of `index < bound` that its range did not decide
} tv_note_kind;

typedef struct {
  tv_note_kind kind;
  const tv_index *index;
  int64_t bound;
  int packed_bits;       // of each element
  const tv_value *value; // that is loaded or stored
  tv_kernel_buffer *buffer;
  const tv_value *unpacked; // of a packed load, if the index is that value's
} tv_note;

typedef struct {
  tv_arena *arena;
  const tv_fusion *fusion;
  const tv_target *target;
  tv_kernel_builder builder;
  tv_indexer indexer;
  tv_map inputs, outputs; // kernel buffers, by value id
  tv_map known;           // instructions, by value and index
  TV_LIST(tv_note) notes;
  int widest_value_bytes;    // of the elements that were computed at an index that varies
  int longest_shuffled_step; // of a load; a lowering that uses all the elements in between may raise it
  TV_LIST(int64_t) workspace_bytes;
  tv_kernels kernels;   // those that are finished
  TV_LIST(bool) scopes; // for each open loop or `if`, whether it has a block
} tv_emitter;

// Declares the fusion's inputs and outputs as the kernel's first arguments.
tv_emitter *tv_emitter_create(tv_arena *arena, const tv_fusion *fusion, const tv_target *target);

// Declares a further argument: memory that all tasks share, for the kernel's own use.
tv_kernel_buffer *tv_emit_workspace(tv_emitter *emitter, tv_element element, int64_t count);

// Ends the kernel and begins one that runs after it, on the same buffers but for scratch. Instructions and
// indices do not carry over.
void tv_emit_next_kernel(tv_emitter *emitter);

// These set the kernel's number of tasks, or of work-items in a task, and give this one's number.
const tv_index *tv_emit_tasks(tv_emitter *emitter, int64_t count);
const tv_index *tv_emit_work_items(tv_emitter *emitter, int count);

// The result is a scalar if it is the same in every lane. The index must lie within the value.
tv_inst *tv_emit(tv_emitter *emitter, const tv_value *value, const tv_index *index);
// Supplies an element that the emitter cannot compute itself, such as a root's result.
void tv_emit_bind(tv_emitter *emitter, const tv_value *value, const tv_index *index, tv_inst *inst);
// Clears the cache of emitted values. Call on entering another block, where they may be out of scope.
void tv_emit_forget(tv_emitter *emitter);
bool tv_is_input(const tv_emitter *emitter, const tv_value *value);

// Whether consecutive lanes under this clamp are mostly loaded as one vector, wherever its borders lie.
bool tv_is_long_clamp(const tv_emitter *emitter, const tv_atom *atom);

// Runs a region of scalar ops across all lanes.
void tv_emit_region(tv_emitter *emitter, const tv_block *region, tv_inst *const *arguments,
                    tv_inst **results);

// Memory holds bools as bytes; these convert.
tv_element tv_stored_element(tv_element element);
tv_inst *tv_emit_from_stored(tv_emitter *emitter, tv_inst *stored, tv_element element);
tv_inst *tv_emit_load_output(tv_emitter *emitter, const tv_value *output, const tv_index *index);
void tv_emit_store(tv_emitter *emitter, const tv_value *output, const tv_index *index, tv_inst *inst);
// Computes all of these and only then stores them, since an output may alias an input.
void tv_emit_outputs(tv_emitter *emitter, const tv_values *outputs, const tv_index *index);

// `index < bound`, noted as a border.
tv_inst *tv_emit_less(tv_emitter *emitter, const tv_index *index, int64_t bound);
// An index used as a value.
tv_inst *tv_emit_number(tv_emitter *emitter, const tv_index *index);

// These open a loop, whose counter is returned, or an `if`. One that surely runs once costs nothing.
const tv_index *tv_emit_for(tv_emitter *emitter, const tv_index *begin, const tv_index *end);
void tv_emit_if(tv_emitter *emitter, tv_inst *condition);
// A loop from zero; the second asks the back end to unroll it.
const tv_index *tv_emit_count(tv_emitter *emitter, int64_t count);
const tv_index *tv_emit_unrolled(tv_emitter *emitter, int64_t count);
// Opens an `if` for `index < bound`, and gives the index with the range that it has there.
const tv_index *tv_emit_if_below(tv_emitter *emitter, const tv_index *index, int64_t bound);
// Opens a loop and an `if`, for `i = item; i < count; i += work-group size`.
const tv_index *tv_emit_group_stride_loop(tv_emitter *emitter, const tv_index *item, int64_t count);
void tv_emit_end(tv_emitter *emitter);
void tv_emit_ends(tv_emitter *emitter, int count);

#endif
