// Splits every complex value into a real and an imaginary array. Where it must be one array (at the entry
// function, or for a custom call) it is packed: real, with a trailing axis of 2, so with the same bytes.
//
//   multiply(a + i b, c + i d)   =>   (a * c - b * d), (a * d + b * c)
//   while(z)                     =>   while(z_real, z_imaginary)
#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/decompose/dot.h"
#include "compiler/decompose/math/complex_math.h"
#include "compiler/decompose/numeric_expansions.h"
#include "compiler/decompose/packed_updates.h"
#include "compiler/decompose/passes.h"
#include "compiler/decompose/update.h"
#include "compiler/rewrite/graph_formula.h"

#include <string.h>

typedef struct {
  tv_value **imaginary_parts; // by the old value's id
  const tv_target *target;
  const bool *stays_packed; // by the old value's id
} splitter;

// The rewriter holds the real parts.
static tv_value **imaginary_place(const tv_rewriter *rewriter, const tv_value *old) {
  return ((const splitter *)rewriter->state)->imaginary_parts + old->id;
}

static tv_parts parts_of(const tv_rewriter *rewriter, const tv_value *old) {
  return (tv_parts){tv_rewritten(rewriter, old), *imaginary_place(rewriter, old)};
}

static const tv_type *part_type(tv_graph_builder *graph, const tv_type *type) {
  return tv_is_complex(type->element)
             ? tv_type_with_element(graph->types, type, tv_real_element(type->element))
             : type;
}

static const tv_type *packed_type(tv_graph_builder *graph, const tv_type *type) {
  if (!tv_is_complex(type->element))
    return type;
  tv_dims dims = tv_dims_of(type);
  tv_dims_add(&dims, 2);
  return tv_g_type(graph, tv_real_element(type->element), &dims);
}

static tv_parts unpack(tv_graph_builder *graph, tv_value *packed, const tv_type *type) {
  return tv_is_complex(type->element) ? tv_g_unpack(graph, packed) : (tv_parts){packed, NULL};
}

static bool holds_complex(tv_graph_builder *graph, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    if (packed_type(graph, values->items[i]->type) != values->items[i]->type)
      return true;
  return false;
}

// A node with the op and attributes of `model`, and no regions or results yet.
static tv_node *similar_node(tv_graph_builder *graph, const tv_node *model, const tv_values *operands) {
  tv_node *node = tv_g_node(graph, model->op, operands->items, operands->count);
  for (int i = 0; i < model->attributes.count; i++)
    TV_PUSH(graph->arena, &node->attributes, model->attributes.items[i]);
  return node;
}

// Rewrites an old block into the current one, and gives the parts of its results.
static tv_parts *inline_block(tv_rewriter *rewriter, const tv_block *block, const tv_parts *arguments) {
  tv_arena *arena = rewriter->graph.arena;
  tv_value **reals = TV_NEW_ARRAY(arena, tv_value *, block->parameters.count);
  for (int i = 0; i < block->parameters.count; i++) {
    reals[i] = arguments[i].real;
    *imaginary_place(rewriter, block->parameters.items[i]) = arguments[i].imaginary;
  }
  tv_rewrite_inline(rewriter, block, reals, TV_NEW_ARRAY(arena, tv_value *, block->results.count));
  tv_parts *results = TV_NEW_ARRAY(arena, tv_parts, block->results.count);
  for (int i = 0; i < block->results.count; i++)
    results[i] = parts_of(rewriter, block->results.items[i]);
  return results;
}

// Variadic ops, which take the two parts as separate operands.

// Whether the result at this position stays packed, as then does what a loop or a branch passes to it.
static bool stays_packed(const tv_rewriter *rewriter, const tv_node *node, int position) {
  return position < node->results.count &&
         ((const splitter *)rewriter->state)->stays_packed[tv_result(node, position)->id];
}

static tv_values flatten(tv_rewriter *rewriter, const tv_node *node, const tv_parts *values, int count) {
  tv_arena *arena = rewriter->graph.arena;
  tv_values flat = {0};
  for (int i = 0; i < count; i++) {
    bool is_packed = stays_packed(rewriter, node, i);
    TV_PUSH(arena, &flat, is_packed ? tv_g_pack(&rewriter->graph, values[i]) : values[i].real);
    if (values[i].imaginary && !is_packed)
      TV_PUSH(arena, &flat, values[i].imaginary);
  }
  return flat;
}

// Adds a parameter for each part. A comparator has its two sides next to each other, hence `sides`.
static tv_parts *add_parameters(tv_rewriter *rewriter, const tv_node *node, const tv_values *old) {
  tv_graph_builder *region = &rewriter->graph;
  int sides = node->op == TV_OP_SORT ? 2 : 1;
  tv_parts *parameters = TV_NEW_ARRAY(region->arena, tv_parts, old->count);
  for (int first = 0; first < old->count; first += sides) {
    const tv_type *type = old->items[first]->type;
    if (stays_packed(rewriter, node, first)) {
      parameters[first] = tv_g_unpack(region, tv_g_parameter(region, packed_type(region, type)));
      continue;
    }
    const tv_type *part = packed_type(region, part_type(region, type));
    for (int side = 0; side < sides; side++)
      parameters[first + side].real = tv_g_parameter(region, part);
    for (int side = 0; side < sides && tv_is_complex(type->element); side++)
      parameters[first + side].imaginary = tv_g_parameter(region, part);
  }
  return parameters;
}

static tv_block *flatten_region(tv_rewriter *rewriter, const tv_node *node, const tv_block *block) {
  tv_graph_builder outer = rewriter->graph;
  rewriter->graph = tv_g_region(&outer);
  tv_parts *results = inline_block(rewriter, block, add_parameters(rewriter, node, &block->parameters));
  tv_values flat = flatten(rewriter, node, results, block->results.count);
  tv_block *region = tv_g_return(&rewriter->graph, flat.items, flat.count);
  rewriter->graph = outer;
  return region;
}

static void split_variadic(tv_rewriter *rewriter, const tv_node *node, const tv_parts *operands,
                           tv_parts *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_block **regions = TV_NEW_ARRAY(graph->arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = flatten_region(rewriter, node, node->regions.items[i]);
  tv_values flat = flatten(rewriter, node, operands, node->operands.count);
  tv_node *copy = similar_node(graph, node, &flat);
  for (int i = 0; i < node->regions.count; i++)
    TV_PUSH(graph->arena, &copy->regions, regions[i]);
  for (int i = 0; i < node->results.count; i++) {
    const tv_type *type = tv_result(node, i)->type;
    if (stays_packed(rewriter, node, i)) {
      results[i] = tv_g_unpack(graph, tv_g_result(graph, copy, packed_type(graph, type)));
      continue;
    }
    results[i].real = tv_g_result(graph, copy, packed_type(graph, part_type(graph, type)));
    if (tv_is_complex(type->element))
      results[i].imaginary = tv_g_result(graph, copy, results[i].real->type);
  }
}

// Ops that treat each part on its own.

static bool is_sum(const tv_node *node) {
  const tv_block *body = node->regions.items[0];
  if (node->results.count != 1 || body->nodes.count != 1 || !tv_defined_by(body->results.items[0], TV_OP_ADD))
    return false;
  const tv_value *a = tv_operand(body->nodes.items[0], 0), *b = tv_operand(body->nodes.items[0], 1);
  return a != b && a->block == body && b->block == body && tv_is_complex(a->type->element) &&
         tv_operand(node, 0)->type->element == a->type->element;
}

// The node on real operands. Its region, if it has one, is a sum.
static tv_value *apply_to_reals(tv_graph_builder *graph, const tv_node *node, const tv_values *operands) {
  const tv_type *type = part_type(graph, tv_result(node, 0)->type);
  tv_node *copy = similar_node(graph, node, operands);
  if (node->regions.count)
    TV_PUSH(graph->arena, &copy->regions, tv_g_reducer(graph, TV_OP_ADD, type->element));
  return tv_g_result(graph, copy, type);
}

// Real operands, such as indices, serve both parts.
static tv_parts split_each_part(tv_graph_builder *graph, const tv_node *node, const tv_parts *operands) {
  tv_values reals = {0}, imaginaries = {0};
  for (int i = 0; i < node->operands.count; i++) {
    TV_PUSH(graph->arena, &reals, operands[i].real);
    TV_PUSH(graph->arena, &imaginaries, operands[i].imaginary ? operands[i].imaginary : operands[i].real);
  }
  tv_value *real = apply_to_reals(graph, node, &reals);
  return (tv_parts){real, apply_to_reals(graph, node, &imaginaries)};
}

// Updates.

// Each part is updated on its own, so that later passes find scatters of one array.
static tv_parts split_scatter(tv_graph_builder *graph, const tv_node *node, const tv_node *op,
                              const tv_parts *operands, bool is_packed) {
  tv_update update = tv_update_of(graph, node);
  tv_parts array = operands[0], values = operands[2];
  update.array = array.real->type;
  update.starts = operands[1].real;
  update.body = op && op->op == TV_OP_ADD ? tv_g_reducer(graph, TV_OP_ADD, update.array->element) : NULL;
  if (op && op->op == TV_OP_MULTIPLY) {
    tv_parts old = {tv_g_read_updated(graph, array.real, &update), NULL};
    old.imaginary = tv_g_read_updated(graph, array.imaginary, &update);
    tv_g_complex_math(graph, op, (tv_parts[]){old, values}, &values);
  }
  if (is_packed) {
    tv_dims_add(&update.window_axes, values.real->type->rank);
    update.array = packed_type(graph, tv_result(node, 0)->type);
    update.values = tv_g_pack(graph, values);
    return tv_g_unpack(graph, tv_g_update(graph, tv_g_pack(graph, array), &update));
  }
  update.values = values.real;
  array.real = tv_g_update(graph, array.real, &update);
  update.values = values.imaginary;
  return (tv_parts){array.real, tv_g_update(graph, array.imaginary, &update)};
}

// A dynamic_update_slice or a select.
static tv_parts update_packed(tv_graph_builder *graph, const tv_node *node, const tv_parts *operands) {
  const tv_type *type = packed_type(graph, tv_result(node, 0)->type);
  tv_values packed = {0};
  for (int i = 0; i < node->operands.count; i++)
    TV_PUSH(graph->arena, &packed, tv_g_pack(graph, operands[i]));
  TV_CHECK(graph->arena, packed.items);
  if (node->op == TV_OP_SELECT) {
    tv_dims dims = tv_dims_of(type), axes = {0};
    while (axes.count < packed.items[0]->type->rank)
      tv_dims_add(&axes, axes.count);
    packed.items[0] = tv_g_broadcast(graph, packed.items[0], &dims, &axes);
  } else {
    TV_PUSH(graph->arena, &packed, tv_g_splat_bits(graph, packed.items[2]->type, 0));
  }
  return tv_g_unpack(graph, tv_g_result(graph, similar_node(graph, node, &packed), type));
}

// Dots and convolutions.

static tv_parts convert_parts(tv_graph_builder *graph, tv_parts value, tv_element element) {
  tv_value *real = tv_g_convert(graph, value.real, tv_real_element(element));
  if (!tv_is_complex(element))
    return (tv_parts){real, NULL};
  return (tv_parts){real, value.imaginary ? tv_g_convert(graph, value.imaginary, real->type->element)
                                          : like(graph, real, 0)};
}

static tv_value *real_dot(tv_graph_builder *graph, const tv_node *node, tv_value *lhs, tv_value *rhs) {
  return apply_to_reals(graph, node, &(tv_values){.items = (tv_value *[]){lhs, rhs}, .count = 2});
}

// Whether a dot's time goes to reading a large packed operand, which four real dots would each do.
static bool streams_packed_matrix(const tv_node *node, tv_parts lhs, tv_parts rhs) {
  const tv_value *larger = lhs.real->type->count > rhs.real->type->count ? lhs.real : rhs.real;
  int64_t count = larger->type->count;
  return node->op == TV_OP_DOT_GENERAL && tv_defined_by(larger, TV_OP_VIEW) &&
         count >= TV_MIN_COMPLEX_MATVEC_ELEMENTS &&
         tv_max(tv_result(node, 0)->type->count, tv_min(lhs.real->type->count, rhs.real->type->count)) <=
             count / TV_COMPLEX_MATVEC_SIZE_RATIO;
}

// One dot of the packed operands gives all four real ones, with an axis of 2 after each operand's free axes.
static void multiply_packed(tv_graph_builder *graph, const tv_node *node, tv_parts lhs, tv_parts rhs,
                            tv_value *dots[2][2]) {
  const tv_type *type = part_type(graph, tv_result(node, 0)->type);
  int lhs_end = lhs.real->type->rank - tv_node_integers(node, TV_ATTR_LHS_CONTRACTING_DIMENSIONS).count;
  tv_dims dims = {0};
  for (int axis = 0; axis <= type->rank; axis++) {
    if (axis == lhs_end)
      tv_dims_add(&dims, 2);
    tv_dims_add(&dims, axis < type->rank ? type->dims[axis] : 2);
  }
  tv_node *dot = similar_node(
      graph, node,
      &(tv_values){.items = (tv_value *[]){tv_g_pack(graph, lhs), tv_g_pack(graph, rhs)}, .count = 2});
  tv_value *all = tv_g_result(graph, dot, tv_g_type(graph, type->element, &dims));
  dims = tv_dims_of(type);
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 2; j++)
      dots[i][j] = tv_g_reshape(
          graph, tv_g_slice(graph, tv_g_slice(graph, all, lhs_end, i, 1, 1), type->rank + 1, j, 1, 1), &dims);
}

// Not if its terms are adjacent in a packed operand, which puts the rows too far apart for vectors along
// them. A matmul is faster then, except for batches whose rows do not fill even a short vector.
static bool is_unrolled(const tv_node *dot, tv_parts lhs) {
  if (!tv_is_short_dot(dot))
    return false;
  const tv_type *type = lhs.real->type;
  int shortest_slow_row = 3 + (tv_node_integers(dot, TV_ATTR_LHS_BATCHING_DIMENSIONS).count > 0);
  return tv_integers_find(tv_node_integers(dot, TV_ATTR_LHS_CONTRACTING_DIMENSIONS), type->rank - 1) < 0 ||
         type->dims[type->rank - 1] < shortest_slow_row || type->count < tv_operand(dot, 1)->type->count ||
         !lhs.imaginary || !tv_packed_source(lhs);
}

// A short dot is unrolled, so that its four real ones and any `transpose` of it take one pass over memory.
static tv_parts split_bilinear(tv_graph_builder *graph, const tv_node *node, const tv_node *transpose,
                               const tv_parts *operands) {
  tv_element element = tv_result(node, 0)->type->element;
  tv_parts lhs = convert_parts(graph, operands[0], element), rhs = convert_parts(graph, operands[1], element);
  if (!tv_is_complex(element))
    return (tv_parts){real_dot(graph, node, lhs.real, rhs.real), NULL};
  tv_value *dots[2][2];
  if (is_unrolled(node, operands[0])) {
    for (int i = 0; i < 2; i++)
      for (int j = 0; j < 2; j++)
        dots[i][j] = tv_g_unrolled_dot(graph, node, transpose, i ? lhs.imaginary : lhs.real,
                                       j ? rhs.imaginary : rhs.real);
  } else if (streams_packed_matrix(node, lhs, rhs)) {
    multiply_packed(graph, node, lhs, rhs, dots);
  } else {
    for (int i = 0; i < 2; i++)
      for (int j = 0; j < 2; j++)
        dots[i][j] = real_dot(graph, node, i ? lhs.imaginary : lhs.real, j ? rhs.imaginary : rhs.real);
  }
  tv_value *real = minus(graph, dots[0][0], dots[1][1]);
  return (tv_parts){real, plus(graph, dots[0][1], dots[1][0])};
}

static tv_parts split_transpose(tv_rewriter *rewriter, const tv_node *node, const tv_parts *operands) {
  const tv_value *source = tv_operand(node, 0);
  if (!tv_defined_by(source, TV_OP_DOT_GENERAL) ||
      !is_unrolled(source->node, parts_of(rewriter, tv_operand(source->node, 0))) ||
      rewriter->use_counts[source->id] != 1 || source->block != tv_result(node, 0)->block)
    return split_each_part(&rewriter->graph, node, operands);
  tv_parts factors[2] = {parts_of(rewriter, tv_operand(source->node, 0)),
                         parts_of(rewriter, tv_operand(source->node, 1))};
  return split_bilinear(&rewriter->graph, source->node, node, factors);
}

// The rest.

static tv_value *constant_part(tv_graph_builder *graph, const tv_tensor *tensor, int part) {
  const tv_type *type = part_type(graph, tensor->type);
  size_t bytes = (size_t)tv_elements[type->element].bytes;
  size_t count = tensor->is_splat ? 1 : (size_t)type->count;
  char *data = tv_arena_allocate(graph->arena, count, bytes);
  for (size_t i = 0; i < count; i++)
    memcpy(data + i * bytes, (const char *)tensor->data + (2 * i + part) * bytes, bytes);
  return tv_g_constant(graph, (tv_tensor){type, data, tensor->is_splat});
}

static void split_packed(tv_graph_builder *graph, const tv_node *node, const tv_parts *operands,
                         tv_parts *results) {
  tv_values packed = {0};
  for (int i = 0; i < node->operands.count; i++)
    TV_PUSH(graph->arena, &packed, tv_g_pack(graph, operands[i]));
  tv_node *copy = similar_node(graph, node, &packed);
  for (int i = 0; i < node->results.count; i++)
    tv_g_result(graph, copy, packed_type(graph, tv_result(node, i)->type));
  for (int i = 0; i < node->results.count; i++)
    results[i] = unpack(graph, tv_result(copy, i), tv_result(node, i)->type);
}

static tv_parts split_elementwise_or_view(tv_graph_builder *graph, const tv_node *node,
                                          const tv_parts *operands) {
  const tv_type *type = tv_result(node, 0)->type;
  tv_parts result;
  switch (node->op) {
  case TV_OP_COMPLEX:
    return (tv_parts){operands[0].real, operands[1].real};
  case TV_OP_REAL:
    return (tv_parts){operands[0].real, NULL};
  case TV_OP_IMAG:
    return (tv_parts){operands[0].imaginary, NULL};
  case TV_OP_CONVERT:
    return convert_parts(graph, operands[0], type->element);
  case TV_OP_BITCAST_CONVERT:
    return unpack(graph, tv_g_reinterpret(graph, tv_g_pack(graph, operands[0]), packed_type(graph, type)),
                  type);
  case TV_OP_IOTA:
    return convert_parts(graph, (tv_parts){apply_to_reals(graph, node, &(tv_values){0}), NULL},
                         type->element);
  case TV_OP_CONSTANT: {
    const tv_tensor *tensor = tv_node_tensor(node, TV_ATTR_VALUE);
    return (tv_parts){constant_part(graph, tensor, 0), constant_part(graph, tensor, 1)};
  }
  case TV_OP_ADD:
  case TV_OP_NEGATE:
  case TV_OP_SELECT:
  case TV_OP_SUBTRACT:
    return split_each_part(graph, node, operands);
  default:
    if (tv_ops[node->op].op_class == TV_CLASS_VIEW)
      return split_each_part(graph, node, operands);
    if (!tv_g_complex_math(graph, node, operands, &result))
      tv_refuse_node(graph->arena, node, "is not defined for complex numbers; apply it to their parts");
    return result;
  }
}

static void split_node(tv_rewriter *rewriter, const tv_node *node, const tv_parts *operands,
                       tv_parts *results) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_node *op;
  if (tv_is_plain_complex_scatter(node, &op)) {
    results[0] = split_scatter(graph, node, op, operands, stays_packed(rewriter, node, 0));
    return;
  }
  if (!node->regions.count && stays_packed(rewriter, node, 0)) {
    results[0] = update_packed(graph, node, operands);
    return;
  }
  switch (node->op) {
  case TV_OP_FFT:
    results[0] = tv_g_fft(graph, node, operands[0], ((const splitter *)rewriter->state)->target);
    return;
  case TV_OP_CONVOLUTION:
  case TV_OP_DOT:
  case TV_OP_DOT_GENERAL:
  case TV_OP_MATMUL:
    results[0] = split_bilinear(graph, node, NULL, operands);
    return;
  case TV_OP_TRANSPOSE:
    results[0] = split_transpose(rewriter, node, operands);
    return;
  case TV_OP_DYNAMIC_UPDATE_SLICE:
    results[0] = split_each_part(graph, node, operands);
    return;
  case TV_OP_REDUCE:
  case TV_OP_REDUCE_WINDOW:
  case TV_OP_SCAN:
  case TV_OP_SCATTER:
    if (is_sum(node))
      results[0] = split_each_part(graph, node, operands);
    else
      split_variadic(rewriter, node, operands, results);
    return;
  case TV_OP_CASE:
  case TV_OP_IF:
  case TV_OP_OPTIMIZATION_BARRIER:
  case TV_OP_SORT:
  case TV_OP_WHILE:
    split_variadic(rewriter, node, operands, results);
    return;
  case TV_OP_CUSTOM_CALL:
    split_packed(graph, node, operands, results);
    return;
  default:
    if (tv_ops[node->op].is_call) {
      split_packed(graph, node, operands, results);
      return;
    }
    if (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE && tv_ops[node->op].op_class != TV_CLASS_VIEW)
      tv_refuse_node(graph->arena, node, "is not supported on complex numbers; apply it to their parts");
    results[0] = split_elementwise_or_view(graph, node, operands);
  }
}

static bool split_rule(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (!holds_complex(graph, &node->operands) && !holds_complex(graph, &node->results))
    return false;
  tv_parts *operand_parts = TV_NEW_ARRAY(graph->arena, tv_parts, node->operands.count);
  tv_parts *result_parts = TV_NEW_ARRAY(graph->arena, tv_parts, node->results.count);
  for (int i = 0; i < node->operands.count; i++)
    operand_parts[i] = (tv_parts){operands[i], *imaginary_place(rewriter, tv_operand(node, i))};
  split_node(rewriter, node, operand_parts, result_parts);
  for (int i = 0; i < node->results.count; i++) {
    results[i] = result_parts[i].real;
    *imaginary_place(rewriter, tv_result(node, i)) = result_parts[i].imaginary;
  }
  return true;
}

tv_module *tv_split_complex(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  splitter state = {TV_NEW_ARRAY(arena, tv_value *, module->value_count), target,
                    tv_find_packed_arrays(module)};
  tv_rewriter rewriter = tv_rewrite_begin(module, split_rule, &state);
  tv_graph_builder *graph = &rewriter.graph;
  *graph = tv_g_region(graph);

  const tv_block *body = tv_module_entry(module)->body;
  tv_parts *arguments = TV_NEW_ARRAY(arena, tv_parts, body->parameters.count);
  for (int i = 0; i < body->parameters.count; i++) {
    const tv_type *type = body->parameters.items[i]->type;
    arguments[i] = unpack(graph, tv_g_parameter(graph, packed_type(graph, type)), type);
  }
  tv_parts *results = inline_block(&rewriter, body, arguments);
  tv_values packed = {0};
  for (int i = 0; i < body->results.count; i++)
    TV_PUSH(arena, &packed, tv_g_pack(graph, results[i]));
  return tv_rewrite_end(&rewriter, tv_g_return(graph, packed.items, packed.count));
}
