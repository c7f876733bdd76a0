// A group is the devices that differ only along the named axes, the first of which is major.
#include "compiler/spmd/collectives/mesh_groups.h"

#include "compiler/spmd/annotation.h"

typedef struct {
  tv_annotation_reader reader; // without a table until one is needed
  tv_map id_tables;
} tabulator;

static const tv_attribute *table_for(tabulator *state, const tv_attribute *groups) {
  tv_annotation_reader *reader = &state->reader;
  const tv_module *module = reader->module;
  if (!reader->table)
    reader->table =
        tv_shardings_create(module->types, module->grid->replica_count * module->grid->partition_count);
  tv_peers peers = tv_read_mesh_groups(reader, groups);
  return tv_table_of_peers(reader->table, &state->id_tables, &peers, 1);
}

static void tabulate_in(tabulator *state, const tv_block *block) {
  for (int i = 0; i < block->nodes.count; i++) {
    tv_node *node = block->nodes.items[i];
    const tv_attribute *groups =
        tv_is_collective(node) ? tv_node_attribute(node, TV_ATTR_REPLICA_GROUPS) : NULL;
    if (groups && groups->kind == TV_ATTRIBUTE_DICTIONARY) {
      state->reader.position = node->position;
      tv_node_set(state->reader.module->types->arena, node, TV_ATTR_REPLICA_GROUPS, table_for(state, groups));
    }
    for (int region = 0; region < node->regions.count; region++)
      tabulate_in(state, node->regions.items[region]);
  }
}

void tv_tabulate_mesh_groups(tv_module *module) {
  tabulator state = {.reader.module = module};
  for (int i = 0; i < module->functions.count; i++)
    tabulate_in(&state, module->functions.items[i]->body);
}
