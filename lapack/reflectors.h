// Householder reflectors I - tau v v', with LAPACK's conventions, and their products in the compact WY form
// I - V T V'.
#ifndef TRIVET_LAPACK_REFLECTORS_H
#define TRIVET_LAPACK_REFLECTORS_H

#include "lapack/tasks.h"

// The reflector's adjoint turns a column into (beta, 0, ...). Its vector is 1, and then the rest of the
// column times `scale`.
typedef struct {
  double _Complex tau, scale;
  double beta;
} tv_reflector;

// `squares` is the sum of the squared magnitudes below the first entry, which may have left the type's range.
// In that case this scales the rest of the column itself, and `scale` is 1.
tv_reflector tv_find_reflector(tv_lapack_job *job, tv_matrix column, double squares);

// The product of reflectors, in panels.
typedef struct {
  tv_matrix vectors;   // from its first row down, each panel has its ones and zeros too
  tv_matrix triangles; // each panel's T is in that panel's columns, with zeros below the diagonal
} tv_reflectors;

static inline int tv_width_of_panel(const tv_reflectors *q, int start) {
  return q->vectors.columns - start < q->triangles.rows ? q->vectors.columns - start : q->triangles.rows;
}

// Takes over vectors that are stored below the diagonal, as LAPACK's are.
tv_reflectors tv_make_reflectors(tv_lapack_job *job, tv_matrix vectors, tv_matrix taus);
// Multiplies from the left by Q or its adjoint. The target is zero below its first `nonzero_rows` rows.
void tv_apply_q(tv_lapack_job *job, const tv_reflectors *q, bool is_adjoint, tv_matrix target,
                int nonzero_rows);
// Gives the first columns of Q.
void tv_form_q(tv_lapack_job *job, const tv_reflectors *q, tv_matrix target);

// QR, in place. R's blocks on the diagonal are in `corners`, laid out as the triangles are.
typedef struct {
  tv_reflectors q;
  tv_matrix corners;
} tv_qr;

tv_qr tv_factor_qr(tv_lapack_job *job, tv_matrix a);
// Writes those blocks' upper triangles to their places in a matrix.
void tv_restore_corners(const tv_qr *qr, tv_matrix r);

// The rest is for the steps of those functions.

enum { TV_MAX_CHUNKS = 16 };

// Works on one thread, or on chunks of a tall matrix's rows in parallel.
typedef struct {
  tv_lapack_job *job;
  int most_chunks;
  tv_matrix work; // a panel's width, by the target's columns times `most_chunks + 1`
} tv_team;

// Whether a matrix has more parallelism in its rows than in its columns.
bool tv_is_tall(int rows, int columns);
tv_team tv_team_for_rows(tv_lapack_job *job, int width, int columns);
// For each slot of so many tasks; tv_team_in_slot picks one.
tv_team tv_teams_for_tasks(tv_lapack_job *job, int task_count, int width, int columns);
tv_team tv_team_in_slot(tv_team first, int slot);
tv_parts tv_chunks_of(const tv_team *team, tv_matrix matrix);

// v' * c, at the start of the team's work.
tv_matrix tv_inner_products(const tv_team *team, tv_matrix v, tv_matrix c);
// Multiplies by I - v * t * v', or its adjoint.
void tv_reflect(const tv_team *team, tv_matrix v, tv_matrix t, bool is_adjoint, tv_matrix target,
                int nonzero_rows);
// Fills in a column of T, given the inner products of the earlier vectors with that column's.
void tv_extend_triangle(const tv_lapack_job *job, tv_matrix t, int column, const void *products,
                        double _Complex tau);

#endif
