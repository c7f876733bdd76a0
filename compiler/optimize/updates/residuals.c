// The gradient of a scan stacks *residuals* in one loop, and reads them row by row in another. Where a row is
// as large as the updated array and little of it matters, these rules stack only that:
//
//   gather(stack(x)[t], stack(i)[t])   =>   stack(gather(x, i))[t]      for scatter_mul
//   stack(broadcast(p))[t]             =>   broadcast(stack(p)[t])      for the selects that vmap makes
#include "compiler/cost/updates.h"
#include "compiler/optimize/updates/rules.h"
#include "compiler/rewrite/rewrite.h"

// The factor of a gather's array that is a residual of the same iteration as its indices, or else -1.
static int gathered_residual(tv_site site) {
  const tv_node *product =
      site.node->op == TV_OP_GATHER ? tv_defined_by(site.operands[0], TV_OP_MULTIPLY) : NULL;
  tv_residual starts, array;
  if (!product || !tv_reads_few(site.node) || !tv_find_residual(site.operands[1], &starts))
    return -1;
  for (int i = 0; i < 2; i++)
    if (tv_find_residual(tv_operand(product, i), &array) && array.loop == starts.loop &&
        array.written_row == starts.written_row && array.read_row == starts.read_row)
      return i;
  return -1;
}

static bool gathers_residual(tv_site site) {
  return gathered_residual(site) >= 0;
}

// If both come out of one case, each branch gathers its own.
static tv_value *gather_at_source(tv_graph_builder *graph, tv_site site, tv_value *array, tv_value *starts) {
  array = tv_beneath_reshapes(array);
  starts = tv_beneath_reshapes(starts);
  tv_node *branches = tv_defined_by(array, TV_OP_CASE);
  if (!branches || starts->node != branches) {
    site.operands = (tv_value *[]){site.operands[0], tv_g_shaped_as(graph, starts, site.operands[1]->type)};
    return tv_g_read_like(graph, site, array);
  }
  for (int r = 0; r < branches->regions.count; r++) {
    tv_graph_builder branch = tv_builder_in(graph, branches->regions.items[r]);
    tv_values *results = &branch.block->results;
    TV_PUSH(graph->arena, results,
            gather_at_source(&branch, site, results->items[array->index], results->items[starts->index]));
  }
  tv_graph_builder outer = tv_builder_in(graph, array->block);
  return tv_g_result(&outer, branches, tv_result(site.node, 0)->type);
}

static tv_value *gather_before_stacking(tv_graph_builder *graph, tv_site site) {
  const tv_node *product = site.operands[0]->node;
  int saved = gathered_residual(site);
  tv_residual starts, array;
  TV_CHECK(graph->arena, tv_find_residual(site.operands[1], &starts) &&
                             tv_find_residual(tv_operand(product, saved), &array));
  tv_graph_builder body = tv_builder_in(graph, array.loop->regions.items[1]);
  tv_value *factor = tv_g_residual(graph, &array, gather_at_source(&body, site, array.value, starts.value));
  return tv_g_binary(graph, TV_OP_MULTIPLY, factor,
                     tv_g_read_like(graph, site, tv_operand(product, 1 - saved)));
}

const tv_update_rule tv_gather_before_stacking = {gathers_residual, gather_before_stacking};

static bool reads_stacked_broadcast(tv_site site) {
  tv_residual row;
  if (!tv_find_sliced_residual(site.node, site.operands, &row))
    return false;
  const tv_node *view = tv_defined_by(tv_beneath_reshapes(row.value), TV_OP_VIEW);
  return view && tv_operand(view, 0)->type->count <= row.value->type->count / TV_UPDATE_COST_RATIO;
}

static tv_value *broadcast_after_stacking(tv_graph_builder *graph, tv_site site) {
  tv_residual row;
  TV_CHECK(graph->arena, tv_find_sliced_residual(site.node, site.operands, &row));
  tv_value *view = tv_beneath_reshapes(row.value);
  return tv_g_view_again(graph, view, tv_g_residual(graph, &row, tv_operand(view->node, 0)));
}

const tv_update_rule tv_broadcast_after_stacking = {reads_stacked_broadcast, broadcast_after_stacking};
