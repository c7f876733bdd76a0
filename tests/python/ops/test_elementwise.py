"""Elementwise ops on real types, at their edge cases, against NumPy and Python's integers."""

import math
import operator
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.lax.lax import eq_to_p, le_to_p, lt_to_p
from numeric_cases import all_pairs, assert_identical, compute, edge_integers, name_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = [np.float32, np.float64, np.float16, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2]
INTEGERS = [jnp.int2, jnp.int4, jnp.uint4, np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def edge_floats(dtype):
    sizes = [0.0, 0.1, 0.49999997, 0.5, 1, 1.5, 2.5, 3, 7.25, 100, 8388609, np.inf, np.nan]
    return np.array(sizes + [-size for size in sizes]).astype(dtype)


def ieee_maximum(a, b):
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def ieee_minimum(a, b):
    return -ieee_maximum(-a, -b)


def apply_all(cases, *operands):
    return compute(lambda *values: {name: case[0](*values) for name, case in cases.items()}, *operands)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_float_ops_that_are_exact(dtype):
    cases = {
        "add": (lax.add, np.add),
        "subtract": (lax.sub, np.subtract),
        "multiply": (lax.mul, np.multiply),
        "remainder": (lax.rem, np.fmod),
        "maximum": (lax.max, ieee_maximum),
        "minimum": (lax.min, ieee_minimum),
        "clamp": (lambda a, b: lax.clamp(-b, a, b), lambda a, b: ieee_minimum(ieee_maximum(a, -b), b)),
        "abs": (lambda a, _: lax.abs(a), lambda a, _: np.abs(a)),
        "sign": (lambda a, _: lax.sign(a), lambda a, _: np.copysign(np.sign(a), a)),
        "floor": (lambda a, _: lax.floor(a), lambda a, _: np.floor(a)),
        "ceil": (lambda a, _: lax.ceil(a), lambda a, _: np.ceil(a)),
        "round to even": (lambda a, _: jnp.round(a), lambda a, _: np.rint(a)),
        "round away": (lambda a, _: lax.round(a), lambda a, _: np.trunc(a + np.copysign(0.5, a))),
        "is finite": (lambda a, _: lax.is_finite(a), lambda a, _: np.isfinite(a)),
    } | {name: (compare, compare) for name, compare in COMPARISONS.items()}
    a, b = all_pairs(edge_floats(dtype))
    for name, actual in apply_all(cases, a, b).items():
        expected = cases[name][1](a.astype(np.float64), b.astype(np.float64))
        assert_identical(actual, expected if expected.dtype == bool else expected.astype(dtype), name)


def test_extremes_with_constants():
    limits = [np.float32(limit) for limit in (0.0, -0.0, 1.5, -np.inf, np.inf, np.nan)]
    x = edge_floats(np.float32)
    results = compute(lambda x: [(lax.max(x, limit), lax.min(limit, x)) for limit in limits], x)
    for limit, (larger, smaller) in zip(limits, results, strict=True):
        assert_identical(larger, ieee_maximum(x, limit), f"max with {limit}")
        assert_identical(smaller, ieee_minimum(x, limit), f"min with {limit}")


@pytest.mark.parametrize("dtype", FLOATS[:4], ids=name_of)
def test_math_functions(dtype):
    unary = {
        "exp": np.exp,
        "expm1": np.expm1,
        "log": np.log,
        "log1p": np.log1p,
        "tanh": np.tanh,
        "logistic": lambda x: 1 / (1 + np.exp(-x)),
        "erf": np.vectorize(math.erf),
        "sqrt": np.sqrt,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "cbrt": np.cbrt,
        "sin": np.sin,
        "cos": np.cos,
        "tan": np.tan,
    }
    binary = {"div": np.divide, "pow": np.power, "atan2": np.arctan2}
    x = np.concatenate([edge_floats(dtype), np.random.default_rng(0).normal(0, 3, 500).astype(dtype)])
    a, b = all_pairs(x[:40])
    results = compute(
        lambda x, a, b: (
            {name: getattr(lax, name)(x) for name in unary}
            | {name: getattr(lax, name)(a, b) for name in binary}
        ),
        *(x, a, b),
    )
    x, a, b = (operand.astype(np.float64) for operand in (x, a, b))
    info = jnp.finfo(dtype)
    for name, actual in results.items():
        expected = unary[name](x) if name in unary else binary[name](a, b)
        # OpenCL allows its pow 16 ulps, and less to the other functions.
        ulps = 16 if name == "pow" else 6
        np.testing.assert_allclose(
            actual.astype(np.float64),
            expected.astype(dtype).astype(np.float64),
            rtol=float(info.eps) * (ulps if info.bits >= 32 else 2),
            atol=float(info.tiny),
            err_msg=name,
        )


def power_error(actual, x, y):
    """The largest, in ulps. Special values and signs must be right, and a subnormal may be flushed."""
    # With an array of exponents, NumPy takes no shortcut through sqrt.
    exact = np.power(*(np.full(actual.shape, operand, np.longdouble) for operand in (x, y)))
    rounded = exact.astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    assert_identical(actual[is_special], rounded[is_special])
    tiny = np.finfo(actual.dtype).tiny
    ulp = np.where(abs(exact) < tiny, tiny, np.spacing(abs(rounded)))
    return (abs(actual - exact) / ulp)[~is_special].max(initial=0)


def bases_for(exponents, dtype, generator):
    """Whose powers have every size, from underflow to overflow."""
    info = np.finfo(dtype)
    sizes = generator.uniform(info.minexp - 2, info.maxexp + 2, exponents.shape) / exponents
    return np.exp2(sizes.clip(info.minexp, info.maxexp - 1)).astype(dtype)


def has_library_power(dtype):
    return dtype != np.float64 and os.environ.get("TRIVET_DEVICES", "cpu") != "cpu"


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
def test_power_at_every_size(dtype, count=20000):
    generator = np.random.default_rng(4)
    y = generator.choice([-1, 1], count) * np.exp2(generator.uniform(-4, 13, count))
    y[::3] = np.ceil(abs(y[::3]))
    x = bases_for(y, dtype, generator)
    x[::6] *= -1
    edges = all_pairs(
        np.append(edge_floats(dtype), np.array([2, -2, 1e30, -1e30, np.finfo(dtype).tiny], dtype))
    )
    x, y = (np.append(values.astype(dtype), more) for values, more in zip((x, y), edges, strict=True))
    assert power_error(compute(lax.pow, x, y), x, y) <= (16 if has_library_power(dtype) else 1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64], ids=name_of)
def test_powers_with_constants(dtype, count=500):
    exponents = np.array(
        [0, 1, 2, -1, 0.5, -0.5, 3, 4, 7, -2, -13, 1.5, -2.5, 17, 0.36, -3.9, -np.inf], dtype
    )
    bases = np.array([2, 0.5, 10, -3], dtype)
    generator = np.random.default_rng(5)
    x = [np.append(bases_for(np.full(count, y), dtype, generator), edge_floats(dtype)) for y in exponents]
    x = [*x, np.append(generator.normal(0, 30, count).astype(dtype), edge_floats(dtype))]
    of_x, to_x = compute(
        lambda x: ([x[i] ** y for i, y in enumerate(exponents)], [base ** x[-1] for base in bases]),
        np.stack(x),
    )
    bound = 16 if has_library_power(dtype) else 1
    for i, y in enumerate(exponents):
        assert power_error(of_x[i], x[i], y) <= max(bound, 1.5 * (y in (3, -0.5))), y
    for base, actual in zip(bases, to_x, strict=True):
        assert power_error(actual, base, x[-1]) <= bound, base


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
def test_an_array_of_exponents_gives_the_same_bits_where_it_is_known(dtype):
    x = np.random.default_rng(9).lognormal(size=2001).astype(dtype)

    def exponents(xp):
        return xp.concatenate([xp.full(1001, 0.3, dtype), xp.full(1000, -2.5, dtype)])

    assert_identical(*compute(lambda x, y: (x ** exponents(jnp), x**y), x, exponents(np)))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
def test_ldexp_is_exact(dtype):
    info, generator = np.finfo(dtype), np.random.default_rng(6)
    x = np.append(generator.normal(0, 100, 500).astype(dtype), edge_floats(dtype))
    n = generator.integers(info.minexp - 20, info.maxexp + 20, x.shape, np.int32)
    np.testing.assert_allclose(compute(jnp.ldexp, x, n), np.ldexp(x, n), rtol=0, atol=info.tiny)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
def test_remainder_beside_multiples(dtype):
    generator = np.random.default_rng(7)
    divisors = np.array([2 * np.pi, 3, np.finfo(dtype).tiny * 1.7, np.finfo(dtype).max / 3], dtype)
    x = (np.floor(np.exp2(generator.uniform(0, 60, 3000))) * divisors[:, None]).astype(dtype)
    x = np.nextafter(x, x * generator.choice([0, 1, 2], x.shape).astype(dtype))
    results = compute(
        lambda x, y: (jnp.stack([lax.rem(x[i], d) for i, d in enumerate(divisors)]), lax.rem(x, y)),
        *(x, divisors[:, None]),
    )
    for actual in results:
        np.testing.assert_allclose(actual, np.fmod(x, divisors[:, None]), rtol=0, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
def test_remainder_and_atan2_at_every_size(dtype):
    info, generator = np.finfo(dtype), np.random.default_rng(3)
    exponents = generator.integers(info.minexp, info.maxexp - 1, (2, 20000))
    exponents[1, ::2] = exponents[0, ::2]
    a, b = np.ldexp(generator.uniform(1, 3.9, exponents.shape), exponents).astype(dtype)
    a, b = (
        np.append(x * generator.choice([-1, 1], x.shape).astype(dtype), edges)
        for x, edges in zip((a, b), all_pairs(edge_floats(dtype)), strict=True)
    )
    remainder, angle = compute(lambda a, b: (lax.rem(a, b), lax.atan2(a, b)), a, b)
    np.testing.assert_allclose(remainder, np.fmod(a, b), rtol=0, atol=info.tiny)
    exact = np.arctan2(a.astype(np.longdouble), b.astype(np.longdouble))
    np.testing.assert_array_equal(np.isnan(angle), np.isnan(exact))
    np.testing.assert_array_equal(np.signbit(angle[exact == exact]), np.signbit(exact[exact == exact]))
    ulp = np.where(abs(exact) < info.tiny, info.tiny, np.spacing(abs(exact).astype(dtype)))
    assert np.nanmax(abs(angle - exact) / ulp) <= 2.5


def test_narrow_floats_round_after_every_op():
    a, b, c = np.random.default_rng(1).normal(size=(3, 1000)).astype(jnp.bfloat16)
    assert_identical(compute(lambda a, b, c: (a * b + c) - a, a, b, c), (a * b + c) - a)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, jnp.bfloat16], ids=name_of)
def test_total_order(dtype):
    ordered = np.array([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan]).astype(dtype)
    left, right = all_pairs(np.arange(len(ordered)))
    results = compute(
        lambda a, b: [p.bind(a, b) for p in (eq_to_p, lt_to_p, le_to_p)], ordered[left], ordered[right]
    )
    np.testing.assert_array_equal(results, [left == right, left < right, left <= right])


def test_reduce_precision():
    x = np.concatenate([edge_floats(np.float32), np.random.default_rng(2).normal(0, 4e4, 500).astype("f")])
    x = np.append(x, np.float32([65519, 65520, 2**-14, 3e38]))
    as_bf16, as_f16, flushed = compute(
        lambda x: (
            lax.reduce_precision(x, 8, 7),
            lax.reduce_precision(x, 5, 10),
            lax.reduce_precision(x, 2, 23),
        ),
        x,
    )
    assert_identical(as_bf16, x.astype(jnp.bfloat16).astype(np.float32))
    assert_identical(as_f16, x.astype(np.float16).astype(np.float32))
    assert_identical(flushed, np.select([abs(x) < 1, abs(x) >= 4], [x * 0, x * np.inf], x))


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_cases(bits):
    size = 1 << bits

    def signed(a):
        return (a + size // 2) % size - size // 2

    return {
        "add": (lax.add, operator.add),
        "subtract": (lax.sub, operator.sub),
        "multiply": (lax.mul, operator.mul),
        "divide": (lax.div, lambda a, b: truncated_quotient(a, b) if b else -1),
        "remainder": (lax.rem, lambda a, b: a - b * truncated_quotient(a, b) if b else a),
        "maximum": (lax.max, max),
        "minimum": (lax.min, min),
        "and": (lax.bitwise_and, operator.and_),
        "or": (lax.bitwise_or, operator.or_),
        "xor": (lax.bitwise_xor, operator.xor),
        "not": (lambda a, _: ~a, lambda a, _: ~a),
        "negate": (lambda a, _: -a, lambda a, _: -a),
        "sign": (lambda a, _: lax.sign(a), lambda a, _: (a > 0) - (a < 0)),
        "left": (lax.shift_left, lambda a, b: a << min(b % size, bits)),
        "logical": (lax.shift_right_logical, lambda a, b: a % size >> min(b % size, bits)),
        "arithmetic": (lax.shift_right_arithmetic, lambda a, b: signed(a) >> min(b % size, bits)),
        "masked": (lambda a, b: lax.shift_left(a, b & 1), lambda a, b: a << (b & 1)),
        "ones": (lambda a, _: lax.population_count(a), lambda a, _: (a % size).bit_count()),
        "zeros": (lambda a, _: lax.clz(a), lambda a, _: bits - (a % size).bit_length()),
    } | {name: (compare, compare) for name, compare in COMPARISONS.items()}


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integer_ops(dtype):
    info = jnp.iinfo(dtype)
    cases = integer_cases(info.bits)
    if info.bits >= 8:
        cases["abs"] = (lambda a, _: abs(a),) * 2
    a, b = all_pairs(edge_integers(dtype))
    for name, actual in apply_all(cases, a, b).items():
        exact = [cases[name][1](int(x), int(y)) for x, y in zip(a, b, strict=True)]
        expected = [(value - info.min) % (1 << info.bits) + info.min for value in exact]
        assert [int(value) for value in actual] == expected, name


@pytest.mark.parametrize("dtype", [np.int16, *INTEGERS[4:]], ids=name_of)
def test_integer_division_beside_multiples(dtype):
    info, generator = np.iinfo(dtype), np.random.default_rng(8)
    a, b = generator.integers(info.min, info.max, (2, 4096), dtype)
    shifts = np.sort(generator.integers(0, info.bits, 4096, dtype))
    a, b = a >> shifts, b >> np.maximum(shifts, generator.permutation(shifts)) | 1
    a = a - np.fmod(a, b) - generator.integers(0, 2, 4096, dtype)
    quotient, remainder = compute(lambda a, b: (lax.div(a, b), lax.rem(a, b)), a, b)
    np.testing.assert_array_equal(remainder, np.fmod(a, b))
    np.testing.assert_array_equal(quotient, (a - np.fmod(a, b)) // b)

    divisors = np.array([3, 7, 64, 1000, info.max // 5, info.max - 1], dtype)
    a = np.append(a, edge_integers(dtype))
    a = np.stack([np.append(a, a - np.fmod(a, d) - dtype(1)) for d in divisors])
    for x, d, actual in zip(a, divisors, compute(lambda a: list(map(lax.rem, a, divisors)), a), strict=True):
        np.testing.assert_array_equal(actual, np.fmod(x, d), str(d))


def test_bool_ops():
    cases = {name: (compare, compare) for name, compare in COMPARISONS.items()} | {
        "and": (lax.bitwise_and, operator.and_),
        "or": (lax.bitwise_or, operator.or_),
        "xor": (lax.bitwise_xor, operator.xor),
        "not": (lambda a, _: ~a, lambda a, _: ~a),
        "maximum": (lax.max, np.maximum),
        "minimum": (lax.min, np.minimum),
    }
    a, b = all_pairs(np.array([False, True]))
    for name, actual in apply_all(cases, a, b).items():
        assert_identical(actual, cases[name][1](a, b), name)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64], ids=name_of)
def test_integer_power(run_ops, dtype):
    # JAX sends a formula of its own.
    a, b = all_pairs(edge_integers(dtype))
    size = 1 << np.iinfo(dtype).bits
    [[actual]] = run_ops(['"stablehlo.power"(%0, %1)'], [a, b], [[a]])
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    expected = [pow(x, abs(y), size) if y >= 0 or abs(x) == 1 else 0 for x, y in pairs]
    assert [value % size for value in actual.tolist()] == expected


def test_fused_multiply_add_rounds_once():
    x = np.float32([1 + 2.0**-13, 3, -(1 + 2.0**-20)])
    exact = x.astype(np.float64) ** 2 - 1
    call = jax.ffi.ffi_call("trivet.fma", jax.ShapeDtypeStruct(x.shape, x.dtype))
    functions = [lambda a, b, c: call(a, b, np.full(3, c))]
    functions += [getattr(lax, name) for name in ("fma", "fmuladd") if hasattr(lax, name)]
    for function in functions:
        np.testing.assert_array_equal(function(x, x, np.float32(-1)), exact.astype(np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="three float arrays"):
        call(x, x).block_until_ready()
