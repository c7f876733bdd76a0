#include "compiler/ir/attribute.h"

#include <string.h>

static const tv_attribute *keep(tv_arena *arena, tv_attribute attribute) {
  return TV_COPY_ARRAY(arena, tv_attribute, &attribute, 1);
}

const tv_attribute *tv_integer_attribute(tv_arena *arena, int64_t value) {
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_INTEGER, .element = TV_I64, .integer = value});
}

const tv_attribute *tv_integers_attribute(tv_arena *arena, const int64_t *items, int count) {
  tv_integers copy = {TV_COPY_ARRAY(arena, int64_t, items, count), count};
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_INTEGERS, .integers = copy});
}

const tv_attribute *tv_string_attribute(tv_arena *arena, const char *data, size_t length) {
  const char *copy = tv_arena_string(arena, data, length);
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_STRING, .string = {copy, length}});
}

const tv_attribute *tv_tensor_attribute(tv_arena *arena, tv_tensor tensor) {
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_TENSOR, .tensor = tensor});
}

const tv_attribute *tv_real_attribute(tv_arena *arena, double value) {
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_REAL, .element = TV_F64, .real = value});
}

const tv_attribute *tv_number_attribute(tv_arena *arena, tv_element element, uint64_t bits) {
  if (tv_is_float(element))
    return keep(arena, (tv_attribute){TV_ATTRIBUTE_REAL, element, .real = tv_decode_real(element, bits)});
  return keep(arena,
              (tv_attribute){TV_ATTRIBUTE_INTEGER, element, .integer = tv_decode_integer(element, bits)});
}

const tv_attribute *tv_type_attribute(tv_arena *arena, const tv_type *type) {
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_TYPE, .type = type});
}

const tv_attribute *tv_list_attribute(tv_arena *arena, tv_attribute_list list) {
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_LIST, .list = list});
}

const tv_attribute *tv_dictionary_attribute(tv_arena *arena, tv_attributes dictionary) {
  return keep(arena, (tv_attribute){.kind = TV_ATTRIBUTE_DICTIONARY, .dictionary = dictionary});
}

const char *tv_attribute_kind_name(tv_attribute_kind kind) {
  static const char *const names[] = {
      [TV_ATTRIBUTE_INTEGER] = "an integer", [TV_ATTRIBUTE_REAL] = "a real number",
      [TV_ATTRIBUTE_STRING] = "a string",    [TV_ATTRIBUTE_INTEGERS] = "a list of integers",
      [TV_ATTRIBUTE_TENSOR] = "a tensor",    [TV_ATTRIBUTE_TYPE] = "a type",
      [TV_ATTRIBUTE_LIST] = "a list",        [TV_ATTRIBUTE_DICTIONARY] = "a dictionary",
  };
  return names[kind];
}

const tv_attribute *tv_attributes_find(const tv_attributes *attributes, const char *name) {
  for (int i = 0; i < attributes->count; i++)
    if (strcmp(attributes->items[i].name, name) == 0)
      return attributes->items[i].value;
  return NULL;
}

void tv_attributes_set(tv_arena *arena, tv_attributes *attributes, const char *name,
                       const tv_attribute *value) {
  for (int i = 0; i < attributes->count; i++) {
    if (strcmp(attributes->items[i].name, name) == 0) {
      attributes->items[i].value = value;
      return;
    }
  }
  TV_PUSH(arena, attributes, (tv_named_attribute){name, value});
}

uint64_t tv_tensor_bits(const tv_tensor *tensor, int64_t index) {
  size_t size = (size_t)tv_elements[tensor->type->element].bytes;
  uint64_t bits = 0;
  const char *element = (const char *)tensor->data + (tensor->is_splat ? 0 : (size_t)index * size);
  memcpy(&bits, element, size < sizeof bits ? size : sizeof bits);
  return bits;
}

int tv_integers_find(tv_integers list, int64_t value) {
  for (int i = 0; i < list.count; i++)
    if (list.items[i] == value)
      return i;
  return -1;
}

static void append_attribute(tv_text *key, const tv_attribute *attribute) {
  enum { LARGEST_COMPARED_CONSTANT = 4096 };
  if (attribute->kind == TV_ATTRIBUTE_INTEGER) {
    tv_text_append(key, &attribute->integer, sizeof attribute->integer);
  } else if (attribute->kind == TV_ATTRIBUTE_STRING) {
    tv_text_append(key, attribute->string.data, attribute->string.length + 1);
  } else if (attribute->kind == TV_ATTRIBUTE_INTEGERS) {
    tv_text_append(key, &attribute->integers.count, sizeof attribute->integers.count);
    tv_text_append(key, attribute->integers.items, (size_t)attribute->integers.count * sizeof(int64_t));
  } else if (attribute->kind == TV_ATTRIBUTE_TENSOR) {
    const tv_tensor *tensor = &attribute->tensor;
    int64_t bytes = tensor->is_splat ? tv_elements[tensor->type->element].bytes : tv_type_bytes(tensor->type);
    tv_text_append(key, &bytes, sizeof bytes);
    if (bytes <= LARGEST_COMPARED_CONSTANT)
      tv_text_append(key, tensor->data, (size_t)bytes);
    else
      tv_text_append(key, &tensor->data, sizeof tensor->data);
  } else {
    tv_text_append(key, &attribute, sizeof(tv_attribute *));
  }
}

void tv_attributes_append_key(tv_text *key, const tv_attributes *attributes) {
  tv_text_append(key, &attributes->count, sizeof attributes->count);
  for (int i = 0; i < attributes->count; i++) {
    tv_text_append(key, attributes->items[i].name, strlen(attributes->items[i].name) + 1);
    append_attribute(key, attributes->items[i].value);
  }
}
