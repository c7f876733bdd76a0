// Prints materialization and fusions. A fusion reads as:
//
//   fusion %1 -> %4 {
//     %2: tensor<8xf32> = stablehlo.negate %1
//     %3: tensor<f32> = stablehlo.constant
//     %4: tensor<f32> = stablehlo.reduce %2, %3  // root
//   }
#include "compiler/codegen/tiled_fusion.h"
#include "compiler/ir/print.h"
#include "compiler/schedule/report/print.h"

#include <inttypes.h>

void tv_print_materialization(tv_text *text, const tv_planning *planning, bool abbreviates) {
  static const char *const words[] = {
      [TV_INLINED] = NULL, [TV_MATERIALIZED] = "is materialized", [TV_MUST_MATERIALIZE] = "must materialize"};
  const char **comments = TV_NEW_ARRAY(text->arena, const char *, planning->module->value_count);
  for (int id = 0; id < planning->module->value_count; id++)
    comments[id] = words[planning->materialization[id]];
  tv_print_module_with(text, planning->module,
                       (tv_print_options){.abbreviates = abbreviates, .comments = comments});
}

typedef struct {
  tv_text *text;
  const int *numbers; // by value id
  int value_count;    // later ids are of values that tiled fusion has made, for one tile
} printer;

static void print_values(const printer *out, const char *before, tv_values values, bool with_types) {
  for (int i = 0; i < values.count; i++) {
    int id = values.items[i]->id;
    bool is_tile = id >= out->value_count;
    tv_text_printf(out->text, "%s%%%s%d", i ? ", " : before, is_tile ? "tile" : "",
                   is_tile ? id - out->value_count : out->numbers[id]);
    if (with_types)
      tv_text_printf(out->text, ": %s", tv_type_name(out->text->arena, values.items[i]->type));
  }
}

static void print_node(const printer *out, const tv_node *node, int indent) {
  tv_text_printf(out->text, "%*s", indent, "");
  print_values(out, "", node->results, true);
  tv_text_printf(out->text, "%s%s", node->results.count ? " = " : "", tv_ops[node->op].name);
  print_values(out, " ", node->operands, false);
}

// Gives false if the value was there already.
static bool add_known(const printer *out, tv_map *known, const tv_value *value) {
  void **place = tv_map_place(out->text->arena, known, &value->id, sizeof value->id);
  bool is_new = !*place;
  *place = (void *)value;
  return is_new;
}

// Prints the nodes between the fusion's inputs and `value`, in postorder.
static void print_producers(const printer *out, const tv_fusion *fusion, tv_map *known, const tv_value *value,
                            int indent) {
  const tv_node *node = value->node;
  if (!add_known(out, known, value) || !node)
    return;
  for (int i = 0; i < node->results.count; i++)
    add_known(out, known, tv_result(node, i));
  for (int i = tv_updated_operand_count(node); i < node->operands.count; i++)
    print_producers(out, fusion, known, tv_operand(node, i), indent);
  print_node(out, node, indent);
  for (int i = 0; i < fusion->roots.count; i++)
    if (fusion->roots.items[i] == node)
      tv_text_printf(out->text, "  // root");
  tv_text_printf(out->text, "\n");
}

static void print_fusion(const printer *out, const tv_fusion *fusion, int indent) {
  const tv_tiled_fusion *tiled = fusion->tiled;
  tv_values outputs = {0};
  for (int i = 0; i < tv_output_count(fusion); i++)
    TV_PUSH(out->text->arena, &outputs, tv_output(fusion, i));
  tv_text_printf(out->text, "%*s%sfusion", indent, "",
                 tiled                      ? "tiled "
                 : fusion->horizontal.count ? "horizontal "
                                            : "");
  print_values(out, " ", fusion->inputs, false);
  print_values(out, " -> ", outputs, false);
  if (tiled)
    tv_text_printf(out->text, " in %" PRId64 " tiles, %s", tiled->tile_count,
                   tiled->has_separate_launches ? "a kernel for each stage" : "one kernel");
  tv_text_printf(out->text, " {\n");
  for (int i = 0; tiled && i < tiled->stages.count; i++)
    print_fusion(out, tiled->stages.items[i], indent + 2);
  for (int i = 0; i < fusion->horizontal.count; i++)
    print_fusion(out, fusion->horizontal.items[i], indent + 2);
  tv_map known = {0};
  for (int i = 0; i < fusion->inputs.count; i++)
    add_known(out, &known, fusion->inputs.items[i]);
  for (int i = 0; !tiled && !fusion->horizontal.count && i < outputs.count; i++)
    print_producers(out, fusion, &known, outputs.items[i], indent + 2);
  tv_text_printf(out->text, "%*s}\n", indent, "");
}

static void print_block(const printer *out, const tv_fused_block *fused, int indent) {
  tv_text_printf(out->text, "(");
  print_values(out, "", fused->block->parameters, true);
  tv_text_printf(out->text, ") {\n");
  for (int i = 0; i < fused->nodes.count; i++) {
    const tv_schedule_node *item = fused->nodes.items[i];
    if (item->is_kernel) {
      print_fusion(out, &item->fusion, indent + 2);
      continue;
    }
    print_node(out, item->node, indent + 2);
    for (int r = 0; item->regions && r < item->node->regions.count; r++) {
      tv_text_printf(out->text, " ");
      print_block(out, &item->regions[r], indent + 2);
    }
    tv_text_printf(out->text, "\n");
  }
  tv_text_printf(out->text, "%*sreturn", indent + 2, "");
  print_values(out, " ", fused->block->results, false);
  tv_text_printf(out->text, "\n%*s}", indent, "");
}

void tv_print_fusions(tv_text *text, const tv_planning *planning) {
  int *numbers = TV_NEW_ARRAY(text->arena, int, planning->module->value_count);
  tv_print_module_with(&(tv_text){.arena = text->arena}, planning->module,
                       (tv_print_options){.abbreviates = true, .out_numbers = numbers});
  tv_text_printf(text, "fusions ");
  print_block(&(printer){text, numbers, planning->module->value_count}, &planning->fused, 0);
  tv_text_printf(text, "\n");
}
