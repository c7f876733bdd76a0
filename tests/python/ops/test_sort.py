"""Sorts and top_k against NumPy, in shapes that reach each method, with whole rows and shared ones."""

import functools
import os

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import compute, name_of
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu_schedule


def awkward(dtype, *shape):
    """Many ties, and the type's extremes."""
    random = np.random.default_rng(shape)
    if dtype is np.bool_:
        return random.random(shape) < 0.5
    if jnp.issubdtype(dtype, jnp.floating):
        usual = np.round(random.normal(size=shape) * 20) / 7
        rare = random.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
    else:
        limits = jnp.iinfo(dtype)
        usual = random.integers(limits.min, limits.max, shape, np.int64 if limits.min else np.uint64)
        rare = random.choice(np.array([limits.min, limits.max, 1], usual.dtype), shape)
    return np.where(random.random(shape) < 0.2, rare, usual).astype(dtype)


def comparable(x):
    return x.astype(np.float64) if x.dtype.itemsize < 8 else x


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 1), 1), ((3,), 0), ((13, 65), 1), ((2, 40, 9), 1), ((2, 5003), 1), ((70001,), 0)]
)
def test_floats_keep_ties_in_order(shape, axis):
    x = awkward(np.float32, *shape)
    values, places = compute(lambda x: (jnp.sort(x, axis), jnp.argsort(x, axis)), x)
    assert_array_equal(places, np.argsort(x, axis, kind="stable"))
    assert_same_bits(values, np.take_along_axis(x, places, axis))


@pytest.mark.parametrize(
    "dtype",
    [np.bool_, jnp.int4, np.uint8, np.int32, np.uint64, jnp.bfloat16, np.float16, np.float64],
    ids=name_of,
)
def test_every_kind_of_key(dtype):
    arrays = awkward(dtype, 9, 30), awkward(dtype, 1, 3000)
    results = compute(lambda short, long: (jnp.sort(short), jnp.sort(long)), *arrays)
    for x, result in zip(arrays, results, strict=True):
        assert_same_bits(result, np.take_along_axis(x, np.argsort(comparable(x), kind="stable"), 1))


@pytest.mark.parametrize("shape", [(7, 50), (1, 40000)])
def test_several_keys_and_payloads(shape):
    arrays = [awkward(dtype, *shape) for dtype in (np.int8, np.float32, np.int64, np.float64, np.bool_)]
    arrays[0] //= 64
    order = np.lexsort(arrays[2::-1])
    for x, result in zip(arrays, compute(lambda *arrays: lax.sort(arrays, num_keys=3), *arrays), strict=True):
        assert_same_bits(result, np.take_along_axis(x, order, 1))


def test_digits_that_all_keys_share():
    x = np.random.default_rng(0).integers(0, 50, (2, 40000), np.int32) << np.int32([[0], [13]])
    assert_array_equal(compute(jnp.argsort, x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [((21, 70), 3, np.float32), ((3, 5001), 40, jnp.bfloat16), ((1, 70001), 700, np.float64)],
)
def test_top_k(shape, k, dtype):
    noise = np.random.default_rng(0).normal(size=shape).astype(dtype)
    mostly_masked = np.where(np.arange(shape[1]) % 1500 == 7, noise, -np.inf).astype(dtype)
    top_k = functools.partial(lax.top_k, k=k)
    for x in noise, mostly_masked, np.sort(comparable(noise)).astype(dtype):
        values, places = compute(top_k, x)
        assert_array_equal(places, np.argsort(-comparable(x), kind="stable")[:, :k])
        assert_same_bits(values, np.take_along_axis(x, places, 1))


def test_start_of_a_sort_by_several_keys():
    first, second = awkward(np.bool_, 2, 6000), awkward(np.int32, 2, 6000)
    result = compute(lambda *keys: lax.sort(keys, num_keys=2)[1][:, :9], first, second)
    assert_array_equal(result, np.take_along_axis(second, np.lexsort((second, first)), 1)[:, :9])


def sort_by(comparison):
    """Text for a sort of %0 and %1. It compares %a with %b, of the first, and %c with %d."""
    parameters = ", ".join(f"%{name}: tensor<i32>" for name in "abcd")
    body = f"^bb0({parameters}): {comparison} stablehlo.return %before : tensor<i1>"
    return f'"stablehlo.sort"(%0, %1) ({{ {body} }}) {{dimension = 1 : i64, is_stable = true}}'


def compared(name, direction, left, right):
    types = "(tensor<i32>, tensor<i32>) -> tensor<i1>"
    return f"%{name} = stablehlo.compare {direction}, %{left}, %{right} : {types}\n"


@pytest.mark.parametrize("shape", [(11, 21), (3, 1500), (1, 20001)])
def test_comparators_written_otherwise(shape, run_ops):
    x, y = np.random.default_rng(0).integers(-50, 50, (2, *shape), np.int32)
    no_key = (
        "%gap = stablehlo.subtract %a, %b : tensor<i32>\n%zero = stablehlo.constant dense<0> : tensor<i32>\n"
    )
    no_key += compared("before", "GT", "gap", "zero")
    chosen = (
        compared("tie", "EQ", "b", "a")
        + compared("first", "GT", "b", "a")
        + compared("second", "GT", "c", "d")
    )
    chosen += "%before = stablehlo.select %tie, %second, %first : tensor<i1>, tensor<i1>\n"
    results = run_ops([sort_by(no_key), sort_by(chosen)], [x, y], [[x, y]] * 2)
    for (xs, ys), order in zip(results, [np.lexsort([-x]), np.lexsort([-y, x])], strict=True):
        assert_array_equal(xs, np.take_along_axis(x, order, 1))
        assert_array_equal(ys, np.take_along_axis(y, order, 1))


@pytest.mark.parametrize(("keys", "operands"), [(1, 600), (3, 9), (12, 14), (530, 530)])
@pytest.mark.parametrize(("shape", "axis"), [((37,), 0), ((300, 3), 0), ((5, 9), 1)])
def test_many_operands(keys, operands, shape, axis):
    random = np.random.default_rng(0)
    types = [np.float32, np.int8, np.bool_]
    arrays = [(random.random(shape) < 0.1 + i % 7 / 20).astype(types[i % 3]) for i in range(operands)]
    # PoCL takes a minute to build a work-group's comparator of 530 keys.
    is_slow = keys > 100 and os.environ.get("TRIVET_OPENCL_SCHEDULE") == "gpu"
    if operands > 100 and (len(shape) > 1 or is_slow):
        arrays, keys = arrays[:70], min(keys, 70)
    order = np.lexsort(arrays[:keys][::-1], axis)
    results = compute(lambda *arrays: lax.sort(arrays, axis, num_keys=keys), *arrays)
    assert_array_equal(results, [np.take_along_axis(array, order, axis) for array in arrays])
