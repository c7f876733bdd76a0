// What the bytecode and text readers share: building types, attributes and functions in the graph's canonical
// form. Bad input escapes from the arena, and the reader adds the location.
#ifndef TRIVET_COMPILER_READ_ASSEMBLE_H
#define TRIVET_COMPILER_READ_ASSEMBLE_H

#include "compiler/ir/graph.h"

_Noreturn void tv_refuse(tv_arena *arena, tv_code code, const char *format, ...) TV_PRINTF(3, 4);
_Noreturn void tv_refuse_op(tv_arena *arena, const char *name);
_Noreturn void tv_refuse_quantized(tv_arena *arena);
_Noreturn void tv_refuse_unranked(tv_arena *arena);
_Noreturn void tv_refuse_scaled_dot(tv_arena *arena);
_Noreturn void tv_refuse_nesting(tv_arena *arena);

// TV_OP_COUNT when a program may not use an op of that name.
tv_op tv_find_op(const char *name);

// Appends an entry, unless `value` is NULL.
void tv_add_attribute(tv_arena *arena, tv_attributes *attributes, const char *name,
                      const tv_attribute *value);
// Sets the attributes that ops.def declares for a node, converted to their declared kinds and with defaults,
// and then the others among `given`. The node must have its operands.
void tv_assemble_attributes(tv_arena *arena, tv_node *node, tv_attributes given);

// `bounds` has no items for a type with none.
const tv_type *tv_assemble_array_type(tv_types *types, const tv_type *element, tv_integers dims,
                                      tv_integers bounds);
const tv_type *tv_assemble_complex_type(tv_types *types, const tv_type *part);
const tv_type *tv_assemble_future_type(tv_arena *arena, tv_type_list values);
void tv_check_constant_type(tv_arena *arena, const tv_type *type);
// From MLIR's raw form: every element or one for all, with booleans as bits or as bytes.
const tv_attribute *tv_assemble_tensor(tv_arena *arena, const tv_type *type, const uint8_t *data,
                                       size_t size);

// An item of a custom call's output_operand_aliases. The paths lead through tuples.
const tv_attribute *tv_assemble_operand_alias(tv_arena *arena, tv_integers result_path, int64_t operand,
                                              tv_integers operand_path);

// A function's type, as an attribute.
const tv_attribute *tv_assemble_signature(tv_types *types, tv_type_list parameters, tv_type_list results);
// Adds a function, given MLIR's attributes for it: sym_name, function_type, arg_attrs and res_attrs.
tv_function *tv_assemble_function(tv_module *module, tv_attributes given, tv_block *body);
// Takes the module's name (sym_name) and attributes, and the meshes that it declared.
void tv_assemble_module(tv_module *module, tv_attributes given, tv_attributes meshes);
// Adds a mesh, given the attributes of its op: sym_name and mesh.
void tv_assemble_mesh(tv_arena *arena, tv_attributes *meshes, tv_attributes given);

// The positions that MLIR's named and call-site locations stand for.
tv_position tv_named_position(const char *name, tv_position inner);
tv_position tv_call_position(tv_position callee, tv_position caller);

#endif
