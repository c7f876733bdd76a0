"""Reductions, scans, matmuls and scatters at the shapes that decide a GPU's vectors and row groups.

Inputs are small integers, so every order of a sum gives the exact answer.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

pytestmark = pytest.mark.gpu_schedule


def integers(*shape, dtype=np.float32, limit=4):
    return np.random.default_rng(shape).integers(-limit, limit, shape).astype(dtype)


def check(function, reference, *arguments):
    want = reference(*(argument.astype(np.float64) for argument in arguments))
    np.testing.assert_array_equal(jax.jit(function)(*arguments), want)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("dtype", "k", "n"),
    [(np.float32, 300, 72), (jnp.bfloat16, 1112, 40), (np.int8, 66, 130), (jnp.int4, 96, 72)],
)
def test_vector_times_matrix(dtype, k, n, is_transposed):
    def product(x, w, bias):
        return x @ (w.T if is_transposed else w).astype(x.dtype) + bias

    w = integers(n, k, dtype=dtype) if is_transposed else integers(k, n, dtype=dtype)
    check(product, product, integers(k), w, integers(n))


@pytest.mark.parametrize(("shape", "axis"), [((700, 12), 0), ((3, 1004), 1), ((600, 8), 1), ((5, 6, 64), 1)])
def test_reductions_by_vectors(shape, axis):
    def reductions(x):
        return x.argmax(axis) + 2 * x.sum(axis) + (x > 2).any(axis) + x.max(axis, initial=1)

    check(reductions, reductions, integers(*shape))


def test_a_reduction_across_columns_keeps_its_order():
    x = integers(333, 24, limit=100)
    got = jax.jit(lambda x: lax.reduce(x, np.float32(0), lambda a, b: jnp.where(b > 0, b, a), [0]))(x)
    np.testing.assert_array_equal(got, [column[column > 0][-1] for column in x.T])


@pytest.mark.parametrize(
    ("shape", "axis", "reverse"),
    [
        ((3, 1500), 1, False),
        ((9, 100), 1, True),
        ((301, 5), 0, True),
        ((301, 8), 1, True),
        ((301, 4), 1, False),
    ],
)
def test_scans(shape, axis, reverse):
    def reference(x):
        return np.flip(np.flip(x, axis).cumsum(axis), axis) + x if reverse else x.cumsum(axis) + x

    check(lambda x: lax.cumsum(x, axis, reverse) + x, reference, integers(*shape))


@pytest.mark.parametrize(("m", "k", "n"), [(16, 264, 28), (70, 130, 66), (36, 75, 131)])
def test_matmul_of_operands_along_k(m, k, n):
    def product(a, b, c):
        return a @ b.T + c.T

    check(product, product, integers(m, k), integers(n, k), integers(n, m))


@pytest.mark.parametrize(("k", "n"), [(12, 16), (6, 10)])
def test_many_small_matmuls(k, n):
    def product(a, b):
        return a @ b + 1

    check(product, product, integers(130, 7, k), integers(130, k, n))


def test_wide_rows_are_added_at_repeated_indices():
    table, rows = integers(1000, 96), integers(200, 96)
    indices = np.random.default_rng(0).zipf(1.5, 200).astype(np.int32) % 1000
    want = table.copy()
    np.add.at(want, indices, rows)
    np.testing.assert_array_equal(jax.jit(lambda x, i, u: x.at[i].add(u))(table, indices, rows), want)
