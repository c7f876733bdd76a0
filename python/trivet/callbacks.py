"""Lowering rules for Python callbacks. A callback is lowered to StableHLO's sends and receives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from trivet import reported_errors
from trivet.overlay import Overlay
from trivet.replacement import PLATFORM_NAME


def _with_present_precision(backend: Any) -> Any:
    """`jax.enable_x64` holds for one thread, and callbacks run on another."""
    is_x64 = jax.enable_x64.value

    def make(callback: Callable[..., Any], *rest: Any, **named: Any) -> Any:
        def call(*arguments: Any) -> Any:
            with jax.enable_x64(is_x64):
                return callback(*arguments)

        return backend.make_python_callback_from_host_send_and_recv(call, *rest, **named)

    return Overlay(backend, make_python_callback_from_host_send_and_recv=make)


def _once_for_each_device(module: Any, callback: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """For `partitioned=True`. The host receives whole arrays, and cuts them by their propagated shardings."""
    from trivet.partitioning import INSPECTED  # only here, so that other callbacks work if it fails to load

    shardings: dict[int, Any] = {}
    for index, operand in enumerate(operands):
        inspector = partial(shardings.__setitem__, index)
        module.add_keepalive(inspector)
        key = xla_client.encode_inspect_sharding_callback(inspector)
        stablehlo.CustomCallOp(
            [operand.type],
            [operand],
            call_target_name=ir.StringAttr.get(INSPECTED),
            backend_config=ir.StringAttr.get(key),
            has_side_effect=ir.BoolAttr.get(True),
        )
    device_count = module.axis_context.num_devices

    def call(*arrays: Any) -> tuple[()]:
        for device in range(device_count):
            callback(*(_shard_of(array, shardings[index], device) for index, array in enumerate(arrays)))
        return ()

    return call


def _shard_of(array: Any, sharding: Any, device: int) -> Any:
    """`sharding` is XLA's, whose tiles may have further axes for replicas."""
    if not sharding.is_tiled():
        return array
    counts = sharding.tile_assignment_dimensions()
    place = np.unravel_index(list(sharding.tile_assignment_devices()).index(device), counts)
    sizes = [-(-size // count) for size, count in zip(array.shape, counts, strict=False)]
    return array[tuple(slice(i * size, (i + 1) * size) for i, size in zip(place, sizes, strict=False))]


def with_trivet_route(emit_callback: Callable[..., Any]) -> Callable[..., Any]:
    """Extends JAX's `emit_python_callback`, which writes sends and receives only for the TPU."""

    def emit(
        context: Any, callback: Callable[..., Any], token: Any, operands: Any, *rest: Any, **options: Any
    ) -> Any:
        if tuple(context.module_context.platforms) == (PLATFORM_NAME,):
            module = context.module_context
            if options.pop("partitioned", False) and getattr(module.axis_context, "num_devices", 1) > 1:
                callback = _once_for_each_device(module, callback, operands)
            backend = _with_present_precision(module.get_backend())
            module = Overlay(module, platforms=("tpu",), get_backend=lambda *_, **__: backend)
            context = context.replace(module_context=module)
            callback = reported_errors.watched(callback)
        return emit_callback(context, callback, token, operands, *rest, **options)

    return emit


class _Buffer(np.ndarray[Any, Any]):
    """An array on the host, with the one attribute of JAX's buffers that NumPy spells differently."""

    @property
    def writeable(self) -> bool:
        return bool(self.flags.writeable)


class _ExecutionContext:
    def __init__(self, stage: object) -> None:
        self.stage = stage

    @property
    def stream(self) -> int:
        from jax.errors import JaxRuntimeError

        # It opens with the words of JAX's cpu backend, which callers match.
        raise JaxRuntimeError(
            "XLA FFI GPU context is not available: Trivet runs a buffer callback on the host."
        )


def lower_buffer_callback(
    context: Any,
    *operands: Any,
    callback: Callable[..., object],
    in_tree: Any,
    out_tree: Any,
    has_side_effect: bool,
    input_output_aliases: Sequence[tuple[int, int]],
    **_: object,
) -> Any:
    """Lowers `buffer_callback` to an ordinary callback, whose buffers are copies on the host."""
    from jax.experimental.buffer_callback import ExecutionStage

    result_types = context.avals_out

    def fill_results(*given: np.ndarray[Any, Any]) -> list[np.ndarray[Any, Any]]:
        inputs = list(given)
        results = [np.zeros(result.shape, result.dtype) for result in result_types]
        for source, target in input_output_aliases:
            results[target][...] = inputs[source]
            inputs[source] = results[target].view()
            inputs[source].flags.writeable = False
        arguments, keywords = in_tree.unflatten([array.view(_Buffer) for array in inputs])
        outputs = out_tree.unflatten([array.view(_Buffer) for array in results])
        if callback(_ExecutionContext(ExecutionStage.EXECUTE), outputs, *arguments, **keywords) is not None:
            raise ValueError("A buffer callback must not return any values; write them into its outputs.")
        return results

    return mlir.emit_python_callback(
        context,
        fill_results,
        None,
        list(operands),
        context.avals_in,
        result_types,
        has_side_effect=has_side_effect,
        returns_token=False,
    )[0]
