// Horizontal fusion. Consecutive independent fusions that are too small to fill a GPU share one launch.
// Nothing is reordered, so live intervals hardly grow:
//
//   fusion a -> x; fusion b -> y   =>   horizontal fusion a, b -> x, y { fusion a -> x; fusion b -> y }
#include "compiler/fusion/horizontal_fusion.h"

#include "base/integers.h"
#include "compiler/codegen/tiled_fusion.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/model.h"

enum { SPARE_BUFFERS = 8 }; // for workspaces

// Of its longest loop nest, not counting a matmul's K loop.
static int64_t count_iterations(const tv_fusion *fusion) {
  if (fusion->tiled) {
    int64_t iterations = 0;
    for (int i = 0; i < fusion->tiled->stages.count; i++)
      iterations = tv_max(iterations, count_iterations(fusion->tiled->stages.items[i]));
    return iterations * fusion->tiled->tile_count;
  }
  bool is_reduction = fusion->roots.count && fusion->roots.items[0]->op == TV_OP_REDUCE;
  return (is_reduction ? tv_operand(fusion->roots.items[0], 0) : tv_output(fusion, 0))->type->count;
}

static bool is_matmul(const tv_schedule_node *item) {
  return item->fusion.roots.count && item->node->op == TV_OP_MATMUL;
}

static bool can_fuse(const tv_schedule_node *item) {
  const tv_fusion *fusion = &item->fusion;
  if (!item->is_kernel || (fusion->tiled && fusion->tiled->has_separate_launches))
    return false;
  if (item->node->op == TV_OP_RESHAPE && tv_output_count(fusion) == 1 &&
      tv_find_read(item, tv_operand(item->node, 0)))
    return false; // alone, it may need no kernel
  return !fusion->roots.count || is_matmul(item) || item->node->op == TV_OP_REDUCE;
}

static bool is_large(const tv_schedule_node *item) {
  int64_t k = is_matmul(item) ? tv_operand(item->node, 0)->type->dims[2] : 1;
  return item->is_kernel && count_iterations(&item->fusion) >= TV_MIN_HORIZONTAL_ITERATIONS / k;
}

static bool is_within_small_run(const tv_schedule_nodes *nodes, int first, int count) {
  for (int i = first; i < first + count; i++)
    if (is_large(nodes->items[i]))
      return false;
  int after = first + count;
  return first == 0 || after == nodes->count || !is_large(nodes->items[first - 1]) ||
         !is_large(nodes->items[after]);
}

// Such as a loop's state, whose next value would need a copy if it could not be written in place.
static bool may_update_in_place(const tv_schedule_node *item, const tv_read *read) {
  for (int i = 0; !read->value->node && i < tv_output_count(&item->fusion); i++)
    if (tv_may_overwrite(read, tv_output(&item->fusion, i)))
      return true;
  return false;
}

static bool are_independent(const tv_schedule_node *earlier, const tv_schedule_node *later) {
  for (int i = 0; i < later->reads.count; i++) {
    const tv_read *read = &later->reads.items[i];
    if (tv_is_output(&earlier->fusion, read->value) ||
        (tv_find_read(earlier, read->value) && may_update_in_place(later, read)))
      return false;
  }
  return true;
}

// Work on scalars, such as a loop's counter, costs even the largest kernel nothing.
static bool sizes_are_compatible(const tv_schedule_node *a, const tv_schedule_node *b,
                                 const tv_target *target) {
  int64_t iterations[] = {count_iterations(&a->fusion), count_iterations(&b->fusion)};
  return tv_min(iterations[0], iterations[1]) == 1 ||
         tv_max(iterations[0], iterations[1]) / TV_MAX_HORIZONTAL_ITERATIONS <= target->hardware.worker_count;
}

// How many schedule nodes, from the first on, can share a launch.
static int count_fusible(tv_schedule_node *const *nodes, int available, const tv_target *target) {
  int count = 0, matmuls = 0, buffers = SPARE_BUFFERS;
  int64_t bytes = 0;
  for (; count < tv_min(available, TV_MAX_HORIZONTAL_KERNELS) && can_fuse(nodes[count]); count++) {
    const tv_schedule_node *next = nodes[count];
    matmuls += is_matmul(next);
    buffers += next->reads.count + tv_output_count(&next->fusion);
    bytes += tv_schedule_node_bytes(next, target);
    bool fits = matmuls <= TV_MAX_HORIZONTAL_MATMULS && buffers <= target->hardware.max_kernel_buffers &&
                bytes <= target->options.kernel_bytes;
    for (int i = 0; i < count; i++)
      fits &= are_independent(nodes[i], next) && sizes_are_compatible(nodes[i], next, target);
    if (!fits)
      break;
  }
  return (int)tv_max(count, 1);
}

static tv_schedule_node *make_horizontal_fusion(tv_arena *arena, tv_schedule_node *const *nodes, int count) {
  tv_schedule_node *merged = TV_NEW(arena, tv_schedule_node);
  *merged = (tv_schedule_node){.node = nodes[0]->node, .is_kernel = true};
  for (int g = 0; g < count; g++) {
    const tv_fusion *fusion = &nodes[g]->fusion;
    TV_PUSH(arena, &merged->fusion.horizontal, fusion);
    for (int i = 0; i < tv_output_count(fusion); i++)
      TV_PUSH(arena, &merged->fusion.element_outputs, tv_output(fusion, i));
    for (int i = 0; i < nodes[g]->reads.count; i++) {
      tv_read read = nodes[g]->reads.items[i];
      tv_read *shared = tv_find_read(merged, read.value);
      read.sibling = fusion;
      if (shared)
        shared->is_aligned = false;
      else
        tv_add_read(arena, merged, read);
    }
  }
  return merged;
}

tv_schedule_nodes tv_form_horizontal_fusions(tv_arena *arena, const tv_schedule_nodes *nodes,
                                             const tv_target *target) {
  if (!tv_model_of(target)->fuses_horizontally)
    return *nodes;
  tv_schedule_nodes fused = {0};
  for (int first = 0, count; first < nodes->count; first += count) {
    tv_schedule_node *const *rest = nodes->items + first;
    count = count_fusible(rest, nodes->count - first, target);
    if (is_within_small_run(nodes, first, count))
      count = 1;
    TV_PUSH(arena, &fused, count > 1 ? make_horizontal_fusion(arena, rest, count) : rest[0]);
  }
  return fused;
}
