// Splits a bytecode file into its sections and tables. Every read is checked against the bytes left.
#include "compiler/read/bytecode/bytecode.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

enum {
  SECTION_STRINGS = 0,
  SECTION_DIALECTS = 1,
  SECTION_ENTRIES = 2,
  SECTION_ENTRY_SIZES = 3,
  SECTION_OPS = 4,
  SECTION_PROPERTIES = 8,
  SECTION_COUNT,
  SECTION_IS_ALIGNED = 0x80,
};

typedef TV_LIST(const char *) name_list;

void tv_bytecode_damaged(const tv_cursor *cursor, const char *what) {
  tv_refuse(cursor->file->arena, TV_INVALID_ARGUMENT,
            "the program's bytecode is cut short or damaged: %s at byte %td of %zu; serialize it again", what,
            cursor->next - cursor->file->start, cursor->file->size);
}

static size_t remaining(const tv_cursor *cursor) {
  return (size_t)(cursor->end - cursor->next);
}

tv_cursor tv_take_cursor(tv_cursor *cursor, uint64_t size) {
  if (size > remaining(cursor))
    tv_bytecode_damaged(cursor, "data ends too soon");
  cursor->next += size;
  return (tv_cursor){cursor->file, cursor->next - size, cursor->next};
}

uint8_t tv_take_byte(tv_cursor *cursor) {
  return *tv_take_cursor(cursor, 1).next;
}

// A prefix varint: the trailing zeros of the first byte count the bytes that follow.
uint64_t tv_take_number(tv_cursor *cursor) {
  uint8_t first = tv_take_byte(cursor);
  if (first & 1)
    return first >> 1;
  int following = first ? __builtin_ctz(first) : 8;
  const uint8_t *bytes = tv_take_cursor(cursor, (uint64_t)following).next;
  uint64_t rest = 0;
  for (int i = 0; i < following; i++)
    rest |= (uint64_t)bytes[i] << (8 * i);
  return first ? (rest << 8 | first) >> (following + 1) : rest;
}

int64_t tv_take_signed(tv_cursor *cursor) {
  uint64_t zigzag = tv_take_number(cursor);
  return (int64_t)((zigzag >> 1) ^ -(zigzag & 1));
}

uint64_t tv_take_flagged(tv_cursor *cursor, bool *out_flag) {
  uint64_t number = tv_take_number(cursor);
  *out_flag = number & 1;
  return number >> 1;
}

int tv_check_count(const tv_cursor *cursor, uint64_t count) {
  if (count > remaining(cursor) || count > INT_MAX)
    tv_bytecode_damaged(cursor, "a list is longer than its data");
  return (int)count;
}

int tv_take_count(tv_cursor *cursor) {
  return tv_check_count(cursor, tv_take_number(cursor));
}

int tv_check_index(const tv_cursor *cursor, uint64_t index, int count) {
  if (index >= (uint64_t)count)
    tv_bytecode_damaged(cursor, "a reference is out of range");
  return (int)index;
}

int tv_take_index(tv_cursor *cursor, int count) {
  return tv_check_index(cursor, tv_take_number(cursor), count);
}

tv_cursor tv_take_section(tv_cursor *cursor, int *out_id) {
  uint8_t header = tv_take_byte(cursor);
  uint64_t size = tv_take_number(cursor);
  if (header & SECTION_IS_ALIGNED) {
    uint64_t alignment = tv_take_number(cursor);
    tv_take_cursor(cursor, -(uint64_t)(cursor->next - cursor->file->start) & (alignment - 1));
  }
  *out_id = header & ~SECTION_IS_ALIGNED;
  return tv_take_cursor(cursor, size);
}

// The sizes come first, in reverse order, and count each string's terminator.
static void read_strings(tv_cursor section) {
  tv_bytecode *file = section.file;
  int count = tv_take_count(&section);
  file->strings = (tv_attribute_list){TV_NEW_ARRAY(file->arena, const tv_attribute *, count), count, count};
  for (int i = count - 1; i >= 0; i--) {
    uint64_t size = tv_take_number(&section);
    if (size == 0 || size > remaining(&section))
      tv_bytecode_damaged(&section, "a string has an impossible size");
    section.end -= size;
    file->strings.items[i] = tv_string_attribute(file->arena, (const char *)section.end, size - 1);
  }
}

// From `flag_version` on, the string's number carries a flag.
static const char *take_name(tv_cursor *cursor, uint64_t flag_version, bool *out_flag) {
  const tv_bytecode *file = cursor->file;
  *out_flag = false;
  uint64_t index = file->version >= flag_version ? tv_take_flagged(cursor, out_flag) : tv_take_number(cursor);
  return file->strings.items[tv_check_index(cursor, index, file->strings.count)]->string.data;
}

static name_list read_dialects_and_op_names(tv_cursor section) {
  tv_bytecode *file = section.file;
  name_list dialects = {0};
  for (int left = tv_take_count(&section); left > 0; left--) {
    bool has_version;
    int id;
    TV_PUSH(file->arena, &dialects, take_name(&section, TV_BYTECODE_DIALECT_VERSIONS, &has_version));
    if (has_version)
      tv_take_section(&section, &id);
  }
  if (file->version >= TV_BYTECODE_OPTIONAL_LOCATIONS)
    tv_take_number(&section); // the number of op names
  while (remaining(&section)) {
    const char *dialect = dialects.items[tv_take_index(&section, dialects.count)];
    for (int left = tv_take_count(&section); left > 0; left--) {
      bool is_registered;
      const char *name = take_name(&section, TV_BYTECODE_PROPERTIES, &is_registered);
      TV_PUSH(file->arena, &file->op_names, tv_arena_printf(file->arena, "%.40s.%.100s", dialect, name));
    }
  }
  return dialects;
}

static tv_table read_table(tv_cursor *sizes, tv_cursor *entries, name_list dialects, int count) {
  tv_table table = {TV_NEW_ARRAY(sizes->file->arena, tv_table_entry, count), 0, count};
  while (table.count < count) {
    const char *dialect = dialects.items[tv_take_index(sizes, dialects.count)];
    for (int left = tv_take_index(sizes, count - table.count + 1); left > 0; left--) {
      bool is_binary;
      tv_cursor bytes = tv_take_cursor(entries, tv_take_flagged(sizes, &is_binary));
      table.items[table.count++] =
          (tv_table_entry){.dialect = dialect, .bytes = bytes, .is_text = !is_binary};
    }
  }
  return table;
}

static void read_properties(tv_cursor section) {
  for (int left = tv_take_count(&section); left > 0; left--)
    TV_PUSH(section.file->arena, &section.file->properties,
            tv_take_cursor(&section, tv_take_number(&section)));
}

static void read_header(tv_cursor *cursor) {
  tv_bytecode *file = cursor->file;
  tv_take_cursor(cursor, strlen(TV_BYTECODE_MAGIC));
  file->version = tv_take_number(cursor);
  while (tv_take_byte(cursor)) // the name of the producer
    continue;
  if (file->version > TV_BYTECODE_NEWEST)
    tv_refuse(file->arena, TV_UNIMPLEMENTED,
              "the program is MLIR bytecode of version %" PRIu64 ", and Trivet reads up to %d; serialize it "
              "for the StableHLO version that the plugin announces, or send it as text",
              file->version, TV_BYTECODE_NEWEST);
}

void tv_open_bytecode(tv_bytecode *file, tv_types *types, const void *bytes, size_t size) {
  *file = (tv_bytecode){.types = types, .arena = types->arena, .start = bytes, .size = size};
  tv_cursor cursor = {file, file->start, file->start + size};
  read_header(&cursor);

  tv_cursor sections[SECTION_COUNT] = {0};
  while (remaining(&cursor)) {
    int id;
    tv_cursor section = tv_take_section(&cursor, &id);
    if (id >= SECTION_COUNT || sections[id].file)
      tv_bytecode_damaged(&section, "a section is unknown or repeated");
    sections[id] = section;
  }
  for (int id = 0; id < SECTION_COUNT; id++) {
    bool is_needed =
        id <= SECTION_OPS || (id == SECTION_PROPERTIES && file->version >= TV_BYTECODE_PROPERTIES);
    if (is_needed && !sections[id].file)
      tv_bytecode_damaged(&cursor, "a section is missing");
  }

  read_strings(sections[SECTION_STRINGS]);
  name_list dialects = read_dialects_and_op_names(sections[SECTION_DIALECTS]);
  tv_cursor *sizes = &sections[SECTION_ENTRY_SIZES];
  int attribute_count = tv_take_count(sizes);
  int type_count = tv_take_count(sizes);
  file->attribute_table = read_table(sizes, &sections[SECTION_ENTRIES], dialects, attribute_count);
  file->type_table = read_table(sizes, &sections[SECTION_ENTRIES], dialects, type_count);
  if (sections[SECTION_PROPERTIES].file)
    read_properties(sections[SECTION_PROPERTIES]);
  file->ops = sections[SECTION_OPS];
}
