// Compares and hashes targets through one list of their fields.
#include "base/target.h"

#include "base/map.h"

#include <string.h>

#define HARDWARE_FIELDS(h)                                                                                   \
  (h).execution_model, (h).maker, (h).has_f64, (h).forbids_guarded_barriers, (h).integer_dots,               \
      (h).matrix_engines, (h).converts_f16, (h).permutes_lanes, (h).emulates_fma, (h).keeps_nan_payloads,    \
      (h).vector_bytes, (h).vector_registers, (h).max_lanes, (h).worker_count, (h).worker_cycles,            \
      (h).max_kernel_buffers, (h).max_group_size, (h).subgroup_size, (h).launch_cycles, (h).l1_bytes,        \
      (h).l2_bytes, (h).max_scratch_bytes, (h).max_allocation_bytes
#define TILE_FIELDS(t) (t).rows, (t).columns, (t).item_rows, (t).item_columns, (t).k_block, (t).slices
#define OPTION_FIELDS(o)                                                                                     \
  (o).memory_bytes, (o).saves_memory, (o).kernel_bytes, (o).canonicalizes_floats, (o).isolates_arrays,       \
      (o).allows_winograd, (o).verifies_passes

// No field is smaller than a byte, so there is room for all.
typedef struct {
  int64_t values[sizeof(tv_target)];
} field_values;

#pragma GCC diagnostic error "-Wmissing-field-initializers"

static field_values values_of(const tv_target *target) {
  // A positional initializer, which stops the build if a field is missing from the lists.
  const tv_target copy = {{HARDWARE_FIELDS(target->hardware)},
                          {{TILE_FIELDS(target->tuning.matmul_tile)}},
                          {OPTION_FIELDS(target->options)}};
  return (field_values){
      {HARDWARE_FIELDS(copy.hardware), TILE_FIELDS(copy.tuning.matmul_tile), OPTION_FIELDS(copy.options)}};
}

bool tv_targets_equal(const tv_target *a, const tv_target *b) {
  return memcmp(values_of(a).values, values_of(b).values, sizeof(field_values)) == 0;
}

uint64_t tv_hash_target(const tv_target *target) {
  return tv_hash_bytes(values_of(target).values, sizeof(field_values));
}
