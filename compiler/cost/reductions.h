// Thresholds of reductions and scans. Each model's table splits the long ones. See model.h for the
// conventions.
#ifndef TRIVET_COMPILER_COST_REDUCTIONS_H
#define TRIVET_COMPILER_COST_REDUCTIONS_H

// Reductions. Rounding: all. Bench: layer_norm_odd, lennard_jones_forces.
enum {
  TV_MAX_SHORT_ROW_VECTORS = 16,     // rows up to this share one sum across lanes, which would dominate each
  TV_MIN_SHORT_ROWS_ELEMENTS = 1024, // fewer do not repay the longer code
  TV_MAX_ORDERED_SUM_TERMS = 7,      // of each result, where there are fewer elements than that; as in NumPy
  TV_MAX_UNROLLED_ROW_INSTS = 24,    // of one row; bounds code size
  TV_MAX_REMAINDER_ROW_INSTS = 200,  // the body is copied for the rows that are left over
  TV_ARGMINMAX_INSTS = 10,           // to join two accumulators of an argmin, argmax or unknown body
  TV_MIN_REDUCED_ELEMENTS_PER_ITEM = 4, // fewer do not repay a work-item's part in the tree
  TV_MAX_MEMORY_BOUND_ITEM_INSTS = 64,  // for each element; a costlier body gains nothing from wider loads
  TV_MAX_UNROLLED_ITEM_STEPS = 9,       // whose loads are in flight together; enough for a window of 3 by 3
};

// Scans. Rounding: the first three. Bench: running_sums.
enum {
  TV_MIN_SCAN_PARTS = 4,                // fewer do not repay the second pass
  TV_MIN_VECTOR_SCAN_ELEMENTS = 8,      // a shorter line does not fill a vector
  TV_MIN_VECTOR_SCAN_LINES = 4,         // with so many, a general body is vectorized across lines instead
  TV_SCAN_PREFETCH_ROWS = 8,            // ahead, at strides that the hardware does not follow
  TV_GROUP_SCAN_CYCLES_PER_ELEMENT = 8, // for the kernel's estimate of its work
};

// Splitting long reductions. Rounding. Bench: label_loss.
enum { TV_MIN_REDUCTION_PARTS = 4 }; // fewer do not repay the second kernel

// Reducing windows along one axis at a time. Rounding: both. Bench: resnet_gradient.
enum {
  TV_MIN_SEPARATED_WINDOW_TERMS = 1 << 17, // in all windows; fewer do not repay a kernel
  TV_MIN_SEPARATED_WINDOW_GAIN = 2,        // in terms; less does not repay storing the partial results
};

#endif
