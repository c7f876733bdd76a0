// Collectives may name their groups by the axes of a mesh, in place of a table of ids.
#ifndef TRIVET_COMPILER_SPMD_COLLECTIVES_MESH_GROUPS_H
#define TRIVET_COMPILER_SPMD_COLLECTIVES_MESH_GROUPS_H

#include "compiler/ir/graph.h"

// Puts the table in their place, in a module that has its grid and is yet to be verified.
void tv_tabulate_mesh_groups(tv_module *module);

#endif
