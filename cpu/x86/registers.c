// Priority-based register allocation, without live-range splitting. Virtual registers of the innermost loops
// choose first, and among those the most densely used; the rest are spilled to the stack.
#include "cpu/x86/machine.h"

#include "base/integers.h"

#include <limits.h>
#include <stdlib.h>

// Live ranges are measured in program points, of which an instruction has three.
enum { READING, CLOBBERING, WRITING, POINTS };

// Sets of physical registers have the general ones in the low half and the vectors in the high half.
enum {
  FIRST_VECTOR = 16,
  FREE_GENERAL = 0xffff & ~(1 << X86_RAX | 1 << X86_RDX | 1 << X86_RSP | 1 << X86_RBP),
  KEPT_BY_CALLS = 1 << X86_RBX | 0xf000,
};

typedef struct {
  int start, end;
} loop;

typedef TV_LIST(loop) loop_nest;

static void note_use(tv_x86_register *used, int point, const loop_nest *loops) {
  if (!used || used->is_constant)
    return;
  if (used->use_count++ == 0)
    used->start = point;
  used->end = (int)tv_max(used->end, point);
  used->depth = (int)tv_max(used->depth, loops->count);
  // A value defined outside a loop is live throughout it.
  for (int i = loops->count - 1; i >= 0 && loops->items[i].start > used->start; i--)
    used->end = (int)tv_max(used->end, loops->items[i].end);
}

static tv_x86_register *current(tv_x86_register *used) {
  return used && used->merged_into ? used->merged_into : used;
}

static void measure_live_ranges(tv_x86_function *function) {
  for (int i = 0; i < function->registers.count; i++) {
    tv_x86_register *each = function->registers.items[i];
    each->use_count = each->end = each->depth = 0;
    each->next_write = INT_MAX;
  }
  int *last_jumps = TV_NEW_ARRAY(function->arena, int, function->label_count);
  for (int i = 0; i < function->insts.count; i++)
    if (function->insts.items[i].form == X86_JUMP)
      last_jumps[function->insts.items[i].number] = i;

  loop_nest loops = {0};
  for (int i = 0; i < function->insts.count; i++) {
    tv_x86_inst *inst = &function->insts.items[i];
    if (inst->form == X86_LABEL && last_jumps[inst->number] > i)
      TV_PUSH(function->arena, &loops, (loop){POINTS * i, POINTS * last_jumps[inst->number]});
    for (int input = 0; input < TV_COUNT_OF(inst->inputs); input++)
      note_use(inst->inputs[input] = current(inst->inputs[input]), POINTS * i + READING, &loops);
    note_use(inst->result = current(inst->result), POINTS * i + WRITING, &loops);
    if (loops.count && loops.items[loops.count - 1].end == POINTS * i)
      loops.count--;
  }
}

// A copy of a variable is not needed if it dies before the variable changes.
static void merge_reads_of_variables(const tv_x86_function *function) {
  for (int i = function->insts.count - 1; i >= 0; i--) {
    const tv_x86_inst *inst = &function->insts.items[i];
    if (!inst->result)
      continue;
    inst->result->next_write = POINTS * i + WRITING;
    if (inst->form == X86_MOVE && inst->inputs[0]->is_variable && !inst->result->is_variable &&
        inst->result->end < inst->inputs[0]->next_write)
      inst->result->merged_into = inst->inputs[0];
  }
}

// The oldest input that dies in the instruction, and that was made since `variable` was last needed.
static tv_x86_register *input_to_merge(const tv_x86_function *function, int index,
                                       const tv_x86_register *variable, int block_start) {
  tv_x86_register *oldest = NULL;
  for (int i = 0; i < TV_COUNT_OF(function->insts.items[index].inputs); i++) {
    tv_x86_register *input = function->insts.items[index].inputs[i];
    if (input && !input->is_constant && !input->is_variable && input->is_vector == variable->is_vector &&
        input->end == POINTS * index + READING && input->start > tv_max(block_start, variable->last_use) &&
        (!oldest || input->start < oldest->start))
      oldest = input;
  }
  return oldest;
}

// A variable's next value is computed in its own register, from as far back as that is idle.
static void merge_writes_of_variables(const tv_x86_function *function) {
  int block_start = 0;
  for (int i = 0; i < function->insts.count; i++) {
    const tv_x86_inst *inst = &function->insts.items[i];
    if (inst->form == X86_LABEL || inst->form == X86_JUMP)
      block_start = POINTS * i;
    if (inst->form == X86_MOVE && inst->result->is_variable) {
      tv_x86_register *step;
      for (int at = i; (step = input_to_merge(function, at, inst->result, block_start));
           at = step->start / POINTS)
        step->merged_into = inst->result;
    }
    for (int input = 0; input < TV_COUNT_OF(inst->inputs); input++)
      if (inst->inputs[input])
        inst->inputs[input]->last_use = POINTS * i + READING;
    if (inst->result)
      inst->result->last_use = POINTS * i + WRITING;
  }
}

// A hint saves a move if both get the same physical register.
static void find_hints(const tv_x86_function *function) {
  for (int i = 0; i < function->insts.count; i++) {
    const tv_x86_inst *inst = &function->insts.items[i];
    if (inst->form != X86_MOVE && inst->form != X86_TIED && inst->form != X86_FMA)
      continue;
    tv_x86_register *input = inst->inputs[inst->form == X86_FMA ? 2 : 0];
    input = inst->form == X86_FMA && input->is_constant ? inst->inputs[0] : input;
    if (input != inst->result)
      inst->result->hint = input;
  }
}

static int highest_priority_first(const void *left, const void *right) {
  const tv_x86_register *a = *(tv_x86_register *const *)left;
  const tv_x86_register *b = *(tv_x86_register *const *)right;
  if (a->depth != b->depth)
    return b->depth - a->depth;
  int64_t lead = (int64_t)a->use_count * (b->end - b->start) - (int64_t)b->use_count * (a->end - a->start);
  return lead ? (lead > 0 ? -1 : 1) : a->start - b->start;
}

// Only a variable is read before it is written, so one backward walk is enough.
static void remove_dead_insts(tv_x86_function *function) {
  tv_x86_insts *insts = &function->insts;
  int first = insts->count;
  bool is_next_dead = false; // only the next instruction reads a comparison's flags
  for (int i = insts->count - 1; i >= 0; i--) {
    const tv_x86_inst *inst = &insts->items[i];
    bool is_dead = inst->form == X86_COMPARE
                       ? is_next_dead
                       : inst->result && !inst->result->is_variable && !inst->result->use_count;
    is_next_dead = is_dead;
    if (is_dead)
      continue;
    for (int input = 0; input < TV_COUNT_OF(inst->inputs); input++)
      if (inst->inputs[input])
        inst->inputs[input]->use_count = 1;
    insts->items[--first] = *inst;
  }
  insts->count -= first;
  for (int i = 0; first && i < insts->count; i++)
    insts->items[i] = insts->items[first + i];
}

void tv_x86_find_live_ranges(tv_x86_function *function) {
  remove_dead_insts(function);
  measure_live_ranges(function);
  merge_reads_of_variables(function);
  measure_live_ranges(function);
  merge_writes_of_variables(function);
  measure_live_ranges(function);
  find_hints(function);

  int kept = 0;
  for (int i = 0; i < function->registers.count; i++)
    if (function->registers.items[i]->use_count)
      function->registers.items[kept++] = function->registers.items[i];
  function->registers.count = kept;
  qsort(function->registers.items, (size_t)kept, sizeof(tv_x86_register *), highest_priority_first);
}

// For each program point, the physical registers that are taken before any is given out.
static uint32_t *reserve_registers(const tv_x86_function *function) {
  uint32_t *taken = TV_NEW_ARRAY(function->arena, uint32_t, POINTS * function->insts.count);
  for (int i = 0; i < function->insts.count; i++) {
    const tv_x86_inst *inst = &function->insts.items[i];
    if (inst->form == X86_CALL)
      taken[POINTS * i + CLOBBERING] = ~(uint32_t)KEPT_BY_CALLS;
    for (int point = 0; inst->form == X86_PARAMETER && point <= POINTS * i; point++)
      taken[point] |= 1U << inst->number;
  }
  return taken;
}

static bool try_to_place(tv_x86_register *placed, uint32_t free, uint32_t *taken) {
  for (int point = placed->start; free && point <= placed->end; point++)
    free &= ~taken[point];
  if (!free)
    return false;
  int first = placed->is_vector ? FIRST_VECTOR : 0;
  int hinted = placed->hint ? placed->hint->physical : X86_IN_MEMORY;
  int chosen = hinted != X86_IN_MEMORY && free >> (first + hinted) & 1 ? first + hinted : __builtin_ctz(free);
  for (int point = placed->start; point <= placed->end; point++)
    taken[point] |= 1U << chosen;
  placed->physical = chosen - first;
  return true;
}

void tv_x86_allocate_registers(tv_x86_function *function, int spare_vectors) {
  uint32_t *taken = reserve_registers(function);
  uint32_t free_vectors = 0xffffU >> spare_vectors << FIRST_VECTOR;
  function->stack_bytes = 0;
  for (int i = 0; i < function->registers.count; i++)
    function->registers.items[i]->physical = X86_IN_MEMORY;
  for (int i = 0; i < function->registers.count; i++) {
    tv_x86_register *placed = function->registers.items[i];
    if (try_to_place(placed, placed->is_vector ? free_vectors : FREE_GENERAL, taken))
      continue;
    int bytes = placed->is_vector ? TV_X86_VECTOR_BYTES : (int)sizeof(uint64_t);
    placed->offset = (int)tv_round_up(function->stack_bytes, bytes);
    function->stack_bytes = placed->offset + bytes;
  }
}
