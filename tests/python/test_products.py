"""Matrix products and convolutions against NumPy, at sizes below, at and above each tile and block."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal


def digits(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def exact(formula, *operands):
    return np.einsum(formula, *(np.asarray(x, np.float64) for x in operands), optimize=True)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 70, 33),
        (33, 70, 1),
        (3, 64, 3),
        (5, 40, 15),
        (6, 8, 16),
        (7, 513, 17),
        (101, 1030, 150),
        (300, 96, 530),
        (1, 523, 141),
        (2, 2051, 70),
        (4, 70, 1030),
        (650, 301, 3),
        (11, 263, 300),
        (50, 259, 21),
    ],
)
def test_every_order_of_the_operands(m, k, n):
    a, b, shift = digits(m, k), digits(k, n), digits(n)

    def products(a, a_turned, b, b_turned):
        return [a @ b + shift, a_turned.T @ b, a @ b_turned.T, (a_turned.T @ b_turned.T).T]

    got = jax.jit(products)(a, a.T.copy(), b, b.T.copy())
    want = exact("mk,kn->mn", a, b)
    for ours, theirs in zip(got, [want + shift, want, want, want.T], strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("bqhd,bkhd->bhqk", (2, 19, 3, 24), (2, 33, 3, 24)),
        ("bhqk,bkhd->bqhd", (2, 3, 19, 33), (2, 33, 3, 24)),
        ("abk,kcd->cadb", (5, 6, 20), (20, 4, 7)),
        ("km,kn->mn", (8192, 9), (8192, 20)),
        ("ikb,kjb->ijb", (7, 9, 16), (9, 8, 16)),
        ("mk,kn->mn", (4, 0), (0, 5)),
        ("bij,bjk->bik", (301, 4, 3), (301, 3, 5)),
        ("bk,bnk->bn", (2, 1061), (2, 35, 1061)),
        ("amk,ank->mn", (6, 2, 512), (6, 17, 512)),
        ("mk,bkn->bmn", (7, 20), (3, 20, 100)),
    ],
)
def test_batches_and_long_sums(formula, left, right):
    a, b = digits(*left), digits(*right)
    assert_array_equal(jax.jit(lambda a, b: jnp.einsum(formula, a, b))(a, b), exact(formula, a, b))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (np.int8, np.int32),
        (jnp.bfloat16, np.float32),
        (np.float16, np.float16),
        (np.float64, np.float64),
        (bool, bool),
    ],
)
def test_element_types(dtype, result):
    a, b = digits(13, 259, dtype=dtype), digits(259, 131, dtype=dtype)

    def products(a, b, b_turned):
        pairs = [(a, b), (a, b_turned.T), (a[:1], b), (a[:1], b_turned.T)]
        return [jnp.dot(*pair, preferred_element_type=result) for pair in pairs]

    with jax.enable_x64(dtype == np.float64):
        got = jax.jit(products)(a, b, b.T.copy())
    for ours in got:
        assert ours.dtype == result
        assert_array_equal(ours, exact("mk,kn->mn", a, b).astype(result)[: len(ours)])


@pytest.mark.parametrize("rows", [1, 20])
def test_complex_products(rows):
    a, b = (np.complex64(digits(*shape) + 1j * digits(*shape, seed=1)) for shape in [(rows, 261), (261, 130)])
    for ours in jax.jit(lambda a, b, b_turned: [a @ b, a @ b_turned.T])(a, b, b.T.copy()):
        assert_array_equal(ours, a.astype(complex) @ b)


def test_a_transposed_weight_in_a_loop():
    weight, x = digits(40, 40), digits(24, 40)

    def steps(xp, loop, weight, x):
        turned = weight.T
        return loop(0, 3, lambda _, x: xp.clip(x @ turned + x @ weight, -9, 9), x)

    def plain_loop(first, end, step, x):
        return functools.reduce(lambda x, i: step(i, x), range(first, end), x)

    got = jax.jit(functools.partial(steps, jnp, lax.fori_loop))(weight, x)
    assert_array_equal(got, steps(np, plain_loop, weight, x))


def convolve_directly(x, w, strides, padding, spread, dilation):
    """In the layouts NC... and OI..., one tap at a time."""
    wide = np.zeros(
        (*x.shape[:2], *((size - 1) * gap + 1 for size, gap in zip(x.shape[2:], spread, strict=True)))
    )
    wide[:, :, *(slice(None, None, gap) for gap in spread)] = x
    wide = np.pad(wide, [(0, 0), (0, 0), *np.maximum(padding, 0)])
    wide = wide[:, :, *(slice(max(-low, 0), min(high, 0) or None) for low, high in padding)]
    reach = [(size - 1) * gap + 1 for size, gap in zip(w.shape[2:], dilation, strict=True)]
    windows = sliding_window_view(wide, reach, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilation))]
    return sum(exact("nc...,oc->no...", windows[..., *tap], w[..., *tap]) for tap in np.ndindex(w.shape[2:]))


@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "strides", "padding", "spread", "dilation"),
    [
        ((2, 17, 9, 11), (18, 17, 3, 2), (1, 2), [(1, 1), (0, 1)], (1, 1), (2, 1)),
        ((2, 16, 7, 6), (16, 16, 3, 3), (1, 1), [(2, 1), (1, 2)], (2, 2), (1, 1)),
        ((2, 32, 7, 6), (3, 32, 4, 7), (1, 1), [(2, 2), (-1, 9)], (2, 3), (1, 1)),
        ((3, 20, 9, 8), (17, 20, 1, 2), (1, 1), [(0, 1), (3, -2)], (2, 3), (1, 1)),
        ((2, 9, 8, 9), (9, 9, 3, 3), (2, 1), [(1, 1), (2, 2)], (2, 2), (1, 1)),
        ((16, 3, 13, 14), (17, 3, 11, 12), (1, 1), [(0, 0), (0, 0)], (1, 1), (1, 1)),
        ((3, 16, 70), (20, 16, 5), (1,), [(4, 0)], (4,), (1,)),
    ],
)
def test_spread_and_dilated_convolutions(
    is_channels_last, x_shape, w_shape, strides, padding, spread, dilation
):
    x, w = digits(*x_shape), digits(*w_shape)
    want = convolve_directly(x, w, strides, padding, spread, dilation)
    numbers = None
    if is_channels_last:
        spatial = "HW"[: len(strides)]
        numbers = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
        x, w, want = np.moveaxis(x, 1, -1), np.moveaxis(w, (0, 1), (-1, -2)), np.moveaxis(want, 1, -1)
    convolve = jax.jit(
        lambda x, w: lax.conv_general_dilated(x, w, strides, padding, spread, dilation, numbers)
    )
    assert_array_equal(convolve(x, w), want)


@pytest.mark.parametrize(
    ("layout", "groups", "stride", "features"),
    [("NHWC", 1, 1, 16), ("NHWC", 1, 2, 3), ("NHWC", 8, 1, 1), ("NCHW", 1, 1, 8), ("NCHW", 2, 2, 5)],
)
def test_convolution_and_its_gradients(layout, groups, stride, features):
    x, w = digits(3, 9, 16, groups * features), digits(3, 2, features, groups * 6)
    order = ["NHWC".index(axis) for axis in layout]

    def convolve(x, w):
        numbers = (layout, "HWIO", layout)
        y = lax.conv_general_dilated(x, w, (stride, 1), [(1, 1), (0, 1)], None, None, numbers, groups)
        return y.transpose(np.argsort(order))

    def reference(x, w):
        windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)]), (3, 2), (1, 2))[
            :, ::stride
        ]
        windows = windows.reshape(*windows.shape[:3], groups, features, 3, 2)
        y = exact("nhwgipq,pqigo->nhwgo", windows, w.reshape(3, 2, features, groups, 6))
        return y.reshape(*y.shape[:3], -1)

    def with_gradients(x, w, weights):
        y, pull_back = jax.vjp(convolve, x, w)
        return y, *pull_back(weights)

    want = reference(x, w)
    weights = digits(*want.shape, seed=1)
    y, dx, dw = map(np.asarray, jax.jit(with_gradients)(x.transpose(order).copy(), w, weights))
    assert_array_equal(y, want)
    # The function is linear in each argument, so a gradient along any direction is its value there.
    for seed in range(2, 5):
        u, v = digits(*x.shape, seed=seed), digits(*w.shape, seed=seed)
        assert np.sum(dx * u.transpose(order), dtype=np.float64) == np.sum(reference(u, w) * weights)
        assert np.sum(dw * v, dtype=np.float64) == np.sum(reference(x, v) * weights)
