"""Elementwise kernels that shuffle vectors, against NumPy: transposes, short last axes and strided reads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu_schedule


def numbered(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def check(function, *arrays):
    with jax.enable_x64(any(array.dtype == np.float64 for array in arrays)):
        got = jax.jit(lambda *arrays: function(jnp, *arrays))(*arrays)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(function(np, *arrays)), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((64, 64), (1, 0), np.float32),
        ((131, 67), (1, 0), np.float32),
        ((5, 65), (1, 0), np.float64),
        ((66, 5), (1, 0), np.float32),
        ((70, 259), (1, 0), np.uint8),
        ((33, 129), (1, 0), np.float16),
        ((3, 19, 2, 21), (0, 3, 2, 1), np.int32),
    ],
)
def test_transposes(shape, order, dtype):
    x = numbered(*shape, dtype=dtype)
    check(lambda _, x, y: x.transpose(order) + y, x, x.transpose(order)[::-1].copy())


@pytest.mark.parametrize(
    "padding", [[(1, 1), (1, 2), (0, 0)], [(0, 2), (70, 90), (0, 0)], [(0, 0), (3, 0), (1, 0)]]
)
def test_padded_transposes(padding):
    check(
        lambda xp, x: xp.pad(x.transpose(1, 2, 0)[:, ::-1], padding, constant_values=7), numbered(19, 3, 67)
    )


def test_several_transposed_inputs_and_results():
    def mix(xp, x, mask):
        transposed = xp.where(mask.T, x[1:].T, x[:-1].T)
        return transposed, transposed > x[:45, :70].sum()

    check(mix, numbered(46, 70), numbered(45, 70) > 50)


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize(("rows", "dtype"), [(131, np.float64), (135, np.uint8), (134, np.float32)])
def test_short_last_axis(size, rows, dtype):
    def rearrange(xp, x, planes):
        stacked = xp.stack([x[:, size - 1 - i] + planes[i] for i in range(size)], -1)
        return stacked, stacked > x[:, :1], xp.repeat(planes, size, 1)

    check(rearrange, numbered(rows, size, dtype=dtype), numbered(size, rows, dtype=dtype))


@pytest.mark.parametrize("step", [2, 3, 4, -1, -2, -3, -4])
def test_strided_reads_to_the_ends_of_an_array(step):
    check(
        lambda _, x: [x[::step] + 1, x[1:][::step] * 2, x[:, None][3:27][::step] - 1], numbered(12 * 31 + 1)
    )


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1501, 5, 5), np.float32), ((701, 7, 7), np.uint8), ((2801, 2, 6), np.float64)]
)
def test_blocks_of_short_axes(shape, dtype):
    x = numbered(*shape, dtype=dtype)
    check(lambda xp, x: xp.pad(x.transpose(0, 2, 1)[:, ::-1], ((1, 2), (1, 0), (0, 2))), x)
    check(lambda xp, x: xp.roll(x, 1, 2) + x[:, :, :1] + x[0, 0], x)
    check(lambda xp, x: xp.repeat(x[::-1, :, ::2], 3, 2), x)


def test_small_state_is_stored_in_pieces():
    def step(xp, state, x):
        return xp.concatenate([state[2:], state[:1] + x, state[1:2] * 3])

    def run(xp, state, inputs):
        if xp is jnp:
            return jax.lax.scan(lambda state, x: (step(xp, state, x), None), state, inputs)[0]
        for x in inputs:
            state = step(xp, state, x)
        return state

    check(run, numbered(7, dtype=np.int32), numbered(40, dtype=np.int32))


def test_stacked_points_are_read_many_times():
    def matches(xp, text, words):
        windows = xp.concatenate([text[:-2, :1], text[1:-1], text[2:]], 1)
        return (windows <= words[:, None]).all(-1), (windows * words[:, None]).max(-1)

    check(matches, numbered(1003, 2, dtype=np.int32), numbered(8, 5, dtype=np.int32))


def test_windows_across_a_padding():
    def crops(xp, images, starts):
        padded = xp.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect")
        if xp is np:
            return np.stack(
                [image[i : i + 8, j : j + 8] for image, (i, j) in zip(padded, starts, strict=True)]
            )
        return jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (*at, 0), (8, 8, 3)))(padded, starts)

    check(crops, numbered(20, 8, 8, 3, dtype=np.uint8), numbered(20, 2, dtype=np.int32) % 5)


@pytest.mark.parametrize(("length", "dtype"), [(256, np.float32), (256, np.uint8), (200, np.float64)])
def test_gathers_at_patterns_of_iotas(length, dtype):
    def gather(xp, x):
        i = xp.arange(length)
        flips = [x[i ^ mask] for mask in (1, 6, 21, 192)]
        return flips, x[(i + 3) ^ 2], x[i - 5], x[255 - i], x[7 * i[:30, None] + i[:20]], x[(2 * i[:99]) ^ 3]

    check(gather, numbered(300, dtype=dtype))
