"""Linear algebra against NumPy and SciPy, or against the identity that defines a factorisation."""

import itertools
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from conftest import runs_once
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from jax.lax import linalg
from matrices import (
    TYPES,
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

pytestmark = pytest.mark.newest_jax


@pytest.fixture(autouse=True)
def with_64_bits():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 4, 4), np.float32), ((3, 3), np.complex128), ((8, 8), np.float64), ((520, 520), np.complex64)]
    + [((2, 40, 9, 9), dtype) for dtype in TYPES],
)
def test_cholesky_reads_only_the_lower_triangle(shape, dtype):
    a = positive_definite(shape, dtype)
    factor = on_trivet(linalg.cholesky_p.bind, with_nan_above_diagonal(a))
    assert_close(factor, np.linalg.cholesky(a))


@pytest.mark.parametrize("order", [3, 9, 520])
def test_upper_cholesky_which_only_other_hosts_ask_for(order):
    upper_cholesky = Primitive("upper_cholesky")
    upper_cholesky.def_abstract_eval(lambda a: a)
    mlir.register_lowering(upper_cholesky, lambda _, a: [stablehlo.cholesky(a, lower=False)])
    a = positive_definite((order, order), np.complex64)
    factor = on_trivet(upper_cholesky.bind, adjoint(with_nan_above_diagonal(a)))
    assert_close(factor, scipy.linalg.cholesky(a, lower=False))


@pytest.mark.parametrize("order", [2, 9, 400])
def test_cholesky_fails_only_for_the_indefinite_matrix(order):
    a = positive_definite((2, order, order), np.float32)
    a[0, -1, -1] = -1
    factor = on_trivet(linalg.cholesky_p.bind, a)
    assert np.isnan(factor[0]).all()
    assert_close(factor[1], np.linalg.cholesky(a[1]))


@pytest.mark.parametrize(("order", "width", "dtype"), [(9, 130, np.complex64), (20, 1, np.float64)])
def test_every_form_of_triangular_solve(order, width, dtype):
    check_triangular_solves(order, width, dtype, itertools.product([False, True], repeat=5))


@pytest.mark.parametrize(("order", "width"), [(30, 1100), (1030, 2)])
@pytest.mark.gpu_schedule
def test_real_triangular_solves(order, width):
    check_triangular_solves(order, width, np.float32, [(False, True, False, False, False)])


def test_small_triangular_solve():
    every_shape = [(*choice, False, choice[0]) for choice in itertools.product([False, True], repeat=3)]
    check_triangular_solves(3, 2, np.float32, every_shape)
    check_triangular_solves(2, 3, np.complex64, [(True, True, True, True, False)])


@pytest.mark.parametrize("order", [2, 9])
def test_narrow_floats_are_solved_in_f32_and_rounded_once(order):
    a, b = positive_definite((order, order), np.float32), random((order, 2), np.float32)
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    x = on_trivet(lambda a, b: linalg.triangular_solve(a, b, left_side=True, lower=True), a, b)
    assert x.dtype == jnp.bfloat16
    expected = scipy.linalg.solve_triangular(a.astype(float), b.astype(float), lower=True)
    np.testing.assert_allclose(x.astype(float), expected, rtol=2**-8)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 7, 5), dtype) for dtype in TYPES]
    + [((order, order), np.float32) for order in (1, 8, 300)]
    + [((70, 3, 3), np.float32), ((5, 20, 20), np.float64), ((3, 37, 37), np.float32)]
    + [((3, 6), np.float32), ((400, 700), np.float64), ((600, 390), np.complex128), ((512, 512), np.float64)],
)
def test_lu(shape, dtype):
    a = random(shape, dtype)
    packed, swaps, permutation = on_trivet(linalg.lu, a)
    rank = min(shape[-2:])
    lower = np.tril(packed, -1)[..., :rank] + np.eye(shape[-2], rank, dtype=dtype)
    assert_close(lower @ np.triu(packed)[..., :rank, :], np.take_along_axis(a, permutation[..., None], -2))
    np.testing.assert_array_equal(swaps, scipy.linalg.lu_factor(a)[1])


def test_singular_matrix_has_determinant_zero():
    assert on_trivet(jnp.linalg.det, np.ones((5, 5))) == 0


@every_type
def test_qr(dtype):
    tall, wide = random((2, 6, 4), dtype), random((3, 5), dtype)
    results = on_trivet(lambda *both: [linalg.qr(a) for a in both], tall, wide)
    for a, (q, r) in zip((tall, wide), results, strict=True):
        expected_q, expected_r = np.linalg.qr(a, "complete")
        assert_close(q, expected_q)
        assert_close(r, expected_r)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 250, 110), np.float32), ((130, 301), np.complex128), ((192, 192), np.float64)]
)
def test_qr_in_panels(shape, dtype):
    a = random(shape, dtype)
    q, r = on_trivet(lambda a: jnp.linalg.qr(a, "complete"), a)
    expected_q, expected_r = np.linalg.qr(a, "complete")
    assert_close(r, expected_r)
    assert_close(q, expected_q)


@two_types
def test_pivoted_qr(dtype):
    a = random((6, 5), dtype)
    q, r, columns = on_trivet(lambda a: linalg.qr(a, pivoting=True), a)
    np.testing.assert_array_equal(columns, scipy.linalg.qr(a, pivoting=True)[2])
    assert_close(q @ r, a[:, columns])


@two_types
def test_ormqr(dtype):
    a, c = random((5, 3), dtype), random((5, 2), dtype)
    (reflectors, scales), _ = scipy.linalg.qr(a, mode="raw")
    q = scipy.linalg.qr(a)[0]
    left, right = on_trivet(
        lambda v, t, c, ch: (linalg.ormqr(v, t, c), linalg.ormqr(v, t, ch, left=False, transpose=True)),
        *(reflectors, scales, c, adjoint(c)),
    )
    assert_close(left, q @ c)
    assert_close(right, adjoint(q @ c))


@every_type
def test_eigh_reads_one_triangle(dtype):
    a = positive_definite((2, 30, 30), dtype)
    lower = with_nan_above_diagonal(a)
    for matrix, is_lower in ((lower, True), (adjoint(lower), False)):
        vectors, values = linalg.eigh(matrix, lower=is_lower, symmetrize_input=False)
        vectors, values = np.asarray(vectors), np.asarray(values)
        assert_close(values, np.linalg.eigvalsh(a))
        assert_close(vectors * values[:, None] @ adjoint(vectors), a)


def test_subsets_of_eigh_and_svd():
    a = positive_definite((6, 6), np.float64)
    vectors, values = on_trivet(lambda a: linalg.eigh(a, subset_by_index=(1, 4)), a)
    assert_close(values, np.linalg.eigvalsh(a)[1:4])
    assert_close(a @ vectors, vectors * values)
    u, s, vh = on_trivet(lambda a: linalg.svd(a, full_matrices=False, subset_by_index=(1, 3)), a[:4])
    assert_close(s, np.linalg.svdvals(a[:4])[1:3])
    assert_close(a[:4] @ vh.T, u * s)


@every_type
@pytest.mark.parametrize("algorithm", [None, linalg.SvdAlgorithm.QR])
def test_svd(dtype, algorithm):
    a = random((2, 7, 4) if algorithm else (2, 4, 7), dtype)
    choices = [{"compute_uv": False}, {"full_matrices": False}, {"full_matrices": True}]
    values, thin, full = on_trivet(lambda a: [linalg.svd(a, algorithm=algorithm, **c) for c in choices], a)
    assert_close(values, np.linalg.svdvals(a))
    for u, s, vh in (thin, full):
        assert_close(u[..., :4] * s[:, None] @ vh[:, :4], a)
        assert_orthonormal_columns(u)
        assert_orthonormal_columns(adjoint(vh))


@every_type
def test_eig(dtype):
    a = random((2, 6, 6), dtype)

    def every_choice(a):
        return [
            linalg.eig(a, compute_left_eigenvectors=left, compute_right_eigenvectors=right)
            for left, right in itertools.product([False, True], repeat=2)
        ]

    (alone,), (_, right), (_, left), (values, *both) = on_trivet(every_choice, a)
    assert_close(alone, scipy.linalg.eigvals(a))
    assert_close(np.linalg.norm([left, right], axis=-2), np.ones((2, 2, 6)))
    assert_close(a @ right, right * values[:, None])
    assert_close(adjoint(left) @ a, values[..., None] * adjoint(left))
    assert_close(np.array(both), np.array([left, right]))


@every_type
def test_schur_hessenberg_and_tridiagonal(dtype):
    a, h = random((5, 5), dtype), positive_definite((5, 5), dtype)
    (form, vectors), (packed, _), (_, diagonal, beside, _) = on_trivet(
        lambda a, h: (linalg.schur(a), linalg.hessenberg(a), linalg.tridiagonal(h, lower=False)), a, h
    )
    assert_close(vectors @ form @ adjoint(vectors), a)
    assert not np.tril(form, -1 if np.iscomplexobj(a) else -2).any()
    assert_close(np.triu(packed, -1), scipy.linalg.hessenberg(a))
    assert_close(scipy.linalg.eigvalsh_tridiagonal(diagonal, beside), np.linalg.eigvalsh(h))


@every_type
def test_tridiagonal_solve_pivots(dtype):
    lower, diagonal, upper = random((3, 6), dtype)
    diagonal[0] = 0
    b = random((6, 2), dtype)
    a = np.diag(lower[1:], -1) + np.diag(diagonal) + np.diag(upper[:-1], 1)
    assert_close(on_trivet(linalg.tridiagonal_solve, lower, diagonal, upper, b), np.linalg.solve(a, b))


def test_singular_tridiagonal_system_fails_unless_perturbed():
    system = np.ones(2), np.ones(2), np.ones(2), np.array([[1.0], [2.0]])
    assert np.isnan(linalg.tridiagonal_solve(*system)).all()
    x = np.asarray(linalg.tridiagonal_solve(*system, perturb_singular=True))[:, 0]
    assert_close(np.abs(x / np.linalg.norm(x)), np.full(2, 0.5**0.5))  # the null vector


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_matrix_that_is_not_finite_gives_nan_quietly(bad, capfd):
    a = positive_definite((2, 30, 30), np.float32)
    a[1, 3, 3] = bad
    results = on_trivet(lambda a: [f(a) for f in (linalg.eigh, linalg.svd, linalg.eig, linalg.schur)], a)
    for result in jax.tree.leaves(results):
        assert np.isfinite(result[0]).all()
        assert np.isnan(result[1]).all()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (3, 0), (0, 3), (1, 1)])
def test_empty_and_single_entries_as_on_jax_cpu(shape):
    def factor(a):
        square = [linalg.cholesky, linalg.eigh, linalg.eig, linalg.schur] if shape[-1] == shape[-2] else []
        reductions = [linalg.hessenberg, linalg.tridiagonal] if square and shape[-1] else []
        return [f(a) for f in [linalg.lu, linalg.qr, linalg.svd, *square, *reductions]]

    a = np.full(shape, 4.0)
    expected = jax.jit(factor)(jax.device_put(a, jax.devices("cpu")[0]))
    jax.tree.map(
        lambda x, y: np.testing.assert_array_equal(x, y, strict=True), on_trivet(factor, a), expected
    )


def test_gradients():
    a = positive_definite((10, 10), np.float64)
    losses = [
        lambda a: 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(a))).sum(),
        lambda a: jnp.linalg.slogdet(a)[1],
        lambda a: jnp.log(jnp.linalg.eigvalsh(a)).sum(),
        lambda a: jnp.log(jnp.linalg.svdvals(a)).sum(),
    ]
    for gradient in on_trivet(lambda a: [jax.grad(loss)(a) for loss in losses], a):
        assert_close(gradient, np.linalg.inv(a))


def test_exported_program_with_a_symbolic_batch():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3, 4"), np.float64)
    exported = jax.export.export(jax.jit(jnp.linalg.svdvals))(shape)
    a = random((2, 3, 4), np.float64)
    assert_close(np.asarray(exported.call(a)), np.linalg.svdvals(a))


def test_algorithm_that_is_missing_is_refused():
    with pytest.raises(NotImplementedError, match="JACOBI algorithm for svd"):
        linalg.svd(np.eye(2), algorithm=linalg.SvdAlgorithm.JACOBI)


def explain(run, build, signature, body, status=0):
    program = f"func.func @main{signature} {{\n{body}\n}}"
    return run(build / "bin/trivet", "explain", "-", stdin=program, status=status)


def cholesky_plan(run, build, order):
    matrix = f"tensor<{order}x{order}xf32>"
    factor = f"stablehlo.cholesky %a, lower = true : {matrix}"
    body = f"%x = {factor}\n%y = {factor}\nreturn %x, %y : {matrix}, {matrix}"
    return explain(run, build, f"(%a: {matrix}) -> ({matrix}, {matrix})", body).stdout


@pytest.mark.skipif(os.environ.get("TRIVET_OPENCL_SCHEDULE") == "gpu", reason="larger ones stay on a GPU too")
def test_small_matrices_stay_on_the_device_and_equal_calls_are_made_once(run, build):
    assert cholesky_plan(run, build, 32).count("on the host") == 0
    assert cholesky_plan(run, build, 129).count("on the host, lapack.cholesky") == 1


@pytest.mark.parametrize(
    ("target", "operand", "results", "complaint"),
    [
        ("Qr", "3x2xf32", ["3x2xf32", "3xf32"], "T[...,m,n] -> T[...,m,n], T[...,k]"),
        ("Qr", "3x2xf32", ["3x2xf64", "2xf64"], "do not fit"),
        ("Qr", "3x2xi32", ["3x2xi32", "2xi32"], "do not fit"),
        ("Qr", "3xf32", ["3xf32", "f32"], "do not fit"),
        ("Qr", "4x3x2xf32", ["4x3x2xf32", "1x2xf32"], "do not fit"),
        ("Qr", "3x2xf32", ["3x2xf32"], "do not fit"),
        ("trivet.schur", "3x2xf32", ["3x2xf32"], "do not fit"),
        ("Eigh", "2x2xf32", ["2x2xf32", "2xf32"], "must start with a flag"),
    ],
)
def test_custom_call_of_the_wrong_form_is_refused(run, build, target, operand, results, complaint):
    types = ", ".join(f"tensor<{result}>" for result in results)
    call = f"%r:{len(results)} = stablehlo.custom_call @{target}(%a) : (tensor<{operand}>) -> ({types})"
    process = explain(run, build, f"(%a: tensor<{operand}>)", f"{call}\nreturn", status=1)
    assert complaint in process.stderr


@runs_once
def test_lapack_starts_no_threads_and_thread_count_changes_no_bit(run):
    script = """if True:
        import hashlib, os, jax, numpy as np
        from jax.numpy import linalg
        def factor(a):
            tall, definite = a.reshape(-1, 50), a + 400 * np.eye(400)
            square = linalg.eigh(a), linalg.svd(a), linalg.qr(a), linalg.inv(a), linalg.cholesky(definite)
            return jax.tree.leaves((square, linalg.qr(tall), linalg.qr(tall + 1j), linalg.solve(a, a[:, :9])))
        a = np.random.default_rng(0).standard_normal((400, 400), np.float32)
        compiled = jax.jit(factor).lower(a).compile()
        jax.jit(abs)(a).block_until_ready()
        before = len(os.listdir("/proc/self/task"))
        digest = hashlib.sha256(b"".join(np.asarray(x) for x in compiled(a))).hexdigest()
        print(digest, len(os.listdir("/proc/self/task")) - before)
    """
    one, seven = (run(sys.executable, "-c", script, TRIVET_THREADS=n) for n in (1, 7))
    assert one.stdout == seven.stdout
    assert one.stdout.split()[1] == "0"
