// Float canonicalisation. The sign and payload of a NaN from arithmetic follow the order of an instruction's
// operands, and a subnormal escapes its flush where an instruction is optimised away. Two code generators
// need not agree on either. So wherever those bits can be observed, a NaN becomes the positive quiet one, and
// a subnormal zero:
//
//   top_k(negate(multiply(x, y)))   =>   top_k(negate(canonicalize(multiply(x, y))))
//
// The observers are the program's results, host calls, bitcasts, and comparisons in the total order. Ops that
// only move elements keep their bits, and pass the observation on to their operands. Arithmetic that feeds
// only arithmetic costs nothing.
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

#include <math.h>
#include <string.h>

// Up to this size, arithmetic still reads the raw (not canonicalized) value, which keeps latency out of a
// scalar loop. A larger array would then have to be stored twice.
enum { LARGEST_KEPT_RAW = 64 };
enum { MOST_SCALINGS = 2 }; // so few cannot leave the normal range of f32

typedef struct {
  tv_arena *arena;
  // By value id.
  const tv_node **owners; // of a region's parameter
  bool *is_observed;
  tv_values pending;
} analysis;

static bool has_nans(const tv_value *value) {
  tv_element element = value->type->element;
  return tv_is_float(element) && tv_elements[element].bits >= 8;
}

static int position_in(const tv_values *values, const tv_value *value) {
  int position = 0;
  while (values->items[position] != value)
    position++;
  return position;
}

static bool is_observer(const tv_node *node) {
  return node->op == TV_OP_BITCAST_CONVERT || tv_ops[node->op].is_call ||
         (node->op == TV_OP_COMPARE && strcmp(tv_node_string(node, TV_ATTR_COMPARE_TYPE), "TOTALORDER") == 0);
}

static bool is_sort(const tv_node *node) {
  return node->op == TV_OP_SORT || node->op == TV_OP_PARTIAL_SORT;
}

// A scatter canonicalises in its body, and so stays in place and leaves other elements alone. Many updates of
// a constant, as in a histogram, are cheaper to canonicalise afterwards.
static bool scatter_keeps_bits(const tv_node *node) {
  return !node->regions.items[0]->nodes.count || !tv_defined_by(tv_operand(node, 0), TV_OP_CONSTANT) ||
         tv_result(node, 0)->type->count > tv_operand(node, node->results.count + 1)->type->count;
}

static bool keeps_bits(const tv_node *node) {
  if (node->op == TV_OP_SCATTER)
    return scatter_keeps_bits(node);
  if (node->op == TV_OP_CONVERT) // LLVM folds a round trip through f64 away
    return tv_operand(node, 0)->type->element != TV_F64;
  return tv_moves_elements(node->op) || is_sort(node) || is_observer(node) ||
         node->op == TV_OP_REDUCE_PRECISION || node->op == TV_OP_CASE || node->op == TV_OP_WHILE;
}

// Whether the value is computed anew or is `kept` itself, whichever branches run. Notes if it may be
// computed.
static bool is_computed_or_kept(const tv_value *value, const tv_value *kept, bool *may_be_computed) {
  const tv_node *node = value->node;
  if (node && node->op == TV_OP_CASE && value->type->count > LARGEST_KEPT_RAW) {
    for (int r = 0; r < node->regions.count; r++) {
      const tv_value *own = node->regions.items[r]->results.items[value->index];
      if (own != kept &&
          (own->block != node->regions.items[r] || !is_computed_or_kept(own, kept, may_be_computed)))
        return false;
    }
    return true;
  }
  *may_be_computed = true;
  return node && !keeps_bits(node);
}

// Loop state that every iteration computes anew, or else leaves alone, is canonicalised once, after the loop.
static bool is_raw_state(const tv_node *loop, int index) {
  const tv_block *body = loop->regions.items[1];
  bool may_be_computed = false;
  return is_computed_or_kept(body->results.items[index], body->parameters.items[index], &may_be_computed) &&
         may_be_computed;
}

static bool is_modest_constant(const tv_value *value) {
  uint64_t bits;
  double size = tv_is_splat(value, &bits) ? fabs(tv_decode_real(value->type->element, bits)) : 0;
  return size >= 0x1p-16 && size <= 0x1p16;
}

// Integers that up to `depth` ops scale and shift by modest constants, as pixels are, stay normal or zero.
static bool is_scaled_integer(const tv_value *value, int depth) {
  const tv_node *node = value->node;
  if (!node || (value->type->element != TV_F32 && value->type->element != TV_F64))
    return false;
  tv_op op = node->op;
  if (op == TV_OP_CONVERT)
    return !tv_is_float(tv_operand(node, 0)->type->element);
  if (!depth || (op != TV_OP_ADD && op != TV_OP_SUBTRACT && op != TV_OP_MULTIPLY && op != TV_OP_DIVIDE &&
                 op != TV_OP_FMA))
    return false;
  int variable = op != TV_OP_DIVIDE && is_modest_constant(tv_operand(node, 0));
  for (int i = 0; i < node->operands.count; i++)
    if (i != variable && !is_modest_constant(tv_operand(node, i)))
      return false;
  return is_scaled_integer(tv_operand(node, variable), depth - 1);
}

// Whether the value comes straight from arithmetic.
static bool is_raw(const analysis *facts, const tv_value *value) {
  const tv_node *node = value->node ? value->node : facts->owners[value->id];
  if (!node || !has_nans(value) || is_scaled_integer(value, MOST_SCALINGS))
    return false;
  if (node->op == TV_OP_WHILE)
    return is_raw_state(node, position_in(value->node ? &node->results : &value->block->parameters, value));
  return value->node ? !keeps_bits(node) : !is_sort(node) && !keeps_bits(node);
}

static void observe(analysis *facts, tv_value *value) {
  if (!has_nans(value) || facts->is_observed[value->id])
    return;
  facts->is_observed[value->id] = true;
  TV_PUSH(facts->arena, &facts->pending, value);
}

static void observe_all(analysis *facts, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    observe(facts, values->items[i]);
}

static void find_observers(analysis *facts, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    if (is_observer(node))
      observe_all(facts, &node->operands);
    for (int r = 0; r < node->regions.count; r++) {
      const tv_block *region = node->regions.items[r];
      for (int i = 0; i < region->parameters.count; i++)
        facts->owners[region->parameters.items[i]->id] = node;
      find_observers(facts, region);
    }
  }
}

// Observes every value whose elements may be moved into this one.
static void observe_sources(analysis *facts, const tv_value *value) {
  const tv_node *node = value->node ? value->node : facts->owners[value->id];
  if (!node || is_raw(facts, value))
    return;
  int index = position_in(value->node ? &node->results : &value->block->parameters, value);
  if (node->op == TV_OP_WHILE) {
    observe(facts, tv_operand(node, index));
    observe(facts, node->regions.items[1]->results.items[index]);
  } else if (is_sort(node)) {
    observe(facts, tv_operand(node, value->node ? index : index / 2));
  } else if (node->op == TV_OP_SCATTER && !value->node) {
    observe(facts, tv_operand(node, index + (index >= node->results.count)));
  } else if (node->op == TV_OP_SCATTER || node->op == TV_OP_CASE) {
    observe(facts, tv_operand(node, node->op == TV_OP_SCATTER ? index : 0));
    for (int r = 0; r < node->regions.count; r++)
      observe(facts, node->regions.items[r]->results.items[index]);
  } else {
    observe_all(facts, &node->operands);
  }
}

// A matrix routine canonicalises its results as it stores them.
static bool needs_canonical(const analysis *facts, const tv_value *value) {
  return facts->is_observed[value->id] && is_raw(facts, value) && !tv_defined_by(value, TV_OP_MATRIX_ROUTINE);
}

static bool is_replaced_at_source(const tv_value *value) {
  return value->node && value->type->count > LARGEST_KEPT_RAW;
}

static tv_value *canonical_for_use(tv_rewriter *rewriter, const tv_value *old, tv_value *value) {
  return needs_canonical(rewriter->state, old) && !is_replaced_at_source(old)
             ? tv_g_unary(&rewriter->graph, TV_OP_CANONICALIZE, value)
             : value;
}

// Whether a node keeps the bits of its operand, or of its regions' result, at `index`. NULL stands for the
// entry function.
static bool passes_bits(const tv_node *owner, int index) {
  if (!owner || owner->op != TV_OP_WHILE)
    return !owner || keeps_bits(owner);
  return !is_raw_state(owner, index);
}

static tv_block *rewrite_region(tv_rewriter *rewriter, const tv_node *owner, const tv_block *block) {
  const analysis *facts = rewriter->state;
  tv_block *made = tv_rewrite_region(rewriter, block);
  tv_graph_builder outer = rewriter->graph;
  rewriter->graph.block = made;
  for (int i = 0; i < block->results.count; i++)
    if (has_nans(block->results.items[i]) && passes_bits(owner, i) &&
        (!owner || owner->op != TV_OP_CASE || facts->is_observed[tv_result(owner, i)->id]))
      made->results.items[i] = canonical_for_use(rewriter, block->results.items[i], made->results.items[i]);
  rewriter->graph = outer;
  return made;
}

static bool canonicalize_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                              tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  for (int i = 0; i < node->operands.count; i++)
    if (passes_bits(node, i))
      operands[i] = canonical_for_use(rewriter, tv_operand(node, i), operands[i]);
  tv_block **regions = TV_NEW_ARRAY(graph->arena, tv_block *, node->regions.count);
  for (int r = 0; r < node->regions.count; r++)
    regions[r] = rewrite_region(rewriter, node, node->regions.items[r]);
  tv_g_copy(graph, node, operands, regions, results);
  for (int i = 0; i < node->results.count; i++)
    if (needs_canonical(rewriter->state, tv_result(node, i)) && is_replaced_at_source(tv_result(node, i)))
      results[i] = tv_g_unary(graph, TV_OP_CANONICALIZE, results[i]);
  return true;
}

tv_module *tv_canonicalize_floats(const tv_module *module, const tv_target *target) {
  if (!target->options.canonicalizes_floats)
    return NULL;
  tv_arena *arena = module->types->arena;
  const tv_block *body = tv_module_entry(module)->body;
  analysis facts = {.arena = arena,
                    .owners = TV_NEW_ARRAY(arena, const tv_node *, module->value_count),
                    .is_observed = TV_NEW_ARRAY(arena, bool, module->value_count)};
  find_observers(&facts, body);
  observe_all(&facts, &body->results);
  while (facts.pending.count)
    observe_sources(&facts, facts.pending.items[--facts.pending.count]);
  tv_rewriter rewriter = tv_rewrite_begin(module, canonicalize_node, &facts);
  return tv_rewrite_end(&rewriter, rewrite_region(&rewriter, NULL, body));
}
