// Streams arrays in host memory. A contiguous slice or update of one becomes a transfer of just those bytes:
//
//   dynamic_slice(x, i)              =>   read_part(x, byte offset of i)
//   dynamic_update_slice(x, v, i)    =>   write_part(x, v, byte offset of i)
//
// Values that share a buffer through loops, updates and reshapes form an alias set (union-find). A set is on
// the host if the program offloads one of its values, or a slice that it writes into one.
#include "compiler/schedule/memory/streaming.h"

#include "compiler/cost/memory.h"
#include "compiler/rewrite/pass.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/schedule/memory/dead_initializers.h"

typedef struct alias_set {
  struct alias_set *parent;
  bool is_on_host, is_written_in_parts;
  bool is_offload_elided; // of this value alone: it is offloaded only to be written into an array
} alias_set;

typedef struct {
  const tv_target *target;
  const tv_block *entry;
  const tv_plan *signature;
  alias_set *alias_sets; // by value id
  const bool *is_dead_initializer;
} streamer;

static alias_set *alias_set_of(const streamer *state, const tv_value *value) {
  alias_set *own = &state->alias_sets[value->id], *root = own;
  while (root->parent)
    root = root->parent;
  if (own != root)
    own->parent = root;
  return root;
}

static void unite(const streamer *state, const tv_value *a, const tv_value *b) {
  alias_set *kept = alias_set_of(state, a), *absorbed = alias_set_of(state, b);
  if (kept == absorbed)
    return;
  kept->is_on_host |= absorbed->is_on_host;
  kept->is_written_in_parts |= absorbed->is_written_in_parts;
  absorbed->parent = kept;
}

static bool is_offload(const tv_node *node) {
  return node && node->op == TV_OP_FENCE && tv_node_integer(node, TV_ATTR_IS_OFFLOAD);
}

static bool is_plain_reshape(const tv_node *node) {
  return node && tv_is_reshape(node->op) && !is_offload(node);
}

static const tv_value *before_reshapes(const tv_value *value) {
  while (is_plain_reshape(value->node))
    value = tv_operand(value->node, 0);
  return value;
}

// Whether a slice of `part`'s shape, anywhere in `whole`, is contiguous.
static bool is_contiguous(const tv_type *part, const tv_type *whole) {
  int axis = 0;
  while (axis < part->rank && part->dims[axis] == 1)
    axis++;
  for (axis++; axis < part->rank; axis++)
    if (part->dims[axis] != whole->dims[axis])
      return false;
  return part->count > 0 && part->count < whole->count;
}

static bool is_dense_view(const tv_node *view) {
  const tv_type *type = tv_result(view, 0)->type;
  int64_t stride = 1;
  for (int axis = type->rank - 1; axis >= 0; stride *= type->dims[axis--])
    if (type->dims[axis] != 1 && tv_node_integers(view, TV_ATTR_STRIDES).items[axis] != stride)
      return false;
  return type->count > 0 && type->count < tv_operand(view, 0)->type->count;
}

static void analyze_update(const streamer *state, const tv_node *update) {
  unite(state, tv_operand(update, 0), tv_result(update, 0));
  if (!is_contiguous(tv_operand(update, 1)->type, tv_operand(update, 0)->type))
    return;
  alias_set *updated = alias_set_of(state, tv_result(update, 0));
  updated->is_written_in_parts = true;
  const tv_value *part = tv_operand(update, 1);
  while (is_plain_reshape(part->node) || tv_defined_by(part, TV_OP_VIEW))
    part = tv_operand(part->node, 0);
  if (is_offload(part->node))
    updated->is_on_host = state->alias_sets[part->id].is_offload_elided = true;
}

static void analyze_loop(const streamer *state, const tv_node *loop) {
  const tv_block *condition = loop->regions.items[0], *body = loop->regions.items[1];
  for (int i = 0; i < loop->operands.count; i++) {
    const tv_value *aliases[] = {condition->parameters.items[i], body->parameters.items[i],
                                 body->results.items[i], tv_result(loop, i)};
    for (int j = 0; j < TV_COUNT_OF(aliases); j++)
      unite(state, tv_operand(loop, i), aliases[j]);
  }
}

static void analyze_block(const streamer *state, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int i = 0; i < node->regions.count; i++)
      analyze_block(state, node->regions.items[i]);
    if (is_offload(node))
      alias_set_of(state, tv_result(node, 0))->is_on_host = true;
    else if (tv_is_reshape(node->op))
      unite(state, tv_operand(node, 0), tv_result(node, 0));
    else if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
      analyze_update(state, node);
    else if (node->op == TV_OP_WHILE)
      analyze_loop(state, node);
  }
}

static bool may_lie_on_host(const streamer *state, const tv_value *array) {
  const tv_target *target = state->target;
  return alias_set_of(state, array)->is_on_host ||
         (target->options.saves_memory &&
          tv_type_bytes(array->type) >= target->options.memory_bytes / TV_STREAMED_MEMORY_DIVISOR);
}

// False for a value that a kernel would rather recompute than read, or that never leaves the device.
static bool is_read_in_parts(const streamer *state, const tv_value *array) {
  const tv_node *producer = array->node;
  if (!producer && array->block == state->entry)
    return state->signature->parameters.items[array->index].memory_kind != TV_MEMORY_DEVICE;
  if (is_offload(producer))
    return !state->alias_sets[array->id].is_offload_elided;
  bool is_stored = !producer || producer->op == TV_OP_WHILE || tv_is_case(producer->op) ||
                   producer->op == TV_OP_DYNAMIC_UPDATE_SLICE;
  return is_stored && may_lie_on_host(state, array);
}

// In bytes, with each index clamped as dynamic_slice clamps it.
static tv_value *offset_of_part(tv_graph_builder *graph, const tv_type *part, const tv_type *whole,
                                tv_value *const *indices) {
  const tv_type *wide = tv_scalar_type(graph->types, TV_I64);
  tv_value *offset = tv_g_splat_bits(graph, wide, 0);
  int64_t stride = tv_elements[whole->element].bytes;
  for (int axis = whole->rank - 1; axis >= 0; stride *= whole->dims[axis--]) {
    uint64_t last = (uint64_t)(whole->dims[axis] - part->dims[axis]);
    if (last == 0)
      continue;
    tv_value *index = indices[axis];
    index = tv_g_convert(graph, index, tv_is_signed(index->type->element) ? TV_I64 : TV_U64);
    index = tv_g_binary(graph, TV_OP_MAXIMUM, index, tv_g_splat_bits(graph, index->type, 0));
    index = tv_g_binary(graph, TV_OP_MINIMUM, index, tv_g_splat_bits(graph, index->type, last));
    tv_value *step = tv_g_splat_bits(graph, wide, (uint64_t)stride);
    offset = tv_g_binary(graph, TV_OP_ADD, offset,
                         tv_g_binary(graph, TV_OP_MULTIPLY, tv_g_convert(graph, index, TV_I64), step));
  }
  return offset;
}

typedef struct {
  tv_op op;
  tv_value *operands[3]; // up to the first NULL
  const tv_type *result;
  int64_t offset;
  bool is_for_host;
} part_call;

static tv_value *add_call(tv_graph_builder *graph, part_call wanted) {
  int count = 0;
  while (count < TV_COUNT_OF(wanted.operands) && wanted.operands[count])
    count++;
  tv_node *call = tv_g_node(graph, wanted.op, wanted.operands, count);
  tv_g_set_integer(graph, call, TV_ATTR_IS_OFFLOAD, wanted.is_for_host);
  tv_g_set_integer(graph, call, TV_ATTR_OFFSET, wanted.offset);
  return tv_g_result(graph, call, wanted.result);
}

// A splat initializer is written in parts too, unless it is dead.
static tv_value *start_array(tv_rewriter *rewriter, const tv_value *old) {
  const streamer *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  const alias_set *aliases = alias_set_of(state, old);
  const tv_type *type = old->type;
  uint64_t bits;
  if (!aliases->is_written_in_parts || !may_lie_on_host(state, old) || !tv_is_splat(old, &bits))
    return tv_rewritten(rewriter, old);
  tv_value *array = add_call(graph, (part_call){TV_OP_UNINITIALIZED, {NULL}, type, 0, aliases->is_on_host});
  if (state->is_dead_initializer[old->id])
    return array;
  int64_t length = tv_ceil_divide(type->count, TV_STREAMED_FILL_PARTS);
  tv_value *part = tv_g_splat_bits(graph, tv_g_type(graph, type->element, TV_DIMS(length)), bits);
  for (int64_t done = 0; done < type->count; done += length) {
    int64_t offset = tv_min(done, type->count - length) * tv_elements[type->element].bytes;
    array = add_call(graph, (part_call){TV_OP_WRITE_PART, {array, part}, type, offset, aliases->is_on_host});
  }
  return array;
}

// This and stream_update give NULL if the op is left to a kernel.
static tv_value *stream_slice(tv_rewriter *rewriter, const tv_node *slice, tv_value *const *operands) {
  const tv_type *part = tv_result(slice, 0)->type, *whole = operands[0]->type;
  const tv_value *array = before_reshapes(tv_operand(slice, 0));
  bool is_view = slice->op == TV_OP_VIEW;
  if (!is_read_in_parts(rewriter->state, array) ||
      !(is_view ? is_dense_view(slice) : is_contiguous(part, whole)))
    return NULL;
  part_call call = {TV_OP_READ_PART, {tv_rewritten(rewriter, array)}, part, 0, false};
  if (is_view)
    call.offset = tv_node_integer(slice, TV_ATTR_OFFSET) * tv_elements[part->element].bytes;
  else
    call.operands[1] = offset_of_part(&rewriter->graph, part, whole, operands + 1);
  return add_call(&rewriter->graph, call);
}

static tv_value *stream_update(tv_rewriter *rewriter, const tv_node *update, tv_value *const *operands) {
  const streamer *state = rewriter->state;
  const tv_value *array = tv_operand(update, 0);
  if (!may_lie_on_host(state, array) || !is_contiguous(operands[1]->type, array->type))
    return NULL;
  tv_value *start = start_array(rewriter, array);
  tv_value *part = tv_rewritten(rewriter, before_reshapes(tv_operand(update, 1)));
  tv_value *offset = offset_of_part(&rewriter->graph, operands[1]->type, array->type, operands + 2);
  return add_call(
      &rewriter->graph,
      (part_call){
          TV_OP_WRITE_PART, {start, part, offset}, array->type, 0, alias_set_of(state, array)->is_on_host});
}

static tv_value *offload(tv_rewriter *rewriter, const tv_node *fence, tv_value *array) {
  const streamer *state = rewriter->state;
  if (state->alias_sets[tv_result(fence, 0)->id].is_offload_elided ||
      alias_set_of(state, tv_operand(fence, 0))->is_on_host)
    return array;
  return add_call(&rewriter->graph, (part_call){TV_OP_READ_PART, {array}, array->type, 0, true});
}

static bool stream_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  for (int i = 0; node->op == TV_OP_WHILE && i < node->operands.count; i++)
    operands[i] = start_array(rewriter, tv_operand(node, i));
  tv_value *result = NULL;
  if (is_offload(node))
    result = offload(rewriter, node, operands[0]);
  else if (node->op == TV_OP_VIEW || node->op == TV_OP_DYNAMIC_SLICE)
    result = stream_slice(rewriter, node, operands);
  else if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
    result = stream_update(rewriter, node, operands);
  if (result)
    results[0] = result;
  return result != NULL;
}

const tv_module *tv_stream_arrays(const tv_module *module, const tv_plan *signature,
                                  const tv_target *target) {
  streamer state = {.target = target, .entry = tv_module_entry(module)->body, .signature = signature};
  bool has_host_parameter = false;
  for (int i = 0; i < signature->parameters.count; i++)
    has_host_parameter |= signature->parameters.items[i].memory_kind != TV_MEMORY_DEVICE;
  if (!target->options.saves_memory && !has_host_parameter && !tv_any_node(state.entry, is_offload))
    return module;

  state.alias_sets = TV_NEW_ARRAY(module->types->arena, alias_set, module->value_count);
  const int *use_counts = tv_count_uses(module);
  state.is_dead_initializer =
      tv_find_dead_initializers(module, tv_classify_loop_state(module, use_counts), use_counts);
  for (int i = 0; i < signature->parameters.count; i++)
    alias_set_of(&state, state.entry->parameters.items[i])->is_on_host =
        signature->parameters.items[i].memory_kind != TV_MEMORY_DEVICE;
  analyze_block(&state, state.entry);
  tv_module *streamed = tv_rewrite(module, stream_node, &state);
  tv_eliminate_dead_code(streamed);
  return streamed;
}
