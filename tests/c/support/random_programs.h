// Writes seeded random StableHLO programs. Each is a chain of steps on matrices of one element type, whose
// other operands are slices of the one parameter. Floats stay positive, so no step magnifies a rounding
// error.
#ifndef TRIVET_TESTS_C_SUPPORT_RANDOM_PROGRAMS_H
#define TRIVET_TESTS_C_SUPPORT_RANDOM_PROGRAMS_H

#include "base/element.h"
#include "base/text.h"

#include <stdarg.h>

typedef struct {
  tv_arena *arena;
  uint64_t random;
  tv_element element;
  int input_count; // the parameter's elements
  int name_count, depth;
  tv_text body;
} writer;

typedef struct {
  const char *name, *type;
  int rows, columns; // 0 unless it is a matrix
} value;

typedef value program_step(writer *w, value x);

#define FORMAT(...) tv_arena_printf(w->arena, __VA_ARGS__)
#define WRITE(...) tv_text_printf(&w->body, __VA_ARGS__)
// Defines a value of the type of `model`; the text ends where that type belongs.
#define DEFINE(model, ...) define(w, model, FORMAT(__VA_ARGS__))

static inline uint64_t random_bits(writer *w) {
  w->random = w->random * 6364136223846793005U + 1442695040888963407U;
  return w->random ^ w->random >> 32;
}

static inline int below(writer *w, int limit) {
  return (int)((random_bits(w) >> 33) % (uint64_t)limit);
}

static inline value shaped(writer *w, const char *dims) {
  return (value){.type = FORMAT("tensor<%s%s>", dims, tv_elements[w->element].name)};
}

static inline value matrix(writer *w, int rows, int columns) {
  return (value){NULL, shaped(w, FORMAT("%dx%dx", rows, columns)).type, rows, columns};
}

static inline value named(writer *w, value model) {
  model.name = FORMAT("%%v%d", w->name_count++);
  return model;
}

static inline value define(writer *w, value model, const char *text) {
  value made = named(w, model);
  WRITE("%s = stablehlo.%s %s\n", made.name, text, made.type);
  return made;
}

static inline value unary(writer *w, value model, const char *op, value x, const char *attributes) {
  return DEFINE(model, "%s %s%s : (%s) ->", op, x.name, attributes, x.type);
}

static inline value binary(writer *w, const char *op, value a, value b) {
  return DEFINE(a, "%s %s, %s :", op, a.name, b.name);
}

static inline value splat(writer *w, value model, int number) {
  return DEFINE(model, "constant dense<%d%s> :", number, tv_is_float(w->element) ? ".0" : "");
}

static inline value index_constant(writer *w, int number) {
  return DEFINE((value){.type = "tensor<i32>"}, "constant dense<%d> :", number);
}

static inline value input_as(writer *w, value model, int count) {
  w->input_count = w->input_count > count + 16 ? w->input_count : count + 16;
  int start = below(w, 16);
  value part =
      DEFINE(shaped(w, FORMAT("%dx", count)), "slice %%input [%d:%d] : (!input) ->", start, start + count);
  return unary(w, model, "reshape", part, "");
}

static inline value input(writer *w, int rows, int columns) {
  return input_as(w, matrix(w, rows, columns), rows * columns);
}

// Known only at run time. Some lie outside [0, limit).
static inline value indices(writer *w, const char *dims, int count, int limit) {
  value seed = input_as(w, shaped(w, dims), count), type = {.type = FORMAT("tensor<%si32>", dims)};
  value index = unary(w, type, "convert", binary(w, "multiply", seed, splat(w, seed, 101)), "");
  index = binary(w, "remainder", index, DEFINE(type, "constant dense<%d> :", limit + 2));
  return binary(w, "subtract", index, DEFINE(type, "constant dense<1> :"));
}

static inline const char *region(writer *w, const char *op, const char *result) {
  value a = named(w, shaped(w, "")), b = named(w, a), c = named(w, a);
  result = result ? result : a.type;
  return FORMAT(
      "({^bb0(%s: %s, %s: %s):\n%s = stablehlo.%s %s, %s : (%s, %s) -> %s\nstablehlo.return %s : %s})",
      a.name, a.type, b.name, b.type, c.name, op, a.name, b.name, a.type, b.type, result, c.name, result);
}

// `text` follows the operands of an op in the generic form.
static inline value generic(writer *w, value model, const char *op, const value *operands, int count,
                            const char *text) {
  value made = named(w, model);
  WRITE("%s = \"stablehlo.%s\"(", made.name, op);
  for (int i = 0; i < count; i++)
    WRITE("%s%s", i ? ", " : "", operands[i].name);
  WRITE(") %s : (", text);
  for (int i = 0; i < count; i++)
    WRITE("%s%s", i ? ", " : "", operands[i].type);
  WRITE(") -> %s\n", made.type);
  return made;
}

static inline value window_of(writer *w, value x, int row, int column, int rows, int columns) {
  return unary(w, matrix(w, rows, columns), "slice", x,
               FORMAT(" [%d:%d, %d:%d]", row, row + rows, column, column + columns));
}

static inline value update(writer *w, value x, value part, value row, value column) {
  return generic(w, x, "dynamic_update_slice", (value[]){x, part, row, column}, 4, "");
}

static inline value dot(writer *w, value a, value b) {
  return DEFINE(matrix(w, a.rows, b.columns),
                "dot_general %s, %s, contracting_dims = [1] x [0] : (%s, %s) ->", a.name, b.name, a.type,
                b.type);
}

static inline value reduce(writer *w, value model, const char *op, value x, int axis) {
  return generic(w, model, "reduce", (value[]){x, splat(w, shaped(w, ""), below(w, 3))}, 2,
                 FORMAT("%s {dimensions = array<i64: %d>}", region(w, op, NULL), axis));
}

static inline value scan_along(writer *w, value x, int axis) {
  int reach = (axis ? x.columns : x.rows) - 1, low = below(w, 2) * reach;
  const char *padding = FORMAT(axis ? "[0, 0], [%d, %d]" : "[%d, %d], [0, 0]", low, reach - low);
  return generic(
      w, x, "reduce_window", (value[]){x, splat(w, shaped(w, ""), 0)}, 2,
      FORMAT("%s {window_dimensions = array<i64: %d, %d>, padding = dense<[%s]> : tensor<2x2xi64>}",
             region(w, "add", NULL), axis ? 1 : x.rows, axis ? x.columns : 1, padding));
}

static inline value scatter_rows(writer *w, value into, value rows) {
  value operands[] = {into, indices(w, FORMAT("%dx", rows.rows), rows.rows, into.rows), rows};
  return generic(
      w, into, "scatter", operands, 3,
      FORMAT("%s {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
             "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}",
             region(w, "add", NULL)));
}

typedef value loop_body(writer *w, value state, value counter, const value *invariants);

static inline value repeat(writer *w, value x, int trip_count, loop_body *body, const value *invariants) {
  value zero = index_constant(w, 0), one = index_constant(w, 1), end = index_constant(w, trip_count);
  value counter = named(w, zero), state = named(w, x), result = named(w, x);
  WRITE("%s:2 = stablehlo.while(%s = %s, %s = %s) : tensor<i32>, %s cond {\n", result.name, counter.name,
        zero.name, state.name, x.name, x.type);
  value goes_on = DEFINE((value){.type = "tensor<i1>"}, "compare LT, %s, %s : (tensor<i32>, tensor<i32>) ->",
                         counter.name, end.name);
  WRITE("stablehlo.return %s : tensor<i1>\n} do {\n", goes_on.name);
  state = body(w, state, counter, invariants);
  counter = binary(w, "add", counter, one);
  WRITE("stablehlo.return %s, %s : tensor<i32>, %s\n}\n", counter.name, state.name, x.type);
  result.name = FORMAT("%s#1", result.name);
  return result;
}

// Steps that keep the shape.

static inline value arithmetic(writer *w, value x) {
  static const char *const ops[] = {"add",
                                    "multiply",
                                    "divide",
                                    "maximum",
                                    "minimum",
                                    "subtract",
                                    "remainder",
                                    "xor",
                                    "or",
                                    "shift_left",
                                    "shift_right_arithmetic",
                                    "shift_right_logical"};
  const char *op = ops[below(w, tv_is_float(w->element) ? 5 : TV_COUNT_OF(ops))];
  value other = below(w, 3) ? input(w, x.rows, x.columns) : splat(w, x, 1 + below(w, 3));
  value y = binary(w, op, x, other);
  return binary(w, "add", y, below(w, 2) ? x : input(w, x.rows, x.columns));
}

static inline value reversal(writer *w, value x) {
  return DEFINE(x, "reverse %s, dims = [%d] :", x.name, below(w, 2));
}

static inline value barrier(writer *w, value x) {
  return DEFINE(x, "optimization_barrier %s :", x.name);
}

static inline value add_reduction(writer *w, value x, const char *op, int axis) {
  value totals = reduce(w, shaped(w, FORMAT("%dx", axis ? x.rows : x.columns)), op, x, axis);
  return binary(w, "add", x, unary(w, x, "broadcast_in_dim", totals, FORMAT(", dims = [%d]", !axis)));
}

static inline value reduction(writer *w, value x) {
  const char *op = below(w, 2) ? "add" : "maximum";
  return add_reduction(w, x, op, below(w, 2));
}

static inline value scan(writer *w, value x) {
  return scan_along(w, x, below(w, 2));
}

static inline value scatter(writer *w, value x) {
  return scatter_rows(w, x, input(w, 1 + below(w, 9), x.columns));
}

static inline value dynamic_update(writer *w, value x) {
  int rows = 1 + below(w, x.rows), columns = 1 + below(w, x.columns);
  value row = indices(w, "", 1, x.rows), column = indices(w, "", 1, x.columns);
  value part = generic(w, matrix(w, rows, columns), "dynamic_slice", (value[]){x, column, row}, 3,
                       FORMAT("{slice_sizes = array<i64: %d, %d>}", rows, columns));
  return update(w, x, arithmetic(w, part), row, column);
}

static inline value sort(writer *w, value x) {
  const char *comparator = region(w, below(w, 2) ? "compare LT," : "compare GT,", "tensor<i1>");
  return generic(w, x, "sort", &x, 1, FORMAT("%s {dimension = %d : i64}", comparator, below(w, 3) > 0));
}

static inline value random_step(writer *w, value x);

static inline value two_steps(writer *w, value state, value counter, const value *invariants) {
  (void)counter, (void)invariants;
  w->depth++;
  state = random_step(w, random_step(w, state));
  w->depth--;
  return state;
}

static inline value loop(writer *w, value x) {
  return repeat(w, x, below(w, 3), two_steps, NULL);
}

static inline value branch(writer *w, value x) {
  value index = indices(w, "", 1, 2), result = named(w, x);
  WRITE("%s = \"stablehlo.case\"(%s) ({\n", result.name, index.name);
  value first = two_steps(w, x, index, NULL);
  WRITE("stablehlo.return %s : %s\n}, {\n", first.name, x.type);
  value second = below(w, 2) ? x : arithmetic(w, x);
  WRITE("stablehlo.return %s : %s\n}) : (tensor<i32>) -> %s\n", second.name, x.type, x.type);
  return result;
}

// Steps that change it.

static inline value transposition(writer *w, value x) {
  bool transposes = below(w, 3);
  return unary(w, matrix(w, x.columns, x.rows), transposes ? "transpose" : "reshape", x,
               transposes ? ", dims = [1, 0]" : "");
}

static inline value strided_slice(writer *w, value x) {
  int start = below(w, (x.rows + 1) / 2);
  return unary(w, matrix(w, x.rows - start, (x.columns + 1) / 2), "slice", x,
               FORMAT(" [%d:%d, 0:%d:2]", start, x.rows, x.columns));
}

static inline value pad(writer *w, value x) {
  int low = below(w, 4) - 1, high = 1 + below(w, 3), interior = x.columns < 20 && below(w, 2);
  value filler = splat(w, shaped(w, ""), 1);
  return DEFINE(matrix(w, x.rows + low + high, x.columns + (x.columns - 1) * interior + high),
                "pad %s, %s, low = [%d, 0], high = [%d, %d], interior = [0, %d] : (%s, %s) ->", x.name,
                filler.name, low, high, high, interior, x.type, filler.type);
}

static inline value concatenation(writer *w, value x) {
  value more = input(w, 1 + below(w, 5), x.columns);
  return generic(w, matrix(w, x.rows + more.rows, x.columns), "concatenate", (value[]){more, x}, 2,
                 "{dimension = 0 : i64}");
}

static inline value matmul(writer *w, value x) {
  return dot(w, x, input(w, x.columns, 1 + below(w, 20)));
}

static inline value gather(writer *w, value x) {
  int count = 1 + below(w, 20);
  value rows = indices(w, FORMAT("%dx", count), count, x.rows);
  return generic(
      w, matrix(w, count, x.columns), "gather", (value[]){x, rows}, 2,
      FORMAT("{slice_sizes = array<i64: 1, %d>, dimension_numbers = #stablehlo.gather<offset_dims = [1], "
             "collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}",
             x.columns));
}

static inline value random_step(writer *w, value x) {
  enum { NOT_NESTED = 8, SAME_SHAPE = 10 };
  static program_step *const steps[] = {
      arithmetic, reversal, barrier,       reduction,     scan, scatter,       dynamic_update, sort,
      loop,       branch,   transposition, strided_slice, pad,  concatenation, matmul,         gather};
  return steps[below(w, w->depth == 0 ? TV_COUNT_OF(steps) : w->depth == 1 ? SAME_SHAPE : NOT_NESTED)](w, x);
}

static inline const char *finish_program(writer *w, value result) {
  return FORMAT("!input = %s\nfunc.func @main(%%input: !input) -> %s {\n%sreturn %s : %s\n}",
                shaped(w, FORMAT("%dx", w->input_count)).type, result.type, tv_text_string(&w->body),
                result.name, result.type);
}

#endif
