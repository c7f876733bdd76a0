// Converts the LAPACK calls that JAX writes for its cpu platform, as in exported functions, to the ops and
// custom calls that any host may send. A routine that fails gives NaN here, so `info` is always 0:
//
//   l, info = custom_call @lapack_spotrf_ffi(a) {uplo = 'L'}   =>   l = cholesky(a) {lower}; info = 0
#include "compiler/ir/verify.h"
#include "compiler/normalize/passes.h"
#include "compiler/read/assemble.h"
#include "compiler/rewrite/rewrite.h"

#include <string.h>

typedef struct {
  tv_graph_builder *graph;
  const tv_node *node;
  tv_value **operands, **results;
} lapack_call;

// Options are LAPACK's letters, or booleans.
static int64_t option(const lapack_call *call, const char *name) {
  const tv_attributes *config = tv_call_settings(call->node);
  const tv_attribute *found = config ? tv_attributes_find(config, name) : NULL;
  if (!found || found->kind != TV_ATTRIBUTE_INTEGER)
    tv_refuse_node(call->graph->arena, call->node, "this LAPACK call needs the option `%s`", name);
  return found->integer;
}

static const tv_type *result_type(const lapack_call *call, int index) {
  return tv_result(call->node, index)->type;
}

static tv_node *emit(const lapack_call *call, const char *target, bool flag) {
  tv_node *node = tv_g_node(call->graph, TV_OP_CUSTOM_CALL, call->operands, call->node->operands.count);
  tv_assemble_attributes(call->graph->arena, node, (tv_attributes){0});
  tv_g_set_string(call->graph, node, TV_ATTR_CALL_TARGET_NAME, target);
  tv_g_set_string(call->graph, node, TV_ATTR_BACKEND_CONFIG, flag ? "1" : "0");
  return node;
}

// The node's next `count` results stand for the call's, from `first` on.
static void give(const lapack_call *call, tv_node *node, int first, int count) {
  for (int i = first; i < first + count; i++)
    call->results[i] = tv_g_result(call->graph, node, result_type(call, i));
}

static void potrf(const lapack_call *call) {
  tv_node *node = tv_g_node(call->graph, TV_OP_CHOLESKY, call->operands, 1);
  tv_g_set_integer(call->graph, node, TV_ATTR_LOWER, option(call, "uplo") == 'L');
  give(call, node, 0, 1);
}

static void trsm(const lapack_call *call) {
  tv_graph_builder *graph = call->graph;
  int64_t transposition = option(call, "trans_x");
  tv_node *node = tv_g_node(graph, TV_OP_TRIANGULAR_SOLVE, call->operands, 2);
  tv_g_set_integer(graph, node, TV_ATTR_LEFT_SIDE, option(call, "side") == 'L');
  tv_g_set_integer(graph, node, TV_ATTR_LOWER, option(call, "uplo") == 'L');
  tv_g_set_integer(graph, node, TV_ATTR_UNIT_DIAGONAL, option(call, "diag") == 'U');
  tv_g_set_string(graph, node, TV_ATTR_TRANSPOSE_A,
                  transposition == 'N'   ? "NO_TRANSPOSE"
                  : transposition == 'T' ? "TRANSPOSE"
                                         : "ADJOINT");
  give(call, node, 0, 1);
}

// LAPACK's pivots count from 1.
static void getrf(const lapack_call *call) {
  tv_graph_builder *graph = call->graph;
  tv_node *node = emit(call, "LuDecomposition", false);
  give(call, node, 0, 2);
  tv_dims rows = tv_dims_of(call->operands[0]->type);
  rows.count--;
  tv_g_result(graph, node, tv_g_type(graph, TV_I32, &rows));
  call->results[1] =
      tv_g_binary(graph, TV_OP_ADD, call->results[1], tv_g_splat(graph, result_type(call, 1), 1));
}

static void geqrf(const lapack_call *call) {
  give(call, emit(call, "Qr", false), 0, 2);
}

static void geqp3(const lapack_call *call) {
  give(call, emit(call, "trivet.pivoted_qr", false), 0, 3);
}

static void orgqr(const lapack_call *call) {
  give(call, emit(call, "ProductOfElementaryHouseholderReflectors", false), 0, 1);
}

static void ormqr(const lapack_call *call) {
  const char *target = option(call, "left") ? "trivet.apply_q_left" : "trivet.apply_q_right";
  give(call, emit(call, target, option(call, "transpose")), 0, 1);
}

static void syevd(const lapack_call *call) {
  give(call, emit(call, "Eigh", option(call, "uplo") == 'L'), 0, 2);
}

static void sytrd(const lapack_call *call) {
  give(call, emit(call, "trivet.tridiagonal", option(call, "uplo") == 'L'), 0, 4);
}

static void gesdd(const lapack_call *call) {
  give(call, emit(call, "trivet.svd", false), 1, option(call, "mode") == 'N' ? 1 : 3);
}

static void gesvd(const lapack_call *call) {
  give(call, emit(call, "trivet.svd", true), 1, option(call, "mode") == 'N' ? 1 : 3);
}

// For a real matrix, the eigenvalues' real and imaginary parts are two results.
static void geev(const lapack_call *call) {
  tv_graph_builder *graph = call->graph;
  int left = call->node->results.count - 3;
  bool has_left = option(call, "compute_left") == 'V';
  tv_node *node = emit(call, "trivet.eig", has_left);
  tv_element element = result_type(call, left)->element;
  tv_value *values =
      tv_g_result(graph, node, tv_type_with_element(graph->types, result_type(call, 0), element));
  give(call, node, left, has_left);
  give(call, node, left + 1, option(call, "compute_right") == 'V');
  call->results[0] = values;
  for (int i = 0; i < 2 && left == 2; i++)
    call->results[i] =
        tv_g_result(graph, tv_g_node(graph, i ? TV_OP_IMAG : TV_OP_REAL, &values, 1), result_type(call, i));
}

static void gees(const lapack_call *call) {
  if (option(call, "sort") != 'N')
    tv_refuse_node(call->graph->arena, call->node, "a Schur form cannot be sorted");
  give(call, emit(call, "trivet.schur", false), 0, option(call, "mode") == 'V' ? 2 : 1);
}

static void gehrd(const lapack_call *call) {
  const tv_type *matrix = call->operands[0]->type;
  if (option(call, "low") != 1 || option(call, "high") != matrix->dims[matrix->rank - 1])
    tv_refuse_node(call->graph->arena, call->node, "only a whole matrix can be reduced to Hessenberg form");
  give(call, emit(call, "trivet.hessenberg", false), 0, 2);
}

static void gtsv(const lapack_call *call) {
  give(call, emit(call, "trivet.tridiagonal_solve", false), 3, 1);
}

static void perturbed_gtsv(const lapack_call *call) {
  give(call, emit(call, "trivet.tridiagonal_solve", true), 0, 1);
}

typedef struct {
  const char *name, *complex_name; // what follows "lapack_s" or the like; NULL if it is the same
  void (*convert)(const lapack_call *call);
  int operand_count, result_count;
  bool splits_eigenvalues; // so a real matrix has one more result
} routine;

static const routine routines[] = {
    {"potrf_ffi", NULL, potrf, 1, 2, false},        {"trsm_ffi", NULL, trsm, 2, 1, false},
    {"getrf_ffi", NULL, getrf, 1, 3, false},        {"geqrf_ffi", NULL, geqrf, 1, 2, false},
    {"geqp3_ffi", NULL, geqp3, 2, 3, false},        {"orgqr_ffi", "ungqr_ffi", orgqr, 2, 1, false},
    {"ormqr_ffi", "unmqr_ffi", ormqr, 3, 1, false}, {"syevd_ffi", "heevd_ffi", syevd, 1, 3, false},
    {"sytrd_ffi", "hetrd_ffi", sytrd, 1, 5, false}, {"gesdd_ffi", NULL, gesdd, 1, 5, false},
    {"gesvd_ffi", NULL, gesvd, 1, 5, false},        {"geev_ffi", NULL, geev, 1, 4, true},
    {"gees_ffi", NULL, gees, 1, 5, true},           {"gehrd_ffi", NULL, gehrd, 1, 3, false},
    {"gtsv_ffi", NULL, gtsv, 4, 5, false},
};

static const routine *find_routine(const tv_node *node) {
  static const routine perturbed = {"tridiagonal_solve_perturbed_ffi", NULL, perturbed_gtsv, 4, 1, false};
  static const char prefix[] = "lapack_";
  if (tv_is_custom_call(node, perturbed.name))
    return &perturbed;
  const char *target = node->op == TV_OP_CUSTOM_CALL ? tv_node_string(node, TV_ATTR_CALL_TARGET_NAME) : "";
  if (strncmp(target, prefix, strlen(prefix)) != 0 || strspn(target + strlen(prefix), "sdcz") == 0)
    return NULL;
  const char *name = target + strlen(prefix) + 1;
  for (const routine *each = routines; each < routines + TV_COUNT_OF(routines); each++)
    if (strcmp(name, each->name) == 0 || (each->complex_name && strcmp(name, each->complex_name) == 0))
      return each;
  return NULL;
}

static bool is_lapack_call(const tv_node *node) {
  return find_routine(node) != NULL;
}

static bool has_form_of(const tv_node *node, const routine *found) {
  if (node->operands.count != found->operand_count ||
      tv_operand(node, node->operands.count == 4 ? 3 : 0)->type->rank < 2)
    return false;
  for (int i = 0; i < node->results.count; i++)
    if (tv_result(node, i)->type->element == TV_TOKEN)
      return false;
  bool is_real = !tv_is_complex(tv_operand(node, 0)->type->element);
  return node->results.count == found->result_count + (found->splits_eigenvalues && is_real);
}

static bool convert(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  const routine *found = find_routine(node);
  if (!found)
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  if (!has_form_of(node, found))
    tv_refuse_node(graph->arena, node, "this LAPACK call has another form than JAX 0.10 gives it");
  memset(results, 0, (size_t)node->results.count * sizeof *results);
  found->convert(&(lapack_call){graph, node, operands, results});
  // What is left is `info`, which comes last, and LAPACK's workspaces.
  for (int i = 0; i < node->results.count; i++) {
    if (results[i])
      continue;
    if (i + 1 < node->results.count && rewriter->use_counts[tv_result(node, i)->id] > 0)
      tv_refuse_node(graph->arena, node, "result %d of this LAPACK call is not computed", i);
    results[i] = tv_g_splat_bits(graph, tv_result(node, i)->type, 0);
  }
  return true;
}

// Only the verifier checks the types of the new nodes, which come from the program.
tv_module *tv_convert_lapack_calls(const tv_module *module, const tv_target *target) {
  (void)target;
  if (!tv_any_node(tv_module_entry(module)->body, is_lapack_call))
    return NULL;
  tv_module *converted = tv_rewrite(module, convert, NULL);
  tv_status *status = tv_verify_module(converted);
  if (status)
    tv_arena_escape(module->types->arena, status);
  return converted;
}
