// Converts the attributes that compiler/decompose/foreign_calls.c leaves on an FFI call to the plan's form.
#include "compiler/schedule/foreign_call.h"

#include "compiler/rewrite/rewrite.h"
#include "compiler/schedule/signature.h"

#include <stdlib.h>
#include <string.h>

static tv_foreign_attributes convert_entries(tv_arena *arena, const tv_node *node,
                                             const tv_attributes *entries);

static bool is_plain_number(tv_element element) {
  return (tv_is_integer(element) && tv_elements[element].bits >= 8) || element == TV_F32 || element == TV_F64;
}

static tv_foreign_attribute convert_scalar(tv_arena *arena, tv_element element, uint64_t bits) {
  return (tv_foreign_attribute){.kind = TV_FOREIGN_SCALAR,
                                .element = element,
                                .data = TV_COPY_ARRAY(arena, char, &bits, sizeof bits),
                                .bytes = tv_elements[element].bytes};
}

static tv_foreign_attribute convert_array(tv_arena *arena, const tv_tensor *tensor) {
  tv_foreign_attribute array = {.kind = TV_FOREIGN_ARRAY,
                                .element = tensor->type->element,
                                .data = tensor->data,
                                .bytes = tv_type_bytes(tensor->type)};
  if (tensor->is_splat) {
    int size = tv_elements[array.element].bytes;
    char *data = TV_NEW_ARRAY(arena, char, array.bytes);
    for (int64_t at = 0; at < array.bytes; at += size)
      memcpy(data + at, tensor->data, (size_t)size);
    array.data = data;
  }
  return array;
}

static tv_foreign_attribute convert(tv_arena *arena, const tv_node *node, tv_named_attribute entry) {
  enum { MOST_ELEMENTS = 1 << 24 };
  const tv_attribute *value = entry.value;
  if (value->kind == TV_ATTRIBUTE_INTEGER && (is_plain_number(value->element) || value->element == TV_BOOL))
    return convert_scalar(arena, value->element, tv_encode_integer(value->element, value->integer));
  if (value->kind == TV_ATTRIBUTE_REAL && is_plain_number(value->element))
    return convert_scalar(arena, value->element, tv_encode_real(value->element, value->real));
  if (value->kind == TV_ATTRIBUTE_TENSOR && is_plain_number(value->tensor.type->element) &&
      (!value->tensor.is_splat || value->tensor.type->count <= MOST_ELEMENTS))
    return convert_array(arena, &value->tensor);
  if (value->kind == TV_ATTRIBUTE_STRING)
    return (tv_foreign_attribute){
        .kind = TV_FOREIGN_STRING, .data = value->string.data, .bytes = (int64_t)value->string.length};
  if (value->kind == TV_ATTRIBUTE_DICTIONARY)
    return (tv_foreign_attribute){.kind = TV_FOREIGN_DICTIONARY,
                                  .entries = convert_entries(arena, node, &value->dictionary)};
  tv_refuse_node(arena, node,
                 "Unsupported attribute type for attribute: %s; an FFI call takes booleans, strings, "
                 "dictionaries, and scalars and arrays of integers, f32 and f64",
                 entry.name);
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const tv_foreign_attribute *)a)->name, ((const tv_foreign_attribute *)b)->name);
}

static tv_foreign_attributes convert_entries(tv_arena *arena, const tv_node *node,
                                             const tv_attributes *entries) {
  tv_foreign_attributes converted = {TV_NEW_ARRAY(arena, tv_foreign_attribute, entries->count),
                                     entries->count, entries->count};
  for (int i = 0; i < entries->count; i++) {
    converted.items[i] = convert(arena, node, entries->items[i]);
    converted.items[i].name = entries->items[i].name;
  }
  qsort(converted.items, (size_t)converted.count, sizeof(tv_foreign_attribute), by_name);
  return converted;
}

tv_foreign_call *tv_describe_foreign_call(tv_arena *arena, const tv_node *host_call) {
  const tv_attribute *types = tv_node_attribute(host_call, TV_ATTR_DECLARED_TYPES);
  if (!types)
    return NULL;
  tv_foreign_call *call = TV_NEW(arena, tv_foreign_call);
  call->target = tv_node_string(host_call, TV_ATTR_TARGET);
  call->operand_count = (int)tv_node_integer(host_call, TV_ATTR_DECLARED_OPERAND_COUNT);
  for (int i = 0; i < types->list.count; i++)
    TV_PUSH(arena, &call->arrays, tv_describe_array(types->list.items[i]->type));
  call->attributes = convert_entries(arena, host_call, tv_node_dictionary(host_call, TV_ATTR_CONFIG));
  return call;
}
