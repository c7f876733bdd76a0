// Reduction splitting. A long reduction with few results would use few threads, so it becomes a reduction of
// partial results. The split depends on shapes and the kind of device alone, never on the number of threads:
//
//   reduce(x: [65536], {0})   =>   reduce(reduce(reshape(x): [8, 8192], {1}), {0})
#include "base/integers.h"
#include "compiler/cost/model.h"
#include "compiler/cost/reductions.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

// A reduction's input as [before, length, after...], where `length` is the first run of reduced axes.
typedef struct {
  tv_dims dims, reduced;
  int64_t rest;      // the product of the other reduced axes
  int64_t row_width; // the product of the kept axes after the last reduced one
} reduction_shape;

static reduction_shape shape_of(const tv_type *input, tv_integers axes) {
  reduction_shape shape = {.dims = *TV_DIMS(1, 1), .reduced = *TV_DIMS(1), .rest = 1, .row_width = 1};
  int axis = 0;
  for (; axis < input->rank && (input->dims[axis] == 1 || tv_integers_find(axes, axis) < 0); axis++)
    shape.dims.items[0] *= input->dims[axis];
  for (; axis < input->rank && (input->dims[axis] == 1 || tv_integers_find(axes, axis) >= 0); axis++)
    shape.dims.items[1] *= input->dims[axis];
  for (; axis < input->rank; axis++) {
    int64_t size = input->dims[axis];
    if (size > 1 && tv_integers_find(axes, axis) >= 0) {
      tv_dims_add(&shape.reduced, shape.dims.count);
      shape.rest *= size;
      shape.row_width = 1;
    } else {
      shape.row_width *= size;
    }
    tv_dims_add(&shape.dims, size);
  }
  return shape;
}

// How much of `length` goes into one part; all of it where the results alone give enough parallelism.
static int64_t choose_part_length(const reduction_shape *shape, int64_t result_count,
                                  const tv_target *target) {
  int64_t length = shape->dims.items[1];
  int64_t wanted = tv_model_of(target)->reduction_part_length(
      target, (tv_reduction_size){length, shape->rest, shape->row_width, result_count});
  return length / TV_MIN_REDUCTION_PARTS < wanted ? length : tv_even_part(length, wanted);
}

static tv_node *reduce_like(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                            const tv_dims *axes) {
  tv_block *body = tv_rewrite_region(rewriter, node->regions.items[0]);
  tv_node *made = tv_g_reduce_with(&rewriter->graph, operands, node->operands.count, axes, body);
  if (tv_is_argminmax(node))
    tv_g_set_integer(&rewriter->graph, made, TV_ATTR_IS_ARGMINMAX, true);
  tv_g_set_integer(&rewriter->graph, made, TV_ATTR_HAS_IDENTITY, true);
  return made;
}

// Reduces `parts` runs of `length` from `start`, giving [before, parts, after...].
static tv_node *reduce_parts(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                             const reduction_shape *shape, int64_t start, int64_t parts, int64_t length) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims dims = *TV_DIMS(shape->dims.items[0], parts, length);
  for (int axis = 2; axis < shape->dims.count; axis++)
    tv_dims_add(&dims, shape->dims.items[axis]);
  tv_dims reduced = shape->reduced;
  for (int i = 0; i < reduced.count; i++)
    reduced.items[i]++;

  tv_value **pieces = TV_COPY_ARRAY(graph->arena, tv_value *, operands, node->operands.count);
  for (int i = 0; i < node->results.count; i++) {
    tv_value *input = tv_g_reshape(graph, operands[i], &shape->dims);
    pieces[i] = tv_g_reshape(graph, tv_g_slice(graph, input, 1, start, parts * length, 1), &dims);
  }
  tv_op op;
  if (tv_match_reducer(node->regions.items[0], &op))
    pieces[1] =
        tv_g_splat_bits(graph, operands[1]->type, tv_reducer_identity(op, operands[1]->type->element));
  return reduce_like(rewriter, node, pieces, &reduced);
}

// Parts are consecutive, so the order of the elements is kept.
static void reduce_in_stages(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_dims axes,
                             tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  for (;;) {
    reduction_shape shape = shape_of(operands[0]->type, (tv_integers){axes.items, axes.count});
    int64_t length = shape.dims.items[1];
    int64_t part = choose_part_length(&shape, tv_result(node, 0)->type->count, rewriter->state);
    if (part == length)
      break;
    const tv_node *whole = reduce_parts(rewriter, node, operands, &shape, 0, length / part, part);
    int64_t left = length % part;
    const tv_node *tail =
        left ? reduce_parts(rewriter, node, operands, &shape, length - left, 1, left) : NULL;
    for (int i = 0; i < node->results.count; i++)
      operands[i] =
          tail ? tv_g_concatenate(graph, (tv_value *[]){tv_result(whole, i), tv_result(tail, i)}, 2, 1)
               : tv_result(whole, i);
    axes = *TV_DIMS(1);
  }
  const tv_node *last_stage = reduce_like(rewriter, node, operands, &axes);
  tv_dims dims = tv_dims_of(tv_result(node, 0)->type);
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_reshape(graph, tv_result(last_stage, i), &dims);
}

static bool is_splittable(const tv_node *node) {
  return node->op == TV_OP_REDUCE && tv_has_identity(node);
}

static bool split_reduction(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  if (!is_splittable(node))
    return false;
  reduce_in_stages(rewriter, node, operands, tv_dims_from(tv_node_integers(node, TV_ATTR_DIMENSIONS)),
                   results);
  return true;
}

tv_module *tv_split_reductions(const tv_module *module, const tv_target *target) {
  tv_target facts = *target;
  return tv_any_node(tv_module_entry(module)->body, is_splittable)
             ? tv_rewrite(module, split_reduction, &facts)
             : NULL;
}
