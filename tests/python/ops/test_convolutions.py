"""Convolutions against NumPy, in each of the ways that they are arranged."""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from jax import lax
from numeric_cases import compute, digits, exact
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal


def convolve_directly(x, w, strides, padding, lhs_dilation, dilation):
    """In the layouts NC... and OI..., one tap at a time."""
    wide = np.zeros(
        (*x.shape[:2], *((size - 1) * gap + 1 for size, gap in zip(x.shape[2:], lhs_dilation, strict=True)))
    )
    wide[:, :, *(slice(None, None, gap) for gap in lhs_dilation)] = x
    wide = np.pad(wide, [(0, 0), (0, 0), *np.maximum(padding, 0)])
    wide = wide[:, :, *(slice(max(-low, 0), min(high, 0) or None) for low, high in padding)]
    reach = [(size - 1) * gap + 1 for size, gap in zip(w.shape[2:], dilation, strict=True)]
    windows = sliding_window_view(wide, reach, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilation))]
    return sum(exact("nc...,oc->no...", windows[..., *tap], w[..., *tap]) for tap in np.ndindex(w.shape[2:]))


@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "strides", "padding", "lhs_dilation", "dilation"),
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
def test_lhs_and_rhs_dilated_convolutions(
    is_channels_last, x_shape, w_shape, strides, padding, lhs_dilation, dilation
):
    x, w = digits(*x_shape), digits(*w_shape)
    want = convolve_directly(x, w, strides, padding, lhs_dilation, dilation)
    numbers = None
    if is_channels_last:
        spatial = "HW"[: len(strides)]
        numbers = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
        x, w, want = np.moveaxis(x, 1, -1), np.moveaxis(w, (0, 1), (-1, -2)), np.moveaxis(want, 1, -1)
    convolve = jax.jit(
        lambda x, w: lax.conv_general_dilated(x, w, strides, padding, lhs_dilation, dilation, numbers)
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


@runs_once
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "stride"),
    [
        ((1, 40, 7, 7), (104, 40, 3, 3), 1),
        ((2, 40, 7, 5), (104, 40, 3, 3), 2),
        ((1, 17, 21), (400, 17, 5), 1),
    ],
)
def test_few_windows_are_copied_instead_of_a_kernel_with_its_outputs_first(trivet, x_shape, w_shape, stride):
    x, w, last = digits(*x_shape), digits(*w_shape), digits(16, w_shape[0], *[3] * (len(x_shape) - 2))
    ones = (1,) * (x.ndim - 2)
    padding = [(1, 1)] * len(ones)

    def first_layer(x, w):
        return lax.conv_general_dilated(x, w, [stride] * len(ones), padding)

    want = convolve_directly(x, w, [stride] * len(ones), padding, ones, ones)
    assert_array_equal(compute(first_layer, x, w), want)
    # The second layer wants the first one's channels last.
    both = jax.jit(lambda x, w, last: same_size(first_layer(x, w) % 3, last))
    assert_array_equal(both(x, w, last), same_size_directly(want % 3, last))
    text = both.lower(x, w, last).as_text()
    core = trivet("opt", "-", "--passes", "inline,assign-layouts,expand-to-core", stdin=text).stdout
    copied = [
        np.prod(list(map(int, dims.split("x")))) for dims in re.findall(r"<(\S+)xf32> = trivet.copy", core)
    ]
    assert want.size // len(w) * w[0].size in copied
    assert w.size not in copied


@runs_once
@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_last_layer_with_few_outputs(outputs):
    x, first, w = digits(2, 16, 13, 15), digits(40, 16, 3, 3) % 2, digits(outputs, 40, 3, 3)
    weights = digits(2, outputs, 13, 15)
    hidden = same_size_directly(x, first)
    y, dw = compute(
        lambda x, first, *rest: with_kernel_gradient(same_size(x, first), *rest), x, first, w, weights
    )
    assert_array_equal(y, same_size_directly(hidden, w))
    assert_array_equal(dw, same_size_directly(hidden.swapaxes(0, 1), weights.swapaxes(0, 1)).swapaxes(0, 1))


def windows_of(x, sizes, strides, padding, filler):
    windows = sliding_window_view(np.pad(x, padding, constant_values=filler), sizes)
    return windows[*(slice(None, None, step) for step in strides)].reshape(-1, np.prod(sizes))


LARGE_WINDOWS = [
    ((2, 20, 19, 8), (1, 7, 5, 1), (1, 1, 1, 1), [(0, 0), (3, 3), (4, 1), (0, 0)]),
    ((3, 61, 70), (1, 13, 11), (1, 2, 3), [(0, 0), (0, 5), (12, 0)]),
    ((17, 18, 19), (5, 6, 7), (1, 1, 1), [(2, 2), (3, 2), (3, 3)]),
]


@pytest.mark.gpu_schedule
@pytest.mark.parametrize(
    ("shape", "sizes", "strides", "padding"),
    [
        LARGE_WINDOWS[0],
        *(pytest.param(*case, marks=runs_once) for case in LARGE_WINDOWS[1:]),
        ((2, 1 << 15), (1, 1 << 15), (1, 1), [(0, 0), (0, 0)]),  # reduced in parts
    ],
)
def test_large_max_pool_and_its_gradient(shape, sizes, strides, padding):
    """The gradient goes to the first of the greatest elements after the last NaN, or else to that NaN."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random(shape) < 0.004, np.nan, rng.integers(-60, 0, shape)).astype(np.float32)

    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding)

    weights = digits(*jax.eval_shape(pool, x).shape)
    y, dx = compute(lambda x, weights: (pool(x), *jax.vjp(pool, x)[1](weights)), x, weights)
    windows = windows_of(x, sizes, strides, padding, -np.inf)
    assert_array_equal(y.ravel(), windows.max(1))
    places = windows_of(np.arange(x.size).reshape(shape), sizes, strides, padding, x.size)
    precedes_nan = np.logical_or.accumulate(np.isnan(windows)[:, ::-1], 1)[:, ::-1]
    ranks = np.where(precedes_nan, np.arange(windows.shape[1]) - 1e6, windows)
    chosen = places[np.arange(len(places)), np.where(places == x.size, -np.inf, ranks).argmax(1)]
    assert_array_equal(dx.ravel(), np.bincount(chosen, weights.ravel(), x.size + 1)[:-1])


@runs_once
@pytest.mark.parametrize(("shape", "sizes", "strides", "padding"), LARGE_WINDOWS)
@pytest.mark.parametrize("dtype", [np.int32, jnp.bfloat16])
def test_large_windows_are_summed_along_one_axis_at_a_time(trivet, shape, sizes, strides, padding, dtype):
    x = digits(*shape, dtype=dtype)
    pool = jax.jit(lambda x: lax.reduce_window(x, dtype(0), lax.add, sizes, strides, padding))
    want = windows_of(x.astype(np.float64), sizes, strides, padding, 0).sum(1)
    assert_array_equal(np.ravel(pool(x)), want.astype(dtype))
    passes = "inline,widen-accumulators,expand-to-core"
    core = trivet("opt", "-", "--passes", passes, stdin=pool.lower(x).as_text()).stdout
    assert core.count("stablehlo.reduce ") == sum(size > 1 for size in sizes)


def same_size(x, w, precision=None):
    return lax.conv_general_dilated(x, w, (1,) * (x.ndim - 2), "SAME", precision=precision)


def same_size_directly(x, w):
    ones = (1,) * (x.ndim - 2)
    return convolve_directly(x, w, ones, [(1, 1)] * len(ones), ones, ones)


def with_kernel_gradient(x, w, weights):
    y, pull_back = jax.vjp(lambda w: same_size(x, w), w)
    return y, pull_back(weights)[0]


@pytest.fixture
def by_winograd(trivet, tmp_path):
    """by_winograd(function, *arguments) runs it with the option on, and gives the list of its results."""

    def call(function, *arguments):
        with jax.enable_x64(True):
            lowered = jax.jit(function).lower(*arguments)
        inputs = [tmp_path / f"in{i}.npy" for i in range(len(arguments))]
        for path, argument in zip(inputs, arguments, strict=True):
            np.save(path, argument)
        outputs = [tmp_path / f"out{i}.npy" for i in range(len(jax.tree.leaves(lowered.out_info)))]
        flags = [word for path in outputs for word in ("-o", path)]
        trivet("run", "-", *inputs, *flags, stdin=lowered.as_text(), TRIVET_WINOGRAD="yes")
        return [np.load(path) for path in outputs]

    return call


def check_both_methods(by_winograd, x, w, weights):
    for method in compute, by_winograd:
        y, dw = method(with_kernel_gradient, x, w, weights)
        with np.errstate(invalid="ignore"):
            assert_array_equal(y, same_size_directly(x, w))
            assert_array_equal(
                dw, same_size_directly(x.swapaxes(0, 1), weights.swapaxes(0, 1)).swapaxes(0, 1)
            )


@pytest.mark.parametrize(
    ("x_shape", "outputs", "dtype"),
    [
        ((2, 16, 12, 12), 16, np.float32),
        ((3, 21, 27, 25), 35, np.float32),
        ((1, 70, 16, 17), 128, np.float32),
        ((2, 17, 11, 12), 19, np.float64),
        ((2, 16, 3, 8, 7), 24, np.float32),
    ],
)
def test_three_by_three(by_winograd, x_shape, outputs, dtype):
    x, w = digits(*x_shape, dtype=dtype), digits(outputs, x_shape[1], *[3] * (len(x_shape) - 2), dtype=dtype)
    check_both_methods(by_winograd, x, w, digits(x_shape[0], outputs, *x_shape[2:], dtype=dtype))


@pytest.mark.skipif(
    os.environ.get("TRIVET_DEVICES", "cpu") != "cpu", reason="other devices may lack the scratch"
)
def test_winograd_is_used_only_on_request(plan_of, monkeypatch):
    x, w = digits(2, 16, 12, 12), digits(16, 16, 3, 3)
    assert "winograd" not in plan_of(with_kernel_gradient, x, w, x)[1]
    monkeypatch.setenv("TRIVET_WINOGRAD", "yes")
    steps = plan_of(with_kernel_gradient, x, w, x)[1]
    assert "winograd:" in steps
    assert "winograd_gradient:" in steps
    assert "winograd" not in plan_of(lambda x, w: same_size(x, w, "highest"), x, w)[1]


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_infinities_and_nans_stay_where_they_belong(by_winograd, special):
    x, w, weights = digits(3, 21, 27, 25), digits(35, 21, 3, 3), digits(3, 35, 27, 25)
    x[0, 3, 5, 6] = x[2, 20, 26, 24] = w[7, 1, 2, 0] = weights[1, 34, 9, 9] = special
    check_both_methods(by_winograd, x, w, weights)


def test_winograd_rounds_as_stated(by_winograd):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(2, 32, 12, 12), (16, 32, 3, 3)])
    want = same_size_directly(x, w)
    assert (
        np.abs(by_winograd(same_size, x, w)[0] - want).max()
        < 8 * np.finfo(np.float32).eps * np.abs(want).max()
    )


def test_weights_of_zero_hide_their_elements():
    x = np.random.default_rng(0).lognormal(0, 9, (2, 32, 12, 12)).astype(np.float32)
    w = np.zeros((16, 32, 3, 3), np.float32)
    w[range(16), range(16), 1, 1] = 1
    assert_array_equal(jax.jit(same_size)(x, w), x[:, :16])


def test_small_integers():
    x, w = digits(2, 18, 7, 6, dtype=np.int8), digits(17, 18, 3, 3, dtype=np.int8)
    convolve = jax.jit(lambda x, w: lax.conv(x, w, (1, 1), "SAME", preferred_element_type=np.int32))
    assert_array_equal(convolve(x, w), same_size_directly(x, w))


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, (0, 0)), (4, 2, (1, 2)), (3, 3, (2, 0)), (3, 2, (1, 1))]
)
def test_gradient_of_sum_pooling(size, stride, padding):
    x = digits(3, 11)
    y, pull_back = jax.vjp(
        lambda x: lax.reduce_window(x, 0.0, lax.add, (1, size), (1, stride), [(0, 0), padding]), x
    )
    weights = digits(*y.shape)
    want = np.zeros((3, 11 + sum(padding)))
    for place in range(y.shape[1]):
        want[:, place * stride : place * stride + size] += weights[:, place, None]
    assert_array_equal(jax.jit(pull_back)(weights)[0], want[:, padding[0] :][:, :11])
