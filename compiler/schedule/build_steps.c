// Turns schedule nodes into steps, and values into slots:
//
//   fusion %x -> %a; fusion %a -> %b; return %b   =>   kernel0: slot0 -> slot2; kernel1: slot2 -> slot1
//
// Copies are elided from both ends. An update or a loop takes over the slot of an operand at its last use,
// and a block's results are coalesced with their destination slots wherever the old contents are dead.
#include "compiler/schedule/build_steps.h"

#include "base/integers.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"
#include "compiler/schedule/foreign_call.h"
#include "compiler/schedule/loop_counters.h"
#include "compiler/schedule/lowering_cache.h"
#include "compiler/schedule/memory/dead_initializers.h"
#include "compiler/schedule/report/fused_ops.h"
#include "compiler/schedule/signature.h"

#include <string.h>

#include <math.h>

typedef struct {
  tv_arena *arena;
  tv_plan_builder *builder;
  tv_slot **slot_of;                  // by value id; NULL for an empty array
  const tv_schedule_node **last_user; // by value id, within its block; NULL if it is live out
  tv_map lowered_fusions;
  const bool *is_dead_initializer;  // by value id
  const int *use_counts;            // likewise
  const tv_state_kind *state_kinds; // likewise
  int now;
  int loop_depth;
  tv_op_lister *lister;
  double accessed_bytes; // by the steps so far
} scheduler;

// The block whose steps are being made.
typedef struct {
  const tv_block *block;
  tv_steps steps;
  tv_position position;
} scope;

static tv_slot *new_temporary(scheduler *state, const scope *here, int64_t bytes) {
  return tv_add_slot(state->builder, bytes, (tv_place){.space = TV_SPACE_ARENA}, here->block);
}

static tv_slot *temporary_for(scheduler *state, const scope *here, const tv_value *value) {
  tv_slot *slot = new_temporary(state, here, tv_type_bytes(value->type));
  if (slot)
    slot->value = value;
  return slot;
}

static tv_slot *slot_of(const scheduler *state, const tv_value *value) {
  return tv_current_slot(state->slot_of[value->id]);
}

static void extend_interval(const scheduler *state, tv_slot *slot) {
  if (slot) {
    slot->first = (int)tv_min(slot->first, state->now);
    slot->last = state->now;
  }
}

static tv_step begin_step(scheduler *state, const scope *here, tv_step_kind kind) {
  state->now++;
  return (tv_step){.kind = kind, .position = here->position, .first = state->now, .last = state->now};
}

// Until buffer assignment, a step's place holds a slot's id.
static void add_place(scheduler *state, tv_step *step, tv_slot *slot) {
  TV_CHECK(state->arena, slot);
  extend_interval(state, slot);
  TV_PUSH(state->arena, &step->places, (tv_place){.index = slot->id});
}

static void add_copy(scheduler *state, scope *here, tv_slot *from, tv_slot *to, bool is_last_read) {
  tv_step step = begin_step(state, here, TV_STEP_COPY);
  step.may_swap = is_last_read && state->loop_depth > 0;
  add_place(state, &step, from);
  add_place(state, &step, to);
  step.bytes = from->bytes;
  TV_PUSH(state->arena, &here->steps, step);
}

static bool is_needed_elsewhere_in(const tv_schedule_node *item, int operand) {
  const tv_value *value = tv_operand(item->node, operand);
  if (tv_find_read(item, value))
    return true;
  // Earlier operands have copies by now, but for those of a host call that it only reads.
  for (int i = tv_ops[item->node->op].is_call ? 0 : operand; i < tv_taken_operand_count(item); i++)
    if (i != operand && tv_operand(item->node, i) == value)
      return true;
  return false;
}

static bool dies_in(const scheduler *state, const scope *here, const tv_schedule_node *item, int operand) {
  const tv_value *value = tv_operand(item->node, operand);
  return slot_of(state, value)->owner == here->block && state->last_user[value->id] == item &&
         !is_needed_elsewhere_in(item, operand);
}

// A slot that holds the operand and that the schedule node may overwrite.
static tv_slot *take_operand(scheduler *state, scope *here, const tv_schedule_node *item, int operand) {
  const tv_value *value = tv_operand(item->node, operand);
  if (state->is_dead_initializer[value->id])
    return temporary_for(state, here, value);
  tv_slot *slot = slot_of(state, value);
  if (!slot || dies_in(state, here, item, operand))
    return slot;
  tv_slot *copy = new_temporary(state, here, slot->bytes);
  add_copy(state, here, slot, copy, false);
  return copy;
}

static void add_constant(scheduler *state, const tv_node *node) {
  const tv_tensor *tensor = tv_node_tensor(node, TV_ATTR_VALUE);
  state->slot_of[tv_result(node, 0)->id] = tv_add_constant_slot(state->builder, tensor);
}

// Canonicalisation works in place, so that a loop's state needs no second array on its way to a result.
static tv_slot *slot_for_output(scheduler *state, const scope *here, const tv_schedule_node *item,
                                const tv_value *output) {
  const tv_read *read =
      tv_defined_by(output, TV_OP_CANONICALIZE) ? tv_find_read(item, tv_operand(output->node, 0)) : NULL;
  if (read && tv_may_overwrite(read, output) && slot_of(state, read->value)->owner == here->block &&
      state->last_user[read->value->id] == item) {
    state->last_user[read->value->id] = NULL; // only one output can have the slot
    return slot_of(state, read->value);
  }
  tv_slot *slot = temporary_for(state, here, output);
  for (int r = 0; r < item->reads.count; r++)
    if (tv_may_overwrite(&item->reads.items[r], output))
      TV_PUSH(state->arena, &slot->may_overlay, slot_of(state, item->reads.items[r].value));
  return slot;
}

static void add_outputs(scheduler *state, const scope *here, const tv_schedule_node *item,
                        const tv_values *outputs, tv_step *step) {
  for (int i = 0; i < outputs->count; i++) {
    const tv_value *output = outputs->items[i];
    if (!state->slot_of[output->id])
      state->slot_of[output->id] = slot_for_output(state, here, item, output);
    add_place(state, step, slot_of(state, output));
  }
}

// All kernels of one fusion share one program point in the live intervals, and its costs by their work.
static void add_kernel_launches(scheduler *state, scope *here, const tv_step *whole, tv_kernels kernels) {
  double work = 0;
  for (int i = 0; i < kernels.count; i++)
    work += (double)kernels.items[i]->work;
  for (int i = 0; i < kernels.count; i++) {
    tv_step step = *whole;
    double share = work > 0 ? (double)kernels.items[i]->work / work : 1.0 / kernels.count;
    step.cost.flops *= share;
    step.cost.accessed_bytes *= share;
    step.kernel = tv_add_kernel(state->builder, kernels.items[i]);
    step.places.capacity = step.places.count = kernels.items[i]->arguments.count;
    step.places.items = TV_COPY_ARRAY(state->arena, tv_place, whole->places.items, step.places.count);
    TV_PUSH(state->arena, &here->steps, step);
  }
}

// A reshape takes over the slot of an array that dies there.
static bool try_reshape_in_place(scheduler *state, const scope *here, const tv_schedule_node *item) {
  const tv_fusion *fusion = &item->fusion;
  if (fusion->roots.count || fusion->tiled || fusion->element_outputs.count != 1 || fusion->inputs.count != 1)
    return false;
  const tv_value *output = fusion->element_outputs.items[0], *input = fusion->inputs.items[0];
  if (!output->node || !tv_is_reshape(output->node->op) || tv_operand(output->node, 0) != input ||
      slot_of(state, input)->owner != here->block || state->last_user[input->id] != item)
    return false;
  state->slot_of[output->id] = slot_of(state, input);
  return true;
}

static bool makes_only_dead_initializers(const scheduler *state, const tv_fusion *fusion) {
  for (int i = 0; i < fusion->element_outputs.count; i++)
    if (!state->is_dead_initializer[fusion->element_outputs.items[i]->id])
      return false;
  return fusion->element_outputs.count > 0 && fusion->final_outputs.count == 0;
}

static void add_launch(scheduler *state, scope *here, const tv_schedule_node *item) {
  if (makes_only_dead_initializers(state, &item->fusion) || try_reshape_in_place(state, here, item))
    return;
  const tv_fusion *fusion = &item->fusion;
  tv_lowered_fusion lowered =
      tv_lower_fusion_cached(state->arena, &state->lowered_fusions, fusion, state->builder->target);
  int argument_count = lowered.kernels.items[lowered.kernels.count - 1]->arguments.count;
  if (argument_count > state->builder->target->hardware.max_kernel_buffers)
    tv_refuse_node(state->arena, item->node, "it needs %d arrays at once, and this device's kernels take %d",
                   argument_count, state->builder->target->hardware.max_kernel_buffers);
  for (int i = 0; i < tv_taken_operand_count(item); i++)
    state->slot_of[tv_result(item->node, i)->id] = take_operand(state, here, item, i);

  tv_step step = begin_step(state, here, TV_STEP_LAUNCH);
  tv_list_fused_ops(state->lister, fusion, &step);
  state->accessed_bytes += step.cost.accessed_bytes;
  for (int i = 0; i < fusion->inputs.count; i++)
    add_place(state, &step, slot_of(state, fusion->inputs.items[i]));
  add_outputs(state, here, item, &fusion->element_outputs, &step);
  add_outputs(state, here, item, &fusion->final_outputs, &step);
  for (int i = 0; i < lowered.workspace_bytes.count; i++)
    add_place(state, &step, new_temporary(state, here, lowered.workspace_bytes.items[i]));
  add_kernel_launches(state, here, &step, lowered.kernels);
  if (state->loop_depth)
    *tv_map_place(state->arena, &state->builder->fusions, &step.first, sizeof step.first) = (void *)fusion;
}

// The slots of the operands and then of the results. A result may work in place on the operand that it
// aliases, or on the one at its own position if the call allows that.
static tv_slot **find_call_slots(scheduler *state, scope *here, const tv_schedule_node *item) {
  const tv_node *node = item->node;
  tv_integers aliases = tv_node_integers(node, TV_ATTR_ALIASES);
  tv_slot **slots = TV_NEW_ARRAY(state->arena, tv_slot *, node->operands.count + node->results.count);
  for (int i = 0; i < node->operands.count; i++)
    slots[i] = slot_of(state, tv_operand(node, i));
  for (int i = 0; i < node->results.count; i++) {
    const tv_value *result = tv_result(node, i);
    tv_slot **slot = &slots[node->operands.count + i];
    if (i < aliases.count && aliases.items[i] >= 0)
      *slot = slots[aliases.items[i]] = take_operand(state, here, item, (int)aliases.items[i]);
    else if (tv_node_integer(node, TV_ATTR_MAY_WORK_IN_PLACE) && dies_in(state, here, item, i))
      *slot = slots[i];
    else
      *slot = new_temporary(state, here, tv_type_bytes(result->type));
    state->slot_of[result->id] = *slot;
  }
  return slots;
}

static void add_call(scheduler *state, scope *here, const tv_schedule_node *item) {
  static const struct {
    tv_step_kind step;
    const char *name;
    tv_routine routine;
  } calls[TV_OP_COUNT] = {
      [TV_OP_COLLECTIVE] = {.step = TV_STEP_COLLECTIVE, .name = "collective"},
      [TV_OP_PARTICIPANT_ID] = {.step = TV_STEP_PARTICIPANT_ID, .name = "participant id"},
      [TV_OP_FFI_CALL] = {TV_STEP_HOST_CALL, "ffi", TV_ROUTINE_FFI},
      [TV_OP_LAPACK_CALL] = {TV_STEP_HOST_CALL, NULL, TV_ROUTINE_LAPACK},
      [TV_OP_RNG_KEY] = {TV_STEP_HOST_CALL, "rng_key", TV_ROUTINE_RNG_KEY},
      [TV_OP_SEND_TO_HOST] = {TV_STEP_HOST_CALL, "send", TV_ROUTINE_SEND},
      [TV_OP_RECEIVE_FROM_HOST] = {TV_STEP_HOST_CALL, "receive", TV_ROUTINE_RECEIVE},
  };
  const tv_node *node = item->node;
  tv_host_call *call = TV_NEW(state->arena, tv_host_call);
  call->routine = calls[node->op].routine;
  call->name = node->op == TV_OP_LAPACK_CALL ? tv_node_string(node, TV_ATTR_TARGET) : calls[node->op].name;
  call->parameters = tv_node_integers(node, TV_ATTR_PARAMETERS);
  call->operand_count = node->operands.count;
  call->foreign = tv_describe_foreign_call(state->arena, node);
  tv_slot **slots = find_call_slots(state, here, item);
  tv_step step = begin_step(state, here, calls[node->op].step);
  step.call = call;
  for (int i = 0; i < node->operands.count + node->results.count; i++) {
    const tv_value *value =
        i < call->operand_count ? tv_operand(node, i) : tv_result(node, i - call->operand_count);
    TV_PUSH(state->arena, &call->arrays, tv_describe_array(value->type));
    if (slots[i])
      add_place(state, &step, slots[i]);
  }
  TV_PUSH(state->arena, &here->steps, step);
}

static bool try_transfer(scheduler *state, scope *here, const tv_schedule_node *item) {
  const tv_node *node = item->node;
  bool writes = node->op == TV_OP_WRITE_PART;
  if (!writes && node->op != TV_OP_READ_PART && node->op != TV_OP_UNINITIALIZED)
    return false;
  tv_slot *result = state->slot_of[tv_result(node, 0)->id] =
      writes ? take_operand(state, here, item, 0) : temporary_for(state, here, tv_result(node, 0));
  TV_CHECK(state->arena, result);
  result->is_on_host |= tv_node_integer(node, TV_ATTR_IS_OFFLOAD) && result->place.space == TV_SPACE_ARENA;
  if (node->operands.count == 0)
    return true;
  tv_step step = begin_step(state, here, TV_STEP_TRANSFER);
  tv_slot *source = slot_of(state, tv_operand(node, writes));
  step.bytes = writes ? source->bytes : result->bytes;
  step.offset = tv_node_integer(node, TV_ATTR_OFFSET);
  step.offsets_destination = writes;
  add_place(state, &step, source);
  add_place(state, &step, result);
  if (node->operands.count > 1 + writes)
    add_place(state, &step, slot_of(state, tv_operand(node, 1 + writes)));
  TV_PUSH(state->arena, &here->steps, step);
  return true;
}

static tv_steps build_block(scheduler *state, const tv_fused_block *fused, tv_slot *const *destinations);

// What a loop or a branch captures stays live until it ends.
static void end_control(scheduler *state, scope *here, const tv_schedule_node *item, tv_step step,
                        tv_slot *const *results) {
  step.first++;
  step.last = state->now++;
  for (int i = 0; i < item->reads.count; i++)
    extend_interval(state, slot_of(state, item->reads.items[i].value));
  for (int i = 0; i < item->node->results.count; i++) {
    extend_interval(state, results[i]);
    state->slot_of[tv_result(item->node, i)->id] = results[i];
    if (results[i])
      results[i]->owner = here->block;
  }
  TV_PUSH(state->arena, &here->steps, step);
}

static void bind_state(scheduler *state, const tv_block *region, tv_slot *const *slots,
                       const tv_block *owner) {
  for (int i = 0; i < region->parameters.count; i++) {
    state->slot_of[region->parameters.items[i]->id] = slots[i];
    extend_interval(state, slots[i]);
    if (slots[i])
      slots[i]->owner = owner;
  }
}

static const tv_loop_counter *list_counters(const scheduler *state, const tv_node *loop,
                                            tv_slot *const *slots) {
  const tv_loop_counter *list = NULL;
  for (int i = 0; i < loop->operands.count; i++) {
    tv_loop_counter counter = {.slot = slots[i],
                               .next_slot = slot_of(state, loop->regions.items[1]->results.items[i]),
                               .another = list};
    if (!state->use_counts[tv_result(loop, i)->id] && tv_is_induction_variable(loop, i, &counter.values))
      list = TV_COPY_ARRAY(state->arena, tv_loop_counter, &counter, 1);
  }
  return list;
}

static void add_while(scheduler *state, scope *here, const tv_schedule_node *item) {
  const tv_node *node = item->node;
  tv_slot **slots = TV_NEW_ARRAY(state->arena, tv_slot *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    slots[i] = take_operand(state, here, item, i);

  tv_step step = begin_step(state, here, TV_STEP_WHILE);
  step.trip_count = tv_trip_count(node);
  if (step.trip_count > 1 && tv_has_independent_iterations(node, state->state_kinds, state->use_counts))
    step.parallel_counter = slots[tv_count_loop(node).counter];
  const tv_block *condition = node->regions.items[0];
  double accessed_before = state->accessed_bytes;
  tv_steps test = {0};
  if (step.trip_count < 0) {
    bind_state(state, condition, slots, NULL);
    test = build_block(state, &item->regions[0], NULL);
    state->now++;
    add_place(state, &step, slot_of(state, condition->results.items[0]));
  }
  TV_PUSH(state->arena, &step.bodies, test);
  bind_state(state, node->regions.items[1], slots, node->regions.items[1]);
  state->loop_depth++;
  TV_PUSH(state->arena, &step.bodies, build_block(state, &item->regions[1], slots));
  state->loop_depth--;
  step.counters = list_counters(state, node, slots);
  if (step.trip_count >= 0)
    state->accessed_bytes =
        accessed_before + (state->accessed_bytes - accessed_before) * (double)step.trip_count;
  end_control(state, here, item, step, slots);
}

static void add_case(scheduler *state, scope *here, const tv_schedule_node *item) {
  const tv_node *node = item->node;
  tv_slot **slots = TV_NEW_ARRAY(state->arena, tv_slot *, node->results.count);
  int tied_count = node->operands.count - 1;
  for (int i = 0; i < tied_count; i++)
    slots[i] = take_operand(state, here, item, 1 + i);
  tv_step step = begin_step(state, here, TV_STEP_CASE);
  add_place(state, &step, slot_of(state, tv_operand(node, 0)));
  for (int i = tied_count; i < node->results.count; i++) {
    slots[i] = new_temporary(state, here, tv_type_bytes(tv_result(node, i)->type));
    extend_interval(state, slots[i]);
  }
  double accessed_before = state->accessed_bytes, most_accessed = 0;
  for (int i = 0; i < node->regions.count; i++) {
    state->accessed_bytes = 0;
    bind_state(state, node->regions.items[i], slots, node->regions.items[i]);
    TV_PUSH(state->arena, &step.bodies, build_block(state, &item->regions[i], slots));
    most_accessed = fmax(most_accessed, state->accessed_bytes);
  }
  state->accessed_bytes = accessed_before + most_accessed;
  end_control(state, here, item, step, slots);
}

static bool can_coalesce(const tv_slot *slot, const tv_slot *destination) {
  if (destination->last < slot->first)
    return true;
  for (int i = 0; destination->last == slot->first && i < slot->may_overlay.count; i++)
    if (slot->may_overlay.items[i] == destination)
      return true;
  return false;
}

static bool is_own_temporary(const tv_slot *slot, int first_own_slot) {
  return slot && slot->id >= first_own_slot && slot->place.space == TV_SPACE_ARENA;
}

// A parallel copy: a source that is about to be overwritten is first saved in a temporary.
static void copy_results(scheduler *state, scope *here, int first_own_slot, tv_slot *const *destinations) {
  const tv_values *results = &here->block->results;
  tv_map overwritten = {0};
  tv_map last_readers = {0};
  tv_slot **sources = TV_NEW_ARRAY(state->arena, tv_slot *, results->count);
  for (int i = 0; i < results->count; i++) {
    sources[i] = slot_of(state, results->items[i]);
    if (sources[i] == destinations[i])
      continue;
    *tv_map_place(state->arena, &overwritten, &destinations[i]->id, sizeof(int)) = destinations[i];
    *tv_map_place(state->arena, &last_readers, &sources[i]->id, sizeof(int)) = &sources[i];
  }
  for (int i = 0; i < results->count; i++) {
    if (sources[i] != destinations[i] && tv_map_find(&overwritten, &sources[i]->id, sizeof(int))) {
      tv_slot *saved = new_temporary(state, here, sources[i]->bytes);
      add_copy(state, here, sources[i], saved,
               tv_map_find(&last_readers, &sources[i]->id, sizeof(int)) == &sources[i]);
      sources[i] = saved;
      *tv_map_place(state->arena, &last_readers, &saved->id, sizeof(int)) = &sources[i];
    }
  }
  for (int i = 0; i < results->count; i++)
    if (sources[i] != destinations[i])
      add_copy(state, here, sources[i], destinations[i],
               is_own_temporary(sources[i], first_own_slot) &&
                   tv_map_find(&last_readers, &sources[i]->id, sizeof(int)) == &sources[i]);
}

static void store_results(scheduler *state, scope *here, int first_own_slot, tv_slot *const *destinations) {
  const tv_values *results = &here->block->results;
  state->now++;
  for (int i = 0; i < results->count; i++)
    extend_interval(state, slot_of(state, results->items[i]));
  for (int i = 0; i < results->count; i++) {
    tv_slot *slot = slot_of(state, results->items[i]);
    if (is_own_temporary(slot, first_own_slot) && can_coalesce(slot, destinations[i])) {
      slot->merged_into = destinations[i];
      destinations[i]->first = (int)tv_min(destinations[i]->first, slot->first);
      extend_interval(state, destinations[i]);
    }
  }
  copy_results(state, here, first_own_slot, destinations);
}

static void note_use(scheduler *state, const tv_block *block, const tv_value *value,
                     const tv_schedule_node *item) {
  if (value->block == block)
    state->last_user[value->id] = item;
}

static void find_last_uses(scheduler *state, const tv_fused_block *fused) {
  for (int g = 0; g < fused->nodes.count; g++) {
    const tv_schedule_node *item = fused->nodes.items[g];
    for (int i = 0; i < item->reads.count; i++)
      note_use(state, fused->block, item->reads.items[i].value, item);
    for (int i = 0; i < tv_taken_operand_count(item); i++)
      note_use(state, fused->block, tv_operand(item->node, i), item);
  }
  for (int i = 0; i < fused->block->results.count; i++)
    note_use(state, fused->block, fused->block->results.items[i], NULL);
}

// `destinations` has a slot for each result, or is NULL to leave them where they are.
static tv_steps build_block(scheduler *state, const tv_fused_block *fused, tv_slot *const *destinations) {
  scope here = {.block = fused->block};
  int first_own_slot = state->builder->slots.count;
  find_last_uses(state, fused);
  for (int i = 0; i < fused->nodes.count; i++) {
    const tv_schedule_node *item = fused->nodes.items[i];
    here.position = item->node->position;
    if (item->is_kernel)
      add_launch(state, &here, item);
    else if (item->node->op == TV_OP_CONSTANT)
      add_constant(state, item->node);
    else if (item->node->op == TV_OP_WHILE)
      add_while(state, &here, item);
    else if (!tv_ops[item->node->op].is_call)
      add_case(state, &here, item);
    else if (!try_transfer(state, &here, item))
      add_call(state, &here, item);
  }
  if (destinations)
    store_results(state, &here, first_own_slot, destinations);
  return here.steps;
}

static tv_slot *signature_slot(scheduler *state, int64_t bytes, tv_place place, const tv_block *owner) {
  tv_slot *slot = tv_add_slot(state->builder, bytes, place, owner);
  if (slot)
    slot->is_on_host = tv_is_on_host(state->builder->plan, place);
  return slot;
}

// A donated parameter lives in its result's slot from the start.
static tv_slot **place_signature(scheduler *state, const tv_block *body) {
  const tv_plan *plan = state->builder->plan;
  for (int i = 0; i < plan->parameters.count; i++)
    state->slot_of[body->parameters.items[i]->id] =
        signature_slot(state, plan->parameters.items[i].bytes, (tv_place){TV_SPACE_PARAMETER, i, 0}, NULL);
  tv_slot **results = TV_NEW_ARRAY(state->arena, tv_slot *, plan->results.count);
  for (int i = 0; i < plan->results.count; i++) {
    const tv_plan_array *result = &plan->results.items[i];
    results[i] = signature_slot(state, result->bytes, (tv_place){TV_SPACE_RESULT, i, 0}, body);
    if (result->donor >= 0)
      state->slot_of[body->parameters.items[result->donor]->id] = results[i];
  }
  return results;
}

// The parameters beyond the signature's are the setup's results, and so the first blocks of constants.
static void place_precomputed(scheduler *state, const tv_block *body) {
  tv_plan *plan = state->builder->plan;
  for (int i = plan->parameters.count; i < body->parameters.count; i++) {
    const tv_value *kept = body->parameters.items[i];
    state->slot_of[kept->id] = tv_add_slot(state->builder, tv_type_bytes(kept->type),
                                           (tv_place){TV_SPACE_CONSTANTS, plan->constants.count, 0}, NULL);
    TV_PUSH(state->arena, &plan->constants,
            (tv_plan_constants){.bytes = tv_type_bytes(kept->type), .is_precomputed = true});
  }
}

tv_steps tv_build_steps(tv_plan_builder *builder, const tv_module *module, const tv_fused_block *fused) {
  tv_arena *arena = builder->arena;
  const int *use_counts = tv_count_uses(module);
  const tv_state_kind *state_kinds = tv_classify_loop_state(module, use_counts);
  scheduler state = {.arena = arena,
                     .builder = builder,
                     .slot_of = TV_NEW_ARRAY(arena, tv_slot *, module->value_count),
                     .is_dead_initializer = tv_find_dead_initializers(module, state_kinds, use_counts),
                     .use_counts = use_counts,
                     .state_kinds = state_kinds,
                     .lister = tv_op_lister_create(module),
                     .last_user = TV_NEW_ARRAY(arena, const tv_schedule_node *, module->value_count)};
  place_precomputed(&state, fused->block);
  tv_steps steps = build_block(&state, fused, place_signature(&state, fused->block));
  builder->plan->accessed_bytes = state.accessed_bytes;
  return steps;
}
