// Values are numbered as they are printed, so the text depends on the graph alone.
#include "compiler/ir/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

// Beyond the first two, an abbreviated dump leaves out a constant or the end of a string. Beyond the third,
// a whole one has a constant's bytes in hex.
enum { MAX_BRIEF_ELEMENTS = 16, MAX_BRIEF_CHARACTERS = 200, MAX_DECIMAL_ELEMENTS = 256 };

const char *const tv_tiling_kind_names[] = {[TV_TILING_REPLICATED] = "replicated",
                                            [TV_TILING_ONE_PARTITION] = "one_partition",
                                            [TV_TILING_TILED] = "tiled",
                                            [TV_TILING_UNREDUCED_MAX] = "unreduced_max",
                                            [TV_TILING_UNREDUCED_MIN] = "unreduced_min",
                                            NULL};

typedef struct {
  tv_text *text;
  tv_print_options options;
  int *numbers; // by value id; 0 until the value is defined
  int value_count, last_number;
  tv_map type_names;
} printer;

// What a function says of its parameters, or of its results. Each is NULL or has an entry for each value.
typedef struct {
  const tv_attributes *attributes;
  const tv_array_tiling *tilings;
} signature_side;

static void print_type(printer *out, const tv_type *type) {
  uintptr_t key = (uintptr_t)type;
  void **name = tv_map_place(out->text->arena, &out->type_names, &key, sizeof key);
  if (!*name)
    *name = tv_arena_printf(out->text->arena, "%s", tv_type_name(out->text->arena, type));
  tv_text_printf(out->text, "%s", (const char *)*name);
}

static const char *separator(int64_t index) {
  return index ? ", " : "";
}

// The decimal point is a full stop whatever the host's locale.
static void print_decimal(printer *out, double value, int digits, bool needs_point) {
  char buffer[48];
  snprintf(buffer, sizeof buffer, "%.*g", digits, value);
  int whole = (int)strspn(buffer, "-0123456789");
  const char *rest = buffer + whole + strcspn(buffer + whole, "0123456789e");
  const char *point = rest > buffer + whole ? "." : needs_point && !*rest ? ".0" : "";
  tv_text_printf(out->text, "%.*s%s%s", whole, buffer, point, rest);
}

// A NaN prints as its bits, to keep its sign and payload.
static void print_scalar(printer *out, tv_element element, uint64_t bits, bool needs_point) {
  double real = tv_decode_real(element, bits);
  if (tv_is_signed(element))
    tv_text_printf(out->text, "%" PRId64, tv_decode_integer(element, bits));
  else if (!tv_is_float(element))
    tv_text_printf(out->text, "%" PRIu64, bits);
  else if (isfinite(real))
    print_decimal(out, real, element == TV_F64 ? 17 : 9, needs_point);
  else if (isinf(real) && !needs_point)
    tv_text_printf(out->text, "%sinf", real < 0 ? "-" : "");
  else
    tv_text_printf(out->text, "0x%" PRIX64, bits);
}

static void print_hex_bytes(printer *out, const uint8_t *bytes, int64_t size) {
  static const char digits[] = "0123456789ABCDEF";
  tv_text_printf(out->text, "\"0x");
  for (int64_t i = 0; i < size; i++)
    tv_text_append(out->text, (char[]){digits[bytes[i] >> 4], digits[bytes[i] & 15]}, 2);
  tv_text_printf(out->text, "\"");
}

// Complex numbers print as their parts in turn.
static void print_tensor(printer *out, const tv_tensor *tensor, const tv_type *implied_type) {
  const tv_type *type = tensor->type;
  int64_t count = tensor->is_splat ? 1 : type->count;
  tv_text_printf(out->text, "dense<");
  if (count > MAX_BRIEF_ELEMENTS && out->options.abbreviates) {
    tv_text_printf(out->text, "%" PRId64 " elements, hash %016" PRIx64, count,
                   tv_hash_bytes(tensor->data, (size_t)tv_type_bytes(type)));
  } else if (count > MAX_DECIMAL_ELEMENTS) {
    print_hex_bytes(out, tensor->data, tv_type_bytes(type));
  } else {
    tv_type part = {.element = tv_real_element(type->element)};
    tv_tensor parts = {.type = &part, .data = tensor->data};
    for (int64_t i = 0; i < count * (tv_is_complex(type->element) ? 2 : 1); i++) {
      tv_text_printf(out->text, "%s", separator(i));
      print_scalar(out, part.element, tv_tensor_bits(&parts, i), false);
    }
  }
  tv_text_printf(out->text, ">%s", type == implied_type ? "" : " : ");
  if (type != implied_type)
    print_type(out, type);
}

static void print_string(printer *out, const char *data, size_t length) {
  size_t shown = out->options.abbreviates && length > MAX_BRIEF_CHARACTERS ? MAX_BRIEF_CHARACTERS : length;
  tv_text_printf(out->text, "\"");
  for (size_t i = 0; i < shown; i++) {
    bool is_plain = data[i] >= ' ' && data[i] <= '~' && data[i] != '"' && data[i] != '\\';
    tv_text_printf(out->text, is_plain ? "%c" : "\\%02X", (unsigned char)data[i]);
  }
  tv_text_printf(out->text, "\"%s", shown < length ? "..." : "");
}

// In quotes, unless it is a word.
static void print_name(printer *out, const char *name) {
  size_t plain = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789.");
  if (name[plain] || name[0] <= '9')
    print_string(out, name, strlen(name));
  else
    tv_text_printf(out->text, "%s", name);
}

static void print_integers(printer *out, tv_integers integers) {
  tv_text_printf(out->text, "[");
  for (int i = 0; i < integers.count; i++)
    tv_text_printf(out->text, "%s%" PRId64, separator(i), integers.items[i]);
  tv_text_printf(out->text, "]");
}

static bool is_number(const tv_attribute *attribute) {
  return attribute->kind == TV_ATTRIBUTE_INTEGER || attribute->kind == TV_ATTRIBUTE_REAL;
}

// As in MLIR, it is an i64 or an f64 unless a type follows.
static void print_number(printer *out, const tv_attribute *number, bool keeps_type) {
  bool is_real = number->kind == TV_ATTRIBUTE_REAL;
  tv_element usual = is_real ? TV_F64 : TV_I64, element = keeps_type ? number->element : usual;
  if (element == TV_BOOL) {
    tv_text_printf(out->text, "%s", number->integer ? "true" : "false");
    return;
  }
  print_scalar(out, element,
               is_real ? tv_encode_real(element, number->real) : tv_encode_integer(element, number->integer),
               true);
  if (element != usual || (is_real && !isfinite(number->real)))
    tv_text_printf(out->text, " : %s", tv_elements[element].name);
}

static void print_dictionary(printer *out, const tv_attributes *attributes, const tv_node *owner);

static void print_attribute(printer *out, const tv_attribute *attribute) {
  switch (attribute->kind) {
  case TV_ATTRIBUTE_INTEGER:
  case TV_ATTRIBUTE_REAL:
    print_number(out, attribute, true);
    break;
  case TV_ATTRIBUTE_STRING:
    print_string(out, attribute->string.data, attribute->string.length);
    break;
  case TV_ATTRIBUTE_INTEGERS:
    print_integers(out, attribute->integers);
    break;
  case TV_ATTRIBUTE_TENSOR:
    print_tensor(out, &attribute->tensor, NULL);
    break;
  case TV_ATTRIBUTE_TYPE:
    print_type(out, attribute->type);
    break;
  case TV_ATTRIBUTE_LIST: // marked where it could be taken for INTEGERS
    tv_text_printf(out->text, "%s[",
                   !attribute->list.count || is_number(attribute->list.items[0]) ? "list" : "");
    for (int i = 0; i < attribute->list.count; i++) {
      tv_text_printf(out->text, "%s", separator(i));
      print_attribute(out, attribute->list.items[i]);
    }
    tv_text_printf(out->text, "]");
    break;
  case TV_ATTRIBUTE_DICTIONARY:
    print_dictionary(out, &attribute->dictionary, NULL);
    break;
  }
}

// `owner` is the node that has these attributes, or NULL. A number that ops.def declares has a value only, so
// its type is left out, as is that of a constant's value.
static void print_dictionary(printer *out, const tv_attributes *attributes, const tv_node *owner) {
  tv_text_printf(out->text, "{");
  for (int i = 0; i < attributes->count; i++) {
    const tv_named_attribute *entry = &attributes->items[i];
    tv_text_printf(out->text, "%s", separator(i));
    print_name(out, entry->name);
    tv_text_printf(out->text, " = ");
    if (owner && is_number(entry->value) && tv_declared_attribute(owner->op, entry->name))
      print_number(out, entry->value, false);
    else if (owner && owner->op == TV_OP_CONSTANT && entry->value->kind == TV_ATTRIBUTE_TENSOR)
      print_tensor(out, &entry->value->tensor, tv_result(owner, 0)->type);
    else
      print_attribute(out, entry->value);
  }
  tv_text_printf(out->text, "}");
}

static void print_attributes(printer *out, const tv_attributes *attributes, const tv_node *owner) {
  if (!attributes->count)
    return;
  tv_text_printf(out->text, " ");
  print_dictionary(out, attributes, owner);
}

static void print_signature_entry(printer *out, signature_side side, int index) {
  if (side.attributes)
    print_attributes(out, &side.attributes[index], NULL);
  const tv_array_tiling *tiling = side.tilings ? &side.tilings[index] : NULL;
  if (!tiling || tiling->kind == TV_TILING_REPLICATED)
    return;
  tv_text_printf(out->text, " %s<", tv_tiling_kind_names[tiling->kind]);
  print_integers(out, tiling->tiles);
  tv_text_printf(out->text, ", partial_sums = %" PRId64 ", copies = %" PRId64 ", partitions = ",
                 tiling->partial_sum_count, tiling->copy_count);
  print_integers(out, tiling->partitions);
  tv_text_printf(out->text, ">");
}

// A value that was never defined prints as %0.
static void print_uses(printer *out, tv_values values, signature_side side) {
  for (int i = 0; i < values.count; i++) {
    int id = values.items[i]->id;
    tv_text_printf(out->text, "%s%%%d", i ? ", " : " ", id < out->value_count ? out->numbers[id] : 0);
    print_signature_entry(out, side, i);
  }
}

static void print_definitions(printer *out, tv_values values, signature_side side) {
  for (int i = 0; i < values.count; i++) {
    out->last_number++;
    if (values.items[i]->id < out->value_count)
      out->numbers[values.items[i]->id] = out->last_number;
    tv_text_printf(out->text, "%s%%%d: ", separator(i), out->last_number);
    print_type(out, values.items[i]->type);
    print_signature_entry(out, side, i);
  }
}

static void print_block(printer *out, const tv_block *block, const tv_function *function, int indent);

static void print_node(printer *out, const tv_node *node, int indent) {
  tv_text_printf(out->text, "%*s", indent, "");
  print_definitions(out, node->results, (signature_side){0});
  tv_text_printf(out->text, "%s%s", node->results.count ? " = " : "", tv_ops[node->op].name);
  print_uses(out, node->operands, (signature_side){0});
  print_attributes(out, &node->attributes, node);
  for (int i = 0; i < node->regions.count; i++) {
    tv_text_printf(out->text, " ");
    print_block(out, node->regions.items[i], NULL, indent);
  }
  for (int i = 0; out->options.comments && i < node->results.count; i++) {
    int id = tv_result(node, i)->id;
    if (out->options.comments[id])
      tv_text_printf(out->text, "  // %%%d %s", out->numbers[id], out->options.comments[id]);
  }
  tv_text_printf(out->text, "\n");
}

// `function` is NULL for a region.
static void print_block(printer *out, const tv_block *block, const tv_function *function, int indent) {
  static const tv_function region = {0};
  function = function ? function : &region;
  tv_text_printf(out->text, "(");
  print_definitions(out, block->parameters,
                    (signature_side){function->parameter_attributes, function->parameter_tilings});
  tv_text_printf(out->text, ")%s", function->has_bounded_results ? " has_bounded_results" : "");
  if (function->remarks) {
    tv_text_printf(out->text, " remarks ");
    print_string(out, function->remarks, strlen(function->remarks));
  }
  tv_text_printf(out->text, " {\n");
  for (int i = 0; i < block->nodes.count; i++)
    print_node(out, block->nodes.items[i], indent + 2);
  tv_text_printf(out->text, "%*sreturn", indent + 2, "");
  print_uses(out, block->results, (signature_side){function->result_attributes, function->result_tilings});
  tv_text_printf(out->text, "\n%*s}", indent, "");
}

static void print_flags(printer *out, const char *name, tv_flags flags) {
  for (int i = 0; i < flags.count; i++)
    tv_text_printf(out->text, ", %s%s%d%s", i ? "" : name, i ? "" : " = [", flags.items[i],
                   i == flags.count - 1 ? "]" : "");
}

// On one device, no pass looks at the other fields.
static void print_grid(printer *out, const tv_grid *grid) {
  if (!grid || (grid->replica_count == 1 && grid->partition_count == 1))
    return;
  tv_text_printf(out->text, " grid {replicas = %d, partitions = %d%s", grid->replica_count,
                 grid->partition_count, grid->is_whole_program ? ", is_whole_program" : "");
  print_flags(out, "free_parameters", grid->free_parameters);
  print_flags(out, "free_results", grid->free_results);
  tv_text_printf(out->text, "%s%s%s}", grid->support.can_reduce ? ", can_reduce" : "",
                 grid->support.can_stride ? ", can_stride" : "",
                 grid->support.spans_processes ? ", spans_processes" : "");
}

void tv_print_module_with(tv_text *text, const tv_module *module, tv_print_options options) {
  printer out = {.text = text,
                 .options = options,
                 .numbers = options.out_numbers ? options.out_numbers
                                                : TV_NEW_ARRAY(text->arena, int, module->value_count),
                 .value_count = module->value_count};
  tv_text_printf(text, "module @");
  print_name(&out, module->name);
  print_attributes(&out, &module->attributes, NULL);
  print_grid(&out, module->grid);
  tv_text_printf(text, "\n");
  for (int i = 0; i < module->functions.count; i++) {
    const tv_function *function = module->functions.items[i];
    out.last_number = 0;
    tv_text_printf(text, "\nfunction @");
    print_name(&out, function->name);
    print_block(&out, function->body, function, 0);
    tv_text_printf(text, "\n");
  }
}

void tv_print_module(tv_text *text, const tv_module *module) {
  tv_print_module_with(text, module, (tv_print_options){0});
}
