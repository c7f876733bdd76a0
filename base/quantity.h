// Numbers with units, as people type them: "1.5G", "2 GB", "1e9", "0,5 min". Any thread may call this.
#ifndef TRIVET_BASE_QUANTITY_H
#define TRIVET_BASE_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  TV_QUANTITY_COUNT,        // a whole number with no unit
  TV_QUANTITY_BYTES,        // K, M, G and T are powers of 1,024
  TV_QUANTITY_MILLISECONDS, // seconds where the text has no unit
} tv_quantity;

// The text is in lower case, with no space around it. Returns false for a negative number, for one that does
// not fit, and for "1,500", whose comma may set off either thousands or a fraction. Fractions are rounded up.
bool tv_parse_quantity(const char *text, tv_quantity quantity, int64_t *out_value);

#endif
