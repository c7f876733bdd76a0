// Matches a fusion that is one f32 matmul with no prologue or epilogue, on row-major or column-major
// matrices.
#include "compiler/fusion/library_matmul.h"

#include "base/integers.h"

static bool is_input(const tv_fusion *fusion, const tv_value *value) {
  for (int i = 0; i < fusion->inputs.count; i++)
    if (fusion->inputs.items[i] == value)
      return true;
  return false;
}

static const tv_value *before_reshapes(const tv_fusion *fusion, const tv_value *value) {
  while (!is_input(fusion, value) && value->node && tv_is_reshape(value->node->op))
    value = tv_operand(value->node, 0);
  return value;
}

// The input that holds an operand of [1, rows, columns], or NULL.
static const tv_value *find_matrix(const tv_fusion *fusion, const tv_value *operand,
                                   tv_library_matrix *out_matrix) {
  int64_t rows = operand->type->dims[1], columns = operand->type->dims[2];
  const tv_value *source = before_reshapes(fusion, operand);
  *out_matrix = (tv_library_matrix){.stride = columns};
  if (is_input(fusion, source))
    return source;
  const tv_node *view = tv_defined_by(source, TV_OP_VIEW);
  int last = source->type->rank - 1;
  if (!view || last < 1 || source->type->dims[last - 1] != rows || source->type->dims[last] != columns)
    return NULL;
  const int64_t *strides = tv_node_integers(view, TV_ATTR_STRIDES).items + last - 1;
  bool is_transposed = strides[1] != 1;
  *out_matrix =
      (tv_library_matrix){tv_node_integer(view, TV_ATTR_OFFSET), strides[is_transposed], is_transposed};
  source = before_reshapes(fusion, tv_operand(view, 0));
  bool has_whole_lines =
      strides[!is_transposed] == 1 && out_matrix->stride >= (is_transposed ? rows : columns);
  return has_whole_lines && is_input(fusion, source) ? source : NULL;
}

static const tv_node *plain_matmul(const tv_fusion *fusion) {
  if (fusion->final_outputs.count != 1 || fusion->element_outputs.count)
    return NULL;
  const tv_value *result = before_reshapes(fusion, fusion->final_outputs.items[0]);
  const tv_node *node = tv_defined_by(result, TV_OP_MATMUL);
  if (!node || is_input(fusion, result) || result->type->dims[0] != 1)
    return NULL;
  bool is_f32 = result->type->element == TV_F32 && tv_operand(node, 0)->type->element == TV_F32 &&
                tv_operand(node, 1)->type->element == TV_F32;
  return is_f32 ? node : NULL;
}

const tv_host_call *tv_library_matmul_call(tv_arena *arena, const tv_fusion *fusion, const tv_target *target,
                                           const tv_value *out_operands[2]) {
  const tv_node *node = target->tuning.library_matmul_size ? plain_matmul(fusion) : NULL;
  if (!node)
    return NULL;
  const int64_t *result_dims = tv_result(node, 0)->type->dims;
  tv_library_matmul matmul = {
      .rows = result_dims[1], .columns = result_dims[2], .depth = tv_operand(node, 0)->type->dims[2]};
  if (tv_min(tv_min(matmul.rows, matmul.columns), matmul.depth) < target->tuning.library_matmul_size)
    return NULL;
  for (int side = 0; side < 2; side++)
    if (!(out_operands[side] = find_matrix(fusion, tv_operand(node, side), &matmul.operands[side])))
      return NULL;
  tv_host_call *call = TV_NEW(arena, tv_host_call);
  *call = (tv_host_call){.name = "library matmul", .matmul = matmul};
  return call;
}
