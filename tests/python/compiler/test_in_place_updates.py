"""Updates under cond, switch and where: right beside XLA:CPU, and with no pass over the whole array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu_schedule


def set_row(a, i):
    return a.at[i].set(a[i - 1] + 1)


def update_slice(a, i):
    return lax.dynamic_update_slice(a, a[i - 1][None] * 2, (i, 0))


STEPS = {
    "cond": lambda i, a, p: lax.cond(p, set_row, lambda a, _: a, a, i),
    "switch": lambda i, a, p: lax.switch(i % 3, [set_row, update_slice, lambda a, _: a], a, i),
    "nested": lambda i, a, p: lax.cond(p, lambda: lax.cond(i > 3, set_row, update_slice, a, i), lambda: a),
    "inner_loop": lambda i, a, p: lax.cond(
        p, lambda: lax.fori_loop(0, 2, lambda j, a: set_row(a, i + j), a), lambda: a
    ),
    "where": lambda i, a, p: jnp.where(p, set_row(a, i), a),
    "where_not": lambda i, a, p: jnp.where(p, a, update_slice(a, i)),
    "where_of_two": lambda i, a, p: jnp.where(p, set_row(a, i).at[i + 2, 1].add(7), a),
}


def assert_as_on_xla(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(function)(*arguments)
    jax.tree.map(assert_array_equal, jax.jit(function)(*arguments), expected)


@pytest.mark.parametrize(("name", "is_batched"), [*((name, False) for name in STEPS), ("cond", True)])
def test_an_iteration_needs_no_second_array(name, is_batched):
    def loop(a, flags):
        return lax.fori_loop(0, 40, lambda i, a: STEPS[name](i, a, flags[i]), a)

    random = np.random.default_rng(0)
    batch = (3,) * is_batched
    arguments = random.integers(99, size=(*batch, 5000, 4), dtype=np.int32), random.random((*batch, 40)) < 0.5
    function = jax.vmap(loop) if is_batched else loop
    assert_as_on_xla(function, *arguments)
    compiled = jax.jit(function).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < arguments[0].nbytes / 4


def random_step(random, depth, i, state):
    """Gives three arrays, each one of the old ones, an update of one, or a new one."""
    pick = lambda: state[random.integers(3)]  # noqa: E731
    kind = random.integers(5 if depth else 2)
    if kind < 2:
        makers = [
            lambda a: a,
            lambda a: set_row(a, i),
            lambda a: update_slice(a, i),
            lambda a: a[::-1] + pick(),
        ]
        return tuple(makers[random.integers(4)](a if random.random() < 0.7 else pick()) for a in state)
    inner = lambda state, i=i: random_step(random, depth - 1, i, state)  # noqa: E731
    selector = pick()[i, 0] + i
    if kind == 2:
        return tuple(jnp.where(selector % 2, *pair) for pair in zip(inner(state), state, strict=True))
    if kind == 3:
        return lax.fori_loop(0, 2, lambda j, state: inner(state, i + j), state)
    new = lax.switch(selector % 3, [lambda: inner(state), lambda: inner(inner(state)), lambda: state])
    return new[0], new[1], new[2] + pick() if random.random() < 0.3 else new[2]


@pytest.mark.parametrize("seed", range(16))
def test_random_branches_keep_the_values_that_they_need(seed):
    def program(*state):
        random = np.random.default_rng(seed)
        state = lax.fori_loop(0, 7, lambda i, state: random_step(random, 3, i, state), state)
        return random_step(random, 2, state[0][0, 0] % 9, state)

    assert_as_on_xla(
        program,
        *np.random.default_rng(seed).integers(99, size=(3, 40 + 3000 * (seed % 2), 4), dtype=np.int32),
    )
