"""Libraries built on JAX, and the GPT-2 sample. Each is imported only by the process that measures it."""

import os
import runpy
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.programs.program import Job, Random, Tree, noise, program, weights


def filled(random: Random, shapes: Tree) -> Tree:
    """Parameters that are the same on every platform, and cost no compilation."""
    return jax.tree.map(lambda leaf: weights(random, *leaf.shape), shapes)


@program(needs=("flax", "optax"))
def flax_optax_step(random: Random) -> Job:
    import flax.linen as nn
    import optax

    class VisionTransformer(nn.Module):
        @nn.compact
        def __call__(self, images: Array) -> Tree:
            x = nn.Conv(96, (4, 4), 4)(images).reshape(len(images), -1, 96)
            for _ in range(2):
                x += nn.MultiHeadDotProductAttention(3)(nn.LayerNorm()(x))
                x += nn.Dense(96)(nn.gelu(nn.Dense(384)(nn.LayerNorm()(x))))
            return nn.Dense(10)(x.mean(1))

    network = VisionTransformer()
    # Adam's usual epsilon would blow up the rounding noise in gradients that are zero in theory.
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3, eps=1e-3))

    def step(parameters: Tree, images: Array, labels: Array) -> Tree:
        def loss(parameters: Tree) -> Tree:
            logits = network.apply(parameters, images)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradient = jax.value_and_grad(loss)(parameters)
        updates, _ = optimiser.update(gradient, optimiser.init(parameters), parameters)
        return value, optax.apply_updates(parameters, updates)

    images, labels = noise(random, 16, 32, 32, 3), random.integers(0, 10, 16, np.int32)
    return step, (filled(random, jax.eval_shape(network.init, jax.random.key(0), images)), images, labels)


@program(needs=("equinox", "diffrax"), tolerance=1e-2)
def diffrax_neural_ode(random: Random) -> Job:
    import diffrax
    import equinox

    shapes = equinox.filter_eval_shape(equinox.nn.MLP, 3, 3, 32, 2, jnp.tanh, key=jax.random.key(0))
    shapes, structure = equinox.partition(shapes, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))

    def loss(parameters: Tree, start: Array) -> Array:
        field = equinox.combine(parameters, structure)
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda time, y, _: field(y)),
            diffrax.Tsit5(),
            t0=0,
            t1=10,
            dt0=0.1,
            y0=start,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 10, 20)),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        )
        return jnp.mean(jnp.square(solution.ys))

    return jax.value_and_grad(loss), (filled(random, shapes), noise(random, 3))


# Markov chains diverge at the first difference in rounding, so only their means can agree.
@program(needs=("numpyro",), tolerance=5e-2)
def numpyro_nuts(random: Random) -> Job:
    import numpyro
    from numpyro import distributions

    def model(x: Array, y: Array) -> None:
        slopes = numpyro.sample("slopes", distributions.Normal(0, 5).expand([x.shape[1]]))
        numpyro.sample("y", distributions.Bernoulli(logits=x @ slopes), obs=y)

    def posterior_mean(x: Array, y: Array) -> Tree:
        sampler = numpyro.infer.NUTS(model)
        state = sampler.init(jax.random.key(0), 200, model_args=(x, y), model_kwargs={})

        def draw(state: Tree, _: None) -> Tree:
            return sampler.sample(state, (x, y), {}), state.z["slopes"]

        return lax.scan(draw, state, length=700)[1][200:].mean(0)

    x = noise(random, 500, 6)
    return posterior_mean, (x, np.float32(x @ noise(random, 6) > random.logistic(size=500)))


@program(needs=("keras",), tolerance=1e-2)
def keras_gradient(random: Random) -> Job:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    layers = keras.layers
    with keras.StatelessScope(initialize_variables=False):
        model = keras.Sequential(
            [
                layers.Input((128, 9)),
                layers.Conv1D(48, 5, padding="same", activation="tanh"),
                layers.LayerNormalization(),
                layers.AveragePooling1D(2),
                layers.LSTM(48),
                layers.Dense(6),
            ]
        )
    seeds = [np.zeros(variable.shape, variable.dtype) for variable in model.non_trainable_variables]

    def loss(parameters: Tree, signals: Array, labels: Array) -> Tree:
        logits, _ = model.stateless_call(parameters, seeds, signals)
        return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True).mean()

    parameters = [weights(random, *variable.shape) for variable in model.trainable_variables]
    return jax.value_and_grad(loss), (
        parameters,
        noise(random, 32, 128, 9),
        random.integers(0, 6, 32, np.int32),
    )


@program(needs=("blackjax",), tolerance=5e-2)
def blackjax_hmc(random: Random) -> Job:
    """Sixteen chains on a logistic regression, and the mean of their draws."""
    import blackjax

    def sample(features: Array, labels: Array, starts: Array) -> Array:
        def log_density(w: Array) -> Array:
            return jax.nn.log_sigmoid(labels * (features @ w)).sum() - w @ w / 2

        kernel = blackjax.hmc(log_density, 0.02, jnp.ones(starts.shape[1]), 10)

        def step(state: Tree, key: Array) -> tuple[Tree, Array]:
            return (state := kernel.step(key, state)[0]), state.position

        def chain(start: Array, keys: Array) -> Array:
            return jnp.mean(lax.scan(step, kernel.init(start), keys)[1], axis=0)

        return jax.vmap(chain)(starts, jax.random.split(jax.random.key(0), (len(starts), 100))).mean(0)

    features = noise(random, 500, 20)
    labels = np.sign(features @ noise(random, 20) + noise(random, 500, spread=3))
    return sample, (features, labels, noise(random, 16, 20, spread=0.1))


@program(needs=("optimistix",), tolerance=1e-2)
def optimistix_curve_fits(random: Random) -> Job:
    """Levenberg-Marquardt on 256 damped oscillations at once."""
    import optimistix

    times = np.linspace(0, 3, 100, dtype=np.float32)

    def curve(p: Array) -> Array:
        return p[0] * jnp.exp(-p[1] * times) * jnp.cos(p[2] * times) + p[3]

    def fit(truth: Array, errors: Array) -> Tree:
        solver, data = optimistix.LevenbergMarquardt(1e-4, 1e-4), curve(truth) + errors
        return optimistix.least_squares(
            lambda p, _: curve(p) - data, solver, jnp.ones(4), max_steps=30, throw=False
        ).value

    return jax.vmap(fit), (1 + noise(random, 256, 4, spread=0.1), noise(random, 256, 100, spread=0.01))


@program(needs=("ott",), tolerance=1e-2)
def ott_sinkhorn_gradient(random: Random) -> Job:
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers.linear import solve

    def cost(x: Array, y: Array) -> Tree:
        return solve(PointCloud(x, y, epsilon=0.5), min_iterations=50, max_iterations=50).reg_ot_cost

    return jax.value_and_grad(cost), (noise(random, 600, 3), 1 + noise(random, 500, 3))


@program(needs=("tinygp",), has_64_bit_types=True)
def tinygp_likelihood(random: Random) -> Job:
    import tinygp

    def log_likelihood(logarithms: Array, x: Array, y: Array) -> Tree:
        variance, length, jitter = jnp.exp(logarithms)
        return tinygp.GaussianProcess(
            variance * tinygp.kernels.ExpSquared(length), x, diag=jitter
        ).log_probability(y)

    x = noise(random, 700, 2, dtype=np.float64)
    return jax.value_and_grad(log_likelihood), (np.array([0.0, 0, -2]), x, np.sin(3 * x).sum(1))


@program(needs=("huggingface_hub", "safetensors", "tokenizers"), tolerance=0)
def gpt2_generation(random: Random) -> Job:
    """The sample's code, on random weights in the shapes of distilgpt2, so that nothing is downloaded."""
    generate = runpy.run_path(str(Path(__file__).parents[2] / "samples/generate_text.py"))["generate"]
    width, layers = 768, 6
    shapes: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for layer in range(layers):
        shapes |= {
            f"h.{layer}.ln_1": (width,),
            f"h.{layer}.attn.c_attn": (width, 3 * width),
            f"h.{layer}.attn.c_proj": (width, width),
            f"h.{layer}.ln_2": (width,),
            f"h.{layer}.mlp.c_fc": (width, 4 * width),
            f"h.{layer}.mlp.c_proj": (4 * width, width),
        }
    parameters = {"wte.weight": noise(random, 50257, width), "wpe.weight": noise(random, 1024, width)}
    for name, shape in shapes.items():
        parameters[f"{name}.weight"] = weights(random, *shape)
        parameters[f"{name}.bias"] = noise(random, shape[-1], spread=0.01)
    prompt = random.integers(0, 50257, 16, np.int32)
    return partial(generate, count=8, layers=layers, heads=12), (parameters, prompt)
