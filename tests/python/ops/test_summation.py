"""The rounding of sums, scans and contractions, against f64."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from numeric_cases import compute, name_of
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.gpu_schedule

EPS = np.finfo(np.float32).eps
SEEDS = range(12)


def random_case(seed):
    """Positive terms, and the axis to sum. Lengths run from 2^3 up to 2^25 with the seed."""
    random = np.random.default_rng(seed)
    longest = 2 ** (3 + 2 * seed)
    length = int(random.integers(longest // 2, longest + 1)) if longest < 2**25 else longest
    room = max(min(2**23 // length, 4000), 1)
    before = int(room ** random.random())
    shape = [before, max(room // before, 1)]
    axis = int(random.integers(3))
    shape.insert(axis, length)
    # Equal terms all round the same way, which is the worst case for a running total.
    if seed % 3 == 1:
        return random.random(shape, np.float32), axis
    return np.full(shape, random.uniform(0.1, 1), np.float32), axis


def largest_error(actual, exact):
    return np.abs(actual / exact - 1).max() / EPS


@pytest.mark.parametrize("seed", SEEDS)
def test_error_of_sums_is_logarithmic(seed):
    x, axis = random_case(seed)
    exact = x.sum(axis, np.float64)
    total, mean, whole = compute(lambda x: (x.sum(axis), x.mean(axis), x.sum()), x)
    assert largest_error(total, exact) <= math.log2(x.shape[axis])
    assert largest_error(mean, exact / x.shape[axis]) <= math.log2(x.shape[axis]) + 1
    assert largest_error(whole, exact.sum()) <= math.log2(x.size)


@pytest.mark.parametrize("seed", SEEDS)
def test_error_of_scans_is_logarithmic(seed):
    x, axis = random_case(seed)
    reverse = seed % 4 == 2
    totals = compute(lambda x: lax.cumsum(x, axis, reverse), x)
    if reverse:
        x, totals = np.flip(x, axis), np.flip(totals, axis)
    assert largest_error(totals, x.cumsum(axis, np.float64)) <= 2 * math.log2(x.shape[axis])


def test_sum_over_several_axes():
    x = np.full((70, 3, 300, 5, 90), 0.1, np.float32)
    assert largest_error(compute(lambda x: x.sum((0, 2, 4)), x), x.sum((0, 2, 4), np.float64)) <= 20


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=name_of)
@pytest.mark.parametrize(
    ("shape", "reverse"),
    [((1, 2_300_017, 1), False), ((3, 150_001, 2), True), ((40, 9001, 1), False), ((1, 5003, 70), True)],
)
def test_cumsum_never_falls_and_is_level_at_zeros(shape, reverse, dtype):
    random = np.random.default_rng(0)
    x = (random.random(shape) ** 8 * (random.random(shape) < 0.5)).astype(dtype)
    totals = compute(lambda x: lax.cumsum(x, 1, reverse), x)
    if reverse:
        x, totals = x[:, ::-1], totals[:, ::-1]
    steps = np.diff(totals, axis=1)
    assert steps.min() >= 0
    assert not steps[x[:, 1:] == 0].any()
    assert_allclose(totals, x.cumsum(1, np.longdouble), rtol=1e-5)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"), [((50, 333), 1), ((333, 50), 0), ((7, 5, 3), 1), ((2, 200_001), 1)]
)
def test_a_scan_with_an_epilogue(shape, axis, reverse):
    random = np.random.default_rng(0)
    x, y = (random.integers(0, 9, shape).astype(np.float32) for _ in range(2))
    order = slice(None, None, -1 if reverse else 1)
    exact = x.swapaxes(0, axis)[order].cumsum(0)[order].swapaxes(0, axis)

    def program(x, y):
        totals = lax.cumsum(x, axis, reverse)
        return totals - x, totals + y[:1], totals * 2 + y[::-1]

    assert_array_equal(compute(program, x, y), (exact - x, exact + y[:1], exact * 2 + y[::-1]))


def test_long_running_logsumexp():
    totals = compute(lambda x: lax.cumlogsumexp(x, 1), np.zeros((8, 300_000), np.float32))
    assert_allclose(totals[-1], np.log(np.arange(1, 300_001)), atol=2e-5)


@pytest.mark.parametrize(
    ("formula", "m", "k", "n"),
    [
        ("mk,kn", 270, 20_011, 260),  # enough results for the threads, and a prime depth
        ("km,kn", 16, 1_000_003, 16),
        ("mk,kn", 1, 40_000, 2100),  # the matrix is streamed
        ("mk,nk", 300, 70_001, 2),  # vectors run along k
        ("mk,kn", 1, 2**22, 1),
    ],
)
def test_long_contractions(formula, m, k, n):
    sizes = dict(m=m, k=k, n=n)
    a, b = (np.full([sizes[axis] for axis in side], 0.7, np.float32) for side in formula.split(","))
    product = compute(lambda a, b: jnp.einsum(formula + "->mn", a, b), a, b)
    assert largest_error(product, k * float(a[0, 0]) ** 2) <= 64


def test_infinities_survive_blocks():
    x = np.ones((3, 50_000), np.float32)
    x[0, 777] = x[1, 5] = np.inf
    x[1, 40_000] = -np.inf
    total, running = compute(lambda x: (x.sum(1), x.cumsum(1)), x)
    assert_array_equal(total, [np.inf, np.nan, 50_000])
    with np.errstate(invalid="ignore"):
        assert_array_equal(running, x.cumsum(1))


@pytest.mark.parametrize("shape", [(20,), (256, 3), (257, 40), (100_000,), (5000, 9)])
def test_general_reduce_takes_its_initial_values_once(shape):
    """Composes maps x -> a * x + b, which do not commute."""
    random = np.random.default_rng(0)
    a, b = (random.integers(0, 2**31, shape, np.uint32) * 2 + 1 for _ in range(2))
    compose = lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1])  # noqa: E731
    initial = np.uint32(5), np.uint32(7)
    expected = initial
    with np.errstate(over="ignore"):
        for pair in zip(a, b, strict=True):
            expected = compose(expected, pair)
    assert_array_equal(compute(lambda a, b: lax.reduce((a, b), initial, compose, (0,)), a, b), expected)


def test_general_reduce_of_floats_is_blocked():
    x = np.full((9, 500_000), 0.1, np.float32)
    zero = np.float32(0)
    totals = compute(
        lambda x: lax.reduce((x, x), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (1,)), x
    )
    assert largest_error(np.array(totals), x.sum(1, np.float64)) <= 20


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=name_of)
def test_equal_products_cancel(dtype):
    def differences(a, b, v, z):
        shared = a * b
        return {
            "commuted": v * v[::-1] - v[::-1] * v,
            "negated": a * -b + b * a,
            "shared": (shared - b * a) * shared,
            "transposed": a[:, None] * a - (a[:, None] * a).T,
            "selected": jnp.where(a < 9, (a + 1) * b, 0) - b * (a + 1),
            "cross": jnp.cross(v, v),
            "branch": a * b - lax.cond(a[0] < 9, lambda: b * a, lambda: a),
            "scattered": (a + 2) * b
            - a.at[np.arange(300) * 7 % 300].set((b * (a + 2))[np.arange(300) * 7 % 300]),
            "matmul": lax.optimization_barrier(jnp.stack([a, b], 1) @ jnp.stack([b, -a])).diagonal(),
            "perpendicular": (v[:, :2] * jnp.stack([-v[:, 1], v[:, 0]], 1)).sum(1),
            "modulus": (z * jnp.conj(z)).imag,
        }

    a, b, *v = np.random.default_rng(0).standard_normal((5, 300)).astype(dtype)
    results = compute(differences, a, b, np.stack(v, 1), a + 1j * b)
    assert [name for name, result in results.items() if result.any()] == []


narrow = pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16], ids=name_of)


def assert_rounded_once(actual, exact):
    assert_allclose(actual.astype(np.float64), exact, rtol=float(jnp.finfo(actual.dtype).eps))


@narrow
def test_narrow_reductions_with_any_body(dtype):
    def totals(x):
        zero = dtype(0)
        return (
            lax.reduce(x, zero, lambda a, b: jnp.sqrt(a * a + b * b), (0,)),
            lax.reduce(x, zero, lambda a, b: lax.cond(b > 0, lambda: a + b, lambda: a), (0,)),
            lax.reduce(x, zero, lambda a, b: jnp.copysign(a + b, b), (0,)),
            lax.reduce((x, x), (zero, zero), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), (0,))[0],
            lax.reduce_window(x, dtype(-np.inf), jnp.logaddexp, (6000, 1), (1, 1), "VALID")[0],
            lax.cumlogsumexp(x)[-1],
        )

    exact = [6000**0.5, 6000, 6000, 6000, 1 + math.log(6000), 1 + math.log(6000)]
    for actual, wanted in zip(compute(totals, np.ones((6000, 3), dtype)), exact, strict=True):
        assert_rounded_once(actual, np.full(3, wanted))


@narrow
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((6, 8), 0, 9000), ((90_000, 3), 0, 9000), ((2, 70_000), 1, 9000), ((500,), 0, 9)],
)
def test_narrow_scatter_add(shape, axis, count, dtype):
    random = np.random.default_rng(0)
    places = random.choice([0, 1, 3, shape[axis] - 1, shape[axis] + 5], count)
    index = (slice(None),) * axis + (places,)
    array = random.uniform(200, 300, shape).astype(dtype)
    updates = random.random((*shape[:axis], count, *shape[axis + 1 :])).astype(dtype)
    exact = np.pad(array.astype(np.float64), (0, 6))
    np.add.at(exact[tuple(slice(None if i == axis else n) for i, n in enumerate(shape))], index, updates)
    actual = compute(lambda a, i, u: a.at[(*index[:-1], i)].add(u, mode="drop"), array, places, updates)
    exact = exact[tuple(map(slice, shape))]
    assert_allclose(actual.astype(np.float64), exact, rtol=0.51 * float(jnp.finfo(dtype).eps))


@narrow
def test_narrow_scatter_of_products(dtype):
    factor = dtype(1 + float(jnp.finfo(dtype).eps))
    scaled = compute(lambda a, i: a.at[i].multiply(factor), np.ones(4000, dtype), np.full(300, 2))
    assert_rounded_once(scaled[:4], [1, 1, float(factor) ** 300, 1])


def test_few_narrow_updates_leave_a_large_array_in_place():
    array = jax.ShapeDtypeStruct((64, 100_000), jnp.bfloat16)
    add = jax.jit(lambda a, i: a.at[:, i].add(1), donate_argnums=0)
    assert add.lower(array, np.arange(5)).compile().memory_analysis().temp_size_in_bytes < 100_000


@narrow
def test_narrow_gradient_of_overlapping_max_pools(dtype):
    x = np.zeros(6001, dtype)
    x[3000] = 1

    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (3001,), (1,), "VALID").astype(np.float32).sum()

    assert_rounded_once(compute(jax.grad(pooled), x)[3000], 3001)


@runs_once
@pytest.mark.parametrize("length", [3, 4, 7])
def test_short_sums_add_in_order_whatever_is_fused_into_them(length):
    def sums(x):
        return x.sum(0), x.T.reshape(-1).reshape(2, length).sum(1), (jnp.exp(x) * 0 + x).sum(0), x[:, 0].sum()

    for x in np.random.default_rng(0).normal(size=(20, length, 2)).astype(np.float32):
        *columns, first = jax.jit(sums)(x)
        assert_array_equal(columns, [np.cumsum(x, 0)[-1]] * 3)
        assert first == columns[0][0]
