"""What the tests in this folder share. They need eight devices, which scripts/test gives them."""

import math
import re

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def mesh_of(*shape, **options):
    devices = np.array(jax.devices()[: math.prod(shape)][::-1]).reshape(shape)
    return Mesh(devices, tuple("xyz"[: len(shape)]), **options)


def on(mesh, *spec, **options):
    return NamedSharding(mesh, PartitionSpec(*spec, **options))


def digits(*shape, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-6, 7, shape).astype(np.float32)


def collectives(compiled):
    return sorted(re.findall(r"(?:collective-)?([a-z-]+) \d+ among", compiled.as_text()))


def bytes_moved(compiled):
    return compiled.cost_analysis().get("bytes moved", 0)


def on_xla(function, *arguments):
    return jax.jit(function)(*jax.device_put(jax.tree.map(np.asarray, arguments), jax.devices("cpu")[0]))


def check(function, *arguments, tolerance=0, **options):
    """Compares every shard of every result with XLA's on one device, and gives the executable."""
    compiled = jax.jit(function, **options).lower(*arguments).compile()
    results = jax.tree.leaves(compiled(*arguments))
    for ours, whole in zip(results, jax.tree.leaves(on_xla(function, *arguments)), strict=True):
        whole = np.asarray(whole)
        for shard in ours.addressable_shards:
            scale = tolerance and tolerance * np.abs(whole).max()
            np.testing.assert_allclose(shard.data, whole[shard.index], rtol=0, atol=scale)
    return compiled
