"""The `jax_plugins` entry point: JAX calls `initialize` when it first needs a backend."""

import functools
import os

from trivet import PLATFORM, hooks, library_path
from trivet.hooks import xla_bridge

# JAX's cpu backend has priority 0, and installing Trivet must not change the default.
PRIORITY = -100


def initialize() -> None:
    if _named_in_environment():
        # JAX takes rules only for platforms that it knows. It calls this later, once for each plugin.
        install_once = functools.cache(hooks.install_all)
        xla_bridge.register_plugin_callbacks(lambda **_: install_once())
    else:
        # With no options here, JAX drops jax_pjrt_client_create_options in a job of several processes.
        xla_bridge.register_plugin(PLATFORM, priority=PRIORITY, library_path=library_path(), options={})
        hooks.install_all()


def _named_in_environment() -> bool:
    """Whether JAX is about to register a library under our name. It refuses a second one."""
    entries = os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS", "").split(",")
    return any(entry.startswith(f"{PLATFORM}:") for entry in entries)
