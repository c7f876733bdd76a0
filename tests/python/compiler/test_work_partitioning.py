"""Reductions, scans, scatters, transposes and matmuls at the sizes where threads and work-groups share them.

The values are small integers, so every order of summing gives NumPy's answer exactly.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu_schedule


def integers(*shape, dtype=np.float32, limit=4):
    return np.random.default_rng(shape).integers(-limit, limit + 1, shape).astype(dtype)


def check(cases):
    """Each case is a function that takes `jnp` or `np` first, and its other arguments."""
    results = jax.jit(lambda all: [case[0](jnp, *own) for case, own in zip(cases, all, strict=True)])(
        [case[1:] for case in cases]
    )
    for number, (got, (function, *arguments)) in enumerate(zip(results, cases, strict=True)):
        assert_array_equal(got, function(np, *arguments), err_msg=f"case {number}")


def test_reductions():
    check(
        [
            (lambda xp, x: x.sum(), integers(100_003)),
            (lambda xp, x: x.sum(1) + x.max(1), integers(37, 1001)),
            (lambda xp, x: x.sum(0), integers(5003, 21)),
            (lambda xp, x: x.min((0, 2)), integers(19, 5, 77, dtype=np.int8, limit=100)),
            (lambda xp, x: x.T.sum(1), integers(300, 70)),
            (lambda xp, x: (x > 999).any(1), integers(9, 2000, limit=1000)),
            (lambda xp, x: xp.bitwise_and.reduce(x | -64, 1), integers(3, 500, dtype=np.int32)),
            (lambda xp, x: x & np.int16(32767), integers(9, dtype=np.int16)),
            (lambda xp, x: x.argmax(1), integers(5, 777)),
            (lambda xp, x: x.argmin(0), integers(40_001, 3, limit=999)),
        ]
    )


def test_independent_reductions_between_large_kernels():
    """A GPU runs the two in one launch, of which PoCL would lose the first."""

    def program(xp, x, y, z):
        x, y = lax.optimization_barrier((x @ z, y @ z)) if xp is jnp else (x @ z, y @ z)
        return z * x.sum(0) + y.sum(0)

    check([(program, integers(16, 300), integers(16, 300, limit=3), integers(300, 64, limit=1))])


def scanned(axis, reverse=False):
    def scan(xp, x):
        if xp is jnp:
            return lax.cumsum(x, axis, reverse)
        return np.flip(np.cumsum(np.flip(x, axis), axis), axis) if reverse else np.cumsum(x, axis)

    return scan


def test_scans():
    check(
        [
            (scanned(0), integers(140_009)),
            (scanned(0, reverse=True), integers(131_101, dtype=np.int32)),
            (scanned(1), integers(11, 1501)),
            (scanned(1, reverse=True), integers(70, 45)),
            (scanned(0), integers(9001, 19)),
            (scanned(1, reverse=True), integers(3, 700, 5)),
            (
                lambda xp, x: xp.maximum.accumulate(x) if xp is np else lax.cummax(x),
                integers(9000, limit=9999),
            ),
        ]
    )


def scattered(operation, ufunc):
    """The last argument is the updates, and those before it index the array. Large indices are dropped."""

    def scatter(xp, array, *rest):
        *indices, updates = rest
        if xp is jnp:
            return getattr(array.at[tuple(indices)], operation)(updates, mode="drop")
        fits = np.all([index < size for index, size in zip(indices, array.shape, strict=False)], 0)
        result, where = array.copy(), tuple(index[fits] for index in indices)
        if ufunc:
            ufunc.at(result, where, updates[fits])
        else:
            result[where] = updates[fits]
        return result

    return scatter


def places(limit, *shape):
    return np.random.default_rng((limit, *shape)).integers(0, limit, shape, np.int32)


def test_scatters_with_repeated_indices():
    skewed = np.where(places(2, 9000), 7, places(5100, 9000)).astype(np.int32)
    check(
        [
            (scattered("add", np.add), integers(13, 5), places(15, 700), integers(700, 5)),
            (scattered("max", np.maximum), integers(300, dtype=np.int32), places(310, 99), places(9, 99)),
            (scattered("add", np.add), integers(5000, 3), skewed, integers(9000, 3)),
            (
                scattered("min", np.minimum),
                integers(90, 70),
                places(95, 4, 99),
                places(71, 4, 99),
                integers(4, 99),
            ),
            (scattered("add", np.add), integers(33, 3), places(35, 30_001), integers(30_001, 3)),
            (scattered("max", np.maximum), integers(500), places(510, 70_003), integers(70_003, limit=9999)),
            (scattered("set", None), integers(70), places(75, 301), integers(301)),
            (scattered("set", None), integers(50, 4), places(55, 200), integers(200, 4)),
        ]
    )


def test_scatters_of_overlapping_windows_in_batches():
    arrays, starts, updates = integers(3, 6, 40), places(44, 3, 50, 1) - 2, integers(3, 50, 6, 4)
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (1,))
    got = jax.jit(jax.vmap(lambda *all: lax.scatter_add(*all, numbers, mode="drop")))(arrays, starts, updates)
    for batch, update in np.ndindex(3, 50):
        if 0 <= (start := starts[batch, update, 0]) <= 36:
            arrays[batch, :, start : start + 4] += updates[batch, update]
    assert_array_equal(got, arrays)


def test_a_scatter_leaves_other_elements_their_bits():
    got = jax.jit(lambda x, i: x.at[i].add(1.0))(np.full(9, -0.0, np.float32), np.zeros(100, np.int32))
    assert_array_equal(got, [100] + [0] * 8)
    assert np.signbit(got[1:]).all()


def test_transposes():
    check(
        [
            (lambda xp, x: x + x.T, integers(77, 77)),
            (lambda xp, x: x.transpose(0, 2, 3, 1), integers(2, 3, 31, 33)),
            (lambda xp, x, y: xp.where(x.T > 0, y.T, 1), integers(500, 6, dtype=np.int8), integers(500, 6)),
            (lambda xp, x: x[1:, ::-1].transpose(2, 1, 0), integers(41, 3, 64)),
        ]
    )


def test_matmuls():
    def matmul(xp, a, b):
        return a @ b

    check(
        [
            (matmul, integers(131, 77), integers(77, 259)),
            (matmul, integers(256, 64), integers(64, 512)),
            (lambda xp, a, b: xp.maximum(a.T @ b.T, 0), integers(300, 20), integers(36, 300)),
            (matmul, integers(3, 5, 900), integers(3, 900, 7)),
            (matmul, integers(700, 9, dtype=np.int32), integers(9, 10, dtype=np.int32)),
        ]
    )


def test_long_sums_of_prime_length():
    """Split-K leaves terms over, and so does the split of a few long rows."""
    x = integers(100_003, 24, limit=2)
    check(
        [
            (lambda xp, x: x[:, :8].T @ x[::-1, 8:13], x),
            (lambda xp, x: x[:, 0] @ x, x),
            (lambda xp, x: xp.einsum("kbi,kbj->jbi", x, x[..., :3]), x.reshape(-1, 3, 8)),
            (lambda xp, x: x @ x[:2].T, x.reshape(24, -1)),
            (lambda xp, x: x.sum(1) + x.argmax(1), x.reshape(24, -1)),
        ]
    )


def test_twenty_runs_give_the_same_bits():
    """Here the order of summing does matter: the values are of very different sizes."""
    random = np.random.default_rng(0)
    x = (random.standard_normal((3001, 67)) * 10.0 ** random.integers(-3, 4, (3001, 67))).astype(np.float32)
    rows = random.integers(0, 29, len(x))

    @jax.jit
    def sums(x, rows):
        reductions = [x.sum(), x.sum(0), x.sum(1), x.T @ x, jnp.cumsum(x.ravel())]
        return [*reductions, jnp.zeros((29, 67)).at[rows].add(x), jnp.zeros(29).at[rows].add(x[:, 0])]

    runs = {b"".join(np.asarray(result).tobytes() for result in sums(x, rows)) for _ in range(20)}
    assert len(runs) == 1
    assert np.asarray(sums(x[::-1], rows[::-1])[1]).tobytes() != np.asarray(sums(x, rows)[1]).tobytes()


def test_loops_too_long_for_one_launch():
    """A GPU runs them in slices: with trips left over, and with a condition that the host reads."""

    def step(x):
        return (jnp.roll(x, 1) * 3 + 1) % 1009

    def both(x, limit):
        _, opened = lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, step(s[1])), (0, x))
        return lax.fori_loop(0, 100_003, lambda _, v: step(v), x), opened

    x = want = np.arange(5, dtype=np.int32)
    for _ in range(100_003):
        want = (want[[4, 0, 1, 2, 3]] * 3 + 1) % 1009
    for got in jax.jit(both)(x, 100_003):
        assert_array_equal(got, want)


def test_a_loop_that_only_swaps_its_arrays():
    swap = jax.jit(lambda a, b, trips: lax.fori_loop(0, trips, lambda _, pair: pair[::-1], (a, b)))
    a, b = integers(301), integers(301, limit=9)
    for trips in range(3):
        assert_array_equal(swap(a, b, trips), (b, a) if trips % 2 else (a, b))


def test_branches_and_reductions_in_a_small_loop():
    def step(xp, cond, x):
        return cond(x.sum() % 3 == 0, lambda v: v[::-1] + v.max(), lambda v: xp.cumsum(v) // 2, x) % 97

    x = want = places(97, 150)
    for _ in range(20):
        want = step(np, lambda which, yes, no, v: (yes if which else no)(v), want)
    assert_array_equal(
        jax.jit(lambda x: lax.fori_loop(0, 20, lambda _, v: step(jnp, lax.cond, v), x))(x), want
    )
