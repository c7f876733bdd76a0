// Lowers a contraction to a matmul of two strided views, or to a multiply and a reduce. A cost estimate
// chooses the operand order, the axis to vectorize and split-K:
//
//   sum over k of a[m, k] * b[k, n]
//     =>   matmul(view(a): [1, m, k], view(b): [1, k, n])
//     or   reduce(matmul(view(a): [s, m, k / s], view(b): [s, k / s, n]), {0})   with split-K
//     or   reduce(multiply(view(a): [m, n, k], view(b): [m, n, k]), {2})
#include "compiler/decompose/contraction.h"

#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/model.h"
#include "compiler/cost/stored_operand.h"
#include "compiler/decompose/decoded_matrix.h"

#include <stdlib.h>

// How a contraction becomes [batch, m, k] times [batch, k, n].
typedef struct {
  int left, right;
  int k_lanes;
  bool transposes_right; // it is first copied to the order in which vectors read it
  bool decodes_right;    // it is streamed from memory once
  double cycles;         // a rough count, for one matrix of the batch
  bool transposes_left;  // it is first copied to lie along K
} matmul_layout;

static bool is_read_in_place(const tv_value *value) {
  return tv_defined_by(value, TV_OP_VIEW) || tv_defined_by(value, TV_OP_RESHAPE) ||
         tv_defined_by(value, TV_OP_CONVERT);
}

int64_t tv_memory_stride(const tv_value *value, int64_t stride) {
  for (; is_read_in_place(value); value = tv_operand(value->node, 0)) {
    if (value->node->op != TV_OP_VIEW)
      continue;
    tv_integers strides = tv_node_integers(value->node, TV_ATTR_STRIDES);
    int64_t rest = llabs(stride);
    stride = 0;
    for (int axis = value->type->rank - 1; axis >= 0; rest /= value->type->dims[axis--])
      stride += rest % value->type->dims[axis] * strides.items[axis];
  }
  return llabs(stride);
}

static bool can_merge_axes(const tv_contraction *sum, const tv_contraction_axis *outer,
                           const tv_contraction_axis *inner) {
  for (int side = TV_LHS; side <= TV_RHS; side++) {
    const tv_value *operand = sum->operands[side];
    if (outer->strides[side] != inner->strides[side] * inner->size ||
        tv_memory_stride(operand, outer->strides[side]) !=
            tv_memory_stride(operand, inner->strides[side]) * inner->size)
      return false;
  }
  return outer->role == inner->role;
}

static void add_axis(tv_arena *arena, tv_contraction *sum, tv_contraction_axis axis) {
  if (axis.size != 1)
    TV_PUSH(arena, &sum->axes, axis);
}

void tv_contraction_add_axis(tv_arena *arena, tv_contraction *sum, tv_contraction_axis axis) {
  tv_contraction_axis *last = sum->axes.count ? &sum->axes.items[sum->axes.count - 1] : NULL;
  bool has_elements = sum->operands[TV_LHS]->type->count && sum->operands[TV_RHS]->type->count;
  if (last && has_elements && can_merge_axes(sum, last, &axis)) {
    axis.size *= last->size;
    sum->axes.count--;
  }
  add_axis(arena, sum, axis);
}

static const tv_value *source_of(const tv_value *value) {
  while (is_read_in_place(value))
    value = tv_operand(value->node, 0);
  return value;
}

// Otherwise a reduction could fuse its producer, and it would never be stored.
static bool is_materialized(const tv_value *value) {
  const tv_node *node = source_of(value)->node;
  if (node && node->op == TV_OP_DYNAMIC_SLICE)
    return is_materialized(tv_operand(node, 0));
  return !node || node->op == TV_OP_CONSTANT || tv_ops[node->op].op_class >= TV_CLASS_COMPUTE;
}

bool tv_allows_tf32(const tv_target *target, const tv_node *node) {
  return tv_find_matrix_engine(target->hardware.matrix_engines, TV_F32) &&
         strcmp(tv_node_string(node, TV_ATTR_PRECISION_CONFIG), "HIGHEST") != 0;
}

// Whether it is computed from narrow arrays by more than a conversion, as quantized weights are.
static bool is_dequantized(const tv_value *value) {
  return !is_materialized(value) && tv_is_narrow_operand(tv_stored_bytes(value), value->type->element);
}

int64_t tv_size_of_role(const tv_contraction *sum, tv_axis_role role) {
  int64_t size = 1;
  for (int i = 0; i < sum->axes.count; i++)
    if (sum->axes.items[i].role == role)
      size *= sum->axes.items[i].size;
  return size;
}

// Appends the positions of the axes that have a role.
static void select_role(const tv_contraction *sum, tv_axis_role role, tv_dims *order) {
  for (int i = 0; i < sum->axes.count; i++)
    if (sum->axes.items[i].role == role)
      tv_dims_add(order, i);
}

static int64_t stride_along(const tv_contraction *sum, int side, int64_t axis) {
  return tv_memory_stride(sum->operands[side], sum->axes.items[axis].strides[side]);
}

// The summed axes, from the largest stride in one operand to the smallest.
static tv_dims summed_axes(const tv_contraction *sum, int side) {
  tv_dims order = {0};
  select_role(sum, TV_ROLE_SUMMED, &order);
  for (int i = 1; i < order.count; i++) {
    int64_t moving = order.items[i];
    int place = i;
    for (; place > 0 && stride_along(sum, side, order.items[place - 1]) < stride_along(sum, side, moving);
         place--)
      order.items[place] = order.items[place - 1];
    order.items[place] = moving;
  }
  return order;
}

// The size of the last of these axes if its stride is 1, or 2 as in a complex number's part. Otherwise 1.
static int64_t contiguous_length(const tv_contraction *sum, int side, const tv_dims *order) {
  if (!order->count)
    return 1;
  int64_t last = order->items[order->count - 1];
  int64_t step = stride_along(sum, side, last);
  return step == 1 || step == 2 ? sum->axes.items[last].size : 1;
}

static int64_t contiguous_free_length(const tv_contraction *sum, int side) {
  tv_dims order = {0};
  select_role(sum, (tv_axis_role)side, &order);
  return contiguous_length(sum, side, &order);
}

static void append_all(tv_dims *order, const tv_dims *more) {
  for (int i = 0; i < more->count; i++)
    tv_dims_add(order, more->items[i]);
}

static tv_dims sizes_in(const tv_contraction *sum, const tv_dims *order) {
  tv_dims dims = {0};
  for (int i = 0; i < order->count; i++)
    tv_dims_add(&dims, sum->axes.items[order->items[i]].size);
  return dims;
}

static tv_value *operand_view(tv_graph_builder *graph, const tv_contraction *sum, int side,
                              const tv_dims *order) {
  tv_dims dims = sizes_in(sum, order);
  tv_dims strides = {0};
  for (int i = 0; i < order->count; i++)
    tv_dims_add(&strides, sum->axes.items[order->items[i]].strides[side]);
  return tv_g_view(graph, sum->operands[side], &dims, &strides, sum->offsets[side]);
}

static tv_dims result_axes(const tv_contraction *sum) {
  tv_dims order = {0};
  for (int i = 0; i < sum->axes.count; i++)
    if (sum->axes.items[i].role != TV_ROLE_SUMMED)
      tv_dims_add(&order, i);
  return order;
}

static int larger_side(const tv_contraction *sum) {
  return sum->operands[TV_LHS]->type->count >= sum->operands[TV_RHS]->type->count ? TV_LHS : TV_RHS;
}

// The summed axes go last, or before the last result axis if that is contiguous in the larger operand.
static tv_value *build_reduction(tv_graph_builder *graph, const tv_contraction *sum) {
  int larger = larger_side(sum);
  tv_dims summed = summed_axes(sum, larger);
  tv_dims order = result_axes(sum);
  int64_t last = order.count ? order.items[order.count - 1] : -1;
  bool keeps_last = last >= 0 && stride_along(sum, larger, last) == 1;
  order.count -= keeps_last;
  tv_dims reduced = {0};
  for (int i = 0; i < summed.count; i++)
    tv_dims_add(&reduced, order.count + i);
  append_all(&order, &summed);
  if (keeps_last)
    tv_dims_add(&order, last);

  tv_value *lhs = operand_view(graph, sum, TV_LHS, &order);
  tv_value *rhs = operand_view(graph, sum, TV_RHS, &order);
  bool is_logical = lhs->type->element == TV_BOOL;
  tv_value *terms = tv_g_binary(graph, is_logical ? TV_OP_AND : TV_OP_MULTIPLY, lhs, rhs);
  return tv_g_reduce(graph, is_logical ? TV_OP_OR : TV_OP_ADD, terms, NULL, &reduced);
}

// The operand that has the result's last free axis. As the RHS, it leaves the result's rows contiguous.
static int side_of_last_axis(const tv_contraction *sum) {
  int side = TV_RHS;
  for (int i = 0; i < sum->axes.count; i++)
    if (sum->axes.items[i].role == TV_ROLE_LHS || sum->axes.items[i].role == TV_ROLE_RHS)
      side = (int)sum->axes.items[i].role;
  return side;
}

static int register_lanes(const tv_contraction *sum) {
  return tv_lanes_in_register(sum->target, sum->operands[TV_LHS]->type->element);
}

// Vectorizes along N, or along K if that is faster and K is contiguous in both operands.
static matmul_layout estimate(const tv_graph_builder *graph, const tv_contraction *sum, int right) {
  matmul_layout plan = {.left = 1 - right, .right = right, .k_lanes = 1};
  int lanes = register_lanes(sum);
  double m = (double)tv_size_of_role(sum, (tv_axis_role)plan.left);
  int64_t n = tv_size_of_role(sum, (tv_axis_role)right);
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED);
  tv_dims summed = summed_axes(sum, plan.left);
  int64_t left_length = contiguous_length(sum, plan.left, &summed);
  int64_t right_length = contiguous_length(sum, right, &summed);

  // Cycles for each element that is read: contiguously, by a transpose in registers, or by a scalar load.
  const double contiguous = 0.1, transposed = 0.5, gathered = 1.5;
  double right_cost = contiguous_free_length(sum, right) >= tv_min(n, 4) ? contiguous
                      : right_length >= 4                                ? transposed
                                                                         : gathered;
  const tv_value *source = source_of(sum->operands[right]);
  plan.transposes_right = right_cost > contiguous && sum->is_in_loop && source->block != graph->block &&
                          (double)tv_size_of_role(sum, TV_ROLE_BATCH) * (double)k * (double)n <=
                              TV_MAX_HOISTED_TRANSPOSE_ELEMENTS &&
                          n >= lanes && m >= TV_MIN_MATRIX_ROWS;
  double left_cost = left_length > 1                              ? contiguous
                     : contiguous_free_length(sum, plan.left) > 1 ? 0.3
                                                                  : transposed;
  if (tv_type_bytes(source_of(sum->operands[plan.left])->type) <
          tv_type_bytes(sum->operands[plan.left]->type) ||
      is_dequantized(sum->operands[plan.left]))
    left_cost += 0.3; // it is widened into scratch first
  double multiplying = (double)tv_ceil_divide(n, lanes) * (n > lanes ? 0.5 : 0.65);
  plan.cycles = (double)k * (m * (multiplying + left_cost) +
                             (double)n * (plan.transposes_right ? contiguous : right_cost));

  bool transposes_right = right_length == 1;
  int64_t run = transposes_right ? left_length : tv_min(left_length, right_length);
  bool can_use_k_lanes = lanes > 1 && run >= TV_MIN_K_LANES_ELEMENTS && (run == k || run % lanes == 0) &&
                         (m < lanes || n < lanes);
  double k_lanes_cycles =
      m * (double)n * ((double)k * 0.6 / lanes + 3) + (double)k * (m + (double)n) * contiguous;
  if (transposes_right)
    k_lanes_cycles += (double)k * (double)n * gathered + TV_TRANSPOSE_KERNEL_CYCLES;
  if (can_use_k_lanes && k_lanes_cycles < plan.cycles)
    plan = (matmul_layout){plan.left, right, lanes, transposes_right, false, k_lanes_cycles, false};
  return plan;
}

// Whether the right operand is likely to come from memory, as a large model's weights do.
static bool fetches_right(const tv_graph_builder *graph, const tv_contraction *sum, int right) {
  int64_t elements = tv_size_of_role(sum, TV_ROLE_SUMMED) * tv_size_of_role(sum, (tv_axis_role)right);
  const tv_value *source = source_of(sum->operands[right]);
  bool is_reread = sum->has_cached_inputs || (sum->is_in_loop && source->block != graph->block);
  return tv_model_of(sum->target)->streams_matvecs && !sum->integer_dot &&
         elements >= TV_MIN_FETCHED_ELEMENTS && elements <= source->type->count &&
         (!is_reread || tv_type_bytes(source->type) > TV_MAX_CACHED_INPUT_BYTES);
}

// Whether a few rows meet a large matrix that lies along K, as they do. It is then read just once, in place.
// A quantized one is packed instead, since each few rows would decode it again.
static bool streams_along_k(const tv_contraction *sum, const matmul_layout *plan) {
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED);
  tv_dims summed = summed_axes(sum, plan->left);
  return register_lanes(sum) > 1 && !is_dequantized(sum->operands[plan->right]) && !plan->transposes_right &&
         !sum->integer_dot && tv_size_of_role(sum, (tv_axis_role)plan->left) <= TV_MAX_STREAMING_ROWS &&
         k >= TV_MIN_STREAMED_K_LANES_TERMS &&
         k * tv_size_of_role(sum, (tv_axis_role)plan->right) >= TV_MIN_FETCHED_ELEMENTS &&
         contiguous_length(sum, plan->left, &summed) == k &&
         contiguous_length(sum, plan->right, &summed) == k;
}

// The same with the large matrix first, as in W @ x. Unless it was just computed, and is still in the cache,
// that repays transposing the few columns and the result.
static bool streams_left_along_k(const tv_graph_builder *graph, const tv_contraction *sum, int left) {
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED), n = tv_size_of_role(sum, (tv_axis_role)(1 - left));
  const tv_value *source = source_of(sum->operands[left]);
  tv_dims summed = summed_axes(sum, left);
  return register_lanes(sum) > 1 && n >= TV_MIN_MATRIX_ROWS && n <= TV_MAX_STREAMING_ROWS &&
         tv_size_of_role(sum, (tv_axis_role)left) > TV_MAX_STREAMING_ROWS &&
         k >= tv_max(TV_MIN_STREAMED_K_LANES_TERMS, n * TV_MIN_TERMS_PER_TRANSPOSED_ROW) &&
         contiguous_length(sum, left, &summed) == k && fetches_right(graph, sum, left) &&
         is_materialized(source) &&
         (!source->node || tv_type_bytes(source->type) > TV_MAX_CACHED_INPUT_BYTES);
}

// Whether a large matrix lies along K, but in another order of the summed axes than the few rows do, as a
// convolution's kernel with its outputs first. It would be gathered, so the rows are copied to its order.
static bool reorders_rows(const tv_contraction *sum, int right) {
  int64_t m = tv_size_of_role(sum, (tv_axis_role)(1 - right)), n = tv_size_of_role(sum, (tv_axis_role)right);
  tv_dims own = summed_axes(sum, right), of_rows = summed_axes(sum, 1 - right);
  int64_t k = 1;
  for (int i = own.count - 1; i >= 0; k *= sum->axes.items[own.items[i--]].size)
    if (stride_along(sum, right, own.items[i]) != k)
      return false;
  return own.count > 1 && own.items[own.count - 1] != of_rows.items[own.count - 1] && !sum->integer_dot &&
         m * TV_MIN_COLUMNS_PER_REORDERED_ROW <= n && k * n >= TV_MIN_MATVEC_ELEMENTS;
}

static matmul_layout choose_layout(const tv_graph_builder *graph, const tv_contraction *sum) {
  int right = side_of_last_axis(sum);
  if (!tv_model_of(sum->target)->searches_operand_order)
    return (matmul_layout){.left = 1 - right, .right = right, .k_lanes = 1};
  if (reorders_rows(sum, right)) {
    bool streams = tv_size_of_role(sum, (tv_axis_role)(1 - right)) <= TV_MAX_STREAMING_ROWS &&
                   tv_size_of_role(sum, TV_ROLE_SUMMED) >= TV_MIN_STREAMED_K_LANES_TERMS &&
                   !is_dequantized(sum->operands[right]);
    return (matmul_layout){.left = 1 - right,
                           .right = right,
                           .k_lanes = streams ? register_lanes(sum) : 1,
                           .transposes_left = true};
  }
  matmul_layout natural = estimate(graph, sum, right);
  if (streams_along_k(sum, &natural))
    return (matmul_layout){.left = natural.left, .right = right, .k_lanes = register_lanes(sum)};
  if (streams_left_along_k(graph, sum, natural.left)) {
    tv_dims summed = summed_axes(sum, right);
    return (matmul_layout){.left = right,
                           .right = natural.left,
                           .k_lanes = register_lanes(sum),
                           .transposes_left =
                               contiguous_length(sum, right, &summed) < tv_size_of_role(sum, TV_ROLE_SUMMED)};
  }
  matmul_layout swapped = estimate(graph, sum, 1 - right);
  double transposing =
      0.7 * (double)tv_size_of_role(sum, TV_ROLE_LHS) * (double)tv_size_of_role(sum, TV_ROLE_RHS);
  if (tv_size_of_role(sum, (tv_axis_role)natural.left) == 1)
    transposing = 0;
  return 1.1 * (swapped.cycles + transposing) < natural.cycles ? swapped : natural;
}

// Columns that come before the rows in the result, as images do before channels, would need a transpose
// afterwards. They become batches instead, if enough others are left.
static void make_leading_columns_batches(tv_contraction *sum, const matmul_layout *plan) {
  int64_t columns = 1;
  int axis = sum->axes.count - 1;
  for (; axis >= 0 && (int)sum->axes.items[axis].role != plan->left; axis--)
    if ((int)sum->axes.items[axis].role == plan->right)
      columns *= sum->axes.items[axis].size;
  for (; axis >= 0 && columns >= TV_MIN_UNBATCHED_COLUMNS; axis--)
    if ((int)sum->axes.items[axis].role == plan->right)
      sum->axes.items[axis].role = TV_ROLE_BATCH;
}

static int64_t split_k_parts(const tv_contraction *sum, bool fetches_rhs, const matmul_layout *plan) {
  if (plan->decodes_right)
    return tv_decoded_parts(sum, plan->right);
  tv_matmul_size size = {.batch = tv_size_of_role(sum, TV_ROLE_BATCH),
                         .m = tv_size_of_role(sum, (tv_axis_role)plan->left),
                         .n = tv_size_of_role(sum, (tv_axis_role)plan->right),
                         .k = tv_size_of_role(sum, TV_ROLE_SUMMED),
                         .has_k_lanes = plan->k_lanes > 1};
  size.fetches_rows = fetches_rhs && contiguous_free_length(sum, plan->right) == size.n;
  return tv_model_of(sum->target)->split_k_parts(size);
}

// Split-K's parts are equal. Where a long axis has no divisor near the wanted number, this takes its last few
// terms out of the contraction, and returns their sum. Otherwise it returns NULL.
static tv_value *peel_terms(tv_graph_builder *graph, tv_contraction *sum, tv_contraction_axis *axis,
                            int64_t wanted) {
  double fmas = 1;
  for (int i = 0; i < sum->axes.count; i++)
    fmas *= (double)sum->axes.items[i].size;
  if (sum->integer_dot || fmas < TV_MIN_PEELED_SPLIT_K_FMAS ||
      axis->size / wanted < TV_MIN_PEELED_PART_STEPS || 2 * tv_largest_divisor(axis->size, wanted) > wanted)
    return NULL;
  int64_t kept = axis->size - axis->size % wanted;
  tv_contraction rest = *sum; // which shares its axes
  for (int side = TV_LHS; side <= TV_RHS; side++)
    rest.offsets[side] += kept * axis->strides[side];
  axis->size -= kept;
  tv_value *peeled = build_reduction(graph, &rest);
  axis->size = kept;
  return peeled;
}

// Split-K: splits the outermost summed axes into at most `wanted` parts, which become batch axes at the end
// of the list. Returns the number of parts.
static int64_t split_k(tv_arena *arena, tv_contraction *sum, const tv_dims *summed, int64_t wanted) {
  int64_t made = 1;
  for (int i = 0; i < summed->count; i++) {
    tv_contraction_axis *axis = &sum->axes.items[summed->items[i]];
    int64_t parts = tv_largest_divisor(axis->size, wanted / made);
    axis->size /= parts;
    int64_t left = axis->size;
    add_axis(arena, sum,
             (tv_contraction_axis){TV_ROLE_BATCH, parts, {axis->strides[0] * left, axis->strides[1] * left}});
    made *= parts;
    if (left > 1)
      break;
  }
  return made;
}

static tv_value *build_matmul(tv_graph_builder *graph, tv_contraction *sum, const matmul_layout *plan) {
  make_leading_columns_batches(sum, plan);
  tv_dims wanted_order = result_axes(sum);
  tv_dims matmul_order = {0};
  select_role(sum, TV_ROLE_BATCH, &matmul_order);
  select_role(sum, (tv_axis_role)plan->left, &matmul_order);
  tv_dims column_axes = {0},
          summed = summed_axes(sum, plan->decodes_right || plan->transposes_left ? plan->right : plan->left);
  select_role(sum, (tv_axis_role)plan->right, &column_axes);
  if (plan->decodes_right) {
    tv_put_planes_last(sum, plan->right, &column_axes);
    tv_put_planes_last(sum, plan->right, &summed);
  }
  append_all(&matmul_order, &column_axes);

  bool fetches_rhs = fetches_right(graph, sum, plan->right);
  int64_t parts = split_k_parts(sum, fetches_rhs, plan);
  tv_value *peeled = peel_terms(graph, sum, &sum->axes.items[summed.items[0]], parts);
  parts = split_k(graph->arena, sum, &summed, parts);
  tv_dims row_order = {0};
  select_role(sum, TV_ROLE_BATCH, &row_order);
  tv_dims column_order = row_order;
  select_role(sum, (tv_axis_role)plan->left, &row_order);
  append_all(&row_order, &summed);
  append_all(&column_order, &summed);
  append_all(&column_order, &column_axes);

  int64_t batch = tv_size_of_role(sum, TV_ROLE_BATCH);
  int64_t m = tv_size_of_role(sum, (tv_axis_role)plan->left);
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED);
  int64_t n = tv_size_of_role(sum, (tv_axis_role)plan->right);
  tv_value *rows =
      tv_g_reshape(graph, operand_view(graph, sum, plan->left, &row_order), TV_DIMS(batch, m, k));
  tv_value *columns =
      tv_g_reshape(graph, operand_view(graph, sum, plan->right, &column_order), TV_DIMS(batch, k, n));
  if (plan->transposes_left)
    rows = tv_g_unary(graph, TV_OP_COPY, rows);
  if (plan->transposes_right) {
    const tv_dims order = plan->k_lanes > 1 ? *TV_DIMS(0, 2, 1) : *TV_DIMS(0, 1, 2);
    columns =
        tv_g_transpose(graph, tv_g_unary(graph, TV_OP_COPY, tv_g_transpose(graph, columns, &order)), &order);
  }
  tv_value *matmul = tv_g_matmul(graph, rows, columns);
  if (sum->allows_tf32)
    tv_g_set_integer(graph, matmul->node, TV_ATTR_ALLOWS_TF32, true);
  if (plan->k_lanes > 1)
    tv_g_set_integer(graph, matmul->node, TV_ATTR_K_LANES, plan->k_lanes);
  if (plan->decodes_right)
    tv_g_set_integer(graph, matmul->node, TV_ATTR_DECODES_RHS, true);
  if (fetches_rhs)
    tv_g_set_integer(graph, matmul->node, TV_ATTR_FETCHES_RHS, true);
  if (sum->integer_dot)
    tv_g_set_integer(graph, matmul->node, TV_ATTR_INTEGER_DOT,
                     plan->left == TV_LHS ? sum->integer_dot : tv_swapped_dot(sum->integer_dot));
  if (parts > 1)
    matmul = tv_g_reduce(graph, TV_OP_ADD, tv_g_reshape(graph, matmul, TV_DIMS(batch / parts, parts, m * n)),
                         NULL, TV_DIMS(1));

  tv_dims dims = sizes_in(sum, &matmul_order);
  for (int i = 0; i < wanted_order.count; i++)
    wanted_order.items[i] =
        tv_integers_find((tv_integers){matmul_order.items, matmul_order.count}, wanted_order.items[i]);
  tv_value *result = tv_g_transpose(graph, tv_g_reshape(graph, matmul, &dims), &wanted_order);
  dims = tv_dims_of(result->type);
  return peeled ? tv_g_binary(graph, TV_OP_ADD, result, tv_g_reshape(graph, peeled, &dims)) : result;
}

// A matmul pays where it reuses each element that it reads. On a CPU it is also faster than a reduction for a
// large matrix-vector product, and for a batch of tiny matrices.
static bool suits_matmul(const tv_contraction *sum, const matmul_layout *plan) {
  int64_t m = tv_size_of_role(sum, (tv_axis_role)plan->left);
  int64_t n = tv_size_of_role(sum, (tv_axis_role)plan->right);
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED);
  const tv_cost_model *model = tv_model_of(sum->target);
  if (k == 1 || sum->operands[TV_LHS]->type->element == TV_BOOL)
    return false;
  int matrix = m > n ? plan->left : plan->right;
  if (tv_min(m, n) >= TV_MIN_MATRIX_ROWS) {
    bool counts_batch = model->batches_tiny_matmuls && n >= 4 &&
                        contiguous_free_length(sum, plan->right) == n &&
                        is_materialized(sum->operands[matrix]);
    return (double)(m * n * (counts_batch ? tv_size_of_role(sum, TV_ROLE_BATCH) : 1)) * (double)k >=
           TV_MIN_MATMUL_FMAS;
  }
  bool is_large = k >= TV_MIN_K_LANES_ELEMENTS && tv_max(m, n) >= 16 &&
                  (double)k * (double)tv_max(m, n) >= TV_MIN_MATVEC_ELEMENTS;
  // A reduction would read the matrix once for each vector.
  if (!model->streams_matvecs)
    return is_large && tv_min(m, n) > 1 && (double)k * (double)tv_max(m, n) >= TV_MIN_SHARED_MATVEC_ELEMENTS;
  bool is_contiguous =
      plan->k_lanes > 1 || (matrix == plan->right && contiguous_free_length(sum, matrix) == n);
  return is_large && is_contiguous && is_materialized(sum->operands[matrix]);
}

// The side of a matrix that is best streamed from memory, or -1. Narrow elements are decoded in registers,
// since a packed copy would cost more than the multiplies.
static int decoded_side(const tv_graph_builder *graph, const tv_contraction *sum, tv_element accumulator) {
  int side = tv_streamable_side(sum, accumulator);
  if (side < 0)
    return -1;
  int64_t m = tv_size_of_role(sum, (tv_axis_role)(1 - side)), n = tv_size_of_role(sum, (tv_axis_role)side);
  int64_t k = tv_size_of_role(sum, TV_ROLE_SUMMED);
  if (side != side_of_last_axis(sum) && k < m * TV_MIN_TERMS_PER_TRANSPOSED_ROW)
    return -1;
  if (tv_is_narrow_operand(tv_stored_bytes(sum->operands[side]), accumulator))
    return side;
  bool has_long_rows = n >= TV_LONG_ROW_ELEMENTS && contiguous_free_length(sum, side) == n;
  bool is_fetched = fetches_right(graph, sum, side);
  bool is_matvec = m == 1 ? is_fetched || k * n >= TV_MIN_STREAMED_CACHED_ELEMENTS
                          : m < TV_MIN_MATRIX_ROWS && is_fetched && !has_long_rows;
  return is_matvec && tv_min(k, n) >= TV_MIN_STREAMED_WIDE_SIDE && is_materialized(sum->operands[side]) ? side
                                                                                                        : -1;
}

tv_element tv_accumulator_element(const tv_contraction *sum, tv_element result) {
  tv_element lhs = sum->operands[TV_LHS]->type->element;
  tv_element rhs = sum->operands[TV_RHS]->type->element;
  if (sum->wants_f64 || lhs == TV_F64 || rhs == TV_F64 || result == TV_F64)
    return TV_F64;
  if (tv_is_float(lhs) || tv_is_float(rhs) || tv_is_float(result))
    return TV_F32;
  return result == TV_BOOL || tv_elements[result].bits >= 32 ? result : TV_I32;
}

tv_value *tv_g_contraction(tv_graph_builder *graph, tv_contraction *sum, const tv_type *type) {
  if (tv_size_of_role(sum, TV_ROLE_SUMMED) == 0)
    return tv_g_splat(graph, type, 0);
  tv_element accumulator = tv_accumulator_element(sum, type->element);
  int decoded = decoded_side(graph, sum, accumulator);
  if (decoded >= 0)
    tv_split_planes(graph->arena, sum, decoded);
  tv_value *compensation = decoded < 0 ? tv_pack_for_integer_dot(graph, sum, accumulator) : NULL;
  accumulator = sum->integer_dot ? TV_I32 : accumulator;
  for (int side = TV_LHS; side <= TV_RHS; side++)
    sum->operands[side] = tv_g_convert(graph, sum->operands[side], accumulator);
  matmul_layout plan =
      decoded < 0
          ? choose_layout(graph, sum)
          : (matmul_layout){.left = 1 - decoded, .right = decoded, .k_lanes = 1, .decodes_right = true};
  tv_value *result = plan.decodes_right || suits_matmul(sum, &plan) ? build_matmul(graph, sum, &plan)
                                                                    : build_reduction(graph, sum);
  tv_dims dims = tv_dims_of(type);
  result = tv_g_reshape(graph, result, &dims);
  if (compensation)
    result = tv_g_binary(graph, TV_OP_ADD, result, tv_g_reshape(graph, compensation, &dims));
  return tv_g_convert(graph, result, type->element);
}
