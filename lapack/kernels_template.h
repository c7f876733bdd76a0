// The AVX2 kernels for one real type. kernels.c includes this once for each, after defining its macros.

#define TILE_ROWS (2 * LANES)

// Of `vectors * LANES` columns. If the source has fewer, its last one is repeated.
INLINE void TYPED(transpose_strip)(REAL *to, int64_t to_stride, const REAL *from, int64_t stride, int rows,
                                   int vectors, int count) {
  enum { HALF = LANES / 2 };
  const REAL *columns[TILE_ROWS];
  UNROLLED_FOR(int i = 0; i < vectors * LANES; i++)
    columns[i] = from + tv_min(i, count - 1) * stride;
  int64_t row = 0;
  for (; row + HALF <= rows; row += HALF) {
    UNROLLED_FOR(int first = 0; first < vectors * LANES; first += LANES) {
      VECTOR lines[HALF];
      UNROLLED_FOR(int i = 0; i < HALF; i++)
        lines[i] = LOAD_HALVES(columns[first + HALF + i] + row, columns[first + i] + row);
      TYPED(transpose_halves)(lines);
      UNROLLED_FOR(int i = 0; i < HALF; i++)
        AVX(storeu)(to + (row + i) * to_stride + first, lines[i]);
    }
  }
  for (; row < rows; row++)
    UNROLLED_FOR(int i = 0; i < vectors * LANES; i++)
      to[row * to_stride + i] = columns[i][row];
}

KERNEL int TYPED(transpose)(const tv_matrix *to, const tv_matrix *from) {
  REAL *out = to->data, *in = from->data;
  int64_t first = 0, to_stride = to->stride, stride = from->stride;
  for (; first + TILE_ROWS <= from->columns; first += TILE_ROWS)
    TYPED(transpose_strip)(out + first, to_stride, in + first * stride, stride, from->rows, 2, TILE_ROWS);
  for (; first + LANES <= from->columns; first += LANES)
    TYPED(transpose_strip)(out + first, to_stride, in + first * stride, stride, from->rows, 1, LANES);
  return (int)first;
}

// gemm: a micro-panel of `a` is packed into L1, and multiplies a block of `b` where that lies.

typedef struct {
  const REAL *packed, *b;
  REAL *c;
  int64_t b_depth_step, b_column_step, c_stride;
  int rows, depth;
  REAL sign;
  bool accumulates;
} TYPED(tile);

INLINE void TYPED(micro_kernel)(const TYPED(tile) *tile, int vectors, int columns) {
  VECTOR sums[TILE_COLUMNS][2];
  const REAL *a = tile->packed, *b = tile->b;
  REAL *c = tile->c;
  int64_t depth_step = tile->b_depth_step, column_step = tile->b_column_step, c_stride = tile->c_stride;
  UNROLLED_FOR(int j = 0; j < columns; j++) {
    sums[j][0] = sums[j][1] = AVX(setzero)();
    __builtin_prefetch(c + j * c_stride + TILE_ROWS - 1);
  }
#pragma GCC unroll 2
  for (const REAL *end = a + tile->depth * TILE_ROWS; a < end; a += TILE_ROWS) {
    VECTOR left[2] = {AVX(load)(a), AVX(load)(a + LANES)};
    UNROLLED_FOR(int j = 0; j < columns; j++) {
      VECTOR right = AVX(set1)(b[j * column_step]);
      UNROLLED_FOR(int i = 0; i < vectors; i++)
        sums[j][i] = AVX(fmadd)(left[i], right, sums[j][i]);
    }
    b += depth_step;
  }
  VECTOR sign = AVX(set1)(tile->sign), zero = AVX(setzero)();
  bool accumulates = tile->accumulates;
  int rows = tile->rows;
  UNROLLED_FOR(int i = 0; i < vectors; i++) {
    if (rows >= (i + 1) * LANES) {
      UNROLLED_FOR(int j = 0; j < columns; j++) {
        REAL *at = c + j * c_stride + i * LANES;
        AVX(storeu)(at, AVX(fmadd)(sums[j][i], sign, accumulates ? AVX(loadu)(at) : zero));
      }
    } else {
      __m256i mask = first_bytes((rows - i * LANES) * (int)sizeof(REAL));
      UNROLLED_FOR(int j = 0; j < columns; j++) {
        REAL *at = c + j * c_stride + i * LANES;
        AVX(maskstore)(at, mask, AVX(fmadd)(sums[j][i], sign, accumulates ? AVX(maskload)(at, mask) : zero));
      }
    }
  }
}

INLINE void TYPED(multiply_tile)(const TYPED(tile) *tile, int columns) {
  if (tile->rows > LANES)
    TYPED(micro_kernel)(tile, 2, columns);
  else
    TYPED(micro_kernel)(tile, 1, columns);
}

// Meanwhile prefetches the next micro-panel, of which each step along the depth takes a cache line.
KERNEL void TYPED(multiply_panel)(TYPED(tile) *tile, int columns, const REAL *next, int64_t across,
                                  int64_t along) {
  int line = 0, lines = next ? tile->depth : 0, share = lines * TILE_COLUMNS / columns + 1;
  for (; columns >= TILE_COLUMNS; columns -= TILE_COLUMNS) {
    for (int end = (int)tv_min(line + share, lines); line < end; line++)
      __builtin_prefetch(next + (line & (TILE_ROWS - 1)) * across + (line & -TILE_ROWS) * along, 0, 2);
    TYPED(multiply_tile)(tile, TILE_COLUMNS);
    tile->b += TILE_COLUMNS * tile->b_column_step;
    tile->c += TILE_COLUMNS * tile->c_stride;
  }
  UNROLLED_FOR(int rest = 1; rest < TILE_COLUMNS; rest++)
    if (columns == rest)
      TYPED(multiply_tile)(tile, rest);
}

KERNEL void TYPED(pack)(REAL *packed, const REAL *a, int64_t stride, bool transposes, int rows, int depth) {
  __m256i low = first_bytes(rows * (int)sizeof(REAL)), high = first_bytes((rows - LANES) * (int)sizeof(REAL));
  if (transposes && rows > LANES)
    TYPED(transpose_strip)(packed, TILE_ROWS, a, stride, depth, 2, rows);
  else if (transposes)
    TYPED(transpose_strip)(packed, TILE_ROWS, a, stride, depth, 1, rows);
  for (int k = 0; k < depth && !transposes; k++, a += stride, packed += TILE_ROWS) {
    AVX(store)(packed, rows == TILE_ROWS ? AVX(loadu)(a) : AVX(maskload)(a, low));
    AVX(store)(packed + LANES, rows == TILE_ROWS ? AVX(loadu)(a + LANES) : AVX(maskload)(a + LANES, high));
  }
}

// Of `b`'s block, which starts at that depth and column.
KERNEL void TYPED(multiply_block)(const tv_product *product, tv_matrix b, int start, int first) {
  _Alignas(64) REAL packed[MAX_DEPTH * TILE_ROWS];
  int64_t a_stride = product->a.stride;
  int64_t row_step = product->transposes_a ? a_stride : 1, depth_step = product->transposes_a ? 1 : a_stride;
  TYPED(tile) tile = {.packed = packed,
                      .b_depth_step = product->transposes_b ? b.stride : 1,
                      .b_column_step = product->transposes_b ? 1 : b.stride,
                      .c_stride = product->c.stride,
                      .depth = product->transposes_b ? b.columns : b.rows,
                      .sign = (REAL)product->sign,
                      .accumulates = product->accumulates || start > 0};
  for (int row = 0, rows = product->c.rows; row < rows; row += TILE_ROWS) {
    const REAL *a = (const REAL *)product->a.data + row * row_step + start * depth_step;
    tile.rows = (int)tv_min(TILE_ROWS, rows - row);
    TYPED(pack)(packed, a, a_stride, product->transposes_a, tile.rows, tile.depth);
    tile.b = b.data;
    tile.c = (REAL *)product->c.data + row + first * tile.c_stride;
    const REAL *next = row + TILE_ROWS < rows ? a + TILE_ROWS * row_step + TILE_ROWS - 1 : NULL;
    TYPED(multiply_panel)(&tile, product->transposes_b ? b.rows : b.columns, next, a_stride, depth_step);
  }
}

// Each step along a transposed block's depth would be in another page, so it is copied.
KERNEL void TYPED(multiply_transposed_block)(const tv_product *product, tv_matrix b, int start, int first) {
  _Alignas(64) REAL entries[MAX_COPIED_BYTES / sizeof(REAL)];
  tv_matrix copy = {entries, b.element, b.rows, b.columns, b.rows};
  tv_matrix_copy(copy, b);
  TYPED(multiply_block)(product, copy, start, first);
}

KERNEL void TYPED(gemm)(const tv_product *product) {
  bool is_copied = product->transposes_b;
  int depth = product->transposes_a ? product->a.rows : product->a.columns, columns = product->c.columns;
  int step = even_step(depth, is_copied ? MAX_COPIED_DEPTH : MAX_DEPTH, TILE_ROWS);
  int widest = (is_copied ? MAX_COPIED_BYTES : MAX_BLOCK_BYTES) / (step * (int)sizeof(REAL));
  int width =
      even_step(columns, (int)tv_min(MAX_BLOCK_COLUMNS, widest / TILE_COLUMNS * TILE_COLUMNS), TILE_COLUMNS);
  for (int first = 0; first < columns; first += width) {
    for (int start = 0; start < depth; start += step) {
      int length = (int)tv_min(step, depth - start), count = (int)tv_min(width, columns - first);
      if (is_copied)
        TYPED(multiply_transposed_block)(product, tv_matrix_block(&product->b, first, start, count, length),
                                         start, first);
      else
        TYPED(multiply_block)(product, tv_matrix_block(&product->b, start, first, length, count), start,
                              first);
    }
  }
}

// Products with vectors. A sweep down a few columns does sums = dotted' * x, or y += added * factors, or
// both.

typedef struct {
  const REAL *dotted, *x, *added;
  REAL *y;
  int64_t stride;
  int rows;
  REAL factors[SWEEP_COLUMNS], sums[SWEEP_COLUMNS];
} TYPED(sweep);

INLINE VECTOR TYPED(load)(const REAL *from, const __m256i *mask) {
  return mask ? AVX(maskload)(from, *mask) : AVX(loadu)(from);
}

INLINE void TYPED(sweep_step)(const TYPED(sweep) *s, int work, int width, int64_t row, const __m256i *mask,
                              const VECTOR *factors, VECTOR *sums) {
  VECTOR zero = AVX(setzero)();
  VECTOR x = work & DOTS ? TYPED(load)(s->x + row, mask) : zero;
  VECTOR y = work & ADDS ? TYPED(load)(s->y + row, mask) : zero;
  UNROLLED_FOR(int j = 0; j < width; j++) {
    if (work & DOTS)
      sums[j] = AVX(fmadd)(TYPED(load)(s->dotted + j * s->stride + row, mask), x, sums[j]);
    if (work & ADDS)
      y = AVX(fmadd)(TYPED(load)(s->added + j * s->stride + row, mask), factors[j], y);
  }
  if (work & ADDS && mask)
    AVX(maskstore)(s->y + row, *mask, y);
  else if (work & ADDS)
    AVX(storeu)(s->y + row, y);
}

INLINE void TYPED(run_sweep)(TYPED(sweep) *s, int work, int width) {
  VECTOR factors[SWEEP_COLUMNS], sums[SWEEP_COLUMNS], odd_sums[SWEEP_COLUMNS];
  UNROLLED_FOR(int j = 0; j < width; j++) {
    factors[j] = AVX(set1)(s->factors[j]);
    sums[j] = odd_sums[j] = AVX(setzero)();
  }
  int64_t row = 0;
  for (; row + 2 * LANES <= s->rows; row += 2 * LANES) {
    TYPED(sweep_step)(s, work, width, row, NULL, factors, sums);
    TYPED(sweep_step)(s, work, width, row + LANES, NULL, factors, odd_sums);
  }
  if (row + LANES <= s->rows) {
    TYPED(sweep_step)(s, work, width, row, NULL, factors, sums);
    row += LANES;
  }
  if (row < s->rows) {
    __m256i mask = first_bytes((int)(s->rows - row) * (int)sizeof(REAL));
    TYPED(sweep_step)(s, work, width, row, &mask, factors, odd_sums);
  }
  UNROLLED_FOR(int j = 0; j < (work & DOTS) * width; j++) {
    VECTOR sum = sums[j] + odd_sums[j];
    sum += AVX(permute2f128)(sum, sum, 1);
    UNROLLED_FOR(int lanes = LANES / 2; lanes > 1; lanes /= 2)
      sum = AVX(hadd)(sum, sum);
    s->sums[j] = sum[0];
  }
}

INLINE void TYPED(add_columns)(REAL alpha, const tv_matrix *a, int first, int width, const REAL *x, REAL *y) {
  TYPED(sweep) s = {
      .added = (REAL *)a->data + (int64_t)first * a->stride, .y = y, .stride = a->stride, .rows = a->rows};
  UNROLLED_FOR(int j = 0; j < width; j++)
    s.factors[j] = alpha * x[first + j];
  TYPED(run_sweep)(&s, ADDS, width);
}

INLINE void TYPED(dot_columns)(double alpha, const tv_matrix *a, int first, int width, const REAL *x,
                               REAL *y) {
  double totals[SWEEP_COLUMNS] = {0};
  for (int row = 0; row < a->rows; row += MAX_SWEEP_ROWS) {
    TYPED(sweep) s = {.dotted = (REAL *)a->data + (int64_t)first * a->stride + row,
                      .x = x + row,
                      .stride = a->stride,
                      .rows = (int)tv_min(MAX_SWEEP_ROWS, a->rows - row)};
    TYPED(run_sweep)(&s, DOTS, width);
    UNROLLED_FOR(int j = 0; j < width; j++)
      totals[j] += s.sums[j];
  }
  UNROLLED_FOR(int j = 0; j < width; j++)
    y[first + j] += (REAL)(alpha * totals[j]);
}

KERNEL void TYPED(gemv)(double alpha, const tv_matrix *a, const void *x, void *y) {
  int first = 0;
  for (; first + SWEEP_COLUMNS <= a->columns; first += SWEEP_COLUMNS)
    TYPED(add_columns)((REAL)alpha, a, first, SWEEP_COLUMNS, x, y);
  UNROLLED_FOR(int rest = 1; rest < SWEEP_COLUMNS; rest++)
    if (a->columns - first == rest)
      TYPED(add_columns)((REAL)alpha, a, first, rest, x, y);
}

KERNEL void TYPED(transposed_gemv)(double alpha, const tv_matrix *a, const void *x, void *y) {
  int first = 0;
  for (; first + SWEEP_COLUMNS <= a->columns; first += SWEEP_COLUMNS)
    TYPED(dot_columns)(alpha, a, first, SWEEP_COLUMNS, x, y);
  UNROLLED_FOR(int rest = 1; rest < SWEEP_COLUMNS; rest++)
    if (a->columns - first == rest)
      TYPED(dot_columns)(alpha, a, first, rest, x, y);
}

KERNEL void TYPED(symv_columns)(const tv_matrix *a, const void *vector, void *result) {
  const REAL *x = vector;
  REAL *y = result;
  int64_t stride = a->stride;
  for (int first = 0; first < a->columns; first += SWEEP_COLUMNS) {
    const REAL *columns = (REAL *)a->data + first * stride;
    int below = (int)tv_min(first + SWEEP_COLUMNS, a->rows);
    TYPED(sweep) s = {
        columns + below, x + below, columns + below, y + below, stride, a->rows - below, {0}, {0}};
    if (s.rows) {
      memcpy(s.factors, x + first, sizeof s.factors);
      TYPED(run_sweep)(&s, BOTH, SWEEP_COLUMNS);
    }
    UNROLLED_FOR(int j = 0; j < SWEEP_COLUMNS; j++) {
      UNROLLED_FOR(int i = 0; i < SWEEP_COLUMNS; i++)
        if (first + tv_max(i, j) < below)
          s.sums[j] += columns[tv_min(i, j) * stride + first + tv_max(i, j)] * x[first + i];
      if (first + j < below)
        y[first + j] += s.sums[j];
    }
  }
}

// Software pipelining: a sweep adds the columns that the one before it has dotted, and left in the cache.
KERNEL void TYPED(gemv_twice)(const tv_matrix *a, const void *x, void *dots, void *residuals, void *z,
                              bool is_chained) {
  REAL *y = dots, *r = residuals;
  int whole = a->columns / SWEEP_COLUMNS * SWEEP_COLUMNS;
  TYPED(sweep) s = {a->data, x, a->data, z, a->stride, a->rows, {0}, {0}};
  for (int first = 0; first < whole; first += SWEEP_COLUMNS) {
    if (first)
      TYPED(run_sweep)(&s, BOTH, SWEEP_COLUMNS);
    else
      TYPED(run_sweep)(&s, DOTS, SWEEP_COLUMNS);
    UNROLLED_FOR(int j = 0; j < SWEEP_COLUMNS; j++) {
      y[first + j] += s.sums[j];
      if (is_chained)
        r[first + j] -= s.sums[j];
      s.factors[j] = r[first + j];
    }
    s.added = s.dotted;
    s.dotted += SWEEP_COLUMNS * s.stride;
  }
  if (whole)
    TYPED(run_sweep)(&s, ADDS, SWEEP_COLUMNS);
  for (int column = whole; column < a->columns; column++) {
    REAL dot = 0;
    tv_matrix rest = tv_columns(*a, column, 1);
    TYPED(dot_columns)(1, &rest, 0, 1, x, &dot);
    y[column] += dot;
    if (is_chained)
      r[column] -= dot;
    TYPED(add_columns)(1, a, column, 1, r, z);
  }
}

KERNEL void TYPED(substitute)(const tv_leaf_system *system, void *x, int64_t step) {
  enum { VECTORS = TV_LEAF_BYTES / sizeof(VECTOR) };
  for (int j = 0; j < system->order; j++) {
    const REAL *entries = (const REAL *)system->entries + j * system->unknown_step;
    REAL *own = (REAL *)x + j * step;
    VECTOR sums[VECTORS];
    UNROLLED_FOR(int v = 0; v < VECTORS; v++)
      sums[v] = AVX(loadu)(own + v * LANES);
    for (int i = 0; i < j; i++) {
      VECTOR factor = AVX(set1)(entries[i * system->known_step]);
      UNROLLED_FOR(int v = 0; v < VECTORS; v++)
        sums[v] = AVX(fnmadd)(AVX(loadu)((REAL *)x + i * step + v * LANES), factor, sums[v]);
    }
    if (!system->has_unit_diagonal) {
      UNROLLED_FOR(int v = 0; v < VECTORS; v++)
        sums[v] /= entries[j * system->known_step];
    }
    UNROLLED_FOR(int v = 0; v < VECTORS; v++)
      AVX(storeu)(own + v * LANES, sums[v]);
  }
}

static const tv_kernels TYPED(kernels) = {
    TYPED(gemm),       TYPED(gemv),       TYPED(transposed_gemv), TYPED(symv_columns),
    TYPED(gemv_twice), TYPED(substitute), TYPED(transpose),
};

#undef TILE_ROWS
#undef REAL
#undef VECTOR
#undef LANES
#undef AVX
#undef LOAD_HALVES
#undef TYPED
