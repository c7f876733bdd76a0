"""StableHLO's batch normalisation ops, which other hosts than JAX send, against JAX's cpu backend."""

import jax
import numpy as np

EPSILON = 0.125


def normalise(data, scale, offset):
    mean, variance = data.mean((0, 2), keepdims=True), data.var((0, 2), keepdims=True)
    return (data - mean) / (variance + EPSILON) ** 0.5 * scale[:, None] + offset[:, None]


def test_training_inference_and_gradient(run_ops):
    generator = np.random.default_rng(0)
    data, gradient = generator.normal(1, 2, (2, 4, 3, 5)).astype(np.float32)
    scale, offset = generator.normal(size=(2, 3)).astype(np.float32)
    mean, variance = data.mean((0, 2)), data.var((0, 2))
    with jax.default_device(jax.devices("cpu")[0]):
        output, pull_back = jax.vjp(normalise, data, scale, offset)
        expected = [[output, mean, variance], [output], list(pull_back(gradient))]

    uses = {"training": "%0, %1, %2", "inference": "%0, %1, %2, %3, %4", "grad": "%0, %1, %3, %4, %5"}
    attributes = f"{{epsilon = {EPSILON} : f32, feature_index = 1 : i64}}"
    ops = [f'"stablehlo.batch_norm_{kind}"({operands}) {attributes}' for kind, operands in uses.items()]
    results = run_ops(ops, [data, scale, offset, mean, variance, gradient], expected)
    for actual, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)
