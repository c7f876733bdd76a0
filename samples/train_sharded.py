"""Trains a small transformer on all of JAX's devices, with data, fully sharded or tensor parallelism.

    TRIVET_DEVICES=cpu:4 python samples/train_sharded.py --layout fsdp
    mpirun -n 2 python samples/train_sharded.py --checkpoint state.npz

The model is written for one device. A layout only says how its arrays are spread, and jax.jit does the rest.
The data is generated: rows of tokens that count upwards, each row in steps of its own.

Under mpirun or srun the processes form one job. After a failure, the same command resumes from the
checkpoint, with any number of processes. On several machines, give --coordinator, and a checkpoint that all
can read.
"""

import argparse
import os
import sys
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

LAYOUTS = ("data", "fsdp", "tensor")
AXIS = "devices"
LEARNING_RATE = 0.1
MOMENTUM = 0.9
# Where Open MPI, MPICH and Slurm give a process's rank and the number of processes.
LAUNCHERS = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]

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


def save_checkpoint(path: Path, state: State, step: int, mesh: Mesh) -> None:
    """All processes gather the state, and the first replaces the file in one move, so it is always whole."""
    whole = jax.device_put(state, NamedSharding(mesh, PartitionSpec()))
    if jax.process_index() > 0:
        return
    unfinished = path.with_name(f"{path.name}.unfinished")
    with unfinished.open("wb") as file:
        np.savez(file, step, *jax.tree.leaves(whole))
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def load_checkpoint(path: Path, like: State) -> tuple[State, int]:
    try:
        with np.load(path) as file:
            step, *arrays = file.values()
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise RuntimeError(f"{path} is not a checkpoint ({error}); name another file") from error
    if [array.shape for array in arrays] != [array.shape for array in jax.tree.leaves(like)]:
        raise RuntimeError(f"{path} holds a model of other sizes; give those, or name another file")
    return jax.tree.unflatten(jax.tree.structure(like), arrays), int(step)


def report(text: str) -> None:
    if jax.process_index() == 0:
        print(text, flush=True)


def train(options: argparse.Namespace, mesh: Mesh, sizes: Sizes) -> None:
    state, steps_done = initial_state(sizes), 0
    if options.checkpoint and options.checkpoint.exists():
        state, steps_done = load_checkpoint(options.checkpoint, state)
        report(f"resuming after step {steps_done}")
    state_sharding, rows = shardings(options.layout, mesh, sizes)
    state = place(state, state_sharding)
    step = make_step(options.layout, mesh, sizes)
    for number in range(steps_done + 1, options.steps + 1):
        state, value = step(state, place(batch_of_tokens(sizes, number), rows))
        report(f"step {number}: loss {float(value):.6f}")
        if options.checkpoint and (number % options.save_every == 0 or number == options.steps):
            save_checkpoint(options.checkpoint, state, number, mesh)


def join_job(coordinator: str) -> None:
    """Does nothing unless a launcher has started several processes."""
    for rank, count in LAUNCHERS:
        if rank in os.environ and int(os.environ.get(count, 1)) > 1:
            jax.distributed.initialize(
                coordinator,
                int(os.environ[count]),
                int(os.environ[rank]),
                cluster_detection_method="deactivate",
                coordinator_bind_address=coordinator,
            )
            return


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--layout", choices=LAYOUTS, default="data", help="how arrays are spread (default data)"
    )
    parser.add_argument("--platform", default="trivet", help="JAX's platform; cpu is XLA (default trivet)")
    parser.add_argument("--steps", type=int, default=30, help="training steps (default 30)")
    parser.add_argument("--checkpoint", type=Path, help="a file to resume from, and to save to")
    parser.add_argument("--save-every", type=int, default=10, help="steps between checkpoints (default 10)")
    parser.add_argument(
        "--coordinator",
        default="127.0.0.1:29461",
        help="where rank 0 listens (default %(default)s)",
    )
    for name, default in Sizes._field_defaults.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=int, default=default, help=f"default {default}"
        )
    options = parser.parse_args()
    if min(getattr(options, name) for name in ("steps", "save_every", *Sizes._fields)) < 1:
        parser.error("--steps, --save-every and every size must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    sizes = Sizes(*(getattr(options, name) for name in Sizes._fields))
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    jax.config.update("jax_platforms", options.platform)
    try:
        join_job(options.coordinator)
        mesh = Mesh(jax.devices(), (AXIS,))
        for axis in SPLIT_WEIGHTS[options.layout] + (("batch",) if SPLIT_ROWS[options.layout] else ()):
            if getattr(sizes, axis) % mesh.size:
                sys.exit(f"--{axis} must be a multiple of the number of devices, {mesh.size}")
        report(f"{options.layout} layout, devices: {mesh.size}, processes: {jax.process_count()}")
        train(options, mesh, sizes)
    except (RuntimeError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
