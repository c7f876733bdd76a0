#include "compiler/codegen/sort/keys.h"

#include "base/map.h"
#include "base/text.h"

#include <string.h>

enum { LEFT = 1, RIGHT = 2 };

// Value numbering: two values have one formula if they are computed alike, but for the side whose parameters
// they use.
typedef struct {
  const void *formula;
  int sides;
} origin;

typedef struct {
  tv_arena *arena;
  const tv_block *comparator;
  tv_map origins;  // by value id, for values that depend on a parameter
  tv_map formulas; // by their descriptions
} matcher;

static origin origin_of(const matcher *match, const tv_value *value) {
  if (!value->node && value->block == match->comparator)
    return (origin){match->comparator->parameters.items[value->index & ~1], value->index % 2 ? RIGHT : LEFT};
  const origin *known = tv_map_find(&match->origins, &value->id, sizeof value->id);
  return known ? *known : (origin){value, 0};
}

static void describe_attribute(tv_text *description, const tv_attribute *attribute) {
  if (attribute->kind == TV_ATTRIBUTE_INTEGER)
    tv_text_append(description, &attribute->integer, sizeof attribute->integer);
  else if (attribute->kind == TV_ATTRIBUTE_STRING)
    tv_text_append(description, attribute->string.data, attribute->string.length + 1);
  else
    tv_text_append(description, &attribute, sizeof(const tv_attribute *));
}

static void note_origin(matcher *match, const tv_node *node) {
  const tv_value *value = tv_result(node, 0);
  tv_text description = {.arena = match->arena};
  tv_text_append(&description, &node->op, sizeof node->op);
  tv_text_append(&description, &value->type, sizeof(const tv_type *));
  origin own = {0};
  for (int i = 0; i < node->operands.count; i++) {
    origin operand = origin_of(match, tv_operand(node, i));
    tv_text_append(&description, &operand.formula, sizeof operand.formula);
    own.sides |= operand.sides;
  }
  if (!own.sides)
    return;
  for (int i = 0; i < node->attributes.count; i++)
    describe_attribute(&description, node->attributes.items[i].value);
  void **formula = tv_map_place(match->arena, &match->formulas, description.data, description.length);
  own.formula = formula;
  *tv_map_place(match->arena, &match->origins, &value->id, sizeof value->id) =
      TV_COPY_ARRAY(match->arena, origin, &own, 1);
}

// A comparison, in the given direction, of one function of the two sides.
static bool match_comparison(const matcher *match, const tv_value *value, const char *direction,
                             tv_sort_key *out) {
  const tv_node *node = tv_defined_by(value, TV_OP_COMPARE);
  if (!node || strcmp(tv_node_string(node, TV_ATTR_COMPARISON_DIRECTION), direction) != 0)
    return false;
  origin a = origin_of(match, tv_operand(node, 0)), b = origin_of(match, tv_operand(node, 1));
  *out = (tv_sort_key){.value = tv_operand(node, 0),
                       .is_descending = (a.sides == RIGHT) != (direction[0] == 'G'),
                       .is_total = strcmp(tv_node_string(node, TV_ATTR_COMPARE_TYPE), "TOTALORDER") == 0};
  return a.formula == b.formula && a.sides + b.sides == LEFT + RIGHT && a.sides && b.sides;
}

static bool match_order(const matcher *match, const tv_value *value, tv_sort_key *out) {
  return match_comparison(match, value, "LT", out) || match_comparison(match, value, "GT", out);
}

// Whether `order` compares a key, and `tie` tests that same key with EQ or NE.
static bool match_tie(const matcher *match, const tv_value *order, const tv_value *tie, const char *direction,
                      tv_sort_key *out) {
  tv_sort_key tied;
  return match_order(match, order, out) && match_comparison(match, tie, direction, &tied) &&
         tied.is_total == out->is_total &&
         origin_of(match, tied.value).formula == origin_of(match, out->value).formula;
}

// Takes `less | (equal & rest)`, or a select that says the same. Returns `rest`, or NULL.
static const tv_value *match_leading_key(const matcher *match, const tv_value *value, tv_sort_key *out) {
  const tv_node *choice = tv_defined_by(value, TV_OP_SELECT), *either = tv_defined_by(value, TV_OP_OR);
  for (int side = 0; side < 2; side++) {
    if (choice &&
        match_tie(match, tv_operand(choice, 1 + side), tv_operand(choice, 0), side ? "EQ" : "NE", out))
      return tv_operand(choice, 2 - side);
    const tv_node *both = either ? tv_defined_by(tv_operand(either, 1 - side), TV_OP_AND) : NULL;
    for (int tie = 0; both && tie < 2; tie++)
      if (match_tie(match, tv_operand(either, side), tv_operand(both, tie), "EQ", out))
        return tv_operand(both, 1 - tie);
  }
  return NULL;
}

tv_sort_keys tv_match_sort_keys(tv_arena *arena, const tv_block *comparator) {
  matcher match = {.arena = arena, .comparator = comparator};
  for (int i = 0; i < comparator->nodes.count; i++)
    note_origin(&match, comparator->nodes.items[i]);
  tv_sort_keys keys = {0};
  for (const tv_value *rest = comparator->results.items[0]; rest;) {
    tv_sort_key key;
    bool is_last = match_order(&match, rest, &key);
    if (!is_last)
      rest = match_leading_key(&match, rest, &key);
    TV_PUSH(arena, &keys, key);
    if (is_last)
      return keys;
  }
  return (tv_sort_keys){0};
}
