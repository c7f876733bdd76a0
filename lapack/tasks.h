// Parallel work on one matrix. Tasks depend on shapes alone, so the number of threads never changes a result.
// They run in IEEE's floating-point mode, and neither allocate nor start parallel work of their own.
#ifndef TRIVET_LAPACK_TASKS_H
#define TRIVET_LAPACK_TASKS_H

#include "lapack/job.h"

// Tasks that run at the same time have different slots.
typedef void tv_task(void *context, int task, int slot);

// Starts the tasks in order, so the longest should come first.
void tv_run_tasks(const tv_lapack_job *job, int count, tv_task *task, void *context);
// For short tasks that recur: each usually runs on the same thread again, where its data is cached. No slots.
void tv_run_recurring_tasks(const tv_lapack_job *job, int count, tv_task *task, void *context);

// Scratch for each slot of so many tasks. Returns that of slot 0.
tv_matrix tv_job_slots(tv_lapack_job *job, int task_count, tv_element element, int rows, int columns);

static inline tv_matrix tv_slot(tv_matrix first, int slot) {
  return tv_columns(first, slot * first.columns, first.columns);
}

// Nearly equal parts of a range, which start on multiples of `unit`.
typedef struct {
  int length, count, unit;
} tv_parts;

// A power of two of parts, at most `most`, that are at least `shortest` long; or one.
tv_parts tv_split(int length, int shortest, int most, int unit);
// Of the columns or rows of a gemm's result, whose other operand each part packs again.
tv_parts tv_split_for_gemm(int length, int unit);
int tv_part_start(tv_parts parts, int part);

static inline int tv_part_length(tv_parts parts, int part) {
  return tv_part_start(parts, part + 1) - tv_part_start(parts, part);
}

int tv_longest_part(tv_parts parts);

enum { TV_MAX_GEMM_PART = 256 }; // bounds the parts of tv_split_for_gemm

// For a factorisation of that order.
int tv_panel_width(int order);

// A right-looking factorisation by blocks of columns, of which the first are panels. Each block is updated by
// the panels before it, in order, and a panel is then factored.
typedef struct {
  int panel_count, block_count;
  void (*update)(void *context, int panel, int block, int slot);
  void (*factor)(void *context, int panel, int slot);
  void *context;
} tv_blocked_factorisation;

// It uses the slots of `block_count` tasks.
void tv_run_factorisation(tv_lapack_job *job, const tv_blocked_factorisation *factorisation);

// Copies a matrix, or its transpose, on the pool if it is large.
void tv_job_copy(const tv_lapack_job *job, const tv_matrix *to, const tv_matrix *from, bool transposes);
// The transpose, in padded scratch.
tv_matrix tv_job_transposed(tv_lapack_job *job, tv_matrix from);
// tv_matrix_identity and tv_matrix_largest, likewise on the pool.
void tv_job_identity(const tv_lapack_job *job, tv_matrix matrix, int first);
double tv_job_largest(const tv_lapack_job *job, tv_matrix matrix, tv_matrix_part part);

#endif
