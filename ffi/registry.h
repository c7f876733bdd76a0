// The handlers and types that users have registered, which last as long as the process. Any thread may call.
#ifndef TRIVET_FFI_REGISTRY_H
#define TRIVET_FFI_REGISTRY_H

#include "ffi/abi.h"

#include <stdbool.h>

// Only the stage "execute" is required.
typedef struct {
  XLA_FFI_Handler *stages[XLA_FFI_Stage_COUNT];
} tv_ffi_handlers;

typedef void tv_ffi_deleter(void *object);

// Replaces an earlier target of that name, for programs that are compiled from now on.
TV_MUST_USE tv_status *tv_ffi_register_target(XLA_FFI_ByteSpan name, tv_ffi_handlers handlers);
bool tv_ffi_find_target(const char *name, tv_ffi_handlers *out_handlers);

// An id of 0 is replaced by the type's own. `deleter` may be NULL.
TV_MUST_USE tv_status *tv_ffi_register_type(XLA_FFI_ByteSpan name, int64_t *id, tv_ffi_deleter *deleter);
bool tv_ffi_find_type(int64_t id, tv_ffi_deleter **out_deleter);

#endif
