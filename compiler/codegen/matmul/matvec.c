// The streaming matmul on a CPU, for a few rows times a matrix that comes from memory.
//
//   parallel for each batch and block of columns:      one task
//     sums = the loop nest of matvec_along_n.c or matvec_along_k.c
//     if a sum is not finite, and the matrix was rounded as if it were:   the same with the full rounding
//     store epilogue(sums)
//
// No format is matched. The emitter computes the matrix's elements as the program does, and trial emission
// finds the order in which that takes the fewest instructions. Only a last factor that is constant over
// groups along K is taken out, so that it scales sums in place of elements.
#include "compiler/codegen/matmul/matvec.h"

#include "base/integers.h"
#include "compiler/codegen/common/views.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/stored_operand.h"

#include <math.h>

static const tv_value *matrix_of(const tv_matvec *p) {
  return tv_operand(p->node, 1);
}

static tv_inst *emit_part(const tv_matvec *p, const tv_value *part, tv_matvec_place at, int lane_step) {
  tv_indexer *indexer = &p->emitter->indexer;
  const tv_index *index = tv_index_add(indexer, at.column, tv_index_add(indexer, at.k, at.batch, p->k), p->n);
  index = tv_index_add(indexer, index, tv_index_lane(indexer, at.lanes), lane_step);
  for (const tv_value *view = matrix_of(p); view != p->scaled; view = tv_operand(view->node, 0))
    index = view->node->op == TV_OP_VIEW ? tv_viewed_index(p->emitter, view->node, index) : index;
  return tv_emit(p->emitter, part, index);
}

static tv_inst *emit_in_order(const tv_matvec *p, const tv_value *part, tv_matvec_place at) {
  p->emitter->builder.assumes_finite = p->assumes_finite;
  tv_inst *inst = emit_part(p, part, at, (int)(p->order.fields * (p->order.is_along_k ? p->n : 1)));
  p->emitter->builder.assumes_finite = false;
  return inst;
}

tv_inst *tv_matvec_codes(const tv_matvec *p, tv_matvec_place at) {
  return tv_k_splat(&p->emitter->builder, emit_in_order(p, p->codes, at), at.lanes);
}

tv_inst *tv_matvec_group_scale(const tv_matvec *p, tv_matvec_place at) {
  return p->scale && tv_matvec_has_groups(p) ? emit_in_order(p, p->scale, at) : NULL;
}

static tv_kernel_op scaling_of(const tv_matvec *p) {
  return p->scaled->node->op == TV_OP_DIVIDE ? TV_K_DIV : TV_K_MUL;
}

tv_inst *tv_matvec_scaled(const tv_matvec *p, tv_inst *value, tv_inst *scale) {
  return scale ? tv_k_binary(&p->emitter->builder, scaling_of(p), value, scale) : value;
}

tv_inst *tv_matvec_add_scaled(const tv_matvec *p, tv_inst *total, tv_inst *sum, tv_inst *scale) {
  tv_kernel_builder *builder = &p->emitter->builder;
  if (scale && scaling_of(p) == TV_K_MUL)
    return tv_k_fma(builder, sum, scale, total);
  return tv_k_binary(builder, TV_K_ADD, total, tv_matvec_scaled(p, sum, scale));
}

tv_inst *tv_matvec_lhs(const tv_matvec *p, const tv_index *row, const tv_index *k) {
  tv_indexer *indexer = &p->emitter->indexer;
  return tv_emit(p->emitter, tv_operand(p->node, 0),
                 tv_index_add(indexer, k, tv_index_add(indexer, row, p->batch, p->m), p->k));
}

static int tile_columns(const tv_matvec *p) {
  return p->order.is_along_k ? tv_matvec_tile_along_k(p) : tv_matvec_tile_along_n(p);
}

static int64_t sum_pitch(const tv_matvec *p) {
  return 2 * (int64_t)tile_columns(p) + p->task_columns;
}

tv_inst *tv_matvec_sum_address(const tv_matvec *p, const tv_index *row, const tv_index *column) {
  tv_indexer *indexer = &p->emitter->indexer;
  column = tv_index_offset(indexer, tv_index_add(indexer, column, p->first_column, -1), tile_columns(p));
  return tv_index_emit(indexer, tv_index_add(indexer, column, row, sum_pitch(p)));
}

static tv_emitter *create_emitter(const tv_emitter *like) {
  tv_emitter *emitter = tv_emitter_create(like->arena, like->fusion, like->target);
  emitter->longest_shuffled_step = TV_MAX_MATVEC_FIELDS;
  return emitter;
}

// Instructions are hash-consed, so a factor is constant over a group if it is the same one throughout. A
// short group is tried element by element, since a counter's range is lost where planes permute it.
static bool is_constant_over(tv_matvec trial, const tv_value *factor, int64_t group) {
  tv_emitter *emitter = trial.emitter = create_emitter(trial.emitter);
  tv_matvec_place at = {.batch = tv_emit_count(emitter, trial.batch_count), .lanes = 1};
  at.column = tv_emit_count(emitter, trial.n);
  at.k = tv_index_scale(&emitter->indexer, tv_emit_count(emitter, trial.k / group), group);
  const tv_inst *first = emit_part(&trial, factor, at, 0);
  if (group > TV_MAX_MATVEC_PANEL_ROWS) {
    at.k = tv_index_add(&emitter->indexer, at.k, tv_emit_count(emitter, group), 1);
    return emit_part(&trial, factor, at, 0) == first;
  }
  for (int i = 1; i < group; i++) {
    at.k = tv_index_offset(&emitter->indexer, at.k, 1);
    if (emit_part(&trial, factor, at, 0) != first)
      return false;
  }
  return true;
}

// All of K, or else the longest group that a panel can use; 1 if there is none.
static int64_t group_of(const tv_matvec *p, const tv_value *factor) {
  if (is_constant_over(*p, factor, p->k))
    return p->k;
  for (int64_t group = TV_MAX_MATVEC_PANEL_ROWS; group >= TV_MIN_SCALE_GROUP_ELEMENTS; group--)
    if (p->k % group == 0 && is_constant_over(*p, factor, group))
      return group;
  return 1;
}

static void find_scale(tv_matvec *p) {
  const tv_value *scaled = matrix_of(p);
  while (!tv_is_input(p->emitter, scaled) &&
         (scaled->node->op == TV_OP_VIEW || tv_is_reshape(scaled->node->op)))
    scaled = tv_operand(scaled->node, 0);
  p->codes = p->scaled = scaled;
  p->group = 1;
  if (tv_is_input(p->emitter, scaled) || !tv_is_float(p->element))
    return;
  const tv_node *node = scaled->node;
  int factors = node->op == TV_OP_MULTIPLY ? 2 : node->op == TV_OP_DIVIDE;
  for (int side = 1; side > 1 - factors; side--) {
    int64_t group = group_of(p, tv_operand(node, side));
    if (group > p->group) {
      p->group = group;
      p->scale = tv_operand(node, side);
      p->codes = tv_operand(node, 1 - side);
    }
  }
}

// Whether an infinity or a NaN among the floats that a value is computed from always reaches it, and the sign
// of a zero never matters. Notes whether any of those may be rounded to bf16, by whatever op; an integer is
// always finite.
static bool passes_on_non_finite(const tv_matvec *p, const tv_value *value, int *steps_left, bool *rounds) {
  if (tv_is_input(p->emitter, value))
    return true;
  const tv_node *node = value->node;
  tv_op op = node->op;
  bool is_view = tv_ops[op].op_class == TV_CLASS_VIEW;
  bool is_whole = op == TV_OP_CONVERT && !tv_is_float(tv_operand(node, 0)->type->element);
  bool is_arithmetic = op == TV_OP_ADD || op == TV_OP_SUBTRACT || op == TV_OP_MULTIPLY || op == TV_OP_FMA ||
                       op == TV_OP_NEGATE || op == TV_OP_CONVERT;
  tv_element element = value->type->element;
  bool keeps = (element == TV_F32 || element == TV_BF16) && (is_arithmetic || is_view);
  bool rounds_operand = false;
  for (int i = 0; i < node->operands.count; i++)
    if (--*steps_left < 0 || !passes_on_non_finite(p, tv_operand(node, i), steps_left, &rounds_operand))
      return false;
  *rounds |= rounds_operand || (element == TV_BF16 && !is_view && !is_whole);
  return !node->regions.count && (keeps || !rounds_operand);
}

static bool may_assume_finite(const tv_matvec *p) {
  bool rounds = false;
  return passes_on_non_finite(p, matrix_of(p), &(int){2 * TV_MAX_DECODING_STEPS}, &rounds) && rounds;
}

// The instructions for each element, in an innermost loop over `run` elements along K; with vectors along K,
// that loop is unrolled. Scalar arithmetic is left out, since it runs beside that on vectors.
static double decoding_cost(tv_matvec trial, tv_matvec_order order, int64_t run) {
  trial.order = order;
  tv_emitter *emitter = trial.emitter = create_emitter(trial.emitter);
  tv_indexer *indexer = &emitter->indexer;
  int64_t span = (int64_t)order.fields * order.lanes;
  int rows = order.is_along_k ? (int)tv_max(run / span, 1) : order.k_unroll;
  int64_t width = order.is_along_k ? 1 : span, depth = order.is_along_k ? rows * span : rows;
  TV_CHECK(emitter->arena, width > 0 && depth > 0);
  int64_t steps = tv_max(run / depth, 1);
  const tv_index *batch = tv_emit_count(emitter, trial.batch_count);
  const tv_index *column = tv_index_scale(indexer, tv_emit_count(emitter, trial.n / width), width);
  const tv_index *k =
      tv_index_scale(indexer, tv_emit_count(emitter, trial.k / (steps * depth)), steps * depth);
  k = tv_index_add(indexer, k, tv_emit_count(emitter, steps), depth);
  tv_inst_search search = tv_begin_inst_search(emitter);
  for (int row = 0; row < rows; row++) {
    for (int field = 0; field < order.fields; field++) {
      tv_matvec_place at = {batch, tv_index_offset(indexer, k, order.is_along_k ? row * span + field : row),
                            tv_index_offset(indexer, column, order.is_along_k ? 0 : field), order.lanes};
      tv_find_insts(&search, tv_matvec_codes(&trial, at));
    }
  }
  int cost = rows * order.fields; // of the multiply-adds
  if (order.is_along_k)           // each step scales and adds its sum
    cost += trial.scale && tv_matvec_has_groups(&trial) ? 3 : 1;
  for (int i = 0; i < search.insts.count; i++) {
    const tv_inst *inst = search.insts.items[i];
    if (inst->op == TV_K_VECTOR)
      cost += inst->type.lanes;
    else if (inst->op == TV_K_SHUFFLE && inst->operands[0]->type.lanes > 1 &&
             inst->operands[0]->type.lanes < inst->type.lanes)
      cost += 2; // it crosses the halves of a register
    else if (inst->op != TV_K_BITCAST && (inst->type.lanes > 1 || inst->op == TV_K_LOAD))
      cost++;
  }
  return cost / (double)(span * rows);
}

// The longest run along K that the loops keep apart.
static int64_t panel_run(const tv_matvec *p) {
  return tv_matvec_has_groups(p) ? p->group : tv_gcd(p->k, TV_MAX_MATVEC_PANEL_ROWS);
}

// A more elaborate order must save a fair part of the instructions. Along K, more fields only permute the
// LHS.
static void consider(tv_matvec *p, tv_matvec_order order, double *least_cost) {
  double cost = decoding_cost(*p, order, panel_run(p));
  if (cost < (order.is_along_k && p->order.is_along_k ? 1 : 0.9) * *least_cost) {
    *least_cost = cost;
    p->order = order;
  }
}

// Gives the instructions for each element.
static double choose_order(tv_matvec *p) {
  int lanes = tv_lanes_in_register(p->emitter->target, p->element);
  int most_fields = p->stored_bytes < 2 ? TV_MAX_MATVEC_FIELDS : 1;
  double least_cost = INFINITY;
  for (int fields = 1; fields <= most_fields; fields *= 2) {
    for (int is_along_k = 0; is_along_k < 2; is_along_k++) {
      int64_t length = is_along_k ? p->k : p->n;
      int used_lanes = (int)tv_round_down_to_power_of_two(tv_min(lanes, length / fields));
      if (!(is_along_k && p->scale && tv_matvec_has_groups(p) && p->group % fields))
        consider(p, (tv_matvec_order){is_along_k, fields, used_lanes, 1}, &least_cost);
    }
    if (fields > 1 && panel_run(p) % fields == 0)
      consider(p,
               (tv_matvec_order){false, 1, (int)tv_round_down_to_power_of_two(tv_min(lanes, p->n)), fields},
               &least_cost);
  }
  // Zero points, and scales that stay among the codes, are then loaded once for each panel.
  if (!p->scale && panel_run(p) < p->k && !tv_is_input(p->emitter, p->codes) &&
      least_cost < decoding_cost(*p, p->order, 1))
    p->group = panel_run(p);
  return least_cost;
}

// A task that has whole rows reads one stream, so columns are divided only to keep a panel in the cache, or
// to give each worker an equal share. Along K, a share is several tasks if their streams are still long.
static void choose_tasks(tv_matvec *p, double cycles) {
  const tv_target *target = p->emitter->target;
  int64_t workers =
      cycles < (double)tv_min_parallel_matmul_cycles(target) ? 1 : target->hardware.worker_count;
  double bytes = (double)p->batch_count * (double)p->k * (double)p->n * p->stored_bytes;
  int64_t shares = (int64_t)fmin(bytes / (double)(workers * TV_MATVEC_STREAMS * TV_MIN_STREAM_BYTES),
                                 TV_MATVEC_TASKS_PER_WORKER);
  int64_t wanted = workers * (workers > 1 && p->order.is_along_k ? tv_max(shares, 1) : 1);
  int64_t across =
      p->batch_count >= TV_MATVEC_TASKS_PER_WORKER * workers ? 1 : wanted / tv_gcd(wanted, p->batch_count);
  if (!p->order.is_along_k)
    across =
        tv_max(tv_min(across, (int64_t)((double)p->n * p->stored_bytes) / TV_MIN_MATVEC_TASK_ROW_BYTES), 1);
  across *= tv_ceil_divide(p->n, across * tv_max(TV_MAX_MATVEC_TASK_SUMS / p->m, 1));
  int64_t unit = tv_max(p->order.is_along_k ? 1 : tile_columns(p), tv_lanes_in_register(target, p->element));
  p->task_columns = tv_round_up(tv_ceil_divide(p->n, across), unit);
}

typedef void sums_body(const tv_matvec *p, const tv_index *row, const tv_index *column, tv_inst *sums,
                       void *context);

static void emit_results(const tv_matvec *p, const tv_index *row, const tv_index *column, tv_inst *sums,
                         void *context) {
  (void)context;
  tv_emitter *emitter = p->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int lanes = sums->type.lanes;
  if (p->scale && p->group == p->k) {
    tv_matvec_place at = {p->batch, tv_index_constant(indexer, 0), column, lanes};
    sums = tv_matvec_scaled(p, sums, emit_part(p, p->scale, at, 1));
  }
  const tv_index *index = tv_index_add(indexer, column, tv_index_add(indexer, row, p->batch, p->m), p->n);
  index = tv_index_add(indexer, index, tv_index_lane(indexer, lanes), 1);
  tv_emit_bind(emitter, tv_result(p->node, 0), index, sums);
  tv_emit_outputs(emitter, &emitter->fusion->final_outputs, index);
}

// It meets each sum once, since an output may alias an input.
static void for_each_sum(const tv_matvec *p, sums_body *body, void *context) {
  tv_emitter *emitter = p->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int lanes =
      (int)tv_min(tv_lanes_in_register(emitter->target, p->element), tv_round_down_to_power_of_two(p->n));
  const tv_index *row = tv_emit_count(emitter, p->m);
  const tv_index *vector = tv_emit_for(emitter, tv_index_quotient(indexer, p->first_column, lanes),
                                       tv_index_quotient(indexer, p->end_column, lanes));
  const tv_index *column = tv_index_scale(indexer, vector, lanes);
  body(p, row, column, tv_k_load(&emitter->builder, p->sums, tv_matvec_sum_address(p, row, column), lanes),
       context);
  tv_emit_end(emitter);
  int left = (int)(p->n % lanes);
  if (left) {
    tv_emit_if(emitter, tv_k_not(&emitter->builder, tv_index_emit_less(indexer, p->end_column, p->n)));
    column = tv_index_constant(indexer, p->n - left);
    body(p, row, column, tv_k_load(&emitter->builder, p->sums, tv_matvec_sum_address(p, row, column), left),
         context);
    tv_emit_end(emitter);
  }
  tv_emit_end(emitter);
}

// The variable stays zero while the sums are finite.
static void note_non_finite(const tv_matvec *p, const tv_index *row, const tv_index *column, tv_inst *sums,
                            void *variable) {
  (void)row, (void)column;
  tv_kernel_builder *builder = &p->emitter->builder;
  tv_inst *zero = tv_k_fold_lanes(builder, TV_K_ADD, tv_k_binary(builder, TV_K_SUB, sums, sums));
  tv_k_set(builder, variable, tv_k_binary(builder, TV_K_ADD, tv_k_get(builder, variable), zero));
}

// Finite sums have the same bits under either rounding, so it does not matter which columns share a task.
static void emit_sums(tv_matvec p) {
  (p.order.is_along_k ? tv_emit_matvec_along_k : tv_emit_matvec_along_n)(&p);
  if (!p.assumes_finite)
    return;
  tv_kernel_builder *builder = &p.emitter->builder;
  tv_inst *variable = tv_k_variable(builder, tv_k_bits(builder, p.element, 0));
  for_each_sum(&p, note_non_finite, variable);
  tv_inst *zero = tv_k_get(builder, variable);
  tv_emit_if(p.emitter, tv_k_binary(builder, TV_K_NE, zero, zero));
  p.assumes_finite = false;
  emit_sums(p);
  tv_emit_end(p.emitter);
}

// A bound for either loop nest: a copy of the LHS, and a few arrays of the task's sums. It takes the widest
// task, since the choice of a lowering must not follow the number of threads.
static int64_t scratch_bytes(const tv_matvec *p) {
  int64_t pitch = TV_MAX_MATVEC_TASK_SUMS / p->m + 3 * tv_max(tile_columns(p), TV_MAX_LANES);
  int64_t elements = (p->order.is_along_k ? p->k : TV_MAX_MATVEC_PANEL_ROWS) + 4 * pitch;
  return (1 + p->assumes_finite) * (p->m + 1) * elements * tv_elements[p->element].bytes;
}

bool tv_lower_matvec(tv_emitter *emitter) {
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_type *lhs = tv_operand(node, 0)->type, *rhs = tv_operand(node, 1)->type;
  tv_matvec p = {.emitter = emitter,
                 .node = node,
                 .batch_count = lhs->dims[0],
                 .m = lhs->dims[1],
                 .k = lhs->dims[2],
                 .n = rhs->dims[2],
                 .element = lhs->element,
                 .stored_bytes = tv_elements[lhs->element].bytes};
  if (p.m > TV_MAX_DECODED_ROWS || p.k < TV_MAX_MATVEC_PANEL_ROWS || p.n < TV_MAX_MATVEC_FIELDS ||
      p.n > INT32_MAX / TV_MAX_MATVEC_FIELDS)
    return false;
  find_scale(&p);
  if (!tv_is_input(emitter, p.codes))
    p.stored_bytes = fmin(fmax(tv_stored_bytes(p.codes), 0.25), p.stored_bytes);
  p.assumes_finite = may_assume_finite(&p);
  double insts = choose_order(&p);
  insts += (double)(p.m - 1) * 2 / p.order.lanes;
  double cycles = (double)rhs->count * fmax(insts / 4, p.stored_bytes / TV_FETCHED_BYTES_PER_CYCLE);
  choose_tasks(&p, cycles);
  p.assumes_finite &= scratch_bytes(&p) <= emitter->target->hardware.max_scratch_bytes;
  if (scratch_bytes(&p) > emitter->target->hardware.max_scratch_bytes)
    return false;

  tv_indexer *indexer = &emitter->indexer;
  emitter->longest_shuffled_step = TV_MAX_MATVEC_FIELDS;
  emitter->builder.kernel->work = tv_work_of(cycles);
  int64_t across = tv_ceil_divide(p.n, p.task_columns);
  const tv_index *task = tv_emit_tasks(emitter, p.batch_count * across);
  p.batch = tv_index_opaque(indexer, tv_index_quotient(indexer, task, across));
  p.first_column = tv_index_scale(indexer, tv_index_digit(indexer, task, 1, across), p.task_columns);
  p.end_column = tv_index_clamp(indexer, tv_index_offset(indexer, p.first_column, p.task_columns), p.n);
  p.sums = tv_k_scratch(&emitter->builder, p.element, p.m * sum_pitch(&p));
  emit_sums(p);
  for_each_sum(&p, emit_results, NULL);
  return true;
}
