// Matches a counted loop that overwrites each row of a splat exactly once, by an index that is affine in its
// counter:
//
//   y = zeros; for i: y[i] = f(i)   =>   y = uninitialized; for i: y[i] = f(i)
#include "compiler/schedule/memory/dead_initializers.h"

#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"

enum { DEEPEST_INDEX = 4 };

// slope * counter + offset
typedef struct {
  int64_t slope, offset;
} affine_index;

// Only small numbers are followed, so that nothing wraps.
static bool trace_index(const tv_value *index, const tv_value *counter, int depth, affine_index *out) {
  uint64_t bits;
  if (index == counter || tv_is_splat(index, &bits)) {
    *out = index == counter ? (affine_index){1, 0}
                            : (affine_index){0, tv_decode_integer(index->type->element, bits)};
    return out->offset >= 0 && out->offset <= INT32_MAX;
  }
  const tv_node *node = index->node;
  affine_index a, b;
  if (!node || depth == 0 || (node->op != TV_OP_ADD && node->op != TV_OP_SUBTRACT) ||
      !trace_index(tv_operand(node, 0), counter, depth - 1, &a) ||
      !trace_index(tv_operand(node, 1), counter, depth - 1, &b))
    return false;
  int64_t sign = node->op == TV_OP_ADD ? 1 : -1;
  *out = (affine_index){a.slope + sign * b.slope, a.offset + sign * b.offset};
  return true;
}

static bool is_overwritten(const tv_node *loop, tv_counted_loop counted, int state_index,
                           const int *use_counts) {
  const tv_block *body = loop->regions.items[1];
  const tv_value *array = body->parameters.items[state_index];
  const tv_node *update = tv_defined_by(body->results.items[state_index], TV_OP_DYNAMIC_UPDATE_SLICE);
  if (!update || tv_operand(update, 0) != array || use_counts[array->id] != 1 ||
      use_counts[tv_result(update, 0)->id] != 1 || array->type->rank == 0)
    return false;
  const tv_type *row = tv_operand(update, 1)->type;
  const tv_value *index = tv_operand(update, 2);
  int64_t rows = array->type->dims[0];
  affine_index taken;
  if (rows != counted.trip_count || row->dims[0] != 1 || row->count != array->type->count / rows ||
      tv_elements[index->type->element].bits < 32 || rows > INT32_MAX || counted.first != 0 ||
      !trace_index(index, body->parameters.items[counted.counter], DEEPEST_INDEX, &taken))
    return false;
  return (taken.slope == 1 && taken.offset == 0) || (taken.slope == -1 && taken.offset == rows - 1);
}

bool tv_only_collects_rows(const tv_node *loop, const int *use_counts) {
  tv_counted_loop counted = tv_count_loop(loop);
  for (int i = 0; counted.trip_count > 0 && i < loop->results.count; i++)
    if (i == counted.counter ? use_counts[tv_result(loop, i)->id] > 0
                             : !is_overwritten(loop, counted, i, use_counts))
      return false;
  return counted.trip_count > 0;
}

// Subtracts from `needs` the uses that never read the contents.
static void discount_uses(const tv_block *block, const int *use_counts, int *needs,
                          bool *is_dead_initializer) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int i = 0; i < node->regions.count; i++)
      discount_uses(node->regions.items[i], use_counts, needs, is_dead_initializer);
    tv_counted_loop counted = node->op == TV_OP_WHILE ? tv_count_loop(node) : (tv_counted_loop){0};
    for (int i = 0; counted.trip_count > 0 && i < node->operands.count; i++) {
      const tv_value *start = tv_operand(node, i);
      uint64_t bits;
      if (tv_is_splat(start, &bits) && is_overwritten(node, counted, i, use_counts))
        is_dead_initializer[start->id] = --needs[start->id] == 0;
    }
  }
}

const bool *tv_find_dead_initializers(const tv_module *module) {
  tv_arena *arena = module->types->arena;
  const int *use_counts = tv_count_uses(module);
  bool *is_dead_initializer = TV_NEW_ARRAY(arena, bool, module->value_count);
  discount_uses(tv_module_entry(module)->body, use_counts,
                TV_COPY_ARRAY(arena, int, use_counts, module->value_count), is_dead_initializer);
  return is_dead_initializer;
}
