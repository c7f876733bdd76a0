"""Neural networks in plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.programs.program import Job, Random, Tree, noise, program, weights

CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")


def rms_norm(x: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(jnp.square(x), -1, keepdims=True) + 1e-6)


def label_loss(logits: Array, labels: Array) -> Array:
    chosen = jnp.sum(logits * jax.nn.one_hot(labels, logits.shape[-1]), -1)
    return jnp.mean(jax.nn.logsumexp(logits, -1) - chosen)


@program()
def autoencoder_gradient(random: Random) -> Job:
    sizes = [1000, 300, 50, 300, 1000]
    layers = [(weights(random, sizes[i], sizes[i + 1]), noise(random, sizes[i + 1])) for i in range(4)]

    def loss(layers: Tree, x: Array) -> Array:
        y = x
        for matrix, bias in layers:
            y = jnp.tanh(y @ matrix + bias)
        return jnp.mean(jnp.square(y - x))

    return jax.value_and_grad(loss), (layers, noise(random, 250, 1000))


@program(tolerance=1e-2)
def resnet_gradient(random: Random) -> Job:
    stages = [
        [weights(random, 3, 3, before, after), weights(random, 3, 3, after, after)]
        for before, after in [(3, 24), (24, 48), (48, 96)]
    ]

    def convolve(x: Array, kernel: Array, stride: int) -> Array:
        x = lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=CHANNELS_LAST)
        return jax.nn.silu(jax.nn.standardize(x, (0, 1, 2)))

    def loss(parameters: Tree, x: Array, labels: Array) -> Array:
        stages, head = parameters
        for shrinking, residual in stages:
            x = convolve(x, shrinking, 2)
            x += convolve(x, residual, 1)
        return label_loss(x.mean((1, 2)) @ head, labels)

    batch = noise(random, 16, 56, 56, 3), random.integers(0, 100, 16, np.int32)
    return jax.value_and_grad(loss), ((stages, weights(random, 96, 100)), *batch)


@program()
def mobilenet_inference(random: Random) -> Job:
    blocks = [
        (weights(random, 24, 144), weights(random, 3, 3, 1, 144), weights(random, 144, 24)) for _ in range(3)
    ]

    def infer(blocks: Tree, x: Array) -> Array:
        for widen, depthwise, narrow in blocks:
            y = jax.nn.relu6(x @ widen)
            y = lax.conv_general_dilated(
                y, depthwise, (1, 1), "SAME", dimension_numbers=CHANNELS_LAST, feature_group_count=144
            )
            x += jax.nn.relu6(y) @ narrow
        return x

    return infer, (blocks, noise(random, 4, 56, 56, 24))


def llama_layers(random: Random, count: int, width: int, hidden: int, dtype: Tree) -> Tree:
    shapes = dict.fromkeys(["query", "key", "value", "mix"], (width, width))
    shapes |= dict(gate=(width, hidden), up=(width, hidden), down=(hidden, width))
    return [{name: weights(random, *shapes[name], dtype=dtype) for name in shapes} for _ in range(count)]


def llama(layers: Tree, x: Array) -> Array:
    """Decoder layers with rotary positions, causal attention in heads of 48, and gated feed-forward."""
    batch, length, _ = x.shape
    angles = jnp.arange(length)[:, None, None] * 1e4 ** -jnp.linspace(0, 1, 24)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)

    def rotate(heads: Array) -> Array:
        low, high = jnp.split(heads, 2, -1)
        return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    for layer in layers:
        y = rms_norm(x)
        query, key, value = ((y @ layer[n]).reshape(batch, length, -1, 48) for n in ("query", "key", "value"))
        attended = jax.nn.dot_product_attention(rotate(query), rotate(key), value, is_causal=True)
        x += attended.reshape(x.shape) @ layer["mix"]
        y = rms_norm(x)
        x += (jax.nn.silu(y @ layer["gate"]) * (y @ layer["up"])) @ layer["down"]
    return x


@program()
def llama_gradient(random: Random) -> Job:
    def loss(layers: Tree, x: Array) -> Array:
        return jnp.mean(jnp.square(llama(layers, x)[:, :-1] - x[:, 1:]))

    return jax.value_and_grad(loss), (
        llama_layers(random, 2, 288, 768, np.float32),
        noise(random, 2, 200, 288),
    )


@program(tolerance=5e-2)
def llama_prefill_bf16(random: Random) -> Job:
    layers = llama_layers(random, 2, 576, 1536, jnp.bfloat16)
    return llama, (layers, noise(random, 1, 256, 576, dtype=jnp.bfloat16))


@program()
def gru_gradient(random: Random) -> Job:
    def loss(parameters: Tree, sequence: Array) -> Array:
        def cell(state: Array, x: Array) -> tuple[Array, Array]:
            given, kept = jnp.split(x @ parameters[0], 3, -1), jnp.split(state @ parameters[1], 3, -1)
            update, reset = (jax.nn.sigmoid(given[i] + kept[i]) for i in range(2))
            state += update * (jnp.tanh(given[2] + reset * kept[2]) - state)
            return state, state[:, :20]

        predictions = lax.scan(cell, jnp.zeros((8, 100)), sequence)[1]
        return jnp.mean(jnp.square(predictions[:-1] - sequence[1:]))

    parameters = weights(random, 20, 300), weights(random, 100, 300)
    return jax.value_and_grad(loss), (parameters, noise(random, 150, 8, 20))
