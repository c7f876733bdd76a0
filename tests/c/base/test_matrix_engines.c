// The table of matrix engines, against the makers' own formulas for the same layouts: those of NVIDIA's PTX
// manual, AMD's matrix instruction calculator, and Intel's cl_intel_subgroup_matrix_multiply_accumulate.
#include "base/matrix_engines.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

// An operand's line and K, or a sum's row and column.
typedef struct {
  int first, second;
} place;

// `terms` are in each register.
static place nvidia(int fragment, int lane, int i, int terms) {
  int group = lane / 4, member = lane % 4, word = i / terms;
  if (fragment == TV_SUM_FRAGMENT)
    return (place){group + 8 * (i / 2), 2 * member + i % 2};
  if (fragment == TV_LHS_FRAGMENT)
    return (place){group + 8 * (word % 2), (4 * (word / 2) + member) * terms + i % terms};
  return (place){group, (4 * word + member) * terms + i % terms};
}

static place gfx11(int fragment, int lane, int i) {
  return fragment == TV_SUM_FRAGMENT ? (place){2 * i + lane / 16, lane % 16} : (place){lane % 16, i};
}

static place gfx12(int fragment, int lane, int i, int terms) {
  if (fragment == TV_SUM_FRAGMENT)
    return (place){8 * (lane / 16) + i, lane % 16};
  return (place){lane % 16, terms == 4 ? 8 * (lane / 16) + i : 8 * (i / 4) + 4 * (lane / 16) + i % 4};
}

static place mfma(int fragment, int lane, int i, int k) {
  return fragment == TV_SUM_FRAGMENT ? (place){4 * (lane / 16) + i, lane % 16}
                                     : (place){lane % 16, k / 4 * (lane / 16) + i};
}

static place dpas(int fragment, int lane, int i, int terms_in_row) {
  if (fragment == TV_LHS_FRAGMENT)
    return (place){i / terms_in_row, lane * terms_in_row + i % terms_in_row};
  return fragment == TV_RHS_FRAGMENT ? (place){lane, i} : (place){i, lane};
}

static place documented(int id, int fragment, int lane, int i) {
  const tv_matrix_engine *engine = &tv_matrix_engines[id];
  int terms = 4 / tv_elements[engine->operand].bytes;
  if (TV_AMPERE_ENGINES >> id & 1)
    return nvidia(fragment, lane, i, terms);
  if (TV_GFX11_ENGINES >> id & 1)
    return gfx11(fragment, lane, i);
  if (TV_GFX12_ENGINES >> id & 1)
    return gfx12(fragment, lane, i, terms);
  if ((TV_GFX90A_ENGINES | TV_GFX942_ENGINES) >> id & 1)
    return mfma(fragment, lane, i, id == TV_MFMA_I8_K16 ? 16 : 8 * terms);
  return dpas(fragment, lane, i, TV_DPAS8_ENGINES >> id & 1 ? terms : terms / 2);
}

static void layouts_are_the_makers(void **state) {
  (void)state;
  for (int id = 0; id < TV_MATRIX_ENGINE_COUNT; id++) {
    const tv_matrix_engine *engine = &tv_matrix_engines[id];
    for (int fragment = 0; fragment < TV_FRAGMENT_COUNT; fragment++) {
      for (int lane = 0; lane < engine->family->subgroup_size; lane++) {
        for (int i = 0; i < tv_fragment_elements(engine, fragment); i++) {
          place expected = documented(id, fragment, lane, i);
          assert_int_equal(tv_fragment_coordinate(engine->layouts[fragment][0], lane, i), expected.first);
          assert_int_equal(tv_fragment_coordinate(engine->layouts[fragment][1], lane, i), expected.second);
        }
      }
    }
  }
}

static void fragments_agree_on_their_sizes(void **state) {
  (void)state;
  for (const tv_matrix_engine *engine = tv_matrix_engines;
       engine < tv_matrix_engines + TV_MATRIX_ENGINE_COUNT; engine++) {
    assert_int_equal(tv_fragment_size(engine, TV_LHS_FRAGMENT, TV_K_AXIS),
                     tv_fragment_size(engine, TV_RHS_FRAGMENT, TV_K_AXIS));
    for (int side = 0; side < 2; side++)
      assert_int_equal(tv_fragment_size(engine, side, TV_LINE_AXIS),
                       tv_fragment_size(engine, TV_SUM_FRAGMENT, side));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(layouts_are_the_makers),
                                     cmocka_unit_test(fragments_agree_on_their_sizes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
