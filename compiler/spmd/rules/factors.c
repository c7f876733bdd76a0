#include "compiler/spmd/rules/factors.h"

tv_factors *tv_factors_create(tv_arena *arena, tv_values operands, tv_values results) {
  tv_factors *rule = TV_NEW(arena, tv_factors);
  rule->arena = arena;
  rule->reducer = TV_OP_ADD;
  rule->operand_count = operands.count;
  rule->array_count = operands.count + results.count;
  rule->arrays = TV_NEW_ARRAY(arena, tv_factor_array, rule->array_count);
  for (int i = 0; i < rule->array_count; i++)
    rule->arrays[i].type = (i < operands.count ? operands.items[i] : results.items[i - operands.count])->type;
  return rule;
}

int tv_add_factor(tv_factors *rule, tv_factor_kind kind, int64_t size) {
  TV_PUSH(rule->arena, &rule->factors, (tv_factor){.kind = kind, .size = size});
  return rule->factors.count - 1;
}

int tv_add_dividing_factor(tv_factors *rule, tv_factor_kind kind, int64_t size) {
  int factor = tv_add_factor(rule, kind, size);
  rule->factors.items[factor].must_divide = true;
  return factor;
}

void tv_use_factor(tv_factors *rule, int factor, int array, int64_t dim) {
  int64_t length = rule->arrays[array].type->dims[dim];
  const tv_factor *used = &rule->factors.items[factor];
  if (used->size != 1 && (length > 1 || (length == 0 && used->kind == TV_FACTOR_PARALLEL)))
    TV_PUSH(rule->arena, &rule->arrays[array].uses, (tv_factor_use){factor, (int)dim});
}

int tv_share_dim(tv_factors *rule, tv_factor_kind kind, int dim) {
  int factor = -1;
  for (int array = rule->array_count - 1; array >= 0; array--) {
    const tv_type *type = rule->arrays[array].type;
    if (dim >= type->rank)
      continue;
    if (factor < 0)
      factor = tv_add_factor(rule, kind, type->dims[dim]);
    tv_use_factor(rule, factor, array, dim);
  }
  return factor;
}

tv_factors *tv_factors_of_equals(tv_arena *arena, tv_values operands, tv_values results) {
  tv_factors *rule = tv_factors_create(arena, operands, results);
  for (int dim = 0; dim < rule->arrays[0].type->rank; dim++)
    tv_share_dim(rule, TV_FACTOR_PARALLEL, dim);
  return rule;
}

// Within a dimension, a factor can be split only once those before it are split completely.
tv_axes tv_fit_to_use(const tv_factors *rule, int array, int use, const tv_axes *by_use,
                      const tv_axes *axes) {
  const tv_factor_use *uses = rule->arrays[array].uses.items;
  for (int before = 0; before < use; before++)
    if (uses[before].dim == uses[use].dim &&
        tv_axes_size(&by_use[before]) != rule->factors.items[uses[before].factor].size)
      return *TV_NO_AXES;
  const tv_factor *factor = &rule->factors.items[uses[use].factor];
  return factor->must_divide ? tv_axes_prefix_dividing(axes, factor->size) : *axes;
}

void tv_project_sharding(const tv_factors *rule, int array, const tv_sharding *sharding,
                         tv_axes *out_by_use) {
  const tv_factor_use *uses = rule->arrays[array].uses.items;
  for (int use = 0; use < rule->arrays[array].uses.count; use++) {
    tv_axes rest = sharding->dims[uses[use].dim];
    for (int before = 0; before < use; before++)
      if (uses[before].dim == uses[use].dim)
        rest = tv_axes_after(&rest, &out_by_use[before]);
    out_by_use[use] = tv_fit_to_use(rule, array, use, out_by_use, &rest);
  }
}
