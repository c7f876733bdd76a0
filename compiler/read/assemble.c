#include "compiler/read/assemble.h"

#include "base/integers.h"
#include <inttypes.h>
#include <string.h>

enum { MAX_INTEGERS = 2 * TV_MAX_INPUT_RANK };

void tv_refuse(tv_arena *arena, tv_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tv_status *status = tv_error_v(code, format, arguments);
  va_end(arguments);
  tv_arena_escape(arena, status);
}

void tv_refuse_op(tv_arena *arena, const char *name) {
  tv_refuse(arena, TV_UNIMPLEMENTED,
            "Trivet does not know the op `%.200s`; write the program without it, or upgrade Trivet", name);
}

void tv_refuse_quantized(tv_arena *arena) {
  tv_refuse(arena, TV_UNIMPLEMENTED,
            "quantized types are not supported; use plain integers and apply the scales in the program");
}

void tv_refuse_unranked(tv_arena *arena) {
  tv_refuse(arena, TV_UNIMPLEMENTED, "unranked tensors are not supported; give every tensor a rank");
}

void tv_refuse_scaled_dot(tv_arena *arena) {
  tv_refuse(arena, TV_UNIMPLEMENTED,
            "stablehlo.dot_general: block scaling and structured sparsity are not supported; scale or expand "
            "the operands in the program");
}

void tv_refuse_nesting(tv_arena *arena) {
  tv_refuse(arena, TV_INVALID_ARGUMENT,
            "regions, types or attributes nest more than %d deep, or expand without measure; flatten them",
            TV_MAX_NESTING);
}

tv_op tv_find_op(const char *name) {
  if (strncmp(name, "trivet.", strlen("trivet.")) == 0)
    return TV_OP_COUNT;
  tv_op op = 0;
  while (op < TV_OP_COUNT && strcmp(tv_ops[op].name, name) != 0 &&
         !(tv_ops[op].alias && strcmp(tv_ops[op].alias, name) == 0))
    op++;
  return op;
}

void tv_add_attribute(tv_arena *arena, tv_attributes *attributes, const char *name,
                      const tv_attribute *value) {
  if (value)
    TV_PUSH(arena, attributes, (tv_named_attribute){name, value});
}

typedef struct {
  int64_t items[MAX_INTEGERS];
  int count;
} flat_integers;

static bool append_integer(flat_integers *flat, int64_t value) {
  if (flat->count == MAX_INTEGERS)
    return false;
  flat->items[flat->count++] = value;
  return true;
}

// False when `value` holds anything but a few integers.
static bool flatten(const tv_attribute *value, flat_integers *flat) {
  bool is_flat = true;
  if (value->kind == TV_ATTRIBUTE_LIST) {
    for (int i = 0; is_flat && i < value->list.count; i++)
      is_flat = flatten(value->list.items[i], flat);
  } else if (value->kind == TV_ATTRIBUTE_TENSOR) {
    const tv_type *type = value->tensor.type;
    is_flat = tv_is_integer(type->element) || type->element == TV_BOOL;
    for (int64_t i = 0; is_flat && i < type->count; i++)
      is_flat = append_integer(flat, tv_decode_integer(type->element, tv_tensor_bits(&value->tensor, i)));
  } else {
    is_flat = value->kind == TV_ATTRIBUTE_INTEGER && append_integer(flat, value->integer);
  }
  return is_flat;
}

static int64_t greatest_choice(const tv_attribute_info *info, const tv_attribute *choices) {
  int64_t greatest = 0;
  for (int i = 0; i < choices->list.count; i++) {
    const tv_attribute *item = choices->list.items[i];
    for (int number = 0; info->choices[number]; number++)
      if (item->kind == TV_ATTRIBUTE_STRING ? strcmp(item->string.data, info->choices[number]) == 0
                                            : item->kind == TV_ATTRIBUTE_INTEGER && item->integer == number)
        greatest = tv_max(greatest, number);
  }
  return greatest;
}

// What cannot be converted stays as it is, for the verifier to refuse.
static const tv_attribute *convert(tv_arena *arena, const tv_attribute_info *info,
                                   const tv_attribute *value) {
  if (info->is_greatest_of_list && value->kind == TV_ATTRIBUTE_LIST)
    value = tv_integer_attribute(arena, greatest_choice(info, value));
  if (info->choices && value->kind == TV_ATTRIBUTE_INTEGER) {
    for (int i = 0; info->choices[i]; i++)
      if (i == value->integer)
        return tv_string_attribute(arena, info->choices[i], strlen(info->choices[i]));
  } else if (info->kind == TV_ATTRIBUTE_INTEGERS) {
    flat_integers flat;
    flat.count = 0;
    if (flatten(value, &flat))
      return tv_integers_attribute(arena, flat.items, flat.count);
  } else if (info->kind == TV_ATTRIBUTE_REAL && value->kind == TV_ATTRIBUTE_INTEGER) {
    return tv_real_attribute(arena, (double)value->integer);
  }
  return value;
}

static int first_operand_rank(const tv_node *node) {
  return node->operands.count ? tv_operand(node, 0)->type->rank : 0;
}

static const tv_attribute *default_value(tv_arena *arena, const tv_node *node,
                                         const tv_attribute_info *info) {
  if (info->presence == TV_REQUIRED || info->presence == TV_OPTIONAL)
    return NULL;
  if (info->presence != TV_DEFAULT) {
    int axes = first_operand_rank(node) - (info->presence == TV_FOR_EACH_SPATIAL ? 2 : 0);
    int64_t items[MAX_INTEGERS];
    int count = 0;
    while (count < (info->is_paired ? 2 * axes : axes))
      items[count++] = info->fill;
    return tv_integers_attribute(arena, items, count);
  }
  if (info->kind == TV_ATTRIBUTE_INTEGER || info->choices)
    return convert(arena, info, tv_integer_attribute(arena, info->fill));
  if (info->kind == TV_ATTRIBUTE_STRING)
    return tv_string_attribute(arena, "", 0);
  tv_attribute *empty = TV_NEW(arena, tv_attribute);
  empty->kind = info->kind;
  return empty;
}

// VHLO has no absent attributes, and writes an empty tensor for a window's lists and for optional tensors.
static bool stands_for_absent(const tv_attribute_info *info, const tv_attribute *value) {
  return info->presence != TV_REQUIRED && value->kind == TV_ATTRIBUTE_TENSOR && !value->tensor.type->count;
}

void tv_assemble_attributes(tv_arena *arena, tv_node *node, tv_attributes given) {
  if (node->op == TV_OP_DOT_GENERAL && node->operands.count > 2)
    tv_refuse_scaled_dot(arena);
  const tv_op_info *row = &tv_ops[node->op];
  for (int i = 0; i < row->attribute_count; i++) {
    const tv_attribute_info *info = &row->attributes[i];
    if (info->presence == TV_DROPPED || info->presence == TV_INTERNAL_ONLY)
      continue;
    const tv_attribute *value = tv_attributes_find(&given, info->name);
    bool is_given = value && !stands_for_absent(info, value);
    value = is_given ? convert(arena, info, value) : default_value(arena, node, info);
    tv_add_attribute(arena, &node->attributes, info->name, value);
  }
  for (int i = 0; i < given.count; i++)
    if (!tv_declared_attribute(node->op, given.items[i].name))
      TV_PUSH(arena, &node->attributes, given.items[i]);

  if (node->op == TV_OP_SORT && tv_node_integer(node, TV_ATTR_DIMENSION) < 0) {
    int64_t axis = tv_node_integer(node, TV_ATTR_DIMENSION) + first_operand_rank(node);
    tv_node_set(arena, node, TV_ATTR_DIMENSION, tv_integer_attribute(arena, axis));
  }
}

static bool is_array(const tv_type *type) {
  return tv_elements[type->element].kind != TV_KIND_OPAQUE;
}

// Empty and unbounded axes count as one.
static void check_element_count(tv_arena *arena, tv_integers dims, tv_integers bounds) {
  int64_t count = 1;
  for (int axis = 0; axis < dims.count; axis++) {
    int64_t size = tv_max(tv_max(dims.items[axis], bounds.count ? bounds.items[axis] : 1), 1);
    if (size > TV_MAX_ELEMENTS / count)
      tv_refuse(arena, TV_RESOURCE_EXHAUSTED,
                "a tensor with a dimension of %" PRId64 " has more than %" PRId64
                " elements, which is out of memory's reach; work on it in parts",
                size, TV_MAX_ELEMENTS);
    count *= size;
  }
}

const tv_type *tv_assemble_array_type(tv_types *types, const tv_type *element, tv_integers dims,
                                      tv_integers bounds) {
  if (element->rank || !is_array(element))
    tv_refuse(types->arena, TV_INVALID_ARGUMENT, "a tensor's elements must be booleans or numbers, not %s",
              tv_type_name(types->arena, element));
  if (dims.count > TV_MAX_INPUT_RANK)
    tv_refuse(types->arena, TV_UNIMPLEMENTED, "a tensor has rank %d; merge axes until it has %d or fewer",
              dims.count, TV_MAX_INPUT_RANK);
  bool has_valid_bounds = !bounds.count || bounds.count == dims.count;
  for (int axis = 0; has_valid_bounds && axis < bounds.count; axis++)
    has_valid_bounds =
        bounds.items[axis] == TV_DYNAMIC || (bounds.items[axis] >= 0 && dims.items[axis] == TV_DYNAMIC);
  if (!has_valid_bounds)
    tv_refuse(types->arena, TV_INVALID_ARGUMENT,
              "a tensor's bounds must have an entry for each axis, which is `?` for a static one");
  check_element_count(types->arena, dims, bounds);
  return tv_bounded_type(types, element->element, dims.count, dims.items, bounds.count ? bounds.items : NULL);
}

const tv_type *tv_assemble_complex_type(tv_types *types, const tv_type *part) {
  if (part->rank || (part->element != TV_F32 && part->element != TV_F64))
    tv_refuse(types->arena, TV_INVALID_ARGUMENT, "the parts of a complex number must be f32 or f64");
  return tv_scalar_type(types, part->element == TV_F32 ? TV_C64 : TV_C128);
}

const tv_type *tv_assemble_future_type(tv_arena *arena, tv_type_list values) {
  if (values.count != 1)
    tv_refuse(arena, TV_UNIMPLEMENTED,
              "a future holds %d values; start one asynchronous collective for each array", values.count);
  return values.items[0];
}

static const uint8_t *unpack_bits(tv_arena *arena, const uint8_t *data, size_t count) {
  uint8_t *unpacked = TV_NEW_ARRAY(arena, uint8_t, count);
  for (size_t i = 0; i < count; i++)
    unpacked[i] = (data[i / 8] >> (i % 8)) & 1;
  return unpacked;
}

static const uint8_t *clear_unused_bits(tv_arena *arena, const uint8_t *data, size_t size, int bits) {
  uint8_t *cleared = TV_NEW_ARRAY(arena, uint8_t, size);
  for (size_t i = 0; i < size; i++)
    cleared[i] = data[i] & ((1U << bits) - 1);
  return cleared;
}

void tv_check_constant_type(tv_arena *arena, const tv_type *type) {
  if (!is_array(type) || type->count == TV_DYNAMIC)
    tv_refuse(arena, TV_INVALID_ARGUMENT, "a constant needs a tensor type of static shape, not %s",
              tv_type_name(arena, type));
}

const tv_attribute *tv_assemble_tensor(tv_arena *arena, const tv_type *type, const uint8_t *data,
                                       size_t size) {
  tv_check_constant_type(arena, type);
  const tv_element_info *element = &tv_elements[type->element];
  size_t count = (size_t)type->count;
  bool is_uniform_byte = size == 1 && (data[0] == 0 || data[0] == UINT8_MAX);
  if (type->element == TV_BOOL && size == (count + 7) / 8 && !is_uniform_byte) {
    data = unpack_bits(arena, data, count);
    size = count;
  } else if (element->bits < 8) {
    data = clear_unused_bits(arena, data, size, element->bits);
  }
  size_t stride = (size_t)element->bytes;
  if (size != stride && size != (size_t)tv_type_bytes(type))
    tv_refuse(arena, TV_INVALID_ARGUMENT, "a constant of type %s needs %" PRId64 " bytes, but has %zu",
              tv_type_name(arena, type), tv_type_bytes(type), size);
  bool is_splat = count > 0 && memcmp(data, data + stride, size - stride) == 0;
  return tv_tensor_attribute(arena, (tv_tensor){type, data, is_splat});
}

const tv_attribute *tv_assemble_operand_alias(tv_arena *arena, tv_integers result_path, int64_t operand,
                                              tv_integers operand_path) {
  tv_attributes entries = {0};
  tv_add_attribute(arena, &entries, "output_tuple_indices",
                   tv_integers_attribute(arena, result_path.items, result_path.count));
  tv_add_attribute(arena, &entries, "operand_index", tv_integer_attribute(arena, operand));
  tv_add_attribute(arena, &entries, "operand_tuple_indices",
                   tv_integers_attribute(arena, operand_path.items, operand_path.count));
  return tv_dictionary_attribute(arena, entries);
}

const tv_attribute *tv_assemble_signature(tv_types *types, tv_type_list parameters, tv_type_list results) {
  const tv_type *sides[] = {tv_tuple_type(types, parameters.count, parameters.items),
                            tv_tuple_type(types, results.count, results.items)};
  return tv_type_attribute(types->arena, tv_tuple_type(types, 2, sides));
}

static const tv_attribute *require(tv_arena *arena, tv_attributes given, const char *name,
                                   tv_attribute_kind kind) {
  const tv_attribute *value = tv_attributes_find(&given, name);
  if (!value || value->kind != kind)
    tv_refuse(arena, TV_INVALID_ARGUMENT, "the attribute `%s` must be %s", name,
              tv_attribute_kind_name(kind));
  return value;
}

static void check_declared_types(tv_arena *arena, const tv_function *function, const char *what,
                                 tv_values values, const tv_type *declared) {
  if (values.count != declared->member_count)
    tv_refuse(arena, TV_INVALID_ARGUMENT, "@%s declares %d %ss, but its body has %d", function->name,
              declared->member_count, what, values.count);
  for (int i = 0; i < values.count; i++)
    if (values.items[i]->type != declared->members[i])
      tv_refuse(arena, TV_INVALID_ARGUMENT, "@%s declares %s %d as %s, but its body has %s", function->name,
                what, i, tv_type_name(arena, declared->members[i]),
                tv_type_name(arena, values.items[i]->type));
}

static tv_attributes *attributes_for_each(tv_arena *arena, tv_attributes given, const char *name, int count) {
  tv_attributes *each = TV_NEW_ARRAY(arena, tv_attributes, count);
  if (!tv_attributes_find(&given, name))
    return each;
  tv_attribute_list list = require(arena, given, name, TV_ATTRIBUTE_LIST)->list;
  for (int i = 0; i < list.count; i++) {
    if (list.count != count || list.items[i]->kind != TV_ATTRIBUTE_DICTIONARY)
      tv_refuse(arena, TV_INVALID_ARGUMENT, "the attribute `%s` must hold %d dictionaries", name, count);
    each[i] = list.items[i]->dictionary;
    each[i].capacity = each[i].count; // the entries may be shared, so adding one must copy them
  }
  return each;
}

tv_function *tv_assemble_function(tv_module *module, tv_attributes given, tv_block *body) {
  tv_arena *arena = module->types->arena;
  tv_function *function = TV_NEW(arena, tv_function);
  function->name = require(arena, given, "sym_name", TV_ATTRIBUTE_STRING)->string.data;
  function->body = body;
  const tv_type *signature = require(arena, given, "function_type", TV_ATTRIBUTE_TYPE)->type;
  if (signature->member_count != 2)
    tv_refuse(arena, TV_INVALID_ARGUMENT, "the attribute `function_type` must be a function's type");
  check_declared_types(arena, function, "parameter", body->parameters, signature->members[0]);
  check_declared_types(arena, function, "result", body->results, signature->members[1]);
  function->parameter_attributes = attributes_for_each(arena, given, "arg_attrs", body->parameters.count);
  function->result_attributes = attributes_for_each(arena, given, "res_attrs", body->results.count);
  TV_PUSH(arena, &module->functions, function);
  return function;
}

void tv_assemble_module(tv_module *module, tv_attributes given, tv_attributes meshes) {
  tv_arena *arena = module->types->arena;
  for (int i = 0; i < given.count; i++) {
    if (strcmp(given.items[i].name, "sym_name") == 0)
      module->name = require(arena, given, "sym_name", TV_ATTRIBUTE_STRING)->string.data;
    else
      TV_PUSH(arena, &module->attributes, given.items[i]);
  }
  if (meshes.count)
    tv_attributes_set(arena, &module->attributes, "sdy.meshes", tv_dictionary_attribute(arena, meshes));
}

void tv_assemble_mesh(tv_arena *arena, tv_attributes *meshes, tv_attributes given) {
  const char *name = require(arena, given, "sym_name", TV_ATTRIBUTE_STRING)->string.data;
  tv_add_attribute(arena, meshes, name, require(arena, given, "mesh", TV_ATTRIBUTE_DICTIONARY));
}

// JAX wraps an op's name in one more, such as "add:", which gives only its primitive.
tv_position tv_named_position(const char *name, tv_position inner) {
  size_t length = strlen(name);
  if (length && name[length - 1] != ':')
    inner.name = name;
  return inner;
}

tv_position tv_call_position(tv_position callee, tv_position caller) {
  if (callee.file)
    return callee;
  if (callee.name)
    caller.name = callee.name;
  return caller;
}
