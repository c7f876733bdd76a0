// Thresholds of the passes that keep updates in place. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_UPDATES_H
#define TRIVET_COMPILER_COST_UPDATES_H

// Rounding: the first two, since updates that are added to an array one by one are not summed first.
// Bench: gradient_of_masked_updates.
enum {
  TV_UPDATE_WINDOW_ELEMENTS = 8, // finding a window costs as much as so many elements of a vectorized pass
  TV_UPDATE_COST_RATIO = 4,      // updates replace a pass over an array that is so many times their cost
  TV_MIN_TIED_BYTES = 128,       // a smaller array is as quickly copied, and may stay in registers
  TV_MIN_UNDONE_BYTES = 4 << 10, // a smaller array is copied in less time than an undo's launches take
};

#endif
