// A call site: one FFI call of a loaded program, linked to its handlers. Any number of threads may call one
// site at once.
#ifndef TRIVET_FFI_SITE_H
#define TRIVET_FFI_SITE_H

#include "ffi/services.h"
#include "program/plan/plan.h"

typedef struct tv_ffi_site tv_ffi_site;

// Finds the target, checks its version and runs its stage "instantiate". `call` must outlive the site, which
// the caller destroys.
TV_MUST_USE tv_status *tv_ffi_site_create(const tv_foreign_call *call, tv_ffi_run run,
                                          tv_ffi_site **out_site);
void tv_ffi_site_destroy(tv_ffi_site *site); // takes NULL too

// Runs the other stages, and waits for their futures. `data` has the address of each array that is not empty.
TV_MUST_USE tv_status *tv_ffi_site_call(const tv_ffi_site *site, tv_ffi_run run, void *const *data);

#endif
