"""jax.random and the random ops. A seed must give what it gives on JAX's own CPU backend."""

import jax
import numpy as np
import pytest
from jax import lax, random
from numeric_cases import compute


def assert_like_jax(function, *operands, tolerance=0):
    actual, expected = compute(function, *operands), compute(function, *operands, backend="cpu")
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        if tolerance and np.issubdtype(theirs.dtype, np.floating):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=str(path))
        else:
            np.testing.assert_array_equal(ours, theirs, str(path), strict=True)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_keys_and_bits(generator):
    def draw(seed):
        first, second = random.split(random.fold_in(random.key(seed, impl=generator), 7))
        return random.key_data(second), random.bits(first, (3, 7), np.uint32), random.uniform(second, (33,))

    assert_like_jax(draw, 2**40 + 12345)


@pytest.mark.parametrize("algorithm", ["RNG_DEFAULT", "RNG_PHILOX", "RNG_THREE_FRY"])
def test_bit_generators(algorithm):
    requests = [((), np.uint32), ((3, 4, 5), np.uint32), ((3, 5, 3), np.uint8), ((7,), np.uint64)]

    def draw(state):
        chosen = getattr(lax.RandomAlgorithm, algorithm)
        return [lax.rng_bit_generator(state, shape, dtype, chosen) for shape, dtype in requests]

    # The counter is about to carry.
    assert_like_jax(draw, np.array([0x0123456789ABCDEF, 2**64 - 2], np.uint64))


def test_distributions_by_formula():
    def draw(seed):
        key = random.key(seed)
        names = ["normal", "exponential", "gumbel", "laplace", "logistic"]
        return {name: getattr(random, name)(key, (50,), np.float32) for name in names} | {
            "double": random.normal(key, (50,), np.float64),
            "truncated": random.truncated_normal(key, -1, 2, (50,), np.float32),
            "bernoulli": random.bernoulli(key, 0.3, (50,)),
            "randint": random.randint(key, (50,), -5, 1000),
            "categorical": random.categorical(key, np.linspace(0, 1, 9, dtype=np.float32), shape=(50,)),
            "permutation": random.permutation(key, 50),
        }

    assert_like_jax(draw, 1, tolerance=1e-5)


def test_distributions_by_rejection():
    def draw(seed):
        key = random.key(seed)
        return random.gamma(key, np.float32([0.5, 2, 9])), random.poisson(key, np.float32([0.5, 4, 50]))

    assert_like_jax(draw, 2, tolerance=1e-4)


def test_rng_uniform():
    def draw(low, high):
        floats = [lax.rng_uniform(low.astype(np.float32), high.astype(np.float32), (4000,)) for _ in range(2)]
        return floats, lax.rng_uniform(low, high, (4000,))

    (first, second), integers = compute(draw, np.int32(-2), np.int32(3))
    for sample in first, second, integers:
        assert sample.min() >= -2 and sample.max() < 3
        np.testing.assert_allclose(np.histogram(sample, 5, (-2, 3))[0], 800, rtol=0.15)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_rng_uniform_draws_anew_in_each_call_iteration_and_program():
    def draw():
        return lax.scan(lambda state, _: (state, lax.rng_uniform(0.0, 1.0, (4,))), 0, length=5)[1]

    compiled = jax.jit(draw)
    draws = np.concatenate([compiled(), compiled(), jax.jit(lambda: draw())()])
    assert len(np.unique(draws, axis=0)) == 15


def test_philox_with_a_long_counter(run_ops):
    # The known answer of the generator's authors, for a key and counter of all ones.
    state = np.full(3, 2**64 - 1, np.uint64)
    known = np.array([0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD], np.uint32)
    op = '"stablehlo.rng_bit_generator"(%0) {rng_algorithm = #stablehlo<rng_algorithm PHILOX>}'
    [[next_state, bits]] = run_ops([op], [state], [[state, known]])
    np.testing.assert_array_equal(bits, known)
    assert next_state.tolist() == [2**64 - 1, 0, 0]


def test_rng_normal(run_ops):
    op = '"stablehlo.rng"(%0, %1, %2) {rng_distribution = #stablehlo<rng_distribution NORMAL>}'
    operands = [np.float32(5), np.float32(2), np.array([20000])]
    [[sample]] = run_ops([op], operands, [[np.empty(20000, np.float32)]])
    np.testing.assert_allclose(
        np.quantile(sample, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), [1, 3, 5, 7, 9], atol=0.15
    )
