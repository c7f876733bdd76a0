#include "compiler/read/async_calls.h"

#include "compiler/read/text/parser.h"

#include <string.h>

typedef struct {
  const char *start, *done;
  tv_op op;
} async_form;

static const async_form forms[] = {
    {"all-gather-start", "all-gather-done", TV_OP_ALL_GATHER},
    {"all-reduce-start", "all-reduce-done", TV_OP_ALL_REDUCE},
    {"all-to-all-start", "all-to-all-done", TV_OP_ALL_TO_ALL},
    {"collective-permute-start", "collective-permute-done", TV_OP_COLLECTIVE_PERMUTE},
    {"reduce-scatter-start", "reduce-scatter-done", TV_OP_REDUCE_SCATTER},
};

typedef struct {
  tv_module *module;
  const tv_node *node; // the one that errors name
} conversion;

static const tv_attribute *find_entry(const tv_attribute *dictionary, const char *name) {
  return dictionary && dictionary->kind == TV_ATTRIBUTE_DICTIONARY
             ? tv_attributes_find(&dictionary->dictionary, name)
             : NULL;
}

// The settings are a JSON object of numbers, booleans and lists. With `=` for `:`, that is an MLIR
// dictionary.
static tv_attributes read_settings(tv_types *types, const tv_node *node) {
  const tv_attribute *json = find_entry(tv_attributes_find(&node->attributes, "mhlo.frontend_attributes"),
                                        "async_collective_config");
  const tv_attribute *settings = NULL;
  if (json && json->kind == TV_ATTRIBUTE_STRING) {
    size_t length = strlen(json->string.data);
    char *text = TV_COPY_ARRAY(types->arena, char, json->string.data, length + 1);
    for (char *colon = strchr(text, ':'); colon; colon = strchr(colon, ':'))
      *colon = '=';
    settings = tv_parse_embedded(types, text, length);
  }
  if (!settings || settings->kind != TV_ATTRIBUTE_DICTIONARY)
    tv_refuse(types->arena, TV_INVALID_ARGUMENT,
              "the frontend attribute `async_collective_config` must hold a JSON object");
  return settings->dictionary;
}

// Rows of ids, as a matrix of i64.
static const tv_attribute *id_matrix(tv_types *types, tv_attribute_list rows) {
  TV_LIST(int64_t) ids = {0};
  int64_t dims[2] = {rows.count, 0};
  for (int i = 0; i < rows.count; i++) {
    const tv_attribute *row = rows.items[i];
    bool fits = row->kind == TV_ATTRIBUTE_LIST && (i == 0 || row->list.count == dims[1]);
    for (int column = 0; fits && column < row->list.count; column++) {
      fits = row->list.items[column]->kind == TV_ATTRIBUTE_INTEGER;
      TV_PUSH(types->arena, &ids, fits ? row->list.items[column]->integer : 0);
    }
    if (!fits)
      tv_refuse(types->arena, TV_INVALID_ARGUMENT,
                "the lists in `async_collective_config` must hold equally long lists of ids");
    dims[1] = row->list.count;
  }
  const tv_type *type =
      tv_assemble_array_type(types, tv_scalar_type(types, TV_I64), (tv_integers){dims, 2}, (tv_integers){0});
  return tv_tensor_attribute(types->arena,
                             (tv_tensor){type, ids.count ? ids.items : (const void *)"", false});
}

static const char *attribute_name(const char *setting) {
  if (strcmp(setting, "all_gather_dimension") == 0)
    return "all_gather_dim";
  return strcmp(setting, "permutation") == 0 ? "source_target_pairs" : setting;
}

// A region that calls the custom call's one function on two scalars.
static tv_block *reducer_of(tv_module *module, const tv_node *node) {
  tv_arena *arena = module->types->arena;
  const tv_attribute *called = tv_node_attribute(node, TV_ATTR_CALLED_COMPUTATIONS);
  if (called->kind != TV_ATTRIBUTE_LIST || called->list.count != 1 || !node->results.count)
    tv_refuse(arena, TV_INVALID_ARGUMENT, "it must have a result, and call one function, its reducer");
  const tv_type *scalar = tv_scalar_type(module->types, tv_result(node, 0)->type->element);
  tv_block *body = tv_block_create(module);
  tv_node *call = tv_block_add_node(module, body, TV_OP_CALL, node->position);
  tv_add_attribute(arena, &call->attributes, "callee", called->list.items[0]);
  for (int i = 0; i < 2; i++)
    TV_PUSH(arena, &call->operands, tv_block_add_parameter(module, body, scalar));
  TV_PUSH(arena, &body->results, tv_node_add_result(module, body, call, scalar));
  return body;
}

static void convert_start(tv_module *module, tv_node *node, tv_op op) {
  tv_arena *arena = module->types->arena;
  tv_attributes settings = read_settings(module->types, node), given = {0};
  for (int i = 0; i < settings.count; i++) {
    const char *name = attribute_name(settings.items[i].name);
    const tv_attribute *value = settings.items[i].value;
    if (tv_declared_attribute(op, name))
      tv_add_attribute(arena, &given, name,
                       value->kind == TV_ATTRIBUTE_LIST ? id_matrix(module->types, value->list) : value);
  }
  if (tv_ops[op].region_count)
    TV_PUSH(arena, &node->regions, reducer_of(module, node));
  node->op = op;
  node->attributes = (tv_attributes){0};
  tv_assemble_attributes(arena, node, given);
}

static void convert_in(conversion *work, const tv_block *block) {
  for (int i = 0; i < block->nodes.count; i++) {
    tv_node *node = block->nodes.items[i];
    for (int region = 0; region < node->regions.count; region++)
      convert_in(work, node->regions.items[region]);
    work->node = node;
    for (int form = 0; form < TV_COUNT_OF(forms); form++) {
      if (tv_is_custom_call(node, forms[form].start)) {
        convert_start(work->module, node, forms[form].op);
      } else if (tv_is_custom_call(node, forms[form].done)) {
        node->op = TV_OP_ASYNC_DONE;
        node->attributes = (tv_attributes){0};
      }
    }
  }
}

static tv_status *convert_all(void *context) {
  conversion *work = context;
  for (int i = 0; i < work->module->functions.count; i++)
    convert_in(work, work->module->functions.items[i]->body);
  return NULL;
}

tv_status *tv_convert_async_calls(tv_module *module) {
  conversion work = {.module = module};
  tv_status *status = tv_arena_run(module->types->arena, convert_all, &work);
  if (!status)
    return NULL;
  tv_status *located = tv_node_error(work.node, tv_status_code(status), "%s", tv_status_message(status));
  tv_status_free(status);
  return located;
}
