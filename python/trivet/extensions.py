"""Calls entries of the library's PJRT extensions, for which JAX has no Python interface."""

import ctypes
import functools
import os
from ctypes import c_int, c_size_t, c_void_p

CUSTOM_CALL = 0
FFI = 5
TRIVET = 0x54525600

_Entry = ctypes.CFUNCTYPE(c_void_p, c_void_p)


class _Extension(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p))


class _Api(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("version", c_size_t * 3),
        ("destroy_error", _Entry),
        ("describe_error", _Entry),
    )


class NoArguments(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("extensions", c_void_p))


class _ErrorArguments(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("error", c_void_p),
        ("message", c_void_p),
        ("message_size", c_size_t),
    )


@functools.cache
def _api() -> _Api:
    # By its soname the loader gives the copy that JAX has opened, wherever that lies.
    # The soname has a version, except in a wheel.
    try:
        library = ctypes.CDLL("libtrivet.so", os.RTLD_NOLOAD)
    except OSError:
        library = ctypes.CDLL("libtrivet.so.0", os.RTLD_NOLOAD)
    library.GetPjrtApi.restype = c_void_p
    return _Api.from_address(library.GetPjrtApi())


def call(extension_type: int, arguments: ctypes.Structure, entry: int = 0) -> None:
    """Raises ValueError if the extension's entry of that index fails."""
    extension = _Extension.from_address(_api().extensions)
    while extension.type != extension_type:
        extension = _Extension.from_address(extension.next)
    arguments.size = ctypes.sizeof(arguments)
    entries = ctypes.cast(ctypes.addressof(extension) + ctypes.sizeof(extension), ctypes.POINTER(_Entry))
    if error := entries[entry](ctypes.byref(arguments)):
        details = _ErrorArguments(ctypes.sizeof(_ErrorArguments), None, error)
        _api().describe_error(ctypes.byref(details))
        message = ctypes.string_at(details.message, details.message_size).decode(errors="replace")
        _api().destroy_error(ctypes.byref(details))
        raise ValueError(message)
