// Dense linear algebra on the host: the routines "lapack.*" that a plan may call.
#ifndef TRIVET_LAPACK_LAPACK_H
#define TRIVET_LAPACK_LAPACK_H

#include "base/os/thread_pool.h"
#include "program/plan/plan.h"

// The call's parameters are the size of the batch; the element, rows and columns of each array's matrices;
// and the routine's flags. `data` has the address of each of the call's arrays, NULL for an empty one. `pool`
// may be NULL. Any thread may call this.
TV_MUST_USE tv_status *tv_lapack_run(tv_thread_pool *pool, const tv_host_call *call, void *const *data);

#endif
