// Decodes the attributes of the VHLO, builtin and Shardy dialects, and locations. Each entry is a code and
// then its fields. Enumerations stay numbers until an op's row names them.
#include "compiler/read/bytecode/bytecode.h"
#include "compiler/read/sharding.h"
#include "compiler/read/text/parser.h"

#include <inttypes.h>
#include <string.h>

enum {
  VHLO_LIST = 1,
  VHLO_BOOLEAN = 2,
  VHLO_COMPARISON_DIRECTION = 3,
  VHLO_COMPARISON_TYPE = 4,
  VHLO_API_VERSION = 5,
  VHLO_DICTIONARY = 6,
  VHLO_FFT_TYPE = 7,
  VHLO_REAL = 8,
  VHLO_INTEGER = 9,
  VHLO_ALIAS = 10,
  VHLO_PRECISION = 11,
  VHLO_RNG_ALGORITHM = 12,
  VHLO_RNG_DISTRIBUTION = 13,
  VHLO_STRING = 14,
  VHLO_TENSOR = 15,
  VHLO_TRANSPOSE = 16,
  VHLO_TYPE = 17,
  VHLO_BOUNDS = 18,
  VHLO_ACCURACY_MODE = 19,
  VHLO_ACCURACY = 20,
  VHLO_PART_OF_AXIS = 21,
  VHLO_AXIS = 22,
  VHLO_MESH_GROUPS = 23,
  VHLO_MESH_AXIS = 24,
  VHLO_MESH = 25,
};

enum {
  BUILTIN_LIST = 0,
  BUILTIN_DICTIONARY = 1,
  BUILTIN_STRING = 2,
  BUILTIN_TYPED_STRING = 3,
  BUILTIN_SYMBOL = 4,
  BUILTIN_TYPE = 6,
  BUILTIN_UNIT = 7,
  BUILTIN_INTEGER = 8,
  BUILTIN_REAL = 9,
  BUILTIN_CALL_LOCATION = 10,
  BUILTIN_FILE_LOCATION = 11,
  BUILTIN_FUSED_LOCATION = 12,
  BUILTIN_TAGGED_FUSED_LOCATION = 13,
  BUILTIN_NAMED_LOCATION = 14,
  BUILTIN_DENSE_ARRAY = 17,
  BUILTIN_TENSOR = 18,
  BUILTIN_RANGE_LOCATION = 22,
};

enum {
  SHARDY_MANUAL_AXES = 0,
  SHARDY_MESH_AXIS = 1,
  SHARDY_MESH = 2,
  SHARDY_PART_OF_AXIS = 3,
  SHARDY_AXIS = 4,
  SHARDY_DIMENSION = 5,
  SHARDY_SHARDING = 6,
  SHARDY_SHARDINGS = 7,
  SHARDY_UNREDUCED_SHARDING = 15,
  SHARDY_UNREDUCED_SHARDINGS = 16,
  SHARDY_SHARDING_WITH_REDUCTION = 17,
};

static _Noreturn void refuse_code(const tv_cursor *cursor, const char *dialect, uint64_t code) {
  tv_refuse(cursor->file->arena, TV_UNIMPLEMENTED,
            "Trivet does not know attribute number %" PRIu64 " of the dialect `%s`; upgrade Trivet", code,
            dialect);
}

tv_integers tv_take_integers(tv_cursor *cursor) {
  int count = tv_take_count(cursor);
  int64_t *items = TV_NEW_ARRAY(cursor->file->arena, int64_t, count);
  for (int i = 0; i < count; i++)
    items[i] = tv_take_signed(cursor);
  return (tv_integers){items, count};
}

static const tv_attribute *take_integers_attribute(tv_cursor *cursor) {
  tv_integers list = tv_take_integers(cursor);
  return tv_integers_attribute(cursor->file->arena, list.items, list.count);
}

static const tv_attribute *take_string(tv_cursor *cursor) {
  return cursor->file->strings.items[tv_take_index(cursor, cursor->file->strings.count)];
}

static const char *take_name(tv_cursor *cursor) {
  const tv_attribute *name = tv_take_attribute(cursor);
  if (!name || name->kind != TV_ATTRIBUTE_STRING)
    tv_bytecode_damaged(cursor, "a name is not a string");
  return name->string.data;
}

static tv_attribute_list take_list(tv_cursor *cursor) {
  tv_attribute_list list = {0};
  for (int left = tv_take_count(cursor); left > 0; left--) {
    const tv_attribute *item = tv_take_attribute(cursor);
    if (item)
      TV_PUSH(cursor->file->arena, &list, item);
  }
  return list;
}

static const tv_attribute *decode_dictionary(tv_cursor *cursor) {
  tv_attributes entries = {0};
  for (int left = tv_take_count(cursor); left > 0; left--) {
    const char *name = take_name(cursor);
    tv_add_attribute(cursor->file->arena, &entries, name, tv_take_attribute(cursor));
  }
  return tv_dictionary_attribute(cursor->file->arena, entries);
}

static const tv_attribute *decode_number(tv_cursor *cursor) {
  tv_arena *arena = cursor->file->arena;
  tv_element element = tv_take_type(cursor)->element;
  int width = tv_elements[element].bits;
  if (width == 0 || tv_is_complex(element))
    tv_bytecode_damaged(cursor, "a number has no number's type");
  uint64_t bits = width <= 8 ? tv_take_byte(cursor) : (uint64_t)tv_take_signed(cursor);
  return tv_number_attribute(arena, element, bits & (UINT64_MAX >> (64 - width)));
}

static const tv_attribute *decode_tensor(tv_cursor *cursor) {
  const tv_type *type = tv_take_type(cursor);
  uint64_t size = tv_take_number(cursor);
  return tv_assemble_tensor(cursor->file->arena, type, tv_take_cursor(cursor, size).next, size);
}

static const tv_attribute *decode_dense_array(tv_cursor *cursor) {
  tv_types *types = cursor->file->types;
  const tv_type *element = tv_take_type(cursor);
  int64_t count = tv_take_count(cursor);
  const tv_type *type = tv_assemble_array_type(types, element, (tv_integers){&count, 1}, (tv_integers){0});
  uint64_t size = tv_take_number(cursor);
  return tv_assemble_tensor(types->arena, type, tv_take_cursor(cursor, size).next, size);
}

static const tv_attribute *decode_alias(tv_cursor *cursor) {
  tv_integers result_path = tv_take_integers(cursor);
  int64_t operand = tv_take_signed(cursor);
  return tv_assemble_operand_alias(cursor->file->arena, result_path, operand, tv_take_integers(cursor));
}

static const tv_attribute *resolve(const tv_cursor *cursor, const tv_table *table, uint64_t index);

static const tv_attribute *take_type_attribute(tv_cursor *cursor) {
  return resolve(cursor, &cursor->file->type_table, tv_take_number(cursor));
}

static const tv_attribute *decode_part_of_axis(tv_cursor *cursor) {
  int64_t sizes[2];
  sizes[0] = tv_take_signed(cursor);
  sizes[1] = tv_take_signed(cursor);
  return tv_integers_attribute(cursor->file->arena, sizes, 2);
}

// `part` may be NULL.
static const tv_attribute *axis_of(tv_cursor *cursor, const tv_attribute *name, const tv_attribute *part) {
  if (!part)
    return tv_axis_attribute(cursor->file->arena, name, 0, 0);
  if (part->kind != TV_ATTRIBUTE_INTEGERS || part->integers.count != 2)
    tv_bytecode_damaged(cursor, "a part of a mesh axis has no sizes");
  return tv_axis_attribute(cursor->file->arena, name, part->integers.items[0], part->integers.items[1]);
}

// Each of these starts with an attribute: a name, the axes or the mesh.
static const tv_attribute *decode_vhlo_mesh_part(tv_cursor *cursor, uint64_t code) {
  tv_arena *arena = cursor->file->arena;
  const tv_attribute *first = tv_take_attribute(cursor);
  if (code == VHLO_AXIS)
    return axis_of(cursor, first, tv_take_number(cursor) ? tv_take_attribute(cursor) : NULL);
  if (code == VHLO_MESH_AXIS)
    return tv_axis_attribute(arena, first, 0, tv_take_signed(cursor));
  if (code == VHLO_MESH)
    return tv_stablehlo_mesh_attribute(arena, first, tv_take_optional_attribute(cursor));
  return tv_mesh_groups_attribute(arena, first, tv_take_attribute(cursor));
}

static const tv_attribute *decode_vhlo(tv_cursor *cursor) {
  uint64_t code = tv_take_number(cursor);
  switch (code) {
  case VHLO_LIST:
    return tv_list_attribute(cursor->file->arena, take_list(cursor));
  case VHLO_BOOLEAN:
    return tv_number_attribute(cursor->file->arena, TV_BOOL, tv_take_number(cursor) != 0);
  case VHLO_COMPARISON_DIRECTION:
  case VHLO_COMPARISON_TYPE:
  case VHLO_API_VERSION:
  case VHLO_FFT_TYPE:
  case VHLO_PRECISION:
  case VHLO_RNG_ALGORITHM:
  case VHLO_RNG_DISTRIBUTION:
  case VHLO_TRANSPOSE:
    return tv_integer_attribute(cursor->file->arena, (int64_t)tv_take_number(cursor));
  case VHLO_DICTIONARY:
    return decode_dictionary(cursor);
  case VHLO_REAL:
  case VHLO_INTEGER:
    return decode_number(cursor);
  case VHLO_ALIAS:
    return decode_alias(cursor);
  case VHLO_STRING:
    return take_string(cursor);
  case VHLO_TENSOR:
    return decode_tensor(cursor);
  case VHLO_TYPE:
    return take_type_attribute(cursor);
  case VHLO_BOUNDS:
    return take_integers_attribute(cursor);
  case VHLO_PART_OF_AXIS:
    return decode_part_of_axis(cursor);
  case VHLO_AXIS:
  case VHLO_MESH_GROUPS:
  case VHLO_MESH_AXIS:
  case VHLO_MESH:
    return decode_vhlo_mesh_part(cursor, code);
  case VHLO_ACCURACY_MODE:
  case VHLO_ACCURACY:
    return NULL;
  default:
    refuse_code(cursor, "vhlo", code);
  }
}

static const tv_attribute *decode_builtin(tv_cursor *cursor) {
  switch (tv_take_number(cursor)) {
  case BUILTIN_LIST:
    return tv_list_attribute(cursor->file->arena, take_list(cursor));
  case BUILTIN_DICTIONARY:
    return decode_dictionary(cursor);
  case BUILTIN_STRING:
  case BUILTIN_TYPED_STRING:
    return take_string(cursor);
  case BUILTIN_SYMBOL:
    return tv_take_attribute(cursor);
  case BUILTIN_TYPE:
    return take_type_attribute(cursor);
  case BUILTIN_UNIT:
    return tv_integer_attribute(cursor->file->arena, 1);
  case BUILTIN_INTEGER:
  case BUILTIN_REAL:
    return decode_number(cursor);
  case BUILTIN_DENSE_ARRAY:
    return decode_dense_array(cursor);
  case BUILTIN_TENSOR:
    return decode_tensor(cursor);
  default:
    return NULL;
  }
}

static const tv_attribute *decode_dimension(tv_cursor *cursor) {
  tv_attribute_list axes = take_list(cursor);
  bool is_closed = tv_take_byte(cursor);
  bool has_priority;
  uint64_t priority = tv_take_flagged(cursor, &has_priority);
  return tv_dimension_attribute(cursor->file->arena, axes, is_closed, has_priority ? (int64_t)priority : -1);
}

static const tv_attribute *decode_sharding(tv_cursor *cursor, uint64_t code) {
  const tv_attribute *mesh = tv_take_attribute(cursor);
  tv_attribute_list dimensions = take_list(cursor);
  tv_attribute_list replicated = take_list(cursor);
  tv_attribute_list unreduced = code == SHARDY_SHARDING ? (tv_attribute_list){0} : take_list(cursor);
  int64_t reduction = code == SHARDY_SHARDING_WITH_REDUCTION ? tv_take_signed(cursor) : TV_UNREDUCED_SUM;
  if (reduction < 0 || reduction >= TV_UNREDUCED_KIND_COUNT)
    tv_refuse(cursor->file->arena, TV_UNIMPLEMENTED,
              "Trivet does not know reduction number %" PRId64 " of an unreduced sharding; upgrade Trivet",
              reduction);
  return tv_sharding_attribute(cursor->file->arena, mesh, dimensions, replicated, unreduced,
                               (tv_unreduced_kind)reduction);
}

static const tv_attribute *decode_shardy(tv_cursor *cursor) {
  tv_arena *arena = cursor->file->arena;
  uint64_t code = tv_take_number(cursor);
  switch (code) {
  case SHARDY_MANUAL_AXES:
  case SHARDY_SHARDINGS:
  case SHARDY_UNREDUCED_SHARDINGS:
    return tv_list_attribute(arena, take_list(cursor));
  case SHARDY_MESH_AXIS: {
    const tv_attribute *name = take_string(cursor);
    return tv_axis_attribute(arena, name, 0, tv_take_signed(cursor));
  }
  case SHARDY_MESH: {
    tv_attribute_list axes = take_list(cursor);
    return tv_mesh_attribute(arena, axes, tv_take_integers(cursor));
  }
  case SHARDY_PART_OF_AXIS:
    return decode_part_of_axis(cursor);
  case SHARDY_AXIS: {
    const tv_attribute *name = take_string(cursor);
    return axis_of(cursor, name, tv_take_optional_attribute(cursor));
  }
  case SHARDY_DIMENSION:
    return decode_dimension(cursor);
  case SHARDY_SHARDING:
  case SHARDY_UNREDUCED_SHARDING:
  case SHARDY_SHARDING_WITH_REDUCTION:
    return decode_sharding(cursor, code);
  default:
    // The codes between are sharding rules, which are hints, and parameters of ops that are refused.
    if (code > SHARDY_SHARDING_WITH_REDUCTION)
      refuse_code(cursor, "sdy", code);
    return NULL;
  }
}

// Unknown attributes of dialects other than VHLO and Shardy are dropped. The verifier reports any that an op
// needs.
static const tv_attribute *decode(const tv_table_entry *entry, bool is_type) {
  tv_cursor cursor = entry->bytes;
  if (entry->is_text)
    return tv_parse_embedded(cursor.file->types, cursor.next, (size_t)(cursor.end - cursor.next));
  if (is_type)
    return tv_decode_type(&cursor, entry->dialect);
  if (strcmp(entry->dialect, "vhlo") == 0)
    return decode_vhlo(&cursor);
  if (strcmp(entry->dialect, "builtin") == 0)
    return decode_builtin(&cursor);
  return strcmp(entry->dialect, "sdy") == 0 ? decode_shardy(&cursor) : NULL;
}

static const tv_attribute *resolve(const tv_cursor *cursor, const tv_table *table, uint64_t index) {
  tv_bytecode *file = cursor->file;
  tv_table_entry *entry = &table->items[tv_check_index(cursor, index, table->count)];
  if (!entry->extent.size) {
    if (++file->depth > TV_MAX_NESTING)
      tv_refuse_nesting(file->arena);
    tv_extent outer = file->extent;
    file->extent = (tv_extent){.size = 1};
    entry->value = decode(entry, table == &file->type_table);
    entry->extent = file->extent;
    file->extent = outer;
    file->depth--;
    if (entry->extent.depth > TV_MAX_NESTING || entry->extent.size / TV_MAX_EXPANSION > file->size)
      tv_refuse_nesting(file->arena);
  }
  file->extent.size += entry->extent.size;
  if (file->extent.depth <= entry->extent.depth)
    file->extent.depth = entry->extent.depth + 1;
  return entry->value;
}

const tv_attribute *tv_take_attribute(tv_cursor *cursor) {
  return resolve(cursor, &cursor->file->attribute_table, tv_take_number(cursor));
}

const tv_attribute *tv_take_optional_attribute(tv_cursor *cursor) {
  bool is_present;
  uint64_t index = tv_take_flagged(cursor, &is_present);
  return is_present ? resolve(cursor, &cursor->file->attribute_table, index) : NULL;
}

const tv_type *tv_bytecode_type(const tv_cursor *cursor, uint64_t index) {
  const tv_attribute *type = resolve(cursor, &cursor->file->type_table, index);
  if (!type || type->kind != TV_ATTRIBUTE_TYPE)
    tv_bytecode_damaged(cursor, "a value has no type");
  return type->type;
}

const tv_type *tv_take_type(tv_cursor *cursor) {
  return tv_bytecode_type(cursor, tv_take_number(cursor));
}

static tv_position decode_file_position(tv_cursor *cursor, bool is_range) {
  tv_position position = {.file = take_name(cursor)};
  int count = is_range ? tv_take_count(cursor) : 2;
  position.line = count > 0 ? (int)(tv_take_number(cursor) & INT32_MAX) : 0;
  position.column = count > 1 ? (int)(tv_take_number(cursor) & INT32_MAX) : 0;
  return position;
}

// Callers matter only while the position has no file, so the long chains of them stay unread.
static tv_position take_first_position(tv_cursor *cursor, int count) {
  tv_position position = {0};
  for (int i = 0; i < count && !position.file; i++)
    position = tv_call_position(position, tv_take_position(cursor));
  return position;
}

static tv_position decode_position(tv_cursor cursor) {
  uint64_t code = tv_take_number(&cursor);
  switch (code) {
  case BUILTIN_FILE_LOCATION:
  case BUILTIN_RANGE_LOCATION:
    return decode_file_position(&cursor, code == BUILTIN_RANGE_LOCATION);
  case BUILTIN_NAMED_LOCATION: {
    const char *name = take_name(&cursor);
    return tv_named_position(name, tv_take_position(&cursor));
  }
  case BUILTIN_CALL_LOCATION:
    return take_first_position(&cursor, 2);
  case BUILTIN_FUSED_LOCATION:
  case BUILTIN_TAGGED_FUSED_LOCATION:
    return take_first_position(&cursor, tv_take_count(&cursor));
  default:
    return (tv_position){0};
  }
}

// A location that nests too deeply, or within itself, reads as unknown.
tv_position tv_take_position(tv_cursor *cursor) {
  tv_bytecode *file = cursor->file;
  tv_table_entry *entry = &file->attribute_table.items[tv_take_index(cursor, file->attribute_table.count)];
  if (!entry->position) {
    tv_position *position = TV_NEW(file->arena, tv_position);
    entry->position = position;
    if (!entry->is_text && strcmp(entry->dialect, "builtin") == 0 && file->depth < TV_MAX_NESTING / 2) {
      file->depth++;
      *position = decode_position(entry->bytes);
      file->depth--;
    }
  }
  return *entry->position;
}
