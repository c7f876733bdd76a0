#include "compiler/schedule/report/flops.h"

#include "compiler/ir/attention.h"
#include "compiler/rewrite/trip_count.h"
#include "compiler/rewrite/work.h"

#include <math.h>

static double flops_of_regions(const tv_node *node) {
  double sum = 0, longest = 0;
  for (int i = 0; i < node->regions.count; i++) {
    double flops = tv_count_flops(node->regions.items[i]);
    sum += flops;
    longest = fmax(longest, flops);
  }
  return tv_is_case(node->op) ? longest : sum;
}

// The number of float elements in the node's result.
static double float_count(const tv_node *node) {
  const tv_type *type = tv_result(node, 0)->type;
  return tv_is_float(type->element) ? (double)type->count : 0;
}

double tv_node_flops(const tv_node *node) {
  switch (node->op) {
  case TV_OP_BANDED_MATMUL:
  case TV_OP_GROUPED_MATMUL:
  case TV_OP_MATMUL:
    return 2 * float_count(node) * (double)tv_operand(node, 0)->type->dims[2];
  case TV_OP_SEGMENT_MATMUL:
    return 2 * float_count(node) * (double)tv_operand(node, 0)->type->dims[2] /
           (double)tv_result(node, 0)->type->dims[0];
  case TV_OP_WINOGRAD: // this and the next count the FLOPs of a direct convolution
    return 18 * float_count(node) * (double)tv_operand(node, 0)->type->dims[3];
  case TV_OP_WINOGRAD_GRADIENT:
    return 18 * (double)tv_operand(node, 1)->type->count * (double)tv_operand(node, 0)->type->dims[3];
  case TV_OP_DIRECT_CONVOLUTION:
  case TV_OP_DIRECT_CONVOLUTION_GRADIENT:
    return tv_is_float(tv_result(node, 0)->type->element) ? 2 * tv_iterations_of(node) : 0;
  case TV_OP_ATTENTION: { // hidden scores included
    tv_attention op = tv_describe_attention(node);
    return (double)op.batch * (double)op.rows * (double)op.keys *
           (2 * (double)op.features + flops_of_regions(node));
  }
  case TV_OP_SHORT_FFT: // by the convention of 5 n log n for n complex points
    return 2.5 * float_count(node) * log2((double)tv_result(node, 0)->type->dims[1]);
  case TV_OP_CANONICALIZE:
    return 0;
  case TV_OP_FMA:
    return 2 * float_count(node);
  case TV_OP_REDUCE:
  case TV_OP_SCAN:
    return flops_of_regions(node) * (double)tv_operand(node, 0)->type->count;
  case TV_OP_SCATTER:
    return flops_of_regions(node) * (double)tv_operand(node, node->operands.count - 1)->type->count;
  case TV_OP_WHILE: {
    int64_t trip_count = tv_trip_count(node);
    return flops_of_regions(node) * (double)(trip_count < 0 ? 1 : trip_count);
  }
  case TV_OP_CASE:
  case TV_OP_TIED_CASE:
    return flops_of_regions(node);
  default:
    return tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE ? float_count(node) : 0;
  }
}

double tv_count_flops(const tv_block *block) {
  double flops = 0;
  for (int i = 0; i < block->nodes.count; i++)
    flops += tv_node_flops(block->nodes.items[i]);
  return flops;
}
