"""Matmuls that are batched outside their loop, against the same steps one at a time in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import digits
from numpy.testing import assert_array_equal

ITERATIONS, ROWS, WIDTH = 5, 3, 64


def scan_in_python(step, state, xs, reverse):
    outputs = [None] * ITERATIONS
    for iteration in range(ITERATIONS)[:: -1 if reverse else 1]:
        state, outputs[iteration] = step(state, xs[iteration])
    return state, np.stack(outputs)


def by_its_input(xp, w, h, total, x):
    return xp.clip(h + x @ w + (w @ x.T).T, -9, 9), total, h


def for_an_output(xp, w, h, total, x):
    h = xp.clip(h @ w + x, -9, 9)
    y = xp.tensordot(w, h, (1, 1))
    return h, total + y.max(), y.T + x


def for_an_output_that_also_needs_the_state(xp, w, h, total, x):
    return xp.clip(h + x, -9, 9), total, h @ w + h


def for_a_later_iteration(xp, w, h, total, x):
    return (
        xp.clip(total[:ROWS], -9, 9),
        total.at[:ROWS].set(h @ w) if xp is jnp else np.vstack([h @ w, total[ROWS:]]),
        x,
    )


def into_a_total(xp, w, h, total, x):
    return xp.clip(h + x, -9, 9), total + xp.tensordot(h, x, (0, 0)).T, h


def into_a_total_that_is_read(xp, w, h, total, x):
    return xp.clip(h + x, -9, 9), total + h.T @ x, total[:ROWS]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "cell",
    [
        by_its_input,
        for_an_output,
        for_an_output_that_also_needs_the_state,
        for_a_later_iteration,
        into_a_total,
        into_a_total_that_is_read,
    ],
)
def test_scans(cell, reverse):
    def run(xp, scan, w, h, total, xs):
        def step(state, x):
            h, total, output = cell(xp, w, *state, x)
            return (h, total), output

        return jax.tree.leaves(scan(step, (h, total), xs, reverse=reverse))

    arrays = (
        digits(WIDTH, WIDTH),
        digits(ROWS, WIDTH),
        digits(WIDTH, WIDTH, seed=1),
        digits(ITERATIONS, ROWS, WIDTH),
    )
    got = jax.jit(lambda *arrays: run(jnp, lax.scan, *arrays))(*arrays)
    for ours, theirs in zip(got, run(np, scan_in_python, *arrays), strict=True):
        assert_array_equal(ours, theirs)


def test_a_counter_that_starts_late():
    w, x = digits(WIDTH, WIDTH), digits(WIDTH)

    def step(iteration, state):
        x, total, peak = state
        return x + iteration, total + jnp.einsum("i,j->ij", x, x[::-1]), jnp.maximum(peak, x @ w)

    state = x, w, x
    got = jax.jit(lambda state: lax.fori_loop(3, 9, step, state))(state)
    for iteration in range(3, 9):
        x, total, peak = state
        state = x + iteration, total + np.outer(x, x[::-1]), np.maximum(peak, x @ w)
    for ours, theirs in zip(got, state, strict=True):
        assert_array_equal(ours, theirs)


def test_the_matmuls_leave_the_loop(plan_of):
    def last_state(w, h, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h + x @ w), None), h, xs)[0]

    steps = plan_of(last_state, digits(WIDTH, WIDTH), digits(ROWS, WIDTH), digits(ITERATIONS, ROWS, WIDTH))[1]
    assert "matmul" in steps.strip().splitlines()[0]
