// LAPACK and BLAS, from a copy of OpenBLAS that is ours alone and has no threads. Any thread may call these.
#ifndef TRIVET_LAPACK_LIBRARY_H
#define TRIVET_LAPACK_LIBRARY_H

#include "base/element.h"
#include "base/status.h"

// Each function, with its name for real numbers and for complex ones, if they need it.
#define TV_LAPACK_FUNCTIONS(X)                                                                               \
  X(AXPY, "axpy", "axpy")                                                                                    \
  X(BDSQR, "bdsqr", "bdsqr")                                                                                 \
  X(GEES, "gees", "gees")                                                                                    \
  X(GEEV, "geev", "geev")                                                                                    \
  X(GEHRD, "gehrd", "gehrd")                                                                                 \
  X(GEMM, "gemm", "gemm")                                                                                    \
  X(GEMV, "gemv", "gemv")                                                                                    \
  X(GEQP3, "geqp3", "geqp3")                                                                                 \
  X(GEQRF, "geqrf", "geqrf")                                                                                 \
  X(GESDD, "gesdd", "gesdd")                                                                                 \
  X(GESVD, "gesvd", "gesvd")                                                                                 \
  X(GETRF, "getrf", "getrf")                                                                                 \
  X(GTTRF, "gttrf", "gttrf")                                                                                 \
  X(GTTRS, "gttrs", "gttrs")                                                                                 \
  X(SWAP, "swap", "swap")                                                                                    \
  X(LARFG, "larfg", "larfg")                                                                                 \
  X(ORGQR, "orgqr", "ungqr")                                                                                 \
  X(ORMQR, "ormqr", "unmqr")                                                                                 \
  X(POTRF, "potrf", "potrf")                                                                                 \
  X(ROT, "rot", NULL)                                                                                        \
  X(SCAL, "scal", "scal")                                                                                    \
  X(SYEVD, "syevd", "heevd")                                                                                 \
  X(SYMV, "symv", "hemv")                                                                                    \
  X(SYTRD, "sytrd", "hetrd")                                                                                 \
  X(TRSM, "trsm", "trsm")                                                                                    \
  X(TRSV, "trsv", "trsv")

typedef enum {
#define TV_ENUMERATE(id, ...) TV_##id,
  TV_LAPACK_FUNCTIONS(TV_ENUMERATE)
#undef TV_ENUMERATE
      TV_LAPACK_FUNCTION_COUNT
} tv_lapack_function;

enum { TV_LAPACK_TYPE_COUNT = 4, TV_LAPACK_MAX_ARGUMENTS = 18 };

typedef struct {
  void *functions[TV_LAPACK_FUNCTION_COUNT][TV_LAPACK_TYPE_COUNT];
  bool is_reentrant; // otherwise, one thread at a time may call it
} tv_lapack;

// Opens the first library that serves, among paths and names. It is never closed.
TV_MUST_USE tv_status *tv_lapack_open(const char *const *candidates, int count, tv_lapack *out_library);
// The process's library, found and opened on first use.
TV_MUST_USE tv_status *tv_lapack_get(const tv_lapack **out_library);

// Calls the function for f32, f64, c64 or c128. Null arguments are left out, and texts have one letter.
void tv_lapack_invoke(const tv_lapack *library, tv_lapack_function function, tv_element element,
                      const void *const *arguments, int count);

#endif
