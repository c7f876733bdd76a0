#include "compiler/codegen/common/loops.h"

#include "base/integers.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/loops.h"
#include "compiler/cost/model.h"

// Cycles for each element, roughly, with vectors of `lanes` along `axis`; or with none, if that is NULL.
static double element_cost(const tv_domain *domain, const tv_axis *axis, int lanes) {
  double insts = domain->inner_inst_count + 2;
  if (!axis)
    return insts / 3;
  int64_t vectors = tv_ceil_divide(axis->size, lanes) + axis->borders.count;
  double per_vector =
      insts / 3 + axis->shuffles + axis->scattered_accesses * (double)tv_min(lanes, axis->size);
  // Lanes of a serial axis must be combined at its end.
  return (per_vector * (double)vectors + (axis->is_serial ? domain->join_cycles : 0)) / (double)axis->size;
}

int tv_register_lanes(const tv_domain *domain, const tv_target *target) {
  return (int)tv_min(target->hardware.vector_bytes / tv_max(domain->widest_element_bytes, 4),
                     target->hardware.max_lanes);
}

int tv_choose_vector_axis(const tv_domain *domain, int lanes) {
  int best = -1;
  double best_cost = element_cost(domain, NULL, 1);
  for (int i = domain->axes.count - 1; lanes > 1 && i >= 0; i--) {
    const tv_axis *axis = &domain->axes.items[i];
    double cost = element_cost(domain, axis, lanes);
    if (!axis->is_scalar && cost < 0.9 * best_cost) {
      best = i;
      best_cost = cost;
    }
  }
  return best;
}

double tv_element_cycles(const tv_domain *domain, const tv_target *target) {
  int lanes = tv_register_lanes(domain, target), axis = tv_choose_vector_axis(domain, lanes);
  return element_cost(domain, axis < 0 ? NULL : &domain->axes.items[axis], lanes);
}

static int64_t count_elements(const tv_domain *domain) {
  int64_t elements = 1;
  for (int i = 0; i < domain->axes.count; i++)
    elements *= domain->axes.items[i].size;
  return elements;
}

// Whether the body, such as a random generator's, has a dependency chain too long for out-of-order execution
// to overlap its iterations.
static bool is_latency_bound(const tv_domain *domain) {
  // A body that interleaves its stores has a chain for each of them already.
  return domain->longest_path >= TV_LATENCY_BOUND_PATH_INSTS * tv_max(domain->interleaved_stores, 1) &&
         domain->inner_inst_count <= TV_HEAVY_BODY_INSTS &&
         count_elements(domain) >= TV_MIN_INTERLEAVED_ELEMENTS;
}

// Interleaving: vectors of several registers hide the latency of an accumulator or a long dependency chain,
// and the overhead of a short loop body.
static int choose_lanes(const tv_domain *domain, const tv_axis *axis, int lanes, int max_lanes) {
  bool has_serial_axis = false;
  for (int i = 0; i < domain->axes.count; i++)
    has_serial_axis |= domain->axes.items[i].is_serial;
  int registers = 1;
  if (axis->is_narrow)
    return lanes;
  // Short rows hide each other's latency, and wider accumulators would take more steps to join.
  if (axis->is_serial && axis->size < domain->join_cycles * 2LL * lanes && domain->join_cycles > 2)
    return lanes;
  if (!axis->scattered_accesses && !axis->shuffles && domain->inner_inst_count <= TV_MEDIUM_BODY_INSTS)
    registers = has_serial_axis && domain->inner_inst_count <= TV_LIGHT_BODY_INSTS ? 4 : 2;
  if (!axis->scattered_accesses && is_latency_bound(domain))
    registers =
        domain->computes_in_f64 && domain->widest_element_bytes < 8 ? 2 : 4; // which then take two each
  // Bytes and shorts fill a register only with more lanes.
  int narrowness = 4 / (int)tv_max(domain->widest_value_bytes, domain->widest_element_bytes);
  if (!axis->scattered_accesses && !axis->is_serial)
    registers = (int)tv_max(registers, narrowness);
  for (; registers > 1 && 2 * lanes <= max_lanes; registers /= 2) {
    int64_t wider = 2 * (int64_t)lanes;
    if (axis->size % wider && axis->size < 4 * wider)
      break;
    lanes = (int)wider;
  }
  return lanes;
}

// Wide vectors across a few long scans can leave fewer of them than workers. They are then
// halved, down to a cache line. That keeps the axis one segment, so the serial loops and the rounding stay as
// they are.
static int narrow_for_tasks(const tv_domain *domain, const tv_axis *axis, int lanes, int64_t tasks) {
  if (!domain->narrows_vectors || axis->is_serial || axis->borders.count || axis->size % lanes)
    return lanes;
  int64_t results = 1;
  for (int i = 0; i < domain->axes.count; i++)
    results *= domain->axes.items[i].is_serial ? 1 : domain->axes.items[i].size;
  while (results / lanes < tasks && lanes * domain->widest_element_bytes > TV_CACHE_LINE_BYTES)
    lanes /= 2;
  return lanes;
}

// A divisor of the axis that covers about a cache line of elements, or 0.
static int64_t tile_size(const tv_axis *axis, int multiple) {
  for (int64_t size = 16; size <= 48 && size < axis->size && !axis->borders.count; size++)
    if (axis->size % size == 0 && size % multiple == 0)
      return size;
  return 0;
}

// Where some accesses run along the vector axis and others along another, as in a transpose, both axes are
// tiled, so that every cache line is used up before it is evicted. Returns the vector axis's new number.
static int tile_transpose(tv_arena *arena, tv_domain *domain, int vector_axis, int lanes) {
  int other = -1;
  for (int i = 0; i < domain->axes.count; i++) {
    const tv_axis *axis = &domain->axes.items[i];
    if (axis->is_serial)
      return vector_axis;
    if (i != vector_axis && axis->contiguous_accesses)
      other = i;
  }
  if (other < 0 || !domain->axes.items[vector_axis].scattered_accesses)
    return vector_axis;
  const int tiled[2] = {other, vector_axis};
  const int64_t sizes[2] = {tile_size(&domain->axes.items[other], 1),
                            tile_size(&domain->axes.items[vector_axis], lanes)};
  if (!sizes[0] || !sizes[1])
    return vector_axis;
  for (int i = 0; i < 2; i++) {
    tv_axis inner = domain->axes.items[tiled[i]];
    inner.size = sizes[i];
    domain->axes.items[tiled[i]].size /= inner.size;
    domain->axes.items[tiled[i]].stride *= inner.size;
    tv_domain_add_axis(arena, domain, inner);
  }
  return domain->axes.count - 1;
}

static void add_segments(tv_arena *arena, tv_loop *loop, int64_t start, int64_t end, int lanes) {
  int64_t steps = (end - start) / lanes;
  int64_t left = (end - start) % lanes;
  if (steps)
    TV_PUSH(arena, &loop->segments, (tv_segment){start, steps, lanes});
  if (left)
    TV_PUSH(arena, &loop->segments, (tv_segment){end - left, 1, (int)left});
}

static bool can_afford(const tv_domain *domain, int64_t copies) {
  return copies <= TV_MAX_BODY_COPIES && copies * domain->inst_count <= TV_MAX_COPIED_BODY_INSTS;
}

// `copies` counts how often the body is emitted so far.
static void divide_into_segments(tv_arena *arena, const tv_domain *domain, tv_loop *loop, int lanes,
                                 int64_t *copies) {
  const tv_axis *axis = loop->axis;
  int pieces = axis->borders.count + 1;
  // Each segment of a concatenation drops the other operands' code, so the first split always pays.
  bool splits = can_afford(domain, *copies * pieces) || *copies <= 2;
  int64_t start = 0;
  for (int i = 0; splits && i < axis->borders.count; i++) {
    add_segments(arena, loop, start, axis->borders.items[i], lanes);
    start = axis->borders.items[i];
  }
  add_segments(arena, loop, start, axis->size, lanes);

  bool is_hot = count_elements(domain) >= TV_MIN_HOT_ELEMENTS;
  bool is_short = lanes == 1 && axis->is_serial &&
                  axis->size <= (is_hot ? TV_MAX_UNROLLED_HOT_ITERATIONS : TV_MAX_UNROLLED_SERIAL_ITERATIONS);
  if (is_short && can_afford(domain, 2 * *copies * axis->size)) {
    loop->segments.count = 0;
    for (int64_t step = 0; step < axis->size; step++)
      add_segments(arena, loop, step, step + 1, 1);
  }
  int64_t vectors = tv_ceil_divide(axis->size, lanes);
  bool is_short_row =
      lanes > 1 && !axis->step && !axis->borders.count && vectors <= TV_MAX_UNROLLED_ROW_VECTORS &&
      axis == &domain->axes.items[domain->axes.count - 1] && domain->inner_inst_count <= TV_LIGHT_BODY_INSTS;
  if (is_hot && is_short_row && can_afford(domain, 2 * *copies * vectors)) {
    loop->segments.count = 0;
    for (int64_t first = 0; first < axis->size; first += lanes)
      add_segments(arena, loop, first, tv_min(first + lanes, axis->size), lanes);
  }
  *copies *= loop->segments.count;
}

static int64_t count_chunks(const tv_loop *loop, int64_t steps_per_chunk) {
  int64_t chunks = 0;
  for (int i = 0; i < loop->segments.count; i++)
    chunks += tv_ceil_divide(loop->segments.items[i].steps, steps_per_chunk);
  return chunks;
}

// The outermost parallel axes are spread over tasks until there are enough. Returns how many there are.
static int64_t divide_into_tasks(tv_schedule *schedule, int64_t wanted) {
  int axis_count = schedule->domain->axes.count;
  for (int i = 0; i < axis_count && wanted > 1; i++) {
    tv_loop *loop = &schedule->loops[i];
    if (loop->axis->is_serial)
      continue;
    int64_t steps = tv_max(count_chunks(loop, 1), 1);
    loop->steps_per_task = tv_ceil_divide(steps, wanted);
    loop->task_digits = count_chunks(loop, loop->steps_per_task);
    wanted = tv_ceil_divide(wanted, steps);
  }
  int64_t task_count = 1;
  for (int i = axis_count - 1; i >= 0; i--) {
    schedule->loops[i].task_stride = task_count;
    task_count *= tv_max(schedule->loops[i].task_digits, 1);
  }
  return task_count;
}

// Sets the kernel's work, and gives the number of tasks that it calls for.
static int64_t count_tasks(tv_emitter *emitter, double cycles) {
  int64_t work = emitter->builder.kernel->work = tv_work_of(cycles);
  return tv_max(tv_min(work / tv_min_task_cycles(emitter->target),
                       (int64_t)TV_LOOP_TASKS_PER_WORKER * emitter->target->hardware.worker_count),
                1);
}

const tv_index *tv_emit_task_loop(tv_emitter *emitter, int64_t count, double cycles) {
  tv_indexer *indexer = &emitter->indexer;
  int64_t share = tv_ceil_divide(count, count_tasks(emitter, cycles));
  const tv_index *begin =
      tv_index_scale(indexer, tv_emit_tasks(emitter, tv_ceil_divide(count, share)), share);
  return tv_emit_for(emitter, begin, tv_index_clamp(indexer, tv_index_offset(indexer, begin, share), count));
}

static double estimate_cycles(const tv_domain *domain, const tv_axis *vector_axis, int lanes) {
  double memory_cycles = domain->access_count * domain->widest_element_bytes / 32.0;
  double cycles = element_cost(domain, vector_axis, lanes) + memory_cycles;
  for (int i = 0; i < domain->axes.count; i++)
    cycles *= (double)domain->axes.items[i].size;
  return cycles;
}

int64_t tv_scalar_work(const tv_domain *domain) {
  return tv_work_of(estimate_cycles(domain, NULL, 1));
}

tv_schedule tv_schedule_domain(tv_emitter *emitter, tv_domain *domain, tv_loop_body *trial_body,
                               void *context) {
  tv_domain_refine(domain, emitter, trial_body, context);
  return tv_schedule_refined(emitter, domain);
}

tv_schedule tv_schedule_refined(tv_emitter *emitter, tv_domain *domain) {
  const tv_target *target = emitter->target;
  int lanes = tv_register_lanes(domain, target);
  tv_schedule schedule = {.domain = domain, .vector_axis = tv_choose_vector_axis(domain, lanes), .lanes = 1};
  if (schedule.vector_axis >= 0)
    schedule.vector_axis = tile_transpose(emitter->arena, domain, schedule.vector_axis, lanes);
  schedule.loops = TV_NEW_ARRAY(emitter->arena, tv_loop, domain->axes.count);
  for (int i = 0; i < domain->axes.count; i++)
    schedule.loops[i].axis = &domain->axes.items[i];

  int64_t copies = 1;
  const tv_axis *vector_axis = schedule.vector_axis >= 0 ? &domain->axes.items[schedule.vector_axis] : NULL;
  int64_t wanted = count_tasks(emitter, estimate_cycles(domain, vector_axis, lanes));
  if (vector_axis) {
    tv_loop *loop = &schedule.loops[schedule.vector_axis];
    int widest = choose_lanes(domain, vector_axis, lanes, target->hardware.max_lanes);
    widest = narrow_for_tasks(domain, vector_axis, widest, tv_min(wanted, target->hardware.worker_count));
    divide_into_segments(emitter->arena, domain, loop, widest, &copies);
    for (int i = 0; i < loop->segments.count; i++)
      schedule.lanes = (int)tv_max(schedule.lanes, loop->segments.items[i].lanes);
  }
  for (int i = domain->axes.count - 1; i >= 0; i--)
    if (i != schedule.vector_axis)
      divide_into_segments(emitter->arena, domain, &schedule.loops[i],
                           (int)tv_max(domain->axes.items[i].step, 1), &copies);

  emitter->builder.kernel->task_count =
      divide_into_tasks(&schedule, tv_model_of(target)->wants_finest_tasks ? INT64_MAX : wanted);
  return schedule;
}

typedef struct {
  tv_emitter *emitter;
  const tv_schedule *schedule;
  bool is_serial; // which axes are being emitted
  tv_cascade *cascade;
  tv_loop_body *body;
  void *context;
} walk;

static void emit_loops_from(const walk *state, int axis, const tv_index *index);

static void emit_step(const walk *state, int axis, const tv_segment *segment, const tv_index *step,
                      const tv_index *index) {
  tv_indexer *indexer = &state->emitter->indexer;
  const tv_index *place = tv_index_add(indexer, tv_index_lane(indexer, segment->lanes), step, segment->lanes);
  place = tv_index_offset(indexer, place, segment->start);
  emit_loops_from(state, axis + 1,
                  tv_index_add(indexer, index, place, state->schedule->loops[axis].axis->stride));
}

// How many terms the serial axes from `axis` on add to the accumulators of the enclosing level.
static int64_t count_terms(const walk *state, int axis) {
  int64_t terms = 1;
  for (int i = state->schedule->domain->axes.count - 1; i >= axis; i--) {
    const tv_loop *loop = &state->schedule->loops[i];
    if (!loop->axis->is_serial)
      continue;
    int64_t terms_per_step = terms;
    terms = 0;
    for (int s = 0; s < loop->segments.count; s++)
      terms += tv_cascade_terms(state->cascade, loop->segments.items[s].steps, terms_per_step);
  }
  return terms;
}

// One digit of the task's number picks a segment and a chunk of it.
static void emit_task_share(const walk *state, int axis, const tv_index *index) {
  tv_emitter *emitter = state->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_loop *loop = &state->schedule->loops[axis];
  const tv_index *task = tv_index_value(indexer, tv_k_task(builder), 0, builder->kernel->task_count - 1);
  const tv_index *digit = tv_index_digit(indexer, task, loop->task_stride, loop->task_digits);
  for (int i = 0; i < loop->segments.count; i++) {
    const tv_segment *segment = &loop->segments.items[i];
    int64_t chunks = tv_ceil_divide(segment->steps, loop->steps_per_task);
    tv_emit_if(emitter,
               tv_k_binary(builder, TV_K_AND, tv_k_not(builder, tv_index_emit_less(indexer, digit, 0)),
                           tv_index_emit_less(indexer, digit, chunks)));
    const tv_index *chunk = tv_index_value(indexer, tv_index_emit(indexer, digit), 0, chunks - 1);
    const tv_index *begin = tv_index_scale(indexer, chunk, loop->steps_per_task);
    const tv_index *end = tv_index_offset(indexer, begin, loop->steps_per_task);
    const tv_index *step = tv_emit_for(emitter, begin, tv_index_clamp(indexer, end, segment->steps));
    emit_step(state, axis, segment, step, index);
    tv_emit_ends(emitter, 2);
    digit = tv_index_offset(indexer, digit, -chunks);
  }
}

static void emit_loops_from(const walk *state, int axis, const tv_index *index) {
  const tv_domain *domain = state->schedule->domain;
  while (axis < domain->axes.count && domain->axes.items[axis].is_serial != state->is_serial)
    axis++;
  if (axis == domain->axes.count) {
    tv_emit_forget(state->emitter);
    state->body(state->emitter, index, state->context);
    return;
  }
  const tv_loop *loop = &state->schedule->loops[axis];
  if (loop->steps_per_task) {
    emit_task_share(state, axis, index);
    return;
  }
  for (int i = 0; i < loop->segments.count; i++) {
    const tv_segment *segment = &loop->segments.items[i];
    tv_cascade_loop steps =
        tv_open_cascade(state->emitter, state->cascade, segment->steps, count_terms(state, axis + 1));
    emit_step(state, axis, segment, steps.step, index);
    tv_close_cascade(state->emitter, state->cascade, steps);
  }
}

void tv_emit_parallel_loops(tv_emitter *emitter, const tv_schedule *schedule, tv_loop_body *body,
                            void *context) {
  tv_cascade none = {0};
  emit_loops_from(&(walk){emitter, schedule, false, &none, body, context}, 0,
                  tv_index_constant(&emitter->indexer, schedule->domain->offset));
}

void tv_emit_serial_loops(tv_emitter *emitter, const tv_schedule *schedule, const tv_index *index,
                          tv_cascade *cascade, tv_loop_body *body, void *context) {
  emit_loops_from(&(walk){emitter, schedule, true, cascade, body, context}, 0, index);
  tv_emit_forget(emitter);
}
