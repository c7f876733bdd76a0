// Runs blocks and control flow. Calls never recurse, so each value needs one array, which every evaluation of
// its node reuses.
#include "compiler/ir/interpreter/interpreter.h"

#include "compiler/ir/interpreter/evaluate.h"

struct tv_interpreter {
  tv_arena *arena;
  const tv_module *module; // NULL for one node
  tv_map arrays;           // by value
  tv_map evaluations;      // by node
  const tv_node *node;
  const tv_tensor *inputs;
  tv_tensor *outputs;
};

void tv_cannot_evaluate(const tv_evaluation *op, const char *what) {
  tv_arena_escape(op->arena, tv_node_error(op->node, TV_UNIMPLEMENTED, "the interpreter lacks %s", what));
}

static tv_array *define(tv_interpreter *state, const tv_value *value) {
  void **place = tv_map_place(state->arena, &state->arrays, &value, sizeof(tv_value *));
  if (*place)
    return *place;
  const tv_type *type = value->type;
  if (type->count == TV_DYNAMIC || type->element == TV_TUPLE || tv_is_complex(type->element))
    tv_arena_escape(state->arena, tv_error(TV_UNIMPLEMENTED, "the interpreter lacks the type %s",
                                           tv_type_name(state->arena, type)));
  tv_array array = {type, TV_NEW_ARRAY(state->arena, uint64_t, type->count)};
  return *place = TV_COPY_ARRAY(state->arena, tv_array, &array, 1);
}

static void run_node(tv_interpreter *state, const tv_node *node);

static const tv_array *array_of(tv_interpreter *state, const tv_value *value) {
  const tv_array *array = tv_map_find(&state->arrays, &value, sizeof(tv_value *));
  if (array)
    return array;
  if (!tv_defined_by(value, TV_OP_CONSTANT))
    tv_arena_escape(state->arena,
                    tv_error(TV_UNIMPLEMENTED, "a region takes a value from outside that is not a constant"));
  run_node(state, value->node);
  return define(state, value);
}

static void run_nodes(tv_interpreter *state, const tv_block *block) {
  for (int i = 0; i < block->nodes.count; i++)
    run_node(state, block->nodes.items[i]);
}

// `results` may be the `arguments`.
static void run_block(tv_interpreter *state, const tv_block *block, const tv_array *arguments,
                      const tv_array *results) {
  for (int i = 0; i < block->parameters.count; i++)
    tv_copy_elements(define(state, block->parameters.items[i]), &arguments[i]);
  run_nodes(state, block);
  for (int i = 0; i < block->results.count; i++)
    tv_copy_elements(&results[i], array_of(state, block->results.items[i]));
}

void tv_set_scalar_parameter(const tv_evaluation *op, int parameter, const tv_array *array, int64_t element) {
  const tv_array *scalar = define(op->interpreter, op->node->regions.items[0]->parameters.items[parameter]);
  scalar->bits[0] = tv_convert_bits(array->type->element, scalar->type->element, array->bits[element]);
}

void tv_run_scalar_region(const tv_evaluation *op) {
  run_nodes(op->interpreter, op->node->regions.items[0]);
}

uint64_t tv_scalar_result(const tv_evaluation *op, int result) {
  return array_of(op->interpreter, op->node->regions.items[0]->results.items[result])->bits[0];
}

void tv_combine_into_results(const tv_evaluation *op, int64_t to, const tv_array *inputs, int64_t from,
                             bool is_reversed) {
  int count = op->node->results.count;
  for (int i = 0; i < count; i++) {
    tv_set_scalar_parameter(op, is_reversed ? count + i : i, &op->results[i], to);
    tv_set_scalar_parameter(op, is_reversed ? i : count + i, &inputs[i], from);
  }
  tv_run_scalar_region(op);
  for (int i = 0; i < count; i++)
    op->results[i].bits[to] = tv_scalar_result(op, i);
}

static void evaluate_identity(const tv_evaluation *op) {
  for (int i = 0; i < op->node->results.count; i++)
    tv_copy_elements(&op->results[i], &op->operands[i]);
}

static void evaluate_while(const tv_evaluation *op) {
  tv_block *const *regions = op->node->regions.items;
  uint64_t goes_on = 0;
  const tv_array condition = {regions[0]->results.items[0]->type, &goes_on};
  evaluate_identity(op);
  for (;;) {
    run_block(op->interpreter, regions[0], op->results, &condition);
    if (!goes_on)
      return;
    run_block(op->interpreter, regions[1], op->results, op->results);
  }
}

// An index out of range, negative ones included, selects the last branch.
static void evaluate_branch(const tv_evaluation *op) {
  uint64_t index = op->node->op == TV_OP_IF ? !op->operands[0].bits[0] : op->operands[0].bits[0];
  run_block(op->interpreter, op->node->regions.items[tv_min((int64_t)index, op->node->regions.count - 1)],
            op->operands + 1, op->results);
}

static void evaluate_call(const tv_evaluation *op) {
  const tv_module *module = op->interpreter->module;
  if (!module)
    tv_cannot_evaluate(op, "the module that has the callee");
  run_block(op->interpreter, tv_module_find(module, tv_node_string(op->node, TV_ATTR_CALLEE))->body,
            op->operands, op->results);
}

static tv_evaluator *const evaluators[TV_OP_COUNT] = {
    [TV_OP_ATTENTION] = tv_evaluate_attention,
    [TV_OP_BANDED_MATMUL] = tv_evaluate_matmul,
    [TV_OP_BROADCAST_IN_DIM] = tv_evaluate_broadcast_in_dim,
    [TV_OP_CALL] = evaluate_call,
    [TV_OP_CASE] = evaluate_branch,
    [TV_OP_TIED_CASE] = evaluate_branch,
    [TV_OP_CONCATENATE] = tv_evaluate_concatenate,
    [TV_OP_CONSTANT] = tv_evaluate_constant,
    [TV_OP_CONVOLUTION] = tv_evaluate_convolution,
    [TV_OP_COPY] = evaluate_identity,
    [TV_OP_DOT_GENERAL] = tv_evaluate_dot_general,
    [TV_OP_DYNAMIC_SLICE] = tv_evaluate_dynamic_slice,
    [TV_OP_DYNAMIC_UPDATE_SLICE] = tv_evaluate_dynamic_update_slice,
    [TV_OP_FENCE] = evaluate_identity,
    [TV_OP_GATHER] = tv_evaluate_gather,
    [TV_OP_GROUPED_MATMUL] = tv_evaluate_grouped_matmul,
    [TV_OP_IF] = evaluate_branch,
    [TV_OP_IOTA] = tv_evaluate_iota,
    [TV_OP_LU] = tv_evaluate_lu,
    [TV_OP_MATMUL] = tv_evaluate_matmul,
    [TV_OP_MATRIX_ROUTINE] = tv_evaluate_matrix_routine,
    [TV_OP_OPTIMIZATION_BARRIER] = evaluate_identity,
    [TV_OP_PAD] = tv_evaluate_pad,
    [TV_OP_PARTIAL_SORT] = tv_evaluate_sort,
    [TV_OP_RAGGED_MASK] = evaluate_identity,
    [TV_OP_REDUCE] = tv_evaluate_reduce,
    [TV_OP_REDUCE_WINDOW] = tv_evaluate_reduce_window,
    [TV_OP_RESHAPE] = evaluate_identity,
    [TV_OP_REVERSE] = tv_evaluate_reverse,
    [TV_OP_SCAN] = tv_evaluate_scan,
    [TV_OP_SCATTER] = tv_evaluate_scatter,
    [TV_OP_SEGMENT_MATMUL] = tv_evaluate_segment_matmul,
    [TV_OP_SHORT_FFT] = tv_evaluate_short_fft,
    [TV_OP_SLICE] = tv_evaluate_slice,
    [TV_OP_SORT] = tv_evaluate_sort,
    [TV_OP_SUBSTITUTE] = tv_evaluate_substitute,
    [TV_OP_TRANSPOSE] = tv_evaluate_transpose,
    [TV_OP_UNPACK] = tv_evaluate_unpack,
    [TV_OP_VIEW] = tv_evaluate_view,
    [TV_OP_WHILE] = evaluate_while,
    [TV_OP_DIRECT_CONVOLUTION] = tv_evaluate_direct_convolution,
    [TV_OP_DIRECT_CONVOLUTION_GRADIENT] = tv_evaluate_direct_convolution,
    [TV_OP_WINOGRAD] = tv_evaluate_winograd,
    [TV_OP_WINOGRAD_GRADIENT] = tv_evaluate_winograd_gradient,
};

static const tv_evaluation *evaluation_of(tv_interpreter *state, const tv_node *node) {
  void **place = tv_map_place(state->arena, &state->evaluations, &node, sizeof(tv_node *));
  if (*place)
    return *place;
  tv_array *operands = TV_NEW_ARRAY(state->arena, tv_array, node->operands.count);
  tv_array *results = TV_NEW_ARRAY(state->arena, tv_array, node->results.count);
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = *array_of(state, tv_operand(node, i));
  for (int i = 0; i < node->results.count; i++)
    results[i] = *define(state, tv_result(node, i));
  tv_evaluation op = {state, state->arena, node, operands, results};
  return *place = TV_COPY_ARRAY(state->arena, tv_evaluation, &op, 1);
}

static void run_node(tv_interpreter *state, const tv_node *node) {
  const tv_evaluation *op = evaluation_of(state, node);
  if (evaluators[node->op])
    evaluators[node->op](op);
  else if (tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && tv_ops[node->op].is_core)
    tv_evaluate_elementwise(op);
  else
    tv_cannot_evaluate(op, "this op");
}

static void read_inputs(tv_interpreter *state, tv_values values) {
  for (int i = 0; i < values.count; i++) {
    const tv_array *array = define(state, values.items[i]);
    const tv_type *given = state->inputs[i].type;
    if (given->element != array->type->element || given->count != array->type->count)
      tv_arena_escape(state->arena, tv_error(TV_INVALID_ARGUMENT, "input %d must be %s", i,
                                             tv_type_name(state->arena, array->type)));
    for (int64_t element = 0; element < array->type->count; element++)
      array->bits[element] = tv_tensor_bits(&state->inputs[i], element);
  }
}

static void write_outputs(tv_interpreter *state, tv_values values) {
  for (int i = 0; i < values.count; i++) {
    const tv_array *array = array_of(state, values.items[i]);
    size_t size = (size_t)tv_elements[array->type->element].bytes;
    char *data = tv_arena_allocate(state->arena, (size_t)array->type->count, size);
    for (int64_t element = 0; element < array->type->count; element++)
      memcpy(data + (size_t)element * size, &array->bits[element], size);
    state->outputs[i] = (tv_tensor){array->type, data, false};
  }
}

static tv_status *interpret_module(void *context) {
  tv_interpreter *state = context;
  const tv_function *entry = tv_module_entry(state->module);
  if (!entry)
    return tv_error(TV_INVALID_ARGUMENT, "the module has no entry function");
  read_inputs(state, entry->body->parameters);
  run_nodes(state, entry->body);
  write_outputs(state, entry->body->results);
  return NULL;
}

static tv_status *interpret_node(void *context) {
  tv_interpreter *state = context;
  read_inputs(state, state->node->operands);
  run_node(state, state->node);
  write_outputs(state, state->node->results);
  return NULL;
}

tv_status *tv_interpret_module(tv_arena *arena, const tv_module *module, const tv_tensor *arguments,
                               tv_tensor *out_results) {
  tv_interpreter state = {.arena = arena, .module = module, .inputs = arguments, .outputs = out_results};
  return tv_arena_run(arena, interpret_module, &state);
}

tv_status *tv_interpret_node(tv_arena *arena, const tv_node *node, const tv_tensor *operands,
                             tv_tensor *out_results) {
  tv_interpreter state = {.arena = arena, .node = node, .inputs = operands, .outputs = out_results};
  return tv_arena_run(arena, interpret_node, &state);
}
