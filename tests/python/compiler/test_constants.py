"""Work on constants is folded or runs once, and loop-invariant work leaves its loop."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from jax.experimental import serialize_executable

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((64, 64)).astype(np.float32) + 20 * np.eye(64, dtype=np.float32)
X = RNG.standard_normal(64).astype(np.float32)


def on_xla(function, *arguments):
    return jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))


def kernels_of(function, *arguments):
    """The kernels of each call, with those of a loop's body last."""
    return [
        line
        for line in jax.jit(function).lower(*arguments).compile().as_text().splitlines()
        if "kernel" in line
    ]


def in_branch_and_loop(x):
    def scaled(x):
        return x * jnp.tanh(jnp.asarray(TABLE)).sum(0)

    return lax.fori_loop(0, 3, lambda i, x: lax.cond(i > 0, scaled, jnp.cos, x), x)


def as_loop_state(x):
    start = lax.fori_loop(0, 5, lambda _, a: jnp.sin(a) + 1, jnp.asarray(TABLE))
    return lax.fori_loop(0, 3, lambda i, a: a.at[i].add(x), start), start


ONCE = {
    "sum": lambda x: x * jnp.square(TABLE).sum(1),
    "inverse": lambda x: jnp.linalg.inv(TABLE) @ x,
    "sort": lambda x: x[jnp.argsort(TABLE[0])] + jnp.sort(TABLE[1]),
    "random": lambda x: jax.random.normal(jax.random.key(1), (64, 64)) * x,
    "in_branch_and_loop": in_branch_and_loop,
    "as_loop_state": as_loop_state,
}


@pytest.mark.parametrize("name", ONCE)
def test_each_call_gives_the_same_answer(name):
    compiled = jax.jit(ONCE[name]).lower(X).compile()
    restored = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), execution_devices=jax.devices()[:1]
    )
    wanted = jax.tree.leaves(on_xla(ONCE[name], X))
    for call in (compiled, compiled, restored):
        for got, expected in zip(jax.tree.leaves(call(X)), wanted, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@runs_once
@pytest.mark.parametrize("name", ["sum", "inverse", "sort", "random"])
def test_a_call_has_one_kernel(name):
    assert len(kernels_of(ONCE[name], X)) == 1


@runs_once
def test_bits_are_those_of_work_in_the_call():
    def work(x, table):
        return x * jnp.exp(table * 0.3 + jnp.sin(table) / table)

    np.testing.assert_array_equal(jax.jit(lambda x: work(x, jnp.asarray(TABLE)))(X), jax.jit(work)(X, TABLE))


def test_concurrent_first_calls():
    compiled = jax.jit(ONCE["inverse"]).lower(X).compile()
    results = []
    threads = [threading.Thread(target=lambda: results.append(np.asarray(compiled(X)))) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(results, [np.linalg.solve(TABLE, X)] * 6, atol=1e-6)


@runs_once
def test_kept_memory_is_counted_and_masks_take_none():
    def beyond_arrays(function):
        use = jax.jit(function).lower(np.zeros((512, 512), np.float32)).compile().memory_analysis()
        return use.peak_memory_in_bytes - 2 * 512 * 512 * 4 - use.temp_size_in_bytes

    assert beyond_arrays(lambda x: x * jax.random.normal(jax.random.key(0), x.shape)) >= 512 * 512 * 4
    assert beyond_arrays(lambda x: jnp.tril(x) + jnp.eye(512) + jnp.sin(jnp.arange(512.0))) < 4096


@runs_once
def test_an_endless_loop_in_a_branch_that_never_runs():
    def endless(x):
        return x + lax.while_loop(lambda a: a[0] > 0, jnp.sqrt, jnp.full(64, 2.0))

    np.testing.assert_array_equal(jax.jit(lambda p, x: lax.cond(p, endless, lambda x: x, x))(False, X), X)


@runs_once
def test_small_expressions_fold():
    def function(x):
        keys = jax.random.key_data(jax.random.split(jax.random.key(3)))
        picked = jnp.array([1.5, -2.0, 7.0])[jnp.array([2, 0, 1]) % 3] / 3
        return x[:3] * picked * jnp.arange(5).sum(), x[:4].reshape(2, 2).astype(jnp.uint32) ^ keys

    x = np.abs(X)
    assert len(kernels_of(function, x)) <= 2
    for got, expected in zip(jax.jit(function)(x), on_xla(function, x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def solves_with_updated_matrix(a, x):
    return lax.fori_loop(0, 4, lambda _, x: jnp.linalg.solve(a.at[0, 1].set(2.0), x), x)


def sorts_under_cond(a, x):
    return lax.fori_loop(0, 4, lambda i, x: lax.cond(i > 0, lambda: jnp.sort(a, 1) @ x, lambda: x), x)


def passes_matrix_through_inner_loop(a, x):
    def outer(i, state):
        a, x = lax.fori_loop(0, i, lambda _, s: (jnp.where(s[1][0] > 0, s[0], s[0]), jnp.sin(s[1])), state)
        return a, lax.fori_loop(0, 3, lambda _, b: jnp.tanh(b), a) @ x

    return lax.fori_loop(0, 3, outer, (a, x))[1]


@pytest.mark.parametrize(
    "function", [solves_with_updated_matrix, sorts_under_cond, passes_matrix_through_inner_loop]
)
def test_hoisted_invariants(function):
    wanted = on_xla(function, TABLE, X)
    np.testing.assert_allclose(jax.jit(function)(TABLE, X), wanted, atol=1e-5 * np.abs(wanted).max())


BAND = np.triu(np.tril(RNG.standard_normal((131, 600)), 340), 300).astype(np.float32)
BAND[40:60] = 0
BANDED = {
    "rows": (lambda x: BAND @ x, (600, 37)),
    "columns": (lambda x: jnp.tanh(x @ BAND.T), (37, 600)),
    "runs": (lambda x: jnp.einsum("mab,anb->mn", BAND.reshape(131, 30, 20), x), (30, 37, 20)),
    "batches": (lambda x: jax.image.resize(x, (2, 90, 70, 40), "linear"), (2, 40, 50, 40)),
}


@runs_once
@pytest.mark.parametrize("name", BANDED)
def test_banded_matmuls_skip_zeros_but_not_nans(name):
    function, shape = BANDED[name]
    x = np.random.default_rng(1).standard_normal(shape).astype(np.float32)
    assert any("banded_matmul" in kernel for kernel in kernels_of(function, x))
    for last in (1, np.inf):
        x.flat[-1] = last
        np.testing.assert_allclose(jax.jit(function)(x), on_xla(function, x), atol=1e-4)
