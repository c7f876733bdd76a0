// Shape refinement and dynamic padding, in one walk. Folding shape arithmetic and inferring types again gives
// the sizes that follow from the program's inputs. An axis that still varies is padded to its bound, and its
// size becomes a separate value (see bounded_array.h). For x: [8]:
//
//   y = set_dimension_size(x, n): [<=8]   =>   y = x
//   get_dimension_size(y)                      clamp(0, n, 8)
#include "compiler/ir/rules.h"
#include "compiler/normalize/passes.h"
#include "compiler/normalize/shape_rules.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/shape_arithmetic.h"

typedef struct {
  tv_value *const **sizes; // by the old value's id, as the rewriter holds the arrays
  const tv_node *node;     // the original, which errors name even if a rule makes variants of it
} walk;

static tv_value *const **sizes_place(const tv_rewriter *rewriter, const tv_value *old) {
  return ((walk *)rewriter->state)->sizes + old->id;
}

static tv_bounded_array *bounded_values(const tv_rewriter *rewriter, tv_values olds) {
  tv_bounded_array *values = TV_NEW_ARRAY(rewriter->graph.arena, tv_bounded_array, olds.count);
  for (int i = 0; i < olds.count; i++)
    values[i] =
        (tv_bounded_array){tv_rewritten(rewriter, olds.items[i]), *sizes_place(rewriter, olds.items[i])};
  return values;
}

tv_bounded_array *tv_inline_bounded(tv_rewriter *rewriter, const tv_block *block,
                                    const tv_bounded_array *arguments) {
  tv_arena *arena = rewriter->graph.arena;
  tv_value **arrays = TV_NEW_ARRAY(arena, tv_value *, block->parameters.count);
  for (int i = 0; i < block->parameters.count; i++) {
    arrays[i] = arguments[i].array;
    *sizes_place(rewriter, block->parameters.items[i]) = arguments[i].sizes;
  }
  tv_rewrite_inline(rewriter, block, arrays, TV_NEW_ARRAY(arena, tv_value *, block->results.count));
  return bounded_values(rewriter, block->results);
}

tv_node *tv_variant_of(tv_graph_builder *graph, const tv_node *node, tv_op op, int operand_count) {
  tv_node *variant = TV_COPY_ARRAY(graph->arena, tv_node, node, 1);
  variant->op = op;
  variant->operands.count = operand_count;
  variant->attributes = (tv_attributes){0};
  for (int i = 0; i < node->attributes.count; i++) {
    const tv_attribute_info *declared = tv_declared_attribute(op, node->attributes.items[i].name);
    if (!declared || declared->presence != TV_INTERNAL_ONLY)
      TV_PUSH(graph->arena, &variant->attributes, node->attributes.items[i]);
  }
  return variant;
}

tv_bounded_array tv_conform(tv_graph_builder *graph, const tv_node *node, tv_bounded_array x,
                            const tv_type *declared) {
  for (int axis = 0; axis < declared->rank && x.array->type->rank == declared->rank; axis++) {
    tv_extent extent = tv_extent_of(x, axis);
    int64_t size = declared->dims[axis], bound = tv_declared_bound(declared, axis);
    if (extent.size && size != TV_DYNAMIC && size <= extent.bound)
      x = tv_g_resize(graph, x, axis, (tv_extent){size, NULL});
    else if (extent.size && !tv_size_fits(extent.bound, bound))
      x = tv_g_resize(graph, x, axis, tv_g_extent(graph, extent.size, bound));
  }
  if (!tv_types_compatible(x.array->type, declared))
    TV_REJECT_NODE(graph, node, "with these shapes it gives %s, where the program says %s",
                   tv_type_name(graph->arena, x.array->type), tv_type_name(graph->arena, declared));
  return x;
}

typedef struct {
  tv_types *types;
  tv_node *node;
} inference;

static tv_status *infer_results(void *context) {
  const inference *job = context;
  tv_type_list inferred = tv_infer_results(job->types, &(tv_map){0}, job->node);
  for (int i = 0; i < inferred.count; i++)
    tv_result(job->node, i)->type = inferred.items[i];
  return NULL;
}

static void refine_results(tv_graph_builder *graph, tv_node *node, const tv_node *original) {
  tv_status *cause = tv_arena_run(graph->arena, infer_results, &(inference){graph->types, node});
  if (!cause)
    return;
  tv_status *status =
      tv_node_error(original, tv_status_code(cause), "with these shapes, %s", tv_status_message(cause));
  tv_status_free(cause);
  tv_arena_escape(graph->arena, status);
}

void tv_copy_refined(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                     tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_node *original = ((walk *)rewriter->state)->node;
  tv_value **arrays = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count + node->results.count);
  for (int i = 0; i < node->operands.count; i++)
    arrays[i] = operands[i].array;
  tv_node *copy = tv_rewrite_copy(rewriter, node, arrays, arrays + node->operands.count);
  if (node->op != TV_OP_CUSTOM_CALL) // its rule infers nothing, and looks for functions that are gone
    refine_results(graph, copy, original);
  for (int i = 0; i < copy->results.count; i++) {
    results[i] = (tv_bounded_array){tv_result(copy, i), NULL};
    if (results[i].array->type->count == TV_DYNAMIC)
      tv_refuse_node(graph->arena, original,
                     "the shape of result %d does not follow from the operands; declare a static one", i);
  }
  tv_value *constant = tv_fold_shape_arithmetic(graph, copy);
  if (constant)
    results[0].array = constant;
}

static tv_shape_rule *find_rule(const tv_node *node, const tv_bounded_array *operands) {
  if (node->op == TV_OP_WHILE)
    return tv_shape_loop;
  if (node->op == TV_OP_IF || node->op == TV_OP_CASE)
    return tv_shape_branches;
  if (tv_refining_rule(node->op))
    return tv_refining_rule(node->op);
  for (int i = 0; i < node->operands.count; i++)
    if (operands[i].sizes)
      return tv_bounded_view_rule(node->op) ? tv_bounded_view_rule(node->op)
                                            : tv_bounded_compute_rule(node->op);
  return tv_copy_refined;
}

// A slice may reach as far as the declared bound, even where a tighter one is known.
static void restore_bounds(tv_graph_builder *graph, const tv_type *declared, tv_bounded_array *x) {
  for (int axis = 0; axis < declared->rank; axis++) {
    tv_extent extent = tv_extent_of(*x, axis);
    int64_t bound = tv_declared_bound(declared, axis);
    if (bound > extent.bound)
      *x = tv_g_resize(graph, *x, axis, (tv_extent){bound, tv_g_length(graph, extent)});
  }
}

void tv_apply_shape_rule(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                         tv_bounded_array *results) {
  if (node->op == TV_OP_SLICE || node->op == TV_OP_DYNAMIC_SLICE || node->op == TV_OP_GATHER)
    restore_bounds(&rewriter->graph, tv_operand(node, 0)->type, &operands[0]);
  tv_shape_rule *rule = find_rule(node, operands);
  if (!rule)
    tv_refuse_node(rewriter->graph.arena, node,
                   "is not supported on a dimension that is known only at run time; use the bound, and mask "
                   "the padding");
  rule(rewriter, node, operands, results);
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_conform(&rewriter->graph, node, results[i], tv_result(node, i)->type);
}

static bool shape_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  (void)operands;
  ((walk *)rewriter->state)->node = node;
  tv_bounded_array *bounded_results =
      TV_NEW_ARRAY(rewriter->graph.arena, tv_bounded_array, node->results.count);
  tv_apply_shape_rule(rewriter, node, bounded_values(rewriter, node->operands), bounded_results);
  for (int i = 0; i < node->results.count; i++) {
    results[i] = bounded_results[i].array;
    *sizes_place(rewriter, tv_result(node, i)) = bounded_results[i].sizes;
  }
  return true;
}

static tv_value *list_dimensions(tv_graph_builder *graph, const tv_bounded_array *values, int count) {
  tv_values lengths = {0};
  for (int i = 0; i < count; i++)
    for (int axis = 0; axis < values[i].array->type->rank; axis++)
      TV_PUSH(graph->arena, &lengths,
              tv_g_reshape(graph, tv_g_length(graph, tv_extent_of(values[i], axis)), TV_DIMS(1)));
  return tv_g_concatenate(graph, lengths.items, lengths.count, 0);
}

// Bounded results are returned as `has_bounded_results` describes in program/plan/plan.h.
static tv_module *return_results(tv_rewriter *rewriter, const tv_bounded_array *results, int count) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value **arrays = TV_NEW_ARRAY(graph->arena, tv_value *, count + 1);
  bool is_bounded = false;
  for (int i = 0; i < count; i++) {
    tv_value *array = results[i].array;
    arrays[i] = results[i].sizes ? reshape_as(graph, tv_g_compact(graph, results[i]), array->type) : array;
    is_bounded |= results[i].sizes != NULL;
  }
  if (!is_bounded)
    return tv_rewrite_end(rewriter, tv_g_return(graph, arrays, count));

  arrays[count] = list_dimensions(graph, results, count);
  tv_module *module = tv_rewrite_end(rewriter, tv_g_return(graph, arrays, count + 1));
  tv_function *entry = tv_module_entry(module);
  tv_attributes *attributes = TV_NEW_ARRAY(graph->arena, tv_attributes, count + 1);
  for (int i = 0; entry->result_attributes && i < count; i++)
    attributes[i] = entry->result_attributes[i];
  entry->result_attributes = attributes;
  entry->has_bounded_results = true;
  return module;
}

static bool holds_dynamic(tv_values values) {
  for (int i = 0; i < values.count; i++)
    if (values.items[i]->type->count == TV_DYNAMIC)
      return true;
  return false;
}

static bool needs_refining(const tv_node *node) {
  for (int i = 0; i < node->regions.count; i++)
    if (holds_dynamic(node->regions.items[i]->parameters))
      return true;
  return holds_dynamic(node->results) || tv_takes_shape_operands(node);
}

tv_module *tv_make_shapes_static(const tv_module *module, const tv_target *target) {
  (void)target;
  tv_arena *arena = module->types->arena;
  const tv_block *body = tv_module_entry(module)->body;
  if (!holds_dynamic(body->parameters) && !tv_any_node(body, needs_refining))
    return NULL;
  walk state = {.sizes = TV_NEW_ARRAY(arena, tv_value *const *, module->value_count)};
  tv_rewriter rewriter = tv_rewrite_begin(module, shape_node, &state);
  rewriter.graph = tv_g_region(&rewriter.graph);
  tv_bounded_array *arguments = TV_NEW_ARRAY(arena, tv_bounded_array, body->parameters.count);
  for (int i = 0; i < body->parameters.count; i++) {
    const tv_type *type = body->parameters.items[i]->type;
    if (type->count == TV_DYNAMIC)
      tv_arena_escape(
          arena, tv_error(TV_UNIMPLEMENTED,
                          "parameter %d of the entry function is %s, which has a dynamic dimension; call the "
                          "function from a "
                          "@main with static shapes, and pass any size that varies for set_dimension_size",
                          i, tv_type_name(arena, type)));
    arguments[i].array = tv_g_parameter(&rewriter.graph, type);
  }
  return return_results(&rewriter, tv_inline_bounded(&rewriter, body, arguments), body->results.count);
}
