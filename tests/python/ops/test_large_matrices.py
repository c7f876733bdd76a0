"""The factorisations that use all threads, on sizes that cross their panels, and on matrices that deflate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from conftest import runs_once
from jax.lax import linalg
from matrices import (
    adjoint,
    assert_close,
    assert_orthonormal_columns,
    check_triangular_solves,
    every_type,
    on_trivet,
    positive_definite,
    random,
    two_types,
    with_nan_above_diagonal,
)

pytestmark = runs_once
real_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def with_64_bits():
    with jax.enable_x64():
        yield


def hard_matrices(dtype, n=105):
    """Symmetric, with equal, close, graded or extreme eigenvalues."""
    i, ones, info = np.arange(n), np.ones(n - 1), np.finfo(dtype)
    q, dense = np.linalg.qr(random((n, n), float))[0], positive_definite((n, n), float)

    def tridiagonal(diagonal, beside):
        return np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)

    matrices = [np.zeros((n, n)), np.ones((n, n)), np.diag(i % 3 * np.sin(i)), 1 / (1 + i + i[:, None])]
    matrices += [tridiagonal(0 * i, ones), tridiagonal(abs(i % 21 - 10), np.where(i[1:] % 21, 1, 1e-7))]
    matrices += [q * values @ q.T for values in (1 + info.eps * i, 1e-18 ** (i / n), i < 5)]
    matrices += [dense * scale for scale in (np.outer(0.7**i, 0.7**i), info.max / 100, info.tiny * 1000)]
    return np.array([a / 2 + a.T / 2 for a in matrices], dtype)


def norms_of(values):
    largest = np.abs(values).max(-1, keepdims=True)
    return np.where(largest > 0, largest, 1)


@real_types
def test_eigh_of_hard_matrices(dtype):
    a = hard_matrices(dtype)
    vectors, values = on_trivet(lambda a: linalg.eigh(a, symmetrize_input=False), a)
    norms = norms_of(values)
    assert (np.diff(values) >= 0).all()
    assert_close(vectors * (values / norms)[:, None] @ adjoint(vectors), a / norms[..., None])
    assert_orthonormal_columns(vectors)
    alone = on_trivet(lambda a: linalg.eigh(a, symmetrize_input=False)[1], a)
    np.testing.assert_array_equal(alone, values)


@real_types
def test_svd_of_hard_matrices(dtype):
    a = hard_matrices(dtype)
    a = np.concatenate([a, np.triu(a)])
    (u, s, vh), alone = on_trivet(lambda a: (jnp.linalg.svd(a), jnp.linalg.svdvals(a)), a)
    norms = norms_of(s)
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    assert_close(u * (s / norms)[:, None] @ vh, a / norms[..., None])
    assert_close(alone / norms, s / norms)
    assert_orthonormal_columns(u)
    assert_orthonormal_columns(vh)


def test_the_roundings_of_equal_entries_do_not_add_up():
    (u, _, vh), (q, _) = on_trivet(lambda a: (linalg.svd(a), linalg.qr(a)), np.ones((210, 210), np.float32))
    for vectors in np.array([u, vh, q], float):
        assert np.abs(vectors.T @ vectors - np.eye(210)).max() < 50 * np.finfo(np.float32).eps


def test_blocks_of_different_magnitudes_keep_their_own_accuracy():
    small, large = positive_definite((50, 50), float), positive_definite((30, 30), float)
    values = on_trivet(jnp.linalg.eigvalsh, scipy.linalg.block_diag(1e-100 * small, large))
    assert_close(values[:50] * 1e100, np.linalg.eigvalsh(small))


@two_types
def test_eigh_and_tridiagonal_read_one_triangle(dtype):
    a = positive_definite((301, 301), dtype)
    lower = with_nan_above_diagonal(a)
    vectors, values = on_trivet(lambda a: linalg.eigh(a, lower=False, symmetrize_input=False), adjoint(lower))
    assert_close(vectors * values @ adjoint(vectors), a)
    packed, diagonal, beside, taus = on_trivet(linalg.tridiagonal, lower)
    assert np.array_equal(np.isnan(packed), np.isnan(lower))
    q = scipy.linalg.block_diag(1, on_trivet(linalg.householder_product, packed[1:, :-1], taus)).astype(dtype)
    assert_close(q @ (np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)) @ adjoint(q), a)


@two_types
def test_hessenberg(dtype):
    a = random((201, 201), dtype)
    h, q = on_trivet(lambda a: jax.scipy.linalg.hessenberg(a, calc_q=True), a)
    assert_close(q @ h @ adjoint(q), a)
    assert_orthonormal_columns(q)


@pytest.mark.parametrize(
    ("shape", "dtype", "full"),
    [
        ((230, 201), np.complex64, True),
        ((201, 230), np.float64, False),
        ((70, 530), np.complex128, True),
        ((1100, 9), np.complex64, False),
        ((1100, 50), np.float32, False),
    ],
)
def test_svd(shape, dtype, full):
    a, k = random(shape, dtype), min(shape)
    (u, s, vh), alone = on_trivet(lambda a: (jnp.linalg.svd(a, full), jnp.linalg.svdvals(a)), a)
    assert_close(alone, np.linalg.svdvals(a))
    assert_close(u[:, :k] * s @ vh[:k], a)
    assert_orthonormal_columns(u)
    assert_orthonormal_columns(adjoint(vh))


def test_only_the_matrix_that_is_not_finite_gives_nan():
    a = positive_definite((3, 70, 70), np.float32)
    a[1, 69, 3], a[2, 5, 5] = np.nan, np.inf
    for result in jax.tree.leaves(on_trivet(lambda a: (linalg.eigh(a), linalg.svd(a)), a)):
        assert np.isfinite(result[0]).all()
        assert np.isnan(result[1:]).all()


@every_type
def test_tall_qr_is_lapacks(dtype):
    a, info = random((2100, 29), dtype), np.finfo(dtype)
    a[1:, 0] = a[:, 7] = 0
    scales = np.ones(29, info.dtype)
    scales[3], scales[20] = info.max / 1e4, info.tiny * 1e4
    q, r = on_trivet(jnp.linalg.qr, a * scales)
    expected_q, expected_r = np.linalg.qr(a)
    assert_close(q, expected_q)
    assert_close(r / scales, expected_r)


def test_nan_leaves_the_earlier_columns_of_a_qr_alone():
    a = random((2100, 29), np.float32)
    a[1000, 20] = np.nan
    for result, expected in zip(on_trivet(jnp.linalg.qr, a), np.linalg.qr(a[:, :20]), strict=True):
        assert_close(result[: len(expected), :20], expected)


def test_ormqr():
    a, c = random((140, 60), np.complex64), random((140, 70), np.complex64)
    (reflectors, taus), _ = scipy.linalg.qr(a, mode="raw")
    left, right = on_trivet(
        lambda v, t, c: (linalg.ormqr(v, t, c, transpose=True), linalg.ormqr(v, t, c.T, left=False)),
        *(reflectors, taus, c),
    )
    q = scipy.linalg.qr(a)[0]
    assert_close(left, adjoint(q) @ c)
    assert_close(right, c.T @ q)


@pytest.mark.parametrize(("order", "width", "dtype"), [(301, 5, np.float64), (150, 131, np.float32)])
def test_triangular_solves(order, width, dtype):
    choices = [(bool(i & 1), bool(i & 2), bool(i & 4), False, i % 3 == 0) for i in range(8)]
    check_triangular_solves(order, width, dtype, choices)


@two_types
def test_solves_that_skip_zeros(dtype):
    a = positive_definite((150, 150), dtype)
    shuffled, identity = np.random.default_rng(0).permutation(a), np.eye(150, dtype=dtype)
    assert_close(on_trivet(jnp.linalg.inv, shuffled), np.linalg.inv(shuffled))
    solve = jax.jit(
        lambda a: [linalg.triangular_solve(a, identity, left_side=left) for left in (True, False)]
    )
    for inverse in solve(a):
        assert_close(np.asarray(inverse), np.linalg.inv(np.triu(a)))
    a[-1, -1] = 0
    assert np.isnan(solve(a)[0][-1, :-1]).all()
