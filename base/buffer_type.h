// PJRT's names for our element types.
#ifndef TRIVET_BASE_BUFFER_TYPE_H
#define TRIVET_BASE_BUFFER_TYPE_H

#include "base/element.h"
#include "base/status.h"
#include "pjrt_c_api/buffer.h"

// A tuple gives PJRT_Buffer_Type_INVALID.
PJRT_Buffer_Type tv_buffer_type_of(tv_element element);
TV_MUST_USE tv_status *tv_element_of(PJRT_Buffer_Type type, tv_element *out_element);
// The number that XLA's messages and its FFI give the type; 0 if they have none.
int tv_xla_type_of(tv_element element);

#endif
