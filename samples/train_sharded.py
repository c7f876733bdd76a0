"""Trains a small transformer on all of JAX's devices, with data, fully sharded or tensor parallelism.

    TRIVET_DEVICES=cpu:4 python samples/train_sharded.py --layout fsdp

The model is written for one device. A layout only says how its arrays are spread, and jax.jit does the rest.
The data is generated: rows of tokens that count upwards, each row in steps of its own.
"""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

LAYOUTS = ("data", "fsdp", "tensor")
AXIS = "devices"
LEARNING_RATE = 0.1
MOMENTUM = 0.9

Weights = dict[str, Any]  # by name: arrays, or their shapes, or their shardings
State = tuple[Weights, Weights]  # the weights and their velocity


class Sizes(NamedTuple):
    """The number of devices must divide batch, and width (fsdp) or heads, hidden and vocabulary (tensor)."""

    batch: int = 16
    length: int = 64
    vocabulary: int = 256
    width: int = 128
    heads: int = 8
    head_width: int = 16
    hidden: int = 512
    layers: int = 2


BLOCK_AXES = {
    "attention_norm": ("width",),
    "query": ("width", "heads", "head_width"),
    "key": ("width", "heads", "head_width"),
    "value": ("width", "heads", "head_width"),
    "mix": ("heads", "head_width", "width"),
    "feed_norm": ("width",),
    "up": ("width", "hidden"),
    "down": ("hidden", "width"),
}

# The axes that each layout spreads over the devices: of the weights, and of the activations.
SPLIT_WEIGHTS = {"data": (), "fsdp": ("width",), "tensor": ("heads", "hidden", "vocabulary")}
SPLIT_ROWS = {"data": AXIS, "fsdp": AXIS, "tensor": None}


def weight_axes(sizes: Sizes) -> dict[str, tuple[str, ...]]:
    blocks = {f"{name}{layer}": axes for layer in range(sizes.layers) for name, axes in BLOCK_AXES.items()}
    return blocks | {
        "embedding": ("vocabulary", "width"),
        "position": ("length", "width"),
        "output_norm": ("width",),
        "output": ("width", "vocabulary"),
    }


def weight_shapes(sizes: Sizes) -> dict[str, tuple[int, ...]]:
    return {name: tuple(getattr(sizes, axis) for axis in axes) for name, axes in weight_axes(sizes).items()}


def shardings(layout: str, mesh: Mesh | AbstractMesh, sizes: Sizes) -> tuple[State, NamedSharding]:
    """Returns the shardings of the state and of a batch of tokens, on a mesh whose one axis is AXIS."""
    weights = {
        name: NamedSharding(
            mesh, PartitionSpec(*(AXIS if a in SPLIT_WEIGHTS[layout] else None for a in axes))
        )
        for name, axes in weight_axes(sizes).items()
    }
    return (weights, weights), NamedSharding(mesh, PartitionSpec(SPLIT_ROWS[layout]))


def normalised(x: jax.Array, scale: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * scale


def attention(x: jax.Array, block: Weights) -> jax.Array:
    query, key, value = (jnp.einsum("btw,whd->bhtd", x, block[name]) for name in ("query", "key", "value"))
    scores = jnp.einsum("bhtd,bhsd->bhts", query, key) / query.shape[-1] ** 0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -1e30))
    return jnp.einsum("bhtd,hdw->btw", jnp.einsum("bhts,bhsd->bhtd", shares, value), block["mix"])


def loss(weights: Weights, tokens: jax.Array, layers: int, rows: NamedSharding) -> jax.Array:
    x = weights["embedding"][tokens[:, :-1]] + weights["position"]
    for layer in range(layers):
        block = {name: weights[f"{name}{layer}"] for name in BLOCK_AXES}
        x = jax.lax.with_sharding_constraint(x, rows)
        x += attention(normalised(x, block["attention_norm"]), block)
        x += jax.nn.gelu(normalised(x, block["feed_norm"]) @ block["up"]) @ block["down"]
    x = jax.lax.with_sharding_constraint(x, rows)
    log_shares = jax.nn.log_softmax(normalised(x, weights["output_norm"]) @ weights["output"])
    return -jnp.mean(jnp.sum(log_shares * jax.nn.one_hot(tokens[:, 1:], log_shares.shape[-1]), axis=-1))


def make_step(layout: str, mesh: Mesh | AbstractMesh, sizes: Sizes) -> Any:
    """Returns a jitted function from a state, which it donates, and tokens to the next state and the loss."""
    state_sharding, rows = shardings(layout, mesh, sizes)

    def step(state: State, tokens: jax.Array) -> tuple[State, jax.Array]:
        weights, velocity = state
        value, gradient = jax.value_and_grad(loss)(weights, tokens, sizes.layers, rows)
        velocity = {name: MOMENTUM * velocity[name] + gradient[name] for name in weights}
        weights = {name: weights[name] - LEARNING_RATE * velocity[name] for name in weights}
        return (weights, velocity), value

    return jax.jit(
        step,
        in_shardings=(state_sharding, rows),
        out_shardings=(state_sharding, NamedSharding(mesh, PartitionSpec())),
        donate_argnums=0,
    )


def abstract_arguments(sizes: Sizes) -> tuple[State, jax.ShapeDtypeStruct]:
    """Returns what the step's `trace` and `lower` take, for sizes too large to allocate."""
    weights = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in weight_shapes(sizes).items()}
    return (weights, weights), jax.ShapeDtypeStruct((sizes.batch, sizes.length + 1), np.int32)


def initial_state(sizes: Sizes) -> State:
    random = np.random.default_rng(0)
    weights = {
        name: np.float32(np.ones(shape) if "norm" in name else random.normal(0, 0.05, shape))
        for name, shape in weight_shapes(sizes).items()
    }
    return weights, jax.tree.map(np.zeros_like, weights)


def batch_of_tokens(sizes: Sizes, step: int) -> np.ndarray:
    random = np.random.default_rng(step)
    starts = random.integers(sizes.vocabulary, size=(sizes.batch, 1))
    strides = random.integers(1, 4, size=(sizes.batch, 1))
    return ((starts + strides * np.arange(sizes.length + 1)) % sizes.vocabulary).astype(np.int32)


def place(arrays: Any, their_shardings: Any) -> Any:
    """Gives each device its share of NumPy arrays that every process has."""

    def place_one(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index].copy())

    return jax.tree.map(place_one, arrays, their_shardings)


def train(layout: str, mesh: Mesh, sizes: Sizes, steps: int, report: Callable[[str], None]) -> None:
    state_sharding, rows = shardings(layout, mesh, sizes)
    step = make_step(layout, mesh, sizes)
    state = place(initial_state(sizes), state_sharding)
    for number in range(1, steps + 1):
        state, value = step(state, place(batch_of_tokens(sizes, number), rows))
        report(f"step {number}: loss {float(value):.6f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--layout", choices=LAYOUTS, default="data", help="how arrays are spread (default data)"
    )
    parser.add_argument("--platform", default="trivet", help="JAX's platform; cpu is XLA (default trivet)")
    parser.add_argument("--steps", type=int, default=30, help="training steps (default 30)")
    for name, default in Sizes._field_defaults.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=int, default=default, help=f"default {default}"
        )
    options = parser.parse_args()
    if min(getattr(options, name) for name in ("steps", *Sizes._fields)) < 1:
        parser.error("--steps and every size must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    sizes = Sizes(*(getattr(options, name) for name in Sizes._fields))
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    jax.config.update("jax_platforms", options.platform)
    try:
        mesh = Mesh(jax.devices(), (AXIS,))
        for axis in SPLIT_WEIGHTS[options.layout] + (("batch",) if SPLIT_ROWS[options.layout] else ()):
            if getattr(sizes, axis) % mesh.size:
                sys.exit(f"--{axis} must be a multiple of the number of devices, {mesh.size}")
        print(f"{options.layout} layout on {mesh.size} x {jax.local_devices()[0].device_kind}")
        train(options.layout, mesh, sizes, options.steps, print)
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
