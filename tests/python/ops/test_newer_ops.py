"""What StableHLO has added since JAX 0.10: exp2, log2, fma, and dots with block scaling."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import assert_identical, compute, name_of, needs_newest_jax

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.newest_jax]

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e5m3fnu", "float6_e3m2fn"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128], ids=name_of)
def test_every_power_of_two_is_exact(run_ops, dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp, info.maxexp)
    x, y = exponents.astype(dtype), np.ldexp(1.0, exponents).astype(dtype)
    [powers], [logarithms] = run_ops(['"stablehlo.exp2"(%0)', '"stablehlo.log2"(%1)'], [x, y], [[x], [x]])
    np.testing.assert_array_equal(powers, y)
    np.testing.assert_array_equal(logarithms, x)


def test_edges_of_exp2_and_log2(run_ops):
    x = np.float32([0, -0.0, 1, 128, 1e30, -200, -1e30, np.inf, -np.inf, np.nan])
    y = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan])
    [powers], [logarithms] = run_ops(['"stablehlo.exp2"(%0)', '"stablehlo.log2"(%1)'], [x, y], [[x], [y]])
    assert_identical(powers, np.exp2(x))
    assert_identical(logarithms, np.log2(y))


def test_complex_exp2_and_log2(run_ops):
    z = np.random.default_rng(0).uniform(-4, 4, (500, 2)).astype(np.float32).view(np.complex64)
    [powers], [logarithms] = run_ops(['"stablehlo.exp2"(%0)', '"stablehlo.log2"(%0)'], [z], [[z], [z]])
    np.testing.assert_allclose(powers, np.exp2(z.astype(complex)), rtol=4 * np.finfo(np.float32).eps)
    np.testing.assert_allclose(logarithms, np.log2(z.astype(complex)), rtol=4 * np.finfo(np.float32).eps)


@needs_newest_jax
@pytest.mark.parametrize("name", NARROW)
def test_powers_of_two_of_narrow_floats(name):
    dtype = jnp.dtype(name)
    info = jnp.finfo(dtype)
    exponents = np.arange(info.minexp, info.maxexp)
    exponents = exponents[exponents.astype(dtype).astype(np.float32) == exponents]
    x, y = exponents.astype(dtype), np.ldexp(1.0, exponents).astype(dtype)
    powers, logarithms = compute(lambda x, y: (jnp.exp2(x), jnp.log2(y)), x, y)
    assert_identical(powers, y)
    assert_identical(logarithms, x)


def nearest_even(exact, dtype):
    """Of a fraction in the range of the type's normal numbers."""
    unit = Fraction(2) ** (np.frexp(float(exact))[1].item() - 1 - int(jnp.finfo(dtype).nmant))
    return float(round(exact / unit) * unit)


@needs_newest_jax
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32], ids=name_of)
def test_fma_rounds_once(dtype):
    # Products with one bit too many are ties, and the least addend decides them.
    random, digits = np.random.default_rng(0), jnp.finfo(dtype).nmant + 1
    a = (random.integers(2 ** (digits - 2), 2 ** (digits - 1), 2000) * 2 + 1) / 2 ** (digits - 8)
    b = random.choice([-3, 3, 5, 7], 2000)
    c = random.choice([-1, 0, 1], 2000) * 2.0 ** random.integers(-24, 0, 2000)
    exact = [Fraction(x) * int(y) + Fraction(z) for x, y, z in zip(a, b, c, strict=True)]
    result = compute(lax.fma, *(x.astype(dtype) for x in (a, b, c)))
    assert result.astype(np.float64).tolist() == [nearest_even(x, dtype) for x in exact]


@pytest.mark.parametrize("platforms", [["trivet"], ["trivet", "cpu"]])
def test_function_that_draws_normal_numbers_exports(platforms):
    draw = jax.jit(lambda key: jax.random.normal(key, (1000,)))
    exported = jax.export.export(draw, platforms=platforms)(jax.random.key(0))
    expected = draw(jax.device_put(jax.random.key(1), jax.devices("cpu")[0]))
    np.testing.assert_allclose(exported.call(jax.random.key(1)), expected, rtol=1e-5, atol=1e-6)


@needs_newest_jax
def test_block_scaling_is_refused_by_name(trivet):
    x = np.ones((4, 8), np.float32)
    axes = (((1,), (1,)), ((), ()))
    scaled = jax.jit(lambda x, s: lax.dot_general_ext(x, x, axes, lhs_block_scaling=lax.BlockScaling(s)))
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"test_newer_ops.py:\d+.*dot_general: block scaling"
    ):
        scaled(x, x[:, :2])
    assert (
        "block scaling" in trivet("explain", "-", stdin=scaled.lower(x, x[:, :2]).as_text(), status=1).stderr
    )
