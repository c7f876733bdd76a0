// Reads the tree of ops in a bytecode file. Operands index a stack of values, on which each region pushes its
// own while it is being read.
#include "compiler/read/bytecode/bytecode.h"

#include "base/integers.h"

#include <string.h>

enum {
  HAS_ATTRIBUTES = 0x01,
  HAS_RESULTS = 0x02,
  HAS_OPERANDS = 0x04,
  HAS_SUCCESSORS = 0x08,
  HAS_REGIONS = 0x10,
  HAS_USE_LISTS = 0x20,
  HAS_PROPERTIES = 0x40,
};

typedef enum { NODE, MODULE, FUNCTION, MESH, RETURN, CAST } op_role;

// What an op's serialized name stands for.
typedef struct {
  const char *name;
  op_role role;
  const char *properties[6]; // for all but nodes, whose rows have theirs
  tv_op op;
  int version;
} op_form;

static const op_form structural_forms[] = {
    {"builtin.module", MODULE, .properties = {"sym_name", "sym_visibility"}},
    {"builtin.unrealized_conversion_cast", .role = CAST},
    {"sdy.mesh", MESH, .properties = {"mesh", "sym_name"}},
    {"sdy.return", .role = RETURN},
    {"vhlo.func_v1", FUNCTION,
     .properties = {"arg_attrs", "function_type", "res_attrs", "sym_name", "sym_visibility"}},
    {"vhlo.return_v1", .role = RETURN},
};

typedef struct {
  tv_module *module;
  const void *bytes;
  size_t size;
  tv_bytecode file;
  op_form *forms; // for each op name, filled on first use
  tv_values stack;
  int visible_from; // the first place that the innermost isolated region can see
  int next_place;   // for the next value of the innermost region
  int depth;
  size_t attribute_count; // copied so far, from dictionaries that ops share
  tv_attributes meshes;
  tv_position position; // of the op being read
} op_reader;

// An op up to its regions.
typedef struct {
  const op_form *form;
  tv_position position;
  tv_attributes attributes;
  tv_type_list result_types;
  tv_values operands;
  int region_count;
  bool is_isolated;
} op_header;

static op_form find_form(const op_reader *reader, const char *name) {
  tv_arena *arena = reader->file.arena;
  for (int i = 0; i < TV_COUNT_OF(structural_forms); i++)
    if (strcmp(structural_forms[i].name, name) == 0)
      return structural_forms[i];

  op_form form = {.name = name, .op = TV_OP_COUNT, .version = 1};
  const char *stem = strchr(name, '.') + 1;
  const char *suffix = strrchr(stem, '_');
  if (strncmp(name, "vhlo.", strlen("vhlo.")) == 0 && suffix && suffix[1] == 'v' && strlen(suffix) == 3) {
    const char *plain = tv_arena_string(arena, stem, (size_t)(suffix - stem));
    form.op =
        strcmp(plain, "call") == 0 ? TV_OP_CALL : tv_find_op(tv_arena_printf(arena, "stablehlo.%s", plain));
    form.version = suffix[2] - '0';
  } else if (strncmp(name, "sdy.", strlen("sdy.")) == 0) {
    form.op = tv_find_op(name);
  } else if (strcmp(name, "func.func") == 0 || tv_find_op(name) != TV_OP_COUNT) {
    tv_refuse(arena, TV_UNIMPLEMENTED,
              "the bytecode holds `%s`, whose encoding is not stable; serialize the program as a StableHLO "
              "portable artifact, or send it as text",
              name);
  }
  if (form.op == TV_OP_COUNT || form.version < 1 || form.version > tv_max(tv_ops[form.op].version_count, 1))
    tv_refuse_op(arena, name);
  return form;
}

static void read_node_properties(tv_cursor *properties, op_header *header) {
  const tv_op_info *row = &tv_ops[header->form->op];
  int version = header->form->version;
  for (int i = 0; i < row->attribute_count; i++) {
    const tv_attribute_info *info = &row->attributes[i];
    if (info->presence == TV_INTERNAL_ONLY || version < info->since || (info->until && version > info->until))
      continue;
    if (info->presence == TV_DROPPED)
      tv_take_number(properties);
    else
      tv_add_attribute(properties->file->arena, &header->attributes, info->name,
                       tv_take_attribute(properties));
  }
}

static void read_properties(tv_cursor *cursor, op_header *header) {
  const tv_bytecode *file = cursor->file;
  tv_cursor properties = file->properties.items[tv_take_index(cursor, file->properties.count)];
  if (header->form->role == NODE)
    read_node_properties(&properties, header);
  bool are_optional = header->form->role == MODULE;
  for (const char *const *name = header->form->properties; *name; name++)
    tv_add_attribute(file->arena, &header->attributes, *name,
                     are_optional ? tv_take_optional_attribute(&properties) : tv_take_attribute(&properties));
  if (properties.next != properties.end)
    tv_bytecode_damaged(&properties, "an op has more properties than its version allows");
}

static void read_attributes(op_reader *reader, tv_cursor *cursor, op_header *header) {
  const tv_attribute *shared = tv_take_attribute(cursor);
  if (!shared || shared->kind != TV_ATTRIBUTE_DICTIONARY)
    tv_bytecode_damaged(cursor, "an op's attributes are not a dictionary");
  reader->attribute_count += (size_t)shared->dictionary.count;
  if (reader->attribute_count / TV_MAX_EXPANSION > reader->size)
    tv_refuse_nesting(reader->file.arena);
  for (int i = 0; i < shared->dictionary.count; i++)
    TV_PUSH(cursor->file->arena, &header->attributes, shared->dictionary.items[i]);
}

static void skip_use_lists(tv_cursor *cursor, int value_count) {
  for (int lists = value_count > 1 ? tv_take_count(cursor) : 1; lists > 0; lists--) {
    if (value_count > 1)
      tv_take_number(cursor); // which value
    bool is_pairs;
    for (int left = tv_check_count(cursor, tv_take_flagged(cursor, &is_pairs)); left > 0; left--)
      tv_take_number(cursor);
  }
}

static tv_value *take_operand(const op_reader *reader, tv_cursor *cursor) {
  int place = reader->visible_from + tv_take_index(cursor, reader->stack.count - reader->visible_from);
  if (!reader->stack.items[place])
    tv_bytecode_damaged(cursor, "a value is used before its definition");
  return reader->stack.items[place];
}

static op_header read_header(op_reader *reader, tv_cursor *cursor) {
  const tv_bytecode *file = &reader->file;
  int name = tv_take_index(cursor, file->op_names.count);
  uint8_t parts = tv_take_byte(cursor);
  reader->position = tv_take_position(cursor);
  if (!reader->forms[name].name)
    reader->forms[name] = find_form(reader, file->op_names.items[name]);
  op_header header = {.form = &reader->forms[name], .position = reader->position};

  if (parts & HAS_ATTRIBUTES)
    read_attributes(reader, cursor, &header);
  if (parts & HAS_PROPERTIES)
    read_properties(cursor, &header);
  for (int left = parts & HAS_RESULTS ? tv_take_count(cursor) : 0; left > 0; left--)
    TV_PUSH(file->arena, &header.result_types, tv_take_type(cursor));
  for (int left = parts & HAS_OPERANDS ? tv_take_count(cursor) : 0; left > 0; left--)
    TV_PUSH(file->arena, &header.operands, take_operand(reader, cursor));
  if (parts & HAS_SUCCESSORS)
    tv_bytecode_damaged(cursor, "an op branches to other blocks");
  if (parts & HAS_USE_LISTS)
    skip_use_lists(cursor, header.result_types.count);
  if (parts & HAS_REGIONS)
    header.region_count = tv_check_count(cursor, tv_take_flagged(cursor, &header.is_isolated));
  return header;
}

static void define(op_reader *reader, const tv_cursor *cursor, tv_value *value) {
  if (reader->next_place == reader->stack.count)
    tv_bytecode_damaged(cursor, "a region has more values than it declares");
  reader->stack.items[reader->next_place++] = value;
}

static void read_parameters(op_reader *reader, tv_cursor *cursor, tv_block *block) {
  uint64_t version = reader->file.version;
  for (int left = tv_take_count(cursor); left > 0; left--) {
    bool has_location = true;
    uint64_t type = version >= TV_BYTECODE_OPTIONAL_LOCATIONS ? tv_take_flagged(cursor, &has_location)
                                                              : tv_take_number(cursor);
    if (has_location)
      tv_take_number(cursor);
    define(reader, cursor, tv_block_add_parameter(reader->module, block, tv_bytecode_type(cursor, type)));
  }
  if (version >= TV_BYTECODE_USE_LISTS && tv_take_byte(cursor))
    skip_use_lists(cursor, block->parameters.count);
}

// Reads the ops of a block, and returns the block if it is one of the graph's.
typedef tv_block *block_reader(op_reader *reader, tv_cursor *cursor);

static tv_block *read_region(op_reader *reader, tv_cursor *cursor, block_reader *read_block) {
  tv_arena *arena = reader->file.arena;
  if (tv_take_number(cursor) != 1)
    tv_refuse(arena, TV_INVALID_ARGUMENT, "every function and region must have a body of exactly one block");
  if (++reader->depth > TV_MAX_NESTING)
    tv_refuse_nesting(arena);
  int outer_count = reader->stack.count;
  int outer_place = reader->next_place;
  int value_count = tv_take_count(cursor);
  if ((size_t)outer_count + (size_t)value_count > reader->size)
    tv_bytecode_damaged(cursor, "regions declare more values than the file can hold");
  for (int i = 0; i < value_count; i++)
    TV_PUSH(arena, &reader->stack, NULL);
  reader->next_place = outer_count;

  tv_block *block = read_block(reader, cursor);
  if (reader->next_place != reader->stack.count)
    tv_bytecode_damaged(cursor, "a region has fewer values than it declares");
  reader->stack.count = outer_count;
  reader->next_place = outer_place;
  reader->depth--;
  return block;
}

static tv_block **read_regions(op_reader *reader, tv_cursor *cursor, const op_header *header,
                               block_reader *read_block) {
  if (!header->region_count)
    return NULL;
  int outer_visible_from = reader->visible_from;
  tv_cursor section;
  if (header->is_isolated) {
    reader->visible_from = reader->stack.count;
    if (reader->file.version >= TV_BYTECODE_REGION_SECTIONS) {
      int id;
      section = tv_take_section(cursor, &id);
      cursor = &section;
    }
  }
  TV_LIST(tv_block *) blocks = {0};
  for (int i = 0; i < header->region_count; i++)
    TV_PUSH(reader->file.arena, &blocks, read_region(reader, cursor, read_block));
  reader->visible_from = outer_visible_from;
  reader->position = header->position;
  return blocks.items;
}

static block_reader read_body;

static void read_node(op_reader *reader, tv_cursor *cursor, const op_header *header, tv_block *block) {
  tv_arena *arena = reader->file.arena;
  tv_node *node = tv_block_add_node(reader->module, block, header->form->op, header->position);
  node->operands = header->operands;
  tv_assemble_attributes(arena, node, header->attributes);
  node->regions.items = read_regions(reader, cursor, header, read_body);
  node->regions.count = node->regions.capacity = header->region_count;
  for (int i = 0; i < header->result_types.count; i++)
    define(reader, cursor, tv_node_add_result(reader->module, block, node, header->result_types.items[i]));
}

static tv_block *read_body(op_reader *reader, tv_cursor *cursor) {
  tv_block *block = tv_block_create(reader->module);
  bool has_parameters;
  int op_count = tv_check_count(cursor, tv_take_flagged(cursor, &has_parameters));
  if (has_parameters)
    read_parameters(reader, cursor, block);
  for (int left = op_count; left > 0; left--) {
    op_header header = read_header(reader, cursor);
    op_role role = header.form->role;
    if (role == NODE) {
      read_node(reader, cursor, &header, block);
    } else if (role == CAST && header.operands.count == 1 && !header.region_count) {
      define(reader, cursor, header.operands.items[0]); // between the VHLO and builtin forms of one type
    } else if (role == RETURN && left == 1 && !header.region_count) {
      block->results = header.operands;
      return block;
    } else {
      tv_bytecode_damaged(cursor, "an op is out of place in a function");
    }
  }
  tv_bytecode_damaged(cursor, "a block does not end in a return");
}

static tv_block *read_module_body(op_reader *reader, tv_cursor *cursor) {
  bool has_parameters;
  for (int left = tv_check_count(cursor, tv_take_flagged(cursor, &has_parameters)); left > 0; left--) {
    op_header header = read_header(reader, cursor);
    if (header.form->role == FUNCTION && header.region_count == 1) {
      tv_block *body = read_regions(reader, cursor, &header, read_body)[0];
      tv_assemble_function(reader->module, header.attributes, body)->position = header.position;
    } else if (header.form->role == MESH && !header.region_count) {
      tv_assemble_mesh(reader->file.arena, &reader->meshes, header.attributes);
    } else {
      tv_bytecode_damaged(cursor, "the module holds an op that is neither a function nor a mesh");
    }
  }
  return NULL;
}

static tv_status *read_module(void *context) {
  op_reader *reader = context;
  tv_bytecode *file = &reader->file;
  tv_open_bytecode(file, reader->module->types, reader->bytes, reader->size);
  reader->forms = TV_NEW_ARRAY(file->arena, op_form, file->op_names.count);

  bool has_parameters;
  if (tv_take_flagged(&file->ops, &has_parameters) != 1 || has_parameters)
    tv_bytecode_damaged(&file->ops, "the file does not hold exactly one module");
  op_header header = read_header(reader, &file->ops);
  if (header.form->role != MODULE || header.region_count != 1)
    tv_bytecode_damaged(&file->ops, "the outermost op is not a module");
  read_regions(reader, &file->ops, &header, read_module_body);
  tv_assemble_module(reader->module, header.attributes, reader->meshes);
  return NULL;
}

tv_status *tv_read_bytecode(tv_module *module, const void *bytes, size_t size) {
  op_reader reader = {.module = module, .bytes = bytes, .size = size};
  tv_status *status = tv_arena_run(module->types->arena, read_module, &reader);
  const tv_position *at = &reader.position;
  return at->file ? tv_status_annotate(status, "%s:%d:%d", at->file, at->line, at->column) : status;
}
