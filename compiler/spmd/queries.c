#include "compiler/spmd/queries.h"

#include "compiler/rewrite/rewrite.h"
#include "compiler/spmd/propagate.h"

#include <inttypes.h>

typedef struct {
  const tv_tensor *numbers;
  int64_t row_count, column_count;
} table;

static table table_of(tv_arena *arena, const tv_node *node, const char *name, int column_count) {
  const tv_attribute *given = tv_attributes_find(&node->attributes, name);
  if (!given)
    return (table){0};
  const tv_type *type = given->kind == TV_ATTRIBUTE_TENSOR ? given->tensor.type : NULL;
  if (!type || type->element != TV_I64 || type->rank != 2 || type->dims[1] != column_count ||
      type->dims[0] > 2 * TV_MAX_RANK * ((int64_t)node->operands.count + node->results.count))
    tv_refuse_node(arena, node,
                   "%s must be a table of i64 with %d columns, and at most %d rows for each array", name,
                   column_count, 2 * TV_MAX_RANK);
  return (table){&given->tensor, type->dims[0], column_count};
}

static int64_t cell(table from, int64_t row, int column) {
  return (int64_t)tv_tensor_bits(from.numbers, row * from.column_count + column);
}

static bool is_below(int64_t index, int64_t count) {
  return index >= 0 && index < count;
}

void tv_describe_query(tv_factors *rule, const tv_node *node) {
  static const tv_factor_kind kinds[] = {TV_FACTOR_PARALLEL, TV_FACTOR_REDUCTION, TV_FACTOR_REPLICATED,
                                         TV_FACTOR_PERMUTATION};
  table factors = table_of(rule->arena, node, "trivet.factors", 2);
  table uses = table_of(rule->arena, node, "trivet.factor_uses", 3);
  for (int64_t row = 0; row < factors.row_count; row++) {
    int64_t kind = cell(factors, row, 0), size = cell(factors, row, 1);
    if (!is_below(kind, TV_COUNT_OF(kinds)) || size < 0)
      tv_refuse_node(rule->arena, node, "row %" PRId64 " of trivet.factors is no kind and size", row);
    tv_add_dividing_factor(rule, kinds[kind], size);
  }
  for (int64_t row = 0; row < uses.row_count; row++) {
    int64_t array = cell(uses, row, 0), dim = cell(uses, row, 1), factor = cell(uses, row, 2);
    if (!is_below(array, rule->array_count) || !is_below(dim, rule->arrays[array].type->rank) ||
        !is_below(factor, factors.row_count) || rule->arrays[array].uses.count == 2 * TV_MAX_RANK)
      tv_refuse_node(rule->arena, node, "row %" PRId64 " of trivet.factor_uses does not fit the call", row);
    tv_use_factor(rule, (int)factor, (int)array, dim);
  }
}

static void print_list(tv_text *text, tv_integers numbers) {
  for (int i = 0; i < numbers.count; i++)
    tv_text_printf(text, "%s%" PRId64, i ? "," : "", numbers.items[i]);
}

static void print_tiling(tv_text *text, const tv_array_tiling *tiling) {
  if (tiling->kind == TV_TILING_REPLICATED) {
    tv_text_printf(text, "{replicated}");
    return;
  }
  tv_text_printf(text, "{devices=[");
  print_list(text, tiling->tiles);
  if (tiling->copy_count > 1)
    tv_text_printf(text, ",%" PRId64, tiling->copy_count);
  tv_text_printf(text, "]");
  print_list(text, tiling->partitions);
  tv_text_printf(text, "%s}", tiling->copy_count > 1 ? " last_tile_dim_replicate" : "");
}

void tv_answer_sharding_queries(const tv_module *module, tv_text *out_text) {
  tv_shardings *shardings = tv_shardings_create(module->types, module->grid->partition_count);
  tv_propagation propagated = tv_propagate(tv_collect_annotations(shardings, module));
  for (int i = 0; i < propagated.answers.count; i++) {
    const tv_query_answer *answer = &propagated.answers.items[i];
    const tv_attribute *label = tv_node_attribute(answer->query, TV_ATTR_BACKEND_CONFIG);
    tv_text_printf(out_text, "%s", label && label->kind == TV_ATTRIBUTE_STRING ? label->string.data : "");
    for (int array = 0; array < answer->query->operands.count + answer->query->results.count; array++) {
      tv_text_printf(out_text, "\t");
      print_tiling(out_text, tv_tiling_of(shardings, tv_reduced(shardings, answer->shardings[array])));
    }
    tv_text_printf(out_text, "\n");
  }
}
