// Says what each form of a program excludes, and chooses its verifier.
#include "compiler/verify_stage.h"

#include "compiler/fusion/verify.h"
#include "compiler/ir/verify.h"
#include "compiler/schedule/verify.h"
#include "program/kernel/verify.h"

static bool is_in_dialect(tv_op op, const char *prefix) {
  return strncmp(tv_ops[op].name, prefix, strlen(prefix)) == 0;
}

static bool excludes_op(tv_form form, const tv_node *node) {
  if (node->op == TV_OP_CALL || node->op == TV_OP_COMPOSITE)
    return true;
  if (node->op == TV_OP_TUPLE || node->op == TV_OP_GET_TUPLE_ELEMENT)
    return form >= TV_FORM_UNTUPLED;
  if (tv_is_collective(node) || is_in_dialect(node->op, "sdy.") || node->op == TV_OP_MANUAL_BORDER)
    return form >= TV_FORM_ONE_DEVICE;
  return form >= TV_FORM_CORE && !tv_ops[node->op].is_core;
}

static const tv_type *find_excluded_type(tv_form form, tv_values values) {
  for (int i = 0; i < values.count; i++) {
    const tv_type *type = values.items[i]->type;
    if ((form >= TV_FORM_UNTUPLED && type->element == TV_TUPLE) ||
        (form >= TV_FORM_STATIC && type->count == TV_DYNAMIC) ||
        (form >= TV_FORM_REAL && tv_is_complex(type->element)))
      return type;
  }
  return NULL;
}

// Programs may put any attribute on StableHLO's ops, but only passes make Trivet's own.
static tv_status *verify_attributes(const tv_node *node) {
  for (int i = 0; is_in_dialect(node->op, "trivet.") && i < node->attributes.count; i++) {
    const char *name = node->attributes.items[i].name;
    if (!tv_declared_attribute(node->op, name) && !tv_is_sharding_attribute(name))
      return tv_node_error(node, TV_INTERNAL, "ops.def declares no attribute `%s`", name);
  }
  return NULL;
}

static tv_status *verify_form(tv_arena *arena, tv_form form, const tv_block *block) {
  const tv_type *type = find_excluded_type(form, block->parameters);
  if (type)
    return tv_error(TV_INTERNAL, "a parameter of type %s must not remain", tv_type_name(arena, type));
  for (int i = 0; i < block->nodes.count; i++) {
    const tv_node *node = block->nodes.items[i];
    if (excludes_op(form, node))
      return tv_node_error(node, TV_INTERNAL, "this op must not remain");
    if ((type = find_excluded_type(form, node->results)))
      return tv_node_error(node, TV_INTERNAL, "the type %s must not remain", tv_type_name(arena, type));
    TV_TRY(verify_attributes(node));
    for (int region = 0; region < node->regions.count; region++)
      TV_TRY(verify_form(arena, form, node->regions.items[region]));
  }
  return NULL;
}

static tv_status *verify_sizes(const char *what, tv_values values, tv_values declared) {
  if (values.count != declared.count)
    return tv_error(TV_INTERNAL, "the entry function has %d %ss, and had %d", values.count, what,
                    declared.count);
  for (int i = 0; i < values.count; i++)
    if (tv_buffer_bytes(values.items[i]->type->element, values.items[i]->type->count) !=
        tv_buffer_bytes(declared.items[i]->type->element, declared.items[i]->type->count))
      return tv_error(TV_INTERNAL, "%s %d of the entry function has changed its size", what, i);
  return NULL;
}

static tv_status *verify_graph(const tv_planning *planning, tv_form form) {
  const tv_module *module = planning->module;
  TV_TRY(tv_verify_module(module));
  if (!planning->target->options.verifies_passes)
    return NULL;
  if (module->functions.count != 1)
    return tv_error(TV_INTERNAL, "%d functions remain", module->functions.count);
  const tv_block *body = module->functions.items[0]->body;
  TV_TRY(verify_form(module->types->arena, form, body));
  if (form < TV_FORM_STATIC || !planning->signature)
    return NULL;
  TV_TRY(verify_sizes("parameter", body->parameters, planning->signature->body->parameters));
  return verify_sizes("result", body->results, planning->signature->body->results);
}

// Equal fusions share their kernels, so the list has many repeats.
static tv_status *verify_kernels(const tv_plan_builder *builder) {
  tv_map verified = {0};
  for (int i = 0; i < builder->kernels.count; i++) {
    tv_kernel *kernel = builder->kernels.items[i];
    void **place = tv_map_place(builder->arena, &verified, &kernel, sizeof(tv_kernel *));
    if (!*place)
      TV_TRY(tv_verify_kernel(builder->arena, kernel));
    *place = kernel;
  }
  return NULL;
}

tv_status *tv_verify_stage(const tv_planning *planning, tv_form form) {
  if (form <= TV_FORM_CORE)
    return verify_graph(planning, form);
  if (form == TV_FORM_FUSIONS)
    return tv_verify_fusions(planning->module, &planning->fused);
  if (form == TV_FORM_STEPS)
    return verify_kernels(&planning->builder);
  return form == TV_FORM_PLAN ? tv_verify_plan(planning->module->types->arena, planning->plan) : NULL;
}
