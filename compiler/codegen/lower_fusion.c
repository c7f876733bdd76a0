#include "compiler/codegen/lower_fusion.h"

#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/horizontal_fusion.h"
#include "compiler/codegen/math/elementwise.h"
#include "compiler/codegen/tiled_fusion.h"
#include "compiler/cost/accesses.h"
#include "compiler/cost/model.h"
#include "compiler/rewrite/graph_builder.h"
#include "program/kernel/load_merging.h"

typedef struct {
  tv_lowering *map; // for a fusion without a root
  tv_lowering *roots[TV_OP_COUNT];
} lowering_table;

// These serve SIMD cores, and every op for which a model has no lowering of its own.
static const lowering_table default_lowerings = {
    .map = tv_lower_map,
    .roots[TV_OP_ATTENTION] = tv_lower_attention,
    .roots[TV_OP_DYNAMIC_UPDATE_SLICE] = tv_lower_update_slice,
    .roots[TV_OP_SHORT_FFT] = tv_lower_fft,
    .roots[TV_OP_LU] = tv_lower_lu,
    .roots[TV_OP_SUBSTITUTE] = tv_lower_substitute,
    .roots[TV_OP_MATRIX_ROUTINE] = tv_lower_matrix_routine,
    .roots[TV_OP_PARTIAL_SORT] = tv_lower_sort,
    .roots[TV_OP_MATMUL] = tv_lower_matmul,
    .roots[TV_OP_BANDED_MATMUL] = tv_lower_matmul,
    .roots[TV_OP_GROUPED_MATMUL] = tv_lower_grouped_matmul,
    .roots[TV_OP_SEGMENT_MATMUL] = tv_lower_matmul,
    .roots[TV_OP_REDUCE] = tv_lower_reduce,
    .roots[TV_OP_SCAN] = tv_lower_scan,
    .roots[TV_OP_SCATTER] = tv_lower_scatter,
    .roots[TV_OP_SORT] = tv_lower_sort,
    .roots[TV_OP_DIRECT_CONVOLUTION] = tv_lower_direct_convolution,
    .roots[TV_OP_DIRECT_CONVOLUTION_GRADIENT] = tv_lower_direct_convolution_gradient,
    .roots[TV_OP_WINOGRAD] = tv_lower_winograd,
    .roots[TV_OP_WINOGRAD_GRADIENT] = tv_lower_winograd_gradient,
};

static const lowering_table simt_lowerings = {
    .map = tv_lower_gpu_map,
    .roots[TV_OP_ATTENTION] = tv_lower_gpu_attention,
    .roots[TV_OP_SHORT_FFT] = tv_lower_gpu_fft,
    .roots[TV_OP_PARTIAL_SORT] = tv_lower_gpu_sort,
    .roots[TV_OP_MATMUL] = tv_lower_gpu_matmul,
    .roots[TV_OP_GROUPED_MATMUL] = tv_lower_gpu_matmul,
    .roots[TV_OP_SEGMENT_MATMUL] = tv_lower_gpu_matmul,
    .roots[TV_OP_REDUCE] = tv_lower_gpu_reduce,
    .roots[TV_OP_SCAN] = tv_lower_gpu_scan,
    .roots[TV_OP_SORT] = tv_lower_gpu_sort,
};

static const lowering_table *const model_lowerings[TV_EXECUTION_MODEL_COUNT] = {
    [TV_SIMD_CORES] = &default_lowerings, [TV_SIMT_GROUPS] = &simt_lowerings};

static tv_lowering *find_lowering(const lowering_table *table, const tv_fusion *fusion) {
  return fusion->roots.count ? table->roots[fusion->roots.items[0]->op] : table->map;
}

bool tv_is_inlinable(const tv_node *node) {
  if (node->op == TV_OP_CONSTANT) {
    const tv_tensor *tensor = tv_node_tensor(node, TV_ATTR_VALUE);
    return tensor->is_splat || tensor->type->count <= 1;
  }
  tv_op_class op_class = tv_ops[node->op].op_class;
  return op_class == TV_CLASS_ELEMENTWISE || op_class == TV_CLASS_VIEW;
}

int tv_inline_cost(const tv_node *node) {
  switch (node->op) {
  case TV_OP_CONSTANT:
  case TV_OP_FENCE:
  case TV_OP_RESHAPE:
  case TV_OP_UNPACK: // which a load from a wider array would cost too
  case TV_OP_VIEW:
  case TV_OP_DYNAMIC_SLICE:
    return 0;
  case TV_OP_IOTA:
    return 1;
  case TV_OP_PAD:
  case TV_OP_GATHER:
    return 4;
  case TV_OP_CONCATENATE:
    return 2 * node->operands.count;
  default:
    return tv_elementwise_cost(node);
  }
}

int tv_updated_operand_count(const tv_node *node) {
  uint64_t bits;
  if (node->op == TV_OP_SCATTER && tv_node_integer(node, TV_ATTR_IS_BLOCKED) && node->results.count == 1 &&
      tv_is_splat(tv_operand(node, 0), &bits))
    return 0;
  return node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE ? node->results.count : 0;
}

bool tv_is_output(const tv_fusion *fusion, const tv_value *value) {
  for (int i = 0; i < tv_output_count(fusion); i++)
    if (tv_output(fusion, i) == value)
      return true;
  return false;
}

tv_element tv_workspace_element(const tv_lowered_fusion *lowered, int number) {
  const tv_kernel *last = lowered->kernels.items[lowered->kernels.count - 1];
  return last->arguments.items[last->arguments.count - lowered->workspace_bytes.count + number]->element;
}

tv_lowered_fusion tv_lower_fusion(tv_arena *arena, const tv_fusion *fusion, const tv_target *target) {
  if (fusion->horizontal.count)
    return tv_lower_horizontal_fusion(arena, fusion, target);
  if (fusion->tiled)
    return tv_lower_tiled_fusion(arena, fusion, target);
  tv_emitter *emitter = tv_emitter_create(arena, fusion, target);
  tv_lowering *lower = find_lowering(model_lowerings[target->hardware.execution_model], fusion);
  if (!lower)
    lower = find_lowering(&default_lowerings, fusion);
  TV_CHECK(arena, lower);
  lower(emitter);
  TV_PUSH(arena, &emitter->kernels, tv_kernel_finish(&emitter->builder));
  for (int i = 0; tv_model_of(target)->merges_loads && i < emitter->kernels.count; i++)
    emitter->kernels.items[i] = tv_merge_adjacent_loads(arena, emitter->kernels.items[i],
                                                        TV_ITEM_ACCESS_BYTES, target->hardware.max_lanes);
  return (tv_lowered_fusion){emitter->kernels,
                             {emitter->workspace_bytes.items, emitter->workspace_bytes.count}};
}
