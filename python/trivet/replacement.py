"""Trivet in the place of JAX's cpu backend, which TRIVET_REPLACE_BACKEND=cpu asks for."""

import os
import re

from trivet import PLATFORM

VARIABLE = "TRIVET_REPLACE_BACKEND"

_SETTING = os.environ.get(VARIABLE, "").strip().lower()

IS_ON = _SETTING not in ("", "none", "no", "off", "false", "0")

# What JAX's devices and lowering contexts call Trivet's platform in this process.
PLATFORM_NAME = "cpu" if IS_ON else PLATFORM


def client_options(jax_device_count: int) -> dict[str, str | int]:
    """`jax_device_count` is jax_num_cpu_devices, which overrides XLA's flag unless it is negative."""
    if _SETTING != "cpu":
        raise ValueError(f'{VARIABLE} cannot be "{os.environ[VARIABLE]}"; it takes cpu or none')
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    count = jax_device_count if jax_device_count >= 0 else int(flags[-1]) if flags else 1
    return {"platform_name": PLATFORM_NAME, "cpu_device_count": count}
