#include "compiler/codegen/common/index.h"

#include "base/integers.h"

#include <stdlib.h>

enum { TERMS_ON_STACK = 24 };

// A sum under construction. Its first word is the constant, and it is its own key for interning.
typedef struct {
  tv_term *terms;
  int count;
} term_list;

static term_list begin_sum(tv_indexer *indexer, tv_term *on_stack, int most_terms, int64_t constant) {
  term_list sum = {
      most_terms < TERMS_ON_STACK ? on_stack : TV_NEW_ARRAY(indexer->builder->arena, tv_term, most_terms + 1),
      1};
  sum.terms[0] = (tv_term){NULL, constant};
  return sum;
}

// Elements that are never reached may have huge strides, so this arithmetic wraps or saturates.
static int64_t wrapping_multiply_add(int64_t a, int64_t b, int64_t c) {
  return (int64_t)((uint64_t)a * (uint64_t)b + (uint64_t)c);
}

static int64_t saturating_multiply_add(int64_t a, int64_t b, int64_t c) {
  const int64_t limit = INT64_MAX / 2;
  int64_t result;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result))
    return (a < 0) != (b < 0) ? -limit : limit;
  return tv_max(-limit, tv_min(result, limit));
}

static const tv_index *intern(tv_indexer *indexer, const term_list *sum) {
  tv_arena *arena = indexer->builder->arena;
  void **place = tv_map_place(arena, &indexer->indices, sum->terms, (size_t)sum->count * sizeof(tv_term));
  if (*place)
    return *place;
  tv_index *index = TV_NEW(arena, tv_index);
  index->min = index->max = index->constant = sum->terms[0].factor;
  index->term_count = sum->count - 1;
  index->terms = TV_COPY_ARRAY(arena, tv_term, sum->terms + 1, index->term_count);
  index->lanes = 1;
  for (int i = 0; i < index->term_count; i++) {
    const tv_atom *atom = index->terms[i].atom;
    int64_t factor = index->terms[i].factor;
    index->min = saturating_multiply_add(factor, factor > 0 ? atom->min : atom->max, index->min);
    index->max = saturating_multiply_add(factor, factor > 0 ? atom->max : atom->min, index->max);
    index->lanes = (int)tv_max(index->lanes, atom->lanes);
  }
  return *place = index;
}

const tv_index *tv_index_constant(tv_indexer *indexer, int64_t constant) {
  return intern(indexer, &(term_list){&(tv_term){NULL, constant}, 1});
}

static const tv_index *of_term(tv_indexer *indexer, const tv_atom *atom, int64_t factor) {
  return intern(indexer, &(term_list){(tv_term[]){{NULL, 0}, {atom, factor}}, 2});
}

static const tv_index *of_atom(tv_indexer *indexer, tv_atom pattern) {
  if (pattern.min == pattern.max)
    return tv_index_constant(indexer, pattern.min);
  const int64_t key[] = {
      pattern.kind, (intptr_t)pattern.value, (intptr_t)pattern.of, pattern.operand, pattern.min, pattern.max};
  void **place = tv_map_place(indexer->builder->arena, &indexer->atoms, key, sizeof key);
  if (!*place) {
    pattern.id = indexer->atom_count++;
    *place = TV_COPY_ARRAY(indexer->builder->arena, tv_atom, &pattern, 1);
  }
  return of_term(indexer, *place, 1);
}

static const tv_index *of_function(tv_indexer *indexer, tv_atom_kind kind, const tv_index *of,
                                   int64_t operand, int64_t min, int64_t max) {
  return of_atom(
      indexer,
      (tv_atom){.kind = kind, .lanes = of->lanes, .min = min, .max = max, .of = of, .operand = operand});
}

const tv_index *tv_index_value(tv_indexer *indexer, tv_inst *value, int64_t min, int64_t max) {
  if (value->op == TV_K_CONSTANT)
    return tv_index_constant(indexer, tv_decode_integer(value->type.element, value->immediate));
  return of_atom(
      indexer,
      (tv_atom){.kind = TV_ATOM_VALUE, .lanes = value->type.lanes, .min = min, .max = max, .value = value});
}

const tv_index *tv_index_opaque(tv_indexer *indexer, const tv_index *a) {
  return tv_index_value(indexer, tv_index_emit(indexer, a), a->min, a->max);
}

const tv_index *tv_index_lane(tv_indexer *indexer, int lanes) {
  return of_atom(indexer, (tv_atom){.kind = TV_ATOM_LANE, .lanes = lanes, .max = lanes - 1});
}

static const tv_index *merge(tv_indexer *indexer, const tv_index *a, const tv_index *b, int64_t factor) {
  tv_term on_stack[TERMS_ON_STACK];
  term_list sum = begin_sum(indexer, on_stack, a->term_count + b->term_count,
                            wrapping_multiply_add(b->constant, factor, a->constant));
  for (int i = 0, j = 0; i < a->term_count || j < b->term_count;) {
    bool takes_a = j == b->term_count || (i < a->term_count && a->terms[i].atom->id <= b->terms[j].atom->id);
    tv_term term = takes_a ? a->terms[i++] : (tv_term){b->terms[j].atom, 0};
    if (j < b->term_count && b->terms[j].atom == term.atom)
      term.factor = wrapping_multiply_add(b->terms[j++].factor, factor, term.factor);
    if (term.factor)
      sum.terms[sum.count++] = term;
  }
  return intern(indexer, &sum);
}

static int count_divisions(const tv_index *a) {
  int count = 0;
  for (int i = 0; i < a->term_count; i++)
    count += a->terms[i].atom->kind == TV_ATOM_QUOTIENT || a->terms[i].atom->kind == TV_ATOM_REMAINDER;
  return count;
}

// Whether its terms can be summed in any grouping with no overflow.
static bool has_modest_range(const tv_index *a) {
  return a->min > INT64_MIN / 16 && a->max < INT64_MAX / 16;
}

// x % n is x - n * (x / n). Writing it so pays when the quotient then cancels, as it does when coordinates
// are put back together.
static const tv_index *recombine(tv_indexer *indexer, const tv_index *a) {
  int divisions = count_divisions(a);
  for (int i = 0; divisions > 1 && i < a->term_count; i++) {
    const tv_atom *atom = a->terms[i].atom;
    int64_t factor = a->terms[i].factor;
    if (atom->kind != TV_ATOM_REMAINDER)
      continue;
    const tv_index *quotient = tv_index_quotient(indexer, atom->of, atom->operand);
    const tv_index *other = merge(indexer, a, of_term(indexer, atom, 1), -factor);
    other = merge(indexer, merge(indexer, other, atom->of, factor), quotient,
                  wrapping_multiply_add(-factor, atom->operand, 0));
    if (count_divisions(other) < divisions && has_modest_range(other))
      return recombine(indexer, other);
  }
  return a;
}

const tv_index *tv_index_add(tv_indexer *indexer, const tv_index *a, const tv_index *b, int64_t factor) {
  return recombine(indexer, merge(indexer, a, b, factor));
}

const tv_index *tv_index_offset(tv_indexer *indexer, const tv_index *a, int64_t offset) {
  return offset ? merge(indexer, a, tv_index_constant(indexer, offset), 1) : a;
}

const tv_index *tv_index_scale(tv_indexer *indexer, const tv_index *a, int64_t factor) {
  return merge(indexer, tv_index_constant(indexer, 0), a, factor);
}

// a = whole * unit + rest, where `rest` has the terms that `unit` does not divide and starts below `unit`.
typedef struct {
  const tv_index *whole, *rest;
} division;

static division divide_terms(tv_indexer *indexer, const tv_index *a, int64_t unit) {
  tv_term on_stack[2][TERMS_ON_STACK];
  term_list whole = begin_sum(indexer, on_stack[0], a->term_count, 0);
  term_list rest = begin_sum(indexer, on_stack[1], a->term_count, a->constant);
  for (int i = 0; i < a->term_count; i++) {
    tv_term term = a->terms[i];
    if (term.factor % unit == 0)
      whole.terms[whole.count++] = (tv_term){term.atom, term.factor / unit};
    else
      rest.terms[rest.count++] = term;
  }
  int64_t carry = tv_floor_divide(intern(indexer, &rest)->min, unit);
  whole.terms[0].factor = carry;
  rest.terms[0].factor -= carry * unit;
  return (division){intern(indexer, &whole), intern(indexer, &rest)};
}

// The largest proper factor of `divisor` below which the small terms of `a` stay, or 1. They then cannot
// carry, so the division can be done on the large terms alone.
static int64_t find_unit(tv_indexer *indexer, const tv_index *a, int64_t divisor) {
  int64_t best = 1;
  for (int i = 0; i < a->term_count; i++) {
    int64_t unit = divisor;
    for (int j = 0; j < a->term_count; j++)
      if (llabs(a->terms[j].factor) >= llabs(a->terms[i].factor))
        unit = tv_gcd(unit, a->terms[j].factor);
    if (unit > best && divide_terms(indexer, a, unit).rest->max < unit)
      best = unit;
  }
  return best;
}

static const tv_atom *sole_atom(const tv_index *a, tv_atom_kind kind) {
  return a->term_count == 1 && a->terms[0].factor == 1 && a->terms[0].atom->kind == kind ? a->terms[0].atom
                                                                                         : NULL;
}

static const tv_index *quotient_of_rest(tv_indexer *indexer, const tv_index *rest, int64_t divisor) {
  if (rest->max < divisor)
    return tv_index_constant(indexer, 0);
  int64_t unit = find_unit(indexer, rest, divisor);
  if (unit > 1)
    return tv_index_quotient(indexer, divide_terms(indexer, rest, unit).whole, divisor / unit);
  const tv_atom *inner = sole_atom(rest, TV_ATOM_QUOTIENT);
  if (inner)
    return tv_index_quotient(indexer, tv_index_offset(indexer, inner->of, rest->constant * inner->operand),
                             inner->operand * divisor);
  inner = sole_atom(rest, TV_ATOM_REMAINDER);
  if (inner && rest->constant == 0 && inner->operand % divisor == 0)
    return tv_index_digit(indexer, inner->of, divisor, inner->operand / divisor);
  return of_function(indexer, TV_ATOM_QUOTIENT, rest, divisor, 0, rest->max / divisor);
}

const tv_index *tv_index_quotient(tv_indexer *indexer, const tv_index *a, int64_t divisor) {
  if (divisor == 1)
    return a;
  division parts = divide_terms(indexer, a, divisor);
  return merge(indexer, parts.whole, quotient_of_rest(indexer, parts.rest, divisor), 1);
}

const tv_index *tv_index_remainder(tv_indexer *indexer, const tv_index *a, int64_t divisor) {
  const tv_index *rest = divide_terms(indexer, a, divisor).rest;
  if (rest->max < divisor)
    return rest;
  int64_t unit = find_unit(indexer, rest, divisor);
  if (unit > 1) {
    division parts = divide_terms(indexer, rest, unit);
    return merge(indexer, parts.rest, tv_index_remainder(indexer, parts.whole, divisor / unit), unit);
  }
  const tv_atom *inner = sole_atom(rest, TV_ATOM_REMAINDER);
  if (inner && inner->operand % divisor == 0)
    return tv_index_remainder(indexer, tv_index_offset(indexer, inner->of, rest->constant), divisor);
  return of_function(indexer, TV_ATOM_REMAINDER, rest, divisor, 0, divisor - 1);
}

const tv_index *tv_index_digit(tv_indexer *indexer, const tv_index *a, int64_t stride, int64_t size) {
  if (size == 1)
    return tv_index_constant(indexer, 0);
  return tv_index_remainder(indexer, tv_index_quotient(indexer, a, stride), size);
}

const tv_index *tv_index_coordinate(tv_indexer *indexer, const tv_index *a, int64_t stride, int64_t size) {
  const tv_index *digit = tv_index_digit(indexer, a, stride, size);
  return count_divisions(digit) ? tv_index_opaque(indexer, digit) : digit;
}

const tv_index *tv_index_clamp(tv_indexer *indexer, const tv_index *a, int64_t last) {
  if (a->min >= 0 && a->max <= last)
    return a;
  return of_function(indexer, TV_ATOM_CLAMP, a, last, tv_min(tv_max(a->min, 0), last),
                     tv_min(tv_max(a->max, 0), last));
}

const tv_index *tv_index_fitted_block(tv_indexer *indexer, const tv_index *number, int64_t size,
                                      int64_t total) {
  // A common factor stays outside the clamp, where divisions can see it.
  int64_t unit = tv_gcd(size, total);
  const tv_index *units =
      tv_index_clamp(indexer, tv_index_scale(indexer, number, size / unit), (total - size) / unit);
  return tv_index_scale(indexer, units, unit);
}

static const tv_index *atom_in_lane(tv_indexer *indexer, const tv_atom *atom, int lane) {
  if (atom->kind == TV_ATOM_LANE)
    return tv_index_constant(indexer, lane);
  if (atom->kind == TV_ATOM_VALUE)
    return tv_index_value(indexer, tv_k_lanes(indexer->builder, atom->value, lane, 1), atom->min, atom->max);
  const tv_index *of = tv_index_in_lane(indexer, atom->of, lane);
  if (atom->kind == TV_ATOM_QUOTIENT)
    return tv_index_quotient(indexer, of, atom->operand);
  if (atom->kind == TV_ATOM_REMAINDER)
    return tv_index_remainder(indexer, of, atom->operand);
  return tv_index_clamp(indexer, of, atom->operand);
}

const tv_index *tv_index_in_lane(tv_indexer *indexer, const tv_index *a, int lane) {
  const tv_index *result = a;
  for (int i = 0; i < a->term_count; i++) {
    tv_term term = a->terms[i];
    if (term.atom->lanes == 1)
      continue;
    result = merge(indexer, result, of_term(indexer, term.atom, 1), -term.factor);
    result = merge(indexer, result, atom_in_lane(indexer, term.atom, lane), term.factor);
  }
  return result;
}

bool tv_index_lane_step(const tv_index *a, int64_t *out_step) {
  *out_step = 0;
  for (int i = 0; i < a->term_count; i++) {
    if (a->terms[i].atom->kind == TV_ATOM_LANE)
      *out_step = a->terms[i].factor;
    else if (a->terms[i].atom->lanes > 1)
      return false;
  }
  return true;
}

static tv_inst *with_constant(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, int64_t constant) {
  return tv_k_binary(builder, op, a, tv_k_integer(builder, a->type.element, constant));
}

static tv_inst *emit_narrowest(tv_indexer *indexer, const tv_index *a);

static tv_inst *emit_atom(tv_indexer *indexer, const tv_atom *atom) {
  tv_kernel_builder *builder = indexer->builder;
  if (atom->kind == TV_ATOM_VALUE)
    return atom->value;
  if (atom->kind == TV_ATOM_LANE) {
    tv_inst *numbers[TV_MAX_LANES];
    for (int lane = 0; lane < atom->lanes; lane++)
      numbers[lane] = tv_k_integer(builder, TV_I32, lane);
    return tv_k_vector(builder, numbers, atom->lanes);
  }
  tv_inst *of = emit_narrowest(indexer, atom->of);
  if (atom->kind == TV_ATOM_CLAMP) {
    if (atom->of->min < 0)
      of = with_constant(builder, TV_K_MAX, of, 0);
    return atom->of->max > atom->operand ? with_constant(builder, TV_K_MIN, of, atom->operand) : of;
  }
  // Unsigned division is the cheaper, and GPUs are slow at 64 bits.
  of = tv_k_convert(builder, of, atom->of->max <= UINT32_MAX ? TV_U32 : TV_U64);
  return with_constant(builder, atom->kind == TV_ATOM_QUOTIENT ? TV_K_DIV : TV_K_REM, of, atom->operand);
}

static int scope_depth(const tv_inst *inst) {
  return inst->op == TV_K_FOR ? inst->body->depth : inst->block->depth;
}

// Outer loops' terms are summed first and the constant last, so that partial sums are hoisted and shared.
static tv_inst *emit_narrowest(tv_indexer *indexer, const tv_index *a) {
  tv_kernel_builder *builder = indexer->builder;
  bool is_narrow = (a->lanes > 1 || indexer->prefers_32_bits) && a->min >= INT32_MIN && a->max <= INT32_MAX;
  tv_element element = is_narrow ? TV_I32 : TV_I64;
  tv_inst **parts = TV_NEW_ARRAY(builder->arena, tv_inst *, a->term_count);
  for (int i = 0; i < a->term_count; i++) {
    tv_inst *part = tv_k_convert(builder, emit_atom(indexer, a->terms[i].atom), element);
    part = with_constant(builder, TV_K_MUL, part, a->terms[i].factor);
    int place = i;
    for (; place > 0 && scope_depth(parts[place - 1]) > scope_depth(part); place--)
      parts[place] = parts[place - 1];
    parts[place] = part;
  }
  tv_inst *sum = tv_k_integer(builder, element, 0);
  for (int i = 0; i < a->term_count; i++)
    sum = tv_k_binary(builder, TV_K_ADD, sum, parts[i]);
  return with_constant(builder, TV_K_ADD, sum, a->constant);
}

// The constant is added after widening, where it can become a part of an address.
tv_inst *tv_index_emit(tv_indexer *indexer, const tv_index *a) {
  if (a->lanes > 1 || !indexer->prefers_32_bits)
    return emit_narrowest(indexer, a);
  tv_inst *terms = emit_narrowest(indexer, tv_index_offset(indexer, a, -a->constant));
  return with_constant(indexer->builder, TV_K_ADD, tv_k_convert(indexer->builder, terms, TV_I64),
                       a->constant);
}

tv_inst *tv_index_emit_less(tv_indexer *indexer, const tv_index *a, int64_t bound) {
  if (a->max < bound || a->min >= bound)
    return tv_k_bits(indexer->builder, TV_BOOL, a->max < bound);
  return with_constant(indexer->builder, TV_K_LT, emit_narrowest(indexer, a), bound);
}
