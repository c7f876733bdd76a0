#include "base/protobuf.h"

#include <string.h>

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5, WIRE_BITS = 3 };

bool tv_take_varint(tv_bytes *from, uint64_t *out_value) {
  *out_value = 0;
  for (int shift = 0; shift < 64 && from->size > 0; shift += 7) {
    uint8_t byte = *from->data++;
    from->size--;
    *out_value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80)
      return true;
  }
  return false;
}

bool tv_take_bytes(tv_bytes *from, uint64_t size, tv_bytes *out_bytes) {
  if (size > from->size)
    return false;
  *out_bytes = (tv_bytes){from->data, size};
  if (size > 0)
    from->data += size;
  from->size -= size;
  return true;
}

bool tv_take_proto_field(tv_bytes *from, tv_proto_field *out_field) {
  uint64_t tag, value;
  tv_bytes skipped;
  if (!tv_take_varint(from, &tag))
    return false;
  *out_field = (tv_proto_field){.number = tag >> WIRE_BITS};
  switch (tag & ((1 << WIRE_BITS) - 1)) {
  case WIRE_VARINT:
    if (!tv_take_varint(from, &value))
      return false;
    out_field->value = (int64_t)value;
    return true;
  case WIRE_BYTES:
    out_field->has_bytes = true;
    return tv_take_varint(from, &value) && tv_take_bytes(from, value, &out_field->bytes);
  case WIRE_64_BITS:
    return tv_take_bytes(from, sizeof(uint64_t), &skipped);
  case WIRE_32_BITS:
    return tv_take_bytes(from, sizeof(uint32_t), &skipped);
  default:
    return false;
  }
}

void tv_append_varint(tv_text *to, uint64_t value) {
  uint8_t bytes[10];
  size_t length = 0;
  for (; value >= 128; value >>= 7)
    bytes[length++] = (uint8_t)(value | 128);
  bytes[length++] = (uint8_t)value;
  tv_text_append(to, bytes, length);
}

void tv_append_proto_integer(tv_text *message, int number, int64_t value) {
  tv_append_varint(message, (uint64_t)number << WIRE_BITS | WIRE_VARINT);
  tv_append_varint(message, (uint64_t)value);
}

void tv_append_proto_bytes(tv_text *message, int number, const void *bytes, size_t size) {
  tv_append_varint(message, (uint64_t)number << WIRE_BITS | WIRE_BYTES);
  tv_append_varint(message, size);
  tv_text_append(message, bytes, size);
}

void tv_append_proto_string(tv_text *message, int number, const char *string) {
  tv_append_proto_bytes(message, number, string, strlen(string));
}
