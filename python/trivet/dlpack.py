"""DLPack for Trivet's arrays. JAX's own goes by the platform's name, and so knows none of them.

An array in the host's memory is shared, as a CPU tensor. One in an OpenCL device's memory is copied.
"""

import ctypes
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.experimental.layout import Format

from trivet.replacement import PLATFORM_NAME

CPU = (1, 0)  # DLPack's kDLCPU, and its one device
ALIGNMENT = 64  # of the memory that kernels work in
UNSIGNED_CODE = 1
TYPE_CODE_OFFSET = 20  # in a DLTensor: after its address, its device and its rank
# By the capsule's name. Since DLPack 1.0 a version, a context, a deleter and flags come first.
TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
# DLPack's codes for the types that NumPy does not export.
TYPE_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_of(array: Any) -> Any:
    """The one Trivet device that holds `array`, or None."""
    devices = array.devices() if isinstance(array, jax.Array) else ()
    return next((d for d in devices if d.platform == PLATFORM_NAME and len(devices) == 1), None)


class _Unlocked:
    """A read-only array's memory, offered as writable: before 1.0, DLPack has no other kind."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    return ctypes.c_uint8.from_address(
        _capsule_address(capsule, name) + TENSOR_OFFSETS[name] + TYPE_CODE_OFFSET
    )


def _capsule_of(array: np.ndarray, max_version: tuple[int, int] | None = None, copy: bool = False) -> Any:
    code = TYPE_CODES.get(array.dtype.name)
    if code is None and array.dtype.kind not in "biufc":
        raise BufferError(f"DLPack has no form for {array.dtype}; convert the array first")
    plain = array if code is None else array.view(f"u{array.itemsize}")
    if max_version and max_version[0] >= 1:
        capsule = plain.__dlpack__(max_version=max_version, copy=copy)
    else:
        capsule = np.asarray(plain.copy() if copy else _Unlocked(plain)).__dlpack__()
    if code is not None:
        _type_code(capsule).value = code
    return capsule


def _array_of(export: Callable[..., Any]) -> np.ndarray:
    """`export` is a tensor's `__dlpack__`. NumPy agrees on the version with it."""
    name = None

    def export_as_numpy_type(**options: Any) -> Any:
        nonlocal name
        capsule = export(**options)
        code = _type_code(capsule)
        name = next((name for name, number in TYPE_CODES.items() if number == code.value), None)
        if name:
            code.value = UNSIGNED_CODE
        return capsule

    array = np.from_dlpack(SimpleNamespace(__dlpack__=export_as_numpy_type))
    return array.view(name) if name else array


def with_trivet_export(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def export(array: jax.Array, **options: Any) -> Any:
        device = _device_of(array)
        if device is None:
            return original(array, **options)
        if tuple(options.get("dl_device") or CPU) != CPU:
            raise BufferError("Trivet's arrays leave through DLPack only as CPU tensors")
        is_shared = device.backend == "cpu" or array.sharding.memory_kind != "device"
        if options.get("copy") is False and not is_shared:
            raise BufferError(
                "this array is in an OpenCL device's memory; put it in pinned_host, or allow a copy"
            )
        # JAX keeps what np.asarray gives, so a consumer that gets a copy must get one of its own.
        copy = bool(options.get("copy")) or not is_shared
        return _capsule_of(np.asarray(array), options.get("max_version"), copy)

    return export


def with_trivet_device(original: Callable[..., Any], cpu_type: int) -> Callable[..., Any]:
    @functools.wraps(original)
    def dlpack_device(array: jax.Array) -> Any:
        return (cpu_type, 0) if _device_of(array) else original(array)

    return dlpack_device


def _destination(source: Any, wanted: Any) -> Any:
    """The Trivet device for an imported tensor, or None if it is JAX's own business."""
    if not hasattr(source, "__dlpack_device__") or source.__dlpack_device__()[0] != CPU[0]:
        return None
    if isinstance(wanted, jax.sharding.Sharding):
        wanted = next(iter(wanted.device_set)) if len(wanted.device_set) == 1 else wanted
    elif wanted is None:
        wanted = next(iter(source.devices())) if isinstance(source, jax.Array) else jax.local_devices()[0]
    return wanted if getattr(wanted, "platform", None) == PLATFORM_NAME else None


def _import(export: Callable[..., Any], destination: Any, copy: bool | None) -> jax.Array:
    from jaxlib import _jax

    source = _array_of(export)
    can_share = (
        destination.backend == "cpu" and source.flags.c_contiguous and source.ctypes.data % ALIGNMENT == 0
    )
    if can_share and not copy:
        array = _jax.dlpack_managed_tensor_to_buffer(_capsule_of(source), destination, None, False)
    elif copy is False:
        raise ValueError(  # opens with JAX's own words, which callers match
            "Specified input which requires a copy, but copy=False. "
            f"Only the CPU shares tensors, and only row-major ones aligned to {ALIGNMENT} bytes."
        )
    else:
        array = jax.device_put(source.copy() if can_share else source, destination)
    return jax.numpy.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))


def _in_format(array: Any, wanted: Format, copy: bool | None) -> Any:
    layout, own = wanted.layout, array.format.layout
    has_layout = layout is None or getattr(layout, "major_to_minor", None) == getattr(
        own, "major_to_minor", ()
    )
    if has_layout and wanted.sharding and wanted.sharding.is_equivalent_to(array.sharding, array.ndim):
        return array
    if copy is False:
        raise ValueError(f"{wanted} requires a copy, but copy=False")
    return jax.device_put(array, wanted)


def with_trivet_import(original: Callable[..., Any]) -> Callable[..., Any]:
    def from_dlpack(external_array: Any, device: Any, copy: bool | None) -> Any:
        destination = _destination(external_array, device.sharding if isinstance(device, Format) else device)
        if destination is None:
            return original(external_array, device, copy)
        if destination == _device_of(external_array):
            array = jax.device_put(external_array, destination, may_alias=not copy)
        else:
            array = _import(external_array.__dlpack__, destination, copy)
        return _in_format(array, device, copy) if isinstance(device, Format) else array

    return from_dlpack


def with_trivet_capsule_import(original: Callable[..., Any]) -> Callable[..., Any]:
    """Extends jaxlib's import of a capsule, for a `from_dlpack` that was given no device."""

    def import_capsule(capsule: Any, device: Any, stream: Any, copy: bool | None, *rest: Any) -> Any:
        destination = jax.local_devices()[0]
        if destination.platform != PLATFORM_NAME or device.platform not in ("cpu", PLATFORM_NAME):
            return original(capsule, device, stream, copy, *rest)
        return _import(lambda **_: capsule, destination, copy)

    return import_capsule
