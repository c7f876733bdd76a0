// How wide a vector each work-item of a GPU takes. A wide access keeps more bytes in flight than a narrow
// one, and shares its index arithmetic.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_ITEM_LANES_H
#define TRIVET_COMPILER_CODEGEN_GPU_ITEM_LANES_H

#include "base/integers.h"
#include "compiler/codegen/common/domain.h"
#include "compiler/cost/accesses.h"

// The most lanes along a refined axis with which every access is one aligned instruction.
static inline int tv_item_lanes(const tv_target *target, const tv_axis *axis) {
  if (!axis->contiguous_accesses || axis->scattered_accesses || axis->shuffles || axis->borders.count)
    return 1;
  int64_t widest = tv_min(8 * TV_ITEM_ACCESS_BYTES / axis->widest_bits, target->hardware.max_lanes);
  return (int)tv_gcd(tv_gcd(axis->size, axis->alignment), widest);
}

#endif
