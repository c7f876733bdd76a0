"""Operands and comparisons that the tests of arithmetic share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

HAS_NEWEST_JAX = jax.__version_info__ >= (0, 12, 2)
needs_newest_jax = pytest.mark.skipif(
    not HAS_NEWEST_JAX, reason="needs JAX 0.12.2; see scripts/test-newest-jax"
)


def name_of(dtype):
    return np.dtype(dtype).name


def compute(function, *operands, backend=None):
    """The results of one compiled call, as NumPy arrays, with 64-bit types allowed."""
    with jax.enable_x64(True), jax.default_device(jax.devices(backend)[0]):
        return jax.tree.map(np.asarray, jax.jit(function)(*operands))


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def edge_integers(dtype):
    info = jnp.iinfo(dtype)
    wanted = [0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1, info.max // 3]
    wanted += [info.min, info.min + 1, info.max - 1, info.max]
    return np.array(sorted({value for value in wanted if info.min <= value <= info.max}), dtype)


def assert_identical(actual, expected, label=""):
    """Equal in type and value. The sign of a zero counts; that of a NaN does not."""
    assert actual.dtype == expected.dtype, label
    if jnp.issubdtype(expected.dtype, jnp.floating):
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), label)
    np.testing.assert_array_equal(actual, expected, label)


def digits(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def exact(formula, *operands):
    return np.einsum(formula, *(np.asarray(x, np.float64) for x in operands), optimize=True)
