// Parses the top level: aliases, and a module of functions and meshes. The module may be implicit.
#include "compiler/read/text/parser.h"

typedef struct {
  tv_parser parser;
  tv_module *module;
  const void *bytes;
  size_t size;
} text_reader;

static void add_dictionaries(tv_parser *parser, tv_attributes *attributes, const char *name,
                             tv_written_parameters items) {
  tv_attribute_list list = {0};
  for (int i = 0; i < items.count; i++)
    TV_PUSH(parser->arena, &list, tv_dictionary_attribute(parser->arena, items.items[i].attributes));
  tv_add_attribute(parser->arena, attributes, name, tv_list_attribute(parser->arena, list));
}

static tv_type_list types_of(tv_parser *parser, tv_written_parameters items) {
  tv_type_list types = {0};
  for (int i = 0; i < items.count; i++)
    TV_PUSH(parser->arena, &types, items.items[i].type);
  return types;
}

// Results are written as parameters are, but with no names.
static tv_written_parameters parse_function_results(tv_parser *parser) {
  tv_written_parameters results = {0};
  if (!tv_accept(parser, "->"))
    return results;
  if (!tv_accept(parser, "(")) {
    TV_PUSH(parser->arena, &results, (tv_written_parameter){.type = tv_parse_type(parser)});
    return results;
  }
  TV_FOR_EACH_ITEM(parser, ")") {
    tv_written_parameter result = {.type = tv_parse_type(parser)};
    tv_parse_optional_dictionary(parser, &result.attributes);
    TV_PUSH(parser->arena, &results, result);
  }
  return results;
}

static void parse_pretty_function(tv_parser *parser, tv_written_op *written) {
  tv_attributes *attributes = &written->attributes;
  if (tv_is_at(parser, "public") || tv_is_at(parser, "private") || tv_is_at(parser, "nested"))
    tv_parse_word(parser);
  tv_add_attribute(parser->arena, attributes, "sym_name", tv_parse_symbol(parser));
  tv_written_parameters parameters = tv_parse_parameters(parser);
  tv_written_parameters results = parse_function_results(parser);
  add_dictionaries(parser, attributes, "arg_attrs", parameters);
  add_dictionaries(parser, attributes, "res_attrs", results);
  tv_add_attribute(
      parser->arena, attributes, "function_type",
      tv_assemble_signature(parser->types, types_of(parser, parameters), types_of(parser, results)));
  if (tv_accept(parser, "attributes"))
    tv_parse_optional_dictionary(parser, attributes);
  TV_PUSH(parser->arena, &written->regions, tv_parse_region(parser, parameters));
}

static void parse_function(tv_parser *parser) {
  tv_written_op written = {.position = tv_position_here(parser)};
  const char *start = parser->next;
  if (tv_accept(parser, "\"func.func\"")) {
    tv_parse_generic_op(parser, &written);
  } else {
    tv_expect(parser, "func.func");
    parse_pretty_function(parser, &written);
  }
  const char *resume = parser->next;
  parser->next = start;
  if (written.regions.count != 1)
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "a function must have one body");
  tv_function *function = tv_assemble_function(parser->module, written.attributes, written.regions.items[0]);
  function->position = written.position;
  parser->next = resume;
  tv_note_optional_location(parser, &function->position);
}

static bool accept_mesh(tv_parser *parser) {
  tv_written_op written = {0};
  if (tv_accept(parser, "\"sdy.mesh\"")) {
    tv_parse_generic_op(parser, &written);
  } else if (tv_accept(parser, "sdy.mesh")) {
    tv_add_attribute(parser->arena, &written.attributes, "sym_name", tv_parse_symbol(parser));
    tv_expect(parser, "=");
    tv_add_attribute(parser->arena, &written.attributes, "mesh", tv_parse_mesh(parser));
    tv_parse_optional_dictionary(parser, &written.attributes);
  } else {
    return false;
  }
  tv_assemble_mesh(parser->arena, &parser->meshes, written.attributes);
  tv_note_optional_location(parser, NULL);
  return true;
}

static bool accept_member(tv_parser *parser) {
  if (!tv_is_at(parser, "func.func") && !tv_is_at(parser, "\"func.func\""))
    return accept_mesh(parser);
  parse_function(parser);
  return true;
}

static void parse_module_body(tv_parser *parser) {
  tv_expect(parser, "{");
  while (!tv_accept(parser, "}"))
    if (!accept_member(parser))
      tv_expected(parser, "`func.func` or `}`");
}

static bool accept_module(tv_parser *parser, tv_written_op *written) {
  if (tv_accept(parser, "\"builtin.module\"")) {
    tv_parse_generic_head(parser, written);
    tv_expect(parser, "(");
    parse_module_body(parser);
    tv_expect(parser, ")");
    tv_parse_generic_tail(parser, written);
  } else if (tv_accept(parser, "module") || tv_accept(parser, "builtin.module")) {
    if (tv_is_at(parser, "@"))
      tv_add_attribute(parser->arena, &written->attributes, "sym_name", tv_parse_symbol(parser));
    if (tv_accept(parser, "attributes"))
      tv_parse_optional_dictionary(parser, &written->attributes);
    parse_module_body(parser);
  } else {
    return false;
  }
  tv_note_optional_location(parser, NULL);
  return true;
}

static void parse_aliases(tv_parser *parser) {
  while (tv_is_at(parser, "#") || tv_is_at(parser, "!")) {
    tv_span name = tv_parse_name(parser, *parser->next);
    tv_expect(parser, "=");
    const char *text = parser->next;
    if (tv_is_at(parser, "loc"))
      tv_note_optional_location(parser, NULL);
    else
      tv_parse_attribute(parser);
    *tv_map_place(parser->arena, &parser->aliases, name.start, name.length) = (void *)text;
  }
}

static tv_status *read_text(void *context) {
  text_reader *reader = context;
  tv_parser *parser = &reader->parser;
  tv_open_parser(parser, reader->module->types, reader->bytes, reader->size);
  parser->module = reader->module;
  tv_written_op module = {0};
  parse_aliases(parser);
  if (!accept_module(parser, &module)) {
    if (!accept_member(parser))
      tv_expected(parser, "a StableHLO program, as MLIR bytecode or as text with `module` or `func.func`");
    do
      parse_aliases(parser);
    while (accept_member(parser));
  }
  parse_aliases(parser);
  if (tv_peek(parser) || parser->next < parser->end)
    tv_expected(parser, "the end of the program");
  tv_assemble_module(parser->module, module.attributes, parser->meshes);
  tv_resolve_locations(parser);
  return NULL;
}

tv_status *tv_read_text(tv_module *module, const void *bytes, size_t size) {
  text_reader reader = {.module = module, .bytes = bytes, .size = size};
  tv_status *status = tv_arena_run(module->types->arena, read_text, &reader);
  if (!status || !reader.parser.next)
    return status;
  tv_position at = tv_position_here(&reader.parser);
  return tv_status_annotate(status, "%s:%d:%d", at.file, at.line, at.column);
}
