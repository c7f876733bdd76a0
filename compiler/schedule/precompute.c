// Partial evaluation. Values that depend on no argument, and cost more to compute than to read, become the
// results of a second program, the setup. It runs once, as ordinary kernels, and the executable keeps them:
//
//   main(x) { multiply(x, reduce(exp(table))) }
//     =>   setup() { reduce(exp(table)) }; main(x, kept) { multiply(x, kept) }
//
// A forward walk finds those values and their costs. A backward walk keeps the first that it meets on each
// path. It passes over one that is cheap or too large, and considers its operands instead.
#include "compiler/schedule/precompute.h"

#include "base/integers.h"
#include "compiler/codegen/lower_fusion.h"
#include "compiler/cost/constants.h"
#include "compiler/rewrite/pass.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/work.h"

#include <math.h>

typedef struct {
  bool is_constant; // and the setup may compute it
  bool is_needed;   // by the rest of the program
  int depth;        // the regions around it
  int number;       // among the kept values, from 1; or 0
  double work;      // to compute all of it, with shared operands counted for each use
} value_facts;

typedef struct {
  tv_arena *arena;
  const tv_materialization *materialization;
  value_facts *facts; // by value id
  tv_values kept;
  int64_t bytes_left;
  double saved_work;
  tv_value **new_values; // of the kept ones, in the graph that is being built
} splitter;

static value_facts *facts_of(const splitter *state, const tv_value *value) {
  return &state->facts[value->id];
}

static bool are_constant_up_to(const splitter *state, const tv_values *values, int depth) {
  for (int i = 0; i < values->count; i++)
    if (facts_of(state, values->items[i])->depth <= depth && !facts_of(state, values->items[i])->is_constant)
      return false;
  return true;
}

// Whether the node is movable, and all that it uses from `depth` or further out is constant.
static bool is_closed(const splitter *state, const tv_node *node, int depth) {
  if (!tv_is_movable(node) || !are_constant_up_to(state, &node->operands, depth))
    return false;
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    for (int n = 0; n < region->nodes.count; n++)
      if (!is_closed(state, region->nodes.items[n], depth))
        return false;
    if (!are_constant_up_to(state, &region->results, depth))
      return false;
  }
  return true;
}

static double access_work(const tv_value *value) {
  return TV_BYTE_ACCESS_WORK * (double)tv_type_bytes(value->type);
}

static double own_work(const splitter *state, const tv_node *node) {
  const tv_value *result = tv_result(node, 0);
  if (tv_is_inlinable(node))
    return (double)result->type->count * tv_inline_cost(node) +
           (state->materialization[result->id] == TV_MATERIALIZED ? access_work(result) : 0);
  if (node->op == TV_OP_CONSTANT)
    return access_work(result);
  if (tv_is_control(node)) // whose time is unknown
    return INFINITY;
  if (tv_updated_operand_count(node)) {
    const tv_value *updates = tv_operand(node, node->op == TV_OP_SCATTER ? node->results.count + 1 : 1);
    return TV_OPAQUE_ELEMENT_WORK * (double)updates->type->count;
  }
  return tv_iterations_of(node) *
         (node->op == TV_OP_REDUCE || tv_is_tiled_matmul(node->op) ? 1 : TV_OPAQUE_ELEMENT_WORK);
}

static double operand_work(const splitter *state, const tv_node *node, const tv_value *operand) {
  double work = facts_of(state, operand)->work;
  if (!tv_is_inlinable(node) || operand->type->count == 0)
    return work;
  double growth = (double)tv_result(node, 0)->type->count / (double)operand->type->count;
  // Instead of a broadcast's result, its operand would be kept, however costly that is.
  if (growth >= 2)
    return fmin(work, access_work(operand));
  // A slice computes or loads only the elements that it takes.
  bool is_on_demand =
      state->materialization[operand->id] == TV_INLINED || operand->node->op == TV_OP_CONSTANT;
  return growth < 1 && is_on_demand ? work * growth : work;
}

static double total_work(const splitter *state, const tv_node *node) {
  double work = own_work(state, node);
  for (int i = 0; i < node->operands.count; i++)
    if (i == 0 || tv_operand(node, i) != tv_operand(node, i - 1))
      work += operand_work(state, node, tv_operand(node, i));
  return work;
}

static void find_constants(const splitter *state, const tv_block *block, int depth, bool is_in_branch) {
  for (int i = 0; i < block->parameters.count; i++)
    facts_of(state, block->parameters.items[i])->depth = depth;
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int r = 0; r < node->regions.count; r++)
      find_constants(state, node->regions.items[r], depth + 1, is_in_branch || tv_is_case(node->op));
    value_facts facts = {.depth = depth, .is_constant = is_closed(state, node, depth)};
    if (facts.is_constant) {
      facts.work = total_work(state, node);
      // The setup runs whether or not a region does, so it takes no loop from one, and little from a branch.
      facts.is_constant = node->op == TV_OP_CONSTANT ||
                          (is_in_branch ? own_work(state, node) <= TV_MAX_SPECULATED_SETUP_WORK
                                        : depth == 0 || tv_ops[node->op].op_class != TV_CLASS_CONTROL);
    }
    for (int i = 0; i < node->results.count; i++)
      *facts_of(state, tv_result(node, i)) = facts;
  }
}

static bool takes_kernel(const splitter *state, const tv_value *value) {
  return !tv_is_inlinable(value->node) || state->materialization[value->id] == TV_MATERIALIZED;
}

static bool is_worth_keeping(const splitter *state, const tv_value *value) {
  const tv_node *node = value->node;
  int64_t count = value->type->count;
  if (node->op == TV_OP_CONSTANT || tv_type_bytes(value->type) == 0)
    return false;
  // The operand of such a view takes no more memory, and kernels were chosen for its layout.
  if ((node->op == TV_OP_VIEW || node->op == TV_OP_RESHAPE) && 2 * count > tv_operand(node, 0)->type->count)
    return false;
  if (takes_kernel(state, value) && tv_type_bytes(value->type) <= TV_SMALL_PRECOMPUTED_BYTES)
    return true;
  return facts_of(state, value)->work - access_work(value) >
         fmax(TV_MIN_PRECOMPUTED_ELEMENT_WORK * (double)count, TV_MIN_PRECOMPUTED_VALUE_WORK);
}

// Keeps all of the node's results that are needed, or none.
static bool try_to_keep(splitter *state, const tv_node *node) {
  int64_t bytes_left = state->bytes_left;
  for (int i = 0; i < node->results.count; i++) {
    const tv_value *result = tv_result(node, i);
    if (facts_of(state, result)->is_needed &&
        (!is_worth_keeping(state, result) || (bytes_left -= tv_type_bytes(result->type)) < 0))
      return false;
  }
  state->bytes_left = bytes_left;
  for (int i = 0; i < node->results.count; i++) {
    tv_value *result = tv_result(node, i);
    if (!facts_of(state, result)->is_needed)
      continue;
    TV_PUSH(state->arena, &state->kept, result);
    facts_of(state, result)->number = state->kept.count;
    state->saved_work += facts_of(state, result)->work + (takes_kernel(state, result) ? TV_KERNEL_WORK : 0);
  }
  return true;
}

static void need(const splitter *state, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    facts_of(state, values->items[i])->is_needed = true;
}

static void choose_kept(splitter *state, const tv_block *block) {
  need(state, &block->results);
  for (int n = block->nodes.count - 1; n >= 0; n--) {
    const tv_node *node = block->nodes.items[n];
    if (node->results.count && facts_of(state, tv_result(node, 0))->is_constant && try_to_keep(state, node))
      continue;
    need(state, &node->operands);
    tv_values captures = {0};
    if (!tv_is_control(node))
      tv_find_captures(state->arena, node, &captures);
    need(state, &captures);
    for (int r = 0; tv_is_control(node) && r < node->regions.count; r++)
      choose_kept(state, node->regions.items[r]);
  }
}

static bool only_copy(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  (void)rewriter, (void)node, (void)operands, (void)results;
  return false;
}

// Copies every constant node, from within loops and branches too. DCE then leaves those that are needed.
static void copy_constants(const splitter *state, tv_rewriter *rewriter, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    tv_node *node = block->nodes.items[n];
    for (int r = 0; tv_is_control(node) && r < node->regions.count; r++)
      copy_constants(state, rewriter, node->regions.items[r]);
    if (!node->results.count || !facts_of(state, tv_result(node, 0))->is_constant)
      continue;
    tv_rewrite_inline(rewriter, &(tv_block){.nodes = {.items = &node, .count = 1}}, NULL, NULL);
    for (int i = 0; i < node->results.count; i++)
      if (facts_of(state, tv_result(node, i))->number)
        state->new_values[facts_of(state, tv_result(node, i))->number - 1] =
            tv_rewritten(rewriter, tv_result(node, i));
  }
}

// The plan's signature is fixed by now, so the function needs none of its attributes.
static const tv_module *finish(tv_rewriter *rewriter, tv_value *const *results, int count) {
  tv_module *module = tv_rewrite_end(rewriter, tv_g_return(&rewriter->graph, results, count));
  tv_function *entry = tv_module_entry(module);
  *entry = (tv_function){.name = entry->name, .position = entry->position, .body = entry->body};
  tv_eliminate_dead_code(module);
  return module;
}

static const tv_module *build_setup(const splitter *state, const tv_module *module) {
  tv_rewriter rewriter = tv_rewrite_begin(module, only_copy, NULL);
  rewriter.graph = tv_g_region(&rewriter.graph);
  copy_constants(state, &rewriter, tv_module_entry(module)->body);
  return finish(&rewriter, state->new_values, state->kept.count);
}

static bool use_kept(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  const splitter *state = rewriter->state;
  tv_rewrite_copy(rewriter, node, operands, results);
  for (int i = 0; i < node->results.count; i++)
    if (facts_of(state, tv_result(node, i))->number)
      results[i] = state->new_values[facts_of(state, tv_result(node, i))->number - 1];
  return true;
}

static const tv_module *build_rest(splitter *state, const tv_module *module) {
  const tv_block *body = tv_module_entry(module)->body;
  tv_rewriter rewriter = tv_rewrite_begin(module, use_kept, state);
  tv_graph_builder *graph = &rewriter.graph;
  *graph = tv_g_region(graph);
  for (int i = 0; i < body->parameters.count; i++)
    tv_g_parameter(graph, body->parameters.items[i]->type);
  for (int i = 0; i < state->kept.count; i++)
    state->new_values[i] = tv_g_parameter(graph, state->kept.items[i]->type);
  tv_value **results = TV_NEW_ARRAY(state->arena, tv_value *, body->results.count);
  tv_rewrite_inline(&rewriter, body, graph->block->parameters.items, results);
  return finish(&rewriter, results, body->results.count);
}

tv_precomputation tv_split_off_setup(const tv_module *module, const tv_materialization *materialization,
                                     const tv_target *target) {
  const tv_block *body = tv_module_entry(module)->body;
  // A program without parameters mostly runs once, as one that makes initial values does.
  if (body->parameters.count == 0 || target->options.saves_memory)
    return (tv_precomputation){0};
  tv_arena *arena = module->types->arena;
  int64_t memory = target->options.memory_bytes ? target->options.memory_bytes : INT64_MAX;
  splitter state = {.arena = arena,
                    .materialization = materialization,
                    .facts = TV_NEW_ARRAY(arena, value_facts, module->value_count),
                    .bytes_left =
                        tv_min(tv_min(TV_MAX_PRECOMPUTED_BYTES, target->hardware.max_allocation_bytes),
                               memory / TV_PRECOMPUTED_MEMORY_DIVISOR)};
  find_constants(&state, body, 0, false);
  choose_kept(&state, body);
  if (state.saved_work < TV_KERNEL_WORK)
    return (tv_precomputation){0};
  state.new_values = TV_NEW_ARRAY(arena, tv_value *, state.kept.count);
  const tv_module *setup = build_setup(&state, module);
  return (tv_precomputation){setup, build_rest(&state, module)};
}
