// Chooses the order in which each value's axes are stored.
#ifndef TRIVET_COMPILER_OPTIMIZE_LAYOUT_CHOOSE_ORDERS_H
#define TRIVET_COMPILER_OPTIMIZE_LAYOUT_CHOOSE_ORDERS_H

#include "base/target.h"
#include "compiler/rewrite/graph_builder.h"

// By value id, with NULL for row-major; or NULL if no op has a wish. Any choice is correct, since transposes
// are added where orders disagree.
const tv_dims **tv_choose_orders(const tv_module *module, const tv_target *target);

#endif
