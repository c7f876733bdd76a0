#include "cpu/unroll.h"

#include "base/integers.h"
#include "cpu/addresses.h"
#include "program/kernel/builder.h"

enum {
  MOST_ITERATIONS = 8,
  MOST_INTERLEAVED_ITERATIONS = 4,
  // Shorter chains overlap by themselves, and longer bodies would overflow the caches of decoded
  // instructions.
  SHORTEST_CHAIN_CYCLES = 48,
  MOST_INTERLEAVED_INSTS = 1600,
  HOPED_INSTS_PER_CYCLE = 6,
  LEAST_ACCUMULATORS = 8,       // with fewer, latency bounds the loop, and not the issue width
  MOST_MICRO_KERNEL_INSTS = 40, // beside more, the loop's own few instructions hardly count
  MOST_SEQUENCED_INSTS = 192,   // bounds compile time
  LEAST_ROUNDS = 4,             // of the unrolled loop; fewer do not repay the code
};

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  tv_address_plan addresses;
  tv_kernel_builder builder;
  // By instruction.
  int *iterations;  // a loop's unroll factor; 0 if it is not unrolled
  int *waits_for;   // the index in its block that the previous iteration must have passed, or -1
  tv_inst **copies; // for the first of the iterations
} unroller;

static int register_count(const unroller *state, const tv_inst *inst) {
  if (inst->type.lanes == 1 && !tv_is_float(inst->type.element))
    return 0;
  int bytes = inst->type.element == TV_BOOL ? (int)sizeof(float) : tv_elements[inst->type.element].bytes;
  return (int)tv_ceil_divide((int64_t)inst->type.lanes * bytes, state->target->hardware.vector_bytes);
}

static int latency(const tv_inst *inst) {
  if (inst->op == TV_K_VARIABLE || inst->op == TV_K_GET || inst->op == TV_K_SET || inst->op == TV_K_BITCAST)
    return 0;
  if (inst->op == TV_K_DIV || inst->op == TV_K_SQRT)
    return 12;
  bool is_arithmetic = inst->op == TV_K_ADD || inst->op == TV_K_SUB || inst->op == TV_K_FMA;
  return inst->op == TV_K_MUL || inst->op == TV_K_CONVERT ||
                 (is_arithmetic && tv_is_float(inst->type.element))
             ? 4
             : 1;
}

// How far the access moves from iteration to iteration, in bytes; 0 if that is not a constant.
static int64_t stride_of(const unroller *state, const tv_inst *loop, const tv_inst *access) {
  tv_byte_offset offset = tv_offset_of_access(&state->addresses, access);
  int64_t stride = 0;
  for (int i = 0; i < offset.count; i++) {
    if (offset.terms[i].value == loop)
      stride = (int64_t)offset.terms[i].factor;
    else if (offset.terms[i].value->block == loop->body)
      return 0;
  }
  return stride < 0 ? -stride : stride;
}

// Whether two instructions of different iterations must keep their order. Arguments that overlap do so
// element for element, so only within an iteration.
static bool conflict(const unroller *state, const tv_inst *loop, const tv_inst *a, const tv_inst *b) {
  if (a->op == TV_K_GET || a->op == TV_K_SET)
    return (b->op == TV_K_GET || b->op == TV_K_SET) && (a->op == TV_K_SET || b->op == TV_K_SET) &&
           a->operands[0] == b->operands[0] && a->operands[0]->block != loop->body;
  if (!a->buffer || a->buffer != b->buffer || (a->op != TV_K_STORE && b->op != TV_K_STORE))
    return false;
  int64_t bytes = tv_max(a->type.lanes, b->type.lanes) * tv_elements[a->buffer->element].bytes;
  return a->operands[0] != b->operands[0] || stride_of(state, loop, a) < bytes;
}

static void find_waits(const unroller *state, const tv_inst *loop) {
  tv_inst *const *insts = loop->body->insts.items;
  int count = loop->body->insts.count;
  for (int i = 0; i < count; i++) {
    int last = tv_kernel_ops[insts[i]->op].op_class == TV_K_CLASS_EFFECT ? count - 1 : -1;
    while (last >= 0 && !conflict(state, loop, insts[i], insts[last]))
      last--;
    state->waits_for[insts[i]->id] = last;
  }
}

typedef struct {
  int64_t issued;      // instructions, with each register of a wide vector counted
  int64_t chain;       // cycles, on the longest path
  int64_t width;       // registers, of the values on it
  int64_t live;        // registers, on average
  int64_t longest_lag; // instructions that an iteration must stay behind the one before
} profile;

static profile profile_of(const unroller *state, const tv_inst *loop) {
  const tv_inst_block *body = loop->body;
  int first_id = loop->id + 1;
  int *ready = TV_NEW_ARRAY(state->arena, int, body->insts.count);
  int *last_uses = TV_NEW_ARRAY(state->arena, int, body->insts.count);
  profile total = {0};
  int64_t widest_fma = 0;
  for (int i = 0; i < body->insts.count; i++) {
    const tv_inst *inst = body->insts.items[i];
    for (int operand = 0; operand < inst->operand_count; operand++) {
      if (inst->operands[operand]->block != body)
        continue;
      int place = inst->operands[operand]->id - first_id;
      ready[i] = (int)tv_max(ready[i], ready[place]);
      total.live += (int64_t)register_count(state, inst->operands[operand]) * (i - last_uses[place]);
      last_uses[place] = i;
    }
    if (inst->op == TV_K_SET && inst->operands[0]->block == body)
      ready[inst->operands[0]->id - first_id] = ready[i];
    last_uses[i] = i;
    ready[i] += latency(inst);
    if (ready[i] > total.chain) {
      total.chain = ready[i];
      total.width = tv_max(register_count(state, inst), 1);
    }
    widest_fma = inst->op == TV_K_FMA ? tv_max(widest_fma, register_count(state, inst)) : widest_fma;
    total.issued += latency(inst) ? tv_max(register_count(state, inst), 1) : 0;
    total.longest_lag = tv_max(total.longest_lag, state->waits_for[inst->id] - i);
  }
  total.width = tv_max(total.width, widest_fma); // a formula may compute in a wider type than its result
  total.live = tv_ceil_divide(total.live, body->insts.count);
  return total;
}

static bool is_plain(const tv_inst_block *body) {
  for (int i = 0; i < body->insts.count; i++)
    if (body->insts.items[i]->body || tv_kernel_ops[body->insts.items[i]->op].op_class == TV_K_CLASS_MATH)
      return false;
  return body->insts.count > 0 && body->insts.count <= MOST_INTERLEAVED_INSTS / 2;
}

// A loop that prefetches several streams for several accumulators has its independent chains already.
static bool has_streams(const tv_inst_block *body) {
  int prefetches = 0, accumulators = 0;
  for (int i = 0; i < body->insts.count; i++) {
    prefetches += body->insts.items[i]->op == TV_K_PREFETCH;
    accumulators += body->insts.items[i]->op == TV_K_SET;
  }
  return prefetches > 1 && accumulators > 1;
}

static int choose_interleaving(const unroller *state, const tv_inst *loop) {
  if (has_streams(loop->body))
    return 0;
  find_waits(state, loop);
  profile body = profile_of(state, loop);
  if (body.chain < SHORTEST_CHAIN_CYCLES || body.longest_lag > loop->body->insts.count / 4)
    return 0;
  int64_t iterations = tv_min(MOST_INTERLEAVED_ITERATIONS / body.width,
                              tv_ceil_divide(body.chain * HOPED_INSTS_PER_CYCLE, body.issued));
  // Values that spill cost less than waiting does.
  iterations =
      tv_min(iterations, 2 * (int64_t)state->target->hardware.vector_registers / tv_max(body.live, 1));
  iterations = tv_min(iterations, MOST_INTERLEAVED_INSTS / body.issued);
  int64_t trip_count = tv_known_trip_count(&state->addresses, loop);
  while (trip_count && iterations > 1 && trip_count % iterations * 4 > trip_count)
    iterations--;
  return iterations > 1 ? (int)iterations : 0;
}

// For a micro-kernel. Each iteration waits for all of the one before, since the registers are full.
static int choose_sequence(const unroller *state, const tv_inst *loop) {
  const tv_inst_block *body = loop->body;
  int accumulators = 0;
  int64_t issued = 0;
  for (int i = 0; i < body->insts.count; i++) {
    const tv_inst *inst = body->insts.items[i];
    state->waits_for[inst->id] = body->insts.count - 1;
    accumulators += inst->op == TV_K_SET && inst->type.lanes > 1 && inst->operands[0]->block != body;
    // A broadcast folds into its load, and index arithmetic into its access.
    if (state->addresses.is_needed[inst->id] && latency(inst) &&
        !(inst->op == TV_K_SHUFFLE && inst->operands[0]->type.lanes == 1))
      issued += tv_max(register_count(state, inst), 1);
  }
  if (accumulators < LEAST_ACCUMULATORS || issued > MOST_MICRO_KERNEL_INSTS)
    return 0;
  int64_t iterations = tv_min(MOST_ITERATIONS, MOST_SEQUENCED_INSTS / tv_max(issued, 1));
  int64_t trip_count = tv_known_trip_count(&state->addresses, loop);
  if (trip_count)
    iterations = tv_min(iterations, trip_count / LEAST_ROUNDS);
  return iterations > 1 ? (int)tv_round_down_to_power_of_two(iterations) : 0;
}

static int choose_iterations(const unroller *state, const tv_inst *loop) {
  if (loop->op != TV_K_FOR || loop->type.element != TV_I64 || !is_plain(loop->body))
    return 0;
  int interleaved = choose_interleaving(state, loop);
  return interleaved ? interleaved : choose_sequence(state, loop);
}

static bool choose_loops(const unroller *state, const tv_inst_block *block) {
  bool has_any = false;
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (inst->body)
      has_any |=
          (state->iterations[inst->id] = choose_iterations(state, inst)) || choose_loops(state, inst->body);
  }
  return has_any;
}

// `own` has the copies of the instructions from `first_id` on.
static tv_inst *copy_inst(unroller *state, const tv_inst *inst, tv_inst *const *own, int first_id) {
  tv_inst *operands[TV_MAX_LANES];
  for (int i = 0; i < inst->operand_count; i++) {
    int id = inst->operands[i]->id;
    operands[i] = id >= first_id ? own[id - first_id] : state->copies[id];
  }
  return tv_k_copy(&state->builder, inst, operands, inst->buffer);
}

static void emit_iterations(unroller *state, const tv_inst *loop, int iterations, tv_inst *first_counter) {
  int count = loop->body->insts.count;
  tv_inst **copies[MOST_ITERATIONS]; // of the counter, and then of the body
  int done[MOST_ITERATIONS] = {0};
  for (int iteration = 0; iteration < iterations; iteration++) {
    copies[iteration] = TV_NEW_ARRAY(state->arena, tv_inst *, 1 + count);
    copies[iteration][0] =
        tv_k_binary(&state->builder, TV_K_ADD, first_counter, tv_k_index(&state->builder, iteration));
  }
  while (done[iterations - 1] < count) {
    for (int iteration = 0; iteration < iterations; iteration++) {
      const tv_inst *next = done[iteration] < count ? loop->body->insts.items[done[iteration]] : NULL;
      if (!next ||
          (iteration > 0 && done[iteration - 1] <= tv_max(done[iteration], state->waits_for[next->id])))
        continue;
      // LLVM would cluster the adjacent loads of successive iterations, and spill them.
      if (iteration > 0 && done[iteration] == 0 && done[iteration - 1] == count)
        tv_k_barrier(&state->builder);
      copies[iteration][++done[iteration]] = copy_inst(state, next, copies[iteration], loop->id);
    }
  }
}

static void emit_loop(unroller *state, const tv_inst *loop) {
  tv_kernel_builder *builder = &state->builder;
  int iterations = state->iterations[loop->id];
  int64_t trip_count = tv_known_trip_count(&state->addresses, loop);
  tv_inst *begin = state->copies[loop->operands[0]->id];
  tv_inst *end = state->copies[loop->operands[1]->id];
  tv_inst *width = tv_k_index(builder, iterations);
  tv_inst *length = tv_k_binary(builder, TV_K_SUB, tv_k_binary(builder, TV_K_MAX, end, begin), begin);
  tv_inst *rounds = trip_count ? tv_k_index(builder, trip_count / iterations)
                               : tv_k_binary(builder, TV_K_DIV, length, width);

  tv_inst *round = tv_k_for(builder, tv_k_index(builder, 0), rounds);
  emit_iterations(state, loop, iterations,
                  tv_k_binary(builder, TV_K_ADD, begin, tv_k_binary(builder, TV_K_MUL, round, width)));
  tv_k_end(builder);
  if (trip_count && trip_count % iterations == 0)
    return;
  tv_inst *rest = tv_k_binary(builder, TV_K_ADD, begin, tv_k_binary(builder, TV_K_MUL, rounds, width));
  emit_iterations(state, loop, 1, tv_k_for(builder, rest, end));
  tv_k_end(builder);
}

static void emit_block(unroller *state, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (state->iterations[inst->id]) {
      emit_loop(state, inst);
      continue;
    }
    state->copies[inst->id] = copy_inst(state, inst, state->copies, 0);
    if (inst->body) {
      emit_block(state, inst->body);
      tv_k_end(&state->builder);
    }
  }
}

const tv_kernel *tv_unroll_loops(tv_arena *arena, const tv_kernel *kernel, const tv_target *target) {
  unroller state = {.arena = arena,
                    .target = target,
                    .addresses = tv_plan_addresses(arena, kernel),
                    .iterations = TV_NEW_ARRAY(arena, int, kernel->inst_count),
                    .waits_for = TV_NEW_ARRAY(arena, int, kernel->inst_count),
                    .copies = TV_NEW_ARRAY(arena, tv_inst *, kernel->inst_count)};
  if (!choose_loops(&state, kernel->body))
    return kernel;
  tv_kernel_begin(&state.builder, arena, kernel->name);
  tv_kernel *copy = state.builder.kernel;
  tv_inst_block *body = copy->body;
  *copy = *kernel;
  copy->body = body;
  copy->inst_count = 0;
  emit_block(&state, kernel->body);
  return tv_kernel_finish(&state.builder);
}
