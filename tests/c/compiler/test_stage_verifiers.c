// The verifiers of forms, fusions, kernels and plans each accept a good object, and refuse it after one edit.
#include "compiler/fusion/verify.h"
#include "compiler/schedule/verify.h"
#include "compiler/verify_stage.h"
#include "program/kernel/builder.h"
#include "program/kernel/verify.h"
#include "tests/c/support/program_loading.h"

// `make` builds a good object in the local variable `made`.
#define EXPECT_REFUSED(verify, make, edit, words)                                                            \
  do {                                                                                                       \
    assert_null(verify(make(&made)));                                                                        \
    edit;                                                                                                    \
    expect_error(verify(&made), words);                                                                      \
  } while (0)

static tv_status *verify_as(const tv_module *module, tv_form form) {
  static tv_target target;
  target.options.verifies_passes = true;
  return tv_verify_stage(&(tv_planning){.target = &target, .module = module}, form);
}

static tv_module *module_with(const char *line) {
  return load_text(tv_arena_printf(&scratch, "func.func @main(%%x: tensor<2xf32>) {\n%s\nreturn\n}", line))
      ->module;
}

static void each_form_excludes_more(void **state) {
  (void)state;
  static const struct {
    tv_form form;
    const char *line;
  } cases[] = {
      {TV_FORM_UNTUPLED, "%y = stablehlo.tuple %x : tuple<tensor<2xf32>>"},
      {TV_FORM_STATIC, "%y = stablehlo.abs %x : (tensor<2xf32>) -> tensor<?xf32>"},
      {TV_FORM_ONE_DEVICE, "%y = \"stablehlo.collective_permute\"(%x) {source_target_pairs = dense<0> : "
                           "tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>"},
      {TV_FORM_REAL, "%y = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xcomplex<f32>>"},
      {TV_FORM_CORE, "%y = stablehlo.reverse %x, dims = [0] : tensor<2xf32>"},
  };
  for (int i = 0; i < TV_COUNT_OF(cases); i++) {
    assert_null(verify_as(module_with(cases[i].line), cases[i].form - 1));
    expect_error(verify_as(module_with(cases[i].line), cases[i].form), "must not remain");
  }
  expect_error(verify_as(module_with("return\n}\nfunc.func @other() {"), TV_FORM_INLINED), "2 functions");

  tv_module *module = module_with("%y = stablehlo.abs %x : tensor<2xf32>");
  tv_node *node = tv_module_entry(module)->body->nodes.items[0];
  node->op = TV_OP_COPY;
  assert_null(verify_as(module, TV_FORM_CORE));
  tv_attributes_set(&scratch, &node->attributes, "typo", tv_integer_attribute(&scratch, 1));
  expect_error(verify_as(module, TV_FORM_CORE), "no attribute `typo`");
}

typedef struct {
  const tv_module *module;
  tv_fused_block fused;
  tv_schedule_node first, second;
} two_fusions;

static tv_status *verify_fusions(const two_fusions *made) {
  return tv_verify_fusions(made->module, &made->fused);
}

static const two_fusions *make_fusions(two_fusions *made) {
  *made = (two_fusions){.module = load_text("func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n"
                                            "%y = stablehlo.abs %x : tensor<2xf32>\n"
                                            "%z = stablehlo.abs %y : tensor<2xf32>\n"
                                            "return %z : tensor<2xf32> }")
                                      ->module};
  made->fused.block = tv_module_entry(made->module)->body;
  for (int i = 0; i < 2; i++) {
    tv_schedule_node *item = i ? &made->second : &made->first;
    *item = (tv_schedule_node){.node = made->fused.block->nodes.items[i], .is_kernel = true};
    tv_add_read(&scratch, item, (tv_read){.value = tv_operand(item->node, 0)});
    TV_PUSH(&scratch, &item->fusion.element_outputs, tv_result(item->node, 0));
    TV_PUSH(&scratch, &made->fused.nodes, item);
  }
  return made;
}

static void fusions_read_only_what_is_stored(void **state) {
  (void)state;
  two_fusions made;
#define REFUSE(edit, words) EXPECT_REFUSED(verify_fusions, make_fusions, edit, words)
  REFUSE(made.fused.nodes.items[0] = &made.second, "read 0 is not stored earlier");
  REFUSE(made.fused.nodes.items[1] = &made.first, "stored twice");
  REFUSE(made.fused.nodes.count--, "never stored");
  REFUSE(made.second.reads.count--, "not among its reads");
#undef REFUSE
}

typedef struct {
  tv_kernel *kernel;
  tv_kernel_buffer *input, *output, *spare;
  tv_inst *counter, *load, *sum, *store, *lane, *last_store;
} small_kernel;

static tv_status *verify_kernel(const small_kernel *made) {
  return tv_verify_kernel(&scratch, made->kernel);
}

static const small_kernel *make_kernel(small_kernel *made) {
  tv_kernel_builder builder;
  tv_kernel_begin(&builder, &scratch, "small");
  builder.kernel->group_size = 4;
  made->input = tv_k_argument(&builder, TV_F32, false);
  made->output = tv_k_argument(&builder, TV_F32, true);
  made->spare = tv_k_scratch(&builder, TV_F32, 16);
  made->counter = tv_k_for(&builder, tv_k_index(&builder, 0), tv_k_index(&builder, 8));
  made->load = tv_k_load(&builder, made->input, made->counter, 4);
  made->sum = tv_k_binary(&builder, TV_K_ADD, made->load, made->load);
  tv_k_store(&builder, made->spare, tv_k_index(&builder, 12), made->sum);
  made->store = builder.block->insts.items[builder.block->insts.count - 1];
  made->lane = tv_k_lanes(&builder, made->sum, 3, 1);
  tv_k_store(&builder, made->output, made->counter, made->lane);
  tv_k_end(&builder);
  tv_k_barrier(&builder);
  tv_k_store(&builder, made->output, tv_k_task(&builder), tv_k_real(&builder, TV_F32, 1));
  made->last_store = builder.block->insts.items[builder.block->insts.count - 1];
  made->kernel = tv_kernel_finish(&builder);
  return made;
}

static void broken_kernels_are_refused(void **state) {
  (void)state;
  small_kernel made;
#define REFUSE(edit, words) EXPECT_REFUSED(verify_kernel, make_kernel, edit, words)
  REFUSE(made.sum->operands[1] = made.sum, "does not dominate");
  REFUSE(made.last_store->operands[1] = made.lane, "does not dominate");
  REFUSE(made.last_store->operands[0] = made.counter, "does not dominate");
  REFUSE(made.sum->id = made.load->id, "or taken");
  REFUSE(made.sum->operand_count = 1, "number of operands");
  REFUSE(made.sum->type.lanes = 2, "an operand has the wrong type");
  REFUSE(made.sum->op = TV_K_XOR, "cannot have this type");
  REFUSE(made.lane->picks = &(uint8_t){4}, "picks a lane");
  REFUSE(made.load->buffer = TV_COPY_ARRAY(&scratch, tv_kernel_buffer, made.input, 1),
         "not one of the kernel's");
  REFUSE(made.input->element = TV_I32, "another element type");
  REFUSE(made.last_store->buffer = made.input, "read-only");
  REFUSE(made.store->operands[0]->immediate = 13, "outside the scratch");
  REFUSE(made.kernel->group_size = 0, "not work-groups");
  REFUSE(made.kernel->task_count = 0, "no tasks");
#undef REFUSE
}

// A and C share memory, and so do D and E.
enum { IN, OUT, A, B, C, D, E, SLOT_COUNT, BYTES = 64 };

typedef struct {
  tv_plan plan;
  tv_slot slots[SLOT_COUNT];
  tv_step *steps;
} small_plan;

static tv_step step_on(const small_plan *made, tv_step_kind kind, int from, int to) {
  tv_step step = {.kind = kind, .bytes = BYTES, .slots = TV_NEW_ARRAY(&scratch, const tv_slot *, 2)};
  for (int i = 0; i < 2; i++) {
    step.slots[i] = &made->slots[i ? to : from];
    TV_PUSH(&scratch, &step.places, step.slots[i]->place);
  }
  return step;
}

static tv_status *verify_plan(const small_plan *made) {
  return tv_verify_plan(&scratch, &made->plan);
}

// The slots' own intervals stay zero, since the verifier must not read them.
static const small_plan *make_plan(small_plan *made) {
  static const int offsets[SLOT_COUNT] = {[B] = BYTES, [D] = 2 * BYTES, [E] = 2 * BYTES};
  static const int moves[][2] = {{IN, A}, {A, B}, {IN, C}, {C, D}, {D, OUT}, {B, E}, {E, OUT}};
  *made = (small_plan){0};
  tv_plan *plan = &made->plan;
  small_kernel kernel;
  TV_PUSH(&scratch, &plan->kernels, make_kernel(&kernel)->kernel);
  TV_PUSH(&scratch, &plan->parameters, (tv_plan_array){.bytes = BYTES, .memory_kind = TV_MEMORY_DEVICE});
  TV_PUSH(&scratch, &plan->results, plan->parameters.items[0]);
  TV_PUSH(&scratch, &plan->arena_bytes, 3LL * BYTES);
  for (int id = 0; id < SLOT_COUNT; id++) {
    tv_space space = id == IN ? TV_SPACE_PARAMETER : id == OUT ? TV_SPACE_RESULT : TV_SPACE_ARENA;
    made->slots[id] = (tv_slot){.id = id, .bytes = BYTES, .place = {space, 0, offsets[id]}};
  }
  for (int i = 0; i < TV_COUNT_OF(moves); i++)
    TV_PUSH(&scratch, &plan->steps,
            step_on(made, i < 4 ? TV_STEP_LAUNCH : TV_STEP_COPY, moves[i][0], moves[i][1]));
  made->steps = plan->steps.items;
  return made;
}

static void put_in_loop(small_plan *made, int first, int count) {
  tv_step loop = {.kind = TV_STEP_WHILE, .trip_count = 2};
  TV_PUSH(&scratch, &loop.bodies, (tv_steps){0});
  TV_PUSH(&scratch, &loop.bodies,
          (tv_steps){TV_COPY_ARRAY(&scratch, tv_step, made->steps + first, count), count, count});
  for (int i = 0; i < count; i++)
    made->steps[first + i] = i ? (tv_step){.kind = TV_STEP_WAIT} : loop;
}

static void overlap(small_plan *made, int first, int wait) {
  tv_host_call *call = TV_NEW(&scratch, tv_host_call);
  call->operand_count = 1;
  TV_PUSH(&scratch, &call->arrays, (tv_plan_array){.bytes = BYTES});
  made->steps[first].kind = TV_STEP_COLLECTIVE;
  made->steps[first].call = call;
  made->steps[first].is_overlapped = true;
  if (wait)
    made->steps[wait] = (tv_step){.kind = TV_STEP_WAIT};
}

// Step 1 hands A's memory to B, which outlives the birth of C.
static void swap_a_and_b(small_plan *made) {
  made->steps[1].kind = TV_STEP_SWAP;
  for (int i = 0; i < 2; i++) {
    TV_PUSH(&scratch, &made->plan.double_buffers, made->steps[1].places.items[i]);
    made->steps[1].places.items[i] = (tv_place){TV_SPACE_DOUBLE_BUFFERED, i, 0};
  }
}

// A table of 64 bytes serves six iterations.
static void move_cursor_through_input(small_plan *made, int64_t trip_count) {
  put_in_loop(made, 0, 4);
  tv_step *loop = &made->steps[0];
  tv_slot entry = {.id = SLOT_COUNT, .bytes = 4, .place = {TV_SPACE_CURSOR, 0, 0}, .table = &made->slots[IN]};
  TV_PUSH(&scratch, &made->plan.cursors, made->slots[IN].place);
  TV_PUSH(&scratch, &loop->places, entry.place);
  loop->slots = TV_NEW(&scratch, const tv_slot *);
  loop->slots[0] = TV_COPY_ARRAY(&scratch, tv_slot, &entry, 1);
  loop->trip_count = trip_count;
}

static void broken_plans_are_refused(void **state) {
  (void)state;
  small_plan made;
#define REFUSE(edit, words) EXPECT_REFUSED(verify_plan, make_plan, edit, words)
  REFUSE(made.plan.arena_bytes.items[0]--, "outside its allocation");
  REFUSE(made.steps[0].places.items[0].index = 1, "outside its allocation");
  REFUSE(made.steps[1].places.items[0].offset = BYTES, "two places");
  REFUSE(made.steps[0].places.count--, "arguments of a kernel");
  REFUSE(made.steps[6].bytes++, "more bytes");
  REFUSE(made.steps[6] = step_on(&made, TV_STEP_COPY, E, IN), "writes to a parameter");
  REFUSE(made.plan.host_arena_count = 1, "host memory");
  REFUSE(made.steps[0].concurrent_count = 1, "races");
  REFUSE(made.steps[5].concurrent_count = 1, "only launches");
  REFUSE(overlap(&made, 0, 3), "races");
  REFUSE(overlap(&made, 6, 0), "nothing waits");
  REFUSE(move_cursor_through_input(&made, 7), "beyond its table");

  REFUSE(made.slots[A].bytes++, "slots 2 and 3 overlap");
  REFUSE(made.steps[5] = step_on(&made, TV_STEP_COPY, A, E), "slots 2 and 4 overlap");
  REFUSE(made.steps[1].concurrent_count = 1, "slots 2 and 4 overlap");
  REFUSE(overlap(&made, 1, 3), "slots 2 and 4 overlap");
  REFUSE(put_in_loop(&made, 1, 3), "slots 2 and 4 overlap");
  REFUSE(swap_a_and_b(&made), "slots 2 and 4 overlap");
#undef REFUSE
  make_plan(&made);
  move_cursor_through_input(&made, 6);
  assert_null(verify_plan(&made));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      PROGRAM_TEST(each_form_excludes_more),
      PROGRAM_TEST(fusions_read_only_what_is_stored),
      PROGRAM_TEST(broken_kernels_are_refused),
      PROGRAM_TEST(broken_plans_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
