#include "compiler/codegen/common/runs.h"

// Steps from `place` until it reaches `limit`, or the element `lookahead` places on has another id.
static const tv_index *walk(tv_emitter *emitter, const tv_value *ids, const tv_index *place,
                            const tv_index *limit, int step, int lookahead) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int64_t count = ids->type->count;
  tv_inst *id = tv_emit(emitter, ids, place);
  tv_inst *cursor = tv_k_variable(builder, tv_index_emit(indexer, place));
  tv_k_loop(builder);
  tv_inst *here = tv_k_get(builder, cursor);
  const tv_index *next = tv_index_offset(indexer, tv_index_value(indexer, here, 0, count), lookahead);
  tv_inst *is_same =
      tv_k_binary(builder, TV_K_EQ, id, tv_emit(emitter, ids, tv_index_clamp(indexer, next, count - 1)));
  tv_k_break_unless(builder, tv_k_binary(builder, TV_K_AND, is_same,
                                         tv_k_binary(builder, TV_K_NE, here, tv_index_emit(indexer, limit))));
  tv_k_set(builder, cursor, tv_k_binary(builder, TV_K_ADD, here, tv_k_index(builder, step)));
  tv_k_end(builder);
  tv_emit_forget(emitter);
  return tv_index_value(indexer, tv_k_get(builder, cursor), step > 0, count - (step < 0));
}

const tv_index *tv_emit_run_start(tv_emitter *emitter, const tv_value *ids, const tv_index *place) {
  return walk(emitter, ids, place, tv_index_constant(&emitter->indexer, 0), -1, -1);
}

const tv_index *tv_emit_run_end(tv_emitter *emitter, const tv_value *ids, const tv_index *place,
                                const tv_index *limit) {
  return walk(emitter, ids, place, limit, 1, 0);
}

static const tv_index *element_at(tv_emitter *emitter, const tv_value *vector, const tv_index *place) {
  return tv_index_value(&emitter->indexer, tv_emit(emitter, vector, place), INT32_MIN, INT32_MAX);
}

const tv_index *tv_emit_clamped(tv_emitter *emitter, const tv_value *vector, const tv_index *place,
                                int64_t last) {
  return tv_index_clamp(&emitter->indexer, element_at(emitter, vector, place), last);
}

tv_inst *tv_emit_is_id(tv_emitter *emitter, const tv_value *ids, const tv_index *place, int64_t last) {
  const tv_index *id = element_at(emitter, ids, place);
  return tv_k_binary(&emitter->builder, TV_K_AND,
                     tv_k_not(&emitter->builder, tv_index_emit_less(&emitter->indexer, id, 0)),
                     tv_index_emit_less(&emitter->indexer, id, last + 1));
}
