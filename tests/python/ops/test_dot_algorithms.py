"""A dot's algorithm, against its primitive operations in NumPy's f64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import compute

pytestmark = pytest.mark.newest_jax

Preset = lax.DotAlgorithmPreset


def to_bf16(x):
    return x.astype(jnp.bfloat16).astype(np.float64)


def to_f16(x):
    return x.astype(np.float16).astype(np.float64)


def to_tf32(x):
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(fraction * 2**11), exponent - 11)


def components(x, rounded, count):
    parts = []
    for _ in range(count):
        parts.append(rounded(x - sum(parts)))
    return parts


def operands(rows, depth, columns):
    random = np.random.default_rng(0)
    return (random.uniform(1, 2, shape).astype(np.float32) for shape in [(rows, depth), (depth, columns)])


@pytest.mark.parametrize("shape", [(5, 1, 7), (70, 3, 90)])
@pytest.mark.parametrize(
    ("preset", "rounded", "count", "highest_order"),
    [
        (Preset.F32_F32_F32, np.float64, 1, 0),
        (Preset.F16_F16_F32, to_f16, 1, 0),
        (Preset.BF16_BF16_F32, to_bf16, 1, 0),
        (Preset.TF32_TF32_F32, to_tf32, 1, 0),
        (Preset.BF16_BF16_F32_X3, to_bf16, 2, 1),
        (Preset.TF32_TF32_F32_X3, to_tf32, 2, 1),
        (Preset.BF16_BF16_F32_X6, to_bf16, 3, 2),
        (Preset.BF16_BF16_F32_X9, to_bf16, 3, 4),
    ],
)
def test_operands_are_rounded(shape, preset, rounded, count, highest_order):
    a, b = operands(*shape)
    left, right = components(a, rounded, count), components(b, rounded, count)
    expected = sum(x @ y for i, x in enumerate(left) for j, y in enumerate(right) if i + j <= highest_order)
    result = jax.jit(lambda a, b: jnp.dot(a, b, precision=preset).T)(a, b)
    np.testing.assert_allclose(result, expected.T, rtol=2 * np.finfo(np.float32).eps)


def test_result_is_rounded_to_the_accumulation_type():
    a, b = operands(9, 2, 9)
    result = jnp.dot(a, b, precision=Preset.BF16_BF16_BF16)
    np.testing.assert_array_equal(result, to_bf16(to_bf16(a) @ to_bf16(b)))


def test_f64_accumulation():
    a, b = np.float32([[2**30, 1, -(2**30)]]), np.ones((3, 1), np.float32)
    assert compute(lambda a, b: jnp.dot(a, b, precision=Preset.F64_F64_F64), a, b) == 1


@pytest.mark.gpu_schedule
def test_matmuls_that_leave_a_loop_or_come_from_a_gradient_are_rounded():
    a, b = operands(64, 4, 8)

    def rows(a, b):
        return lax.map(lambda block: jnp.dot(block, b, precision=Preset.BF16_BF16_F32), a.reshape(8, 8, 4))

    result, pull_back = jax.vjp(rows, a, b)
    np.testing.assert_array_equal(result.reshape(64, 8), to_bf16(a) @ to_bf16(b))
    np.testing.assert_array_equal(pull_back(np.ones_like(result))[0], np.ones((64, 8)) @ to_bf16(b).T)


@pytest.mark.parametrize(
    "preset", [Preset.BF16_BF16_F32_X3, Preset.BF16_BF16_F32_X6, Preset.BF16_BF16_F32_X9]
)
def test_infinities_survive_splitting(preset):
    a, b = np.float32([[np.inf], [1], [np.nan]]), np.float32([[1, -np.inf, 1.00390625]])
    np.testing.assert_array_equal(jnp.dot(a, b, precision=preset), a * b)


def test_unknown_algorithm_is_refused(trivet):
    a, b = operands(2, 2, 2)
    text = jax.jit(lambda a, b: jnp.dot(a, b, precision=Preset.BF16_BF16_F32_X3)).lower(a, b).as_text()
    for old, new in [("operations = 3", "operations = 5"), ("type = bf16", "type = f8E4M3FN")]:
        error = trivet("explain", "-", stdin=text.replace(old, new), status=1).stderr
        assert "stablehlo.dot_general: an algorithm of" in error
