"""`device_put` between processes: a collective permute among the devices whose shards travel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

# A shard's source device and its target.
Route = tuple[Any, Any]


@functools.lru_cache(maxsize=256)
def _permutation(routes: tuple[Route, ...]) -> tuple[Mesh, Callable[[jax.Array], jax.Array]]:
    """The array counts as replicated, though each device has other contents, so no shard is reshaped."""
    devices = sorted({device for route in routes for device in route}, key=lambda device: device.id)
    positions = {device: position for position, device in enumerate(devices)}
    pairs = [(positions[source], positions[target]) for source, target in routes]
    mesh, whole = Mesh(np.array(devices), ("device",)), PartitionSpec()

    def device_put_between_processes(shard: jax.Array) -> Any:
        return jax.lax.ppermute(shard, "device", pairs)

    mapped = jax.shard_map(
        device_put_between_processes, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False
    )
    return mesh, jax.jit(mapped)


def _shards_of(array: jax.Array) -> dict[Any, jax.Array]:
    return {shard.device: shard.data for shard in array.addressable_shards}


def _plain(shard: Any, device: Any) -> Any:
    """All processes must compile one program, and receivers do not know the shard's layout or memory."""
    shard, row_major = jax.device_put(shard, make_single_device_sharding(device)), tuple(range(shard.ndim))
    if shard.format.layout.major_to_minor == row_major:
        return shard
    return jax.device_put(shard, Format(Layout(row_major), shard.sharding))


def _exchange(array: jax.Array, routes: tuple[Route, ...]) -> dict[Any, jax.Array]:
    """Returns what this process's devices have received."""
    mesh, permute = _permutation(routes)
    if not mesh.local_devices:
        return {}
    shape, own = array.sharding.shard_shape(array.shape), _shards_of(array)
    senders = {source for source, _ in routes}
    operands = [
        _plain(own[device], device) if device in senders else jnp.zeros(shape, array.dtype, device=device)
        for device in mesh.local_devices
    ]
    sent = jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, PartitionSpec()), operands)
    with jax.set_mesh(mesh), jax.disable_jit(False):
        return _shards_of(permute(sent))


def move(array: jax.Array, sharding: Any, routes: Sequence[Route]) -> jax.Array:
    """Every process that holds a source or a target must call this, in the same order as the others."""
    remote = tuple(route for route in routes if route[0].process_index != route[1].process_index)
    with jax.set_mesh(None):
        own, received = _shards_of(array), _exchange(array, remote)
        shards = [
            jax.device_put(
                own[source] if source in own else received[target],
                make_single_device_sharding(target, memory_kind=sharding.memory_kind),
                may_alias=source not in own,
            )
            for source, target in routes
            if target in sharding.addressable_devices
        ]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, shards, dtype=array.dtype)
