"""Complex arithmetic, and complex values passing through each family of ops, against NumPy.

JAX replaces several complex functions by formulas of its own, so those tests send text.
"""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import all_pairs, compute, name_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPLEX = [np.complex64, np.complex128]
FUNCTIONS = {
    "abs": np.abs,
    "sign": lambda z: z / np.abs(z),
    "sqrt": np.sqrt,
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "log_plus_one": lambda z: 2 * np.arctanh(z / (2 + z)),
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "cbrt": lambda z: z ** (1 / np.longdouble(3)),
    "logistic": lambda z: 1 / (1 + np.exp(-z)),
}


def from_parts(real, imaginary, dtype):
    return np.stack([real, imaginary], -1).astype(np.finfo(dtype).dtype).view(dtype)[..., 0]


def random_complex(seed, shape, dtype=np.complex64):
    return from_parts(*np.random.default_rng(seed).normal(size=(2, *shape)), dtype)


def assert_near(actual, expected, ulps, label=""):
    """Within `ulps` of the modulus, wherever that fits the type."""
    info = np.finfo(actual.dtype)
    fits = abs(expected) < info.max
    assert fits.mean() > 0.5, label
    error = abs(actual[fits] - expected[fits]) / np.maximum(abs(expected[fits]) * info.eps, info.tiny)
    assert error.max() <= ulps, (
        f"{label}: {actual[fits][error.argmax()]} for {expected[fits][error.argmax()]}"
    )


def apply_functions(run_ops, names, z):
    ops = [f'"stablehlo.{name}"(%0)' for name in names]
    results = run_ops(ops, [z], [[z.real if name == "abs" else z] for name in names])
    return {name: result for name, (result,) in zip(names, results, strict=True)}


@pytest.mark.parametrize("dtype", COMPLEX, ids=name_of)
def test_functions(run_ops, dtype):
    sizes = np.array([1e-20, 1e-5, 0.3, 0.8, 1.1, 3, 25, 60, 88.9])
    grid = from_parts(*all_pairs(np.concatenate([sizes, -sizes])), dtype)
    z = np.concatenate([grid, random_complex(0, (200,), dtype)])
    for name, actual in apply_functions(run_ops, list(FUNCTIONS), z).items():
        assert_near(actual, FUNCTIONS[name](z.astype(np.clongdouble)), 8, name)


@pytest.mark.parametrize("dtype", COMPLEX, ids=name_of)
def test_extreme_sizes_neither_overflow_nor_vanish(run_ops, dtype):
    info = np.finfo(dtype)
    z = np.concatenate(
        [random_complex(1, (50,), dtype) * scale for scale in (info.max / 8, info.tiny * 2**20)]
    )
    exact, neighbours = z.astype(np.clongdouble), np.arange(100) ^ 1
    for name, actual in apply_functions(run_ops, ["abs", "sqrt", "rsqrt", "log"], z).items():
        assert_near(actual, FUNCTIONS[name](exact), 8, name)
    assert_near(compute(lax.div, z, z[neighbours]), exact / exact[neighbours], 8)


def test_branch_cuts_and_infinities(run_ops):
    z = from_parts(*all_pairs(np.array([0.0, -0.0, 4, -4, np.inf, -np.inf])), np.complex64)
    for name, actual in apply_functions(run_ops, ["abs", "sqrt", "log"], z).items():
        actual, expected = actual.view(np.float32), FUNCTIONS[name](z).view(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, err_msg=name)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected), name)


def test_atan2_clamp_and_bitcasts(run_ops):
    y, x = random_complex(6, (2, 40))
    low, high = np.complex64(-0.5), np.complex64(0.5 + 1j)
    expected = {
        '"stablehlo.atan2"(%0, %1)': -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
        '"stablehlo.clamp"(%2, %1, %3)': np.minimum(np.maximum(x, low), high),
        '"stablehlo.bitcast_convert"(%4)': x.view(np.complex128),
        '"stablehlo.bitcast_convert"(%5)': y.reshape(-1, 2),
    }
    operands = [y, x, low, high, x.reshape(-1, 2), y.view(np.complex128)]
    ops, expected = list(expected), list(expected.values())
    results = run_ops(ops, operands, [[array] for array in expected])
    np.testing.assert_allclose(results[0][0], expected[0], rtol=1e-5, atol=1e-6)
    for (actual,), wanted in zip(results[1:], expected[1:], strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_binary_ops_and_conversions():
    z, w = random_complex(2, (2, 100))
    w[:10], w[10:20] = z[:10], z[10:20].conj()
    z[20:22], w[21:23] = 0, 0

    def function(numpy, z, w):
        exact = [z + w, z - w, -z, z.conj(), z.real, z.imag, z == w, z != w, numpy.maximum(z, w)]
        exact += [z.astype(np.complex128), z.real.astype(np.complex128), numpy.where(z.real > 0, z, w)]
        return exact, [z * w, z[23:] / w[23:], z[21:] ** w[21:]]

    exact, rounded = compute(lambda z, w: function(jnp, z, w), z, w)
    for actual, expected in zip(exact, function(np, z, w)[0], strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    for actual, expected in zip(rounded, function(np, z.astype(complex), w.astype(complex))[1], strict=True):
        assert_near(actual, expected, 16)


def test_views_indexing_and_sorting():
    z, table = random_complex(3, (2, 4, 6))
    z.real = np.round(z.real)
    rows = np.array([3, 0, 3])

    def function(z, rows):
        moved = [
            z.T[::-2],
            jnp.pad(z, 1, constant_values=2j),
            jnp.concatenate([z, table]),
            z[rows],
            z[rows[0]],
        ]
        updated = [
            z.at[rows].add(1 + 2j),
            z.at[rows[:2]].set(3j),
            lax.dynamic_update_slice(z, z[3:], (rows[1],) * 2),
        ]
        return moved + updated + [jnp.sort(z, 1), lax.iota(z.dtype, 3)]

    added, assigned = z.copy(), z.copy()
    np.add.at(added, rows, 1 + 2j)
    assigned[rows[:2]] = 3j
    expected = [z.T[::-2], np.pad(z, 1, constant_values=2j), np.concatenate([z, table]), z[rows], z[3]]
    expected += [added, assigned, z[[3, 1, 2, 3]], np.sort(z, 1), np.arange(3)]
    for actual, wanted in zip(compute(function, z, rows), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-6)


@pytest.mark.gpu_schedule
def test_matmuls_and_reductions():
    a, b = random_complex(4, (2, 7, 7))

    def function(numpy, a, b):
        return [a @ b, a.real @ b, numpy.convolve(a[0], b[0]), a.sum(0), a.prod(1), a.cumsum(1), a.cumprod(0)]

    results = compute(lambda a, b: function(jnp, a, b), a, b)
    for actual, expected in zip(results, function(np, a.astype(complex), b.astype(complex)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_short_dots():
    def dots(np_, state, gate, batch):
        applied = np_.moveaxis(np_.tensordot(gate, state, ((2, 3), (1, 3))), (0, 1), (1, 3))
        return (
            applied,
            batch @ batch,
            state.reshape(-1, 2) @ gate[0, 0],
            np_.einsum("bij,bj->ib", batch, batch[:, 0]),
        )

    arrays = [random_complex(i, shape) for i, shape in enumerate([(5, 2, 3, 2, 9), (2, 2, 2, 2), (37, 3, 3)])]
    for actual, expected in zip(compute(lambda *a: dots(jnp, *a), *arrays), dots(np, *arrays), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_loops_and_branches():
    c = random_complex(5, (9,)) / 8

    def step(i, z):
        return lax.cond(i % 2 == 0, lambda: z * z + c, lambda: z.conj())

    expected = c
    for i in range(5):
        expected = expected * expected + c if i % 2 == 0 else expected.conj()
    np.testing.assert_allclose(compute(lambda z, n: lax.fori_loop(0, n, step, z), c, 5), expected, rtol=1e-5)
