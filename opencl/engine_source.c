// The imitation follows the table's layouts: for each of its sums, a work-item shuffles in the elements of
// that row and column from the work-items that hold them.
#include "opencl/engine_source.h"

#include "opencl/expression.h"

static unsigned engines_in(const tv_inst_block *block) {
  unsigned engines = 0;
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    engines |= inst->op == TV_K_MMA ? 1U << inst->immediate : inst->body ? engines_in(inst->body) : 0;
  }
  return engines;
}

// A coordinate of the sum `i`.
static void print_coordinate(tv_text *text, const char *name, const char *layout) {
  tv_text_printf(text, "    uint %s = 0", name);
  for (int place = 0; layout[place]; place++) {
    bool is_item = tv_is_item_bit(layout[place]);
    tv_text_printf(text, " | (%s >> %d & 1) << %d", is_item ? "item" : "i",
                   layout[place] - (is_item ? '0' : 'a'), place);
  }
  tv_text_printf(text, ";\n");
}

// The work-item that holds an operand's element, or the element's place there.
static void print_holder(tv_text *text, const tv_matrix_engine *engine, int fragment, bool is_item) {
  const char *const names[] = {fragment == TV_LHS_FRAGMENT ? "row" : "column", "k"};
  int copy_bits = is_item ? engine->family->subgroup_size - 1 : 0;
  for (int axis = 0; axis < 2; axis++) {
    const char *layout = engine->layouts[fragment][axis];
    for (int place = 0; layout[place]; place++) {
      if (tv_is_item_bit(layout[place]) != is_item)
        continue;
      int bit = layout[place] - (is_item ? '0' : 'a');
      tv_text_printf(text, "(%s >> %d & 1) << %d | ", names[axis], place, bit);
      copy_bits &= ~(1 << bit);
    }
  }
  tv_text_printf(text, "(item & %d)", copy_bits);
}

static void print_factor(tv_text *text, const tv_matrix_engine *engine, int fragment) {
  static const char *const decodings[TV_ELEMENT_COUNT] = {[TV_BF16] = "as_float(bits << 16)",
                                                          [TV_F16] = "vload_half(0, (const half *)&bits)",
                                                          [TV_F32] = "as_float(bits & 0xffffe000)",
                                                          [TV_I8] = "(char)bits"};
  int bits = tv_elements[engine->operand].bits;
  tv_text_printf(text, "      place = (");
  print_holder(text, engine, fragment, false);
  tv_text_printf(text, ") * %d;\n      bits = intel_sub_group_shuffle(((uint *)&%c)[place / 32], ", bits,
                 'a' + fragment);
  print_holder(text, engine, fragment, true);
  tv_text_printf(text, ") >> place %% 32;\n      product *= %s;\n", decodings[engine->operand]);
}

static void print_imitation(tv_text *text, const tv_matrix_engine *engine) {
  tv_opencl_word sum = tv_opencl_type(tv_engine_sum_element(engine), 1);
  tv_text_printf(
      text,
      "  uint item = get_local_id(0), place, bits;\n  #pragma nounroll\n  for (uint i = 0; i < %d; i++) {\n",
      tv_fragment_elements(engine, TV_SUM_FRAGMENT));
  print_coordinate(text, "row", engine->layouts[TV_SUM_FRAGMENT][0]);
  print_coordinate(text, "column", engine->layouts[TV_SUM_FRAGMENT][1]);
  tv_text_printf(text, "    #pragma nounroll\n    for (uint k = 0; k < %d; k++) {\n      %s product = 1;\n",
                 tv_fragment_size(engine, TV_LHS_FRAGMENT, TV_K_AXIS), sum.text);
  print_factor(text, engine, TV_LHS_FRAGMENT);
  print_factor(text, engine, TV_RHS_FRAGMENT);
  tv_text_printf(text, "      ((%s *)&c)[i] += product;\n    }\n  }\n", sum.text);
}

static void print_head(tv_text *text, int id, const char *inlining) {
  const tv_matrix_engine *engine = &tv_matrix_engines[id];
  tv_opencl_word sums =
      tv_opencl_type(tv_engine_sum_element(engine), tv_fragment_words(engine, TV_SUM_FRAGMENT));
  tv_text_printf(text, "static __attribute__((%s)) %s " TV_OPENCL_ENGINE_PREFIX "%d(%s a, %s b, %s c) {\n",
                 inlining, sums.text, id,
                 tv_opencl_type(TV_U32, tv_fragment_words(engine, TV_LHS_FRAGMENT)).text,
                 tv_opencl_type(TV_U32, tv_fragment_words(engine, TV_RHS_FRAGMENT)).text, sums.text);
}

void tv_opencl_print_engines(tv_text *text, const tv_kernel *const *kernels, int count) {
  unsigned engines = 0;
  for (int i = 0; i < count; i++)
    engines |= engines_in(kernels[i]->body);
  for (int id = 0; id < TV_MATRIX_ENGINE_COUNT; id++) {
    const tv_matrix_engine *engine = &tv_matrix_engines[id];
    if (!(engines >> id & 1))
      continue;
    tv_text_printf(text, "#if defined(IMITATE_ENGINES) && defined(cl_intel_subgroups)\n");
    print_head(text, id, "noinline");
    print_imitation(text, engine);
    tv_text_printf(text, "#else\n%s", engine->declaration ? engine->declaration : "");
    print_head(text, id, "always_inline");
    tv_text_printf(text, "  %s\n#endif\n  return c;\n}\n", engine->spelling);
  }
}
