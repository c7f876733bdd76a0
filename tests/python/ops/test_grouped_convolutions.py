"""Depthwise and grouped convolutions and both their gradients, against NumPy."""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import compute, digits
from numpy.testing import assert_array_equal

only_on_cpu = pytest.mark.skipif(os.environ.get("TRIVET_DEVICES", "cpu") != "cpu", reason="slow to compile")


class Axis(NamedTuple):
    size: int
    taps: int
    padding: tuple[int, int]
    stride: int = 1
    dilation: int = 1
    base_dilation: int = 1

    def sources(self):
        """For each position and tap, the index of the input; -1 for a zero."""
        last = (self.size - 1) * self.base_dilation
        count = (last + sum(self.padding) - (self.taps - 1) * self.dilation) // self.stride + 1
        places = np.arange(count)[:, None] * self.stride + np.arange(self.taps) * self.dilation
        places -= self.padding[0]
        is_element = (places >= 0) & (places <= last) & (places % self.base_dilation == 0)
        return np.where(is_element, places // self.base_dilation, -1)


class Layer(NamedTuple):
    """Channels are last."""

    images: int
    groups: int
    inputs: int
    outputs: int
    axes: list[Axis]

    def operands(self, dtype=np.float32):
        """The input, the kernel and the result's gradient."""
        positions = [len(axis.sources()) for axis in self.axes]
        return (
            digits(self.images, *(axis.size for axis in self.axes), self.groups * self.inputs, dtype=dtype),
            digits(*(axis.taps for axis in self.axes), self.inputs, self.groups * self.outputs, dtype=dtype),
            digits(self.images, *positions, self.groups * self.outputs, dtype=dtype, seed=1),
        )

    def convolve(self, x, w, **options):
        spatial = "DHW"[-len(self.axes) :]
        _, _, padding, strides, dilations, base_dilations = zip(*self.axes, strict=True)
        numbers = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
        return lax.conv_general_dilated(
            x, w, strides, padding, base_dilations, dilations, numbers, self.groups, **options
        )

    def with_gradients(self, x, w, dy):
        y, pull_back = jax.vjp(self.convolve, x, w)
        return y, *pull_back(dy)

    def reference(self, x, w, dy):
        shapes = dy.shape, x.shape, w.shape
        x = np.pad(x, [(0, 0), *[(0, 1)] * len(self.axes), (0, 0)])
        x, w, dy = (a.astype(np.float64).reshape(*a.shape[:-1], self.groups, -1) for a in (x, w, dy))
        y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
        for tap in np.ndindex(shapes[2][:-2]):
            places = np.ix_(*(axis.sources()[:, t] for axis, t in zip(self.axes, tap, strict=True)))
            y += np.einsum("...gi,igo->...go", x[:, *places], w[tap])
            dx[:, *places] += np.einsum("...go,igo->...gi", dy, w[tap])
            rows = (a.reshape(-1, *a.shape[-2:]) for a in (x[:, *places], dy))
            dw[tap] = np.einsum("pgi,pgo->igo", *rows)
        dx = dx[:, *[slice(-1)] * len(self.axes)]
        return [a.reshape(shape) for a, shape in zip((y, dx, dw), shapes, strict=True)]

    def check(self, dtype=np.float32):
        operands = self.operands(dtype)
        for got, want in zip(compute(self.with_gradients, *operands), self.reference(*operands), strict=True):
            assert_array_equal(got, want.astype(dtype))


DEPTHWISE = Layer(2, 43, 1, 1, [Axis(9, 3, (1, 1)), Axis(33, 3, (1, 1))])
LAYERS = {
    "many_channels": Layer(1, 531, 1, 1, [Axis(7, 3, (1, 1)), Axis(7, 3, (1, 1))]),
    "dilated": Layer(2, 16, 1, 1, [Axis(11, 5, (4, 4), dilation=2), Axis(25, 3, (12, 12), dilation=12)]),
    "cropped": Layer(2, 24, 1, 1, [Axis(14, 2, (-2, 5), 3), Axis(47, 7, (-3, -1), 3)]),
    "transposed": Layer(2, 24, 1, 1, [Axis(6, 4, (2, 2), 1, 1, 2), Axis(13, 9, (4, 6), 1, 1, 4)]),
    "long_rows": Layer(2, 16, 1, 1, [Axis(100, 31, (30, 0))]),
    "long_sums": Layer(1, 8, 1, 1, [Axis(20, 17, (8, 8)), Axis(21, 17, (8, 8))]),
    "volume": Layer(2, 16, 1, 1, [Axis(5, 3, (1, 1), 2), Axis(6, 2, (0, 1)), Axis(23, 3, (1, 1))]),
    "multiplier": Layer(2, 21, 1, 2, [Axis(9, 3, (1, 1)), Axis(12, 3, (1, 1))]),
    "odd_groups": Layer(2, 5, 5, 3, [Axis(9, 3, (1, 1)), Axis(12, 2, (1, 0))]),
    "wide_groups": Layer(2, 3, 12, 16, [Axis(9, 3, (1, 1), 2), Axis(12, 3, (1, 1), 2)]),
    "pointwise": Layer(3, 4, 8, 8, [Axis(9, 1, (0, 0)), Axis(12, 1, (0, 0))]),
    "small_image": Layer(3, 72, 1, 1, [Axis(6, 7, (3, 3), 2), Axis(5, 7, (3, 3))]),
    "first_layer": Layer(2, 1, 3, 24, [Axis(21, 7, (3, 3), 2), Axis(43, 7, (3, 3), 2)]),
}


@pytest.mark.gpu_schedule
@pytest.mark.parametrize(
    "layer",
    [
        DEPTHWISE,
        Layer(3, 24, 1, 1, [Axis(18, 3, (0, 1), 2), Axis(25, 3, (1, 1), 2)]),
        Layer(2, 5, 4, 4, [Axis(8, 3, (1, 1)), Axis(7, 3, (1, 1))]),
    ],
)
def test_usual_layers(layer):
    layer.check()


@only_on_cpu
@pytest.mark.parametrize("name", LAYERS)
def test_other_layers(name):
    LAYERS[name].check()


@only_on_cpu
@pytest.mark.parametrize("dtype", [np.float64, jnp.bfloat16])
def test_other_floats(dtype):
    DEPTHWISE.check(dtype)


@only_on_cpu
def test_narrow_first_layer():
    LAYERS["first_layer"].check(jnp.bfloat16)


@only_on_cpu
def test_a_kernel_larger_than_the_image_is_direct(plan_of):
    layer = LAYERS["small_image"]
    assert "direct_convolution" in plan_of(layer.convolve, *layer.operands()[:2])[1]


@only_on_cpu
def test_shuffled_channels_are_convolved_directly(plan_of):
    layer = Layer(2, 42, 1, 1, DEPTHWISE.axes)
    x, w, dy = layer.operands()

    def shuffle(x):
        return x.reshape(*x.shape[:3], 2, -1).swapaxes(3, 4).reshape(x.shape)

    def block(x, w):
        return layer.convolve(shuffle(x), w)

    assert_array_equal(compute(block, x, w), layer.reference(shuffle(x), w, dy)[0])
    assert "direct_convolution" in plan_of(block, x, w)[1]


@only_on_cpu
def test_small_integers():
    x, w, dy = DEPTHWISE.operands(np.int8)
    x, w = x * np.int8(31), w * np.int8(31)
    got = compute(lambda x, w: DEPTHWISE.convolve(x, w, preferred_element_type=np.int32), x, w)
    assert_array_equal(got, DEPTHWISE.reference(x, w, dy)[0])


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_padding_times_an_infinity_is_a_nan(special):
    x, w, dy = DEPTHWISE.operands()
    x[1, 0, 32, 5] = w[0, 1, 0, 7] = w[1, 2, 0, 42] = dy[0, 8, 15, 9] = dy[1, 4, 0, 41] = special
    y, _, dw = compute(DEPTHWISE.with_gradients, x, w, dy)
    with np.errstate(invalid="ignore"):
        want = DEPTHWISE.reference(x, w, dy)
    assert_array_equal(y, want[0])
    assert_array_equal(dw, want[2])


@only_on_cpu
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_padding_and_epilogue_are_fused(plan_of, activation):
    x, w, residual = DEPTHWISE.operands()
    unpadded = DEPTHWISE._replace(axes=[axis._replace(padding=(0, 0)) for axis in DEPTHWISE.axes])

    def block(x, w, residual, bias):
        y = unpadded.convolve(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), w)
        return getattr(jax.nn, activation)((y + bias) / 16) + residual

    operands = x, w, residual, digits(43)
    y = (DEPTHWISE.reference(x, w, residual)[0] + operands[3]) / 16
    want = (np.maximum(y, 0) if activation == "relu" else np.tanh(y)) + residual
    np.testing.assert_allclose(jax.jit(block, donate_argnums=2)(*map(jnp.array, operands)), want, atol=1e-6)
    steps = plan_of(block, *operands)[1]
    assert steps.count("kernel") == 1
    assert "direct_convolution" in steps
