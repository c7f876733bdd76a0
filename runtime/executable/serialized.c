// A signature, the format's number, protobuf fields, and a checksum of all that. Later releases may add
// fields, which this one skips, and raise the number only if it would misread their files.
#include "runtime/executable/serialized.h"

#include "base/map.h"

#include <inttypes.h>
#include <string.h>

enum { FORMAT = 1 };
enum { FIELD_WRITER = 1, FIELD_PROGRAM = 2, FIELD_OPTIONS = 3, FIELD_PLAN = 4 };

static const char signature[8] = "\x89Trivet\n";

void tv_serialized_write(tv_text *to, const tv_serialized *parts) {
  tv_text_append(to, signature, sizeof signature);
  tv_append_varint(to, FORMAT);
  tv_append_proto_string(to, FIELD_WRITER, TRIVET_VERSION);
  tv_append_proto_bytes(to, FIELD_PROGRAM, parts->program.data, parts->program.size);
  tv_append_proto_bytes(to, FIELD_OPTIONS, parts->options.data, parts->options.size);
  tv_append_proto_bytes(to, FIELD_PLAN, parts->plan.data, parts->plan.size);
  uint64_t checksum = tv_hash_bytes(to->data, to->length);
  tv_text_append(to, &checksum, sizeof checksum);
}

static tv_status *damaged(const char *symptom) {
  return tv_error(TV_DATA_LOSS,
                  "the serialized executable is damaged: %s; delete it and compile the program again",
                  symptom);
}

static tv_status *read_fields(tv_bytes fields, tv_serialized *parts) {
  for (tv_proto_field field; fields.size > 0;) {
    if (!tv_take_proto_field(&fields, &field))
      return damaged("a field runs past its end");
    if (field.number == FIELD_PROGRAM)
      parts->program = field.bytes;
    else if (field.number == FIELD_OPTIONS)
      parts->options = field.bytes;
    else if (field.number == FIELD_PLAN)
      parts->plan = field.bytes;
  }
  return parts->program.size > 0 ? NULL : damaged("it holds no program");
}

tv_status *tv_serialized_read(tv_bytes file, tv_serialized *out_parts) {
  *out_parts = (tv_serialized){0};
  uint64_t checksum, format;
  if (!file.data || file.size < sizeof signature || memcmp(file.data, signature, sizeof signature) != 0)
    return tv_error(TV_INVALID_ARGUMENT,
                    "these bytes are not an executable that Trivet serialized; load them "
                    "on the platform that made them, or compile the program here");
  if (file.size < sizeof signature + sizeof checksum)
    return damaged("it is cut short");
  size_t checked_size = file.size - sizeof checksum;
  memcpy(&checksum, file.data + checked_size, sizeof checksum);
  if (checksum != tv_hash_bytes(file.data, checked_size))
    return damaged("its checksum does not match");

  tv_bytes body = {file.data + sizeof signature, checked_size - sizeof signature};
  if (!tv_take_varint(&body, &format) || format == 0)
    return damaged("it names no format");
  if (format > FORMAT)
    return tv_error(TV_UNIMPLEMENTED,
                    "the serialized executable has format %" PRIu64 ", but Trivet " TRIVET_VERSION
                    " reads up to %d; upgrade Trivet, or compile the program here",
                    format, FORMAT);
  return read_fields(body, out_parts);
}
