"""The `jax_plugins` entry point: JAX calls `initialize` when it first needs a backend."""

import functools
import os
from typing import Any

import jax

from trivet import PLATFORM, hooks, library_path, replacement
from trivet.cpu_platform import device_count_option
from trivet.hooks import xla_bridge

# JAX's cpu backend has priority 0, and installing Trivet must not change the default.
PRIORITY = -100


def initialize() -> None:
    if replacement.IS_ON:
        # First, since JAX only logs an error from this function, and would go on with XLA.
        xla_bridge.register_backend_factory("cpu", _client_named_cpu, fail_quietly=False)
    if _named_in_environment():
        # JAX takes rules only for platforms that it knows. It calls this later, once for each plugin.
        install_once = functools.cache(_extend_jax)
        xla_bridge.register_plugin_callbacks(lambda **_: install_once())
    else:
        xla_bridge.register_plugin(PLATFORM, priority=PRIORITY, library_path=library_path(), options=_options)
        _extend_jax()


def _options() -> dict[str, str | int]:
    return device_count_option(xla_bridge.num_cpu_devices.value) | _local_device_option()


def _local_device_option() -> dict[str, str | int]:
    """`jax.distributed.initialize` keeps its `local_device_ids` only as a setting for JAX's own GPUs."""
    ids = jax.config.values.get("jax_cuda_visible_devices", "all")
    return {"local_device_ids": ids} if jax.distributed.is_initialized() and ids != "all" else {}


def _extend_jax() -> None:
    if replacement.IS_ON:
        registration = xla_bridge._backend_factories[PLATFORM]
        registration.factory, registration.experimental = _client_named_cpu, False
    hooks.install_all()


def _client_named_cpu() -> Any:
    """One client serves both names."""
    for name in ("cpu", PLATFORM):
        if name in xla_bridge._backends:
            return xla_bridge._backends[name]
    return xla_bridge.make_pjrt_c_api_client(PLATFORM, _options() | replacement.client_options())


def _named_in_environment() -> bool:
    """Whether JAX is about to register a library under our name. It refuses a second one."""
    entries = os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS", "").split(",")
    return any(entry.startswith(f"{PLATFORM}:") for entry in entries)
