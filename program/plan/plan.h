// The compiler's result: kernels, the memory that they work in, and the steps that run them.
#ifndef TRIVET_PROGRAM_PLAN_PLAN_H
#define TRIVET_PROGRAM_PLAN_PLAN_H

#include "base/memory_kind.h"
#include "base/position.h"
#include "base/target.h"
#include "program/kernel/kernel.h"
#include "program/plan/grid.h"

// A run works on these allocations, each of which starts on a multiple of 64 bytes.
typedef enum {
  TV_SPACE_PARAMETER, // only read
  TV_SPACE_RESULT,
  TV_SPACE_CONSTANTS, // only read; filled once, when the executable is loaded or by its setup
  TV_SPACE_ARENA,     // temporaries; its contents do not outlast the run
  // Not an allocation: `index` selects one of the plan's `double_buffers`, which gives its initial place.
  TV_SPACE_DOUBLE_BUFFERED,
  // Not an allocation: `index` selects one of the plan's `cursors`, and `offset` adds to where that is. A
  // cursor starts at a table's first entry, and a loop moves it to the next in each iteration.
  TV_SPACE_CURSOR,
} tv_space;

enum {
  TV_TABLE_ENTRY_BYTES = 8, // a scalar each, which is the one kind of argument that is aligned to no more
  TV_MOST_TESTS_PER_WAIT = 16,
};

typedef struct {
  tv_space space;
  int index;      // which parameter, result, block of constants or arena
  int64_t offset; // in bytes
} tv_place;

typedef enum {
  TV_STEP_LAUNCH, // runs `kernel` with `places` as its arguments
  TV_STEP_COPY,   // `bytes` from places[0] to places[1]; they do not overlap
  // Like a copy, but either place may be on the host, and the bytes lie at `offset` within one of them. If
  // there is a places[2], it holds an i64 that adds to the offset.
  TV_STEP_TRANSFER,
  TV_STEP_SWAP,    // two double-buffered places exchange their memory
  TV_STEP_RESTORE, // copies `bytes` from a double-buffered place to its initial memory, if swapped
  // If `trip_count` is 0 or more, runs bodies[1] that often, and its places are the cursors that it moves.
  // Otherwise runs bodies[0], and for as long as that leaves the byte at places[0] not zero, bodies[1] and
  // bodies[0] again.
  //
  // With `tests_per_wait`, places[0] is a cursor into that many flags and one more, and places[1] has their
  // initial values. The bodies' kernels are predicated on the flag at the cursor. bodies[0] writes the next
  // flag, and then the cursor moves there.
  TV_STEP_WHILE,
  TV_STEP_CASE, // runs bodies[i] for the i32 at places[0], or the last body if there is no such
  // These four have a `call`, and `places` has those of its arrays that are not empty.
  TV_STEP_HOST_CALL,      // runs the call's routine on the host
  TV_STEP_COLLECTIVE,     // see collective.h
  TV_STEP_PARTICIPANT_ID, // writes this device's number within the program, as a u32
  TV_STEP_WAIT,           // for all overlapped collectives
} tv_step_kind;

typedef struct {
  tv_element element; // TV_TOKEN for a token, which has no bytes
  int rank;
  const int64_t *dims;
  int64_t bytes;
  const int64_t *minor_to_major; // its layout; NULL for row-major
  tv_memory_kind memory_kind;
  tv_array_tiling tiling; // of the whole array, of which this is one shard
  // Parameters: the host may donate it.
  bool is_donated;
  // Results: a donated parameter of the same size, or -1. The result's allocation must start out holding
  // that parameter's bytes: it is the donated one, or a copy where donation is refused. Steps then name
  // only the result, never that parameter.
  int donor;
} tv_plan_array;

typedef struct tv_foreign_attribute tv_foreign_attribute;
typedef TV_LIST(tv_foreign_attribute) tv_foreign_attributes; // sorted by name

struct tv_foreign_attribute {
  const char *name;
  enum { TV_FOREIGN_SCALAR, TV_FOREIGN_ARRAY, TV_FOREIGN_STRING, TV_FOREIGN_DICTIONARY } kind;
  tv_element element; // of a scalar or an array
  const char *data;
  int64_t bytes;
  tv_foreign_attributes entries; // of a dictionary
};

// A call through XLA's FFI, as its handler sees it. Its arrays that are not empty are those of its host call.
typedef struct {
  const char *target;
  TV_LIST(tv_plan_array) arrays; // the operands, then the results
  int operand_count;
  tv_foreign_attributes attributes;
  struct tv_ffi_site *site; // NULL until the runtime has loaded the plan
} tv_foreign_call;

typedef enum {
  TV_ROUTINE_FFI,
  TV_ROUTINE_LAPACK,
  TV_ROUTINE_RNG_KEY,
  TV_ROUTINE_SEND,
  TV_ROUTINE_RECEIVE
} tv_routine;

typedef struct {
  tv_routine routine; // of a host call
  const char *name;   // for people; for LAPACK, it also selects the function
  tv_integers parameters;
  TV_LIST(tv_plan_array) arrays; // the operands, then the results
  int operand_count;
  tv_foreign_call *foreign; // NULL unless the routine is TV_ROUTINE_FFI
} tv_host_call;

// What a step costs, for people.
typedef struct {
  const char *main_op; // a kernel's costliest op with its shapes, whose position the step has; or NULL
  double flops, accessed_bytes; // of one launch
  double runs, cycles;          // roughly, in one run of the program; no cycles for a call or a body's owner
} tv_step_cost;

typedef struct tv_step tv_step;
typedef TV_LIST(tv_step) tv_steps;

// No step touches an empty array.
struct tv_step {
  tv_step_kind kind;
  tv_position position;
  TV_LIST(tv_place) places;
  TV_LIST(tv_steps) bodies;
  int kernel;
  const char *kernel_name;
  TV_LIST(const char *) op_names; // of the first few ops that a kernel stands for
  tv_step_cost cost;
  const struct tv_slot **slots; // for pictures: those of the places; NULL in a copy of the plan
  int concurrent_count;         // how many of the following launches may run concurrently with this one
  const tv_host_call *call;
  // An asynchronous collective, which runs until the next wait or the next collective that is not overlapped.
  bool is_overlapped;
  int64_t bytes;
  int64_t offset;
  bool offsets_destination;
  int64_t trip_count;
  int tests_per_wait; // the most, of a predicated loop; or 0
  int first, last;    // for the compiler: a slot whose live range is within these is local to this step
  bool may_swap;      // for the compiler: a copy in a loop, whose source is not needed afterwards
  struct tv_slot *parallel_counter;       // for the compiler: a loop's, if its iterations are independent
  const struct tv_loop_counter *counters; // for the compiler: a list
};

typedef struct {
  const void *data;
  int64_t bytes;
  bool is_precomputed; // it has no data, and is the setup's result of the same index
} tv_plan_constants;

typedef struct tv_plan {
  const char *name;
  int replica_count, partition_count; // each of those devices runs the same steps
  const char *remarks; // lines for people, on the ops that the partitioner had to replicate; or NULL
  TV_LIST(tv_plan_array) parameters, results;
  // If so, the results' dimensions are only bounds, and each result starts with its valid elements, with no
  // gaps. A last result, which the host does not get, lists the run-time dimensions of all the others as i64.
  bool has_bounded_results;
  TV_LIST(tv_plan_constants) constants;
  struct tv_plan *setup; // or NULL: a plan with no parameters, which must run once before this one does
  TV_LIST(int64_t) arena_bytes;
  int host_arena_count;            // the last so many lie on the host
  const char *largest_temporaries; // on the device, for people; NULL if all are small
  TV_LIST(tv_place) double_buffers, cursors;
  TV_LIST(const tv_kernel *) kernels; // no two are equal
  tv_steps steps;
  int64_t work;          // a rough count of cycles on one core; INT64_MAX when a loop has no known end
  double flops;          // as flops.h counts them
  double accessed_bytes; // by its kernels, with the same rules for loops and branches
  uint64_t fingerprint;  // if it spans processes: of the graph, whatever the target and the source positions
} tv_plan;

// How many results the host gets.
static inline int tv_plan_output_count(const tv_plan *plan) {
  return plan->results.count - plan->has_bounded_results;
}

// Only transfers touch such places.
static inline bool tv_is_on_host(const tv_plan *plan, tv_place place) {
  if (place.space == TV_SPACE_PARAMETER)
    return plan->parameters.items[place.index].memory_kind != TV_MEMORY_DEVICE;
  if (place.space == TV_SPACE_RESULT)
    return plan->results.items[place.index].memory_kind != TV_MEMORY_DEVICE;
  return place.space == TV_SPACE_ARENA && place.index >= plan->arena_bytes.count - plan->host_arena_count;
}

// As in "f32[2,3]".
void tv_print_shape(tv_text *text, tv_element element, int rank, const int64_t *dims);
// Where a place's memory lies before any swap or iteration.
static inline tv_place tv_initial_place(const tv_plan *plan, tv_place place) {
  if (place.space == TV_SPACE_CURSOR) {
    tv_place table = plan->cursors.items[place.index];
    return (tv_place){table.space, table.index, table.offset + place.offset};
  }
  return place.space == TV_SPACE_DOUBLE_BUFFERED ? plan->double_buffers.items[place.index] : place;
}

// The places whose addresses change during a run.
static inline int tv_moving_place_count(const tv_plan *plan) {
  return plan->double_buffers.count + plan->cursors.count;
}

// How often a predicated loop tests its condition before the host's next wait, given that number for the last
// wait, or 0. It starts low and doubles, so that a loop which ends early launches little in vain.
static inline int tv_next_test_count(const tv_step *loop, int last_count) {
  int count = last_count ? 2 * last_count : (loop->tests_per_wait + 3) / 4;
  return count < loop->tests_per_wait ? count : loop->tests_per_wait;
}

// Needs the plan's kernels.
bool tv_plan_step_writes(const tv_plan *plan, const tv_step *step, int place);

void tv_print_place(tv_text *text, const char *before, const tv_place *place);
const char *tv_transfer_verb(bool from_host, bool to_host);
// What a step does, as in "kernel3 reduce".
const char *tv_step_title(tv_arena *arena, const tv_plan *plan, const tv_step *step);
// The signature, the planned memory and the steps; not the kernels' code.
void tv_plan_print(tv_text *text, const tv_plan *plan);

#endif
