// In a group of n, each participant receives n - 1 of the n parts of an array. An all-reduce is counted as a
// reduce-scatter and an all-gather, and a ragged all-to-all as if it filled its result.
#include "program/plan/traffic.h"

#include <math.h>

int64_t tv_operand_bytes(const tv_host_call *call) {
  int64_t bytes = 0;
  for (int i = 0; i < call->operand_count; i++)
    bytes += tv_min(call->arrays.items[i].bytes, INT64_MAX - bytes);
  return bytes;
}

static int largest_group(const tv_collective *collective) {
  int64_t largest = 0;
  for (int participant = 0; participant < collective->participant_count; participant++)
    largest = tv_max(largest, collective->group_sizes[participant]);
  return (int)largest;
}

static double bytes_received(const tv_host_call *call) {
  tv_collective collective = tv_decode_collective(call->parameters);
  double size = largest_group(&collective), operands = (double)tv_operand_bytes(call);
  switch (collective.kind) {
  case TV_ALL_REDUCE:
    return 2 * operands * (size - 1) / size;
  case TV_REDUCE_SCATTER:
  case TV_ALL_TO_ALL:
    return operands * (size - 1) / size;
  case TV_PERMUTE:
  case TV_BROADCAST:
    return size > 1 ? operands : 0;
  default:
    return (double)call->arrays.items[call->operand_count].bytes * (size - 1) / size;
  }
}

double tv_bytes_moved(const tv_steps *steps) {
  double total = 0;
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    double bytes = step->kind == TV_STEP_COLLECTIVE ? bytes_received(step->call) : 0;
    for (int i = 0; i < step->bodies.count; i++) {
      double body = tv_bytes_moved(&step->bodies.items[i]);
      bytes = step->kind == TV_STEP_CASE ? fmax(bytes, body) : bytes + body;
    }
    total += step->kind == TV_STEP_WHILE && step->trip_count >= 0 ? bytes * (double)step->trip_count : bytes;
  }
  return total;
}

void tv_print_collective(tv_text *text, const tv_host_call *call) {
  tv_collective collective = tv_decode_collective(call->parameters);
  tv_text_printf(text, "%s %d among %d, %.0f bytes moved", tv_collective_name(collective.kind),
                 collective.channel, largest_group(&collective), bytes_received(call));
}
