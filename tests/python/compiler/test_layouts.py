"""Networks with their channels first, which the compiler stores with channels last, against XLA:CPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from numeric_cases import digits
from numpy.testing import assert_array_equal

pytestmark = runs_once

CHANNELS = 16


def depthwise(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=CHANNELS)


def pool(x):
    padding = [(0, 0), (0, 0), (1, 0), (0, 1)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 1, 2), padding)


def group_maxima(x, _):
    groups = x.reshape(len(x), 4, -1, *x.shape[2:])
    return (groups - lax.stop_gradient(groups.max((2, 3, 4), keepdims=True))).reshape(x.shape)


def windows(x, _):
    start = (x[0, 0, 0, 0] > 0).astype(int)
    part = lax.dynamic_slice(x, (0, 0, start, 2 * start), (2, CHANNELS, 9, 13))
    return lax.dynamic_update_slice(x, -part, (0, 0, 3 * start, start))


def channel_matmul(x, w):
    return (x.transpose(0, 2, 3, 1) @ jnp.tile(w[:, 0, 0, :2], 8)).transpose(0, 3, 1, 2)


# What may stand between two convolutions, with no transposes in memory.
LINKS = {
    "bias": lambda x, w: jax.nn.relu(x + w[:, :, :1, 0]) * jnp.arange(x.shape[3]),
    "pool": lambda x, _: pool(x),
    "views": lambda x, _: jnp.concatenate(
        [jnp.pad(x[:, :, 1::2, ::-1], [(0, 0)] * 2 + [(1, 2), (0, 0)]), x], 2
    ),
    "windows": windows,
    "groups": group_maxima,
    "resize": lambda x, _: jax.image.resize(x, (2, CHANNELS, 22, 9), "nearest"),
    "block_sums": lambda x, _: abs(x.reshape(2, CHANNELS, 15, 8, 2).sum(4)).repeat(2, 2),
    "argmax": lambda x, _: x + x.argmax(1, keepdims=True) + x.sum(2, keepdims=True),
    "matmul": channel_matmul,
    "mapped": lambda x, w: jax.vmap(lambda image: jax.nn.relu(depthwise(image[None], w)[0]))(x),
    "scan": lambda x, w: lax.scan(lambda x, _: (jnp.sign(x) + depthwise(x, w), None), x, length=2)[0],
    "cond": lambda x, w: lax.cond(w[0, 0, 0, 0] > 0, lambda: -x, lambda: depthwise(x, w)),
    "checkpoint": jax.checkpoint(lambda x, w: jax.nn.relu(depthwise(jax.nn.relu(x), w))),
}
# And what needs some.
BORDERS = {
    "shuffle": lambda x, _: x.reshape(2, 4, 4, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape),
    "own_transpose": lambda x, _: x + x.swapaxes(1, 3),
    "flattened": lambda x, _: jnp.roll(x.reshape(2, -1), 5, 1).reshape(x.shape),
    "sort": lambda x, _: x + lax.stop_gradient(jnp.sort(x, 2)),
}
OPERANDS = (
    digits(2, CHANNELS, 15, 16),
    digits(CHANNELS, CHANNELS, 3, 3) % 2,
    digits(CHANNELS, 1, 3, 3) % 3 - 1,
)


def network(between):
    def apply(x, dense, w):
        y = between(lax.conv(x, dense, (1, 1), "SAME"), w)
        return depthwise(y, w).sum((2, 3))

    return apply


@pytest.mark.parametrize("name", [*LINKS, *BORDERS])
def test_values_and_gradients(name):
    def with_gradients(*operands):
        y, pull_back = jax.vjp(network((LINKS | BORDERS)[name]), *operands)
        return y, *pull_back(digits(*y.shape) % 2)

    unoptimized = jax.jit(with_gradients, compiler_options={"xla_backend_optimization_level": 0})
    want = unoptimized(*jax.device_put(OPERANDS, jax.devices("cpu")[0]))
    for got, wanted in zip(jax.jit(with_gradients)(*OPERANDS), want, strict=True):
        assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", LINKS)
def test_only_the_arguments_are_copied(trivet, name):
    text = jax.jit(network(LINKS[name])).lower(*OPERANDS).as_text()
    lines = trivet("opt", "-", "--passes", "inline,assign-layouts", stdin=text).stdout.splitlines()
    copies = [line for line in lines if "trivet.copy" in line and not re.search("x[13]x", line)]
    assert len(copies) == 1
    assert "tensor<2x15x16x16xf32>" in copies[0]


def test_a_lone_blur_of_long_rows_is_not_transposed():
    image, kernel = digits(1, CHANNELS, 64, 128), digits(CHANNELS, 1, 5, 5)
    blur = jax.jit(depthwise).lower(image, kernel).compile()
    assert blur.memory_analysis().temp_size_in_bytes < 1.5 * image.nbytes


@pytest.mark.parametrize("group", [4, 10])
@pytest.mark.parametrize("repeats", [False, True])
def test_statistics_of_short_groups_are_taken_and_applied_by_whole_rows(trivet, group, repeats):
    x = digits(2, 23, 25, 8 * group)

    def centred(x, numpy=jnp):
        groups = x.reshape(*x.shape[:3], 8, group)
        statistics = groups.sum((1, 2, 4), keepdims=True) + groups.max((1, 2, 4), keepdims=True)
        if repeats:
            return x - numpy.repeat(statistics[..., 0], group, 3)
        return (groups - statistics).reshape(x.shape)

    assert_array_equal(jax.jit(centred)(x), centred(x, np))
    text = jax.jit(centred).lower(x).as_text()
    core = trivet("opt", "-", "--passes", "inline,expand-to-core", stdin=text).stdout
    assert core.count(f"tensor<2x8x{group}xf32> = stablehlo.reduce ") == 2
    assert re.search(rf"tensor<2x1x1x({8 * group}|8x{group})xf32> = trivet.copy", core)


def test_a_sum_of_short_groups_takes_its_initial_value_once():
    x = digits(1200, 8, 4)
    assert_array_equal(jax.jit(lambda x: lax.reduce(x, 5.0, lax.add, (0, 2)))(x), x.sum((0, 2)) + 5)


def test_a_one_hot_mask_over_short_runs_is_still_an_update(trivet):
    def write(cache, place):
        return jnp.where((jnp.arange(256) == place)[:, None], 1.0, cache)

    text = jax.jit(write, donate_argnums=0).lower(digits(64, 256, 8), 3).as_text()
    passes = "inline,expand-to-core,simplify,hoist-updates"
    assert "256x8xf32> = stablehlo.select" not in trivet("opt", "-", "--passes", passes, stdin=text).stdout
