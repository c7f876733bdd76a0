// Each iteration fits two poles and a constant to the function and its derivative, and moves to that model's
// root (Li's "fixed weight" and "middle way", as in LAPACK). Bisection takes over where a step leaves the
// bracket. Divisions bound all the loops, so they are vectorised.
#include "lapack/secular.h"

#include <float.h>
#include <math.h>

// Both clones give the same bits. The thread sanitizer cannot run the function that picks one.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default"))) static
#else
#define VECTORISED static
#endif

enum { LANES = TV_SECULAR_LANES, MAX_ITERATIONS = 200, MAX_UNGUARDED_ITERATIONS = 12 };

typedef double doubles __attribute__((vector_size(LANES * 8), aligned(8), may_alias));
typedef float floats __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

#define AT(address) (*(doubles *)(address))
#define SUM(lanes) (((lanes)[0] + (lanes)[1]) + ((lanes)[2] + (lanes)[3]))
// Of two poles, or of their squares, with a small relative error. `squared` is 0 or 1.
#define DIFFERENCE(a, b, squared) (((a) - (b)) * (((a) + (b)) * (squared) + (1 - (squared))))

typedef struct {
  double value, slope;
} sums;

VECTORISED sums sum_terms(const tv_secular_equation *equation, int begin, int end, double origin,
                          double offset) {
  double squared = equation->is_squared;
  doubles values = {0}, slopes = {0};
  int i = begin;
  for (; i + LANES <= end; i += LANES) {
    doubles inverse = 1 / (DIFFERENCE(AT(equation->poles + i), origin, squared) - offset);
    doubles term = AT(equation->weights + i) * inverse;
    values += term;
    slopes += term * inverse;
  }
  sums total = {SUM(values), SUM(slopes)};
  for (; i < end; i++) {
    double inverse = 1 / (DIFFERENCE(equation->poles[i], origin, squared) - offset);
    total.value += equation->weights[i] * inverse;
    total.slope += equation->weights[i] * inverse * inverse;
  }
  return total;
}

// Of the roots of c x^2 - a x + b, the one between the model's poles, or beyond them if the gap is negative.
static double quadratic_root(double c, double a, double b, double gap) {
  double root = copysign(sqrt(fabs(a * a - 4 * b * c)), gap);
  return a * gap > 0 ? 2 * b / (a + root) : (a - root) / (2 * c);
}

// Of constant - near / t + far / (gap - t).
static double model_root(double constant, double near, double far, double gap) {
  return quadratic_root(constant, constant * gap + near + far, near * gap, gap);
}

// Finds the distance t from a pole to the root on one side of it. The equation is mirrored for the lower
// side, so that it always rises with t. `gap` is the distance to the model's other pole.
static double find_distance(const tv_secular_equation *equation, int pole, int side, double gap, double t,
                            double high) {
  double origin = equation->poles[pole], weight = equation->weights[pole], low = 0x1p-400, previous = 0;
  bool fixes_weight = true;
  for (int iteration = 0; iteration < MAX_ITERATIONS; iteration++) {
    if (!(t > low && t <= high) || (iteration > MAX_UNGUARDED_ITERATIONS && iteration % 2))
      t = iteration < MAX_UNGUARDED_ITERATIONS / 2 ? (low + high) / 2 : sqrt(low * high);
    sums below = sum_terms(equation, 0, pole, origin, side * t);
    sums above = sum_terms(equation, pole + 1, equation->count, origin, side * t);
    double own = weight / t, value = side * (1 + below.value + above.value) - own;
    if (fabs(value) <= DBL_EPSILON * (1 - below.value + above.value + own))
      break;
    *(value < 0 ? &low : &high) = t;
    if (gap > 0 && value * previous > 0 && fabs(value) > fabs(previous) / 10)
      fixes_weight = !fixes_weight;
    previous = value;
    double behind = (side > 0 ? below : above).slope, ahead = (side > 0 ? above : below).slope;
    double near = fixes_weight ? weight : weight + t * t * behind;
    double far = (gap - t) * (fixes_weight ? ahead + behind : ahead);
    double constant = value + near / t - far, product = t * (t - gap), slope = behind + ahead + own / t;
    // Solving for the step avoids cancellation in a short one, and solving for the root, in a long one.
    double next = t + quadratic_root(constant, (gap - 2 * t) * value - product * slope, product * value, gap);
    if (next < t / 1024)
      next = model_root(constant, near, far * (gap - t), gap);
    // Convergence is quadratic, so after a step this short the error is below a rounding.
    if (fabs(next - t) <= 0x1p-29 * t)
      return next;
    if (high - low <= 2 * DBL_EPSILON * high)
      break;
    t = next;
  }
  return t;
}

double tv_solve_secular(const tv_secular_equation *equation, int root) {
  const double *poles = equation->poles, *weights = equation->weights;
  double squared = equation->is_squared, offset = weights[0];
  int pole = root;
  if (root + 1 < equation->count) {
    double gap = DIFFERENCE(poles[root + 1], poles[root], squared), half = gap / 2;
    double others = 1 + sum_terms(equation, 0, root, poles[root], half).value +
                    sum_terms(equation, root + 2, equation->count, poles[root], half).value;
    int side = others + (weights[root + 1] - weights[root]) / half >= 0 ? 1 : -1;
    pole += side < 0;
    double guess = model_root(side * others, weights[pole], weights[pole + side], gap);
    offset = side * find_distance(equation, pole, side, gap, fmin(guess, half), half);
  } else if (root > 0) {
    for (int i = 1; i <= root; i++)
      offset += weights[i];
    offset = find_distance(equation, root, 1, DIFFERENCE(poles[root - 1], poles[root], squared), offset / 2,
                           2 * offset);
  }
  double origin = equation->origins[root] = poles[pole];
  equation->offsets[root] = offset;
  return origin + (equation->is_squared ? offset / (origin + sqrt(origin * origin + offset)) : offset);
}

// Of each root's distance from the pole, over that of the root's own pole.
VECTORISED double multiply_ratios(const tv_secular_equation *equation, int begin, int end, double pole) {
  double squared = equation->is_squared;
  doubles products = {1, 1, 1, 1};
  int j = begin;
  for (; j + LANES <= end; j += LANES)
    products *= (DIFFERENCE(AT(equation->origins + j), pole, squared) + AT(equation->offsets + j)) /
                DIFFERENCE(AT(equation->poles + j), pole, squared);
  double product = (products[0] * products[1]) * (products[2] * products[3]);
  for (; j < end; j++)
    product *= (DIFFERENCE(equation->origins[j], pole, squared) + equation->offsets[j]) /
               DIFFERENCE(equation->poles[j], pole, squared);
  return product;
}

double tv_secular_weight(const tv_secular_equation *equation, int pole) {
  double own = equation->poles[pole], squared = equation->is_squared;
  return (DIFFERENCE(equation->origins[pole], own, squared) + equation->offsets[pole]) *
         multiply_ratios(equation, 0, pole, own) * multiply_ratios(equation, pole + 1, equation->count, own);
}

VECTORISED void store_scaled(const tv_matrix *to, const double *from, int count, double factor) {
  void *data = to->data;
  bool is_double = to->element == TV_F64;
  for (int i = 0; i < count; i += LANES) {
    if (is_double)
      AT((double *)data + i) = AT(from + i) * factor;
    else
      *(floats *)((float *)data + i) = __builtin_convertvector(AT(from + i) * factor, floats);
  }
}

// Returns the factor that normalises the vector.
VECTORISED double right_vector(const tv_secular_equation *equation, const tv_secular_terms *terms, int root,
                               double *vector, double *out_products) {
  double squared = equation->is_squared, origin = equation->origins[root], offset = equation->offsets[root];
  doubles squares = {0}, firsts = {0}, lasts = {0};
  for (int i = 0; i < equation->count; i += LANES) {
    doubles entries = AT(terms->z + i) / (DIFFERENCE(AT(terms->poles + i), origin, squared) - offset);
    AT(vector + i) = entries;
    squares += entries * entries;
    firsts += entries * AT(terms->rows[0] + i);
    lasts += entries * AT(terms->rows[1] + i);
  }
  double factor = 1 / sqrt(SUM(squares));
  out_products[0] = SUM(firsts) * factor;
  out_products[1] = SUM(lasts) * factor;
  return factor;
}

// Likewise, in place of the right one. The lowest pole is 0.
VECTORISED double left_vector(const tv_secular_terms *terms, int count, double *vector) {
  doubles squares = {0};
  for (int i = 0; i < count; i += LANES) {
    doubles entries = AT(vector + i) * AT(terms->poles + i);
    AT(vector + i) = entries;
    squares += entries * entries;
  }
  vector[terms->first] = -1;
  return 1 / sqrt(1 + SUM(squares));
}

void tv_secular_vectors(const tv_secular_equation *equation, const tv_secular_terms *terms, int root,
                        double *scratch, const tv_matrix *vectors, int vector_count, double *out_products) {
  double factor = right_vector(equation, terms, root, scratch, out_products);
  if (vector_count > 0)
    store_scaled(&vectors[0], scratch, equation->count, factor);
  if (vector_count > 1)
    store_scaled(&vectors[1], scratch, equation->count, left_vector(terms, equation->count, scratch));
}
