// The compiler's entry: a program's bytes in, a plan out. Any number of threads may compile at once.
#ifndef TRIVET_COMPILER_COMPILE_H
#define TRIVET_COMPILER_COMPILE_H

#include "base/target.h"
#include "program/plan/plan.h"

typedef enum { TV_PICTURE_NONE, TV_PICTURE_GRAPH, TV_PICTURE_MEMORY } tv_picture_kind;

typedef struct {
  const void *program; // StableHLO, as MLIR bytecode or text
  size_t program_size;
  const tv_target *target;
  tv_grid grid; // if its counts are 0, the program's own mhlo.num_replicas and mhlo.num_partitions hold
  // Optional: receives the text of each stage, in order. `stage` is fit for a file's name.
  void (*observe)(void *observer, const char *stage, const char *text);
  void *observer;
  bool abbreviates;             // long constants and strings in those texts
  tv_picture_kind picture_kind; // what to draw of the plan, into `picture`, a text in the kernel arena
  tv_text *picture;
} tv_compile_request;

// The plan lies in `plan_arena` and points into nothing else, except that `kernels` (the list and all that
// it reaches) and the constants' data lie in `kernel_arena`, which can be cleared once a device has them. The
// caller clears both arenas, after a failure too, and needs no tv_arena_run around this.
TV_MUST_USE tv_status *tv_compile(const tv_compile_request *request, tv_arena *plan_arena,
                                  tv_arena *kernel_arena, tv_plan **out_plan);

// Runs only the passes of a comma list, which may be empty, and appends the dump of what the last one leaves.
// The program may be a dump too; if it is NULL, the text gets a line for each pass that there is. The caller
// clears the text's arena, and needs no tv_arena_run around this.
TV_MUST_USE tv_status *tv_compile_partly(const tv_compile_request *request, const char *passes,
                                         tv_text *out_text);

// Appends the answers to the program's sharding queries. The request needs no target. The caller clears the
// text's arena, and needs no tv_arena_run around this.
TV_MUST_USE tv_status *tv_query_shardings(const tv_compile_request *request, tv_text *out_text);

// For those who copy or hash a program before it is read.
TV_MUST_USE tv_status *tv_check_program_size(size_t size);

// The grid that holds for a request whose counts are 0.
TV_MUST_USE tv_status *tv_read_declared_grid(const void *program, size_t program_size, tv_grid *out_grid);

#endif
