#include "compiler/rewrite/rewrite.h"

#include "compiler/read/read.h"

#include <string.h>

static void count_uses_in(const tv_block *block, int *counts) {
  for (int i = 0; i < block->nodes.count; i++) {
    const tv_node *node = block->nodes.items[i];
    for (int operand = 0; operand < node->operands.count; operand++)
      counts[tv_operand(node, operand)->id]++;
    for (int region = 0; region < node->regions.count; region++)
      count_uses_in(node->regions.items[region], counts);
  }
  for (int i = 0; i < block->results.count; i++)
    counts[block->results.items[i]->id]++;
}

int *tv_count_uses(const tv_module *module) {
  int *counts = TV_NEW_ARRAY(module->types->arena, int, module->value_count);
  for (int i = 0; i < module->functions.count; i++)
    count_uses_in(module->functions.items[i]->body, counts);
  return counts;
}

bool tv_any_node(const tv_block *block, bool (*test)(const tv_node *node)) {
  for (int i = 0; i < block->nodes.count; i++) {
    const tv_node *node = block->nodes.items[i];
    if (test(node))
      return true;
    for (int region = 0; region < node->regions.count; region++)
      if (tv_any_node(node->regions.items[region], test))
        return true;
  }
  return false;
}

void tv_refuse_node(tv_arena *arena, const tv_node *node, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tv_status *reason = tv_error_v(TV_UNIMPLEMENTED, format, arguments);
  va_end(arguments);
  tv_status *status = tv_node_error(node, tv_status_code(reason), "%s", tv_status_message(reason));
  tv_status_free(reason);
  tv_arena_escape(arena, status);
}

tv_node *tv_g_node_like(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands,
                        tv_block *const *regions) {
  tv_node *copy = tv_g_node(graph, node->op, operands, node->operands.count);
  for (int i = 0; i < node->attributes.count; i++)
    TV_PUSH(graph->arena, &copy->attributes, node->attributes.items[i]);
  for (int i = 0; i < node->regions.count; i++)
    TV_PUSH(graph->arena, &copy->regions, regions[i]);
  return copy;
}

tv_node *tv_g_copy(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands,
                   tv_block *const *regions, tv_value **results) {
  tv_node *copy = tv_g_node_like(graph, node, operands, regions);
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_result(graph, copy, tv_result(node, i)->type);
  return copy;
}

tv_node *tv_rewrite_copy(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                         tv_value **results) {
  tv_block **regions = TV_NEW_ARRAY(rewriter->graph.arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = tv_rewrite_region(rewriter, node->regions.items[i]);
  return tv_g_copy(&rewriter->graph, node, operands, regions, results);
}

// A line of the user's source says more than a line of MLIR text, which says more than nothing.
static int rank_of(tv_position position) {
  return !position.file ? 0 : strcmp(position.file, TV_PROGRAM_TEXT) == 0 ? 1 : 2;
}

static void rewrite_node(tv_rewriter *rewriter, const tv_node *node) {
  tv_value **operands =
      TV_NEW_ARRAY(rewriter->graph.arena, tv_value *, node->operands.count + node->results.count);
  tv_value **results = operands + node->operands.count;
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = tv_rewritten(rewriter, tv_operand(node, i));
  // An op with no source position inherits that of the call being inlined.
  if (rank_of(node->position) >= rank_of(rewriter->graph.position))
    rewriter->graph.position = node->position;
  if (!rewriter->rule(rewriter, node, operands, results))
    tv_rewrite_copy(rewriter, node, operands, results);
  for (int i = 0; i < node->results.count; i++)
    rewriter->new_values[tv_result(node, i)->id] = results[i];
}

void tv_rewrite_inline(tv_rewriter *rewriter, const tv_block *block, tv_value *const *arguments,
                       tv_value **results) {
  tv_position outer_position = rewriter->graph.position;
  for (int i = 0; i < block->parameters.count; i++)
    rewriter->new_values[block->parameters.items[i]->id] = arguments[i];
  for (int i = 0; i < block->nodes.count; i++) {
    rewrite_node(rewriter, block->nodes.items[i]);
    rewriter->graph.position = outer_position;
  }
  for (int i = 0; i < block->results.count; i++)
    results[i] = tv_rewritten(rewriter, block->results.items[i]);
}

tv_block *tv_rewrite_region(tv_rewriter *rewriter, const tv_block *block) {
  tv_graph_builder outer = rewriter->graph;
  tv_graph_builder *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  for (int i = 0; i < block->parameters.count; i++)
    tv_g_parameter(region, block->parameters.items[i]->type);
  tv_value **results = TV_NEW_ARRAY(outer.arena, tv_value *, block->results.count);
  tv_rewrite_inline(rewriter, block, region->block->parameters.items, results);
  tv_block *rewritten = tv_g_return(region, results, block->results.count);
  rewriter->graph = outer;
  return rewritten;
}

tv_rewriter tv_rewrite_begin(const tv_module *source, tv_rewrite_rule *rule, void *state) {
  tv_arena *arena = source->types->arena;
  tv_module *module = tv_module_create(source->types, source->name);
  module->attributes = source->attributes;
  module->grid = source->grid;
  return (tv_rewriter){
      .graph = {.arena = arena, .types = source->types, .module = module},
      .source = source,
      .new_values = TV_NEW_ARRAY(arena, tv_value *, source->value_count),
      .use_counts = tv_count_uses(source),
      .rule = rule,
      .state = state,
  };
}

tv_module *tv_rewrite_end(tv_rewriter *rewriter, tv_block *body) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_function *function = TV_COPY_ARRAY(graph->arena, tv_function, tv_module_entry(rewriter->source), 1);
  function->body = body;
  TV_PUSH(graph->arena, &graph->module->functions, function);
  return graph->module;
}

tv_module *tv_rewrite(const tv_module *source, tv_rewrite_rule *rule, void *state) {
  tv_rewriter rewriter = tv_rewrite_begin(source, rule, state);
  return tv_rewrite_end(&rewriter, tv_rewrite_region(&rewriter, tv_module_entry(source)->body));
}
