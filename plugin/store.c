// Adapts the host's key-value callbacks to the store of the topology exchange, and holds the entries for
// multi-process jobs.
#include "plugin/plugin.h"

#include <string.h>

static tv_status *put(const tv_store *store, const char *key, const char *value) {
  const PJRT_Client_Create_Args *host = ((const tv_host_store *)store)->args;
  PJRT_CallbackError error_maker = tv_make_callback_error;
  PJRT_KeyValuePutCallback_Args args = {.struct_size = sizeof args,
                                        .key = key,
                                        .key_size = strlen(key),
                                        .value = value,
                                        .value_size = strlen(value),
                                        .callback_error = &error_maker,
                                        .user_arg = host->kv_put_user_arg};
  return tv_unwrap_error(host->kv_put_callback(&args));
}

typedef struct {
  const PJRT_KeyValueGetCallback_Args *answer;
  tv_text *value;
} fetched_value;

static tv_status *keep_value(void *context) {
  const fetched_value *fetched = context;
  if (fetched->answer->value)
    tv_text_append(fetched->value, fetched->answer->value, fetched->answer->value_size);
  return NULL;
}

static tv_status *get(const tv_store *store, const char *key, int milliseconds, tv_text *value) {
  const PJRT_Client_Create_Args *host = ((const tv_host_store *)store)->args;
  PJRT_CallbackError error_maker = tv_make_callback_error;
  PJRT_KeyValueGetCallback_Args args = {.struct_size = sizeof args,
                                        .key = key,
                                        .key_size = strlen(key),
                                        .timeout_in_ms = milliseconds,
                                        .callback_error = &error_maker,
                                        .user_arg = host->kv_get_user_arg};
  TV_TRY(tv_unwrap_error(host->kv_get_callback(&args)));
  tv_status *status = tv_arena_run(value->arena, keep_value, &(fetched_value){&args, value});
  if (args.value_deleter_callback)
    args.value_deleter_callback(args.value);
  return status;
}

const tv_store *tv_store_of(const PJRT_Client_Create_Args *args, tv_host_store *room) {
  *room = (tv_host_store){{put, get}, args};
  return args->kv_put_callback && args->kv_get_callback ? &room->base : NULL;
}

tv_status *tv_PJRT_Trivet_Job_Barrier(PJRT_Trivet_Job_Barrier_Args *args) {
  (void)args;
  return tv_job_barrier();
}

tv_status *tv_PJRT_Trivet_Job_Check(PJRT_Trivet_Job_Check_Args *args) {
  args->uses_mpi = tv_job_uses_mpi();
  return tv_job_failure();
}
