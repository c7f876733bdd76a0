"""The four Fourier transforms, against NumPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import runs_once
from numeric_cases import compute, name_of

pytestmark = pytest.mark.gpu_schedule


def random_complex(shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary).astype(dtype)


def check(transforms, z):
    results = compute(lambda z: transforms(jnp.fft, z), z)
    for actual, expected in zip(results, transforms(np.fft, z.astype(np.clongdouble)), strict=True):
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) <= 6 * np.finfo(z.dtype).eps * np.linalg.norm(expected)


# One point, one round, rounds that share their code, a large radix, and a prime that needs a convolution.
@pytest.mark.parametrize("length", [1, 2, 15, 360, 512, 2 * 23, 2 * 67])
def test_every_kind(length):
    def transforms(fft, z):
        return fft.fft(z), fft.ifft(z), fft.rfft(z.real), fft.irfft(z, length)

    check(transforms, random_complex((11, length), np.complex64))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128], ids=name_of)
@pytest.mark.parametrize("length", [1 << 14, 3**10, 10007])
def test_long_transforms_keep_their_precision(length, dtype):
    check(lambda fft, z: [fft.fft(z)], random_complex((length,), dtype))


# Odd real signals with one and with many passes, convolutions in blocks and in place of large radices, and
# batches that are tiled.
@runs_once
@pytest.mark.parametrize(
    ("batch", "length"), [(3, 7), (9, 1125), (9, 59 * 61), (5, 4099), (32, 2 * 257), (8, 8209), (8, 9000)]
)
def test_awkward_lengths(batch, length):
    def transforms(fft, z):
        return fft.ifft(z), fft.rfft(z.real), fft.irfft(z, length)

    check(transforms, random_complex((batch, length), np.complex128 if batch % 2 else np.complex64))


def test_long_real_transforms():
    check(lambda fft, z: [fft.rfft(z.real), fft.irfft(z, 12000)], random_complex((12000,), np.complex64))


def test_operands_that_are_views():
    def transforms(fft, z):
        return (
            fft.fft(z, axis=0),
            fft.rfft(z.real, axis=0),
            fft.fft(z[::-1], 32),
            fft.ifft2(z[:, ::3]),
            fft.rfft(z.real, 96),
            fft.fft(z, 67, axis=0),
        )

    check(transforms, random_complex((20, 27), np.complex64))


def test_signals_do_not_disturb_each_other():
    x = random_complex((9, 32), np.complex64).real
    clean = compute(jnp.fft.rfft, x)
    x[4] = np.nan
    np.testing.assert_array_equal(np.delete(compute(jnp.fft.rfft, x), 4, 0), np.delete(clean, 4, 0))


def test_several_axes():
    def transforms(fft, z):
        axes = (1, 2, 3)
        return fft.ifft2(z), fft.rfftn(z.real, axes=axes), fft.irfftn(z, (3, 4, 9), axes), fft.irfft2(z)

    check(transforms, random_complex((2, 3, 4, 5), np.complex128))


def test_empty_batch():
    assert compute(jnp.fft.rfft, np.zeros((0, 8), np.float32)).shape == (0, 5)


def test_gradient_of_the_spectrum_energy():
    x = random_complex((12,), np.complex64).real
    gradient = compute(jax.grad(lambda x: jnp.sum(abs(jnp.fft.fft(x)) ** 2)), x)
    np.testing.assert_allclose(gradient, 2 * len(x) * x, rtol=1e-5, atol=1e-5)
