// Partitions FFTs. The split of a transformed dimension moves to another dimension if one has room.
// Otherwise, by the four-step algorithm, a line of n = p * s elements on p partitions is transformed across
// the partitions, twiddled, and transformed within each:
//
//   fft(x)   =>   reorder(fft(all_to_all(twiddle(fft(all_to_all(x))))))
//   X[k + p*m] = sum over j < s of w(s)^(j*m) * w(n)^(j*k) * (sum over q < p of w(p)^(q*k) * x[q*s + j])
#include "base/integers.h"
#include "compiler/cost/collectives.h"
#include "compiler/normalize/bounded_array.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/spmd/rules/rules.h"

#include <math.h>

static bool is_real_transform(const tv_node *node) {
  return strstr(tv_node_string(node, TV_ATTR_FFT_TYPE), "RFFT");
}

static int first_transformed_dim(const tv_node *node) {
  return tv_result(node, 0)->type->rank - tv_node_integers(node, TV_ATTR_FFT_LENGTH).count;
}

void tv_describe_fft(tv_factors *rule, const tv_node *node) {
  int rank = rule->arrays[0].type->rank;
  for (int dim = 0; dim < rank; dim++) {
    bool is_halved = dim == rank - 1 && is_real_transform(node);
    bool is_batch = dim < first_transformed_dim(node);
    int factor = tv_share_dim(rule,
                              is_batch    ? TV_FACTOR_PARALLEL
                              : is_halved ? TV_FACTOR_REPLICATED
                                          : TV_FACTOR_PERMUTATION,
                              dim);
    rule->factors.items[factor].must_divide = !is_batch && !is_halved;
  }
}

static tv_value *swap_with_last(tv_graph_builder *graph, tv_value *value, int dim) {
  int last = value->type->rank - 1;
  tv_dims permutation = {0};
  for (int i = 0; i <= last; i++)
    tv_dims_add(&permutation, i == dim ? last : i == last ? dim : i);
  return tv_g_transpose(graph, value, &permutation);
}

static tv_value *transform_last(tv_graph_builder *graph, tv_value *value, const char *kind, int64_t length,
                                const tv_type *type) {
  tv_node *fft = tv_g_node(graph, TV_OP_FFT, &value, 1);
  tv_g_set_string(graph, fft, TV_ATTR_FFT_TYPE, kind);
  tv_g_set_integers(graph, fft, TV_ATTR_FFT_LENGTH, TV_DIMS(length));
  return tv_g_result(graph, fft, type);
}

static tv_value *transform_complex(tv_graph_builder *graph, tv_value *value, int dim, bool is_inverse) {
  tv_value *lines = swap_with_last(graph, value, dim);
  return swap_with_last(
      graph, transform_last(graph, lines, is_inverse ? "IFFT" : "FFT", value->type->dims[dim], lines->type),
      dim);
}

typedef struct {
  tv_spmd_builder *spmd;
  tv_graph_builder *graph;
  tv_peers peers;
  int64_t line_count, peer_count, shard_length;
  int64_t part_length; // of the part of a shard that goes to one peer
  bool is_inverse;
} split_transform;

static tv_value *indices_along(const split_transform *t, const tv_dims *dims, int dim) {
  return tv_g_iota(t->graph, tv_g_type(t->graph, TV_I64, dims), dim);
}

static tv_value *offsets_like(const split_transform *t, const tv_value *model, int64_t start, int64_t step) {
  return spread(t->graph, tv_g_offset(t->spmd, &t->peers, start, step), model->type);
}

// Multiplies [line, k, j] by w(n)^(j * k). Angles are reduced to [-pi, pi] for accuracy.
static tv_value *twiddle(const split_transform *t, tv_value *parts) {
  tv_graph_builder *graph = t->graph;
  const tv_dims *dims = TV_DIMS(t->peer_count, t->part_length);
  int64_t length = t->peer_count * t->shard_length;
  tv_value *j = indices_along(t, dims, 1);
  tv_value *steps =
      times(graph, indices_along(t, dims, 0), plus(graph, j, offsets_like(t, j, 0, t->part_length)));
  steps = tv_g_select(graph, is(graph, steps, "GT", (double)length / 2),
                      minus(graph, steps, like(graph, steps, (double)length)), steps);
  steps = tv_g_convert(graph, steps, tv_real_element(parts->type->element));
  tv_value *angle = times(graph, steps, like(graph, steps, (t->is_inverse ? 2 : -2) * M_PI / (double)length));
  tv_value *sides[] = {tv_g_unary(graph, TV_OP_COSINE, angle), tv_g_unary(graph, TV_OP_SINE, angle)};
  tv_value *factors = tv_g_result(graph, tv_g_node(graph, TV_OP_COMPLEX, sides, 2),
                                  tv_g_type(graph, parts->type->element, dims));
  tv_dims all = tv_dims_of(parts->type);
  return times(graph, parts, tv_g_broadcast(graph, factors, &all, TV_DIMS(1, 2)));
}

static tv_value *exchange_parts(const split_transform *t, tv_value *lines) {
  tv_value *parts = tv_g_reshape(t->graph, lines, TV_DIMS(t->line_count, t->peer_count, t->part_length));
  return tv_g_all_to_all(t->spmd, &t->peers, parts, 1, 1);
}

static tv_value *as_lines(const split_transform *t, tv_value *parts) {
  return tv_g_reshape(t->graph, parts, TV_DIMS(t->line_count, t->peer_count * t->part_length));
}

// Peer k holds X[k + p * m], and peer q is to hold those from q * s on.
static tv_value *restore_order(const split_transform *t, tv_value *lines) {
  tv_graph_builder *graph = t->graph;
  if (t->shard_length % t->peer_count == 0)
    return as_lines(t, swap_with_last(graph, exchange_parts(t, lines), 1));
  double peer_count = (double)t->peer_count;
  const tv_dims *dims = TV_DIMS(t->peer_count, t->part_length);
  tv_value *q = indices_along(t, dims, 0);
  tv_value *first = plus(graph, times(graph, q, like(graph, q, (double)t->shard_length)),
                         offsets_like(t, q, t->peer_count - 1, -1));
  tv_value *sent = plus(graph, over(graph, first, like(graph, q, peer_count)), indices_along(t, dims, 1));
  lines = as_lines(t, exchange_parts(t, tv_g_take(graph, lines, 1, sent)));

  tv_value *place = indices_along(t, TV_DIMS(t->shard_length), 0), *count = like(graph, place, peer_count);
  tv_value *sender = tv_g_binary(graph, TV_OP_REMAINDER,
                                 plus(graph, place, offsets_like(t, place, 0, t->shard_length)), count);
  tv_value *part_start = times(graph, sender, like(graph, place, (double)t->part_length));
  return tv_g_take(graph, lines, 1, plus(graph, part_start, over(graph, place, count)));
}

static tv_value *transform_across(tv_spmd_builder *spmd, const tv_shard *shard, int dim, bool is_inverse) {
  tv_graph_builder *graph = spmd->graph;
  split_transform t = {spmd, graph, tv_peers_along(shard, dim), .is_inverse = is_inverse};
  t.peer_count = tv_axes_size(&t.peers.axes);
  t.shard_length = shard->value->type->dims[dim];
  t.line_count = shard->value->type->count / t.shard_length;
  t.part_length = tv_ceil_divide(t.shard_length, t.peer_count);

  tv_value *swapped = swap_with_last(graph, shard->value, dim);
  tv_value *lines = tv_g_reshape(graph, swapped, TV_DIMS(t.line_count, t.shard_length));
  lines = tv_g_pad_along(graph, lines, NULL, 1, 0, t.peer_count * t.part_length - t.shard_length);
  tv_value *parts = twiddle(&t, transform_complex(graph, exchange_parts(&t, lines), 1, is_inverse));
  lines = tv_g_slice(graph, as_lines(&t, exchange_parts(&t, parts)), 1, 0, t.shard_length, 1);
  lines = restore_order(&t, transform_complex(graph, lines, 1, is_inverse));
  return swap_with_last(graph, reshape_as(graph, lines, swapped->type), dim);
}

// Moves the split of `dim` to another dimension, if one has room. Those that are still to be transformed come
// last.
static void free_dim(tv_spmd_builder *spmd, tv_shard *shard, int dim, const bool *is_pending) {
  const tv_sharding *now = shard->sharding;
  int count = tv_tile_count(now, dim), best = -1;
  for (int other = 0; count > 1 && other < now->rank; other++) {
    int64_t length = shard->whole->dims[other];
    int present = tv_tile_count(now, other);
    bool has_room = length % ((int64_t)present * count) == 0 ||
                    (present == 1 && length >= (int64_t)TV_AMPLE_FFT_SHARD_ELEMENTS * count);
    if (other != dim && has_room && (best < 0 || is_pending[best] > is_pending[other]))
      best = other;
  }
  if (best < 0)
    return;
  tv_axes finer = tv_axes_joined(&now->dims[best], &now->dims[dim]);
  const tv_sharding *freed = tv_with_dim(spmd->table, now->order, now, dim, TV_NO_AXES);
  *shard = tv_reshard(spmd, *shard, tv_with_dim(spmd->table, now->order, freed, best, &finer));
}

static void make_whole(tv_spmd_builder *spmd, tv_shard *shard, int dim) {
  *shard = tv_reshard(spmd, *shard,
                      tv_with_dim(spmd->table, shard->sharding->order, shard->sharding, dim, TV_NO_AXES));
}

static void transform_dim(tv_spmd_builder *spmd, tv_shard *shard, int dim, bool is_inverse,
                          bool *is_pending) {
  free_dim(spmd, shard, dim, is_pending);
  if (shard->whole->dims[dim] % tv_tile_count(shard->sharding, dim))
    make_whole(spmd, shard, dim);
  shard->value = shard->sharding->dims[dim].count
                     ? transform_across(spmd, shard, dim, is_inverse)
                     : transform_complex(spmd->graph, shard->value, dim, is_inverse);
  is_pending[dim] = false;
}

static void transform_real_dim(const tv_partition_context *context, tv_shard *shard, bool *is_pending) {
  tv_spmd_builder *spmd = context->spmd;
  tv_integers lengths = tv_node_integers(context->node, TV_ATTR_FFT_LENGTH);
  int last = shard->whole->rank - 1;
  free_dim(spmd, shard, last, is_pending);
  make_whole(spmd, shard, last);
  shard->whole = context->results[0].whole;
  shard->value = transform_last(spmd->graph, shard->value, tv_node_string(context->node, TV_ATTR_FFT_TYPE),
                                lengths.items[lengths.count - 1],
                                tv_shard_type(spmd->table, shard->whole, shard->sharding));
  is_pending[last] = false;
}

void tv_partition_fft(tv_partition_context *context) {
  tv_shard shard = context->operands[0];
  bool is_pending[TV_MAX_RANK] = {0}, is_split = false;
  int rank = shard.whole->rank, first = first_transformed_dim(context->node);
  for (int dim = first; dim < rank; dim++) {
    is_pending[dim] = true;
    is_split |= shard.sharding->dims[dim].count > 0;
  }
  if (!is_split || shard.whole->count == 0) {
    tv_copy_for_shards(context);
    return;
  }
  bool is_inverse = tv_node_string(context->node, TV_ATTR_FFT_TYPE)[0] == 'I',
       is_real = is_real_transform(context->node);
  if (is_real && !is_inverse)
    transform_real_dim(context, &shard, is_pending);
  for (int takes_split = 0; takes_split < 2; takes_split++)
    for (int dim = rank - 1 - is_real; dim >= first; dim--)
      if (is_pending[dim] && (takes_split || !shard.sharding->dims[dim].count))
        transform_dim(context->spmd, &shard, dim, is_inverse, is_pending);
  if (is_real && is_inverse)
    transform_real_dim(context, &shard, is_pending);
  context->results[0] = shard;
}
