// Two lists under one mutex. They are searched when a program is loaded, never when it runs.
#include "ffi/registry.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct entry {
  struct entry *next;
  tv_ffi_handlers handlers; // of a target
  int64_t id;               // of a type, as is the deleter
  tv_ffi_deleter *deleter;
  size_t name_size;
  char name[];
} entry;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static entry *targets, *types;
// A type keeps its id when it is registered with XLA too, which counts from 1.
static int64_t next_type_id = INT64_C(1) << 40;

static entry *find_name(entry *list, XLA_FFI_ByteSpan name) {
  while (list && (list->name_size != name.len || memcmp(list->name, name.ptr, name.len) != 0))
    list = list->next;
  return list;
}

static entry *find_id(int64_t id) {
  entry *type = types;
  while (type && type->id != id)
    type = type->next;
  return type;
}

// NULL if there is no memory.
static entry *find_or_add(entry **list, XLA_FFI_ByteSpan name) {
  entry *found = find_name(*list, name);
  if (found || !(found = calloc(1, sizeof *found + name.len + 1)))
    return found;
  found->next = *list;
  found->name_size = name.len;
  memcpy(found->name, name.ptr, name.len);
  return *list = found;
}

static tv_status *check_name(XLA_FFI_ByteSpan name) {
  enum { LONGEST_NAME = 4096 };
  if (!name.ptr || name.len == 0 || name.len > LONGEST_NAME)
    return tv_error(TV_INVALID_ARGUMENT, "an FFI target or type needs a name of 1 to %d bytes", LONGEST_NAME);
  return NULL;
}

tv_status *tv_ffi_register_target(XLA_FFI_ByteSpan name, tv_ffi_handlers handlers) {
  TV_TRY(check_name(name));
  if (!handlers.stages[XLA_FFI_Stage_EXECUTE])
    return tv_error(TV_INVALID_ARGUMENT, "the FFI target \"%.*s\" needs a handler for the stage execute",
                    (int)name.len, name.ptr);
  pthread_mutex_lock(&mutex);
  entry *target = find_or_add(&targets, name);
  if (target)
    target->handlers = handlers;
  pthread_mutex_unlock(&mutex);
  return target ? NULL : tv_out_of_memory();
}

// The handler of dce_sink, a target that XLA has built in. A call keeps its operand from being dead code.
static tv_status *discard_operands(XLA_FFI_CallFrame *frame) {
  const XLA_FFI_Extension *question = frame->extension_start;
  if (question && question->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Api_Version *version = &((const XLA_FFI_Metadata_Extension *)question)->metadata->api_version;
    version->major_version = XLA_FFI_API_MAJOR;
    version->minor_version = XLA_FFI_API_MINOR;
  }
  return frame->rets.size ? tv_error(TV_INVALID_ARGUMENT, "it gives no results") : NULL;
}

bool tv_ffi_find_target(const char *name, tv_ffi_handlers *out_handlers) {
  if (strcmp(name, "dce_sink") == 0) {
    *out_handlers = (tv_ffi_handlers){.stages[XLA_FFI_Stage_EXECUTE] = discard_operands};
    return true;
  }
  pthread_mutex_lock(&mutex);
  const entry *target = find_name(targets, (XLA_FFI_ByteSpan){name, strlen(name)});
  if (target)
    *out_handlers = target->handlers;
  pthread_mutex_unlock(&mutex);
  return target;
}

static tv_status *register_type_locked(XLA_FFI_ByteSpan name, int64_t *id, tv_ffi_deleter *deleter) {
  const entry *namesake = find_name(types, name), *owner = find_id(*id);
  const entry *rival = owner ? owner : namesake;
  if (*id && owner != namesake)
    return tv_error(TV_ALREADY_EXISTS,
                    "the FFI type \"%.*s\" cannot have the id %" PRId64 ", since \"%s\" has the id %" PRId64
                    "; give each type one name",
                    (int)name.len, name.ptr, *id, rival->name, rival->id);
  entry *type = find_or_add(&types, name);
  if (!type)
    return tv_out_of_memory();
  if (!type->id)
    type->id = *id ? *id : next_type_id++;
  type->deleter = deleter;
  *id = type->id;
  return NULL;
}

tv_status *tv_ffi_register_type(XLA_FFI_ByteSpan name, int64_t *id, tv_ffi_deleter *deleter) {
  TV_TRY(check_name(name));
  pthread_mutex_lock(&mutex);
  tv_status *status = register_type_locked(name, id, deleter);
  pthread_mutex_unlock(&mutex);
  return status;
}

bool tv_ffi_find_type(int64_t id, tv_ffi_deleter **out_deleter) {
  pthread_mutex_lock(&mutex);
  const entry *type = find_id(id);
  if (type)
    *out_deleter = type->deleter;
  pthread_mutex_unlock(&mutex);
  return type;
}
