"""Lowering rules for Python callbacks. A callback is lowered to StableHLO's sends and receives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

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


def with_trivet_route(emit_callback: Callable[..., Any]) -> Callable[..., Any]:
    """Extends JAX's `emit_python_callback`, which writes sends and receives only for the TPU."""

    def emit(context: Any, callback: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if tuple(context.module_context.platforms) == (PLATFORM_NAME,):
            module = context.module_context
            backend = _with_present_precision(module.get_backend())
            module = Overlay(module, platforms=("tpu",), get_backend=lambda *_, **__: backend)
            context = context.replace(module_context=module)
            options.pop("partitioned", None)  # on one device, the shard is the whole
            callback = reported_errors.watched(callback)
        return emit_callback(context, callback, *arguments, **options)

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
