// A SIMT evaluator, with a mask of active work-items, over the backward slice of the addresses. Tasks,
// sub-groups and the trips of loops are sampled in strata, and each sample is weighted by its stratum's size.
#include "program/kernel/address_trace.h"

#include "base/integers.h"
#include "program/kernel/alignment.h"
#include "program/kernel/lockstep.h"

#include <string.h>

enum { MOST_WIDTH = 64, BANKS = 32, BANK_BYTES = 4, WIDEST_ACCESS_BYTES = 16 };

enum {
  TASK_SAMPLES = 12,
  SUBGROUP_SAMPLES = 24, // in all tasks together
  TRIP_SAMPLES = 5,
  MOST_OPEN_TRIPS = 32,   // of a loop with no counter: enough for a binary search
  THOROUGH_STEPS = 20000, // instructions of one sub-group, after which its loops get a single trip
};

// What a value depends on. Its place is its task, its work-item and the trips of its counted loops.
enum { ON_DATA = 1, ON_PLACE = 2 };

typedef struct {
  const tv_kernel *kernel;
  int width;
  bool *is_needed; // by instruction, like the next three
  uint8_t *dependences;
  uint64_t **values;
  uint64_t **origins; // for each work-item, a hash of the places of the data that the value depends on
  bool is_first_trip; // of the innermost loop with no counter
  bool has_grown;     // the slice, in this pass
  int64_t task, first_item;
  int64_t steps;
  uint64_t random;
  tv_access_counts counts;
} tracer;

static void need(tracer *trace, const tv_inst *inst) {
  trace->has_grown |= !trace->is_needed[inst->id];
  trace->is_needed[inst->id] = true;
}

static bool is_access(const tv_inst *inst) {
  return inst->op == TV_K_LOAD || inst->op == TV_K_STORE;
}

// Of an access, only the index matters.
static int traced_operand_count(const tv_inst *inst) {
  return is_access(inst) ? 1 : inst->operand_count;
}

static void grow_slice(tracer *trace, const tv_inst_block *block) {
  bool is_in_needed_body = block->owner && trace->is_needed[block->owner->id];
  for (int i = block->insts.count - 1; i >= 0; i--) {
    const tv_inst *inst = block->insts.items[i];
    if (inst->body)
      grow_slice(trace, inst->body);
    if (is_access(inst) || (inst->op == TV_K_SET && trace->is_needed[inst->operands[0]->id]) ||
        (inst->op == TV_K_BREAK_UNLESS && is_in_needed_body))
      need(trace, inst);
    if (!trace->is_needed[inst->id])
      continue;
    if (block->owner)
      need(trace, block->owner);
    for (int operand = 0; operand < traced_operand_count(inst); operand++)
      need(trace, inst->operands[operand]);
  }
}

static void allocate_values(tracer *trace, tv_arena *arena, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (!trace->is_needed[inst->id])
      continue;
    trace->values[inst->id] = TV_NEW_ARRAY(arena, uint64_t, inst->type.lanes * trace->width);
    trace->origins[inst->id] = TV_NEW_ARRAY(arena, uint64_t, trace->width);
    if (inst->body)
      allocate_values(trace, arena, inst->body);
  }
}

typedef struct {
  int64_t place;
  double weight;
} sample;

// Sample `number` of min(count, most) among `count` places. The ends are often special, so each is a stratum.
// The place within a stratum is random, since a fixed stride could meet the kernel's own.
static sample pick(tracer *trace, int64_t count, int most, int number) {
  if (count <= most)
    return (sample){number, 1};
  int ends = most > 2;
  if (ends && (number == 0 || number == most - 1))
    return (sample){number ? count - 1 : 0, 1};
  int64_t strata = most - 2 * ends, stratum = number - ends, inner = count - 2 * ends;
  int64_t start = ends + stratum * (inner / strata) + tv_min(stratum, inner % strata);
  int64_t size = inner / strata + (stratum < inner % strata);
  trace->random = trace->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (sample){start + (int64_t)((trace->random >> 24) % (uint64_t)size), (double)size};
}

// The distinct addresses of the active work-items from `first` to before `end`, in order. Returns how many.
static int sort_addresses(const uint64_t *addresses, uint64_t active, int first, int end, uint64_t *sorted) {
  int count = 0;
  for (int item = first; item < end; item++) {
    if (!(active >> item & 1))
      continue;
    int place = count;
    while (place > 0 && sorted[place - 1] > addresses[item])
      place--;
    if (place > 0 && sorted[place - 1] == addresses[item])
      continue;
    if (place < count)
      memmove(&sorted[place + 1], &sorted[place], (size_t)(count - place) * sizeof *sorted);
    sorted[place] = addresses[item];
    count++;
  }
  return count;
}

// Each address is a multiple of `bytes`, so no access straddles two sectors.
static void count_sectors(tracer *trace, const uint64_t *addresses, int bytes, uint64_t active,
                          double weight) {
  uint64_t sorted[MOST_WIDTH];
  int count = sort_addresses(addresses, active, 0, trace->width, sorted), sectors = 0;
  for (int i = 0; i < count; i++)
    sectors += i == 0 || sorted[i] / TV_SECTOR_BYTES != sorted[i - 1] / TV_SECTOR_BYTES;
  trace->counts.sectors += weight * sectors;
  trace->counts.ideal_sectors += weight * (double)tv_ceil_divide(count * bytes, TV_SECTOR_BYTES);
}

// Two aligned accesses of several words meet in all their banks or in none, so the first word stands for all.
static void count_bank_cycles(tracer *trace, const uint64_t *addresses, int bytes, uint64_t active,
                              double weight) {
  int phase = BANKS * BANK_BYTES / (int)tv_max(bytes, BANK_BYTES);
  for (int first = 0; first < trace->width; first += phase) {
    uint64_t sorted[MOST_WIDTH];
    int count = sort_addresses(addresses, active, first, (int)tv_min(first + phase, trace->width), sorted);
    int words[BANKS] = {0}, cycles = 0;
    for (int i = 0; i < count; i++) {
      uint64_t word = sorted[i] / BANK_BYTES;
      if ((i == 0 || word != sorted[i - 1] / BANK_BYTES) && ++words[word % BANKS] > cycles)
        cycles++;
    }
    trace->counts.bank_cycles += weight * cycles;
    trace->counts.ideal_bank_cycles += weight * (count > 0);
  }
}

// A vector is accessed in pieces of a power of two of lanes, largest first. Zeros would turn a gather into a
// broadcast, so indices that come from different data are moved apart at random.
static void trace_access(tracer *trace, const tv_inst *access, uint64_t active, double weight) {
  const tv_kernel_buffer *buffer = access->buffer;
  const uint64_t *indices = trace->values[access->operands[0]->id];
  const uint64_t *origins = trace->origins[access->operands[0]->id];
  int element_bytes = tv_elements[buffer->element].bytes;
  for (int lane = 0; lane < access->type.lanes;) {
    int piece = (int)tv_round_down_to_power_of_two(access->type.lanes - lane);
    int step = piece > 1 && tv_is_aligned_access(access, piece)
                   ? (int)tv_min(piece, WIDEST_ACCESS_BYTES / element_bytes)
                   : 1;
    uint64_t spacing =
        (uint64_t)(buffer->is_scratch ? tv_max(step * element_bytes, BANK_BYTES) : TV_SECTOR_BYTES);
    for (int end = lane + piece; lane < end; lane += step) {
      uint64_t addresses[MOST_WIDTH];
      for (int item = 0; item < trace->width; item++)
        addresses[item] =
            (indices[item] + (uint64_t)lane) * (uint64_t)element_bytes + (origins[item] >> 32) * spacing;
      (buffer->is_scratch ? count_bank_cycles : count_sectors)(trace, addresses, step * element_bytes, active,
                                                               weight);
    }
  }
}

static uint64_t trace_block(tracer *trace, const tv_inst_block *block, uint64_t active, double weight);

static uint64_t items_where(const tracer *trace, const tv_inst *condition) {
  uint64_t items = 0;
  for (int item = 0; item < trace->width; item++)
    items |= (uint64_t)(trace->values[condition->id][item] != 0) << item;
  return items;
}

// Zeros would hide all that a loaded flag guards, so a branch that depends on data alone is taken.
static void trace_branch(tracer *trace, const tv_inst *branch, uint64_t active, double weight) {
  if (trace->dependences[branch->id] != ON_DATA)
    active &= items_where(trace, branch->operands[0]);
  trace_block(trace, branch->body, active, weight);
}

// Zeros would leave most loops empty whose bounds are loaded, so those get at least one trip.
static void trace_counted_loop(tracer *trace, const tv_inst *loop, uint64_t active, double weight) {
  const uint64_t *begins = trace->values[loop->operands[0]->id], *ends = trace->values[loop->operands[1]->id];
  tv_element element = loop->type.element;
  int64_t trips[MOST_WIDTH], most_trips = 0;
  for (int item = 0; item < trace->width; item++) {
    int64_t begin = tv_decode_integer(element, begins[item]), end = tv_decode_integer(element, ends[item]);
    if (!(active >> item & 1))
      trips[item] = 0;
    else if (end <= begin || __builtin_sub_overflow(end, begin, &trips[item]))
      trips[item] = (trace->dependences[loop->id] & ON_DATA) != 0;
    most_trips = tv_max(most_trips, trips[item]);
  }
  int samples = (int)tv_min(most_trips, trace->steps < THOROUGH_STEPS ? TRIP_SAMPLES : 1);
  uint64_t mask = tv_low_bits(tv_elements[element].bits);
  for (int number = 0; number < samples; number++) {
    sample trip = pick(trace, most_trips, samples, number);
    uint64_t running = 0;
    for (int item = 0; item < trace->width; item++) {
      trace->values[loop->id][item] = (begins[item] + (uint64_t)trip.place) & mask;
      running |= (uint64_t)(trip.place < trips[item]) << item;
    }
    trace_block(trace, loop->body, running, weight * trip.weight);
  }
}

static void trace_open_loop(tracer *trace, const tv_inst *loop, uint64_t active, double weight) {
  int most_trips = trace->steps < THOROUGH_STEPS ? MOST_OPEN_TRIPS : 1;
  bool is_outer_first_trip = trace->is_first_trip;
  for (int trip = 0; trip < most_trips && active; trip++) {
    trace->is_first_trip = trip == 0;
    active = trace_block(trace, loop->body, active, weight);
  }
  trace->is_first_trip = is_outer_first_trip;
}

// Likewise, data alone does not end a loop before it has made a trip.
static uint64_t items_that_stay(const tracer *trace, const tv_inst *exit, uint64_t active) {
  bool is_ignored = trace->is_first_trip && trace->dependences[exit->id] == ON_DATA;
  return is_ignored ? active : active & items_where(trace, exit->operands[0]);
}

static void assign(const tracer *trace, const tv_inst *to, const tv_inst *from, uint64_t active) {
  for (int item = 0; item < trace->width; item++)
    if (active >> item & 1)
      trace->origins[to->id][item] = trace->origins[from->id][item];
  for (int lane = 0; lane < to->type.lanes; lane++)
    for (int item = 0, i = lane * trace->width; item < trace->width; item++, i++)
      if (active >> item & 1)
        trace->values[to->id][i] = trace->values[from->id][i];
}

static void evaluate(tracer *trace, const tv_inst *inst, uint64_t active) {
  uint64_t *value = trace->values[inst->id];
  switch (inst->op) {
  case TV_K_TASK:
  case TV_K_WORK_ITEM: {
    bool is_own = (inst->op == TV_K_WORK_ITEM) == (trace->kernel->group_size > 0);
    for (int item = 0; item < trace->width; item++)
      value[item] = (uint64_t)(is_own ? trace->first_item + item : trace->task);
    break;
  }
  case TV_K_SHUFFLE_XOR:
    for (int item = 0; item < trace->width; item++)
      value[item] = trace->values[inst->operands[0]->id][(item ^ (int)inst->immediate) % trace->width];
    break;
  case TV_K_VARIABLE:
  case TV_K_GET:
    assign(trace, inst, inst->operands[0], active);
    break;
  case TV_K_SET:
    assign(trace, inst->operands[0], inst->operands[1], active);
    trace->dependences[inst->operands[0]->id] = trace->dependences[inst->id];
    break;
  default: // the value of any other op is unknown, and stays zero like a load's
    if (!tv_evaluate_in_lockstep(inst, trace->width, trace->values))
      trace->dependences[inst->id] |= ON_DATA;
  }
}

static void find_dependences(tracer *trace, const tv_inst *inst) {
  uint8_t found = inst->op == TV_K_TASK || inst->op == TV_K_WORK_ITEM || inst->op == TV_K_FOR ? ON_PLACE : 0;
  for (int operand = 0; operand < traced_operand_count(inst); operand++)
    found |= trace->dependences[inst->operands[operand]->id];
  trace->counts.depends_on_data |= (found & ON_DATA) != 0;
  trace->dependences[inst->id] = is_access(inst) ? ON_DATA : found;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash + word) * UINT64_C(0x9e3779b97f4a7c15);
  return (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

// A loop's end says how far its counter goes, not where it is.
static void find_origins(const tracer *trace, const tv_inst *inst) {
  int count = inst->op == TV_K_FOR ? 1 : traced_operand_count(inst);
  for (int item = 0; item < trace->width; item++) {
    uint64_t hash = is_access(inst) ? mix(1, trace->values[inst->operands[0]->id][item]) : 0;
    for (int operand = 0; operand < count; operand++)
      hash = mix(hash, trace->origins[inst->operands[operand]->id][item]);
    trace->origins[inst->id][item] = hash;
  }
}

// Returns the work-items that no break has taken out.
static uint64_t trace_block(tracer *trace, const tv_inst_block *block, uint64_t active, double weight) {
  for (int i = 0; i < block->insts.count && active; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (!trace->is_needed[inst->id])
      continue;
    trace->steps++;
    find_dependences(trace, inst);
    if (trace->dependences[inst->id] & ON_DATA)
      find_origins(trace, inst);
    if (is_access(inst))
      trace_access(trace, inst, active, weight);
    else if (inst->op == TV_K_FOR)
      trace_counted_loop(trace, inst, active, weight);
    else if (inst->op == TV_K_LOOP)
      trace_open_loop(trace, inst, active, weight);
    else if (inst->op == TV_K_IF)
      trace_branch(trace, inst, active, weight);
    else if (inst->op == TV_K_BREAK_UNLESS)
      active = items_that_stay(trace, inst, active);
    else
      evaluate(trace, inst, active);
  }
  return active;
}

static void trace_subgroups(tracer *trace, int64_t items, int most, double weight) {
  int64_t subgroups = tv_ceil_divide(items, trace->width);
  for (int number = 0; number < tv_min(subgroups, most); number++) {
    sample subgroup = pick(trace, subgroups, most, number);
    trace->first_item = subgroup.place * trace->width;
    trace->steps = 0;
    trace_block(trace, trace->kernel->body, tv_low_bits((int)tv_min(items - trace->first_item, trace->width)),
                weight * subgroup.weight);
  }
}

tv_access_counts tv_trace_addresses(tv_arena *arena, const tv_kernel *kernel, int width) {
  TV_CHECK(arena, width > 0 && width <= MOST_WIDTH);
  tracer trace = {.kernel = kernel,
                  .width = width,
                  .is_needed = TV_NEW_ARRAY(arena, bool, kernel->inst_count),
                  .dependences = TV_NEW_ARRAY(arena, uint8_t, kernel->inst_count),
                  .values = TV_NEW_ARRAY(arena, uint64_t *, kernel->inst_count),
                  .origins = TV_NEW_ARRAY(arena, uint64_t *, kernel->inst_count)};
  do {
    trace.has_grown = false;
    grow_slice(&trace, kernel->body);
  } while (trace.has_grown);
  allocate_values(&trace, arena, kernel->body);

  if (!kernel->group_size) {
    trace_subgroups(&trace, kernel->task_count, SUBGROUP_SAMPLES, 1);
    return trace.counts;
  }
  int tasks = (int)tv_min(kernel->task_count, TASK_SAMPLES);
  for (int number = 0; number < tasks; number++) {
    sample task = pick(&trace, kernel->task_count, tasks, number);
    trace.task = task.place;
    trace_subgroups(&trace, kernel->group_size, SUBGROUP_SAMPLES / tasks, task.weight);
  }
  return trace.counts;
}
