"""Batches of small matrices, which share a CPU's vectors, and lone ones: awkward inputs, against SciPy."""

import jax
import numpy as np
import pytest
import scipy.linalg
from conftest import runs_once
from jax import lax
from jax.lax import linalg

FIRST_RANDOM = 14


@pytest.fixture(autouse=True)
def with_64_bits():
    with jax.enable_x64():
        yield


def awkward(batch, rows, columns, dtype):
    """Singular, badly scaled and graded matrices, and some with repeated values; then random ones."""
    random = np.random.default_rng(rows)
    a = random.standard_normal((batch, rows, columns))
    eye, above, huge = np.eye(rows, columns), np.eye(rows, columns, 1), float(np.finfo(dtype).max) / 1e4
    a[:6] = [0 * eye, eye, np.ones_like(eye), above, eye + 1e-7 * a[4], np.outer(a[5, :, 0], a[5, 0])]
    a[6] *= huge
    a[7] /= huge / 1e4
    a[8] *= np.logspace(0, -12, columns)
    a[9] *= np.logspace(-12, 0, rows)[:, None]
    a[10, :, 0] = a[11, -1] = 0
    a[12] = eye * random.integers(0, 3, columns) + above
    a[13] = (eye + above) * 10.0 ** random.integers(-30, 5, (rows, columns))
    return a.astype(dtype)


def on_trivet(function, *arguments):
    return jax.tree.map(
        lambda x: np.asarray(x).astype(np.promote_types(x.dtype, np.int64)), function(*arguments)
    )


def assert_each_close(actual, expected, dtype):
    """Each matrix to within 100 roundings of its own largest entry."""
    expected = np.broadcast_to(expected, actual.shape).reshape(len(actual), -1)
    errors = np.abs(actual.reshape(expected.shape) - expected).max(1)
    np.testing.assert_array_less(
        errors, 100 * np.finfo(dtype).eps * np.abs(expected).max(1).astype(float) + 1e-320
    )


def assert_orthonormal(q, dtype):
    assert_each_close(q.mT @ q, np.eye(q.shape[-1]), dtype)


@runs_once
@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [(3, 3, np.float32), (9, 6, np.float64), (4, 11, np.float32), (27, 29, np.float32)],
)
def test_factorisations_of_awkward_matrices(rows, columns, dtype):
    a, rank = awkward(37, rows, columns, dtype), min(rows, columns)
    (packed, swaps, permutation), (q, r), (u, s, vh) = on_trivet(
        jax.jit(lambda a: (linalg.lu(a), linalg.qr(a), linalg.svd(a))), a
    )
    lower = np.tril(packed, -1)[..., :rank] + np.eye(rows, rank)
    assert_each_close(
        lower @ np.triu(packed)[:, :rank], np.take_along_axis(a, permutation[..., None], 1), dtype
    )
    np.testing.assert_array_equal(swaps[FIRST_RANDOM:], scipy.linalg.lu_factor(a[FIRST_RANDOM:])[1])
    assert_each_close(q @ r, a, dtype)
    assert_each_close(r[FIRST_RANDOM:], np.linalg.qr(a[FIRST_RANDOM:], "complete")[1], dtype)
    assert_each_close(u[..., :rank] * s[:, None] @ vh[:, :rank], a, dtype)
    assert_each_close(s, np.linalg.svdvals(a.astype(float)), dtype)
    np.testing.assert_allclose(s[8], scipy.linalg.svd(a[8], lapack_driver="gesvd")[1], rtol=1e-3)
    for vectors in (q, u, vh):
        assert_orthonormal(vectors, dtype)


@pytest.mark.parametrize(("order", "dtype"), [(3, np.float64), (10, np.float32), (26, np.float64)])
def test_eigh_of_awkward_matrices_ignores_their_neighbours(order, dtype):
    a = awkward(37, order, order, dtype)
    a = a + a.mT
    eigh = jax.jit(lambda a: linalg.eigh(a, symmetrize_input=False))
    vectors, values = on_trivet(eigh, a)
    assert_each_close(vectors * values[:, None] @ vectors.mT, a, dtype)
    assert_each_close(values, np.linalg.eigvalsh(a.astype(float)), dtype)
    assert_orthonormal(vectors, dtype)

    shuffle = np.random.default_rng(0).permutation(len(a))
    others = a[shuffle]
    others[:2, 1, 0] = np.nan, np.inf
    for moved, result in zip(on_trivet(eigh, others), (vectors, values), strict=True):
        assert np.isnan(moved[:2]).all()
        assert moved[2:].tobytes() == result[shuffle[2:]].tobytes()


def rounding_errors(a, definite, values, vectors, u, s, vh, lower, x):
    eye = np.eye(a.shape[-1])
    errors = [vectors * values[:, None] @ vectors.mT - definite, vectors.mT @ vectors - eye]
    errors += [values - np.linalg.eigvalsh(definite), s - np.linalg.svdvals(a)]
    errors += [u * s[:, None] @ vh - a, u.mT @ u - eye, lower @ lower.mT - definite, lower @ x - a]
    return np.array([np.linalg.norm(error) for error in errors])


@runs_once
def test_the_largest_kernels_are_as_accurate_as_lapack():
    a = np.random.default_rng(0).standard_normal((3, 62, 62)).astype(np.float32)
    definite = (a + a.mT) / 30 + np.eye(62, dtype=np.float32)

    def factor(library, a, definite):
        lower = library.cholesky(definite, lower=True)
        eigen = library.eigh(definite, **({"driver": "evd"} if library is scipy.linalg else {}))
        return *eigen, *library.svd(a), lower, library.solve_triangular(lower, a, lower=True)

    ours, lapacks = (
        rounding_errors(*(np.asarray(x, float) for x in (a, definite, *results)))
        for results in (
            jax.jit(factor, static_argnums=0)(jax.scipy.linalg, a, definite),
            factor(scipy.linalg, a, definite),
        )
    )
    np.testing.assert_array_less(ours, 1.25 * lapacks)


@runs_once
@pytest.mark.parametrize("shape", [(11, 5), (6, 7)])
def test_lone_matrices_in_a_loop_have_lapacks_signs(shape):
    a = np.random.default_rng(0).standard_normal((20, *shape))
    symmetric = a.mT @ a - shape[0] * np.eye(shape[1])
    (vectors, _), (u, _, vh) = on_trivet(
        jax.jit(lambda *both: lax.map(lambda x: (linalg.eigh(x[0]), linalg.svd(x[1])), both)), symmetric, a
    )
    expected = np.linalg.eigh(symmetric)[1], *np.linalg.svd(a)[::2]
    for actual, wanted in zip((vectors, u, vh), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-10)


@pytest.mark.parametrize(("batch", "order", "sides"), [(19, 7, 2), (1, 35, 1), (2, 37, 45)])
def test_solves_fail_only_for_their_own_matrix(batch, order, sides):
    random = np.random.default_rng(order)
    a, b = random.standard_normal((batch, order, order)), random.standard_normal((batch, order, sides))
    a = a @ a.mT / order + np.eye(order)
    bands = random.standard_normal((3, batch, order))
    a[1:2, -1, -1] = -1
    bands[:, 1:2, 3] = 0
    tridiagonal = sum(np.eye(order, k=k) * bands[k + 1, ..., None] for k in (-1, 0, 1))
    bands[0, :, 0] = bands[2, :, -1] = np.nan

    def solve(a, b, bands):
        factor = linalg.cholesky(a)
        return jax.scipy.linalg.cho_solve((factor, True), b), linalg.tridiagonal_solve(*bands, b)

    is_good = np.arange(batch) != 1
    for matrix, x in zip((a, tridiagonal), on_trivet(jax.jit(solve), a, b, bands), strict=True):
        assert np.isnan(x[~is_good]).all()
        assert np.abs(matrix @ x - b)[is_good].max() < 1e-14 * np.abs(x[is_good]).max()
