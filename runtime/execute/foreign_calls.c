// Handlers are code for the CPU, so no other device calls them.
#include "runtime/execute/foreign_calls.h"

#include "ffi/site.h"
#include "runtime/environment.h"

typedef tv_status *call_visitor(tv_foreign_call *call, const tv_client_device *device);

static tv_status *visit_calls(const tv_steps *steps, call_visitor *visit, const tv_client_device *device) {
  for (int i = 0; i < steps->count; i++) {
    const tv_step *step = &steps->items[i];
    tv_status *status = step->call && step->call->foreign ? visit(step->call->foreign, device) : NULL;
    status = tv_status_annotate(status, "stablehlo.custom_call");
    if (status && step->position.file)
      return tv_status_annotate(status, "%s:%d:%d", step->position.file, step->position.line,
                                step->position.column);
    TV_TRY(status);
    for (int body = 0; body < step->bodies.count; body++)
      TV_TRY(visit_calls(&step->bodies.items[body], visit, device));
  }
  return NULL;
}

static tv_status *link_call(tv_foreign_call *call, const tv_client_device *device) {
  if (!device->backend->is_host_memory)
    return tv_error(
        TV_UNIMPLEMENTED,
        "the FFI target \"%s\" cannot run on the OpenCL device %s, since handlers are code for the "
        "CPU; put the call on a cpu device, or use jax.pure_callback",
        call->target, device->backend->name);
  tv_ffi_run run = {.device_ordinal = device->id, .thread_count = tv_thread_pool_size(tv_environment_pool())};
  return tv_ffi_site_create(call, run, &call->site);
}

tv_status *tv_link_foreign_calls(const tv_plan *plan, const tv_client_device *device) {
  return visit_calls(&plan->steps, link_call, device);
}

static tv_status *unlink_call(tv_foreign_call *call, const tv_client_device *device) {
  (void)device;
  tv_ffi_site_destroy(call->site);
  call->site = NULL;
  return NULL;
}

void tv_unlink_foreign_calls(const tv_plan *plan) {
  tv_status_free(visit_calls(&plan->steps, unlink_call, NULL));
}

tv_status *tv_run_foreign_call(const tv_frame *frame, const tv_host_call *call, void *const *data) {
  tv_ffi_run run = {.run_id = frame->run_id,
                    .device_ordinal = frame->device_id,
                    .participant_id = frame->participant_id,
                    .replica_count = frame->placement->assignment.replica_count,
                    .partition_count = frame->placement->assignment.partition_count,
                    .thread_count = tv_thread_pool_size(tv_environment_pool()),
                    .user_data = frame->user_data};
  return tv_ffi_site_call(call->foreign->site, run, data);
}
