// CHLO's math functions, as formulas in the graph. Real operands are f32 or f64.
#ifndef TRIVET_COMPILER_DECOMPOSE_MATH_CHLO_MATH_H
#define TRIVET_COMPILER_DECOMPOSE_MATH_CHLO_MATH_H

#include "compiler/rewrite/graph_builder.h"

typedef tv_value *tv_unary_formula(tv_graph_builder *graph, tv_value *x);
typedef tv_value *tv_binary_formula(tv_graph_builder *graph, tv_value *a, tv_value *b);

// These take complex numbers too.
tv_unary_formula tv_g_acos, tv_g_acosh, tv_g_asin, tv_g_asinh, tv_g_atan, tv_g_atanh, tv_g_cosh, tv_g_sinh;
tv_unary_formula tv_g_conjugate;

tv_unary_formula tv_g_erfc, tv_g_erf_inv, tv_g_lgamma, tv_g_digamma, tv_g_bessel_i1e;
tv_binary_formula tv_g_zeta, tv_g_polygamma;

#endif
