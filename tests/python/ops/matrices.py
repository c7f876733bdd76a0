"""Inputs and checks for the tests of linear algebra."""

import jax
import numpy as np
import pytest
from jax.lax import linalg

TYPES = [np.float32, np.float64, np.complex64, np.complex128]
every_type = pytest.mark.parametrize("dtype", TYPES)
two_types = pytest.mark.parametrize("dtype", [np.float32, np.complex128])


def random(shape, dtype):
    parts = np.random.default_rng(shape).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.issubdtype(dtype, np.complexfloating) else parts[0]).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def positive_definite(shape, dtype):
    a = random(shape, dtype)
    return a @ adjoint(a) / shape[-1] + np.eye(shape[-1], dtype=dtype)


def on_trivet(function, *arguments):
    return jax.tree.map(np.asarray, jax.jit(function)(*arguments))


def assert_close(actual, expected):
    """To within a few hundred roundings of the largest entry."""
    assert actual.shape == expected.shape
    bound = 300 * np.finfo(actual.dtype).eps * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False)


def assert_orthonormal_columns(q):
    product = adjoint(q) @ q
    assert_close(product, np.broadcast_to(np.eye(q.shape[-1]), product.shape))


def with_nan_above_diagonal(a):
    return np.where(np.tri(a.shape[-1], dtype=bool), a, np.nan).astype(a.dtype)


def check_triangular_solves(order, width, dtype, choices):
    a = random((2, order, order), dtype) / order + 2 * np.eye(order, dtype=dtype)
    b = random((2, order, width), dtype)
    names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    cases = [dict(zip(names, choice, strict=True)) for choice in choices]
    sides = [b if case["left_side"] else adjoint(b) for case in cases]
    solutions = on_trivet(
        lambda a, sides: [
            linalg.triangular_solve(a, x, **case) for x, case in zip(sides, cases, strict=True)
        ],
        a,
        sides,
    )
    for case, side, x in zip(cases, sides, solutions, strict=True):
        t = np.tril(a) if case["lower"] else np.triu(a)
        t = np.where(np.eye(order, dtype=bool) & case["unit_diagonal"], 1, t)
        t = t.swapaxes(-1, -2) if case["transpose_a"] else t
        t = t.conj() if case["conjugate_a"] else t
        assert_close(t @ x if case["left_side"] else x @ t, side)
