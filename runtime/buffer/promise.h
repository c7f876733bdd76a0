// A buffer whose contents, or whose failure, the host supplies later. The promise is its first writer, so
// work on the buffer can be submitted at once, and waits. Any thread may call these functions.
#ifndef TRIVET_RUNTIME_BUFFER_PROMISE_H
#define TRIVET_RUNTIME_BUFFER_PROMISE_H

#include "runtime/buffer/buffer.h"

typedef struct tv_promise tv_promise;

// The caller resolves the promise once, and destroys its buffer, in either order.
TV_MUST_USE tv_status *tv_promise_create(tv_memory *memory, const tv_shape *shape, tv_promise **out_promise);
// A gate is a promise without data, used as a control dependency: an operation that has its buffer as an
// input waits for it, and fails with it. The caller only resolves it.
TV_MUST_USE tv_status *tv_gate_create(tv_memory *memory, tv_promise **out_gate);
// It has no memory until the promise's owner allocates some.
tv_buffer *tv_promised_buffer(const tv_promise *promise);

// Consumes the promise and the status.
void tv_promise_resolve(tv_promise *promise, tv_status *status);
// Resolves it with a copy of `source`, once that is ready; or with the error, which is returned too.
TV_MUST_USE tv_status *tv_promise_resolve_with_copy(tv_promise *promise, tv_buffer *source);

#endif
