// Parses Shardy's meshes and shardings, and StableHLO's meshes.
#include "compiler/read/sharding.h"
#include "compiler/read/text/parser.h"

static bool accept_field(tv_parser *parser, const char *name) {
  bool is_there = tv_accept(parser, name);
  if (is_there)
    tv_expect(parser, "=");
  return is_there;
}

// <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>
const tv_attribute *tv_parse_mesh(tv_parser *parser) {
  tv_attribute_list axes = {0};
  tv_integers device_ids = {0};
  tv_expect(parser, "<");
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    const tv_attribute *name = tv_parse_string(parser);
    tv_expect(parser, "=");
    TV_PUSH(parser->arena, &axes, tv_axis_attribute(parser->arena, name, 0, tv_parse_integer(parser)));
  }
  if (tv_accept(parser, ",") && accept_field(parser, "device_ids"))
    device_ids = tv_parse_integers(parser);
  tv_expect(parser, ">");
  return tv_mesh_attribute(parser->arena, axes, device_ids);
}

// <axes=[<name = "x", size = 2>], device_ids = dense<[1, 0]> : tensor<2xi64>>
const tv_attribute *tv_parse_stablehlo_mesh(tv_parser *parser) {
  tv_attribute_list axes = {0};
  tv_expect(parser, "<");
  accept_field(parser, "axes");
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    tv_accept(parser, "#stablehlo.mesh_axis");
    TV_PUSH(parser->arena, &axes, tv_dictionary_attribute(parser->arena, tv_parse_fields(parser)));
  }
  bool has_ids = tv_accept(parser, ",") && accept_field(parser, "device_ids");
  const tv_attribute *ids = has_ids ? tv_parse_attribute(parser) : NULL;
  tv_expect(parser, ">");
  return tv_stablehlo_mesh_attribute(parser->arena, tv_list_attribute(parser->arena, axes), ids);
}

// (2)4
static const tv_attribute *parse_part_of_axis(tv_parser *parser, const tv_attribute *name) {
  tv_expect(parser, "(");
  int64_t pre_size = tv_parse_integer(parser);
  tv_expect(parser, ")");
  return tv_axis_attribute(parser->arena, name, pre_size, tv_parse_integer(parser));
}

// <name = "x", sub_axis_info = (2)4>
const tv_attribute *tv_parse_stablehlo_axis(tv_parser *parser) {
  tv_expect(parser, "<");
  accept_field(parser, "name");
  const tv_attribute *name = tv_parse_string(parser);
  bool is_part = tv_accept(parser, ",") && accept_field(parser, "sub_axis_info");
  const tv_attribute *axis =
      is_part ? parse_part_of_axis(parser, name) : tv_axis_attribute(parser->arena, name, 0, 0);
  tv_expect(parser, ">");
  return axis;
}

// "x", or "x":(2)4
static const tv_attribute *parse_axis(tv_parser *parser) {
  const tv_attribute *name = tv_parse_string(parser);
  return tv_accept(parser, ":") ? parse_part_of_axis(parser, name)
                                : tv_axis_attribute(parser->arena, name, 0, 0);
}

// {"x", "y", ?}
static tv_attribute_list parse_axes(tv_parser *parser, bool *out_is_closed) {
  tv_attribute_list axes = {0};
  *out_is_closed = true;
  tv_expect(parser, "{");
  TV_FOR_EACH_ITEM(parser, "}") {
    if (tv_accept(parser, "?"))
      *out_is_closed = false;
    else
      TV_PUSH(parser->arena, &axes, parse_axis(parser));
  }
  return axes;
}

// {"x"}p1
static const tv_attribute *parse_dimension(tv_parser *parser) {
  bool is_closed;
  tv_attribute_list axes = parse_axes(parser, &is_closed);
  int64_t priority = -1;
  if (tv_peek(parser) == 'p') {
    parser->next++;
    priority = tv_parse_integer(parser);
  }
  return tv_dimension_attribute(parser->arena, axes, is_closed, priority);
}

static tv_unreduced_kind parse_unreduced_kind(tv_parser *parser) {
  if (tv_accept(parser, "max"))
    return TV_UNREDUCED_MAX;
  if (tv_accept(parser, "min"))
    return TV_UNREDUCED_MIN;
  tv_accept(parser, "sum");
  return TV_UNREDUCED_SUM;
}

// <@mesh, [{"x"}, {}], replicated={"y"}, unreduced=max{"z"}>
const tv_attribute *tv_parse_sharding(tv_parser *parser) {
  tv_attribute_list dimensions = {0};
  tv_attribute_list replicated = {0};
  tv_attribute_list unreduced = {0};
  tv_unreduced_kind reduction = TV_UNREDUCED_SUM;
  tv_expect(parser, "<");
  const tv_attribute *mesh = tv_accept(parser, "mesh") ? tv_parse_mesh(parser) : tv_parse_symbol(parser);
  tv_expect(parser, ",");
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    TV_PUSH(parser->arena, &dimensions, parse_dimension(parser));
  }
  while (tv_has_next_item(parser, ">")) {
    bool is_closed;
    if (accept_field(parser, "replicated")) {
      replicated = parse_axes(parser, &is_closed);
    } else if (accept_field(parser, "unreduced")) {
      reduction = parse_unreduced_kind(parser);
      unreduced = parse_axes(parser, &is_closed);
    } else {
      tv_expected(parser, "`replicated` or `unreduced`");
    }
  }
  return tv_sharding_attribute(parser->arena, mesh, dimensions, replicated, unreduced, reduction);
}

const tv_attribute *tv_parse_shardings(tv_parser *parser) {
  tv_attribute_list shardings = {0};
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    TV_PUSH(parser->arena, &shardings, tv_parse_sharding(parser));
  }
  return tv_list_attribute(parser->arena, shardings);
}

const tv_attribute *tv_parse_manual_axes(tv_parser *parser) {
  tv_attribute_list names = {0};
  tv_expect(parser, "{");
  TV_FOR_EACH_ITEM(parser, "}") {
    TV_PUSH(parser->arena, &names, tv_parse_string(parser));
  }
  return tv_list_attribute(parser->arena, names);
}
