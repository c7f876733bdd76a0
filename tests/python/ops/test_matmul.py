"""Matmuls against NumPy, at sizes below, at and above each tile and block."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import digits, exact
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu_schedule


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 70, 33),
        (33, 70, 1),
        (3, 64, 3),
        (5, 40, 15),
        (6, 8, 16),
        (7, 513, 17),
        (101, 1030, 150),
        (300, 96, 530),
        (1, 523, 141),
        (2, 2051, 70),
        (4, 70, 1030),
        (650, 301, 3),
        (11, 263, 300),
        (50, 259, 21),
    ],
)
def test_every_order_of_the_operands(m, k, n):
    a, b, shift = digits(m, k), digits(k, n), digits(n)

    def matmuls(a, a_transposed, b, b_transposed):
        return [a @ b + shift, a_transposed.T @ b, a @ b_transposed.T, (a_transposed.T @ b_transposed.T).T]

    got = jax.jit(matmuls)(a, a.T.copy(), b, b.T.copy())
    want = exact("mk,kn->mn", a, b)
    for ours, theirs in zip(got, [want + shift, want, want, want.T], strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("bqhd,bkhd->bhqk", (2, 19, 3, 24), (2, 33, 3, 24)),
        ("bhqk,bkhd->bqhd", (2, 3, 19, 33), (2, 33, 3, 24)),
        ("abk,kcd->cadb", (5, 6, 20), (20, 4, 7)),
        ("km,kn->mn", (8192, 9), (8192, 20)),
        ("ikb,kjb->ijb", (7, 9, 16), (9, 8, 16)),
        ("mk,kn->mn", (4, 0), (0, 5)),
        ("bij,bjk->bik", (301, 4, 3), (301, 3, 5)),
        ("bk,bnk->bn", (2, 1061), (2, 35, 1061)),
        ("amk,ank->mn", (6, 2, 512), (6, 17, 512)),
        ("mk,bkn->bmn", (7, 20), (3, 20, 100)),
    ],
)
def test_batches_and_long_sums(formula, left, right):
    a, b = digits(*left), digits(*right)
    assert_array_equal(jax.jit(lambda a, b: jnp.einsum(formula, a, b))(a, b), exact(formula, a, b))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (np.int8, np.int32),
        (jnp.bfloat16, np.float32),
        (np.float16, np.float16),
        (np.float64, np.float64),
        (bool, bool),
    ],
)
def test_element_types(dtype, result):
    a, b = digits(13, 259, dtype=dtype), digits(259, 131, dtype=dtype)

    def matmuls(a, b, b_transposed):
        pairs = [(a, b), (a, b_transposed.T), (a[:1], b), (a[:1], b_transposed.T)]
        return [jnp.dot(*pair, preferred_element_type=result) for pair in pairs]

    with jax.enable_x64(dtype == np.float64):
        got = jax.jit(matmuls)(a, b, b.T.copy())
    for ours in got:
        assert ours.dtype == result
        assert_array_equal(ours, exact("mk,kn->mn", a, b).astype(result)[: len(ours)])


def test_only_a_slice_of_a_matmul():
    a, b = digits(3, 20, 40), digits(40, 50)

    def parts(xp, a, b):
        return [
            (a @ b)[:, -1:],
            (a @ b)[1:, 3:18:2, 7:],
            xp.tensordot(a, b, 1).transpose(2, 0, 1)[5:45, :, 2:],
        ]

    for ours, theirs in zip(jax.jit(functools.partial(parts, jnp))(a, b), parts(np, a, b), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("rows", [1, 4, 30])
def test_quantised_weights(rows):
    a, b, scales = digits(rows, 259), digits(259, 131, dtype=np.int8), digits(131)

    def matmuls(a, b, transposed, scales):
        return [a @ (b * scales), a @ (transposed * scales[:, None]).T]

    for ours in jax.jit(matmuls)(a, b, b.T.copy(), scales):
        assert_array_equal(ours, exact("mk,kn->mn", a, b * scales))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_small_integers_over_their_whole_range(dtype):
    limits = np.iinfo(dtype)
    a, b = (
        np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, True)
        for shape in [(2, 19, 70), (2, 70, 21)]
    )
    a[:, 0], b[..., 0] = limits.min, limits.min

    def matmuls(a, b, b_transposed):
        pairs = [
            ("bmk,bkn->bmn", a, b),
            ("bmk,bnk->bmn", a, b_transposed),
            ("bmk,bkn->bmn", a[..., 1:], b[:, 1:]),
        ]
        return [jnp.einsum(*pair, preferred_element_type=np.int32) for pair in pairs]

    wide_a, wide_b = a.astype(np.int64), b.astype(np.int64)
    want = [wide_a @ wide_b, wide_a @ wide_b, wide_a[..., 1:] @ wide_b[:, 1:]]
    for ours, theirs in zip(jax.jit(matmuls)(a, b, b.swapaxes(1, 2).copy()), want, strict=True):
        assert_array_equal(ours, theirs.astype(np.int32))


@pytest.mark.parametrize("rows", [1, 5, 20])
def test_complex_matmuls(rows):
    a, b = (np.complex64(digits(*shape) + 1j * digits(*shape, seed=1)) for shape in [(rows, 261), (261, 130)])
    for ours in jax.jit(lambda a, b, transposed: [a @ b, a @ transposed.T, (transposed @ a.T).T])(
        a, b, b.T.copy()
    ):
        assert_array_equal(ours, a.astype(complex) @ b)


def test_a_transposed_weight_in_a_loop():
    weight, x = digits(40, 40), digits(24, 40)

    def steps(xp, loop, weight, x):
        transposed = weight.T
        return loop(0, 3, lambda _, x: xp.clip(x @ transposed + x @ weight, -9, 9), x)

    def plain_loop(first, end, step, x):
        return functools.reduce(lambda x, i: step(i, x), range(first, end), x)

    got = jax.jit(functools.partial(steps, jnp, lax.fori_loop))(weight, x)
    assert_array_equal(got, steps(np, plain_loop, weight, x))


@pytest.mark.skipif(getattr(jax.devices()[0], "backend", "") == "opencl", reason="slow to compile")
@pytest.mark.parametrize(("k", "n"), [(301, 259), (512, 1024), (70, 2500)])
def test_few_rows_times_weights_from_memory(k, n):
    """Each way of streaming, packing and splitting, with edges. The table makes the model a large one."""
    random = np.random.default_rng(k)
    w, *rows = (
        random.integers(-6, 7, shape).astype(np.float32)
        for shape in [(k, n), *((m, k) for m in (2, 3, 7, 16, 29, 101))]
    )

    def model(rows, w, transposed, table):
        return [(jnp.maximum(x @ w, table[0]), x @ transposed.T) for x in rows]

    results = jax.jit(model)(rows, w, w.T.copy(), jnp.zeros(1 << 22))
    for x, (activations, products) in zip(rows, results, strict=True):
        assert_array_equal(activations, np.maximum(x.astype(float) @ w, 0))
        assert_array_equal(products, x.astype(float) @ w)
