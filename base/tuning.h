// The choices that only a trial on the device can decide, as text and in the file that `trivet tune` leaves.
#ifndef TRIVET_BASE_TUNING_H
#define TRIVET_BASE_TUNING_H

#include "base/status.h"
#include "base/target.h"

// In an option, as the tile's rows: what the device's file says.
enum { TV_AS_TUNED = -1 };

typedef struct {
  char text[48];
} tv_tuning_text;

// "auto", "default", or the tile's six numbers in order, as "128x64/8x4/16/1".
bool tv_parse_matmul_tile(const char *text, tv_matmul_tile *out_tile);
tv_tuning_text tv_format_matmul_tile(tv_matmul_tile tile);

// Gives the defaults if the file is missing, damaged or of another version. Fails only for lack of memory.
TV_MUST_USE tv_status *tv_tuning_read(const char *path, tv_tuning *out_tuning);
// `device` is a note for people.
TV_MUST_USE tv_status *tv_tuning_write(const char *path, const char *device, tv_tuning tuning);

#endif
