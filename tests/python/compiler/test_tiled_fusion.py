"""Tiled fusion, which runs several stages on a block of rows: its answers, and the kernels and memory saved.

TILED_FUSION_SEEDS=first:last runs other random programs, or more.
"""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.gpu_schedule

ON_OPENCL = os.environ.get("TRIVET_DEVICES", "cpu").startswith("opencl")
SEEDS = range(*map(int, os.environ.get("TILED_FUSION_SEEDS", "0:4" if ON_OPENCL else "0:25").split(":")))


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_matches_xla(function, *arguments, tolerance=2e-5):
    got = jax.tree.leaves(jax.jit(function)(*arguments))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.leaves(jax.jit(function)(*arguments))
    for ours, theirs in zip(got, expected, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def temporaries(plan):
    return int(re.search(r"temporaries (\d+)", plan[0]).group(1))


def launches(plan):
    return len(plan[1].strip().splitlines())


def layer_norm(x, scale):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale


def pull_back(function):
    return lambda x, scale: jax.vjp(lambda x: function(x, scale), x)[1](jnp.cos(x))[0]


ROW_FUNCTIONS = {
    "softmax": lambda x, scale: jax.nn.softmax(x * scale),
    "log_softmax": lambda x, scale: jax.nn.log_softmax(x + scale),
    "layer_norm": layer_norm,
    "layer_norm_gradient": pull_back(layer_norm),
    "softmax_gradient": pull_back(lambda x, scale: jax.nn.softmax(x * scale)),
    "running_sum": lambda x, scale: jnp.exp(jnp.cumsum(x * scale, -1) / 50).mean(-1),
}


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
@pytest.mark.parametrize("shape", [(3, 37, 777), (4000, 10)])
def test_work_along_rows_is_one_kernel(name, shape, plan_of):
    arguments = floats(*shape), floats(shape[-1])
    assert_matches_xla(ROW_FUNCTIONS[name], *arguments)
    if name != "running_sum" or shape[-1] == 10:
        assert launches(plan_of(ROW_FUNCTIONS[name], *arguments)) == 1


def test_rows_that_outgrow_scratch():
    assert_matches_xla(jax.nn.softmax, floats(64, 9001))


def test_a_tiled_fusion_reads_a_donated_array_before_it_overwrites_it():
    def step(x):
        doubled = jnp.exp(x) / jnp.exp(x).sum(1, keepdims=True)
        return doubled, (x[:, ::-1] * doubled - doubled.max(1, keepdims=True)).min(1)

    x = floats(256, 200)
    got = jax.jit(step, donate_argnums=0)(jnp.array(x))
    with jax.default_device(jax.devices("cpu")[0]):
        for ours, theirs in zip(got, step(x), strict=True):
            assert_allclose(ours, theirs, atol=1e-6)


def random_row_program(seed):
    """Mostly ops within rows, and a few across them, on integers so that any order gives one answer."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 3, 8]), rng.choice([16, 35, 96]), rng.choice([3, 50, 128, 333])
    shape = shape[0], shape[1] * (1 + 20_000 // np.prod(shape)), shape[2]

    def attend(a, b):
        keys = jnp.tile(b[:, :16], (1, 21, 1))
        scores = a @ keys.mT
        return (scores - scores.max(2, keepdims=True)) // 3 @ keys

    ops = [
        attend,
        lambda a, b: a - b.max(2, keepdims=True),
        lambda a, b: a * b.sum(2, keepdims=True),
        lambda a, b: a + (a * b).sum((1, 2), keepdims=True),
        lambda a, b: a ^ b.argmin(2)[..., None],
        lambda a, b: a + b.sum(rng.integers(2), keepdims=True),
        lambda a, b: lax.cumsum(a + b, 2, reverse=bool(rng.integers(2))),
        lambda a, b: a // 7 + b % 5,
        lambda a, b: a + jnp.roll(b // 3, 1, rng.integers(3)),
        lambda a, b: a + jnp.flip(b // 3, rng.integers(3)),
        lambda a, b: a + jnp.pad(b[..., 1:] // 5, [(0, 0), (0, 0), (1, 0)]),
        lambda a, b: a + (b // 3).swapaxes(1, 2).reshape(b.shape),
        lambda a, b: jnp.where((a > b).any(2, keepdims=True), a, b // 9),
        lambda a, b: a + jnp.take_along_axis(b // 3, a % a.shape[2], 2),
        lambda a, b: a.at[0, 1].set(b[0, 0]),
    ]

    def program(*values):
        nonlocal rng
        rng = np.random.default_rng([seed, 1])
        values = list(values)
        for _ in range(rng.integers(3, 10)):
            operands = values[-1], values[rng.integers(len(values))]
            values.append(ops[rng.integers(len(ops))](*operands[:: rng.choice([1, -1])]))
        return values[-1], values[rng.integers(len(values))]

    return program, rng.integers(-99, 99, (2, *shape), np.int32)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_row_programs(seed):
    program, data = random_row_program(seed)
    got = jax.jit(program, donate_argnums=seed % 2)(*jnp.array(data))
    with jax.default_device(jax.devices("cpu")[0]):
        for ours, theirs in zip(got, jax.jit(program)(*data), strict=True):
            assert_array_equal(ours, theirs)


def shares(scores):
    """In place of a softmax, which would make one op of the whole attention."""
    squares = (scores - lax.stop_gradient(scores.min(-1, keepdims=True))) ** 2 + 1
    return squares / squares.sum(-1, keepdims=True)


def by_hand(q, k, v):
    bias = jnp.arange(k.shape[1]) / k.shape[1]
    scores = jnp.where(k[0, :, 0, 0] > -1, jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4 + bias, 0)
    return jnp.einsum("bhqk,bkhd->bqhd", shares(scores), v)


def causal(q, k, v):
    def attend(q):
        scores = jnp.where(jnp.tri(q.shape[1], dtype=bool), jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4, 0)
        return jnp.einsum("bhqk,bkhd->bqhd", shares(scores), v)

    return jax.vmap(attend, 3, 3)(q.reshape(*k.shape[:3], -1, q.shape[3])).reshape(q.shape)


def gradient_of(attention):
    return lambda q, k, v: jax.vjp(jax.checkpoint(attention), q, k, v)[1](jnp.cos(q))


@pytest.mark.parametrize(
    ("function", "queries", "keys"),
    [
        (by_hand, (2, 330, 3, 17), (2, 301, 3, 17)),
        (causal, (1, 512, 4, 16), (1, 512, 2, 16)),
        (gradient_of(causal), (4, 130, 4, 16), (4, 130, 4, 16)),
    ],
)
def test_attention(function, queries, keys):
    assert_matches_xla(function, floats(*queries), floats(*keys) / 2, floats(*keys)[:, ::-1])


def test_attention_in_stages(plan_of):
    arguments = floats(3, 1, 2897, 2, 4)  # a prime length, which no block of rows divides
    assert "next_block" in plan_of(causal, *arguments)[1]
    assert_matches_xla(causal, *arguments)


@pytest.mark.parametrize("function", [by_hand, causal, gradient_of(causal)])
def test_attention_never_holds_all_scores(function, plan_of):
    q = jax.ShapeDtypeStruct((2, 4096, 8, 64), np.float32)
    assert temporaries(plan_of(function, q, q, q)) < 2 * 8 * 4096 * 4096 * 4 / 2


def test_grouped_attention_never_holds_all_scores(plan_of):
    q, k = (jax.ShapeDtypeStruct((2, 4096, heads, 64), np.float32) for heads in (8, 2))
    assert temporaries(plan_of(causal, q, k, k)) < 2 * 8 * 4096 * 4096 * 4 / 2


@pytest.mark.parametrize("order", [(2, 0, 1, 3, 4), (3, 2, 1, 0, 4), (1, 0, 4, 2, 3)])
def test_work_between_transposes(order):
    def use(x, y):
        transposed, other = (x * 3).transpose(order), (x ^ y).transpose(order)
        shifted = transposed - transposed.max(-1, keepdims=True) + other
        back = (shifted * y.transpose(order)[:1]).transpose(np.argsort(order))
        return back, shifted.sum(-1)[:, :2], (shifted + y.reshape(shifted.shape)).sum(0)

    x, y = np.random.default_rng(0).integers(-99, 99, (2, 6, 1, 6, 29, 131), np.int32)
    for ours, theirs in zip(jax.jit(use)(x, y), use(x, y), strict=True):
        assert_array_equal(ours, theirs)


def test_independent_kernels_share_a_launch(plan_of):
    def step(a, b, c):
        return b * 2, c @ c.T, a + 1

    a, b, c = arguments = floats(30, 31), -floats(30, 31), floats(32, 40)
    got = jax.jit(step, donate_argnums=(0, 1))(*map(jnp.array, arguments))
    for ours, theirs in zip(got, step(a, b, c), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)
    if os.environ.get("TRIVET_OPENCL_SCHEDULE") == "gpu":
        assert launches(plan_of(step, *arguments)) <= 2  # on PoCL the matmul keeps a launch of its own


def test_a_checkpoint_saves_memory(plan_of):
    def layer(x, weights):
        return x + jnp.tanh(jnp.tanh(x @ weights) * 3) @ weights.T

    def gradient(layer):
        def loss(all_weights, x):
            for weights in all_weights:
                x = layer(x, weights)
            return (x * x).sum()

        return jax.grad(loss)

    arguments = list(floats(8, 16, 256) / 30), floats(300, 16)
    assert_matches_xla(gradient(jax.checkpoint(layer)), *arguments, tolerance=1e-4)
    kept, saved = (temporaries(plan_of(gradient(f), *arguments)) for f in (layer, jax.checkpoint(layer)))
    assert saved < kept / 3


def test_a_barrier_passes_everything_on():
    values = floats(5, 3), np.int32(4), floats(0, 2), floats(6) * 1j, floats(2) > 0
    got = jax.jit(lambda *values: lax.optimization_barrier(values))(*values)
    for ours, theirs in zip(got, values, strict=True):
        assert_array_equal(ours, theirs)
