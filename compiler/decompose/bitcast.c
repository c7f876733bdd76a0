// Expands bitcast_convert between different widths into shifts of unsigned integers:
//
//   bitcast_convert(x: u8[n, 2]): u16[n]   =>   u16(x[:, 0]) | u16(x[:, 1]) << 8
//   bitcast_convert(x: u16[n]): u8[n, 2]   =>   u8(broadcast(x) >> 8 * iota)
#include "compiler/decompose/numeric_expansions.h"
#include "compiler/rewrite/graph_formula.h"

static tv_element unsigned_element(int bits) {
  return bits == 1 ? TV_BOOL : tv_integer_element(bits, false);
}

static tv_value *cut_into_pieces(tv_graph_builder *graph, tv_value *words, int piece_bits) {
  int64_t count = words->type->count, pieces = tv_elements[words->type->element].bits / piece_bits;
  tv_value *repeated =
      tv_g_broadcast(graph, tv_g_reshape(graph, words, TV_DIMS(count)), TV_DIMS(count, pieces), TV_DIMS(0));
  tv_value *shifts = with_bits(graph, TV_OP_MULTIPLY, tv_g_iota(graph, repeated->type, 1), piece_bits);
  tv_value *shifted = tv_g_binary(graph, TV_OP_SHIFT_RIGHT_LOGICAL, repeated, shifts);
  if (piece_bits == 1)
    shifted = with_bits(graph, TV_OP_AND, shifted, 1);
  return tv_g_convert(graph, shifted, unsigned_element(piece_bits));
}

static tv_value *join_pieces(tv_graph_builder *graph, tv_value *pieces, int word_bits) {
  int piece_bits = tv_elements[pieces->type->element].bits, per_word = word_bits / piece_bits;
  int64_t count = pieces->type->count / per_word;
  tv_value *words = NULL;
  for (int place = 0; place < per_word; place++) {
    tv_value *piece = tv_g_view(graph, pieces, TV_DIMS(count), TV_DIMS(per_word), place);
    piece = tv_g_convert(graph, piece, unsigned_element(word_bits));
    piece = with_bits(graph, TV_OP_SHIFT_LEFT, piece, (uint64_t)place * piece_bits);
    words = words ? tv_g_binary(graph, TV_OP_OR, words, piece) : piece;
  }
  return words;
}

tv_value *tv_g_reinterpret(tv_graph_builder *graph, tv_value *value, const tv_type *type) {
  int from = tv_elements[value->type->element].bits, to = tv_elements[type->element].bits;
  if (from != to) {
    value = tv_g_bitcast(graph, value, unsigned_element(from));
    value = from > to ? cut_into_pieces(graph, value, to) : join_pieces(graph, value, to);
  }
  return reshape_as(graph, tv_g_bitcast(graph, value, type->element), type);
}

bool tv_expand_bitcast(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_element from = operands[0]->type->element, to = tv_result(node, 0)->type->element;
  if (tv_elements[from].bits == tv_elements[to].bits || tv_is_complex(from) || tv_is_complex(to))
    return false;
  if (unsigned_element(tv_elements[from].bits) == TV_ELEMENT_COUNT ||
      unsigned_element(tv_elements[to].bits) == TV_ELEMENT_COUNT)
    tv_refuse_node(rewriter->graph.arena, node,
                   "the bits of %s cannot be regrouped as %s; use types of one width", tv_elements[from].name,
                   tv_elements[to].name);
  results[0] = tv_g_reinterpret(&rewriter->graph, operands[0], tv_result(node, 0)->type);
  return true;
}
