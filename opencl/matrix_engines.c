// The trial packs matrices of small pseudo-random integers by the table's layouts, and runs each instruction
// once. A wrong layout, sign or width changes the sums. The f16 LHS is subnormal, which must not be flushed.
#include "opencl/matrix_engines.h"

#include "opencl/engine_source.h"
#include "opencl/trial.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  COMPUTE_CAPABILITY_MAJOR_NV = 0x4000, // of cl_nv_device_attribute_query, which older headers lack
  AMPERE = 8,
  MOST_FRAGMENT_WORDS = 8,
  ITEM_WORDS = TV_FRAGMENT_COUNT * MOST_FRAGMENT_WORDS,
  TRIAL_WORDS = TV_MATRIX_ENGINE_COUNT * TV_TRIAL_WORK_ITEMS * ITEM_WORDS,
};

static unsigned expected_by_maker(const tv_opencl_hardware *hardware, const char *extensions) {
  // ROCm names a device for its instruction set.
  static const struct {
    const char *prefix;
    unsigned engines;
  } amd[] = {{"gfx11", TV_GFX11_ENGINES},
             {"gfx120", TV_GFX12_ENGINES},
             {"gfx90a", TV_GFX90A_ENGINES},
             {"gfx94", TV_GFX942_ENGINES},
             {"gfx95", TV_GFX950_ENGINES}};
  if (strstr(extensions, "cl_intel_subgroup_matrix_multiply_accumulate"))
    return TV_DPAS8_ENGINES | TV_DPAS16_ENGINES;
  cl_uint capability = 0;
  if (strstr(extensions, "cl_nv_device_attribute_query"))
    hardware->cl->GetDeviceInfo(hardware->id, COMPUTE_CAPABILITY_MAJOR_NV, sizeof capability, &capability,
                                NULL);
  for (int i = 0; i < TV_COUNT_OF(amd); i++)
    if (strncmp(hardware->info.name, amd[i].prefix, strlen(amd[i].prefix)) == 0)
      return amd[i].engines;
  return capability >= AMPERE ? TV_AMPERE_ENGINES : 0;
}

static unsigned of_subgroup_size(unsigned engines, int size) {
  for (int id = 0; id < TV_MATRIX_ENGINE_COUNT; id++)
    if (tv_matrix_engines[id].family->subgroup_size != size)
      engines &= ~(1U << id);
  return engines;
}

unsigned tv_opencl_expected_engines(const tv_opencl_hardware *hardware, const char *extensions,
                                    int subgroup_size) {
  return hardware->info.is_gpu ? of_subgroup_size(expected_by_maker(hardware, extensions), subgroup_size) : 0;
}

static int place_of(int id, int item, int fragment) {
  return (id * TV_TRIAL_WORK_ITEMS + item) * ITEM_WORDS + fragment * MOST_FRAGMENT_WORDS;
}

static void emit_trial(tv_kernel_builder *builder, tv_kernel_buffer *words, const tv_target *target) {
  tv_inst *own = tv_k_binary(builder, TV_K_MUL, tv_k_work_item(builder), tv_k_index(builder, ITEM_WORDS));
  for (int id = 0; id < TV_MATRIX_ENGINE_COUNT; id++) {
    if (!(target->hardware.matrix_engines >> id & 1))
      continue;
    const tv_matrix_engine *engine = &tv_matrix_engines[id];
    tv_inst *fragments[TV_FRAGMENT_COUNT], *place = NULL;
    for (int i = 0; i < TV_FRAGMENT_COUNT; i++) {
      place = tv_k_binary(builder, TV_K_ADD, own, tv_k_index(builder, place_of(id, 0, i)));
      fragments[i] = tv_k_load(builder, words, place, tv_fragment_words(engine, i));
    }
    tv_inst *sums = tv_k_bitcast(builder, fragments[TV_SUM_FRAGMENT], tv_engine_sum_element(engine));
    sums = tv_k_mma(builder, engine, fragments[TV_LHS_FRAGMENT], fragments[TV_RHS_FRAGMENT], sums);
    tv_k_store(builder, words, place, tv_k_bitcast(builder, sums, TV_U32));
  }
}

// From -100 to 100, and different in each sub-group.
static int64_t trial_integer(int subgroup, int fragment, int first, int second) {
  uint32_t hash =
      (uint32_t)(((subgroup * TV_FRAGMENT_COUNT + fragment) * 64 + first) * 64 + second) * 0x9e3779b1U;
  return (int64_t)(((hash ^ hash >> 15) * 0x85ebca6bU >> 16) % 201) - 100;
}

// The bits of a work-item's fragment. With `adds_product`, those that the sums should have afterwards.
static void pack_fragment(const tv_matrix_engine *engine, int fragment, int item, bool adds_product,
                          uint32_t *out_words) {
  tv_element type = fragment == TV_SUM_FRAGMENT ? tv_engine_sum_element(engine) : engine->operand;
  int bits = tv_elements[type].bits, subgroup = item / engine->family->subgroup_size;
  int exponent = engine->operand == TV_F16 && fragment != TV_RHS_FRAGMENT ? -24 : 0;
  for (int element = 0; element < tv_fragment_elements(engine, fragment); element++) {
    int first = tv_fragment_coordinate(engine->layouts[fragment][0], item, element);
    int second = tv_fragment_coordinate(engine->layouts[fragment][1], item, element);
    int64_t value = trial_integer(subgroup, fragment, first, second);
    for (int k = 0; adds_product && k < tv_fragment_size(engine, TV_LHS_FRAGMENT, TV_K_AXIS); k++)
      value += trial_integer(subgroup, TV_LHS_FRAGMENT, first, k) *
               trial_integer(subgroup, TV_RHS_FRAGMENT, second, k);
    uint64_t code = tv_is_float(type) ? tv_encode_real(type, ldexp((double)value, exponent))
                                      : tv_encode_integer(type, value);
    out_words[element * bits / 32] |= (uint32_t)code << element * bits % 32;
  }
}

static bool is_exact(int id, const uint32_t *words) {
  for (int item = 0; item < TV_TRIAL_WORK_ITEMS; item++) {
    uint32_t expected[MOST_FRAGMENT_WORDS] = {0};
    pack_fragment(&tv_matrix_engines[id], TV_SUM_FRAGMENT, item, true, expected);
    if (memcmp(expected, &words[place_of(id, item, TV_SUM_FRAGMENT)], sizeof expected) != 0)
      return false;
  }
  return true;
}

// Gives the reason if none passes.
static const char *keep_exact_engines(tv_opencl_compiler *compiler) {
  unsigned *engines = &compiler->target.hardware.matrix_engines;
  uint32_t *words = calloc(TRIAL_WORDS, sizeof *words);
  for (int id = 0; words && id < TV_MATRIX_ENGINE_COUNT; id++)
    for (int item = 0; *engines >> id & 1 && item < TV_TRIAL_WORK_ITEMS; item++)
      for (int i = 0; i < TV_FRAGMENT_COUNT; i++)
        pack_fragment(&tv_matrix_engines[id], i, item, false, &words[place_of(id, item, i)]);
  tv_opencl_trial trial = {compiler->preamble, emit_trial, words, TRIAL_WORDS * sizeof *words};
  bool has_run = words && tv_opencl_run_trial(compiler->hardware, &compiler->target, &trial);
  for (int id = 0; id < TV_MATRIX_ENGINE_COUNT; id++)
    if (*engines >> id & 1 && !(has_run && is_exact(id, words)))
      *engines &= ~(1U << id);
  free(words);
  return has_run ? "a test of them gave wrong answers" : "the driver did not build or run a test of them";
}

static void describe(tv_opencl_compiler *compiler, const char *reason, bool is_profile) {
  char *text = compiler->matrix_engines;
  size_t length = 0, room = sizeof compiler->matrix_engines;
  for (int id = 0; id < TV_MATRIX_ENGINE_COUNT; id++) {
    const tv_matrix_engine *engine = &tv_matrix_engines[id];
    if (compiler->target.hardware.matrix_engines >> id & 1)
      length += (size_t)snprintf(text + length, room - length, "%s%s %s", length ? "" : engine->family->name,
                                 length ? "," : " for", tv_engine_type_name(engine));
  }
  if (length)
    snprintf(text + length, room - length, "%s", is_profile ? " (the profile's)" : "");
  else
    snprintf(text, room, "none, since %s", reason);
}

void tv_opencl_settle_engines(tv_opencl_compiler *compiler, tv_opencl_schedule schedule) {
  tv_hardware *facts = &compiler->target.hardware;
  bool is_profile = schedule >= TV_OPENCL_FIRST_PROFILE;
  const char *reason = schedule == TV_OPENCL_SCHEDULE_CPU ? "this schedule does not use them"
                       : facts->matrix_engines            ? "they need sub-groups"
                                                          : "the device has none that Trivet knows";
  compiler->preamble = is_profile ? TV_OPENCL_IMITATE_ENGINES : "";
  facts->matrix_engines = of_subgroup_size(facts->matrix_engines, facts->subgroup_size);
  if (facts->matrix_engines && compiler->can_run)
    reason = keep_exact_engines(compiler);
  describe(compiler, reason, is_profile);
}
