// Protobuf's wire format: a message is a run of fields, each a tag and then a number or some bytes.
#ifndef TRIVET_BASE_PROTOBUF_H
#define TRIVET_BASE_PROTOBUF_H

#include "base/text.h"

#include <stdbool.h>

// Someone else's bytes. Reading takes them from the front.
typedef struct {
  const uint8_t *data;
  size_t size;
} tv_bytes;

typedef struct {
  uint64_t number;
  bool has_bytes;
  int64_t value; // of a varint; 0 for a field of fixed width
  tv_bytes bytes;
} tv_proto_field;

// These give false where the input is cut short or malformed.
bool tv_take_varint(tv_bytes *from, uint64_t *out_value);
bool tv_take_bytes(tv_bytes *from, uint64_t size, tv_bytes *out_bytes);
bool tv_take_proto_field(tv_bytes *from, tv_proto_field *out_field);

void tv_append_varint(tv_text *to, uint64_t value);
void tv_append_proto_integer(tv_text *message, int number, int64_t value);
// Also for a nested message, and for packed varints.
void tv_append_proto_bytes(tv_text *message, int number, const void *bytes, size_t size);
void tv_append_proto_string(tv_text *message, int number, const char *string);

static inline void tv_append_proto_message(tv_text *message, int number, const tv_text *nested) {
  tv_append_proto_bytes(message, number, nested->data, nested->length);
}

#endif
