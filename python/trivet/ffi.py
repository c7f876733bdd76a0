"""Passes what users register with `jax.ffi` on to the library, through its PJRT extensions.

Handlers for the platform "cpu" are taken too, unless "trivet" has one of that name. Those that are part of
jaxlib are not: they would hand Trivet's work to XLA.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from trivet import PLATFORM, extensions

STAGES = ("instantiate", "prepare", "initialize", "execute")
TYPED_FFI = 1


class _TargetArguments(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("name_size", c_size_t),
        ("api_version", c_int),
        *((stage, c_void_p) for stage in STAGES),
    )


class _TypeArguments(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("name", c_char_p),
        ("name_size", c_size_t),
        ("id", c_int64),
        ("info", ctypes.POINTER(c_void_p * 3)),
    )


class _TypeInfo(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("extensions", c_void_p), ("deleter", c_void_p))


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_describe_address = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)(("dladdr", ctypes.CDLL(None)))

_own_targets: set[bytes] = set()


def _address_in(capsule: Any) -> int:
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(f"jax.ffi takes a PyCapsule, not {capsule!r}; make one with jax.ffi.pycapsule.")
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def _is_part_of_jaxlib(address: int) -> bool:
    import jaxlib

    found = (c_char_p * 4)()  # the first is the library's path
    is_known = _describe_address(address, found)
    return bool(is_known) and os.fsdecode(found[0] or b"").startswith(jaxlib.__path__[0] + os.sep)


def _encoded(name: str | bytes) -> bytes:
    return name.encode() if isinstance(name, str) else name


def _addresses_of(handlers: Any) -> dict[str, int]:
    by_stage = handlers if isinstance(handlers, dict) else {"execute": handlers}
    return {stage: _address_in(by_stage[stage]) for stage in STAGES if stage in by_stage}


def _register_target(name: bytes, addresses: dict[str, int], api_version: int) -> None:
    arguments = _TargetArguments(name=name, name_size=len(name), api_version=api_version, **addresses)
    extensions.call(extensions.CUSTOM_CALL, arguments)


def register_target(name: str | bytes, handlers: Any, _platform: str, api_version: int, *_: Any) -> None:
    _register_target(_encoded(name), _addresses_of(handlers), api_version)
    _own_targets.add(_encoded(name))


def borrow_target(name: str | bytes, handlers: Any, api_version: int, *_: Any) -> None:
    if api_version == TYPED_FFI and _encoded(name) not in _own_targets:
        addresses = _addresses_of(handlers)
        if not any(map(_is_part_of_jaxlib, addresses.values())):
            _register_target(_encoded(name), addresses, api_version)


def register_type(name: str, registration: dict[str, Any]) -> None:
    type_id = c_int64.from_address(_address_in(registration["type_id"]))
    info = (c_void_p * 3)()
    if "type_info" in registration:
        info[0] = _TypeInfo.from_address(_address_in(registration["type_info"])).deleter
    encoded = _encoded(name)
    arguments = _TypeArguments(
        name=encoded, name_size=len(encoded), id=type_id.value, info=ctypes.pointer(info)
    )
    extensions.call(extensions.FFI, arguments)
    type_id.value = arguments.id


def _quietly(borrow: Callable[..., None], *arguments: Any) -> None:
    """A registration for the cpu is XLA's to check. If Trivet cannot use it, only a call of it fails."""
    with contextlib.suppress(TypeError, ValueError, KeyError):
        borrow(*arguments)


def install() -> None:
    from jaxlib import xla_client

    xla_client.register_custom_type_handler(PLATFORM, register_type)
    xla_client.register_custom_call_handler(PLATFORM, register_target)  # type: ignore[arg-type]

    # JAX holds back what is registered for the cpu until it starts that backend, which comes after plugins.
    cpu_name = xla_client.xla_platform_names["cpu"]
    for entry in xla_client._custom_type_id.get(cpu_name, []):
        _quietly(register_type, *entry)
    for entry in xla_client._custom_callback.get(cpu_name, []):
        _quietly(borrow_target, *entry)

    jax_register_type = xla_client.register_custom_type
    jax_register_target = xla_client.register_custom_call_target

    @functools.wraps(jax_register_type)
    def register_type_for_both(type_name: str, type_id: Any, platform: str = "cpu") -> None:
        jax_register_type(type_name, type_id, platform)
        if platform in ("cpu", cpu_name):
            _quietly(register_type, type_name, type_id)

    @functools.wraps(jax_register_target)
    def register_target_for_both(
        name: str, fn: Any, platform: str = "cpu", api_version: int = 0, *rest: Any, **named: Any
    ) -> None:
        jax_register_target(name, fn, platform, api_version, *rest, **named)
        if platform in ("cpu", cpu_name):
            _quietly(borrow_target, name, fn, api_version)

    xla_client.register_custom_type = register_type_for_both
    xla_client.register_custom_call_target = register_target_for_both
