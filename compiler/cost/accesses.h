// How GPUs serve the accesses of adjacent work-items. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_ACCESSES_H
#define TRIVET_COMPILER_COST_ACCESSES_H

#include "program/kernel/address_trace.h" // TV_SECTOR_BYTES

// Rounding: all but the last, since they shape row groups. Bench: matrix_vector_bf16 on a GPU.
enum {
  TV_ITEM_ACCESS_BYTES = 16,     // the widest load or store of one work-item
  TV_WHOLE_LINE_BYTES = 128,     // adjacent work-items gain nothing from covering more
  TV_MOST_COALESCED_ITEMS = 32,  // whose accesses are served together
  TV_NEIGHBOURING_ROWS = 16,     // that adjacent work-items take where their width is unknown
  TV_LOCAL_BANK_ROW_BYTES = 128, // one word of each bank of local memory
};

#endif
