// The attributes are put in the handlers' form once. Only the buffers are made for each call.
#include "ffi/site.h"

#include "base/buffer_type.h"

#include <stdlib.h>
#include <string.h>

enum { OLDEST_MINOR = 1, OLDEST_MINOR_WITH_STATE = 3 };

struct tv_ffi_site {
  const tv_foreign_call *call;
  tv_ffi_handlers handlers;
  XLA_FFI_Attrs attributes;
  int *buffer_kinds; // long enough for the arguments and for the results
  tv_ffi_object state;
  tv_arena arena;
};

static XLA_FFI_Attrs convert_attributes(tv_arena *arena, const tv_foreign_attributes *attributes);

static void *convert_value(tv_arena *arena, const tv_foreign_attribute *from, XLA_FFI_AttrType *out_type) {
  int dtype = tv_xla_type_of(from->element);
  size_t size = (size_t)from->bytes;
  switch (from->kind) {
  case TV_FOREIGN_SCALAR:
    *out_type = XLA_FFI_AttrType_SCALAR;
    return TV_COPY_ARRAY(arena, XLA_FFI_Scalar, (&(XLA_FFI_Scalar){dtype, from->data}), 1);
  case TV_FOREIGN_ARRAY:
    *out_type = XLA_FFI_AttrType_ARRAY;
    size /= (size_t)tv_elements[from->element].bytes;
    return TV_COPY_ARRAY(arena, XLA_FFI_Array, (&(XLA_FFI_Array){dtype, size, from->data}), 1);
  case TV_FOREIGN_STRING:
    *out_type = XLA_FFI_AttrType_STRING;
    return TV_COPY_ARRAY(arena, XLA_FFI_ByteSpan,
                         (&(XLA_FFI_ByteSpan){tv_arena_string(arena, from->data, size), size}), 1);
  default:
    *out_type = XLA_FFI_AttrType_DICTIONARY;
    XLA_FFI_Attrs nested = convert_attributes(arena, &from->entries);
    return TV_COPY_ARRAY(arena, XLA_FFI_Attrs, &nested, 1);
  }
}

static XLA_FFI_Attrs convert_attributes(tv_arena *arena, const tv_foreign_attributes *attributes) {
  int count = attributes->count;
  XLA_FFI_Attrs converted = {.struct_size = sizeof converted,
                             .size = count,
                             .types = TV_NEW_ARRAY(arena, XLA_FFI_AttrType, count),
                             .names = TV_NEW_ARRAY(arena, XLA_FFI_ByteSpan *, count),
                             .attrs = TV_NEW_ARRAY(arena, void *, count)};
  for (int i = 0; i < count; i++) {
    const tv_foreign_attribute *attribute = &attributes->items[i];
    converted.names[i] = TV_NEW(arena, XLA_FFI_ByteSpan);
    *converted.names[i] = (XLA_FFI_ByteSpan){attribute->name, strlen(attribute->name)};
    converted.attrs[i] = convert_value(arena, attribute, &converted.types[i]);
  }
  return converted;
}

static tv_status *convert_call(void *context) {
  tv_ffi_site *site = context;
  site->attributes = convert_attributes(&site->arena, &site->call->attributes);
  site->buffer_kinds = TV_NEW_ARRAY(&site->arena, int, site->call->arrays.count);
  for (int i = 0; i < site->call->arrays.count; i++)
    site->buffer_kinds[i] = XLA_FFI_ArgType_BUFFER;
  return NULL;
}

static XLA_FFI_CallFrame empty_frame(XLA_FFI_Stage stage) {
  return (XLA_FFI_CallFrame){.struct_size = offsetof(XLA_FFI_CallFrame, future),
                             .api = &tv_ffi_api,
                             .stage = stage,
                             .args.struct_size = sizeof(XLA_FFI_Buffers),
                             .rets.struct_size = sizeof(XLA_FFI_Buffers),
                             .attrs.struct_size = sizeof(XLA_FFI_Attrs)};
}

static tv_status *check_version(XLA_FFI_Handler *handler, XLA_FFI_Stage stage) {
  XLA_FFI_Metadata metadata = {.struct_size = sizeof metadata};
  XLA_FFI_Metadata_Extension question = {{sizeof question, XLA_FFI_Extension_Metadata, NULL}, &metadata};
  XLA_FFI_CallFrame frame = empty_frame(stage);
  frame.extension_start = &question.base;
  TV_TRY(handler(&frame));
  int major = metadata.api_version.major_version, minor = metadata.api_version.minor_version;
  int oldest = stage == XLA_FFI_Stage_EXECUTE ? OLDEST_MINOR : OLDEST_MINOR_WITH_STATE;
  // A later minor version only appends entries, and its handlers check the table's size before they use one.
  if (major != XLA_FFI_API_MAJOR || minor < oldest)
    return tv_error(TV_FAILED_PRECONDITION,
                    "the handler was built for version %d.%d of XLA's FFI, and Trivet serves %d.%d and its "
                    "later minor versions; build it with the headers of JAX 0.10 to 0.12, or upgrade Trivet",
                    major, minor, XLA_FFI_API_MAJOR, oldest);
  return NULL;
}

// `buffers` has one for each array, or is NULL.
static tv_status *run_stage(const tv_ffi_site *site, XLA_FFI_Stage stage, XLA_FFI_Context *context,
                            XLA_FFI_Buffer **buffers) {
  if (!site->handlers.stages[stage])
    return NULL;
  XLA_FFI_CallFrame frame = empty_frame(stage);
  frame.ctx = context;
  frame.attrs = site->attributes;
  if (buffers) {
    frame.args.types = frame.rets.types = site->buffer_kinds;
    frame.args.size = site->call->operand_count;
    frame.args.buffers = buffers;
    frame.rets.size = site->call->arrays.count - frame.args.size;
    frame.rets.buffers = buffers + frame.args.size;
  }
  context->stage = stage;
  tv_status *status = site->handlers.stages[stage](&frame);
  if (frame.future) {
    status = tv_status_first(status, tv_status_clone(tv_event_wait(frame.future)));
    tv_event_release(frame.future);
  }
  return status;
}

static tv_status *instantiate(tv_ffi_site *site, tv_ffi_run run) {
  for (int stage = 0; stage < XLA_FFI_Stage_COUNT; stage++)
    if (site->handlers.stages[stage])
      TV_TRY(check_version(site->handlers.stages[stage], (XLA_FFI_Stage)stage));
  TV_TRY(tv_arena_run(&site->arena, convert_call, site));
  XLA_FFI_Context context = {.run = run};
  tv_status *status = run_stage(site, XLA_FFI_Stage_INSTANTIATE, &context, NULL);
  site->state = context.states[XLA_FFI_Stage_INSTANTIATE];
  return status;
}

static tv_status *name_target(const tv_foreign_call *call, tv_status *status) {
  return tv_status_annotate(status, "FFI target \"%s\"", call->target);
}

tv_status *tv_ffi_site_create(const tv_foreign_call *call, tv_ffi_run run, tv_ffi_site **out_site) {
  tv_ffi_handlers handlers;
  if (!tv_ffi_find_target(call->target, &handlers))
    return tv_error(
        TV_NOT_FOUND,
        "No FFI handler registered for %s; register one with jax.ffi.register_ffi_target, for the "
        "platform \"trivet\" or \"cpu\"",
        call->target);
  tv_ffi_site *site = calloc(1, sizeof *site);
  if (!site)
    return tv_out_of_memory();
  site->call = call;
  site->handlers = handlers;
  tv_status *status = instantiate(site, run);
  if (status)
    tv_ffi_site_destroy(site);
  else
    *out_site = site;
  return name_target(call, status);
}

void tv_ffi_site_destroy(tv_ffi_site *site) {
  if (!site)
    return;
  tv_ffi_object_delete(&site->state);
  tv_arena_clear(&site->arena);
  free(site);
}

tv_status *tv_ffi_site_call(const tv_ffi_site *site, tv_ffi_run run, void *const *data) {
  size_t count = (size_t)site->call->arrays.count;
  XLA_FFI_Buffer *buffers = malloc((count + 1) * (sizeof(XLA_FFI_Buffer) + sizeof(XLA_FFI_Buffer *)));
  if (!buffers)
    return tv_out_of_memory();
  XLA_FFI_Buffer **pointers = (XLA_FFI_Buffer **)(buffers + count);
  for (size_t i = 0; i < count; i++) {
    const tv_plan_array *array = &site->call->arrays.items[i];
    buffers[i] = (XLA_FFI_Buffer){sizeof(XLA_FFI_Buffer),        NULL,        tv_xla_type_of(array->element),
                                  array->bytes ? *data++ : NULL, array->rank, array->dims};
    pointers[i] = &buffers[i];
  }
  XLA_FFI_Context context = {.run = run, .states[XLA_FFI_Stage_INSTANTIATE] = site->state};
  tv_status *status = NULL;
  for (int stage = XLA_FFI_Stage_PREPARE; !status && stage < XLA_FFI_Stage_COUNT; stage++)
    status = run_stage(site, (XLA_FFI_Stage)stage, &context, pointers);
  for (int stage = XLA_FFI_Stage_EXECUTE; stage > XLA_FFI_Stage_INSTANTIATE; stage--)
    tv_ffi_object_delete(&context.states[stage]);
  free(buffers);
  return name_target(site->call, status);
}
