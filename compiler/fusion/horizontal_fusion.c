// Nothing is moved, so arrays live hardly longer than they did.
#include "compiler/fusion/horizontal_fusion.h"

#include "base/integers.h"
#include "compiler/codegen/tiled_fusion.h"
#include "compiler/cost/fusion.h"
#include "compiler/cost/model.h"
#include "compiler/fusion/library_matmul.h"

enum { SPARE_BUFFERS = 8 }; // for workspaces

// Of its longest loops, not counting the sums of a product.
static int64_t count_turns(const tv_fusion *fusion) {
  if (fusion->tiled) {
    int64_t turns = 0;
    for (int i = 0; i < fusion->tiled->stages.count; i++)
      turns = tv_max(turns, count_turns(fusion->tiled->stages.items[i]));
    return turns * fusion->tiled->tile_count;
  }
  bool is_reduction = fusion->roots.count && fusion->roots.items[0]->op == TV_OP_REDUCE;
  return (is_reduction ? tv_operand(fusion->roots.items[0], 0) : tv_output(fusion, 0))->type->count;
}

static bool is_matmul(const tv_schedule_node *group) {
  return group->fusion.roots.count && group->node->op == TV_OP_MATMUL;
}

static bool can_be_strand(tv_arena *arena, const tv_schedule_node *group, const tv_target *target) {
  const tv_fusion *fusion = &group->fusion;
  const tv_value *operands[2];
  if (!group->is_kernel || (fusion->tiled && fusion->tiled->has_separate_launches) ||
      tv_library_matmul_call(arena, fusion, target, operands))
    return false;
  return !fusion->roots.count || is_matmul(group) || group->node->op == TV_OP_REDUCE;
}

static bool is_large(const tv_schedule_node *group) {
  int64_t depth = is_matmul(group) ? tv_operand(group->node, 0)->type->dims[2] : 1;
  return group->is_kernel && count_turns(&group->fusion) >= TV_MIN_HORIZONTAL_ITERATIONS / depth;
}

static bool is_within_small_run(const tv_schedule_nodes *groups, int first, int count) {
  for (int i = first; i < first + count; i++)
    if (is_large(groups->items[i]))
      return false;
  int after = first + count;
  return first == 0 || after == groups->count || !is_large(groups->items[first - 1]) ||
         !is_large(groups->items[after]);
}

// Such as a loop's state, whose next value would need a copy if it could not be written in its place.
static bool may_update_in_place(const tv_schedule_node *group, const tv_read *read) {
  for (int i = 0; !read->value->node && i < tv_output_count(&group->fusion); i++)
    if (tv_may_overwrite(read, tv_output(&group->fusion, i)))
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
static bool suit_each_other(const tv_schedule_node *a, const tv_schedule_node *b, const tv_target *target) {
  int64_t turns[] = {count_turns(&a->fusion), count_turns(&b->fusion)};
  return tv_min(turns[0], turns[1]) == 1 ||
         tv_max(turns[0], turns[1]) / TV_MAX_HORIZONTAL_ITERATIONS <= target->hardware.worker_count;
}

// How many groups from the first can share a launch.
static int measure_bundle(tv_arena *arena, tv_schedule_node *const *groups, int available,
                          const tv_target *target) {
  int count = 0, matmuls = 0, buffers = SPARE_BUFFERS;
  int64_t bytes = 0;
  for (; count < tv_min(available, TV_MAX_HORIZONTAL_KERNELS) && can_be_strand(arena, groups[count], target);
       count++) {
    const tv_schedule_node *next = groups[count];
    matmuls += is_matmul(next);
    buffers += next->reads.count + tv_output_count(&next->fusion);
    bytes += tv_schedule_node_bytes(next, target);
    bool fits = matmuls <= TV_MAX_HORIZONTAL_MATMULS && buffers <= target->hardware.max_kernel_buffers &&
                bytes <= target->options.kernel_bytes;
    for (int i = 0; i < count; i++)
      fits &= are_independent(groups[i], next) && suit_each_other(groups[i], next, target);
    if (!fits)
      break;
  }
  return (int)tv_max(count, 1);
}

static tv_schedule_node *make_bundle(tv_arena *arena, tv_schedule_node *const *groups, int count) {
  tv_schedule_node *bundle = TV_NEW(arena, tv_schedule_node);
  *bundle = (tv_schedule_node){.node = groups[0]->node, .is_kernel = true};
  for (int g = 0; g < count; g++) {
    const tv_fusion *fusion = &groups[g]->fusion;
    TV_PUSH(arena, &bundle->fusion.horizontal, fusion);
    for (int i = 0; i < tv_output_count(fusion); i++)
      TV_PUSH(arena, &bundle->fusion.element_outputs, tv_output(fusion, i));
    for (int i = 0; i < groups[g]->reads.count; i++) {
      tv_read read = groups[g]->reads.items[i];
      tv_read *shared = tv_find_read(bundle, read.value);
      read.strand = fusion;
      if (shared)
        shared->is_aligned = false;
      else
        tv_add_read(arena, bundle, read);
    }
  }
  return bundle;
}

tv_schedule_nodes tv_form_horizontal_fusions(tv_arena *arena, const tv_schedule_nodes *groups,
                                             const tv_target *target) {
  if (!tv_model_of(target)->fuses_horizontally)
    return *groups;
  tv_schedule_nodes bundled = {0};
  for (int first = 0, count; first < groups->count; first += count) {
    tv_schedule_node *const *rest = groups->items + first;
    count = measure_bundle(arena, rest, groups->count - first, target);
    if (is_within_small_run(groups, first, count))
      count = 1;
    TV_PUSH(arena, &bundled, count > 1 ? make_bundle(arena, rest, count) : rest[0]);
  }
  return bundled;
}
