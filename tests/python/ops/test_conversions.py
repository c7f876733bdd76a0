"""convert and bitcast_convert, against ml_dtypes and NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numeric_cases import HAS_NEWEST_JAX, assert_identical, compute, edge_integers, name_of

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.newest_jax]

SMALL_INTEGERS = [jnp.int2, jnp.uint2, jnp.int4, jnp.uint4, np.int8, np.uint8]
EIGHT_BITS = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
SMALL_FLOATS = [jnp.float4_e2m1fn] + [getattr(jnp, f"float8_{name}") for name in EIGHT_BITS]
if HAS_NEWEST_JAX:
    SMALL_FLOATS += [jnp.float6_e2m3fn, jnp.float6_e3m2fn, jnp.float8_e5m3fnu]
WIDE_INTEGERS = [np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
WIDE_FLOATS = [jnp.bfloat16, np.float16, np.float32, np.float64]
SMALL = [np.bool_, *SMALL_INTEGERS, *SMALL_FLOATS]


def every_value(dtype):
    if dtype is np.bool_:
        return np.array([False, True])
    bits = (jnp.finfo if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo)(dtype).bits
    return np.arange(1 << bits).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def reference(values, dtype):
    if not jnp.issubdtype(dtype, jnp.integer):
        return values.astype(np.float64).astype(dtype)
    info = jnp.iinfo(dtype)
    if jnp.issubdtype(values.dtype, jnp.floating):
        exact = np.nan_to_num(values.astype(np.float64)).tolist()
        return np.array([min(max(int(value), info.min), info.max) for value in exact], dtype)
    return np.array([(int(value) - info.min) % (1 << info.bits) + info.min for value in values], dtype)


def check_conversions(values, targets):
    results = compute(lambda x: [lax.convert_element_type(x, target) for target in targets], values)
    exact = values.astype(np.float64)
    for target, actual in zip(targets, results, strict=True):
        # A format with no NaN may answer anything to one, and subnormal f32 may be taken for zero.
        is_defined = (
            ~np.isnan(exact)
            if name_of(target).startswith(("float4", "float6"))
            else np.ones(len(values), bool)
        )
        if target is np.bool_:
            is_defined &= (exact == 0) | ~(abs(exact) < np.finfo(np.float32).tiny)
        assert_identical(actual[is_defined], reference(values, target)[is_defined], name_of(target))


@pytest.mark.parametrize("dtype", SMALL, ids=name_of)
def test_every_small_value_to_every_type(dtype):
    check_conversions(every_value(dtype), SMALL + WIDE_INTEGERS + WIDE_FLOATS)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=name_of)
def test_wide_floats_to_every_type(dtype):
    # These have every exponent and every tie of the small formats, and the edges of each integer type.
    values = every_value(jnp.bfloat16)[::4].astype(np.float64)
    values = values[(values == 0) | ~(abs(values) < 2.0**-126)]
    edges = np.array([127.5, 255.5, 32767.5, 65535.5, 2.0**31 - 128, 2.0**32 - 256, 1.03125 + 2.0**-7])
    check_conversions(
        np.concatenate([values, edges, -edges]).astype(dtype), SMALL + WIDE_INTEGERS + WIDE_FLOATS
    )


@pytest.mark.parametrize("dtype", WIDE_INTEGERS, ids=name_of)
def test_wide_integers_to_every_type(dtype):
    values = np.concatenate([edge_integers(dtype), np.arange(600, dtype=dtype)])
    check_conversions(values, SMALL + WIDE_INTEGERS + WIDE_FLOATS)


def test_no_double_rounding():
    # Each is just above a tie of bf16, by less than f32 can hold.
    above_tie = 2**40 + 2**32 + 1
    results = compute(
        lambda *values: [value.astype(jnp.bfloat16) for value in values],
        np.int64(above_tie),
        np.float64(above_tie),
    )
    assert [float(result) for result in results] == [2**40 + 2**33] * 2


def test_bitcasts_between_widths():
    words = np.random.default_rng(0).integers(0, 2**64, (3, 5), np.uint64)
    narrower = [np.uint8, np.int16, np.int32]
    pieces = [words.view(dtype).reshape(3, 5, -1) for dtype in narrower]
    nibbles = np.stack([pieces[0] & 15, pieces[0] >> 4], -1).reshape(3, 5, 16).astype(jnp.uint4)
    pieces.append(nibbles)

    def cut_and_join(words, pieces):
        cut = [lax.bitcast_convert_type(words, piece.dtype) for piece in pieces]
        return cut, [lax.bitcast_convert_type(piece, np.uint64) for piece in pieces]

    cut, joined = compute(cut_and_join, words, pieces)
    for expected, actual, whole in zip(pieces, cut, joined, strict=True):
        assert_identical(actual, expected)
        assert_identical(whole, words)
