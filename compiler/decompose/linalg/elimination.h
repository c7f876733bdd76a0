// Gaussian elimination on the device, for real square matrices: tiny ones anywhere, and larger ones on a
// GPU. Arrays have the shape [batch, rows, columns], and are not empty. There are two core ops:
//
// trivet.lu gives a matrix's factors, transposed and with whole strips of columns; the row that each step
// swaps with; and the permutation. trivet.substitute solves a lower triangular system with a unit diagonal.
#ifndef TRIVET_COMPILER_DECOMPOSE_LINALG_ELIMINATION_H
#define TRIVET_COMPILER_DECOMPOSE_LINALG_ELIMINATION_H

#include "base/target.h"
#include "compiler/decompose/linalg/small_matrices.h"

// A row group (some of a work-group's work-items) holds a strip, or panel, of a matrix's columns in
// registers.
typedef struct {
  int group_size; // a power of two
  int item_rows;
  int width; // the whole order, or else a multiple of TV_PANEL_UNIT; 0 if the matrix is too large
} tv_panel_shape;

enum { TV_PANEL_UNIT = 4, TV_LARGEST_PANEL_ORDER = 4096 };

tv_panel_shape tv_panel_shape_for(const tv_target *target, const tv_type *matrices);

// These do what the host's routines do, or return false or NULL for matrices that must go there.
bool tv_g_device_lu(tv_graph_builder *graph, const tv_target *target, tv_value *a, tv_value **out_results);
tv_value *tv_g_device_cholesky(tv_graph_builder *graph, const tv_target *target, tv_value *a, bool is_lower);
tv_value *tv_g_device_triangular_solve(tv_graph_builder *graph, const tv_target *target, tv_value *a,
                                       tv_value *b, tv_triangular_system system);

#endif
