// Lowers factorizations and solves to device code, or to calls of the routines in lapack/. The routines trust
// their arguments, so every custom call is first checked against the signatures of its target.
//
//   cholesky(a: [2, 2])              =>   unrolled arithmetic (small_matrices.h)
//   custom_call @Eigh(a: [9, 9])     =>   matrix_routine(a) {routine = "eigh"}
//   custom_call @Eigh(a: [99, 99])   =>   lapack_call(a) {target = "lapack.eigh"}
#include "compiler/decompose/linalg/linear_algebra.h"
#include "base/integers.h"
#include "compiler/decompose/linalg/elimination.h"
#include "compiler/decompose/linalg/matrix_routines.h"
#include "compiler/decompose/passes.h"
#include "compiler/rewrite/rewrite.h"

#include <limits.h>
#include <string.h>

enum { MAX_ARRAYS = 4 };

// An array is written as its element and then its sizes after the batch dimensions, which all arrays share.
// The elements are T (the first operand's), R (its real type), C (its complex type) and I (i32).
// The first operand is m by n; k is the lesser of those, j is at most k, p is n - 1, and r is any one size.
typedef struct {
  const char *target;
  const char *routine;
  const char *operands[MAX_ARRAYS], *results[MAX_ARRAYS];
  int flag_count; // `backend_config` starts with that many of 0 or 1, with commas between them
} signature;

static const signature cholesky_signature = {NULL, "cholesky", {"Tnn"}, {"Tnn"}, 0};
static const signature triangular_solve_signature = {NULL, "triangular_solve", {"Tnn", "Trr"}, {"Trr"}, 0};
static const signature signatures[] = {
    {"Eigh", "eigh", {"Tnn"}, {"Tnn", "Rn"}, 1},
    {"LuDecomposition", "lu", {"Tmn"}, {"Tmn", "Ik", "Im"}, 0},
    {"ProductOfElementaryHouseholderReflectors", "form_q", {"Tmk", "Tj"}, {"Tmn"}, 0},
    {"Qr", "qr", {"Tmn"}, {"Tmn", "Tk"}, 0},
    {"trivet.apply_q_left", "apply_q_left", {"Tmn", "Tj", "Tmr"}, {"Tmr"}, 1},
    {"trivet.apply_q_right", "apply_q_right", {"Tmn", "Tj", "Trm"}, {"Trm"}, 1},
    {"trivet.eig", "eig", {"Tnn"}, {"Cn"}, 1},
    {"trivet.eig", "eig", {"Tnn"}, {"Cn", "Cnn"}, 1},
    {"trivet.eig", "eig", {"Tnn"}, {"Cn", "Cnn", "Cnn"}, 1},
    {"trivet.hessenberg", "hessenberg", {"Tnn"}, {"Tnn", "Tp"}, 0},
    {"trivet.pivoted_qr", "pivoted_qr", {"Tmn", "In"}, {"Tmn", "In", "Tk"}, 0},
    {"trivet.schur", "schur", {"Tnn"}, {"Tnn"}, 0},
    {"trivet.schur", "schur", {"Tnn"}, {"Tnn", "Tnn"}, 0},
    {"trivet.svd", "svd", {"Tmn"}, {"Rk"}, 1},
    {"trivet.svd", "svd", {"Tmn"}, {"Rk", "Tmk", "Tkn"}, 1},
    {"trivet.svd", "svd", {"Tmn"}, {"Rk", "Tmm", "Tnn"}, 1},
    {"trivet.tridiagonal", "tridiagonal", {"Tnn"}, {"Tnn", "Rn", "Rp", "Tp"}, 1},
    {"trivet.tridiagonal_solve", "tridiagonal_solve", {"Tn", "Tn", "Tn", "Tnr"}, {"Tnr"}, 1},
};

// The sizes that the first operand determines.
typedef struct {
  const tv_type *first;
  int batch_rank;
  int64_t m, n, r; // r is negative until it is bound
} binding;

static int size_count(const char *array) {
  return (int)strlen(array) - 1;
}

static tv_element element_for(char letter, tv_element first) {
  switch (letter) {
  case 'R':
    return tv_real_element(first);
  case 'C':
    return tv_real_element(first) == TV_F64 ? TV_C128 : TV_C64;
  case 'I':
    return TV_I32;
  default:
    return first;
  }
}

static bool size_fits(binding *bound, char letter, int64_t size) {
  switch (letter) {
  case 'm':
    return size == bound->m;
  case 'n':
    return size == bound->n;
  case 'k':
    return size == tv_min(bound->m, bound->n);
  case 'j':
    return size <= tv_min(bound->m, bound->n);
  case 'p':
    return size == bound->n - 1;
  default:
    bound->r = bound->r < 0 ? size : bound->r;
    return size == bound->r;
  }
}

static bool array_fits(binding *bound, const char *array, const tv_type *type) {
  if (type->element != element_for(array[0], bound->first->element) ||
      type->rank != bound->batch_rank + size_count(array))
    return false;
  for (int axis = 0; axis < type->rank; axis++)
    if (axis < bound->batch_rank ? type->dims[axis] != bound->first->dims[axis]
                                 : !size_fits(bound, array[1 + axis - bound->batch_rank], type->dims[axis]))
      return false;
  return true;
}

static bool arrays_fit(binding *bound, const char *const *arrays, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    if (i == MAX_ARRAYS || !arrays[i] || !array_fits(bound, arrays[i], values->items[i]->type))
      return false;
  return values->count == MAX_ARRAYS || !arrays[values->count];
}

static bool has_signature(const tv_node *node, const signature *wanted) {
  if (node->operands.count == 0)
    return false;
  const tv_type *first = tv_operand(node, 0)->type;
  int batch_rank = first->rank - size_count(wanted->operands[0]);
  if (batch_rank < 0 || !(tv_is_float(first->element) || tv_is_complex(first->element)))
    return false;
  binding bound = {first, batch_rank, first->dims[batch_rank], first->dims[first->rank - 1], -1};
  return arrays_fit(&bound, wanted->operands, &node->operands) &&
         arrays_fit(&bound, wanted->results, &node->results);
}

int tv_matrix_batch_rank(const tv_node *node) {
  if (node->op == TV_OP_CHOLESKY || node->op == TV_OP_TRIANGULAR_SOLVE)
    return tv_operand(node, 0)->type->rank - 2;
  for (const signature *next = signatures; next < signatures + TV_COUNT_OF(signatures); next++)
    if (tv_is_custom_call(node, next->target) && has_signature(node, next))
      return tv_operand(node, 0)->type->rank - size_count(next->operands[0]);
  return 0;
}

static void describe_arrays(tv_text *text, const char *const *arrays) {
  for (int i = 0; i < MAX_ARRAYS && arrays[i]; i++) {
    tv_text_printf(text, "%s%c[...", i ? ", " : "", arrays[i][0]);
    for (const char *letter = arrays[i] + 1; *letter; letter++)
      tv_text_printf(text, ",%c", *letter);
    tv_text_printf(text, "]");
  }
}

// NULL for a target that is not one of ours.
static const signature *find_signature(tv_arena *arena, const tv_node *node) {
  const char *target = tv_node_string(node, TV_ATTR_CALL_TARGET_NAME);
  tv_text expected = {.arena = arena};
  const char *separator = "";
  for (const signature *next = signatures; next < signatures + TV_COUNT_OF(signatures); next++) {
    if (strcmp(next->target, target) != 0)
      continue;
    if (has_signature(node, next))
      return next;
    tv_text_printf(&expected, "%s", separator);
    describe_arrays(&expected, next->operands);
    tv_text_printf(&expected, " -> ");
    describe_arrays(&expected, next->results);
    separator = ", or ";
  }
  if (*separator)
    tv_arena_escape(
        arena, tv_node_error(node, TV_INVALID_ARGUMENT,
                             "the types do not fit \"%s\", which is %s (see docs/reference/stablehlo.md)",
                             target, tv_text_string(&expected)));
  return NULL;
}

static tv_dims read_flags(tv_arena *arena, const tv_node *node, const signature *found) {
  const tv_attribute *config = tv_node_attribute(node, TV_ATTR_BACKEND_CONFIG);
  const char *text = config && config->kind == TV_ATTRIBUTE_STRING ? config->string.data : "";
  tv_dims flags = {0};
  while (flags.count < found->flag_count) {
    if ((text[0] != '0' && text[0] != '1') || (text[1] && text[1] != ','))
      tv_arena_escape(arena, tv_node_error(node, TV_INVALID_ARGUMENT,
                                           "the `backend_config` of \"%s\" must start with a flag, 0 or 1",
                                           found->target));
    tv_dims_add(&flags, text[0] == '1');
    text += text[1] ? 2 : 1;
  }
  return flags;
}

// The type in which an array is worked on: [batch, rows, columns], with narrow floats widened.
static const tv_type *working_type(tv_graph_builder *graph, const tv_node *node, const tv_type *type,
                                   const char *array) {
  int batch_rank = type->rank - size_count(array);
  int64_t batch = tv_array_type(graph->types, TV_BOOL, batch_rank, type->dims)->count;
  int64_t rows = type->dims[batch_rank], columns = size_count(array) == 2 ? type->dims[batch_rank + 1] : 1;
  if (tv_max(rows, columns) > INT_MAX)
    tv_refuse_node(graph->arena, node, "a matrix may have at most %d rows and columns; split it", INT_MAX);
  tv_element element = tv_is_narrow_float(type->element) ? TV_F32 : type->element;
  return tv_g_type(graph, element, TV_DIMS(batch, rows, columns));
}

static tv_value *recast(tv_graph_builder *graph, tv_value *value, const tv_type *type) {
  tv_dims dims = tv_dims_of(type);
  return tv_g_reshape(graph, tv_g_convert(graph, value, type->element), &dims);
}

static void describe_matrices(tv_dims *parameters, const tv_type *type) {
  tv_dims_add(parameters, type->element);
  tv_dims_add(parameters, type->dims[1]);
  tv_dims_add(parameters, type->dims[2]);
}

// The parameters are as lapack/lapack.h says. The arrays keep the program's shapes, since a reshape on the
// way to a call or from one would be a copy. JAX asks for eigenvectors even where it drops them.
static void call_routine(tv_rewriter *rewriter, const tv_node *node, const signature *found,
                         const tv_dims *flags, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  bool drops_vectors =
      strcmp(found->routine, "eigh") == 0 && rewriter->use_counts[tv_result(node, 0)->id] == 0;
  if (drops_vectors)
    results[0] = operands[0];
  tv_dims parameters = *TV_DIMS(operands[0]->type->dims[0]);
  for (int i = 0; i < node->operands.count; i++) {
    const tv_type *type = operands[i]->type;
    describe_matrices(&parameters, type);
    operands[i] = recast(graph, operands[i],
                         tv_type_with_element(graph->types, tv_operand(node, i)->type, type->element));
  }
  tv_node *call = tv_g_node(graph, TV_OP_LAPACK_CALL, operands, node->operands.count);
  for (int i = drops_vectors; i < node->results.count; i++) {
    const tv_type *declared = tv_result(node, i)->type,
                  *type = working_type(graph, node, declared, found->results[i]);
    describe_matrices(&parameters, type);
    results[i] = tv_g_result(graph, call, tv_type_with_element(graph->types, declared, type->element));
  }
  for (int i = 0; i < flags->count; i++)
    tv_dims_add(&parameters, flags->items[i]);
  tv_g_set_string(graph, call, TV_ATTR_TARGET, tv_arena_printf(graph->arena, "lapack.%s", found->routine));
  tv_g_set_integers(graph, call, TV_ATTR_PARAMETERS, &parameters);
}

// Its results keep the program's shapes too.
static void add_kernel(tv_graph_builder *graph, const tv_node *node, const signature *found,
                       const tv_dims *flags, int lanes, tv_value **operands, tv_value **results) {
  tv_node *kernel = tv_g_node(graph, TV_OP_MATRIX_ROUTINE, operands, node->operands.count);
  tv_g_set_string(graph, kernel, TV_ATTR_ROUTINE, found->routine);
  tv_g_set_integers(graph, kernel, TV_ATTR_FLAGS, flags);
  tv_g_set_integer(graph, kernel, TV_ATTR_LANES, lanes);
  for (int i = 0; i < node->results.count; i++) {
    const tv_type *declared = tv_result(node, i)->type;
    tv_element element = working_type(graph, node, declared, found->results[i])->element;
    results[i] = tv_g_result(graph, kernel, tv_type_with_element(graph->types, declared, element));
  }
}

// As lapack/routines.h orders them.
static tv_dims flags_of(tv_arena *arena, const tv_node *node, const signature *found) {
  if (node->op == TV_OP_CUSTOM_CALL)
    return read_flags(arena, node, found);
  if (node->op == TV_OP_CHOLESKY)
    return *TV_DIMS(tv_node_integer(node, TV_ATTR_LOWER) != 0);
  const char *transposition = tv_node_string(node, TV_ATTR_TRANSPOSE_A);
  return *TV_DIMS(tv_node_integer(node, TV_ATTR_LEFT_SIDE) != 0, tv_node_integer(node, TV_ATTR_LOWER) != 0,
                  strcmp(transposition, "NO_TRANSPOSE") != 0, strcmp(transposition, "ADJOINT") == 0,
                  tv_node_integer(node, TV_ATTR_UNIT_DIAGONAL) != 0);
}

// Unrolled arithmetic, or elimination on panels. Returns false if neither suits.
static bool expand_elimination(tv_graph_builder *graph, const tv_target *target, const signature *found,
                               const int64_t *flags, tv_value **operands, tv_value **results) {
  tv_value *a = operands[0];
  bool is_small = a->type->dims[1] <= TV_MAX_SMALL_ORDER;
  if (found == &cholesky_signature) {
    results[0] =
        is_small ? tv_g_small_cholesky(graph, a, flags[0]) : tv_g_device_cholesky(graph, target, a, flags[0]);
  } else if (found == &triangular_solve_signature) {
    tv_triangular_system system = {flags[0], flags[1], flags[2], flags[3], flags[4]};
    results[0] = is_small ? tv_g_small_triangular_solve(graph, a, operands[1], system)
                          : tv_g_device_triangular_solve(graph, target, a, operands[1], system);
  } else {
    return strcmp(found->routine, "lu") == 0 && tv_g_device_lu(graph, target, a, results);
  }
  return results[0] != NULL;
}

// Returns whether any of the values has an element.
static bool require_static(tv_arena *arena, const tv_node *node, const tv_values *values) {
  bool has_elements = false;
  for (int i = 0; i < values->count; i++) {
    if (values->items[i]->type->count == TV_DYNAMIC)
      tv_refuse_node(arena, node, "linear algebra needs static shapes; pad the matrices to a fixed size");
    has_elements |= values->items[i]->type->count > 0;
  }
  return has_elements;
}

static bool expand(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  const signature *found = node->op == TV_OP_CHOLESKY           ? &cholesky_signature
                           : node->op == TV_OP_TRIANGULAR_SOLVE ? &triangular_solve_signature
                           : node->op == TV_OP_CUSTOM_CALL      ? find_signature(graph->arena, node)
                                                                : NULL;
  if (!found)
    return false;
  tv_dims flags = flags_of(graph->arena, node, found);
  require_static(graph->arena, node, &node->operands);
  if (!require_static(graph->arena, node, &node->results)) {
    for (int i = 0; i < node->results.count; i++)
      results[i] = tv_g_splat_bits(graph, tv_result(node, i)->type, 0);
    return true;
  }

  for (int i = 0; i < node->operands.count; i++)
    operands[i] =
        recast(graph, operands[i], working_type(graph, node, operands[i]->type, found->operands[i]));
  int lanes = tv_matrix_routine_lanes(rewriter->state, found->routine, &flags, node, operands);
  if (lanes)
    add_kernel(graph, node, found, &flags, lanes, operands, results);
  else if (!expand_elimination(graph, rewriter->state, found, flags.items, operands, results))
    call_routine(rewriter, node, found, &flags, operands, results);
  for (int i = 0; i < node->results.count; i++)
    results[i] = recast(graph, results[i], tv_result(node, i)->type);
  return true;
}

tv_module *tv_expand_linear_algebra(const tv_module *module, const tv_target *target) {
  tv_target facts = *target;
  return tv_rewrite(module, expand, &facts);
}
