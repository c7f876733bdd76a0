// The few fields that matter of PJRT's compile options, which travel as protobuf.
#ifndef TRIVET_PLUGIN_COMPILE_OPTIONS_H
#define TRIVET_PLUGIN_COMPILE_OPTIONS_H

#include "base/text.h"
#include "device/transport.h"

typedef struct {
  tv_grid grid;
  tv_assignment assignment; // no id is there twice, but one may be no device's
  bool names_devices;       // otherwise the ids count from 0
  tv_arena arena;
} tv_compile_options;

// Takes a CompileOptionsProto. An empty one means one replica and one partition. The caller clears the
// result's arena, after a failure too.
TV_MUST_USE tv_status *tv_compile_options_read(const void *bytes, size_t size,
                                               tv_compile_options *out_options);
// As a DeviceAssignmentProto.
void tv_append_assignment(tv_text *message, const tv_assignment *assignment);

#endif
