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
