// Expands replica groups that are given as mesh axes into a table of ids. On a mesh ["x"=2, "y"=2]:
//
//   replica_groups = {mesh, axes: ["x"]}   =>   replica_groups = [[0, 2], [1, 3]]
#ifndef TRIVET_COMPILER_SPMD_COLLECTIVES_MESH_GROUPS_H
#define TRIVET_COMPILER_SPMD_COLLECTIVES_MESH_GROUPS_H

#include "compiler/ir/graph.h"

// Works in place, on a module that has its grid and is yet to be verified.
void tv_tabulate_mesh_groups(tv_module *module);

#endif
