"""Random programs under random shardings equal one device's result. SHARDED_SEEDS=first:last runs more."""

import math
import os

import jax
import numpy as np
import pytest
import random_programs
from jax.sharding import Mesh, NamedSharding, PartitionSpec

pytestmark = pytest.mark.spmd
QUICK = "0:100" if os.environ.get("TRIVET_DEVICES", "cpu").startswith("cpu") else "0:8"
SEEDS = range(*map(int, os.environ.get("SHARDED_SEEDS", QUICK).split(":")))
MESH_SHAPES = {2: [(2,)], 3: [(3,)], 4: [(4,), (2, 2)], 8: [(8,), (2, 4), (4, 2), (2, 2, 2)]}


class RandomSharder:
    """Constrains most values, each to a mesh, an order of its devices and a spec of its own."""

    def __init__(self, seed, count):
        self.rng = np.random.default_rng([seed, 2])
        self.devices = self.rng.permutation(jax.devices())[:count]
        self.orders = [None] * 3 + [tuple(map(int, self.rng.permutation(count)))] * (seed % 5 == 0)
        self.share = self.rng.choice([0.2, 0.6, 1.0])

    def sharding(self, shape, must_divide=False):
        shapes = MESH_SHAPES[len(self.devices)]
        # JAX refuses a result on part of a mesh's axis, and strings do not say what the axes are.
        needs_finest = not jax.config.jax_use_shardy_partitioner
        mesh_shape = shapes[-1 if needs_finest else self.rng.integers(len(shapes))]
        mesh = Mesh(self.devices.reshape(mesh_shape), tuple("xyz"[: len(mesh_shape)]))
        spec = [[] for _ in shape]
        for name in self.rng.permutation(mesh.axis_names):
            dim = self.rng.integers(len(shape))
            count = math.prod(mesh.shape[axis] for axis in [*spec[dim], name])
            if self.rng.random() < 0.85 and not (must_divide and shape[dim] % count):
                spec[dim].append(str(name))
        spec = [tuple(axes) or None for axes in spec]
        if must_divide:
            return NamedSharding(mesh, PartitionSpec(*spec))
        spec = [axes or (PartitionSpec.UNCONSTRAINED if self.rng.random() < 0.3 else None) for axes in spec]
        order = self.orders[self.rng.integers(len(self.orders))]
        return NamedSharding(mesh, PartitionSpec(*spec), _logical_device_ids=order)

    def __call__(self, x):
        if x.ndim == 0 or self.rng.random() > self.share:
            return x
        return jax.lax.with_sharding_constraint(x, self.sharding(x.shape))


@pytest.fixture
def style(seed):
    """Every seventh program carries XLA's strings instead of Shardy's attributes."""
    jax.config.update("jax_use_shardy_partitioner", seed % 7 != 0)
    yield
    jax.config.update("jax_use_shardy_partitioner", True)


@pytest.mark.usefixtures("style")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.spmd_on_opencl
def test_random_program(seed):
    count = [2, 3, 4, 8][(seed + seed // 4) % 4]
    sharder = RandomSharder(seed, count)
    function, data = random_programs.make(seed, sharder)
    got = jax.jit(function)(jax.device_put(data, sharder.sharding(data.shape, must_divide=True)))
    want = jax.jit(random_programs.make(seed)[0])(data)
    for ours, whole in zip(got, want, strict=True):
        assert len(ours.addressable_shards) == count
        assert len(whole.addressable_shards) == 1
        for shard in ours.addressable_shards:
            np.testing.assert_array_equal(
                np.asarray(shard.data, np.float64), np.asarray(whole, np.float64)[shard.index]
            )
