"""Loops that run one tile of their batch at a time, beside XLA:CPU. Integers make the answers exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax, vmap
from numeric_cases import compute

STEPS = 400
TABLE = np.arange(240, dtype=np.int32).reshape(20, 12) % 7

# Each takes a state of [3, 4] or [3, 40], and a number.
BODIES = {
    "views": lambda x, u: jnp.roll(x[::-1], 1, 1) + jnp.pad(x[1:, ::2], ((1, 0), (0, x.shape[1] // 2))) * u,
    "reductions": lambda x, u: x + x.sum(0) - x.argmax(1)[:, None] + jnp.sort(x, 0) + jnp.cumsum(x, 1) + u,
    "indexing": lambda x, u: x.at[u % 3, x[0, 0] % 4].add(jnp.asarray(TABLE)[u % 20, 3]) + x[u % 2],
    "matmuls": lambda x, u: (x @ x.T) @ x + x @ jnp.resize(TABLE, 2 * x.shape[1:]) + TABLE[:3, :3] @ x + u,
    "nested": lambda x, u: lax.while_loop(lambda y: y[0, 0] % 8 != 0, lambda y: y + 1, x * 3 + u) + x[::-1],
}


def assert_like_xla(function, *arguments):
    jax.tree.map(
        np.testing.assert_array_equal,
        compute(function, *arguments),
        compute(function, *arguments, backend="cpu"),
    )


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 100, shape, np.int32)


def trajectories(body):
    return vmap(lambda x, inputs: lax.scan(lambda x, u: (jnp.int32(body(x, u) % 101), x[:, 1]), x, inputs))


@pytest.mark.parametrize(
    "name", ["views", *(pytest.param(name, marks=runs_once) for name in list(BODIES)[1:])]
)
@pytest.mark.parametrize(("batch", "width"), [(43, 4), (6, 40)])
def test_scan_under_vmap(name, batch, width):
    assert_like_xla(trajectories(BODIES[name]), numbers(batch, 3, width), numbers(batch, STEPS))


@runs_once
def test_shared_state_and_branches():
    def step(i, state):
        x, shared = state
        x = lax.cond(
            shared[0] % 2 == 0, lambda: x.at[:, i % 3].set(jnp.arange(64, dtype=x.dtype)), lambda: x + shared
        )
        return x * 3 + x[:, jnp.array([2, 0, 1])], jnp.roll(shared, 1) + i

    assert_like_xla(lambda *state: lax.fori_loop(0, 1000, step, state), numbers(64, 3), numbers(3))


@runs_once
@pytest.mark.parametrize("is_masked", [True, False])
def test_a_tile_stops_early_only_if_its_state_would_not_change(is_masked):
    def count(x):
        return lax.while_loop(lambda s: (s[0] > 0).any(), lambda s: (s[0] - 1, s[1] * 3 + s[0]), (x, x))

    assert_like_xla(vmap(count) if is_masked else count, np.arange(20_000, dtype=np.int32) // 500)


@runs_once
def test_gradient():
    def loss(rate, inputs):
        return lax.scan(lambda x, u: (jnp.sin(rate * x[::-1] + u),) * 2, jnp.ones(3), inputs)[1].sum()

    arguments = np.linspace(0, 0.9, 96, dtype=np.float32), np.float32(numbers(96, STEPS, 3))
    actual, expected = (compute(vmap(jax.grad(loss)), *arguments, backend=on) for on in (None, "cpu"))
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_map_of_independent_iterations():
    assert_like_xla(lambda x: lax.map(lambda row: (jnp.sort(row), row @ row), x), numbers(300, 200))


@runs_once
def test_independent_iterations_that_count_from_three():
    def sort_rows(x):
        def step(state):
            i, rows = state
            return i + 1, lax.dynamic_update_index_in_dim(rows, jnp.sort(x[i - 3]) + i, i - 3, 0)

        return lax.while_loop(lambda state: state[0] < len(x) + 3, step, (3, jnp.zeros_like(x)))[1]

    assert_like_xla(sort_rows, numbers(300, 200))


@runs_once
def test_tiles_are_tasks(plan_of, monkeypatch):
    monkeypatch.setenv("TRIVET_CPU_TARGET", "avx2")  # a tile is as wide as a vector
    plan, steps = plan_of(trajectories(BODIES["views"]), numbers(64, 3, 4), numbers(64, STEPS))
    assert "instructions, 8 tasks" in plan and "repeat" not in steps


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_roll_by_a_variable(dtype):
    def rolls(x, shifts):
        padded = jnp.pad(x[0], 100, constant_values=7)
        return vmap(jnp.roll)(x, shifts), vmap(lambda i: lax.dynamic_slice(padded, (i,), (150,)))(shifts)

    assert_like_xla(rolls, numbers(200, 131).astype(dtype), np.arange(200, dtype=np.int32))


@pytest.mark.parametrize("length", [4, 7, 19])
def test_short_rows_of_booleans(length):
    x = numbers(9001, length)
    assert_like_xla(lambda x: ((x > 90).any(1), (x > 5).all(1), (x > 50).argmax(1)), x)


def test_comparisons_of_booleans():
    comparisons = lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge
    assert_like_xla(lambda x: [compare(x[0] > 50, x[1] > 50) for compare in comparisons], numbers(2, 50))
