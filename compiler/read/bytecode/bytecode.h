// The parts of the MLIR bytecode reader. A file is a few tables (strings, op names, attributes, types) and
// a tree of ops that refer to them by number. Table entries are decoded on first use.
#ifndef TRIVET_COMPILER_READ_BYTECODE_BYTECODE_H
#define TRIVET_COMPILER_READ_BYTECODE_BYTECODE_H

#include "compiler/read/assemble.h"

#define TV_BYTECODE_MAGIC "ML\xefR"

// The versions of the format that changed something we read.
enum {
  TV_BYTECODE_DIALECT_VERSIONS = 1,
  TV_BYTECODE_REGION_SECTIONS = 2,
  TV_BYTECODE_USE_LISTS = 3,
  TV_BYTECODE_OPTIONAL_LOCATIONS = 4,
  TV_BYTECODE_PROPERTIES = 5,
  TV_BYTECODE_NEWEST = 6,
};

typedef struct tv_bytecode tv_bytecode;

// Bytes still to be read.
typedef struct {
  tv_bytecode *file;
  const uint8_t *next, *end;
} tv_cursor;

// The size of an attribute or type with all shared entries expanded, which is limited to reject exponential
// growth.
typedef struct {
  size_t size;
  int depth;
} tv_extent;

typedef struct {
  const char *dialect;
  tv_cursor bytes;
  bool is_text;
  const tv_attribute *value; // a type is kept as an attribute; NULL for an ignored entry
  tv_extent extent;          // zero until decoded
  const tv_position *position;
} tv_table_entry;

typedef TV_LIST(tv_table_entry) tv_table;

struct tv_bytecode {
  tv_types *types;
  tv_arena *arena;
  const uint8_t *start;
  size_t size;
  uint64_t version;
  tv_attribute_list strings;
  TV_LIST(const char *) op_names;
  tv_table attribute_table, type_table;
  TV_LIST(tv_cursor) properties;
  tv_cursor ops;
  int depth;        // of the entries being decoded
  tv_extent extent; // of the innermost of them
};

// file.c: the encodings of numbers, and the tables.
_Noreturn void tv_bytecode_damaged(const tv_cursor *cursor, const char *what);
tv_cursor tv_take_cursor(tv_cursor *cursor, uint64_t size);
uint8_t tv_take_byte(tv_cursor *cursor);
uint64_t tv_take_number(tv_cursor *cursor);
int64_t tv_take_signed(tv_cursor *cursor);
uint64_t tv_take_flagged(tv_cursor *cursor, bool *out_flag);
// Checks the number of items that follow, each of which takes a byte or more.
int tv_check_count(const tv_cursor *cursor, uint64_t count);
int tv_take_count(tv_cursor *cursor);
int tv_check_index(const tv_cursor *cursor, uint64_t index, int count);
int tv_take_index(tv_cursor *cursor, int count);
tv_cursor tv_take_section(tv_cursor *cursor, int *out_id);
void tv_open_bytecode(tv_bytecode *file, tv_types *types, const void *bytes, size_t size);

// attributes.c: references to table entries. An attribute that Trivet ignores is NULL.
const tv_attribute *tv_take_attribute(tv_cursor *cursor);
const tv_attribute *tv_take_optional_attribute(tv_cursor *cursor);
const tv_type *tv_take_type(tv_cursor *cursor);
const tv_type *tv_bytecode_type(const tv_cursor *cursor, uint64_t index);
tv_position tv_take_position(tv_cursor *cursor);
tv_integers tv_take_integers(tv_cursor *cursor);

// types.c: the body of an entry of the type table.
const tv_attribute *tv_decode_type(tv_cursor *cursor, const char *dialect);

// ops.c
TV_MUST_USE tv_status *tv_read_bytecode(tv_module *module, const void *bytes, size_t size);

#endif
