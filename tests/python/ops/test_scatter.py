"""Scatters of many updates, with keys in each order that takes another path, and sparse products.

The values are small integers, so every order of summing gives NumPy's answer exactly.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from conftest import runs_once
from jax.experimental import sparse
from numpy.testing import assert_array_equal

UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}


def key_orders(random, rows, count):
    """Some keys are out of range."""
    keys = random.integers(0, rows + rows // 50 + 1, count, np.int32)
    ordered = np.sort(keys)
    near = np.abs(ordered + random.integers(-9, 9, count, np.int32))
    almost = ordered.copy()
    almost[[count // 3, count // 3 + 20]] = almost[count // 3 + 20], almost[count // 3]
    return [keys, ordered, almost, near, np.sort(keys % 7) * np.int32(rows // 7), np.full_like(keys, rows)]


def expected(operation, array, keys, updates):
    result, fits = array.copy(), keys < len(array)
    if operation == "set":
        result[keys[fits]] = updates[fits]
    else:
        UFUNCS[operation].at(result, keys[fits], updates[fits])
    return result


@pytest.mark.parametrize(
    ("operation", "dtype", "shape", "count"),
    [
        pytest.param("add", np.float32, (37,), 40_001, marks=runs_once),
        pytest.param("add", np.int32, (9001,), 40_960, marks=runs_once),
        pytest.param("add", np.float32, (70_001,), 1100, marks=runs_once),
        pytest.param("add", np.float32, (5003, 3), 30_001, marks=runs_once),
        ("add", np.float32, (1001, 5, 9), 3001),
        pytest.param("add", np.float32, (13, 40), 5000, marks=runs_once),
        ("max", np.float32, (9001,), 30_001),
        pytest.param("min", np.int8, (300,), 20_001, marks=runs_once),
        pytest.param("max", np.bool_, (9001,), 20_001, marks=runs_once),
        pytest.param("set", np.float32, (7001, 2), 33_000, marks=runs_once),
        pytest.param("set", np.complex64, (9001,), 30_001, marks=runs_once),
    ],
)
def test_keys_in_any_order(operation, dtype, shape, count):
    random = np.random.default_rng(0)
    array, updates = (random.integers(-4, 5, (n, *shape[1:])).astype(dtype) for n in (shape[0], count))

    @jax.jit
    def scatter(array, keys, updates):
        def apply(x):
            return getattr(x.at[keys], operation)(updates, mode="drop")

        return apply(array), apply(jnp.ones_like(array)).astype(jnp.complex64 if operation == "set" else int)

    for keys in key_orders(random, shape[0], count):
        updated, fresh = scatter(array, keys, updates)
        assert_array_equal(updated, expected(operation, array, keys, updates))
        assert_array_equal(fresh, expected(operation, np.ones_like(array), keys, updates))


@runs_once
def test_irregular_and_batched_keys():
    random = np.random.default_rng(0)
    keys, x = (
        random.integers(0, 200, (9, 1001), np.int32),
        random.integers(-4, 5, (9, 1001)).astype(np.float32),
    )

    def sums(xp, add, keys, x):
        return [
            add((210,), xp.concatenate([keys[0], keys[1] + 9]), xp.concatenate([x[2], -x[3]])),
            add((210,), keys[0, :, None] + xp.arange(3), x[0, :, None] * xp.arange(3)),
            add((200, 200), (keys[0], keys[1]), x[0]),
            add((9, 200), (slice(None), keys[0]), x),
            add((200, 4), (keys[0], slice(1, 3)), x[:2].T),
        ]

    def add_at(shape, index, updates):
        np.add.at(result := np.zeros(shape), index, updates)
        return result

    got = jax.jit(lambda *both: sums(jnp, lambda shape, i, u: jnp.zeros(shape).at[i].add(u), *both))(keys, x)
    for actual, wanted in zip(got, sums(np, add_at, keys, x), strict=True):
        assert_array_equal(actual, wanted)
    batched = jax.jit(jax.vmap(lambda *both: jax.ops.segment_sum(*both, 200)))(x, keys)
    assert_array_equal(batched, add_at((9, 200), (np.arange(9)[:, None], keys), x))


@runs_once
def test_special_values():
    keys = np.arange(2000) % 5
    updates = np.array([[np.nan, 1], [-np.inf, -np.inf], [-0.0, -0.0], [0.0, -0.0], [np.inf, -3]], np.float32)
    updates = np.concatenate([np.tile(updates[:, 0], 200), np.tile(updates[:, 1], 200)])
    array = np.array([0, -np.inf, -0.0, -0.0, 0, 1e-42, -np.nan], np.float32)
    got = jax.jit(lambda a, k, u: [getattr(a.at[k], name)(u) for name in UFUNCS])(array, keys, updates)
    wanted = [[-np.inf, -0.0, 0.0, np.inf], [-np.inf, -0.0, -0.0, -3], [-np.inf, -0.0, 0.0, np.inf]]
    for actual, middle in zip(map(np.asarray, got), wanted, strict=True):
        assert np.isnan(actual[0])
        assert actual[1:].tobytes() == np.concatenate([np.array(middle, np.float32), array[5:]]).tobytes()


@runs_once
@pytest.mark.parametrize("rows", [4, 100_000])
def test_a_long_sum_into_one_bin_is_accurate(rows):
    x = np.random.default_rng(0).random(300_000, np.float32)
    total = jax.jit(jax.ops.segment_sum, static_argnums=2)(x, np.full(x.size, 3), rows)[3]
    assert total == pytest.approx(x.sum(dtype=np.float64), rel=1e-6)


@runs_once
@pytest.mark.parametrize("kind", [sparse.BCOO, sparse.BCSR])
def test_sparse_products(kind):
    random = np.random.default_rng(0)
    places = random.integers(0, 3001, (2, 20_000))
    matrix = scipy.sparse.csr_matrix((random.integers(1, 5, 20_000).astype(np.float32), places), (3001, 3001))
    x = random.integers(-4, 5, (3001, 20)).astype(np.float32)

    def products(a, x):
        return a @ x[:, 0], a @ x, jax.vjp(lambda x: a @ x, x)[1](x)[0]

    got = jax.jit(products)(kind.from_scipy_sparse(matrix), x)
    for actual, wanted in zip(got, [matrix @ x[:, 0], matrix @ x, matrix.T @ x], strict=True):
        assert_array_equal(actual, wanted)
