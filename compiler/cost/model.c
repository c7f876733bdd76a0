// Maps a target's execution model to its table.
#include "compiler/cost/model.h"

const tv_cost_model *tv_model_of(const tv_target *target) {
  static const tv_cost_model *const models[TV_EXECUTION_MODEL_COUNT] = {
      [TV_SIMD_CORES] = &tv_simd_cores_model, [TV_SIMT_GROUPS] = &tv_simt_groups_model};
  return models[target->hardware.execution_model];
}
