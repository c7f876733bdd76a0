// The PJRT function table. Every slot first gets a stub that reports its name as unimplemented. Those of
// entries.def then get a wrapper (GATE), which passes the entry a copy of the host's struct, zero-extended to
// our version's size. So no entry can touch a field that the host lacks, and fields that we lack stay as they
// are.
#include "plugin/plugin.h"

#include <string.h>

#define PJRT_FUNCTION(name)                                                                                  \
  static PJRT_Error *refuse_##name(name##_Args *args) {                                                      \
    (void)args;                                                                                              \
    return tv_wrap_status(tv_error(TV_UNIMPLEMENTED, "Trivet does not implement %s", #name));                \
  }
#include "pjrt_c_api/functions.def"
#undef PJRT_FUNCTION

// Fills the zeroed `whole` from the host's struct, and tells how much of it the two share.
static tv_status *copy_arguments(const char *name, const void *args, size_t required_size, void *whole,
                                 size_t whole_size, size_t *out_shared_size) {
  if (!args)
    return tv_error(TV_INVALID_ARGUMENT, "%s was given NULL instead of its arguments", name);
  size_t host_size = *(const size_t *)args;
  if (host_size < required_size)
    return tv_error(TV_INVALID_ARGUMENT,
                    "%s needs a struct_size of at least %zu, not %zu; set it to the size of %s_Args", name,
                    required_size, host_size, name);
  *out_shared_size = host_size < whole_size ? host_size : whole_size;
  memcpy(whole, args, *out_shared_size);
  return NULL;
}

static tv_status *check_handle(const char *name, const char *field, const void *handle) {
  return handle ? NULL : tv_error(TV_INVALID_ARGUMENT, "%s needs `%s`, which is NULL", name, field);
}

#define GATE(name, last_field, check)                                                                        \
  static PJRT_Error *gate_##name(name##_Args *args) {                                                        \
    name##_Args whole = {0};                                                                                 \
    size_t shared_size = 0;                                                                                  \
    size_t required_size = PJRT_STRUCT_SIZE(name##_Args, last_field);                                        \
    tv_status *status = copy_arguments(#name, args, required_size, &whole, sizeof whole, &shared_size);      \
    if (!status)                                                                                             \
      status = (check);                                                                                      \
    if (!status && !tv_answer_in_forked_child(#name, &whole, &status))                                       \
      status = tv_##name(&whole);                                                                            \
    if (status)                                                                                              \
      return tv_wrap_status(status);                                                                         \
    memcpy(args, &whole, shared_size);                                                                       \
    return NULL;                                                                                             \
  }
#define TV_FUNCTION(table, name, last_field) GATE(name, last_field, NULL)
#define TV_METHOD(table, name, handle, last_field)                                                           \
  GATE(name, last_field, check_handle(#name, #handle, whole.handle))
#include "plugin/entries.def"
#undef TV_METHOD
#undef TV_FUNCTION

static PJRT_Api api;
static PJRT_Layouts_Extension layouts;
static PJRT_FFI_Extension ffi;
static PJRT_Profiler_Extension profiler = {.profiler_api = &tv_profiler_api};
static PJRT_Gpu_Custom_Call custom_call;
static PJRT_Shardings_Extension shardings;
static PJRT_Trivet_Extension trivet;

static void add_extension(PJRT_Extension_Base *extension, size_t size, PJRT_Extension_Type type) {
  *extension = (PJRT_Extension_Base){size, type, api.extension_start};
  api.extension_start = extension;
}

static void fill_tables(void) {
  api.struct_size = sizeof api;
  api.pjrt_api_version = (PJRT_Api_Version){sizeof(PJRT_Api_Version), NULL, PJRT_API_MAJOR, PJRT_API_MINOR};
  add_extension(&trivet.base, sizeof trivet, PJRT_Extension_Type_Trivet);
  add_extension(&custom_call.base, sizeof custom_call, PJRT_Extension_Type_Gpu_Custom_Call);
  add_extension(&profiler.base, sizeof profiler, PJRT_Extension_Type_Profiler);
  add_extension(&ffi.base, sizeof ffi, PJRT_Extension_Type_FFI);
  add_extension(&shardings.base, sizeof shardings, PJRT_Extension_Type_Shardings);
  add_extension(&layouts.base, sizeof layouts, PJRT_Extension_Type_Layouts);

  api.PJRT_Error_Destroy = tv_PJRT_Error_Destroy;
  api.PJRT_Error_Message = tv_PJRT_Error_Message;
#define PJRT_FUNCTION(name) api.name = refuse_##name;
#include "pjrt_c_api/functions.def"
#undef PJRT_FUNCTION

#define TV_FUNCTION(table, name, last_field) table.name = gate_##name;
#define TV_METHOD(table, name, handle, last_field) TV_FUNCTION(table, name, last_field)
#include "plugin/entries.def"
#undef TV_METHOD
#undef TV_FUNCTION
}

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_tables);
  return &api;
}

// The environment starts with the first client, since hosts initialise plugins that they never use.
tv_status *tv_PJRT_Plugin_Initialize(PJRT_Plugin_Initialize_Args *args) {
  (void)args;
  return NULL;
}

// The host converts its programs to the version named here, so that its later additions never reach us.
tv_status *tv_PJRT_Plugin_Attributes(PJRT_Plugin_Attributes_Args *args) {
  static const char name[] = "stablehlo_current_version";
  static const int64_t version[] = {1, 27, 0};
  static const PJRT_NamedValue attribute = {.struct_size = sizeof attribute,
                                            .name = name,
                                            .name_size = sizeof name - 1,
                                            .type = PJRT_NamedValue_kInt64List,
                                            .int64_array_value = version,
                                            .value_size = TV_COUNT_OF(version)};
  args->attributes = &attribute;
  args->num_attributes = 1;
  return NULL;
}
