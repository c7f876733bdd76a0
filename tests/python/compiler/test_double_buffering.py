"""Double buffering of loop state, dead initializers, and concurrent launches."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

A, B, C = np.random.default_rng(0).integers(-99, 99, (3, 300, 400), np.int32)

# Each takes and gives three arrays, and works in NumPy too.
STEPS = {
    "shift": lambda a, b, c: (a[::-1] + b, b, c),
    "leapfrog": lambda a, b, c: (b, a[::-1] - 2 * b[:, ::-1], c),
    "rotate": lambda a, b, c: (b, c, a),
    "share_the_new": lambda a, b, c: (*[a[::-1] + b[::-1] - c] * 2, c + 1),
    "share_the_old": lambda a, b, c: (b[::-1] + c[::-1], a, a),
    "keep_and_copy": lambda a, b, c: (a, a, b[::-1] + c[::-1]),
}


def repeated(step, trips, state=(A, B, C)):
    for _ in range(trips):
        state = step(*state)
    return state


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("returned", [slice(0, 1), slice(1, 2), slice(3)])
def test_any_number_of_trips(name, returned):
    loop = jax.jit(
        lambda trips, *state: lax.fori_loop(0, trips, lambda _, s: STEPS[name](*s), state)[returned]
    )
    for trips in range(5):
        assert_array_equal(loop(trips, A, B, C), repeated(STEPS[name], trips)[returned])


def test_nested_loops_with_a_branch_and_donation():
    def outer(iteration, state):
        state = lax.fori_loop(0, 3, lambda _, s: STEPS["leapfrog"](*s), state)
        return lax.cond(iteration % 2, STEPS["rotate"], STEPS["shift"], *state)

    expected = A, B, C
    for iteration in range(3):
        expected = STEPS["rotate" if iteration % 2 else "shift"](*repeated(STEPS["leapfrog"], 3, expected))
    loop = jax.jit(lambda *state: lax.fori_loop(0, 3, outer, state), donate_argnums=(0, 1, 2))
    assert_array_equal(loop(*map(jnp.array, (A, B, C))), expected)


def test_state_is_swapped_and_not_copied(plan_of):
    large = [np.tile(array, 4) for array in (A, B, C)]  # or the loop might become one kernel
    steps = plan_of(lambda *state: lax.fori_loop(0, 9, lambda _, s: STEPS["leapfrog"](*s), state)[1], *large)[
        1
    ]
    body = steps.split("repeat")[1]
    assert "swap " in body
    assert " bytes:" not in body


@pytest.mark.skipif(os.environ.get("TRIVET_DEVICES", "cpu") != "cpu", reason="for the CPU")
def test_independent_loops_run_concurrently(plan_of, monkeypatch):
    def collatz(x):
        return lax.fori_loop(0, 500, lambda _, x: jnp.where(x % 2, 3 * x + 1, x // 2), x)

    def program(a, b):
        first, second = collatz(a), collatz(b)
        return collatz(first + second), second

    a, b = A[0, :9], B[0, :20:2][:9]
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(program)(a, b)
    assert_array_equal(jax.jit(program)(a, b), expected)
    monkeypatch.setenv("TRIVET_THREADS", "2")
    assert "side by side" in plan_of(program, a, b)[1]


@pytest.mark.parametrize(
    "inside", [np.s_[1:-1, 1:-1], np.s_[2:, :], np.s_[:, :-3], np.s_[:-1, 5:], np.s_[100:, 150:]]
)
def test_stencils_on_the_inside_of_an_array(inside):
    start = [part.start or 0 for part in inside]

    def program(u):
        def step(_, u):
            u = u.at[inside].add(u[::-1, ::-1][inside])
            u = u.at[inside].set(u[::-1][inside] - 1)
            u = u.at[inside].subtract(u[:, ::-1][inside])
            return lax.dynamic_update_slice(u, 3 * u[:, ::-1][inside], start)

        return lax.fori_loop(0, 3, step, u)

    u = A.copy()
    for _ in range(3):
        u[inside] += u[::-1, ::-1][inside].copy()
        u[inside] = u[::-1][inside] - 1
        u[inside] -= u[:, ::-1][inside].copy()
        u[inside] = 3 * u[:, ::-1][inside]
    assert_array_equal(jax.jit(program)(A), u)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_does_not_clear_what_it_overwrites(plan_of, reverse):
    def program(rows):
        return lax.scan(lambda total, row: (total + row,) * 2, rows[0], rows, reverse=reverse)[1]

    order = slice(None, None, -1 if reverse else 1)
    assert_array_equal(jax.jit(program)(A), (A[0] + A[order].cumsum(0))[order])
    assert plan_of(program, A)[1].count("constant:") <= 1  # the counter


@pytest.mark.parametrize(
    ("trips", "place"), [(299, lambda i: i), (300, lambda i: i + 1), (300, lambda i: 298 - i)]
)
def test_rows_that_a_loop_skips_keep_their_start(trips, place):
    def step(i, rows):
        return lax.dynamic_update_slice(
            rows, jnp.full((1, 400), i), (place(i), 0), allow_negative_indices=False
        )

    expected = np.full(A.shape, -7)
    for i in range(trips):
        expected[np.clip(place(i), 0, 299)] = i
    assert_array_equal(jax.jit(lambda: lax.fori_loop(0, trips, step, jnp.full(A.shape, -7)))(), expected)
