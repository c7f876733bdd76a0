"""Scalar work on a loop's inputs, which runs before the loop, and quotients that join a sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.gpu_schedule


def on_xla(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*arguments)


@pytest.mark.parametrize("reverse", [False, True])
def test_indices_wrap_and_clamp_as_in_the_loop(reverse):
    def sweep(grid, sites):
        def step(grid, x):
            (i, j), t = x
            near = grid[(i + 1) % 13, j] + grid[i - 1, j] + grid[i, (j + t) % 11] + grid[i, j - 1]
            pair = jnp.concatenate([x[0] * 3 // 2, x[0][::-1] % 5]).reshape(2, 2).T
            return grid.at[i % 13, j].set(near % 7 + (pair * grid[:2, :2] % 3).sum()), near

        return lax.scan(step, grid, (sites, jnp.arange(len(sites))), reverse=reverse)

    random = np.random.default_rng(0)
    arguments = (
        random.integers(9, size=(13, 11), dtype=np.int32),
        random.integers(-20, 20, (301, 2), np.int32),
    )
    jax.tree.map(assert_array_equal, jax.jit(sweep)(*arguments), on_xla(sweep, *arguments))


def test_random_numbers_of_each_iteration():
    def walk(key):
        step = lambda i, x: 0.9 * x + jax.random.normal(jax.random.fold_in(key, i), (2,))  # noqa: E731
        return lax.fori_loop(5, 205, step, jnp.zeros(2))

    key = np.array([1, 2], np.uint32)
    assert_allclose(jax.jit(walk)(key), on_xla(walk, key), rtol=1e-4)


def test_contracted_quotients_keep_special_values():
    values = np.array([0, -0.0, 1, -3, 1e-30, 1e38, 3e38, np.inf, -np.inf, np.nan], np.float32)
    a, one = np.resize(values, (len(values), 260)), np.float32(1)
    with np.errstate(all="ignore"):
        expected = 1 + a / values[:, None]
    actual = jax.jit(lambda a, one, b: one + a * one / b[:, None])(a, one, values)
    assert_allclose(actual, expected, rtol=3e-7, atol=1e-7)


def test_quotients_by_a_broadcast_from_outside_a_branch_stay_exact():
    def remainders(k, b):
        divisors = jnp.full(k.shape, b)
        return lax.cond(b > 0, lambda: k * b / divisors - k, lambda: k)

    assert_allclose(jax.jit(remainders)(np.arange(300, dtype=np.float32), np.float32(3)), 0, atol=0)
